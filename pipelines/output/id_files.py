"""The formats of tokenized text. Each writes one part, batch by batch, into a folder on this machine."""

import abc
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bpe.errors import InputError
from bpe.words.texts import Array, Texts, to_arrow

PART = "{}"  # in a file's name, where the part's number goes
_NPY_HEADER = 128
_UNSIGNED: tuple[type, ...] = (np.uint8, np.uint16, np.uint32, np.uint64)


class PartSettings(NamedTuple):
    """What a writer must know before the first document."""

    dtype: type
    source: str  # the name of the documents' source, unless a batch comes with its own columns
    tokenizer: str  # its URL, for datatrove's metadata
    kept: tuple[pa.Field, ...] = ()  # the columns that Parquet has after `source`


class PartWriter(abc.ABC):
    """Writes the files of one part. Call `add` for each batch, then `finish`, and `close` in any case."""

    names: tuple[str, ...]
    dtypes: tuple[type, ...]  # the types that the format has for an id, smallest first
    longest = 2**63  # tokens in a document
    largest_part = 2**63  # tokens in a part

    def __init__(self, folder: Path, settings: PartSettings) -> None:
        self._dtype = np.dtype(settings.dtype).newbyteorder("<")
        self._settings = settings
        self._files = [(folder / name).open("wb") for name in self.names]
        self._begun = 0  # the tokens so far of a document that has not ended
        self.documents = 0
        self.tokens = 0

    @classmethod
    def dtype_for(cls, vocab_size: int) -> type:
        """Return the type of the ids of such a vocabulary. Raise `InputError` if the format cannot hold them."""
        for dtype in cls.dtypes:
            if vocab_size - 1 <= np.iinfo(dtype).max:
                return dtype
        most = np.iinfo(cls.dtypes[-1]).max + 1
        raise InputError(f"the tokenizer has {vocab_size:,} ids, and this format holds at most {most:,}; use --to npy")

    def add(self, documents: Texts, closes: bool, where: object, columns: Sequence[pa.Array] | None = None) -> None:
        """Append a batch of documents. Unless the batch `closes`, its last document continues in the next batch.

        Only Parquet stores `columns`: each document's source, and then its kept fields. They need whole documents.
        """
        if not len(documents):
            return
        lengths = documents.lengths
        lengths[0] += self._begun
        if lengths.max() > self.longest:
            raise InputError(
                f"{where}: a document of over {self.longest:,} tokens is too long for this format; "
                "use --to npy, or for plain text --documents line"
            )
        if self.tokens + documents.size > self.largest_part:
            raise InputError(
                f"{where}: a part of over {self.largest_part:,} tokens is too large for this format; "
                "give more --parts or a smaller --shard-size"
            )
        self._begun = 0
        if not closes:
            self._begun = int(lengths[-1])
            lengths = lengths[:-1]
        self._write(documents.joined(), lengths, columns)
        self.documents += len(lengths)
        self.tokens += documents.size

    @abc.abstractmethod
    def _write(self, ids: Array, lengths: Array, columns: Sequence[pa.Array] | None) -> None:
        """Write ids. `lengths` are the lengths of the documents that end among these ids."""

    @abc.abstractmethod
    def finish(self) -> None:
        """Write what had to wait for the last document."""

    def close(self) -> None:
        for file in self._files:
            file.close()


class Raw(PartWriter):
    """The ids end to end with no header, as OLMo-core and nanoGPT read them."""

    names = (f"part-{PART}.bin",)
    dtypes = _UNSIGNED

    def _write(self, ids: Array, lengths: Array, columns: Sequence[pa.Array] | None) -> None:
        self._files[0].write(ids.data)

    def finish(self) -> None:
        pass


class LlmC(Raw):
    """The ids after llm.c's header of 256 int32s: a magic number, a version, the number of tokens, and zeros."""

    dtypes = (np.uint16, np.uint32)
    largest_part = 2**31 - 1
    _HEADER = struct.Struct("<3i1012x")

    def __init__(self, folder: Path, settings: PartSettings) -> None:
        super().__init__(folder, settings)
        self._files[0].write(bytes(self._HEADER.size))

    def finish(self) -> None:
        magic, version = (20240520, 1) if self._dtype == np.uint16 else (20240801, 7)
        self._files[0].seek(0)
        self._files[0].write(self._HEADER.pack(magic, version, self.tokens))


class _WithEnds(PartWriter):
    """A format whose first file has the ids, and whose second has the place where each document ends, in 8 bytes."""

    _end = 0

    def _write(self, ids: Array, lengths: Array, columns: Sequence[pa.Array] | None) -> None:
        self._files[0].write(ids.data)
        self._files[1].write((self._end + np.cumsum(lengths, dtype="<i8")).data)
        self._end += int(lengths.sum())


class Datatrove(_WithEnds):
    """The ids, the documents' ends, and a text file with the tokenizer, the size of an id and the number of tokens."""

    names = (f"part-{PART}.ds", f"part-{PART}.ds.index", f"part-{PART}.ds.metadata")
    dtypes = (np.uint16, np.uint32)

    def finish(self) -> None:
        tokenizer = self._settings.tokenizer.replace("|", "%7C").replace("\n", "%0A")  # readers split at these
        metadata = f"{tokenizer}|{self._dtype.itemsize}\n{self.tokens}"
        self._files[2].write(metadata.encode(errors="backslashreplace"))


class Npy(_WithEnds):
    """Two NumPy arrays: the ids, and a 0 followed by the documents' ends."""

    names = (f"part-{PART}.npy", f"offsets-{PART}.npy")
    dtypes = _UNSIGNED

    def __init__(self, folder: Path, settings: PartSettings) -> None:
        super().__init__(folder, settings)
        self._files[0].write(bytes(_NPY_HEADER))
        self._files[1].write(bytes(_NPY_HEADER + 8))

    def finish(self) -> None:
        _write_header(self._files[0], self._dtype.str, self.tokens)
        _write_header(self._files[1], "<i8", self.documents + 1)


def _write_header(file: IO[bytes], kind: str, length: int) -> None:
    """NumPy pads a header to the same size whatever the length, so that it can be written last."""
    file.seek(0)
    np.lib.format.write_array_header_1_0(file, {"descr": kind, "fortran_order": False, "shape": (length,)})
    assert file.tell() == _NPY_HEADER


class Megatron(PartWriter):
    """A document is one sequence. The index has a header, and then their lengths, byte offsets and numbers."""

    names = (f"part-{PART}.bin", f"part-{PART}.idx")
    dtypes = (np.uint16, np.int32)
    longest = 2**31 - 1
    _HEADER = struct.Struct("<9sQBQQ")
    _AT_ONCE = 2**20

    def __init__(self, folder: Path, settings: PartSettings) -> None:
        super().__init__(folder, settings)
        self._files[1].write(bytes(self._HEADER.size))

    @classmethod
    def dtype_for(cls, vocab_size: int) -> type:
        smallest = super().dtype_for(vocab_size)
        return smallest if vocab_size < 65_500 else np.int32  # Megatron's own rule

    def _write(self, ids: Array, lengths: Array, columns: Sequence[pa.Array] | None) -> None:
        self._files[0].write(ids.data)
        self._files[1].write(lengths.astype("<i4").data)

    def finish(self) -> None:
        index = self._files[1]
        end = 0
        index.flush()
        for start in range(0, self.documents, self._AT_ONCE):
            count = min(self._AT_ONCE, self.documents - start)
            place = self._HEADER.size + 4 * start
            sizes = np.fromfile(index.name, "<i4", count, offset=place).astype("<i8") * self._dtype.itemsize
            index.write((end + np.cumsum(sizes) - sizes).data)
            end += int(sizes.sum())
        for start in range(0, self.documents + 1, self._AT_ONCE):
            index.write(np.arange(start, min(start + self._AT_ONCE, self.documents + 1), dtype="<i8").data)
        index.seek(0)
        code = 8 if self._dtype == np.uint16 else 4
        index.write(self._HEADER.pack(b"MMIDIDX\0\0", 1, code, self.documents, self.documents + 1))


class Parquet(PartWriter):
    """A row for each document, with its ids, its source and its kept fields."""

    names = (f"part-{PART}.parquet",)
    dtypes = (np.int32,)
    longest = 2**25  # a row is held in memory
    _ROW_GROUP = 2**20  # tokens, at least
    _ROW_GROUP_BYTES = 2**26  # ends a row group sooner if the kept fields are large
    _SCHEMA = pa.schema([("input_ids", pa.list_(pa.field("element", pa.int32(), False)), False), ("source", "string")])

    def __init__(self, folder: Path, settings: PartSettings) -> None:
        super().__init__(folder, settings)
        self._begun_ids: list[Array] = []
        self._rows: list[pa.RecordBatch] = []
        self._held = 0
        self._held_bytes = 0
        self._schema = pa.schema([*self._SCHEMA, *settings.kept])
        options = {"compression": "none", "use_dictionary": ["source"], "write_statistics": False}
        self._writer = pq.ParquetWriter(self._files[0].name, self._schema, write_batch_size=2**14, **options)

    def _write(self, ids: Array, lengths: Array, columns: Sequence[pa.Array] | None) -> None:
        if not len(lengths):
            self._begun_ids.append(ids)
            return
        ids = np.concatenate([*self._begun_ids, ids]) if self._begun_ids else ids
        offsets = np.append(0, lengths).cumsum(dtype=np.int32)
        self._begun_ids = [ids[offsets[-1] :]] if self._begun else []
        buffers = [None, pa.py_buffer(offsets)]
        kind = self._SCHEMA.field(0).type
        lists = pa.Array.from_buffers(kind, len(lengths), buffers, children=[to_arrow(ids)])
        if columns is None:
            columns = [self._source_column(len(lengths))]
        self._rows.append(pa.record_batch([lists, *columns], self._schema))
        self._held += len(ids)
        self._held_bytes += sum(column.nbytes for column in columns)
        if self._held >= self._ROW_GROUP or self._held_bytes >= self._ROW_GROUP_BYTES:
            self.finish()

    def _source_column(self, rows: int) -> pa.Array:
        name = self._settings.source.encode()
        sources = Texts(np.frombuffer(name * rows, np.uint8), np.arange(rows + 1) * len(name))
        return sources.to_narrow_arrow(pa.string())

    def finish(self) -> None:
        if self._rows:
            self._writer.write_table(pa.Table.from_batches(self._rows), 2**26)
        self._rows = []
        self._held = 0
        self._held_bytes = 0

    def close(self) -> None:
        try:
            self._writer.close()
        finally:
            super().close()


WRITERS: dict[str, type[PartWriter]] = {
    "parquet": Parquet,
    "npy": Npy,
    "megatron": Megatron,
    "raw": Raw,
    "llmc": LlmC,
    "datatrove": Datatrove,
}
