"""Split one document that arrives in blocks, while holding little of it in memory."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from bpe.splitting import backtracking, unicode
from bpe.splitting.chain import Chain
from bpe.splitting.pre_tokenizers import PrefixSpace
from bpe.splitting.splitter import Split, Splitter
from bpe.words.texts import Texts

_REACH = 2**14  # a cut is looked for among this many bytes at the end of what is held

# Finds a place, at or after an offset, where a word can be cut without changing its tokens.
FindSeam = Callable[[bytearray, int], int | None]


def split_stream(splitter: Splitter, blocks: Iterable[bytes], find_seam: FindSeam) -> Iterator[Split]:
    """Yield the document's words and added tokens. With no pattern, its one word comes in parts, cut by `find_seam`."""
    fragment = _Fragment(splitter.chain, find_seam)
    for number, part in enumerate(_independent_parts(splitter, blocks)):
        fragments, followers = splitter.fragments(replace(Texts.of([part]), opens=not number))
        last = len(fragments) - 1
        if last:
            yield _as_split(fragment.push(fragments.slice(0, 1).joined().tobytes()))
            yield _as_split(fragment.finish(), followers[0])
            yield Split(*splitter.chain.words(fragments.slice(1, last)), followers[1:last])
            fragment = _Fragment(splitter.chain, find_seam)
        yield _as_split(fragment.push(fragments.slice(last, last + 1).joined().tobytes()))
    yield _as_split(fragment.finish())


def _as_split(words: Texts, follower: int = -1) -> Split:
    """Return the words as a `Split` of one fragment."""
    return Split(words, words.offsets[[0, -1]], np.array([follower], np.int32))


def _independent_parts(splitter: Splitter, blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Regroup the blocks into parts whose added tokens and normalization do not depend on each other."""
    held = bytearray()
    for block in blocks:
        held += block
        known = len(held) - splitter.margin
        if cut := splitter.find_fragment_cut(held, max(known - _REACH, 1), known):
            yield bytes(held[:cut])
            del held[:cut]
    yield bytes(held)


class _Fragment:
    """Splits the text between two added tokens as it arrives.

    The first pre-tokenizers work on the stream. The others are applied to the pieces that those have finished.
    """

    def __init__(self, chain: Chain, find_seam: FindSeam) -> None:
        self._wants_space = chain.parts[:1] == (PrefixSpace(),)
        parts = chain.parts[1:] if self._wants_space else chain.parts
        expressions = list(itertools.takewhile(lambda part: isinstance(part, str), parts))
        self._first: _Buffer | backtracking.Stream
        if not expressions:
            self._first = _Buffer(Chain([]), find_seam)
        elif (first := Chain(expressions)).can_break:
            self._first = _Buffer(first, lambda held, start: _find_break(first, held, start))
        else:
            expressions = expressions[:1]
            self._first = backtracking.Stream(str(parts[0]))
        self._rest = Chain(parts[len(expressions) :])

    def push(self, data: bytes) -> Texts:
        if data and self._wants_space:
            data = b" " + data.removeprefix(b" ")
            self._wants_space = False
        return self._finished(self._first.push(data))

    def finish(self) -> Texts:
        return self._finished(self._first.finish())

    def _finished(self, pieces: Texts) -> Texts:
        return self._rest.words(pieces)[0] if self._rest.parts else pieces


class _Buffer:
    """Holds text back until there is a safe place to cut it, and then splits the text before that place."""

    def __init__(self, chain: Chain, find_cut: FindSeam) -> None:
        self._chain = chain
        self._find_cut = find_cut
        self._held = bytearray()

    def push(self, data: bytes) -> Texts:
        self._held += data
        searched = len(self._held) - len(data)
        late = max(len(self._held) - _REACH, searched)
        return self._take(self._find_cut(self._held, late) or self._find_cut(self._held, searched) or 0)

    def finish(self) -> Texts:
        return self._take(len(self._held))

    def _take(self, size: int) -> Texts:
        taken = bytes(self._held[:size])
        del self._held[:size]
        return self._chain.words(Texts.of([taken]))[0]


def _find_break(chain: Chain, held: bytearray, start: int) -> int | None:
    """Return the last byte offset after `start` where a cut changes no word, or None if there is none."""
    text = held[start:].decode("utf-8", "surrogateescape")
    points = unicode.code_points(text)
    is_whole = points >> 11 != 0xD800 >> 11
    found = np.flatnonzero(chain.breaks(points) & is_whole[:-1] & is_whole[1:])
    return start + len(text[: found[-1] + 1].encode("utf-8", "surrogateescape")) if len(found) else None
