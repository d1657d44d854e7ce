"""Read a piece of a file, whatever its format, compression and encoding."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from bpe.errors import InputError, StorageError
from bpe.splitting.splitter import Splitter
from bpe.storage import Changed
from bpe.words.texts import Texts
from pipelines.corpus import detect, streams
from pipelines.corpus.formats import columnar, records, tabular, text
from pipelines.corpus.formats.lines import Span
from pipelines.corpus.reading import Reading, Statistics
from pipelines.corpus.source import InputFile, Piece, Source
from pipelines.corpus.stored import expect, open_stored


class OpenFile:
    """A file, and what it turned out to be."""

    def __init__(self, stored: Any, reading: Reading) -> None:
        self.stored, self._reading = stored, reading
        name = reading.location.name
        self._head = stored.read(detect.HEAD)
        self.compression = streams.compression_of(self._head)
        if not self.compression and len(self._head) < 10 and detect.is_named_compressed(name):
            raise reading.error("", "the compressed file is empty or truncated")
        head = streams.as_file(self.blocks()).read(detect.HEAD) if self.compression else self._head
        try:
            self.kind = detect.detect(head, name, reading.settings)
        except InputError as error:
            raise reading.error("", error) from None

    def blocks(self, start: int = 0, end: float = math.inf) -> Iterator[bytes]:
        """The decompressed bytes."""
        rest = streams.read_blocks(self.stored, max(start, detect.HEAD), end) if len(self._head) == detect.HEAD else ()
        blocks = itertools.chain([self._head[start:]], rest)
        if self.compression:
            return streams.decompress(blocks, self.compression, lambda: str(self._reading.location))
        return blocks

    @property
    def is_plain(self) -> bool:
        """Whether the text's bytes are the file's."""
        return not self.compression and self.kind.encoding == "utf-8"

    def utf8_blocks(self, span: Span) -> Iterator[bytes]:
        if self.is_plain:
            return self.blocks(span.position, span.end)
        blocks = self.blocks()
        if self.kind.mark:
            file = streams.as_file(blocks)
            file.read(self.kind.mark)
            blocks = iter(lambda: file.read(streams.BLOCK), b"")
        return blocks if self.kind.encoding == "utf-8" else streams.to_utf8(blocks, self.kind.encoding)

    def can_cut_anywhere(self, splitter: Splitter) -> bool:
        settings = self._reading.settings
        if self.kind.format == "text" and settings.documents == "file":
            return self.is_plain and splitter.can_break and settings.on_bad_record == "fail"
        return self.is_plain and self.kind.format in ("text", "jsonl")


@contextlib.contextmanager
def open_file(file: InputFile, reading: Reading) -> Iterator[OpenFile]:
    try:
        with open_stored(reading.location, file) as stored:
            yield OpenFile(stored, reading)
    except StorageError as error:
        if reading.location.is_local and not isinstance(error, Changed):
            raise InputError(str(error)) from None
        raise
    except OSError as error:
        raise StorageError(f"cannot read {reading.location}: {error}") from None


def read_piece(piece: Piece, reading: Reading, splitter: Splitter, advance: Callable[[int], None]) -> Iterator[Texts]:
    """The piece's documents, or parts of them that split alike. `advance` is told of progress in stored bytes."""
    statistics, reported = reading.statistics, 0
    with open_file(piece.file, reading) as file:
        is_one_document = file.kind.format == "text" and reading.settings.documents == "file"
        for documents in _read(file, piece, reading, splitter):
            statistics.text_bytes += documents.size
            if is_one_document:
                statistics.documents = int(piece.start == 0 and statistics.text_bytes > 0)
            else:
                statistics.documents += int(np.count_nonzero(documents.offsets[1:] != documents.offsets[:-1]))
            yield documents
            done = min(max(file.stored.tell() - piece.start, reported), max(piece.size, 0))
            advance(done - reported)
            reported = done
        if file.kind.format != "parquet" or file.compression:
            reading.bytes_read = piece.size if piece.file.size >= 0 else file.stored.seek(0, 2)
    advance(max(piece.size, 0) - reported)


def read_files(source: Source, files: Iterable[InputFile], splitter: Splitter) -> Iterator[Texts]:
    """Whole files in turn, for readers outside the graph, which keep no statistics and show no progress."""
    for file in files:
        reading = Reading(source.locate(file), source.settings)
        yield from read_piece(Piece(file, 0, file.size), reading, splitter, lambda _: None)


def _read(file: OpenFile, piece: Piece, reading: Reading, splitter: Splitter) -> Iterator[Texts]:
    form, end = file.kind.format, math.inf if piece.end >= piece.file.size else piece.end
    if form == "binary":
        _skip_binary(piece.file, bool(file.compression), reading)
        return
    if form not in detect.COLUMNAR or file.compression:
        expect(file.stored, [(max(piece.start - splitter.margin, detect.HEAD), piece.end + streams.OVERHANG)])
    if form in detect.COLUMNAR:
        with streams.spooled(file.blocks()) if file.compression else contextlib.nullcontext(file.stored) as stored:
            if form == "parquet":
                yield from columnar.read_parquet(stored, piece.start, end, reading)
            else:
                yield from columnar.read_arrow(stored, reading)
        return

    mark = file.kind.mark if file.is_plain else 0
    span = Span(max(piece.start - splitter.margin, mark), max(piece.start, mark), end, file.is_plain)
    if end <= mark:
        return
    blocks = file.utf8_blocks(span)
    if form == "jsonl":
        yield from records.read_json_lines(blocks, span, reading)
    elif form == "json":
        yield from records.read_json(blocks, reading)
    elif form != "text":
        yield from tabular.read_table(blocks, form, reading)
    elif reading.settings.documents == "line":
        yield from text.read_line_documents(blocks, span, reading)
    elif reading.settings.on_bad_record == "fail":
        yield from text.read_file_document(blocks, span, reading, splitter)
    elif text.is_valid_document(blocks, span, reading):
        yield from text.read_file_document(file.utf8_blocks(span), span, reading, splitter)


def _skip_binary(file: InputFile, is_compressed: bool, reading: Reading) -> None:
    claimed = detect.format_by_name(reading.location.name)
    if detect.is_named_compressed(reading.location.name) and not is_compressed:
        raise reading.error("", "the compressed file is corrupt: it does not start as one")
    if not file.path:
        raise reading.error("", "this is a binary file, and not text in any format that beam-bpe reads")
    if claimed not in (None, "text") and reading.settings.format != "text":
        raise reading.error("", f"this is binary data, and not the {claimed} that its name says; is it damaged?")
    reading.statistics.add(Statistics(skipped_files=1, skipped_file_examples=[str(reading.location)]))
