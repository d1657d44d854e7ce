"""Character properties that are the same under every Python and every release of `regex`.

The table is written by scripts/make_unicode_table.py.
"""

import functools
import json
import unicodedata
from pathlib import Path
from typing import Literal

import numpy as np

from bpe.words.texts import Array

Form = Literal["NFC", "NFKC"]

_TABLE = json.loads((Path(__file__).parent / "unicode.json").read_bytes())
VERSION: str = _TABLE["version"]
_UNASSIGNED = 0xFFFF  # a noncharacter: no Unicode version will ever assign it

# Beyond ASCII, the characters that named patterns tell from others of their category:
# NEL is a control that is white space, and the long s matches `(?i:s)`.
_SINGULAR = [*range(128), 0x85, 0x17F]


def code_points(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)


def _text(points: Array) -> str:
    return points.astype(np.uint32).tobytes().decode("utf-32-le", "surrogatepass")


@functools.cache
def _categories() -> tuple[list[str], Array]:
    """The categories' names, and each code point's index among them."""
    runs = _TABLE["categories"].split()
    names = sorted(set(runs))
    return names, np.repeat(np.array([names.index(run) for run in runs], np.uint8), _TABLE["run_lengths"])


@functools.cache
def _unassigned() -> Array:
    names, categories = _categories()
    return categories == names.index("Cn")


def by_category() -> tuple[str, Array]:
    """A few sample characters, and for each code point the sample that a named pattern treats alike."""
    names, categories = _categories()
    samples = [0x180 + int(np.argmax(categories[0x180:] == index)) for index in range(len(names))]
    samples[names.index("Cc")], samples[names.index("Cn")] = 0x80, _UNASSIGNED
    sample_of = categories.copy()
    sample_of[_SINGULAR] = np.arange(len(names), len(names) + len(_SINGULAR))
    return _text(np.array(samples + _SINGULAR)), sample_of


def by_character() -> tuple[str, Array]:
    """Like `by_category`, for any pattern: each assigned character is its own sample."""
    assigned = np.flatnonzero(~_unassigned())
    sample_of = np.zeros(len(_unassigned()), np.int32)
    sample_of[assigned] = np.arange(1, len(assigned) + 1)
    return chr(_UNASSIGNED) + _text(assigned), sample_of


def as_in_table(text: str) -> str:
    """Replace characters newer than our table by one that the `regex` package also takes as unassigned."""
    if text.isascii():
        return text
    points = code_points(text)
    newer = _unassigned()[points]
    return _text(np.where(newer, _UNASSIGNED, points)) if newer.any() else text


@functools.cache
def not_normalized() -> Array:
    table = _unassigned().copy()
    table[_TABLE["not_normalized"]] = True
    return table


def normalize(form: Form, text: str) -> str:
    """Normalize as Hugging Face does: characters newer than its tables stay as they are."""
    if unicodedata.is_normalized(form, text):
        return text
    parts, start = [], 0
    for at in np.flatnonzero(not_normalized()[code_points(text)]).tolist():
        parts += [unicodedata.normalize(form, text[start:at]), text[at]]
        start = at + 1
    return "".join([*parts, unicodedata.normalize(form, text[start:])])


def is_stable(character: str) -> bool:
    """Whether normalization neither changes this character nor joins it to the one before."""
    return (
        unicodedata.is_normalized("NFKD", character)
        and unicodedata.category(character)[0] != "M"
        and not "\u1160" <= character <= "\u11ff"  # Hangul vowels and finals
    )
