"""What a vocabulary is made of: its tokens by length and by script."""

from collections import Counter
from typing import NamedTuple

import regex

from bpe.model.alphabet import TokenKind
from bpe.model.vocabulary import Vocabulary

LONGEST_BAR = 20

_SCRIPTS = (
    *("Latin", "Cyrillic", "Greek", "Han", "Hiragana", "Katakana", "Hangul", "Arabic", "Hebrew"),
    *("Devanagari", "Bengali", "Gurmukhi", "Gujarati", "Oriya", "Tamil", "Telugu", "Kannada", "Malayalam"),
    *("Sinhala", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan", "Georgian", "Armenian", "Ethiopic"),
)
_NOT_ORDINARY = {TokenKind.SPECIAL: "Special tokens", TokenKind.ADDED: "Added tokens", TokenKind.GAP: "Skipped ids"}
_LETTER = regex.compile(r"(?V1)[[\p{L}\p{M}]--[\p{Script=Common}\p{Script=Inherited}]]")
_SCRIPT = regex.compile("|".join(rf"(?P<{name}>\p{{Script={name}}})" for name in _SCRIPTS))


class Bar(NamedTuple):
    label: str
    tokens: int


def script_of(token: bytes) -> str:
    """The script of the first letter, or else what kind of text it is: `b" 12"` is `"Digits"`."""
    text = token.decode("utf-8", "ignore")
    if letter := _LETTER.search(text):
        script = _SCRIPT.match(letter[0])
        return str(script.lastgroup) if script else "Other scripts"
    if len(text.encode()) < len(token):
        return "Partial characters"
    if text.isspace():
        return "White space"
    return "Digits" if any(map(str.isnumeric, text)) else "Symbols"


def token_scripts(vocabulary: Vocabulary) -> list[str]:
    return [
        _NOT_ORDINARY.get(kind) or script_of(token)
        for token, kind in zip(vocabulary.tokens, vocabulary.kinds, strict=True)
    ]


def script_bars(scripts: list[str]) -> list[Bar]:
    return [Bar(*pair) for pair in Counter(scripts).most_common()]


def length_bars(vocabulary: Vocabulary) -> list[Bar]:
    """The ordinary tokens of each length in bytes. The longest share the last bar."""
    counts = Counter(min(len(token), LONGEST_BAR) for token in vocabulary.ordinary_ids)
    return [Bar(f"{n}{'+' * (n == LONGEST_BAR)}", counts[n]) for n in range(1, max(counts) + 1)]
