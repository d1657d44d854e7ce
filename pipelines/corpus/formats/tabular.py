"""CSV and TSV, as spreadsheets save them."""

import csv
import itertools
import re
from collections.abc import Iterator

import numpy as np

from bpe.kernels import rows
from bpe.splitting.splitter import is_utf8
from bpe.words.texts import Array, Texts
from pipelines.corpus.formats.fields import Document, MissingField, first_step, group_step
from pipelines.corpus.formats.headers import NO_DELIMITER, Header, filled, find_header, rows_of, without_header
from pipelines.corpus.formats.window import Bulk, Window, read_records, room_for
from pipelines.corpus.reading import MAX_RECORD, BadRecord, Reading

_LINE_END = re.compile(rb"\r\n?|\n")
_LONG_ROW = "the row, unless a quote is left open,"
_HEADER_LINES = 50  # how far down the header may be
_NO_NAME = np.frombuffer(b"\xff", np.uint8)  # of a column that cannot have a header among its rows
_SPARK = '; if it has \\" for a quote, as Spark writes, use --format spark-csv'
_CURES = {"csv": _SPARK, "tsv": f"; if quotes in this file are plain text, use --format raw-tsv{_SPARK}"}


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

    def __init__(self, window: Window, header: Header, form: str, reading: Reading) -> None:
        self._window = window
        self._header = header
        self._form = form
        self._reading = reading
        names = header.names
        field = str(reading.settings.text_column or reading.settings.text_field)
        self._column = names.index(first_step(field, names)[0])
        self._group_column = names.index(group_step(reading.group_field, names)[0]) if reading.group_field else None
        # Where the header is written `id, text`, the space belongs to the delimiter.
        is_spaced = len(names) > 1 and all(name.startswith(" ") for name in names[1:]) and form != "spark-csv"
        self._rows = rows_of(self._lines(), header.delimiter, form, strict=True, skipinitialspace=is_spaced)
        self._row_start = 0
        name = np.frombuffer(names[self._column].encode("utf-8", "surrogateescape"), np.uint8)
        delimiter = ord(header.delimiter.replace(NO_DELIMITER, "\n"))
        quoting = form != "raw-tsv", form == "spark-csv", is_spaced
        self._dialect = rows.Dialect(delimiter, *quoting, len(names), self._column, name if header.line else _NO_NAME)

    def _lines(self) -> Iterator[str]:
        window = self._window
        while size := _line_end(window, 0):
            if window.position + size - self._row_start > MAX_RECORD:
                raise self._reading.too_long(f"line {window.line}", _LONG_ROW)
            line = _text(window, 0, size)
            window.at += size
            yield line

    def in_bulk(self, data: Array) -> Bulk:
        bulk = _column_in_bulk(data, self._dialect)
        if self._group_column is None or bulk.texts is None:
            return bulk
        values = _column_in_bulk(
            data[: bulk.size + 2], self._dialect._replace(column=self._group_column, name=_NO_NAME)
        )
        if values.texts is None or values.size != bulk.size:
            return bulk._replace(texts=None)
        return bulk._replace(values=values.texts)

    def one(self) -> list[Document] | None:
        reading = self._reading
        names = self._header.names
        lines_before = self._rows.line_num
        place = f"line {self._window.line}"
        self._row_start = self._window.position
        try:
            row = next(self._rows, None)
            if row is None:
                return None
            is_header = row == names and len(row) > 1 and self._header.line  # files joined by `cat` repeat it
            if not is_header and (len(row) == len(names) or _has_cells(row, names, self._column)):
                text = row[self._column].encode()
                if self._group_column is None:
                    return [text]
                return [(text, "".join(row[self._group_column : self._group_column + 1]).encode().decode())]
        except UnicodeEncodeError:
            reading.bad_record(place, reading.invalid_bytes())
        except BadRecord as error:
            reading.bad_record(place, error)
        except csv.Error as error:
            cause = f"broken quoting ({error}){_CURES.get(self._form, '')}"
            if self._rows.line_num > lines_before + 1:  # it may have swallowed any number of good rows
                raise reading.error(place, cause) from None
            reading.bad_record(place, cause)
        return []


def _column_in_bulk(data: Array, dialect: rows.Dialect) -> Bulk:
    out = room_for(len(data), rows.count_lines(data, True))
    size, documents, wants_more = rows.read_rows(data, dialect, out)
    texts = Texts(out.data, out.offsets[: documents + 1])
    return Bulk(size, texts if is_utf8(texts) else None, wants_more)


def read_table(blocks: Iterator[bytes], form: str, reading: Reading) -> Iterator[Texts]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))
    window = Window(blocks, reading, _LONG_ROW, at_returns=True)
    starts = [0]
    while len(starts) <= _HEADER_LINES and (end := _line_end(window, starts[-1])) > starts[-1]:
        starts.append(end)
    top = [_text(window, start, stop) for start, stop in itertools.pairwise(starts)]
    if not "".join(top).strip():
        return
    try:
        column = reading.settings.text_column
        header = without_header(top, form, column) if column else find_header(top, form, reading.settings.text_field)
        table = _Table(window, header, form, reading)
    except MissingField as error:
        raise reading.error("", f"{error}. If it has no header, give --text-column") from None
    except BadRecord as error:
        raise reading.error("", error) from None
    window.at += starts[header.line]
    yield from read_records(window, table.in_bulk, table.one)


def _has_cells(row: list[str], names: list[str], column: int) -> bool:
    """For a row that is not as long as the header: False if it is blank, True if only empty ends differ."""
    if not "".join(row).strip(" \t\x1a"):
        return False
    shared = min(len(row), len(names))
    if column >= shared or filled(row[shared:]) or filled(names[shared:]):
        cure = _SPARK if any('\\"' in cell or cell.endswith("\\") for cell in row) else ""
        raise BadRecord(f"the row has {len(row)} cells and the table has {len(names)} columns{cure}")
    return True
