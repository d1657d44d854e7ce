"""Shrink a vocabulary to the tokens that a given text needs.

Only leaves of the merge tree are removed, so every remaining token is still made by the same merge. The least used leaf
is removed first, and its uses are added to its parts (arXiv 2512.03989).
"""

import heapq
from collections import Counter
from collections.abc import Sequence

from bpe.errors import InputError
from bpe.model.alphabet import TokenKind
from bpe.model.tree import MergeTree, shadowed
from bpe.model.vocabulary import Vocabulary


class Pruner:
    """Chooses the tokens of a vocabulary that pruning keeps."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        tree = MergeTree.of(vocabulary)
        self._parts: dict[int, Sequence[int]] = {token: merge[:2] for token, merge in tree.merges.items()}
        if vocabulary.ignore_merges:
            # A token that is found only as a whole word keeps the pieces that merging splits it into.
            # With other pieces, tiktoken might merge them into the token where we would not.
            self._parts |= {token: pieces for token, pieces in tree.unmerged.items() if pieces}
        self._needed = self._with_parts(_essential_tokens(vocabulary))
        self._removable = self._parts.keys() - self._needed - set(shadowed(vocabulary))

    def _with_parts(self, tokens: set[int]) -> set[int]:
        waiting = list(tokens)
        while waiting:
            new = set(self._parts.get(waiting.pop(), ())) - tokens
            tokens |= new
            waiting += new
        return tokens

    def check(self, size: int) -> None:
        """Raise InputError unless the vocabulary can be pruned to `size` tokens.

        Gaps and unreachable tokens are always removed, so the largest possible size may be below the current size.
        """
        smallest = len(self._needed)
        largest = len(self._needed) + len(self._removable)
        if not smallest <= size <= largest:
            raise InputError(
                f"this tokenizer can be pruned to between {smallest:,} and {largest:,} tokens, not {size:,}"
            )

    def kept(self, uses: Sequence[int], size: int) -> list[int]:
        """Return the ids to keep, in order. `uses` is indexed by id. In a tie, the highest id is removed first."""
        self.check(size)
        uses = list(uses)
        left = set(self._removable)
        wholes = Counter(part for token in left for part in self._parts[token])
        leaves = [(uses[token], -token) for token in left if not wholes[token]]
        heapq.heapify(leaves)
        while len(self._needed) + len(left) > size:
            token = -heapq.heappop(leaves)[1]
            left.remove(token)
            for part in self._parts[token]:
                uses[part] += uses[token]
                wholes[part] -= 1
                if not wholes[part] and part in left:
                    heapq.heappush(leaves, (uses[part], -part))
        return sorted(self._needed | left)


def _essential_tokens(vocabulary: Vocabulary) -> set[int]:
    """Return the ids that are never pruned: the alphabet, the added tokens, and every token that has a role."""
    named = map(vocabulary.id_of, (*vocabulary.added_ids, *vocabulary.token_config.tokens))
    alphabet = {*vocabulary.ids_of_kind(TokenKind.BYTE), *vocabulary.ids_of_kind(TokenKind.CHARACTER)}
    return alphabet | {token for token in named if token is not None}
