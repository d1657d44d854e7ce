"""What a `Location` asks of each kind of store, and what it makes of the answers."""

import gzip
import logging
import pickle
import threading
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from bpe.errors import NotFound, StorageError
from bpe.storage import Changed, Entry, Forbidden, Location, retrying
from bpe.storage.stores import azure as azure_module
from tests.stores import WebStore

TEXT = b"Some words, and some more words.\n" * 100


def put_packed(file, data):
    """As `gcloud storage cp -Z` stores a file."""
    from azure.storage.blob import ContentSettings

    encoding = {
        "gs": {"fixed_key_metadata": {"content_encoding": "gzip"}},
        "s3": {"ContentEncoding": "gzip"},
        "az": {"content_settings": ContentSettings(content_encoding="gzip")},
    }
    file.fs.pipe_file(file.path, data, **encoding[file.protocol])


def test_a_version_is_the_same_from_a_listing_a_look_up_and_the_driver(cloud_bucket):
    """Stored keys hold the versions that the driver's own listing gave."""
    root, store = cloud_bucket
    (file := root / "a/b [1] é.txt").write(TEXT)
    store.reset()
    entry = file.entry()
    assert (root / "a").entry() is (root / "none").entry() is root.entry() is None
    assert store.counts() == {"stat": 3}
    assert root.files() == {"a/b [1] é.txt": entry}
    assert entry == Entry.of_info(root.fs.find(root.path, detail=True)[file.path]) and entry.mark
    assert [path.is_folder() for path in (root, root / "a", file, root / "none")] == [True, True, False, False]
    assert (root.children(), (root / "a").level("b"), (root / "a").level("c")) == (
        ["a"],
        ({file.name: entry}, []),
        ({}, []),
    )


def test_a_listed_version_is_read_in_one_request(cloud_bucket):
    root, store = cloud_bucket
    (root / "a.txt").write(TEXT)
    file, version = pickle.loads(pickle.dumps(root / "a.txt")), root.files()["a.txt"].version
    store.reset()
    assert file.read(version=version) == file.read() == TEXT
    assert file.read(5, 10, version=version) == file.read(5, 10) == TEXT[5:10]
    assert file.read(3000, 10**6, version=version) == file.read(3000) == TEXT[3000:]
    assert store.counts() == {"read": 6}


def assert_changes_are_noticed(file):
    for content in (TEXT, b""):
        file.write(content)
        version = file.entry().version
        assert file.read(version=version) == content
        for other in (TEXT.upper(), b"short"):
            file.write(other)
            for span in [(None, None), (100, 200)]:
                with pytest.raises(Changed, match=f"{file} changed during the run"):
                    file.read(*span, version=version)
        file.remove()
        with pytest.raises(Changed, match="was removed"):
            file.read(version=version)


def test_a_changed_object_is_not_read(cloud_bucket, pauses):
    assert_changes_are_noticed(cloud_bucket[0] / "a.txt")
    assert not pauses


@pytest.mark.parametrize("protocol", ["file", "memory"])
def test_a_changed_file_is_not_read(tmp_path, protocol, pauses):
    assert_changes_are_noticed(Location.of(f"{protocol}://{tmp_path}/a.txt"))
    assert not pauses


def test_a_gzip_encoded_object_is_read_as_it_is_stored(cloud_bucket):
    file, packed = cloud_bucket[0] / "a.txt", gzip.compress(TEXT)
    put_packed(file, packed)
    size, version = file.entry()
    assert size == len(packed)
    assert file.read(version=version) == packed
    assert file.read(0, 20) + file.read(20, size, version=version) == packed
    assert file.read() == TEXT  # a config or a tokenizer.json may be stored so too


def test_a_web_servers_encodings(tmp_path):
    with WebStore(compresses=True) as store:
        store.put("plain.txt", TEXT)
        store.put("packed.txt", packed := gzip.compress(TEXT), "gzip")
        for name, stored in [("plain.txt", TEXT), ("packed.txt", packed)]:
            file = Location.of(f"{store.url}/{name}")
            version = file.entry().version
            store.reset()
            assert file.read(version=version) == stored
            assert file.read(10, 30, version=version) == stored[10:30]
            assert store.counts() == {"read": 2}
            file.download(str(tmp_path / name))
            assert (tmp_path / name).read_bytes() == stored
            assert file.read() == TEXT
            store.put(name, stored[::-1])
            with pytest.raises(Changed):
                file.read(10, 30, version=version)


def test_a_refusal_is_told_at_once(cloud_bucket, pauses):
    root, store = cloud_bucket
    (file := root / "a.txt").write(TEXT)
    version = file.entry().version
    store.deny("read", "stat", "list", "write", "delete")
    actions = [file.read, lambda: file.read(version=version), file.entry, root.files, (root / "b").is_folder]
    for action in [*actions, lambda: file.write(b""), file.remove]:
        store.log.clear()
        with pytest.raises(Forbidden, match=f"cannot .* {root}.*its permissions"):
            action()
        assert len(store.log) == 1
    assert not pauses


@pytest.mark.parametrize("status", [429, 503])
def test_a_store_that_names_a_wait_gets_it(cloud_bucket, pauses, caplog, status):
    root, store = cloud_bucket
    file = root / "a.txt"
    for action in (lambda: file.write(TEXT), file.read, lambda: file.read(1, 2), file.entry, root.files, file.remove):
        store.reset()
        pauses.clear()
        store.throttle(7, seconds=60, status=status)  # more than the usual tries
        with caplog.at_level(logging.WARNING, "bpe.storage"):
            action()
        assert len(store.log) == 8 and len(pauses) == 7 and all(60 <= pause <= 66 for pause in pauses)
    assert f"a wait of 60 s before we read {file}" in caplog.text


def test_waits_have_a_limit_and_may_be_dates(pauses):
    with WebStore() as store:
        store.throttle(2, seconds=7200)  # a look-up tries HEAD, and then GET
        with pytest.raises(StorageError, match="a wait of 7200 s, so try again later"):
            Location.of(f"{store.url}/a.txt").entry()
        assert not pauses
        store.throttle(10, seconds=400)
        with pytest.raises(StorageError, match="try again later"):
            Location.of(f"{store.url}/a.txt").read()
        assert len(pauses) == 2
    later = format_datetime(datetime.now(UTC) + timedelta(days=1), usegmt=True)
    assert 80_000 < retrying.asked_wait({"Retry-After": later}) <= 86_400
    assert retrying.asked_wait({"Retry-After": "soon"}) is None


def test_ctrl_c_does_not_sit_out_another_threads_wait(gcs, gcs_options):
    waiting, released, ended = threading.Event(), threading.Event(), threading.Event()

    def action(is_interrupted):
        if is_interrupted:
            waiting.wait(30)
            raise KeyboardInterrupt
        waiting.set()
        released.wait(30)
        ended.set()

    with pytest.raises(KeyboardInterrupt):
        Location.of(gcs, gcs_options).each(action, [True, False])
    assert not ended.is_set()
    released.set()


def test_a_long_listing_goes_on_from_the_page_that_failed(gcs_store, pauses):
    for number in range(50):
        gcs_store.put(f"b/{number:02}", b"")
    gcs_store.page_size = 10
    gcs_store.before = lambda *_: len(gcs_store.log) == 3 and gcs_store.throttle(1, seconds=1)
    assert len(Location.of("gs://b", gcs_store.options).files()) == 50
    assert (gcs_store.counts(200), gcs_store.counts(429)) == ({"list": 5}, {"list": 1})


def test_files_are_removed_in_batches(cloud_bucket):
    root, store = cloud_bucket
    names = [f"work/{number} [a].arrow" for number in range(102)]
    root.each(lambda name: (root / name).write(b"x"), [*names, "work/1 a.arrow"])
    store.reset()
    root.remove_files(names)
    assert store.counts() == {"batch": 2 if root.protocol == "gs" else 1}
    assert list(root.files()) == ["work/1 a.arrow"]
    root.remove_files(names[:3])  # which are gone
    store.deny("batch")
    root.remove_files(["work/1 a.arrow", "none"])
    assert not root.files()


def test_a_refusal_within_a_batch_is_not_passed_over(gcs_store):
    for number in range(30):
        gcs_store.put(f"b/{number}", b"")
    gcs_store.deny("delete")
    with pytest.raises(Forbidden, match="cannot remove gs://b/0"):
        Location.of("gs://b", gcs_store.options).remove_files(map(str, range(30)))
    assert gcs_store.counts() == {"batch": 1, "delete": 1}


@pytest.mark.parametrize("is_there", [False, True])
def test_of_two_conditional_writes_the_store_lets_one_through(cloud_bucket, is_there, pauses):
    root, store = cloud_bucket
    file = root / "latest.json"
    if is_there:
        file.write(b"old")

    def overtake(kind, _):  # after the writer's last look
        if kind == "write":
            store.reset()
            file.write(b"theirs")

    seen, store.before = file.entry(), overtake
    assert not file.replace(seen, b"ours")
    assert file.read() == b"theirs" and not pauses
    assert file.replace(file.entry(), b"ours") and file.read() == b"ours"


def test_a_copy_on_azure_is_whole_before_its_source_may_go(azure, azure_store, monkeypatch):
    monkeypatch.setattr(azure_module, "POLL_SECONDS", 0)
    monkeypatch.setattr(azure_module, "COPIED_FROM", 100)
    root, azure_store.copy_polls = Location.of(azure, azure_store.options), 3
    for content in (TEXT, b"small"):
        (root / "source").write(content)
        (root / "copy").copy_from(root / "source")
        (root / "source").remove()
        assert (root / "copy").read() == content
    assert azure_store.counts()["copy"] == 1


def test_a_copy_that_fails_while_it_is_pending_is_an_error(azure, azure_store, monkeypatch, pauses):
    monkeypatch.setattr(azure_module, "COPIED_FROM", 0)
    root, azure_store.copy_polls = Location.of(azure, azure_store.options), 1
    (root / "source").write(TEXT)
    azure_store.before = lambda kind, _: kind == "copy" and (root / "source").remove()
    with pytest.raises(NotFound):
        (root / "copy").copy_from(root / "source")


@pytest.mark.parametrize("name", ["a.jsonl", "data/a.parquet"])
def test_the_hub_gives_what_is_asked_for_and_no_more(hub_store, name, pauses):
    content = TEXT * 3000
    hub_store.put(f"datasets/me/web/{name}", content)
    root = Location.of("hf://datasets/me/web", hub_store.options)
    file, entry = root / name, root.files()[name]
    assert entry == file.entry()
    hub_store.reset()
    assert file.read(100, 200, version=entry.version) == file.read(100, 200) == content[100:200]
    assert hub_store.bytes_sent() == 200 and set(hub_store.counts()) == {"read"}

    hub_store.throttle(2, seconds=290)
    assert file.read() == content
    assert len(pauses) == 2 and min(pauses) >= 290

    hub_store.put(f"datasets/me/web/{name}", content.upper())  # of equal size
    assert root.files()[name] == file.entry() != entry
    with pytest.raises(Changed):
        file.read(100, 200, version=entry.version)
    hub_store.deny("read")
    with pytest.raises(Forbidden):
        file.read()
    assert len(pauses) == 2
