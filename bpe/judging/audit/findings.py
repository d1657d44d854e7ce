"""The kinds of suspect token, the record of one finding, and helpers that quote findings in messages."""

from typing import Literal, NamedTuple

from bpe.types import Json

Suspicion = Literal["secret", "boilerplate", "one_file", "overfitted", "run", "control", "partial", "unreachable"]

# The most serious kind comes first.
TITLES: dict[Suspicion, str] = {
    "secret": "Like an address or a secret",
    "boilerplate": "Boilerplate",
    "one_file": "From one file",
    "overfitted": "Far commoner in training than in the held-out text",
    "run": "Long runs",
    "control": "Control characters",
    "partial": "Whole and partial characters mixed",
    "unreachable": "Unreachable",
}
TOP = 10  # the default number of tokens that are listed for each kind


class Finding(NamedTuple):
    """One reason to suspect one token."""

    kind: Suspicion
    token: int
    why: str
    score: float  # higher is more suspect, within a kind
    ban: str = ""  # a regular expression that matches this token and similar ones, if there is one


def quoted(text: str, longest: int = 40) -> str:
    """Quote and shorten a token's readable text, for a line of a table or a message."""
    return f'"{text}"' if len(text) <= longest else f'"{text[: longest - 3]}"...'


def examples(found: Json) -> str:
    """Quote the first few tokens of one kind in an audit."""
    return " ".join(quoted(token["text"], 32) for token in found["tokens"][:3])


def grave_kinds(audit: Json | None) -> Json:
    """Return an audit's findings by kind, except for partial characters, which any byte-level vocabulary has."""
    return {kind: found for kind, found in audit["kinds"].items() if kind != "partial"} if audit else {}
