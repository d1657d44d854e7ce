"""The word table for the merge loop: weighted, and sampled if it would not fit."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

from bpe import machine
from bpe.errors import InputError
from bpe.formats.manifest import Sampling
from bpe.training.parity import MAX_TABLE_BYTES
from bpe.words import sampling
from bpe.words.table import WordCounter, WordTable
from bpe.words.texts import Array
from pipelines import units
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

ALL = ""  # the group of all sources together
Groups = dict[str, list[WordTable]]


def budget_for(memory: int) -> int:
    """The bytes of distinct words that a coordinator with this much memory can merge."""
    return max((memory - _FIXED_MEMORY) // _MEMORY_PER_BYTE, _SMALLEST_BUDGET)


class _Weighted(NamedTuple):
    """A part of the word table, with the factor for each of its row groups."""

    file: WorkFile
    sources: list[str]
    factors: Mapping[str, int]
    apart: bool
    thresholds: Mapping[str, int]

    def read(self) -> list[tuple[str, WordTable]]:
        """Tables with the group that each is in."""
        tables = [(name, table.times(self.factors[name])) for name, table in read_part(self.file.read(), self.sources)]
        if self.apart:
            return tables
        together = [table for _, table in tables]
        return [(ALL, table) for table in ([WordCounter.sum(together)] if len(self.factors) > 1 else together)]


class Sample(NamedTuple):
    """A table that is not read until it is needed: a checkpoint may make that needless."""

    draft: Draft
    budget: int
    apart: bool  # whether each source is a group of its own, and not part of ALL
    thresholds: Mapping[str, int] = {}  # by group, for those that are sampled
    files: list[CountFile] | None = None  # of the words that were kept, if some were not

    @property
    def key(self) -> object:
        """Stands for the sampling in a checkpoint's key."""
        return sorted(self.thresholds.items()) if self.apart else self.thresholds.get(ALL, 1)

    def parts(self, run: Run) -> Iterator[_Weighted]:
        for part in self.draft.tally.parts:
            sources = [source for source, _ in part.groups]
            factors = {source: self.draft.mix.factors[source] for source in sources}
            yield _Weighted(part.file(run.work), sources, factors, self.apart, self.thresholds)

    def load(self, run: Run) -> Groups:
        def read(part: _Weighted | CountFile) -> list[tuple[str, WordTable]]:
            if isinstance(part, _Weighted):
                tables = part.read()
            else:
                tables = [(part.source, Blocks(run.work.root, part).table().trimmed())]
            run.progress.advance("load", 1)
            return tables

        parts: Sequence[_Weighted | CountFile] = self.files or [*self.parts(run)]
        run.progress.expect("load", len(parts))
        with ThreadPoolExecutor(run.cores if run.work.root.is_local else 16) as pool:
            return _grouped(table for tables in pool.map(read, parts) for table in tables)


def _grouped(tables: Iterable[tuple[str, WordTable]]) -> Groups:
    groups: Groups = {}
    for name, table in tables:
        groups.setdefault(name, []).append(table)
    return groups


def sample_table(exact: bool, memory: int | None, on_workers: bool, apart: bool) -> Steps[Draft, Sample]:
    """`exact` refuses where sampling would be needed. `memory` is what was asked for the coordinator, if any."""
    return _SetBudget(memory, apart) | _MeasureParts(exact).steps(on_workers) | _SampleParts().steps(on_workers)


@dataclass(frozen=True)
class _SetBudget(Step[Draft, Sample]):
    """A cloud may give more memory than was asked for. That must not change the model, so it is not used."""

    memory: int | None
    apart: bool

    def __call__(self, messages: Iterable[Draft], run: Run) -> Iterator[Sample]:
        (draft,) = messages
        asked = draft.manifest.settings.max_table_size or (self.memory and budget_for(self.memory))
        budget = asked or _own_budget(run)
        yield Sample(draft, min(budget, MAX_TABLE_BYTES) if self.apart else budget, self.apart)


def _own_budget(run: Run) -> int:
    """What the first attempt's machine has room for. It holds for the run, so that all attempts give one model."""
    stored = run.work.file(BUDGET).create(b"%d\n" % budget_for(machine.memory()))
    if not (stored.endswith(b"\n") and stored.strip().isdigit()):
        raise DamagedWork(f"the work file {run.work.file(BUDGET)} is damaged")
    return int(stored)


@dataclass(frozen=True)
class _MeasureParts(Spread[Sample, _Weighted, dict[str, Array], Sample]):
    """Finds the lowest threshold at which the table fits."""

    exact: bool

    label = "Measure"
    stage = "measure"

    def tasks(self, message: Sample, run: Run) -> list[_Weighted]:
        fits = message.draft.manifest.statistics.table_bytes <= message.budget
        return [] if fits else list(message.parts(run))

    def do(self, task: _Weighted, run: Run) -> dict[str, Array]:
        return _added_up((name, sampling.bytes_kept(table)) for name, table in task.read())

    def finish(self, message: Sample, results: list[dict[str, Array]], run: Run) -> Sample:
        kept = _added_up(group for result in results for group in result.items())
        draft = message.draft
        chosen = sampling.choose_thresholds(kept, message.budget)
        facts = draft.manifest.statistics
        thresholds = {name: t for name, t in chosen.items() if t > 1}
        sampled = None
        if thresholds:
            full = sum(int(sizes[0]) for sizes in kept.values())
            sampled = Sampling(threshold=max(thresholds.values()), full_table_bytes=full, max_table_size=message.budget)
            facts = facts.warned(self._warning(sampled, draft.mix.unit, "phrases" if draft.tally.learned else "words"))
            run.progress.note(facts.warnings[-1])
        manifest = draft.manifest.but(sampling=sampled, statistics=facts.but(sampling=sampled))
        draft = replace(draft.with_table_checked() if results else draft, manifest=manifest)
        return message._replace(draft=draft, thresholds=thresholds)

    def _warning(self, sampled: Sampling, unit: int, what: str) -> str:
        full = sampled.full_table_bytes
        budget = sampled.max_table_size
        too_large = f"the distinct {what} take {units.size(full)}, more than the {units.size(budget)} allowed"
        if self.exact:
            raise InputError(
                f"{too_large}, and --exact forbids sampling. Exact training needs --max-table-size {full} and up to "
                f"{units.size(_FIXED_MEMORY + _MEMORY_PER_BYTE * full)} of memory on the coordinator. "
                "The shards' counts are kept for the next run."
            )
        return (
            f"{too_large}, so those with a count below {sampled.threshold / unit:g} are sampled; --exact would refuse"
        )


def _added_up(sizes: Iterable[tuple[str, Array]]) -> dict[str, Array]:
    totals: dict[str, Array] = {}
    for name, more in sizes:
        totals[name] = totals.get(name, 0) + more
    return totals


class _SampleParts(Spread[Sample, _Weighted, list[CountFile], Sample]):
    label = "Sample"
    stage = "sample"

    def tasks(self, message: Sample, run: Run) -> list[_Weighted]:
        return list(message.parts(run)) if message.thresholds else []

    def do(self, task: _Weighted, run: Run) -> list[CountFile]:
        kept = _grouped((name, sampling.sample(table, task.thresholds.get(name, 1))) for name, table in task.read())
        return [
            write_count_file(run.work.root, run.work.new_name("samples"), name, [(0, table) for table in tables])
            for name, tables in kept.items()
        ]

    def finish(self, message: Sample, results: list[list[CountFile]], run: Run) -> Sample:
        return message._replace(files=[file for files in results for file in files])
