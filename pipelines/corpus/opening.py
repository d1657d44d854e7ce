"""Open a file, and find out what it is."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import Any

from bpe.errors import InputError, StorageError
from bpe.splitting.splitter import Splitter
from bpe.storage import Changed
from pipelines.corpus import compression, detect, streams
from pipelines.corpus.formats.lines import Span
from pipelines.corpus.reading import Reading
from pipelines.corpus.source import InputFile
from pipelines.corpus.stored import open_stored


class OpenFile:
    """A file, and what it turned out to be."""

    def __init__(self, stored: Any, reading: Reading) -> None:
        self.stored = stored
        self._reading = reading
        name = reading.location.name
        self._head = stored.read(detect.HEAD)
        self.compression = compression.compression_of(self._head)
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
            return compression.decompress(blocks, self.compression, lambda: str(self._reading.location))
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

    def start(self, size: int) -> bytes:
        """The first bytes of its text."""
        return streams.as_file(self.utf8_blocks(Span(self.kind.mark, self.kind.mark, 0, self.is_plain))).read(size)

    @property
    def is_one_document(self) -> bool:
        return self.kind.format == "text" and self._reading.settings.documents == "file"

    def can_cut_anywhere(self, splitter: Splitter) -> bool:
        if self.is_one_document:
            return self.is_plain and splitter.can_break and self._reading.settings.on_bad_record == "fail"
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
