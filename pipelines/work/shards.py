"""Counted shards in the work folder, for later runs to reuse.

A shard is some count files and a record, written last, that lists them with the shard's pieces and
statistics. Its key is a digest of the pieces' ids, so it is found again only by the same text and settings.
"""

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import NamedTuple

from bpe.splitting import unicode
from bpe.splitting.rules import SplitRules
from pipelines.corpus.plan import Ranges
from pipelines.corpus.reading import Statistics
from pipelines.corpus.source import Listing, Piece
from pipelines.work.count_files import CountFile, fetch_blocks
from pipelines.work.files import DamagedWork, read_record, write_record
from pipelines.work.folder import WorkFolder
from pipelines.work.keys import PieceId, piece_ids


class StoredShard(NamedTuple):
    pieces: list[PieceId]
    by_piece: bool  # whether the files tell the pieces apart
    statistics: list[Statistics]  # for each piece, or one for all
    files: list[CountFile]


class ShardStore:
    def __init__(self, work: WorkFolder) -> None:
        self._work = work

    def save(self, key: str, shard: StoredShard) -> None:
        statistics = [{name: value for name, value in asdict(s).items() if value} for s in shard.statistics]
        content = {"pieces": shard.pieces, "by_piece": shard.by_piece, "statistics": statistics, "runs": shard.files}
        write_record(self._work.shard_record(key), content | {"unicode_version": unicode.VERSION})

    def _read(self, key: str) -> StoredShard | None:
        if (content := read_record(self._work.shard_record(key))) is None:
            return None
        statistics = [Statistics(**fields) for fields in content["statistics"]]
        pieces = [(file, start, end) for file, start, end in content["pieces"]]
        return StoredShard(pieces, content["by_piece"], statistics, [CountFile(*file) for file in content["runs"]])

    def load(self, key: str) -> StoredShard | None:
        """The shard, if it is there and every byte of it is sound."""
        shard = self._read(key)
        try:
            for file in shard.files if shard else ():
                fetch_blocks(self._work.root, file)
        except DamagedWork:
            self._work.shard_record(key).remove()
            return None
        return shard

    def counted_ranges(self, rules: SplitRules) -> Callable[[Listing], list[Ranges]]:
        """A way to look up, for each file of a listing, the ranges whose counts were kept piece by piece."""
        keys = list(self._work.shard_files())
        places: dict[str, Ranges] = defaultdict(dict)
        with ThreadPoolExecutor(16) as pool:
            for key, shard in zip(keys, pool.map(self._read, keys), strict=True):
                for index, (file_id, start, end) in enumerate(shard.pieces if shard and shard.by_piece else ()):
                    places[file_id][start, end] = key, index

        def look_up(listing: Listing) -> list[Ranges]:
            ids = piece_ids(listing.source, rules, (Piece(file, 0, file.size) for file in listing.files))
            return [places.get(file_id, {}) for file_id, _, _ in ids]

        return look_up
