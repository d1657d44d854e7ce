"""Files that are easily taken for something else, and those that their own tools read and others refuse."""

import bz2
import gzip
import io
import json
import random
import shutil

import pyarrow as pa
import pytest
import zstandard
from warcio.warcwriter import WARCWriter

import pipelines
from bpe import InputError
from pipelines.corpus.read_context import Statistics
from tests.reading import COMPRESSORS, DOCUMENTS, LINES, RECORDS, ROWS, arrow, parquet, read, table
from tests.support import jsonl, write

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'4d7a' * 16}\nsize 12345\n"


@pytest.mark.parametrize("name", ["a.txt", "a.txt.gz", "a.parquet", "a.jsonl.zst", "a.zip", "a", "logo.png"])
@pytest.mark.parametrize("settings", [{}, {"format": "text", "on_bad_record": "skip"}])
def test_a_pointer_is_an_error_under_any_name(tmp_path, name, settings):
    for content in (POINTER, "\ufeff" + POINTER.replace("\n", "\r\n")):
        for path in (write(tmp_path / name, content), tmp_path):
            with pytest.raises(InputError, match=f"{name}: .*Git LFS pointer.*git lfs pull"):
                read(path, **settings)
    with pytest.raises(InputError, match="git annex get"):
        read(write(tmp_path / name, "/annex/objects/SHA256E-s9--4d7a.txt\n"), **settings)


def test_a_text_about_pointers_is_text(tmp_path):
    assert read(write(tmp_path / "a.txt", f"A pointer:\n{POINTER}")) == [f"A pointer:\n{POINTER}"]


def warc(documents, kind="conversion", packed=True):
    file = io.BytesIO()
    writer = WARCWriter(file, gzip=packed)
    writer.write_record(writer.create_warcinfo_record("a.warc.wet.gz", {"isPartOf": "a crawl"}))
    for number, text in enumerate(documents):
        headers, payload = {"WARC-Identified-Content-Language": ["deu", "eng"][number % 2]}, io.BytesIO(text.encode())
        writer.write_record(writer.create_warc_record(f"urn:{number}", kind, payload, warc_headers_dict=headers))
    return file.getvalue()


def spark(rows):
    """As univocity 2.9, which Spark uses, writes with Spark's settings: a backslash is escaped only inside quotes."""

    def cell(text):
        escaped = text.replace("\\", "\\\\").replace('"', '\\"')
        return f'"{escaped}"' if {*text} & {*'",\r\n'} else text

    return "".join(",".join(cell(str(text)) for text in row) + "\n" for row in rows)


def zstd_long(data):
    parameters = zstandard.ZstdCompressionParameters.from_level(1, window_log=31, enable_ldm=True)
    stream = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    return stream.compress(data) + stream.flush()


FORMS = {
    "a.warc.wet.gz": (warc(DOCUMENTS), {}),
    "crawl.txt": (warc(DOCUMENTS, packed=False), {}),
    "array": (json.dumps(RECORDS, indent=2), {}),
    "array.dat": (json.dumps([{"meta": {"a": [1]}, **record} for record in RECORDS], indent="\t").encode("utf-16"), {}),
    "objects": ("\n".join(json.dumps(record, indent=1) for record in RECORDS), {}),
    "long-first": (json.dumps([{"html": "x" * 99_000, **record} for record in RECORDS], indent=1), {}),
    "rows.psv": (table(ROWS, delimiter="|"), {}),
    "rows.dat": (table(ROWS, delimiter="\t"), {}),
    "000000_0": (table(ROWS), {}),
    "long.jsonl.zst": (zstd_long(LINES), {}),
    "padded.jsonl.gz": (gzip.compress(LINES[:50]) + bytes(9) + gzip.compress(LINES[50:]) + bytes(10240), {}),
    "padded.jsonl.bz2": (bz2.compress(LINES) + bytes(512), {}),
    "spark.csv": (spark(ROWS), {"format": "spark-csv"}),
    "part-00000.csv": (spark(ROWS[1:]), {"format": "spark-csv", "text_column": 2}),
    "headless.tsv": (table(ROWS[1:], delimiter="\t"), {"text_column": 2}),
    "headless.csv": ("\ufeff" + table([row[::-1] for row in ROWS[1:]], delimiter=";"), {"text_column": 1}),
    "headless": (table(zip(DOCUMENTS)), {"text_column": 1}),
}


@pytest.mark.parametrize("name", FORMS)
def test_it_gives_the_clean_files_documents(tmp_path, name):
    assert read(write(tmp_path / name, FORMS[name][0]), 997, **FORMS[name][1]) == DOCUMENTS


@pytest.mark.parametrize(
    "content",
    ['{\n "name": "a config"\n}\n', "[section]\ntext: 1\n", "text, as it were, is all\nand no more\n", "[{1}]"],
)
def test_what_only_resembles_records_stays_text(tmp_path, content):
    assert read(write(tmp_path / "file", content)) == [content]


@pytest.mark.parametrize("end", ["zst", "gz", "bz2"])
def test_a_cut_is_noticed_at_every_length(tmp_path, end):
    text = " ".join(random.Random(1).choices(["a", "bc", "def", "ghij"], k=300)).encode()
    for pack in (COMPRESSORS[end], *[zstd_long] * (end == "zst")):
        packed = pack(text)
        for size in range(10, len(packed), 3):
            with pytest.raises(InputError, match="truncated or corrupt"):
                read(write(tmp_path / f"a.txt.{end}", packed[:size]))


def test_raw_warc_and_damaged_wet_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"a.warc.gz, record 2: this is raw WARC.*WET"):
        read(write(tmp_path / "a.warc.gz", warc(["GET / HTTP/1.1\r\n\r\n"], "resource")), on_bad_record="skip")
    whole = warc(DOCUMENTS[:2], packed=False)
    for damaged in (whole[:-9], whole[:-200], whole.replace(b"zwei", b"zweiter"), whole + b"junk\r\n"):
        with pytest.raises(InputError, match=r"a.wet, record \d"):
            read(write(tmp_path / "a.wet", damaged), on_bad_record="skip")


def test_wet_can_be_grouped_by_a_header(tmp_path):
    file = write(tmp_path / "a.warc.wet.gz", warc(DOCUMENTS))
    summary = pipelines.count(file, output=tmp_path / "out", group_by="WARC-Identified-Content-Language", quiet=True)
    assert {name: source["documents"] for name, source in summary["sources"].items()} == {"deu": 3, "eng": 2}


def test_sparks_backslashes(tmp_path):
    texts = ['say "hi", ok', "C:\\dir\\\\x", "a,C:\\dir\\\\x", "end\\", "a,end\\", 'q\\"x', '"start', 'x\\y\n"z"\\\n']
    file = write(tmp_path / "a.csv", spark([("n", "text"), *enumerate(texts * 2000)]))
    assert read(file, format="spark-csv") == texts * 2000
    for text in ('say "hi" now', 'say "a", and go', 'at the "end"'):
        with pytest.raises(InputError, match="--format spark-csv"):
            read(write(tmp_path / "b.csv", spark([("n", "text"), (1, text), (2, "more")])))


def test_a_table_without_a_header_names_the_option(tmp_path):
    file = write(tmp_path / "a.tsv", "1\t2\n3\tfour\n")
    with pytest.raises(InputError, match="--text-column"):
        read(file)
    assert read(file, text_column=2) == ["2", "four"]
    with pytest.raises(InputError, match=r"a\.tsv: --text-column is 3"):
        read(file, text_column=3)
    with pytest.raises(InputError, match="not both"):
        pipelines.count(file, output=tmp_path / "out", text_field="text", text_column=1)


MESSAGES = [
    {"role": "system", "content": "one"},
    {"role": "user", "content": [{"type": "text", "text": "two"}, {"type": "image"}, "three"]},
    {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:"}}]},
    {"role": "assistant", "content": [{"type": "thinking", "thinking": "four"}, {"type": "tool_use", "input": {}}]},
    {"role": "user", "content": [{"type": "tool_result", "content": [{"type": "output_text", "text": "five"}]}]},
]


def test_the_parts_of_a_message(tmp_path):
    wanted, record = ["one", "two", "three", "four", "five"], {"messages": MESSAGES}
    kind = pa.list_(pa.struct({"content": pa.json_()}))
    stored = [[{"content": json.dumps(message["content"])} for message in MESSAGES]]
    column = pa.array(stored, pa.list_(pa.struct({"content": pa.string()}))).cast(kind)
    files = {"a.jsonl": json.dumps(record), "a.json": json.dumps([record]), "a.parquet": parquet({"messages": column})}
    for name, content in files.items():
        assert read(write(tmp_path / name, content), text_field="messages.content") == wanted
    parts = [[{"content": [{"type": "text", "text": "two"}, {"type": "image", "text": None}]}]]
    assert read(write(tmp_path / "b.parquet", parquet({"messages": parts})), text_field="messages.content") == ["two"]
    with pytest.raises(InputError, match="line 1: a part of the type 'poem'"):
        read(write(tmp_path / "c.jsonl", jsonl([[{"type": "poem", "verse": "lost"}]])))


@pytest.mark.parametrize("form", [parquet, arrow])
def test_maps_and_list_views_give_what_json_does(tmp_path, form):
    maps = [{"id": "1", "body": "one"}, None, {"Body": "two"}, {"id": "4"}, {"body": None}]
    lists = [["a", "b"], None, [], ["c", None], ["d"]]
    columns = {
        "meta": pa.array(maps, pa.map_(pa.string(), pa.string())),
        "view": pa.array(lists, pa.list_view(pa.string())),
        "large": pa.array(
            [[{"x": text} for text in row or ()] for row in lists], pa.large_list_view(pa.struct({"x": pa.string()}))
        ),
    }
    file = write(tmp_path / "a.data", form(columns))
    with pytest.raises(InputError, match="row 4: no field 'body'"):
        read(file, text_field="meta.body")
    for one in (file, write(tmp_path / "a.jsonl", jsonl(maps, "meta"))):
        seen = Statistics()
        assert read(one, text_field="meta.body", on_bad_record="skip", statistics=seen) == ["one", "two"]
        assert seen.bad_records == 1
    assert read(file, text_field="view") == read(file, text_field="large.x") == ["a", "b", "c", "d"]


@pytest.mark.parametrize("depth", [501, 900, 5000])
@pytest.mark.parametrize(("name", "layout"), [("a.jsonl", "{}\n{}\n{}"), ("a.json", "[{},\n{},\n{}]")])
def test_deep_nesting_is_a_bad_record(tmp_path, name, layout, depth):
    def nested(depth):
        return '{"text": ' + "[" * depth + '"]x"' + "]" * depth + "}"

    file = write(tmp_path / name, layout.format(nested(0), nested(depth + 1), nested(400)))
    with pytest.raises(InputError, match=f"{name}, line 2: the record is nested too deeply"):
        read(file)
    assert read(file, on_bad_record="skip") == ["]x", "]x"]


@pytest.mark.parametrize(
    ("name", "content", "options", "is_warned"),
    [
        ("a.txt", "id|text\n1|a", {"text_field": "text"}, True),
        ("a.py", "pass", {"text_field": "body"}, True),
        ("a.jsonl", LINES, {"text_field": "text", "format": "text"}, True),
        ("a.warc.wet.gz", warc(["a"]), {"text_field": "text"}, True),
        ("a.jsonl", LINES, {"text_column": 1}, True),
        ("part-0", LINES, {"text_field": "text"}, False),
        ("rows.psv", "id|text\n1|a", {"text_field": "text"}, False),
    ],
    ids=range(7),
)
def test_an_option_without_effect_is_warned_of(tmp_path, capsys, name, content, options, is_warned):
    file = write(tmp_path / name, content)
    for given in ({"inputs": file, **options}, {"sources": [{"name": "a", "paths": file, **options}]}):
        pipelines.count(output=tmp_path / "out", dry_run=True, **given)
        assert ("has no effect" in capsys.readouterr().err) == is_warned


@pytest.mark.parametrize("glob", ["", "**/*.txt"])
def test_an_earlier_model_is_passed_over_and_reported(tmp_path, model, gpt2, glob):
    write(tmp_path / "in/notes/merges.txt", "on merges of companies")
    write(shutil.copytree(model, tmp_path / "in/old") / "mine.txt", "my own")
    for name in ("merges.txt", "vocab.json"):
        write(tmp_path / "in/theirs" / name, "a b")
    summary = pipelines.count(tmp_path / "in" / glob, output=tmp_path / "out", quiet=True)
    assert (summary["files"], summary["text_bytes"]) == (2, 28)
    assert summary["warnings"] == [f"passed over the tokenizer in {tmp_path}/in/old and 1 other"]
    assert read(model / "merges.txt")[0].startswith("#version")
    with pytest.raises(InputError, match=r"no matching file.*passed over the tokenizer"):
        read(model)


@pytest.mark.parametrize("option", ["output", "work_dir"])
def test_a_folder_of_the_corpus_as_the_jobs_own_is_warned_of(tmp_path, option):
    write(tmp_path / "in/en/a.txt", "some text")
    options = {"output": tmp_path / "out", "overwrite": True, "quiet": True, option: tmp_path / "in/de"}
    assert not any(pipelines.count(tmp_path / "in", **options)["warnings"] for _ in range(2))
    write(tmp_path / "in/de/2026/b.txt", "etwas Text")
    (warning,) = pipelines.count(tmp_path / "in", **options)["warnings"]
    assert warning.startswith(f"{tmp_path}/in/de/2026 is not read, because --{option.replace('_', '-')} is")
    assert not pipelines.count(tmp_path / "in", exclude=["b.txt"], **options)["warnings"]
