"""A count file: word counts, divided by hash so that each summing step reads only its share.

The file is an Arrow IPC stream. It holds the words whose hash starts with `prefix` (`depth` digits
in base 32), and its blocks divide them by the next digit. A word may occur in it more than once.
"""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bpe.errors import NotFound
from bpe.storage import Location
from bpe.words.table import WordTable
from bpe.words.texts import Array, Texts, from_arrow, to_arrow
from pipelines.work.files import DamagedWork

DIGIT_BITS = 5
BLOCKS = 2**DIGIT_BITS
_SCHEMA = pa.schema({"word": pa.large_binary(), "count": pa.int64(), "piece": pa.int32()})


class CountFile(NamedTuple):
    name: str  # in the work folder
    source: str
    offsets: list[int]  # of the blocks in the file
    checksums: list[int]
    depth: int = 0
    prefix: int = 0
    pieces: list[int] | None = None  # if set, only rows from these pieces count

    @property
    def size(self) -> int:
        return self.offsets[-1] - self.offsets[0]

    def blocks(self, start: int, stop: int) -> CountFile:
        """The same file, with only some of its blocks."""
        return self._replace(offsets=self.offsets[start : stop + 1], checksums=self.checksums[start:stop])


def write_count_file(
    work: Location,
    name: str,
    source: str,
    tables: Sequence[tuple[int, WordTable]],
    depth: int = 0,
    prefix: int = 0,
) -> CountFile:
    """`tables` come with the index of the piece that each was counted from."""
    table = WordTable.joined([table for _, table in tables])
    pieces = np.repeat(np.array([piece for piece, _ in tables], np.int32), [len(table) for _, table in tables])
    digits = (table.hashes() >> np.uint64(64 - DIGIT_BITS * (depth + 1))).astype(np.uint8) % BLOCKS
    order = np.argsort(digits, kind="stable")
    # One NumPy buffer, because those get huge pages; fresh small pages cost more than all the rest here.
    buffer = np.empty(table.words.size + 20 * len(table) + 1024 * BLOCKS, np.uint8).data
    offsets, checksums = [0], []

    def append(message: pa.Buffer | bytes) -> None:
        offsets.append(offsets[-1] + len(message))
        buffer[offsets[-2] : offsets[-1]] = memoryview(message).cast("B")
        checksums.append(zlib.crc32(message))

    append(_SCHEMA.serialize())
    for start, stop in itertools.pairwise([0, *np.cumsum(np.bincount(digits, minlength=BLOCKS))]):
        block = table.take(order[start:stop])
        columns = [block.words.to_arrow(), to_arrow(block.counts), to_arrow(pieces[order[start:stop]])]
        append(pa.record_batch(columns, _SCHEMA).serialize() if start < stop else b"")
    (work / name).write(buffer[: offsets[-1]])
    return CountFile(name, source, offsets[1:], checksums[1:], depth, prefix)


def fetch_blocks(work: Location, file: CountFile) -> list[memoryview]:
    """The file's blocks, checked. One request."""
    try:
        data = memoryview((work / file.name).read(file.offsets[0], file.offsets[-1]) if file.size else b"")
    except NotFound:
        raise DamagedWork(f"the work file {work / file.name} is missing") from None
    blocks = [
        data[start - file.offsets[0] : stop - file.offsets[0]] for start, stop in itertools.pairwise(file.offsets)
    ]
    if [zlib.crc32(block) for block in blocks] != file.checksums:
        raise DamagedWork(f"the work file {work / file.name} is damaged")
    return blocks


def decode_block(block: memoryview, wanted: list[int] | None) -> WordTable:
    words, counts, pieces = pa.ipc.read_record_batch(pa.py_buffer(block), _SCHEMA).columns
    table = WordTable(Texts.from_arrow(words), from_arrow(counts, np.int64))
    if wanted is None:
        return table
    rows: Array = np.flatnonzero(np.isin(from_arrow(pieces, np.int32), wanted))
    return table.take(rows)
