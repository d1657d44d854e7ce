"""Sets of code points.

A set is an integer in which bit n stands for code point n, so `|`, `&` and `==` are the set operations.
"""

import functools
import sys

import numpy as np

from bpe.splitting import unicode
from bpe.words.texts import Array

Points = int
_SIZE = sys.maxunicode + 1


def between(first: int, last: int) -> Points:
    return (1 << last + 1) - (1 << first)


ALL = between(0, sys.maxunicode)
ASCII = between(0, 0x7F)
SURROGATES = between(0xD800, 0xDFFF)  # they stand for stray bytes, which no other engine is ever given
SCALARS = ALL ^ SURROGATES


def of(characters: str) -> Points:
    points = unicode.code_points(characters)
    mask = np.zeros(points.max(initial=0) + 1, bool)
    mask[points] = True
    return from_mask(mask)


def from_mask(mask: Array) -> Points:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def to_mask(points: Points) -> Array:
    return np.unpackbits(_bytes(points), count=_SIZE, bitorder="little").view(bool)


def _bytes(points: Points) -> Array:
    return np.frombuffer(points.to_bytes(_SIZE // 8 + 1, "little"), np.uint8)


def listed(points: Points) -> Array:
    """The members, in order."""
    packed = _bytes(points)
    used = np.flatnonzero(packed != 0)
    rows, bits = np.nonzero(np.unpackbits(packed[used, None], axis=1, bitorder="little"))
    return 8 * used[rows] + bits


def holds(points: Points, candidates: Array) -> Array:
    """Whether each candidate is a member."""
    return (_bytes(points)[candidates >> 3] >> (candidates & 7) & 1).astype(bool)


def edges(points: Points) -> Points:
    """The first code point of each run of members, and the one after its last."""
    return points ^ points << 1


def bounds(sets: list[Points]) -> Array:
    """From 0 to beyond the last code point, the places at which any of the sets starts or stops."""
    return listed(functools.reduce(int.__or__, map(edges, sets), edges(ALL)))


def count_runs(points: Points) -> int:
    return edges(points).bit_count() // 2


def runs(points: Points) -> list[tuple[int, int]]:
    """The first and last code point of each run of members."""
    return [(start, stop - 1) for start, stop in listed(edges(points)).reshape(-1, 2).tolist()]


@functools.cache
def category(name: str) -> Points:
    """A general category in Unicode 16, such as `Lu`, or all those with one initial, such as `L`."""
    names, category_of = unicode.categories()
    numbers = [number for number, known in enumerate(names) if known.startswith(name)]
    return from_mask((category_of >= numbers[0]) & (category_of <= numbers[-1])) if numbers else 0


def categories(names: str) -> Points:
    """The union of categories, as in `categories("Lu Lt")`."""
    return functools.reduce(int.__or__, map(category, names.split()))
