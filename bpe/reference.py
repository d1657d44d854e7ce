"""Byte-pair encoding, written to be read. The kernels must give exactly what this gives.

>>> [b"|".join(words[0]) for _, words in train([b"aaabdaaabac"], tie_break="bytes")]
[b'aa|a|b|d|aa|a|b|a|c', b'aaa|b|d|aaa|b|a|c', b'aaab|d|aaab|a|c']
"""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

import regex

from bpe.model.spelling import BYTE_ORDER
from bpe.splitting import backtracking, unicode
from bpe.splitting.rules import AddedToken, SplitRules

Pair = tuple[bytes, bytes]
Word = list[bytes]  # its tokens


def split(document: str, rules: SplitRules) -> list[bytes]:
    """A document's words. Added tokens are left out, and text that a pattern skips is a word too."""
    pieces = _without([document], [token for token in rules.added if not token.normalized])
    late = [dataclasses.replace(token, text=_normalize(token.text, rules)) for token in rules.added if token.normalized]
    pieces = _without([_normalize(piece, rules) for piece in pieces], late)
    for step in rules.splitting:
        if isinstance(step, str):
            pieces = [word for piece in pieces for word in _isolate(step, piece)]
        else:
            pieces = [" " + piece.removeprefix(" ") for piece in pieces]
    return [piece.encode() for piece in pieces]


def _normalize(text: str, rules: SplitRules) -> str:
    return text if rules.normalize == "none" else unicode.normalize("NFC" if rules.normalize == "nfc" else "NFKC", text)


def _without(texts: list[str], tokens: list[AddedToken]) -> list[str]:
    """What lies between the tokens, less the white space that they swallow."""
    by_text = {token.text: token for token in tokens}
    longest_first = "|".join(map(regex.escape, sorted(by_text, key=len, reverse=True)))
    pieces: list[str] = []
    for text in texts:
        parts = regex.split(f"({longest_first})", text) if tokens else [text]
        for at in range(1, len(parts), 2):
            if by_text[parts[at]].strip_before:
                parts[at - 1] = parts[at - 1].rstrip(unicode.WHITE_SPACE)
            if by_text[parts[at]].strip_after:
                parts[at + 1] = parts[at + 1].lstrip(unicode.WHITE_SPACE)
        pieces += filter(None, parts[::2])
    return pieces


def _isolate(expression: str, text: str) -> list[str]:
    bounds = sorted({0, len(text), *(edge for span in backtracking.spans(expression, text) for edge in span)})
    return [text[start:stop] for start, stop in itertools.pairwise(bounds)]


def as_bytes(word: bytes) -> Word:
    return [bytes([byte]) for byte in word]


def replace(word: Word, pair: Pair) -> Word:
    """Join each occurrence of a pair, left to right: (a, a) in a|a|a gives aa|a."""
    joined: Word = []
    for token in word:
        if joined and (joined[-1], token) == pair:
            joined[-1] += token
        else:
            joined.append(token)
    return joined


def train(
    words: Sequence[bytes],
    counts: Sequence[int] | None = None,
    *,
    min_frequency: int = 2,
    max_token_bytes: int | None = None,
    tie_break: str = "ids",
) -> Iterator[tuple[Pair, list[Word]]]:
    """Yield each merge, with the words as they are after it, until no pair is frequent enough."""
    ids = {bytes([byte]): token for token, byte in enumerate(BYTE_ORDER)}
    tokenized = [as_bytes(word) for word in words]

    def tie_order(pair: Pair) -> tuple[bytes, int, int]:
        return b"".join(pair) if tie_break == "bytes" else b"", ids[pair[0]], ids[pair[1]]

    while True:
        pairs: Counter[Pair] = Counter()
        for word, count in zip(tokenized, counts or [1] * len(words), strict=True):
            for left, right in itertools.pairwise(word):
                if max_token_bytes is None or len(left + right) <= max_token_bytes:
                    pairs[left, right] += count
        highest = max(pairs.values(), default=0)
        if highest < max(min_frequency, 1):
            return
        best = min((pair for pair, count in pairs.items() if count == highest), key=tie_order)
        ids[b"".join(best)] = len(ids)
        tokenized = [replace(word, best) for word in tokenized]
        yield best, tokenized
