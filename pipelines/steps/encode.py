"""The encoding step of `tokenize`, which turns a shard's documents into one part of the output."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bpe.model.text_encoder import BosAndEos, TextEncoder, TextEncoders
from bpe.model.vocabulary import Vocabulary
from bpe.splitting.splitter import Splitter
from bpe.words.texts import Texts
from pipelines.corpus.documents import read_piece
from pipelines.corpus.groups import group_of
from pipelines.corpus.plan import Shard
from pipelines.corpus.read_context import MAX_WORD, Reading, Statistics
from pipelines.corpus.source import Source
from pipelines.output.id_files import WRITERS, PartSettings, PartWriter
from pipelines.output.id_folder import EncodedShard, IdFolder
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


class Encoded(NamedTuple):
    """The result of encoding one shard."""

    number: int
    source: str
    shard: EncodedShard
    bytes_read: int | None  # None if an earlier run encoded it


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


@dataclass(frozen=True)
class EncodeShards(Step[Ticket, Encoded]):
    """Encodes each shard, unless an earlier run has. A shard holds whole documents, in the corpus's order."""

    sources: Sequence[Source]
    encoder: SharedEncoder
    bos_and_eos: BosAndEos
    to: str
    tokenizer: str  # its URL
    output: IdFolder
    key: str  # a hash of the tokenizer and of every setting that affects the ids
    fair_share: int  # one worker's share of the corpus, in bytes; see `threads_for`

    label = "Encode"

    def __call__(self, messages: Iterable[Ticket], run: Run) -> Iterator[Encoded]:
        for ticket in messages:
            yield self._encoded(ticket.number, ticket.shard(run.work), run)
        run.progress.flush()

    def _encoded(self, number: int, shard: Shard, run: Run) -> Encoded:
        source = self.sources[shard.source]
        encoder = self.encoder.get()
        key = keys.digest_of(self.key, source.name, *keys.piece_ids(source, encoder.rules, shard.pieces))
        if kept := self.output.kept(key):
            run.progress.advance("encode", text_size(shard))
            return Encoded(number, source.name, kept, None)
        attempt = self.output.new_attempt(key)
        shard_encoder = _ShardEncoder(source, shard, encoder, self.bos_and_eos, run)
        readings = shard_encoder.readings
        threads = threads_for(shard, run, self.fair_share, _WORTH_A_THREAD)
        settings = PartSettings(self.bos_and_eos.dtype, source.name, self.tokenizer)
        with self.output.scratch(attempt) as folder:
            with contextlib.closing(WRITERS[self.to](folder, settings)) as writer:
                dropped = shard_encoder.write_to(writer, threads)
                writer.finish()
            statistics = Statistics.sum(reading.statistics for reading in readings)
            files = [folder / name for name in writer.names] if writer.documents else []
            kept = self.output.keep(key, attempt, files, EncodedShard(statistics, writer.tokens, dropped, []))
        return Encoded(number, source.name, kept, sum(reading.bytes_read for reading in readings))


class _ShardEncoder:
    """Encodes one shard. Threads take its batches in turn, and write their ids in the same order."""

    def __init__(self, source: Source, shard: Shard, encoder: TextEncoder, bos_and_eos: BosAndEos, run: Run) -> None:
        self._source = source
        self._shard = shard
        self._encoder = encoder
        self._bos_and_eos = bos_and_eos
        self._run = run
        self.readings = [Reading.of(source, piece.file) for piece in shard.pieces]
        self._batches_written = 0
        self._has_failed = False
        self._changed = threading.Condition()

    def write_to(self, writer: PartWriter, threads: int) -> int:
        """Encode the shard into `writer`. Return the number of bytes that were dropped because they have no token."""
        advance = functools.partial(self._run.progress.advance, "encode")
        in_order = read_in_order(self._source, self._shard, self.readings, self._encoder.splitter, advance)
        batches = SharedStream(enumerate(in_order))

        def encode_batches(is_helper: bool) -> int:
            try:
                return sum(self._encode(number, batch, writer) for number, batch in batches)
            except BaseException:
                with self._changed:
                    self._has_failed = True
                    self._changed.notify_all()
                raise

        return sum(batches.consume(encode_batches, threads, self._run))

    def _encode(self, number: int, batch: Batch, writer: PartWriter) -> int:
        where = self.readings[batch.piece].location
        refuse_long_words(batch.documents, self._encoder.splitter, where)
        bos_and_eos = self._bos_and_eos._replace(opens=batch.opens, closes=batch.closes)
        ids, dropped = self._encoder.encode_leniently(batch.documents, bos_and_eos)
        with self._changed:
            self._changed.wait_for(lambda: self._batches_written == number or self._has_failed)
            if not self._has_failed:
                writer.add(ids, batch.closes, where)
            self._batches_written += 1
            self._changed.notify_all()
        return dropped


def read_in_order(
    source: Source, shard: Shard, readings: Sequence[Reading], splitter: Splitter, advance: Callable[[int], None]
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
                documents = Texts(documents.data, np.unique(documents.offsets))
            for start, stop in itertools.pairwise(_batch_bounds(documents)):
                yield Batch(documents.slice(start, stop), index, opens, group=group)
            if len(documents):
                documents_before = reading.statistics.documents

    batches = chain_pieces(source, shard, [batches_of(index) for index in range(len(readings))])
    return join_small(_with_ends_marked(batches), lambda batch: batch.opens and batch.closes and not batch.group)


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
