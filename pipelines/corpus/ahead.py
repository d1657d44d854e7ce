"""Open a shard's next files while one is being counted, so that no thread waits for a remote store."""

import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from pipelines.corpus.source import Piece

T = TypeVar("T")

_FILES = 32
_BYTES = 2**25
_MOST_HELD = _BYTES // 2  # what a large file counts as: of such, one is opened ahead


def _begun(items: Iterator[T]) -> Iterator[T]:
    return itertools.chain(list(itertools.islice(items, 1)), items)


def opened_ahead(pieces: Sequence[Piece], readers: Sequence[Iterator[T]]) -> Iterator[Iterator[T]]:
    """The readers in order, each with its first item read already. An error comes when its reader's turn does."""
    sizes = [piece.size if 0 <= piece.size < _MOST_HELD else _MOST_HELD for piece in pieces]
    waiting: deque[Future[Iterator[T]]] = deque()
    pool = ThreadPoolExecutor(_FILES)
    following = 0
    try:
        for index in range(len(readers)):
            while following < min(index + _FILES, len(readers)) and sum(sizes[index : following + 1]) <= _BYTES:
                waiting.append(pool.submit(_begun, readers[following]))
                following += 1
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
