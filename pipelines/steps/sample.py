"""The word table for the merge loop: weighted, and sampled if it would not fit."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

from bpe.errors import InputError
from bpe.formats.manifest import Sampling
from bpe.words import sampling
from bpe.words.table import WordCounter, WordTable
from bpe.words.texts import Array
from pipelines import machine, units
from pipelines.corpus.word_tables import read_part
from pipelines.steps.chain import Run, Step, Steps
from pipelines.steps.messages import Draft
from pipelines.steps.spread import Spread
from pipelines.work.count_files import Blocks, CountFile, write_count_file
from pipelines.work.files import DamagedWork, WorkFile
from pipelines.work.folder import BUDGET

# The merge loop takes 7 to 12 bytes for each byte of distinct words; these leave a margin.
_MEMORY_PER_BYTE = 16
_FIXED_MEMORY = 10**9
_SMALLEST_BUDGET = 8 * 10**6


def budget_for(memory: int) -> int:
    """The bytes of distinct words that a coordinator with this much memory can merge."""
    return max((memory - _FIXED_MEMORY) // _MEMORY_PER_BYTE, _SMALLEST_BUDGET)


class _Weighted(NamedTuple):
    """A part of the word table, with the factor for each of its row groups."""

    file: WorkFile
    sources: list[str]
    factors: Mapping[str, int]
    threshold: int = 1

    def read(self) -> list[WordTable]:
        tables = [table.times(self.factors[source]) for source, table in read_part(self.file.read(), self.sources)]
        return [WordCounter.sum(tables)] if len(self.factors) > 1 else tables


def _parts(draft: Draft, run: Run) -> Iterator[_Weighted]:
    for part in draft.tally.parts:
        sources = [source for source, _ in part.groups]
        yield _Weighted(part.file(run.work), sources, {source: draft.mix.factors[source] for source in sources})


class Sample(NamedTuple):
    """A table that is not read until it is needed: a checkpoint may make that needless."""

    draft: Draft
    budget: int
    threshold: int = 1  # 1 keeps every word
    files: list[CountFile] | None = None  # of the words that were kept, if some were not

    def load(self, run: Run) -> list[WordTable]:
        def read(part: _Weighted | CountFile) -> list[WordTable]:
            tables = part.read() if isinstance(part, _Weighted) else [Blocks(run.work.root, part).table().trimmed()]
            run.progress.advance("load", 1)
            return tables

        parts: Sequence[_Weighted | CountFile] = self.files or [*_parts(self.draft, run)]
        run.progress.expect("load", len(parts))
        with ThreadPoolExecutor(run.cores if run.work.root.is_local else 16) as pool:
            return [table for tables in pool.map(read, parts) for table in tables]


def sample_table(exact: bool, memory: int | None, on_workers: bool) -> Steps[Draft, Sample]:
    """`exact` refuses where sampling would be needed. `memory` is what was asked for the coordinator, if any."""
    return _SetBudget(memory) | _MeasureParts(exact).steps(on_workers) | _SampleParts().steps(on_workers)


@dataclass(frozen=True)
class _SetBudget(Step[Draft, Sample]):
    """A cloud may give more memory than was asked for. That must not change the model, so it is not used."""

    memory: int | None

    def __call__(self, messages: Iterable[Draft], run: Run) -> Iterator[Sample]:
        (draft,) = messages
        asked = draft.manifest.settings.max_table_size or (self.memory and budget_for(self.memory))
        yield Sample(draft, asked or _own_budget(run))


def _own_budget(run: Run) -> int:
    """What the first attempt's machine has room for. It holds for the run, so that all attempts give one model."""
    stored = run.work.file(BUDGET).create(b"%d\n" % budget_for(machine.memory()))
    if not (stored.endswith(b"\n") and stored.strip().isdigit()):
        raise DamagedWork(f"the work file {run.work.file(BUDGET)} is damaged")
    return int(stored)


@dataclass(frozen=True)
class _MeasureParts(Spread[Sample, _Weighted, Array, Sample]):
    """Finds the lowest threshold at which the table fits."""

    exact: bool

    label, stage = "Measure", "measure"

    def tasks(self, message: Sample, run: Run) -> list[_Weighted]:
        fits = message.draft.manifest.statistics.table_bytes <= message.budget
        return [] if fits else list(_parts(message.draft, run))

    def do(self, task: _Weighted, run: Run) -> Array:
        return sum(map(sampling.bytes_kept, task.read()), sampling.THRESHOLDS * 0)

    def finish(self, message: Sample, results: list[Array], run: Run) -> Sample:
        draft, kept = message.draft, sum(results, sampling.THRESHOLDS * 0)
        facts, threshold, sampled = draft.manifest.statistics, sampling.choose_threshold(kept, message.budget), None
        if threshold > 1:
            sampled = Sampling(threshold=threshold, full_table_bytes=int(kept[0]), max_table_size=message.budget)
            facts = facts.warned(self._warning(sampled, draft.mix.unit))
            run.progress.note(facts.warnings[-1])
        manifest = draft.manifest.but(sampling=sampled, statistics=facts.but(sampling=sampled))
        draft = replace(draft.with_parts_checked() if results else draft, manifest=manifest)
        return Sample(draft, message.budget, threshold)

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


class _SampleParts(Spread[Sample, _Weighted, CountFile, Sample]):
    label, stage = "Sample", "sample"

    def tasks(self, message: Sample, run: Run) -> list[_Weighted]:
        parts = _parts(message.draft, run) if message.threshold > 1 else ()
        return [part._replace(threshold=message.threshold) for part in parts]

    def do(self, task: _Weighted, run: Run) -> CountFile:
        tables = [(0, sampling.sample(table, task.threshold)) for table in task.read()]
        return write_count_file(run.work.root, run.work.new_name("samples"), "", tables)

    def finish(self, message: Sample, results: list[CountFile], run: Run) -> Sample:
        return message._replace(files=results)
