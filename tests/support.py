"""What the tests share, apart from fixtures."""

import contextlib
import functools
import importlib.util
import json
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BPE = [sys.executable, "-c", "from pipelines.cli import main; main()"]
MODEL_FILES = [
    *("vocab.parquet", "merges.parquet", "vocab.json", "merges.json", "merges.txt"),
    *("tokenizer.json", "tokenizer_config.json", "tokenizer.tiktoken"),
]
NAMED_PATTERNS = ["gpt2", "cl100k", "o200k", "llama3", "qwen2", "qwen3.5", "tekken"]  # those of one step


THOROUGH = bool(os.environ.get("BPE_THOROUGH_TESTS"))
only_thorough = pytest.mark.skipif(not THOROUGH, reason="slow; scripts/test --thorough runs it")


def usually(some, every):
    """Where trying every case takes minutes, that is left to `scripts/test --thorough`."""
    return every if THOROUGH else some


def run_bpe(*arguments, status=0, stdin=b"", **options):
    """Run the command, and check its exit status. `.out` and `.err` are its output as text."""
    done = subprocess.run([*BPE, *map(str, arguments)], input=stdin, capture_output=True, timeout=240, **options)
    done.out, done.err = done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
    assert done.returncode == status, done.out + done.err
    assert "Traceback" not in done.err, done.err
    return done


def unguarded_environment():
    """Return the environment for a process that may leave loopback, to install a package or fetch a tokenizer."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    constraints = (ROOT / "tests/constraints.txt").as_uri()  # as a URL, because uv would split a path at its spaces
    return environment | {"UV_CONSTRAINT": constraints, "UV_BUILD_CONSTRAINT": constraints}


def unavailable(reason):
    """Skip the test because something that it needs is missing. In CI, where nothing may be missing, fail it."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@functools.cache
def translations(language):
    """Real text: Django's messages in a language, twenty to a document."""
    package = Path(importlib.util.find_spec("django").origin).parent
    catalogs = sorted(package.glob(f"**/locale/{language}/LC_MESSAGES/django.po"))
    lines = (line for catalog in catalogs for line in re.findall(r'^msgstr "(.+)"$', catalog.read_text("utf-8"), re.M))
    messages = list(lines)
    return ["\n".join(messages[start : start + 20]) + "\n" for start in range(0, len(messages), 20)]


@functools.cache
def real_documents():
    """About 400 kB, in a dozen languages and in Python."""
    languages = ["de", "fr", "ru", "ar", "hi", "th", "ja", "ko", "zh_Hans", "el", "vi", "tr"]
    code = [Path(os.__file__).with_name(name).read_text("utf-8") for name in ("argparse.py", "difflib.py", "csv.py")]
    pages = [text[start : start + 3000] for text in code for start in range(0, len(text), 3000)]
    return [*(document for language in languages for document in translations(language)), *pages]


def jsonl(documents, field="text"):
    return "".join(json.dumps({field: text}, ensure_ascii=False) + "\n" for text in documents).encode()


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def write_corpus(folder, documents, files=4):
    for number in range(files):
        write(folder / f"part-{number}.jsonl", jsonl(documents[number::files]))
    return folder


def model_bytes(folder, storage_options=None):
    """Return the files of a tokenizer that must not depend on how it was trained."""
    from bpe.storage import Location

    return {name: (Location.of(folder, storage_options) / name).read() for name in MODEL_FILES}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return result


@contextlib.contextmanager
def server(command, port=None, **options):
    """A process that is killed on leaving. With a port, waits until it listens there."""

    def is_listening():
        assert process.poll() is None, f"{command} ended"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), **(quiet | options)) as process:
        try:
            if port:
                wait_until(is_listening)
            yield process
        finally:
            process.kill()


# Fragments at which the patterns, the engines and UTF-8 have their corners.
AWKWARD = [
    *(
        "a",
        "B",
        "é",
        "É",
        "ǅ",
        "ʰ",
        "世",
        "\u0301",
        "1",
        "23",
        "²",
        "٣",
        "🙂",
        "\u0558",
        "ſ",
        "K",
        "!",
        "/",
        "_",
    ),
    *(
        "'",
        "s",
        "'s",
        "'LL",
        "'r",
        "e",
        "'Ve",
        " ",
        "  ",
        "\n",
        "\r",
        "\r\n",
        "\t",
        "\x85",
        "\xa0",
        "\u3000",
        "\x1c",
    ),
]


def awkward_text(*more, max_size=25):
    from hypothesis import strategies as st

    return st.lists(st.sampled_from([*AWKWARD, *more]), max_size=max_size).map("".join)


def word_counts(folder):
    """The stored word table, summed over its sources."""
    import collections

    import pyarrow.parquet as pq

    counts = collections.Counter()
    for row in pq.read_table(Path(folder) / "counts").to_pylist():
        counts[row["word"]] += row["count"]
    return counts
