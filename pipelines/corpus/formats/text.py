"""Plain text, where a document is a line or a whole file."""

import codecs
from collections.abc import Iterator

import numpy as np

from bpe.splitting.splitter import Splitter, is_utf8
from bpe.words.texts import Texts
from pipelines.corpus import streams
from pipelines.corpus.formats.lines import Span, read_lines
from pipelines.corpus.reading import MAX_RECORD, Reading


def _first_invalid(data: bytes) -> int | None:
    try:
        data.decode()
    except UnicodeDecodeError as error:
        return error.start
    return None


def read_line_documents(blocks: Iterator[bytes], span: Span, reading: Reading) -> Iterator[Texts]:
    for lines in read_lines(blocks, span, reading):
        if is_utf8(lines.texts):
            yield lines.texts
            continue
        valid = []
        for index, line in enumerate(lines.texts):
            if _first_invalid(line) is None:
                valid.append(line)
            else:
                reading.bad_record(lines.place(index), reading.invalid_bytes())
        yield Texts.of(valid)


def is_valid_document(blocks: Iterator[bytes], span: Span, reading: Reading) -> bool:
    """A pass before the counting, for when a bad file is to be skipped: counts cannot be taken back."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    position = span.position
    try:
        for block in blocks:
            start = position - len(decoder.getstate()[0])
            decoder.decode(block)
            position += len(block)
        start = position - len(decoder.getstate()[0])
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        reading.bad_record(_byte(start + error.start, span), reading.invalid_bytes())
        return False
    return True


def _byte(position: int, span: Span) -> str:
    return f"byte {position}" if span.in_file else f"byte {position} of the decoded text"


def _late_break(splitter: Splitter, buffer: bytes, start: int, stop: int) -> int | None:
    """A break near `stop`, so that little text is held over for the next part."""
    reach = 256
    while (found := splitter.find_break(buffer, max(stop - reach, start), stop)) is None and stop - reach > start:
        reach *= 8
    return found


def read_file_document(blocks: Iterator[bytes], span: Span, reading: Reading, splitter: Splitter) -> Iterator[Texts]:
    """One document, in parts that split as the whole would.

    A piece of a file runs from the first break at or after its start to the first at or after its end.
    """
    margin = splitter.margin
    buffer, position = b"", span.position  # `buffer[0]` is at `position`
    begin = 0 if span.is_first else None  # where in the buffer the text not yet given out starts
    searched = span.start - position
    opens = span.is_first
    while True:
        block = next(blocks, None)
        buffer = b"".join([buffer, block or b""])  # unlike +, this lets other threads run
        known = len(buffer) if block is None else len(buffer) - margin  # places before this can be judged
        end = int(min(span.end - position, 2**62))
        if begin is None:
            begin = splitter.find_break(buffer, searched, min(known, end))
            if begin is None and known >= end:
                return
        cut = None
        if begin is not None and known > end:
            cut = splitter.find_break(buffer, max(searched, end), known)
        elif begin is not None and block is not None and known > streams.BLOCK // 2 and splitter.can_break:
            cut = _late_break(splitter, buffer, max(searched, begin + 1), known)
        if block is None and cut is None:
            cut = len(buffer)
        searched = max(searched, known if cut is None else cut)
        if begin is not None and cut is not None:
            part = Texts(np.frombuffer(buffer, np.uint8)[begin:cut], np.array([0, cut - begin]), opens=opens)
            if not is_utf8(part):
                invalid = position + begin + (_first_invalid(part.data.tobytes()) or 0)
                line = f"line {buffer.count(10, 0, invalid - position) + 1}, " if position <= 4 else ""
                reading.bad_record(line + _byte(invalid, span), reading.invalid_bytes())
            yield part
            if block is None or cut >= end:
                return
            spent = max(cut - margin, 0)
            buffer = buffer[spent:]
            opens = False
            position = position + spent
            begin = cut - spent
            searched = searched - spent
        elif block is None:
            return
        elif len(buffer) > MAX_RECORD + 2 * margin:
            what = "a stretch with no break between words" if splitter.can_break else "the file, as one document,"
            raise reading.too_long(_byte(position, span), what)
