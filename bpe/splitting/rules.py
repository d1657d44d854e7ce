"""The settings that decide what a word is. Counts and models both carry them."""

from dataclasses import dataclass
from typing import Any

from bpe.errors import InputError
from bpe.splitting import dialects

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SPACE = r"\s*[\r\n]+|\s+(?!\S)|\s+"

# Spelled so that tiktoken and Hugging Face read them alike. In tiktoken's own cl100k the digits are
# `\p{N}{1,3}+`, which Hugging Face would take as a repeat; and `\s++$` must stay possessive, because
# `$` is a line end there.
PATTERNS = {
    "gpt2": r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    "cl100k": (
        r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}| ?[^\s\p{L}\p{N}]++[\r\n]*+"
        r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
    ),
    "o200k": (
        rf"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}?|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}?"
        rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACE}"
    ),
    "llama3": rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACE}",
    "qwen2": rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACE}",
}
CUSTOM = "regex:"
_STRIPPING = ("strip_before", "strip_after")


def check_pattern(pattern: str) -> str:
    if pattern in PATTERNS or pattern == "none":
        return pattern
    if not pattern.startswith(CUSTOM):
        raise InputError(f"unknown pattern {pattern!r}; use {', '.join(PATTERNS)}, none or regex:EXPRESSION")
    return CUSTOM + dialects.read(pattern.removeprefix(CUSTOM))


@dataclass(frozen=True)
class SplitRules:
    pattern: str = "o200k"
    normalize: str = "none"
    special_tokens: tuple[str, ...] = ()
    # Special tokens of a foreign model that swallow the white space before or after them.
    strip_before: tuple[str, ...] = ()
    strip_after: tuple[str, ...] = ()

    @property
    def expression(self) -> str | None:
        """The regular expression; None if a document is one word."""
        return None if self.pattern == "none" else PATTERNS.get(self.pattern, self.pattern.removeprefix(CUSTOM))

    def to_json(self) -> dict[str, Any]:
        stripping = {name: list(getattr(self, name)) for name in _STRIPPING if getattr(self, name)}
        return {
            "pattern": self.pattern,
            "normalize": self.normalize,
            "special_tokens": list(self.special_tokens),
        } | stripping

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "SplitRules":
        lists = (tuple(fields.get(name, ())) for name in ("special_tokens", *_STRIPPING))
        return cls(fields["pattern"], fields["normalize"], *lists)
