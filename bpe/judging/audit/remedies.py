"""The training options that would keep the audit's findings out of a vocabulary."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from bpe.judging.audit.findings import Finding
from bpe.types import Json

_SHORTEST_PIECE = 4
_MOST_PIECES = 24
_SHORTEST_LIMIT = 64  # bytes
_SPECIAL = "\\.^$*+?{}[]()|/"


@dataclass(frozen=True)
class Remedy:
    """Values of the training options `ban`, `whole_characters` and `max_token_bytes` that keep some tokens out.

    >>> (Remedy(("abc",)) | Remedy(max_token_bytes=64)).options()
    {'ban': ['abc'], 'max_token_bytes': 64}
    """

    bans: tuple[str, ...] = ()
    whole_characters: bool = False
    max_token_bytes: int | None = None

    def __or__(self, other: "Remedy") -> "Remedy":
        bans = tuple(dict.fromkeys(self.bans + other.bans))
        return Remedy(
            bans, self.whole_characters or other.whole_characters, self.max_token_bytes or other.max_token_bytes
        )

    def options(self) -> Json:
        """Return the options that are set, by their keywords."""
        options = {"ban": list(self.bans), "whole_characters": self.whole_characters}
        return {name: value for name, value in (options | {"max_token_bytes": self.max_token_bytes}).items() if value}


def literal(text: str) -> str:
    r"""Return a regular expression for exactly this text, which is safe to print and to paste between single quotes.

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
    if point < 0x100:
        return f"\\x{point:02x}"
    return f"\\u{point:04x}" if point < 0x10000 else f"\\U{point:08x}"


class RemedyFinder:
    """Finds remedies that keep suspect tokens out while sparing the other tokens."""

    def __init__(self, tokens: Mapping[int, bytes], texts: Mapping[int, str], suspects: Collection[int]) -> None:
        self._tokens = tokens
        self._texts = texts
        self._innocent = [text for token, text in texts.items() if token not in suspects]
        longest = max((len(text) for token, text in tokens.items() if token not in suspects), default=0)
        self._limit = max(_SHORTEST_LIMIT, longest)

    def of(self, findings: Sequence[Finding], listed: Sequence[Finding]) -> Remedy:
        """Return the remedy for findings of one kind.

        General rules cover every finding that they apply to. Of the other findings, only the `listed` ones are banned,
        by their text.
        """
        kind = findings[0].kind
        if kind in ("partial", "unreachable"):
            return Remedy(whole_characters=kind == "partial")
        limit = self._limit if kind in ("run", "boilerplate") else None
        too_long = {one.token for one in findings if limit and len(self._tokens[one.token]) > limit}
        bans = sorted({one.ban for one in findings if one.ban and one.token not in too_long})
        texts = [self._texts[one.token] for one in listed if not one.ban and one.token not in too_long]
        if texts:
            bans.append(self._by_pieces(texts) if kind == "secret" else _exactly(texts))
        return Remedy(tuple(bans), max_token_bytes=limit if too_long else None)

    def _by_pieces(self, secrets: Sequence[str]) -> str:
        """Return a ban on short pieces of the secrets, because banning a whole secret would still let its halves in."""
        together = "\0".join(secrets)
        innocent = "\0".join(text for text in self._innocent if text not in together)
        pieces: list[str] = []
        rest = []
        for secret in secrets:
            if any(piece in secret for piece in pieces):
                continue
            found = list(_pieces(secret, innocent))[:_MOST_PIECES]
            pieces += found
            if not found:
                rest.append(secret)
        alternatives = [literal(piece) for piece in pieces]
        if rest:
            alternatives.append(_exactly(rest))
        return "|".join(alternatives)


def _exactly(texts: Sequence[str]) -> str:
    return rf"^(?:{'|'.join(map(literal, texts))})\Z"


def _pieces(text: str, innocent: str) -> Iterator[str]:
    """Cut a text into pieces, each as short as it can be without occurring in `innocent`."""
    start = 0
    for end in range(len(text) + 1):
        if end - start >= _SHORTEST_PIECE and text[start:end] not in innocent:
            yield text[start:end]
            start = end
