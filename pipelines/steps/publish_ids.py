"""The steps that number the encoded shards and publish them."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bpe.errors import BpeError, InputError, StorageError
from bpe.formats.manifest import MANIFEST, Record
from bpe.formats.saving import now
from bpe.types import Json
from pipelines import units
from pipelines.corpus.read_context import Statistics
from pipelines.output.id_files import WRITERS
from pipelines.output.id_folder import IdFolder, IdManifest
from pipelines.steps.chain import Run, Step, Steps
from pipelines.steps.encode import Encoded
from pipelines.steps.mix import check_not_empty, reading_warnings
from pipelines.steps.sum import check_bad_share


class IdSummary(Record):
    output: str
    to: str
    dtype: str
    parts: int

    @classmethod
    def of(cls, output: IdFolder, manifest: IdManifest) -> "IdSummary":
        shown = {"to": manifest.to, "dtype": manifest.dtype, "parts": len(manifest.parts)}
        return cls.model_validate({"output": str(output.location), **shown, **manifest.statistics})


class _Numbered(NamedTuple):
    manifest: IdManifest
    staged: dict[str, str]  # for each part's name, its name in the stage


def publish_ids(output: IdFolder, manifest: IdManifest, shards: int, max_bad_share: float) -> Steps[Encoded, IdSummary]:
    """Return the steps that publish the shards. They run on the coordinator, which only links or asks for copies."""
    return _Number(manifest, shards, max_bad_share) | _Commit(output)


@dataclass(frozen=True)
class _Number(Step[Encoded, _Numbered]):
    """Gives each shard's files their final names, and completes the manifest."""

    manifest: IdManifest  # as far as the launcher knows it
    shards: int
    max_bad_share: float

    label = "Coordinate"
    shuffled = True

    def __call__(self, messages: Iterable[Encoded], run: Run) -> Iterator[_Numbered]:
        shards = sorted(messages, key=lambda encoded: encoded.number)
        if [encoded.number for encoded in shards] != list(range(self.shards)):
            raise BpeError(f"the runner lost or repeated some of the {self.shards} shards")
        statistics = self._statistics(shards)
        filled = [encoded for encoded in shards if encoded.shard.files]
        digits = max(len(str(len(filled))), 5)
        parts = []
        staged = {}
        checksums = {}
        for number, (_, source, shard, _) in enumerate(filled):
            names = [name.format(f"{number:0{digits}}") for name in WRITERS[self.manifest.to].names]
            parts.append(
                {"files": names, "source": source, "documents": shard.statistics.documents, "tokens": shard.tokens}
            )
            for name, (staged_name, checksum) in zip(names, shard.files, strict=True):
                staged[name] = staged_name
                checksums[name] = checksum
        run.progress.advance("publish", 0)
        run.progress.commit()
        yield _Numbered(
            self.manifest.but(run=run.work.run, statistics=statistics, parts=parts, files=checksums), staged
        )

    def _statistics(self, shards: Sequence[Encoded]) -> Json:
        seen = {name: Statistics() for name in self.manifest.reading}
        tokens: dict[str, int] = defaultdict(int)
        for _, source, shard, _ in shards:
            seen[source].add(shard.statistics)
            tokens[source] += shard.tokens
        check_bad_share(seen, self.max_bad_share)
        whole = Statistics.sum(seen.values())
        dropped = sum(encoded.shard.dropped_bytes for encoded in shards)
        check_not_empty(whole, bool(whole.documents))
        warnings = list(reading_warnings(whole, [name for name, one in seen.items() if not one.documents]))
        if dropped:
            lost = units.counted(dropped, "byte")
            warnings.append(f"the model has no token for {lost} of the text; as in Hugging Face, they are left out")
        read = [encoded.bytes_read for encoded in shards if encoded.bytes_read is not None]
        return {
            **{name: value for name, value in vars(whole).items() if name not in ("groups", "special_token_counts")},
            "tokens": sum(tokens.values()),
            "dropped_bytes": dropped,
            "files": self.manifest.inputs["files"],
            "sources": {
                name: {"documents": one.documents, "bytes": one.text_bytes, "tokens": tokens[name]}
                for name, one in seen.items()
            },
            "bytes_read": sum(read),
            "shards_encoded": len(read),
            "shards_reused": len(shards) - len(read),
            "warnings": warnings,
        }


@dataclass(frozen=True)
class _Commit(Step[_Numbered, IdSummary]):
    output: IdFolder

    def __call__(self, messages: Iterable[_Numbered], run: Run) -> Iterator[IdSummary]:
        ((manifest, staged),) = messages
        self.output.publish(manifest.but(created=now()), staged)
        yield IdSummary.of(self.output, manifest)

    def outcome(self, run: Run) -> IdSummary | None:
        try:
            manifest = self.output.manifest()
        except InputError:
            return None
        if not manifest or manifest.run != run.work.run:
            return None
        with contextlib.suppress(StorageError):
            self.output.tidy()
        is_in_place = (self.output.location / MANIFEST).entry()
        return IdSummary.of(self.output, manifest) if is_in_place else None
