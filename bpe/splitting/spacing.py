"""How spaces are treated before text is split: left alone, or handled as SentencePiece does.

SentencePiece's files spell a space as ▁. In memory a space stays a space, and a ▁ in the text becomes a space.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from bpe.splitting import scripts
from bpe.words.texts import Array, Texts

if TYPE_CHECKING:
    from bpe.splitting.rules import AddedToken

MARK = "▁"
DIGITS = "0-9０-９"
BOUNDARY = "\x1f"  # in training, it stands for an added token: it is counted as a character, and never joins one
BYTE_PIECES = tuple(f"<0x{byte:02X}>" for byte in range(256))
_has_digit = re.compile(f"[{DIGITS}]").search


@dataclass(frozen=True)
class Spacing:
    """Prepares text for splitting. This base class serves byte-level tokenizers, and leaves the text as it is."""

    stored_alphabet: ClassVar[str | None] = None  # the `alphabet` key of stored settings
    rewrites_text: ClassVar[bool] = False
    reserved_texts: ClassVar[tuple[str, ...]] = ()  # these are cut out like added tokens, but have no id

    def as_searched(self, token: AddedToken) -> AddedToken:
        """Return an added token in the form in which it is looked for in the text."""
        return token

    def respaced(self, fragments: Texts, opens: bool) -> Texts:
        """Return the fragments with their spaces rewritten. `opens` says that the first one begins a document."""
        return fragments

    def with_boundaries(self, fragments: Texts, followers: Array, added: int) -> tuple[Texts, Array]:
        """Return the fragments and their followers as they are to be split. `added` is the number of added tokens."""
        return fragments, followers

    def allows_cut(self, left: str, right: str, special_tokens: Iterable[str]) -> bool:
        """Return whether `respaced` gives the same text if a document is cut between these two characters."""
        return True


def _respace(texts: Texts, *, prefix: bool, opens: bool, strips_line_ends: bool) -> Texts:
    from bpe.kernels import characters  # imported late, because reading a manifest must not import Numba

    out = np.empty(texts.size + len(texts) + 1, np.uint8)
    offsets = np.empty(len(texts) + 1, np.int64)
    first_prefixed = int(not opens) if prefix else len(texts)
    characters.respace(texts.data, texts.offsets, first_prefixed, strips_line_ends, out, offsets)
    return Texts(out[: offsets[-1]], offsets)


@dataclass(frozen=True)
class Spaces(Spacing):
    """The pre-tokenizer with which a SentencePiece tokenizer encodes.

    SentencePiece itself does not split text. We split only where no piece can cross, so the ids are the same.
    """

    prefix: bool  # a space goes before each text
    bridges: str = ""  # the characters that some piece has before a space

    stored_alphabet: ClassVar = "characters"
    rewrites_text: ClassVar = True

    @classmethod
    def of(cls, prefix: bool, pieces: Iterable[bytes]) -> Spaces:
        crossing = (piece.decode() for piece in pieces if b" " in piece.lstrip(b" "))
        return cls(prefix, "".join(sorted({one for piece in crossing for one in re.findall("([^ ]) ", piece)})))

    @property
    def expressions(self) -> tuple[str, ...]:
        bridges = "".join(rf"\U{ord(character):08x}" for character in self.bridges)
        return (rf" *(?:[{bridges}] *|[^ ])+| +" if bridges else " +[^ ]*|[^ ]+",)

    def respaced(self, fragments: Texts, opens: bool) -> Texts:
        return _respace(fragments, prefix=self.prefix, opens=opens, strips_line_ends=False)

    def allows_cut(self, left: str, right: str, special_tokens: Iterable[str]) -> bool:
        """The cut must not hide a space, or lose the dummy prefix that follows a special token."""
        return MARK not in (left, right) and not any(text.endswith(left) for text in special_tokens)

    def __str__(self) -> str:
        return "SentencePiece's" if self.prefix else "SentencePiece's with no dummy prefix"


@dataclass(frozen=True)
class Sentences(Spacing):
    """The pre-tokenizer with which a SentencePiece tokenizer is trained.

    A document loses its trailing line ends. Added tokens and the names of bytes, such as <0x41>, become BOUNDARY.
    SentencePiece's words end only before a space. Ours also end at most other places where `allows` lets no piece
    cross, which changes no merge and makes the word table far smaller.
    """

    prefix: bool = True
    digits: bool = True  # each digit is a word of its own
    scripts: bool = True  # a piece is of one script

    stored_alphabet: ClassVar = "characters"
    rewrites_text: ClassVar = True
    reserved_texts: ClassVar = BYTE_PIECES

    @functools.cached_property
    def expressions(self) -> tuple[str, ...]:
        digits = DIGITS if self.digits else ""
        alone = f"|[{digits}]" if self.digits else ""
        if not self.scripts:
            return (f" *[^ {digits}]+| +{alone}",)
        named = (scripts.COMMON, scripts.HAN, scripts.INHERITED)
        not_common = scripts.ranges(lambda script: script != scripts.COMMON)
        han = scripts.ranges(lambda script: script == scripts.HAN)
        marks = scripts.ranges(lambda script: script == scripts.INHERITED)
        others = scripts.ranges(lambda script: script not in named)
        run = f"(?:[{others}]+|[{han}]+|[^ {digits}{not_common}]+)"
        return (f" *(?:{run}|[{marks}]+{run}?)(?:[{marks}]+{run}?)*| +{alone}",)

    def allows(self, piece: str) -> bool:
        """Return whether training may make this piece.

        >>> [Sentences().allows(piece) for piece in (" the", "   ", "  the", "e t", " 1", "a.", "日の", "e\u0301")]
        [True, True, False, False, False, False, True, True]
        """
        rest = piece.removeprefix(" ")
        if " " in rest:
            return not rest.strip(" ")
        if BOUNDARY in rest or "\0" in rest or (self.digits and _has_digit(rest)):
            return False
        return not self.scripts or scripts.is_of_one_script(rest)

    def as_searched(self, token: AddedToken) -> AddedToken:
        return replace(token, text=token.text.replace(MARK, " "), normalized=True)

    def respaced(self, fragments: Texts, opens: bool) -> Texts:
        return _respace(fragments, prefix=self.prefix, opens=opens, strips_line_ends=True)

    def with_boundaries(self, fragments: Texts, followers: Array, added: int) -> tuple[Texts, Array]:
        """Append BOUNDARY to each fragment that an added token or a reserved text follows."""
        is_followed = followers >= 0
        if not is_followed.any():
            return fragments, followers
        data = np.insert(fragments.joined(), fragments.offsets[1:][is_followed], ord(BOUNDARY))
        offsets = fragments.offsets + np.append(0, np.cumsum(is_followed))
        followers[followers >= added] = -1
        return Texts(data, offsets), followers

    def allows_cut(self, left: str, right: str, special_tokens: Iterable[str]) -> bool:
        """The cut must not hide a space, or make a line end the last character, which would be stripped."""
        return left not in f"\r\n{MARK}" and right != MARK

    def __str__(self) -> str:
        rules = {"no dummy prefix": self.prefix, "no split at digits": self.digits, "no split by script": self.scripts}
        changes = [change for change, is_on in rules.items() if not is_on]
        return f"SentencePiece's with {' and '.join(changes)}" if changes else "SentencePiece's"
