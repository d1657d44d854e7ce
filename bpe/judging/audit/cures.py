"""The training options that would keep the audit's findings out of a vocabulary."""

import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from bpe.judging.audit.findings import Finding
from bpe.types import Json

_SHORTEST_PIECE = 4
_MOST_PIECES = 24
_SHORTEST_LIMIT = 64  # bytes
_SPECIAL = "\\.^$*+?{}[]()|/"


@dataclass(frozen=True)
class Cure:
    r"""Some values of `ban`, `whole_characters` and `max_token_bytes`.

    >>> print(Cure((r"\S{33}",), max_token_bytes=64).flags())
    --ban '\S{33}' --max-token-bytes 64
    """

    bans: tuple[str, ...] = ()
    whole_characters: bool = False
    max_token_bytes: int | None = None

    def __or__(self, other: "Cure") -> "Cure":
        bans = tuple(dict.fromkeys(self.bans + other.bans))
        return Cure(
            bans, self.whole_characters or other.whole_characters, self.max_token_bytes or other.max_token_bytes
        )

    def flags(self) -> str:
        words = [word for ban in self.bans for word in ("--ban", ban)]
        if self.whole_characters:
            words.append("--whole-characters")
        if self.max_token_bytes:
            words += ["--max-token-bytes", str(self.max_token_bytes)]
        return shlex.join(words)

    def options(self) -> Json:
        options = {"ban": list(self.bans), "whole_characters": self.whole_characters}
        return {name: value for name, value in (options | {"max_token_bytes": self.max_token_bytes}).items() if value}


def literal(text: str) -> str:
    r"""An expression for just this text, which is safe to print, and to paste between single quotes.

    >>> print(literal("it's 1.5\n"))
    it\x27s 1\.5\x0a
    """
    return "".join(map(_literal, text))


def _literal(character: str) -> str:
    if character in _SPECIAL:
        return f"\\{character}"
    if character.isprintable() and character != "'":
        return character
    point = ord(character)
    return f"\\x{point:02x}" if point < 0x100 else f"\\u{point:04x}" if point < 0x10000 else f"\\U{point:08x}"


class Cures:
    """Finds cures that spare the tokens which are not suspect."""

    def __init__(self, tokens: Mapping[int, bytes], texts: Mapping[int, str], suspects: Collection[int]) -> None:
        self._tokens = tokens
        self._texts = texts
        self._sound = [text for token, text in texts.items() if token not in suspects]
        longest = max((len(text) for token, text in tokens.items() if token not in suspects), default=0)
        self._limit = max(_SHORTEST_LIMIT, longest)

    def of(self, findings: Sequence[Finding], listed: Sequence[Finding]) -> Cure:
        """For findings of one kind. Rules cover all that they apply to; only the `listed` are banned by their text."""
        kind = findings[0].kind
        if kind in ("partial", "unreachable"):
            return Cure(whole_characters=kind == "partial")
        limit = self._limit if kind in ("run", "boilerplate") else None
        too_long = {one.token for one in findings if limit and len(self._tokens[one.token]) > limit}
        bans = sorted({one.ban for one in findings if one.ban and one.token not in too_long})
        texts = [self._texts[one.token] for one in listed if not one.ban and one.token not in too_long]
        if texts:
            bans.append(self._by_pieces(texts) if kind == "secret" else _exactly(texts))
        return Cure(tuple(bans), max_token_bytes=limit if too_long else None)

    def _by_pieces(self, secrets: Sequence[str]) -> str:
        """A ban on the whole of a secret would leave its halves in the vocabulary."""
        together = "\0".join(secrets)
        sound = "\0".join(text for text in self._sound if text not in together)
        pieces: list[str] = []
        rest = []
        for secret in secrets:
            if not any(piece in secret for piece in pieces):
                pieces += (found := list(_pieces(secret, sound))[:_MOST_PIECES])
                rest += [] if found else [secret]
        return "|".join([*map(literal, pieces), *([_exactly(rest)] if rest else [])])


def _exactly(texts: Sequence[str]) -> str:
    return rf"^(?:{'|'.join(map(literal, texts))})\Z"


def _pieces(text: str, sound: str) -> Iterator[str]:
    """The text in pieces, each as short as it can be without occurring in `sound`."""
    start = 0
    for end in range(len(text) + 1):
        if end - start >= _SHORTEST_PIECE and text[start:end] not in sound:
            yield text[start:end]
            start = end
