"""The meaning of an expression, free of any dialect: no flags, no names, and each class a set of code points.

Anchors have no node of their own. `$` is the look-ahead `(?![^\\n])`, and so on. Trees are equal if they
mean the same, however they were spelled.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from bpe.splitting.dialects import charsets
from bpe.splitting.dialects.charsets import Points


@dataclass(frozen=True)
class Node:
    parts: tuple["Node", ...] = ()
    text: str = field(default="", compare=False, kw_only=True)  # as written, if it was one item of a sequence

    @property
    def body(self) -> "Node":
        return self.parts[0]


class Sequence(Node):
    pass


class Choice(Node):
    pass


class Atomic(Node):
    """Also a possessive repeat, which is an atomic group around a greedy one."""


@dataclass(frozen=True, kw_only=True)
class Chars(Node):
    """One character out of a set."""

    points: Points = field(compare=False, repr=False)
    scalars: Points = field(init=False, repr=False)  # what is compared: the points without the surrogates
    atom: str = field(default="", compare=False)  # in a stored expression: its text, with the flags that apply
    properties: tuple[str, ...] = field(default=(), compare=False)  # those that it names, such as `\p{L}`

    def __post_init__(self) -> None:
        object.__setattr__(self, "scalars", self.points & charsets.SCALARS)


@dataclass(frozen=True, kw_only=True)
class Repeat(Node):
    low: int
    high: int | None
    lazy: bool = False


@dataclass(frozen=True, kw_only=True)
class Look(Node):
    behind: bool
    negated: bool


@dataclass(frozen=True, kw_only=True)
class Boundary(Node):
    """`\\b`, or `\\B` if negated."""

    word: Chars
    negated: bool

    def look(self, *, behind: bool, at_word: bool) -> Look:
        return Look((self.word,), behind=behind, negated=not at_word)

    def as_looks(self) -> Node:
        def side(after_word: bool) -> Node:
            ahead = self.look(behind=False, at_word=after_word == self.negated)
            return Sequence((self.look(behind=True, at_word=after_word), ahead))

        return Choice((side(True), side(False)))


@dataclass(frozen=True, kw_only=True)
class Capture(Node):
    number: int


@dataclass(frozen=True, kw_only=True)
class Backreference(Node):
    number: int
    ignore_case: bool


@dataclass(frozen=True, kw_only=True)
class Verbatim(Node):
    """`\\X`, `\\G` or `\\K`: each engine has its own idea of them."""

    escape: str


EMPTY = Sequence()
NOTHING = Chars(points=0, atom=r"[^\x00-\U0010ffff]")


def sequence(parts: list[Node]) -> Node:
    return parts[0] if len(parts) == 1 else Sequence(tuple(parts))


def alternatives(node: Node) -> tuple[Node, ...]:
    return node.parts if isinstance(node, Choice) else (node,)


def walk(node: Node) -> Iterator[Node]:
    yield node
    for part in node.parts:
        yield from walk(part)


def captures(node: Node) -> bool:
    return any(isinstance(part, Capture) for part in walk(node))


def width(node: Node) -> tuple[int, float]:
    """The fewest and the most characters that a node takes."""
    match node:
        case Chars():
            return 1, 1
        case Look() | Boundary() | Verbatim(escape=r"\G" | r"\K"):
            return 0, 0
        case Backreference() | Verbatim():
            return int(isinstance(node, Verbatim)), math.inf
        case Repeat(low=low, high=high):
            least, most = width(node.body)
            return low * least, 0 if 0 in (most, high) else most * (high or math.inf)
    widths = [width(part) for part in node.parts]
    if isinstance(node, Choice):
        return min(least for least, _ in widths), max(most for _, most in widths)
    return sum(least for least, _ in widths), sum(most for _, most in widths)


def may_be_empty(node: Node) -> bool:
    return width(node)[0] == 0


def empty_comes_last(node: Node) -> bool:
    """Whether a node tries all its ways to take text before it takes none. Engines differ on other nodes."""
    if not may_be_empty(node) or not width(node)[1] or isinstance(node, Atomic):
        return True
    if isinstance(node, Repeat) and node.lazy:
        return False
    if isinstance(node, Choice):
        first = next(index for index, part in enumerate(node.parts) if may_be_empty(part))
        if any(width(part)[1] for part in node.parts[first + 1 :]):
            return False
    return all(map(empty_comes_last, node.parts))


def as_chars(node: Node) -> Chars | None:
    """A node as one set, if it is a character, perhaps behind look-aheads at it: `(?:(?!\\p{Han})\\p{L})`."""
    if isinstance(node, Chars):
        return node
    if not isinstance(node, Sequence) or not node.parts or not (chars := as_chars(node.parts[-1])):
        return None
    for look in node.parts[:-1]:
        if not isinstance(look, Look) or look.behind or not (other := as_chars(look.body)):
            return None
        chars = Chars(
            points=chars.points & (~other.points if look.negated else other.points),
            atom=f"(?:(?{'!' if look.negated else '='}{other.atom}){chars.atom})",
            properties=chars.properties + other.properties,
        )
    return chars


def mean_the_same(one: Node, other: Node) -> bool:
    return one == other or _settled(one, followed=False) == _settled(other, followed=False)


_NOT_AT_END = Look((Chars(points=charsets.ALL),), behind=False, negated=False)


def _settled(node: Node, followed: bool) -> Node:
    """A node without the differences that its place hides. `followed`: a character must be taken after it."""
    if followed and node == _NOT_AT_END:  # Hugging Face's `^` has this condition
        return EMPTY
    if chars := as_chars(node):
        return chars
    if not isinstance(node, Sequence):
        followed = followed and not isinstance(node, Atomic) and not (isinstance(node, Look) and not node.behind)
        return replace(node, parts=tuple(_settled(part, followed) for part in node.parts))
    parts: list[Node] = []
    for part in reversed(node.parts):
        part = _settled(part, followed)
        if parts:
            parts[0] = _after(part, parts[0])
        parts[:0] = part.parts if isinstance(part, Sequence) else [part]
        followed = followed or not may_be_empty(part)
    return sequence(parts)


def _after(before: Node, node: Node) -> Node:
    """No white space can follow `\\s++`, so there a line's end is the text's end."""
    match before, node:
        case (
            Atomic(parts=(Repeat(parts=(Chars() as taken,), high=None, lazy=False),)),
            Look(parts=(Chars() as refused,), behind=False, negated=True),
        ):
            return replace(node, parts=(Chars(points=refused.points | taken.points),))
    return node
