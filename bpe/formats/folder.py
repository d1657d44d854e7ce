"""A finished output folder, whose files are checked as they are read."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from bpe.errors import InputError
from bpe.formats.manifest import LATEST, MANIFEST, Manifest, Pointer, repair, sha256
from bpe.storage import Location

VERSIONS = "versions"
COUNTS = "counts"
INPUTS = "inputs.parquet"
STAGING = ".bpe-publishing"  # `pipelines.output.swap` has its layout


class FinishedOutput(NamedTuple):
    folder: Location
    manifest: Manifest

    @classmethod
    def at(cls, folder: Location) -> FinishedOutput | None:
        data = (folder / MANIFEST).read_if_there()
        return None if data is None else cls(folder, Manifest.parse(data, folder / MANIFEST))

    @classmethod
    def find(cls, location: Location) -> FinishedOutput | None:
        """An output folder, or a retraining root's latest version."""
        if found := cls.at(location):
            return found
        if (pointer := (location / LATEST).read_if_there()) is None:
            return None
        folder = location / VERSIONS / Pointer.parse(pointer, location / LATEST).version
        if found := cls.at(folder):
            return found
        raise InputError(f"{location / LATEST} points to {folder}, which has no {MANIFEST}; {repair(location)}")

    @property
    def table_files(self) -> list[str]:
        """The word table's files."""
        return [name for name in self.manifest.files if name.startswith(f"{COUNTS}/")]

    def read(self, name: str) -> bytes:
        return self._sound(name)[1]

    def read_as_it_is(self, name: str) -> bytes:
        """A file that users may edit."""
        try:
            return self.read(name)
        except InputError:
            if (data := (self.folder / name).read_if_there()) is None:
                raise
            return data

    def sound_copy(self, name: str) -> Location:
        return self._sound(name)[0]

    def _sound(self, name: str) -> tuple[Location, bytes]:
        for file in self._copies(name):
            data = file.read_if_there()
            if data is not None and sha256(data) == self.manifest.files.get(name):
                return file, data
        cause = f"does not match its checksum in {MANIFEST}" if (self.folder / name).entry() else "is missing"
        raise InputError(f"{self.folder} is damaged: {name} {cause}")

    def _copies(self, name: str) -> Iterator[Location]:
        """While an output is being replaced, its own files are kept aside."""
        yield self.folder / name
        for stage in () if self.folder.is_http else (self.folder / STAGING).children():
            if not stage.endswith((".json", ".partial", "started")):
                yield self.folder / STAGING / stage / "old" / name
