"""What merging starts from: bytes, or as in SentencePiece characters, with bytes for those that have no token."""

from __future__ import annotations

import enum
from collections.abc import Collection, Iterable, Iterator
from dataclasses import astuple, dataclass, replace
from typing import ClassVar

from bpe.model.spelling import BYTE_ORDER, spell, unspell
from bpe.splitting.rules import AddedToken, SplitRules
from bpe.splitting.spacing import BYTE_PIECES, MARK, Sentences, Spaces

_BYTES_BY_NAME = {name: bytes([byte]) for byte, name in enumerate(BYTE_PIECES)}


class TokenKind(enum.StrEnum):
    BYTE = "byte"
    CHARACTER = "character"
    MERGE = "merge"
    SPECIAL = "special"
    ADDED = "added"  # matched whole, and not special
    GAP = "gap"  # an id that another tool's model skips

    @classmethod
    def of_ordinary(cls, token: bytes) -> TokenKind:
        """In a byte-level model."""
        return cls.BYTE if len(token) == 1 else cls.MERGE

    @classmethod
    def of_added(cls, token: AddedToken) -> TokenKind:
        return cls.SPECIAL if token.special else cls.ADDED


ORDINARY = (TokenKind.BYTE, TokenKind.CHARACTER, TokenKind.MERGE)


@dataclass(frozen=True)
class Alphabet:
    """Bytes. Its letters, like those of any alphabet, are given by number."""

    ties: tuple[tuple[str, ...], ...] = ()  # groups of tokens whose merges share a rank, so that the leftmost wins

    name: ClassVar[str] = "bytes"
    letter_kind: ClassVar = TokenKind.BYTE
    byte_order: ClassVar = tuple(BYTE_ORDER)
    usual_roles: ClassVar[dict[str, str]] = {}  # a new model has these, and their ids come first
    usual_settings: ClassVar[dict[str, int | str]] = {}  # the defaults that are not those of the options

    @staticmethod
    def of(rules: SplitRules) -> Alphabet:
        """Return the alphabet that goes with these rules, which may be the rules for training or for encoding."""
        match rules.steps:
            case [Sentences() as sentences]:
                return Characters(sentences=sentences)
            case [Spaces(prefix)]:
                return Characters(sentences=Sentences(prefix))
        return Alphabet()

    @property
    def dummy_prefix(self) -> bytes:
        """The bytes that encoding puts before each text, and that decoding takes off again."""
        return b""

    def has_long_words(self, rules: SplitRules) -> bool:
        """Return whether ordinary text has words that are too long to repeat, when it is split by these rules."""
        return not rules.expressions

    def max_characters(self, max_piece_length: int) -> int | None:
        """Return the limit on a learned token's length in characters, or None if this alphabet has no such limit."""
        return None

    def checkpoint_key(self, coverage: float, max_characters: int | None) -> tuple[object, ...] | None:
        """Return what this alphabet adds to the key of a checkpoint. Stored keys hash it, so it must not change."""
        return None

    def letter(self, number: int) -> bytes:
        return bytes([number])

    def spell(self, token: bytes, kind: TokenKind) -> str:
        """A token's name in other programs' files."""
        return spell(token) if kind in ORDINARY else token.decode()

    def unspell(self, spelling: str) -> bytes | None:
        return unspell(spelling)

    def as_read(self, text: str) -> str:
        """What a model takes the text for, character by character."""
        return text

    def fitted(self, token: AddedToken) -> AddedToken:
        """An added token, as this kind of model can have it."""
        return token

    def word_rules(self, rules: SplitRules) -> SplitRules:
        """How text is split for training, given how it is for encoding."""
        return rules

    def rules(self, word_rules: SplitRules, tokens: Iterable[bytes]) -> SplitRules:
        """The reverse, for a model with these merged tokens."""
        return word_rules

    def allows(self, token: bytes) -> bool:
        """Whether it may be learned."""
        return True

    def reserved(self, unreachable: Collection[bytes]) -> Iterator[bytes]:
        """Text that must neither become a token nor cease to be one, in a model with these unreachable tokens."""
        yield from unreachable


@dataclass(frozen=True)
class Characters(Alphabet):
    """SentencePiece knows no merges: it joins any two neighbours whose text is a piece. So a piece is made by the one
    merge that makes it when it stands alone, and what holds for the merges of bytes holds for those.
    """

    sentences: Sentences = Sentences()  # noqa: RUF009

    name: ClassVar[str] = "characters"
    letter_kind: ClassVar = TokenKind.CHARACTER
    byte_order: ClassVar = tuple(range(256))
    usual_roles: ClassVar = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    usual_settings: ClassVar = {"min_frequency": 1, "tie_break": "characters"}

    @property
    def dummy_prefix(self) -> bytes:
        return b" " if self.sentences.prefix else b""

    def has_long_words(self, rules: SplitRules) -> bool:
        return True  # only a space ends a word, and many scripts have few spaces

    def max_characters(self, max_piece_length: int) -> int:
        return max_piece_length

    def checkpoint_key(self, coverage: float, max_characters: int | None) -> tuple[object, ...]:
        return coverage, max_characters, astuple(self)

    def letter(self, number: int) -> bytes:
        return chr(number).encode()

    def spell(self, token: bytes, kind: TokenKind) -> str:
        if kind is TokenKind.BYTE:
            return BYTE_PIECES[token[0]]
        return token.decode() if kind is TokenKind.SPECIAL else token.decode().replace(" ", MARK)

    def unspell(self, spelling: str) -> bytes:
        return _BYTES_BY_NAME.get(spelling) or self.as_read(spelling).encode(errors="surrogatepass")

    def as_read(self, text: str) -> str:
        return text.replace(MARK, " ")

    def fitted(self, token: AddedToken) -> AddedToken:
        """One that is not special is a user-defined piece, which is looked for after the dummy prefix is added."""
        if token.special:
            return replace(token, normalized=False)
        return AddedToken(self.as_read(token.text), special=False, normalized=True)

    def word_rules(self, rules: SplitRules) -> SplitRules:
        return replace(rules, steps=(self.sentences,))

    def rules(self, word_rules: SplitRules, tokens: Iterable[bytes]) -> SplitRules:
        return replace(word_rules, steps=(Spaces.of(self.sentences.prefix, tokens),))

    def allows(self, token: bytes) -> bool:
        return self.sentences.allows(token.decode())

    def reserved(self, unreachable: Collection[bytes]) -> Iterator[bytes]:
        """A change among its parts could let SentencePiece reach such a token, where we have no merge for it."""
        yield from map(str.encode, BYTE_PIECES)
        for text in map(bytes.decode, unreachable):
            yield from (text[start:stop].encode() for stop in range(len(text) + 1) for start in range(stop - 1))
