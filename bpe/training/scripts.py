"""Keep an extension to some Unicode scripts, so that text in all other scripts keeps its ids.

A character's script is its Script property. Script_Extensions would not do: it gives the danda to Devanagari, and then
extending for Hindi could change Bengali text. Only the characters of Unicode 16 count, whichever release of `regex`
looks them up.
"""

import bisect
import difflib
import functools
import sys
import unicodedata
from dataclasses import dataclass

import numpy as np
import regex

from bpe.errors import InputError
from bpe.splitting import unicode
from bpe.splitting.dialects import charsets
from bpe.splitting.spacing import MARK
from bpe.words.texts import Array

_NAMES = """
Adlam Ahom Anatolian_Hieroglyphs Arabic Armenian Avestan Balinese Bamum Bassa_Vah Batak Bengali Bhaiksuki Bopomofo
Brahmi Braille Buginese Buhid Canadian_Aboriginal Carian Caucasian_Albanian Chakma Cham Cherokee Chorasmian Coptic
Cuneiform Cypriot Cypro_Minoan Cyrillic Deseret Devanagari Dives_Akuru Dogra Duployan Egyptian_Hieroglyphs Elbasan
Elymaic Ethiopic Garay Georgian Glagolitic Gothic Grantha Greek Gujarati Gunjala_Gondi Gurmukhi Gurung_Khema Han
Hangul Hanifi_Rohingya Hanunoo Hatran Hebrew Hiragana Imperial_Aramaic Inscriptional_Pahlavi Inscriptional_Parthian
Javanese Kaithi Kannada Katakana Kawi Kayah_Li Kharoshthi Khitan_Small_Script Khmer Khojki Khudawadi Kirat_Rai Lao
Latin Lepcha Limbu Linear_A Linear_B Lisu Lycian Lydian Mahajani Makasar Malayalam Mandaic Manichaean Marchen
Masaram_Gondi Medefaidrin Meetei_Mayek Mende_Kikakui Meroitic_Cursive Meroitic_Hieroglyphs Miao Modi Mongolian Mro
Multani Myanmar Nabataean Nag_Mundari Nandinagari New_Tai_Lue Newa Nko Nushu Nyiakeng_Puachue_Hmong Ogham Ol_Chiki
Ol_Onal Old_Hungarian Old_Italic Old_North_Arabian Old_Permic Old_Persian Old_Sogdian Old_South_Arabian Old_Turkic
Old_Uyghur Oriya Osage Osmanya Pahawh_Hmong Palmyrene Pau_Cin_Hau Phags_Pa Phoenician Psalter_Pahlavi Rejang Runic
Samaritan Saurashtra Sharada Shavian Siddham SignWriting Sinhala Sogdian Sora_Sompeng Soyombo Sundanese Sunuwar
Syloti_Nagri Syriac Tagalog Tagbanwa Tai_Le Tai_Tham Tai_Viet Takri Tamil Tangsa Tangut Telugu Thaana Thai Tibetan
Tifinagh Tirhuta Todhri Toto Tulu_Tigalari Ugaritic Vai Vithkuqi Wancho Warang_Citi Yezidi Yi Zanabazar_Square
"""
NAMES = tuple(_NAMES.split())
JAPANESE = ("Han", "Hiragana", "Katakana")

_BY_LANGUAGE = {
    "chinese": ("Han",),
    "hindi": ("Devanagari",),
    "japanese": JAPANESE,
    "korean": ("Hangul",),
    "russian": ("Cyrillic",),
}
_CODE_POINTS = range(sys.maxunicode + 1)
_CODE_POINT = regex.compile(r"[Uu]\+([0-9A-Fa-f]{4,6})")
# A character in UTF-8, or as many of its first bytes as there are.
_CHARACTER = regex.compile(rb"[\x00-\x7f]|[\xc2-\xf4][\x80-\xbf]*")
_LEAST_KANA = 0.1  # kana are about half of the letters in Japanese, and next to none in Chinese


def check_script(name: str) -> str:
    """Return the usual spelling of a script's name or of a single code point, or raise InputError.

    >>> [check_script(name) for name in ("greek", "OL CHIKI", "u+0e3f")]
    ['Greek', 'Ol_Chiki', 'U+0E3F']
    """
    if found := _CODE_POINT.fullmatch(name):
        point = int(found[1], 16)
        if point not in _CODE_POINTS or point < 0x80 or point == ord(MARK) or not _assigned()[point]:
            raise InputError(f"{name} is ASCII, stands for a space, or is not a character in Unicode 16")
        return f"U+{point:04X}"
    known = {_folded(known): known for known in NAMES}
    folded = _folded(name)
    if folded in known:
        return known[folded]
    if folded in ("common", "inherited"):
        raise InputError(f"{name!r} is shared by all scripts; name a single character of it, such as U+0E3F")
    near = _BY_LANGUAGE.get(folded) or [known[one] for one in difflib.get_close_matches(folded, known, n=1)]
    hint = f"did you mean {' and '.join(map(repr, near))}?" if near else "examples are Greek, Cyrillic and Han"
    raise InputError(f"{name!r} is not a Unicode script; {hint}")


def _folded(name: str) -> str:
    return regex.sub(r"[ _-]", "", name).lower()


@dataclass(frozen=True)
class Scripts:
    r"""The rule that a new token must belong to one of these scripts.

    Call a character *foreign* if it is not of the scripts. A *sign* is a character of the scripts, or the first bytes
    of one if no foreign character begins with those bytes. A token is allowed if it contains a sign.

    >>> tokens = (" λ".encode(), b" JPEG", b"\xce", b"\xe0\xae", b"\xae\x95", b"\x95\xe0\xae")
    >>> [Scripts(("Greek", "Tamil")).allow(token) for token in tokens]
    [True, False, False, True, False, True]

    A text of foreign characters then keeps its ids:

    1. A sign starts with a byte that only ever starts a character. So wherever the bytes of a sign occur in UTF-8,
       they are the beginning of one character, and that character is not foreign.
    2. So the text contains no sign, and therefore no new token. It does not matter where a token starts or ends,
       or what the base's own tokens are. A space that the tokenizer puts before the text is no sign either.
    3. The text is split as before. Every way of giving a new id needs the new token's bytes to be in a word: a merge,
       a lookup by tiktoken's rank or SentencePiece's score, a whole word under `ignore_merges`, or a new letter.
       So only the base's merges ever apply, and they keep their order.

    Step 2 needs the words to consist of the text's own characters. NFC can compose a character of the scripts from
    foreign ones, so with `is_normalized` such a character is foreign too. NFKC makes nearly every Greek letter from
    some mathematical symbol, so there the promise is about the normalized text. A base that drops bytes from within
    characters could bring a false sign together, and must be refused.

    A code point that Unicode has not assigned is no character, and so is not foreign. Otherwise the gaps in a script's
    own block would keep out the beginnings of its characters, without which no character of three bytes can be merged.
    """

    names: tuple[str, ...]  # as `check_script` returns them
    is_normalized: bool = False

    @functools.cached_property
    def members(self) -> Array:
        """For each code point, whether it is a character of the scripts."""
        members = np.zeros(len(_CODE_POINTS), bool)
        assigned = _characters(_assigned())
        for name in self.names:
            members[_points_in(name, assigned)] = True
        if self.is_normalized:
            foreign_parts = set(unicodedata.normalize("NFD", _characters(_assigned() & ~members)))
            for character in _characters(members):
                if foreign_parts.issuperset(unicodedata.normalize("NFD", character)):
                    members[ord(character)] = False
        return members

    @functools.cached_property
    def _foreign(self) -> Array:
        return _assigned() & ~self.members

    def allow(self, token: bytes) -> bool:
        """Return whether the token contains a sign of the scripts."""
        spans = map(_beginning_with, _CHARACTER.findall(token))
        return any(self.members[span].any() and not self._foreign[span].any() for span in spans)

    def foreign_beginning_with(self, beginning: bytes) -> list[int]:
        """Return the code points of the foreign characters that begin with these bytes."""
        span = _beginning_with(beginning)
        return (span.start + np.flatnonzero(self._foreign[span])).tolist()

    def made_by_nfkc(self) -> list[str]:
        """Return the foreign characters that NFKC turns into characters of the scripts."""
        changed = (one for one in _characters(self._foreign) if not unicodedata.is_normalized("NFKC", one))
        return [one for one in changed if self.allow(unicode.normalize("NFKC", one).encode())]


def main_scripts(totals: Array) -> tuple[str, ...]:
    """Return the script with the most characters, given each code point's count. Japanese's three count as one."""
    present = _characters((totals[: len(_CODE_POINTS)] > 0) & _assigned())
    counts = {(name,): totals[_points_in(name, present)].sum(dtype=float) for name in NAMES}
    together = sum(counts[name,] for name in JAPANESE)
    by_scripts: dict[tuple[str, ...], float] = {names: count for names, count in counts.items() if count}
    if together - counts["Han",] > _LEAST_KANA * together:
        by_scripts = {JAPANESE: together} | by_scripts
    return max(by_scripts, key=by_scripts.__getitem__, default=())


@functools.cache
def _assigned() -> Array:
    return ~charsets.to_mask(charsets.categories("Cn Cs"))


def _characters(mask: Array) -> str:
    return unicode.text_of(np.flatnonzero(mask))


def _points_in(name: str, characters: str) -> Array:
    """Return the code points of those characters that a script or a single code point's name stands for."""
    found = _CODE_POINT.fullmatch(name)
    expression = rf"\U{int(found[1], 16):08x}" if found else rf"\p{{Script={name}}}+"
    return unicode.code_points("".join(regex.findall(expression, characters)))


@functools.lru_cache(2**16)
def _beginning_with(beginning: bytes) -> slice:
    """Return the code points whose UTF-8 begins with these bytes. They are a range, because UTF-8 keeps their order."""

    def first_bytes(point: int) -> bytes:
        return chr(point).encode(errors="surrogatepass")[: len(beginning)]

    start = bisect.bisect_left(_CODE_POINTS, beginning, key=first_bytes)
    return slice(start, bisect.bisect_right(_CODE_POINTS, beginning, key=first_bytes))
