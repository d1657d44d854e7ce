"""What the steps of `bpe.splitting.spacing` do to text before it is split."""

from dataclasses import replace

import numpy as np

from bpe.kernels import characters
from bpe.splitting.rules import AddedToken, SplitRules
from bpe.splitting.spacing import BOUNDARY, BYTE_PIECES, MARK, Sentences, Spacing
from bpe.words.texts import Array, Texts


def tokens_to_find(rules: SplitRules) -> tuple[AddedToken, ...]:
    """The added tokens; and in training, the names of the bytes."""
    if not isinstance(rules.spacing, Sentences):
        return rules.added
    tokens = (*rules.added, *map(AddedToken, BYTE_PIECES))
    return tuple(replace(token, text=token.text.replace(MARK, " "), normalized=True) for token in tokens)


def respaced(texts: Texts, spacing: Spacing, opens: bool) -> Texts:
    out = np.empty(texts.size + len(texts) + 1, np.uint8)
    offsets = np.empty(len(texts) + 1, np.int64)
    first_prefixed = int(not opens) if spacing.prefix else len(texts)
    characters.respace(texts.data, texts.offsets, first_prefixed, isinstance(spacing, Sentences), out, offsets)
    return Texts(out[: offsets[-1]], offsets)


def with_boundaries(fragments: Texts, followers: Array, rules: SplitRules) -> tuple[Texts, Array]:
    """In training, end each fragment that one of `tokens_to_find` follows with BOUNDARY."""
    if not isinstance(rules.spacing, Sentences) or not (is_followed := followers >= 0).any():
        return fragments, followers
    data = np.insert(fragments.joined(), fragments.offsets[1:][is_followed], ord(BOUNDARY))
    offsets = fragments.offsets + np.append(0, np.cumsum(is_followed))
    followers[followers >= len(rules.added)] = -1
    return Texts(data, offsets), followers


def is_calm(left: str, right: str, rules: SplitRules) -> bool:
    """Whether a cut between these two strips no line end, loses no dummy prefix, and hides no space."""
    if isinstance(rules.spacing, Sentences):
        return left not in f"\r\n{MARK}" and right != MARK
    return MARK not in (left, right) and not any(text.endswith(left) for text in rules.special_tokens)
