import errno
import gc
import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import pipelines
from bpe import BpeError, InputError, Tokenizer, machine, storage
from bpe.training.trainer import Trainer
from pipelines.runners import launch
from pipelines.steps import graph
from tests.pipelines.killer import killing
from tests.support import BPE, jsonl, model_bytes, real_documents, run_bpe, server, usually, wait_until, write

OPTIONS = {"vocab_size": 2000, "shard_size": "130kB", "quiet": True}


@pytest.fixture(scope="module")
def run_until_killed():
    with killing() as run:
        yield run


def loads(output):
    try:
        return Tokenizer.load(output).vocab_size
    except InputError:
        return None


@pytest.mark.parametrize("overwrite", [False, True])
def test_after_a_kill_at_any_point_the_same_command_finishes(run_until_killed, tmp_path, overwrite):
    text = write(tmp_path / "text.jsonl", jsonl(real_documents()[:8]))
    options = {"inputs": text, "vocab_size": 300, "shard_size": text.stat().st_size // 2 + 1, "quiet": True}
    pipelines.train(**options, output=tmp_path / "whole")
    seen, reused = [], []
    for point in itertools.count(usually(overwrite, 0), usually(4, 1)):
        job = {"output": tmp_path / str(point), "overwrite": overwrite, **options}
        if overwrite:
            pipelines.cut(tmp_path / "whole", vocab_size=260, output=job["output"])
        if not run_until_killed("train", point, **job):
            break
        seen.append(loads(job["output"]))
        reused.append(pipelines.train(**job)["shards_reused"])
        assert model_bytes(job["output"]) == model_bytes(tmp_path / "whole")
        assert not list(job["output"].glob(".*"))
    assert [size for size, _ in itertools.groupby(seen)] == [260 if overwrite else None, 300]
    assert max(reused) == 2


def test_after_a_kill_in_a_cut_onto_itself_the_next_command_settles_the_folder(run_until_killed, model, tmp_path):
    pipelines.cut(model, vocab_size=300, output=tmp_path / "small")
    sizes = []
    for point in itertools.count(0, usually(2, 1)):
        folder = shutil.copytree(model, tmp_path / str(point))
        if not run_until_killed("cut", point, model=folder, vocab_size=300, output=folder, overwrite=True):
            break
        assert loads(folder) in (2000, 300)
        sizes.append(pipelines.diff(folder, model)["old_vocab_size"])
        assert model_bytes(folder) == model_bytes(model if sizes[-1] == 2000 else tmp_path / "small")
        assert (folder / "counts").exists() == (sizes[-1] == 2000)
    assert [size for size, _ in itertools.groupby(sizes)] == [2000, 300]


@pytest.mark.parametrize("damaged", [False, True])
def test_the_merge_loop_resumes_from_a_sound_checkpoint(run_until_killed, corpus, model, tmp_path, damaged):
    job = {"inputs": corpus, "output": tmp_path, "checkpoint_seconds": 0, **OPTIONS}
    assert run_until_killed("train", 80, **job)
    cells = list(tmp_path.glob("**/checkpoint-*/*/1-0"))
    assert cells
    for file in cells if damaged else ():
        file.write_bytes(file.read_bytes()[::-1])
    resumed = pipelines.train(**job)["merges_resumed"]
    assert resumed == 0 if damaged else 0 < resumed < 1744
    assert model_bytes(tmp_path) == model_bytes(model)


@pytest.mark.parametrize("point", ["shards/", "tokenizer.json", "manifest.json", "latest.json"])
def test_a_killed_retraining_does_not_block_the_next(run_until_killed, corpus, model, tmp_path, point):
    job = {"inputs": corpus, "output": tmp_path, **OPTIONS}
    assert run_until_killed("retrain", point, **job)
    assert loads(tmp_path) is None
    summary = pipelines.retrain(**job)
    assert model_bytes(tmp_path / "versions" / summary["latest"]) == model_bytes(model)


@pytest.mark.parametrize("kind", ["*.counts", "*.json"])
@pytest.mark.parametrize("damage", [None, lambda data: data[:-9], lambda data: data[:-40] + b"1" * 4 + data[-36:]])
def test_a_damaged_work_file_is_redone(corpus, model, tmp_path, kind, damage):
    mine = write(tmp_path / "work/runs/notes.txt", "not the job's")
    job = {
        "inputs": corpus,
        "output": tmp_path / "out",
        "work_dir": tmp_path / "work",
        "overwrite": True,
        **OPTIONS,
    }
    pipelines.train(**job)
    file = next((tmp_path / "work/shards").glob(kind))
    file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
    summary = pipelines.train(**job)
    assert (summary["shards_counted"], summary["shards_reused"]) == (1, 3)
    assert model_bytes(tmp_path / "out") == model_bytes(model)
    assert len(list((tmp_path / "work/shards").iterdir())) == 8
    assert list(mine.parent.iterdir()) == [mine]


@pytest.mark.parametrize("kind", [".counts", "/parts/"])
def test_a_work_file_damaged_during_the_run_is_redone(corpus, model, tmp_path, monkeypatch, capsys, kind):
    sound, once = storage.Location.write, iter([True])
    monkeypatch.setattr(
        storage.Location,
        "write",
        lambda file, data: sound(file, data[:-9] if kind in file.path and next(once, False) else data),
    )
    pipelines.train(corpus, output=tmp_path, **OPTIONS)
    assert "damaged; redoing it" in capsys.readouterr().err
    assert model_bytes(tmp_path) == model_bytes(model)


def test_every_step_may_run_twice_at_once(corpus, model, tmp_path, monkeypatch):
    once = graph.Fused.process

    def twice(step, element):
        element = element[0], list(element[1])
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(lambda _: list(once(step, element)), range(2)))[1]

    monkeypatch.setattr(graph.Fused, "process", twice)
    for _ in range(3):
        summary = pipelines.train(corpus, output=tmp_path, overwrite=True, **OPTIONS)
        assert summary["documents"] == len(real_documents())
        assert model_bytes(tmp_path) == model_bytes(model)
        assert loads(tmp_path) == 2000


def test_attempts_on_unequal_machines_share_one_budget(corpus, tmp_path, monkeypatch):
    from pipelines.steps import training_table

    choose, memories, budgets = training_table._SetBudget.__call__, iter([10**10, 50_000, 90_000]), []

    def twice(step, messages, run):
        drafts = list(messages)
        attempts = [next(choose(step, drafts, run)) for _ in range(2)]
        budgets.extend(attempt.budget for attempt in attempts)
        return attempts[1:]

    monkeypatch.setattr(training_table, "_SMALLEST_BUDGET", 0)
    monkeypatch.setattr(machine, "memory", lambda: 10**9 + 16 * next(memories))  # the launcher looks first
    monkeypatch.setattr(training_table._SetBudget, "__call__", twice)
    assert pipelines.train(corpus, output=tmp_path, **OPTIONS)["sampling"]["max_table_size"] == 50_000
    assert budgets == [50_000, 50_000]


def test_a_failed_merge_lets_go_of_the_trainer(corpus, tmp_path, monkeypatch):
    trainers = []

    def failing_run(trainer):
        trainers.append(weakref.ref(trainer))
        raise MemoryError

    monkeypatch.setattr(Trainer, "run", failing_run)
    gc.disable()
    try:
        with pytest.raises(BpeError, match="out of memory") as kept:
            pipelines.train(corpus, output=tmp_path, **OPTIONS)
    finally:
        gc.enable()
    assert kept.value and trainers[0]() is None


def test_a_job_that_ends_leaves_the_work_of_one_that_runs(corpus, model, tmp_path, monkeypatch, capsys):
    from pipelines.steps.sum import PlanSums

    plan, once = PlanSums.__call__, iter([True])

    def overtaken(*arguments):
        if next(once, False):
            run_bpe("train", corpus, "--output", tmp_path, "--vocab-size", 300)
        return plan(*arguments)

    monkeypatch.setattr(PlanSums, "__call__", overtaken)
    pipelines.train(corpus, output=tmp_path, overwrite=True, **OPTIONS)
    assert "redoing" not in capsys.readouterr().err
    assert model_bytes(tmp_path) == model_bytes(model) and not list(tmp_path.glob(".*"))


def test_a_users_files_stay_wherever_they_are(corpus, model, tmp_path):
    pipelines.cut(model, vocab_size=300, output=tmp_path)
    names = [".bpe-work/notes.txt", ".bpe-work/shards/a.json", ".bpe-publishing/notes.txt", "new_tokens.parquet"]
    theirs = [write(tmp_path / name, "mine") for name in (*names, ".notes.txt.0badf00d.partial", "counts/notes.txt")]
    summary = pipelines.train(corpus, output=tmp_path, overwrite=True, **OPTIONS)
    assert all(file.read_text() == "mine" for file in theirs)
    assert "new_tokens.parquet" in summary["warnings"][0]


class FailingFileSystem(MemoryFileSystem):
    protocol = "failing"
    fault = staticmethod(lambda: None)

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("failing:/"))

    def pipe_file(self, path, value, **options):
        if error := self.fault():
            super().pipe_file(path, value[: len(value) // 2])  # this store does not even write whole files
            raise error
        super().pipe_file(path, value, **options)


@pytest.fixture
def failing(monkeypatch, tmp_path):
    """Gives a URL whose store raises `fault(n)` at its nth write."""
    fsspec.register_implementation("failing", FailingFileSystem, clobber=True)
    monkeypatch.setattr(storage.retrying, "PAUSES", (0,) * 5)

    def arrange(fault):
        writes = itertools.count()
        monkeypatch.setattr(FailingFileSystem, "fault", staticmethod(lambda: fault(next(writes))))
        return f"failing://{tmp_path.name}"

    return arrange


def test_passing_errors_are_retried(failing, corpus, model):
    output = failing(lambda n: n % 4 == 0 and ConnectionResetError())
    pipelines.train(corpus, output=output, **OPTIONS)
    assert model_bytes(output) == model_bytes(model)


def test_a_full_store_never_leaves_a_model(failing, corpus):
    for point in itertools.count(0, usually(5, 1)):
        output = failing(lambda n: n >= point and OSError(errno.ENOSPC, "No space left")) + f"/{point}"  # noqa: B023
        try:
            pipelines.train(corpus, output=output, **OPTIONS | {"shard_size": "1GB"})
            break
        except BpeError as error:
            assert "No space left" in str(error)
        failing(lambda _: None)
        if loads(output) is None:
            assert not (storage.Location.of(output) / "tokenizer.json").entry()
            if point > 15:
                pipelines.train(corpus, output=output, **OPTIONS | {"vocab_size": 260})
    assert point > 15


def test_a_full_store_keeps_the_model_that_was_to_be_replaced(failing, model):
    for point in itertools.count(0, usually(3, 1)):
        output = failing(lambda _: None) + f"/{point}"
        pipelines.cut(model, vocab_size=300, output=output)
        before = model_bytes(output)
        failing(lambda n: n >= point and OSError(errno.ENOSPC, "No space left"))  # noqa: B023
        try:
            pipelines.cut(model, vocab_size=400, output=output, overwrite=True)
            break
        except BpeError as error:
            assert "No space left" in str(error)
        failing(lambda _: None)
        assert pipelines.diff(output, model)["old_vocab_size"] == 300
        assert model_bytes(output) == before
    assert point > 20


# The command, which sends itself SIGTERM at the first change to a path with some text in it, and is slow from then on.
SIGNALLED = """
import os, signal, sys, time
from bpe.storage import Location
from pipelines.cli import main
place, sent = sys.argv.pop(), []
def slow(method):
    def call(self, *arguments):
        if place in self.path and not sent:
            sent.append(os.kill(os.getpid(), signal.SIGTERM))
            time.sleep(0.5)
        return method(self, *arguments)
    return call
for name in ("write", "create", "copy_from", "remove"):
    setattr(Location, name, slow(getattr(Location, name)))
main()
"""


@pytest.mark.parametrize(
    ("command", "place", "status"),
    [
        *(("train", place, 130) for place in ("/parts/", "/budget")),
        *(("train", place, 0) for place in ("/old/", "out/vocab.json", "out/manifest.json", "/result.json")),
        *(("cut", place, 0) for place in ("/new/", "out/tokenizer.json")),
    ],
)
def test_the_status_after_a_signal_says_which_model_stands(corpus, model, tmp_path, command, place, status):
    output = shutil.copytree(model, tmp_path / "out")
    flags = [corpus if command == "train" else output, "--vocab-size=300", "--output", output, "--overwrite"]
    done = subprocess.run([sys.executable, "-c", SIGNALLED, command, *flags, place], capture_output=True, text=True)
    assert (done.returncode, loads(output)) == (status, 2000 if status else 300), done.stderr
    assert ("still holds the old output" if status else "too late") in done.stderr
    assert not (output / ".bpe-publishing").exists()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_publishes_nothing(model, tmp_path, stop):
    import gzip

    endless = gzip.compress("".join(real_documents()).encode()) * 100
    for number in range(8):
        write(tmp_path / f"in/{number}.txt.gz", endless)
    with server([*BPE, "train", tmp_path / "in", "--output", tmp_path / "out"], stderr=subprocess.PIPE) as job:
        wait_until(lambda: any(name.endswith(".counts") for *_, names in os.walk(tmp_path / "out") for name in names))
        job.send_signal(stop)
        assert job.wait(30) == 130
        assert b"Traceback" not in job.stderr.read()
    assert [file.name for file in (tmp_path / "out").iterdir()] == [".bpe-work"]


def test_a_failed_job_that_is_slow_to_end_leaves_nothing_after_the_next(corpus, tmp_path, monkeypatch):
    may_end, submit = threading.Event(), launch._Submission._submit

    def submit_and_linger(*arguments):
        try:
            submit(*arguments)
        finally:
            may_end.wait(60)

    with monkeypatch.context() as slow:
        slow.setattr(launch, "_STOP_SECONDS", 0)
        slow.setattr(launch._Submission, "_submit", submit_and_linger)
        with pytest.raises(InputError, match="line 1"):
            pipelines.train(write(tmp_path / "bad.jsonl", "{"), output=tmp_path / "out", **OPTIONS)
    assert (tmp_path / "out/.bpe-work").exists()
    may_end.set()
    wait_until(lambda: not any(isinstance(thread, launch._Submission) for thread in threading.enumerate()))
    pipelines.train(corpus, output=tmp_path / "out", **OPTIONS)
    assert not (tmp_path / "out/.bpe-work").exists()
