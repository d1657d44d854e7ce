"""JSON Lines, and JSON that holds an array of records."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson

from bpe.kernels import records, scan
from bpe.splitting.splitter import is_utf8
from bpe.words.texts import Array, Texts
from pipelines.corpus.formats.fields import texts_of_record
from pipelines.corpus.formats.lines import Lines, Span, read_lines
from pipelines.corpus.formats.window import Bulk, Window, read_records, room_for
from pipelines.corpus.reading import BadRecord, Reading

_NOT_SPACE = re.compile(rb"[^ \t\r\n]")
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_DEPTH = 64  # of the records that the kernel reads


def _kernel_arguments(field: str) -> tuple[records.Path, Array]:
    """The path and a stack. A path with an empty name gets one that is not UTF-8, which leaves all to Python."""
    names = field.encode("utf-8", "surrogatepass").split(b".")
    path = Texts.of(names if all(names) else [b"\xff"])
    return records.Path(path.data, path.offsets), np.empty((_DEPTH, 3), np.int64)


def _room_for(data: Array) -> records.Output:
    return room_for(len(data), scan.count_bytes(data, 0xFF, ord('"')) // 2)


def read_json_lines(blocks: Iterator[bytes], span: Span, reading: Reading) -> Iterator[Texts]:
    arguments = _kernel_arguments(reading.settings.text_field)
    for lines in read_lines(blocks, span, reading):
        texts = lines.texts
        if not is_utf8(texts):
            yield _with_unusual(Texts.of([]), [[line, 0] for line in range(len(texts))], lines, reading)
            continue
        out, unusual = _room_for(texts.joined()), np.empty((len(texts), 2), np.int64)
        documents, left_out = records.read_lines(texts.data, texts.offsets, *arguments, out, unusual)
        usual = Texts(out.data, out.offsets[: documents + 1])
        yield _with_unusual(usual, unusual[:left_out].tolist(), lines, reading) if left_out else usual


def _with_unusual(usual: Texts, unusual: list[list[int]], lines: Lines, reading: Reading) -> Texts:
    """Put the documents of the lines that the kernel left out in their places among the others."""
    data, offsets = lines.texts.data.data, lines.texts.offsets
    documents, places = [], []
    for line, place in unusual:
        found = _unusual_line(bytes(data[offsets[line] : offsets[line + 1]]), lines.place(line), reading)
        documents += found
        places += [place] * len(found)
    both = Texts.concatenated([usual, Texts.of(documents)])
    return both.take(np.insert(np.arange(len(usual)), places, np.arange(len(usual), len(both))))


def _unusual_line(line: bytes, place: str, reading: Reading) -> list[bytes]:
    line = line.removeprefix(codecs.BOM_UTF8).strip(b" \t\r\n\x1a\x1e")  # files joined by `cat` have marks inside
    try:
        return texts_of_record(_parse(line, reading), reading.settings.text_field) if line else []
    except (BadRecord, RecursionError) as error:
        if b"}\r" in line:  # lines that end in a carriage return alone
            return [text for part in line.split(b"\r") for text in _unusual_line(part, place, reading)]
        reading.bad_record(place, error)
        return []


def _parse(line: bytes, reading: Reading) -> Any:
    try:
        return orjson.loads(line)
    except ValueError:
        pass
    try:
        return json.loads(line.decode())  # it also takes NaN and lone surrogates, which Python writes
    except UnicodeDecodeError:
        raise BadRecord(reading.invalid_bytes()) from None
    except json.JSONDecodeError as error:
        raise BadRecord(f"broken JSON at column {error.colno}: {error.msg.removesuffix(' at')}") from None
    except ValueError as error:
        raise BadRecord(f"broken JSON: {error}") from None


class _JsonRecords:
    """Arrays of records, or records that each span several lines. Broken JSON cannot be skipped here."""

    def __init__(self, window: Window, reading: Reading) -> None:
        self._window, self._reading, self._decode = window, reading, json.JSONDecoder().raw_decode
        self._arguments = _kernel_arguments(reading.settings.text_field)
        self._in_array = False

    def in_bulk(self, data: Array) -> Bulk:
        out = _room_for(data)
        size, documents, wants_more = records.read_values(data, self._in_array, *self._arguments, out)
        is_valid = is_utf8(Texts(data, np.array([0, size])))
        return Bulk(size, Texts(out.data, out.offsets[: documents + 1]) if is_valid else None, wants_more)

    def one(self) -> list[bytes] | None:
        if self._take(b"]" if self._in_array else b"["):
            self._in_array = not self._in_array
            return []
        if not self._peek() and not self._in_array:
            return None
        place = f"line {self._window.line}"
        value, is_valid = self._value()
        try:
            if not is_valid:
                raise BadRecord(self._reading.invalid_bytes())
            documents = texts_of_record(value, self._reading.settings.text_field)
        except BadRecord as error:
            self._reading.bad_record(place, error)
            documents = []
        if self._in_array and not self._take(b",") and self._peek() != b"]":
            raise self._broken("expected , or ] after a record")
        return documents

    def _broken(self, cause: object) -> Exception:
        return self._reading.error(f"line {self._window.line}", f"broken JSON: {cause}")

    def _peek(self) -> bytes:
        """The next byte that is not white space; empty at the end."""
        window = self._window
        while not (found := _NOT_SPACE.search(window.data, window.at)):
            window.at = len(window.data)
            if not window.read_more():
                return b""
        window.at = found.start()
        return found[0]

    def _take(self, byte: bytes) -> bool:
        found = self._peek() == byte
        self._window.at += found
        return found

    def _value(self) -> tuple[Any, bool]:
        """The next value, and whether its bytes were valid. More and more is decoded, until it is whole."""
        window, size = self._window, 512
        while True:
            has_more = size < len(window.data) - window.at or window.read_more()
            part = window.data[window.at : window.at + size] if has_more else window.data[window.at :]
            text, size = part.decode("utf-8", "surrogateescape"), 4 * len(part)
            try:
                value, end = self._decode(text)
                if not (has_more and isinstance(value, int | float) and end > len(text) - 4):  # a number may go on
                    window.at += len(text[:end].encode("utf-8", "surrogateescape"))
                    return value, not _STRAY_BYTE.search(text, 0, end)
            except json.JSONDecodeError as error:
                if not (has_more and (error.pos > len(text) - 16 or error.msg.startswith("Unterminated"))):
                    window.at += len(text[: error.pos].encode("utf-8", "surrogateescape"))
                    raise self._broken(error.msg.removesuffix(" at")) from None
            except (ValueError, RecursionError) as error:
                raise self._broken(error) from None


def read_json(blocks: Iterator[bytes], reading: Reading) -> Iterator[Texts]:
    window = Window(blocks, reading, "the record, unless its JSON is broken,")
    reader = _JsonRecords(window, reading)
    return read_records(window, reader.in_bulk, reader.one)
