"""The first steps of a `tokenize` job that arranges its documents: encode and store them, and gather what is stored."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from zlib_ng import zlib_ng

from bpe.splitting.rules import SplitRules
from bpe.words.texts import Array, Texts
from pipelines.corpus import sampling
from pipelines.corpus.plan import Shard
from pipelines.corpus.read_context import Statistics
from pipelines.corpus.source import Source
from pipelines.output import field_columns
from pipelines.output.id_folder import IdFolder
from pipelines.steps.batches import Batch, text_size
from pipelines.steps.chain import Run, Step
from pipelines.steps.encode import Encoding, ShardEncoder, Work
from pipelines.steps.publish_ids import ReadingSummary, in_order
from pipelines.steps.tickets import Ticket
from pipelines.work import keys
from pipelines.work.encoded import EncodedPiece, EncodedRecord, EncodedStore, Segment, record_key
from pipelines.work.sorted_runs import (
    ROW,
    Documents,
    Placement,
    RunFile,
    RunWriter,
    SortedRun,
    segment_start,
    shortened,
)


def _piece_keys(source: Source, rules: SplitRules, shard: Shard) -> list[str]:
    return [keys.digest_of(source.name, piece) for piece in keys.piece_ids(source, rules, shard.pieces)]


def with_stored_work(
    shards: Sequence[Shard], sources: Sequence[Source], rules: SplitRules, store: EncodedStore
) -> list[Shard]:
    """Return the shards, each with the keys of the records that have some of its pieces."""
    holders = store.records_by_piece()

    def records_of(shard: Shard) -> list[str]:
        pieces = _piece_keys(sources[shard.source], rules, shard)
        return sorted({key for piece in pieces for key in holders.get(piece, ())})

    return [shard._replace(encoded_in=records_of(shard)) for shard in shards] if holders else list(shards)


class _HeldPiece(NamedTuple):
    """An encoded piece, and the files that hold its documents among others."""

    piece: EncodedPiece
    files: list[RunFile]
    segments: int  # how many segments those files have


class StoredShard(NamedTuple):
    """A shard whose documents are all stored."""

    ticket: Ticket
    source: int
    pieces: list[_HeldPiece]
    work: Work

    @property
    def number(self) -> int:
        return self.ticket.number


@dataclass(frozen=True)
class StoreShards(Step[Ticket, StoredShard]):
    """Encodes and stores those pieces of each shard that no earlier run has stored."""

    encoding: Encoding
    store: EncodedStore
    output: IdFolder

    label = "Encode"

    def __call__(self, messages: Iterable[Ticket], run: Run) -> Iterator[StoredShard]:
        for ticket in messages:
            self.output.announce()
            yield self._stored(ticket, run)
        run.progress.flush()

    def _stored(self, ticket: Ticket, run: Run) -> StoredShard:
        shard = ticket.shard(run.work)
        source = self.encoding.sources[shard.source]
        wanted = _piece_keys(source, self.encoding.encoder.get().rules, shard)
        held: dict[str, _HeldPiece] = {}

        def take_from(record: EncodedRecord | None) -> None:
            if record:
                segments = sum(len(piece.segments) for piece in record.pieces)
                held.update({piece.key: _HeldPiece(piece, record.files, segments) for piece in record.pieces})

        for key in shard.encoded_in:
            if not held.keys() >= set(wanted):
                take_from(self.store.load(key))
        missing = {key: piece for key, piece in zip(wanted, shard.pieces, strict=True) if key not in held}
        rest = Shard(shard.source, list(missing.values()))
        run.progress.advance("encode", text_size(shard) - text_size(rest))
        work = Work()
        if missing:
            encoder = ShardEncoder(self.encoding, rest, run, joins_files=False)
            take_from(self._encode(encoder, source, list(missing)))
            work = encoder.work()
        return StoredShard(ticket, shard.source, [held[key] for key in wanted], work)

    def _encode(self, encoder: ShardEncoder, source: Source, piece_keys: list[str]) -> EncodedRecord:
        key = record_key(piece_keys)
        collector = _Collector(source, self.store.writer(key))
        encoder.encode(collector.add)
        files = collector.writer.finish()
        pieces = [
            EncodedPiece(
                piece_key,
                encoder.readings[index].statistics,
                encoder.flaws[index],
                [sorted(kinds) for kinds in collector.field_kinds[index]],
                list(collector.segments[index].values()),
            )
            for index, piece_key in enumerate(piece_keys)
        ]
        record = EncodedRecord(pieces, files)
        self.store.save(key, record)
        return record


class _Collector:
    """Turns a shard's encoded batches, in their order, into stored documents whose keys are hashes of their ids."""

    def __init__(self, source: Source, writer: RunWriter) -> None:
        self._source = source
        self.writer = writer
        self.segments: dict[int, dict[str, Segment]] = defaultdict(dict)  # by the index of the piece, and the group
        self.field_kinds: dict[int, list[set[str]]] = defaultdict(lambda: [set() for _ in source.settings.keep_fields])
        self._segment_count = 0
        # Of a text file that is one document in several batches:
        self._begun_ids: list[Array] = []
        self._begun_text = b""
        self._begun_bytes = 0
        self._begun_checksum = 0

    def add(self, batch: Batch, ids: Texts) -> None:
        if batch.opens and batch.closes:
            self._add_whole(batch, ids, _text_hashes(batch.documents), batch.documents.lengths)
            return
        self._begun_ids.append(ids.joined())
        self._begun_text += batch.documents.joined()[: sampling.HASHED_BYTES - len(self._begun_text)].tobytes()
        self._begun_bytes += batch.documents.size
        self._begun_checksum = zlib_ng.crc32(batch.documents.joined().data, self._begun_checksum)
        if batch.closes:
            whole = np.concatenate(self._begun_ids)
            text_hashes = sampling.hashes_of_beginnings(Texts.of([self._begun_text]))
            if self._begun_bytes > sampling.HASHED_BYTES:
                text_hashes ^= np.uint64(self._begun_checksum)
            text_bytes = np.array([self._begun_bytes])
            self._begun_ids = []
            self._begun_text = b""
            self._begun_bytes = 0
            self._begun_checksum = 0
            self._add_whole(batch, Texts(whole, np.array([0, len(whole)])), text_hashes, text_bytes)

    def _add_whole(self, batch: Batch, ids: Texts, text_hashes: Array, text_bytes: Array) -> None:
        segment = self._grow_segment(batch, ids.size)
        id_bytes = shortened(ids)
        rows = np.zeros(len(ids), ROW)
        rows["key"] = sampling.hashes_of(id_bytes) ^ _name_hash(self._source.group_source_name(batch.group))
        rows["position"] = segment_start(segment.number) + segment.tokens + ids.offsets[:-1] - ids.offsets[0]
        rows["text_hash"] = text_hashes
        rows["stream"] = segment.number
        rows["text_bytes"] = text_bytes
        rows["tokens"] = ids.lengths
        rows["id_bytes"] = id_bytes.lengths
        fields = np.empty(0, np.uint8)
        if batch.fields is not None:
            # Copies of a text then sort by their fields, and not by where in the corpus they lie.
            rows["identity"] = sampling.hashes_of(batch.fields)
            rows["field_bytes"] = batch.fields.lengths
            fields = batch.fields.joined()
            known = self.field_kinds[batch.piece]
            for kinds, more in zip(known, field_columns.kinds_of(batch.fields, len(known)), strict=True):
                kinds.update(more)
        self.writer.add(Documents.of(rows, id_bytes.joined(), fields).where(rows["tokens"] > 0))

    def _grow_segment(self, batch: Batch, tokens: int) -> Segment:
        """Add tokens to the batch's segment, and return the segment as it was before."""
        segments = self.segments[batch.piece]
        if batch.group not in segments:
            segments[batch.group] = Segment(self._segment_count, batch.group, 0)
            self._segment_count += 1
        before = segments[batch.group]
        segments[batch.group] = before._replace(tokens=before.tokens + tokens)
        return before


def _text_hashes(documents: Texts) -> Array:
    """Return a hash of each document's text.

    A long document's hash combines a hash of its beginning with a CRC of all of it. `_Collector.add` computes the same
    value for a document that arrives in several batches.
    """
    hashes = sampling.hashes_of_beginnings(documents)
    for index in np.flatnonzero(documents.lengths > sampling.HASHED_BYTES):
        hashes[index] ^= np.uint64(zlib_ng.crc32(documents.slice(index, index + 1).joined().data))
    return hashes


@functools.lru_cache(maxsize=4096)
def _name_hash(name: str) -> np.uint64:
    """Hash the name of a stream. It is part of each key, so that equal keys are copies within one stream."""
    return np.uint64(int(keys.digest_of(name)[:16], 16))


class Stream(NamedTuple):
    """A source, or one group of a source. The corpus's order is that of its streams."""

    name: str
    source: str
    text_bytes: int
    start: int  # the number of tokens in the streams before it
    tokens: int


class EncodedCorpus(NamedTuple):
    """What is known of a corpus once all of it is encoded."""

    streams: list[Stream]
    tickets: list[Ticket]
    pieces_key: str  # a hash of the pieces in order, which changes whenever a piece's number does
    shard_tokens: list[int]
    field_kinds: list[set[str]]
    reading: ReadingSummary


class SortedCorpus(NamedTuple):
    """A corpus on its way to the parts. Each step that makes one gives the documents new keys, and sorts by them."""

    encoded: EncodedCorpus
    training: list[SortedRun]
    validation: list[SortedRun]
    training_tokens: Sequence[int] = ()  # for each stream, the tokens that are not set aside for validation
    asked_tokens: Mapping[str, int] | None = None  # for each stream, if the streams were mixed


@dataclass(frozen=True)
class GatherStored(Step[StoredShard, SortedCorpus]):
    """Finds each stored segment's place in the corpus."""

    sources: Sequence[Source]
    shards: int
    max_bad_share: float

    label = "Gather"
    shuffled = True

    def __call__(self, messages: Iterable[StoredShard], run: Run) -> Iterator[SortedCorpus]:
        shards = in_order(messages, self.shards)
        pieces = [(shard.source, held) for shard in shards for held in shard.pieces]
        by_source = {source.name: Statistics() for source in self.sources}
        flaws = Counter[str]()
        field_kinds: list[set[str]] = [set() for _ in self.sources[0].settings.keep_fields]
        for source, (piece, _, _) in pieces:
            by_source[self.sources[source].name].add(piece.statistics)
            flaws.update(piece.flaws)
            for kinds, more in zip(field_kinds, piece.field_kinds, strict=True):
                kinds.update(more)
        reading = ReadingSummary(by_source, flaws, [shard.work for shard in shards])
        reading.check(self.max_bad_share)

        streams, runs = self._place(pieces, by_source)
        shard_tokens = [
            sum(segment.tokens for held in shard.pieces for segment in held.piece.segments) for shard in shards
        ]
        tickets = [shard.ticket for shard in shards]
        pieces_key = record_key([held.piece.key for _, held in pieces])
        encoded = EncodedCorpus(streams, tickets, pieces_key, shard_tokens, field_kinds, reading)
        yield SortedCorpus(encoded, training=runs, validation=[])

    def _place(
        self, pieces: Sequence[tuple[int, _HeldPiece]], by_source: Mapping[str, Statistics]
    ) -> tuple[list[Stream], list[SortedRun]]:
        """Return the streams, and each stored file as a run that knows where its segments are."""
        members: dict[tuple[int, str], list[tuple[int, Segment, _HeldPiece]]] = defaultdict(list)
        for number, (source, held) in enumerate(pieces):
            for segment in held.piece.segments:
                if segment.tokens:
                    members[source, segment.group].append((number, segment, held))

        by_group = {source: statistics.by_group(source) for source, statistics in by_source.items()}
        streams: list[Stream] = []
        places: dict[str, dict[int, tuple[int, int, int]]] = defaultdict(dict)  # by record, and by segment
        records: dict[str, _HeldPiece] = {}
        position = 0
        for source, group in sorted(members):
            start = position
            for number, segment, held in members[source, group]:
                record = held.files[0].location.name
                records[record] = held
                places[record][segment.number] = (len(streams), number, position)
                position += segment.tokens
            owner = self.sources[source]
            name = owner.group_source_name(group)
            text_bytes = by_group[owner.name][name].text_bytes
            streams.append(Stream(name, owner.name, text_bytes, start, position - start))

        runs = []
        for record, held in records.items():
            placement = Placement.of(places[record], held.segments)
            runs += [[file._replace(placement=placement)] for file in held.files]
        return streams, runs
