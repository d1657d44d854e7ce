"""The output folder of a tokenizer or a word table: whether a job may write it, and what it publishes there."""

import contextlib
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from bpe.errors import BpeError, InputError, StorageError
from bpe.formats import ours, tiktoken
from bpe.formats.folder import COUNTS, INPUTS, MARKERS, FinishedOutput
from bpe.formats.loading import LoadedTokenizer, load_tokenizer
from bpe.formats.manifest import LATEST, MANIFEST, Manifest, sha256
from bpe.formats.saving import stamped
from bpe.model.vocabulary import Vocabulary
from bpe.splitting.rules import SplitRules
from bpe.storage import Content, Location, Publisher, check_writable, read_published_file
from pipelines.compat import outputs as older_releases
from pipelines.interrupts import interrupts
from pipelines.work.files import WorkFile
from pipelines.work.folder import WorkFolder

Files = Mapping[str, bytes | WorkFile]


def _recover(folder: Location, wait: bool) -> None:
    Publisher(folder).recover(wait=wait)
    if older_releases.has_leftovers(folder):
        with Publisher(folder).transaction():
            older_releases.settle(folder)


def recovered(location: Location) -> Location:
    """Finish or undo what a killed job began in this folder, and return the folder.

    Nothing is changed if this account may only read, or if a running job is publishing there.
    """
    with contextlib.suppress(StorageError):
        if not location.is_http and not location.entry():
            _recover(location, wait=False)
    return location


def open_tokenizer(location: Location, rules: SplitRules | None = None) -> LoadedTokenizer:
    return load_tokenizer(recovered(location), rules)


@dataclass(frozen=True)
class OutputFolder:
    """Where `train`, `count`, `cut` and `prune` write, and each version of `retrain`."""

    location: Location
    overwrite: bool = False

    def manifest(self) -> Manifest | None:
        """Return the published manifest, or None if it is missing or damaged."""
        with contextlib.suppress(InputError):
            return found.manifest if (found := FinishedOutput.at(self.location)) else None
        return None

    def manifest_of(self, run: str) -> Manifest | None:
        """Return the manifest if this run has published it, and all the files are in place."""
        manifest = self.manifest()
        if not manifest or manifest.run != run:
            return None
        return manifest if (recovered(self.location) / MANIFEST).entry() and self.manifest() == manifest else None

    def finish_killed_job(self, work: WorkFolder) -> Manifest | None:
        """If this very job was killed after it had published, tidy up after it and return its manifest."""
        was_begun_by_1_0 = older_releases.is_begun_by_1_0(self.location)
        manifest = self.manifest() if (recovered(self.location) / MANIFEST).entry() else None
        if not manifest or manifest.job != work.job:
            return None
        killed = replace(work, run=manifest.run)
        if not (was_begun_by_1_0 or killed.was_killed()):
            return None
        interrupts.hold()
        killed.tidy()
        return manifest

    def _named_like_ours(self) -> set[str]:
        """Return the files in the folder that have the name of a file that we write."""
        parts = filter(re.compile(r"part-\d{5,}\.parquet").fullmatch, (self.location / COUNTS).children())
        return {*ours.NAMES, INPUTS}.intersection(self.location.children()) | {f"{COUNTS}/{name}" for name in parts}

    def check(self, vocabulary: Vocabulary | None = None) -> None:
        """Refuse, before the work, an output that could not be published. The vocabulary need not be trained yet."""
        folder = recovered(self.location)
        if folder.entry():
            raise InputError(f"the output {folder} is a file; it must be a folder")
        if (folder / LATEST).entry():
            raise InputError(f"{folder} holds the versions of bpe retrain; choose another output")
        if not self.overwrite and read_published_file(folder, MANIFEST) is not None:
            raise InputError(f"{folder} already holds a finished output; use --overwrite to replace it")
        in_the_way = self._named_like_ours() - (set(ours.NAMES) - ours.in_the_way(vocabulary))
        if not self.overwrite and in_the_way and not older_releases.is_begun_by_1_0(folder):
            raise InputError(f"{folder} already has a {min(in_the_way)}; use --overwrite to replace it")
        check_writable(folder)

    @contextlib.contextmanager
    def noting_old_output_on_error(self) -> Iterator[None]:
        """Add a note to the error of a job that ends early, if the output that it was to replace still stands."""
        old = read_published_file(self.location, MANIFEST) if self.overwrite else None
        try:
            yield
        except (BpeError, KeyboardInterrupt) as error:
            with contextlib.suppress(BpeError):
                if old is not None and read_published_file(self.location, MANIFEST) == old:
                    error.add_note(f"{self.location} was not replaced: it still holds the old output.")
            raise

    def publish(
        self, manifest: Manifest, files: Files, publisher: Publisher | None = None, staged: Collection[str] = ()
    ) -> Manifest:
        """Publish the output, and return its manifest. Two attempts at one run may do this at once.

        `staged` names the files that workers have already copied to the stage of `publisher`.
        """
        folder = self.location
        publisher = publisher or Publisher(folder)
        with publisher.transaction() as transaction:
            is_begun_by_1_0 = older_releases.is_begun_by_1_0(folder)
            older_releases.settle(folder)
            standing = self.manifest()
            if standing and standing.run == manifest.run:
                return standing
            present = self._named_like_ours()
            is_taken = (folder / MANIFEST).entry() or (present & files.keys() and not is_begun_by_1_0)
            if is_taken and not self.overwrite:
                raise InputError(f"another job has finished {folder} meanwhile; use --overwrite to replace it")
            others = present - files.keys()
            stale = others if is_begun_by_1_0 else others.intersection(standing.files if standing else ())
            manifest = _completed(manifest, files, [str(folder / name) for name in sorted(others - stale)])
            contents = _contents(files, publisher, staged) | {MANIFEST: manifest.sealed()}
            if tiktoken.NAME in present and self.overwrite:
                stale |= {tiktoken.SETTINGS}.intersection(folder.children())  # an earlier export's
            transaction.commit(contents, remove=stale, markers=MARKERS)
            with contextlib.suppress(StorageError):  # the output is published, so this is not worth failing for
                older_releases.settle(folder)
        return manifest


def _contents(files: Files, publisher: Publisher, staged: Collection[str]) -> dict[str, Content]:
    """Return what to publish under each name. A staged copy that another job has tidied away is made again."""
    contents: dict[str, Content] = {
        name: file.location if isinstance(file, WorkFile) else file for name, file in files.items()
    }
    names = list(staged)
    entries = publisher.folder.each(lambda name: publisher.staged(name).file.entry(), names)
    return contents | {name: publisher.staged(name) for name, entry in zip(names, entries, strict=True) if entry}


def _completed(manifest: Manifest, files: Files, strays: list[str]) -> Manifest:
    """Return the manifest with the files' checksums, and with a warning of `strays`, which are not ours to remove."""
    if strays:
        warning = f"left in place, though no part of this output: {', '.join(strays[:5])}"
        manifest = manifest.but(statistics=manifest.statistics.warned(warning))
    checksums = {name: file.sha256 if isinstance(file, WorkFile) else sha256(file) for name, file in files.items()}
    return stamped(manifest, checksums)
