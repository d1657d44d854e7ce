"""Read and write regular expressions in the dialects of the engines that a tokenizer meets.

An expression is stored, and run, in the dialect of the `regex` package. Other dialects are translated
at the door: a parser for each gives a tree of what the text means there. If that is also what it means
on the other side the text stays as it is, and if not it is written anew from the tree.
"""

import contextlib
from typing import Literal, NamedTuple

import regex

from bpe.errors import InputError
from bpe.splitting.dialects import engines, obstacles, tree, users, writer
from bpe.splitting.dialects.characters import Unreadable
from bpe.splitting.dialects.parser import Parser, parse
from bpe.splitting.dialects.stored import Stored, compile_regex

__all__ = ["Engine", "Spelling", "compile_regex", "read", "write"]

Engine = Literal["huggingface", "tiktoken"]

_TITLES = {"huggingface": "Hugging Face", "tiktoken": "tiktoken"}
_PARSERS: dict[str, type[Parser]] = {"huggingface": engines.HuggingFace, "tiktoken": engines.Tiktoken}
_WRITERS = {"huggingface": writer.HuggingFaceWriter, "tiktoken": writer.TiktokenWriter}
_REFUSALS = (regex.error, ValueError, OverflowError, RecursionError)  # of the `regex` package


class Spelling(NamedTuple):
    expression: str
    unequal: tuple[str, ...] = ()  # the constructs for which the engine has no equal


def read(expression: str, engine: Engine | None = None) -> str:
    r"""The form to store, of an expression that a user wrote or that an engine's file holds.

    >>> print(read(r"[\p{L}&&[^\p{Han}]]+"))
    [^\P{L}\p{Han}]+
    >>> print(read(r"\d{1,3}+|\h", "huggingface"))
    (?:\d{1,3})+|[0-9A-Fa-f]
    """
    return _read_foreign(expression, engine) if engine else _read_users(expression)


def write(expression: str, engine: Engine) -> Spelling:
    r"""A stored expression, spelled so that an engine reads it as we do.

    >>> print(write(r"(?P<word>\pL+)|\d{1,3}+", "huggingface").expression)
    (?:[\p{L}]+)|(?>\d{1,3})
    >>> write(r"\X", "huggingface").unequal
    ('\\X',)
    """
    try:
        root, oddities = parse(expression, Stored)
        unequal = [*oddities, *obstacles.differences(root, engine)]
        same = None if oddities else _same_in(_PARSERS[engine], expression, root)
        if not same or not obstacles.loads(same, engine):
            written = _WRITERS[engine](root)
            expression, unequal = written.expression, unequal + written.unequal
    except (Unreadable, RecursionError) as error:
        unequal = [str(error)]
    return Spelling(expression, tuple(dict.fromkeys(unequal)))


def _same_in(dialect: type[Parser], expression: str, root: tree.Node) -> tree.Node | None:
    """An expression's tree in another dialect, if it means there what `root` does."""
    try:
        other, oddities = parse(expression, dialect)
    except Unreadable:
        return None
    return other if not oddities and tree.mean_the_same(root, other) else None


def _read_foreign(expression: str, engine: Engine) -> str:
    try:
        root, oddities = parse(expression, _PARSERS[engine])
        for construct in (*oddities, *obstacles.differences(root, engine)):
            raise Unreadable(construct)
    except Unreadable as construct:
        raise InputError(
            f"the pattern {expression} cannot be read exactly as {_TITLES[engine]} reads it, because of {construct}"
        ) from None
    return expression if _same_in(Stored, expression, root) else writer.Writer(root).expression


def _read_users(expression: str) -> str:
    stored = expression
    # If the engines' reading of the brackets leaves no expression, the package's own has its turn.
    with contextlib.suppress(Unreadable, KeyError, *_REFUSALS):
        translated = users.translate(expression)
        compile_regex(translated)
        stored = translated
    try:
        compiled = compile_regex(stored)
    except _REFUSALS as error:
        raise InputError(f"the pattern {expression} is not a regular expression: {error}") from None
    if compiled.match(""):
        raise InputError(f"the pattern regex:{expression} matches empty text; make it take at least one character")
    for found in regex.finditer(r"\\[pPx]\{[^}]*\}|\\.|(\{\d*,?\d+,?\}\+)", stored):
        if found[1]:
            raise InputError(
                f"the pattern has {found[1]}, which is possessive in tiktoken but a repeat in Hugging Face; "
                f"write {found[1][:-1]} or use an atomic group, (?>...)"
            )
    return stored
