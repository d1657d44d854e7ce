"""What every step knows of the job, and the small messages that pass between steps."""

from __future__ import annotations

import abc
import hashlib
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple

from bpe.errors import BpeError
from bpe.splitting.rules import SplitRules
from bpe.storage import Location
from bpe.types import Json
from bpe.words.table import WordTable
from pipelines.corpus.reading import Statistics
from pipelines.corpus.source import Source

if TYPE_CHECKING:
    from pipelines.stages.monitor import Monitor


WORK_FORMAT = 1  # of everything in the work folder
CHECKPOINT = "checkpoint-"
RUN_TIME = "%Y%m%dT%H%M%S"


class DamagedWork(BpeError):
    """A work file is missing or fails its checksum. Running again redoes it."""


class Rejected(BpeError):
    """A version failed its checks, and no launcher waits to say so. The job's failure has to."""


def unique() -> str:
    """A step may run twice, even at once, so each attempt writes under a name of its own."""
    return secrets.token_hex(6)


def new_run() -> str:
    return f"{datetime.now(UTC):{RUN_TIME}}-{unique()}"


def digest_of(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:32]


class SourceTotals(NamedTuple):
    words: int = 0  # distinct
    word_bytes: int = 0
    text_bytes: int = 0  # each word's length times its count
    fingerprint: int = 0  # of the words and counts, in whatever order

    def plus(self, other: SourceTotals) -> SourceTotals:
        *sums, fingerprint = (mine + theirs for mine, theirs in zip(self, other, strict=True))
        return SourceTotals(sums[0], sums[1], sums[2], fingerprint % 2**64)


class Part(NamedTuple):
    """One hash partition, fully summed."""

    position: float  # where its hashes begin, from 0 to 1
    name: str  # in the work folder
    sha256: str
    groups: list[tuple[str, SourceTotals]]


@dataclass
class Counted:
    """What some shards held, apart from their words."""

    shards: dict[int, str] = field(default_factory=dict)  # number -> the key of its stored counts
    reused: int = 0
    bytes_read: int = 0
    statistics: dict[str, Statistics] = field(default_factory=dict)  # by source

    def add(self, other: Counted) -> None:
        if self.shards.keys() & other.shards.keys():
            raise BpeError("the runner delivered a shard twice")
        self.shards |= other.shards
        self.reused += other.reused
        self.bytes_read += other.bytes_read
        for source, statistics in other.statistics.items():
            self.statistics.setdefault(source, Statistics()).add(statistics)


class Summed(NamedTuple):
    """What the coordinator is given."""

    counted: Counted
    parts: list[Part]

    def totals(self) -> dict[str, SourceTotals]:
        totals = dict.fromkeys(sorted(self.counted.statistics), SourceTotals())
        for part in self.parts:
            for source, group in part.groups:
                totals[source] = totals.get(source, SourceTotals()).plus(group)
        return totals


class Goal(abc.ABC):
    """What the counts are for: a word table, a model, a version or an evaluation."""

    @abc.abstractmethod
    def encode_part(self, tables: Iterable[tuple[str, WordTable]]) -> bytes | memoryview:
        """On a worker: the file to keep for one partition's summed words."""

    @abc.abstractmethod
    def finish(self, job: Job, summed: Summed, monitor: Monitor) -> Json:
        """On the coordinator: do the rest, and return the job's summary."""

    def finished(self, job: Job) -> Json | None:
        """The summary, if another attempt at this run has published already."""
        return None

    def tidy(self, *, succeeded: bool) -> None:  # noqa: B027
        """Remove what publishing left in the output folder."""


@dataclass(frozen=True)
class Job:
    goal: Goal
    rules: SplitRules
    work: Location
    key: str  # the same when the same command is run again
    run: str = field(default_factory=new_run)
    sources: tuple[Source, ...] = ()
    shards: int = 0
    levels: int = 1  # rounds of summing
    reads_tables: bool = False  # the input is word tables, and not text
    keeps_pieces: bool = False  # store counts piece by piece, so that a later run can leave some out
    owns_work: bool = False  # the work folder is removed with the job's other temporary files
    max_bad_share: float = 1.0
    threads: int | None = None  # set if all steps run in the launcher's process
    detached: bool = False  # no launcher waits, so the coordinator cleans up

    @property
    def temporary(self) -> Location:
        """What this job's runs leave behind when they are killed."""
        return self.work / "runs" / self.key

    @property
    def folder(self) -> Location:
        return self.temporary / self.run
