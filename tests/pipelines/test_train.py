import collections
import contextlib
import hashlib
import json
import random
import sys
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tokenizers

import pipelines
from bpe import InputError, Tokenizer, machine, reference
from bpe.splitting.rules import SplitRules
from pipelines.steps import count_writer
from pipelines.steps import sum as summing
from tests.references import hugging_face_model, tiktoken_of
from tests.support import (
    NAMED_PATTERNS,
    free_port,
    jsonl,
    model_bytes,
    real_documents,
    server,
    translations,
    word_counts,
    write,
)


def train(inputs, output, **options):
    return pipelines.train(inputs, output=output, **{"vocab_size": 2000, "quiet": True} | options)


def assert_equals_hugging_face(folder, documents, **options):
    expected = hugging_face_model(documents, 2000, **options)
    assert json.loads((folder / "merges.json").read_text()) == expected["merges"]
    assert json.loads((folder / "vocab.json").read_text()) == expected["vocab"]


@pytest.mark.parametrize(
    "options",
    [
        *({"pattern": pattern} for pattern in [*NAMED_PATTERNS, "none", r"regex:\p{L}+|\d", r"regex:(?<=\s)\S+"]),
        {"normalize": "nfkc", "special_tokens": ["<|a|>", "<|b|>"]},
        {"max_token_bytes": 4, "min_frequency": 30},
    ],
    ids=str,
)
def test_real_text_gives_hugging_faces_merges_and_ids(corpus, tmp_path, options):
    train(corpus, tmp_path, **options)
    assert_equals_hugging_face(tmp_path, real_documents(), **options)


def test_every_file_is_as_designed(model):
    manifest = json.loads((model / "manifest.json").read_text())
    files = {str(file.relative_to(model)): file for file in model.rglob("*") if file.is_file()}
    assert manifest["files"] == {
        name: hashlib.sha256(file.read_bytes()).hexdigest() for name, file in files.items() if name != "manifest.json"
    }
    assert (manifest["format_version"], manifest["unicode_version"], manifest["stop_reason"]) == (
        1,
        "16.0.0",
        "vocab_size",
    )
    assert manifest["statistics"]["documents"] == len(real_documents())
    assert len(manifest["inputs"]["first_files"]) == pq.read_table(model / "inputs.parquet").num_rows == 4

    vocab, merges = (pq.read_table(model / name) for name in ("vocab.parquet", "merges.parquet"))
    assert vocab.column_names == ["id", "token", "text", "kind"]
    assert merges.column_names == ["rank", "left_id", "right_id", "id", "left", "right", "count"]
    assert vocab.to_pylist()[94] == {"id": 94, "token": b"\xa1", "text": "\\xa1", "kind": "byte"}
    tokens = vocab["token"].to_pylist()
    assert all(tokens[row["id"]] == row["left"] + row["right"] for row in merges.to_pylist())
    assert merges["count"].to_pylist() == sorted(merges["count"].to_pylist(), reverse=True)
    assert pq.read_schema(next(model.glob("counts/*"))).types == [pa.binary(), pa.int64(), pa.string()]
    assert word_counts(model) == collections.Counter(
        w for d in real_documents() for w in reference.split(d, SplitRules.of("o200k"))
    )
    pairs = json.loads((model / "merges.json").read_text())
    assert (model / "merges.txt").read_text().splitlines() == ["#version: 0.2", *map(" ".join, pairs)]


@pytest.mark.parametrize(("workers", "shard_size"), [(1, "1GB"), (3, "20kB")])
def test_the_model_is_the_same_however_the_work_is_divided(model, tmp_path, workers, shard_size):
    documents = random.Random(workers).sample(real_documents(), len(real_documents()))
    files = [write(tmp_path / f"in/{n}.jsonl", jsonl(documents[n::7])) for n in range(7)]
    train(files[::-1], tmp_path / "out", workers=workers, shard_size=shard_size)
    assert model_bytes(tmp_path / "out") == model_bytes(model)


def test_spilling_and_rounds_of_summing_change_nothing(corpus, model, tmp_path, monkeypatch):
    monkeypatch.setattr(count_writer, "_COUNTER_WORDS", 200)
    monkeypatch.setattr(count_writer, "MAX_WORDS", 500)
    monkeypatch.setattr(summing, "STEP_BYTES", 4000)
    monkeypatch.setattr(summing, "_SMALL_STEP_BYTES", 20_000)
    summary = train(corpus, tmp_path, shard_size="50kB")
    assert "sum 2" in summary["stage_seconds"]
    assert model_bytes(tmp_path) == model_bytes(model)
    assert word_counts(tmp_path) == word_counts(model)
    assert summary["table_words"] == len(word_counts(model))


def test_summing_reads_each_file_a_bounded_number_of_times():
    from pipelines.steps.chain import Run
    from pipelines.steps.messages import ShardCounts
    from pipelines.work.count_files import CountFile
    from pipelines.work.progress import Progress

    files = [CountFile(str(n), "web", list(range(0, 33 * 2**19, 2**19)), [0] * 32) for n in range(10_000)]
    first = summing.sum_words(summing.SumPlan(summing.rounds_for(10_000 * 2**26, 10_000), 10_000, 1)).steps[0]
    *tasks, _ = first([ShardCounts(files=files)], Run(None, Progress()))
    assert sum(file.size for task in tasks for file in task.files) == sum(file.size for file in files)
    assert sum(len(task.files) for task in tasks) <= 32 * len(files)
    assert max(sum(file.size for file in task.files) for task in tasks) <= summing.STEP_BYTES


def test_count_then_train_equals_train(corpus, tmp_path):
    options = {"pattern": "gpt2", "special_tokens": ["<s>"], "normalize": "nfc"}
    counted = pipelines.count(corpus, output=tmp_path / "table", quiet=True, **options)
    assert "vocab_size" not in counted
    train(corpus, tmp_path / "direct", **options)
    for table in ("table", "table/counts", "table/counts/*"):
        summary = train(None, tmp_path / "later", counts=tmp_path / table, overwrite=True)
        assert (summary["bytes_read"], summary["documents"]) == (0, counted["documents"])
        assert model_bytes(tmp_path / "later") == model_bytes(tmp_path / "direct")
    with pytest.raises(InputError, match="was counted with 'gpt2'"):
        train(None, tmp_path / "other", counts=tmp_path / "table", pattern="o200k")
    with pytest.raises(InputError, match="only a word table"):
        Tokenizer.load(tmp_path / "table")
    write(tmp_path / "table/counts/part-00000.parquet", b"x")
    with pytest.raises(InputError, match="checksum"):
        train(None, tmp_path / "other", counts=tmp_path / "table")


def test_a_plain_table_with_string_words_and_repeated_rows(model, tmp_path):
    counts = word_counts(model)
    write(tmp_path / "spark/_SUCCESS", b"")
    for half, kind in enumerate([pa.decimal128(38, 0), pa.float64()]):
        halves = pa.array([(count + half) // 2 for count in counts.values()]).cast(kind)
        pq.write_table(
            pa.table({"Word": [w.decode() for w in counts], "count": halves}),
            tmp_path / f"spark/{half}.parquet",
            500,
        )
    train(None, tmp_path / "out", counts=tmp_path / "spark", shard_size="30kB")
    assert model_bytes(tmp_path / "out") == model_bytes(model)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"word": ["ab"], "n": [1]}, "this has word, n"),
        ({"word": ["ab", None], "count": [1, 1]}, "null"),
        ({"word": ["ab"], "count": [-1]}, "negative"),
        ({"word": ["ab"], "count": [1.5]}, "whole numbers"),
        ({"word": ["ab"], "count": [2.0**60]}, "exact"),
        ({"word": [1], "count": [1]}, "string or binary"),
        ({"word": ["ab", "ab"], "count": [2**62, 2**62]}, "passes 2"),
    ],
)
def test_bad_tables_are_refused(tmp_path, columns, message):
    pq.write_table(pa.table(columns), tmp_path / "table.parquet")
    with pytest.raises(InputError, match=message):
        train(None, tmp_path / "out", counts=tmp_path / "table.parquet")


def test_a_finished_output_is_replaced_only_on_request_and_on_success(corpus, tmp_path):
    output, note = tmp_path / "out", write(tmp_path / "out/notes.txt", "mine")
    train(corpus, output, vocab_size=300)
    before = model_bytes(output)
    with pytest.raises(InputError, match="--overwrite"):
        train(corpus, output)
    with pytest.raises(InputError, match="line 1"):
        train(write(tmp_path / "bad.jsonl", "{"), output, overwrite=True)
    assert model_bytes(output) == before
    train(corpus, output, overwrite=True)
    assert Tokenizer.load(output).vocab_size == 2000
    pipelines.count(corpus, output=output, overwrite=True, quiet=True)
    assert sorted(file.name for file in output.iterdir()) == [
        "counts",
        "inputs.parquet",
        "manifest.json",
        note.name,
    ]


def test_files_that_are_not_a_finished_output_are_not_replaced_either(corpus, tmp_path):
    for name in ("vocab.json", "counts/part-00001.parquet"):
        with pytest.raises(InputError, match=f"already has a {name}"):
            train(corpus, write(tmp_path / name[0] / name, "mine").parents[name.count("/")])


def test_an_output_that_another_job_finished_meanwhile_stays(corpus, model, tmp_path, monkeypatch):
    from pipelines.steps.learn import _MergeLoop

    run = _MergeLoop._merge

    def overtaken(*arguments):
        pipelines.cut(model, vocab_size=300, output=tmp_path)
        return run(*arguments)

    monkeypatch.setattr(_MergeLoop, "_merge", overtaken)
    with pytest.raises(InputError, match="another job"):
        train(corpus, tmp_path)
    assert Tokenizer.load(tmp_path).vocab_size == 300


def sources(tmp_path, **settings):
    paths = {name: write(tmp_path / f"{name}.jsonl", jsonl(translations(name))) for name in ("de", "ru")}
    return [{"name": name, "paths": [path], **settings.get(name, {})} for name, path in paths.items()]


def test_weight_three_equals_three_copies(tmp_path):
    summary = train(None, tmp_path / "weighted", sources=sources(tmp_path, ru={"weight": 3}))
    assert_equals_hugging_face(tmp_path / "weighted", translations("de") + translations("ru") * 3)
    assert summary["sources"]["ru"]["share"] > summary["sources"]["ru"]["raw_share"]
    train(None, tmp_path / "light", sources=sources(tmp_path, de={"weight": 0.1}, ru={"weight": 0.3}))
    train(None, tmp_path / "later", counts=tmp_path / "weighted")
    assert model_bytes(tmp_path / "light") == model_bytes(tmp_path / "later") == model_bytes(tmp_path / "weighted")


def test_shares_and_temperature(tmp_path):
    mix = train(None, tmp_path / "a", sources=sources(tmp_path, de={"share": 0.9}))["sources"]
    assert mix["de"]["share"] == pytest.approx(0.9, abs=1e-4)
    mix = train(None, tmp_path / "b", sources=sources(tmp_path), temperature=2)["sources"]
    assert mix["de"]["share"] / mix["ru"]["share"] == pytest.approx(
        (mix["de"]["bytes"] / mix["ru"]["bytes"]) ** 0.5, 1e-3
    )


@pytest.mark.parametrize("is_ours", [True, False])
def test_shares_for_some_of_a_tables_sources(tmp_path, is_ours):
    texts = [{"name": n, "paths": [write(tmp_path / f"{n}.jsonl", jsonl(translations(n)))]} for n in ("de", "fr", "ru")]
    pipelines.count(sources=texts, output=tmp_path / "table", quiet=True)
    table = tmp_path / "table" if is_ours else (tmp_path / "table/counts").rename(tmp_path / "plain")

    def mixed(de, fr):
        shares = [{"name": "de", "share": de}, {"name": "fr", "share": fr}]
        return train(None, tmp_path / "out", counts=table, sources=shares, vocab_size=300)["sources"]

    for shares in ((0.5, 0.5), (0.6, 0.405)):
        with pytest.raises(InputError, match=r"leaves nothing .*: ru"):
            mixed(*shares)
    assert {name: round(source["share"], 3) for name, source in mixed(0.5, 0.3).items()} == {
        "de": 0.5,
        "fr": 0.3,
        "ru": 0.2,
    }


def test_files_of_one_name_in_two_archives_are_two_files(tmp_path):
    for name in "ab":
        with zipfile.ZipFile(tmp_path / f"{name}.zip", "w") as archive:
            archive.writestr("train.txt", name * 3)
    inputs = [f"zip://train.txt::{tmp_path}/{name}.zip" for name in ("a", "b", "./a")]
    train(inputs, tmp_path / "out")
    assert word_counts(tmp_path / "out") == {b"aaa": 1, b"bbb": 1}


def test_files_of_one_path_on_two_hosts_are_two_files(tmp_path):
    ports = [free_port(), free_port()]
    with contextlib.ExitStack() as servers:
        for name, port in zip("ab", ports, strict=True):
            folder = write(tmp_path / name / "train.txt", name * 3).parent
            command = [sys.executable, "-m", "http.server", port, "--bind", "127.0.0.1", "--directory", folder]
            servers.enter_context(server(command, port))
        train([f"http://127.0.0.1:{port}/train.txt" for port in ports], tmp_path / "out")
    assert word_counts(tmp_path / "out") == {b"aaa": 1, b"bbb": 1}


def test_a_table_above_the_budget_is_sampled_or_refused(corpus, model, tmp_path, capsys):
    summary = train(corpus, tmp_path / "a", max_table_size="60kB")
    assert 40_000 < summary["table_bytes"] <= 60_000
    assert "sampled" in capsys.readouterr().err
    assert json.loads((tmp_path / "a/manifest.json").read_text())["sampling"]["threshold"] > 1
    assert word_counts(tmp_path / "a") == word_counts(model)
    train(corpus, tmp_path / "b", max_table_size="60kB", shard_size="30kB", workers=1)
    assert model_bytes(tmp_path / "b") == model_bytes(tmp_path / "a") != model_bytes(model)
    with pytest.raises(InputError, match="GB of memory"):
        train(corpus, tmp_path / "c", max_table_size="60kB", exact=True)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/pod/job",
            {"pod/memory.max": "3000000", "pod/job/memory.max": "max", "pod/job/cpu.max": "50000 100000"},
        ),
        (
            "4:memory:/host\n1:cpu:/",
            {
                "memory/memory.limit_in_bytes": "3000000",
                "cpu/cpu.cfs_quota_us": "9",
                "cpu/cpu.cfs_period_us": "9",
            },
        ),
    ],
)
def test_container_limits_count(tmp_path, monkeypatch, membership, files):
    monkeypatch.setattr(machine, "MEMBERSHIP", write(tmp_path / "cgroup", membership))
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    for name, content in files.items():
        write(tmp_path / name, content)
    assert (machine.memory(), machine.cores()) == (3_000_000, 1)


def test_extending_and_cutting_equal_training_at_that_size(corpus, model, tmp_path):
    train(corpus, tmp_path / "small", vocab_size=1000)
    pipelines.cut(model, vocab_size=1000, output=tmp_path / "cut")
    assert model_bytes(tmp_path / "cut") == model_bytes(tmp_path / "small")
    train(corpus, tmp_path / "grown", base=tmp_path / "cut")
    assert model_bytes(tmp_path / "grown") == model_bytes(model)
    with pytest.raises(InputError, match="between 256 and 2,000"):
        pipelines.cut(model, vocab_size=2001, output=tmp_path / "more")


@pytest.mark.parametrize("name", ["gpt2", "roberta"])
def test_extending_a_foreign_model_with_russian(request, name, tmp_path):
    base, russian = request.getfixturevalue(name), translations("ru")
    old = tokenizers.Tokenizer.from_file(str(base))
    text, size = write(tmp_path / "ru.jsonl", jsonl(russian[1::2])), old.get_vocab_size()
    summary = train(text, tmp_path / "out", base=base, vocab_size=size + 500, special_tokens=["<|ru|>"])
    new = tokenizers.Tokenizer.from_file(str(tmp_path / "out/tokenizer.json"))
    assert old.get_vocab().items() <= new.get_vocab().items()
    assert new.token_to_id("<|ru|>") == size
    heldout = "".join(russian[::2])
    assert len(new.encode(heldout).ids) < 0.6 * len(old.encode(heldout).ids)
    assert new.encode("plain English <mask>").ids == old.encode("plain English <mask>").ids
    ids = Tokenizer.load(tmp_path / "out").encode(heldout)
    assert ids == new.encode(heldout, add_special_tokens=False).ids
    new_tokens = pq.read_table(tmp_path / "out/new_tokens.parquet").to_pylist()
    assert len(new_tokens) == 500
    for row in new_tokens[1:]:
        spelled = new.id_to_token(row["id"])
        assert [token.id for token in new.model.tokenize(spelled)] == [row["id"]]
        assert [token.id for token in old.model.tokenize(spelled)] == row["base_ids"]
    if name == "gpt2":
        assert tiktoken_of(tmp_path / "out").encode(heldout) == ids
    else:
        assert any("tiktoken is not written" in note for note in summary["notes"])
    for conflict, message in [({"pattern": "o200k"}, "base tokenizer"), ({"vocab_size": 32768}, "too small")]:
        with pytest.raises(InputError, match=message):
            train(text, tmp_path / "other", **{"base": base, "vocab_size": size + 9} | conflict)


def test_a_users_own_pipeline_gives_the_same_model(model, tmp_path):
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions

    def run(documents, output):
        with beam.Pipeline("FnApiRunner", PipelineOptions(["--direct_num_workers=2"])) as pipeline:
            kept = pipeline | beam.Create([*documents, "drop me"]) | beam.Filter(lambda text: text != "drop me")
            _ = kept | pipelines.TrainVocabulary(output=output, vocab_size=2000)

    run(real_documents(), tmp_path / "out")
    assert model_bytes(tmp_path / "out") == model_bytes(model)
    assert not list((tmp_path / "out").glob(".*"))
    with pytest.raises(Exception, match="corpus is empty"):
        run([], tmp_path / "nothing")


def test_each_launch_of_one_graph_is_a_run_of_its_own(tmp_path):
    import apache_beam as beam
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner
    from apache_beam.transforms.environments import EmbeddedPythonEnvironment

    text, pipeline = tmp_path / "text", beam.Pipeline("FnApiRunner")
    documents = pipeline | beam.Create([text]) | beam.Map(lambda file: file.read_text())
    summaries = documents | pipelines.TrainVocabulary(output=tmp_path / "out", vocab_size=257, overwrite=True)
    _ = summaries | beam.Map(lambda summary: (tmp_path / "bytes").write_text(str(summary["text_bytes"])))
    template = pipeline.to_runner_api(default_environment=EmbeddedPythonEnvironment.default())
    for letter, size in (("a", 5), ("b", 7)):
        write(text, letter * size)
        FnApiRunner().run_via_runner_api(template, pipeline.options)
        assert (tmp_path / "bytes").read_text() == str(size)
        assert Tokenizer.load(tmp_path / "out").decode([256]) == letter * 2
