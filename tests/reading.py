"""Files in each format, and the documents that are read from them."""

import bz2
import csv
import gzip
import io
import lzma

import pyarrow as pa
import pyarrow.parquet as pq

from bpe.splitting.rules import SplitRules
from bpe.splitting.splitter import Splitter
from bpe.storage import Location
from pipelines.corpus.documents import read_piece
from pipelines.corpus.listing import Selection, list_source
from pipelines.corpus.plan import plan_shards
from pipelines.corpus.read_context import Reading
from pipelines.corpus.source import ReadSettings
from tests.support import jsonl

DOCUMENTS = ['Grüße, "Welt";\tzwei\r\nZeilen\n', "Привет, мир", " 世界 🙂 ", "a,b;c", "x" * 200_000]


def listing_of(*paths, selection=Selection(), **settings):  # noqa: B008
    return list_source("test", list(map(Location.of, paths)), ReadSettings(**settings), selection)


def batches(*paths, shard_size=10**9, rules=SplitRules.of("o200k"), statistics=None, **settings):  # noqa: B008
    listing, splitter = listing_of(*paths, **settings), Splitter(rules)
    for piece in sorted(piece for shard in plan_shards([listing], rules, shard_size) for piece in shard.pieces):
        reading = Reading.of(listing.source, piece.file)
        yield from read_piece(piece, reading, splitter, lambda _: None)
        if statistics is not None:
            statistics.add(reading.statistics)


def read(path, shard_size=10**9, rules=SplitRules.of("o200k"), statistics=None, **settings):  # noqa: B008
    paths = path if isinstance(path, list) else [path]
    found = batches(*paths, shard_size=shard_size, rules=rules, statistics=statistics, **settings)
    return [document.decode() for batch in found for document in batch if document]


def table(rows, **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows(rows)
    return file.getvalue()


def parquet(columns, **options):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file, **options)
    return file.getvalue()


def arrow(columns, new=pa.ipc.new_stream):
    file, content = io.BytesIO(), pa.table(columns)
    with new(file, content.schema) as writer:
        writer.write_table(content, 2)
    return file.getvalue()


COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
}
LINES = jsonl(DOCUMENTS)
RECORDS = [{"id": n, "text": document} for n, document in enumerate(DOCUMENTS)]
ROWS = [("id", "text"), *enumerate(DOCUMENTS)]
