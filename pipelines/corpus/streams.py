"""Streams of bytes: in blocks, as files, and turned into UTF-8."""

import codecs
import contextlib
import io
import math
import tempfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

BLOCK = 2**23  # each costs some 0.7 ms of Python, in which other threads may have to wait
OVERHANG = 2**16  # how far a reader usually goes past its piece, to end its last document

# What cannot be decoded becomes the byte 0xFF, so that only its record is found to be invalid.
codecs.register_error("bpe-mark", lambda error: ("\udcff", error.end))


def read_blocks(file: IO[bytes], start: int = 0, end: float = math.inf) -> Iterator[bytes]:
    """To the file's end; but past `end`, where the reader is about to stop, the blocks start small again."""
    at = file.seek(start)
    while block := file.read(int(min(BLOCK, OVERHANG + abs(end - at)))):
        yield block
        at += len(block)


class BlockReader(io.RawIOBase):
    """Copies nothing under the interpreter lock."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> Any:
        """At most the rest of a block."""
        self._rest = self._rest or memoryview(next(filter(None, self._blocks), b""))
        part = self._rest[:size] if size >= 0 else self._rest
        self._rest = self._rest[len(part) :]
        return part

    def readinto(self, buffer: Any) -> int:
        part = np.frombuffer(self.read(len(buffer)), np.uint8)
        np.frombuffer(buffer, np.uint8)[: len(part)] = part
        return len(part)


def as_file(blocks: Iterator[bytes]) -> io.BufferedReader:
    return io.BufferedReader(BlockReader(blocks), 2**16)


@contextlib.contextmanager
def spooled(blocks: Iterator[bytes]) -> Iterator[IO[bytes]]:
    """The blocks in a temporary file, for formats that must seek."""
    with tempfile.TemporaryFile() as file:
        file.writelines(blocks)
        file.seek(0)
        yield file


def to_utf8(blocks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    return (text.encode("utf-8", "surrogateescape") for text in codecs.iterdecode(blocks, encoding, "bpe-mark"))
