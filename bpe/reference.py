"""Byte-pair encoding, written to be read. The kernels must give exactly what this gives.

>>> [b"|".join(words[0]) for _, words in train([b"aaabdaaabac"], tie_break="bytes")]
[b'aa|a|b|d|aa|a|b|a|c', b'aaa|b|d|aaa|b|a|c', b'aaab|d|aaab|a|c']
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

import regex

from bpe.model.spelling import BYTE_ORDER
from bpe.splitting import unicode
from bpe.splitting.dialects import compile_regex
from bpe.splitting.rules import SplitRules

Pair = tuple[bytes, bytes]
Word = list[bytes]  # its tokens


def split(document: str, rules: SplitRules) -> list[bytes]:
    """A document's words. Special tokens are left out, and text that the pattern skips is a word too."""
    specials = "|".join(map(regex.escape, sorted(rules.special_tokens, key=len, reverse=True)))
    words = []
    for text in regex.split(specials, document) if specials else [document]:
        if rules.normalize != "none":
            text = unicode.normalize("NFC" if rules.normalize == "nfc" else "NFKC", text)
        matches = compile_regex(rules.expression).finditer(unicode.as_in_table(text)) if rules.expression else ()
        bounds = sorted({0, len(text), *(edge for match in matches for edge in match.span())})
        words += [text[start:stop].encode() for start, stop in itertools.pairwise(bounds)]
    return words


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
