"""Find the documents that two tokenizers encode differently, and the tokens that are responsible."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bpe.judging.diff import TokenIdentity, token_identities
from bpe.judging.usage import Usage
from bpe.model.spelling import readable
from bpe.model.vocabulary import Vocabulary
from bpe.splitting.rules import SplitRules
from bpe.splitting.splitter import Splitter
from bpe.types import Json
from bpe.words.texts import Array, Texts

LISTED_TOKENS = 20  # how many of the responsible tokens are reported for each source


class CommonBreaks(Splitter):
    """A splitter for reading text that two tokenizers will encode. It cuts a document only where both allow it."""

    def __init__(self, rules: SplitRules, other_rules: SplitRules) -> None:
        super().__init__(rules)
        self._other = Splitter(other_rules)
        self.margin = max(self.margin, self._other.margin)

    @property
    def can_break(self) -> bool:
        return super().can_break and self._other.can_break

    def find_break(self, data: bytes | bytearray, start: int, stop: int) -> int | None:
        while (own := super().find_break(data, start, stop)) is not None:
            other = self._other.find_break(data, own, stop)
            if other is None or other == own:
                return other
            start = other
        return None


@dataclass(frozen=True)
class Changes:
    """How the documents of some text differ between two tokenizers."""

    documents: int
    changed: int
    causes: Usage  # the number of documents that use each added or removed token, by its number in a `TokenMatch`

    def __add__(self, other: Changes) -> Changes:
        return Changes(self.documents + other.documents, self.changed + other.changed, self.causes + other.causes)


class TokenMatch:
    """Numbers the tokens of two vocabularies together, so that a token has one number whatever its ids are.

    A token of the old vocabulary has its old id as its number. An added token has its new id plus the old size.
    """

    def __init__(self, old: Vocabulary, new: Vocabulary) -> None:
        self._texts = (*old.tokens, *new.tokens)
        self._old_size = len(old)
        self.size = len(self._texts)
        numbers: dict[TokenIdentity, int] = {}
        identities = (*token_identities(old), *token_identities(new))
        found = np.array([numbers.setdefault(identity, place) for place, identity in enumerate(identities)], np.int32)
        self.old_numbers = found[: len(old)]
        self.new_numbers = found[len(old) :]
        self.is_shared = np.zeros(self.size, bool)
        self.is_shared[np.intersect1d(self.old_numbers, self.new_numbers)] = True

    def describe(self, changes: Changes) -> Json:
        """Return the changes as JSON, with the added and removed tokens that occur in the most documents."""
        causes = changes.causes
        most = np.lexsort((causes.ids, -causes.counts))[:LISTED_TOKENS]
        tokens = [self._describe_token(int(causes.ids[place]), int(causes.counts[place])) for place in most]
        return {"documents": changes.documents, "changed": changes.changed, "tokens": tokens}

    def _describe_token(self, number: int, documents: int) -> Json:
        is_added = number >= self._old_size
        return {
            "text": readable(self._texts[number]),
            "id": number - self._old_size if is_added else number,
            "change": "added" if is_added else "removed",
            "documents": documents,
        }


class ChangeCounter:
    """Compares the two encodings of a text's documents, which arrive in batches and in order."""

    def __init__(self, match: TokenMatch) -> None:
        self._match = match
        self.changes = Changes(0, 0, Usage.of(np.zeros(match.size, np.int64)))
        # What has been counted for the last document, which may continue in the next batch.
        self._last_has_changed = False
        self._last_causes: Array = np.empty(0, np.int64)

    def add(self, old_ids: Texts, new_ids: Texts, opens: bool) -> None:
        """Count a batch of documents by their ids. `opens` is false if the first continues the previous batch."""
        old = _renumbered(old_ids, self._match.old_numbers)
        new = _renumbered(new_ids, self._match.new_numbers)
        has_changed = _differ(old, new)
        changed = int(has_changed.sum())
        documents, tokens = self._unshared([old, new])
        uses = np.bincount(tokens, minlength=self._match.size)
        last_causes = tokens[documents == len(old) - 1]
        if not opens:
            changed -= int(self._last_has_changed and has_changed[0])
            uses[np.intersect1d(tokens[documents == 0], self._last_causes)] -= 1
            has_changed[0] |= self._last_has_changed
            if len(old) == 1:
                last_causes = np.union1d(last_causes, self._last_causes)
        self._last_has_changed = bool(has_changed[-1])
        self._last_causes = last_causes
        self.changes += Changes(len(old) if opens else len(old) - 1, changed, Usage.of(uses))

    def _unshared(self, encodings: Sequence[Texts]) -> tuple[Array, Array]:
        """Return the distinct pairs of a document and a token in it that only one vocabulary has, as two arrays."""
        pairs = []
        for numbers in encodings:
            places = np.flatnonzero(~self._match.is_shared[numbers.data])
            documents = numbers.offsets.searchsorted(places, "right") - 1
            pairs.append(documents * self._match.size + numbers.data[places])
        return np.divmod(np.unique(np.concatenate(pairs)), self._match.size)


def _renumbered(ids: Texts, numbers: Array) -> Texts:
    return Texts(numbers[ids.joined()], ids.offsets - ids.offsets[0])


def _differ(old: Texts, new: Texts) -> Array:
    """Return whether each document's two sequences of numbers differ."""
    is_as_long = old.lengths == new.lengths
    unequal = old.data[np.repeat(is_as_long, old.lengths)] != new.data[np.repeat(is_as_long, new.lengths)]
    ends = np.cumsum(np.where(is_as_long, old.lengths, 0))
    differs: Array = ~is_as_long
    differs[ends.searchsorted(np.flatnonzero(unequal), "right")] = True
    return differs
