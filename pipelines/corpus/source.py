"""A named part of the corpus, its files, and the pieces that they are cut into."""

from dataclasses import dataclass
from typing import NamedTuple

from bpe.storage import Location


class ReadSettings(NamedTuple):
    """Everything that decides which documents a file holds."""

    format: str | None = None
    text_field: str = "text"
    encoding: str = "utf-8"
    documents: str = "file"
    on_bad_record: str = "fail"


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

    @property
    def is_far(self) -> bool:
        """Whether its files come over a network, where each request takes time."""
        return all(root.at_once > 1 for root in self.roots)

    def locate(self, file: InputFile) -> Location:
        return self.roots[file.root] / file.path


class Listing(NamedTuple):
    source: Source
    files: list[InputFile]
