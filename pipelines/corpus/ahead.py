"""Open a shard's next files while one is being counted, so that no thread waits for a remote store."""

import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from pipelines.corpus.source import Piece

T = TypeVar("T")

_MAX_OPEN_FILES = 32  # the most files that are open at once
_MAX_OPEN_BYTES = 2**25  # the most bytes that they may hold together
_LARGE_FILE = _MAX_OPEN_BYTES // 2  # a larger file counts as this size, so that one more can be opened ahead


def _started(items: Iterator[T]) -> Iterator[T]:
    """Read an iterator's first item now, and return an iterator over all its items."""
    return itertools.chain(list(itertools.islice(items, 1)), items)


def opened_ahead(pieces: Sequence[Piece], readers: Sequence[Iterator[T]]) -> Iterator[Iterator[T]]:
    """Yield the readers in order, each with its first item already read. A reader's error is raised in its turn."""
    sizes = [piece.size if 0 <= piece.size < _LARGE_FILE else _LARGE_FILE for piece in pieces]
    waiting: deque[Future[Iterator[T]]] = deque()
    pool = ThreadPoolExecutor(_MAX_OPEN_FILES)
    following = 0
    try:
        for index in range(len(readers)):
            while (
                following < min(index + _MAX_OPEN_FILES, len(readers))
                and sum(sizes[index : following + 1]) <= _MAX_OPEN_BYTES
            ):
                waiting.append(pool.submit(_started, readers[following]))
                following += 1
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
