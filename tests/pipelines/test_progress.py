"""The files by which workers report, on a store with Cloud Storage's limits."""

import pickle
from types import SimpleNamespace

import pytest

from bpe import InputError
from bpe.storage import Location
from pipelines.work import remote_progress
from pipelines.work.folder import PLAN, WorkFolder
from pipelines.work.progress import Failure, Stopped
from pipelines.work.remote_progress import RemoteProgress
from tests.stores import gcs as gcs_module


@pytest.fixture
def clock(monkeypatch):
    """Of the workers and of the store. It moves only when a test moves it."""
    clock = SimpleNamespace(now=1000.0)
    for module in (remote_progress, gcs_module):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


@pytest.fixture
def work(gcs, gcs_store, clock):
    work = WorkFolder(Location.of(f"{gcs}/work", gcs_store.options))
    work.file(PLAN).write(b"")
    gcs_store.write_seconds = 1
    gcs_store.reset()
    return work


def new_worker(launcher):
    remote_progress._of_this_process.cache_clear()
    return pickle.loads(pickle.dumps(launcher))


def count_shards(worker, clock, shards, seconds):
    for _ in range(shards):
        for _ in range(10):
            clock.now += seconds / 10
            worker.advance("count", 1)
        worker.flush()


def test_quick_shards_draw_no_429_and_need_few_files(work, gcs_store, clock):
    launcher = RemoteProgress(work)
    count_shards(new_worker(launcher), clock, 50, seconds=0.25)
    assert not gcs_store.counts(429)
    assert launcher.poll().done == {"count": 500}
    assert len(work.file("progress").files()) <= 7
    work.abandon()
    assert not work.root.files()


def test_the_launcher_reads_only_what_has_changed_and_side_by_side(work, gcs_store, clock):
    launcher = RemoteProgress(work)
    workers = [new_worker(launcher) for _ in range(20)]
    for worker in workers:
        worker.advance("count", 1)
    gcs_store.reset()
    gcs_store.delay = 0.03
    assert launcher.poll().done == {"count": 20}
    assert gcs_store.counts() == {"list": 1, "read": 20} and gcs_store.most_at_once > 1
    clock.now += 3
    workers[0].advance("count", 5)
    gcs_store.reset()
    assert launcher.poll().done == {"count": 25}
    assert gcs_store.counts() == {"list": 1, "read": 1}


def test_a_worker_that_may_only_create_and_get_still_reports(work, gcs_store, clock, pauses):
    launcher = RemoteProgress(work)
    worker = new_worker(launcher)
    gcs_store.deny("list", "delete", "overwrite")
    count_shards(worker, clock, 3, seconds=20)
    worker.fail(Failure.of(InputError("a.jsonl is broken")))
    assert gcs_store.counts(403) == {"write": 1} and not pauses
    gcs_store.reset()
    state = launcher.poll()
    assert state.done == {"count": 30} and state.failure.message == "a.jsonl is broken"
    (note,) = state.notes
    assert "may not replace files" in note and "roles/storage.objectAdmin" in note


def test_a_refusal_is_said_once_and_not_asked_for_again(work, gcs_store, clock, caplog):
    launcher = RemoteProgress(work)
    gcs_store.deny("write", "list")
    count_shards(new_worker(launcher), clock, 5, seconds=60)
    assert caplog.text.count("cannot report progress") == 1
    launcher.poll()
    (note,) = launcher.poll().notes
    assert "progress cannot be shown: cannot list" in note
    assert gcs_store.counts(403) == {"write": 1, "list": 1}


def test_reports_go_on_after_an_outage_and_a_stop_is_seen(work, gcs_store, clock, pauses):
    launcher = RemoteProgress(work)
    worker = new_worker(launcher)
    gcs_store.throttle(1, seconds=7200)
    count_shards(worker, clock, 5, seconds=2)
    assert len(gcs_store.log) == 1
    count_shards(worker, clock, 1, seconds=30)
    assert launcher.poll().done == {"count": 60}
    assert launcher.stop()
    with pytest.raises(Stopped):
        count_shards(worker, clock, 1, seconds=5)
