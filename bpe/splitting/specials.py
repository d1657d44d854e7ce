"""Cut special tokens out of text."""

import numpy as np

from bpe.kernels import scan
from bpe.splitting.rules import SplitRules
from bpe.words.texts import Array, Texts

_WHITE_SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))


class SpecialTokens:
    """Finds special tokens: the leftmost first, and of those the longest."""

    def __init__(self, rules: SplitRules) -> None:
        self.tokens = [token.encode() for token in rules.special_tokens]
        self._before = [i for i, token in enumerate(rules.special_tokens) if token in rules.strip_before]
        self._after = [i for i, token in enumerate(rules.special_tokens) if token in rules.strip_after]
        self.strips = self._before + self._after
        trie = np.zeros((sum(map(len, self.tokens)) + 1, 257), np.int32)
        nodes = 1
        for index, token in enumerate(self.tokens):
            node = 0
            for byte in token:
                if not trie[node, byte]:
                    trie[node, byte] = nodes
                    nodes += 1
                node = trie[node, byte]
            trie[node, 256] = index + 1
        self._trie = trie[:nodes].copy()

    def cut(self, documents: Texts) -> tuple[Texts, Array]:
        """The fragments between special tokens, and the token after each (-1 at a document's end)."""
        if not self.tokens:
            return documents, np.full(len(documents), -1, np.int32)
        most = len(documents) + documents.size // min(map(len, self.tokens))
        kept, offsets = np.empty(documents.size, np.uint8), np.empty(most + 1, np.int64)
        followers = np.empty(most, np.int32)
        found = scan.cut_specials(documents.data, documents.offsets, self._trie, kept, offsets, followers)
        fragments, followers = Texts(kept, offsets[: found + 1]), followers[:found]
        if self.strips and np.isin(followers, self.strips).any():
            fragments = self._strip(fragments, followers.tolist())
        return fragments, followers

    def _strip(self, fragments: Texts, followers: list[int]) -> Texts:
        stripped = []
        for fragment, preceder, follower in zip(fragments, [-1, *followers], followers, strict=False):
            text = fragment.decode("utf-8", "surrogateescape")
            text = text.lstrip(_WHITE_SPACE) if preceder in self._after else text
            text = text.rstrip(_WHITE_SPACE) if follower in self._before else text
            stripped.append(text.encode("utf-8", "surrogateescape"))
        return Texts.of(stripped)

    def straddle(self, data: bytes | bytearray, at: int) -> bool:
        """Whether an occurrence has bytes on both sides of `at`."""
        return any(token in data[max(at - len(token) + 1, 0) : at + len(token) - 1] for token in self.tokens)
