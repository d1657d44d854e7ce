"""The steps between the two merge loops of a job with superwords: count a sample of the corpus's phrases."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from bpe.formats.manifest import JobStatistics
from bpe.splitting.phrases import SAMPLE_VERSION, Passages
from bpe.splitting.rules import SplitRules
from bpe.splitting.splitter import Splitter
from bpe.words.texts import Texts
from pipelines.corpus.groups import group_of
from pipelines.corpus.plan import Shard
from pipelines.corpus.reading import Statistics
from pipelines.corpus.source import Source
from pipelines.steps.chain import Run, Step
from pipelines.steps.count import CountWords
from pipelines.steps.counting import CountWriter
from pipelines.steps.messages import Draft, Learned, Tally
from pipelines.steps.mix import groups_of
from pipelines.steps.tickets import Ticket, read_plan
from pipelines.work import keys
from pipelines.work.files import WorkFile
from pipelines.work.folder import PHRASE_PLAN


def one_in(draft: Draft) -> dict[str, int]:
    """For each source, of how many passages one is kept. Powers of two, so that most nights can reuse their counts.

    A kept passage then weighs about the same in all sources; with parity, each source gets an even share of the sample.
    """
    settings = draft.manifest.settings
    factors = draft.mix.factors
    sizes = {name: source.bytes for name, source in draft.manifest.statistics.sources.items()}
    if not settings.phrase_sample:
        return dict.fromkeys(sizes, 1)
    if settings.balance == "parity":
        excess = {name: Fraction(size * len(sizes)) for name, size in sizes.items()}
    else:
        weighted = sum(sizes[name] * factor for name, factor in factors.items())
        excess = {name: Fraction(weighted, factors.get(name, weighted)) for name in sizes}
    return {name: 1 << max(math.ceil(x / settings.phrase_sample) - 1, 0).bit_length() for name, x in excess.items()}


class _Task(NamedTuple):
    ticket: Ticket
    one_in: Mapping[str, int]  # by group; under the empty string for a source that has none


@dataclass(frozen=True)
class DealShards(Step[Learned, _Task | Tally]):
    """What was learned from words travels beside the shards, in a tally of its own."""

    sources: Sequence[Source]
    plan: str  # the checksum of the file of shards that the launcher left

    spreads = True

    def __call__(self, messages: Iterable[Learned], run: Run) -> Iterator[_Task | Tally]:
        (learned,) = messages
        rates = one_in(learned.draft)
        plan = read_plan(WorkFile(run.work.file(PHRASE_PLAN), self.plan))
        run.progress.expect("count", sum(max(piece.size, 0) for _, shard in plan for piece in shard.pieces))
        by_source = [
            {group: rates[source.group_source_name(group)] for group in groups_of(source.name, learned.draft.manifest)}
            for source in self.sources
        ]
        yield from (_Task(ticket, by_source[shard.source]) for ticket, shard in plan)
        yield Tally(learned=learned)


@dataclass(frozen=True)
class _CountSample(CountWords):
    one_in: Mapping[str, int] = field(default_factory=dict)

    def key(self, pieces: Sequence[keys.PieceId]) -> str:
        rates = self.one_in.get("") or sorted(self.one_in.items())
        return keys.digest_of(super().key(pieces), "sample", SAMPLE_VERSION, rates)

    def splitter(self, shared: bool) -> Splitter:
        return Passages(self.rules, shared=shared)

    def add(self, writer: CountWriter, documents: Texts, splitter: Splitter, added: Statistics, where: object) -> None:
        assert isinstance(splitter, Passages)
        for passages, weight in splitter.sample(documents, self.one_in[group_of(documents)]):
            writer.add_weighted(passages, splitter, weight, where)


@dataclass(frozen=True)
class CountPhrases(Step[_Task | Tally, Tally]):
    sources: Sequence[Source]
    rules: SplitRules
    fair_share: int

    label = "Count"
    shuffled = True

    def __call__(self, messages: Iterable[_Task | Tally], run: Run) -> Iterator[Tally]:
        for message in messages:
            yield from [message] if isinstance(message, Tally) else self._step(message.one_in)([message.ticket], run)

    def _step(self, one_in: Mapping[str, int]) -> CountWords:
        if max(one_in.values()) == 1:
            return CountWords(self.sources, self.rules, self.fair_share)
        return _CountSample(self.sources, self.rules, self.fair_share, one_in=one_in)


class MixPhrases(Step[Tally, Draft]):
    """A draft for the table of phrases, which is not published. The sources weigh as they did for words."""

    def __call__(self, messages: Iterable[Tally], run: Run) -> Iterator[Draft]:
        (tally,) = messages
        assert tally.learned
        words = tally.learned.draft
        totals = tally.totals().values()
        facts = JobStatistics(
            bytes_read=tally.bytes_read,
            shards_counted=tally.counted,
            shards_reused=tally.reused,
            table_words=sum(source.words for source in totals),
            table_bytes=sum(source.word_bytes for source in totals),
            warnings=[],
        )
        yield Draft(tally, words.mix, words.manifest.but(statistics=facts.but(one_in=one_in(words))), {}, [], {})


def whole_shards(shards: Iterable[Shard]) -> list[Shard]:
    """A plan for words, less what it says of their stored counts. A shard that stays the same finds its phrases."""
    return [Shard(shard.source, shard.pieces) for shard in shards]
