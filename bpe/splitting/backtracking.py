"""Split with the `regex` package, for patterns that no automaton can run (look-behind, `\\b`, and so on).

The package holds the interpreter lock, so a thread that has much text hands it to a process of its
own, which runs this module and ends when its input does.
"""

import itertools
import pickle
import subprocess
import sys
import threading
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import regex

from bpe.errors import BpeError
from bpe.splitting.horizon import find_horizon
from bpe.splitting.matcher import matcher
from bpe.words.texts import Array, Texts

_WORTH_A_PROCESS = 256_000
_BATCH_BYTES = 2**20
_SHORT = 4096  # up to this many held characters are searched again after every block
_threads = threading.local()


def find_words(expression: str, documents: Texts, *, shared: bool) -> Array:
    """Return the offsets of the words, for documents whose first offset is 0.

    `shared` says that other threads are splitting too, so that a large input is worth a separate process.
    """
    if not shared or documents.size < _WORTH_A_PROCESS:
        return _find_words(expression, documents)
    if not hasattr(_threads, "helper"):
        _threads.helper = _Helper()
    return _threads.helper.call(expression, documents)


def spans(expression: str, text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each match of an expression in a text.

    >>> list(spans(r"\\b\\d+", "1 a2 34"))
    [(0, 1), (5, 7)]
    """
    return map(regex.Match.span, matcher(expression).finditer(text))


def _find_words(expression: str, documents: Texts) -> Array:
    find = matcher(expression).finditer
    starts = [np.zeros(1, np.int64)]
    for first, last in _batches(documents):
        texts = [_decode(document) for document in documents.slice(first, last)]
        is_bound = np.zeros(sum(map(len, texts)) + 1, bool)
        at = 0
        for text in texts:
            _mark(is_bound[at:], find(text))
            at += len(text)
            is_bound[at] = True
        starts.append(_byte_offsets("".join(texts), is_bound)[1:] + documents.offsets[first])
    return np.concatenate(starts)


def _batches(documents: Texts) -> Iterator[tuple[int, int]]:
    """Return the ranges of documents that are decoded together."""
    cuts = documents.offsets.searchsorted(np.arange(0, documents.size, _BATCH_BYTES))
    return itertools.pairwise(np.unique([*cuts, len(documents)]).tolist())


def _decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def _mark(is_bound: Array, matches: Iterable[regex.Match[str]]) -> None:
    marks = is_bound.data.cast("B")  # much quicker to index than the array
    for match in matches:
        start, stop = match.span()
        marks[start] = marks[stop] = 1


def _byte_offsets(text: str, is_bound: Array) -> Array:
    """Convert the marked character positions, and position 0, to byte offsets."""
    is_bound[0] = True
    if text.isascii():
        return np.flatnonzero(is_bound)
    data = np.frombuffer(text.encode("utf-8", "replace") + b" ", np.uint8)  # a stray byte becomes one `?`
    marks = np.zeros(len(data), bool)
    marks[data & 0xC0 != 0x80] = is_bound
    return np.flatnonzero(marks)


class Stream:
    """Splits one text that arrives in blocks into the words that `find_words` finds in the whole text.

    >>> stream = Stream(r"\\b\\w+")
    >>> list(stream.push(b"one tw")), list(stream.push(b"o three")), list(stream.finish())
    ([b'one'], [b' ', b'two'], [b' ', b'three'])
    """

    def __init__(self, expression: str) -> None:
        self._find = matcher(expression).finditer
        self._horizon = find_horizon(expression)
        self._gap = bytearray()  # unmatched text that no search will return to; it begins the next word
        self._text = ""  # from `_at` on it is still to be searched; what is before is for looking behind
        self._at = 0
        self._new = bytearray()

    def push(self, data: bytes) -> Texts:
        """Add text, and return the words that no later text can change. `data` must end at a character boundary."""
        self._new += data
        # Searching a long word again for each short piece would take quadratic time.
        if not self._horizon or len(self._text) > max(len(self._new), _SHORT):
            return Texts.of([])
        text = self._take_text()
        undecided = self._horizon.first_undecided(text, self._at)
        decided = itertools.takewhile(lambda match: match.start() < undecided, self._find(text, self._at))
        words = self._words(text, decided, undecided, is_last=False)
        needed = self._horizon.first_needed(text, undecided)
        self._text = text[needed:]
        self._at = undecided - needed
        return words

    def finish(self) -> Texts:
        """End the text, and return the remaining words."""
        text = self._take_text()
        words = self._words(text, self._find(text, self._at), len(text), is_last=True)
        self._text = ""
        self._at = 0
        return words

    def _take_text(self) -> str:
        text = self._text + _decode(bytes(self._new))
        self._new = bytearray()
        return text

    def _words(self, text: str, matches: Iterable[regex.Match[str]], stop: int, *, is_last: bool) -> Texts:
        """Return the words that end by `stop`, and keep the text after the last of them in `_gap`."""
        is_bound = np.zeros(len(text) + 1, bool)
        is_bound[stop] = is_last
        _mark(is_bound, matches)
        searched = text[self._at : stop]
        is_bound = is_bound[self._at : stop + 1]
        ends_gap = bool(is_bound[0] and self._gap)
        ends = _byte_offsets(searched, is_bound)[0 if ends_gap else 1 :] + len(self._gap)
        self._gap += _encode(searched)
        if not len(ends):
            return Texts.of([])
        data = self._gap
        self._gap = self._gap[ends[-1] :]
        return Texts(np.frombuffer(data, np.uint8, ends[-1]), np.concatenate([[0], ends]))


class _Helper:
    """A child process that runs `serve`."""

    def __init__(self) -> None:
        home = str(Path(__file__).parents[2])  # goes first, so that no package of the user's can stand in for ours
        start = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as module; module.serve()"
        self._process = subprocess.Popen(
            [sys.executable, "-c", start, home, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        weakref.finalize(self, self._process.kill)

    def call(self, expression: str, documents: Texts) -> Array:
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump((expression, documents), self._process.stdin)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            del _threads.helper
            raise BpeError("the process that splits text stopped; it may have run out of memory") from None


def serve() -> None:
    """Answer pickled requests from standard input until it ends. This runs in the child process."""
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        pickle.dump(_find_words(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
        sys.stdout.buffer.flush()
