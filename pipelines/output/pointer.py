"""Change a small file only if nobody else has changed it since it was read. No lock outlives its process."""

import contextlib
import fcntl
from collections.abc import Callable, Iterator
from typing import Any

from bpe.errors import BpeError, StorageError
from bpe.storage import EXTRAS, Entry, Location

_TRIES = 20


def update(file: Location, change: Callable[[bytes | None], bytes | None]) -> None:
    """Write `change(content)`, unless that is None. `change` is called again if another writer came first."""
    for _ in range(_TRIES):
        with _locked(file):
            seen = file.entry()
            content = change(file.read_if_there())
            if content is None:
                return
            try:
                if file.entry() == seen:
                    _write_if_unchanged(file, seen, content)
                    return
            except StorageError:
                # Servers word a lost race in many ways, so look for ourselves.
                if file.entry() == seen:
                    raise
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


def _write_if_unchanged(file: Location, seen: Entry | None, content: bytes) -> None:
    """S3 and GCS enforce the condition. On other remote stores, the look just before has to do."""
    store = EXTRAS.get(file.protocol)
    if store not in ("s3", "gcp"):
        file.write(content)
        return
    condition: dict[str, Any] = {"mode": "create"}
    if seen:
        mark = seen.version.partition(":")[2]
        condition = {"IfMatch": f'"{mark}"'} if store == "s3" else {"if_generation_match": int(mark)}
    file.attempt("write", lambda: file.fs.pipe_file(file.path, content, **condition))
