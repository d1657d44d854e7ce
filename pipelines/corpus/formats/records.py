"""JSON Lines, and JSON that holds an array of records."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

import orjson

from bpe.words.texts import Texts
from pipelines.corpus.formats.fields import texts_of_record
from pipelines.corpus.formats.lines import Span, read_lines
from pipelines.corpus.reading import MAX_RECORD, BadRecord, Reading

_NOT_SPACE = re.compile(r"[^ \t\r\n]")
_STRAY_BYTE = re.compile("[\udc80-\udcff]")


def read_json_lines(blocks: Iterator[bytes], span: Span, reading: Reading) -> Iterator[Texts]:
    field = reading.settings.text_field
    for lines in read_lines(blocks, span, reading):
        data, offsets = memoryview(lines.texts.data), lines.texts.offsets.tolist()  # type: ignore[arg-type]
        documents = []
        for index in range(len(offsets) - 1):
            line = data[offsets[index] : offsets[index + 1]]
            try:
                documents.append(orjson.loads(line)[field].encode())
            except (ValueError, LookupError, TypeError, AttributeError):
                documents += _unusual_line(bytes(line), lines.place(index), reading)
        yield Texts.of(documents)


def _unusual_line(line: bytes, place: str, reading: Reading) -> list[bytes]:
    """Anything but an object with a string in the field: it may be nested, blank, null or broken."""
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


class _JsonStream:
    """JSON values, one at a time, from text of any length."""

    def __init__(self, blocks: Iterator[bytes], reading: Reading) -> None:
        self._blocks = codecs.iterdecode(blocks, "utf-8", "surrogateescape")
        self._reading, self._decode = reading, json.JSONDecoder().raw_decode
        self._text, self._at, self._line = "", 0, 1

    def _read_more(self) -> bool:
        """Double what is held, so that a long value is parsed only a few times."""
        held = len(self._text) - self._at
        if held > MAX_RECORD:
            raise self._reading.too_long(self.place, "the record, unless its JSON is broken,")
        parts, wanted = [self._text[self._at :]], min(held, MAX_RECORD - held)
        while wanted >= 0 and (block := next(self._blocks, None)) is not None:
            parts.append(block)
            wanted -= len(block)
        self._text, self._at = "".join(parts), 0
        return len(parts) > 1

    def _move_to(self, at: int) -> None:
        self._line += self._text.count("\n", self._at, at)
        self._at = at

    @property
    def place(self) -> str:
        return f"line {self._line}"

    def peek(self) -> str:
        """The next character that is not white space; empty at the end."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._move_to(len(self._text))
            if not self._read_more():
                return ""
        self._move_to(found.start())
        return found[0]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def value(self) -> tuple[Any, bool]:
        """The next value, and whether its bytes were valid."""
        while True:
            try:
                value, end = self._decode(self._text, self._at)
                is_number = isinstance(value, int | float) and end > len(self._text) - 4  # it may go on
                ahead = end - self._at
                if not (is_number and self._read_more()):
                    end = self._at + ahead
                    break
            except json.JSONDecodeError as error:
                is_cut_off = error.pos > len(self._text) - 16 or error.msg.startswith("Unterminated")
                ahead = error.pos - self._at
                if not (is_cut_off and self._read_more()):
                    self._move_to(self._at + ahead)
                    raise self._reading.error(self.place, f"broken JSON: {error.msg.removesuffix(' at')}") from None
            except (ValueError, RecursionError) as error:
                raise self._reading.error(self.place, f"broken JSON: {error}") from None
        is_valid = not _STRAY_BYTE.search(self._text, self._at, end)
        self._move_to(end)
        return value, is_valid


def read_json(blocks: Iterator[bytes], reading: Reading) -> Iterator[bytes]:
    """Arrays of records, or records that each span several lines. Broken JSON cannot be skipped here."""
    stream = _JsonStream(blocks, reading)

    def record() -> list[bytes]:
        stream.peek()
        place = stream.place
        value, is_valid = stream.value()
        try:
            if not is_valid:
                raise BadRecord(reading.invalid_bytes())
            return texts_of_record(value, reading.settings.text_field)
        except BadRecord as error:
            reading.bad_record(place, error)
            return []

    while stream.peek():
        if not stream.take("["):
            yield from record()
            continue
        while not stream.take("]"):
            yield from record()
            if not stream.take(",") and stream.peek() != "]":
                raise reading.error(stream.place, "broken JSON: expected , or ] after a record")
