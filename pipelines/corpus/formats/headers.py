"""Find a table's header and delimiter, and read its rows as Python's `csv` does."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from pipelines.corpus.formats.fields import MissingField, same_name
from pipelines.corpus.reading import BadRecord

NO_DELIMITER = "\udfff"  # cannot occur in decoded text
_DELIMITERS = ",;\t|"
_ESCAPED = re.compile(r'\\(["\\])')


class Header(NamedTuple):
    line: int  # 0 if the table has none, and its columns go by number
    delimiter: str
    names: list[str]


def rows_of(lines: Iterable[str], delimiter: str, form: str, **dialect: Any) -> Any:
    if form == "raw-tsv":
        dialect |= {"quoting": csv.QUOTE_NONE, "quotechar": None}
    return csv.reader(_unescaped(lines, delimiter) if form == "spark-csv" else lines, delimiter=delimiter, **dialect)


def _unescaped(lines: Iterable[str], delimiter: str) -> Iterator[str]:
    r"""Spark writes `\"` and `\\` inside quotes. Outside them a backslash is plain, unlike `csv`'s escape."""
    quoted = re.compile(rf'(?:^|(?<={re.escape(delimiter)}))"(?:[^"\\]|\\.?|"")*+("?)', re.S)
    is_open = False

    def doubled(cell: re.Match[str]) -> str:
        nonlocal is_open
        is_open = not cell[1]
        return _ESCAPED.sub(lambda found: found[1].replace('"', '""'), cell[0])

    for line in lines:
        opening = '"' * is_open
        is_open = False
        yield quoted.sub(doubled, opening + line)[len(opening) :]


def filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def without_header(lines: list[str], form: str, column: int) -> Header:
    """The delimiter is one that gives all rows one width. Of several, it is that which lies away from the text."""
    widths = {}
    for delimiter in "\t" if "tsv" in form else _DELIMITERS:
        found = [len(row) for row in rows_of(lines, delimiter, form) if filled(row)] or [1]
        usual = max(found, key=found.count)
        if usual >= max(column, 2) and found.count(usual) >= 0.8 * (len(found) - (len(found) > 5)):
            widths[delimiter] = usual
    if not widths and column > 1:
        raise BadRecord(f"--text-column is {column}, and no delimiter gives its rows so many cells")
    first = next(filter(str.strip, lines))
    places = {one: -first.rfind(one) if column == 1 else first.find(one) % (len(first) + 1) for one in widths}
    delimiter = "\t" if "\t" in widths or "tsv" in form else min(places, key=places.__getitem__, default=",")
    return Header(0, delimiter, [str(number + 1) for number in range(widths.get(delimiter, 1))])


def find_header(lines: list[str], form: str, field: str) -> Header:
    """The first row that has the field, under whichever delimiter gives it the most columns."""
    every_row = []
    found = []
    for delimiter in _DELIMITERS if "csv" in form else "\t" + _DELIMITERS:
        reader = rows_of(lines, delimiter, form)
        table = [Header(reader.line_num, delimiter, row) for row in reader]
        every_row += table
        widths = [filled(row.names) for row in table]
        for index, row in enumerate(table):
            # A title is narrower than the header. Below a row as wide, this one is data.
            is_data = max(widths[:index], default=0) >= max(widths[index], 2)
            if not is_data and any(same_name(cell, field) for cell in row.names):
                below = [len(other.names) for other in table[index + 1 : -1] if other.names]
                found.append((row, bool(below) and set(below) == {len(row.names)}))
    widest = max(every_row, key=lambda row: (filled(row.names), -row.line))
    top = min((row.line for row, _ in found), default=0)
    # A title may happen to be the field's name; then a regular table follows it.
    is_alone = all(filled(row.names) == 1 for row, _ in found if row.line == top)
    near = [row for row, is_regular in found if row.line == top or (is_alone and is_regular and row.line <= top + 3)]
    header = max(near, key=lambda row: (filled(row.names), -row.line, len(row.names)), default=None)
    if header is None or (len(header.names) == 1 and widest.line < header.line and filled(widest.names) > 1):
        raise MissingField(field, widest.names)
    return header._replace(delimiter=NO_DELIMITER) if len(header.names) == 1 else header
