"""Run the merge loop, with checkpoints."""

import ctypes
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from bpe.formats import ours, tiktoken
from bpe.formats.manifest import Facts
from bpe.model.vocabulary import Vocabulary
from bpe.training.trainer import MergeRules, Trainer
from pipelines.steps.chain import Run, Step
from pipelines.steps.messages import Trained
from pipelines.steps.sample import Sample
from pipelines.work import keys
from pipelines.work.checkpoint import Checkpoint
from pipelines.work.pickling import Packed


@dataclass(frozen=True)
class Learn(Step[Sample, Trained]):
    start: Packed[Vocabulary]  # the bytes and special tokens, or a base model
    checkpoint_seconds: float

    needs_memory = True

    def __call__(self, messages: Iterable[Sample], run: Run) -> Iterator[Trained]:
        (sample,) = messages
        draft, settings = sample.draft, sample.draft.manifest.settings
        vocabulary, stop_reason, facts = self._merge(sample, run)
        run.progress.advance("publish", 0)
        files = ours.model_files(vocabulary, settings.base.vocab_size if settings.base else None)
        facts = facts.warned(*tiktoken.warnings(vocabulary, files))
        manifest = ours.described(draft.manifest.but(statistics=facts), vocabulary, stop_reason)
        loaded = set() if facts.merges_resumed else {part.file(run.work) for part in draft.tally.parts}
        unchecked = [file for file in draft.unchecked if file not in loaded]
        yield Trained(draft.tally, draft.mix, manifest, draft.copies, unchecked, files, vocabulary)

    def _merge(self, sample: Sample, run: Run) -> tuple[Vocabulary, str, Facts]:
        draft, start, settings = sample.draft, self.start.value, sample.draft.manifest.settings
        rules = MergeRules(
            settings.vocab_size, settings.min_frequency, settings.max_token_bytes, settings.tie_break, draft.mix.unit
        )
        key = keys.checkpoint_key(draft.tally.totals(), draft.mix, sample.threshold, settings, start)
        checkpoint, resumed = Checkpoint(run.work.checkpoint(key)), 0
        if saved := checkpoint.load():
            layouts, merges, table = saved
            trainer, resumed = Trainer(start, rules, layouts, merges), len(merges)
        else:
            _release_memory()
            tables = sample.load(run)
            table = {"table_words": sum(map(len, tables)), "table_bytes": sum(t.words.size for t in tables)}
            trainer = Trainer.start(start, rules, tables, run.cores)
        _release_memory()

        run.progress.expect("merge", rules.vocab_size - len(start))
        reported, saved_at = 0, time.monotonic()
        for made in trainer.run():
            run.progress.advance("merge", made - reported)
            reported = made
            if time.monotonic() - saved_at >= self.checkpoint_seconds:
                checkpoint.save(*trainer.snapshot(), table)
                saved_at = time.monotonic()
        return trainer.vocabulary(), trainer.stop_reason, draft.manifest.statistics.but(merges_resumed=resumed, **table)


def _release_memory() -> None:
    """Give what the stage before has freed back to the system, before the next takes its own."""
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)
