"""The dialect of a user's `pattern`: the stored one, but with `&&` and nested classes as the engines read them."""

import re

from bpe.splitting.dialects import parser, sets
from bpe.splitting.dialects.characters import Unreadable
from bpe.splitting.dialects.charsets import Points
from bpe.splitting.dialects.stored import Stored
from bpe.splitting.dialects.tree import Chars

# All that may hide a bracket, and last a bracket.
_TOKEN = re.compile(r"\\.|\(\?#(?:\\.|[^\\)])*\)|\(\?[A-Za-z01]*(?:-[A-Za-z]+)?[:)]|[()#\[]", re.DOTALL)


class _Class(Stored):
    """Reads one class of an expression that may not compile as it stands."""

    def __init__(self, expression: str, at: int, nests: bool) -> None:
        super().__init__("")
        self.expression, self.at = expression, at
        self.nests, self.operators = nests, ("&&",) if nests else ()
        self.is_plain = True  # whether it has neither an operator nor a bracket among its members

    def operations(self, first: bool, strength: int = 0) -> Points:
        return parser.Parser.operations(self, first)

    def operator(self) -> str | None:
        operator = super().operator()
        self.is_plain &= not operator
        return operator

    def class_item(self) -> str | Points:
        self.is_plain &= not self.peek(r"\[") or bool(self.peek(self.POSIX))
        return super().class_item()

    def false_range(self, start: int, points: Points) -> Points:
        if self.nests and re.search(r"(?<!\\)-\[(?!:)", self.expression[start : self.at]):
            raise self.stuck()  # in `[A-[]` the bracket ends a range
        return super().false_range(start, points)


def translate(expression: str) -> str:
    """The stored form. A bracket that opens no nested class stays a bracket, as in `[^\\s[]`."""
    if re.search(r"(?<!\\)\(\?[A-Za-z]*V1", expression):  # the package has nested classes of its own then
        return expression
    pieces, done, changed = [], 0, False
    for start, reader, points in _classes(expression):
        if not reader.is_plain:
            pieces += [expression[done:start], _spell(points, reader)]
            done, changed = reader.at, changed or reader.nests
    return "".join([*pieces, expression[done:]]) if changed else expression


def _spell(points: Points, reader: _Class) -> str:
    text = sets.spell(Chars(points=points, properties=tuple(reader.properties)))
    return text if text[0] in "[(" else f"[{text}]"


def _classes(expression: str) -> list[tuple[int, _Class, Points]]:
    """Each class: where it starts, the reader that stopped at its end, and what it matches."""
    classes, at = [], 0
    verbose = [False]  # for each open group
    while token := _TOKEN.search(expression, at):
        text, at = token[0], token.end()
        if text == "[":
            reader, points = _read_class(expression, token.start())
            classes.append((token.start(), reader, points))
            at = reader.at
        elif text == "#" and verbose[-1]:
            at = (expression + "\n").index("\n", at)
        elif text == ")":
            verbose = verbose[:-1] or [False]
        elif text[0] == "(" and not text.startswith("(?#"):
            on, _, off = text.partition("-")
            now = ("x" in on or verbose[-1]) and "x" not in off
            verbose = [*(verbose[:-1] if text[-1] == ")" else verbose), now]
    return classes


def _read_class(expression: str, start: int) -> tuple[_Class, Points]:
    try:
        reader = _Class(expression, start, nests=True)
        return reader, reader.bracketed()
    except (Unreadable, RecursionError):
        reader = _Class(expression, start, nests=False)
        return reader, reader.bracketed()
