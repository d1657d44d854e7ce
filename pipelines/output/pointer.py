"""Change a small file only if nobody else has changed it since it was read. No lock outlives its process."""

import contextlib
import fcntl
from collections.abc import Callable, Iterator

from bpe.errors import BpeError
from bpe.storage import Location

_TRIES = 20


def update(file: Location, change: Callable[[bytes | None], bytes | None]) -> None:
    """Write `change(content)`, unless that is None. `change` is called again if another writer came first."""
    for _ in range(_TRIES):
        with _locked(file):
            seen = file.entry()
            content = change(file.read_if_there())
            if content is None or file.replace(seen, content):
                return
    raise BpeError(f"{file} keeps changing; is something else writing it?")


@contextlib.contextmanager
def _locked(file: Location) -> Iterator[None]:
    if not file.is_local:
        yield
        return
    lock = file.parent / f".{file.name}.lock"
    with lock.attempt("write", lambda: open(lock.path, "ab")) as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        yield
