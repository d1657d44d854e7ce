"""Replace files in a folder so that, whatever happens, readers see the whole old output or the whole new one.

Every folder that beam-bpe writes goes through `Publisher`. It knows nothing of what the files mean.

    with Publisher(folder) as publisher:
        with publisher.open("weights/shard-1.bin") as file:      # a large file is streamed to the stage
            file.write(...)
        with publisher.transaction() as transaction:             # one job at a time from here on
            ...                                                  # look at the folder, and raise to refuse it
            files = {"weights/shard-1.bin": publisher.staged("weights/shard-1.bin"), "index.json": b"..."}
            transaction.commit(files, remove=["old.bin"], markers=["index.json"])

A job that has all its files at hand needs only the inner block: `with Publisher(folder).transaction() as ...`.

Object stores cannot rename a folder, and the folder may hold other files of the user's. So the files are replaced one
by one, and a journal makes that look like one step. The bookkeeping is in a hidden folder, which is gone afterwards:

    .bpe-publishing/lock                  held during a transaction (see `locking`)
    .bpe-publishing/writer-OWNER-DAY      says that a job is still filling its stage, so that nobody removes it
    .bpe-publishing/stage-TOKEN/new/...   the new files
    .bpe-publishing/stage-TOKEN/old/...   the files that they replace: links on a disk, and on a store copies, if small
    .bpe-publishing/undo.json             the journal that leads back to the old output, if old/ was filled
    .bpe-publishing/commit.json           the journal that leads to the new output; it wins over undo.json

A commit has these steps:

1. Complete the stage, and write undo.json.
2. Write commit.json. From this moment the new output is the published one, and our readers find its files in the
   stage (see `journal`).
3. Remove the markers, which are the files by which other programs take the folder for a finished output. Those
   programs then find no output for a moment, but never a mix of two.
4. Put each file in place, by a link on a disk and by a server-side copy on a store. The markers come last.
5. Remove undo.json, commit.json and the stage, in that order.

If step 3 or 4 fails, removing commit.json puts undo.json in force, even on a full disk. Carrying out a journal twice
does no harm, so each transaction begins by carrying out the journal that a killed job may have left.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import BinaryIO, NamedTuple

from bpe.errors import InputError, StorageError
from bpe.storage import locking
from bpe.storage.journal import COMMIT, STAGING, UNDO, Journal, is_inside
from bpe.storage.location import Location
from bpe.storage.locking import Locked, Owner
from bpe.storage.retrying import log, naming_write_errors
from bpe.storage.stores.disk import in_folder, whole_name

LARGEST_BACKUP = 2**26  # bytes of old files that are copied on a store, so that a failed commit can be undone

_WRITER_DAYS = 2  # after which a writer that has given no sign of life counts as dead
_LOCK = "lock"
_WRITER = re.compile(r"writer-([0-9a-f]{12}-[0-9a-f]{12}-\d{1,9}-)(\d+)")
_STAGED = re.compile(r"stage-([0-9a-f]{12})/.+")
_PROBE = re.compile(r"\.bpe-probe-[0-9a-f]{12}")

_announced: set[str] = set()  # the writer files that this process has written


class Staged(NamedTuple):
    """A finished file in a hidden place below the output folder, which is published from where it lies."""

    file: Location


Content = bytes | Location | Staged  # a `Location` is copied to the stage first


@dataclass(frozen=True)
class Publisher:
    """One job's way to write a folder. It holds no connection, so workers can be sent it to fill the stage."""

    folder: Location
    token: str = field(default_factory=locking.new_token)

    @property
    def _staging(self) -> Location:
        return self.folder / STAGING

    def __enter__(self) -> Publisher:
        self.begin()
        return self

    def __exit__(self, *_: object) -> None:
        locking.mark_ended(self.token)
        with contextlib.suppress(StorageError):  # the next writer removes what is left
            self.recover()

    def begin(self) -> None:
        """Keep other jobs from removing what this job stages, until its transaction ends or its process does."""
        with self._locked(wait=True):
            locking.mark_running(self.token)
            _announced.discard(self._writer_name)  # an earlier transaction has removed that file
            self.announce()

    @property
    def _writer_name(self) -> str:
        return f"writer-{Owner.here(self.token)}-{_today()}"

    def announce(self) -> None:
        """Record that this process works for the job. A worker calls this, since it may outlive the launcher."""
        name = self._writer_name
        if name not in _announced:
            (self._staging / name).write(b"")
            _announced.add(name)

    def withdraw(self) -> None:
        """Record that the job has failed, also for its workers on other hosts, so that nobody waits for them."""
        self._staging.remove_files(name for name in self._staging.children() if _token_of(name) == self.token)

    def staged(self, name: str) -> Staged:
        """Return the place in the stage for the file that is to be published under this name."""
        if not is_inside(name):
            raise InputError(f"cannot write {name!r}, which is not a path inside {self.folder}")
        return Staged(self._staging / f"stage-{self.token}/new/{name}")

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        """Open a seekable file of any size, which becomes `staged(name)` when the block ends without an error.

        For a store, the file is written to this machine's temporary folder, and then uploaded.
        """
        target = self.staged(name).file
        self.announce()
        with contextlib.ExitStack() as cleanup:
            if target.is_local:
                path = (self._staging / f"stage-{self.token}/{locking.new_token()}").path
            else:
                with naming_write_errors(f"a temporary file for {self.folder / name}"):
                    path = os.path.join(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="bpe-")), "file")
            with naming_write_errors(path), in_folder(path, lambda: open(path, "wb")) as file:
                yield file
            target.move_from(path)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """Wait until no other job is changing the folder. Inside the block, the folder holds one whole output or none.

        When the block ends, with or without a commit, this job's stage is removed.
        """
        with self._locked(wait=True) as transaction:
            try:
                yield transaction
            finally:
                locking.mark_ended(self.token)
                try:
                    transaction.remove_leftovers(ended=self.token)
                except StorageError as error:
                    log.warning("%s is left for the next command to remove: %s", self._staging, error)

    def recover(self, *, wait: bool = True) -> None:
        """Finish or undo what a killed job began here, and remove what it left.

        Without `wait`, nothing is done while a running job is in its transaction.
        """
        if any(map(_is_ours, self._staging.files())):
            with contextlib.suppress(Locked), self._locked(wait) as transaction:
                transaction.remove_leftovers()
        else:
            self._staging.remove_empty_folders()

    @contextlib.contextmanager
    def _locked(self, wait: bool) -> Iterator[Transaction]:
        try:
            with locking.locked(self._staging / _LOCK, wait=wait) as confirm_lock:
                transaction = Transaction(self, confirm_lock)
                transaction.carry_out_journal()
                yield transaction
        finally:
            with contextlib.suppress(StorageError):
                self._staging.remove_empty_folders()


class Transaction:
    """What a job may do to a folder while it holds the lock."""

    def __init__(self, publisher: Publisher, confirm_lock: Callable[[], None]) -> None:
        self._publisher = publisher
        self._confirm_lock = confirm_lock
        self._folder = publisher.folder
        self._staging = publisher.folder / STAGING

    def commit(
        self, files: Mapping[str, Content], *, remove: Collection[str] = (), markers: Sequence[str] = ()
    ) -> None:
        """Publish `files` and remove the files named in `remove`, as one step. Names may have subfolders.

        `markers` are the small files by which other programs know a finished output, with the most telling one last.
        After an error the old output stands, unless the error says otherwise.
        """
        sources = dict(zip(files, self._folder.each(self._stage, list(files.items())), strict=True))
        remove = sorted(name for name in remove if name not in files and is_inside(name))
        markers = [name for name in markers if name in files or name in remove]
        last_markers = [self._folder / path for name in markers[-1:] for path in (name, sources.get(name, name))]
        checksums = [hashlib.sha256(file.read_if_there() or b"").hexdigest() for file in last_markers]
        journal = Journal(sources, remove, markers, checksums)
        undo = self._back_up(journal)
        self._confirm_lock()
        try:
            if undo:
                (self._staging / UNDO).write(undo.to_bytes())
            (self._staging / COMMIT).write(journal.to_bytes())
        except BaseException:
            with contextlib.suppress(StorageError):
                self._remove_journals()
            raise
        try:
            try:
                self._apply(journal)
            except StorageError:  # one more try costs less than to lose the job's work
                self._apply(journal)
        except BaseException as error:
            self._give_up(journal, undo, error)
            raise
        try:
            self._remove_journals()
        except StorageError as error:
            log.warning("%s is left for the next command to remove: %s", self._staging, error)

    def _stage(self, item: tuple[str, Content]) -> str:
        """Make sure that a file is staged, and return its path from the folder."""
        name, content = item
        file = self._publisher.staged(name).file
        if isinstance(content, Staged):
            file = content.file
            if not file.entry():
                raise StorageError(f"cannot publish {self._folder / name}: {file} is gone; run the job again")
        elif isinstance(content, Location):
            file.copy_from(content)
        else:
            file.write(content)
        return self._relative(file)

    def _relative(self, file: Location) -> str:
        return PurePosixPath(file.path).relative_to(self._folder.path).as_posix()

    def _sizes(self, names: Collection[str]) -> dict[str, int]:
        """Return the size of every file in the folders where these names are, by its path from the output folder."""
        sizes: dict[str, int] = {}
        for parent in {name.rpartition("/")[0] for name in names}:
            files, _ = (self._folder / parent).level()
            sizes |= {f"{parent}/{name}".removeprefix("/"): entry.size for name, entry in files.items()}
        return sizes

    def _back_up(self, journal: Journal) -> Journal | None:
        """Keep the files that a journal changes, and return the way back. Return None if that takes large copies."""
        names = [*journal.files, *journal.remove]
        sizes = self._sizes(names)
        for name in journal.files:
            if name not in sizes and self._folder.is_local and (self._folder / name).is_folder():
                raise StorageError(f"cannot write {self._folder / name}: it is a folder")
        old = [name for name in names if name in sizes]
        if self._folder.is_local:
            old = [name for name in old if (self._folder / name).entry()]  # a broken link has nothing to keep
        elif sum(sizes[name] for name in old) > LARGEST_BACKUP:
            return None
        backups = {name: f"{STAGING}/stage-{self._publisher.token}/old/{name}" for name in old}
        self._folder.each(lambda name: (self._folder / backups[name]).copy_from(self._folder / name), old)
        return journal._replace(files=backups, remove=[name for name in journal.files if name not in backups])

    def _give_up(self, journal: Journal, undo: Journal | None, error: BaseException) -> None:
        """Go back to the old output after an error, as far as the store allows."""
        if undo:
            with contextlib.suppress(StorageError):
                self._remove_markers(journal)
            with contextlib.suppress(StorageError):
                self._confirm_lock()
                (self._staging / COMMIT).remove()
                with contextlib.suppress(StorageError):  # readers have the old output already, through undo.json
                    self._apply(undo)
                    self._remove_journals()
                return
        if isinstance(error, StorageError):
            raise StorageError(
                f"{error}\nThe new output is stored whole, and the next command on {self._folder} will put it in place."
            ) from None

    def is_unfinished(self) -> bool:
        """Return whether a journal is there, in which case the staged files that it names must stay."""
        return not {COMMIT, UNDO}.isdisjoint(self._staging.children())

    def carry_out_journal(self) -> None:
        """Finish the commit or the undoing that an earlier transaction did not."""
        if not self.is_unfinished():
            return
        if journal := Journal.in_force(self._folder):
            self._apply(journal)
        self._remove_journals()

    def _remove_journals(self) -> None:
        self._confirm_lock()
        (self._staging / UNDO).remove()
        (self._staging / COMMIT).remove()

    def _remove_markers(self, journal: Journal) -> None:
        for name in reversed(journal.markers):
            self._confirm_lock()
            (self._folder / name).remove()

    def _apply(self, journal: Journal) -> None:
        def place(name: str) -> None:
            self._confirm_lock()
            (self._folder / name).copy_from(self._folder / journal.files[name])

        self._remove_markers(journal)
        names = {*journal.files, *journal.remove}
        partial = [name for name in self._sizes(names) if name not in names and whole_name(name) in names]
        self._confirm_lock()
        self._folder.remove_files([*journal.remove, *partial])
        self._folder.each(place, [name for name in journal.files if name not in journal.markers])
        for name in journal.markers:
            if name in journal.files:
                place(name)

    def has_other_writers(self) -> bool:
        """Return whether another job that called `Publisher.begin` on this folder may still be running."""
        return bool(_running_writers(self._staging.children()) - {self._publisher.token})

    def remove_leftovers(self, ended: str | None = None) -> None:
        """Remove probes, and the stages of jobs that are over. `ended` is the token of a job that ends now."""
        names = list(self._staging.files())
        if COMMIT in names or UNDO in names:
            return
        running = _running_writers(names) - {ended}
        leftovers = [name for name in names if name != _LOCK and _is_ours(name) and _token_of(name) not in running]
        self._confirm_lock()
        self._staging.remove_files(leftovers)
        _remove_probes(self._folder)


def _today() -> int:
    return int(time.time() // 86_400)


def _is_ours(name: str) -> bool:
    """Return whether a file in the staging folder is one that this module writes."""
    return whole_name(name) in (_LOCK, COMMIT, UNDO) or _token_of(name) is not None


def _token_of(name: str) -> str | None:
    found = _WRITER.fullmatch(whole_name(name)) or _STAGED.fullmatch(name)
    return found[1].partition("-")[0] if found else None


def _running_writers(names: Collection[str]) -> set[str]:
    """Return the tokens of the jobs that may be running, given the names in the staging folder."""
    tokens = set()
    for found in filter(None, map(_WRITER.fullmatch, names)):
        owner = Owner.parse(found[1])
        if owner and not owner.has_ended() and _today() - int(found[2]) <= _WRITER_DAYS:
            tokens.add(owner.token)
    return tokens


def _remove_probes(folder: Location) -> None:
    """Remove the probes of killed jobs. A running job does not mind if its probe goes too."""
    for name in folder.children():
        if _PROBE.fullmatch(whole_name(name)):
            (folder / name).remove()


def check_writable(folder: Location) -> None:
    """Raise `InputError` unless a file can be written to the folder. A missing folder is not left behind."""
    probe = folder / f".bpe-probe-{locking.new_token()}"
    missing = []
    above = folder
    while above.is_local and not above.is_folder():
        missing.append(above)
        above = above.parent
    try:
        if folder.is_http:
            raise StorageError("HTTP is for input only")
        probe.write(b"probe")
        probe.remove()
        _remove_probes(folder)
    except StorageError as error:
        raise InputError(f"cannot write to {folder}: {str(error).removeprefix(f'cannot write {probe}: ')}") from None
    for made in missing:
        made.remove_if_empty()
