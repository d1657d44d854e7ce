"""Parquet and Arrow IPC. A piece of a Parquet file owns the row groups that start in it."""

import contextlib
import itertools
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bpe.errors import BpeError
from bpe.splitting.splitter import is_utf8
from bpe.words.texts import Array, Texts, to_arrow
from pipelines.corpus import groups
from pipelines.corpus.formats.columns import Column, as_json, find_column
from pipelines.corpus.formats.fields import TooDeep, batches_of, documents_of
from pipelines.corpus.reading import MAX_RECORD, BadRecord, Reading
from pipelines.corpus.stored import expect
from pipelines.corpus.streams import BLOCK, as_file, read_blocks

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
_SLOW_ROWS = 4096  # that are held as Python objects at once


@contextlib.contextmanager
def explained(reading: Reading, form: str) -> Iterator[None]:
    """Turn Arrow's errors into ones that name the file."""
    try:
        yield
    except BadRecord as error:
        raise reading.error("", error) from None
    except (BpeError, MemoryError):
        raise
    except (OSError, ValueError, pa.ArrowException) as error:
        raise reading.error("", f"not a whole {form} file; it is truncated or corrupt ({error})") from None


class _Fields:
    """The columns that are to be read."""

    def __init__(self, schema: pa.Schema, reading: Reading) -> None:
        self._reading = reading
        self._text = find_column(schema, reading.settings.text_field)
        self._group = find_column(schema, reading.group_field, is_group=True) if reading.group_field else None
        self._columns = [self._text, *filter(None, [self._group])]
        self.leaves = sorted({leaf for column in self._columns for leaf in column.leaves})
        self.has_dictionary = any(column.has_dictionary for column in self._columns)

    def documents(self, batch: pa.RecordBatch, first_row: int) -> Iterator[Texts]:
        batch = batch.select(list(dict.fromkeys(column.names[0] for column in self._columns)))
        rows = np.arange(first_row + 1, first_row + 1 + len(batch))
        if not all(column.is_plain for column in self._columns):
            for start in range(0, len(batch), _SLOW_ROWS):
                yield from self._as_records(batch.slice(start, _SLOW_ROWS), rows[start:])
        elif not self._group:
            yield from _in_blocks(self._texts(batch, rows))
        else:
            yield from self._by_group(batch, rows, self._group)

    def _by_group(self, batch: pa.RecordBatch, rows: Array, column: Column) -> Iterator[Texts]:
        for group, own in groups.rows_by_group(column.values(batch), self._reading.location):
            try:
                part = batch if len(own) == len(batch) else batch.take(to_arrow(own))
            except pa.ArrowNotImplementedError:  # Arrow cannot pick rows of views
                part = _as_one([batch.slice(row, 1) for row in own.tolist()])
            yield from (groups.of_group(texts, group) for texts in _in_blocks(self._texts(part, rows[own])))

    def _texts(self, batch: pa.RecordBatch, rows: Array) -> Texts:
        reading = self._reading
        texts = Texts.from_arrow(self._text.strings(batch))
        if texts.lengths.max(initial=0) <= MAX_RECORD and is_utf8(texts):
            return texts
        valid = []
        for index, row in enumerate(rows):
            in_row = Texts.from_arrow(self._text.strings(batch.slice(index, 1)))
            if in_row.lengths.max(initial=0) > MAX_RECORD:
                raise reading.too_long(f"row {row}", "the text")
            try:
                valid += [text.decode(reading.settings.encoding).encode() for text in in_row]
            except UnicodeError:
                reading.bad_record(f"row {row}", reading.invalid_bytes())
        return Texts.of(valid)

    def _as_records(self, batch: pa.RecordBatch, rows: Array) -> Iterator[Texts]:
        reading = self._reading
        kind = pa.struct(batch.schema)
        documents = []
        for record, row in zip(batch.to_struct_array(), rows, strict=False):
            try:
                documents += documents_of(
                    as_json(record.as_py(), kind), reading.settings.text_field, reading.group_field
                )
            except UnicodeError:
                reading.bad_record(f"row {row}", reading.invalid_bytes())
            except (BadRecord, json.JSONDecodeError, RecursionError) as error:
                reading.bad_record(f"row {row}", TooDeep() if isinstance(error, RecursionError) else error)
        return batches_of(documents, reading)


def _in_blocks(texts: Texts) -> Iterator[Texts]:
    if texts.size < 2 * BLOCK:
        yield texts
        return
    cuts = np.unique(np.searchsorted(texts.offsets, range(texts.offsets[0], texts.offsets[-1], BLOCK))).tolist()
    yield from (texts.slice(start, stop) for start, stop in zip(cuts, [*cuts[1:], len(texts)], strict=False))


def open_parquet(file: Any) -> pq.ParquetFile:
    return pq.ParquetFile(file, buffer_size=2**22, pre_buffer=False, page_checksum_verification=True)


def _span(column: pq.ColumnChunkMetaData) -> tuple[int, int]:
    start = column.dictionary_page_offset or column.data_page_offset
    return start, start + column.total_compressed_size


def row_group_starts(parquet: pq.ParquetFile) -> list[int]:
    return [_span(parquet.metadata.row_group(group).column(0))[0] for group in range(parquet.num_row_groups)]


def _batch_rows(rows: int, size: int, has_dictionary: bool) -> int:
    """A block's worth. Where most rows only point into a dictionary, their stored size says little."""
    may_repeat = has_dictionary and (size < 2**21 or size < 16 * rows)
    return min(BLOCK * rows // max(size, 1) + 1, 128 if may_repeat else 4096)


def read_parquet(file: Any, start: int, end: float, reading: Reading) -> Iterator[Texts]:
    with explained(reading, "Parquet"):
        parquet = open_parquet(file)
        fields = _Fields(parquet.schema_arrow, reading)
        metadata = [parquet.metadata.row_group(index) for index in range(parquet.num_row_groups)]
        first_rows = list(itertools.accumulate((group.num_rows for group in metadata), initial=0))
        own = [i for i, at in enumerate(row_group_starts(parquet)) if start <= at < end and metadata[i].num_rows]
        chunks = [metadata[index].column(leaf) for index in own for leaf in fields.leaves]
        expect(file, map(_span, chunks))
        batches = (found for index in own for found in _batches(parquet, index, fields.leaves, first_rows[index]))
        for row, batch in batches if fields.has_dictionary else _joined(batches):
            yield from fields.documents(batch, row)
        reading.bytes_read += sum(chunk.total_compressed_size for chunk in chunks)


def _batches(
    parquet: pq.ParquetFile, index: int, leaves: list[int], first_row: int
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Some columns of a row group, in batches that come with the number of their first row."""
    group = parquet.metadata.row_group(index)
    done = 0
    column = max(map(group.column, leaves), key=lambda column: column.total_uncompressed_size)
    rows = _batch_rows(group.num_rows, column.total_uncompressed_size, column.has_dictionary_page)
    for batch in parquet.reader.iter_batches(rows, [index], leaves, use_threads=False):
        yield first_row + done, batch
        done += batch.num_rows
    if done != group.num_rows:
        raise ValueError(f"row group {index} lacks {group.num_rows - done} of its rows")


def _as_one(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return pa.concat_batches(batches) if len(batches) > 1 else batches[0]


def _joined(batches: Iterator[tuple[int, pa.RecordBatch]]) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Small batches that follow each other, as one of about a block."""
    held: list[pa.RecordBatch] = []
    first = following = size = 0
    for row, batch in batches:
        more = batch.get_total_buffer_size()
        if held and (row != following or size + more > BLOCK):
            yield first, _as_one(held)
            held = []
        first, size = (first, size + more) if held else (row, more)
        held.append(batch)
        following = row + batch.num_rows
    if held:
        yield first, _as_one(held)


def read_arrow(file: Any, reading: Reading) -> Iterator[Texts]:
    with explained(reading, "Arrow"):
        file.seek(0)
        if file.read(6) == b"ARROW1":
            reader = pa.ipc.open_file(file)
            expect(file, [(0, file.seek(0, 2))])
            record_batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            size = file.seek(-len(_END_OF_STREAM), 2)  # a stream that is cut between batches would read as whole
            if file.read(len(_END_OF_STREAM)) != _END_OF_STREAM:
                raise ValueError("it has no end-of-stream mark")
            expect(file, [(0, size + len(_END_OF_STREAM))])
            reader = record_batches = pa.ipc.open_stream(as_file(read_blocks(file)))
        fields = _Fields(reader.schema, reading)
        row = 0
        for batch in record_batches:
            yield from fields.documents(batch, row)
            row += len(batch)
