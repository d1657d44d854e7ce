"""How steps report progress and errors, and learn that they should stop. Beam has no way to do so during a job."""

from __future__ import annotations

import threading
import time
import traceback
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bpe.errors import BpeError, InputError, StorageError
from bpe.redaction import redact
from bpe.storage import Changed, Forbidden
from pipelines.work.files import DamagedWork
from pipelines.work.pickling import Shared

STOPPED = b"stop"
_TOO_LATE = b"too late"


class Stopped(BpeError):
    """The launcher asked the steps to stop."""


_KINDS = {
    kind.__name__: kind for kind in (InputError, DamagedWork, Forbidden, Changed, StorageError, Stopped, BpeError)
}


def describe(error: BaseException) -> str:
    """Return the message to show for an error, without any credentials."""
    if isinstance(error, BpeError):
        return redact(str(error))
    if isinstance(error, MemoryError):
        return "out of memory; lower --max-table-size or --workers"
    return redact(f"{type(error).__name__}: {error}")


class Failure(NamedTuple):
    """An error as text. Keeping the exception itself would keep all of its step's memory alive."""

    kind: str
    message: str
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        kind = next((name for name, kind in _KINDS.items() if isinstance(error, kind)), "BpeError")
        return cls(kind, describe(error), redact("".join(traceback.format_exception(error))))

    @property
    def is_lasting(self) -> bool:
        """Whether the step would fail in the same way if the runner tried it again."""
        return self.kind in ("InputError", "Forbidden", "Changed")

    def error(self) -> BpeError:
        error = _KINDS[self.kind](self.message)
        error.__cause__ = BpeError(f"in a step:\n{self.traceback}")
        return error


@dataclass
class State:
    """All that the steps have reported so far."""

    done: Counter[str] = field(default_factory=Counter)  # by stage
    totals: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    failure: Failure | None = None


class Progress:
    """The object that steps report to. This base class is for a job that no launcher watches."""

    def __init__(self) -> None:
        self.state = State()
        self.began: dict[str, float] = {}  # by stage
        self._lock = threading.Lock()
        self._decision: bytes | None = None

    def __reduce__(self) -> Any:
        return Progress, ()

    def expect(self, stage: str, total: int) -> None:
        """Announce the total amount of work in a stage."""
        self.state.totals[stage] = total
        self.advance(stage, 0)
        self.flush()

    def advance(self, stage: str, amount: int) -> None:
        """Report work that is done. Raise `Stopped` if the job has been told to stop."""
        with self._lock:
            self.began.setdefault(stage, time.monotonic())
            self.state.done[stage] += amount
        if self._decision == STOPPED:
            raise Stopped("the job was stopped")

    def note(self, text: str) -> None:
        """Show the user a warning while the job runs."""
        self.state.notes.append(text)
        self.flush()

    def fail(self, failure: Failure) -> None:
        """Report a step's error. Only the first is kept."""
        if failure.kind != "Stopped":
            self.state.failure = self.state.failure or failure
            self.flush()

    def flush(self) -> None:
        """Let the launcher see the state."""

    def poll(self) -> State:
        """Return the latest state, for the launcher."""
        return self.state

    def _decide(self, request: bytes) -> bytes:
        """Decide between stopping and publishing, which exclude each other. Return the first request that was made."""
        with self._lock:
            self._decision = self._decision or request
            return self._decision

    def commit(self) -> None:
        """Make the job unstoppable, before a step changes the output. Raise `Stopped` if it was stopped first."""
        if self._decide(_TOO_LATE) != _TOO_LATE:
            raise Stopped("the job was stopped")

    def stop(self) -> bool:
        """Ask the steps to stop. Return False if publishing has already begun."""
        return self._decide(STOPPED) == STOPPED


class LocalProgress(Shared, Progress):
    """One object for the launcher and for the steps, which run in its process."""

    def fail(self, failure: Failure) -> None:
        super().fail(failure)
        self.stop()  # the local runner tries no step again


class SuffixedProgress(Progress):
    """Passes on what a step reports, with a suffix on the name of each stage."""

    def __init__(self, progress: Progress, suffix: str) -> None:
        self._progress = progress
        self._suffix = suffix

    def expect(self, stage: str, total: int) -> None:
        self._progress.expect(f"{stage} {self._suffix}", total)

    def advance(self, stage: str, amount: int) -> None:
        self._progress.advance(f"{stage} {self._suffix}", amount)

    def note(self, text: str) -> None:
        self._progress.note(text)

    def fail(self, failure: Failure) -> None:
        self._progress.fail(failure)

    def flush(self) -> None:
        self._progress.flush()
