"""The base classes of the input formats."""

from __future__ import annotations

import abc
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from bpe.splitting.splitter import Splitter
from bpe.words.texts import Texts
from pipelines.corpus.formats.lines import Span
from pipelines.corpus.read_context import Reading
from pipelines.corpus.source import Piece, ReadSettings

if TYPE_CHECKING:
    from pipelines.corpus.opening import OpenFile

HEAD_SIZE = 2**16  # the number of bytes at a file's start from which its format is detected


class Head(NamedTuple):
    """The start of a file, from which a format recognizes its own files."""

    # A binary format gets the decompressed bytes. The others get them without a byte-order mark or leading white
    # space, and with UTF-16 and UTF-32 converted to UTF-8.
    data: bytes
    settings: ReadSettings
    is_named_text: bool = False  # whether the file has an extension of plain text, such as .txt

    @property
    def first_line(self) -> bytes:
        return self.data.partition(b"\n")[0]


class Format(abc.ABC):
    """An input format: how its files are recognized, cut into pieces and read.

    A subclass must set `name` and define `read`. Compression, encodings, archives, sampling and statistics are
    handled outside it.
    """

    name: ClassVar[str]  # the value of --format
    extensions: ClassVar[tuple[str, ...]] = ()  # in lower case, without the dot
    compressed_extensions: ClassVar[tuple[str, ...]] = ()  # such files are planned as more work than their size says
    is_binary: ClassVar[bool] = False  # a binary format has no encoding, and its signature overrules the file's name
    is_fallback: ClassVar[bool] = False  # whether it takes the text files that no other format recognizes
    is_recognized_last: ClassVar[bool] = False  # whether `recognizes` is only a guess, which other formats overrule
    has_numbered_columns: ClassVar[bool] = False  # whether --text-column applies
    reports_bytes_read: ClassVar[bool] = False  # whether `read` skips bytes, and so sets `Reading.bytes_read` itself

    def recognizes(self, head: Head) -> bool:
        """Return whether a file's content shows that it has this format."""
        return False

    def variant(self, head: Head) -> Format:
        """Return the format of a file that has this format's extension, or for which the user chose this format."""
        return self

    def uses_text_field(self, settings: ReadSettings) -> bool:
        """Return whether --text-field chooses the text of this format's records."""
        return False

    def is_one_document(self, settings: ReadSettings) -> bool:
        """Return whether a whole file is one document, which `read` may yield in several parts."""
        return False

    def cut_points(self, file: OpenFile, wanted: list[int], reading: Reading, splitter: Splitter) -> list[int]:
        """Return byte positions near the `wanted` ones at which a file can be cut. By default it cannot be cut."""
        return []

    @abc.abstractmethod
    def read(self, file: OpenFile, piece: Piece, reading: Reading, splitter: Splitter) -> Iterator[Texts]:
        """Yield the documents that start in a piece of a file, in batches, as valid UTF-8."""


class StreamFormat(Format):
    """A format whose files are text, and are read from front to back. A subclass defines `read_blocks`."""

    def is_line_based(self, settings: ReadSettings) -> bool:
        """Return whether each line is a record of its own, so that a file can be cut at any byte."""
        return False

    def cut_points(self, file: OpenFile, wanted: list[int], reading: Reading, splitter: Splitter) -> list[int]:
        return cuts_in_text(file, wanted) if self.is_line_based(reading.settings) else []

    def read(self, file: OpenFile, piece: Piece, reading: Reading, splitter: Splitter) -> Iterator[Texts]:
        if span := file.start_reading(piece, splitter.margin):
            yield from self.read_blocks(file.utf8_blocks(span), span, reading)

    @abc.abstractmethod
    def read_blocks(self, blocks: Iterator[bytes], span: Span, reading: Reading) -> Iterator[Texts]:
        """Yield batches of documents from blocks of UTF-8, which are not validated yet.

        Unless the format is line-based, the span is the whole file.
        """


def cuts_in_text(file: OpenFile, wanted: list[int]) -> list[int]:
    """Return the wanted cuts that lie after the byte-order mark, or none if the file is compressed or not UTF-8."""
    return [cut for cut in wanted if cut > file.type.bom_size] if file.is_plain else []


def end_of(piece: Piece) -> float:
    """Return the position at which a piece ends. A file's last piece has no end, since its size may be unknown."""
    return math.inf if piece.end >= piece.file.size else piece.end
