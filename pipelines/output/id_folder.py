"""The output folder of `tokenize`.

    .bpe-tokenizing/KEY-ATTEMPT-N    a shard's files, until the job gives them their numbers
    .bpe-tokenizing/KEY.json         its record, written last, by which a later run goes on
    .bpe-tokenizing/ours.json        the names in the folder that are ours while it has no manifest

The old output stands until every shard is done. Then its manifest goes, the parts are put in place, and the new
manifest is written.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import re
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bpe.errors import InputError, StorageError
from bpe.formats.manifest import FORMAT_VERSION, LATEST, MANIFEST, TOKEN_IDS, LaterFormat, Record
from bpe.storage import Location, whole_name
from bpe.types import Json
from pipelines.corpus.listing import ID_PART
from pipelines.corpus.reading import Statistics
from pipelines.output.folder import check_writable
from pipelines.work.files import read_record, write_record
from pipelines.work.folder import unique

_STAGE = ".bpe-tokenizing"
_OURS = "ours.json"
_STAGED = re.compile(r"[0-9a-f]{32}(\.json|-[0-9a-f]{12}(-\d|/.+))|ours\.json")


class IdManifest(Record):
    """docs/tokenizing.md says what each is."""

    format_version: int
    kind: str
    beam_bpe_version: str
    created: str = ""
    run: str = ""
    job: str
    to: str
    dtype: str
    tokenizer: Json
    before: list[int]
    after: list[int]
    allow_special: bool
    reading: dict[str, Json]
    inputs: Json
    statistics: Json = {}
    parts: list[Json] = []
    files: dict[str, str] = {}


class EncodedShard(NamedTuple):
    statistics: Statistics
    tokens: int
    dropped_bytes: int
    files: list[tuple[str, str]]  # each one's name in the stage, and its checksum


def _checksum(file: Path | str) -> str:
    with open(file, "rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


@dataclass(frozen=True)
class IdFolder:
    location: Location
    overwrite: bool

    @property
    def stage(self) -> Location:
        return self.location / _STAGE

    def manifest(self) -> IdManifest | None:
        """Refuses one of another kind."""
        if (data := (self.location / MANIFEST).read_if_there()) is None:
            return None
        with contextlib.suppress(ValueError, KeyError, TypeError):
            if (content := json.loads(data))["kind"] == TOKEN_IDS and content["format_version"] > FORMAT_VERSION:
                raise LaterFormat(f"{self.location / MANIFEST} is from a later release; upgrade")
            if content["kind"] == TOKEN_IDS:
                return IdManifest.model_validate(content)
        raise InputError(f"{self.location} has a {MANIFEST} that is not of tokenized text; choose another output")

    def check(self) -> None:
        """Refuse, before the work, an output that could not be published."""
        folder = self.location
        if folder.entry() or (folder / LATEST).entry():
            raise InputError(f"the output {folder} is a file, or holds a model's versions; choose another")
        self._ours()
        check_writable(folder)

    def _ours(self) -> set[str]:
        """The parts that may be replaced."""
        if (old := self.manifest()) and not self.overwrite:
            raise InputError(f"{self.location} already holds a finished output; use --overwrite to replace it")
        ours = {*(old.files if old else ()), *(read_record(self.stage / _OURS) or {}).get("names", ())}
        if others := set(filter(ID_PART.fullmatch, self.location.children())) - ours:
            raise InputError(f"{self.location} has a {min(others)} that no manifest there lists; choose another output")
        return set(filter(ID_PART.fullmatch, ours))

    def new_attempt(self, key: str) -> str:
        return f"{key}-{unique()}"

    @contextlib.contextmanager
    def scratch(self, attempt: str) -> Iterator[Path]:
        """On a disk, where the files need only be renamed."""
        beside = self.stage / attempt
        if not beside.is_local:
            with tempfile.TemporaryDirectory(prefix="bpe-") as folder:
                yield Path(folder)
            return
        beside.attempt("write", lambda: Path(beside.path).mkdir(parents=True))
        try:
            yield Path(beside.path)
        finally:
            beside.remove_files(beside.files())

    def keep(self, key: str, attempt: str, files: list[Path], shard: EncodedShard) -> EncodedShard:
        """Move a shard's files to the stage."""
        shard = shard._replace(files=[(f"{attempt}-{number}", _checksum(file)) for number, file in enumerate(files)])
        for (name, _), file in zip(shard.files, files, strict=True):
            (self.stage / name).move_from(str(file))
        write_record(self.stage / f"{key}.json", shard._asdict() | {"statistics": shard.statistics.to_json()})
        return shard

    def kept(self, key: str) -> EncodedShard | None:
        """What an earlier run has made of a shard, if every byte of it is sound."""
        if (content := read_record(self.stage / f"{key}.json")) is None:
            return None
        shard = EncodedShard(**content)._replace(statistics=Statistics.from_json(content["statistics"]))
        return shard if all(self._staged_checksum(name) == checksum for name, checksum in shard.files) else None

    def _staged_checksum(self, name: str) -> str | None:
        file = self.stage / name
        digest = hashlib.sha256()
        if not (entry := file.entry()):
            return None
        for start in range(0, entry.size, 2**24):
            digest.update(file.read(start, min(start + 2**24, entry.size)))
        return digest.hexdigest()

    def begin(self, names: Collection[str]) -> None:
        """Make way for parts of these names."""
        old = self._ours()
        write_record(self.stage / _OURS, {"names": sorted({*old, *names})})
        (self.location / MANIFEST).remove()
        self.location.remove_files(old)

    def complete(self, manifest: IdManifest) -> None:
        (self.location / MANIFEST).write(json.dumps(manifest.to_json(), indent=1).encode() + b"\n")
        self.tidy()

    def tidy(self) -> None:
        """The output is whole, so a failure here is not the job's."""
        with contextlib.suppress(StorageError):
            self.stage.remove_files(name for name in self.stage.files() if _STAGED.fullmatch(whole_name(name)))
            self.stage.remove_empty_folders()
            partial = (name for name in self.location.children() if name != whole_name(name))
            self.location.remove_files(name for name in partial if ID_PART.fullmatch(whole_name(name)))
