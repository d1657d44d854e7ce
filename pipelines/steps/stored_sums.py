"""The steps by which `retrain` starts from the last night's sum, and keeps this night's."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from pipelines.corpus.reading import Statistics
from pipelines.steps.chain import Run, Step
from pipelines.steps.messages import Tally
from pipelines.work.files import DamagedWork
from pipelines.work.shards import ShardStore
from pipelines.work.sums import Sums


def _load(record: str, run: Run) -> Sums:
    if sums := Sums.load(run.work, record):
        return sums
    raise DamagedWork(f"the work file {run.work.root / record} is missing or damaged")


@dataclass(frozen=True)
class AddSums(Step[Tally, Tally]):
    """Adds a stored sum to the tallies of the shards that differ from it."""

    record: str
    sources: Sequence[str]

    shuffled = True

    def __call__(self, messages: Iterable[Tally], run: Run) -> Iterator[Tally]:
        tally = Tally.sum(messages)
        sums = _load(self.record, run)
        sources = set(self.sources)
        changed = {(held.source, held.key) for held in tally.held}
        same = [held for held in sums.held if held.source in sources and (held.source, held.key) not in changed]
        stored = Tally({-number: held.key for number, held in enumerate(same, 1)}, reused=len(same), held=same)
        for held in same:
            stored.statistics.setdefault(held.source, Statistics()).add(held.statistics)
        names = {name for held in sums.held if held.source in sources for name in held.statistics.by_group(held.source)}
        stored.files = [file for file in sums.files if file.source in names]
        yield Tally.sum([tally, stored])


@dataclass(frozen=True)
class KeepSums(Step[Tally, Tally]):
    """Writes the record of the count files that the last summing steps have kept."""

    history: str
    earlier: str | None  # the record that `AddSums` read

    def __call__(self, messages: Iterable[Tally], run: Run) -> Iterator[Tally]:
        (tally,) = messages
        held = [shard for shard in tally.held if shard.indexes]
        known = _load(self.earlier, run).pieces if self.earlier else {}
        pieces = {shard.key: known[shard.key] for shard in held if shard.key in known}
        pieces |= ShardStore(run.work).pieces_of(sorted({shard.key for shard in held} - pieces.keys()))
        if all(shard.key in pieces for shard in held):  # else some were cleaned away meanwhile
            Sums(held, pieces, tally.kept).save(run.work, self.history)
        yield replace(tally, held=[], kept=[])
