"""Read the shard counts that release 1.0 left in a work folder.

They differ from today's in two ways. Each block of a count file is an Arrow record batch. And release 1.0 misread
some kinds of file (see `misread`), so the pieces that it counted are "unvetted" until a run has looked at their files.
"""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pyarrow as pa

from bpe.types import Json
from bpe.words.table import WordTable
from bpe.words.texts import Texts, from_arrow
from pipelines.compat.misread import any_was_misread
from pipelines.corpus.plan import Shard
from pipelines.corpus.read_context import Statistics
from pipelines.corpus.source import Source

_ARROW_SCHEMA = pa.schema({"word": pa.large_binary(), "count": pa.int64(), "piece": pa.int32()})


def read_arrow_blocks(blocks: Iterable[memoryview], pieces: list[int] | None) -> WordTable:
    """Decode the blocks of an `.arrow` count file. If `pieces` is given, keep only the rows counted from them."""
    return WordTable.joined([_read_arrow_block(block, pieces) for block in blocks if block])


def _read_arrow_block(block: memoryview, wanted: list[int] | None) -> WordTable:
    words, counts, pieces = pa.ipc.read_record_batch(pa.py_buffer(block), _ARROW_SCHEMA).columns
    table = WordTable(Texts.from_arrow(words), from_arrow(counts, np.int64))
    if wanted is None:
        return table
    return table.take(np.flatnonzero(np.isin(from_arrow(pieces, np.int32), wanted)))


def unvetted_pieces(record: Json) -> Collection[int]:
    """Return the indexes of a shard record's unvetted pieces. Only release 1.0 wrote records without that list."""
    return record.get("unvetted", range(len(record["pieces"])))


def vet(source: Source, shard: Shard, unvetted: Collection[int], statistics: Sequence[Statistics]) -> set[int] | None:
    """Look at the files of the unvetted pieces that `shard` wants from a stored shard.

    Return the indexes of the pieces that are still unvetted, or None if release 1.0 misread one of the files.
    """
    wanted = shard.stored[1] if shard.stored else range(len(shard.pieces))
    remaining = set(unvetted)
    files = [piece.file for index, piece in zip(wanted, shard.pieces, strict=True) if index in remaining]
    if any_was_misread(source, files, any(piece.bad_records for piece in statistics)):
        return None
    return remaining.difference(wanted)
