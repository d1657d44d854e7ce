"""How often each token is used on a text, and the figures that follow from that."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bpe.formats.loading import Model
from bpe.model.encoder import Encoder
from bpe.model.spelling import readable
from bpe.model.vocabulary import Merge, Vocabulary
from bpe.splitting.splitter import Splitter
from bpe.types import Json
from bpe.words.table import WordCounter, WordTable
from bpe.words.texts import Array, Texts

RENYI_ORDER = 2.5
RENYI_DEFINITION = (
    f"Rényi efficiency is the Rényi entropy of order {RENYI_ORDER} of the token frequencies p, "
    f"log(sum of p^{RENYI_ORDER}) / (1 - {RENYI_ORDER}), divided by the log of the vocabulary size; "
    "1 means that all tokens are used equally"
)
RARE_USES = 5
_MAX_WORDS = 2**21  # held at once


@dataclass(frozen=True)
class Usage:
    uses: Array  # by id
    words: int = 0
    bytes: int = 0

    def __add__(self, other: Usage) -> Usage:
        return Usage(self.uses + other.uses, self.words + other.words, self.bytes + other.bytes)

    @property
    def tokens(self) -> int:
        return int(self.uses.sum())


class Meter:
    """Measures a vocabulary's usage. Each distinct word is encoded once."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary

    @functools.cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self._vocabulary)

    def of_words(self, table: WordTable) -> Usage:
        encoded, uses = self._encoder.encode(table.words), np.zeros(len(self._vocabulary), np.int64)
        np.add.at(uses, encoded.data, np.repeat(table.counts, encoded.lengths))
        return Usage(uses, int(table.counts.sum()))

    def beside_words(self, special_counts: Sequence[int], text_bytes: int) -> Usage:
        """What a text's words do not tell: its special tokens and its size."""
        uses = np.zeros(len(self._vocabulary), np.int64)
        uses[list(self._vocabulary.special_ids.values())[: len(special_counts)]] = special_counts
        return Usage(uses, 0, text_bytes)

    def of_documents(self, batches: Iterable[Texts]) -> Usage:
        splitter, counter = Splitter(self._vocabulary.rules), WordCounter()
        usage = self.beside_words([], 0)
        for documents in batches:
            split = splitter.split(documents)
            counter.add(split.words)
            usage += self.beside_words(split.special_counts(len(splitter.specials.tokens)), documents.size)
            if len(counter) > _MAX_WORDS:
                usage += self.of_words(counter.drain())
        return usage + self.of_words(counter.drain())


class Measured(NamedTuple):
    """A model with its usage on each source."""

    model: Model
    usages: dict[str, Usage]

    def total_uses(self) -> Array:
        return np.sum([usage.uses for usage in self.usages.values()], axis=0)


def figures(vocabulary: Vocabulary, usage: Usage) -> Json:
    tokens = max(usage.tokens, 1)
    collision = float(np.sum((usage.uses / tokens) ** RENYI_ORDER)) or 1.0
    return {
        "bytes": usage.bytes,
        "words": usage.words,
        "tokens": usage.tokens,
        "bytes_per_token": usage.bytes / tokens,
        "tokens_per_word": usage.tokens / max(usage.words, 1),
        "vocabulary_used": int(np.count_nonzero(usage.uses)) / len(vocabulary),
        "single_byte_share": int(usage.uses[vocabulary.byte_ids].sum()) / tokens,
        "renyi_efficiency": abs(math.log(collision) / (1 - RENYI_ORDER)) / math.log(len(vocabulary)),
    }


def _first_merges(vocabulary: Vocabulary) -> list[Merge]:
    """One merge for each merged token. A model converted from tiktoken's ranks has several."""
    first: dict[int, Merge] = {}
    for merge in vocabulary.merges:
        first.setdefault(merge.token, merge)
    return list(first.values())


def unmerged_size(vocabulary: Vocabulary) -> int:
    """The tokens that no merge makes: where the size curve starts."""
    return len(vocabulary) - len(_first_merges(vocabulary))


def times_made(vocabulary: Vocabulary, uses: Array) -> Array:
    """How often each token was formed: as itself, or on the way to a longer one."""
    made = uses.tolist()
    for merge in reversed(_first_merges(vocabulary)):
        made[merge.left] += made[merge.token]
        made[merge.right] += made[merge.token]
    return np.array(made, np.int64)


def tokens_by_merges(vocabulary: Vocabulary, usage: Usage) -> Array:
    """The tokens that the text takes after 0, 1, 2... merges. Undoing one adds a token each time it was made."""
    made = times_made(vocabulary, usage.uses)[[merge.token for merge in _first_merges(vocabulary)]]
    return usage.tokens + np.append(np.cumsum(made[::-1])[::-1], 0)


def size_curve(vocabulary: Vocabulary, usages: dict[str, Usage]) -> Json:
    """Each source's tokens at round sizes, and at the smallest and the largest."""
    low, high = unmerged_size(vocabulary), len(vocabulary)
    round_sizes = (int(step * 2**power) for power in range(-1, 16) for step in (1000, 1500))
    sizes = sorted({low, high, *(size for size in round_sizes if low < size < high)})
    merges = np.array(sizes) - low
    return {
        "sizes": sizes,
        "tokens": {name: tokens_by_merges(vocabulary, u)[merges].tolist() for name, u in usages.items()},
    }


def training_replacements(vocabulary: Vocabulary) -> list[float]:
    """About how many tokens each merge saved.

    That is its count, unless it joins a token to itself: `aaa` holds (a, a) twice and merges once. The
    pairs that did not merge come back in later counts, as (aa, aa) and as (...aa, a...).
    """
    tokens, merges = vocabulary.tokens, vocabulary.merges
    halves = {merge.token: merge.left for merge in merges if merge.left == merge.right}
    doubled, starts = set(halves.values()), {merge.token: merge.left for merge in merges}
    overlaps: Counter[int] = Counter()
    for left, right, _, count in merges:
        if left == right and left in halves:
            overlaps[halves[left]] += count or 0
            continue
        while right not in doubled and right in starts:
            right = starts[right]
        if tokens[left].endswith(2 * tokens[right]):
            overlaps[right] += count or 0
    counts = [merge.frequency or 0 for merge in merges]
    return [
        max(count - overlaps[merge.left], count / 2) if merge.left == merge.right else count
        for merge, count in zip(merges, counts, strict=True)
    ]


def undertrained(vocabulary: Vocabulary, usage: Usage) -> dict[str, list[Json]]:
    """The merged tokens that a model would seldom see, in three classes that do not overlap."""
    made = times_made(vocabulary, usage.uses)
    classes: dict[str, list[Json]] = {"stepping_stones": [], "rare": [], "unused": []}
    for token, (kind, uses, formed) in enumerate(
        zip(vocabulary.kinds, usage.uses.tolist(), made.tolist(), strict=True)
    ):
        if kind == "merge" and uses < RARE_USES:
            name = "stepping_stones" if formed > 100 * uses else "rare" if uses else "unused"
            classes[name].append(
                {"id": token, "text": readable(vocabulary.tokens[token]), "uses": uses, "formed": formed}
            )
    return classes


def judge(vocabulary: Vocabulary, usages: dict[str, Usage]) -> Json:
    """Everything that `bpe evaluate` says of one model, from its usage on each source."""
    total = sum(usages.values(), Usage(np.zeros(len(vocabulary), np.int64)))
    sources = {name: figures(vocabulary, usage) for name, usage in usages.items()}
    ranked = sorted((source["bytes_per_token"], name) for name, source in sources.items())
    return {
        "vocab_size": len(vocabulary),
        "sources": sources,
        "total": figures(vocabulary, total),
        "gap": {"best": ranked[-1][1], "worst": ranked[0][1], "ratio": ranked[-1][0] / ranked[0][0]},
        "size_curve": size_curve(vocabulary, usages),
        "undertrained": undertrained(vocabulary, total),
    }
