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
from pipelines.corpus import groups
from pipelines.corpus.formats.fields import Document, TooDeep, batches_of, documents_of
from pipelines.corpus.formats.lines import Lines, Span, read_lines
from pipelines.corpus.formats.window import Bulk, Window, read_records, room_for
from pipelines.corpus.reading import BadRecord, Reading

_NOT_SPACE = re.compile(rb"[^ \t\r\n]")
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_BRACKET = re.compile(rb'([\[{])|([\]}])|"(?:[^"\\]|\\.?)*+"?', re.S)  # or a string, in which none counts
_DEPTH = 64  # of the records that the kernel reads


def _kernel_arguments(field: str) -> tuple[records.Path, Array]:
    """The path and a stack. A path with an empty name gets one that is not UTF-8, which leaves all to Python."""
    names = field.encode("utf-8", "surrogatepass").split(b".")
    path = Texts.of(names if all(names) else [b"\xff"])
    return records.Path(path.data, path.offsets), np.empty((_DEPTH, 3), np.int64)


def _room_for(data: Array) -> records.Output:
    return room_for(len(data), scan.count_bytes(data, 0xFF, ord('"')) // 2)


def _in_bulk(lines: Texts, field: str) -> tuple[Texts, Array]:
    """The strings at a path, and how many each line has; -1 for a line that is left to Python."""
    out = _room_for(lines.joined())
    counts = np.empty(len(lines), np.int64)
    found = records.read_lines(lines.data, lines.offsets, *_kernel_arguments(field), out, counts)
    return Texts(out.data, out.offsets[: found + 1]), counts


def read_json_lines(blocks: Iterator[bytes], span: Span, reading: Reading) -> Iterator[Texts]:
    for lines in read_lines(blocks, span, reading):
        if is_utf8(lines.texts):
            usual, counts = _in_bulk(lines.texts, reading.settings.text_field)
        else:
            usual = Texts.of([])
            counts = np.full(len(lines.texts), -1)
        if reading.group_field:
            yield from _by_group(usual, counts, lines, reading.group_field, reading)
        else:
            yield _with_unusual(usual, counts, lines, reading) if counts.min() < 0 else usual


def _in_python(lines: Lines, numbers: Array, reading: Reading) -> Iterator[list[Document]]:
    data = lines.texts.data.data
    offsets = lines.texts.offsets
    for line in numbers.tolist():
        yield _unusual_line(bytes(data[offsets[line] : offsets[line + 1]]), lines.place(line), reading)


def _with_unusual(usual: Texts, counts: Array, lines: Lines, reading: Reading) -> Texts:
    """Put the documents of the lines that the kernel left out in their places among the others."""
    unusual = np.flatnonzero(counts < 0)
    found = list(_in_python(lines, unusual, reading))
    places = np.cumsum(counts.clip(0))[unusual].repeat(list(map(len, found)))
    both = Texts.concatenated([usual, *batches_of([text for texts in found for text in texts], reading)])
    return both.take(np.insert(np.arange(len(usual)), places, np.arange(len(usual), len(both))))


def _by_group(usual: Texts, counts: Array, lines: Lines, field: str, reading: Reading) -> Iterator[Texts]:
    texts = lines.texts
    values, value_counts = _in_bulk(texts, field) if len(usual) else (Texts.of([]), np.zeros(len(texts), np.int64))
    is_usual = (counts >= 0) & (value_counts == 1) & (texts.data[texts.offsets[:-1]] == ord("{"))
    kept = np.flatnonzero(is_usual.repeat(counts.clip(0)))
    places = (np.cumsum(value_counts.clip(0)) - 1).repeat(counts.clip(0))[kept]
    yield from groups.divided(
        usual.take(kept) if len(kept) < len(usual) else usual, values.take(places), reading.location
    )
    others = _in_python(lines, np.flatnonzero(~is_usual & (counts != 0)), reading)
    yield from batches_of([document for documents in others for document in documents], reading)


def _unusual_line(line: bytes, place: str, reading: Reading) -> list[Document]:
    line = line.removeprefix(codecs.BOM_UTF8).strip(b" \t\r\n\x1a\x1e")  # files joined by `cat` have marks inside
    try:
        return documents_of(_parse(line, reading), reading.settings.text_field, reading.group_field) if line else []
    except BadRecord as error:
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
    except RecursionError:
        raise TooDeep from None


class _JsonRecords:
    """Arrays of records, or records that each span several lines. Broken JSON cannot be skipped here."""

    def __init__(self, window: Window, reading: Reading) -> None:
        self._window = window
        self._reading = reading
        self._decode = json.JSONDecoder().raw_decode
        self._arguments = _kernel_arguments(reading.settings.text_field)
        self._in_array = False

    def in_bulk(self, data: Array) -> Bulk:
        if self._reading.group_field:
            return Bulk(0, None, False)
        out = _room_for(data)
        size, documents, wants_more = records.read_values(data, self._in_array, *self._arguments, out)
        is_valid = is_utf8(Texts(data, np.array([0, size])))
        return Bulk(size, Texts(out.data, out.offsets[: documents + 1]) if is_valid else None, wants_more)

    def one(self) -> list[Document] | None:
        if self._take(b"]" if self._in_array else b"["):
            self._in_array = not self._in_array
            return []
        if not self._peek() and not self._in_array:
            return None
        place = f"line {self._window.line}"
        try:
            documents = documents_of(self._value(), self._reading.settings.text_field, self._reading.group_field)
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

    def _value(self) -> Any:
        """The next value, which is passed even if it is bad. More and more is decoded, until it is whole."""
        window = self._window
        size = 512
        while True:
            has_more = size < len(window.data) - window.at or window.read_more()
            part = window.data[window.at : window.at + size] if has_more else window.data[window.at :]
            text = part.decode("utf-8", "surrogateescape")
            size = 4 * len(part)
            try:
                value, end = self._decode(text)
                if not (has_more and isinstance(value, int | float) and end > len(text) - 4):  # a number may go on
                    window.at += len(text[:end].encode("utf-8", "surrogateescape"))
                    if _STRAY_BYTE.search(text, 0, end):
                        raise BadRecord(self._reading.invalid_bytes())
                    return value
            except json.JSONDecodeError as error:
                if not (has_more and (error.pos > len(text) - 16 or error.msg.startswith("Unterminated"))):
                    window.at += len(text[: error.pos].encode("utf-8", "surrogateescape"))
                    raise self._broken(error.msg.removesuffix(" at")) from None
            except ValueError as error:
                raise self._broken(error) from None
            except RecursionError:
                if length := _end_of_brackets(part):
                    window.at += length
                    raise TooDeep from None
                if not has_more:
                    raise self._broken("its brackets are never closed") from None


def _end_of_brackets(data: bytes) -> int | None:
    depth = 0
    for found in _BRACKET.finditer(data):
        depth += bool(found[1]) - bool(found[2])
        if not depth:
            return found.end()
    return None


def read_json(blocks: Iterator[bytes], reading: Reading) -> Iterator[Texts]:
    window = Window(blocks, reading, "the record, unless its JSON is broken,")
    reader = _JsonRecords(window, reading)
    return read_records(window, reader.in_bulk, reader.one)
