"""Parquet and Arrow IPC. A piece of a Parquet file owns the row groups that start in it."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bpe.errors import BpeError
from bpe.splitting.splitter import is_utf8
from bpe.words.texts import Texts
from pipelines.corpus.formats.fields import first_step
from pipelines.corpus.reading import MAX_RECORD, BadRecord, Reading
from pipelines.corpus.stored import expect
from pipelines.corpus.streams import BLOCK, as_file, read_blocks

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
_TEXT_TYPES = ("null", "string", "large_string", "string_view", "binary", "large_binary", "binary_view")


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


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _leaves(kind: pa.DataType) -> int:
    """How many Parquet columns a type is stored in."""
    kind = getattr(kind, "storage_type", kind)
    return sum(_leaves(kind.field(i).type) for i in range(kind.num_fields)) or 1


def _has_dictionary(kind: pa.DataType, names: list[str]) -> bool:
    """Whether the text is held as indexes, whose size says nothing of it."""
    if _is_list(kind):
        return _has_dictionary(kind.value_type, names)
    return pa.types.is_dictionary(kind) or bool(names and _has_dictionary(kind.field(names[0]).type, names[1:]))


def _resolve(schema: pa.Schema, path: str) -> tuple[list[str], int]:
    """The names on the way to the text, and the index of its Parquet column."""
    names: list[str] = []
    kind, leaf = pa.struct(schema), 0
    while path or _is_list(kind) or pa.types.is_dictionary(kind):
        if _is_list(kind) or pa.types.is_dictionary(kind):
            kind = kind.value_type
            continue
        if not pa.types.is_struct(kind):
            raise BadRecord(f"the column {'.'.join(names)!r} is {kind}, which has no field {path!r}")
        name, path = first_step(path, [field.name for field in kind])
        index = kind.get_field_index(name)
        leaf += sum(_leaves(kind.field(i).type) for i in range(index))
        kind, names = kind.field(index).type, [*names, name]
    if str(kind) not in _TEXT_TYPES:
        raise BadRecord(f"the column {'.'.join(names)!r} is {kind}, not text; name another with --text-field")
    return names, leaf


def _strings(batch: pa.RecordBatch, names: list[str]) -> pa.Array:
    array, rest = batch.column(names[0]), names[1:]
    while rest or _is_list(array.type):
        if _is_list(array.type):
            array = array.flatten()
        else:
            array, rest = array.flatten()[array.type.get_field_index(rest[0])], rest[1:]
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    array = array.cast(pa.large_binary())
    array.validate(full=True)  # the kernels trust offsets
    return array.drop_null() if array.null_count else array


def _documents(batch: pa.RecordBatch, names: list[str], first_row: int, reading: Reading) -> Iterator[Texts]:
    texts = Texts.from_arrow(_strings(batch, names))
    if texts.lengths.max(initial=0) > MAX_RECORD or not is_utf8(texts):
        valid = []
        for row in range(len(batch)):
            in_row, place = (
                Texts.from_arrow(_strings(batch.slice(row, 1), names)),
                f"row {first_row + row + 1}",
            )
            if in_row.lengths.max(initial=0) > MAX_RECORD:
                raise reading.too_long(place, "the text")
            try:
                valid += [text.decode(reading.settings.encoding).encode() for text in in_row]
            except UnicodeError:
                reading.bad_record(place, reading.invalid_bytes())
        texts = Texts.of(valid)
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
        names, leaf = _resolve(parquet.schema_arrow, reading.settings.text_field)
        groups = [parquet.metadata.row_group(index) for index in range(parquet.num_row_groups)]
        first_rows = list(itertools.accumulate((group.num_rows for group in groups), initial=0))
        own = [i for i, place in enumerate(row_group_starts(parquet)) if start <= place < end and groups[i].num_rows]
        expect(file, (_span(groups[index].column(leaf)) for index in own))
        batches = (found for index in own for found in _batches(parquet, index, leaf, first_rows[index]))
        for row, batch in batches if _has_dictionary(pa.struct(parquet.schema_arrow), names) else _joined(batches):
            yield from _documents(batch, names, row, reading)
        reading.bytes_read += sum(groups[index].column(leaf).total_compressed_size for index in own)


def _batches(parquet: pq.ParquetFile, index: int, leaf: int, first_row: int) -> Iterator[tuple[int, pa.RecordBatch]]:
    """One column of a row group, in batches that come with the number of their first row."""
    group, done = parquet.metadata.row_group(index), 0
    column = group.column(leaf)
    rows = _batch_rows(group.num_rows, column.total_uncompressed_size, column.has_dictionary_page)
    for batch in parquet.reader.iter_batches(rows, [index], [leaf], use_threads=False):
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
        names, _ = _resolve(reader.schema, reading.settings.text_field)
        row = 0
        for batch in record_batches:
            yield from _documents(batch, names, row, reading)
            row += len(batch)
