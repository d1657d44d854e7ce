"""Run the merge loop, with checkpoints."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass, replace

import numpy as np
import pyarrow as pa

from bpe.formats.manifest import JobStatistics, Settings
from bpe.model.alphabet import Alphabet
from bpe.model.vocabulary import Vocabulary
from bpe.splitting.pre_tokenizers import PreTokenizer
from bpe.training.letters import new_letters
from bpe.training.limits import Limits
from bpe.training.trainer import MergeRules, Trainer
from bpe.types import Json
from pipelines import memory
from pipelines.steps.balance import Balance
from pipelines.steps.chain import Run, Step
from pipelines.steps.messages import Learned, Stage
from pipelines.steps.sample import Sample
from pipelines.work import keys
from pipelines.work.checkpoint import Checkpoint
from pipelines.work.pickling import Packed

_LETTERS = "new_bytes"  # their key in a checkpoint
_USUAL_TOKEN = 64  # bytes; on average, tokens of real text have under 10
_LONG_TOKENS = (
    "the tokens are growing very long, so the model's files may take hundreds of MB. The text repeats some long word, "
    "which --tie-break bytes learns a byte at a time; set a limit, such as --max-token-bytes 64"
)


def _rules(settings: Settings, size: int, unit: int, max_words: int | None = None) -> MergeRules:
    longest = settings.max_piece_length if settings.rules.spacing else None
    limits = Limits(tuple(settings.ban), settings.whole_characters, max_words, longest, Alphabet.of(settings.rules))
    return MergeRules(size, settings.min_frequency, settings.max_token_bytes, settings.tie_break, unit, limits)


@dataclass(frozen=True)
class Learn(Step[Sample, Learned]):
    """Learns all tokens but the superwords."""

    start: Packed[Vocabulary]  # the bytes and added tokens, or a base model
    balance: Balance
    checkpoint_seconds: float

    needs_memory = True

    def __call__(self, messages: Iterable[Sample], run: Run) -> Iterator[Learned]:
        (sample,) = messages
        draft = sample.draft
        start = self.start.value
        settings = sample.draft.manifest.settings
        rules = _rules(settings, settings.vocab_size - settings.superwords, draft.mix.unit)
        if settings.superwords and rules.vocab_size == len(start):
            yield Learned(draft, [], "vocab_size")
            return
        loop = _Loop(sample, start, rules, self.balance, run)
        stage, stop_reason, facts = loop.finish(self.checkpoint_seconds, keep=bool(settings.superwords))
        draft = replace(draft, manifest=draft.manifest.but(statistics=facts))
        yield Learned(draft if facts.merges_resumed else draft.with_table_checked(), [stage], stop_reason)


@dataclass(frozen=True)
class LearnSuperwords(Learn):
    steps_of_phrases: tuple[PreTokenizer, ...] = ()

    def __call__(self, messages: Iterable[Sample], run: Run) -> Iterator[Learned]:
        (sample,) = messages
        words = sample.draft.tally.learned
        settings = sample.draft.manifest.settings
        assert words
        start = words.vocabulary(self.start.value).for_phrases(self.steps_of_phrases)
        rules = _rules(settings, len(start) + settings.superwords, sample.draft.mix.unit, settings.max_token_words)
        balance = self.balance.after(len(start.merges) - len(self.start.value.merges))
        stage, stop_reason, facts = _Loop(sample, start, rules, balance, run).finish(self.checkpoint_seconds)

        draft = words.draft
        before = words.draft.manifest.statistics
        phrases = facts.model_dump(exclude_unset=True, exclude={"warnings", "merges_resumed"})
        resumed = before.merges_resumed + facts.merges_resumed
        after = before.warned(*facts.warnings).but(
            merges_resumed=resumed, superwords=len(stage.merges), phrases=phrases
        )
        tally = replace(draft.tally, phrase_shards=list(sample.draft.tally.shards.values()))
        draft = replace(draft, tally=tally, manifest=draft.manifest.but(statistics=after))
        stages = [*words.stages, stage._replace(phrase_steps=self.steps_of_phrases)]
        yield Learned(draft, stages, words.stop_reason if stop_reason == "vocab_size" else stop_reason)


class _Loop:
    """One merge loop, from its table or its checkpoint."""

    def __init__(self, sample: Sample, start: Vocabulary, rules: MergeRules, balance: Balance, run: Run) -> None:
        self._sample = sample
        self._start = start
        self._rules = rules
        self._run = run
        self._balance = balance.ready(start.rules, (sample.draft.tally.learned or sample).draft.manifest)
        draft = sample.draft
        self._coverage = draft.manifest.settings.character_coverage
        of_characters = start.rules.spacing and (self._coverage, rules.limits.max_characters, astuple(start.alphabet))
        more = self._balance.key or of_characters
        key = keys.checkpoint_key(draft.tally.totals(), draft.mix, sample.key, rules, start, more)
        self._checkpoint = Checkpoint(run.work.checkpoint(key))
        self._facts = draft.manifest.statistics
        self._notes: Json = {}  # what a checkpoint holds beside the arrays

    def finish(self, checkpoint_seconds: float, keep: bool = False) -> tuple[Stage, str, JobStatistics]:
        """With `keep`, the result is left as a checkpoint, for a job that has more long work to do."""
        layouts, merges, self._notes = self._checkpoint.load() or ([], np.empty((0, 3), np.int64), {})
        resumed = len(merges)
        if "stop_reason" not in self._notes:
            if layouts:
                start = self._start.with_letters(self._notes.get(_LETTERS, ()))
                trainer = self._balance.resume(start, self._rules, layouts, merges, self._notes.get("state", {}))
            else:
                trainer = self._begin()
            del layouts
            self._merge(trainer, checkpoint_seconds)
            merges = trainer.merges()
            self._notes = self._notes | {"stop_reason": trainer.stop_reason}
            if keep:
                self._checkpoint.save([], merges, self._notes)
        notes = self._notes
        facts = self._facts.but(
            merges_resumed=resumed, table_words=notes["table_words"], table_bytes=notes["table_bytes"]
        )
        return Stage(notes.get(_LETTERS, []), merges), notes["stop_reason"], facts

    def _begin(self) -> Trainer:
        _release_memory()
        start = self._start
        groups = self._sample.load(self._run)
        tables = [table for group in groups.values() for table in group]
        self._notes = {"table_words": sum(map(len, tables)), "table_bytes": sum(t.words.size for t in tables)}
        if letters := new_letters(start, tables, self._rules.vocab_size, self._coverage):
            start = start.with_letters(letters)
            self._notes = self._notes | {_LETTERS: letters}
        del tables
        return self._balance.begin(start, self._rules, groups, self._run.cores)

    def _merge(self, trainer: Trainer, checkpoint_seconds: float) -> None:
        _release_memory()
        progress = self._run.progress
        start = self._start
        progress.expect("merge", self._rules.vocab_size - len(start) - len(self._notes.get(_LETTERS, ())))
        reported = 0
        saved_at = time.monotonic()
        usual_bytes = sum(map(len, start.tokens)) + 2**20
        for made in trainer.run():
            progress.advance("merge", made - reported)
            reported = made
            if trainer.token_bytes > usual_bytes + _USUAL_TOKEN * made and _LONG_TOKENS not in self._facts.warnings:
                self._facts = self._facts.warned(_LONG_TOKENS)
                progress.note(_LONG_TOKENS)
            if time.monotonic() - saved_at >= checkpoint_seconds:
                state = {"state": trainer.state} if trainer.state else {}
                self._checkpoint.save(*trainer.snapshot(), self._notes | state)
                saved_at = time.monotonic()


def _release_memory() -> None:
    """Give what the stage before has freed back to the system, before the next takes its own."""
    pa.default_memory_pool().release_unused()
    memory.release()
