"""The summing steps: count files in, hash partitions of the word table out.

If every partition read from every file, requests would grow as shards times partitions. So a round
divides a range of hashes at most 32 ways. Where that leaves a step too much to hold, files are summed in
groups into files of a narrower range, for the next round to divide again. A file is read at most 32 times.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bpe.errors import BpeError, InputError
from bpe.formats.manifest import sha256
from bpe.words.table import WordCounter, WordTable
from pipelines.corpus.groups import check_number
from pipelines.corpus.reading import Statistics
from pipelines.corpus.word_tables import write_part
from pipelines.steps.chain import Run, Step, Steps
from pipelines.steps.messages import Part, SourceTotals, Tally
from pipelines.work.count_files import BLOCKS, Blocks, CountFile, write_count_file
from pipelines.work.files import DamagedWork

STEP_BYTES = 2**25  # what one step should read at most
MAX_FILES = 1024  # and from how many files, beyond one for each source
_SMALL_STEP_BYTES = 2**22  # less than this is not worth a step of its own
_AT_ONCE_BYTES = 2**20  # blocks are summed together up to this size; more would outgrow the processor's cache

Keep = Callable[[Iterable[tuple[str, WordTable]]], memoryview]  # the file to keep for a partition's words
Range = tuple[int, int]  # of hashes: a depth and a prefix


def rounds_for(corpus_bytes: int, shards: int) -> int:
    """The rounds to put in the graph. Count files are seldom larger than their text."""
    by_size = math.log(max(corpus_bytes / STEP_BYTES, 2), BLOCKS)
    return math.ceil(max(by_size, math.log(max(shards, 2), MAX_FILES)))


def sum_words(
    rounds: int,
    shards: int,
    max_bad_share: float,
    keep: Keep = write_part,
    history: str | None = None,
    first: Step[Tally, Tally] | None = None,
) -> Steps[Tally, Tally]:
    """Steps that bring all shards' tallies down to one, whose words are in parts.

    With the key of a `history`, they also keep the sums as count files. `first` sees all tallies before they do.
    """
    steps: Steps[Tally, Tally] = _Collect(shards, max_bad_share)
    for number in range(rounds, 0, -1):
        plan = PlanSums(number, is_last=number == rounds, shuffled=number > 1 or not first)
        steps = plan | _RunSums(number, keep, history) | steps
    return first | steps if first else steps


class SumTask(NamedTuple):
    files: list[CountFile]  # of one range of hashes, each cut down to the same blocks
    first_block: int
    is_final: bool


def _stage(number: int) -> str:
    return f"sum {number}" if number > 1 else "sum"


def _wider(depth: int, prefix: int) -> set[Range]:
    return {(above, prefix // BLOCKS ** (depth - above)) for above in range(depth)}


class PlanSums(Step[Tally, SumTask | Tally]):
    """Turns all count files into tasks, and passes on the rest of the tallies as one.

    A stored sum's files may be of narrow ranges from the start. They wait until the others are as narrow.
    """

    spreads = True

    def __init__(self, number: int, is_last: bool, shuffled: bool) -> None:
        self.label = f"Plan sums {number}"
        self._stage = _stage(number)
        self._is_last = is_last
        self.shuffled = shuffled

    def __call__(self, messages: Iterable[Tally], run: Run) -> list[SumTask | Tally]:
        tally = Tally.sum(messages)
        tasks = list[SumTask]()
        waiting = []
        ranges: dict[Range, list[CountFile]] = defaultdict(list)
        for file in tally.files:
            ranges[file.depth, file.prefix].append(file)
        too_wide = {wider for place in ranges for wider in _wider(*place)}
        for place, files in sorted(ranges.items()):
            if _wider(*place) & ranges.keys():
                waiting += files
            elif place not in too_wide and (self._is_last or _fits(files)):
                tasks += _tasks(files, is_final=True)
            else:
                tasks += [task for group in _groups(files) for task in _tasks(group, is_final=False)]
        if tasks:
            run.progress.expect(self._stage, sum(file.size for task in tasks for file in task.files))
        return [*tasks, replace(tally, files=waiting, open_tasks=tally.open_tasks + len(tasks))]


def _tasks(files: list[CountFile], is_final: bool) -> Iterator[SumTask]:
    width = BLOCKS // min(BLOCKS, 2 ** (sum(file.size for file in files) // _SMALL_STEP_BYTES).bit_length())
    for start in range(0, BLOCKS, width):
        if shares := [file.blocks(start, start + width) for file in files if file.has_any(start, start + width)]:
            yield SumTask(shares, start, is_final)


def _fits(files: list[CountFile]) -> bool:
    is_few = len(files) < MAX_FILES + len({file.source for file in files})
    return is_few and sum(file.size for file in files) <= STEP_BYTES * BLOCKS


def _groups(files: list[CountFile]) -> Iterator[list[CountFile]]:
    group: list[CountFile] = []
    size = 0
    for file in sorted(files, key=lambda file: (file.source, file.name, file.is_negative)):
        if group and (len(group) == MAX_FILES or size + file.size > STEP_BYTES * BLOCKS):
            yield group
            group = []
            size = 0
        group.append(file)
        size += file.size
    yield group


class _RunSums(Step[SumTask | Tally, Tally]):
    shuffled = True

    def __init__(self, number: int, keep: Keep, history: str | None) -> None:
        self.label = f"Sum {number}"
        self._stage = _stage(number)
        self._keep = keep
        self._history = history

    def __call__(self, messages: Iterable[SumTask | Tally], run: Run) -> Iterator[Tally]:
        return (self._do(message, run) if isinstance(message, SumTask) else message for message in messages)

    def _do(self, task: SumTask, run: Run) -> Tally:
        try:
            tally = self._finish(task, run) if task.is_final else self._narrow(task, run)
        except DamagedWork:
            # With no launcher to try again without it, every later night would start from the same sum.
            if record := self._history and run.work.newest_sums_record(self._history):
                (run.work.root / record).remove()
            raise
        run.progress.advance(self._stage, sum(file.size for file in task.files))
        return tally

    def _narrow(self, task: SumTask, run: Run) -> Tally:
        work = run.work
        first = task.files[0]
        counter = _counter_for(task)
        tally = Tally(open_tasks=-1)
        for source, files in _by_source(task, run):
            for block, is_negative in itertools.product(range(len(first.checksums)), (False, True)):
                if len(table := _sum(counter, files, is_negative, block, block + 1)):
                    place = first.depth + 1, first.prefix * BLOCKS + task.first_block + block
                    file = write_count_file(work.root, work.new_name("sums"), source, [(0, table)], *place)
                    tally.files.append(file._replace(is_negative=is_negative))
        return tally

    def _finish(self, task: SumTask, run: Run) -> Tally:
        work = run.work
        first = task.files[0]
        counter = _counter_for(task)
        tally = Tally(open_tasks=-1)
        groups: list[tuple[str, SourceTotals]] = []

        def summed() -> Iterator[tuple[str, WordTable]]:
            for source, files in _by_source(task, run):
                tables = list(filter(len, _final_tables(counter, files)))
                groups.extend((source, _totals(table)) for table in tables)
                yield from ((source, table) for table in tables)
                if self._history and tables:
                    stem = work.new_sums_name(self._history)
                    rows = [(0, table) for table in tables]
                    tally.kept.append(write_count_file(work.root, stem, source, rows, first.depth, first.prefix))

        data = self._keep(summed())
        name = work.new_name("parts")
        if groups:
            (work.root / name).write(data)
            position = (first.prefix * BLOCKS + task.first_block) / BLOCKS ** (first.depth + 1)
            tally.parts.append(Part(position, name, sha256(data), groups))
        return tally


def _counter_for(task: SumTask) -> WordCounter:
    """One that will seldom have to grow: a row takes some 13 bytes, and most words come more than once."""
    sizes: Counter[str] = Counter()
    for file in task.files:
        sizes[file.source] += file.size
    block = max(sizes.values()) // len(task.files[0].checksums)
    return WordCounter(min(max(block, min(*sizes.values(), _AT_ONCE_BYTES)) // 20, 2**19))


def _by_source(task: SumTask, run: Run) -> Iterator[tuple[str, list[Blocks]]]:
    root = run.work.root
    files = sorted(task.files, key=lambda file: file.source)
    with ThreadPoolExecutor(16) as pool:
        fetched = (map if root.is_local else pool.map)(lambda file: Blocks(root, file), files)
        for source, same in itertools.groupby(fetched, lambda blocks: blocks.file.source):
            yield source, list(same)


def _sum(counter: WordCounter, files: list[Blocks], is_negative: bool, start: int, stop: int) -> WordTable:
    tables = (blocks.table(start, stop) for blocks in files if blocks.file.is_negative == is_negative)
    for table in tables:
        counter.add(table.words, table.counts)
    return counter.drain()


def _final_tables(counter: WordCounter, files: list[Blocks]) -> Iterator[WordTable]:
    blocks = len(files[0].file.checksums)
    size = sum(one.file.size for one in files)
    stride = max(blocks * _AT_ONCE_BYTES // size, 1)
    for start in range(0, blocks, stride):
        table, gone = (_sum(counter, files, is_negative, start, start + stride) for is_negative in (False, True))
        if (left := table.without(gone)) is None:
            raise DamagedWork(f"the stored sum of the source {files[0].file.source!r} does not match its shards")
        yield left


def _totals(table: WordTable) -> SourceTotals:
    fingerprint = int(table.hashes() @ table.counts.view(np.uint64))
    return SourceTotals(len(table), table.words.size, table.total(table.words.lengths), fingerprint)


@dataclass(frozen=True)
class _Collect(Step[Tally, Tally]):
    """The coordinator's first step. It sees that nothing was lost, by the runner or to bad records."""

    shards: int
    max_bad_share: float

    label = "Coordinate"
    shuffled = True

    def __call__(self, messages: Iterable[Tally], run: Run) -> Iterator[Tally]:
        tally = Tally.sum(messages)
        if (delivered := sum(number >= 0 for number in tally.shards)) != self.shards:
            raise BpeError(f"the runner delivered {delivered} of {self.shards} shards")
        if tally.open_tasks or tally.files:
            raise BpeError("the runner lost or repeated the result of a summing step")
        check_number(sum(len(statistics.groups) for statistics in tally.statistics.values()), "the corpus")
        check_bad_share(tally.statistics, self.max_bad_share)
        yield tally


def check_bad_share(seen: Mapping[str, Statistics], most: float) -> None:
    for source, statistics in sorted(seen.items()):
        bad = statistics.bad_records
        records = statistics.bad_records + statistics.documents + statistics.unsampled
        if bad > most * records:
            raise InputError(
                f"{bad:,} of the {records:,} records of the source {source!r} are bad, "
                f"more than --max-bad-share {most:g} allows. For example:\n"
                + "\n".join(statistics.bad_record_examples[:3])
            )
