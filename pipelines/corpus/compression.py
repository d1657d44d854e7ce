"""Decompress files as each compression's own tool does: read all members or frames, and refuse a truncated file."""

import bz2
import itertools
import lzma
import re
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import zstandard
from zlib_ng import gzip_ng, zlib_ng

from bpe.errors import InputError, StorageError
from pipelines.corpus import byte_blocks

_MAGIC = {
    "gzip": rb"\x1f\x8b\x08",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "bz2": rb"BZh[1-9](1AY&SY|\x17\x72\x45\x38\x50\x90)",
    "xz": rb"\xfd7zXZ\x00",
    "lz4": rb"\x04\x22\x4d\x18",
}
_ERRORS: Any = (OSError, EOFError, lzma.LZMAError, pa.ArrowException, zlib_ng.error, zstandard.ZstdError)
_END_MARKER = b"\xff" + b"the end of the stream " * 8


def compression_of(head: bytes) -> str | None:
    """Return the name of the compression that these first bytes show, if any."""
    return next((name for name, magic in _MAGIC.items() if re.match(magic, head)), None)


def decompress(blocks: Iterator[bytes], compression: str, name: Callable[[], str]) -> Iterator[bytes]:
    """Yield the decompressed blocks. `name` returns the file's name for an error message."""
    try:
        yield from _READERS[compression](blocks)
    except StorageError:
        raise
    except _ERRORS as error:
        raise InputError(f"{name()}: the {compression} data is truncated or corrupt ({error})") from None


def _blocks_of(stream: Any) -> Iterator[bytes]:
    """Read a stream in blocks. The first block is small, because some callers want only the head of the file."""
    sizes = itertools.chain([min(byte_blocks.OVERHANG, byte_blocks.BLOCK)], itertools.repeat(byte_blocks.BLOCK))
    return itertools.takewhile(len, map(stream.read, sizes))


def _gzip(blocks: Iterator[bytes]) -> Iterator[bytes]:
    return _blocks_of(gzip_ng.GzipFile(fileobj=byte_blocks.as_file(blocks), mode="rb"))


def _lz4(blocks: Iterator[bytes]) -> Iterator[bytes]:
    packed = pa.BufferedInputStream(pa.PythonFile(byte_blocks.BlockReader(blocks), "r"), 2**20)
    return _blocks_of(pa.CompressedInputStream(packed, "lz4"))


def _zstd(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Decompress zstd, and notice truncation, which the library takes for the end of the data.

    We append a frame of our own. Its content comes out only if the last frame of the file was complete.
    """
    packed = byte_blocks.as_file(itertools.chain(blocks, [zstandard.compress(_END_MARKER)]))
    decoder = zstandard.ZstdDecompressor(max_window_size=2**zstandard.WINDOWLOG_MAX)
    held = b""
    for block in _blocks_of(decoder.stream_reader(packed, read_size=2**20, read_across_frames=True)):
        if len(block) < len(_END_MARKER):
            held += block
        else:
            if held:
                yield held
            held = block
    if not held.endswith(_END_MARKER):
        raise EOFError("it ends in the middle of a frame")
    yield held.removesuffix(_END_MARKER)


def _concatenated_streams(blocks: Iterator[bytes], new_decoder: Callable[[], Any]) -> Iterator[bytes]:
    """Decompress bzip2 or xz. `bz2.open` and `lzma.open` would silently drop a later stream with a damaged start."""
    data = next(blocks, b"")
    size = min(byte_blocks.OVERHANG, byte_blocks.BLOCK)
    blocks = filter(None, blocks)
    while data:
        decoder = new_decoder()
        while not decoder.eof:
            if decoder.needs_input and not data and not (data := next(blocks, b"")):
                raise EOFError("it ends in the middle of a stream")
            yield decoder.decompress(data, size)
            data = b""
            size = byte_blocks.BLOCK
        data = decoder.unused_data.lstrip(b"\0")  # streams may be padded
        while not data and (more := next(blocks, b"")):
            data = more.lstrip(b"\0")


_READERS: dict[str, Callable[[Iterator[bytes]], Iterator[bytes]]] = {
    "gzip": _gzip,
    "zstd": _zstd,
    "bz2": lambda blocks: _concatenated_streams(blocks, bz2.BZ2Decompressor),
    "xz": lambda blocks: _concatenated_streams(blocks, lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ)),
    "lz4": _lz4,
}
