"""The steps that number the encoded shards, put them in place, and write the manifest."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bpe.errors import BpeError, InputError
from bpe.formats.manifest import Record
from bpe.formats.saving import now
from bpe.types import Json
from pipelines import units
from pipelines.corpus.reading import Statistics
from pipelines.output.id_files import WRITERS
from pipelines.output.id_folder import IdFolder, IdManifest
from pipelines.steps.chain import Run, Step, Steps
from pipelines.steps.encode import Encoded
from pipelines.steps.mix import check_not_empty, reading_warnings
from pipelines.steps.spread import Spread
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
    copies: list[tuple[str, str]]  # from the stage, to the folder


def publish_ids(
    output: IdFolder, manifest: IdManifest, shards: int, max_bad_share: float, on_workers: bool
) -> Steps[Encoded, IdSummary]:
    return _Number(output, manifest, shards, max_bad_share) | _Place(output).steps(on_workers) | _Complete(output)


@dataclass(frozen=True)
class _Number(Step[Encoded, _Numbered]):
    output: IdFolder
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
        parts = []
        copies = []
        checksums = {}
        for number, (_, source, shard, _) in enumerate(filled):
            names = [
                name.format(f"{number:0{max(len(str(len(filled))), 5)}}") for name in WRITERS[self.manifest.to].names
            ]
            parts.append(
                {"files": names, "source": source, "documents": shard.statistics.documents, "tokens": shard.tokens}
            )
            for name, (staged, checksum) in zip(names, shard.files, strict=True):
                copies.append((staged, name))
                checksums[name] = checksum
        run.progress.advance("publish", 0)
        run.progress.commit()
        if not _published(self.output, run):
            self.output.begin(checksums)
        yield _Numbered(
            self.manifest.but(run=run.work.run, statistics=statistics, parts=parts, files=checksums), copies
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
class _Place(Spread[_Numbered, tuple[str, str], None, IdManifest]):
    """On a disk a copy is a second link, and a store makes it by itself."""

    output: IdFolder

    label = "Place"
    stage = "publish"
    threads = 16

    def tasks(self, message: _Numbered, run: Run) -> list[tuple[str, str]]:
        return message.copies

    def do(self, task: tuple[str, str], run: Run) -> None:
        (self.output.location / task[1]).copy_from(self.output.stage / task[0])

    def finish(self, message: _Numbered, results: list[None], run: Run) -> IdManifest:
        return message.manifest


@dataclass(frozen=True)
class _Complete(Step[IdManifest, IdSummary]):
    output: IdFolder

    def __call__(self, messages: Iterable[IdManifest], run: Run) -> Iterator[IdSummary]:
        (manifest,) = messages
        self.output.complete(manifest.but(created=now()))
        yield IdSummary.of(self.output, manifest)

    def outcome(self, run: Run) -> IdSummary | None:
        if summary := _published(self.output, run):
            self.output.tidy()
        return summary


def _published(output: IdFolder, run: Run) -> IdSummary | None:
    try:
        manifest = output.manifest()
    except InputError:
        return None
    return IdSummary.of(output, manifest) if manifest and manifest.run == run.work.run else None
