"""A file as it is stored, open for seeking, and still the version that was listed."""

import contextlib
import io
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from bpe.errors import BpeError
from bpe.storage import Location
from pipelines.corpus.source import InputFile

SMALL_FILE = 2**21  # a remote file up to this size is fetched whole, by one request
_REQUEST = 2**23  # bytes
_REQUESTS_AHEAD = 3
_GAP = 2**16  # unwanted bytes that cost less than another request

Span = tuple[int, int]


class RemoteFile(io.RawIOBase):
    """Read by one request for each range, so that any of them can be retried."""

    def __init__(self, location: Location, file: InputFile) -> None:
        self._location = location
        self._file = file
        self._at = 0
        self._expected: deque[Span] = deque()
        self._fetched: deque[tuple[int, int, Future[bytes]]] = deque()
        self._pool = ThreadPoolExecutor(min(location.at_once, _REQUESTS_AHEAD))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._file.size)[whence]
        return self._at

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._fetched.clear()
        super().close()

    def expect(self, spans: Iterable[Span]) -> None:
        """Begin to fetch these ranges, which are going to be read in order."""
        joined: list[Span] = []
        for start, end in sorted(spans):
            if joined and start <= joined[-1][1] + _GAP:
                start = joined.pop()[0]
            joined.append((start, min(end, self._file.size)))
        self._expected = deque(
            (at, min(at + _REQUEST, end)) for start, end in joined for at in range(start, end, _REQUEST)
        )
        self._fetched.clear()
        self._fetch_ahead()

    def _fetch(self, start: int, end: int) -> bytes:
        return self._location.read(start, end, version=self._file.version)

    def _fetch_ahead(self) -> None:
        while self._expected and len(self._fetched) < _REQUESTS_AHEAD:
            span = self._expected.popleft()
            self._fetched.append((*span, self._pool.submit(self._fetch, *span)))

    def _read_some(self, end: int) -> bytes:
        while self._fetched and self._fetched[0][1] <= self._at:
            self._fetched.popleft()
            self._fetch_ahead()
        if not self._fetched or self._at < self._fetched[0][0]:
            return self._fetch(self._at, min(end, self._fetched[0][0]) if self._fetched else end)
        start, _, data = self._fetched[0]
        return data.result()[self._at - start : end - start]

    def read(self, size: int = -1) -> bytes:
        parts = []
        end = self._file.size if size < 0 else min(self._at + size, self._file.size)
        while self._at < end:
            parts.append(self._read_some(end))
            self._at += len(parts[-1])
        return b"".join(parts)


def expect(file: Any, spans: Iterable[Span]) -> None:
    if isinstance(file, RemoteFile):
        file.expect(spans)


@contextlib.contextmanager
def _checked_afterwards(location: Location, file: InputFile) -> Iterator[None]:
    """Also after an error, which a change of the file may have caused."""
    try:
        yield
    except BpeError:
        if file.version:
            location.check_version(file.version)
        raise
    if file.version:
        location.check_version(file.version)


@contextlib.contextmanager
def open_stored(location: Location, file: InputFile) -> Iterator[Any]:
    if location.is_local:
        with _checked_afterwards(location, file), location.attempt("read", lambda: open(location.path, "rb")) as opened:
            yield opened
    elif not location.serves_ranges(file.size):
        with _checked_afterwards(location, file), tempfile.NamedTemporaryFile() as copy:
            location.download(copy.name)
            yield copy.file
    elif file.size <= SMALL_FILE:
        yield io.BytesIO(location.read(version=file.version))
    else:
        with RemoteFile(location, file) as remote:
            yield remote
