"""Ids to bytes."""

from collections.abc import Iterable, Iterator, Sequence

from bpe.errors import InputError
from bpe.model.alphabet import TokenKind
from bpe.model.vocabulary import Vocabulary


def texts_of(ids: Sequence[int], vocabulary: Vocabulary, previous: int | None = None) -> list[bytes]:
    """Each id's bytes, less any dummy prefix: that stands first, and after a special token.

    `previous` is the id before these, if they are not the first.
    """
    tokens = vocabulary.tokens
    kinds = vocabulary.kinds
    spacing = vocabulary.rules.spacing
    texts = [tokens[token] for token in ids]
    if spacing and spacing.prefix:
        for at, (before, token) in enumerate(zip([previous, *ids], ids, strict=False)):
            if (before is None or kinds[before] is TokenKind.SPECIAL) and kinds[token] not in (
                TokenKind.SPECIAL,
                TokenKind.BYTE,
            ):
                texts[at] = texts[at].removeprefix(b" ")
    return texts


class Decoder:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._gaps = set(vocabulary.ids_of_kind(TokenKind.GAP))

    def decode(self, ids: Sequence[int], previous: int | None = None) -> bytes:
        size = len(self._vocabulary)
        if ids and not 0 <= min(ids) <= max(ids) < size:
            unknown = next(token for token in ids if not 0 <= token < size)
            raise InputError(f"unknown id {unknown}: this model's ids run from 0 to {size - 1}")
        if self._gaps and not self._gaps.isdisjoint(ids):
            raise InputError(f"unknown id {min(self._gaps.intersection(ids))}: this model's ids skip it")
        return b"".join(texts_of(ids, self._vocabulary, previous))

    def stream(self, parts: Iterable[Sequence[int]]) -> Iterator[bytes]:
        previous = None
        for ids in filter(None, parts):
            yield self.decode(ids, previous)
            previous = ids[-1]
