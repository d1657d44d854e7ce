"""The steps by which `retrain` starts from the previous run's summed word counts, and stores its own."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bpe.splitting.rules import SplitRules
from pipelines.corpus.plan import Ranges
from pipelines.corpus.read_context import Statistics
from pipelines.corpus.source import Listing
from pipelines.steps.chain import Run, Step
from pipelines.steps.messages import ShardCounts
from pipelines.steps.plan import Plan
from pipelines.steps.sum import Summed, SumPlan
from pipelines.work.files import DamagedWork
from pipelines.work.folder import WorkFolder
from pipelines.work.shards import ShardStore
from pipelines.work.stored_sum import StoredSum


class Increment(NamedTuple):
    """What a run of `retrain` counts and sums."""

    plan: Plan  # only the shards that differ from the stored sum, if one is used
    summing: SumPlan
    add_stored_sum: "AddStoredSum | None"

    @classmethod
    def of_everything(cls, plan: Plan) -> "Increment":
        """Use no stored sum. The shards' own stored counts are still reused."""
        return cls(plan, plan.summing, None)


class StoredCounts:
    """What the earlier runs of one history have left in the work folder: each shard's counts, and their sum."""

    def __init__(self, work: WorkFolder, history: str) -> None:
        self._work = work
        self._record = work.newest_sums_record(history)
        self._sum = StoredSum.load(work, self._record) if self._record else None
        self._keys = {key for key, names in work.shard_files().items() if f"shards/{key}.json" in names}

    def counted_ranges(self, rules: SplitRules) -> Callable[[Listing], list[Ranges]]:
        """Return a function that finds the ranges of each listed file whose counts are stored."""
        known = self._sum.pieces if self._sum else {}
        return ShardStore(self._work).counted_ranges(rules, sorted(self._keys), known)

    def increment(self, plan: Plan) -> Increment:
        """Plan to update the previous run's sum with the files that were added or removed, if that saves work."""
        if not (self._record and self._sum):
            return Increment.of_everything(plan)
        names = [source.name for source in plan.sources]
        changes = self._sum.changes(plan.shards, names, self._keys)
        if not changes:
            return Increment.of_everything(plan)
        rounds = max([plan.summing.rounds, *(file.depth + 1 for file in self._sum.files)])
        summing = SumPlan(rounds, len(changes), plan.max_bad_share)
        return Increment(plan._replace(shards=changes), summing, AddStoredSum(self._record, names))


def _load(record: str, run: Run) -> StoredSum:
    if sums := StoredSum.load(run.work, record):
        return sums
    raise DamagedWork(f"the work file {run.work.root / record} is missing or damaged")


@dataclass(frozen=True)
class AddStoredSum(Step[ShardCounts, ShardCounts]):
    """Adds a stored sum to the counts of the shards that have changed since it was stored."""

    record: str  # the path of the stored sum's record in the work folder
    sources: Sequence[str]

    shuffled = True

    def __call__(self, messages: Iterable[ShardCounts], run: Run) -> Iterator[ShardCounts]:
        counts = ShardCounts.sum(messages)
        sums = _load(self.record, run)
        sources = set(self.sources)
        changed = {(pieces.source, pieces.key) for pieces in counts.pieces}
        wanted = [pieces for pieces in sums.held if pieces.source in sources]
        unchanged = [pieces for pieces in wanted if (pieces.source, pieces.key) not in changed]
        shards = {-number: pieces.key for number, pieces in enumerate(unchanged, 1)}
        stored = ShardCounts(shards, reused=len(unchanged), pieces=unchanged)
        for pieces in unchanged:
            stored.statistics.setdefault(pieces.source, Statistics()).add(pieces.statistics)
        names = {name for pieces in wanted for name in pieces.statistics.by_group(pieces.source)}
        stored.files = [file for file in sums.files if file.source in names]
        yield ShardCounts.sum([counts, stored])


@dataclass(frozen=True)
class StoreSum(Step[Summed, Summed]):
    """Stores the sum for the next run, by writing the record that lists its count files."""

    history: str
    earlier: AddStoredSum | None  # the step that added the previous sum, if there was one

    def __call__(self, messages: Iterable[Summed], run: Run) -> Iterator[Summed]:
        (summed,) = messages
        held = [shard for shard in summed.counts.pieces if shard.indexes]
        known = _load(self.earlier.record, run).pieces if self.earlier else {}
        pieces = {shard.key: known[shard.key] for shard in held if shard.key in known}
        pieces |= ShardStore(run.work).pieces_of(sorted({shard.key for shard in held} - pieces.keys()))
        if all(shard.key in pieces for shard in held):  # otherwise `clean` has removed some shards meanwhile
            StoredSum(held, pieces, summed.sum_files).save(run.work, self.history)
        yield summed
