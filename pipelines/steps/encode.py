"""Encode a shard's documents in order, for `tokenize`. Unless the job arranges them, they become one part."""

import contextlib
import functools
import itertools
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bpe.model.text_encoder import BosAndEos, TextEncoder, TextEncoders
from bpe.model.vocabulary import Vocabulary
from bpe.splitting.splitter import Splitter
from bpe.types import Json
from bpe.words.texts import Array, Texts
from pipelines.corpus.documents import read_piece
from pipelines.corpus.groups import group_of
from pipelines.corpus.kept_fields import fields_of
from pipelines.corpus.plan import Shard
from pipelines.corpus.read_context import MAX_WORD, Reading, Statistics
from pipelines.corpus.source import InputFile, Source
from pipelines.output.id_files import WRITERS, PartSettings
from pipelines.output.id_folder import IdFolder
from pipelines.steps.batches import (
    Batch,
    SharedStream,
    chain_pieces,
    check_word_lengths,
    join_small,
    text_size,
    threads_for,
)
from pipelines.steps.chain import Run, Step
from pipelines.steps.tickets import Ticket
from pipelines.work import keys
from pipelines.work.pickling import Packed

_WORTH_A_THREAD = 8 * 10**6  # the fewest bytes of a shard for each thread that encodes it
_BATCH = 2**21  # bytes of text; the ids of a batch of this size stay in the processor's cache
_MAX_GROWTH = {"nfc": 3, "nfkc": 11}  # the factor by which Unicode normalization can lengthen UTF-8
_PROBE_BYTES = 2**14  # how much text is searched for a break between words, at each place that is probed


# What is counted while encoding, under its name in the summary.
DROPPED_BYTES = "dropped_bytes"  # bytes that have no token
WITH_BOS = "already_has_bos"  # documents whose own text begins with the BOS
WITH_EOS = "already_has_eos"
FLAWS = (DROPPED_BYTES, WITH_BOS, WITH_EOS)


class Work(NamedTuple):
    """What this run read of a shard. It is empty if an earlier run had encoded all of it."""

    files: Sequence[InputFile] = ()
    source: int = 0
    bytes_read: int = 0


class Encoded(NamedTuple):
    """A shard that was written as a part."""

    number: int
    source: str
    statistics: Statistics
    tokens: int
    flaws: dict[str, int]
    files: list[tuple[str, str]]  # each one's name in the stage, and its checksum
    inputs: list[str]  # the URLs of the files that its documents came from
    work: Work


class SharedEncoder:
    """An encoder that each process builds when it first needs it, and that the process's threads share."""

    def __init__(self, vocabulary: Vocabulary, allow_special: bool) -> None:
        self._vocabulary = Packed(vocabulary)
        self._allow_special = allow_special
        self._encoder: TextEncoder | None = None
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return {"_vocabulary": self._vocabulary, "_allow_special": self._allow_special}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._encoder = None
        self._lock = threading.Lock()

    def get(self) -> TextEncoder:
        with self._lock:
            if self._encoder is None:
                self._encoder = TextEncoders(self._vocabulary.value).allowing(self._allow_special)
            return self._encoder


class Encoding(NamedTuple):
    """How a job encodes its shards."""

    sources: Sequence[Source]
    encoder: SharedEncoder
    bos_and_eos: BosAndEos
    bos_text: bytes  # how the BOS is spelled in text that is already formatted; empty if there is no BOS
    eos_text: bytes
    fair_share: int  # one worker's share of the corpus, in bytes; see `threads_for`


@dataclass(frozen=True)
class EncodeShards(Step[Ticket, Encoded]):
    """Writes each shard as a part, unless an earlier run has. A shard holds whole documents, in the corpus's order."""

    encoding: Encoding
    to: str
    tokenizer: str  # its URL
    output: IdFolder
    key: str  # a hash of the tokenizer and of every setting that affects the ids

    label = "Encode"

    def __call__(self, messages: Iterable[Ticket], run: Run) -> Iterator[Encoded]:
        for ticket in messages:
            yield self._encoded(ticket.number, ticket.shard(run.work), run)
        run.progress.flush()

    def _encoded(self, number: int, shard: Shard, run: Run) -> Encoded:
        source = self.encoding.sources[shard.source]
        rules = self.encoding.encoder.get().rules
        key = keys.digest_of(self.key, source.name, *keys.piece_ids(source, rules, shard.pieces))
        work = Work()
        if record := self.output.kept(key):
            run.progress.advance("encode", text_size(shard))
        else:
            encoder = ShardEncoder(self.encoding, shard, run, joins_files=True)
            record = self._write(encoder, source, key)
            work = encoder.work()
        empty = set(record.get("empty_pieces", ()))
        inputs = [str(source.locate(piece.file)) for index, piece in enumerate(shard.pieces) if index not in empty]
        return Encoded(
            number,
            source.name,
            Statistics.from_json(record["statistics"]),
            record["tokens"],
            {name: record.get(name, 0) for name in FLAWS},
            record["files"],
            list(dict.fromkeys(inputs)),
            work,
        )

    def _write(self, encoder: "ShardEncoder", source: Source, key: str) -> Json:
        """Write a part to the output's stage, and return its record."""
        attempt = self.output.new_attempt(key)
        settings = PartSettings(self.encoding.bos_and_eos.dtype, source.name, self.tokenizer)
        readings = encoder.readings
        with self.output.scratch(attempt) as folder:
            with contextlib.closing(WRITERS[self.to](folder, settings)) as writer:
                encoder.encode(lambda batch, ids: writer.add(ids, batch.closes, readings[batch.piece].location))
                writer.finish()
            flaws = sum(encoder.flaws, Counter[str]())
            statistics = Statistics.sum(reading.statistics for reading in readings)
            record = {"statistics": statistics.to_json(), "tokens": writer.tokens, DROPPED_BYTES: 0, **flaws}
            if empty := [index for index, reading in enumerate(readings) if not reading.statistics.documents]:
                record["empty_pieces"] = empty
            files = [folder / name for name in writer.names] if writer.documents else []
            return self.output.keep(key, attempt, files, record)


class ShardEncoder:
    """Encodes one shard. Threads take its batches in turn, and hand over their ids in the same order.

    If it `joins_files`, a batch may have the documents of several small files, which saves time.
    """

    def __init__(self, encoding: Encoding, shard: Shard, run: Run, *, joins_files: bool) -> None:
        self._encoding = encoding
        self._source = encoding.sources[shard.source]
        self._shard = shard
        self._encoder = encoding.encoder.get()
        self._run = run
        self._joins_files = joins_files
        self.readings = [Reading.of(self._source, piece.file) for piece in shard.pieces]
        self.flaws = [Counter[str]() for _ in shard.pieces]
        self._batches_written = 0
        self._has_failed = False
        self._changed = threading.Condition()

    def encode(self, write: Callable[[Batch, Texts], None]) -> None:
        """Encode the shard, and call `write` with each batch and its ids."""
        advance = functools.partial(self._run.progress.advance, "encode")
        in_order = read_in_order(
            self._source, self._shard, self.readings, self._encoder.splitter, advance, joins_files=self._joins_files
        )
        batches = SharedStream(enumerate(in_order))

        def encode_batches(is_helper: bool) -> None:
            try:
                for number, batch in batches:
                    self._encode(number, batch, write)
            except BaseException:
                with self._changed:
                    self._has_failed = True
                    self._changed.notify_all()
                raise

        threads = threads_for(self._shard, self._run, self._encoding.fair_share, _WORTH_A_THREAD)
        batches.consume(encode_batches, threads, self._run)

    def work(self) -> Work:
        files = [piece.file for piece in self._shard.pieces]
        return Work(files, self._shard.source, sum(reading.bytes_read for reading in self.readings))

    def _encode(self, number: int, batch: Batch, write: Callable[[Batch, Texts], None]) -> None:
        refuse_long_words(batch.documents, self._encoder.splitter, self.readings[batch.piece].location)
        bos_and_eos = self._encoding.bos_and_eos._replace(opens=batch.opens, closes=batch.closes)
        ids, dropped = self._encoder.encode_leniently(batch.documents, bos_and_eos)
        flaws = Counter({DROPPED_BYTES: dropped})
        if batch.opens and self._encoding.bos_text:
            flaws[WITH_BOS] = _count_beginning_with(batch.documents, self._encoding.bos_text)
        if batch.closes and self._encoding.eos_text:
            flaws[WITH_EOS] = _count_ending_with(batch.documents, self._encoding.eos_text)
        with self._changed:
            self._changed.wait_for(lambda: self._batches_written == number or self._has_failed)
            if not self._has_failed:
                write(batch, ids)
                self.flaws[batch.piece] += flaws
            self._batches_written += 1
            self._changed.notify_all()


def _count_beginning_with(documents: Texts, text: bytes) -> int:
    return _count_matches(documents.data, documents.offsets[:-1][documents.lengths >= len(text)], text)


def _count_ending_with(documents: Texts, text: bytes) -> int:
    """Count the documents that end with this text, or with it and a line end, as a line of a file does."""
    count = 0
    for ending in (text, text + b"\n", text + b"\r\n"):
        ends = documents.offsets[1:][documents.lengths >= len(ending)]
        count += _count_matches(documents.data, ends - len(ending), ending)
    return count


def _count_matches(data: Array, places: Array, text: bytes) -> int:
    """Return at how many of these places the data has this text."""
    for offset, byte in enumerate(text):
        places = places[data[places + offset] == byte]
        if not len(places):
            break
    return len(places)


def read_in_order(
    source: Source,
    shard: Shard,
    readings: Sequence[Reading],
    splitter: Splitter,
    advance: Callable[[int], None],
    *,
    joins_files: bool = True,
) -> Iterator[Batch]:
    """Yield a shard's documents in batches that say where documents begin and end. Empty documents are left out.

    `readings` has the context of each piece, and `advance` is called with each number of stored bytes that were read.
    """

    def batches_of(index: int) -> Iterator[Batch]:
        # A plain-text file is one document in several batches, and only the first adds to the number of documents.
        reading = readings[index]
        documents_before = 0
        for documents in read_piece(shard.pieces[index], reading, splitter, advance):
            group = group_of(documents)
            opens = reading.statistics.documents > documents_before
            if not documents.lengths.all():
                documents = documents.take(np.flatnonzero(documents.lengths))
            for start, stop in itertools.pairwise(_batch_bounds(documents)):
                part = documents.slice(start, stop)
                yield Batch(part, index, opens, group=group, fields=fields_of(part))
            if len(documents):
                documents_before = reading.statistics.documents

    batches = _with_ends_marked(chain_pieces(source, shard, [batches_of(index) for index in range(len(readings))]))
    if not joins_files:
        return batches
    return join_small(batches, lambda batch: batch.opens and batch.closes and not batch.group)


def _batch_bounds(documents: Texts) -> list[int]:
    """Return the indexes that divide documents into batches of about `_BATCH` bytes, from 0 to their number."""
    places = documents.offsets.searchsorted(range(documents.offsets[0], documents.offsets[-1], _BATCH))
    return sorted({*places.tolist(), len(documents)})


def _with_ends_marked(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Set each batch's `closes`. Only the next batch tells whether a batch ends its last document."""
    previous = None
    for batch in batches:
        if previous is not None:
            yield previous._replace(closes=batch.opens)
        previous = batch
    if previous is not None:
        yield previous


def refuse_long_words(documents: Texts, splitter: Splitter, where: object) -> None:
    """Refuse a word above the limit before it is encoded, which would take some 40 bytes for each of its own.

    A batch is split an extra time only if two quick tests cannot rule out such a word.
    """
    safe_length = MAX_WORD // _MAX_GROWTH.get(splitter.rules.normalize, 1)
    if documents.lengths.max(initial=0) < safe_length or _has_frequent_breaks(documents, splitter, safe_length):
        return
    check_word_lengths(splitter.split(documents).words, splitter, where)


def _has_frequent_breaks(documents: Texts, splitter: Splitter, length: int) -> bool:
    """Return True if probing a few places proves that every stretch of `length` bytes has a break between words."""
    data = documents.joined()
    stride = length // 3
    for start in range(0, len(data) - stride, stride):
        probe = data[start : start + min(stride, _PROBE_BYTES)].tobytes()
        if splitter.find_break(probe, splitter.margin, len(probe) - splitter.margin) is None:
            return False
    return True
