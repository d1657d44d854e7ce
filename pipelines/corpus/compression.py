"""Decompress as each format's own tool does: all members or frames, and an error for a file that is cut short."""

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
from pipelines.corpus import streams

_MAGIC = {
    "gzip": rb"\x1f\x8b\x08",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "bz2": rb"BZh[1-9](1AY&SY|\x17\x72\x45\x38\x50\x90)",
    "xz": rb"\xfd7zXZ\x00",
    "lz4": rb"\x04\x22\x4d\x18",
}
_ERRORS: Any = (OSError, EOFError, lzma.LZMAError, pa.ArrowException, zlib_ng.error, zstandard.ZstdError)
_END = b"\xff" + b"the end of the stream " * 8


def compression_of(head: bytes) -> str | None:
    return next((name for name, magic in _MAGIC.items() if re.match(magic, head)), None)


def decompress(blocks: Iterator[bytes], compression: str, name: Callable[[], str]) -> Iterator[bytes]:
    try:
        yield from _READERS[compression](blocks)
    except StorageError:
        raise
    except _ERRORS as error:
        raise InputError(f"{name()}: the {compression} data is truncated or corrupt ({error})") from None


def _blocks_of(stream: Any) -> Iterator[bytes]:
    """The first is small, because some want only the head."""
    sizes = itertools.chain([min(streams.OVERHANG, streams.BLOCK)], itertools.repeat(streams.BLOCK))
    return itertools.takewhile(len, map(stream.read, sizes))


def _gzip(blocks: Iterator[bytes]) -> Iterator[bytes]:
    return _blocks_of(gzip_ng.GzipFile(fileobj=streams.as_file(blocks), mode="rb"))


def _lz4(blocks: Iterator[bytes]) -> Iterator[bytes]:
    packed = pa.BufferedInputStream(pa.PythonFile(streams.BlockReader(blocks), "r"), 2**20)
    return _blocks_of(pa.CompressedInputStream(packed, "lz4"))


def _zstd(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """The library takes a cut for the end. So a frame of ours goes last, and comes out only after a whole one."""
    packed = streams.as_file(itertools.chain(blocks, [zstandard.compress(_END)]))
    decoder = zstandard.ZstdDecompressor(max_window_size=2**zstandard.WINDOWLOG_MAX)
    held = b""
    for block in _blocks_of(decoder.stream_reader(packed, read_size=2**20, read_across_frames=True)):
        if len(block) < len(_END):
            held += block
        else:
            yield from [held] if held else ()
            held = block
    if not held.endswith(_END):
        raise EOFError("it ends in the middle of a frame")
    yield held.removesuffix(_END)


def _in_streams(blocks: Iterator[bytes], new_decoder: Callable[[], Any]) -> Iterator[bytes]:
    """`lzma.open` and `bz2.open` would silently drop a later stream whose start is damaged."""
    data = next(blocks, b"")
    size = min(streams.OVERHANG, streams.BLOCK)
    blocks = filter(None, blocks)
    while data:
        decoder = new_decoder()
        while not decoder.eof:
            if decoder.needs_input and not data and not (data := next(blocks, b"")):
                raise EOFError("it ends in the middle of a stream")
            yield decoder.decompress(data, size)
            data = b""
            size = streams.BLOCK
        data = decoder.unused_data.lstrip(b"\0")  # streams may be padded
        while not data and (more := next(blocks, b"")):
            data = more.lstrip(b"\0")


_READERS: dict[str, Callable[[Iterator[bytes]], Iterator[bytes]]] = {
    "gzip": _gzip,
    "zstd": _zstd,
    "bz2": lambda blocks: _in_streams(blocks, bz2.BZ2Decompressor),
    "xz": lambda blocks: _in_streams(blocks, lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ)),
    "lz4": _lz4,
}
