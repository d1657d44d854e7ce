"""What each merged token is made of, and which tokens no text is encoded to.

No merge reaches into a token that is yet to be made, so in any text a token is made just as it is made alone.
Of several merges for one token, only one is therefore ever used.
"""

import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from bpe.model.alphabet import TokenKind
from bpe.model.encoder import Encoder
from bpe.model.vocabulary import Merge, Vocabulary
from bpe.words.texts import Texts


class MergeTree(NamedTuple):
    """The merge that makes each token, and the tokens that no merge makes."""

    merges: dict[int, Merge]  # by token, in the order of their ranks: the merge that makes it
    unmerged: dict[int, list[int]]  # the tokens that merging does not lead to, with what it gives in their place

    @classmethod
    def of(cls, vocabulary: Vocabulary) -> "MergeTree":
        tokens = vocabulary.tokens
        encoder = Encoder(replace(vocabulary, ignore_merges=False))
        ids = encoder.encode(Texts.of([tokens[token] for token in encoder.unreachable]))
        pieces = (ids.data[start:stop].tolist() for start, stop in itertools.pairwise(ids.offsets.tolist()))
        unmerged = dict(zip(encoder.unreachable, pieces, strict=True))
        unmerged |= {i: [] for i, kind in enumerate(vocabulary.kinds) if kind is TokenKind.MERGE and not tokens[i]}
        merges = [merge for merge in vocabulary.merges if merge.token not in unmerged]
        if several := [token for token, ways in Counter(merge.token for merge in merges).items() if ways > 1]:
            ranks = {merge[:2]: rank for rank, merge in enumerate(merges)}
            byte_ids = vocabulary.byte_ids
            used = {token: _last_rank([byte_ids[byte] for byte in tokens[token]], ranks, merges) for token in several}
            merges = [merge for rank, merge in enumerate(merges) if used.get(merge.token, rank) == rank]
        return cls({merge.token: merge for merge in merges}, unmerged)


def _last_rank(ids: list[int], ranks: Mapping[tuple[int, int], int], merges: Sequence[Merge]) -> int:
    """Return the rank of the last merge in the encoding of a reachable token, given the ids of its bytes."""
    none = len(merges)
    found = [ranks.get(pair, none) for pair in itertools.pairwise(ids)]
    while len(found) > 1:
        at = found.index(min(found))
        ids[at : at + 2] = [merges[found.pop(at)].token]
        for left in range(max(at - 1, 0), min(at + 1, len(found))):
            found[left] = ranks.get((ids[left], ids[left + 1]), none)
    return found[0]


def shadowed(vocabulary: Vocabulary) -> list[int]:
    """Return the merged tokens that contain an added token. They never occur, because that is cut out first."""
    texts = [re.escape(token.text.encode()) for token in vocabulary.rules.added if not token.special]
    if not texts:
        return []
    holds = re.compile(b"|".join(texts)).search
    added = set(vocabulary.added_ids.values())
    return [token for text, token in vocabulary.ordinary_ids.items() if token not in added and holds(text)]
