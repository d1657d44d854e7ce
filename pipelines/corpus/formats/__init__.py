"""The registry of input formats.

To add a format, write a subclass of `base.Format` and give it a line in `FORMAT_CLASSES`. A class is imported only
when it is first needed, so the command line can list the names without waiting for Numba or pyarrow.

The formats share three helpers: `fields` finds the text in a record, `lines` cuts a stream into lines, and `window`
reads records that may span lines. A format also attaches the values of `keep_fields`, as `fields.batches_of` does.
"""

from __future__ import annotations

import functools
import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipelines.corpus.formats.base import Format

FORMAT_CLASSES = {
    "text": "pipelines.corpus.formats.text_format:TextFormat",
    "jsonl": "pipelines.corpus.formats.json_formats:JsonlFormat",
    "json": "pipelines.corpus.formats.json_formats:JsonFormat",
    "parquet": "pipelines.corpus.formats.arrow_formats:ParquetFormat",
    "arrow": "pipelines.corpus.formats.arrow_formats:ArrowFormat",
    "csv": "pipelines.corpus.formats.csv_formats:CsvFormat",
    "tsv": "pipelines.corpus.formats.csv_formats:TsvFormat",
    "raw-tsv": "pipelines.corpus.formats.csv_formats:RawTsvFormat",
    "spark-csv": "pipelines.corpus.formats.csv_formats:SparkCsvFormat",
    "wet": "pipelines.corpus.formats.wet_format:WetFormat",
}
FORMAT_NAMES = tuple(FORMAT_CLASSES)


class Registry:
    """One instance of each format, with the look-ups that detection makes for every file."""

    def __init__(self, formats: list[Format]) -> None:
        self.formats = formats
        self.by_name = {form.name: form for form in formats}
        self.by_extension = {extension: form for form in formats for extension in form.extensions}
        self.binary = [form for form in formats if form.is_binary]
        self.fallback = next(form for form in formats if form.is_fallback)
        # These are the other formats that hold text, in the order in which they are asked about a file.
        self.textual = [form for form in formats if not form.is_binary and not form.is_fallback]
        self.textual.sort(key=lambda form: form.is_recognized_last)


@functools.cache
def registry() -> Registry:
    """Import the formats, and return their registry."""
    return Registry([pkgutil.resolve_name(path)() for path in FORMAT_CLASSES.values()])
