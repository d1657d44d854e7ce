"""What every reader shares: the limits, the statistics, and the treatment of bad records."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from bpe.errors import InputError
from bpe.storage import Location
from bpe.types import Json
from pipelines.corpus import groups
from pipelines.corpus.source import InputFile, ReadSettings, Source, group_source_name
from pipelines.corpus.walking import Search

MAX_RECORD = 128 * 2**20
MAX_WORD = 16 * 2**20
_EXAMPLES = 5


class BadRecord(Exception):
    """One record cannot be read. The message is the cause."""


@dataclass
class Statistics:
    documents: int = 0
    text_bytes: int = 0
    bad_records: int = 0
    skipped_files: int = 0
    bad_record_examples: list[str] = field(default_factory=list)
    skipped_file_examples: list[str] = field(default_factory=list)
    special_token_counts: list[int] = field(default_factory=list)
    unsampled: int = 0  # documents that `sample` left out
    groups: dict[str, Statistics] = field(default_factory=dict)  # their documents, bytes and special tokens

    @classmethod
    def from_json(cls, fields: Json) -> Statistics:
        return replace(cls(**fields), groups={name: cls(**own) for name, own in fields.get("groups", {}).items()})

    @classmethod
    def sum(cls, many: Iterable[Statistics]) -> Statistics:
        total = cls()
        for one in many:
            total.add(one)
        return total

    def add(self, other: Statistics, group: str = "") -> None:
        """With a `group`, it is added to that one's too."""
        for name, theirs in vars(other).items():
            mine = getattr(self, name)
            if not theirs or name == "groups":
                continue
            if name == "special_token_counts":
                self.special_token_counts = [sum(pair) for pair in itertools.zip_longest(mine, theirs, fillvalue=0)]
            else:
                setattr(self, name, sorted(mine + theirs)[:_EXAMPLES] if isinstance(mine, list) else mine + theirs)
        for name, part in ({group: other} if group else other.groups).items():
            self.groups.setdefault(name, Statistics()).add(part)

    def by_group(self, source: str) -> dict[str, Statistics]:
        """A source's groups by their names as sources; or else the source itself."""
        return {group_source_name(source, group): self.groups[group] for group in sorted(self.groups)} or {source: self}

    def to_json(self) -> Json:
        """The fields that are not empty."""
        fields = vars(self) | {"groups": {name: part.to_json() for name, part in self.groups.items()}}
        return {name: value for name, value in fields.items() if value}


@dataclass
class Reading:
    """The reading of one piece of a file."""

    location: Location
    settings: ReadSettings
    statistics: Statistics = field(default_factory=Statistics)
    bytes_read: int = 0
    members: Search | None = None  # for an archive that is read as a folder

    @classmethod
    def of(cls, source: Source, file: InputFile) -> Reading:
        include, exclude, _ = source.unpacking
        members = Search("", include, exclude, ()) if source.unpacks(file) else None
        return cls(source.locate(file), source.settings, members=members)

    @functools.cached_property
    def group_in_path(self) -> str | None:
        return self.settings.group_by and groups.in_path(self.location.path, self.settings.group_by)

    @property
    def group_field(self) -> str | None:
        """The field that gives each record's group, unless a folder's name gives the whole file's."""
        return None if self.group_in_path else self.settings.group_by

    def error(self, place: str, cause: object) -> InputError:
        return InputError(f"{self.location}, {place}: {cause}" if place else f"{self.location}: {cause}")

    def bad_record(self, place: str, cause: object) -> None:
        """Fail, or take note and go on."""
        if self.settings.on_bad_record == "fail":
            raise self.error(place, f"{cause}\nTo lose only such records, use --on-bad-record skip.")
        self.statistics.bad_records += 1
        if len(self.statistics.bad_record_examples) < _EXAMPLES:
            self.statistics.bad_record_examples.append(str(self.error(place, cause)))

    def too_long(self, place: str, what: str) -> InputError:
        return self.error(place, f"{what} is longer than {MAX_RECORD >> 20} MiB, the limit for one record")

    def invalid_bytes(self) -> str:
        if self.settings.encoding == "utf-8":
            return "invalid UTF-8; if the file is in another encoding, give --encoding"
        return f"bytes that are not valid {self.settings.encoding}"
