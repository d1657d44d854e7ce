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

import numpy as np

from bpe.errors import BpeError
from bpe.splitting import unicode
from bpe.splitting.dialects import compile_regex
from bpe.words.texts import Array, Texts

_WORTH_A_PROCESS = 256_000
_threads = threading.local()


def find_words(expression: str, documents: Texts, *, shared: bool) -> Array:
    """The offsets of the words, in documents that start at 0. `shared`: other threads are splitting too."""
    if not shared or documents.size < _WORTH_A_PROCESS:
        return _find_words(expression, documents)
    if not hasattr(_threads, "helper"):
        _threads.helper = _Helper()
    return _threads.helper.call(expression, documents)


def _find_words(expression: str, documents: Texts) -> Array:
    matches = compile_regex(expression).finditer
    texts = [document.decode("utf-8", "surrogateescape") for document in documents]
    whole = "".join(texts)
    known = unicode.as_in_table(whole)
    is_bound = np.zeros(len(whole) + 1, bool)
    starts = list(itertools.accumulate(map(len, texts), initial=0))
    is_bound[starts] = True
    is_bound[
        [
            start + edge
            for start, stop in itertools.pairwise(starts)
            for match in matches(known[start:stop])
            for edge in match.span()
        ]
    ] = True
    points = unicode.code_points(whole)
    widths = 1 + (points >= 0x80) + (points >= 0x800).astype(np.int64) + (points >= 0x10000)
    widths[(points >= 0xDC80) & (points <= 0xDCFF)] = 1  # a stray byte
    return np.concatenate([[0], np.cumsum(widths)])[is_bound]


class _Helper:
    def __init__(self) -> None:
        start = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as module; module.serve()"
        self._process = subprocess.Popen(
            [sys.executable, "-c", start, *sys.path],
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
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        pickle.dump(_find_words(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
        sys.stdout.buffer.flush()
