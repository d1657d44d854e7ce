"""Divide a corpus into shards of about equal work: big files are cut, and small ones grouped."""

import bisect
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from bpe.splitting.rules import SplitRules
from bpe.splitting.splitter import Splitter
from pipelines.corpus.formats import columnar
from pipelines.corpus.opening import open_file
from pipelines.corpus.reading import Reading
from pipelines.corpus.source import InputFile, Listing, Piece, Source

SMALLEST_SHARD = 4 * 10**6
LARGEST_SHARD = 256 * 10**6
_FILE_COST = 4096  # opening a file costs about as much as counting this many bytes
_FAR_FILE_COST = 2**17  # and this many more over a network, with many requests under way
_PACKED = re.compile(r"\.(gz|zst|zstd|bz2|xz|lz4|parquet|zip|tgz)$", re.I)

Ranges = dict[tuple[int, int], tuple[str, int]]  # of a file, whose counts are stored: their key, and an index there


class Shard(NamedTuple):
    source: int
    pieces: list[Piece]
    # If stored counts cover the pieces, perhaps among others: their key, and each piece's index there.
    stored: tuple[str, list[int]] | None = None
    summed: Sequence[int] = ()  # the indexes there whose counts are in a stored sum already


def _cost(piece: Piece) -> int:
    return max(piece.size, 0) * (3 if _PACKED.search(piece.file.path) else 1) + _FILE_COST


def shard_cost(shard: Shard) -> int:
    return sum(map(_cost, shard.pieces))


def choose_shard_size(listings: Sequence[Listing], workers: int) -> int:
    """Enough shards to keep the workers evenly busy, and no more: each repeats the common words."""
    total = sum(_cost(Piece(file, 0, file.size)) for listing in listings for file in listing.files)
    total += sum(_FAR_FILE_COST * len(files) for source, files in listings if source.is_far)
    each = 1 if any(source.settings.group_by for source, _ in listings) else 8  # a shard writes a file for each group
    return min(max(total // (each * workers), SMALLEST_SHARD), LARGEST_SHARD)


def plan_shards(
    listings: Sequence[Listing],
    rules: SplitRules,
    shard_size: int,
    stored: Callable[[Listing], list[Ranges]] | None = None,
) -> list[Shard]:
    """Divide the listed files into shards. What `stored` says is counted already is not planned anew."""
    shards = []
    for number, (source, files) in enumerate(listings):
        wholes = [Piece(file, 0, file.size) for file in files]
        known = stored(listings[number]) if stored else [{}] * len(files)
        reused: dict[str, list[tuple[Piece, int]]] = defaultdict(list)
        fresh = []
        for pieces, ranges in zip(_cut_files(source, wholes, known, rules, shard_size), known, strict=True):
            for piece in pieces:
                if place := ranges.get((piece.start, piece.end)):
                    reused[place[0]].append((piece, place[1]))
                else:
                    fresh.append(piece)
        shards += [Shard(number, [p for p, _ in held], (key, [i for _, i in held])) for key, held in reused.items()]
        shards += [Shard(number, pieces) for pieces in _group(fresh, shard_size, _FAR_FILE_COST * source.is_far)]
    return sorted(shards, key=lambda shard: 0 if shard.stored else -shard_cost(shard))  # the small ones fill the gaps


def plan_in_order(listings: Sequence[Listing], rules: SplitRules, shard_size: int) -> list[Shard]:
    """Shards that follow each other as the corpus runs, and cut no document."""
    shards = []
    for number, (source, files) in enumerate(listings):
        wholes = [Piece(file, 0, file.size) for file in files]
        cut = _cut_files(source, wholes, [{}] * len(files), rules, shard_size, cuts_documents=False)
        pieces = list(itertools.chain.from_iterable(cut))
        shards += [Shard(number, group) for group in _group(pieces, shard_size, _FAR_FILE_COST * source.is_far)]
    return shards


def _cut_files(
    source: Source,
    wholes: list[Piece],
    known: list[Ranges],
    rules: SplitRules,
    shard_size: int,
    cuts_documents: bool = True,
) -> Iterator[list[Piece]]:
    """Each file's pieces. Only the big files are opened, to see whether they can be cut."""
    tilings = [_tiling(whole.file, ranges) if ranges else None for whole, ranges in zip(wholes, known, strict=True)]
    big = [w.file for w, tiling in zip(wholes, tilings, strict=True) if not tiling and w.size > shard_size]
    splitter = Splitter(rules) if big else None
    with ThreadPoolExecutor(16) as pool:
        cuts = dict(
            zip(big, pool.map(lambda file: _cut(source, file, splitter, shard_size, cuts_documents), big), strict=True)
        )
    return (tiling or cuts.get(whole.file) or [whole] for whole, tiling in zip(wholes, tilings, strict=True))


def _tiling(file: InputFile, ranges: Iterable[tuple[int, int]]) -> list[Piece] | None:
    """Pieces from among these ranges that make up the whole file, if there are such."""
    ways: dict[int, list[Piece]] = {0: []}
    for start, end in sorted(ranges):
        if start in ways:
            ways[end] = [*ways[start], Piece(file, start, end)]
    return ways.get(file.size)


def _cut(
    source: Source, file: InputFile, splitter: Splitter | None, shard_size: int, cuts_documents: bool
) -> list[Piece] | None:
    reading = Reading.of(source, file)
    if not splitter or not reading.location.serves_ranges(file.size):
        return None
    parts = -(-file.size // shard_size)
    cuts = [file.size * part // parts for part in range(1, parts)]
    with open_file(file, reading) as opened:
        if opened.kind.format == "parquet" and not opened.compression:
            with columnar.explained(reading, "Parquet"):
                starts = sorted(columnar.row_group_starts(columnar.open_parquet(opened.stored)))[1:]
            cuts = [starts[min(bisect.bisect_left(starts, cut), len(starts) - 1)] for cut in cuts if starts]
        elif opened.can_cut_anywhere(splitter) and (cuts_documents or not opened.is_one_document):
            cuts = [cut for cut in cuts if cut > opened.kind.mark]
        else:
            return None
    return [Piece(file, start, end) for start, end in itertools.pairwise(sorted({0, *cuts, file.size}))]


def _group(pieces: list[Piece], shard_size: int, extra: int) -> Iterator[list[Piece]]:
    """A piece joins the shard before it if that leaves the shard nearer to the size wanted."""
    group: list[Piece] = []
    size = 0
    for piece in pieces:
        cost = _cost(piece) + extra
        if group and size + cost // 2 > shard_size:
            yield group
            group = []
            size = 0
        group.append(piece)
        size += cost
    if group:
        yield group
