"""Turn batches of documents into count files, on as many threads as are free."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from typing import Generic, TypeVar

import numpy as np

from bpe.errors import InputError
from bpe.splitting.splitter import Splitter, added_counts
from bpe.storage import Location
from bpe.words.table import WordCounter, WordTable
from bpe.words.texts import Texts
from pipelines.corpus.reading import MAX_WORD, Statistics
from pipelines.work.count_files import CountFile, write_count_file

T = TypeVar("T")
R = TypeVar("R")

# Limits that bound a worker's memory. A full counter is emptied, which is quicker than growing it.
_COUNTER_WORDS = 2**19
MAX_WORDS = 2**21  # in a count file
MAX_WORD_BYTES = 2**25


class CountWriter:
    """Counts words, and writes them out as count files whenever they grow many. For one thread."""

    def __init__(self, work: Location, stem: str, source: str, numbers: Iterator[int]) -> None:
        """Files are named by the stem and the next of the `numbers`."""
        self._work = work
        self._stem = stem
        self._source = source
        self._numbers = numbers
        self._counter = WordCounter()
        self._tables: list[tuple[int, WordTable]] = []
        self._piece = self._held_words = self._held_bytes = 0
        self._files: list[CountFile] = []

    def add_documents(self, documents: Texts, splitter: Splitter, statistics: Statistics, where: object) -> None:
        """Count a batch's words, and note its added tokens in the statistics."""
        fragments, followers = splitter.fragments(documents)
        if splitter.rules.added:
            statistics.add(Statistics(special_token_counts=added_counts(followers, len(splitter.rules.added))))
        if fragments.size < MAX_WORD and splitter.chain.is_quick_to_mark:
            self._counter.add_marked(splitter.chain.marked(fragments)[0])
        else:
            self._counter.add(_within_limit(splitter.chain.words(fragments)[0], splitter, where))
        self._make_room()

    def add_weighted(self, documents: Texts, splitter: Splitter, weight: int, where: object) -> None:
        words = _within_limit(splitter.split(documents).words, splitter, where)
        self.add_table(WordTable(words, np.full(len(words), weight, np.int64)))

    def add_table(self, table: WordTable) -> None:
        self._counter.add(table.words, table.counts)
        self._make_room()

    @property
    def fullness(self) -> float:
        """What it holds in memory, as a share of the most that it may."""
        words = self._held_words + len(self._counter)
        data = self._held_bytes + self._counter.long_word_bytes
        return max(words / MAX_WORDS, data / MAX_WORD_BYTES)

    def _make_room(self) -> None:
        if len(self._counter) > 0.7 * _COUNTER_WORDS or self._counter.long_word_bytes > MAX_WORD_BYTES:
            self._hold()
        if self._held_words > MAX_WORDS or self._held_bytes > MAX_WORD_BYTES:
            self._flush()

    def begin_piece(self, piece: int, expected_bytes: int) -> None:
        """Keep the words from here on apart from those before."""
        self._hold()
        self._piece = piece
        self._counter = WordCounter(min(expected_bytes // 16, _COUNTER_WORDS))

    def _hold(self) -> None:
        if len(self._counter):
            table = self._counter.drain()
            self._tables.append((self._piece, table))
            self._held_words += len(table)
            self._held_bytes += table.words.size

    def _flush(self) -> None:
        self._hold()
        if self._tables:
            stem = f"{self._stem}-{next(self._numbers)}"
            self._files.append(write_count_file(self._work, stem, self._source, self._tables))
        self._tables = []
        self._held_words = 0
        self._held_bytes = 0

    def finish(self) -> list[CountFile]:
        self._flush()
        return self._files


class GroupWriters:
    """A writer for each group, which together hold no more than one may. For one thread."""

    def __init__(self, new_writer: Callable[[str], CountWriter]) -> None:
        self._new_writer = new_writer
        self._writers: dict[str, tuple[int, CountWriter]] = {}  # each with the piece that it is at
        self._files: list[CountFile] = []
        self._fullness = 0.0

    @contextlib.contextmanager
    def writer(self, group: str, piece: int, expected_bytes: int) -> Iterator[CountWriter]:
        at, writer = self._writers.get(group) or (None, self._new_writer(group))
        before = writer.fullness
        self._writers[group] = (piece, writer)
        if at != piece:
            writer.begin_piece(piece, 0 if group else expected_bytes)
        yield writer
        self._fullness += writer.fullness - before
        if self._fullness > 1 and len(self._writers) > 1:
            self.finish()

    def finish(self) -> list[CountFile]:
        self._files += [file for _, writer in self._writers.values() for file in writer.finish()]
        self._writers = {}
        self._fullness = 0.0
        return self._files


def _within_limit(words: Texts, splitter: Splitter, where: object) -> Texts:
    if words.size > MAX_WORD and words.lengths.max() > MAX_WORD:
        cure = "" if splitter.rules.steps else "; here a whole document is a word, so try --documents line"
        raise InputError(
            f"{where}: a word of {words.lengths.max():,} bytes passes the limit of {MAX_WORD >> 20} MiB{cure}"
        )
    return words


class Turns(Generic[T]):
    """A stream that threads take from in turn. So one unpacks the next batch while the others count theirs."""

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

    def share(self, work: Callable[[bool], R], pool: Executor, helpers: int) -> list[R]:
        """Do `work(True)` here, and `work(False)` on those threads of the pool that fall idle meanwhile."""

        def take_part(is_first: bool) -> R:
            try:
                return work(is_first)
            except BaseException:
                with self._lock:
                    self._items = iter(())
                raise

        offers = [pool.submit(take_part, False) for _ in range(helpers)]
        try:
            own = take_part(True)
        finally:
            taken = [offer for offer in offers if not offer.cancel()]
            for offer in taken:
                offer.exception()  # waits
        return [own, *(offer.result() for offer in taken)]
