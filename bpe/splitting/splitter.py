"""Apply `SplitRules` to text."""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from bpe.kernels import scan
from bpe.kernels.jit import frozen
from bpe.splitting import backtracking, unicode
from bpe.splitting.automaton import compile_automaton
from bpe.splitting.rules import SplitRules
from bpe.splitting.specials import SpecialTokens
from bpe.words.texts import Array, Texts

_FORMS: dict[str, unicode.Form] = {"nfc": "NFC", "nfkc": "NFKC"}


def split_lines(data: bytes | memoryview) -> Texts:
    """The lines of a text, each with its line feed."""
    array = frozen(np.frombuffer(data, np.uint8))
    offsets = np.empty(len(array) + 2, np.int64)
    lines = scan.find_bytes(array[:-1], 0xFF, 0x0A, 1, offsets[1:]) + (len(array) > 0)
    offsets[0], offsets[lines] = 0, len(array)
    return Texts(array, offsets[: lines + 1])


def is_utf8(texts: Texts) -> bool:
    return scan.is_utf8(texts.data, texts.offsets)


class Split(NamedTuple):
    """Documents as words. A fragment is what lies between special tokens."""

    words: Texts
    fragments: Texts  # normalized
    followers: Array  # the index of the special token after each fragment; -1 at a document's end

    def special_counts(self, specials: int) -> list[int]:
        return np.bincount(self.followers + 1, minlength=specials + 1)[1:].tolist()

    def fragment_starts(self) -> Array:
        """The index of each fragment's first word, and last the number of words."""
        return self.words.offsets.searchsorted(self.fragments.offsets - self.fragments.offsets[0])


class Splitter:
    def __init__(self, rules: SplitRules, *, shared: bool = False) -> None:
        """`shared` says that other threads of this process will be splitting at the same time."""
        self.specials = SpecialTokens(rules)
        self._expression, self._shared = rules.expression, shared
        self._automaton = compile_automaton(self._expression) if self._expression else None
        self._form = _FORMS.get(rules.normalize)

    def split(self, documents: Texts) -> Split:
        """Cut out the special tokens, normalize what is left, and split that by the pattern."""
        fragments, followers = self.specials.cut(documents)
        fragments = self.normalize(fragments)
        return Split(self._words(fragments), fragments, followers)

    def normalize(self, fragments: Texts) -> Texts:
        if not self._form or not fragments.size or fragments.joined().max() < 0x80:
            return fragments
        form = self._form

        def normalized(fragment: bytes) -> bytes:
            text = fragment.decode("utf-8", "surrogateescape")
            return unicode.normalize(form, text).encode("utf-8", "surrogateescape")

        return Texts.of([fragment if fragment.isascii() else normalized(fragment) for fragment in fragments])

    def _words(self, fragments: Texts) -> Texts:
        data, size, bounds = fragments.joined(), fragments.size, fragments.offsets - fragments.offsets[0]
        if self._automaton:
            marks, offsets = np.zeros(size + 1, np.uint8), np.empty(size + 1, np.int64)
            scan.mark_words(data, bounds, *self._automaton[:4], marks)
            words = scan.find_bytes(frozen(marks[:size]), scan.EMIT, scan.EMIT, 0, offsets)
            offsets[words] = size
            return Texts(data, offsets[: words + 1])
        if self._expression:
            return Texts(data, backtracking.find_words(self._expression, Texts(data, bounds), shared=self._shared))
        return Texts(data, np.unique(bounds))

    @functools.cached_property
    def can_break(self) -> bool:
        """Whether `find_break` can be expected to find something in ordinary text."""
        if not self._automaton or self.specials.strips:
            return False
        classes, breaks = self._automaton.classes, self._automaton.breaks
        return any(breaks[classes[ord(a)], classes[ord(b)]] for a, b in ("e ", "e\n", " e"))

    @property
    def margin(self) -> int:
        """How many bytes on each side of a place `find_break` looks at."""
        return max([8, *map(len, self.specials.tokens)])

    def find_break(self, data: bytes | bytearray, start: int, stop: int) -> int | None:
        """The first place in [start, stop) where a document can be cut in two without changing its words.

        Only the `margin` bytes around a place decide, so all readers of a file agree on its breaks.
        """
        assert self._automaton
        size = 256
        while start < stop:
            end = min(start + size, stop)
            first = max(start - 4, 0)
            text = data[first : end + 8].decode("utf-8", "surrogateescape")
            classes = self._automaton.classes[unicode.code_points(text)]
            candidates = np.flatnonzero(self._automaton.breaks[classes[:-1], classes[1:]]) + 1
            at = first
            for previous, index in itertools.pairwise([0, *candidates.tolist()]):
                at += len(text[previous:index].encode("utf-8", "surrogateescape"))
                if start <= at < end and self._is_calm(text[index - 1 : index + 2], data, at):
                    return at
            start, size = end, min(4 * size, 2**20)
        return None

    def _is_calm(self, around: str, data: bytes | bytearray, at: int) -> bool:
        """Whether no stray byte, normalization or special token upsets a break after `around[0]`."""
        return (
            not any("\ud800" <= character <= "\udfff" for character in around)
            and not (self._form and not all(map(unicode.is_stable, around)))
            and not self.specials.straddle(data, at)
        )
