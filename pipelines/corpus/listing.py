"""Find a source's files: recursively, in a stable order, each once."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from bpe.errors import InputError, StorageError
from bpe.formats import ours
from bpe.formats.folder import COUNTS, INPUTS, VERSIONS
from bpe.formats.manifest import LATEST, MANIFEST
from bpe.storage import Location
from pipelines.corpus import strays
from pipelines.corpus.globs import MAGIC
from pipelines.corpus.source import InputFile, Listing, ReadSettings, Source, Unpacking, is_named_archive
from pipelines.corpus.walking import Found, Search, walk_disk, walk_store

_OUTPUT_NAMES = (*ours.NAMES, MANIFEST, LATEST, VERSIONS, INPUTS, COUNTS)
_WORK_NAMES = ("shards", "runs")
ID_PART = re.compile(r"(part|offsets)-\d+\.(npy|bin|idx|parquet)")  # what `tokenize` writes


@dataclass(frozen=True)
class Selection:
    """Which of the files in a folder or glob to read."""

    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    output: Location | None = None
    work: Location | None = None

    def _own(self, root: Location) -> Iterator[tuple[str, Location, Sequence[str]]]:
        """The job's own folders at or below a root: each one's path from there, and the names that it writes."""
        for folder, names in ((self.output, _OUTPUT_NAMES), (self.work, _WORK_NAMES)):
            if folder and folder.store == root.store:
                inner = folder.identity[1]
                outer = root.identity[1]
                if inner == outer or inner.startswith(outer.rstrip("/") + "/"):
                    yield inner[len(outer) :].lstrip("/"), folder, names

    def search(self, root: Location, glob: str) -> Search:
        own = [f"{name}/" for path, _, names in self._own(root) for name in ([path] if path else names)]
        return Search(glob, self.include, self.exclude, own)

    def notes(self, root: Location, glob: str) -> Iterator[str]:
        """Of what would have been read, if it were not in one of the job's own folders."""
        search = Search(glob, self.include, self.exclude, ())
        own = list(self._own(root))
        for path, folder, names in own:
            there = set(filter(search.wants_name, folder.children()))
            there -= {name for name in there if MANIFEST in there and ID_PART.fullmatch(name)}
            is_ours = folder is self.work or there & {MANIFEST, LATEST}
            others = {*_OUTPUT_NAMES, *_WORK_NAMES, *(other[len(path) + 1 :].split("/")[0] for other, _, _ in own)}
            for name in sorted(there - others if path else () if is_ours else there.intersection(names)):
                inside = [name] if (folder / name).entry() else [f"{name}/{file}" for file in (folder / name).files()]
                if any(search.wants(f"{path}/{file}".lstrip("/")) for file in inside):
                    flag = "--work-dir" if folder is self.work else "--output"
                    yield f"{folder / name} is not read, because {flag} is {folder}; choose a folder outside the corpus"
                    break


def list_source(
    name: str,
    paths: Sequence[Location],
    settings: ReadSettings,
    selection: Selection,
    *,
    may_be_empty: bool = False,
) -> Listing:
    roots: list[Location] = []
    notes: list[str] = []
    files: dict[tuple[str, str, str], InputFile] = {}
    protocols: dict[str, str] = {}  # files sort by protocol and path, which stored keys depend on
    try:
        expanded = paths[0].each(lambda path: _expand(path, selection), paths) if paths else []
    except (StorageError, OSError) as error:
        raise InputError(str(error)) from None
    for path, (root, found, more) in zip(paths, expanded, strict=True):
        if not found and not may_be_empty:
            raise InputError(f"no matching file: {path}" + (f" ({more[0]})" if more else _hint(path, root)))
        for relative, real, entry in found:
            key = protocols.setdefault(root.store, root.protocol), real, root.store
            if not relative or key not in files:  # being named outright counts for more
                files[key] = InputFile(len(roots), relative, *entry)
        roots.append(root)
        notes += more
    archives = frozenset(number for number, path in enumerate(paths) if is_named_archive(path.name))
    unpacking = Unpacking(tuple(selection.include), tuple(selection.exclude), archives)
    source = Source(name, tuple(roots), settings, unpacking, tuple(notes))
    listing = _without_strays(Listing(source, [files[key] for key in sorted(files)]))
    if files and not listing.files and not may_be_empty:
        cause = next(iter(listing.source.notes), "the table has no live rows there")
        raise InputError(f"no matching file: {paths[0]} ({cause})")
    return listing


def _without_strays(listing: Listing) -> Listing:
    source, files = listing
    found = list(strays.strays_of(source, files))
    passed = {file for _, some in found for file in some}
    source = replace(source, notes=(*source.notes, *(note for note, _ in found if note)))
    return Listing(source, [file for file in files if file not in passed] if passed else files)


def _hint(path: Location, root: Location) -> str:
    if path.is_http:
        return " (over HTTP, name each file)"
    if root == path and path.is_folder():
        return " (the folder is empty, or all that is in it is hidden, bookkeeping or excluded)"
    if path.protocol == "hf" and not root.is_folder():
        return " (a data set is at hf://datasets/OWNER/NAME, and a private one needs a token in HF_TOKEN)"
    return ""


class HeldOut:
    """Files that must not be trained on."""

    def __init__(self, listings: Sequence[Listing]) -> None:
        self._identities = {source.locate(file).identity for source, files in listings for file in files}
        self._sizes = {file.size for _, files in listings for file in files}  # far cheaper to compare

    def taken_from(self, listing: Listing) -> Listing:
        source, files = listing
        kept = (f for f in files if f.size not in self._sizes or source.locate(f).identity not in self._identities)
        return Listing(source, list(kept))


def _expand(path: Location, selection: Selection) -> tuple[Location, list[Found], list[str]]:
    """A root, the files that are found from there, and what the user should be told."""
    if entry := path.entry():  # a name that exists is never a glob, whatever brackets it has
        return path, [Found("", path.identity[1], entry)], []
    if path.is_local and os.path.exists(path.path) and not os.path.isdir(path.path):
        raise InputError(
            f"{path} is a pipe or a device; workers need files that they can read again. For standard input, give -"
        )
    if path.is_http:
        return path, [], []
    root = path
    while MAGIC.search(root.path) and not root.is_folder():
        root = root.parent if "/" in root.path else root.at("")  # an archive's paths have no slash before them
    glob = path.path[len(root.path) :].strip("/")
    search = selection.search(root, glob)
    found = walk_disk(root.path, search) if root.is_local else walk_store(root, search)
    return root, strays.without_dataset_notes(root, found), list(selection.notes(root, glob))
