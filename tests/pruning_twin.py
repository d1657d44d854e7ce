"""A slow, readable version of pruning. `bpe.training.pruning` must keep exactly the tokens that this keeps."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

Pair = tuple[bytes, bytes]


def encode(word: bytes, merges: Sequence[Pair]) -> tuple[list[bytes], Pair | None]:
    """Return a word's tokens, and the last merge that was applied."""
    tokens, last = [bytes([byte]) for byte in word], None
    while found := [pair for pair in itertools.pairwise(tokens) if pair in merges]:
        last = min(found, key=merges.index)
        at = list(itertools.pairwise(tokens)).index(last)
        tokens[at : at + 2] = [b"".join(last)]
    return tokens, last


def prune(tokens: Sequence[bytes], merges: Sequence[Pair], words: Iterable[bytes], size: int) -> Collection[bytes]:
    """Return the `size` merged tokens that pruning keeps. `tokens` must be in the order of their ids."""
    parts = {token: last for token in tokens for pieces, last in [encode(token, merges)] if last and len(pieces) == 1}
    uses = Counter(token for word in words for token in encode(word, merges)[0])
    while len(parts) > size:
        needed = {part for pair in parts.values() for part in pair}
        leaves = [token for token in reversed(parts) if token not in needed]
        rarest = min(leaves, key=uses.__getitem__)
        for part in parts.pop(rarest):
            uses[part] += uses[rarest]
    return parts.keys()
