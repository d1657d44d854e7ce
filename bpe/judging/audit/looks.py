"""What is suspect in a token's own text, and in the way that it was merged."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from bpe.judging.audit.findings import Finding

USUAL_WORDS = 4
_OWN_MERGES = 4  # fewer than 1 token in 5,000 takes so many
_RUN_CHARACTERS = 8  # distinct

# These serve as bans too, so `re` and `regex` must read them alike.
_LONG = re.compile(r"\S{33}|\s{65}")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2066-\u2069\ufeff\ufffd]")

_STRAY_BYTE = re.compile(r"[\udc80-\udcff]")
_OF_ONE_CHARACTER = re.compile(r"[\udcc0-\udcff]?[\udc80-\udcbf]*")
_AT_NAME = re.compile(r"@([a-z][a-z0-9-]{3,})")
_ALPHANUMERIC = re.compile(r"[A-Za-z0-9]")
_IN_ORDER = "01234567890123456789 abcdefghijklmnopqrstuvwxyz 0123456789abcdefghijklmnopqrstuvwxyz"


class _Shape(NamedTuple):
    why: str
    score: int
    expression: re.Pattern[str]
    distinct: int = 0  # the characters that a match must have, so that 00000000 is no secret
    is_ban: bool = False  # whether all that matches is worth banning


_SHAPES = (
    _Shape("an e-mail address", 20, re.compile(r"@[A-Za-z0-9-]{2,}\.[A-Za-z]{2}"), is_ban=True),
    _Shape(
        "begins like an access key",
        20,
        re.compile(r"\b(?:A[KS]IA|AIza|eyJ|gh[opsu]_|glpat-|hf_(?=\w{20})|xox[abp]-|[sr]k[-_](?=[\w-]{16}))[\w-]{8,}"),
        6,
    ),
    _Shape("an IP address", 8, re.compile(r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}"), 4, is_ban=True),
    _Shape("a web address", 4, re.compile(r"(?::/{2}|www\.)[A-Za-z0-9-]{2,}\.[A-Za-z]{2}"), is_ban=True),
    _Shape("a long number", 6, re.compile(r"[0-9](?:[ -]?[0-9]){8,}"), 5),
    _Shape("letters and digits, as in a key or a hash", 10, re.compile(r"(?:[A-Za-z]{1,12}[0-9]{1,12}){3,}"), 7),
    _Shape("random letters", 8, re.compile(r"(?ai)[b-df-hj-np-tv-xz]{9,}"), 7),
)
_SHORTEST_SECRET = 5


@dataclass(frozen=True)
class Looks:
    texts: Collection[str]  # of all the model's tokens
    own_merges: Mapping[int, int]
    superwords: Collection[int] = ()
    max_words: int = USUAL_WORDS

    def findings(self, token: int, text: str) -> Iterator[Finding]:
        if len(text) >= _SHORTEST_SECRET:
            yield from filter(None, [self._secret(token, text), self._repeated(token, text)])
        if controls := _CONTROL.findall(text):
            why = "has " + ", ".join(f"U+{ord(character):04X}" for character in sorted(set(controls))[:3])
            yield Finding("control", token, why, len(controls), _CONTROL.pattern)
        if _STRAY_BYTE.search(text) and not _OF_ONE_CHARACTER.fullmatch(text):
            end = "begins" if "\udc80" <= text[0] <= "\udcbf" else "ends"
            yield Finding("partial", token, f"{end} inside a character", len(text))

    def _secret(self, token: int, text: str) -> Finding | None:
        own = self.own_merges.get(token, 0)
        for shape in _SHAPES if len(text) >= 6 else ():
            found = shape.expression.search(text)
            if found and len(set(found[0])) >= shape.distinct and found[0].lower() not in _IN_ORDER:
                ban = shape.expression.pattern if shape.is_ban else ""
                return Finding("secret", token, shape.why, shape.score + own, ban)
        # A word after an @ is a decorator or a tag.
        if (name := _AT_NAME.search(text)) and (own >= _OWN_MERGES or not self._is_word(name[1])):
            return Finding("secret", token, "like the domain of an e-mail address", 2 * own + len(name[1]) / 4)
        is_spelled_out = own >= max(_OWN_MERGES + 2, len(text) / 3) and len(_ALPHANUMERIC.findall(text)) >= 12
        if is_spelled_out and text[1:].lower() not in _IN_ORDER:
            return Finding("secret", token, "like a key: it shares next to nothing with other words", 8 + own)
        return None

    def _is_word(self, name: str) -> bool:
        return any(f" {form}" in self.texts for form in (name, name.title()))

    def _repeated(self, token: int, text: str) -> Finding | None:
        own = self.own_merges.get(token, 0)
        words = len(text.split())
        if words > self.max_words:
            why = f"{words:,} words"
            ban = rf"(?:\S+\s+){{{self.max_words}}}\S"
        elif _LONG.search(text):
            why = f"{len(text):,} characters"
            ban = _LONG.pattern
        elif own >= _OWN_MERGES and len(set(text)) > _OWN_MERGES:
            why = f"repeated word for word: {own} merges serve it alone"
            ban = ""
        else:
            return None
        if ban and len(set(text)) <= min(_RUN_CHARACTERS, len(text) / 4):
            return Finding("run", token, f"{len(text):,} characters", len(text), ban)
        if token in self.superwords and words <= self.max_words:
            return None
        return Finding("boilerplate", token, why, own + len(text) / 16, ban)
