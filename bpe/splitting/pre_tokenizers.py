"""The pre-tokenizers, which split text into words.

Each splits the output of the one before it. Text that a pattern does not match is kept, as a word of its own.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from bpe.errors import InputError
from bpe.splitting import dialects
from bpe.splitting.spacing import Sentences, Spaces
from bpe.types import Json

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SPACE = r"\s*[\r\n]+|\s+(?!\S)|\s+"

# Spelled so that tiktoken and Hugging Face read them alike. In tiktoken's own cl100k the digits are
# `\p{N}{1,3}+`, which Hugging Face would take as a repeat; and `\s++$` must stay possessive, because
# `$` is a line end there.
PATTERNS = {
    "gpt2": (r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",),
    "cl100k": (
        r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}| ?[^\s\p{L}\p{N}]++[\r\n]*+"
        r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s",
    ),
    "o200k": (
        rf"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}?|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}?"
        rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACE}",
    ),
    "llama3": (rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACE}",),
    "qwen2": (rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACE}",),
    "qwen3.5": (rf"{_CONTRACTION}|{_LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{_SPACE}",),
    "tekken": (
        rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACE}",
    ),
    "deepseek": (
        r"\p{N}{1,3}",
        "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
        r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
        rf"| ?[\p{{P}}\p{{S}}]+[\r\n]*|{_SPACE}",
    ),
}
CUSTOM = "regex:"
MAX_DIGITS = 16

_DIGIT_RUN = re.compile(r"\\p\{N\}(?:\+|\{1,\d+\}|(?=\||$))")  # in a named pattern, but not inside a class
# Hugging Face's `Digits` asks Rust, which knows 13 numbers that Unicode 16 does not.
_NUMERIC = r"[\p{N}\U00011de0-\U00011de9\U00016ff4-\U00016ff6]"


@dataclass(frozen=True)
class Pattern:
    r"""Splits by a named pattern, or by `regex:EXPRESSION`.

    >>> Pattern("deepseek", digits=2).expressions[0]
    '\\p{N}{1,2}'
    """

    name: str
    digits: int | None = None  # the maximum number of digits in a word, if it differs from the named pattern's

    @property
    def is_named(self) -> bool:
        return self.name in PATTERNS

    @property
    def expressions(self) -> tuple[str, ...]:
        if not self.is_named:
            return (self.name.removeprefix(CUSTOM),)
        if self.digits is None:
            return PATTERNS[self.name]
        run = r"\p{N}" if self.digits == 1 else rf"\p{{N}}{{1,{self.digits}}}"
        return tuple(_DIGIT_RUN.sub(lambda _: run, expression) for expression in PATTERNS[self.name])

    def with_digits(self, digits: int) -> "Pattern":
        """Return this named pattern with at most this many digits in a word."""
        changed = Pattern(self.name, digits)
        own = Pattern(self.name)
        return own if changed.expressions == own.expressions else changed

    def __str__(self) -> str:
        return f"{self.name} with digits in groups of {self.digits}" if self.digits else self.name


@dataclass(frozen=True)
class Digits:
    """Sets each digit apart, or each run of digits."""

    individual: bool

    @property
    def expressions(self) -> tuple[str, ...]:
        return (_NUMERIC if self.individual else f"{_NUMERIC}+",)

    def __str__(self) -> str:
        return "single digits" if self.individual else "runs of digits"


@dataclass(frozen=True)
class PrefixSpace:
    """Puts a space before each piece that does not start with one."""

    @property
    def expressions(self) -> tuple[str, ...]:
        return ()

    def __str__(self) -> str:
        return "prefix space"


PreTokenizer = Pattern | Digits | PrefixSpace | Spaces | Sentences
_TYPES: dict[str, type[PreTokenizer]] = {"pattern": Pattern, "digits": Digits, "prefix_space": PrefixSpace}
_TYPES |= {"spaces": Spaces, "sentences": Sentences}


def step_to_json(step: PreTokenizer) -> Json:
    return {"type": next(name for name, kind in _TYPES.items() if isinstance(step, kind)), **asdict(step)}


def step_from_json(fields: Json) -> PreTokenizer:
    return _TYPES[fields["type"]](**{name: value for name, value in fields.items() if name != "type"})


def check_pattern(pattern: str) -> str:
    """Check a user's `pattern`, and return it in the form to store."""
    if pattern in PATTERNS or pattern == "none":
        return pattern
    if not pattern.startswith(CUSTOM):
        raise InputError(f"unknown pattern {pattern!r}; use {', '.join(PATTERNS)}, none or regex:EXPRESSION")
    return CUSTOM + dialects.read(pattern.removeprefix(CUSTOM))


def _named_patterns() -> Iterator[Pattern]:
    return (Pattern(name, digits) for digits in (None, *range(1, MAX_DIGITS + 1)) for name in PATTERNS)


def named(expressions: Sequence[str]) -> Pattern | None:
    """Return the named pattern that has these expressions, if any. Line ends and letters may be escaped or not."""
    wanted = list(map(_respelled, expressions))
    return next((known for known in _named_patterns() if list(map(_respelled, known.expressions)) == wanted), None)


def _respelled(expression: str) -> str:
    expression = expression.replace("\r", r"\r").replace("\n", r"\n")
    return re.sub(r"\\u([1-9][0-9a-fA-F]{3})", lambda found: chr(int(found[1], 16)), expression)


def patterns_of(expressions: Sequence[str], engine: dialects.Engine) -> list[Pattern]:
    """Return the pre-tokenizers for expressions that another tool's file applies in turn."""
    if whole := named(expressions):
        return [whole]
    return [named([one]) or Pattern(CUSTOM + dialects.read(one, engine)) for one in expressions]
