"""Find a source's files: recursively, in a stable order, each once."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from fsspec.utils import glob_translate

from bpe.errors import InputError, StorageError
from bpe.formats import ours
from bpe.formats.folder import COUNTS, INPUTS, VERSIONS
from bpe.formats.manifest import LATEST, MANIFEST
from bpe.storage import Entry, Location
from pipelines.corpus.source import InputFile, Listing, ReadSettings, Source

_MAGIC = re.compile(r"[*?\[]")
_BOOKKEEPING = re.compile(
    r"\..*|.*\.crc|_SUCCESS|_(common_)?metadata|_temporary|_delta_log|_spark_metadata|_(committed|started)_.*"
    r"|dataset_(info|infos|dict)\.json|__MACOSX|__pycache__|Thumbs\.db|desktop\.ini|~\$.*|.*_\$folder\$",
    re.S,
)
_SAVED_DATASET = re.compile(r"state\.json|cache-.*\.arrow")  # bookkeeping only beside a dataset_info.json
_RECORDS = re.compile(r"\.(parquet|arrow|jsonl?|csv)(\.\w+)?$", re.I)
_OUTPUT_NAMES = (*ours.NAMES, MANIFEST, LATEST, VERSIONS, INPUTS, COUNTS)
_WORK_NAMES = ("shards", "runs")


@dataclass(frozen=True)
class Selection:
    """Which of the files in a folder or glob to read."""

    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    output: Location | None = None
    work: Location | None = None

    def test(self, root: Location) -> Callable[[str], bool]:
        """A test for paths from `root`."""
        own: list[str] = []
        for folder, names in ((self.output, _OUTPUT_NAMES), (self.work, _WORK_NAMES)):
            if folder and folder.store == root.store:
                inner, outer = folder.identity[1], root.identity[1]
                if inner == outer:
                    own += [f"{name}/" for name in names]
                elif inner.startswith(outer.rstrip("/") + "/"):
                    own.append(inner[len(outer) :].lstrip("/") + "/")
        included, excluded, prefixes = _any_part(self.include), _any_part(self.exclude), tuple(own)
        return lambda path: (
            (not self.include or bool(included(path)))
            and not (self.exclude and excluded(path))
            and not (path + "/").startswith(prefixes)
        )


def _expression(glob: str) -> str:
    try:
        return glob_translate(glob).removesuffix(r"\Z").removesuffix(r"\z")
    except ValueError as error:
        raise InputError(f"bad glob {glob!r}: {error}") from None


def _any_part(globs: Sequence[str]) -> Callable[[str], Any]:
    """As in .gitignore, a glob may match at any depth, and one that matches a folder takes in its files."""
    choices = "|".join(_expression(glob.removeprefix("./").strip("/")) for glob in globs)
    return re.compile(rf"(?:^|/)(?:{choices})(?:/|\Z)", re.I).search


def list_source(
    name: str,
    paths: Sequence[Location],
    settings: ReadSettings,
    selection: Selection,
    *,
    may_be_empty: bool = False,
) -> Listing:
    roots: list[Location] = []
    files: dict[tuple[str, str, str], InputFile] = {}
    protocols: dict[str, str] = {}  # files sort by protocol and path, which stored keys depend on
    for path in paths:
        try:
            root, found = _expand(path, selection)
        except (StorageError, OSError) as error:
            raise InputError(str(error)) from None
        if not found and not may_be_empty:
            raise InputError(f"no matching file: {path}" + _hint(path, root))
        for relative, real, entry in found:
            key = protocols.setdefault(root.store, root.protocol), real, root.store
            if not relative or key not in files:  # being named outright counts for more
                files[key] = InputFile(len(roots), relative, *entry)
        roots.append(root)
    return Listing(Source(name, tuple(roots), settings), [files[key] for key in sorted(files)])


def _hint(path: Location, root: Location) -> str:
    if path.is_http:
        return " (over HTTP, name each file)"
    if root == path and path.is_folder():
        return " (the folder is empty, or all that is in it is hidden, bookkeeping or excluded)"
    return ""


def without(listing: Listing, others: Sequence[Listing]) -> Listing:
    """Leave out the files of other listings: held-out text must not be trained on."""
    taken = {source.locate(file).identity for source, files in others for file in files}
    sizes = {file.size for _, files in others for file in files}
    source, files = listing
    return Listing(source, [f for f in files if f.size not in sizes or source.locate(f).identity not in taken])


def _expand(path: Location, selection: Selection) -> tuple[Location, list[tuple[str, str, Entry]]]:
    """A root, and for each file its path from there, its path with links resolved, and its entry."""
    if entry := path.entry():  # a name that exists is never a glob, whatever brackets it has
        return path, [("", path.identity[1], entry)]
    if path.is_local and os.path.exists(path.path) and not os.path.isdir(path.path):
        raise InputError(f"{path} is a pipe or a device; workers need files that they can read again")
    if path.is_http:
        return path, []
    root = path
    while _MAGIC.search(root.path) and not root.is_folder():
        root = root.parent
    glob = path.path[len(root.path) :].strip("/")
    hidden = [part for part in glob.split("/") if part.startswith((".", "_"))]  # asked for in so many words

    def wanted(part: str) -> bool:
        return not _BOOKKEEPING.fullmatch(part) or any(re.fullmatch(_expression(h), part) for h in hidden)

    if root.is_local:
        found = list(_walk(os.path.realpath(root.path), "", glob.split("/") if glob else [], wanted, ()))
    else:
        listed = root.files().items()
        found = [
            (relative, f"{root.path}/{relative}" if root.path else relative, entry)
            for relative, entry in listed
            if not relative.endswith("/") and all(map(wanted, relative.split("/")))
        ]
    matches = re.compile(rf"(?:{_expression(glob)})(?:/|\Z)" if glob else "").match
    selected = selection.test(root)
    found = [item for item in found if matches(item[0]) and selected(item[0])]
    return root, _without_dataset_notes(root, found)


def _walk(
    folder: str, prefix: str, glob: list[str], wanted: Callable[[str], bool], above: tuple[str, ...]
) -> Iterator[tuple[str, str, Entry]]:
    """Far quicker than fsspec's walk, follows links, and enters only folders that the glob allows."""
    if folder in above or not os.path.isdir(folder):
        return
    glob = [] if glob and "**" in glob[0] else glob
    allowed = re.compile(_expression(glob[0]) if glob else "(?s:.*)").fullmatch
    for child in sorted(os.scandir(folder), key=lambda child: child.name):
        if not (wanted(child.name) and allowed(child.name)):
            continue
        real = os.path.realpath(child.path) if child.is_symlink() else child.path
        if child.is_file():
            yield prefix + child.name, real, Entry.of_stat(child.stat())
        elif child.is_dir():
            yield from _walk(real, f"{prefix}{child.name}/", glob[1:], wanted, (*above, folder))
        elif child.is_symlink() and not os.path.exists(real):
            yield prefix + child.name, real, Entry(0, "")  # reported when it is read, unless it is excluded


def _without_dataset_notes(root: Location, found: list[tuple[str, str, Entry]]) -> list[tuple[str, str, Entry]]:
    """Leave out what Hugging Face keeps beside a data set's records: its state, caches and card."""

    def is_note(path: str) -> bool:
        file = root / path
        if file.name == "README.md":
            return any(_RECORDS.search(item[0]) for item in found) and file.read().startswith(b"---")
        return bool(_SAVED_DATASET.fullmatch(file.name) and (file.parent / "dataset_info.json").entry())

    suspects = (path for path, _, _ in found if path == "README.md" or path.endswith(("state.json", ".arrow")))
    notes = set(filter(is_note, suspects))
    return [item for item in found if item[0] not in notes]
