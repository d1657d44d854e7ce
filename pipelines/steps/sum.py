"""The summing steps: count files in, hash partitions of the word table out.

If every partition read from every file, requests would grow as shards times partitions. So a round
divides a range of hashes at most 32 ways. Where that leaves a step too much to hold, files are summed in
groups into files of a narrower range, for the next round to divide again. A file is read at most 32 times.
"""

import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bpe.errors import BpeError, InputError
from bpe.formats.manifest import sha256
from bpe.words.table import WordCounter, WordTable
from pipelines.corpus.word_tables import write_part
from pipelines.steps.chain import Run, Step, Steps
from pipelines.steps.messages import Part, SourceTotals, Tally
from pipelines.work.count_files import BLOCKS, CountFile, decode_block, fetch_blocks, write_count_file

STEP_BYTES = 2**26  # what one step should read at most
MAX_FILES = 1024  # and from how many files
_SMALL_STEP_BYTES = 2**23  # less than this is not worth a step of its own

Keep = Callable[[Iterable[tuple[str, WordTable]]], memoryview]  # the file to keep for a partition's words


def rounds_for(corpus_bytes: int, shards: int) -> int:
    """The rounds to put in the graph. Count files are seldom more than twice as large as their text."""
    by_size = math.log(max(2 * corpus_bytes / STEP_BYTES, 2), BLOCKS)
    return math.ceil(max(by_size, math.log(max(shards, 2), MAX_FILES)))


def sum_words(rounds: int, shards: int, max_bad_share: float, keep: Keep = write_part) -> Steps[Tally, Tally]:
    """Steps that bring all shards' tallies down to one, whose words are in parts."""
    steps: Steps[Tally, Tally] = _Collect(shards, max_bad_share)
    for number in range(rounds, 0, -1):
        steps = PlanSums(number, number == rounds) | _RunSums(number, keep) | steps
    return steps


class SumTask(NamedTuple):
    files: list[CountFile]  # of one range of hashes, each cut down to the same blocks
    first_block: int
    is_final: bool


def _stage(number: int) -> str:
    return f"sum {number}" if number > 1 else "sum"


class PlanSums(Step[Tally, SumTask | Tally]):
    """Turns all count files into tasks, and passes on the rest of the tallies as one."""

    shuffled = spreads = True

    def __init__(self, number: int, is_last: bool) -> None:
        self.label, self._stage, self._is_last = f"Plan sums {number}", _stage(number), is_last

    def __call__(self, messages: Iterable[Tally], run: Run) -> list[SumTask | Tally]:
        tally, tasks = Tally.sum(messages), []
        ranges: dict[tuple[int, int], list[CountFile]] = defaultdict(list)
        for file in tally.files:
            ranges[file.depth, file.prefix].append(file)
        if ranges:
            run.progress.expect(self._stage, sum(file.size for file in tally.files))
        for _, files in sorted(ranges.items()):
            for group in [files] if self._is_last or _fits(files) else _groups(files):
                width = BLOCKS // min(BLOCKS, 2 ** (sum(f.size for f in group) // _SMALL_STEP_BYTES).bit_length())
                for start in range(0, BLOCKS, width):
                    tasks.append(SumTask([file.blocks(start, start + width) for file in group], start, group is files))
        return [*tasks, replace(tally, files=[], open_tasks=tally.open_tasks + len(tasks))]


def _fits(files: list[CountFile]) -> bool:
    return len(files) <= MAX_FILES and sum(file.size for file in files) <= STEP_BYTES * BLOCKS


def _groups(files: list[CountFile]) -> Iterator[list[CountFile]]:
    group: list[CountFile] = []
    size = 0
    for file in sorted(files):
        if group and (len(group) == MAX_FILES or size + file.size > STEP_BYTES * BLOCKS):
            yield group
            group, size = [], 0
        group.append(file)
        size += file.size
    yield group


class _RunSums(Step[SumTask | Tally, Tally]):
    shuffled = True

    def __init__(self, number: int, keep: Keep) -> None:
        self.label, self._stage, self._keep = f"Sum {number}", _stage(number), keep

    def __call__(self, messages: Iterable[SumTask | Tally], run: Run) -> list[Tally]:
        return [self._sum(message, run) if isinstance(message, SumTask) else message for message in messages]

    def _sum(self, task: SumTask, run: Run) -> Tally:
        work, tally = run.work, Tally(open_tasks=-1)
        depth, prefix = task.files[0].depth + 1, task.files[0].prefix * BLOCKS + task.first_block
        if not task.is_final:
            for source, block, table in self._summed_blocks(task, run):
                name = work.new_name("sums") + ".arrow"
                tally.files.append(write_count_file(work.root, name, source, [(0, table)], depth, prefix + block))
            return tally

        groups: list[tuple[str, SourceTotals]] = []

        def noted() -> Iterator[tuple[str, WordTable]]:
            for source, _, table in self._summed_blocks(task, run):
                words, fingerprint = table.words, int(table.hashes() @ table.counts.view(np.uint64))
                groups.append((source, SourceTotals(len(table), words.size, table.total(words.lengths), fingerprint)))
                yield source, table

        data, name = self._keep(noted()), work.new_name("parts")
        if groups:
            (work.root / name).write(data)
            tally.parts.append(Part(prefix / BLOCKS**depth, name, sha256(data), groups))
        return tally

    def _summed_blocks(self, task: SumTask, run: Run) -> Iterator[tuple[str, int, WordTable]]:
        """Block by block, so that the hash table stays small."""
        root, by_source = run.work.root, operator.attrgetter("source")
        with ThreadPoolExecutor(16) as pool:
            each = map if root.is_local else pool.map
            for source, same in itertools.groupby(sorted(task.files, key=by_source), by_source):
                files = list(same)
                for block, pieces in enumerate(zip(*each(lambda file: fetch_blocks(root, file), files), strict=True)):
                    tables = [decode_block(data, file.pieces) for file, data in zip(files, pieces, strict=True) if data]
                    if len(table := WordCounter.sum(tables)):
                        yield source, block, table
                    run.progress.advance(self._stage, sum(map(len, pieces)))


@dataclass(frozen=True)
class _Collect(Step[Tally, Tally]):
    """The coordinator's first step. It sees that nothing was lost, by the runner or to bad records."""

    shards: int
    max_bad_share: float

    label = "Coordinate"
    shuffled = True

    def __call__(self, messages: Iterable[Tally], run: Run) -> Iterator[Tally]:
        tally = Tally.sum(messages)
        if len(tally.shards) != self.shards:
            raise BpeError(f"the runner delivered {len(tally.shards)} of {self.shards} shards")
        if tally.open_tasks:
            raise BpeError("the runner lost or repeated the result of a summing step")
        for source, statistics in sorted(tally.statistics.items()):
            bad, records = statistics.bad_records, statistics.bad_records + statistics.documents
            if bad > self.max_bad_share * records:
                raise InputError(
                    f"{bad:,} of the {records:,} records of the source {source!r} are bad, "
                    f"more than --max-bad-share {self.max_bad_share:g} allows. For example:\n"
                    + "\n".join(statistics.bad_record_examples[:3])
                )
        yield tally
