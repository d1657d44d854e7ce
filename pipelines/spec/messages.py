"""What a job tells its user beside the result: warnings, notes, and the wording of errors."""

import contextlib
import re
from collections.abc import Iterator
from typing import Protocol, TypedDict

from bpe.errors import BpeError, InputError, StorageError


def flag(name: str) -> str:
    """Return the flag of an option, such as `--vocab-size` for `vocab_size`."""
    return "--" + name.replace("_", "-")


def with_flags(message: str) -> str:
    """Name the options in a message from `bpe` as flags. That package names each by its keyword, in backticks."""
    if "`" not in message:
        return message
    from pipelines.spec.config import config_keys

    def replacement(found: re.Match[str]) -> str:
        declaration = config_keys().get(found[1])
        return declaration.flag.partition("/")[0] if declaration and declaration.flag else found[0]

    return re.sub(r"`([a-z_]+)`", replacement, message)


@contextlib.contextmanager
def naming_flags() -> Iterator[None]:
    """Apply `with_flags` to the message of an error that passes through."""
    try:
        yield
    except BpeError as error:
        error.args = (with_flags(str(error)),)
        raise


@contextlib.contextmanager
def storage_errors_as_bad_input() -> Iterator[None]:
    """Wrap what comes before the work. Storage that cannot be used then is bad input, and not a failed job."""
    try:
        yield
    except StorageError as error:
        raise InputError(str(error)) from None


class _Display(Protocol):
    def warn(self, text: str) -> None: ...

    def note(self, text: str) -> None: ...


class WarningsAndNotes(TypedDict):
    warnings: list[str]
    notes: list[str]


class Remarks:
    """Shows a job's warnings and notes as they arise, and collects them for its result."""

    def __init__(self, display: _Display) -> None:
        self._display = display
        self._warnings: list[str] = []
        self._notes: list[str] = []

    def warn(self, *warnings: str) -> None:
        """Report something that the user should look at."""
        for warning in map(with_flags, warnings):
            if warning not in self._warnings:
                self._warnings.append(warning)
                self._display.warn(warning)

    def note(self, *notes: str) -> None:
        """Report a lasting fact, which would be the same on every run and calls for no action."""
        for note in map(with_flags, notes):
            if note not in self._notes:
                self._notes.append(note)
                self._display.note(note)

    def to_json(self) -> WarningsAndNotes:
        return {"warnings": list(self._warnings), "notes": list(self._notes)}
