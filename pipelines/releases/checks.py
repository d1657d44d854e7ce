"""What a candidate must pass before it becomes the latest version. These run on the coordinator."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bpe.formats.huggingface import read_tokenizer_json
from bpe.judging.usage import Usage
from bpe.model.encoder import Encoder
from bpe.model.vocabulary import Vocabulary
from bpe.splitting.splitter import Splitter
from bpe.tokenizer import Tokenizer
from bpe.words.table import WordCounter
from bpe.words.texts import Texts
from pipelines import units
from pipelines.corpus.reader import read_files
from pipelines.corpus.source import Listing
from pipelines.stages.count import MAX_WORDS
from pipelines.stages.job import Json

_PROBE = [bytes(range(256)), "Déjà vu: 12345 Привет, 世界 🙂\r\n\t  x".encode()]
_ROUND_TRIP_BYTES = 4 * 10**6  # of each source's held-out text


def usage_on(listing: Listing, vocabulary: Vocabulary) -> Usage:
    """As `evaluate` measures it, but within this process."""
    splitter, encoder, counter = Splitter(vocabulary.rules), Encoder(vocabulary), WordCounter()
    special_ids = np.array(list(vocabulary.special_ids.values()), np.int64)
    usage = Usage(np.zeros(len(vocabulary), np.int64))
    for documents in read_files(listing.source, listing.files, splitter):
        fragments, followers = splitter.specials.cut(documents)
        counter.add(splitter.split(splitter.normalize(fragments)))
        usage += Usage(
            np.bincount(special_ids[followers[followers >= 0]], minlength=len(vocabulary)), 0, documents.size
        )
        if len(counter) > MAX_WORDS:
            usage += Usage.of_words(counter.drain(), encoder, len(vocabulary))
    return usage + Usage.of_words(counter.drain(), encoder, len(vocabulary))


@dataclass(frozen=True)
class Checks:
    """Each method yields the reasons for failing."""

    heldout: Sequence[Listing]
    max_regression: float
    max_shrink: float

    def round_trip(self, tokenizer_json: bytes) -> Iterator[str]:
        """Of the file as it will be published."""
        vocabulary = read_tokenizer_json(tokenizer_json, "the candidate's tokenizer.json")
        tokenizer, splitter = Tokenizer(vocabulary), Splitter(vocabulary.rules)
        texts = list(_PROBE)
        for listing in self.heldout:
            size = 0
            for documents in read_files(listing.source, listing.files, splitter):
                texts += documents
                if (size := size + documents.size) > _ROUND_TRIP_BYTES:
                    break
        for text, ids in zip(splitter.normalize(Texts.of(texts)), tokenizer.encode_batch(texts), strict=True):
            if tokenizer.decode_bytes(ids) != text:
                yield f"round trip: {text[:60]!r} does not come back as it was"
                return

    def compression(self, heldout: Json) -> Iterator[str]:
        for name, figures in heldout.items():
            if (change := figures["tokens_change"] or 0) > self.max_regression:
                yield (
                    f"compression: held-out {name} takes {change:.1%} more tokens than with the current version "
                    f"(max_regression is {self.max_regression:g})"
                )

    def sizes(self, sources: Json, before: Json) -> Iterator[str]:
        for name, source in sources.items():
            size, earlier = source["bytes"], (before.get(name) or source)["bytes"]
            if not size:
                yield f"size: the source {name} is empty"
            elif size < (1 - self.max_shrink) * earlier:
                yield (
                    f"size: the source {name} shrank from {units.size(earlier)} to {units.size(size)} "
                    f"(max_shrink is {self.max_shrink:g})"
                )
