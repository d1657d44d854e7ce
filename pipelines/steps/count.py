"""The counting step: a shard's documents in, count files out."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bpe.errors import InputError
from bpe.splitting.rules import SplitRules
from bpe.splitting.splitter import Splitter
from bpe.storage import Location
from bpe.words.table import WordCounter, WordTable
from bpe.words.texts import Texts
from pipelines.corpus.plan import Shard
from pipelines.corpus.reader import read_piece
from pipelines.corpus.reading import MAX_WORD, Reading, Statistics
from pipelines.corpus.source import Source
from pipelines.corpus.word_tables import read_any_table
from pipelines.steps.chain import Run, Step
from pipelines.steps.messages import Tally
from pipelines.steps.tickets import Ticket
from pipelines.work import keys
from pipelines.work.count_files import CountFile, write_count_file
from pipelines.work.shards import ShardStore, StoredShard

# Limits that bound a worker's memory. A full counter is emptied, which is quicker than growing it.
_COUNTER_WORDS = 2**19
MAX_WORDS = 2**21  # in a count file
MAX_WORD_BYTES = 2**25


class CountWriter:
    """Counts words, and writes them out as count files whenever they grow many."""

    def __init__(self, work: Location, stem: str, source: str, expected_bytes: int) -> None:
        self._work, self._stem, self._source = work, stem, source
        self._counter = WordCounter(min(expected_bytes // 16, _COUNTER_WORDS))
        self._tables: list[tuple[int, WordTable]] = []
        self._piece = self._held_words = self._held_bytes = 0
        self._files: list[CountFile] = []

    def add(self, *table: Texts | np.ndarray) -> None:
        """Takes what `WordCounter.add` does."""
        self._counter.add(*table)  # type: ignore[arg-type]
        if len(self._counter) > 0.9 * _COUNTER_WORDS or self._counter.long_word_bytes > MAX_WORD_BYTES:
            self._hold()
        if self._held_words > MAX_WORDS or self._held_bytes > MAX_WORD_BYTES:
            self._flush()

    def begin_piece(self, piece: int, expected_bytes: int) -> None:
        """Keep the words from here on apart from those before."""
        self._hold()
        self._piece, self._counter = piece, WordCounter(min(expected_bytes // 16, _COUNTER_WORDS))

    def _hold(self) -> None:
        if len(self._counter):
            table = self._counter.drain()
            self._tables.append((self._piece, table))
            self._held_words += len(table)
            self._held_bytes += table.words.size

    def _flush(self) -> None:
        self._hold()
        if self._tables:
            name = f"{self._stem}-{len(self._files)}.arrow"
            self._files.append(write_count_file(self._work, name, self._source, self._tables))
        self._tables, self._held_words, self._held_bytes = [], 0, 0

    def finish(self) -> list[CountFile]:
        self._flush()
        return self._files


def words_of(documents: Texts, splitter: Splitter, statistics: Statistics, where: object) -> Texts:
    """Split a batch, and note its added tokens."""
    split = splitter.split(documents)
    if added := len(splitter.rules.added):
        statistics.add(Statistics(special_token_counts=split.added_counts(added)))
    words = split.words
    if words.size > MAX_WORD and words.lengths.max() > MAX_WORD:
        cure = "" if splitter.rules.steps else "; here a whole document is a word, so try --documents line"
        raise InputError(
            f"{where}: a word of {words.lengths.max():,} bytes passes the limit of {MAX_WORD >> 20} MiB{cure}"
        )
    return words


def counters(tally: Tally) -> dict[str, int]:
    return {
        "shards_counted": len(tally.shards) - tally.reused,
        "shards_reused": tally.reused,
        "bytes_read": tally.bytes_read,
        "documents": sum(statistics.documents for statistics in tally.statistics.values()),
        "bad_records": sum(statistics.bad_records for statistics in tally.statistics.values()),
    }


@dataclass(frozen=True)
class CountWords(Step[Ticket, Tally]):
    """Counts each shard, unless its counts are stored."""

    sources: Sequence[Source]
    rules: SplitRules
    by_piece: bool = False  # store the counts piece by piece, so that a later run can leave some out

    label = "Count"

    def __call__(self, messages: Iterable[Ticket], run: Run) -> Iterator[Tally]:
        for ticket in messages:
            yield self._tally(ticket.number, ticket.shard(run.work), run)
        run.progress.flush()

    def counters(self, messages: Sequence[Tally]) -> dict[str, int]:
        return counters(Tally.sum(messages))

    def _tally(self, number: int, shard: Shard, run: Run) -> Tally:
        source, store = self.sources[shard.source], ShardStore(run.work)
        ids = keys.piece_ids(source, self.rules, shard.pieces)
        own_key = keys.shard_key(ids, self.by_piece)
        key, wanted = shard.stored or (own_key, None)
        if stored := store.load(key):
            tally = Tally({number: key}, reused=1)
            run.progress.advance("count", sum(max(piece.size, 0) for piece in shard.pieces))
        else:
            files, statistics, bytes_read = self._count(shard, own_key, run)
            stored, wanted = StoredShard(ids, self.by_piece, statistics, files), None
            store.save(own_key, stored)
            tally = Tally({number: own_key}, bytes_read=bytes_read)
        tally.statistics[source.name] = Statistics()
        for piece in range(len(stored.statistics)) if wanted is None else wanted:
            tally.statistics[source.name].add(stored.statistics[piece])
        wanted = wanted if wanted and len(wanted) < len(stored.pieces) else None
        tally.files = [file._replace(source=source.name, pieces=wanted) for file in stored.files]
        return tally

    def _count(self, shard: Shard, key: str, run: Run) -> tuple[list[CountFile], list[Statistics], int]:
        source, splitter = self.sources[shard.source], Splitter(self.rules, shared=run.threads != 1)
        writer = CountWriter(run.work.root, run.work.new_shard_name(key), "", sum(p.size for p in shard.pieces))
        statistics: list[Statistics] = []
        bytes_read = 0
        for index, piece in enumerate(shard.pieces):
            reading = Reading(source.locate(piece.file), source.settings)
            if self.by_piece:
                writer.begin_piece(index, piece.size)
            for documents in read_piece(piece, reading, splitter, functools.partial(run.progress.advance, "count")):
                writer.add(words_of(documents, splitter, reading.statistics, reading.location))
            if self.by_piece or not statistics:
                statistics.append(reading.statistics)
            else:
                statistics[0].add(reading.statistics)
            bytes_read += reading.bytes_read
        return writer.finish(), statistics, bytes_read


class ReadTables(CountWords):
    """Takes word tables in place of text. They go the same way from here on, which sums their repeated rows."""

    def _tally(self, number: int, shard: Shard, run: Run) -> Tally:
        source = self.sources[shard.source]
        writers: dict[str, CountWriter] = {}
        for piece in shard.pieces:
            reading = Reading(source.locate(piece.file), source.settings)
            for name, table in read_any_table(piece, reading, functools.partial(run.progress.advance, "count")):
                if name not in writers:
                    writers[name] = CountWriter(run.work.root, run.work.new_name("tables"), name, 0)
                writers[name].add(table.words, table.counts)
        return Tally({number: ""}, files=[file for writer in writers.values() for file in writer.finish()])
