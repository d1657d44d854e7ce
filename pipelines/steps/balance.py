"""Which words choose each merge: those of all sources together, or of the one that is served worst."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from typing import TypeVar

import numpy as np

from bpe.errors import InputError
from bpe.formats.manifest import Manifest
from bpe.model.vocabulary import Vocabulary
from bpe.splitting.rules import SplitRules
from bpe.splitting.splitter import Splitter
from bpe.training.lane import Layout
from bpe.training.parity import Parity, ParityTrainer
from bpe.training.trainer import MergeRules, Trainer
from bpe.types import Json
from bpe.words.table import WordCounter, WordTable
from bpe.words.texts import Array
from pipelines.corpus.groups import group_of
from pipelines.corpus.reader import read_files
from pipelines.corpus.source import Listing, group_source_name
from pipelines.steps.mix import groups_of
from pipelines.steps.sample import ALL, Groups

T = TypeVar("T")


class Balance:
    """Plain training."""

    keeps_sources_apart = False

    def after(self, merges: int) -> Balance:
        """For a second merge loop, when the first has made so many."""
        return self

    def ready(self, rules: SplitRules, manifest: Manifest) -> Balance:
        """With the groups that the word table has, and any text of its own read and split by these rules."""
        return self

    @property
    def key(self) -> object:
        """Stands for it in a checkpoint's key, once it is ready."""
        return None

    def begin(self, start: Vocabulary, rules: MergeRules, groups: Groups, threads: int) -> Trainer:
        """The tables are taken out of `groups`, to free their memory."""
        return Trainer.start(start, rules, groups.pop(ALL, []), threads)

    def resume(
        self, start: Vocabulary, rules: MergeRules, layouts: list[Layout], merges: Array, state: Json
    ) -> Trainer:
        return Trainer(start, rules, layouts, merges)


@dataclass(frozen=True)
class ByParity(Balance):
    sources: Sequence[str]
    how: Parity
    parallel: Sequence[Listing]  # for each source, unless they have ratios. The coordinator reads it
    ratios: Sequence[float | Mapping[str, float]]  # for each source, or each of its groups
    counted: Sequence[WordTable] = ()

    keeps_sources_apart = True

    def after(self, merges: int) -> Balance:
        return replace(self, how=replace(self.how, global_merges=max(self.how.global_merges - merges, 0)))

    def ready(self, rules: SplitRules, manifest: Manifest) -> Balance:
        splitter = Splitter(rules)
        names = []
        ratios = []
        counted = []
        for number, source in enumerate(self.sources):
            groups = groups_of(source, manifest)
            names += [group_source_name(source, group) for group in groups]
            if self.parallel:
                counted += _each(groups, _words_of(self.parallel[number], splitter), source, "parallel text")
            else:
                ratio = self.ratios[number]
                ratios += _each(
                    groups, ratio if isinstance(ratio, Mapping) else dict.fromkeys(groups, ratio), source, "ratio"
                )
        return replace(self, sources=names, how=replace(self.how, ratios=tuple(ratios)), counted=counted)

    @property
    def key(self) -> object:
        fingerprints = [int(table.hashes() @ table.counts.view(np.uint64)) for table in self.counted]
        return list(self.sources), astuple(self.how), fingerprints

    def begin(self, start: Vocabulary, rules: MergeRules, groups: Groups, threads: int) -> Trainer:
        if unknown := groups.keys() - set(self.sources):
            raise InputError(f"--balance parity needs parallel text or a ratio for the table's source {min(unknown)!r}")
        texts = [groups.pop(name, []) for name in self.sources] + [[table] for table in self.counted]
        return ParityTrainer.of_sources(start, rules, self.how, texts, threads)

    def resume(
        self, start: Vocabulary, rules: MergeRules, layouts: list[Layout], merges: Array, state: Json
    ) -> Trainer:
        return ParityTrainer(start, rules, layouts, merges, self.how, state)


def _each(groups: Sequence[str], given: Mapping[str, T], source: str, what: str) -> list[T]:
    if lacking := [group_source_name(source, group) for group in groups if group not in given]:
        raise InputError(f"--balance parity finds no {what} for {', '.join(map(repr, lacking[:10]))}")
    return [given[group] for group in groups]


def _words_of(listing: Listing, splitter: Splitter) -> dict[str, WordTable]:
    """By group."""
    counters: dict[str, WordCounter] = defaultdict(WordCounter)
    for documents in read_files(listing.source, listing.files, splitter):
        counters[group_of(documents)].add(splitter.split(documents).words)
    if not any(map(len, counters.values())):
        raise InputError(f"the parallel files of the source {listing.source.name!r} have no text")
    return {group: counter.drain() for group, counter in counters.items() if len(counter)}
