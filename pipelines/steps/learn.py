"""Run the merge loop, with checkpoints."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from bpe.formats import ours, readers, tiktoken
from bpe.formats.manifest import Facts
from bpe.model.vocabulary import Vocabulary
from bpe.training.trainer import MergeRules, Trainer
from bpe.words.table import WordTable
from pipelines import memory
from pipelines.steps.chain import Run, Step
from pipelines.steps.messages import Trained
from pipelines.steps.sample import Sample
from pipelines.work import keys
from pipelines.work.checkpoint import Checkpoint
from pipelines.work.pickling import Packed

_USUAL_TOKEN = 64  # bytes; on average, tokens of real text have under 10
_LONG_TOKENS = (
    "the tokens are growing very long, so the model's files may take hundreds of MB. The text repeats some long word, "
    "which --tie-break bytes learns a byte at a time; set a limit, such as --max-token-bytes 64"
)


@dataclass(frozen=True)
class Learn(Step[Sample, Trained]):
    start: Packed[Vocabulary]  # the bytes and added tokens, or a base model
    checkpoint_seconds: float

    needs_memory = True

    def __call__(self, messages: Iterable[Sample], run: Run) -> Iterator[Trained]:
        (sample,) = messages
        draft, settings = sample.draft, sample.draft.manifest.settings
        vocabulary, stop_reason, facts = self._merge(sample, run)
        run.progress.advance("publish", 0)
        base_size = settings.base.vocab_size if settings.base else None
        vocabulary = vocabulary.with_last_in_place(base_size or 0)
        files = ours.model_files(vocabulary, base_size)
        facts = facts.warned(*readers.of_rules(vocabulary.rules), *readers.of_files(vocabulary, files))
        facts = facts.warned(*_byte_warnings(self.start.value, vocabulary))
        manifest = ours.described(draft.manifest.but(statistics=facts), vocabulary, stop_reason)
        unchecked = (draft if facts.merges_resumed else draft.with_parts_checked()).unchecked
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
            start = start.with_bytes(table.get("new_bytes", ()))
            trainer, resumed = Trainer(start, rules, layouts, merges), len(merges)
        else:
            _release_memory()
            tables = sample.load(run)
            table = {"table_words": sum(map(len, tables)), "table_bytes": sum(t.words.size for t in tables)}
            if new_bytes := _needed_bytes(start, tables)[: rules.vocab_size - len(start)]:
                start, table = start.with_bytes(new_bytes), table | {"new_bytes": new_bytes}
            trainer = Trainer.start(start, rules, tables, run.cores)
        _release_memory()

        run.progress.expect("merge", rules.vocab_size - len(start))
        facts, reported, saved_at = draft.manifest.statistics, 0, time.monotonic()
        usual_bytes = sum(map(len, start.tokens)) + 2**20
        for made in trainer.run():
            run.progress.advance("merge", made - reported)
            reported = made
            if trainer.token_bytes > usual_bytes + _USUAL_TOKEN * made and _LONG_TOKENS not in facts.warnings:
                facts = facts.warned(_LONG_TOKENS)
                run.progress.note(_LONG_TOKENS)
            if time.monotonic() - saved_at >= self.checkpoint_seconds:
                checkpoint.save(*trainer.snapshot(), table)
                saved_at = time.monotonic()
        table.pop("new_bytes", None)
        return trainer.vocabulary(), trainer.stop_reason, facts.but(merges_resumed=resumed, **table)


def _needed_bytes(start: Vocabulary, tables: list[WordTable]) -> list[int]:
    """Those that the words have, and a base model lacks."""
    if not start.lacking_bytes:
        return []
    is_lacking, texts = np.array(start.byte_ids) < 0, (table.words.joined() for table in tables)
    return sorted({byte for text in texts for byte in np.unique(text[is_lacking[text]]).tolist()})


def _byte_warnings(start: Vocabulary, trained: Vocabulary) -> Iterator[str]:
    if gained := start.lacking_bytes.translate(None, trained.lacking_bytes):
        yield f"the text has bytes that the base model lacks ({gained.hex(' ')}), so each has become a token"
    if lacking := trained.lacking_bytes.translate(None, tiktoken.NEVER_IN_TEXT):
        yield f"like its base, the model has no token for some bytes ({lacking.hex(' ')}), which Hugging Face drops"


def _release_memory() -> None:
    """Give what the stage before has freed back to the system, before the next takes its own."""
    pa.default_memory_pool().release_unused()
    memory.release()
