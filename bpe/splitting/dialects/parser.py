"""The upper half of a parser: alternatives, repeats and groups. A subclass for each dialect has the rest."""

import functools
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import ClassVar, NamedTuple

from bpe.splitting.dialects import charsets, tree
from bpe.splitting.dialects.characters import CharacterReader, Unreadable
from bpe.splitting.dialects.tree import Atomic, Backreference, Capture, Chars, Choice, Look, Node, Repeat

_BOUNDS = {"?": (0, 1), "*": (0, None), "+": (1, None)}

# What anchors are, in a spelling that all dialects read alike.
TEXT_START, TEXT_END = r"(?<![\s\S])", r"(?![\s\S])"
LINE_START, LINE_END = r"(?<![^\n])", r"(?![^\n])"
LINE_BREAK = r"(?>\r\n|[\n-\r\u0085\u2028\u2029])"
WORD_START, WORD_END = r"(?<!\w)(?=\w)", r"(?<=\w)(?!\w)"


class Parsed(NamedTuple):
    root: Node
    oddities: tuple[str, ...]  # constructs that a tree cannot express; it has the nearest thing in their place


class Parser(CharacterReader):
    COUNT: ClassVar[str] = r"\{(?=[\d,])\d*,?\d*\}"
    SPACE: ClassVar[str]  # what `(?x)` skips
    FLAGS: ClassVar[dict[str, str]]  # from the dialect's letters to those of the `regex` package
    NAMED_GROUP: ClassVar[str]
    REFERENCE: ClassVar[str]  # the last group is a number or a name

    def __init__(self, expression: str) -> None:
        super().__init__(expression)
        self.oddities: list[str] = []
        self.groups = 0
        self.refers = False  # whether there is a back-reference
        self.closed: dict[str, int] = {}  # the groups that can be referred to, by number and by name
        self.openings: list[str] = []  # of the groups around this place

    @abstractmethod
    def definitions(self) -> dict[str, str]:
        """What each anchor stands for, under the flags in force."""

    @abstractmethod
    def chars(self) -> Chars:
        """Read an item that matches one character."""

    @abstractmethod
    def after_flags(self, parts: list[Node]) -> None:
        """Go on after a switch such as `(?i)`, in a sequence that has these parts so far."""

    def special(self) -> Node | None:
        """Read a construct that is the dialect's own, if one is next."""
        return None

    def parse(self) -> Parsed:
        root = self.alternatives()
        if self.at < len(self.expression):
            raise self.stuck()
        return Parsed(root, tuple(self.oddities))

    def alternatives(self) -> Node:
        choices = [self.sequence()]
        while self.take(r"\|"):
            self.letters = ""
            choices.append(self.sequence())
        return choices[0] if len(choices) == 1 else Choice(tuple(choices))

    def sequence(self) -> Node:
        parts: list[Node] = []
        while self.skip() and not self.peek(r"[|)]"):
            if flags := self.take(r"\(\?(?![R0-9])([A-Za-z01]*)(?:-([A-Za-z]+))?\)"):
                self.set_flags(flags[1], flags[2] or "")
                self.after_flags(parts)
                continue
            start = self.at
            item = self.item()
            parts.append(self.repeated(replace(item, text=self.expression[start : self.at])))
        return tree.sequence(parts)

    def set_flags(self, on: str, off: str) -> None:
        if not set(on + off) <= self.FLAGS.keys():
            raise Unreadable(f"(?{on}{'-' if off else ''}{off})")
        self.flags = (self.flags | {self.FLAGS[flag] for flag in on}) - {self.FLAGS[flag] for flag in off}

    def skip(self) -> bool:
        """Pass over comments, and say whether any text is left."""
        while self.take(r"\(\?#(?:\\.|[^\\)])*\)") or self.skip_space():
            pass
        return self.at < len(self.expression)

    def skip_space(self) -> bool:
        return "x" in self.flags and bool(self.take(rf"(?:{self.SPACE}|#[^\n]*)+"))

    def repeated(self, node: Node) -> Node:
        if not (bounds := self.bounds()):
            return node
        self.skip_space()
        manner = self.expect(r"[?+]?")[0]
        if self.bounds():
            raise Unreadable("a repeat of a repeat")
        return repeat(node, *bounds, manner)

    def bounds(self) -> tuple[int, int | None] | None:
        self.skip()
        if sign := self.take(r"[?*+]"):
            return _BOUNDS[sign[0]]
        count = self.take(self.COUNT)
        return counted(count[0]) if count else None

    def item(self) -> Node:
        if node := self.special():
            return node
        for anchor, definition in self.definitions().items():
            if self.expression.startswith(anchor, self.at):
                self.at += len(anchor)
                return self.define(definition)
        if found := self.take(r"\\([bB])"):
            word = self.define(r"\w")
            assert isinstance(word, Chars)
            return tree.Boundary(word=word, negated=found[1] == "B")
        if found := self.take(self.REFERENCE):
            return self.reference(found[0], found[found.lastindex or 0])
        if self.peek(r"\("):
            return self.group()
        if self.peek(rf"[?*+]|{self.COUNT}"):
            raise self.stuck()
        self.properties = []
        return self.chars()

    def define(self, definition: str) -> Node:
        return parse(definition, type(self)).root

    def reference(self, text: str, name: str) -> Node:
        self.refers = True
        if name not in self.closed or any(opening in ("(?<=", "(?<!") for opening in self.openings):
            self.oddities.append(f"{text} before its group's end or in a look-behind")
            return tree.NOTHING
        return Backreference(number=self.closed[name], ignore_case="i" in self.flags)

    def group(self) -> Node:
        if found := self.take(r"\(\?(<?)([=!])"):
            return Look((self.rest_of_group(found[0]),), behind=bool(found[1]), negated=found[2] == "!")
        if self.take(r"\(\?>"):
            return Atomic((self.rest_of_group("(?>"),))
        if found := self.take(self.NAMED_GROUP):
            return self.capture(found[found.lastindex or 0])
        if found := self.take(r"\(\?([A-Za-z01]*)(?:-([A-Za-z]+))?:"):
            with self.scope("(?:"):
                self.set_flags(found[1], found[2] or "")
                return self.rest_of_group("(?:")
        self.expect(r"\((?![?*])")
        return self.capture(None)

    def capture(self, name: str | None) -> Node:
        self.groups += 1
        number = self.groups
        body = self.rest_of_group("(")
        if name in self.closed:
            self.oddities.append(f"two groups named {name}")
        self.closed |= {str(number): number, name or str(number): number}
        return Capture((body,), number=number)

    def rest_of_group(self, opening: str) -> Node:
        with self.scope(opening):
            body = self.alternatives()
        self.expect(r"\)")
        return body

    @contextmanager
    def scope(self, opening: str) -> Iterator[None]:
        flags = self.flags
        self.openings.append(opening)
        yield
        self.openings.pop()
        self.flags = flags

    def dot(self) -> charsets.Points:
        return charsets.ALL if "s" in self.flags else charsets.ALL ^ charsets.of("\n")


def counted(count: str) -> tuple[int, int | None]:
    """The bounds of `{2}`, `{2,}`, `{,5}` or `{2,5}`."""
    least, comma, most = count[1:-1].partition(",")
    low = int(least or 0)
    high = int(most) if most else None if comma else low
    if high is not None and high < low:
        raise Unreadable(count)
    return low, high


def repeat(node: Node, low: int, high: int | None, manner: str = "") -> Node:
    """`manner` is the `?` of a lazy repeat or the `+` of a possessive one."""
    repeated = Repeat((node,), low=low, high=high, lazy=manner == "?" and low != high)
    return Atomic((repeated,)) if manner == "+" else repeated


@functools.lru_cache(maxsize=64)
def parse(expression: str, dialect: type[Parser]) -> Parsed:
    try:
        return dialect(expression).parse()
    except RecursionError:
        raise Unreadable("groups nested so deeply") from None
