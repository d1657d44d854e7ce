"""From tiktoken's ranks to merges.

tiktoken joins the two neighbours whose joined bytes have the lowest rank. No merge reaches into a token that is yet
to be made, so in any text a token is made just as it is made alone. One merge for each token is therefore enough:
the last that encoding the token itself takes. Its parts may have higher ranks than it has.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from bpe.errors import InputError
from bpe.kernels import encode
from bpe.model.alphabet import TokenKind
from bpe.model.vocabulary import Merge, Vocabulary, check_ids
from bpe.splitting.rules import SplitRules
from bpe.words.table import WordCounter
from bpe.words.texts import Texts

MAX_TOKEN_BYTES = 2**16  # finding a token's merge takes time in proportion to the square of its length


def last_cuts(texts: Sequence[bytes], ranks: Sequence[int], width: int = 1) -> list[int]:
    """Return, for each token, the byte offset at which its last merge joins it, or 0 if merging does not reach it.

    `width` is the number of bytes in a letter.
    """
    tokens = Texts.of(texts)
    counter = WordCounter(len(texts))
    counter.add(tokens, np.array(ranks, np.int64) + 1)
    room = int(tokens.lengths.max(initial=0)) + 1
    middles = np.empty(len(tokens), np.int64)
    encode.find_last_merges(tokens.data, tokens.offsets, counter.table, width, *np.empty((2, room), np.int64), middles)
    return middles.tolist()


def merges_of(ids: Mapping[bytes, int]) -> list[Merge]:
    """Return the merge that makes each token, in the order of the ids. An unreachable token has no merge."""
    ordered = sorted(ids, key=ids.__getitem__)
    middles = last_cuts(ordered, sorted(ids.values()))
    halves = ((token[:middle], token[middle:]) for token, middle in zip(ordered, middles, strict=True))
    return [Merge(ids[left], ids[right], ids[left + right]) for left, right in halves if left in ids and right in ids]


def vocabulary_of(ids: Mapping[bytes, int], rules: SplitRules, added_ids: Mapping[str, int]) -> Vocabulary:
    """Return the vocabulary that encodes as tiktoken does with these ranks."""
    all_ids = [*ids.values(), *added_ids.values()]
    check_ids(all_ids)
    if max(map(len, ids)) > MAX_TOKEN_BYTES:
        raise InputError(f"a token is longer than {MAX_TOKEN_BYTES:,} bytes, the limit for ranks")
    tokens = [b""] * (max(all_ids) + 1)
    kinds = [TokenKind.GAP] * (max(all_ids) + 1)
    for token, number in ids.items():
        tokens[number] = token
        kinds[number] = TokenKind.of_ordinary(token)
    for added in rules.added:
        number = added_ids[added.text]
        tokens[number] = added.text.encode()
        kinds[number] = TokenKind.of_added(added)
    merges = merges_of({token: number for token, number in ids.items() if token})
    has_unreachable = len(merges) < sum(len(token) > 1 for token in ids)
    return Vocabulary(rules, tuple(tokens), tuple(kinds), dict(added_ids), tuple(merges), has_unreachable)
