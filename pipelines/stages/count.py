"""The counting step: a shard's documents in, runs of word counts out."""

import functools
import json
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from bpe.errors import InputError, NotFound
from bpe.splitting.splitter import Splitter
from bpe.storage import Location
from bpe.words.table import WordCounter, WordTable
from bpe.words.texts import Texts
from pipelines.corpus.plan import Shard, piece_ids
from pipelines.corpus.reader import read_piece
from pipelines.corpus.reading import MAX_WORD, Reading, Statistics
from pipelines.corpus.source import InputFile, Piece
from pipelines.corpus.word_tables import read_any_table
from pipelines.stages import shard_store
from pipelines.stages.job import Counted, DamagedWork, Job, unique
from pipelines.stages.monitor import Monitor
from pipelines.stages.runs import Run, write_run
from pipelines.stages.shard_store import ShardStore, StoredShard

# Limits that bound a worker's memory. A full counter is emptied, which is quicker than growing it.
_COUNTER_WORDS = 2**19
MAX_WORDS = 2**21  # in a run
MAX_WORD_BYTES = 2**25


class Ticket(NamedTuple):
    """Where a shard is in the plan file. The plan itself may be too big for a job request."""

    number: int
    start: int
    end: int
    checksum: int


def write_plan(job: Job, shards: Iterable[Shard]) -> list[Ticket]:
    lines = [json.dumps(shard).encode() + b"\n" for shard in shards]
    (job.folder / "plan.jsonl").write(b"".join(lines))
    ends = np.cumsum([len(line) for line in lines]).tolist()
    return [
        Ticket(n, end - len(line), end, zlib.crc32(line)) for n, (line, end) in enumerate(zip(lines, ends, strict=True))
    ]


def _read_shard(job: Job, ticket: Ticket) -> Shard:
    plan = job.folder / "plan.jsonl"
    try:
        line = plan.read(ticket.start, ticket.end)
    except NotFound:
        raise InputError(f"a worker cannot find {plan}; the work folder must be on storage that all share") from None
    if zlib.crc32(line) != ticket.checksum:
        raise DamagedWork(f"the work file {plan} is damaged")
    source, pieces, stored = json.loads(line)
    return Shard(source, [Piece(InputFile(*file), start, end) for file, start, end in pieces], stored)


class RunWriter:
    """Counts words, and writes them out as runs whenever they grow many."""

    def __init__(self, work: Location, stem: str, source: str, expected_bytes: int) -> None:
        self._work, self._stem, self._source = work, stem, source
        self._counter = WordCounter(min(expected_bytes // 16, _COUNTER_WORDS))
        self._tables: list[tuple[int, WordTable]] = []
        self._piece = self._held_words = self._held_bytes = 0
        self._runs: list[Run] = []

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
            name = f"{self._stem}-{len(self._runs)}.arrow"
            self._runs.append(write_run(self._work, name, self._source, self._tables))
        self._tables, self._held_words, self._held_bytes = [], 0, 0

    def finish(self) -> list[Run]:
        self._flush()
        return self._runs


def words_of(documents: Texts, splitter: Splitter, statistics: Statistics, where: object) -> Texts:
    """Split a batch, and note its special tokens."""
    if specials := len(splitter.specials.tokens):
        documents, followers = splitter.specials.cut(documents)
        found = np.bincount(followers + 1, minlength=specials + 1)[1:]
        statistics.add(Statistics(special_token_counts=found.tolist()))
    words = splitter.split(splitter.normalize(documents))
    if words.size > MAX_WORD and words.lengths.max() > MAX_WORD:
        raise InputError(f"{where}: a word of {words.lengths.max():,} bytes passes the limit of {MAX_WORD >> 20} MiB")
    return words


def count_shards(tickets: Iterable[Ticket], job: Job, monitor: Monitor) -> Iterator[Counted | Run]:
    for ticket in monitor.claim(tickets):
        yield from _count_shard(ticket, job, monitor)


def _count_shard(ticket: Ticket, job: Job, monitor: Monitor) -> Iterator[Counted | Run]:
    shard = _read_shard(job, ticket)
    if job.reads_tables:
        yield from _load_tables(ticket, shard, job, monitor)
        return
    source, store = job.sources[shard.source], ShardStore(job.work)
    ids = piece_ids(source, job.rules, shard.pieces)
    own_key = shard_store.shard_key(ids, job.keeps_pieces)
    key, wanted = shard.stored or (own_key, None)
    if stored := store.load(key):
        counted = Counted({ticket.number: key}, reused=1)
        monitor.advance("count", sum(max(piece.size, 0) for piece in shard.pieces))
    else:
        runs, statistics, bytes_read = _count(shard, own_key, job, monitor)
        stored, wanted = StoredShard(ids, job.keeps_pieces, statistics, runs), None
        store.save(own_key, stored)
        counted = Counted({ticket.number: own_key}, bytes_read=bytes_read)
    counted.statistics[source.name] = Statistics()
    for piece in range(len(stored.statistics)) if wanted is None else wanted:
        counted.statistics[source.name].add(stored.statistics[piece])
    wanted = wanted if wanted and len(wanted) < len(stored.pieces) else None
    yield counted
    yield from (run._replace(source=source.name, pieces=wanted) for run in stored.runs)


def _count(shard: Shard, key: str, job: Job, monitor: Monitor) -> tuple[list[Run], list[Statistics], int]:
    source, splitter = job.sources[shard.source], Splitter(job.rules, shared=job.threads != 1)
    writer = RunWriter(job.work, f"{shard_store.FOLDER}/{key}-{unique()}", "", sum(p.size for p in shard.pieces))
    statistics: list[Statistics] = []
    bytes_read = 0
    for index, piece in enumerate(shard.pieces):
        reading = Reading(source.locate(piece.file), source.settings)
        if job.keeps_pieces:
            writer.begin_piece(index, piece.size)
        for documents in read_piece(piece, reading, splitter, functools.partial(monitor.advance, "count")):
            writer.add(words_of(documents, splitter, reading.statistics, reading.location))
        if job.keeps_pieces or not statistics:
            statistics.append(reading.statistics)
        else:
            statistics[0].add(reading.statistics)
        bytes_read += reading.bytes_read
    return writer.finish(), statistics, bytes_read


def temporary_name(job: Job, folder: str) -> str:
    return f"runs/{job.key}/{job.run}/{folder}/{unique()}"


def _load_tables(ticket: Ticket, shard: Shard, job: Job, monitor: Monitor) -> Iterator[Counted | Run]:
    """Word tables take the same way as text from here on, which sums their repeated rows."""
    source = job.sources[shard.source]
    writers: dict[str, RunWriter] = {}
    for piece in shard.pieces:
        reading = Reading(source.locate(piece.file), source.settings)
        for name, table in read_any_table(piece, reading, functools.partial(monitor.advance, "count")):
            if name not in writers:
                writers[name] = RunWriter(job.work, temporary_name(job, "tables"), name, 0)
            writers[name].add(table.words, table.counts)
    yield Counted({ticket.number: ""})
    for writer in writers.values():
        yield from writer.finish()
