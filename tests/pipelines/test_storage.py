import contextlib
import functools
import gzip
import http.server
import re
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipelines
from bpe import BpeError, InputError, Tokenizer
from bpe.redaction import redact
from bpe.storage import Location
from tests.support import jsonl, model_bytes, real_documents, run_bpe, write

pytestmark = pytest.mark.usefixtures("pauses")


@pytest.fixture
def files(tmp_path):
    documents, folder = real_documents(), tmp_path / "files"
    write(folder / "a [1].jsonl", jsonl(documents[::3]))
    write(folder / "b.jsonl.gz", gzip.compress(jsonl(documents[1::3])))
    pq.write_table(pa.table({"text": documents[2::3]}), folder / "c.parquet", 20)
    return folder


@pytest.mark.parametrize("store", ["s3", "gcs", "azure"])
def test_the_whole_job_in_a_bucket(request, store, files, model):
    bucket, options = request.getfixturevalue(store), request.getfixturevalue(f"{store}_options")
    root = Location.of(bucket, options)
    for file in [*files.iterdir(), write(files / "_SUCCESS", "x")]:
        (root / "in" / file.name).write(file.read_bytes())
    job = {"output": f"{bucket}/out", "storage_options": options, "shard_size": "80kB", "quiet": True}
    pipelines.train(f"{bucket}/in", vocab_size=300, **job)
    job |= {"vocab_size": 2000, "overwrite": True, "work_dir": f"{bucket}/work"}
    first = pipelines.train([f"{bucket}/in/*.jsonl*", f"{bucket}/in/c.parquet"], **job)
    assert model_bytes(f"{bucket}/out", options) == model_bytes(model)
    assert pipelines.train(f"{bucket}/in", **job)["shards_reused"] == first["shards_counted"] > 3
    assert Tokenizer.load(f"{bucket}/out", storage_options=options).vocab_size == 2000
    left = root.files()
    assert not [name for name in left if "/." in name or name.startswith("work/runs")]
    assert not [name for name in left if b"test-secret-0451" in (root / name).read()]


def test_storage_options_from_the_environment(s3, s3_options, corpus, model, monkeypatch):
    for name, value in s3_options["s3"].items():
        monkeypatch.setenv(f"FSSPEC_S3_{name.upper()}", value)
    run_bpe("train", corpus, "--output", f"{s3}/out", "--vocab-size", 2000)
    assert model_bytes(f"{s3}/out", s3_options) == model_bytes(model)


@contextlib.contextmanager
def web_server(folder, *, ranges, failures=0):
    """Answers the first `failures` of every few requests with 503."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        requests = 0

        def log_message(self, *_):
            pass

        def do_GET(self):
            Handler.requests += 1
            wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
            if Handler.requests % 9 < failures:
                self.send_error(503)
            elif ranges and wanted:
                with open(self.translate_path(self.path), "rb") as file:
                    data = file.read()[int(wanted[1]) : int(wanted[2]) + 1]
                self.send_response(206)
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)
            else:
                with contextlib.suppress(ConnectionError):
                    super().do_GET()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("ranges", [True, False])
def test_http_input_with_passing_errors_and_secrets(files, model, tmp_path, capsys, ranges):
    with web_server(files, ranges=ranges, failures=1) as host:
        urls = [f"http://me:pass-0451@{host}/{file.name}?sig=signed-0451" for file in files.iterdir()]
        summary = pipelines.train(
            urls, output=tmp_path / "out", work_dir=tmp_path / "work", vocab_size=2000, shard_size="50kB"
        )
    assert model_bytes(tmp_path / "out") == model_bytes(model)
    assert (summary["shards_counted"] > 3) == ranges
    written = [file.read_bytes() for folder in ("out", "work") for file in (tmp_path / folder).rglob("*.json")]
    assert "-0451" not in str(
        [summary, capsys.readouterr(), written, pq.read_table(tmp_path / "out/inputs.parquet").to_pylist()]
    )


def test_errors_name_the_url_without_its_secrets(files, tmp_path):
    with web_server(files, ranges=True, failures=9) as host:
        for name, message in [("none.txt", "none.txt"), ("c.parquet", "503")]:
            with pytest.raises(BpeError, match=message) as raised:
                pipelines.train(f"http://me:pass-0451@{host}/{name}?sig=signed-0451", output=tmp_path / "out")
            assert "-0451" not in str(raised.value)


def test_a_model_loads_over_http(model):
    with web_server(model, ranges=False) as host:
        assert (
            Tokenizer.load(f"http://{host}").vocab_size
            == Tokenizer.load(f"http://{host}/tokenizer.json").vocab_size
            == 2000
        )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("s3://KEY:a/b+c@bucket/x", "s3://***@bucket/x"),
        ("at https://token@host/a?X-Amz-Signature=1&b=2: no", "at https://***@host/a?***: no"),
        ("http://me:p@ss@host/a?SECRET.", "http://***@host/a?***."),
        ("abfs://container@account/a", "abfs://container@account/a"),
        ("s3://bucket/a@b/part-?.txt", "s3://bucket/a@b/part-?.txt"),
        ("http://host:80/a@b", "http://host:80/a@b"),
    ],
)
def test_redaction(text, expected):
    assert redact(text) == expected


def test_a_missing_driver_names_its_extra(tmp_path):
    write(tmp_path / "adlfs.py", "raise ImportError")
    done = run_bpe("train", "az://container/a.txt", "--output", "out", cwd=tmp_path, status=2)
    assert "azure extra" in done.err


def test_a_missing_bucket_is_refused(corpus, s3_options):
    with pytest.raises(InputError, match="cannot write to s3://nowhere/out"):
        pipelines.train(corpus, output="s3://nowhere/out", storage_options=s3_options)
