"""Words to ids, by the merges of a vocabulary."""

import numpy as np

from bpe.kernels import encode
from bpe.model.vocabulary import Vocabulary
from bpe.words.table import WordCounter
from bpe.words.texts import Texts


class Encoder:
    """Safe to share between threads."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._byte_ids = np.array(vocabulary.byte_ids, np.int32)
        merges = np.array([merge[:3] for merge in vocabulary.merges], np.int64).reshape(-1, 3)
        self._ranks = np.full((4 << len(merges).bit_length(), 3), -1, np.int64)
        encode.index_merges(merges, self._ranks)

        # A word may be looked up whole only if merging its bytes would lead to the same token.
        self._whole = WordCounter(len(vocabulary))
        tokens = Texts.of(list(vocabulary.ordinary_ids))
        ids = np.fromiter(vocabulary.ordinary_ids.values(), np.int64)
        merged = self.encode(tokens)
        reachable = merged.data[merged.offsets[:-1]] == ids
        self.unreachable: list[int] = ids[~reachable].tolist()
        rows = np.flatnonzero(reachable | bool(vocabulary.foreign.get("ignore_merges")))
        self._whole.add(tokens.take(rows), ids[rows] + 1)

    def encode(self, words: Texts) -> Texts:
        """Each word's ids, in place of its bytes."""
        longest = int(words.lengths.max(initial=0))
        links, heap = np.empty((longest, 5), np.int32), np.empty(2 * longest + 1, np.int64)
        ids, offsets = np.empty(words.size, np.uint32), np.empty(len(words) + 1, np.int64)
        whole = self._whole
        encode.encode_words(
            words.data, words.offsets, self._byte_ids, self._ranks, whole.slots, whole.arena, whole.salt,
            links, heap, ids, offsets,
        )  # fmt: skip
        return Texts(ids[: offsets[-1]], offsets)
