"""How `retrain` comes by its word table: from the last night's sum and what has changed, or from all shards."""

from collections.abc import Sequence
from typing import Any

from bpe.splitting.rules import SplitRules
from pipelines.corpus.source import Listing
from pipelines.jobs.invocation import Invocation, Plan
from pipelines.runners.runner import Job
from pipelines.steps.chain import Steps
from pipelines.steps.count import CountWords
from pipelines.steps.messages import Tally
from pipelines.steps.stored_sums import AddSums, KeepSums
from pipelines.steps.sum import sum_words
from pipelines.work.folder import WorkFolder
from pipelines.work.shards import ShardStore
from pipelines.work.sums import Sums


class Night:
    def __init__(
        self, invocation: Invocation, listings: Sequence[Listing], rules: SplitRules, work: WorkFolder, history: str
    ) -> None:
        self._rules = rules
        self._work = work
        self._history = history
        self._record = work.newest_sums_record(history)
        self._sums = Sums.load(work, self._record) if self._record else None
        self._stored = {key for key, names in work.shard_files().items() if f"shards/{key}.json" in names}
        known = self._sums.pieces if self._sums else {}
        counted = ShardStore(work).counted_ranges(rules, sorted(self._stored), known)
        self.plan = invocation.plan(listings, rules, counted)

    def from_shards(self, rest: Steps[Tally, Any]) -> Job:
        return self._job(self.plan, self.plan.rounds, None, rest)

    def from_sums(self, rest: Steps[Tally, Any]) -> Job | None:
        """None if there is no stored sum, or too little of it is still wanted."""
        names = [source.name for source in self.plan.sources]
        if not (self._record and self._sums and (changes := self._sums.changes(self.plan.shards, names, self._stored))):
            return None
        rounds = max([self.plan.rounds, *(file.depth + 1 for file in self._sums.files)])
        return self._job(self.plan._replace(shards=changes), rounds, AddSums(self._record, names), rest)

    def _job(self, plan: Plan, rounds: int, add: AddSums | None, rest: Steps[Tally, Any]) -> Job:
        steps = (
            CountWords(plan.sources, self._rules, plan.fair_share, by_piece=True)
            | sum_words(rounds, len(plan.shards), plan.max_bad_share, history=self._history, first=add)
            | KeepSums(self._history, add.record if add else None)
            | rest
        )
        return Job("retrain", steps, plan.shards, self._work)
