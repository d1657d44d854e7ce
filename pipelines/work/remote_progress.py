"""Workers on other machines report their progress through small files in the run's folder.

    progress/PROCESS-SLOT.json      all that one worker process has done so far, with a serial number

Cloud Storage takes one write a second to an object, and some accounts may create objects but not replace them. So a
process writes to its first slot that is free, and the launcher goes by each process's highest serial number.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import math
import os
import time
from typing import Any

from bpe.errors import StorageError
from bpe.storage import Entry, Forbidden, log
from bpe.types import Json
from pipelines.work.folder import PLAN, STOP, WorkFolder, unique
from pipelines.work.progress import STOPPED, Failure, Progress, State

REPORT_SECONDS = 2.0
_SLOT_SECONDS = 1.2  # from the end of one write to a slot until the next
_TROUBLED_SECONDS = 30.0  # between reports, once the store has failed or refused one


class RemoteProgress(Progress):
    """The launcher's side, which reads the reports. In a worker it unpickles as that process's `_WorkerProgress`."""

    def __init__(self, work: WorkFolder) -> None:
        super().__init__()
        self._work = work
        self._folder = work.file("progress")
        self._seen: dict[str, tuple[Entry, Json]] = {}
        self._is_refused = False

    def __reduce__(self) -> Any:
        return _of_this_process, (self._work,)

    def _decide(self, request: bytes) -> bytes:
        return self._work.file(STOP).create(request)

    def poll(self) -> State:
        if self._is_refused:
            return self.state
        try:
            self._read_what_changed()
        except Forbidden as error:
            self._is_refused = True
            self.state.notes.append(f"the job's progress cannot be shown: {error}")
            return self.state
        except StorageError:  # the next poll may do better
            return self.state
        reports = sorted(self._seen.items(), key=lambda item: item[1][1]["serial"])
        latest = {name.partition("-")[0]: report for name, (_, report) in reports}
        merged = State(totals=dict(self.state.totals))
        for report in latest.values():
            merged.done.update(report["done"])
            merged.totals |= report["totals"]
            merged.notes += report["notes"]
            if report["failure"] and not (merged.failure and merged.failure.is_lasting):
                merged.failure = Failure(*report["failure"])
        self.state = merged
        return merged

    def _read_what_changed(self) -> None:
        def read(name: str) -> None:
            with contextlib.suppress(ValueError):  # the file is gone, or is still being written
                self._seen[name] = listed[name], json.loads((self._folder / name).read_if_there() or b"")

        listed = {name: entry for name, entry in self._folder.files().items() if name.endswith(".json")}
        known = {name: entry for name, (entry, _) in self._seen.items() if entry.mark}
        self._folder.each(read, [name for name, entry in listed.items() if entry != known.get(name)])


class _WorkerProgress(RemoteProgress):
    """A worker process's side. Progress is not worth failing for, so after an error it reports less often."""

    def __init__(self, work: WorkFolder) -> None:
        super().__init__(work)
        self._name = unique()
        self._serials = itertools.count()
        self._free_at: list[float] = []  # for each slot, the time from which it may be written again
        self._pause = REPORT_SECONDS
        self._due = 0.0
        self._reported = ""
        self._may_replace = True
        self._store_works = True

    def advance(self, stage: str, amount: int) -> None:
        super().advance(stage, amount)
        if time.monotonic() >= self._due:
            self.flush()

    def flush(self) -> None:
        with self._lock:
            now = time.monotonic()
            state = json.dumps(vars(self.state))
            is_due = now >= self._due
            if not is_due and (state == self._reported or not (self._store_works or self.state.failure)):
                return
            if is_due:
                self._due = now + self._pause
            report = json.loads(state) | {"serial": next(self._serials)}
        try:
            if is_due and self._work.file(STOP).read_if_there() == STOPPED:
                self._decision = STOPPED
            elif state != self._reported and self._work.file(PLAN).entry():  # else the run has been tidied away
                self._write(report)
            self._reported = state
            self._store_works = True
        except StorageError as error:
            log.warning("cannot report progress: %s", error)
            self._store_works = False
            self._due = math.inf if isinstance(error, Forbidden) else time.monotonic() + _TROUBLED_SECONDS

    def _write(self, report: Json) -> None:
        with self._lock:
            now = time.monotonic()
            free = (slot for slot, at in enumerate(self._free_at) if at <= now and self._may_replace)
            slot = next(free, len(self._free_at))
            is_new = slot == len(self._free_at)
            if is_new:
                self._free_at.append(math.inf)
            self._free_at[slot] = math.inf
        try:
            (self._folder / f"{self._name}-{slot}.json").write(json.dumps(report).encode())
        except Forbidden:
            if is_new:
                raise
            self._may_replace = False
            self._pause = _TROUBLED_SECONDS
            self.note(
                f"the workers may not replace files in {self._work.root}. To publish, their account must be allowed "
                "to list, replace and remove files there and in the output (roles/storage.objectAdmin on GCS)"
            )
        finally:
            self._free_at[slot] = time.monotonic() + _SLOT_SECONDS


@functools.lru_cache(16)
def _of_this_process(work: WorkFolder) -> _WorkerProgress:
    return _WorkerProgress(work)


if hasattr(os, "register_at_fork"):
    # A forked child must not report under its parent's name, or wait for a lock that the parent held.
    os.register_at_fork(after_in_child=_of_this_process.cache_clear)
