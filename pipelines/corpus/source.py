"""A named part of the corpus, its files, and the pieces that they are cut into."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from bpe.storage import Location

DEFAULT_SOURCE = "default"
_ARCHIVE = re.compile(r"\.(zip|tgz|tbz2?|txz|tzst|tar(\.(gz|zstd?|bz2|xz|lz4))?)$", re.I)


def is_named_archive(name: str) -> bool:
    return bool(_ARCHIVE.search(name))


def group_source_name(source: str, group: str) -> str:
    """
    >>> part_name("web", "de"), part_name("default", "de"), part_name("web", "")
    ('web/de', 'de', 'web')
    """
    return group if group and source == DEFAULT_SOURCE else f"{source}/{group}" if group else source


def owner_of(name: str, grouped: Iterable[str]) -> str:
    """The source that a group is of, among those that are `grouped`. Any other name is its own."""
    return next((source for source in grouped if source == DEFAULT_SOURCE or name.startswith(f"{source}/")), name)


class ReadSettings(NamedTuple):
    """Everything that decides which documents a file holds."""

    format: str | None = None
    text_field: str = "text"
    encoding: str = "utf-8"
    documents: str = "file"
    on_bad_record: str = "fail"
    text_column: int | None = None
    group_by: str | None = None
    sample: float | None = None


class Unpacking(NamedTuple):
    """Which archives are read as folders, and which of their files."""

    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    roots: frozenset[int] = frozenset()  # those that the user wrote with an archive's extension


class InputFile(NamedTuple):
    """A file's place is relative to a root, so that a stored plan holds none of a URL's secrets."""

    root: int
    path: str  # empty for a file that was named outright
    size: int
    version: str


class Piece(NamedTuple):
    """The documents of a file that start in [start, end)."""

    file: InputFile
    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start


@dataclass(frozen=True)
class Source:
    name: str
    roots: tuple[Location, ...]
    settings: ReadSettings
    unpacking: Unpacking = field(default_factory=Unpacking)
    notes: tuple[str, ...] = ()  # what the user should be told of its listing

    @property
    def is_far(self) -> bool:
        """Whether its files come over a network, where each request takes time."""
        return all(root.at_once > 1 for root in self.roots)

    def locate(self, file: InputFile) -> Location:
        return self.roots[file.root] / file.path

    def file_name(self, file: InputFile) -> str:
        return file.path.rpartition("/")[2] or self.roots[file.root].name

    def unpacks(self, file: InputFile) -> bool:
        return file.root in self.unpacking.roots and is_named_archive(self.file_name(file))

    def group_source_name(self, group: str) -> str:
        """The name of one of its groups as a source; its own for the empty string."""
        return group_source_name(self.name, group)


class Listing(NamedTuple):
    source: Source
    files: list[InputFile]
