"""The merge loop's driver: it deals words to lanes, keeps the floor, and runs the lanes in step."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from bpe.kernels import merge
from bpe.kernels.pairs import Tokens
from bpe.model.encoder import Encoder
from bpe.model.spelling import unspell
from bpe.model.vocabulary import Merge, Vocabulary
from bpe.training.lane import Lane, Layout, joined, lay_out
from bpe.words.table import MAX_COUNT, WordTable, overflow
from bpe.words.texts import Array, Texts

_MAX_THREADS = 8  # every lane repeats the upkeep of the pair counts, so more would gain little
_MIN_LANE_CELLS = 2**21
_MAX_LANE_CELLS = 2**31  # positions are 32-bit
_PAUSE_SECONDS = 0.05
_BUSY_SHARE = 0.7  # lanes that get less of their cores than this are better off with half as many


@dataclass(frozen=True)
class MergeRules:
    vocab_size: int
    min_frequency: int = 2
    max_token_bytes: int | None = None
    tie_break: str = "ids"
    unit: int = 1  # the count that stands for one occurrence; above 1 when weights are fractions


class Trainer:
    """Adds merges to a vocabulary. The result depends on the words and the rules, and not on the threads."""

    def __init__(self, base: Vocabulary, rules: MergeRules, layouts: Sequence[Layout], merges: Array) -> None:
        """Go on from a `snapshot`; `start` begins from words."""
        self._base, self._rules = base, rules
        self._first = len(base)
        self._next, self._stop = len(base) + len(merges), len(layouts[0].spans) - 1
        tokens = list(base.tokens)
        for left, right, _ in merges.tolist():
            tokens.append(tokens[left] + tokens[right])
        self._make_lanes(layouts, Texts.of(tokens), merges)
        self._lowest = min(max(rules.min_frequency, 1) * rules.unit, MAX_COUNT)
        self._floor = MAX_COUNT
        self._best_left = 0

    def _make_lanes(self, layouts: Sequence[Layout], tokens: Texts, merges: Array) -> None:
        signals = np.zeros(len(layouts) * merge.STRIDE, np.int64)
        posts = np.empty((len(layouts), 2, 4 * self._stop + 8), np.int64)
        self._lanes = [Lane(layout, tokens, merge.Meeting(lane, signals, posts)) for lane, layout in enumerate(layouts)]
        self._lanes[0].merges[self._first : self._next] = merges

    @classmethod
    def start(cls, base: Vocabulary, rules: MergeRules, tables: list[WordTable], threads: int = 1) -> Trainer:
        """`tables` is emptied, to free its memory before the merge loop takes its own."""
        size = sum(table.words.size + len(table) for table in tables)
        lanes = max(min(threads, _MAX_THREADS, size // _MIN_LANE_CELLS), size // _MAX_LANE_CELLS + 1)
        separator = max(min(rules.vocab_size, len(base) + size), len(base))
        encoder = Encoder(base) if base.merges or base.lacking_bytes or base.ignore_merges else None

        def lay_out_lane(lane: int) -> Layout:
            shares = [t.slice(len(t) * lane // lanes, len(t) * (lane + 1) // lanes) for t in tables]
            shares = shares or [WordTable.joined([])]
            if not encoder:
                return lay_out(shares, np.array(base.byte_ids, np.uint32), separator)
            shares = [WordTable(encoder.encode(share.words), share.counts) for share in shares]
            return lay_out(shares, np.arange(len(base), dtype=np.uint32), separator)

        with ThreadPoolExecutor(lanes) as pool:
            layouts = list(pool.map(lay_out_lane, range(lanes)))
        tables.clear()
        return cls(base, rules, layouts, np.empty((0, 3), np.int64))

    def run(self) -> Iterator[int]:
        """Merge to the end, pausing several times a second to yield the number of merges so far."""
        with ThreadPoolExecutor(len(self._lanes)) as pool:

            def in_each_lane(work: Callable[[Lane], Any]) -> list[Any]:
                return list(pool.map(work, self._lanes))

            while self._next < self._stop:
                began = time.monotonic()
                rules = self._track_pairs(in_each_lane)
                why = yield from self._merge(in_each_lane, rules, patience=(time.monotonic() - began) / 2)
                if why == merge.REACHED and self._next < self._stop:
                    self._halve_lanes()
                elif rules.floor == self._lowest:
                    break
                else:
                    self._floor //= 8
            if self._next < self._rules.vocab_size:
                self._best_left = int(self._count_pairs(in_each_lane)[1].max(initial=0))

    def _merge(
        self, in_each_lane: Callable[..., list[Any]], rules: merge.Rules, patience: float
    ) -> Generator[int, None, int]:
        """Merge until the floor or the end, or until other programs have held the lanes up for `patience` seconds.

        Lanes meet in every merge, so one that has to share its core stops them all.
        """
        why, stride, lost = merge.REACHED, 1, 0.0
        while why == merge.REACHED and self._next < self._stop and not (lost > patience and self._can_halve()):
            began, stop = time.monotonic(), min(self._next + stride, self._stop)
            results = in_each_lane(lambda lane: lane.merge(rules, self._next, stop))  # noqa: B023
            (self._next, why, _), seconds = results[0], time.monotonic() - began
            stride = 2 * stride if seconds < _PAUSE_SECONDS else max(stride // 2, 1)
            lost = max(lost + _BUSY_SHARE * seconds - max(busy for *_, busy in results) - _PAUSE_SECONDS / 50, 0)
            yield self._next - self._first
        return why

    def _can_halve(self) -> bool:
        sizes = [len(lane.layout.cells) for lane in self._lanes]
        return len(sizes) > 1 and 2 * max(sizes) <= _MAX_LANE_CELLS

    def _halve_lanes(self) -> None:
        (layouts, merges), (text, offsets) = self.snapshot(), self._lanes[0].tokens
        self._lanes.clear()
        layouts = [joined(layouts[lane : lane + 2]) for lane in range(0, len(layouts), 2)]
        self._make_lanes(layouts, Texts(text[: offsets[self._next]], offsets[: self._next + 1]), merges)

    @property
    def token_bytes(self) -> int:
        """Those of all tokens so far."""
        return int(self._lanes[0].tokens.offsets[self._next])

    def _count_pairs(self, in_each_lane: Callable[..., list[Any]]) -> tuple[Array, Array]:
        """The sorted keys and the counts of all pairs that are short enough to merge."""
        by_lane = in_each_lane(Lane.count_pairs)
        keys = np.unique(np.concatenate([keys for keys, _ in by_lane]))
        counts = np.zeros(len(keys), np.int64)
        for lane_keys, weights in by_lane:
            counts[np.searchsorted(keys, lane_keys)] += weights
            if counts.min(initial=0) < 0:
                raise overflow("a pair's count")
        lengths = np.diff(self._lanes[0].tokens.offsets)
        fits = lengths[keys >> 32] + lengths[keys & 0xFFFFFFFF] <= (self._rules.max_token_bytes or MAX_COUNT)
        return keys[fits], counts[fits]

    def _track_pairs(self, in_each_lane: Callable[..., list[Any]]) -> merge.Rules:
        """Count all pairs, choose a floor, and track the pairs that reach it."""
        keys, counts = self._count_pairs(in_each_lane)
        # In natural text the last merge has about 1/25 of an even share of all pairs among the tokens.
        # A floor well below that is rarely reached, and reaching it only costs another count.
        guess = min(int(counts.sum(dtype=float) / (100 * self._stop)), int(counts.max(initial=0)) // 4)
        self._floor = floor = max(min(guess, self._floor), self._lowest)
        by_bytes, tracked = self._rules.tie_break == "bytes", counts >= floor
        in_each_lane(lambda lane: lane.track(keys[tracked], counts[tracked], by_bytes))
        taken = Texts.of(self._taken())
        longest = self._rules.max_token_bytes or MAX_COUNT
        return merge.Rules(floor, longest, by_bytes, Tokens(taken.data.copy(), taken.offsets.copy()))

    def _taken(self) -> list[bytes]:
        """Text that has an id already although merging does not lead to it. It must not get a second."""
        base = self._base
        taken = (
            [base.tokens[token] for token in Encoder(base).unreachable]
            if len(base.ordinary_ids) > 256 or base.lacking_bytes
            else []
        )
        for added in base.added_ids:  # ids are stored by spelling, and by text in tiktoken
            taken += [added.encode(), unspell(added) or b""]
        return taken

    def snapshot(self) -> tuple[list[Layout], Array]:
        """The state during a pause, valid until the loop goes on."""
        return [lane.layout for lane in self._lanes], self._lanes[0].merges[self._first : self._next]

    @property
    def stop_reason(self) -> str:
        if self._next >= self._rules.vocab_size:
            return "vocab_size"
        return "min_frequency" if 0 < self._best_left < self._lowest else "no_pairs"

    def vocabulary(self) -> Vocabulary:
        made = enumerate(self.snapshot()[1].tolist(), self._first)
        unit = self._rules.unit
        return self._base.extended([Merge(left, right, token, count // unit) for token, (left, right, count) in made])
