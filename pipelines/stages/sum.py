"""The summing steps: runs in, hash partitions of the word table out.

If every partition read from every run, requests would grow as shards times partitions. So a round
divides a range of hashes at most 32 ways. Where that leaves a step too much to hold, runs are summed in
groups into runs of a narrower range, for the next round to divide again. A run is read at most 32 times.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from bpe.model.stored import sha256
from bpe.words.table import WordCounter, WordTable
from pipelines.stages.count import temporary_name
from pipelines.stages.job import Counted, Job, Part, SourceTotals
from pipelines.stages.monitor import Monitor
from pipelines.stages.runs import BLOCKS, Run, decode_block, fetch_blocks, write_run

STEP_BYTES = 2**26  # what one step should read at most
MAX_RUNS = 1024  # and from how many runs
_SMALL_STEP_BYTES = 2**23  # less than this is not worth a step of its own


class SumTask(NamedTuple):
    runs: list[Run]  # of one range of hashes, each cut down to the same blocks
    first_block: int
    is_final: bool


def levels_for(corpus_bytes: int, shards: int) -> int:
    """The rounds to put in the graph. Runs are seldom more than twice as large as their text."""
    by_size = math.log(max(2 * corpus_bytes / STEP_BYTES, 2), BLOCKS)
    return math.ceil(max(by_size, math.log(max(shards, 2), MAX_RUNS)))


def plan_sums(messages: Iterable[object], job: Job, monitor: Monitor, level: int) -> Iterator[object]:
    """Turn all runs into tasks, and pass on whatever else has come."""
    counted = Counted()
    ranges: dict[tuple[int, int], list[Run]] = defaultdict(list)
    for message in messages:
        if isinstance(message, Run):
            ranges[message.depth, message.prefix].append(message)
        elif isinstance(message, Counted):
            counted.add(message)
        else:
            yield message
    if ranges:
        monitor.expect(_stage(level), sum(run.size for runs in ranges.values() for run in runs))
    for _, runs in sorted(ranges.items()):
        groups = [runs] if level == job.levels - 1 or _fits(runs) else list(_groups(runs))
        for group in groups:
            steps = min(BLOCKS, 2 ** (sum(run.size for run in group) // _SMALL_STEP_BYTES).bit_length())
            for start in range(0, BLOCKS, BLOCKS // steps):
                yield SumTask([run.blocks(start, start + BLOCKS // steps) for run in group], start, group is runs)
    yield counted


def _stage(level: int) -> str:
    return f"sum {level + 1}" if level else "sum"


def _fits(runs: list[Run]) -> bool:
    return len(runs) <= MAX_RUNS and sum(run.size for run in runs) <= STEP_BYTES * BLOCKS


def _groups(runs: list[Run]) -> Iterator[list[Run]]:
    group: list[Run] = []
    size = 0
    for run in sorted(runs):
        if group and (len(group) == MAX_RUNS or size + run.size > STEP_BYTES * BLOCKS):
            yield group
            group, size = [], 0
        group.append(run)
        size += run.size
    yield group


def run_sums(messages: Iterable[object], job: Job, monitor: Monitor, level: int) -> Iterator[object]:
    for message in messages:
        yield from _run_sum(message, job, monitor, level) if isinstance(message, SumTask) else [message]


def _run_sum(task: SumTask, job: Job, monitor: Monitor, level: int) -> Iterator[Run | Part]:
    depth, prefix = task.runs[0].depth, task.runs[0].prefix * BLOCKS + task.first_block
    tables = _summed_blocks(task, job, monitor, _stage(level))
    if not task.is_final:
        for source, block, table in tables:
            name = temporary_name(job, "sums") + ".arrow"
            yield write_run(job.work, name, source, [(0, table)], depth + 1, prefix + block)
        return

    groups: list[tuple[str, SourceTotals]] = []

    def noted() -> Iterator[tuple[str, WordTable]]:
        for source, _, table in tables:
            fingerprint = int(table.hashes() @ table.counts.view(np.uint64))
            groups.append(
                (
                    source,
                    SourceTotals(len(table), table.words.size, table.total(table.words.lengths), fingerprint),
                )
            )
            yield source, table

    data, name = job.goal.encode_part(noted()), temporary_name(job, "parts")
    if groups:
        (job.work / name).write(data)
        yield Part(prefix / BLOCKS ** (depth + 1), name, sha256(data), groups)


def _summed_blocks(task: SumTask, job: Job, monitor: Monitor, stage: str) -> Iterator[tuple[str, int, WordTable]]:
    """Block by block, so that the hash table stays small."""
    with ThreadPoolExecutor(16) as pool:
        each = map if job.work.is_local else pool.map
        for source, same in itertools.groupby(sorted(task.runs, key=_source), _source):
            runs = list(same)
            for block, pieces in enumerate(zip(*each(lambda run: fetch_blocks(job.work, run), runs), strict=True)):
                tables = [decode_block(data, run.pieces) for run, data in zip(runs, pieces, strict=True) if data]
                if len(table := WordCounter.sum(tables)):
                    yield source, block, table
                monitor.advance(stage, sum(map(len, pieces)))


def _source(run: Run) -> str:
    return run.source
