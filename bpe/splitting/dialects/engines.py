"""The dialects of Hugging Face (Oniguruma, in Ruby's syntax) and of tiktoken (fancy-regex).

The table of their properties is written by scripts/make_property_table.py.
"""

import functools
import json
import re
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from bpe.splitting import unicode
from bpe.splitting.dialects import charsets, obstacles, parser
from bpe.splitting.dialects.characters import Unreadable
from bpe.splitting.dialects.charsets import ALL, Points
from bpe.splitting.dialects.tree import Chars, Node

_POSIX = "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit"
_ASCII_POSIX = (
    r"[0-9A-Za-z] [A-Za-z] [\x00-\x7f] [\t\x20] [\x00-\x1f\x7f] [0-9] [!-~] [a-z] [\x20-~] [!-/:-@\[-`{-~] "
    r"[\t-\r\x20] [A-Z] [0-9A-Za-z_] [0-9A-Fa-f]"
)
_POSIX_CLASSES = dict(zip(_POSIX.split(), _ASCII_POSIX.split(), strict=True))
_LATIN_NUMBERS = charsets.of("²³¹¼½¾")  # in Hugging Face, `\w` matches these and `[\w]` does not


@functools.cache
def _table() -> dict[str, Any]:
    return json.loads((Path(__file__).parent / "properties.json").read_bytes())


@functools.lru_cache(maxsize=64)
def _property(engine: str, name: str) -> Points | None:
    number = _table()[engine].get(re.sub("[ _-]", "", name).lower())
    if number is None:
        return None
    edges = np.array(_table()["run_lengths"][number].split(), np.int64).cumsum()
    return charsets.from_runs(edges[::2], edges[1::2])


@functools.cache
def _case_groups() -> dict[str, str]:
    """For each character that has case, all that `(?i)` takes as equal to it."""
    return {letter: group for group in _table()["case_groups"].split() for letter in group}


@functools.lru_cache(maxsize=64)
def _in_any_case(points: Points) -> Points:
    cased = unicode.code_points("".join(_case_groups()))
    letters = unicode.text_of(cased[charsets.holds(points, cased)])
    return points | charsets.of("".join(_case_groups()[letter] for letter in letters))


class _Engine(parser.Parser):
    NAME: ClassVar[str]
    SPACE = r"[ \t\n\r]"
    NAMED_GROUP = r"\(\?(?:<([A-Za-z_]\w*)>|'([A-Za-z_]\w*)')"
    REFERENCE = r"\\([1-9])(?!\d)|\\k<(\w+)>|\\k'(\w+)'"

    def property_set(self, name: str, text: str) -> Points:
        points = _property(self.NAME, name)
        if points is None:
            raise Unreadable(text)
        return points

    def shorthand(self) -> Points | None:
        """Read `\\d`, `\\s`, `\\w`, `\\h` or one of their opposites."""
        if not (found := self.take(r"\\([dswhDSWH])")):
            return None
        self.properties.append(found[0])
        letter = found[1].lower()
        if letter == "h":
            points = charsets.of("0123456789ABCDEFabcdef")
        else:
            points = self.property_set({"d": "Nd", "s": "White_Space", "w": "word"}[letter], found[0])
        return points if letter == found[1] else ALL ^ points

    def fold(self, points: Points) -> Points:
        return _in_any_case(points) if "i" in self.flags else points

    def chars(self) -> Chars:
        if self.take(r"\."):
            return Chars(points=self.dot())
        item = self.bracketed() if self.peek(r"\[") else self.character_or_set(in_class=False)
        return Chars(points=self.literal(item) if isinstance(item, str) else item, properties=tuple(self.properties))

    def literal(self, character: str) -> Points:
        return self.fold(1 << ord(character))

    def character_or_set(self, in_class: bool) -> str | Points:
        item = super().character_or_set(in_class)
        if isinstance(item, str) and "\ud800" <= item <= "\udfff":
            raise Unreadable(f"the surrogate {item!a}")
        return item


class HuggingFace(_Engine):
    NAME = "huggingface"
    HEXADECIMAL = r"\\x\{([0-9A-Fa-f]{1,8})\}|\\x([0-7][0-9A-Fa-f]|[0-9A-Fa-f](?![0-9A-Fa-f]))|\\u([0-9A-Fa-f]{4})"
    COUNT = r"\{(?=,?\d)\d*,?\d*\}"
    SPACE = r"[ \t\n\r\f]"
    FLAGS: ClassVar = {"i": "i", "m": "s", "x": "x"}

    def parse(self) -> parser.Parsed:
        parsed = super().parse()
        if not all(map(str.isdigit, self.closed)) and re.search(r"\\(?:k[<'])?[1-9]", self.expression):
            raise Unreadable("a reference by number beside a named group")
        if obstacles.misses_starts(parsed.root):
            raise Unreadable("an assertion and .* at the start")
        return parsed

    def bracketed(self, outermost: bool = True) -> Points:
        start, points = self.at, super().bracketed(outermost)
        # Negated once more, such a class fails to match beyond ASCII.
        if not outermost and self.expression[start + 1] == "^" and not points & charsets.SCALARS & ~charsets.ASCII:
            raise Unreadable(f"{self.expression[start : self.at]} in a class")
        return points

    def definitions(self) -> dict[str, str]:
        return {
            "^": rf"{parser.LINE_START}(?=[\s\S])",  # no line starts after a text's last line feed
            "$": parser.LINE_END,
            r"\A": parser.TEXT_START,
            r"\z": parser.TEXT_END,
            r"\Z": rf"(?=\n?{parser.TEXT_END})",
            r"\R": parser.LINE_BREAK,
            r"\N": r"[^\n]",
            r"\O": r"[\s\S]",
        }

    def after_flags(self, parts: list[Node]) -> None:
        parts.append(self.alternatives())  # `a(?i)b|c` is `a(?i:b|c)`

    def repeated(self, node: Node) -> Node:
        while self.skip():
            start = self.at
            if not (bounds := self.bounds()):
                break
            sign = self.expression[start : self.at]
            manners = r"[?+]?" if len(sign) == 1 else r"\??" if "," in sign else ""  # any other is a new repeat
            node = parser.repeat(node, *bounds, self.expect(manners)[0])
            if bounds != (1, 1):
                self.letters = ""
        return node

    def literal(self, character: str) -> Points:
        if construct := self.long_folding(character):
            raise Unreadable(construct)
        return super().literal(character)

    def fold_class(self, points: Points, negated: bool) -> Points:
        if construct := self.long_folding(0 if negated else points):
            raise Unreadable(construct)
        return self.fold(points)

    def named_set(self, in_class: bool) -> Points | None:
        alone = _LATIN_NUMBERS if not in_class and self.peek(r"\\[wW]|\\[pP]\{\^?(?i:word)\}") else 0
        if found := self.take(r"\\([pP])\{(\^?)([^}]*)\}"):
            self.properties.append(found[0])
            return self.property_set(found[3], found[0]) ^ alone ^ (ALL if (found[1] == "P") != bool(found[2]) else 0)
        points = self.shorthand()
        if points is None:
            return None
        self.letters = ""
        return points ^ alone

    def property_set(self, name: str, text: str) -> Points:
        points = super().property_set(name, text)
        return points & ~_LATIN_NUMBERS if name.lower() == "word" else points

    def posix_set(self, name: str, negated: bool) -> Points:
        if name not in _POSIX_CLASSES:
            raise Unreadable(f"[:{name}:]")
        points = charsets.categories("P S") if name == "punct" else self.property_set(name, name)
        return ALL ^ points if negated else points

    def class_item(self) -> str | Points:
        if self.peek(r"\[:[^\]]*:\]") and not self.peek(self.POSIX):
            raise self.stuck()
        return super().class_item()

    def other_character(self, in_class: bool) -> str | None:
        if found := self.take(r"(?:\\x[89A-Fa-f][0-9A-Fa-f])"):
            return self._from_bytes(found[0])
        if found := self.take(r"\\(0[0-7]{0,2}|1[0-7]{2})"):
            return chr(int(found[1], 8))
        found = self.take(r"\\([pP](?!\{)|U)")  # so `\pL` is two letters
        return found[1] if found else None

    def _from_bytes(self, first: str) -> str:
        """Beyond ASCII, `\\xc3\\xa9` gives the bytes of a character's UTF-8."""
        following = 1 + (first.lower() >= r"\xe0") + (first.lower() >= r"\xf0")
        rest = self.take(rf"(?:\\x[0-9A-Fa-f]{{2}}){{{following}}}")
        try:
            return bytes.fromhex((first + (rest[0] if rest else "")).replace(r"\x", "")).decode()
        except UnicodeDecodeError:
            raise Unreadable(first) from None


class Tiktoken(_Engine):
    NAME = "tiktoken"
    HEXADECIMAL = r"\\[xuU]\{([0-9A-Fa-f]{1,8})\}|\\x([0-9A-Fa-f]{2})|\\u([0-9A-Fa-f]{4})|\\U([0-9A-Fa-f]{8})"
    FLAGS: ClassVar = {flag: flag for flag in "imsx"}
    NAMED_GROUP = r"\(\?(?:P?<([A-Za-z_]\w*)>|'([A-Za-z_]\w*)')"
    REFERENCE = _Engine.REFERENCE + r"|\(\?P=(\w+)\)"

    def __init__(self, expression: str) -> None:
        super().__init__(expression)
        self.operators = ("&&", "--", "~~")

    def definitions(self) -> dict[str, str]:
        lines = "m" in self.flags
        return {
            "^": parser.LINE_START if lines else parser.TEXT_START,
            "$": parser.LINE_END if lines else parser.TEXT_END,
            r"\A": parser.TEXT_START,
            r"\z": parser.TEXT_END,
            r"\Z": rf"(?=\n*{parser.TEXT_END})",
            r"\R": parser.LINE_BREAK,
            r"\N": r"[^\n]",
            r"\O": r"[\s\S]",
            r"\<": parser.WORD_START,
            r"\>": parser.WORD_END,
        }

    def special(self) -> Node | None:
        if self.peek(r"\\[bB]\{") or ("x" in self.flags and self.peek(r"\{")):
            raise self.stuck()
        return None

    def after_flags(self, parts: list[Node]) -> None:
        if self.openings and self.openings[-1] != "(?:":
            raise Unreadable("a switch such as (?i) in a group that it outlasts")

    def repeated(self, node: Node) -> Node:
        repeated = super().repeated(node)
        if self.peek(r"\(\?#") and self.skip() and self.peek(r"[?+]"):
            raise self.stuck()
        return repeated

    def fold_member(self, points: Points) -> Points:
        return self.fold(points)

    def union(self, first: bool) -> Points:
        if first and (found := self.peek(r"--|\]-[^\]]")):
            raise Unreadable(f"[{found[0]}")
        return super().union(first)

    def named_set(self, in_class: bool) -> Points | None:
        if not (found := self.take(r"\\([pP])(?:([A-Z])|\{(\^?)([^}]*)\})")):
            return self.shorthand()
        self.properties.append(found[0])
        name = found[2] or re.sub(r"(?i)^(?:(?:gc|general_?category|sc|script)[=:]|is(?=..))", "", found[4])
        points = self.fold(self.property_set(name, found[0]))
        return ALL ^ points if (found[1] == "P") != bool(found[3]) else points

    def posix_set(self, name: str, negated: bool) -> Points:
        if name not in _POSIX_CLASSES:
            raise Unreadable(f"[:{name}:]")
        chars = self.define(_POSIX_CLASSES[name])
        assert isinstance(chars, Chars)
        return self.fold(chars.points) ^ (ALL if negated else 0)

    def other_character(self, in_class: bool) -> str | None:
        return None
