"""A file or folder on any store."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any, TypeVar

import fsspec

from bpe import redaction
from bpe.errors import InputError, NotFound, StorageError
from bpe.storage import retrying
from bpe.storage.connecting import EXTRAS, connect
from bpe.storage.entry import Entry
from bpe.storage.retrying import Changed, Forbidden
from bpe.storage.stores.disk import Disk
from bpe.storage.stores.store import Bytes, Page, Scan, Store
from bpe.types import Url

T = TypeVar("T")
Item = TypeVar("Item")

_CACHES = ("simplecache", "filecache", "blockcache", "cached")
_DISK = Disk(fsspec.filesystem("file"))


@dataclass(frozen=True)
class Location:
    """A file or folder. It holds no connection, so it can be sent to workers."""

    path: str  # as its file system spells it
    origin: str = field(default="", repr=False)  # the URL that the file system was made from; empty if local
    options: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of(cls, url: Url, options: Mapping[str, Any] | None = None) -> Location:
        """Locate a path or URL. `options` has fsspec's arguments: a table for each protocol, or one for all."""
        url = os.fspath(url).removeprefix("file://").removeprefix("local://")
        if not url:
            raise InputError("a path is empty")
        if "://" not in url:
            return cls(os.path.abspath(os.path.expanduser(url)), "", options or {})
        backend, path = connect(url, options or {})
        location = cls(path if url.startswith("http") else path.rstrip("/"), url, options or {})
        vars(location)["_backend"] = backend
        return location

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_backend"}

    @functools.cached_property
    def _backend(self) -> Store:
        return connect(self.origin, self.options)[0] if self.origin else _DISK

    @property
    def fs(self) -> Any:
        return self._backend.fs

    @property
    def protocol(self) -> str:
        return self.origin.partition("://")[0] or "file"

    @property
    def is_local(self) -> bool:
        return not self.origin

    @property
    def is_http(self) -> bool:
        return self.protocol in ("http", "https")

    @property
    def url(self) -> str:
        """The full URL, including any secrets in it. Use `str()` for a form that is safe to show."""
        if self.is_local or self.is_http:
            return self.path
        first, chained, rest = self.origin.partition("::")
        root = self.fs._strip_protocol(first).strip("/")
        before = first[: first.rfind(root)] if root and root in first else first
        return before + self.path.lstrip("/") + chained + rest

    @functools.cached_property
    def store(self) -> str:
        """A key for the host, account or archive that this path is in, however its URL is spelled."""
        if self.is_local:
            return ""
        link, *inner = [link for link in self.origin.split("::") if link not in _CACHES]
        protocol = link.partition("://")[0]
        host = fsspec.get_filesystem_class(protocol)._get_kwargs_from_urls(link) if "://" in link else {}
        archive = Location.of("::".join(inner), self.options).identity if inner else None
        return repr((EXTRAS.get(protocol, protocol), host, archive))

    @property
    def identity(self) -> tuple[str, str]:
        """A key that two locations share only if they are the same file."""
        return self.store, os.path.realpath(self.path) if self.is_local else self.path

    def __str__(self) -> str:
        url = self.url
        return redaction.redact_url(url.partition("?")[0] + "?***" if self.is_http and "?" in url else url)

    def at(self, path: str) -> Location:
        """Return another path on the same file system."""
        other = Location(path, self.origin, self.options)
        vars(other).update(_backend=self._backend, store=self.store)
        return other

    def __truediv__(self, name: str) -> Location:
        path, mark, query = self.path.partition("?") if self.is_http else (self.path, "", "")
        return self.at(f"{path.rstrip('/')}/{name}{mark}{query}" if path else name) if name else self

    @property
    def name(self) -> str:
        return (self.path.partition("?")[0] if self.is_http else self.path).rpartition("/")[2]

    @property
    def parent(self) -> Location:
        return self.at(self.path.rpartition("/")[0] or "/")

    def attempt(self, verb: str, action: Callable[[], T]) -> T:
        """Run an action on this file, with retries after transient errors, and with errors that name the file."""
        return retrying.attempt(lambda: f"{verb} {self}", action, self.is_local)

    @property
    def at_once(self) -> int:
        """How many requests to this store are worth making side by side."""
        return self._backend.at_once

    def each(self, action: Callable[[Item], T], items: Sequence[Item]) -> list[T]:
        """Map a function that makes requests to this store, with as many of them side by side as suits it."""
        if self.at_once == 1 or len(items) < 2:
            return list(map(action, items))
        pool = ThreadPoolExecutor(self.at_once)
        try:
            return list(pool.map(action, items))
        finally:  # Ctrl-C must not sit out a wait that a store has asked of some thread
            pool.shutdown(wait=not isinstance(sys.exception(), KeyboardInterrupt), cancel_futures=True)

    def entry(self) -> Entry | None:
        """Return the file's size and version, or None if no file is here. This takes one request, and no listing."""
        try:
            return self.attempt("look up", lambda: self._backend.entry(self.path))
        except NotFound:
            return None

    def is_folder(self) -> bool:
        try:
            return self.attempt("look up", lambda: self._backend.is_folder(self.path))
        except NotFound:
            return False

    def _list(self, scan: Scan) -> Page:
        """List page by page. Each page is retried by itself, so that one error does not undo a long listing."""
        files: dict[str, Entry] = {}
        folders: set[str] = set()
        token = None
        while True:
            try:
                page = self.attempt("list", functools.partial(self._backend.page, scan, token))
            except NotFound:
                if token:
                    raise
                return Page({}, [])
            files |= page.files
            folders.update(page.folders)
            if not (token := page.following):
                return Page(dict(sorted(files.items())), sorted(folders))

    def files(self, start: str = "") -> dict[str, Entry]:
        """Return the files at any depth whose path from this folder begins with `start`, by that path."""
        return self._list(Scan(self.path, start, is_deep=True)).files

    def level(self, start: str = "") -> tuple[dict[str, Entry], list[str]]:
        """Return the files and the folders directly in this folder whose names begin with `start`."""
        page = self._list(Scan(self.path, start))
        return page.files, page.folders

    def children(self) -> list[str]:
        files, folders = self.level()
        return sorted({*files, *folders})

    def read(self, start: int | None = None, end: int | None = None, *, version: str = "") -> bytes:
        """Read the file, or its bytes in [start, end), in one request.

        With a range or a `version`, these are the bytes as they are stored, which is what a listing's size counts:
        an object with `Content-Encoding: gzip` stays packed. With neither, such an object is unpacked.

        With the `version` of a listing's entry, the bytes are of that version and all there, the range may reach
        beyond the end, and `Changed` is raised if that version cannot be had. A disk, GCS, S3, Azure, the Hub and web
        servers show this in the request itself. Other stores get a look-up afterwards.
        """
        if version:
            return self._read_as_listed(start or 0, end, Entry.of_version(version))
        if start is None and end is None:
            return self.attempt("read", lambda: self._backend.content(self.path))
        if end is not None and end <= (start or 0):
            return b""
        return self.attempt("read", lambda: self._backend.fetch(self.path, start or 0, end, None)).data

    def _read_as_listed(self, start: int, end: int | None, listed: Entry) -> bytes:
        if listed.size >= 0:
            end = listed.size if end is None else min(end, listed.size)
        if end is not None and end <= start:
            self.check_version(listed.version)
            return b""

        def fetch() -> bytes:
            is_whole = (start, end) == (0, listed.size)
            data, is_as_listed = self._backend.fetch(self.path, start, None if is_whole else end, listed)
            if not is_as_listed:
                self.check_version(listed.version)
            if end is not None and listed.size >= 0 and len(data) != end - start:
                raise OSError(f"asked for {end - start} bytes at {start} and got {len(data)}")
            return data

        try:
            return self.attempt("read", fetch)
        except (Changed, Forbidden):
            raise
        except StorageError:
            self.check_version(listed.version)  # servers word a failed condition in many ways, so look for ourselves
            raise

    def check_version(self, version: str) -> None:
        """Raise `Changed` unless the file is still this version."""
        entry = self.entry()
        if entry and entry.version != version and self.at_once == 1 and not self.is_local:
            entry = self.parent.level(self.name)[0].get(self.name, entry)  # a listing may spell a date otherwise
        if entry is None or entry.version != version:
            what = "was removed" if entry is None else "changed"
            raise Changed(f"{self} {what} during the run; run the job again once the corpus is at rest") from None

    def read_if_there(self) -> bytes | None:
        try:
            return self.read()
        except NotFound:
            return None

    def serves_ranges(self, size: int) -> bool:
        """Return whether the file can be read in ranges. Some web servers always send the whole file."""
        return self.attempt("read", lambda: self._backend.serves_ranges(self.path, size))

    def download(self, target: str) -> None:
        """Copy a file that is not served in ranges to this machine."""
        self.attempt("read", lambda: self._backend.download(self.path, target))

    def write(self, data: Bytes) -> None:
        """Write the whole file or nothing. (`with fs.open(...)` would publish a part after an error.)"""
        self.attempt("write", lambda: self._backend.write(self.path, data))

    def move_from(self, file: str) -> None:
        """Write this file from a local file of any size. The local file may be moved instead of copied."""
        self.attempt("write", lambda: self._backend.upload(file, self.path))

    def create(self, data: bytes) -> bytes:
        """Write the file unless it exists, and return what it then holds. Of several writers, the first wins."""

        def action() -> None:
            if not self.entry():  # for the stores that ignore the condition
                self._backend.create(self.path, data)

        try:
            self.attempt("write", action)
        except StorageError:
            if not self.entry():  # servers word a lost race in many ways, so look for ourselves
                raise
        there = self.read()
        if there != data and data.startswith(there) and not self.is_local:  # our own write, cut short
            self.write(data)
            return data
        return there

    def replace(self, seen: Entry | None, data: bytes) -> bool:
        """Write the file if it is still as it was seen, or still missing. Return whether it was written.

        GCS, S3 and Azure enforce the condition. On other stores it is only checked just before the write.
        """
        if self.entry() != seen:
            return False
        try:
            self.attempt("write", lambda: self._backend.replace(self.path, data, seen))
        except StorageError:
            if self.entry() == seen:
                raise
            return False
        return True

    def copy_from(self, source: Location) -> None:
        """Copy a file that is never edited in place. On a disk the copy is a hard link."""
        if self._backend.can_copy_from(source._backend):
            self.attempt("write", lambda: self._backend.copy(source.path, self.path))
        else:
            self.write(source.read())

    def remove(self) -> None:
        """Remove this file, if it is there."""
        with contextlib.suppress(NotFound):
            self.attempt("remove", lambda: self._backend.remove(self.path))

    def remove_files(self, names: Iterable[str]) -> None:
        """Remove these files below this folder, and the folders that are then empty, this one too.

        There is no way to remove a folder with whatever it holds: callers name what is theirs. An object store
        removes them in batches, and in no particular order.
        """
        names = list(names)
        left = self._remove_batches([(self / name).path for name in names])
        for paths in (left[:1], left[1:]):  # one first: if that is refused, the others are not asked for
            self.each(lambda path: self.at(path).remove(), paths)
        folders = {str(folder) for name in names for folder in PurePosixPath(name).parents[:-1]}
        for folder in [*sorted(folders, reverse=True), ""]:
            (self / folder).remove_if_empty()

    def _remove_batches(self, paths: list[str]) -> list[str]:
        """Remove files in batches, and return the paths that may be left, for the caller to remove one by one."""
        size = self._backend.batch_size
        gone = set[str]()

        def remove(start: int) -> None:
            gone.update(self.attempt("remove", lambda: self._backend.remove_batch(paths[start : start + size])))

        with contextlib.suppress(StorageError):
            self.each(remove, range(0, len(paths), size) if len(paths) > 1 else ())
        return [path for path in paths if path not in gone]

    def remove_if_empty(self) -> None:
        self._backend.remove_if_empty(self.path)

    def remove_empty_folders(self) -> None:
        """Remove this folder and the folders below it, as far as they are empty."""
        for folder in self.attempt("list", lambda: self._backend.folders_below(self.path)):
            self.at(folder).remove_if_empty()

    def retention(self) -> int:
        """Return for how many seconds this store keeps and bills a removed file, or 0 if that is unknown."""
        with contextlib.suppress(StorageError):  # to read a bucket's settings takes a permission of its own
            return self.attempt("look up", lambda: self._backend.retention(self.path))
        return 0
