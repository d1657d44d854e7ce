"""The formats of tokenized text. Each writes one part, batch by batch, into a folder on this machine."""

import abc
import struct
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bpe.errors import InputError
from bpe.words.texts import Array, Texts, to_arrow

PART = "{}"  # in a file's name, where the part's number goes
_NPY_HEADER = 128


class PartWriter(abc.ABC):
    names: tuple[str, ...]
    longest = 2**63  # tokens in a document

    def __init__(self, folder: Path, dtype: type, source: str) -> None:
        self._dtype = np.dtype(dtype).newbyteorder("<")
        self._source = source
        self._files = [(folder / name).open("wb") for name in self.names]
        self._begun = 0  # the tokens so far of a document that has not ended
        self.documents = 0
        self.tokens = 0

    @staticmethod
    @abc.abstractmethod
    def dtype_for(vocab_size: int) -> type: ...

    def add(self, documents: Texts, closes: bool, where: object) -> None:
        """Append a batch of documents. Unless the batch `closes`, its last document continues in the next batch."""
        lengths = documents.lengths
        lengths[0] += self._begun
        if lengths.max() > self.longest:
            raise InputError(
                f"{where}: a document of over {self.longest:,} tokens is too long for this format; "
                "use --to npy, or for plain text --documents line"
            )
        self._begun = 0
        if not closes:
            self._begun = int(lengths[-1])
            lengths = lengths[:-1]
        self._write(documents.data, lengths)
        self.documents += len(lengths)
        self.tokens += documents.size

    @abc.abstractmethod
    def _write(self, ids: Array, lengths: Array) -> None:
        """Write ids. `lengths` are the lengths of the documents that end among these ids."""

    @abc.abstractmethod
    def finish(self) -> None: ...

    def close(self) -> None:
        for file in self._files:
            file.close()


class Npy(PartWriter):
    names = (f"part-{PART}.npy", f"offsets-{PART}.npy")

    def __init__(self, folder: Path, dtype: type, source: str) -> None:
        super().__init__(folder, dtype, source)
        self._end = 0
        self._files[0].write(bytes(_NPY_HEADER))
        self._files[1].write(bytes(_NPY_HEADER + 8))

    @staticmethod
    def dtype_for(vocab_size: int) -> type:
        return np.min_scalar_type(vocab_size - 1).type

    def _write(self, ids: Array, lengths: Array) -> None:
        self._files[0].write(ids.data)
        self._files[1].write((self._end + np.cumsum(lengths, dtype="<i8")).data)
        self._end += int(lengths.sum())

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
    longest = 2**31 - 1
    _HEADER = struct.Struct("<9sQBQQ")
    _AT_ONCE = 2**20

    def __init__(self, folder: Path, dtype: type, source: str) -> None:
        super().__init__(folder, dtype, source)
        self._files[1].write(bytes(self._HEADER.size))

    @staticmethod
    def dtype_for(vocab_size: int) -> type:
        return np.uint16 if vocab_size < 65_500 else np.int32  # Megatron's own rule

    def _write(self, ids: Array, lengths: Array) -> None:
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
    names = (f"part-{PART}.parquet",)
    longest = 2**25  # a row is held in memory
    _ROW_GROUP = 2**20  # tokens, at least
    _SCHEMA = pa.schema([("input_ids", pa.list_(pa.field("element", pa.int32(), False)), False), ("source", "string")])

    def __init__(self, folder: Path, dtype: type, source: str) -> None:
        super().__init__(folder, dtype, source)
        self._begun_ids: list[Array] = []
        self._rows: list[pa.RecordBatch] = []
        self._held = 0
        options = {"compression": "none", "use_dictionary": ["source"], "write_statistics": False}
        self._writer = pq.ParquetWriter(self._files[0].name, self._SCHEMA, write_batch_size=2**14, **options)

    @staticmethod
    def dtype_for(vocab_size: int) -> type:
        return np.int32

    def _write(self, ids: Array, lengths: Array) -> None:
        if not len(lengths):
            self._begun_ids.append(ids)
            return
        ids = np.concatenate([*self._begun_ids, ids]) if self._begun_ids else ids
        offsets = np.append(0, lengths).cumsum(dtype=np.int32)
        name = self._source.encode()
        self._begun_ids = [ids[offsets[-1] :]] if self._begun else []
        buffers = [None, pa.py_buffer(offsets)]
        kind = self._SCHEMA.field(0).type
        lists = pa.Array.from_buffers(kind, len(lengths), buffers, children=[to_arrow(ids)])
        sources = Texts(np.frombuffer(name * len(lengths), np.uint8), np.arange(len(offsets)) * len(name))
        self._rows.append(pa.record_batch([lists, sources.to_narrow_arrow(pa.string())], self._SCHEMA))
        self._held += len(ids)
        if self._held >= self._ROW_GROUP:
            self.finish()

    def finish(self) -> None:
        if self._rows:
            self._writer.write_table(pa.Table.from_batches(self._rows), 2**26)
        self._rows = []
        self._held = 0

    def close(self) -> None:
        try:
            self._writer.close()
        finally:
            super().close()


WRITERS: dict[str, type[PartWriter]] = {"parquet": Parquet, "npy": Npy, "megatron": Megatron}
