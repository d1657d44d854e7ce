"""Cut a stream into lines. A piece of a file owns the lines that start in it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bpe.splitting.splitter import split_lines
from bpe.words.texts import Array, Texts
from pipelines.corpus.read_context import MAX_RECORD, Reading


class Span(NamedTuple):
    """The range of a stream in which the wanted documents start."""

    position: int  # where the blocks begin, which is before `start` except in a file's first piece
    start: int
    end: float
    in_file: bool  # whether positions are the file's own, with nothing decompressed or decoded

    @property
    def is_first(self) -> bool:
        return self.start <= self.position


class Lines(NamedTuple):
    """A batch of consecutive lines, and the position of the bytes that their offsets refer to."""

    texts: Texts
    position: int
    number: int | None  # the first line's number, which is known only in a file's first piece

    def place(self, line: int) -> str:
        """Describe a line's place in the file for a message, given its index in the batch."""
        if self.number is None:
            return f"the line at byte {self.position + self.texts.offsets[line]}"
        return f"line {self.number + line}"


def read_lines(blocks: Iterator[bytes], span: Span, reading: Reading) -> Iterator[Lines]:
    """Yield the lines that start in a span, in batches, each line with its end."""
    position = span.position
    number = 1 if span.is_first else None
    held: list[Array] = []
    held_size = 0
    while position < span.end:
        block = next(blocks, None)
        cut = block.rfind(b"\n") + 1 if block else 0
        if held_size + (block.find(b"\n") if block and cut else len(block or b"")) > MAX_RECORD:
            raise reading.too_long(f"line {number}" if number else f"byte {position}", "the line")
        if block is not None and not cut:
            held.append(np.frombuffer(block, np.uint8))
            held_size += len(block)
            continue
        view = np.frombuffer(block or b"", np.uint8)
        texts = split_lines(np.concatenate([*held, view[:cut]]) if held_size else view[:cut])
        first, last = texts.offsets[:-1].searchsorted([span.start - position, min(span.end - position, 2**62)])
        if first < last:
            yield Lines(texts.slice(first, last), position, number)
        if block is None:
            return
        position += texts.size
        if number is not None:
            number += len(texts)
        held = [view[cut:]]
        held_size = len(view) - cut
