"""The kernels for JSON and CSV give what the readers in Python give alone: documents, bad records and errors."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bpe import InputError
from bpe.storage import Location
from bpe.words.texts import Texts
from pipelines.corpus.formats import csv_formats, json_formats, registry, window
from pipelines.corpus.formats.lines import Span
from pipelines.corpus.read_context import Reading
from pipelines.corpus.source import ReadSettings
from tests.support import jsonl, real_documents

TEXT = st.lists(st.sampled_from([*'a"\\/\n\t\x01é世🙂\ud800.,;', "x" * 70]), max_size=5).map("".join)
NAMES = st.sampled_from(["text", "text", "a", "a", "Text", "a.text", "tex", "texts", ""])
VALUES = st.recursive(
    TEXT | TEXT | st.sampled_from([None, True, False, 0, -12, 1.5e-7, 10**120, float("nan")]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=6,
)
DAMAGE = [b"", *(bytes([byte]) for byte in b'"\\,:{}[]0.e-+u \n\r\t\xff\xc3'), b'"text":"b",', b"\\ud83d", b"nul"]
EDITS = st.lists(st.tuples(st.integers(0, 400), st.integers(0, 1), st.sampled_from(DAMAGE)), max_size=2)
FIELDS = st.sampled_from(["text", "text", "a.text", "text."])


@st.composite
def record(draw):
    text = draw(VALUES | TEXT | TEXT)
    value = draw(st.sampled_from([{"text": text}, {"a": [{"text": text}] * 2}, text]))
    if isinstance(value, dict):
        value = draw(st.dictionaries(NAMES, VALUES, max_size=2)) | value
    separators = draw(st.sampled_from([(",", ":"), (" , ", " : ")]))
    return json.dumps(value, ensure_ascii=draw(st.booleans()), separators=separators).encode("utf-8", "surrogatepass")


def edited(data, edits):
    for at, length, new in edits:
        at %= len(data) + 1
        data = data[:at] + new + data[at + length :]
    return data


def outcome(read, data, block, field="text"):
    reading = Reading(Location.of("/a"), ReadSettings(text_field=field, on_bad_record="skip"))
    blocks = (data[at : at + block] for at in range(0, len(data), block))
    try:
        return [document for batch in read(blocks, reading) for document in batch if document], reading.statistics
    except InputError as error:
        return str(error)


def in_python(reader, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "in_bulk", lambda *_: window.Bulk(0, Texts.of([]), False))
        return outcome(*arguments)


def reader_of(name):
    return lambda blocks, reading: registry().by_name[name].read_blocks(blocks, Span(0, 0, float("inf"), True), reading)


@settings(max_examples=600)
@given(st.lists(record(), max_size=4), EDITS, FIELDS, st.sampled_from([9, 10**6]))
def test_json_lines(lines, edits, field, block):
    def twin(blocks, reading):
        for number, line in enumerate(b"".join(blocks).split(b"\n"), 1):
            yield json_formats._read_line_in_python(line, f"line {number}", reading)

    data = edited(b"\n".join(lines), edits)
    assert outcome(reader_of("jsonl"), data, block, field) == outcome(twin, data, block, field)


@settings(max_examples=400)
@given(st.lists(record(), max_size=4), st.booleans(), EDITS, FIELDS, st.sampled_from([9, 10**6]))
def test_json(monkeypatch, values, is_array, edits, field, block):
    monkeypatch.setattr(window, "_PYTHON_STRETCH", 0)
    data = edited(b"[" + b",\n".join(values) + b"]" if is_array else b"\n".join(values), edits)
    arguments = reader_of("json"), data, block, field
    assert outcome(*arguments) == in_python(json_formats._JsonRecords, *arguments)


CELLS = st.sampled_from(["", "a", "text", "é", ' "b"', '"c,""\r\n"', '""', 'd"e', '"f"g', "x" * 70, f'"{"y" * 70}"'])
CELLS |= st.sampled_from(["h\\", r'"i\"\\"', r'"\j"', '"k\\\n"'])


@settings(max_examples=800)
@given(
    st.sampled_from(["text", "n,text", "n, text", "text,n,"]),
    st.lists(st.tuples(st.lists(CELLS, min_size=3, max_size=3), st.sampled_from(["\n", "\r\n", "\r", "\n\n"]))),
    EDITS,
    st.sampled_from(["csv", "raw-tsv", "spark-csv"]),
    st.sampled_from([9, 10**6]),
)
def test_tables(monkeypatch, header, rows, edits, form, block):
    monkeypatch.setattr(window, "_PYTHON_STRETCH", 0)
    body = "".join(",".join(cells[: header.count(",") + 1]) + end for cells, end in rows)
    data = header.encode() + b"\n" + edited(body.encode(), edits)
    arguments = reader_of(form), data, block
    assert outcome(*arguments) == in_python(csv_formats._RowReader, *arguments)


def test_usual_records_never_reach_python(monkeypatch):
    documents = real_documents()
    chats = [{"id": -1.5e3, "messages": [{"role": None, "content": text}], "x": {"y": [True]}} for text in documents]
    quoted = "".join('1,"' + text.replace('"', '""') + '"\r\n' for text in documents)
    monkeypatch.setattr(json_formats, "_read_line_in_python", None)
    calls = []
    for reader in (json_formats._JsonRecords, csv_formats._RowReader):
        monkeypatch.setattr(reader, "read_one", lambda self, one=reader.read_one: calls.append(1) or one(self))
    for read, data, field in [
        (reader_of("jsonl"), jsonl(documents), "text"),
        (reader_of("jsonl"), "\n".join(map(json.dumps, chats)).encode(), "messages.content"),
        (reader_of("json"), json.dumps(chats, indent=1).encode(), "messages.content"),
        (reader_of("csv"), f"n,text\n{quoted}".encode(), "text"),
    ]:
        assert outcome(read, data, 100_000, field)[0] == [text.encode() for text in documents]
    assert len(calls) < len(documents) / 5  # those at the start and the end of a file
