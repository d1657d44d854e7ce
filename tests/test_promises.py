"""The released interface, and what releases have stored. Add to these; never change them, or the files in stored/."""

import json
import shutil
from datetime import UTC, datetime

import fsspec
import pytest

import bpe
import pipelines
from bpe.formats.manifest import Settings
from bpe.storage import Location
from pipelines.output.history import History
from pipelines.spec.config import config_keys
from pipelines.work import keys
from pipelines.work.count_files import Blocks
from pipelines.work.folder import WorkFolder
from pipelines.work.shards import ShardStore
from pipelines.work.stored_sum import StoredSum
from tests.support import ROOT, model_bytes

STORED = ROOT / "tests/stored/v1"
TEXT = "the lowest café<|end|>"
IDS = [257, 69, 268, 275, 84, 279, 278, 0]
KEYS = """
    inputs sources counts on output overwrite vocab_size pattern special_tokens normalize min_frequency
    max_token_bytes tie_break base temperature max_table_size exact format text_field encoding documents include
    exclude on_bad_record max_bad_share grow_by max_regression max_shrink runner workers shard_size work_dir
    checkpoint_seconds storage_options beam_args project region worker_image labels coordinator_memory wait
    dry_run quiet
"""
LATER_KEYS = """
    parallel digits like alphabet character_coverage max_piece_length dummy_prefix split_digits split_by_script
    superwords max_token_words balance global_merges parity_window parity_alpha ban whole_characters bos_token
    eos_token pad_token unk_token add_bos add_eos added_tokens reserved_tokens special_ids chat_template text_column
    group_by sample reject_on model to allow_special top max_reread
"""


def test_what_came_after_1_0():
    for name in ("audit", "export", "prune", "tokenize", "train_from_iterator"):
        assert callable(getattr(pipelines, name))
    assert set(LATER_KEYS.split()) <= config_keys().keys()


def test_the_exported_names_and_config_keys():
    assert {"BpeError", "InputError", "Tokenizer"} <= set(bpe.__all__)
    for name in ("TrainVocabulary", "count", "cut", "diff", "evaluate", "report", "retrain", "train"):
        assert callable(getattr(pipelines, name))
    assert set(KEYS.split()) <= config_keys().keys()


@pytest.mark.parametrize("name", ["model", "model/tokenizer.json"])
def test_the_stored_model_encodes_as_it_did(name):
    assert bpe.Tokenizer.load(STORED / name).encode(TEXT, allow_special=True) == IDS


def test_the_stored_word_table_gives_the_stored_model(tmp_path):
    pipelines.train(counts=STORED / "table", output=tmp_path, vocab_size=280, quiet=True)
    assert (tmp_path / "tokenizer.json").read_bytes() == (STORED / "model/tokenizer.json").read_bytes()


def test_the_stored_history_goes_on(tmp_path):
    history = History(Location.of(shutil.copytree(STORED / "history", tmp_path / "history")))
    assert [(row["status"], row["vocab_size"]) for row in history.describe()["versions"]] == [
        ("published", 280),
        ("latest", 285),
    ]
    summary = pipelines.retrain(STORED / "corpus.txt", output=history.root.url, grow_by=2, pattern="o200k", quiet=True)
    assert (summary["status"], summary["vocab_size"], summary["diff"]["keeps_ids"]) == ("published", 287, True)
    history.roll_back()
    history.roll_back()
    assert bpe.Tokenizer.load(history.root.url).encode(TEXT, allow_special=True) == IDS


def test_the_stored_work_folder_opens(tmp_path):
    work = Location.of(shutil.copytree(STORED / "history/.bpe-work", tmp_path / "work"))
    store, text_bytes = ShardStore(WorkFolder(work)), set()
    for key in WorkFolder(work).shard_files():
        tables = [Blocks(work, file).table() for file in store.load(key).files]
        text_bytes.add(sum(table.total(table.words.lengths) for table in tables))
    assert text_bytes == {
        json.loads((STORED / "model/manifest.json").read_text())["statistics"]["sources"]["default"]["bytes"]
    }


@pytest.fixture
def jobs():
    """stored/v1-jobs at the URL where 1.0 wrote it, with the dates that its corpus had."""
    memory = fsspec.filesystem("memory")
    memory.put(str(STORED.with_name("v1-jobs")), "/v1-jobs", recursive=True)
    for path in memory.find("/v1-jobs/corpus"):
        memory.store[path].created = datetime(2026, 12, 25, tzinfo=UTC)
    yield lambda command, output, **options: getattr(pipelines, command)(
        config="memory://v1-jobs/job.toml", output=f"memory://v1-jobs/{output}", **options
    )
    memory.rm("/v1-jobs", recursive=True)


def test_a_quiet_night_does_not_grow_the_stored_model():
    memory = fsspec.filesystem("memory")
    memory.put(str(STORED), "/v1", recursive=True)
    memory.store["/v1/corpus.txt"].created = datetime(2026, 12, 25, 14, 36, 56, 938432, UTC)
    options = {"output": "memory://v1/history", "special_tokens": ["<|end|>"], "grow_by": 5}
    night = pipelines.retrain("memory://v1/corpus.txt", **options)
    assert (night["status"], night["vocab_size"], night["bytes_read"]) == ("unchanged", 285, 0)


def test_the_stored_rollback_stands_and_its_counts_are_reused(jobs):
    night = jobs("retrain", "rolled-back", vocab_size=295)
    assert (night["status"], night["vocab_size"], night["bytes_read"]) == ("unchanged", 290, 0)
    night = jobs("retrain", "rolled-back", vocab_size=296)
    assert (night["status"], night["shards_counted"], night["bytes_read"]) == ("published", 0, 0)


def test_the_stored_rejection_is_not_made_again(jobs):
    night = jobs("retrain", "rejected", vocab_size=260)
    assert (night["status"], night["version"][:4]) == ("rejected", "0002")


def test_the_stored_unfinished_job_resumes(jobs):
    summary = jobs("train", "unfinished", base="memory://v1-jobs/rejected", vocab_size=305, min_frequency=1)
    assert (summary["bytes_read"], summary["shards_reused"], summary["merges_resumed"]) == (0, 2, 7)


def test_a_later_setting_changes_no_key_while_it_is_at_its_default():
    class Later(Settings):
        flavour: str = "plain"

    stored = json.loads((STORED / "model/manifest.json").read_text())
    keyed = [Later(**stored["settings"], flavour=flavour) for flavour in ("plain", "sweet")]
    plain, sweet = (keys.job_key("memory://v1/model", one, stored["inputs"]["sha256"]) for one in keyed)
    assert plain == stored["job"] != sweet


@pytest.fixture
def bases():
    """stored/v1-bases: a history grown from another tool's file, and a model whose pattern has `&&`."""
    memory = fsspec.filesystem("memory")
    memory.put(str(STORED.with_name("v1-bases")), "/v1-bases", recursive=True)
    memory.store["/v1-bases/corpus.txt"].created = datetime(2026, 12, 25, tzinfo=UTC)
    yield Location.of("memory://v1-bases")
    memory.rm("/v1-bases", recursive=True)


def test_a_quiet_night_with_another_tools_base_stays_quiet(bases):
    history, base = (bases / "history").url, (bases / "base/tokenizer.json").url
    tokenizer = bpe.Tokenizer.load(history)
    assert tokenizer.encode("the lowest <|end|><|new|>", allow_special=True) == [257, 69, 268, 288, 0, 280]
    assert tokenizer.encode("", add_special_tokens=True) == [0, 0]
    options = {"base": base, "output": history, "special_tokens": ["<|new|>"], "quiet": True}
    assert pipelines.retrain((bases / "corpus.txt").url, vocab_size=290, **options)["status"] == "unchanged"
    night = pipelines.retrain((bases / "corpus.txt").url, vocab_size=291, **options)
    assert (night["status"], night["bytes_read"]) == ("published", 0)
    assert night["diff"]["settings"]["pad_token"] == {"old": None, "new": "<|end|>"}


def test_a_stored_pattern_keeps_the_meaning_that_1_0_gave_it(bases, tmp_path):
    import tokenizers

    model, ids = bases / "ampersands", [267, 220, 257, 220, 267]
    assert bpe.Tokenizer.load(model.url).encode("a&b the a&b") == ids
    (model / "tokenizer_config.json").write(b'{"model_max_length": 7}')
    with pytest.warns(UserWarning, match="changed after training"):
        assert bpe.Tokenizer.load(model.url).encode("a&b the a&b") == ids
    pipelines.export(model.url, output=tmp_path, quiet=True)
    assert tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode("a&b the a&b").ids == ids


def test_the_stored_history_in_format_2_encodes_as_it_did_and_stays_quiet():
    memory = fsspec.filesystem("memory")
    memory.put(str(STORED.with_name("v2")), "/v2", recursive=True)
    memory.store["/v2/corpus.txt"].created = datetime(2026, 12, 25, tzinfo=UTC)
    tokenizer = bpe.Tokenizer.load("memory://v2/history")
    ids = tokenizer.encode("the lowest<think>12<|eos|>", allow_special=True, add_special_tokens=True)
    assert ids == [281, 256, 68, 267, 274, 83, 284, 16, 17, 282]
    assert pipelines.retrain(config="memory://v2/job.toml")["status"] == "unchanged"


def test_the_stored_work_folder_in_format_2_serves_the_next_night(tmp_path, capsys):
    memory = fsspec.filesystem("memory")
    memory.put(str(STORED.with_name("v2-work")), "/v2-work", recursive=True)
    memory.rm("/v2-work/corpus/b.txt")
    for path in memory.find("/v2-work/corpus"):
        memory.store[path].created = datetime(2026, 12, 25, tzinfo=UTC)
    history, options = Location.of("memory://v2-work/history"), {"vocab_size": 270, "quiet": True}
    work = WorkFolder(history / ".bpe-work")
    stored = StoredSum.load(work, work.newest_sums_record(keys.history_key(str(history))))
    assert [held.indexes for held in stored.held] == [[0, 1, 2]]
    night = pipelines.retrain("memory://v2-work/corpus", output=history.url, **options)
    assert (night["status"], night["bytes_read"]) == ("published", 0) and "redoing" not in capsys.readouterr().err
    pipelines.train("memory://v2-work/corpus", output=tmp_path, **options)
    assert model_bytes((history / "versions" / night["version"]).url) == model_bytes(tmp_path)


def test_what_1_0_counted_of_files_that_it_misread_is_not_reused():
    memory, url = fsspec.filesystem("memory"), "memory://v1-misread"
    memory.put(str(STORED.with_name("v1-misread")), "/v1-misread", recursive=True)
    for path in memory.find("/v1-misread"):
        memory.store[path].created = datetime(2026, 12, 25, tzinfo=UTC)
    files = [f"{url}/good.txt", f"{url}/rows.psv"]
    nights = [pipelines.retrain(files, output=f"{url}/history", vocab_size=262, quiet=True) for _ in "ab"]
    assert [(night["status"], night["documents"]) for night in nights] == [("published", 3), ("unchanged", 3)]
    assert nights[0]["input_changes"]["changed"]["files"] == nights[0]["input_changes"]["added"]["files"] == 0
    with pytest.raises(bpe.InputError, match="Git LFS"):
        pipelines.count(f"{url}/pointer.txt", output=f"{url}/table", work_dir=f"{url}/work", quiet=True)
    memory.rm("/v1-misread", recursive=True)


@pytest.fixture
def kinds():
    """stored/v2-kinds: a history of characters, a model with superwords and groups, and tokenized text."""
    memory = fsspec.filesystem("memory")
    memory.put(str(STORED.with_name("v2-kinds")), "/v2-kinds", recursive=True)
    memory.store["/v2-kinds/corpus.jsonl"].created = datetime(2026, 12, 27, tzinfo=UTC)
    yield Location.of("memory://v2-kinds")
    memory.rm("/v2-kinds", recursive=True)


def test_the_stored_history_of_characters_encodes_as_it_did_and_goes_on(kinds):
    version = next((STORED.with_name("v2-kinds") / "characters/versions").iterdir())
    for model in ((kinds / "characters").url, version / "tokenizer.model", version / "tokenizer.json"):
        ids = bpe.Tokenizer.load(model).encode("the lowest[REF] café 中")
        assert ids == [267, 264, 271, 3, 279, 280, 232, 188, 177]
    job = {"output": (kinds / "characters").url, "alphabet": "characters", "added_tokens": ["[REF]"], "quiet": True}
    nights = [pipelines.retrain((kinds / "corpus.jsonl").url, vocab_size=size, **job) for size in (300, 301)]
    assert [(night["status"], night["bytes_read"]) for night in nights] == [("unchanged", 0), ("published", 0)]


def test_the_stored_superwords_and_their_grouped_table(kinds, tmp_path):
    ids = bpe.Tokenizer.load((kinds / "superwords").url).encode("the lowest of the newer café")
    assert ids == [259, 278, 282, 279, 276]
    summary = pipelines.train(counts=(kinds / "superwords").url, vocab_size=275, output=tmp_path / "a", quiet=True)
    pipelines.cut((kinds / "superwords").url, vocab_size=275, output=tmp_path / "b")
    assert list(summary["sources"]) == ["en", "fr"] and model_bytes(tmp_path / "a") == model_bytes(tmp_path / "b")


def test_the_stored_ids_are_still_ours_and_are_what_a_job_writes(kinds):
    before = {name: (kinds / "ids" / name).read() for name in (kinds / "ids").files() if name != "manifest.json"}
    job = {"model": (kinds / "characters").url, "to": "megatron", "overwrite": True, "quiet": True}
    pipelines.tokenize((kinds / "corpus.jsonl").url, output=(kinds / "ids").url, **job)
    assert len(before) == 2 and before == {name: (kinds / "ids" / name).read() for name in before}
