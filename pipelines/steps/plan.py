"""What the launcher has decided about the size of a job, which shapes its chain of steps."""

from typing import NamedTuple

from pipelines.corpus.plan import Shard, shard_cost
from pipelines.corpus.source import Source
from pipelines.steps.sum import SumPlan, rounds_for


class Plan(NamedTuple):
    """A corpus, divided into shards. The list of shards can be large, so it never goes into a step."""

    sources: list[Source]
    shards: list[Shard]
    max_bad_share: float
    workers: int

    @property
    def cost(self) -> int:
        """An estimate of the bytes of text in all shards."""
        return sum(map(shard_cost, self.shards))

    @property
    def fair_share(self) -> int:
        """One worker's share of the cost. A larger shard would hold up the job, so it gets more threads."""
        return self.cost // self.workers + 1

    @property
    def summing(self) -> SumPlan:
        return SumPlan(rounds_for(self.cost, len(self.shards)), len(self.shards), self.max_bad_share)


class Coordinator(NamedTuple):
    """The one worker that runs the merge loop."""

    memory: int | None  # what was requested for it, if the runner takes such requests
    needs_workers: bool  # whether the word table may be so large that the workers must read, sample and copy it
