"""The dialect in which expressions are stored: the `regex` package's, with the categories of Unicode 16."""

import functools
import re
import unicodedata
from typing import ClassVar, NamedTuple

import regex

from bpe.splitting import unicode
from bpe.splitting.dialects import charsets, parser, tree
from bpe.splitting.dialects.characters import Unreadable, combine
from bpe.splitting.dialects.charsets import ALL, Points
from bpe.splitting.dialects.tree import Chars, Node

_BY_STRENGTH = ("||", "~~", "&&", "--")  # the set operators of `(?V1)`, the loosest first


def compile_regex(expression: str) -> regex.Pattern[str]:
    return regex.compile(expression, regex.MULTILINE)  # in Hugging Face, `^` and `$` are line anchors


@functools.lru_cache(maxsize=64)
def matched(atom: str, candidates: Points, prefix: str = "") -> Points:
    """The candidates that the `regex` package matches with an atom. `prefix` has flags for a whole pattern."""
    return charsets.of("".join(compile_regex(f"{prefix}(?:{atom})++").findall(_as_text(candidates))))


@functools.lru_cache(maxsize=4)
def _as_text(points: Points) -> str:
    return unicode.text_of(charsets.listed(points))


@functools.cache
def recategorized() -> Points:
    """The characters of Unicode 16 that the installed `regex` package puts in another category, as U+0295."""
    names = [name for name in unicode.category_runs()[0] if name not in ("Cn", "Co", "Cs")]
    return sum(matched(rf"\P{{{name}}}", charsets.categories(name)) for name in names)


@functools.lru_cache(maxsize=64)
def _named_set(atom: str) -> Points:
    """What a property matches. To properties, all that Unicode 16 leaves unassigned is like U+FFFF."""
    if atom in (r"\s", r"\S"):
        return charsets.of(unicode.WHITE_SPACE) ^ (ALL if atom == r"\S" else 0)
    name = re.fullmatch(r"\\([pP])\{?([CLMNPSZ][a-z]?)\}?", atom.replace(r"\d", r"\p{Nd}").replace(r"\D", r"\P{Nd}"))
    if name and (points := charsets.categories(name[2])):
        return points ^ (ALL if name[1] == "P" else 0)
    unassigned = charsets.categories("Cn")
    points = matched(atom, ALL ^ unassigned | 1 << unicode.NONCHARACTER)
    points |= unassigned if points >> unicode.NONCHARACTER & 1 else 0
    return _as_categories(points)


def _as_categories(points: Points) -> Points:
    """Put recategorized characters back, in a set that is made of whole categories: `\\p{Lowercase_Letter}`."""
    moved, whole = recategorized(), 0
    for name in unicode.category_runs()[0]:
        members = charsets.categories(name)
        shared = points & members & ~moved
        if shared and shared != members & ~moved:
            return points
        whole |= members if shared else 0
    return whole


@functools.cache
def _may_have_case() -> Points:
    return charsets.categories("Lu Ll Lt Lm Mn Nl So") & ~charsets.of("\u0295") | charsets.of("ªº")


def without_shortcut(expression: str) -> str:
    """The same expression, for which the package does not first test a set of possible first characters.

    It ignores case in all of that set if any part does, so `(?i:'s)|[^a-z ]` would not match `A`.
    """
    return f"(*FAIL)|{expression}"


def _shortcut_misleads(expression: str) -> bool:
    quick, careful = compile_regex(expression), compile_regex(without_shortcut(expression))
    refused = (letter for letter in _as_text(_may_have_case()) if not quick.match(letter, partial=True))
    return any(careful.match(letter, partial=True) for letter in refused)


def _merging_misleads(node: Node) -> bool:
    """The package merges `a|\\p{Lu}` into one class, and `(?i)` does not treat a property there as it does alone."""
    singles = [part for part in tree.alternatives(node) if isinstance(part, Chars)]
    if len(singles) < 2 or not any(part.properties for part in singles):
        return False
    apart = functools.reduce(int.__or__, (part.points for part in singles))
    return matched("|".join(part.atom for part in singles), _may_have_case()) != apart & _may_have_case()


class Written(NamedTuple):
    """An item that matches one character, and its place in the expression."""

    start: int
    stop: int
    atom: str
    points: Points


class Stored(parser.Parser):
    HEXADECIMAL = r"\\x([0-9A-Fa-f]{2})|\\u([0-9A-Fa-f]{4})|\\U([0-9A-Fa-f]{8})"
    POSIX = r"\[:(\^?)([\w &.=-]*):\]"
    SPACE = f"[{unicode.WHITE_SPACE}\x1c-\x1f]"
    FLAGS: ClassVar = {flag: flag for flag in "aimsxf"} | dict.fromkeys("uV01LbeprwW", "")
    NAMED_GROUP = r"\(\?P?<([^>]+)>"
    REFERENCE = r"\\(?![0-7]{3})([1-9]\d?)|\\g<(?!0>)(\w+)>|\(\?P=([^)]+)\)"

    def __init__(self, expression: str) -> None:
        super().__init__(expression)
        try:
            whole = compile_regex(expression).flags
        except (regex.error, ValueError, OverflowError) as error:
            raise Unreadable(str(error)) from None
        self.nests = bool(whole & regex.V1)
        self.operators = _BY_STRENGTH if self.nests else ()
        self.flags = frozenset("mf" if self.nests else "m")
        self.prefix = ("(?V1)" if self.nests else "") + ("(?a)" if whole & regex.ASCII else "")
        self.switched: set[str] = set()  # the flags that were turned on anywhere so far
        self.written: list[Written] = []

    def parse(self) -> parser.Parsed:
        root = super().parse().root
        if "i" in self.switched and self._was_backtracked(root):
            if _shortcut_misleads(self.expression):
                self.oddities.append("(?i) beside a negated class at the start of a match")
            if any(map(_merging_misleads, tree.walk(root))):
                self.oddities.append("(?i) on a property that is a whole alternative")
        return parser.Parsed(root, tuple(self.oddities))

    def _was_backtracked(self, root: Node) -> bool:
        """Whether release 1.0 left the expression to the package, so that stored ids rest on its faults."""
        return bool(re.search(r"\(\?(?![:=!]|i:)|\[:|\\[AZzhR]", self.expression)) or any(
            isinstance(node, tree.Boundary | tree.Backreference)
            or (isinstance(node, tree.Look) and (node.behind or not isinstance(node.body, Chars)))
            for node in tree.walk(root)
        )

    def set_flags(self, on: str, off: str) -> None:
        self.oddities += [f"(?{flag})" for flag in on if flag in "Lbeprw"]
        if ("u" in on and "a" in self.flags) or ("a" in on and "(?a)" in self.prefix and self.written):
            self.oddities.append("a change between (?a) and (?u)")
        self.switched |= set(on)
        if {"a", "i"} <= self.switched and "(?a)" not in self.prefix:
            self.oddities.append("(?a:...) beside (?i)")  # the package lets each change the other
        if self.expression[self.at - 1] == ":":
            self.flags -= {"a"}  # the package forgets a scoped `a` in each `(?:` within
        super().set_flags(on, off)

    def after_flags(self, parts: list[Node]) -> None:
        if parts:
            parts[-1] = self.repeated(parts[-1])  # a switch is no item, so `a(?i)+` repeats the `a`

    def _is_ascii(self) -> bool:
        return "a" in self.flags or "(?a)" in self.prefix

    def definitions(self) -> dict[str, str]:
        lines = "m" in self.flags
        return {
            "^": parser.LINE_START if lines else parser.TEXT_START,
            "$": parser.LINE_END if lines else rf"(?=\n?{parser.TEXT_END})",
            r"\A": parser.TEXT_START,
            r"\Z": parser.TEXT_END,
            r"\z": parser.TEXT_END,
            r"\R": parser.LINE_BREAK,
            r"\m": parser.WORD_START,
            r"\M": parser.WORD_END,
        }

    def define(self, definition: str) -> Node:
        in_ascii = self._is_ascii() if definition == r"\w" else "(?a)" in self.prefix and r"\w" in definition
        return parser.parse(f"(?a){definition}" if in_ascii else definition, Stored).root

    def special(self) -> Node | None:
        if self.take(r"\(\*F(?:AIL)?\)"):
            return tree.NOTHING
        if found := self.take(r"\\[XGK]"):
            return tree.Verbatim(escape=found[0])
        if found := self.take(r"\(\*[A-Z]+\)|\(\?(?:R|[+-]?\d+|(?:&|P[>&])[^)]+)\)|\\g<0>"):
            self.oddities.append(found[0])
            return tree.EMPTY if found[0][1] == "*" else tree.NOTHING
        if found := self.take(r"\(\?\||\(\?\((?!\?)[^)]*\)|\(\?(?=\(\?)"):
            self.oddities.append("(?|...)" if found[0] == "(?|" else "the condition in (?(...)...)")
            return self.rest_of_group("(?:")
        if "x" in self.flags and self.peek(r"\\[pPN]\s|\\\d+\s+\d"):
            self.oddities.append("white space in an escape")
        return None

    def bounds(self) -> tuple[int, int | None] | None:
        self.skip()
        if found := self.take(r"\{(?:\d+<=?|\d*)[deis](?:[<=+,\ddeis]*)(?::[^}]*)?\}"):
            self.oddities.append(f"the fuzzy match {found[0]}")
        if "x" in self.flags and (found := self.peek(r"\{(?=\s*[\d,])[\d\s]*,?[\d\s]*\}")):
            self.at = found.end()
            return parser.counted("".join(found[0].split()))
        return super().bounds()

    def chars(self) -> Chars:
        start = self.at
        if self.take(r"\."):
            points, flags = self.dot(), self.flags & {"i", "s"}
        else:
            item = self.bracketed() if self.peek(r"\[") else self.character_or_set(in_class=False)
            points, flags = 1 << ord(item) if isinstance(item, str) else item, self.flags & {"i", "a", "f"}
            is_negated = self.expression.startswith("[^", start)
            if "f" in flags and (construct := self.long_folding(0 if is_negated else item)):
                self.oddities.append(construct)
        text = self.expression[start : self.at]
        atom = f"(?{''.join(sorted(flags))}:{text})" if flags else text
        if "i" in flags or "a" in flags:
            points = self._under_flags(atom, points)
        self.written.append(Written(start, self.at, atom, points))
        if self.prefix or flags & {"a", "f"}:  # then the text alone would mean something else
            atom = ranges(points)
        return Chars(points=points, atom=atom, properties=tuple(self.properties))

    def _under_flags(self, atom: str, points: Points) -> Points:
        """The package has its own ways with `(?i)` and `(?a)`, as with the Turkish i, so it is asked."""
        if "i" in self.flags and "(?a)" in self.prefix and any(name[1] in "pP" for name in self.properties):
            self.oddities.append("a property under (?a) and (?i)")
        asked = ALL ^ charsets.categories("Cn") ^ recategorized() if "a" in self.flags else _may_have_case()
        return points ^ points & asked | matched(atom, asked, self.prefix)

    def named_set(self, in_class: bool) -> Points | None:
        found = self.take(r"\\[dDsSwWh]|\\[pP](?:[CLMNPSZ]|\{\^?[\w &.-]*(?:[:=][\w &./-]*)?\})")
        if not found:
            return None
        self.properties.append(found[0])
        if found[0] == r"\h":
            return _named_set(r"\h") & (charsets.ASCII if "(?a)" in self.prefix else ALL)
        return _named_set(f"(?a:{found[0]})" if self._is_ascii() else found[0])

    def posix_set(self, name: str, negated: bool) -> Points:
        points = _named_set(f"[[:{name}:]]") & (charsets.ASCII if "(?a)" in self.prefix else ALL)
        return ALL ^ points if negated else points

    def other_character(self, in_class: bool) -> str | None:
        if found := self.take(r"\\([0-7]{1,3})"):
            return chr(int(found[1], 8) & (0xFF if "a" in self.flags and not in_class else 0x1FF))
        if found := self.take(r"\\N\{([\w -]*)\}"):
            return unicodedata.lookup(found[1])
        found = self.take(r"\\([NpPg])")  # with nothing fitting after them, these are letters
        return found[1] if found else None

    def false_range(self, start: int, points: Points) -> Points:
        return points | charsets.of("-")

    def operations(self, first: bool, strength: int = 0) -> Points:
        if strength == len(self.operators):
            return self.member() | self.union(first=False)
        points = self.operations(first, strength + 1)
        while self.operator() == self.operators[strength]:
            self.at += 2
            points = combine(points, self.operators[strength], self.operations(False, strength + 1))
        return points


def ranges(points: Points) -> str:
    """A set as a class that only lists code points."""
    listed = "".join(rf"\U{first:08x}-\U{last:08x}" for first, last in charsets.runs(points))
    return f"[{listed}]" if listed else tree.NOTHING.atom
