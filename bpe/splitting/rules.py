"""The settings that decide what a word is. Word tables and tokenizers both carry them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from bpe.errors import InputError
from bpe.splitting.compat import stored_pattern
from bpe.splitting.pre_tokenizers import (
    DigitBytes,
    Digits,
    Part,
    Pattern,
    PrefixSpace,
    PreTokenizer,
    step_from_json,
    step_to_json,
)
from bpe.splitting.spacing import Spacing
from bpe.types import Json

_FLAGS = ("strip_before", "strip_after", "normalized")


@dataclass(frozen=True)
class AddedToken:
    """A text that is cut out before splitting, and that has an id of its own."""

    text: str
    special: bool = True  # a special token is plain text, unless the caller allows it
    strip_before: bool = False  # the white space before the token is removed (Hugging Face's lstrip)
    strip_after: bool = False
    normalized: bool = False  # it is looked for after normalization, in what the other added tokens have left


@dataclass(frozen=True)
class SplitRules:
    """How text becomes words: its added tokens, its normalization, and the pre-tokenizers in `steps`."""

    steps: tuple[PreTokenizer, ...]
    normalize: str = "none"
    added: tuple[AddedToken, ...] = ()  # the special ones come first

    def __post_init__(self) -> None:
        object.__setattr__(self, "added", tuple(sorted(self.added, key=lambda token: not token.special)))

    @classmethod
    def of(cls, pattern: str, normalize: str = "none", special_tokens: Iterable[str] = ()) -> SplitRules:
        return cls(() if pattern == "none" else (Pattern(pattern),), normalize, tuple(map(AddedToken, special_tokens)))

    def with_digits(self, digits: int | None) -> SplitRules:
        """Return a copy with at most this many digits in a word. None changes nothing."""
        if digits is None:
            return self
        last = self.steps[-1] if self.steps else None
        if not (isinstance(last, Pattern) and last.is_named):
            raise InputError(f"`digits` needs a named pattern, and not {self}")
        before = (step for step in self.steps[:-1] if not isinstance(step, Digits))
        return replace(self, steps=(*before, last.with_digits(digits)))

    def __str__(self) -> str:
        """Describe the pre-tokenizers in plain words, for messages."""
        return " + ".join(map(str, self.steps)) or "none"

    @property
    def space_handling(self) -> Spacing:
        """The object that rewrites spaces before text is split. For a byte-level tokenizer it changes nothing."""
        return next((step for step in self.steps if isinstance(step, Spacing)), Spacing())

    @property
    def stored_pattern(self) -> str:
        """The pre-tokenizers as manifests and keys spell them. Use `str(rules)` in messages."""
        return stored_pattern(self.steps)

    @property
    def expressions(self) -> tuple[str, ...]:
        """The regular expressions, in the order in which they apply. If there are none, a document is one word."""
        return tuple(expression for step in self.steps for expression in step.expressions)

    @property
    def splitting(self) -> tuple[Part, ...]:
        """The pre-tokenizers as bare expressions, so that rules which differ only in names compare equal."""
        parts = list[Part]()
        for step in self.steps:
            parts += [step] if isinstance(step, DigitBytes | PrefixSpace) else step.expressions
        return tuple(parts)

    @property
    def special_tokens(self) -> tuple[str, ...]:
        return tuple(token.text for token in self.added if token.special)

    def to_json(self) -> Json:
        """Return the stored form. Only `pattern`, `normalize` and `special_tokens` are present when they are empty."""
        fields: Json = {"pattern": self.stored_pattern, "normalize": self.normalize}
        fields["special_tokens"] = list(self.special_tokens)
        more: Json = {flag: [token.text for token in self.added if getattr(token, flag)] for flag in _FLAGS}
        more["added_tokens"] = [token.text for token in self.added if not token.special]
        match self.steps:
            case [Pattern(name, digits)]:
                fields["pattern"] = name
                more["digits"] = digits
            case steps:
                more["steps"] = list(map(step_to_json, steps))
                more["alphabet"] = self.space_handling.stored_alphabet
        return fields | {name: value for name, value in more.items() if value}

    @classmethod
    def from_json(cls, fields: Json) -> SplitRules:
        flagged = [set(fields.get(flag, ())) for flag in _FLAGS]
        added = tuple(
            AddedToken(text, name == "special_tokens", *(text in texts for texts in flagged))
            for name in ("special_tokens", "added_tokens")
            for text in fields.get(name, ())
        )
        steps = tuple(map(step_from_json, fields.get("steps", ())))
        steps = steps or cls.of(fields["pattern"]).with_digits(fields.get("digits")).steps
        return cls(steps, fields["normalize"], added)
