"""Normalize many texts at once in compiled code, with tables that are built from `unicodedata`."""

import functools
import itertools
import unicodedata

import numpy as np

from bpe.kernels import normalize
from bpe.splitting import unicode
from bpe.words.texts import Texts

_END = 0x30000  # no character from here on takes part


@functools.cache
def _tables(form: unicode.Form) -> normalize.Tables:
    known = np.flatnonzero(~unicode.not_normalized()[:_END])
    characters = unicode.text_of(known)
    classes = np.zeros(len(unicode.not_normalized()), np.uint8)
    classes[known] = list(map(unicodedata.combining, characters))
    is_unstable = classes > 0
    parts = {}
    composites = {}
    for character in itertools.compress(characters, map(unicodedata.decomposition, characters)):
        point = ord(character)
        mapping = unicodedata.decomposition(character).split()
        parts[point] = unicodedata.normalize("NFD" if form == "NFC" else "NFKD", character)
        is_unstable[point] |= unicodedata.normalize(form, character) != character
        if mapping[0][0] != "<" and unicodedata.is_normalized("NFC", character):
            first, second = (int(part, 16) for part in mapping)
            composites[first << normalize.POINT_BITS | second] = point
            is_unstable[second] = True
    is_unstable[normalize.VOWELS :][: normalize.VOWEL_COUNT] = True
    is_unstable[normalize.FINALS + 1 :][: normalize.FINAL_COUNT - 1] = True
    part_offsets = np.cumsum([0, *map(len, parts.values())])
    all_parts = unicode.code_points("".join(parts.values())).astype(np.int64)
    pairs, composed = np.array(sorted(composites.items())).T.copy()
    return normalize.Tables(is_unstable, classes, np.array(list(parts)), part_offsets, all_parts, pairs, composed)


def normalized(form: unicode.Form, texts: Texts) -> Texts:
    """Return what `unicode.normalize` gives for each text. Bytes that are not UTF-8 stay as they are.

    >>> list(normalized("NFKC", Texts.of(["e\\u0301 ﬁ".encode()]))) == ["é fi".encode()]
    True
    """
    offsets = np.empty(len(texts) + 1, np.int64)
    room = 2**12
    while True:
        out = np.empty(texts.size + 16 * room, np.uint8)
        points = np.empty((2, room), np.int64)
        runs = normalize.normalize(texts.data, texts.offsets, _tables(form), points, out, offsets)
        if runs != normalize.NO_ROOM:
            return Texts(out[: offsets[-1]], offsets) if runs else texts
        room *= 8
