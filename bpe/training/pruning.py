"""Shrink a vocabulary to the tokens that some text needs.

Only a leaf of the merge tree is removed, so all that stays is made as before. The least used goes first, and its
uses go to its parts (arXiv 2512.03989).
"""

import heapq
from collections import Counter
from collections.abc import Sequence

from bpe.errors import InputError
from bpe.model.alphabet import TokenKind
from bpe.model.tree import MergeTree, shadowed
from bpe.model.vocabulary import Vocabulary


class Pruner:
    def __init__(self, vocabulary: Vocabulary) -> None:
        tree = MergeTree.of(vocabulary)
        self._parts: dict[int, Sequence[int]] = {token: merge[:2] for token, merge in tree.merges.items()}
        if vocabulary.ignore_merges:
            # Such a token keeps its pieces. Others in their place might merge into it in tiktoken, and not here.
            self._parts |= {token: pieces for token, pieces in tree.unmerged.items() if pieces}
        self._needed = self._with_parts(_named(vocabulary))
        self._removable = self._parts.keys() - self._needed - set(shadowed(vocabulary))

    def _with_parts(self, tokens: set[int]) -> set[int]:
        waiting = list(tokens)
        while waiting:
            new = set(self._parts.get(waiting.pop(), ())) - tokens
            tokens |= new
            waiting += new
        return tokens

    def check(self, size: int) -> None:
        """Gaps and unreachable tokens always go, so the largest size may be below the model's."""
        smallest = len(self._needed)
        largest = len(self._needed) + len(self._removable)
        if not smallest <= size <= largest:
            raise InputError(f"this model can be pruned to between {smallest:,} and {largest:,} tokens, not {size:,}")

    def kept(self, uses: Sequence[int], size: int) -> list[int]:
        """The ids that stay, in order. `uses` are by id; among equals, the highest id goes first."""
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


def _named(vocabulary: Vocabulary) -> set[int]:
    """The alphabet, the added tokens, and any other token that has a role."""
    named = map(vocabulary.id_of, (*vocabulary.added_ids, *vocabulary.token_config.tokens))
    alphabet = {*vocabulary.ids_of_kind(TokenKind.BYTE), *vocabulary.ids_of_kind(TokenKind.CHARACTER)}
    return alphabet | {token for token in named if token is not None}
