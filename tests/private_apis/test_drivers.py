"""The private parts of fsspec and its drivers that `bpe/storage` uses. A failure here names the one that changed."""

import inspect
import re

import fsspec
import pytest

from tests.support import ROOT

# For each coroutine: its driver, and a call like ours.
COROUTINES = {
    "_call_s3": ("s3", ["head_object", {}], {"Bucket": "b", "Key": "k"}),
    "_pipe_file": ("s3", ["b/k", b""], {"mode": "create", "IfMatch": "x"}),
    "_put_file": ("s3", ["file", "b/k"], {"max_concurrency": 2}),
    "_cp_file": ("s3", ["b/k", "b/l"], {}),
    "_rm_file": ("s3", ["b/k"], {}),
    "_rm_files": ("gs", [["b/k"]], {}),
}
OTHERS = {"_timeout_kwargs", "_strip_protocol", "_get_kwargs_from_urls"}


def test_every_private_name_that_we_use_is_tested_here():
    source = "".join(file.read_text() for file in (ROOT / "bpe/storage").rglob("*.py"))
    used = re.findall(r"(?:\bfs|get_filesystem_class\(\w+\))\.(_\w+)", source)
    assert set(used) == {*COROUTINES, *OTHERS}


@pytest.mark.parametrize("name", COROUTINES)
def test_a_coroutine_takes_our_arguments(name):
    protocol, arguments, keywords = COROUTINES[name]
    method = getattr(fsspec.get_filesystem_class(protocol), name)
    assert inspect.iscoroutinefunction(method)
    inspect.signature(method).bind(None, *arguments, **keywords)


def test_s3fs_names_the_options_that_we_give_it():
    driver = fsspec.get_filesystem_class("s3")
    assert "mode" in inspect.signature(driver._pipe_file).parameters
    assert "max_concurrency" in inspect.signature(driver._put_file).parameters


def test_gcsfs_returns_the_paths_that_a_batch_removed(gcs_store):
    gcs_store.put("b/k", b"")
    driver = fsspec.filesystem("gs", **next(iter(gcs_store.options.values())))
    assert fsspec.asyn.sync(driver.loop, driver._rm_files, ["b/k"]) == ["b/k"]


def test_adlfs_keeps_its_timeouts_as_keyword_arguments():
    driver = fsspec.filesystem("az", account_name="account", anon=True, read_timeout=7, skip_instance_cache=True)
    assert driver._timeout_kwargs == {"read_timeout": 7}


@pytest.mark.parametrize("protocol", ["s3", "gs", "az"])
def test_strip_protocol_gives_the_bucket_and_the_key(protocol):
    assert fsspec.get_filesystem_class(protocol)._strip_protocol(f"{protocol}://bucket/a/b") == "bucket/a/b"


def test_get_kwargs_from_urls_gives_the_account():
    url = "abfs://container@account.dfs.core.windows.net/a"
    assert fsspec.get_filesystem_class("abfs")._get_kwargs_from_urls(url) == {"account_name": "account"}
