"""Load the word table for the merge loop: weighted, and sampled if it would not fit."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from bpe.errors import InputError
from bpe.model.stored import sha256
from bpe.storage import Location
from bpe.words import sampling
from bpe.words.mix import Mix
from bpe.words.table import WordCounter, WordTable
from pipelines import machine, units
from pipelines.corpus.word_tables import read_part
from pipelines.stages.job import DamagedWork, Part
from pipelines.stages.monitor import Monitor

T = TypeVar("T")

# The merge loop takes 7 to 12 bytes for each byte of distinct words; these leave a margin.
_MEMORY_PER_BYTE = 16
_FIXED_MEMORY = 10**9
_SMALLEST_BUDGET = 8 * 10**6


def default_budget() -> int:
    return max((machine.memory() - _FIXED_MEMORY) // _MEMORY_PER_BYTE, _SMALLEST_BUDGET)


def read_checked_part(work: Location, part: Part) -> bytes:
    data = (work / part.name).read_if_there()
    if data is None or sha256(data) != part.sha256:
        raise DamagedWork(f"the work file {work / part.name} is missing or damaged")
    return data


@dataclass(frozen=True)
class TableLoader:
    """Goes through the partitions a few at a time, and so never holds the full table."""

    work: Location
    parts: list[Part]
    mix: Mix
    threads: int
    monitor: Monitor

    def _each(self, stage: str, function: Callable[[WordTable], T]) -> Iterator[T]:
        def read(part: Part) -> list[T]:
            sources = [source for source, _ in part.groups]
            groups = read_part(read_checked_part(self.work, part), sources)
            tables = [table.times(self.mix.factors[source]) for source, table in groups]
            self.monitor.advance(stage, 1)
            return [function(table) for table in ([WordCounter.sum(tables)] if len(set(sources)) > 1 else tables)]

        self.monitor.expect(stage, len(self.parts))
        with ThreadPoolExecutor(min(self.threads, 4)) as pool:
            for results in pool.map(read, self.parts):
                yield from results

    def threshold(self, budget: int, exact: bool) -> tuple[int, int | None]:
        """The sampling threshold, 1 for none; and if it is above 1, the size of the full table."""
        if sum(totals.word_bytes for part in self.parts for _, totals in part.groups) <= budget:
            return 1, None
        kept = sum(self._each("measure", sampling.bytes_kept), sampling.THRESHOLDS * 0)
        threshold, full = sampling.choose_threshold(kept, budget), int(kept[0])
        if threshold == 1:
            return 1, None
        if exact:
            raise InputError(
                f"the distinct words take {units.size(full)}, more than the {units.size(budget)} allowed, and "
                f"--exact forbids sampling. Exact training needs --max-table-size {full} and up to "
                f"{units.size(_FIXED_MEMORY + _MEMORY_PER_BYTE * full)} of memory on the coordinator. "
                "The shards' counts are kept for the next run."
            )
        return threshold, full

    def load(self, threshold: int) -> list[WordTable]:
        return list(self._each("load", lambda table: sampling.sample(table, threshold)))
