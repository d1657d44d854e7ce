"""This machine's own files."""

import contextlib
import os
import re
import secrets
import shutil
from collections.abc import Callable
from pathlib import Path

from bpe.storage.entry import Entry
from bpe.storage.stores.store import Bytes, Fetched, Page, Scan, Store


class Disk(Store):
    def entry(self, path: str) -> Entry | None:
        return Entry.of_stat(os.stat(path)) if os.path.isfile(path) else None

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def page(self, scan: Scan, token: str | None) -> Page:
        """A link is listed as a file, and never entered."""
        page = Page({}, [])
        waiting = [""] if os.path.isdir(scan.folder) else []
        while waiting:
            prefix = waiting.pop()
            for child in _children(os.path.join(scan.folder, prefix)):
                if child.is_dir(follow_symlinks=False):
                    page.folders.append(prefix + child.name)
                    waiting += [f"{prefix}{child.name}/"] if scan.is_deep else []
                else:
                    with contextlib.suppress(FileNotFoundError):  # removed just now
                        page.files[prefix + child.name] = Entry.of_stat(child.stat(follow_symlinks=child.is_file()))
        files = {name: entry for name, entry in page.files.items() if name.startswith(scan.start)}
        return Page(files, [name for name in page.folders if name.startswith(scan.start)])

    def fetch(self, path: str, start: int, end: int | None, listed: Entry | None) -> Fetched:
        with open(path, "rb") as file:
            file.seek(start)
            data = file.read(-1 if end is None else end - start)
            return Fetched(data, Entry.of_stat(os.fstat(file.fileno())) == listed)

    def write(self, path: str, data: Bytes) -> None:
        _put(path, lambda partial: Path(partial).write_bytes(data))

    def upload(self, file: str, path: str) -> None:
        _put(path, lambda partial: shutil.move(file, partial))

    def create(self, path: str, data: bytes) -> None:
        _put(path, lambda partial: Path(partial).write_bytes(data), _link)

    def can_copy_from(self, other: Store) -> bool:
        return isinstance(other, Disk)

    def copy(self, source: str, path: str) -> None:
        _put(path, lambda partial: _link(source, partial))


def whole_name(path: str) -> str:
    """The path that a file was to get, if it is what a killed write left.

    >>> whole_name("counts/.part-00000.parquet.0badf00d.partial")
    'counts/part-00000.parquet'
    """
    return re.sub(r"(^|/)\.([^/]+)\.[0-9a-f]{8}\.partial$", r"\1\2", path)


def _children(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except FileNotFoundError:
        return []


def _put(path: str, make: Callable[[str], object], place: Callable[[str, str], object] = os.replace) -> None:
    """Make a file under another name, and give it its own in one step."""
    folder, name = os.path.split(path)
    partial = os.path.join(folder, f".{name}.{secrets.token_hex(4)}.partial")
    try:
        for tries_left in reversed(range(5)):
            try:
                os.makedirs(folder, exist_ok=True)
                make(partial)
                break
            except FileNotFoundError:  # another job may have just removed the folder, for being empty
                if not tries_left:
                    raise
        place(partial, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(partial)


def _link(source: str, target: str) -> None:
    """Never replaces `target`. Copies where a link is impossible."""
    try:
        os.link(source, target)
    except OSError:
        with open(source, "rb") as original, open(target, "xb") as copy:
            shutil.copyfileobj(original, copy)
