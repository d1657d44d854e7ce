"""Words with their counts, and the hash table that sums them."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bpe.errors import InputError
from bpe.kernels import tally
from bpe.kernels.jit import frozen
from bpe.words.texts import Array, Texts

MAX_COUNT = 2**63 - 1
_ONCE = frozen(np.empty(0, np.int64))


def overflow(what: str) -> InputError:
    return InputError(f"{what} passes 2^63 - 1, the largest count; scale the counts or the weights down")


@dataclass(frozen=True)
class WordTable:
    words: Texts
    counts: Array  # int64, and positive

    @classmethod
    def joined(cls, tables: Sequence[WordTable]) -> WordTable:
        """The tables' rows one after another, with nothing summed."""
        if len(tables) == 1:
            return tables[0]
        data = np.concatenate([np.empty(0, np.uint8), *(table.words.joined() for table in tables)])
        offsets = np.concatenate([[0], *(table.words.lengths for table in tables)])
        counts = np.concatenate([np.empty(0, np.int64), *(table.counts for table in tables)])
        return cls(Texts(data, np.cumsum(offsets, out=offsets)), counts)

    def __len__(self) -> int:
        return len(self.counts)

    def slice(self, start: int, stop: int) -> WordTable:
        return WordTable(self.words.slice(start, stop), self.counts[start:stop])

    def take(self, rows: Array) -> WordTable:
        return WordTable(self.words.take(rows), self.counts[rows])

    def times(self, factor: int) -> WordTable:
        if factor == 1 or not len(self):
            return self
        if int(self.counts.max()) * factor > MAX_COUNT:
            raise overflow("a word's weighted count")
        return WordTable(self.words, self.counts * factor)

    def hashes(self) -> Array:
        """A 64-bit hash of each word, the same on every machine and in every release."""
        hashes = np.empty(len(self), np.uint64)
        tally.hash_words(self.words.data, self.words.offsets, hashes)
        return hashes

    def total(self, per_word: Array) -> int:
        """The exact sum of `per_word` times the counts."""
        if int(self.counts.max(initial=0)) * int(per_word.sum()) <= MAX_COUNT:
            return int(self.counts @ per_word)
        return sum(((self.counts >> shift & 0xFFFF) @ per_word).item() << shift for shift in range(0, 64, 16))


class WordCounter:
    """Sums words. For one thread."""

    def __init__(self, expected_words: int = 0) -> None:
        self.slots = _empty_slots(1 << (2 * max(expected_words, tally.BATCH + 1) - 1).bit_length())
        self.arena = np.empty(16 * len(self.slots), np.uint8)
        self.salt = np.uint64(secrets.randbits(64) | 1)
        self._keys, self._totals = np.empty(4 * tally.BATCH, np.uint64), np.zeros(3, np.int64)

    @classmethod
    def sum(cls, tables: Sequence[WordTable]) -> WordTable:
        """One row for each distinct word."""
        counter = cls(min(sum(map(len, tables)), 2 * max(map(len, tables), default=0) + 2**17))
        for table in tables:
            counter.add(table.words, table.counts)
        return counter.drain()

    def __len__(self) -> int:
        return int(self._totals[tally.WORDS])

    @property
    def long_word_bytes(self) -> int:
        return int(self._totals[tally.ARENA_USED])

    def add(self, words: Texts, counts: Array = _ONCE) -> None:
        """Count each word once, or as often as `counts` says."""
        offsets, counts = words.offsets, frozen(counts)
        while True:
            done = tally.add_words(
                self.slots, self.arena, self._totals, self.salt, self._keys, words.data, offsets, counts
            )
            if self._totals[tally.OVERFLOW]:
                raise overflow("a word's count")
            offsets, counts = offsets[done:], counts[done:]
            if len(offsets) == 1:
                return
            self._grow(int(offsets[: tally.BATCH + 1][-1] - offsets[0]))

    def _grow(self, more_text: int) -> None:
        if self.long_word_bytes + more_text > len(self.arena):
            arena = np.empty(2 * self.long_word_bytes + more_text, np.uint8)
            arena[: self.long_word_bytes] = self.arena[: self.long_word_bytes]
            self.arena = arena
        else:
            packed = self._packed()
            self.slots = _empty_slots(2 * len(self.slots))
            tally.refill(self.slots, self.salt, packed)

    def _packed(self) -> Array:
        tally.pack_slots(self.slots)
        return self.slots[: len(self)]

    def drain(self) -> WordTable:
        """Take the distinct words out, in no particular order."""
        data = np.empty(tally.SHORT * len(self) + self.long_word_bytes + 16, np.uint8)
        offsets, counts = np.empty(len(self) + 1, np.int64), np.empty(len(self), np.int64)
        tally.write_words(self._packed(), self.arena, data, offsets, counts)
        self.slots[:] = self._totals[:] = 0
        return WordTable(Texts(data[: offsets[-1]], offsets), counts)


def _empty_slots(size: int) -> Array:
    """Slots that start on a cache line, so that none lies across two."""
    memory = np.zeros(4 * size + 8, np.uint64)
    start = -memory.ctypes.data % 64 // 8
    return memory[start : start + 4 * size].reshape(size, 4)
