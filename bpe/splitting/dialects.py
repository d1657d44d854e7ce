"""Read and write regular expressions in the dialects of the engines that a tokenizer meets."""

from typing import Literal, NamedTuple

import regex

from bpe.errors import InputError

Engine = Literal["huggingface", "tiktoken"]


class Spelling(NamedTuple):
    expression: str
    unequal: tuple[str, ...] = ()  # the constructs for which the engine has no equal


def compile_regex(expression: str) -> regex.Pattern[str]:
    return regex.compile(expression, regex.MULTILINE)  # in Hugging Face, `^` and `$` are line anchors


def read(expression: str, engine: Engine | None = None) -> str:
    """The form to store, of an expression that a user wrote or that an engine's file holds."""
    try:
        compiled = compile_regex(expression)
    except (regex.error, ValueError, OverflowError) as error:
        raise InputError(f"the pattern {expression} is not a regular expression: {error}") from None
    if compiled.match(""):
        raise InputError(f"the pattern regex:{expression} matches empty text; make it take at least one character")
    for found in regex.finditer(r"\\[pPx]\{[^}]*\}|\\.|(\{\d*,?\d+,?\}\+)", expression):
        if found[1]:
            raise InputError(
                f"the pattern has {found[1]}, which is possessive in tiktoken but a repeat in Hugging Face; "
                f"write {found[1][:-1]} or use an atomic group, (?>...)"
            )
    return expression


def write(expression: str, engine: Engine) -> Spelling:
    """A stored expression, for an engine."""
    if engine == "tiktoken" and ("$" in expression or "^" in expression.replace("[^", "")):
        return Spelling("(?m)" + expression)
    return Spelling(expression)
