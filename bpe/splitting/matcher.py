"""Run the `regex` package so that it follows Unicode 16, whatever version it knows itself.

In the text, each code point that Unicode 16 leaves unassigned gives way to a stand-in that no version
assigns. That is U+FFFF, unless the pattern tells such code points apart; then each group has its own.
Atoms that would misjudge a stand-in, or a character that has changed category, are corrected.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import regex

from bpe.splitting import unicode
from bpe.splitting.dialects import charsets, stored
from bpe.splitting.dialects.characters import Unreadable
from bpe.splitting.dialects.charsets import Points
from bpe.words.texts import Array

_SPARE = range(0x40000, 0xE0000)  # planes for which nothing is planned
_SLICE = 2**18  # characters looked up at a time


class _Group(NamedTuple):
    """Unassigned code points that the pattern cannot tell apart, and the code points that stand in for them."""

    members: Points
    stand_ins: range


class Matcher:
    """A compiled expression whose character classes follow Unicode 16."""

    def __init__(self, expression: str) -> None:
        reader = self._reader = stored.Stored(expression)
        try:
            self._avoids_shortcut = not reader.parse().oddities and "i" in reader.switched
        except (Unreadable, RecursionError):
            self._avoids_shortcut = False
            reader.written = []
        self._plain = self._compile(expression)

    def _compile(self, expression: str) -> regex.Pattern[str]:
        return stored.compile_regex(stored.without_shortcut(expression) if self._avoids_shortcut else expression)

    def finditer(self, text: str, start: int = 0) -> Iterator[regex.Match[str]]:
        if text.isascii() or not any(_is_doubtful()[points].any() for points in _slices(text)):
            return self._plain.finditer(text, start)
        corrected, stand_ins = self._corrected
        return corrected.finditer("".join(unicode.text_of(stand_ins[points]) for points in _slices(text)), start)

    @functools.cached_property
    def _corrected(self) -> tuple[regex.Pattern[str], Array]:
        """The corrected pattern, and a table of the code point that it is shown in place of each real one."""
        reader = self._reader
        groups = _groups([item.points for item in reader.written], reader.refers)
        expression = reader.expression
        for item in reversed(reader.written):
            if atom := _correct(item, groups, reader.prefix):
                expression = expression[: item.start] + atom + expression[item.stop :]
        shown = np.arange(charsets.ALL.bit_length(), dtype=np.uint32)
        for members, stand_ins in groups:
            spread = np.arange(members.bit_count(), dtype=np.uint32) % len(stand_ins)
            shown[charsets.to_mask(members)] = stand_ins.start + spread
        return self._compile(expression), shown


@functools.lru_cache(maxsize=8)
def matcher(expression: str) -> Matcher:
    return Matcher(expression)


def _groups(sets: list[Points], refers: bool) -> list[_Group]:
    """Group the unassigned code points by the sets that hold them. `refers` says that there is a back-reference."""
    groups = [charsets.categories("Cn")]
    for points in set(sets):
        groups = [part for group in groups for part in (group & points, group & ~points) if part]
    if len(groups) == 1 and not refers:
        return [_Group(groups[0], range(unicode.NONCHARACTER, unicode.NONCHARACTER + 1))]
    size = len(_SPARE) // len(groups) if refers else 1  # a back-reference tells any two characters apart
    return [_Group(group, _SPARE[number * size :][:size]) for number, group in enumerate(groups)]


def _correct(item: stored.Written, groups: list[_Group], prefix: str) -> str | None:
    """Return a replacement for an atom, or None if the package already judges every stand-in correctly with it."""
    doubtful = stored.recategorized()
    wanted = stored.recategorized() & item.points
    for members, stand_ins in groups:
        points = charsets.between(stand_ins[0], stand_ins[-1])
        doubtful |= points
        wanted |= points if members & item.points else 0
    if len(groups[0].stand_ins) == 1 and stored.matched(item.atom, doubtful, prefix) == wanted:
        return None
    return f"(?:(?!{stored.ranges(doubtful)}){item.atom}|{stored.ranges(wanted)})"


@functools.cache
def _is_doubtful() -> Array:
    return charsets.to_mask(charsets.categories("Cn") | stored.recategorized())


def _slices(text: str) -> Iterator[Array]:
    return (unicode.code_points(text[at : at + _SLICE]) for at in range(0, len(text), _SLICE))
