"""The corpus that a job asks for, and the step from there to listed files."""

import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

from bpe.storage import Location
from pipelines.corpus.listing import HeldOut, Selection, list_source
from pipelines.corpus.preview import reads_columns, reads_fields
from pipelines.corpus.source import Listing, ReadSettings

STANDARD_INPUT = "-"
STANDARD_INPUT_FILE = "standard-input"  # the name of the file that it is copied to


@dataclass(frozen=True)
class SourceSpec:
    """One source: where its files are, which of them to read, and how."""

    name: str
    paths: tuple[Location | None, ...]  # None stands for standard input
    reading: ReadSettings
    selection: Selection


class FieldOption(NamedTuple):
    """The user has said where in a record the text is. That should matter to some file of these sources."""

    name: Literal["text_field", "text_column"]
    sources: tuple[str, ...]
    is_for_one_source: bool


@dataclass(frozen=True)
class CorpusSpec:
    """The text that a job reads. It is false if it has no sources."""

    sources: tuple[SourceSpec, ...]
    max_bad_share: float
    excluded: tuple[SourceSpec, ...] = ()  # held-out files, which are left out even if a source's paths take them in
    field_options: tuple[FieldOption, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.sources)

    @property
    def reads_standard_input(self) -> bool:
        return any(None in source.paths for source in self.sources)

    def with_standard_input_in(self, folder: Path) -> "CorpusSpec":
        """Copy standard input into this folder, because workers need a file that they can divide and read again."""
        file = folder / STANDARD_INPUT_FILE
        with file.open("wb") as copy:
            shutil.copyfileobj(sys.stdin.buffer, copy, 2**20)
        sources = (
            replace(source, paths=tuple(path or Location.of(file) for path in source.paths)) for source in self.sources
        )
        return replace(self, sources=tuple(sources))

    def list_files(self, *, may_be_empty: bool = False) -> list[Listing]:
        """Find each source's files. A path that matches none is an error, unless it `may_be_empty`."""
        heldout = HeldOut(_list_sources(self.excluded, may_be_empty=False))
        listings = _list_sources(self.sources, may_be_empty)
        return [heldout.taken_from(listing) for listing in listings] if self.excluded else listings

    def warnings(self, listings: Sequence[Listing]) -> Iterator[str]:
        """Yield what the listing passed over, and each field option that has no effect on the listed files."""
        for listing in listings:
            yield from listing.source.notes
        for name, sources, is_for_one_source in self.field_options:
            has_effect = reads_fields if name == "text_field" else reads_columns
            if not any(has_effect(listing) for listing in listings if listing.source.name in sources):
                where = f" in {sources[0]}" if is_for_one_source else ""
                what = "field of records" if name == "text_field" else "column of a table"
                flag = "--" + name.replace("_", "-")
                yield f"{flag} has no effect{where}: no file is read by a {what}; do some need a --format?"


def _list_sources(sources: Sequence[SourceSpec], may_be_empty: bool) -> list[Listing]:
    """List the sources. Remote ones are listed at the same time, since each request waits for the network."""

    def list_one(source: SourceSpec) -> Listing:
        paths = [path for path in source.paths if path]
        assert len(paths) == len(source.paths), "standard input must be copied to a file first"
        return list_source(source.name, paths, source.reading, source.selection, may_be_empty=may_be_empty)

    remote = next((path for source in sources for path in source.paths if path and not path.is_local), None)
    return remote.each(list_one, sources) if remote else [list_one(source) for source in sources]
