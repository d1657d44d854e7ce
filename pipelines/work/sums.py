"""The sum of a night's counts, kept so that the next night need only add what is new and take away what is gone.

It is some count files and a record, written last, that says which pieces of which stored shards they hold. It is
only ever a short cut: without it, or if it is damaged, the shards' own counts are summed.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from pipelines.corpus.plan import Shard
from pipelines.corpus.reading import Statistics
from pipelines.work.count_files import CountFile
from pipelines.work.files import read_record, write_record
from pipelines.work.folder import WorkFolder
from pipelines.work.keys import PieceId


class SummedPieces(NamedTuple):
    """The pieces of a stored shard that are in a source's counts."""

    source: str
    key: str
    indexes: list[int]
    statistics: Statistics


class Sums(NamedTuple):
    held: list[SummedPieces]
    pieces: Mapping[str, list[PieceId]]  # all those of each shard, by its key: this spares reading the shards' records
    files: list[CountFile]

    def save(self, work: WorkFolder, history: str) -> None:
        held = [(*shard[:3], shard.statistics.to_json()) for shard in self.held]
        write_record(work.root / work.sums_record(history), {"held": held, "pieces": self.pieces, "files": self.files})

    @classmethod
    def load(cls, work: WorkFolder, record: str) -> Sums | None:
        if (content := read_record(work.root / record)) is None:
            return None
        held = [
            SummedPieces(source, key, indexes, Statistics.from_json(seen))
            for source, key, indexes, seen in content["held"]
        ]
        pieces = {key: [(file, start, end) for file, start, end in ids] for key, ids in content["pieces"].items()}
        return cls(held, pieces, [CountFile(*file) for file in content["files"]])

    def changes(self, shards: Sequence[Shard], names: Sequence[str], stored: Collection[str]) -> list[Shard] | None:
        """Of a plan's shards, those that differ from this sum, with more for what is gone. None if that saves nothing.

        `names` are the sources', and `stored` has the keys of the shards whose counts are still there.
        """
        numbers = {name: number for number, name in enumerate(names)}
        summed = {(numbers[held.source], held.key): held.indexes for held in self.held if held.source in numbers}
        planned = {(shard.source, shard.stored[0]) for shard in shards if shard.stored}
        gone = [Shard(source, [], (key, [])) for source, key in summed if (source, key) not in planned]
        changed = list[Shard]()
        same = list[Shard]()
        kept = 0
        taken_away = 0
        for shard in [*shards, *gone]:
            key, wanted = shard.stored or ("", [])
            before = summed.get((shard.source, key), [])
            if before and key not in stored:
                return None
            kept += self._bytes(key, {*before} & {*wanted})
            taken_away += self._bytes(key, {*before} - {*wanted})
            (same if before and {*before} == {*wanted} else changed).append(shard._replace(summed=before))
        return (changed or same[:1]) if kept > taken_away else None  # a job needs a shard

    def _bytes(self, key: str, indexes: Collection[int]) -> int:
        return sum(end - start for _, start, end in (self.pieces[key][index] for index in indexes))
