"""Read records that may span lines: the ordinary ones in bulk by a kernel, and the others one by one in Python."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from bpe.kernels import records, rows
from bpe.words.texts import Array, Texts
from pipelines.corpus import groups
from pipelines.corpus.formats.fields import Document, batches_of
from pipelines.corpus.read_context import MAX_RECORD, Reading

_PYTHON_STRETCH = 2**15  # if the kernel stops within this many bytes, Python reads as many before the next call


class Window:
    """A buffer over a stream. `data[at:]` has been read from the stream, and has not been parsed yet."""

    def __init__(self, blocks: Iterator[bytes], reading: Reading, what: str, *, cr_ends_line: bool = False) -> None:
        """Start at the first block.

        `what` describes a record in the message that it is too long. With `cr_ends_line`, a carriage return without
        a line feed also counts as the end of a line.
        """
        self._blocks = blocks
        self.reading = reading
        self._what = what
        self._cr_ends_line = cr_ends_line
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
        self._line += rows.count_lines(passed, self._cr_ends_line)
        self._counted = self.at
        return self._line

    def rest(self) -> Array:
        return np.frombuffer(self.data, np.uint8)[self.at :]

    def read_more(self) -> bool:
        """Double the unparsed data, so that a long record is parsed only a few times. Return False at the end."""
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
    """The result of a kernel that has read the records at the start of a window."""

    size: int  # the number of bytes that it read
    texts: Texts | None  # None if Python must read those bytes, as when they are not valid UTF-8
    wants_more: bool  # whether it stopped for lack of data
    values: Texts | None = None  # each document's group, where records have one


def kernel_output(size: int, documents: int) -> records.Output:
    """Allocate the output of a kernel that reads `size` bytes and finds at most `documents` documents."""
    return records.Output(np.empty(size + records.SPARE, np.uint8), np.empty(documents + 2, np.int64))


def read_records(
    window: Window, in_bulk: Callable[[Array], Bulk], read_one: Callable[[], list[Document] | None]
) -> Iterator[Texts]:
    """Yield batches of documents, alternating between the kernel and Python.

    `in_bulk` calls the kernel. `read_one` returns the documents of the window's next record, or None at the end.
    """
    while True:
        bulk = in_bulk(window.rest())
        until = window.position  # Python reads at least one record, and goes on up to this position
        if bulk.texts is None:
            until += bulk.size
        elif bulk.size < _PYTHON_STRETCH:
            until += _PYTHON_STRETCH
        if bulk.texts is not None:
            window.at += bulk.size
            if bulk.values is not None:
                yield from groups.split_by_group(bulk.texts, bulk.values, window.reading.location)
            elif len(bulk.texts):
                yield bulk.texts
            if bulk.wants_more and window.read_more():
                continue
        documents: list[Document] = []
        while (found := read_one()) is not None:
            documents += found
            if window.position >= until:
                break
        yield from batches_of(documents, window.reading)
        if found is None:
            return
