"""Encode the words of running text, and keep the ids of those that have been seen."""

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

_FEWEST_SLOTS, _MOST_SLOTS = 2**14, 2**20  # 48 bytes go with each, for one thread
_USUAL_WORD = 4096  # bytes


class _Memory:
    """For one thread at a time."""

    def __init__(self) -> None:
        self._room = room_for(_USUAL_WORD)
        self._renew(_FEWEST_SLOTS)

    def _renew(self, slots: int) -> None:
        spare = tally.BATCH * recall.LONGEST + 8
        table = tally.Table(
            empty_slots(slots), np.empty(4 * slots + spare, np.uint8), np.uint64(secrets.randbits(64) | 1)
        )
        scratch = np.zeros(4 * tally.BATCH + tally.AHEAD, np.uint64)
        batches = np.empty((3, tally.BATCH + 8), np.int64)
        self._memory = recall.Memory(
            table, np.zeros(3 * slots + spare, np.uint32), np.zeros(7, np.int64), scratch, *batches
        )

    def _empty(self, text_left: int) -> None:
        """It grows until it is as large as may be."""
        state = self._memory.state
        slots = len(self._memory.table.slots)
        if slots < _MOST_SLOTS:
            self._renew(min(max(4 * slots, 1 << (text_left // 8).bit_length()), _MOST_SLOTS))
        else:
            self._memory.table.slots.fill(0)
        self._memory.state[: recall.AT], self._memory.state[recall.AT :] = 0, state[recall.AT :]

    def encode(self, model: encode.Model, words: MarkedWords, bounds: Array) -> tuple[Array, Array]:
        ids = np.empty(len(words.data) + 16, np.uint32)
        id_bounds = np.empty(len(bounds), np.int64)
        self._memory.state[recall.AT :], room = 0, self._room
        while lacking := recall.encode_marked(self._memory, model, room, *words, bounds, ids, id_bounds):
            if lacking == recall.FULL:
                self._empty(len(words.data) - int(self._memory.state[recall.AT]))
            else:
                room = room_for(int(self._memory.state[recall.WANTED]))
        return ids[: self._memory.state[recall.SIZE]], id_bounds


class CachedEncoder:
    """Safe to share between threads, each of which borrows a memory.

    Phrases seldom repeat. So a model with superwords first takes its other merges, on the pieces that those cannot
    join, which repeat as words do. The superwords' merges rank after them all, and are then made on the ids.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        late = () if vocabulary.ignore_merges else vocabulary.superword_merges
        self.words = Encoder(replace(vocabulary, merges=vocabulary.merges[: -len(late)]) if late else vocabulary)
        self._late = pairs_of(rows_of(late)) if late else None
        has_long_words = bool(late) or vocabulary.alphabet.has_long_words(vocabulary.rules)
        self._cuts_at_seams = has_long_words and not len(self.words.model.tokens.slots)
        self._idle: list[_Memory] = []

    @contextlib.contextmanager
    def _memory(self) -> Iterator[_Memory]:
        try:
            memory = self._idle.pop()
        except IndexError:
            memory = _Memory()
        yield memory
        self._idle.append(memory)

    def encode(self, words: MarkedWords, bounds: Array) -> tuple[Array, Array]:
        """The ids, and where among them each of the `bounds` falls, which are offsets of words."""
        model = self.words.model
        wanted = bounds
        if self._late:
            bounds = listed(words).offsets
        if self._cuts_at_seams:
            marks = words.marks.copy()
            recall.mark_seams(words.data, self.words.joins, marks)
            words = MarkedWords(words.data, frozen(marks))
        with self._memory() as memory:
            ids, id_bounds = memory.encode(model, words, frozen(bounds))
        if not self._late:
            return ids, id_bounds
        phrases = merged(self._late, ids, id_bounds)
        return phrases.data, phrases.offsets[bounds.searchsorted(wanted)]
