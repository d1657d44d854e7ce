"""The tokens of any model, as the audit looks at them."""

from collections import Counter
from collections.abc import Iterator

from bpe.model.alphabet import TokenKind
from bpe.model.tree import MergeTree
from bpe.model.vocabulary import Merge, Vocabulary

_SAME_COUNT = 1.05  # a part that is at most this much commoner than a token has no other use to speak of
_SAME_RANK, _NEAR_RANKS = 0.96, 64  # the same, where only the order of the merges is known


def text_of(token: bytes) -> str:
    """As `--ban` sees it: a byte that is no whole character is a lone surrogate."""
    return token.decode(errors="surrogateescape")


def learned_tokens(vocabulary: Vocabulary) -> dict[int, bytes]:
    """Neither the bytes nor the added tokens, which nobody got by accident."""
    added = set(vocabulary.added_ids.values())
    return {
        i: vocabulary.tokens[i] for i, kind in enumerate(vocabulary.kinds) if kind is TokenKind.MERGE and i not in added
    }


def own_merges(vocabulary: Vocabulary, tree: MergeTree) -> Counter[int]:
    """For each token, how many merges were spent on it alone.

    A word joins two or three pieces that other words share, so it takes one merge, or two. A string that is like
    nothing else, and is repeated word for word, has to be spelled out by a chain of merges that all have its count.
    Merges that complete a character, or that join words, do not count.
    """
    tokens = vocabulary.tokens
    own = Counter[int]()
    for merge, parts in sorted(_private_parts(tree), key=lambda item: len(tokens[item[0].token])):
        joins_characters = not 0x80 <= tokens[merge.right][0] < 0xC0
        is_one_word = len(tokens[merge.token].split()) == 1
        own[merge.token] = (joins_characters + sum(own.get(part, 1) for part in parts)) * is_one_word
    return own


def _private_parts(tree: MergeTree) -> Iterator[tuple[Merge, set[int]]]:
    """Each merge, with those of its parts that were made only for its sake."""
    merges = tree.merges
    ranks = {token: rank for rank, token in enumerate(tree.merges)}
    wholes = Counter(part for merge in merges.values() for part in merge[:2])

    def is_private(part: Merge, whole: Merge) -> bool:
        if whole.frequency is not None:
            return whole.frequency <= (part.frequency or 0) <= _SAME_COUNT * whole.frequency
        return wholes[part.token] == 1 and ranks[part.token] >= _SAME_RANK * ranks[whole.token] - _NEAR_RANKS

    for merge in merges.values():
        yield merge, {part for part in merge[:2] if part in merges and is_private(merges[part], merge)}
