"""CSV and TSV, as spreadsheets save them."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from bpe.kernels import rows
from bpe.splitting.splitter import is_utf8
from bpe.words.texts import Array, Texts
from pipelines.corpus.formats.fields import MissingField, first_step, same_name
from pipelines.corpus.formats.window import Bulk, Window, read_records, room_for
from pipelines.corpus.reading import MAX_RECORD, BadRecord, Reading

_LINE_END = re.compile(rb"\r\n?|\n")
_LONG_ROW = "the row, unless a quote is left open,"
_HEADER_LINES = 50  # how far down the header may be
_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\udfff"  # cannot occur in decoded text


class _Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


def _rows(lines: Iterable[str], delimiter: str, form: str, **dialect: Any) -> Any:
    if form == "raw-tsv":
        dialect |= {"quoting": csv.QUOTE_NONE, "quotechar": None}
    return csv.reader(lines, delimiter=delimiter, **dialect)


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _find_header(lines: list[str], form: str, field: str) -> _Header:
    """The first row that has the field, under whichever delimiter gives it the most columns."""
    every_row, found = [], []
    for delimiter in _DELIMITERS if form == "csv" else "\t" + _DELIMITERS:
        reader = _rows(lines, delimiter, form)
        table = [_Header(reader.line_num, delimiter, row) for row in reader]
        every_row += table
        widths = [_filled(row.names) for row in table]
        for index, row in enumerate(table):
            # A title is narrower than the header. Below a row as wide, this one is data.
            is_data = max(widths[:index], default=0) >= max(widths[index], 2)
            if not is_data and any(same_name(cell, field) for cell in row.names):
                below = [len(other.names) for other in table[index + 1 : -1] if other.names]
                found.append((row, bool(below) and set(below) == {len(row.names)}))
    widest = max(every_row, key=lambda row: (_filled(row.names), -row.line))
    top = min((row.line for row, _ in found), default=0)
    # A title may happen to be the field's name; then a regular table follows it.
    is_alone = all(_filled(row.names) == 1 for row, _ in found if row.line == top)
    near = [row for row, is_regular in found if row.line == top or (is_alone and is_regular and row.line <= top + 3)]
    header = max(near, key=lambda row: (_filled(row.names), -row.line, len(row.names)), default=None)
    if header is None or (len(header.names) == 1 and widest.line < header.line and _filled(widest.names) > 1):
        raise MissingField(field, widest.names)
    return header._replace(delimiter=_NO_DELIMITER) if len(header.names) == 1 else header


def _line_end(window: Window, start: int) -> int:
    """Where the line ends that starts `start` bytes into the window, counted likewise."""
    while True:
        found = _LINE_END.search(window.data, window.at + start)
        if found and found.end() < len(window.data):
            return found.end() - window.at
        if not window.read_more():
            return len(window.data) - window.at


def _text(window: Window, start: int, stop: int) -> str:
    return window.data[window.at + start : window.at + stop].decode("utf-8", "surrogateescape")


class _Table:
    """The rows below a header."""

    def __init__(self, window: Window, header: _Header, form: str, reading: Reading) -> None:
        self._window, self._names, self._form, self._reading = window, header.names, form, reading
        self._column = header.names.index(first_step(reading.settings.text_field, header.names)[0])
        # Where the header is written `id, text`, the space belongs to the delimiter.
        is_spaced = len(header.names) > 1 and all(name.startswith(" ") for name in header.names[1:])
        self._rows = _rows(self._lines(), header.delimiter, form, strict=True, skipinitialspace=is_spaced)
        self._row_start = 0
        name = np.frombuffer(header.names[self._column].encode("utf-8", "surrogateescape"), np.uint8)
        delimiter = ord(header.delimiter.replace(_NO_DELIMITER, "\n"))
        self._dialect = rows.Dialect(delimiter, form != "raw-tsv", is_spaced, len(header.names), self._column, name)

    def _lines(self) -> Iterator[str]:
        window = self._window
        while size := _line_end(window, 0):
            if window.position + size - self._row_start > MAX_RECORD:
                raise self._reading.too_long(f"line {window.line}", _LONG_ROW)
            line = _text(window, 0, size)
            window.at += size
            yield line

    def in_bulk(self, data: Array) -> Bulk:
        out = room_for(len(data), rows.count_lines(data, True))
        size, documents, wants_more = rows.read_rows(data, self._dialect, out)
        texts = Texts(out.data, out.offsets[: documents + 1])
        return Bulk(size, texts if is_utf8(texts) else None, wants_more)

    def one(self) -> list[bytes] | None:
        reading, names, lines_before = self._reading, self._names, self._rows.line_num
        place, self._row_start = f"line {self._window.line}", self._window.position
        try:
            row = next(self._rows, None)
            if row is None:
                return None
            is_header = row == names and len(row) > 1  # files joined by `cat` repeat it
            if not is_header and (len(row) == len(names) or _has_cells(row, names, self._column)):
                return [row[self._column].encode()]
        except UnicodeEncodeError:
            reading.bad_record(place, reading.invalid_bytes())
        except BadRecord as error:
            reading.bad_record(place, error)
        except csv.Error as error:
            cure = "; if quotes in this file are plain text, use --format raw-tsv" if self._form == "tsv" else ""
            cause = f"broken quoting ({error}){cure}"
            if self._rows.line_num > lines_before + 1:  # it may have swallowed any number of good rows
                raise reading.error(place, cause) from None
            reading.bad_record(place, cause)
        return []


def read_table(blocks: Iterator[bytes], form: str, reading: Reading) -> Iterator[Texts]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))
    window, starts = Window(blocks, reading, _LONG_ROW, at_returns=True), [0]
    while len(starts) <= _HEADER_LINES and (end := _line_end(window, starts[-1])) > starts[-1]:
        starts.append(end)
    top = [_text(window, start, stop) for start, stop in itertools.pairwise(starts)]
    if not "".join(top).strip():
        return
    try:
        header = _find_header(top, form, reading.settings.text_field)
        table = _Table(window, header, form, reading)
    except BadRecord as error:
        raise reading.error("", error) from None
    window.at += starts[header.line]
    yield from read_records(window, table.in_bulk, table.one)


def _has_cells(row: list[str], names: list[str], column: int) -> bool:
    """For a row that is not as long as the header: False if it is blank, True if only empty ends differ."""
    if not "".join(row).strip(" \t\x1a"):
        return False
    shared = min(len(row), len(names))
    if column >= shared or _filled(row[shared:]) or _filled(names[shared:]):
        raise BadRecord(f"the row has {len(row)} cells and the header has {len(names)}")
    return True
