"""Streams of bytes: in blocks, decompressed, and turned into UTF-8."""

import codecs
import contextlib
import io
import itertools
import lzma
import math
import re
import tempfile
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa

from bpe.errors import InputError, StorageError

BLOCK = 2**23  # each costs some 0.7 ms of Python, in which other threads may have to wait
OVERHANG = 2**16  # how far a reader usually goes past its piece, to end its last document
_COMPRESSIONS = {
    "gzip": rb"\x1f\x8b\x08",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "bz2": rb"BZh[1-9](1AY&SY|\x17\x72\x45\x38\x50\x90)",
    "xz": rb"\xfd7zXZ\x00",
    "lz4": rb"\x04\x22\x4d\x18",
}

# What cannot be decoded becomes the byte 0xFF, so that only its record is found to be invalid.
codecs.register_error("bpe-mark", lambda error: ("\udcff", error.end))


def read_blocks(file: IO[bytes], start: int = 0, end: float = math.inf) -> Iterator[bytes]:
    """To the file's end; but past `end`, where the reader is about to stop, the blocks start small again."""
    at = file.seek(start)
    while block := file.read(int(min(BLOCK, OVERHANG + abs(end - at)))):
        yield block
        at += len(block)


class _BlockReader(io.RawIOBase):
    """Copies nothing under the interpreter lock."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._rest = blocks, memoryview(b"")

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
    return io.BufferedReader(_BlockReader(blocks), 2**16)


@contextlib.contextmanager
def spooled(blocks: Iterator[bytes]) -> Iterator[IO[bytes]]:
    """The blocks in a temporary file, for formats that must seek."""
    with tempfile.TemporaryFile() as file:
        file.writelines(blocks)
        file.seek(0)
        yield file


def compression_of(head: bytes) -> str | None:
    return next((name for name, magic in _COMPRESSIONS.items() if re.match(magic, head)), None)


def decompress(blocks: Iterator[bytes], compression: str, name: Callable[[], str]) -> Iterator[bytes]:
    """All members or frames. Arrow's codecs, unlike fsspec's and Beam's, notice a file that is cut short."""
    try:
        if compression == "xz":
            yield from _unxz(as_file(blocks))
        else:
            packed = pa.BufferedInputStream(pa.PythonFile(_BlockReader(blocks), "r"), 2**20)
            stream = pa.CompressedInputStream(packed, compression)
            sizes = itertools.chain([min(OVERHANG, BLOCK)], itertools.repeat(BLOCK))  # some want only the head
            yield from itertools.takewhile(len, map(stream.read, sizes))
    except StorageError:
        raise
    except (OSError, EOFError, lzma.LZMAError, pa.ArrowException) as error:
        raise InputError(f"{name()}: the {compression} data is truncated or corrupt ({error})") from None


def _unxz(file: io.BufferedReader) -> Iterator[bytes]:
    """`lzma.open` would silently drop a later stream whose start is damaged."""
    data = file.read(BLOCK)
    while data:
        decoder = lzma.LZMADecompressor(lzma.FORMAT_XZ)
        while not decoder.eof:
            if decoder.needs_input and not data and not (data := file.read(BLOCK)):
                raise EOFError("it ends in the middle of a stream")
            yield decoder.decompress(data, BLOCK)
            data = b""
        data = decoder.unused_data.lstrip(b"\0")  # streams may be padded
        while not data and (more := file.read(BLOCK)):
            data = more.lstrip(b"\0")


def to_utf8(blocks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    return (text.encode("utf-8", "surrogateescape") for text in codecs.iterdecode(blocks, encoding, "bpe-mark"))
