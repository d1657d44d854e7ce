"""What a candidate must pass before it becomes the latest version. These run on the coordinator."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from bpe.errors import InputError
from bpe.formats import huggingface, ours
from bpe.formats.loading import Model
from bpe.formats.manifest import Manifest, SourceFacts
from bpe.judging.figures import figures
from bpe.judging.usage import MergesMeter, Usage
from bpe.model.vocabulary import Vocabulary
from bpe.splitting.splitter import Splitter
from bpe.tokenizer import Tokenizer
from bpe.types import Json
from bpe.words.texts import Texts
from pipelines import units
from pipelines.corpus.reader import read_files
from pipelines.corpus.source import Listing

_PROBE = [bytes(range(256)), "Déjà vu: 12345 Привет, 世界 🙂\r\n\t  x".encode()]
_ROUND_TRIP_BYTES = 4 * 10**6  # of each source's held-out text


def _usage(listing: Listing, vocabulary: Vocabulary) -> Usage:
    return MergesMeter(vocabulary).of_documents(read_files(listing.source, listing.files, Splitter(vocabulary.rules)))


@dataclass(frozen=True)
class Checks:
    """Apart from `measure`, each method yields the reasons for failing."""

    heldout: Sequence[Listing]
    max_regression: float
    max_shrink: float

    def measure(self, model: Model, parent: Model | None) -> dict[str, Json]:
        """Each source's figures. The parent is measured anew, because the held-out text may have changed."""
        heldout = {}
        for listing in self.heldout:
            usage = _usage(listing, model.vocabulary)
            if not usage.tokens:
                raise InputError(f"the held-out files of the source {listing.source.name!r} have no text")
            change = usage.tokens / _usage(listing, parent.vocabulary).tokens - 1 if parent else None
            heldout[listing.source.name] = figures(model, usage) | {"tokens_change": change}
        return heldout

    def round_trip(self, files: Mapping[str, bytes], manifest: Manifest) -> Iterator[str]:
        """Encode with tokenizer.json and decode with vocab.parquet, both as they will be published."""
        try:
            shipped = huggingface.read_own(
                files[huggingface.NAME], f"its {huggingface.NAME}", [], manifest.settings.rules
            )
        except InputError as error:
            yield f"round trip: {error}"
            return
        stored = ours.from_files(files, manifest)
        if shipped.added_ids != stored.added_ids:
            yield f"round trip: its {huggingface.NAME} gives the added tokens other ids"
        # Added tokens may swallow white space, and a byte that a base lacks cannot be encoded: leave out both.
        encoder = Tokenizer(replace(shipped, rules=replace(shipped.rules, added=())))
        decoder, splitter = Tokenizer(stored), Splitter(replace(stored.rules, added=()))
        texts = list(_PROBE)
        for listing in self.heldout:
            size = 0
            for documents in read_files(listing.source, listing.files, splitter):
                texts += documents
                if (size := size + documents.size) > _ROUND_TRIP_BYTES:
                    break
        lacking = stored.lacking_bytes
        texts = [text.translate(None, lacking) for text in texts]
        split = splitter.split(Texts.of(texts))
        for text, ids in zip(Texts(split.words.data, split.bounds), encoder.encode_batch(texts), strict=True):
            if decoder.decode_bytes(ids) != text:
                yield f"round trip: {text[:60]!r} does not come back as it was"
                return

    def compression(self, heldout: Mapping[str, Json]) -> Iterator[str]:
        for name, measured in heldout.items():
            if (change := measured["tokens_change"] or 0) > self.max_regression:
                yield (
                    f"compression: held-out {name} takes {change:.1%} more tokens than with the current version "
                    f"(max_regression is {self.max_regression:g})"
                )

    def sizes(self, sources: Mapping[str, SourceFacts], before: Mapping[str, SourceFacts]) -> Iterator[str]:
        for name, source in sources.items():
            size, earlier = source.bytes, before.get(name, source).bytes
            if not size:
                yield f"size: the source {name} is empty"
            elif size < (1 - self.max_shrink) * earlier:
                yield (
                    f"size: the source {name} shrank from {units.size(earlier)} to {units.size(size)} "
                    f"(max_shrink is {self.max_shrink:g})"
                )
