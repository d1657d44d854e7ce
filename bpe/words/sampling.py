"""Shrink a word table without bias.

A word whose count c is below the threshold T is kept with probability c/T and then counts T, so every
pair's expected count is unchanged. (Dropping rare words would ruin languages written without spaces.)
The word's hash stands in for a random number r in (0, 1], and the word is kept if its priority c/r
reaches T. So the sample depends on nothing but the words, and one pass that adds up bytes by priority
gives the exact size of the table for every T.
"""

from collections.abc import Mapping

import numpy as np

from bpe.words.table import WordTable
from bpe.words.texts import Array


def _ladder() -> Array:
    thresholds = [1]
    while thresholds[-1] < 2**62:
        thresholds.append(thresholds[-1] + thresholds[-1] // 32 + 1)
    return np.array(thresholds, np.int64)


THRESHOLDS = _ladder()  # the values that T can take, about 3% apart


def _highest_step(table: WordTable) -> Array:
    """Return, for each word, the index of the highest threshold at which the word is kept."""
    draws = ((table.hashes() & np.uint64(2**32 - 1)) + np.uint64(1)) / 2**32  # the high bits chose its partition
    return np.searchsorted(THRESHOLDS.astype(float), table.counts / draws, "right") - 1


def bytes_kept(table: WordTable) -> Array:
    """Return the bytes of words that each threshold would keep. The results for several partitions can be added."""
    by_step = np.bincount(_highest_step(table), table.words.lengths, len(THRESHOLDS)).astype(np.int64)
    return np.cumsum(by_step[::-1])[::-1]


def choose_threshold(kept: Array, budget: int) -> int:
    """Return the lowest threshold at which the table fits the budget. A threshold of 1 keeps every word."""
    return int(THRESHOLDS[min(int(np.count_nonzero(kept > budget)), len(THRESHOLDS) - 1)])


def choose_thresholds(kept: Mapping[str, Array], budget: int) -> dict[str, int]:
    """Return a threshold for each of several tables that share a budget evenly.

    The part of its share that a small table does not need goes to the larger tables.
    """
    thresholds: dict[str, int] = {}
    for name in sorted(kept, key=lambda name: (kept[name][0], name)):
        thresholds[name] = choose_threshold(kept[name], budget // (len(kept) - len(thresholds)))
        budget -= int(kept[name][THRESHOLDS.searchsorted(thresholds[name])])
    return thresholds


def sample(table: WordTable, threshold: int) -> WordTable:
    """Return the words that a threshold keeps, with counts below the threshold raised to it."""
    if threshold == 1:
        return table
    kept = table.take(np.flatnonzero(THRESHOLDS[_highest_step(table)] >= threshold))
    return WordTable(kept.words, np.maximum(kept.counts, threshold))
