"""The encoding step: a shard's documents in, one part out."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bpe.model.text_encoder import BosAndEos, TextEncoder, TextEncoders
from bpe.model.vocabulary import Vocabulary
from bpe.storage import Location
from bpe.words.texts import Texts
from pipelines.corpus.ahead import opened_ahead
from pipelines.corpus.plan import Shard, shard_cost
from pipelines.corpus.reader import read_piece
from pipelines.corpus.reading import Reading, Statistics
from pipelines.corpus.source import Piece, Source
from pipelines.output.id_files import WRITERS, PartWriter
from pipelines.output.id_folder import EncodedShard, IdFolder
from pipelines.steps.chain import Run, Step
from pipelines.steps.counting import Turns
from pipelines.steps.tickets import Ticket
from pipelines.work import keys
from pipelines.work.pickling import Packed

_WORTH_A_THREAD = 8 * 10**6  # bytes of a shard
_BATCH = 2**21
_SMALL_BATCH = 2**16
_SMALL_BATCHES = 32
_MAKING = threading.Lock()


class Encoded(NamedTuple):
    number: int
    source: str
    shard: EncodedShard
    bytes_read: int | None  # None if an earlier run encoded it


class SharedEncoder:
    """Made where it is first needed, and used by all of that process's threads."""

    def __init__(self, vocabulary: Vocabulary, allow_special: bool) -> None:
        self._vocabulary = Packed(vocabulary)
        self._allow_special = allow_special

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_encoder"}

    @functools.cached_property
    def _encoder(self) -> TextEncoder:
        return TextEncoders(self._vocabulary.value).allowing(self._allow_special)

    def get(self) -> TextEncoder:
        with _MAKING:
            return self._encoder


@dataclass(frozen=True)
class EncodeShards(Step[Ticket, Encoded]):
    """Encodes each shard, unless an earlier run has. A shard is a stretch of the corpus, and cuts no document."""

    sources: Sequence[Source]
    encoder: SharedEncoder
    bos_and_eos: BosAndEos
    to: str
    output: IdFolder
    key: str  # stands for the model and all that decides the ids
    fair_share: int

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
            run.progress.advance("encode", sum(max(piece.size, 0) for piece in shard.pieces))
            return Encoded(number, source.name, kept, None)
        attempt = self.output.new_attempt(key)
        readings = [Reading.of(source, piece.file) for piece in shard.pieces]
        batches = _batches(source, shard.pieces, readings, encoder, functools.partial(run.progress.advance, "encode"))
        with self.output.scratch(attempt) as folder:
            with contextlib.closing(WRITERS[self.to](folder, self.bos_and_eos.dtype, source.name)) as writer:
                dropped = _Encoding(batches, encoder, self.bos_and_eos, writer).run(self._helpers(shard, run), run)
                writer.finish()
            seen = Statistics.sum(reading.statistics for reading in readings)
            files = [folder / name for name in writer.names] if writer.documents else []
            kept = self.output.keep(key, attempt, files, EncodedShard(seen, writer.tokens, dropped, []))
        return Encoded(number, source.name, kept, sum(reading.bytes_read for reading in readings))

    def _helpers(self, shard: Shard, run: Run) -> int:
        cost = shard_cost(shard)
        return max(min(run.threads or min(run.cores, -(-cost // self.fair_share)), cost // _WORTH_A_THREAD) - 1, 0)


class _Batch(NamedTuple):
    documents: Texts
    where: Location
    opens: bool  # or else it goes on with the document of the batch before
    closes: bool = True


def _cuts(documents: Texts) -> list[int]:
    """Into batches whose ids stay in the processor's cache."""
    places = documents.offsets.searchsorted(range(documents.offsets[0], documents.offsets[-1], _BATCH))
    return sorted({*places.tolist(), len(documents)})


def _of_piece(piece: Piece, reading: Reading, encoder: TextEncoder, advance: Callable[[int], None]) -> Iterator[_Batch]:
    """A plain-text file comes in several batches, of which only the first adds to the number of documents."""
    seen = 0
    for documents in read_piece(piece, reading, encoder.splitter, advance):
        if not documents.lengths.all():
            documents = Texts(documents.data, np.unique(documents.offsets))
        for start, stop in itertools.pairwise(_cuts(documents)):
            yield _Batch(documents.slice(start, stop), reading.location, reading.statistics.documents > seen)
        seen = reading.statistics.documents if len(documents) else seen


def _batches(
    source: Source,
    pieces: Sequence[Piece],
    readings: Sequence[Reading],
    encoder: TextEncoder,
    advance: Callable[[int], None],
) -> Iterator[_Batch]:
    """Small files go on together."""
    readers = [_of_piece(piece, reading, encoder, advance) for piece, reading in zip(pieces, readings, strict=True)]
    batches = itertools.chain.from_iterable(opened_ahead(pieces, readers) if source.is_far else readers)
    small: list[_Batch] = []
    for batch, following in itertools.pairwise(itertools.chain(batches, [None])):
        assert batch
        batch = batch._replace(closes=not following or following.opens)
        is_small = batch.opens and batch.closes and len(batch.documents.data) <= _SMALL_BATCH
        small += [batch] * is_small
        if small and not (is_small and following and len(small) < _SMALL_BATCHES):
            yield small[0]._replace(documents=Texts.concatenated([one.documents for one in small]))
            small = []
        if not is_small:
            yield batch


class _Encoding:
    """Threads take batches in turn, and write them in the same order."""

    def __init__(
        self, batches: Iterator[_Batch], encoder: TextEncoder, bos_and_eos: BosAndEos, writer: PartWriter
    ) -> None:
        self._turns = Turns(enumerate(batches))
        self._encoder = encoder
        self._frame = bos_and_eos
        self._writer = writer
        self._written = 0
        self._has_failed = False
        self._changed = threading.Condition()

    def run(self, helpers: int, run: Run) -> int:
        """Returns the number of bytes that have no token."""
        with contextlib.nullcontext(run.pool) if run.pool else ThreadPoolExecutor(helpers or 1) as pool:
            return sum(self._turns.share(self._take_part, pool, helpers))

    def _take_part(self, _: bool) -> int:
        try:
            return sum(self._encode(number, batch) for number, batch in self._turns)
        except BaseException:
            with self._changed:
                self._has_failed = True
                self._changed.notify_all()
            raise

    def _encode(self, number: int, batch: _Batch) -> int:
        bos_and_eos = self._frame._replace(opens=batch.opens, closes=batch.closes)
        ids, dropped = self._encoder.encode_leniently(batch.documents, bos_and_eos)
        with self._changed:
            self._changed.wait_for(lambda: self._written == number or self._has_failed)
            if not self._has_failed:
                self._writer.add(ids, batch.closes, batch.where)
            self._written += 1
            self._changed.notify_all()
        return dropped
