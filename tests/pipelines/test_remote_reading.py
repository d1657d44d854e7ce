"""Reading a corpus from a store: what it costs in requests, and what it must notice."""

import gzip
import io
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipelines
from bpe import BpeError
from bpe.storage import Location
from pipelines.corpus import opening, prefetching
from pipelines.corpus.listing import Selection, list_source
from pipelines.corpus.plan import choose_shard_size
from pipelines.corpus.source import InputFile, ReadSettings
from tests.support import jsonl, real_documents, word_counts


@pytest.fixture
def count(gcs, gcs_store, tmp_path):
    def run(**options):
        gcs_store.log.clear()
        pipelines.count(f"{gcs}/in", output=tmp_path, storage_options=gcs_store.options, quiet=True, **options)
        return word_counts(tmp_path)

    return run


@pytest.fixture
def put(gcs, gcs_store):
    return lambda name, *content, **more: gcs_store.put(f"{gcs.removeprefix('gs://')}/in/{name}", *content, **more)


@pytest.fixture
def small_requests(monkeypatch):
    monkeypatch.setattr(opening, "SMALL_FILE", 1000)
    monkeypatch.setattr(prefetching, "_REQUEST", 50_000)
    monkeypatch.setattr(prefetching, "_GAP", 100)


def test_a_small_file_costs_one_request_and_many_are_under_way(count, put, gcs_store, model):
    for number, document in enumerate(real_documents()):
        put(f"{number}.txt", document.encode())
    gcs_store.delay = 0.03
    assert count(workers=1) == word_counts(model)
    requests = gcs_store.counts()
    assert requests["read"] == len(real_documents()) > 100 and requests.total() <= requests["read"] + 5
    assert gcs_store.most_at_once > 8


def test_the_planner_knows_that_remote_files_cost_more(gcs, gcs_options, corpus):
    files = [InputFile(0, str(number), 11_000, "") for number in range(10_000)]
    near, far = (
        list_source("a", [Location.of(url, gcs_options)], ReadSettings(), Selection(), may_be_empty=True)
        for url in (corpus, gcs)
    )
    assert choose_shard_size([far._replace(files=files)], 2) > 5 * choose_shard_size([near._replace(files=files)], 2)


@pytest.mark.parametrize("is_large", [False, True])
def test_an_object_with_gzip_as_its_encoding_is_read(count, put, model, request, is_large):
    if is_large:
        request.getfixturevalue("small_requests")
    put("all.jsonl", gzip.compress(jsonl(real_documents())), encoding="gzip")
    assert count(shard_size="30kB") == word_counts(model)


def test_only_the_text_column_of_parquet_is_fetched(count, put, gcs_store, model, small_requests):
    file, documents = io.BytesIO(), real_documents()
    noise = [random.Random(number).randbytes(20_000) for number in range(len(documents))]
    pq.write_table(pa.table({"noise": noise, "text": documents}), file, row_group_size=40, compression="none")
    put("all.parquet", file.getvalue())
    assert count(shard_size="1GB") == word_counts(model)
    assert sum(entry.sent for entry in gcs_store.log) < len(jsonl(documents)) + 200_000 < file.tell() / 4


@pytest.mark.parametrize("form", ["jsonl", "arrow"])
def test_ranges_give_the_documents_of_the_whole(count, put, gcs_store, model, small_requests, form):
    file, table = io.BytesIO(), pa.table({"text": real_documents()})
    with pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table, 20)
    put(f"all.{form}", jsonl(real_documents()) if form == "jsonl" else file.getvalue())
    assert count(shard_size="130kB") == word_counts(model)
    assert gcs_store.counts()["read"] > 3


@pytest.mark.parametrize("reads", [0, 2])
def test_a_file_that_changes_is_noticed(count, put, gcs_store, small_requests, reads):
    put("all.jsonl", jsonl(real_documents()))
    turns = iter([False] * reads + [True])
    gcs_store.before = lambda kind, _: kind == "read" and next(turns, False) and put("all.jsonl", jsonl(["a"] * 10**5))
    with pytest.raises(BpeError, match=r"all.jsonl changed during the run"):
        count()


@pytest.mark.parametrize("name", ["a.txt", "b.parquet"])
def test_on_the_hub_a_look_up_agrees_with_the_listing(hub_store, name):
    hub_store.put(f"datasets/me/web/data/{name}", b"some bytes")
    folder = Location.of("hf://datasets/me/web/data", hub_store.options)
    assert folder.files() == {name: (folder / name).entry()} and folder.entry() is None
