"""The steps by which `retrain` starts from the previous run's summed word counts, and stores its own."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pipelines.corpus.reading import Statistics
from pipelines.steps.chain import Run, Step
from pipelines.steps.messages import Tally
from pipelines.steps.sum import Summed
from pipelines.work.files import DamagedWork
from pipelines.work.shards import ShardStore
from pipelines.work.sums import Sums


def _load(record: str, run: Run) -> Sums:
    if sums := Sums.load(run.work, record):
        return sums
    raise DamagedWork(f"the work file {run.work.root / record} is missing or damaged")


@dataclass(frozen=True)
class AddSums(Step[Tally, Tally]):
    """Adds a stored sum to the tallies of the shards that have changed since it was stored."""

    record: str  # the path of the stored sum's record in the work folder
    sources: Sequence[str]

    shuffled = True

    def __call__(self, messages: Iterable[Tally], run: Run) -> Iterator[Tally]:
        tally = Tally.sum(messages)
        sums = _load(self.record, run)
        sources = set(self.sources)
        changed = {(pieces.source, pieces.key) for pieces in tally.pieces}
        wanted = [pieces for pieces in sums.held if pieces.source in sources]
        unchanged = [pieces for pieces in wanted if (pieces.source, pieces.key) not in changed]
        shards = {-number: pieces.key for number, pieces in enumerate(unchanged, 1)}
        stored = Tally(shards, reused=len(unchanged), pieces=unchanged)
        for pieces in unchanged:
            stored.statistics.setdefault(pieces.source, Statistics()).add(pieces.statistics)
        names = {name for pieces in wanted for name in pieces.statistics.by_group(pieces.source)}
        stored.files = [file for file in sums.files if file.source in names]
        yield Tally.sum([tally, stored])


@dataclass(frozen=True)
class KeepSums(Step[Any, Any]):
    """Stores the sum for the next run, by writing the record that lists its count files."""

    history: str
    earlier: str | None  # the record that `AddSums` read

    def __call__(self, messages: Iterable[Summed], run: Run) -> Iterator[Summed]:
        (summed,) = messages
        held = [shard for shard in summed.tally.pieces if shard.indexes]
        known = _load(self.earlier, run).pieces if self.earlier else {}
        pieces = {shard.key: known[shard.key] for shard in held if shard.key in known}
        pieces |= ShardStore(run.work).pieces_of(sorted({shard.key for shard in held} - pieces.keys()))
        if all(shard.key in pieces for shard in held):  # otherwise `clean` has removed some shards meanwhile
            Sums(held, pieces, summed.sum_files).save(run.work, self.history)
        yield summed
