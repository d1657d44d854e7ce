"""Spell a set of code points so that the `regex` package, Hugging Face and tiktoken all read it alike."""

import functools
import re
from typing import NamedTuple

from bpe.splitting.dialects import charsets, engines, parser, stored
from bpe.splitting.dialects.characters import Unreadable
from bpe.splitting.dialects.charsets import SCALARS, Points
from bpe.splitting.dialects.tree import Chars

DIALECTS = (stored.Stored, engines.HuggingFace, engines.Tiktoken)
_CONTROLS = {"\t": r"\t", "\n": r"\n", "\r": r"\r"}
# Tried where the properties that an expression names itself leave many ranges to list.
_USUAL = (r"\w", r"\p{Alphabetic}", r"\p{Lowercase}", r"\p{Uppercase}", r"\s", *(rf"\p{{{c}}}" for c in "LMNPSZC"))
_USUAL += (r"\d", r"\p{Lu}", r"\p{Ll}", r"\p{Cn}", r"\p{Cf}", r"\p{Co}")
_SHORT = 30  # characters of a spelling that is not worth improving


class _Property(NamedTuple):
    text: str
    least: Points  # what it matches in every dialect
    most: Points  # and in any


class _Cover(NamedTuple):
    properties: str
    rest: Points  # to be listed
    length: int  # of the text, roughly

    def text(self) -> str:
        return self.properties + "".join(_range(first, last) for first, last in charsets.runs(self.rest))


def spell(chars: Chars, *, may_look: bool = True) -> str:
    """The shortest of a class, a negated class and, if `may_look`, a class behind a look-ahead."""
    points = chars.scalars
    if points.bit_count() == 1:
        return _character(points.bit_length() - 1, r"\.^$|?*+()[]{}#")
    if points in (0, SCALARS):
        return r"[\s\S]" if points else "[^\\x00-\U0010ffff]"
    named = [known for text in dict.fromkeys(chars.properties) for known in _properties(text)]
    best = _shortest(points, named, may_look)
    if len(best) > 4 * _SHORT:
        usual = [known for text in _USUAL for known in _properties(text)]
        best = min(best, _shortest(points, named + usual, may_look), key=len)
    return best


def _shortest(points: Points, properties: list[_Property], may_look: bool) -> str:
    others = SCALARS ^ points
    direct, negated = _cover(points, points, properties), _cover(others, others, properties)
    forms = [("[{}]", [direct]), ("[^{}]", [negated])]
    if may_look and min(direct.length, negated.length) > _SHORT:
        # Perhaps the set is simpler with one more property in it, which a look-ahead then takes out.
        for wider in dict.fromkeys(points | known.most for known in properties):
            if wider != points:
                covers = [_cover(wider & others, others, properties), _cover(points, wider, properties)]
                forms.append(("(?:(?![{}])[{}])", covers))
    form, covers = min(forms, key=lambda option: len(option[0]) + sum(cover.length for cover in option[1]))
    return form.format(*(cover.text() for cover in covers))


def _cover(needed: Points, allowed: Points, properties: list[_Property]) -> _Cover:
    """The members of a class that matches all that is needed, and only what is allowed."""
    names, runs = "", charsets.count_runs(needed)
    for known in properties:
        if runs and known.most & allowed == known.most:
            left = needed ^ needed & known.least
            if (fewer := charsets.count_runs(left)) < runs:
                names, needed, runs = names + known.text, left, fewer
    return _Cover(names, needed, len(names) + 8 * runs)


@functools.lru_cache(maxsize=64)
def _properties(text: str) -> tuple[_Property, ...]:
    """A property and its opposite, under a name that all dialects know. Nothing if there is none."""
    if text[1] in "pP":
        name = re.sub(r"^\^?(?:.*[=:]|Is)?", "", text[2:].strip("{}"))
        texts = rf"\p{{{name}}}", rf"\P{{{name}}}"
    else:
        texts = text.lower(), text.upper()
    readings = [_read_class(f"[{texts[0]}]", dialect) for dialect in DIALECTS]
    if not all(readings):
        return ()
    least, most = functools.reduce(int.__and__, readings), functools.reduce(int.__or__, readings)
    return _Property(texts[0], least, most), _Property(texts[1], SCALARS ^ most, SCALARS ^ least)


def _read_class(text: str, dialect: type[parser.Parser]) -> Points:
    try:
        root = parser.parse(text, dialect).root
    except Unreadable:
        return 0
    return root.scalars if isinstance(root, Chars) else 0


def _range(first: int, last: int) -> str:
    low, high = (_character(point, r"\[]^-&~|") for point in (first, last))
    return low if first == last else low + high if first + 1 == last else f"{low}-{high}"


def _character(point: int, special: str) -> str:
    character = chr(point)
    if character in special:
        return "\\" + character
    if " " <= character <= "~" or point > 0xFFFF:  # beyond U+FFFF the dialects have no escape in common
        return character
    return _CONTROLS.get(character, rf"\u{point:04x}")
