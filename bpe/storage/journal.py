"""The journal of a publication in progress, and how readers use it to see one whole output.

`bpe.storage.publishing` explains the protocol. Nothing in this module writes, so it serves read-only readers too.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from bpe.errors import BpeError, InputError, StorageError
from bpe.storage.entry import Entry
from bpe.storage.location import Location

T = TypeVar("T")

STAGING = ".bpe-publishing"
COMMIT = "commit.json"
UNDO = "undo.json"

_FORMAT_VERSION = 1
_READ_TRIES = 100


def is_inside(name: str) -> bool:
    """Return whether a name is a relative path that stays in its folder.

    >>> is_inside("validation/part-0.npy"), is_inside("../notes.txt"), is_inside("/notes.txt")
    (True, False, False)
    """
    return not {"", ".", ".."}.intersection(name.split("/"))


class Journal(NamedTuple):
    """The changes that bring a folder to one whole output. All paths are relative to the folder."""

    files: dict[str, str]  # for each name, the path of the staged file that it gets
    remove: list[str]
    markers: list[str]  # removed before any other change, and put in place last, in this order
    checksums: list[str]  # of the last marker, in the old output and in the new

    def to_bytes(self) -> bytes:
        return json.dumps({"format_version": _FORMAT_VERSION, **self._asdict()}).encode()

    @classmethod
    def read(cls, file: Location) -> Journal | None:
        """Return the journal in a file, or None if the file is missing or was not written whole."""
        try:
            content = json.loads(file.read_if_there() or b"")
        except ValueError:
            return None
        with contextlib.suppress(AttributeError, KeyError, TypeError):
            if content.pop("format_version") > _FORMAT_VERSION:
                raise InputError(f"{file} is from a later release; upgrade")
            journal = cls(**content)
            if all(map(is_inside, [*journal.files, *journal.files.values(), *journal.remove, *journal.markers])):
                return journal
        raise InputError(f"{file} is damaged; remove {file.parent} and write the output again")

    @classmethod
    def in_force(cls, folder: Location) -> Journal | None:
        """Return the journal that says what the folder holds, if a publication there is unfinished."""
        journal = cls.read(folder / STAGING / COMMIT) or cls.read(folder / STAGING / UNDO)
        return None if journal is None or journal._is_outdated(folder) else journal

    def _is_outdated(self, folder: Location) -> bool:
        """Return whether a program that knows nothing of the journal has written a newer output since."""
        if not self.markers:
            return False
        name = self.markers[-1]
        marker = (folder / name).read_if_there()
        if marker is None or hashlib.sha256(marker).hexdigest() in self.checksums:
            return False
        staged = (folder / self.files[name]).read_if_there() if name in self.files else None
        return staged is None or not staged.startswith(marker)  # some stores show a file that is half written


@dataclass(frozen=True)
class _View(Location):
    """A folder as it will be once its journal is carried out. Only `/` and `children` are redirected."""

    redirects: Mapping[str, str | None] = field(default_factory=dict, repr=False)  # None for a removed file

    def __truediv__(self, name: str) -> Location:
        child = super().__truediv__(name)
        if child.path in self.redirects:
            return self.at(self.redirects[child.path] or f"{self.path}/{STAGING}/removed/{name}")
        if any(path.startswith(f"{child.path}/") for path in self.redirects):
            return _View(child.path, self.origin, self.options, self.redirects)
        return child

    def children(self) -> list[str]:
        names = set(super().children())
        for path, staged in self.redirects.items():
            if not path.startswith(f"{self.path}/"):
                continue
            name = path.removeprefix(f"{self.path}/")
            if staged:
                names.add(name.partition("/")[0])
            else:
                names.discard(name)
        return sorted(names)


def _readable_journal(folder: Location) -> Journal | None:
    """Return the journal in force. A store that forbids listing may also refuse a file for being missing."""
    with contextlib.suppress(StorageError):
        return None if folder.is_http else Journal.in_force(folder)
    return None


def _view(folder: Location, journal: Journal | None) -> Location:
    if journal is None:
        return folder
    redirects: dict[str, str | None] = {(folder / name).path: None for name in journal.remove}
    redirects |= {(folder / name).path: (folder / staged).path for name, staged in journal.files.items()}
    return _View(folder.path, folder.origin, folder.options, redirects)


def published(folder: Location) -> Location:
    """Return the folder as readers should see it now: `published(folder) / name` is where that file can be read.

    The answer can go out of date at once. To read several files that belong together, use `read_published`.
    """
    return folder if isinstance(folder, _View) else _view(folder, _readable_journal(folder))


def read_published_file(folder: Location, name: str) -> bytes | None:
    """Return one file of the published output, such as its manifest, or None if the output has no such file."""
    data = (published(folder) / name).read_if_there()
    if data is not None or folder.is_http:
        return data
    return read_published(folder, [name], lambda view: (view / name).read_if_there())  # it may have moved just now


def read_published(folder: Location, names: Collection[str], read: Callable[[Location], T]) -> T:
    """Return `read(published(folder))`, and call it again if the output was replaced while it ran.

    `names` are the files directly in the folder that `read` uses without verifying a checksum.
    """
    if isinstance(folder, _View):  # the caller that made it checks for changes
        return read(folder)
    before = _state(folder, names)
    for _ in range(_READ_TRIES):
        try:
            result = read(_view(folder, before[0]))
        except BpeError:
            if (after := _state(folder, names)) == before:
                raise
        else:
            if (after := _state(folder, names)) == before:
                return result
        before = after
    raise StorageError(f"{folder} keeps changing; is something else writing it?")


def _state(folder: Location, names: Collection[str]) -> tuple[Journal | None, dict[str, Entry]]:
    """Return the journal in force, and the versions of those named files that it does not cover."""
    if folder.is_http:
        return None, {}
    try:
        files, folders = folder.level()
    except StorageError:
        return _readable_journal(folder), {}
    journal = _readable_journal(folder) if STAGING in folders else None
    covered = {*journal.files, *journal.remove} if journal else set()
    return journal, {name: files[name] for name in names if name in files and name not in covered}
