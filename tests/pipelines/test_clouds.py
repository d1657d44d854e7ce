"""Whole jobs on stand-ins for the three clouds and the Hub."""

import gzip
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import pipelines
from bpe import InputError, Tokenizer
from bpe.storage import Forbidden, Location
from pipelines.output import pointer
from pipelines.output.history import History
from pipelines.work.files import write_record
from pipelines.work.folder import ScratchFolder, WorkFolder
from tests.stores import WebStore
from tests.support import jsonl, model_bytes, run_bpe, translations, usually, word_counts, write

DOCUMENTS = translations("de")[:24]


def test_counting_training_and_judging_on_azure(azure, azure_options, tmp_path):
    root, job = Location.of(azure, azure_options), {"storage_options": azure_options, "quiet": True}
    (root / "in/a.jsonl").write(jsonl(DOCUMENTS))
    local = write(tmp_path / "a.jsonl", jsonl(DOCUMENTS))
    pipelines.train(local, output=tmp_path / "model", vocab_size=400, quiet=True)

    pipelines.count(f"{azure}/in/*.jsonl", output=f"{azure}/table", **job)
    for name in (root / "table").files():
        write(tmp_path / "table" / name, (root / "table" / name).read())
    assert word_counts(tmp_path / "table") == word_counts(tmp_path / "model")
    pipelines.train(counts=f"{azure}/table", output=f"{azure}/model", vocab_size=400, **job)
    assert model_bytes(f"{azure}/model", azure_options) == model_bytes(tmp_path / "model")
    with pytest.raises(InputError, match="use --overwrite"):
        pipelines.train(f"{azure}/in", output=f"{azure}/model", **job)
    judged = pipelines.evaluate(f"{azure}/model", on=f"{azure}/in", work_dir=f"{azure}/work", **job)
    assert judged["models"][0]["total"] == pipelines.evaluate(tmp_path / "model", on=local)["models"][0]["total"]
    assert not [name for name in root.files() if "/." in name or name.startswith("work/runs")]


@pytest.mark.parametrize("cloud_bucket", usually(["azure"], ["gcs", "azure"]), indirect=True)
def test_runs_of_retraining(cloud_bucket, tmp_path):
    root, _ = cloud_bucket
    ((protocol, options),) = root.options.items()
    table = "".join(f"{key} = {json.dumps(value)}\n" for key, value in options.items())
    job = f"output = '{root}/vocab'\nvocab_size = 400\n[storage_options.{protocol}]\n{table}"
    config = write(tmp_path / "job.toml", f"inputs = ['{root}/in']\n{job}")
    history, work = History(root / "vocab"), WorkFolder(root / "vocab/.bpe-work")

    def bpe(*arguments):
        return json.loads(run_bpe(*arguments, "--config", config, "--json").out)

    (root / "in/1.jsonl").write(jsonl(DOCUMENTS[:12]))
    first = pipelines.retrain(config=config, quiet=True)
    first_shards = work.shard_files()
    assert pipelines.retrain(config=config, quiet=True)["status"] == "unchanged"
    (root / "in/2.jsonl").write(arrived := jsonl(DOCUMENTS[12:]))
    second = pipelines.retrain(config=config, quiet=True)
    assert (second["status"], second["bytes_read"]) == ("published", len(arrived))

    bpe("rollback", history.root)
    assert history.latest().version == first["version"]
    bpe("clean", history.root, "--keep", 0)
    assert work.shard_files() == first_shards != {}
    bpe("promote", history.root, 2)
    assert [row["status"] for row in history.describe()["versions"]] == ["published", "latest"]
    assert Tokenizer.load(str(history.root), storage_options=root.options).vocab_size == 400


def test_no_move_of_the_pointer_is_lost(cloud_bucket):
    """All writers take their last look before any of them writes, so only the store's condition parts them."""
    root, store = cloud_bucket
    file, together = root / "latest.json", threading.Barrier(4, timeout=60)
    for expected in (4, 8):  # with no file, and with one
        arrivals = iter(range(4))
        store.before = lambda kind, _, arrivals=arrivals: (
            kind == "write" and next(arrivals, None) is not None and together.wait()
        )
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: pointer.update(file, lambda old: (old or b"") + b"x"), range(4)))
        assert file.read() == b"x" * expected


def test_of_two_jobs_that_lock_one_output_at_once_one_is_refused(cloud_bucket, tmp_path):
    root, store = cloud_bucket
    text, together = write(tmp_path / "a.jsonl", jsonl(DOCUMENTS)), threading.Barrier(2, timeout=60)

    arrivals = iter([True, True])

    def hold_lock_writes(kind, path):
        if kind == "write" and path.endswith("/.bpe-publishing/lock") and next(arrivals, False):
            together.wait()

    def job(size):
        places = {"output": f"{root}/out", "work_dir": tmp_path / str(size), "storage_options": root.options}
        return pipelines.train(text, vocab_size=size, workers=1, quiet=True, **places)

    store.before = hold_lock_writes
    with ThreadPoolExecutor(2) as pool:
        won, lost = sorted([pool.submit(job, size) for size in (300, 400)], key=lambda job: bool(job.exception()))
    assert isinstance(lost.exception(), InputError) and "another job" in str(lost.exception())
    assert Tokenizer.load(f"{root}/out", storage_options=root.options).vocab_size == won.result()["vocab_size"]


def test_tidying_after_many_shards_takes_few_rounds_of_requests(gcs, gcs_store):
    work = ScratchFolder(Location.of(f"{gcs}/work", gcs_store.options))
    for number in range(150):
        write_record(work.shard_record(key := f"{number:032x}"), {})
        gcs_store.put(f"{gcs}/work/{work.new_shard_name(key)}-0.arrow", b"")
    gcs_store.put(f"{gcs}/work/shards/notes.txt", b"the user's own")
    gcs_store.reset()
    gcs_store.delay = 0.03
    work.tidy()
    assert (gcs_store.counts()["batch"], gcs_store.counts()["delete"]) == (3, 0) and gcs_store.most_at_once > 3
    assert list(work.root.files()) == ["shards/notes.txt"]


def test_a_job_says_what_it_waits_for_and_what_it_is_refused(gcs, gcs_store, tmp_path, pauses, capsys):
    gcs_store.put(f"{gcs}/in/a.jsonl", jsonl(DOCUMENTS))
    job = {"output": f"{gcs}/out", "vocab_size": 300, "storage_options": gcs_store.options, "quiet": True}
    gcs_store.throttle(1, seconds=120, kinds=("list",))
    gcs_store.deny("read", under=f"{gcs[5:]}/in")
    with pytest.raises(Forbidden, match=f"cannot read {gcs}/in/a.jsonl"):
        pipelines.train(f"{gcs}/in", **job)
    assert f"warning: the store asks for a wait of 120 s before we list {gcs}/" in capsys.readouterr().err
    assert gcs_store.counts(403) == {"read": 1} and len(pauses) == 1


def test_gzip_encoded_objects_give_the_words_of_their_text(gcs_store, tmp_path):
    text = jsonl(DOCUMENTS)
    pipelines.count(write(tmp_path / "a.jsonl", text), output=tmp_path / "plain", quiet=True)
    with WebStore() as web:
        for store, url in [(gcs_store, "gs://b/a.jsonl"), (web, f"{web.url}/b/a.jsonl")]:
            store.put("b/a.jsonl", gzip.compress(text), "gzip")
            pipelines.count(url, output=tmp_path / url[:2], storage_options=gcs_store.options, quiet=True)
            assert word_counts(tmp_path / url[:2]) == word_counts(tmp_path / "plain")


def test_an_edit_of_equal_size_on_the_hub_is_counted(hub_store, tmp_path):
    job = {"output": tmp_path, "storage_options": hub_store.options, "vocab_size": 258, "quiet": True}
    for word in (b"aaaa", b"bbbb"):
        hub_store.put("datasets/me/web/data/a.txt", word + b"\n" + word)
        summary = pipelines.retrain("hf://datasets/me/web/data", **job)
        assert summary["status"] == "published"
        assert len(Tokenizer.load(tmp_path).encode(word.decode())) == 1
    assert pipelines.retrain("hf://datasets/me/web/data", **job)["status"] == "unchanged"
