"""The stand-ins behave as the services are documented to, seen through the drivers and through plain HTTP."""

import gzip
import urllib.request

import fsspec
import pytest

from tests.stores import GcsStore, gcs_process
from tests.support import write


def test_a_folder_is_served_by_ranges_from_another_process(tmp_path):
    for number in range(1001):
        write(tmp_path / f"a/{number:04}.txt", f"file {number}")
    with gcs_process({"corpus/web": tmp_path}, buckets=["out"]) as store:
        fs = fsspec.filesystem("gs", **store.options["gs"])
        assert len(fs.find("corpus/web")) == 1001
        assert fs.cat_file("corpus/web/a/1000.txt", start=2, end=7) == b"le 10"
        fs.pipe_file("out/large", bytes(2**19), chunksize=2**18)
        assert fs.cat_file("out/large") == bytes(2**19)
        assert store.counts() == {"list": 2, "read": 2, "write": 3}
        store.reset()
        assert not store.bytes_sent()


def test_gzip_is_unpacked_for_a_client_that_does_not_accept_it(gcs_store):
    gcs_store.put("b/a.txt", packed := gzip.compress(b"some text"), encoding="gzip")
    for accepted, expected in [("identity", b"some text"), ("gzip", packed[:4])]:
        headers = {"Accept-Encoding": accepted, "Range": "bytes=0-3"}
        request = urllib.request.Request(f"{gcs_store.url}/download/storage/v1/b/b/o/a.txt?alt=media", None, headers)
        with urllib.request.urlopen(request) as answer:
            assert answer.read() == expected


def test_writes_have_conditions_permissions_and_a_rate():
    with GcsStore(write_seconds=3600) as store:
        store.make_bucket("b")
        fs = fsspec.filesystem("gs", **store.options["gs"])
        fs.pipe_file("b/a", b"1")
        with pytest.raises(FileExistsError):
            fs.pipe_file("b/a", b"2", mode="create")
        with pytest.raises(OSError, match="429"):
            urllib.request.urlopen(f"{store.url}/upload/storage/v1/b/b/o?uploadType=media&name=a", b"3")
        store.deny("overwrite")
        with pytest.raises(OSError, match="Forbidden"):
            fs.pipe_file("b/a", b"4")
        assert fs.cat_file("b/a") == b"1"


def test_the_hub_lists_in_pages_and_serves_both_kinds_of_file(hub_store):
    hub_store.page_size = 1
    files = {f"datasets/me/web/{name}": name.encode() for name in ("a.txt", "data/b.parquet", "data/c.parquet")}
    hub_store.files |= files
    fs = fsspec.filesystem("hf", **hub_store.options["hf"])
    assert {name: fs.cat_file(name) for name in fs.find("datasets/me/web")} == files
