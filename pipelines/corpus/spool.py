"""Write the documents of a Python iterable to files, which the workers can divide and read again."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from bpe.errors import InputError
from bpe.storage import Location
from bpe.words.texts import Texts
from pipelines.corpus.formats.fields import documents_of
from pipelines.corpus.read_context import BadRecord

_BATCH_BYTES = 2**22
_BATCH_ROWS = 2**16
_BATCHES_PER_FILE = 8
_ROWS = 256  # the number of rows that are taken from a table or a column at a time


def check_iterable(texts: Any) -> None:
    """Refuse an argument of `train_from_iterator` that is not an iterable of documents."""
    if isinstance(texts, os.PathLike | str | bytes):
        raise InputError("train_from_iterator takes many documents, such as a list; for a path, use pipelines.train")
    if isinstance(texts, Mapping):
        raise InputError(f"train_from_iterator takes one split or column; choose from {str([*texts][:8])[:200]}")
    if not isinstance(texts, Iterable) and not hasattr(texts, "__getitem__") and not hasattr(texts, "to_batches"):
        raise InputError(f"train_from_iterator takes an iterable of documents, and got {type(texts).__name__}")


def _items(texts: Any, fields: set[str]) -> Iterator[Any]:
    """Yield the items of an iterable as Python values. A table yields its rows, with only the wanted columns."""

    def wanted(names: Iterable[Any]) -> list[Any]:
        return [name for name in names if str(name).casefold().partition(".")[0] in fields] or list(names)

    library = type(texts).__module__.partition(".")[0]
    if library == "datasets" and getattr(texts, "column_names", None):
        texts = texts.with_format(None).select_columns(wanted(texts.column_names))
        for batch in texts.iter(_ROWS):
            yield from (dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True))
    elif library == "pandas" and hasattr(texts, "columns"):
        for start in range(0, len(texts), _ROWS):
            yield from texts.iloc[start : start + _ROWS][wanted(texts.columns)].to_dict("records")
    elif isinstance(texts, pa.Table | pa.RecordBatch | pa.Array | pa.ChunkedArray):
        texts = texts.select(wanted(texts.schema.names)) if hasattr(texts, "schema") else texts
        for start in range(0, len(texts), _ROWS):
            yield from texts.slice(start, _ROWS).to_pylist()
    elif hasattr(texts, "iter_rows"):  # iterating over a Polars frame would give its columns
        yield from texts.iter_rows(named=True)
    else:
        yield from texts.to_batches() if hasattr(texts, "to_batches") else texts


class Spool:
    """A writer of documents to Arrow files in a folder. `documents` and `files` count what it has written."""

    def __init__(self, folder: Location, text_field: str, group_field: str | None) -> None:
        self._folder = folder
        self._text_field = text_field
        self._group_field = group_field
        self._fields = {name.casefold().partition(".")[0] for name in (text_field, group_field) if name}
        self._schema = pa.schema({name: pa.large_binary() for name in (text_field, group_field) if name})
        self.documents = 0
        self.files = 0

    def write(self, texts: Any) -> Iterator[None]:
        """Write all the documents, and yield after each batch. The iterable's own exceptions pass through unchanged."""
        batches: list[pa.RecordBatch] = []
        for documents in self._batches(texts):
            columns = [documents]
            if self._group_field:
                columns = [[text for text, _ in documents], [group.encode() for _, group in documents]]
            batches.append(pa.record_batch([Texts.of(column).to_arrow() for column in columns], self._schema))
            if len(batches) == _BATCHES_PER_FILE:
                self._store(batches)
            yield
        self._store(batches)

    def _batches(self, texts: Any) -> Iterator[list[Any]]:
        documents = []
        size = 0
        for number, item in enumerate(_items(texts, self._fields), 1):
            for document in self._documents(item, number):
                documents.append(document)
                size += len(document[0] if self._group_field else document)
                self.documents += 1
                if size >= _BATCH_BYTES or len(documents) == _BATCH_ROWS:
                    yield documents
                    documents = []
                    size = 0
        yield documents

    def _documents(self, item: Any, number: int, depth: int = 0) -> Iterable[Any]:
        """Return the documents in one item, which may be a string, a record or a batch. `number` is for messages."""
        item = item.as_py() if isinstance(item, pa.Scalar) else item
        if isinstance(item, bytes):
            item = item.decode("utf-8", "surrogateescape")
        if isinstance(item, str | Mapping):
            return self._of_record(item, number)
        if item is None or type(item).__name__ == "NAType" or (isinstance(item, float) and item != item):
            return ()
        if not isinstance(item, Iterable | pa.RecordBatch | pa.Table) or depth > 8:
            advice = "; to read files, use pipelines.train" if isinstance(item, os.PathLike) else ""
            raise InputError(f"item {number:,} of the texts: expected text, and found {type(item).__name__}{advice}")
        return (one for inner in _items(item, self._fields) for one in self._documents(inner, number, depth + 1))

    def _of_record(self, record: Any, number: int) -> Iterable[Any]:
        try:
            if not isinstance(record, str):
                record = {str(name): _plain(value) for name, value in record.items()}
                if self._group_field and isinstance(texts := record.get(self._text_field), list):
                    values = record.get(self._group_field)
                    if isinstance(values, list) and len(values) == len(texts):  # a batch, by column
                        rows = ({self._text_field: a, self._group_field: b} for a, b in zip(texts, values, strict=True))
                        return [document for row in rows for document in self._of_record(row, number)]
            return documents_of(record, self._text_field, self._group_field)
        except BadRecord as error:
            message = str(error).replace("--text-field", "text_field").replace("--group-by", "group_by")
            raise InputError(f"item {number:,} of the texts: {message.partition(', or read the file')[0]}") from None

    def _store(self, batches: list[pa.RecordBatch]) -> None:
        sink = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_stream(sink, self._schema, options=options) as writer:
            while batches:
                writer.write_batch(batches.pop(0))
        (self._folder / f"documents-{self.files:06}.arrow").write(memoryview(sink.getvalue()))
        self.files += 1


def _plain(value: Any) -> Any:
    """Convert a value from pandas, which has NumPy arrays for lists and NaN for null, to plain Python."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return None if isinstance(value, float) and value != value else value
