"""Map a function over a stream on several threads."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from bpe import machine

A = TypeVar("A")
B = TypeVar("B")


def in_order(function: Callable[[A], B], items: Iterator[A], threads: int | None) -> Iterator[B]:
    """Yield `function(item)` for each item in order, computed on `threads` threads, or on all cores if that is None.

    Only a few items are read ahead, and a single item starts no thread. Each call has a pool of its own, so a forked
    child never inherits one whose threads are gone.
    """
    first = list(itertools.islice(items, 2))
    items = itertools.chain(first, items)
    threads = threads or machine.cores()
    if threads == 1 or len(first) < 2:
        yield from map(function, items)
        return
    waiting: deque[Future[B]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > 2 * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
