"""Reading the fields that --keep-field names, and the columns that they become."""

import datetime
import decimal
import gzip
import io
import json
import math
import random
import uuid
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bpe.errors import InputError
from bpe.words.texts import Texts
from pipelines.compat.keys import spell_read_settings
from pipelines.corpus import byte_blocks
from pipelines.corpus.formats import FORMAT_NAMES, arrow_formats
from pipelines.corpus.groups import group_of
from pipelines.corpus.kept_fields import fields_of
from pipelines.corpus.read_context import Statistics
from pipelines.corpus.source import ReadSettings
from pipelines.output.field_columns import column_fields, kinds_of, to_columns
from tests.reading import arrow, batches, parquet, read, table


def saved(folder, name, content):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def kept(path, *names, **settings):
    """Return each document that is not empty, followed by its kept values."""
    found = []
    for batch in batches(path, keep_fields=names, **settings):
        for text, values in zip(batch, fields_of(batch), strict=True):
            if text:
                found.append((text.decode(), *json.loads(values)))
    return found


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def columns_of(records):
    return {name: [record[name] for record in records] for name in records[0]}


def rows_of(records):
    return [list(records[0]), *(record.values() for record in records)]


def wet(records):
    return "".join(
        f"WARC/1.0\r\nWARC-Type: conversion\r\nid: {record['id']}\r\nlang: {record['lang']}\r\n"
        f"Content-Length: {len(record['text'].encode())}\r\n\r\n{record['text']}\r\n\r\n"
        for record in records
    )


WRITERS = {
    "jsonl": lines,
    "json": lambda records: json.dumps(records, indent=1),
    "parquet": lambda records: parquet(columns_of(records), row_group_size=70),
    "arrow": lambda records: arrow(columns_of(records)),
    "csv": lambda records: table(rows_of(records)),
    "spark-csv": lambda records: table(rows_of(records)),
    "tsv": lambda records: table(rows_of(records), delimiter="\t"),
    "raw-tsv": lambda records: table(rows_of(records), delimiter="\t"),
    "wet": wet,
}


@pytest.mark.parametrize("form", sorted(set(FORMAT_NAMES) - {"text"}))
@pytest.mark.parametrize("settings", [{}, {"sample": 0.5}, {"group_by": "lang"}, {"group_by": "lang", "sample": 0.5}])
def test_values_stay_with_their_documents(tmp_path, monkeypatch, form, settings):
    monkeypatch.setattr(byte_blocks, "BLOCK", 512)
    monkeypatch.setattr(arrow_formats, "BLOCK", 256)
    chance = random.Random(1)
    records = [
        {"id": f"{n:04}", "text": f"wört {n}" if chance.random() < 0.8 else "", "lang": chance.choice("abc")}
        for n in range(200)
    ]
    path = saved(tmp_path, "data", WRITERS[form](records))
    settings = settings | {"format": form, "shard_size": 2000}
    expected = {record["text"]: (record["text"], record["lang"], None, record["id"]) for record in records}
    documents = read(path, **settings)
    found = kept(path, "lang", "absent", "id", **settings)
    assert len(documents) > 50
    assert sorted(found) == sorted(expected[text] for text in documents)
    if "group_by" in settings:
        for batch in batches(path, keep_fields=("lang",), **settings):
            assert {json.loads(values)[0] for values in fields_of(batch)} == {group_of(batch)}
    else:
        assert [text for text, *_ in found] == documents


@pytest.mark.parametrize("form", ["jsonl", "json", "parquet", "arrow"])
@pytest.mark.parametrize("in_parts", [False, True])
def test_each_text_of_a_record_gets_its_nested_values(tmp_path, form, in_parts):
    def turn(text):
        return {"text": [{"type": "text", "text": text}] if in_parts else text, "role": "user"}

    records = [
        {"meta": {"other": 0, "id": 1}, "turns": [turn("a"), turn(None), turn("b")]},
        {"meta": {"other": 0, "id": 2}, "turns": None},
        {"meta": {"other": 0, "id": 3}, "turns": []},
        {"meta": None, "turns": [turn("c")]},
        {"meta": {"other": 0, "id": 5}, "turns": [turn("d")]},
    ]
    path = saved(tmp_path, f"data.{form}", WRITERS[form](records))
    assert kept(path, "meta.id", "turns.role", "meta.id.deeper", text_field="turns.text") == [
        ("a", 1, ["user"] * 3, None),
        ("b", 1, ["user"] * 3, None),
        ("c", None, ["user"], None),
        ("d", 5, ["user"], None),
    ]


def invalid_strings(values):
    return pa.array(values, pa.binary()).view(pa.string())


BAD_FILES = {
    "text.jsonl": b'{"id":"1","text":"a"}\n{"id":"2","text":\n\n{"id":"3","text":"c"}\n',
    "id.jsonl": b'{"id":"1","text":"a"}\n{"id":"\\ud800","text":"b"}\n{"id":"3","text":"c"}\n',
    "deep.jsonl": b'{"id":"1","text":"a"}\n{"id":%b,"text":"b"}\n{"id":"3","text":"c"}\n' % (b"[" * 900 + b"]" * 900),
    "text.json": b'[{"id":"1","text":"a"},\n{"id":"2","text":7},{"id":"3","text":"c"}]',
    "text.csv": b"id,text\n1,a\n2,b,b\n3,c\n",
    "id.csv": b"id,text\n1,a\n\xff,b\n3,c\n",
    "text.parquet": parquet({"id": ["1", "2", "3"], "text": [b"a", b"\xff", b"c"]}),
    "id.arrow": arrow({"id": invalid_strings([b"1", b"\xff", b"3"]), "text": ["a", "b", "c"]}),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_record_is_named_or_skipped_with_its_values(tmp_path, name):
    path = saved(tmp_path, name, BAD_FILES[name])
    with pytest.raises(InputError, match=rf"{name}, (line|row) [23]"):
        kept(path, "id")
    statistics = Statistics()
    assert kept(path, "id", on_bad_record="skip", statistics=statistics) == [("a", "1"), ("c", "3")]
    assert statistics.bad_records == 1


@pytest.mark.parametrize("form", ["jsonl", "json"])
def test_json_values_are_unchanged(tmp_path, form):
    values = [2**53 + 1, 2**64 - 1, 2**64 + 1, -(2**63) - 1, 10**400, [{"n": 10**30 + 1}], 1e22, 1.0, 0.1, -0.0]
    values += [math.nan, -math.inf, True, "007", "1e+5", "2024-01-02", "", "é\0\n", {}, [], None]
    path = saved(tmp_path, f"data.{form}", WRITERS[form]([{"text": "a", "id": value} for value in values]))
    assert [repr(value) for _, value in kept(path, "id")] == list(map(repr, values))


ARROW_VALUES = [
    (pa.uint64(), 2**64 - 1, 2**64 - 1),
    (pa.float32(), 0.5, 0.5),
    (pa.bool_(), False, False),
    (pa.dictionary(pa.int8(), pa.string()), "007", "007"),
    (pa.timestamp("ns"), 1_700_000_000_123_456_789, "2023-11-14T22:13:20.123456789"),
    (pa.timestamp("ms", "Asia/Tokyo"), 1_700_000_000_123, "2023-11-14T22:13:20.123Z"),
    (pa.date32(), datetime.date(2024, 1, 2), "2024-01-02"),
    (pa.time64("ns"), 1, "00:00:00.000000001"),
    (pa.duration("ms"), 1500, "1500ms"),
    (pa.decimal128(38, 10), decimal.Decimal("1E-10"), "0.0000000001"),
    (pa.binary(), b"\xff\0a", "ff0061"),
    (pa.binary(2), b"ab", "6162"),
    (pa.uuid(), uuid.UUID(int=1).bytes, "00000000-0000-0000-0000-000000000001"),
    (pa.json_(), '{"n": 18446744073709551617}', {"n": 2**64 + 1}),
    (pa.list_(pa.struct({"at": pa.date32()})), [{"at": 0}, None], [{"at": "1970-01-01"}, None]),
    (pa.map_(pa.string(), pa.binary()), [("k", b"a")], {"k": "61"}),
    (pa.map_(pa.int8(), pa.string()), [(1, "a"), (1, "b")], [[1, "a"], [1, "b"]]),
]


@pytest.mark.parametrize("write", [parquet, arrow])
def test_arrow_values_keep_all_their_digits(tmp_path, write):
    columns = {f"c{n}": pa.array([None, None, None, value], kind) for n, (kind, value, _) in enumerate(ARROW_VALUES)}
    path = saved(tmp_path, "data", write(columns | {"text": ["a", None, None, "b"]}))
    assert kept(path, *columns) == [("a", *[None] * len(columns)), ("b", *(value for _, _, value in ARROW_VALUES))]
    assert kept(path, "c13.n", "c15.k")[1] == ("b", 2**64 + 1, "61")


def test_cells_are_strings_and_may_be_named_by_number(tmp_path):
    path = saved(tmp_path, "data.csv", "ID;text;\n007;a;\n;b\n")
    assert kept(path, "id", "id.part") == [("a", "007", None), ("b", "", None)]
    path = saved(tmp_path, "bare.csv", "1.50,a\n2.50,b\n")
    assert kept(path, "1", text_column=2) == [("a", "1.50"), ("b", "2.50")]


def test_files_in_an_archive_have_fields(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("lang=de/a.jsonl.gz", gzip.compress(b'{"text": "a", "id": 1}'))
        archive.writestr("b.parquet", parquet({"id": [2], "text": ["b"]}))
    assert kept(tmp_path / "all.zip", "id", "lang") == [("a", 1, "de"), ("b", 2, None)]


def test_a_folder_gives_the_value_that_a_record_lacks(tmp_path):
    saved(tmp_path, "lang=__HIVE_DEFAULT_PARTITION__/a.txt", "a")
    saved(tmp_path, "lang=de/b.jsonl", lines([{"text": "b"}, {"text": "c", "lang": "gsw"}]))
    saved(tmp_path, "lang=pt%2FBR/d.txt", "d")
    assert sorted(kept(tmp_path, "lang")) == [("a", None), ("b", "de"), ("c", "gsw"), ("d", "pt/BR")]


def test_plain_text_has_no_fields(tmp_path):
    with pytest.raises(InputError, match=r"notes\.txt: plain text has no field for --keep-field"):
        kept(saved(tmp_path, "notes.txt", "a"), "id")


def test_keys_change_only_when_fields_are_kept():
    plain = (None, "text", "utf-8", "file", "fail")
    assert spell_read_settings(ReadSettings()) == plain
    assert spell_read_settings(ReadSettings(keep_fields=("id",))) == (*plain, ("keep_fields", ("id",)))


@pytest.mark.parametrize(
    ("values", "kind", "as_json"),
    [
        (["007", "2024-01-02", ""], pa.string(), False),
        ([True, False], pa.bool_(), False),
        ([0, -1, 2**63 - 1, -(2**63)], pa.int64(), False),
        ([0, 2**63 - 1, 2**64 - 1], pa.uint64(), False),
        ([0.1, 2**53, -(2**53), math.inf], pa.float64(), False),
        ([0.1, 2**53 + 1], pa.string(), True),
        ([-1, 2**63], pa.string(), True),
        ([1, 2**64], pa.string(), True),
        ([1, "1"], pa.string(), True),
        ([1, True], pa.string(), True),
        ([["é"], {"a": None}], pa.string(), True),
    ],
    ids=str,
)
def test_a_column_holds_all_its_values_exactly(values, kind, as_json):
    values = [*values, None]
    shards = [Texts.of([json.dumps([value]).encode()]) for value in values]
    columns = column_fields(["id"], [set().union(*(kinds_of(shard, 1)[0] for shard in shards))])
    file = io.BytesIO()
    pq.write_table(pa.table(to_columns(Texts.concatenated(shards), columns), schema=pa.schema(columns)), file)
    column = pq.read_table(file)["id"]
    assert column.type == kind
    found = column.to_pylist()
    if as_json:
        assert repr([text and json.loads(text) for text in found]) == repr(values)
    else:
        assert found == values


def test_a_field_that_no_record_has_is_refused():
    with pytest.raises(InputError, match="--keep-field idd: no record has a value"):
        column_fields(["id", "idd"], kinds_of(Texts.of([b"[1,null]"]), 2))
