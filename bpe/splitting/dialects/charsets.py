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
    return _from_list(unicode.code_points(characters))


def from_runs(starts: Array, stops: Array) -> Points:
    """From runs that do not overlap: the sum of `2**stop - 2**start`."""
    return _from_list(stops) - _from_list(starts)


def _from_list(members: Array) -> Points:
    packed = np.zeros(members.max(initial=0) // 8 + 1, np.uint8)
    np.bitwise_or.at(packed, members >> 3, (1 << (members & 7)).astype(np.uint8))
    return int.from_bytes(packed.tobytes(), "little")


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


@functools.lru_cache(maxsize=64)
def categories(names: str) -> Points:
    """The union of general categories in Unicode 16. An initial stands for all that have it, as in `"Lu Lt M"`."""
    known, numbers, lengths = unicode.category_runs()
    is_wanted = np.array([name.startswith(tuple(names.split())) for name in known])[numbers]
    stops = lengths.cumsum()
    return from_runs((stops - lengths)[is_wanted], stops[is_wanted])
