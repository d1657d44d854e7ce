"""What a driver's error means, and how long to wait before trying again."""

import contextlib
import errno
import logging
import random
import re
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import TypeVar

from bpe.errors import BpeError, NotFound, StorageError
from bpe.redaction import redact

T = TypeVar("T")

PAUSES = (0.25, 0.5, 1.0, 2.0, 4.0)
LONGEST_WAIT = 900  # in all, for one request to a store that says when to come back
_BUSY = (429, 503)
_BUSY_PAUSES = 4  # further ones for a busy store, each four times the longest
_NOTICEABLE_WAIT = 10
_LASTING = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError)
_LASTING_CODES = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EINVAL)

log = logging.getLogger("bpe.storage")  # for trouble that ends nothing; a job shows it as warnings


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
    """The seconds after which a server says to come back.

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
    """Do something, again after a pause if its error may pass. `what()` is such as "read gs://bucket/a.txt"."""
    failures = 0
    waited = 0.0
    while True:
        try:
            return action()
        except (BpeError, MemoryError):
            raise
        except Exception as error:
            cause = _truth(error)
            status, headers = _answer(cause)
            if isinstance(cause, FileNotFoundError) or status == 404:
                raise NotFound(f"cannot {what()}: no such file") from None
            reason = getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
            reason = re.sub(r"^Forbidden: \S*\n", "Forbidden: ", reason)  # gcsfs adds its request's path
            message = redact(f"cannot {what()}: {' '.join(reason.split())}")
            if isinstance(cause, PermissionError) or status in (401, 403) or reason.startswith("Forbidden"):
                cure = "" if is_local else "; check this account's credentials and its permissions there"
                raise Forbidden(message.rstrip(".") + cure) from None
            if is_local or not _may_pass(cause, status):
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


def _truth(error: BaseException) -> BaseException:
    """The error behind a driver's own: fsspec reports any HTTP failure as a missing file."""
    if isinstance(error.__cause__, FileExistsError):  # gcsfs's word for any condition that failed
        return error.__cause__
    is_disguised = isinstance(error, FileNotFoundError) and str(error).startswith(("http://", "https://"))
    return (is_disguised and error.__cause__) or error


def _answer(error: BaseException) -> tuple[int | None, Mapping[str, str]]:
    """The HTTP status and headers behind an error, wherever its library keeps them."""
    response = getattr(error, "response", None)
    if isinstance(of_boto := getattr(error.__cause__, "response", response), dict):
        metadata = of_boto.get("ResponseMetadata", {})
        status = metadata.get("HTTPStatusCode")
        # S3 gives 400 and 409 for passing troubles too, and s3fs's error number tells which.
        return None if status in (200, 400, 409) else status, metadata.get("HTTPHeaders", {})
    places = [(response, "status_code"), (error, "status"), (error, "code")]
    statuses = (getattr(holder, name, None) for holder, name in places)
    status = next((status for status in statuses if isinstance(status, int) and status >= 400), None)
    return status, getattr(response, "headers", None) or getattr(error, "headers", None) or {}


def _may_pass(error: BaseException, status: int | None) -> bool:
    if status:
        return (status >= 500 and status != 501) or status in (408, 429)
    lasting = isinstance(error, (*_LASTING, ValueError, TypeError, NotImplementedError))
    return not lasting and getattr(error, "errno", None) not in _LASTING_CODES and "Credentials" not in repr(error)
