"""Look for files below a folder, and enter only those folders in which a wanted one may lie."""

import functools
import os
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from bpe.errors import InputError
from bpe.storage import Entry, Location
from pipelines.corpus.globs import MAGIC, Glob, Places, any_part, expression

_BOOKKEEPING = re.compile(
    r"\..*|.*\.crc|_SUCCESS|_(common_)?metadata|_temporary|_delta_log|_spark_metadata|_(committed|started)_.*"
    r"|dataset_(info|infos|dict)\.json|__MACOSX|__pycache__|Thumbs\.db|desktop\.ini|~\$.*|.*_\$folder\$",
    re.S,
)
_MOST_REPEATS = 100_000
_MANY_FOLDERS = 16


class Found(NamedTuple):
    path: str  # from the root
    real: str  # in full, with links resolved
    entry: Entry


class Outlook(NamedTuple):
    """All that a folder's path decides about what lies below. Two paths with one outlook lead to the same files."""

    glob: Places
    included: tuple[Places, ...] | None  # None once everything is
    excluded: tuple[Places, ...]
    towards_own: str | None  # the path itself, while it leads to a folder of the job's own


class Search:
    """Which paths from a root are wanted. `own` are the job's own paths, each with a slash at its end."""

    def __init__(self, glob: str, include: Sequence[str], exclude: Sequence[str], own: Sequence[str]) -> None:
        self.glob = Glob(glob)
        self._own = tuple(own)
        self._hidden = [expression(part) for part in self.glob.parts if part.startswith((".", "_"))]
        self._is_included = any_part(tuple(include))
        self._is_excluded = any_part(tuple(exclude))
        self._include, self._exclude = ([*map(Glob.at_any_depth, globs)] for globs in (include, exclude))
        included, excluded = (tuple(glob.start for glob in globs) for globs in (self._include, self._exclude))
        self.start = Outlook(self.glob.start, included or None, excluded, "" if own else None)

    def wants_name(self, name: str) -> bool:
        """Bookkeeping is passed over, unless the glob asks for it in so many words."""
        return not _BOOKKEEPING.fullmatch(name) or any(re.fullmatch(hidden, name) for hidden in self._hidden)

    def _is_left_out(self, path: str) -> bool:
        return bool(self._exclude and self._is_excluded(path)) or f"{path}/".startswith(self._own)

    def wants(self, path: str) -> bool:
        is_included = not self._include or self._is_included(path)
        return bool(is_included and self.glob.matches(path) and not self._is_left_out(path))

    def enter(self, outlook: Outlook, path: str) -> Outlook | None:
        """A folder's outlook, from its parent's. None if nothing in it is wanted."""
        name = path.rpartition("/")[2]
        if not self.wants_name(name) or not (glob := self.glob.step(outlook.glob, name)) or self._is_left_out(path):
            return None

        def stepped(globs: list[Glob], places: tuple[Places, ...]) -> tuple[Places, ...]:
            return tuple(glob.step(at, name) for glob, at in zip(globs, places, strict=True))

        included = None if not outlook.included or self._is_included(path) else stepped(self._include, outlook.included)
        leads_to_own = any(own.startswith(f"{path}/") for own in self._own)
        return Outlook(glob, included, stepped(self._exclude, outlook.excluded), path if leads_to_own else None)


class _Tangled(Exception):
    """A link leads back to a folder on its own path, and the globs treat the two ways differently."""


def walk_disk(root: str, search: Search) -> list[Found]:
    """Far quicker than fsspec's walk, and follows links.

    Stored keys hold a file's path: the first wanted one, in sorted order, that passes no folder twice. A folder that
    was entered before with the same outlook has no first paths left, so it is passed over. That fails only in a
    tangle, where it also matters which folders a path has passed.
    """
    if not os.path.isdir(root):
        return []
    try:
        return list(_walk(os.path.realpath(root), search, is_tangled=False))
    except _Tangled:
        return list(_walk(os.path.realpath(root), search, is_tangled=True))


def _walk(root: str, search: Search, is_tangled: bool) -> Iterator[Found]:
    @functools.lru_cache(256)
    def children(folder: str) -> list[os.DirEntry[str]]:
        return sorted((child for child in os.scandir(folder) if search.wants_name(child.name)), key=lambda c: c.name)

    above = {root: search.start}
    stack = [(root, "", iter(children(root)))]
    entered: set[Hashable] = set()
    folders: set[str] = set()
    while stack:
        folder, prefix, rest = stack[-1]
        if (child := next(rest, None)) is None:
            del above[stack.pop()[0]]
            continue
        path = prefix + child.name
        real = os.path.realpath(child.path) if child.is_symlink() else child.path
        if child.is_file():
            if search.wants(path):
                yield Found(path, real, Entry.of_stat(child.stat()))
        elif not child.is_dir():
            if child.is_symlink() and not os.path.exists(real) and search.wants(path):
                yield Found(path, real, Entry(0, ""))  # reported when it is read
        elif real != root and (outlook := search.enter(above[folder], path)):
            if real in above:
                if above[real] != outlook and not is_tangled:
                    raise _Tangled
            elif (visit := (real, outlook, is_tangled and frozenset(above))) not in entered:
                entered.add(visit)
                folders.add(real)
                if len(entered) - len(folders) > _MOST_REPEATS:
                    raise InputError(f"the links in {root} form too many circles for these globs; --exclude the links")
                above[real] = outlook
                stack.append((real, f"{path}/", iter(children(real))))


def walk_store(root: Location, search: Search) -> list[Found]:
    """Lists one level for each part of the glob, by the part's beginning, and all levels at once from a `**` on."""
    found: list[Found] = []
    folders = [("", search.start)]
    while folders:
        listed = root.each(lambda folder: _list_for(root, search, *folder), folders)
        folders = [folder for _, below in listed for folder in below]
        for path, entry in (item for files, _ in listed for item in files.items()):
            if not path.endswith("/") and all(map(search.wants_name, path.split("/"))) and search.wants(path):
                found.append(Found(path, f"{root.path}/{path}" if root.path else path, entry))
    return found


def _list_for(
    root: Location, search: Search, prefix: str, outlook: Outlook
) -> tuple[dict[str, Entry], list[tuple[str, Outlook]]]:
    """The files that one listing of a folder gives, and the folders that need listings of their own."""
    folder = root / prefix.rstrip("/")
    parts = search.glob.parts[min(outlook.glob) :]
    files: dict[str, Entry] = {}
    names: list[str] = []
    if parts in ([], ["*"]) or parts[0] == "**":
        files = folder.files()
    elif not MAGIC.search(parts[0]) and parts[1:]:
        names = [parts[0]]
    else:
        start = MAGIC.split(parts[0])[0]
        files, names = folder.level(start)
        if len(names) > _MANY_FOLDERS and all(search.glob.step(outlook.glob, n) == search.glob.end for n in names):
            files = folder.files(start)
            names = []
    below = [(f"{prefix}{name}/", inner) for name in names if (inner := search.enter(outlook, prefix + name))]
    return {prefix + name: entry for name, entry in files.items()}, below
