"""Read records that may span lines: the usual ones in bulk by a kernel, and the others one by one in Python."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from bpe.kernels import records, rows
from bpe.words.texts import Array, Texts
from pipelines.corpus import groups
from pipelines.corpus.formats.fields import Document, batches_of
from pipelines.corpus.reading import MAX_RECORD, Reading

_STRETCH = 2**15  # bytes that are not worth a call of the kernel


class Window:
    """The part of a stream that has been read and not yet used: `data[at:]`."""

    def __init__(self, blocks: Iterator[bytes], reading: Reading, what: str, *, at_returns: bool = False) -> None:
        """`what` names a record that is too long. `at_returns`: a carriage return alone ends a line."""
        self._blocks = blocks
        self.reading = reading
        self._what = what
        self._at_returns = at_returns
        self.data = b""
        self.at = 0
        self._dropped = 0
        self._counted = 0
        self._line = 1

    @property
    def position(self) -> int:
        return self._dropped + self.at

    @property
    def line(self) -> int:
        passed = np.frombuffer(self.data, np.uint8)[self._counted : self.at]
        self._line, self._counted = self._line + rows.count_lines(passed, self._at_returns), self.at
        return self._line

    def rest(self) -> Array:
        return np.frombuffer(self.data, np.uint8)[self.at :]

    def read_more(self) -> bool:
        """Double what is held, so that a long record is parsed only a few times. False at the end."""
        held = len(self.data) - self.at
        line = self.line
        if held > MAX_RECORD:
            raise self.reading.too_long(f"line {line}", self._what)
        parts = [self.data[self.at :]]
        wanted = min(held, MAX_RECORD - held)
        while wanted >= 0 and (block := next(self._blocks, None)) is not None:
            parts.append(block)
            wanted -= len(block)
        self._dropped = self.position
        self.data = b"".join(parts)
        self.at = 0
        self._counted = 0
        return len(parts) > 1


class Bulk(NamedTuple):
    """What a kernel made of the start of a window."""

    size: int  # the bytes that it read
    texts: Texts | None  # None if they are not valid UTF-8
    wants_more: bool  # whether it stopped for lack of data
    values: Texts | None = None  # each document's group, where records have one


def room_for(size: int, documents: int) -> records.Output:
    """For a kernel that reads `size` bytes, with at most so many documents."""
    return records.Output(np.empty(size + records.SPARE, np.uint8), np.empty(documents + 2, np.int64))


def read_records(
    window: Window, in_bulk: Callable[[Array], Bulk], one: Callable[[], list[Document] | None]
) -> Iterator[Texts]:
    """`one` reads the next record from the window, and gives its documents, or None at the end."""
    while True:
        bulk = in_bulk(window.rest())
        until = window.position + (bulk.size if bulk.texts is None else _STRETCH * (bulk.size < _STRETCH))
        if bulk.texts is not None:
            window.at += bulk.size
            if bulk.values is not None:
                yield from groups.divided(bulk.texts, bulk.values, window.reading.location)
            elif len(bulk.texts):
                yield bulk.texts
            if bulk.wants_more and window.read_more():
                continue
        documents: list[Document] = []
        while (found := one()) is not None:
            documents += found
            if window.position >= until:
                break
        yield from batches_of(documents, window.reading)
        if found is None:
            return
