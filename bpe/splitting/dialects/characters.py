"""The lower half of a parser: the place in the text, and the escapes and classes that match one character."""

import functools
import re
from abc import ABC, abstractmethod
from typing import ClassVar

from bpe.splitting.dialects import charsets
from bpe.splitting.dialects.charsets import ALL, Points

_CONTROLS = {"a": "\a", "b": "\b", "e": "\x1b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}


class Unreadable(Exception):
    """Raised with the construct at which a parser gave up."""


class CharacterReader(ABC):
    """An escape or a class's member is read as a `str` if it is one character, and otherwise as a set."""

    HEXADECIMAL: ClassVar[str]  # the escapes that give a code point; their digits are the last group
    POSIX: ClassVar[str] = r"\[:(\^?)([a-z]+):\]"

    def __init__(self, expression: str) -> None:
        self.expression = expression
        self.at = 0
        self.flags: frozenset[str] = frozenset()  # in the letters of the `regex` package
        self.properties: list[str] = []  # named by the item being read
        self.letters = ""  # the literal text just read under `(?i)`, folded
        self.nests = True  # whether a class may hold classes
        self.operators: tuple[str, ...] = ("&&",)

    @abstractmethod
    def named_set(self, in_class: bool) -> Points | None:
        """Read an escape such as `\\d` or `\\p{L}`, if one is next."""

    @abstractmethod
    def posix_set(self, name: str, negated: bool) -> Points: ...

    @abstractmethod
    def other_character(self, in_class: bool) -> str | None:
        """Read an escape for one character that is the dialect's own, if one is next."""

    def fold_member(self, points: Points) -> Points:
        """What a character or range in a class matches, if the dialect applies `(?i)` to each."""
        return points

    def fold_class(self, points: Points, negated: bool) -> Points:
        """What the members of an outermost class match, if the dialect applies `(?i)` to all together."""
        return points

    def long_folding(self, item: str | Points) -> str | None:
        """What full case folding, in which ß equals ss, would add to a literal or a class that was just read."""
        self.letters = self.letters[-2:] + item.casefold() if isinstance(item, str) and "i" in self.flags else ""
        for single, several in _long_foldings().items() if "i" in self.flags else ():
            if self.letters.endswith(several) if isinstance(item, str) else item >> ord(single) & 1:
                return f"(?i), under which {single} equals {several}"
        return None

    def peek(self, token: str) -> re.Match[str] | None:
        return _compiled(token).match(self.expression, self.at)

    def take(self, token: str) -> re.Match[str] | None:
        found = self.peek(token)
        if found:
            self.at = found.end()
        return found

    def expect(self, token: str) -> re.Match[str]:
        if found := self.take(token):
            return found
        raise self.stuck()

    def stuck(self) -> Unreadable:
        return Unreadable(self.expression[self.at : self.at + 12] or "an unclosed bracket")

    def character_or_set(self, in_class: bool) -> str | Points:
        if not self.peek(r"\\"):
            return self.expect(".")[0]
        if (points := self.named_set(in_class)) is not None:
            return points
        if character := self.other_character(in_class):
            return character
        if found := self.take(self.HEXADECIMAL):
            point = int(found[found.lastindex or 0], 16)
            if not ALL >> point & 1:
                raise Unreadable(found[0])
            return chr(point)
        if found := self.take(r"\\([abefnrtv]|[^0-9A-Za-z])"):
            return _CONTROLS.get(found[1], found[1])
        raise Unreadable(self.expression[self.at : self.at + 2])

    def bracketed(self, outermost: bool = True) -> Points:
        """Read a class, from its `[` to its `]`."""
        negated = self.expect(r"\[(\^?)")[1] == "^"
        points = self.operations(first=True)
        self.expect(r"\]")
        if outermost:
            points = self.fold_class(points, negated)
        return ALL ^ points if negated else points

    def operations(self, first: bool) -> Points:
        points = self.union(first)
        while operator := self.operator():
            self.at += len(operator)
            points = combine(points, operator, self.union(first=False))
        return points

    def operator(self) -> str | None:
        ahead = self.expression[self.at : self.at + 2]
        return ahead if ahead in self.operators else None

    def union(self, first: bool) -> Points:
        points = self.member() if first and self.peek(r"\]") else 0
        while not self.peek(r"\]") and not self.operator():
            points |= self.member()
        return points

    def member(self) -> Points:
        start = self.at
        low = self.class_item()
        if not self.peek(r"-[^\]]") or self.operator():
            return self._as_set(low)
        self.at += 1
        if isinstance(low, str) and not self.operator():
            high = self.class_item()
            if isinstance(high, str) and low <= high:
                return self.fold_member(charsets.between(ord(low), ord(high)))
            return self.false_range(start, self._as_set(low) | self._as_set(high))
        self.at -= 1
        return self.false_range(start, self._as_set(low))

    def false_range(self, start: int, points: Points) -> Points:
        """What to make of a hyphen that is not between two characters, as in `[\\w-a]`."""
        raise Unreadable(self.expression[start : self.at + 2])

    def class_item(self) -> str | Points:
        if found := self.take(self.POSIX):
            return self.posix_set(found[2], negated=bool(found[1]))
        if self.nests and self.peek(r"\["):
            return self.bracketed(outermost=False)
        return self.character_or_set(in_class=True)

    def _as_set(self, item: str | Points) -> Points:
        return self.fold_member(1 << ord(item)) if isinstance(item, str) else item


def combine(left: Points, operator: str, right: Points) -> Points:
    return {"&&": left & right, "--": left & ~right, "~~": left ^ right, "||": left | right}[operator]


@functools.cache
def _long_foldings() -> dict[str, str]:
    """The characters that fold to several, such as ß to ss."""
    return {letter: letter.casefold() for letter in map(chr, range(0xFB18)) if len(letter.casefold()) > 1}


@functools.cache
def _compiled(token: str) -> re.Pattern[str]:
    return re.compile(token, re.DOTALL | re.ASCII)
