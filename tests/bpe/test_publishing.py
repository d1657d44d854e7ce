"""The publisher by itself: every point of failure, on a disk and on a store that has no links."""

import itertools
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from bpe import InputError
from bpe.storage import Location, Publisher, StorageError, check_writable, locking, publishing, read_published
from tests.support import wait_until, write

OLD = {"index": b"old index", "a": b"old a", "gone": b"old", "sub/b": b"old b", "sub/gone": b"old"}
NEW = {"index": b"new index", "a": b"new a", "added": b"new", "sub/b": b"new b", "more/c": b"new c"}
MINE = {"weights": b"the user's"}
NAMES = sorted({*OLD, *NEW})


class Killed(BaseException):
    pass


@pytest.fixture(params=["file", "memory"])
def root(request, tmp_path):
    return Location.of(f"{request.param}://{tmp_path}")


def publish(folder, files):
    with Publisher(folder).transaction() as transaction:
        transaction.commit(files, remove=NAMES, markers=["index"])


def old_folder(folder):
    for name, data in (OLD | MINE).items():
        (folder / name).write(data)
    return folder


def on_storage(folder):
    return {name: (folder / name).read() for name in folder.files()}


def as_read(folder):
    def read(view):
        return {name: data for name in NAMES if (data := (view / name).read_if_there()) is not None}

    return read_published(folder, NAMES, read)


def before_each_change(patch, action):
    def wrapped(method):
        def call(file, *arguments):
            action(file)
            return method(file, *arguments)

        return call

    for name in ("write", "replace", "copy_from", "move_from", "remove"):
        patch.setattr(Location, name, wrapped(getattr(Location, name)))


@pytest.mark.parametrize("largest_backup", [0, 1000])
@pytest.mark.parametrize(("error", "lasts"), [(Killed, 10**6), (StorageError, 10**6), (StorageError, 1)])
def test_a_failure_at_any_point(root, monkeypatch, error, lasts, largest_backup):
    monkeypatch.setattr(publishing, "LARGEST_BACKUP", largest_backup)
    seen = []
    for point in itertools.count():
        folder = old_folder(root / str(point))
        changes = itertools.count()

        def fail(_, point=point, changes=changes):
            if point <= next(changes) < point + lasts:
                raise error("down")

        with monkeypatch.context() as patch:
            before_each_change(patch, fail)
            try:
                publish(folder, NEW)
                expected = [NEW]
            except (Killed, StorageError) as raised:
                expected = [NEW] if "stored whole" in str(raised) else [OLD]
        if next(changes) <= point:
            break
        seen.append(as_read(folder))
        assert seen[-1] in ([OLD, NEW] if error is Killed else expected)
        if (folder / "index").entry():  # other programs see no mix either
            assert {name: data for name, data in on_storage(folder).items() if name in NAMES} in (OLD, NEW)
        Publisher(folder).recover()
        assert on_storage(folder) == seen[-1] | MINE
    assert OLD in seen and NEW in seen


def test_a_full_store_leaves_the_old_output(root, monkeypatch):
    folder = old_folder(root)
    copy = Location.copy_from
    is_full = []

    def copy_until_full(file, source):
        if is_full or file == folder / "sub/b":
            is_full.append(True)
            raise StorageError("full")
        copy(file, source)

    with monkeypatch.context() as patch, pytest.raises(StorageError, match=r"^full$"):
        patch.setattr(Location, "copy_from", copy_until_full)
        publish(folder, NEW)
    assert as_read(folder) == OLD
    Publisher(folder).recover()
    assert on_storage(folder) == OLD | MINE


def test_a_reader_that_is_overtaken_reads_again(root):
    folder = old_folder(root)
    once = iter([True])

    def read(view):
        first = (view / "a").read()
        if next(once, False):
            publish(folder, NEW)
        return first, (view / "index").read()

    assert read_published(folder, ["a", "index"], read) == (NEW["a"], NEW["index"])


def test_writers_take_turns(gcs, gcs_options, tmp_path):
    def add_one(folder):
        with Publisher(folder).transaction() as transaction:
            count = ((folder / "index").read_if_there() or b"") + b"x"
            transaction.commit({"index": count, "a": count}, markers=["index"])

    for folder in (Location.of(tmp_path), Location.of(f"{gcs}/out", gcs_options)):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(add_one, [folder] * 6))
        assert on_storage(folder) == {"index": b"x" * 6, "a": b"x" * 6}


def test_a_streamed_file_outlives_another_jobs_tidying(root):
    with Publisher(root) as publisher:
        with publisher.open("sub/large") as file:
            file.write(b"one ")
            publish(root, {"index": b"theirs"})
            file.write(b"two")
        publish(root, {"index": b"theirs again"})
        staged = publisher.staged("sub/large")
        inode = root.is_local and os.stat(staged.file.path).st_ino
        with publisher.transaction() as transaction:
            transaction.commit({"sub/large": staged, "index": b"ours"}, markers=["index"])
    assert on_storage(root) == {"sub/large": b"one two", "index": b"ours"}
    assert not root.is_local or os.stat((root / "sub/large").path).st_ino == inode


def test_a_job_that_fails_while_it_streams_leaves_nothing(root):
    with pytest.raises(ZeroDivisionError), Publisher(root) as publisher, publisher.open("large") as file:
        file.write(bytes(1 // 0))
    assert not root.files()


def test_a_large_file_is_uploaded_once_and_copied_once(gcs, gcs_store, monkeypatch):
    monkeypatch.setattr(publishing, "LARGEST_BACKUP", 100)
    folder = Location.of(f"{gcs}/out", gcs_store.options)
    (folder / "large").write(bytes(10**5))
    gcs_store.reset()
    with Publisher(folder) as publisher:
        with publisher.open("large") as file:
            file.write(b"x" * 10**5)
        with publisher.transaction() as transaction:
            transaction.commit({"large": publisher.staged("large")})
    assert gcs_store.counts()["copy"] == 1 and gcs_store.bytes_sent() < 10**5
    assert on_storage(folder) == {"large": b"x" * 10**5}


def test_a_lease_is_kept_while_it_is_renewed_and_taken_over_when_not(tmp_path, monkeypatch):
    monkeypatch.setattr(locking, "LEASE_SECONDS", 0.3)
    file = Location.of(f"memory://{tmp_path}/lock")
    file.write(b"0123456789ab-0123456789ab-1-0")  # of a process on another host
    with locking.locked(file) as confirm:
        wait_until(lambda: not file.read().endswith(b"-0"))
        with pytest.raises(locking.Locked), locking.locked(file, wait=False):
            pass
        with pytest.raises(StorageError, match="taken over"):
            wait_until(lambda: file.write(b"theirs") or confirm())
    assert file.read() == b"theirs"


def test_the_stage_of_a_silent_job_on_another_host_is_kept_for_two_days(root):
    today = int(time.time() // 86_400)
    for token, day in (("a" * 12, today), ("b" * 12, today - 3)):
        (root / f".bpe-publishing/writer-{token}-0123456789ab-1-{day}").write(b"")
        (root / f".bpe-publishing/stage-{token}/new/a").write(b"")
    Publisher(root).recover()
    assert ["a" * 12 in name for name in root.files()] == [True, True]


def leave_a_journal(folder, monkeypatch):
    killed = threading.Event()

    def kill(file):
        if killed.is_set() or file == folder / "a":
            killed.set()
            raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        before_each_change(patch, kill)
        publish(folder, NEW)


def test_a_journal_does_not_overrule_what_another_program_wrote_later(root, monkeypatch):
    leave_a_journal(old_folder(root), monkeypatch)
    (root / "index").write(b"later")
    assert as_read(root)["index"] == b"later"
    Publisher(root).recover()
    assert (root / "index").read() == b"later" and ".bpe-publishing" not in root.children()


@pytest.mark.parametrize(
    ("old", "new", "message"), [(b'"gone"', b'"../notes"', "damaged"), (b'version": 1', b'version": 2', "upgrade")]
)
def test_a_journal_that_cannot_be_trusted_is_refused(root, monkeypatch, old, new, message):
    leave_a_journal(old_folder(root / "out"), monkeypatch)
    journal = root / "out/.bpe-publishing/commit.json"
    journal.write(journal.read().replace(old, new))
    with pytest.raises(InputError, match=message):
        Publisher(root / "out").recover()


def test_the_next_writer_removes_partial_files_and_probes(tmp_path):
    folder = Location.of(tmp_path)
    probes = [".bpe-probe-0123456789ab", "..bpe-probe-0123456789ab.0badf00d.partial"]
    for name in [".a.0badf00d.partial", "sub/.b.0badf00d.partial", ".page.0badf00d.partial", *probes]:
        write(tmp_path / name, "left")
    write(tmp_path / ".notes.0badf00d.partial", "mine")
    publish(folder, NEW)
    (folder / "page").write(b"page")
    assert on_storage(folder) == NEW | {"page": b"page", ".notes.0badf00d.partial": b"mine"}
    write(tmp_path / probes[1], "left")
    check_writable(folder)
    assert not (tmp_path / probes[1]).exists()


def test_a_job_that_has_lost_its_lease_changes_nothing_more(tmp_path):
    file = Location.of(f"memory://{tmp_path.name}/lock")
    lease = locking._Lease(file)
    with lease.held(wait=True) as confirm:
        file.write(b"0123456789ab-0123456789ab-1-0")  # another host has taken it
        with pytest.raises(StorageError):
            lease._renew()  # as the thread that renews it finds
        with pytest.raises(StorageError, match="another has taken over"):
            confirm()


def test_a_job_that_failed_is_no_writer_any_more_even_on_other_hosts(tmp_path, monkeypatch):
    failed = Publisher(Location.of(tmp_path))
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(locking, "_this_host", lambda: "0123456789ab")
        failed.announce()
    with Publisher(failed.folder).transaction() as transaction:
        assert transaction.has_other_writers()
        failed.withdraw()
        assert not transaction.has_other_writers()


def test_a_publisher_can_be_used_again(tmp_path):
    publisher = Publisher(Location.of(tmp_path))
    for _ in range(2):
        publisher.begin()
        with Publisher(publisher.folder).transaction() as transaction:
            assert transaction.has_other_writers()
        with publisher.transaction() as transaction:
            transaction.commit({"a": b"a"})
