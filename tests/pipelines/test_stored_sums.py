"""`retrain` starts from the previous run's sum, and always gives the word table that counting afresh gives."""

import random
import shutil

import pyarrow.parquet as pq
import pytest

import pipelines
from bpe.storage import Location
from pipelines.runners.launch import launch
from pipelines.runners.session import Session
from pipelines.steps import sum as summing
from pipelines.work import keys
from pipelines.work.files import DamagedWork
from tests.support import jsonl, real_documents, run_bpe, usually, write


class Runs:
    def __init__(self, folder):
        self.folder, self.root, self.sources = folder, folder / "root", {"a": "a", "b": "b"}
        self.shards = self.root / ".bpe-work/shards"
        for number in range(12):
            self.put(f"{'ab'[number % 2]}/{number}.jsonl", number)

    def put(self, name, number):
        return write(self.folder / name, jsonl(real_documents()[number::40])).stat().st_size

    def work_files(self, pattern):
        files = list(self.shards.glob(pattern))
        assert files, f"no work file matches {pattern}"
        return files

    def options(self, **options):
        sources = [{"name": name, "paths": [str(self.folder / path)]} for name, path in self.sources.items()]
        return {"sources": sources, "shard_size": "50kB", "quiet": True} | options

    def retrain(self, **options):
        summary = pipelines.retrain(**self.options(output=self.root, vocab_size=300, max_shrink=1) | options)
        fresh = pipelines.count(**self.options(output=self.folder / "fresh", overwrite=True))
        tables = (self.root / "versions" / summary["version"], self.folder / "fresh")
        ours, theirs = (sorted(map(str, pq.read_table(table / "counts").to_pylist())) for table in tables)
        assert ours == theirs
        assert (summary["documents"], summary["text_bytes"]) == (fresh["documents"], fresh["text_bytes"])
        return summary


@pytest.fixture
def runs(tmp_path):
    return Runs(tmp_path)


@pytest.fixture
def reads(monkeypatch):
    """The paths that are read."""
    paths, read = [], Location.read
    monkeypatch.setattr(
        Location, "read", lambda file, *span, **more: paths.append(file.path) or read(file, *span, **more)
    )
    return paths


def test_old_shards_are_not_read_again(runs, reads):
    first = runs.retrain()
    old = {str(file) for file in runs.work_files("*.*")}
    size = runs.put("a/new.jsonl", 20)
    reads.clear()
    second = runs.retrain()
    assert not old.intersection(reads)
    assert (second["bytes_read"], second["shards_counted"], second["shards_reused"]) == (
        size,
        1,
        first["shards_counted"],
    )
    assert len(list(runs.shards.glob("sums/*/*"))) == 1

    (runs.folder / "b/1.jsonl").unlink()
    reads.clear()
    assert runs.retrain()["bytes_read"] == 0
    assert len(old.intersection(reads)) == 2  # the record and the counts of the shard that had this file
    assert runs.retrain(vocab_size=301)["shards_counted"] == 0


@pytest.mark.parametrize("step_bytes", [summing.STEP_BYTES, 1500])
def test_any_run_of_changes(runs, monkeypatch, step_bytes):
    """With small steps, the stored sum is of narrow ranges, which the changes reach in a later round."""
    chance, default = random.Random(step_bytes), summing.STEP_BYTES
    for number in range(12, usually(15, 17)):
        monkeypatch.setattr(summing, "STEP_BYTES", step_bytes if number < 14 else default)
        assert ("sum 2" in runs.retrain()["stage_seconds"]) == (step_bytes != default)
        gone, changed, hidden = chance.sample(sorted(runs.folder.glob("[ab]/[0-9]*")), 3)
        for file in runs.folder.glob("[ab]/.*"):
            file.rename(file.with_name(file.name[1:]))
        gone.unlink()
        hidden.rename(hidden.with_name(f".{hidden.name}"))
        runs.put(changed, number + 20)
        runs.put(f"{chance.choice('ab')}/{number}.jsonl", number)


def test_sources_may_be_renamed_swapped_and_dropped(runs):
    runs.retrain()
    for runs.sources in ({"a": "a", "c": "b"}, {"a": "a", "b": "a", "c": "b"}, {"a": "b", "b": "a"}, {"b": "a"}):
        assert runs.retrain()["bytes_read"] == 0


@pytest.mark.parametrize(
    "damaged", ["sums/*/*/*.counts", "sums/*/*/sums.json", "*.counts", *usually([], ["*.json", "sums"])]
)
def test_damage_costs_only_time(runs, damaged):
    runs.retrain()
    for file in runs.work_files(damaged):
        shutil.rmtree(file) if file.is_dir() else file.write_bytes(file.read_bytes()[:-9])
    (runs.folder / "a/0.jsonl").unlink()
    runs.retrain()
    runs.put("a/new.jsonl", 20)
    runs.retrain()


@pytest.mark.parametrize("damaged", ["sums/*/*/*.counts", "*.json"])
def test_where_no_launcher_tries_again_damage_costs_one_run(runs, monkeypatch, capsys, damaged):
    runs.retrain()
    for file in runs.work_files(damaged):
        file.write_bytes(file.read_bytes()[:-9])
    (runs.folder / "a/0.jsonl").unlink()
    with monkeypatch.context() as unwatched, pytest.raises(DamagedWork):
        unwatched.setattr(Session, "run", lambda self, job, *_, **__: launch(self.runner, job, self.display))
        runs.retrain()
    runs.retrain()
    assert "redoing" not in capsys.readouterr().err


def test_clean_removes_the_sum_of_a_history_that_was_moved(runs):
    runs.retrain()
    runs.root = runs.root.rename(runs.folder / "moved")
    runs.put("a/new.jsonl", 20)
    runs.retrain()
    sums = runs.root / ".bpe-work/shards/sums"
    before = {*sums.iterdir()}
    run_bpe("clean", runs.root)
    assert len(before) == 2 and [file.name for file in sums.iterdir()] == [keys.history_key(str(runs.root))]
