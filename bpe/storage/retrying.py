"""What a driver's error means, and how long to wait before trying again."""

import contextlib
import errno
import logging
import os
import random
import re
import time
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import TypeVar

from bpe.errors import BpeError, NotFound, StorageError
from bpe.redaction import redact

T = TypeVar("T")

PAUSES = (0.25, 0.5, 1.0, 2.0, 4.0)
LONGEST_WAIT = 900  # in all, for one request to a store that says when to come back
_BUSY = (429, 503)
_BUSY_PAUSES = 4  # extra pauses for a busy store, each four times the longest of PAUSES
_NOTICEABLE_WAIT = 10
_PERMANENT = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError)
_PERMANENT_CODES = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EINVAL)
_WRITE_CODES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO, errno.EACCES)

log = logging.getLogger("bpe.storage")  # for problems that are not fatal


class Forbidden(StorageError):
    """This account may not do that. Asking again would not help."""


class Changed(StorageError):
    """A file is no longer the version that was listed, or is gone."""


class Busy(Exception):
    """Raised from inside a driver, to keep it from trying again sooner than the store has asked."""

    def __init__(self, status: int, headers: Mapping[str, str]) -> None:
        super().__init__(f"the store is busy ({status})")
        self.status = status
        self.headers = headers

    @classmethod
    def check(cls, status: int, headers: Mapping[str, str]) -> None:
        if status in _BUSY and asked_wait(headers) is not None:
            raise cls(status, headers)


def asked_wait(headers: Mapping[str, str]) -> float | None:
    """Return the seconds after which a server says to come back.

    >>> asked_wait({"Retry-After": "30"}), asked_wait({"ratelimit": '"api";r=0;t=55'}), asked_wait({})
    (30.0, 55.0, None)
    """
    headers = {name.lower(): value for name, value in headers.items()}
    if (after := headers.get("retry-after", "").strip()).isdecimal():
        return float(after)
    with contextlib.suppress(ValueError, TypeError):
        return max(0.0, (parsedate_to_datetime(after) - datetime.now(UTC)).total_seconds())
    spent = re.search(r"\br=0\s*;\s*t=(\d+)", headers.get("ratelimit", ""))
    return float(spent[1]) if spent else None


def attempt(what: Callable[[], str], action: Callable[[], T], is_local: bool = False) -> T:
    """Run `action`, and retry it after transient errors. `what()` describes it, as in "read gs://bucket/a.txt"."""
    failures = 0
    waited = 0.0
    while True:
        try:
            return action()
        except (BpeError, MemoryError):
            raise
        except Exception as error:
            cause = _real_cause(error)
            status, headers = _status_and_headers(cause)
            if isinstance(cause, NotADirectoryError):
                raise NotFound(f"cannot {what()}: its path leads through a file") from None
            if isinstance(cause, FileNotFoundError) or status == 404:
                raise NotFound(f"cannot {what()}: no such file") from None
            reason = getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
            reason = re.sub(r"^Forbidden: \S*\n", "Forbidden: ", reason)  # gcsfs adds its request's path
            message = redact(f"cannot {what()}: {' '.join(reason.split())}")
            if isinstance(cause, PermissionError) or status in (401, 403) or reason.startswith("Forbidden"):
                remedy = "" if is_local else "; check this account's credentials and its permissions there"
                raise Forbidden(message.rstrip(".") + remedy) from None
            if is_local or not _is_transient(cause, status):
                raise StorageError(message) from None
        if status in _BUSY and (pause := asked_wait(headers)) is not None:
            pause = max(pause, PAUSES[-1] / 4)
            if (waited := waited + max(pause, 1)) > LONGEST_WAIT:
                raise StorageError(f"{message}; it asks for a wait of {pause:.0f} s, so try again later")
            if pause >= _NOTICEABLE_WAIT:
                log.warning(redact(f"the store asks for a wait of {pause:.0f} s before we {what()}"))
            time.sleep(pause * random.uniform(1.0, 1.1))
        else:
            pauses = [*PAUSES, *[4 * PAUSES[-1]] * _BUSY_PAUSES] if status in _BUSY else PAUSES
            if failures >= len(pauses):
                raise StorageError(message)
            time.sleep(pauses[failures] * random.uniform(0.5, 1.5))
            failures += 1


@contextlib.contextmanager
def naming_write_errors(place: object) -> Iterator[None]:
    """Turn a full or failing disk into a `StorageError` that names `place`, for code that writes files by itself."""
    try:
        yield
    except OSError as error:
        if error.errno not in _WRITE_CODES:
            raise
        raise StorageError(f"cannot write {place}: {os.strerror(error.errno)}") from None


def _real_cause(error: BaseException) -> BaseException:
    """Return the error behind a driver's own. For example, fsspec reports any HTTP failure as a missing file."""
    if isinstance(error.__cause__, FileExistsError):  # gcsfs's word for any condition that failed
        return error.__cause__
    if isinstance(error, FileNotFoundError) and str(error).startswith(("http://", "https://")):
        return error.__cause__ or error
    return error


def _status_and_headers(error: BaseException) -> tuple[int | None, Mapping[str, str]]:
    """Return the HTTP status and headers behind an error, wherever its library keeps them."""
    response = getattr(error, "response", None)
    if isinstance(of_boto := getattr(error.__cause__, "response", response), dict):
        metadata = of_boto.get("ResponseMetadata", {})
        status = metadata.get("HTTPStatusCode")
        # S3 gives 400 and 409 for transient errors too, and s3fs's error number tells which.
        return None if status in (200, 400, 409) else status, metadata.get("HTTPHeaders", {})
    places = [(response, "status_code"), (error, "status"), (error, "code")]
    statuses = (getattr(holder, name, None) for holder, name in places)
    status = next((status for status in statuses if isinstance(status, int) and status >= 400), None)
    return status, getattr(response, "headers", None) or getattr(error, "headers", None) or {}


def _is_transient(error: BaseException, status: int | None) -> bool:
    if status:
        return (status >= 500 and status != 501) or status in (408, 429)
    permanent = isinstance(error, (*_PERMANENT, ValueError, TypeError, NotImplementedError))
    return not permanent and getattr(error, "errno", None) not in _PERMANENT_CODES and "Credentials" not in repr(error)
