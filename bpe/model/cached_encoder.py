"""Encode the words of running text, with a cache of the ids of the words seen so far."""

import contextlib
import secrets
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bpe.kernels import encode, recall, tally
from bpe.kernels.jit import frozen
from bpe.model.encoder import Encoder, merged, pairs_of, room_for, rows_of
from bpe.model.vocabulary import Vocabulary
from bpe.splitting.chain import listed
from bpe.words.table import empty_slots
from bpe.words.texts import Array, MarkedWords

_FEWEST_SLOTS = 2**14
_MOST_SLOTS = 2**20  # a slot costs 48 bytes, in each thread
_USUAL_WORD = 4096  # bytes


class _WordCache:
    """A cache from words to their ids, for one thread at a time."""

    def __init__(self) -> None:
        self._room = room_for(_USUAL_WORD)
        self._renew(_FEWEST_SLOTS)

    def _renew(self, slots: int) -> None:
        """Replace the cache with an empty one that has this many slots."""
        spare = tally.BATCH * recall.LONGEST + 8
        table = tally.WordHashTable(
            empty_slots(slots), np.empty(4 * slots + spare, np.uint8), np.uint64(secrets.randbits(64) | 1)
        )
        scratch = np.zeros(4 * tally.BATCH + tally.AHEAD, np.uint64)
        batches = np.empty((3, tally.BATCH + 8), np.int64)
        self._memory = recall.Memory(
            table, np.zeros(3 * slots + spare, np.uint32), np.zeros(7, np.int64), scratch, *batches
        )

    def _empty(self, text_left: int) -> None:
        """Empty the full cache, and enlarge it unless it has reached `_MOST_SLOTS`."""
        state = self._memory.state
        slots = len(self._memory.table.slots)
        if slots < _MOST_SLOTS:
            self._renew(min(max(4 * slots, 1 << (text_left // 8).bit_length()), _MOST_SLOTS))
        else:
            self._memory.table.slots.fill(0)
        self._memory.state[: recall.AT] = 0
        self._memory.state[recall.AT :] = state[recall.AT :]

    def encode(self, model: encode.EncodingTables, words: MarkedWords, bounds: Array) -> tuple[Array, Array]:
        ids = np.empty(len(words.data) + 16, np.uint32)
        id_bounds = np.empty(len(bounds), np.int64)
        self._memory.state[recall.AT :] = 0
        room = self._room
        while shortage := recall.encode_marked(self._memory, model, room, *words, bounds, ids, id_bounds):
            if shortage == recall.FULL:
                self._empty(len(words.data) - int(self._memory.state[recall.AT]))
            else:
                room = room_for(int(self._memory.state[recall.WANTED]))
        return ids[: self._memory.state[recall.SIZE]], id_bounds


class CachedEncoder:
    """Encodes words through a cache. It is safe to share between threads, because each borrows a cache of its own.

    Phrases seldom repeat, so a tokenizer with superwords is applied in two passes. The ordinary merges run first, on
    the stretches that they cannot join, which repeat as words do. The superword merges rank after all the others, and
    then run on the resulting ids.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        superwords = () if vocabulary.ignore_merges else vocabulary.superword_merges
        self.words = Encoder(
            replace(vocabulary, merges=vocabulary.merges[: -len(superwords)]) if superwords else vocabulary
        )
        self._superword_pairs = pairs_of(rows_of(superwords)) if superwords else None
        has_long_words = bool(superwords) or vocabulary.alphabet.has_long_words(vocabulary.rules)
        self._cuts_at_seams = has_long_words and not len(self.words.model.tokens.slots)
        self._idle: list[_WordCache] = []

    @contextlib.contextmanager
    def _borrowed_cache(self) -> Iterator[_WordCache]:
        try:
            cache = self._idle.pop()
        except IndexError:
            cache = _WordCache()
        yield cache
        self._idle.append(cache)

    def encode(self, words: MarkedWords, bounds: Array) -> tuple[Array, Array]:
        """Return the ids, and the position among them of each of `bounds`, which are byte offsets of words."""
        model = self.words.model
        wanted = bounds
        if self._superword_pairs:
            bounds = listed(words).offsets
        if self._cuts_at_seams:
            marks = words.marks.copy()
            recall.mark_seams(words.data, self.words.joins, marks)
            words = MarkedWords(words.data, frozen(marks))
        with self._borrowed_cache() as cache:
            ids, id_bounds = cache.encode(model, words, frozen(bounds))
        if not self._superword_pairs:
            return self.words.without_hidden_letters(ids, id_bounds)
        phrases = merged(self._superword_pairs, ids, id_bounds)
        return phrases.data, phrases.offsets[bounds.searchsorted(wanted)]
