"""The counting step: a shard's documents in, count files out."""

import contextlib
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from bpe.splitting.rules import SplitRules
from bpe.splitting.splitter import Splitter
from bpe.words.texts import Texts
from pipelines.compat.misread import any_was_misread
from pipelines.corpus.ahead import opened_ahead
from pipelines.corpus.groups import check_number, group_of
from pipelines.corpus.plan import Shard, shard_cost
from pipelines.corpus.reader import read_piece
from pipelines.corpus.reading import Reading, Statistics
from pipelines.corpus.source import Source
from pipelines.corpus.word_tables import read_any_table
from pipelines.steps.chain import Run, Step
from pipelines.steps.counting import CountWriter, GroupWriters, Turns
from pipelines.steps.messages import Tally
from pipelines.steps.tickets import Ticket
from pipelines.work import keys
from pipelines.work.count_files import CountFile
from pipelines.work.files import DamagedWork
from pipelines.work.shards import ShardStore, StoredShard
from pipelines.work.sums import Held

WORTH_A_THREAD = 8 * 10**6  # with less of a shard left, one more thread would mostly repeat the common words
_MAX_THREADS = 16  # for one shard: no reader keeps more of them busy
_SMALL_BATCH = 2**16
_SMALL_BATCHES = 32


def counters(tally: Tally) -> dict[str, int]:
    return {
        "shards_counted": tally.counted,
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
    fair_share: int  # of the job's cost, for one worker. A larger shard holds up the job, and so gets more threads
    by_piece: bool = False  # store the counts piece by piece, so that a later run can leave some out

    label = "Count"

    def __call__(self, messages: Iterable[Ticket], run: Run) -> Iterator[Tally]:
        for ticket in messages:
            yield self._tally(ticket.number, ticket.shard(run.work), run)
        run.progress.flush()

    def counters(self, messages: Sequence[Tally]) -> dict[str, int]:
        return counters(Tally.sum(messages))

    def key(self, pieces: Sequence[keys.PieceId]) -> str:
        return keys.shard_key(pieces, self.by_piece)

    def splitter(self, shared: bool) -> Splitter:
        return Splitter(self.rules, shared=shared)

    def add(self, writer: CountWriter, documents: Texts, splitter: Splitter, added: Statistics, where: object) -> None:
        writer.add_documents(documents, splitter, added, where)

    def _tally(self, number: int, shard: Shard, run: Run) -> Tally:
        source = self.sources[shard.source]
        store = ShardStore(run.work)
        ids = keys.piece_ids(source, self.rules, shard.pieces)
        own_key = self.key(ids)
        key, wanted = shard.stored or (own_key, None)
        if (stored := store.load(key)) and stored.unvetted:
            stored = _vetted(stored, key, source, shard, store)
        if stored:
            tally = Tally({number: ""}) if wanted == [] else Tally({number: key}, reused=1)
            run.progress.advance("count", sum(max(piece.size, 0) for piece in shard.pieces))
        elif shard.summed:
            store.forget(key)  # so that no later plan counts on it
            raise DamagedWork(f"the work file {run.work.shard_record(key)} is missing or damaged")
        else:
            counting = _Counting(self, shard, own_key, run)
            key = own_key
            wanted = None
            stored = StoredShard(ids, self.by_piece, *counting.run())
            store.save(key, stored)
            tally = Tally({number: key}, bytes_read=sum(reading.bytes_read for reading in counting.readings))
        indexes = list(range(len(stored.statistics))) if wanted is None else wanted
        tally.statistics[source.name] = seen = Statistics.sum(stored.statistics[index] for index in indexes)
        tally.held = [Held(source.name, key, indexes, seen)] if self.by_piece else []
        tally.files = [
            file._replace(source=source.group_source_name(file.source))
            for file in stored.files_for(indexes, shard.summed)
        ]
        return tally


def _vetted(stored: StoredShard, key: str, source: Source, shard: Shard, store: ShardStore) -> StoredShard | None:
    """Counts that 1.0 stored, unless it misread one of the files that are wanted from them."""
    indexes = shard.stored[1] if shard.stored else range(len(shard.pieces))
    unvetted = set(stored.unvetted)
    files = [piece.file for index, piece in zip(indexes, shard.pieces, strict=True) if index in unvetted]
    if any_was_misread(source, files, any(seen.bad_records for seen in stored.statistics)):
        store.forget(key)
        return None
    if files:
        store.save(key, stored._replace(unvetted=unvetted.difference(indexes)))
    return stored


class _Counting:
    """One shard being counted."""

    def __init__(self, step: CountWords, shard: Shard, key: str, run: Run) -> None:
        source = step.sources[shard.source]
        self._step = step
        self._shard = shard
        self._run = run
        self._splitter = step.splitter(shared=run.threads != 1)
        self._stem = run.work.new_shard_name(key)
        self._numbers = itertools.count()
        self._cost = shard_cost(shard)
        self._size = sum(max(piece.size, 1) for piece in shard.pieces)
        self._done = 0
        self.readings = [Reading.of(source, piece.file) for piece in shard.pieces]
        self._turns = Turns(self._batches())

    def run(self) -> tuple[list[Statistics], list[CountFile]]:
        """Each piece's statistics, or one for all; and the files."""
        run = self._run
        threads = run.threads or min(run.cores, -(-self._cost // self._step.fair_share))
        helpers = max(min(threads, _MAX_THREADS, self._cost // WORTH_A_THREAD) - 1, 0)
        with contextlib.nullcontext(run.pool) if run.pool else ThreadPoolExecutor(helpers or 1) as pool:
            results = self._turns.share(self._count, pool, helpers)
        statistics = [reading.statistics for reading in self.readings]
        for added, _ in results:
            for index, seen in added.items():
                statistics[index].add(seen)
        files = [file for _, files in results for file in files]
        return statistics if self._step.by_piece else [Statistics.sum(statistics)], files

    def _advance(self, amount: int) -> None:
        self._done += amount
        self._run.progress.advance("count", amount)

    def _batches(self) -> Iterator[tuple[int, Texts]]:
        pieces = zip(self._shard.pieces, self.readings, strict=True)
        readers = [read_piece(piece, reading, self._splitter, self._advance) for piece, reading in pieces]
        is_far = self._step.sources[self._shard.source].is_far
        small: list[Texts] = []
        found: set[str] = set()
        for index, batches in enumerate(opened_ahead(self._shard.pieces, readers) if is_far else readers):
            for documents in batches:
                found.add(group_of(documents))
                check_number(len(found), self.readings[index].location)
                # Small files go on together, unless their counts stay apart.
                if (
                    self._step.by_piece
                    or group_of(documents)
                    or not documents.opens
                    or len(documents.data) > _SMALL_BATCH
                ):
                    yield index, documents
                    continue
                small.append(documents)
                if len(small) == _SMALL_BATCHES:
                    yield index, Texts.concatenated(small)
                    small.clear()
        if small:
            yield 0, Texts.concatenated(small)

    def _count(self, is_first: bool) -> tuple[dict[int, Statistics], list[CountFile]]:
        """What one thread makes of the batches that it gets: their added tokens by piece, and count files."""
        added: dict[int, Statistics] = defaultdict(Statistics)
        left = self._cost * (self._size - self._done) // max(self._size, 1)
        if left < WORTH_A_THREAD and not is_first:
            return added, []
        writers = GroupWriters(lambda group: CountWriter(self._run.work.root, self._stem, group, self._numbers))
        for index, documents in self._turns:
            piece = (index, min(self._shard.pieces[index].size, left)) if self._step.by_piece else (0, left)
            group = group_of(documents)
            seen = Statistics()
            where = self.readings[index].location
            with writers.writer(group, *piece) as writer:
                self._step.add(writer, documents, self._splitter, seen, where)
            added[index].add(seen, group)
        return added, writers.finish()


class ReadTables(CountWords):
    """Takes word tables in place of text. They go the same way from here on, which sums their repeated rows."""

    def _tally(self, number: int, shard: Shard, run: Run) -> Tally:
        source = self.sources[shard.source]
        writers: dict[str, CountWriter] = {}
        for piece in shard.pieces:
            reading = Reading.of(source, piece.file)
            for name, table in read_any_table(piece, reading, functools.partial(run.progress.advance, "count")):
                if name not in writers:
                    writers[name] = CountWriter(run.work.root, run.work.new_name("tables"), name, itertools.count())
                writers[name].add_table(table)
        return Tally({number: ""}, files=[file for writer in writers.values() for file in writer.finish()])
