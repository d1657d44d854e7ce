"""The step that divides arranged documents into parts, and writes each in the output's format."""

import contextlib
import itertools
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bpe.errors import InputError
from bpe.types import Json
from bpe.words.texts import Array, Texts
from pipelines import units
from pipelines.corpus.source import Source
from pipelines.output import field_columns
from pipelines.output.id_files import WRITERS, PartSettings, PartWriter
from pipelines.output.id_folder import IdFolder, IdManifest
from pipelines.spec.specs import Arrangement
from pipelines.steps.chain import Run
from pipelines.steps.publish_ids import Part, Side, Totals, Written
from pipelines.steps.spread import Spread
from pipelines.steps.store_encoded import EncodedCorpus, SortedCorpus
from pipelines.work import keys, sorted_runs
from pipelines.work.sorted_runs import Documents, Stretch, files_of

_TOKENS_PER_PART = 2**26
_TOKENS_PER_BATCH = 2**20
# Every part of a shuffled output may have documents of every file. All parts together name at most this many files.
_MOST_NAMED_INPUTS = 200_000


class _PartTask(NamedTuple):
    side: str  # "training" or "validation"
    stretch: Stretch
    stream_names: list[str]
    kept: tuple[pa.Field, ...]
    most_pieces: int  # how many of its pieces to report
    pieces_key: str


@dataclass(frozen=True)
class WriteParts(Spread[SortedCorpus, _PartTask, Json, Written]):
    """Writes each part to the output's stage, unless an earlier run of the same job has."""

    arrangement: Arrangement
    sources: Sequence[Source]
    manifest: IdManifest
    output: IdFolder

    label = "Write"
    progress_label = "write"

    def tasks(self, message: SortedCorpus, run: Run) -> list[_PartTask]:
        if not message.training:
            raise InputError("no document is left for training; give a smaller --validation, or more documents")
        encoded = message.encoded
        kept = field_columns.column_fields(self.arrangement.columns, encoded.field_kinds)
        names = [stream.name for stream in encoded.streams]
        tasks = []
        for side, runs in (("training", message.training), ("validation", message.validation)):
            files = files_of(runs)
            if not files:
                continue
            parts = self.arrangement.parts if side == "training" else None
            bounds = self._bounds(sum(file.tokens for file in files), parts, encoded)
            most_pieces = max(_MOST_NAMED_INPUTS // len(bounds), 1) if self.arrangement.is_random else sys.maxsize - 1
            stretches = sorted_runs.stretches(files, bounds)
            tasks += [_PartTask(side, stretch, names, kept, most_pieces, encoded.pieces_key) for stretch in stretches]
        return tasks

    def _bounds(self, tokens: int, parts: int | None, encoded: EncodedCorpus) -> list[tuple[int, int]]:
        """Return each part's range of tokens. A document goes into the part in which it begins."""
        if self.arrangement.changes_documents or parts:
            parts = parts or -(-tokens // _TOKENS_PER_PART)
            ends = [tokens * number // parts for number in range(1, parts + 1)]
        else:
            ends = list(itertools.accumulate(encoded.shard_tokens))
        bounds = list(itertools.pairwise(sorted({0, *ends})))
        largest = WRITERS[self.manifest.to].largest_part
        if any(stop - start > largest for start, stop in bounds):
            raise InputError(
                f"a part of {self.manifest.to} holds at most {largest:,} tokens, and there are {tokens:,}; give "
                f"--parts {tokens // largest + 2} or more. The next run reuses the encoded documents"
            )
        return bounds

    def do(self, task: _PartTask, run: Run) -> Json:
        job = (self.manifest.job, self.manifest.tokenizer["url"], task.pieces_key)
        key = keys.digest_of(job, task.side, task.stretch.start, task.stretch.stop)
        if kept := self.output.kept(key):
            return kept
        attempt = self.output.new_attempt(key)
        settings = PartSettings(np.dtype(self.manifest.dtype).type, "", self.manifest.tokenizer["url"], task.kept)
        totals = np.zeros((3, len(task.stream_names)), np.int64)  # a column has the `Totals` of a stream
        pieces = np.empty(0, np.int32)
        with self.output.scratch(attempt) as folder:
            with contextlib.closing(WRITERS[self.manifest.to](folder, settings)) as writer:
                for documents in _in_batches(task.stretch):
                    self._add(documents, writer, task)
                    rows = documents.rows
                    np.add.at(totals[0], rows["stream"], 1)
                    np.add.at(totals[1], rows["stream"], rows["text_bytes"])
                    np.add.at(totals[2], rows["stream"], rows["tokens"])
                    pieces = np.union1d(pieces, rows["piece"])[: task.most_pieces + 1]
                    run.progress.advance(self.progress_label, 0)
                writer.finish()
            by_stream = zip(task.stream_names, map(Totals._make, totals.T.tolist()), strict=True)
            content = {
                "side": task.side,
                "streams": {name: own for name, own in by_stream if own.documents},
                "pieces": pieces[: task.most_pieces].tolist(),
                "has_more_pieces": len(pieces) > task.most_pieces,
            }
            files = [folder / name for name in writer.names] if writer.documents else []
            return self.output.keep(key, attempt, files, content)

    def _add(self, documents: Documents, writer: PartWriter, task: _PartTask) -> None:
        columns = None
        if self.manifest.to == "parquet":
            names = Texts.of([name.encode() for name in task.stream_names]).take(documents.rows["stream"])
            columns = [names.to_narrow_arrow(pa.string())]
        if columns and task.kept:
            columns += field_columns.to_columns(documents.fields, task.kept)
        longest = documents.rows[documents.rows["tokens"].argmax()]
        where = f"the source {task.stream_names[longest['stream']]!r}"
        writer.add(documents.token_ids(self.manifest.dtype), True, where, columns)

    def finish(self, message: SortedCorpus, results: list[Json], run: Run) -> Written:
        encoded = message.encoded
        urls = []  # of each piece's file
        for shard in run.work.root.each(lambda ticket: ticket.shard(run.work), encoded.tickets):
            urls += [str(self.sources[shard.source].locate(piece.file)) for piece in shard.pieces]
        # A source without text has no stream, and is listed all the same.
        streams_of: dict[str, list[str]] = {source.name: [] for source in self.sources}
        for stream in encoded.streams:
            streams_of[stream.source].append(stream.name)
        names = [name for source, own in streams_of.items() for name in own or [source]]

        def side(name: str) -> Side:
            own = [result for result in results if result["side"] == name and result["files"]]
            totals = dict.fromkeys(names, Totals())
            for result in own:
                totals |= {stream: totals[stream].plus(Totals(*more)) for stream, more in result["streams"].items()}
            return Side([_part_of(result, urls) for result in own], totals)

        training = side("training")
        validation = side("validation") if self.arrangement.validation else None
        written = Written(encoded.reading, training, validation, _describe_mix(message, training), warnings=())
        available = dict(zip((stream.name for stream in encoded.streams), message.training_tokens, strict=True))
        return written._replace(warnings=list(self._warnings(written, available)))

    def _warnings(self, written: Written, available: Mapping[str, int]) -> Iterator[str]:
        """Yield a warning for each way in which the output differs from what was asked for."""
        _, training, validation, mix, _ = written
        if self.arrangement.parts and len(training.parts) < self.arrangement.parts:
            yield (
                f"wrote {units.counted(len(training.parts), 'part')} instead of {self.arrangement.parts:,}, because "
                "there are too few documents or some are longer than a part, and a document is never divided"
            )
        if validation and not validation.parts:
            yield "--validation chose no document; give a larger share or, for plain text, --documents line"
        repeated = [f"{name!r} for {one['epochs']:,.2f} epochs" for name, one in mix.items() if one["epochs"] > 1]
        if repeated:
            shown = ", ".join(repeated[:10]) + (f", and {len(repeated) - 10:,} more" if len(repeated) > 10 else "")
            yield f"some text is too short for its share of --max-tokens, and is repeated: {shown}"
        for name in mix:
            if validation and not available[name]:
                yield f"--validation took every document of {name!r}, so the others divide its share of the mix"


def _in_batches(stretch: Stretch) -> Iterator[Documents]:
    """Yield a part's documents in batches that depend on the documents alone, as Parquet's row groups then do."""

    def numbered() -> Iterator[tuple[int, Documents]]:
        for documents, offsets in stretch.merged():
            numbers: Array = (offsets - stretch.start) // _TOKENS_PER_BATCH
            for number in np.unique(numbers):
                yield number, documents.where(numbers == number)

    for _, group in itertools.groupby(numbered(), lambda item: item[0]):
        yield sorted_runs.joined([documents.packed() for _, documents in group])


def _part_of(result: Json, urls: Sequence[str]) -> Part:
    streams = {name: Totals(*totals) for name, totals in result["streams"].items()}
    return Part(
        files=result["files"],
        source=next(iter(streams)) if len(streams) == 1 else None,
        documents=sum(totals.documents for totals in streams.values()),
        tokens=sum(totals.tokens for totals in streams.values()),
        inputs=list(dict.fromkeys(urls[piece] for piece in result["pieces"])),
        has_more_inputs=result["has_more_pieces"],
    )


def _describe_mix(message: SortedCorpus, training: Side) -> dict[str, Json]:
    """Return what was asked of each stream and what it gave, if the streams were mixed."""
    if message.asked_tokens is None:
        return {}
    asked_in_all = sum(message.asked_tokens.values())
    written_in_all = sum(totals.tokens for totals in training.totals.values())
    mix = {}
    for stream, available in zip(message.encoded.streams, message.training_tokens, strict=True):
        asked = message.asked_tokens.get(stream.name, 0)
        written = training.totals[stream.name].tokens
        mix[stream.name] = {
            "asked_tokens": asked,
            "asked_share": asked / asked_in_all,
            "share": written / written_in_all,
            "epochs": written / max(available, 1),
        }
    return mix
