"""Run the merge loop over a summed table, with checkpoints."""

import ctypes
import sys
import time
from dataclasses import dataclass, replace

import pyarrow as pa

from bpe.model.vocabulary import Vocabulary
from bpe.training.trainer import MergeRules, Trainer
from bpe.words.mix import Mix
from pipelines import machine, units
from pipelines.coordinator.checkpoint import Checkpoint
from pipelines.coordinator.table import TableLoader, default_budget
from pipelines.stages.job import CHECKPOINT, Job, Json, Summed, digest_of
from pipelines.stages.monitor import Monitor
from pipelines.stages.packed import Packed


@dataclass(frozen=True)
class Learning:
    start: Packed[Vocabulary]  # the bytes and special tokens, or a base model
    rules: MergeRules
    max_table_size: int | None
    exact: bool
    checkpoint_seconds: float

    def run(self, job: Job, summed: Summed, mix: Mix, monitor: Monitor) -> tuple[Vocabulary, Json]:
        """The vocabulary, and what the summary says of how it came about."""
        rules, threads = replace(self.rules, unit=mix.unit), min(job.threads or machine.cores(), machine.cores())
        start = self.start.value
        loader = TableLoader(job.work, summed.parts, mix, threads, monitor)
        budget = self.max_table_size or default_budget()
        threshold, full_size = loader.threshold(budget, self.exact)
        facts: Json = {"sampling": None, "warnings": []}
        if full_size:
            facts["sampling"] = {
                "threshold": threshold,
                "full_table_bytes": full_size,
                "max_table_size": budget,
            }
            facts["warnings"].append(
                f"the distinct words take {units.size(full_size)}, more than the {units.size(budget)} allowed, "
                f"so those with a count below {threshold / mix.unit:g} are sampled; --exact would refuse"
            )
            monitor.note(facts["warnings"][0])

        key = digest_of(summed.totals(), mix, threshold, rules, start.tokens, start.merges)
        checkpoint = Checkpoint(job.temporary / f"{CHECKPOINT}{key}")
        if saved := checkpoint.load():
            layouts, merges, table_facts = saved
            trainer = Trainer(start, rules, layouts, merges)
            facts["merges_resumed"] = len(merges)
        else:
            _release_memory()
            tables = loader.load(threshold)
            table_facts = {
                "table_words": sum(map(len, tables)),
                "table_bytes": sum(t.words.size for t in tables),
            }
            trainer = Trainer.start(start, rules, tables, threads)
            facts["merges_resumed"] = 0
        _release_memory()

        monitor.expect("merge", rules.vocab_size - len(start))
        reported, saved_at = 0, time.monotonic()
        for made in trainer.run():
            monitor.advance("merge", made - reported)
            reported = made
            if time.monotonic() - saved_at >= self.checkpoint_seconds:
                checkpoint.save(*trainer.snapshot(), table_facts)
                saved_at = time.monotonic()
        return trainer.vocabulary(), facts | table_facts | {"stop_reason": trainer.stop_reason}


def _release_memory() -> None:
    """Give what the stage before has freed back to the system, before the next takes its own."""
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)
