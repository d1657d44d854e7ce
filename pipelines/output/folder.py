"""An output folder: whether a job may write it, and the writing."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from bpe.errors import BpeError, InputError, StorageError
from bpe.formats import ours
from bpe.formats.folder import COUNTS, INPUTS, FinishedOutput
from bpe.formats.loading import LoadedTokenizer, load_tokenizer
from bpe.formats.manifest import LATEST, MANIFEST, Manifest, sha256
from bpe.formats.saving import stamped
from bpe.model.vocabulary import Vocabulary
from bpe.splitting.rules import SplitRules
from bpe.storage import Location
from pipelines.output.swap import Claim, Contents, Swap
from pipelines.work.files import WorkFile
from pipelines.work.folder import unique

Files = Mapping[str, bytes | WorkFile]

_TRIES = 20


def check_writable(folder: Location) -> None:
    probe = folder / f".bpe-probe-{unique()}"
    missing: list[Location] = []
    above = folder
    while above.is_local and not above.is_folder():
        missing = [*missing, above]
        above = above.parent
    try:
        if folder.is_http:
            raise StorageError("HTTP is for input only")
        probe.write(b"probe")
        probe.remove()
        for name in filter(re.compile(r"\.bpe-probe-[0-9a-f]{12}").fullmatch, folder.children()):
            (folder / name).remove()  # a killed job's
    except StorageError as error:
        raise InputError(f"cannot write to {folder}: {str(error).removeprefix(f'cannot write {probe}: ')}") from None
    for made in missing:
        made.remove_if_empty()


def settled(location: Location) -> Location:
    """Finish or undo a swap that was cut short here. One who may only read gets the old output."""
    with contextlib.suppress(StorageError):
        if not location.is_http and not location.entry():
            Swap(location).settle()
    return location


def open_tokenizer(location: Location, rules: SplitRules | None = None) -> LoadedTokenizer:
    return load_tokenizer(settled(location), rules)


class Change(NamedTuple):
    manifest: Manifest
    claim: Claim | None  # None if this manifest stands already
    contents: Contents


@dataclass(frozen=True)
class OutputFolder:
    location: Location
    overwrite: bool = False

    def manifest(self) -> Manifest | None:
        """None unless a sound one is there."""
        with contextlib.suppress(InputError):
            return found.manifest if (found := FinishedOutput.at(self.location)) else None
        return None

    def manifest_of(self, run: str) -> Manifest | None:
        manifest = self.manifest()
        return manifest if manifest and manifest.run == run else None

    def is_begun_by_1_0(self) -> bool:
        return Swap(self.location).is_begun_by_1_0()

    def _named_like_ours(self) -> set[str]:
        parts = filter(re.compile(r"part-\d{5,}\.parquet").fullmatch, (self.location / COUNTS).children())
        return {*ours.NAMES, INPUTS}.intersection(self.location.children()) | {f"{COUNTS}/{name}" for name in parts}

    def check(self, model: Vocabulary | None = None) -> None:
        """Refuse, before the work, an output that could not be published. The model need not be trained yet."""
        folder = settled(self.location)
        if folder.entry():
            raise InputError(f"the output {folder} is a file; it must be a folder")
        if (folder / LATEST).entry():
            raise InputError(f"{folder} holds the versions of bpe retrain; choose another output")
        if not self.overwrite and (folder / MANIFEST).entry():
            raise InputError(f"{folder} already holds a finished output; use --overwrite to replace it")
        in_the_way = self._named_like_ours() - (set(ours.NAMES) - ours.in_the_way(model))
        if not self.overwrite and in_the_way and not Swap(folder).is_begun_by_1_0():
            raise InputError(f"{folder} already has a {min(in_the_way)}; use --overwrite to replace it")
        check_writable(folder)

    @contextlib.contextmanager
    def saying_what_stands(self) -> Iterator[None]:
        """Around a job that may replace an output: if the job ends early, its error says that nothing was."""
        is_finished = self.overwrite and (self.location / MANIFEST).entry()
        try:
            yield
        except (BpeError, KeyboardInterrupt) as error:
            if is_finished:
                error.add_note(f"{self.location} was not replaced: it still holds the old output.")
            raise

    def publish(self, manifest: Manifest, files: Files) -> Manifest:
        """Write the output, and return its manifest. Two attempts at one run may do this at once."""
        for _ in range(_TRIES):
            change = self.change(manifest, files)
            if not change.claim or Swap(self.location).replace(change.claim, change.contents):
                return change.manifest
        raise BpeError(f"{self.location} keeps changing; is something else writing it?")

    def change(self, manifest: Manifest, files: Files) -> Change:
        """What it takes to publish into the folder as it is now."""
        swap = Swap(self.location)
        swap.settle()
        old = (self.location / MANIFEST).read_if_there()
        standing = self.manifest()
        if standing and standing.run == manifest.run:
            return Change(standing, None, {})
        if old is not None and not self.overwrite:
            raise InputError(f"another job has finished {self.location} meanwhile; use --overwrite to replace it")
        alike = self._named_like_ours() - files.keys()
        stale = alike if swap.is_begun_by_1_0() else alike.intersection(standing.files if standing else ())
        new = _completed(manifest, files, [str(self.location / name) for name in sorted(alike - stale)])
        contents = {name: file.location if isinstance(file, WorkFile) else file for name, file in files.items()}
        sealed = new.sealed()
        return Change(new, swap.claim(old, sealed, files, stale), {**contents, MANIFEST: sealed})


def _completed(manifest: Manifest, files: Files, strays: list[str]) -> Manifest:
    if strays:
        warning = f"left in place, though no part of this output: {', '.join(strays[:5])}"
        manifest = manifest.but(statistics=manifest.statistics.warned(warning))
    checksums = {name: file.sha256 if isinstance(file, WorkFile) else sha256(file) for name, file in files.items()}
    return stamped(manifest, checksums)
