"""What passes between the steps of counting and training."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from bpe.errors import BpeError
from bpe.formats.folder import COUNTS
from bpe.formats.manifest import Manifest
from bpe.model.vocabulary import Vocabulary
from bpe.splitting.pre_tokenizers import PreTokenizer
from bpe.training.trainer import with_merges
from bpe.words.mix import Mix
from bpe.words.texts import Array
from pipelines.corpus.reading import Statistics
from pipelines.work.count_files import CountFile
from pipelines.work.files import WorkFile
from pipelines.work.folder import WorkFolder
from pipelines.work.sums import Held


class SourceTotals(NamedTuple):
    words: int = 0  # distinct
    word_bytes: int = 0
    text_bytes: int = 0  # each word's length times its count
    fingerprint: int = 0  # of the words and counts, in whatever order

    def plus(self, other: SourceTotals) -> SourceTotals:
        *sums, fingerprint = (mine + theirs for mine, theirs in zip(self, other, strict=True))
        return SourceTotals(sums[0], sums[1], sums[2], fingerprint % 2**64)


class Part(NamedTuple):
    """One hash partition, fully summed."""

    position: float  # where its hashes begin, from 0 to 1
    name: str  # in the work folder
    sha256: str
    groups: list[tuple[str, SourceTotals]]

    def file(self, work: WorkFolder) -> WorkFile:
        return WorkFile(work.root / self.name, self.sha256)


@dataclass
class Tally:
    """What some shards held. Their words are in count files at first, and in parts once they are summed."""

    # Number -> the key of its stored counts, if any are used. Those that come with a stored sum have negative numbers.
    shards: dict[int, str] = field(default_factory=dict)
    reused: int = 0
    bytes_read: int = 0
    statistics: dict[str, Statistics] = field(default_factory=dict)  # by source
    files: list[CountFile] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    open_tasks: int = 0  # summing tasks that were planned, less those that were done
    held: list[Held] = field(default_factory=list)  # these two, if the sum is to be stored
    kept: list[CountFile] = field(default_factory=list)
    learned: Learned | None = None  # in a tally of phrases: what the words have given
    phrase_shards: list[str] = field(default_factory=list)  # in a tally of words: the keys of the phrases' counts

    @property
    def keys(self) -> list[str]:
        """Those of all the stored counts that were used."""
        return sorted({*self.shards.values(), *self.phrase_shards} - {""})

    @property
    def counted(self) -> int:
        return sum(map(bool, self.shards.values())) - self.reused

    @classmethod
    def sum(cls, tallies: Iterable[Tally]) -> Tally:
        total = cls()
        for tally in tallies:
            if not total.shards.keys().isdisjoint(tally.shards):
                raise BpeError("the runner delivered a shard twice")
            total.shards |= tally.shards
            total.reused += tally.reused
            total.bytes_read += tally.bytes_read
            total.files += tally.files
            total.parts += tally.parts
            total.held += tally.held
            total.kept += tally.kept
            total.learned = total.learned or tally.learned
            total.open_tasks += tally.open_tasks
            for source, statistics in tally.statistics.items():
                total.statistics.setdefault(source, Statistics()).add(statistics)
        total.parts.sort()
        return total

    def by_part(self) -> dict[str, Statistics]:
        """With each group as a source of its own."""
        return {name: part for source, seen in self.statistics.items() for name, part in seen.by_group(source).items()}

    def totals(self) -> dict[str, SourceTotals]:
        totals = dict.fromkeys(sorted(self.by_part()), SourceTotals())
        for part in self.parts:
            for source, group in part.groups:
                totals[source] = totals.get(source, SourceTotals()).plus(group)
        return totals


@dataclass(frozen=True)
class Draft:
    """An output in the making."""

    tally: Tally
    mix: Mix
    manifest: Manifest
    copies: dict[str, WorkFile]
    unchecked: list[str]  # those of the copies that nothing has read since they were written
    files: dict[str, bytes]

    @property
    def stored_keys(self) -> list[str]:
        """The keys of all the stored shard counts that this output was made from."""
        return self.tally.keys

    def table_files(self, work: WorkFolder) -> list[WorkFile]:
        """Return the word table's files, as they lie in the work folder."""
        return [part.file(work) for part in self.tally.parts]

    def with_table_checked(self) -> Draft:
        return replace(self, unchecked=[name for name in self.unchecked if not name.startswith(f"{COUNTS}/")])


class Stage(NamedTuple):
    """What one merge loop has added to a vocabulary."""

    new_letters: list[int]
    merges: Array
    phrase_steps: tuple[PreTokenizer, ...] = ()  # if they are superwords


class Learned(NamedTuple):
    """Far smaller than the vocabulary, and so fit to cross shuffles."""

    draft: Draft
    stages: list[Stage]
    stop_reason: str

    def vocabulary(self, start: Vocabulary) -> Vocabulary:
        for new_letters, merges, phrase_steps in self.stages:
            start = start.with_letters(new_letters)
            start = with_merges(start.for_phrases(phrase_steps) if phrase_steps and len(merges) else start, merges)
        return start


@dataclass(frozen=True)
class Trained(Draft):
    vocabulary: Vocabulary
