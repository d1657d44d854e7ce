"""The one way to a file, on any fsspec storage: with retries, whole writes, and errors that name it."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import random
import re
import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeVar

import fsspec

from bpe import redaction
from bpe.errors import BpeError, InputError, NotFound, StorageError
from bpe.types import Url

T = TypeVar("T")
Bytes = bytes | memoryview

EXTRAS = {
    "s3": "s3",
    "s3a": "s3",
    "gs": "gcp",
    "gcs": "gcp",
    "az": "azure",
    "abfs": "azure",
    "abfss": "azure",
}
_CACHES = ("simplecache", "filecache", "blockcache", "cached")
RETRY_PAUSES = (0.25, 0.5, 1.0, 2.0, 4.0)
_LASTING = (FileNotFoundError, PermissionError, FileExistsError, IsADirectoryError, NotADirectoryError)
_LASTING_CODES = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EINVAL)
_VERSION_KEYS = (
    "generation",
    "ETag",
    "etag",
    "Last-Modified",
    "mtime",
    "last_modified",
    "LastModified",
    "created",
)


class Entry(NamedTuple):
    """What a listing says of a file."""

    size: int  # -1 if the server does not say
    version: str  # changes when the file does

    @classmethod
    def of_stat(cls, stat: os.stat_result) -> Entry:
        return cls(stat.st_size, f"{stat.st_size}:{stat.st_mtime_ns}")

    @classmethod
    def of_info(cls, info: Mapping[str, Any]) -> Entry:
        size = -1 if info.get("size") is None else int(info["size"])
        mark = next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), "")
        return cls(size, f"{size}:" + mark.strip('"'))


@dataclass(frozen=True)
class Location:
    """A file or folder. It holds no connection, so it can be sent to workers."""

    path: str  # as its file system spells it
    origin: str = field(default="", repr=False)  # the URL that the file system was made from; empty if local
    options: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of(cls, url: Url, options: Mapping[str, Any] | None = None) -> Location:
        """`options` holds a table of fsspec arguments for each protocol, or arguments for all of them."""
        url = os.fspath(url).removeprefix("file://").removeprefix("local://")
        if not url:
            raise InputError("a path is empty")
        if "://" not in url:
            return cls(os.path.abspath(os.path.expanduser(url)), "", options or {})
        path = _connect(url, options or {})[1]
        return cls(path if url.startswith("http") else path.rstrip("/"), url, options or {})

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "fs"}

    @functools.cached_property
    def fs(self) -> Any:
        return _connect(self.origin, self.options)[0] if self.origin else fsspec.filesystem("file")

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
        """With any secrets that it has. `str()` gives the form to show."""
        if self.is_local or self.is_http:
            return self.path
        first, chained, rest = self.origin.partition("::")
        root = self.fs._strip_protocol(first).strip("/")
        before = first[: first.rfind(root)] if root and root in first else first
        return before + self.path.lstrip("/") + chained + rest

    @functools.cached_property
    def store(self) -> str:
        """Tells apart hosts, accounts and archives, and takes the spellings of one as the same."""
        if self.is_local:
            return ""
        link, *inner = [link for link in self.origin.split("::") if link not in _CACHES]
        protocol = link.partition("://")[0]
        host = fsspec.get_filesystem_class(protocol)._get_kwargs_from_urls(link) if "://" in link else {}
        archive = Location.of("::".join(inner), self.options).identity if inner else None
        return repr((EXTRAS.get(protocol, protocol), host, archive))

    @property
    def identity(self) -> tuple[str, str]:
        """Equal for two ways to one file, and for no others."""
        return self.store, os.path.realpath(self.path) if self.is_local else self.path

    def __str__(self) -> str:
        url = self.url
        return redaction.redact_url(url.partition("?")[0] + "?***" if self.is_http and "?" in url else url)

    def at(self, path: str) -> Location:
        """Another path on the same file system."""
        other = replace(self, path=path)
        vars(other).update({name: vars(self)[name] for name in ("fs", "store") if name in vars(self)})
        return other

    def __truediv__(self, name: str) -> Location:
        path, mark, query = self.path.partition("?") if self.is_http else (self.path, "", "")
        return self.at(f"{path.rstrip('/')}/{name}{mark}{query}") if name else self

    @property
    def name(self) -> str:
        return (self.path.partition("?")[0] if self.is_http else self.path).rpartition("/")[2]

    @property
    def parent(self) -> Location:
        return self.at(self.path.rpartition("/")[0] or "/")

    def attempt(self, verb: str, action: Callable[[], T]) -> T:
        """Do something to this file, again after a pause if the error may pass."""
        pauses = iter(() if self.is_local else RETRY_PAUSES)
        while True:
            try:
                return action()
            except (BpeError, MemoryError):
                raise
            except Exception as error:
                # fsspec reports any HTTP failure as a missing file, with the truth as the cause.
                cause = (self.is_http and isinstance(error, FileNotFoundError) and error.__cause__) or error
                if isinstance(cause, FileNotFoundError) or _status(cause) == 404:
                    raise NotFound(f"cannot {verb} {self}: no such file") from None
                pause = next(pauses, None) if _may_pass(cause) else None
                if pause is None:
                    reason = getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
                    raise StorageError(redaction.redact(f"cannot {verb} {self}: {reason}")) from None
            time.sleep(pause * random.uniform(0.5, 1.5))

    def entry(self) -> Entry | None:
        """None if no file is here."""
        if self.is_local:
            return Entry.of_stat(os.stat(self.path)) if os.path.isfile(self.path) else None
        try:
            info = self.attempt("look up", lambda: self.fs.info(self.path))
        except NotFound:
            return None
        return Entry.of_info(info) if info["type"] == "file" else None

    def is_folder(self) -> bool:
        return not self.is_http and self.attempt("look up", lambda: self.fs.isdir(self.path))

    def files(self) -> dict[str, Entry]:
        """Every file below this folder, by its path from here."""
        try:
            found = self.attempt("list", lambda: self.fs.find(self.path, detail=True))
        except NotFound:
            return {}
        start = len(self.path.rstrip("/")) + 1 if self.path else 0
        return {path[start:]: Entry.of_info(info) for path, info in sorted(found.items()) if path[start:]}

    def children(self) -> list[str]:
        try:
            found = self.attempt("list", lambda: self.fs.ls(self.path, detail=False))
        except NotFound:
            return []
        return sorted(path.rstrip("/").rpartition("/")[2] for path in found if path.rstrip("/") != self.path)

    def read(self, start: int | None = None, end: int | None = None) -> bytes:
        return self.attempt("read", lambda: self.fs.cat_file(self.path, start=start, end=end))

    def read_if_there(self) -> bytes | None:
        try:
            return self.read()
        except NotFound:
            return None

    def _put_locally(self, make: Callable[[str], object], place: Callable[[str, str], object] = os.replace) -> None:
        """Make the file under another name, and give it this one in one step."""
        partial = (self.parent / f".{self.name}.{secrets.token_hex(4)}.partial").path
        try:
            for tries_left in reversed(range(5)):
                try:
                    os.makedirs(self.parent.path, exist_ok=True)
                    make(partial)
                    break
                except FileNotFoundError:  # another job may have just removed the folder, for being empty
                    if not tries_left:
                        raise
            place(partial, self.path)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.remove(partial)

    def _make_parent(self) -> None:
        if self.protocol not in EXTRAS:  # object stores have no folders, and would try to make the bucket
            self.fs.makedirs(self.parent.path, exist_ok=True)

    def write(self, data: Bytes) -> None:
        """Write the whole file or nothing. (`with fs.open(...)` would publish a part after an error.)"""

        def action() -> None:
            if self.is_local:
                self._put_locally(lambda partial: Path(partial).write_bytes(data))
            else:
                self._make_parent()
                self.fs.pipe_file(self.path, bytes(data))

        self.attempt("write", action)

    def create(self, data: bytes) -> bytes:
        """Write the file unless it is there. Returns what it then holds: of several writers, the first's."""

        def action() -> None:
            if self.is_local:
                self._put_locally(lambda partial: Path(partial).write_bytes(data), _link)
            elif not self.entry():
                self._make_parent()
                self.fs.pipe_file(self.path, data, mode="create")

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

    def copy_from(self, source: Location) -> None:
        """For files that never change: on a local disk the copy is a second link."""

        def action() -> None:
            if self.is_local:
                self._put_locally(lambda partial: _link(source.path, partial))
            else:
                self._make_parent()
                self.fs.cp_file(source.path, self.path)

        if (self.is_local and source.is_local) or (self.fs is source.fs and self.protocol in EXTRAS):
            self.attempt("write", action)
        else:
            self.write(source.read())

    def remove(self) -> None:
        """Remove this file, if it is there."""
        with contextlib.suppress(NotFound):
            self.attempt("remove", lambda: self.fs.rm_file(self.path))

    def remove_files(self, names: Iterable[str]) -> None:
        """Remove these files below this folder, and the folders that are then empty, this one too.

        There is no way to remove a folder with whatever it holds: callers name what is theirs.
        """
        names = list(names)
        paths = [(self / name).path for name in names]
        if self.protocol in ("s3", "s3a") and paths and not any(set("*?[") & set(path) for path in paths):
            self.attempt("remove", lambda: self.fs.rm(paths))  # in bulk; takes globs
        else:
            for name in names:
                (self / name).remove()
        folders = {str(folder) for name in names for folder in PurePosixPath(name).parents[:-1]}
        for folder in [*sorted(folders, reverse=True), ""]:
            (self / folder).remove_if_empty()

    def remove_if_empty(self) -> None:
        if self.protocol not in EXTRAS:
            with contextlib.suppress(OSError):
                self.fs.rmdir(self.path)

    def remove_empty_folders(self) -> None:
        """This one and those below it, which a removal that was cut short leaves."""
        if self.protocol not in EXTRAS and self.is_folder():
            for folder, *_ in self.attempt("list", lambda: list(self.fs.walk(self.path, topdown=False))):
                self.at(folder).remove_if_empty()


def whole_name(path: str) -> str:
    """The path that a file was to get, if it is what a killed write left.

    >>> whole_name("counts/.part-00000.parquet.0badf00d.partial")
    'counts/part-00000.parquet'
    """
    return re.sub(r"(^|/)\.([^/]+)\.[0-9a-f]{8}\.partial$", r"\1\2", path)


def _link(source: str, target: str) -> None:
    """Never replaces `target`. Copies where a link is impossible."""
    try:
        os.link(source, target)
    except OSError:
        with open(source, "rb") as original, open(target, "xb") as copy:
            shutil.copyfileobj(original, copy)


def _connect(url: str, options: Mapping[str, Any]) -> tuple[Any, str]:
    protocols = [part.partition("://")[0] for part in url.split("::")]
    known = set(fsspec.available_protocols()) | set(fsspec.registry)
    shared = {key: value for key, value in options.items() if key not in known}

    def arguments(protocol: str) -> dict[str, Any]:
        names = [name for name in known if EXTRAS.get(name, name) == EXTRAS.get(protocol, protocol)]
        own = {key: value for name in names for key, value in options.get(name, {}).items()}
        # A cached listing hides new files, and has made gcsfs read part of a file without an error.
        return ({"use_listings_cache": False} if protocol in EXTRAS else {}) | shared | own

    redaction.remember(url, options)
    try:
        chained = {protocol: arguments(protocol) for protocol in protocols}
        return fsspec.core.url_to_fs(url, **(chained if len(protocols) > 1 else chained[protocols[0]]))
    except ImportError as error:
        extra = next((EXTRAS[protocol] for protocol in protocols if protocol in EXTRAS), None)
        cure = f"install beam-bpe with its {extra} extra, as in pip install '.[{extra}]'" if extra else error
        raise InputError(redaction.redact(f"{url} needs a storage driver: {cure}")) from None
    except Exception as error:
        raise InputError(redaction.redact(f"cannot use {url}: {error}")) from None


def _status(error: BaseException) -> int | None:
    status = getattr(error, "status", None) or getattr(error, "code", None)
    return status if isinstance(status, int) else None


def _may_pass(error: BaseException) -> bool:
    if status := _status(error):
        return status >= 500 or status in (408, 429)
    lasting = isinstance(error, (*_LASTING, ValueError, TypeError, NotImplementedError))
    return not lasting and getattr(error, "errno", None) not in _LASTING_CODES and "Credentials" not in repr(error)
