"""The word table for the merge loop: weighted, and sampled if it would not fit."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

from bpe.errors import InputError
from bpe.formats.manifest import Sampling
from bpe.words import sampling
from bpe.words.table import WordCounter, WordTable
from pipelines import machine, units
from pipelines.corpus.word_tables import read_part
from pipelines.steps.chain import Run, Step
from pipelines.steps.messages import Draft, Part
from pipelines.work.files import DamagedWork
from pipelines.work.folder import BUDGET

T = TypeVar("T")

# The merge loop takes 7 to 12 bytes for each byte of distinct words; these leave a margin.
_MEMORY_PER_BYTE = 16
_FIXED_MEMORY = 10**9
_SMALLEST_BUDGET = 8 * 10**6


class Sample(NamedTuple):
    """A table that is not read until it is needed: a checkpoint may make that needless."""

    draft: Draft
    threshold: int  # 1 keeps every word

    def load(self, run: Run) -> list[WordTable]:
        return list(_each_table(self.draft, run, "load", lambda table: sampling.sample(table, self.threshold)))


@dataclass(frozen=True)
class SampleTable(Step[Draft, Sample]):
    exact: bool  # refuse, where sampling would be needed

    def __call__(self, messages: Iterable[Draft], run: Run) -> Iterator[Sample]:
        (draft,) = messages
        facts, budget = draft.manifest.statistics, draft.manifest.settings.max_table_size or _budget(run)
        threshold, sampled = 1, None
        if facts.table_bytes > budget:
            kept = sum(_each_table(draft, run, "measure", sampling.bytes_kept), sampling.THRESHOLDS * 0)
            threshold = sampling.choose_threshold(kept, budget)
        if threshold > 1:
            sampled = Sampling(threshold=threshold, full_table_bytes=int(kept[0]), max_table_size=budget)
            facts = facts.warned(self._warning(sampled, draft.mix.unit))
            run.progress.note(facts.warnings[-1])
        manifest = draft.manifest.but(sampling=sampled, statistics=facts.but(sampling=sampled))
        yield Sample(replace(draft, manifest=manifest), threshold)

    def _warning(self, sampled: Sampling, unit: int) -> str:
        full, budget = sampled.full_table_bytes, sampled.max_table_size
        too_large = f"the distinct words take {units.size(full)}, more than the {units.size(budget)} allowed"
        if self.exact:
            raise InputError(
                f"{too_large}, and --exact forbids sampling. Exact training needs --max-table-size {full} and up to "
                f"{units.size(_FIXED_MEMORY + _MEMORY_PER_BYTE * full)} of memory on the coordinator. "
                "The shards' counts are kept for the next run."
            )
        return (
            f"{too_large}, so those with a count below {sampled.threshold / unit:g} are sampled; --exact would refuse"
        )


def _budget(run: Run) -> int:
    """What the first attempt's machine has room for. It holds for the run, so that all attempts give one model."""
    own = max((machine.memory() - _FIXED_MEMORY) // _MEMORY_PER_BYTE, _SMALLEST_BUDGET)
    stored = run.work.file(BUDGET).create(b"%d\n" % own)
    if not (stored.endswith(b"\n") and stored.strip().isdigit()):
        raise DamagedWork(f"the work file {run.work.file(BUDGET)} is damaged")
    return int(stored)


def _each_table(draft: Draft, run: Run, stage: str, function: Callable[[WordTable], T]) -> Iterator[T]:
    """Goes through the partitions a few at a time, and so never holds the full table."""

    def read(part: Part) -> list[T]:
        sources = [source for source, _ in part.groups]
        groups = read_part(part.file(run.work).read(), sources)
        tables = [table.times(draft.mix.factors[source]) for source, table in groups]
        run.progress.advance(stage, 1)
        return [function(table) for table in ([WordCounter.sum(tables)] if len(set(sources)) > 1 else tables)]

    run.progress.expect(stage, len(draft.tally.parts))
    with ThreadPoolExecutor(min(run.cores, 4)) as pool:
        for results in pool.map(read, draft.tally.parts):
            yield from results
