"""The delimited formats: CSV and TSV, as spreadsheets and Spark save them.

A kernel reads the ordinary rows in bulk. Python's `csv` reads the header and the other rows, and with
--keep-field all rows.
"""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bpe.kernels import rows
from bpe.splitting.splitter import is_utf8
from bpe.words.texts import Array, Texts
from pipelines.corpus import kept_fields
from pipelines.corpus.formats.base import Head, StreamFormat
from pipelines.corpus.formats.fields import (
    Document,
    MissingField,
    first_step,
    group_step,
    keeping,
    kept_step,
    same_name,
)
from pipelines.corpus.formats.lines import Span
from pipelines.corpus.formats.window import Bulk, Window, kernel_output, read_records
from pipelines.corpus.read_context import MAX_RECORD, BadRecord, Reading
from pipelines.corpus.source import ReadSettings

_NO_DELIMITER = "\udfff"  # the delimiter of a table with one column; it cannot occur in decoded text
_DELIMITERS = ",;\t|"
_ESCAPED = re.compile(r'\\(["\\])')
_LINE_END = re.compile(rb"\r\n?|\n")
_LONG_ROW = "the row, unless a quote is left open,"
_HEADER_LINES = 50  # how far down the header may be
_NO_NAME = np.frombuffer(b"\xff", np.uint8)  # a column name that no cell can equal
_SPARK_ADVICE = '; if it has \\" for a quote, as Spark writes, use --format spark-csv'


class _Header(NamedTuple):
    """A table's column names and delimiter."""

    line: int  # the header's line number; 0 if the table has none, and its columns are numbered
    delimiter: str
    names: list[str]


class DelimitedFormat(StreamFormat):
    """A table with a delimiter between its cells, in which a document is a cell of the text column."""

    has_numbered_columns = True
    is_recognized_last = True
    prefers_tabs: ClassVar[bool] = False  # if not, the delimiter is whichever fits best
    has_quotes: ClassVar[bool] = True
    has_escapes: ClassVar[bool] = False  # whether a backslash inside quotes escapes a quote or a backslash
    quoting_advice: ClassVar[str] = ""  # ends the message about broken quoting

    def uses_text_field(self, settings: ReadSettings) -> bool:
        return not settings.text_column

    def rows(self, lines: Iterable[str], delimiter: str, **dialect: Any) -> Any:
        """Return a `csv.reader` of the lines, with this format's quoting."""
        if not self.has_quotes:
            dialect |= {"quoting": csv.QUOTE_NONE, "quotechar": None}
        if self.has_escapes:
            lines = _unescaped(lines, delimiter)
        return csv.reader(lines, delimiter=delimiter, **dialect)

    def read_blocks(self, blocks: Iterator[bytes], span: Span, reading: Reading) -> Iterator[Texts]:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))
        window = Window(blocks, reading, _LONG_ROW, cr_ends_line=True)
        starts = [0]
        while len(starts) <= _HEADER_LINES and (end := _line_end(window, starts[-1])) > starts[-1]:
            starts.append(end)
        top = [_decoded(window, start, stop) for start, stop in itertools.pairwise(starts)]
        if not "".join(top).strip():
            return
        try:
            column = reading.settings.text_column
            header = (
                _numbered_header(top, self, column) if column else _find_header(top, self, reading.settings.text_field)
            )
            table = _RowReader(window, header, self, reading)
        except MissingField as error:
            raise reading.error("", f"{error}. If it has no header, give --text-column") from None
        except BadRecord as error:
            raise reading.error("", error) from None
        window.at += starts[header.line]
        yield from read_records(window, table.in_bulk, table.read_one)


class CsvFormat(DelimitedFormat):
    """CSV, with a comma, semicolon, tab or bar as its delimiter."""

    name = "csv"
    extensions = ("csv", "psv")
    quoting_advice = _SPARK_ADVICE

    def recognizes(self, head: Head) -> bool:
        return _guess_delimiter(head) not in (None, "\t")


class TsvFormat(DelimitedFormat):
    """Tab-separated values, with quotes as in CSV."""

    name = "tsv"
    extensions = ("tsv", "tab")
    prefers_tabs = True
    quoting_advice = f"; if quotes in this file are plain text, use --format raw-tsv{_SPARK_ADVICE}"

    def recognizes(self, head: Head) -> bool:
        return _guess_delimiter(head) == "\t"


class RawTsvFormat(DelimitedFormat):
    """Tab-separated values in which a quote is an ordinary character. It is used only when the user chooses it."""

    name = "raw-tsv"
    prefers_tabs = True
    has_quotes = False


class SparkCsvFormat(DelimitedFormat):
    """CSV with the backslash escapes that Spark writes. It is used only when the user chooses it."""

    name = "spark-csv"
    has_escapes = True


def _guess_delimiter(head: Head) -> str | None:
    """Return the delimiter of a file that is a table although its name does not say so, or else None.

    With --text-column, every text file is a table. Otherwise the first line must consist of short names, one of which
    is the text field, and the second line must have the delimiter or a quote.
    """
    if head.settings.text_column:
        return "\t" if b"\t" in head.first_line else ","
    if head.is_named_text:
        return None
    field = head.settings.text_field.casefold()
    if field not in head.data[:4096].partition(b"\n")[0].decode(errors="replace").casefold():
        return None  # most files end here, at little cost
    header, below, *_ = [*head.data[:4096].decode(errors="replace").splitlines(), "", ""]
    for delimiter in _DELIMITERS:
        names = [name.strip(' "').casefold() for name in header.split(delimiter)]
        if field in names and len(names) > 1 and all(re.fullmatch(r"[\w .:/()#-]{0,64}", name) for name in names):
            return delimiter if delimiter in below or '"' in below else None
    return None


def _unescaped(lines: Iterable[str], delimiter: str) -> Iterator[str]:
    r"""Rewrite Spark's `\"` and `\\` inside quotes as standard CSV.

    `csv` has an escape character, but would also apply it outside quotes, where Spark's backslash is plain text.
    """
    quoted = re.compile(rf'(?:^|(?<={re.escape(delimiter)}))"(?:[^"\\]|\\.?|"")*+("?)', re.S)
    is_open = False

    def doubled(cell: re.Match[str]) -> str:
        nonlocal is_open
        is_open = not cell[1]
        return _ESCAPED.sub(lambda found: found[1].replace('"', '""'), cell[0])

    for line in lines:
        opening = '"' if is_open else ""
        is_open = False
        yield quoted.sub(doubled, opening + line)[len(opening) :]


def _count_filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _numbered_header(lines: list[str], form: DelimitedFormat, column: int) -> _Header:
    """Return a header for a table that has none, with the numbers of the columns as their names.

    The delimiter must give most rows the same width. If several do, a tab wins, and then the one that is farthest
    from the text: the last in the row if the text is in the first column, and otherwise the first.
    """
    widths = {}
    for delimiter in "\t" if form.prefers_tabs else _DELIMITERS:
        found = [len(row) for row in form.rows(lines, delimiter) if _count_filled(row)] or [1]
        usual = max(found, key=found.count)
        whole_rows = len(found) - 1 if len(found) > 5 else len(found)  # the last row may be cut off
        if usual >= max(column, 2) and found.count(usual) >= 0.8 * whole_rows:
            widths[delimiter] = usual
    if not widths and column > 1:
        raise BadRecord(f"--text-column is {column}, and no delimiter gives its rows so many cells")
    first = next(filter(str.strip, lines))
    places = {one: -first.rfind(one) if column == 1 else first.find(one) % (len(first) + 1) for one in widths}
    delimiter = "\t" if "\t" in widths or form.prefers_tabs else min(places, key=places.__getitem__, default=",")
    return _Header(0, delimiter, [str(number + 1) for number in range(widths.get(delimiter, 1))])


def _find_header(lines: list[str], form: DelimitedFormat, field: str) -> _Header:
    """Return the first row that names the text field, with the delimiter that gives it the most columns."""
    every_row = []
    found = []
    for delimiter in "\t" + _DELIMITERS if form.prefers_tabs else _DELIMITERS:
        reader = form.rows(lines, delimiter)
        table = [_Header(reader.line_num, delimiter, row) for row in reader]
        every_row += table
        widths = [_count_filled(row.names) for row in table]
        for index, row in enumerate(table):
            # Only titles, which are narrower, may be above the header. Below a row that is as wide, a row is data.
            is_data = max(widths[:index], default=0) >= max(widths[index], 2)
            if not is_data and any(same_name(cell, field) for cell in row.names):
                below = [len(other.names) for other in table[index + 1 : -1] if other.names]
                found.append((row, bool(below) and set(below) == {len(row.names)}))
    widest = max(every_row, key=lambda row: (_count_filled(row.names), -row.line))
    top = min((row.line for row, _ in found), default=0)
    # A title may happen to be the field's name; then a regular table follows it.
    is_alone = all(_count_filled(row.names) == 1 for row, _ in found if row.line == top)
    near = [row for row, is_regular in found if row.line == top or (is_alone and is_regular and row.line <= top + 3)]
    header = max(near, key=lambda row: (_count_filled(row.names), -row.line, len(row.names)), default=None)
    if header is None or (len(header.names) == 1 and widest.line < header.line and _count_filled(widest.names) > 1):
        raise MissingField(field, widest.names)
    return header._replace(delimiter=_NO_DELIMITER) if len(header.names) == 1 else header


def _line_end(window: Window, start: int) -> int:
    """Return the end of the line that starts at `start`. Both are counted from the window's position."""
    while True:
        found = _LINE_END.search(window.data, window.at + start)
        if found and found.end() < len(window.data):
            return found.end() - window.at
        if not window.read_more():
            return len(window.data) - window.at


def _decoded(window: Window, start: int, stop: int) -> str:
    return window.data[window.at + start : window.at + stop].decode("utf-8", "surrogateescape")


class _RowReader:
    """A reader of the rows below a header."""

    def __init__(self, window: Window, header: _Header, form: DelimitedFormat, reading: Reading) -> None:
        self._window = window
        self._header = header
        self._form = form
        self._reading = reading
        names = header.names
        field = str(reading.settings.text_column or reading.settings.text_field)
        self._column = names.index(first_step(field, names)[0])
        self._group_column = names.index(group_step(reading.group_field, names)[0]) if reading.group_field else None
        self._kept_columns = [_kept_column(path, names) for path in reading.settings.keep_fields or ()]
        # Where the header is written `id, text`, the space belongs to the delimiter.
        is_spaced = len(names) > 1 and all(name.startswith(" ") for name in names[1:]) and not form.has_escapes
        self._rows = form.rows(self._lines(), header.delimiter, strict=True, skipinitialspace=is_spaced)
        self._row_start = 0
        name = np.frombuffer(names[self._column].encode("utf-8", "surrogateescape"), np.uint8)
        delimiter = ord(header.delimiter.replace(_NO_DELIMITER, "\n"))
        if not header.line:
            name = _NO_NAME
        self._dialect = rows.Dialect(
            delimiter, form.has_quotes, form.has_escapes, is_spaced, len(names), self._column, name
        )

    def _lines(self) -> Iterator[str]:
        window = self._window
        while size := _line_end(window, 0):
            if window.position + size - self._row_start > MAX_RECORD:
                raise self._reading.too_long(f"line {window.line}", _LONG_ROW)
            line = _decoded(window, 0, size)
            window.at += size
            yield line

    def in_bulk(self, data: Array) -> Bulk:
        if self._kept_columns:
            return Bulk(len(data), None, False)
        bulk = _column_in_bulk(data, self._dialect)
        if self._group_column is None or bulk.texts is None:
            return bulk
        values = _column_in_bulk(
            data[: bulk.size + 2], self._dialect._replace(column=self._group_column, name=_NO_NAME)
        )
        if values.texts is None or values.size != bulk.size:
            return bulk._replace(texts=None)
        return bulk._replace(values=values.texts)

    def read_one(self) -> list[Document] | None:
        """Return the documents of the next row, or None at the end of the file."""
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
                documents = [self._document(row)]
                return keeping(documents, self._kept(row)) if self._kept_columns else documents
        except UnicodeEncodeError:
            reading.bad_record(place, reading.invalid_bytes())
        except BadRecord as error:
            reading.bad_record(place, error)
        except csv.Error as error:
            cause = f"broken quoting ({error}){self._form.quoting_advice}"
            if self._rows.line_num > lines_before + 1:  # it may have swallowed any number of good rows
                raise reading.error(place, cause) from None
            reading.bad_record(place, cause)
        return []

    def _document(self, row: list[str]) -> Document:
        text = row[self._column].encode()
        if self._group_column is None:
            return text
        return text, "".join(row[self._group_column : self._group_column + 1]).encode().decode()

    def _kept(self, row: list[str]) -> bytes:
        """Return a row's kept cells, which are always strings. Raise `UnicodeEncodeError` if one has invalid bytes."""
        cells = [
            None if column is None or column >= len(row) else row[column].encode().decode()
            for column in self._kept_columns
        ]
        return kept_fields.packed(cells, self._reading)


def _kept_column(path: str, names: list[str]) -> int | None:
    """Return the index of the column that --keep-field names, or None if there is none. A cell has no fields."""
    step = kept_step(path, names)
    return names.index(step[0]) if step and not step[1] else None


def _column_in_bulk(data: Array, dialect: rows.Dialect) -> Bulk:
    out = kernel_output(len(data), rows.count_lines(data, True))
    size, documents, wants_more = rows.read_rows(data, dialect, out)
    texts = Texts(out.data, out.offsets[: documents + 1])
    return Bulk(size, texts if is_utf8(texts) else None, wants_more)


def _has_cells(row: list[str], names: list[str], column: int) -> bool:
    """Check a row whose length differs from the header's, and return False if it is blank.

    Return True if only empty cells at the end differ, and raise `BadRecord` otherwise.
    """
    if not "".join(row).strip(" \t\x1a"):
        return False
    shared = min(len(row), len(names))
    if column >= shared or _count_filled(row[shared:]) or _count_filled(names[shared:]):
        advice = _SPARK_ADVICE if any('\\"' in cell or cell.endswith("\\") for cell in row) else ""
        raise BadRecord(f"the row has {len(row)} cells and the table has {len(names)} columns{advice}")
    return True
