"""What counting, encoding and comparing share: a shard's documents as batches, and the threads that work on them."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, NamedTuple, TypeVar

from bpe.errors import InputError
from bpe.splitting.splitter import Splitter
from bpe.words.texts import Texts
from pipelines.corpus.plan import Shard, shard_cost
from pipelines.corpus.prefetching import opened_ahead
from pipelines.corpus.read_context import MAX_WORD
from pipelines.corpus.source import Source
from pipelines.steps.chain import Run
from pipelines.work.progress import Failure

T = TypeVar("T")
R = TypeVar("R")

_SMALL_BATCH_BYTES = 2**16
_SMALL_BATCHES_TO_JOIN = 32


class Batch(NamedTuple):
    """Documents that one thread handles at once."""

    documents: Texts
    piece: int  # the index in the shard of the piece that they come from; of the first, if batches were joined
    opens: bool = True  # False if the first document began in the previous batch
    closes: bool = True  # False if the last document continues in the next batch
    group: str = ""  # the group of all its documents, if `encode.read_in_order` reads a grouped source
    fields: Texts | None = None  # the kept values of each document, if `encode.read_in_order` reads any


def text_size(shard: Shard) -> int:
    """Return the bytes that a shard adds to a progress bar. A piece of unknown size adds none."""
    return sum(max(piece.size, 0) for piece in shard.pieces)


def chain_pieces(source: Source, shard: Shard, readers: list[Iterator[Batch]]) -> Iterator[Batch]:
    """Yield the batches of each piece's reader in turn. Remote files are opened ahead of time."""
    return itertools.chain.from_iterable(opened_ahead(shard.pieces, readers) if source.is_far else readers)


def join_small(batches: Iterable[Batch], may_join: Callable[[Batch], bool]) -> Iterator[Batch]:
    """Join consecutive small batches, so that each small file does not cost a call of every kernel."""
    small: list[Batch] = []
    for batch in batches:
        is_small = len(batch.documents.data) <= _SMALL_BATCH_BYTES and may_join(batch)
        if is_small:
            small.append(batch)
        if small and (not is_small or len(small) == _SMALL_BATCHES_TO_JOIN):
            yield _joined(small)
            small = []
        if not is_small:
            yield batch
    if small:
        yield _joined(small)


def _joined(batches: Sequence[Batch]) -> Batch:
    return Batch(Texts.concatenated([batch.documents for batch in batches]), batches[0].piece)


def check_word_lengths(words: Texts, splitter: Splitter, where: object) -> None:
    """Refuse a word that is longer than the limit. `where` names its file in the message."""
    if words.size > MAX_WORD and words.lengths.max() > MAX_WORD:
        remedy = "" if splitter.rules.steps else "; here a whole document is a word, so try --documents line"
        raise InputError(
            f"{where}: a word of {words.lengths.max():,} bytes passes the limit of {MAX_WORD >> 20} MiB{remedy}"
        )


def threads_for(shard: Shard, run: Run, fair_share: int, bytes_per_thread: int) -> int:
    """Return how many threads may work on one shard, if each is to have at least `bytes_per_thread` of it.

    A local run offers the shard to all its threads, and only the idle ones take part. On a cluster, a shard gets one
    thread for each `fair_share`, which is one worker's share of the corpus, because a larger shard delays the job.
    """
    cost = shard_cost(shard)
    available = run.threads or min(run.cores, -(-cost // fair_share))
    return max(min(available, cost // bytes_per_thread), 1)


def map_shards(function: Callable[[T, Run], R], shards: Sequence[T], run: Run) -> list[R]:
    """Call `function` on each shard. In a local run, the shards and their helpers share one pool of `--workers`."""
    if run.threads is None:
        return [function(shard, run) for shard in shards]
    pool = ThreadPoolExecutor(run.threads)

    def attempt(shard: T) -> R:
        try:
            return function(shard, run._replace(pool=pool))
        except Exception as error:
            run.progress.fail(Failure.of(error))  # this stops the other shards
            raise

    try:
        return list(pool.map(attempt, shards))
    finally:
        pool.shutdown(cancel_futures=True)


class SharedStream(Generic[T]):
    """A stream that threads take items from in turn, so that one reads the next batch while the others use theirs."""

    def __init__(self, items: Iterator[T]) -> None:
        self._items = items
        self._lock = threading.Lock()

    def __iter__(self) -> Iterator[T]:
        while True:
            with self._lock:
                item = next(self._items, None)
            if item is None:
                return
            yield item

    def consume(self, work: Callable[[bool], R], threads: int, run: Run) -> list[R]:
        """Run `work` on this thread and on up to `threads - 1` helpers, and return the result of each.

        `work` iterates over this stream, and its argument says whether it runs on a helper. If the run has a pool,
        the helpers are those of its threads that fall idle in time. An error on any thread ends the stream.
        """

        def take_part(is_helper: bool) -> R:
            try:
                return work(is_helper)
            except BaseException:
                with self._lock:
                    self._items = iter(())
                raise

        with contextlib.nullcontext(run.pool) if run.pool else ThreadPoolExecutor(threads) as pool:
            offers = [pool.submit(take_part, True) for _ in range(threads - 1)]
            try:
                own_result = take_part(False)
            finally:
                helpers = [offer for offer in offers if not offer.cancel()]
                for helper in helpers:
                    helper.exception()  # waits for the helper without raising its error
        return [own_result, *(helper.result() for helper in helpers)]
