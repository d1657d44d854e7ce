"""Read and write word tables as Parquet: our own, and plain `word`/`count` tables from Spark, BigQuery or DuckDB."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bpe.words.table import WordTable
from bpe.words.texts import Texts, from_arrow, to_arrow
from pipelines.corpus import byte_blocks
from pipelines.corpus.formats import arrow_formats
from pipelines.corpus.formats.fields import same_name
from pipelines.corpus.opening import open_file
from pipelines.corpus.prefetching import prefetch
from pipelines.corpus.read_context import BadRecord, Reading
from pipelines.corpus.source import DEFAULT_SOURCE, Piece

_COLUMNS = {"word": pa.large_binary(), "count": pa.int64(), "source": pa.dictionary(pa.int32(), pa.string())}
_SCHEMA = pa.schema([pa.field(name, kind, nullable=False) for name, kind in _COLUMNS.items()])


def write_part(tables: Iterable[tuple[str, WordTable]]) -> memoryview:
    """Return one Parquet file of our word table. Each table becomes a row group, with its source as a column."""
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink,
        _SCHEMA,
        compression="none",  # distinct words in hash order shrink by a fifth, at four times the cost
        column_encoding={"count": "DELTA_BINARY_PACKED"},
        use_dictionary=["source"],
        write_statistics=False,
        write_batch_size=2**14,
        store_schema=False,
    ) as writer:
        for source, table in tables:
            name = Texts.of([source.encode()]).to_narrow_arrow(pa.string())
            sources = pa.DictionaryArray.from_arrays(to_arrow(np.zeros(len(table), np.int32)), name)
            writer.write_batch(pa.record_batch([table.words.to_arrow(), to_arrow(table.counts), sources], _SCHEMA))
    return memoryview(sink.getvalue())


def read_part(data: bytes, sources: Sequence[str]) -> Iterator[tuple[str, WordTable]]:
    """Read a file that `write_part` wrote. `sources` names the source of each row group."""
    parquet = pq.ParquetFile(pa.BufferReader(data), binary_type=pa.large_binary())
    for group, source in enumerate(sources):
        columns = parquet.read_row_group(group, ["word", "count"], use_threads=False).columns
        words, counts = (column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in columns)
        yield source, WordTable(Texts.from_arrow(words), from_arrow(counts, np.int64))


def read_any_table(piece: Piece, reading: Reading, advance: Callable[[int], None]) -> Iterator[tuple[str, WordTable]]:
    """Yield the rows of a word table that any program may have written, by source. Words may repeat."""
    with open_file(piece.file, reading) as file, arrow_formats.explaining_errors(reading, "Parquet"):
        if not isinstance(file.type.format, arrow_formats.ParquetFormat) or file.compression:
            raise BadRecord("a word table must be Parquet")
        parquet = arrow_formats.open_parquet(file.raw)
        names = parquet.schema_arrow.names
        columns = [name for role in _SCHEMA.names for name in names if same_name(name, role)]
        if [name.strip().lower() for name in columns] not in (_SCHEMA.names, _SCHEMA.names[:2]):
            raise BadRecord(f"a word table has the columns word and count; this has {', '.join(names)}")
        groups = [
            i for i, start in enumerate(arrow_formats.row_group_starts(parquet)) if piece.start <= start < piece.end
        ]
        prefetch(file.raw, [(piece.start, piece.end)])
        if groups:
            for batch in parquet.iter_batches(byte_blocks.BLOCK // 64, groups, columns, use_threads=False):
                yield from _by_source(*(batch.column(name) for name in columns))
    advance(piece.size)


def _by_source(words: pa.Array, counts: pa.Array, sources: pa.Array | None = None) -> Iterator[tuple[str, WordTable]]:
    if any(column is not None and column.null_count for column in (words, counts, sources)):
        raise BadRecord("the word table has a null")
    if pa.types.is_dictionary(words.type):
        words = words.dictionary_decode()
    if not any(kind in str(words.type) for kind in ("string", "binary")) or words.type.num_fields:
        raise BadRecord(f"the column word is {words.type}; it must be a string or binary")
    table = WordTable(Texts.from_arrow(words), _whole_numbers(counts))
    wanted = (table.counts > 0) & (table.words.lengths > 0)
    if sources is None:
        yield DEFAULT_SOURCE, table.take(np.flatnonzero(wanted))
        return
    encoded = sources.cast(pa.string()).dictionary_encode()
    for index, name in enumerate(encoded.dictionary.to_pylist()):
        yield name, table.take(np.flatnonzero(wanted & (from_arrow(encoded.indices, np.int32) == index)))


def _whole_numbers(column: pa.Array) -> np.ndarray:
    try:
        counts = from_arrow(column.cast(pa.int64()), np.int64)
    except pa.ArrowException as error:
        raise BadRecord(f"the column count must hold whole numbers below 2^63 ({error})") from None
    if counts.min(initial=0) < 0:
        raise BadRecord(f"the word table has a negative count, {counts.min()}")
    if (
        pa.types.is_floating(column.type)
        and counts.max(initial=0) >= 2 ** {64: 53, 32: 24, 16: 11}[column.type.bit_width]
    ):
        raise BadRecord(f"the column count is {column.type}, and too large to be exact; cast it to a 64-bit integer")
    return counts
