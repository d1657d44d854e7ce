"""Read a piece of a file, whatever its format, compression and encoding."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from bpe.splitting.splitter import Splitter
from bpe.words.texts import Texts
from pipelines.corpus import detect, groups, sampling, streams
from pipelines.corpus.archives import Archive
from pipelines.corpus.formats import columnar, records, tabular, text, wet
from pipelines.corpus.formats.lines import Span
from pipelines.corpus.opening import OpenFile, open_file
from pipelines.corpus.reading import Reading, Statistics
from pipelines.corpus.source import InputFile, Piece, Source
from pipelines.corpus.stored import expect


def read_piece(piece: Piece, reading: Reading, splitter: Splitter, advance: Callable[[int], None]) -> Iterator[Texts]:
    """The piece's documents, or parts of them that split alike. `advance` is told of progress in stored bytes.

    Where the source is grouped, each batch is of one group: see `groups.group_of`.
    """
    reported = 0
    with open_file(piece.file, reading) as file:
        is_archive = reading.members and file.kind.format in detect.ARCHIVES
        for documents in (_of_archive if is_archive else _documents)(file, piece, reading, splitter):
            yield documents
            done = min(max(file.stored.tell() - piece.start, reported), max(piece.size, 0))
            advance(done - reported)
            reported = done
        if file.kind.format != "parquet" or file.compression:
            reading.bytes_read = piece.size if piece.file.size >= 0 else file.stored.seek(0, 2)
    advance(max(piece.size, 0) - reported)


def read_files(source: Source, files: Iterable[InputFile], splitter: Splitter) -> Iterator[Texts]:
    """Whole files in turn, for readers outside the graph, which keep no statistics and show no progress."""
    for file in files:
        yield from read_piece(Piece(file, 0, file.size), Reading.of(source, file), splitter, lambda _: None)


def _members(file: OpenFile, reading: Reading) -> Iterator[tuple[Archive, OpenFile, InputFile, Reading]]:
    size = file.stored.seek(0, 2)
    expect(file.stored, [(detect.HEAD, size)] if file.kind.format == "tar" else [])
    archive = Archive(file.stored, file.blocks(), size, reading)
    for path, stored in archive.files(file.kind.format):
        inner = Reading(reading.location / path, reading.settings, reading.statistics)
        yield archive, OpenFile(stored, inner), InputFile(0, path, -1, ""), inner


def member_formats(file: InputFile, reading: Reading) -> Iterator[str]:
    with open_file(file, reading) as opened:
        if opened.kind.format in detect.ARCHIVES:
            yield from (member.kind.format for _, member, _, _ in _members(opened, reading))


def _of_archive(file: OpenFile, _: Piece, reading: Reading, splitter: Splitter) -> Iterator[Texts]:
    for archive, member, listed, inner in _members(file, reading):
        for documents in _documents(member, Piece(listed, 0, listed.size), inner, splitter):
            archive.check_size(reading.statistics.text_bytes)  # its files may be compressed too
            yield documents


def _documents(file: OpenFile, piece: Piece, reading: Reading, splitter: Splitter) -> Iterator[Texts]:
    """Those that the sample keeps, each noted in the statistics."""
    statistics = reading.statistics
    share = reading.settings.sample
    is_new = piece.start == 0
    if file.is_one_document and share and not sampling.is_drawn(Texts.of([file.start(sampling.DECIDING)]), share)[0]:
        statistics.unsampled += is_new
        return
    for documents in _read(file, piece, reading, splitter):
        group = reading.group_in_path or groups.group_of(documents)
        if file.is_one_document:
            number = int(is_new and documents.size > 0)
            is_new = is_new and not documents.size
        else:
            before = _number(documents)
            documents = sampling.drawn(documents, share)
            number = _number(documents) if share else before
            statistics.unsampled += before - number
        if documents.size:
            statistics.add(Statistics(number, documents.size), group)
            groups.check_number(len(statistics.groups), reading.location)
            yield groups.of_group(documents, group)


def _number(documents: Texts) -> int:
    return int(np.count_nonzero(documents.offsets[1:] != documents.offsets[:-1]))


def _read(file: OpenFile, piece: Piece, reading: Reading, splitter: Splitter) -> Iterator[Texts]:
    form = file.kind.format
    end = math.inf if piece.end >= piece.file.size else piece.end
    if form in ("binary", *detect.ARCHIVES):
        _skip_binary(piece.file, bool(file.compression), reading)
        return
    if form == "text" and reading.group_field and file.start(1):
        raise reading.error(
            "", f"plain text has no field for --group-by, and no folder is named {reading.group_field}=..."
        )
    if form not in detect.COLUMNAR or file.compression:
        expect(file.stored, [(max(piece.start - splitter.margin, detect.HEAD), piece.end + streams.OVERHANG)])
    if form in detect.COLUMNAR:
        with streams.spooled(file.blocks()) if file.compression else contextlib.nullcontext(file.stored) as stored:
            if form == "parquet":
                yield from columnar.read_parquet(stored, piece.start, end, reading)
            else:
                yield from columnar.read_arrow(stored, reading)
        return

    mark = file.kind.mark if file.is_plain else 0
    span = Span(max(piece.start - splitter.margin, mark), max(piece.start, mark), end, file.is_plain)
    if end <= mark:
        return
    blocks = file.utf8_blocks(span)
    if form == "jsonl":
        yield from records.read_json_lines(blocks, span, reading)
    elif form == "json":
        yield from records.read_json(blocks, reading)
    elif form == "wet":
        yield from wet.read_wet(blocks, reading)
    elif form != "text":
        yield from tabular.read_table(blocks, form, reading)
    elif reading.settings.documents == "line":
        yield from text.read_line_documents(blocks, span, reading)
    elif reading.settings.on_bad_record == "fail":
        yield from text.read_file_document(blocks, span, reading, splitter)
    elif text.is_valid_document(blocks, span, reading):
        yield from text.read_file_document(file.utf8_blocks(span), span, reading, splitter)


def _skip_binary(file: InputFile, is_compressed: bool, reading: Reading) -> None:
    claimed = detect.format_by_name(reading.location.name)
    if detect.is_named_compressed(reading.location.name) and not is_compressed:
        raise reading.error("", "the compressed file is corrupt: it does not start as one")
    if reading.members:
        raise reading.error("", "this is not the archive that its name says; is it damaged?")
    if not file.path:
        raise reading.error("", "this is a binary file, and not text in any format that beam-bpe reads")
    if claimed not in (None, "text") and reading.settings.format != "text":
        raise reading.error("", f"this is binary data, and not the {claimed} that its name says; is it damaged?")
    reading.statistics.add(Statistics(skipped_files=1, skipped_file_examples=[str(reading.location)]))
