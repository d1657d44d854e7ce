"""Find a source's files: recursively, in a stable order, each once."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from bpe.errors import InputError, StorageError
from bpe.formats import ours
from bpe.formats.folder import COUNTS, INPUTS, VERSIONS
from bpe.formats.manifest import LATEST, MANIFEST
from bpe.storage import Location
from pipelines.corpus.globs import MAGIC
from pipelines.corpus.source import InputFile, Listing, ReadSettings, Source
from pipelines.corpus.walking import Found, Search, walk_disk, walk_store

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

    def search(self, root: Location, glob: str) -> Search:
        own: list[str] = []
        for folder, names in ((self.output, _OUTPUT_NAMES), (self.work, _WORK_NAMES)):
            if folder and folder.store == root.store:
                inner, outer = folder.identity[1], root.identity[1]
                if inner == outer:
                    own += [f"{name}/" for name in names]
                elif inner.startswith(outer.rstrip("/") + "/"):
                    own.append(inner[len(outer) :].lstrip("/") + "/")
        return Search(glob, self.include, self.exclude, own)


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
    try:
        expanded = paths[0].each(lambda path: _expand(path, selection), paths) if paths else []
    except (StorageError, OSError) as error:
        raise InputError(str(error)) from None
    for path, (root, found) in zip(paths, expanded, strict=True):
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


def _expand(path: Location, selection: Selection) -> tuple[Location, list[Found]]:
    """A root, and the files that are found from there."""
    if entry := path.entry():  # a name that exists is never a glob, whatever brackets it has
        return path, [Found("", path.identity[1], entry)]
    if path.is_local and os.path.exists(path.path) and not os.path.isdir(path.path):
        raise InputError(f"{path} is a pipe or a device; workers need files that they can read again")
    if path.is_http:
        return path, []
    root = path
    while MAGIC.search(root.path) and not root.is_folder():
        root = root.parent
    search = selection.search(root, path.path[len(root.path) :].strip("/"))
    found = walk_disk(root.path, search) if root.is_local else walk_store(root, search)
    return root, _without_dataset_notes(root, found)


def _without_dataset_notes(root: Location, found: list[Found]) -> list[Found]:
    """Leave out what Hugging Face keeps beside a data set's records: its state, caches and card."""

    def is_note(path: str) -> bool:
        file = root / path
        if file.name == "README.md":
            return any(_RECORDS.search(item.path) for item in found) and file.read().startswith(b"---")
        return bool(_SAVED_DATASET.fullmatch(file.name) and (file.parent / "dataset_info.json").entry())

    suspects = (path for path, _, _ in found if path == "README.md" or path.endswith(("state.json", ".arrow")))
    notes = set(filter(is_note, suspects))
    return [item for item in found if item.path not in notes]
