"""An input format is one class and one line in the registry."""

import subprocess
import sys
import types

import pytest

import pipelines
from bpe.words.texts import Texts
from pipelines.corpus import formats
from pipelines.corpus.formats.base import StreamFormat
from pipelines.corpus.formats.lines import read_lines
from tests.reading import COMPRESSORS, read
from tests.support import model_bytes, real_documents, write


class HexFormat(StreamFormat):
    """Each line is `0x` and a document in hexadecimal."""

    name = "hex"
    extensions = ("hex",)

    def recognizes(self, head):
        return not head.is_named_text and head.data.startswith(b"0x")

    def is_line_based(self, settings):
        return True

    def read_blocks(self, blocks, span, reading):
        for lines in read_lines(blocks, span, reading):
            yield Texts.of([bytes.fromhex(line[2:].decode()) for line in lines.texts])


def in_hex(documents):
    return "".join(f"0x{document.encode().hex()}\n" for document in documents).encode()


@pytest.fixture
def hex_format(monkeypatch):
    monkeypatch.setitem(sys.modules, "hex_format", types.SimpleNamespace(HexFormat=HexFormat))
    monkeypatch.setitem(formats.FORMAT_CLASSES, "hex", "hex_format:HexFormat")
    formats.registry.cache_clear()
    yield
    formats.registry.cache_clear()


def test_a_new_format_is_detected_cut_and_trained_on(tmp_path, model, hex_format):
    documents = real_documents()
    write(tmp_path / "in/a.hex", in_hex(documents[::2]))
    write(tmp_path / "in/unnamed.gz", COMPRESSORS["gz"](in_hex(documents[1::2])))
    options = {"output": tmp_path / "out", "vocab_size": 2000, "shard_size": "50kB", "quiet": True}
    plan = pipelines.train(tmp_path / "in", dry_run=True, **options)
    assert plan["sources"]["default"]["formats"] == {"hex": 1, "hex + gzip": 1}
    assert plan["shards"] > 2
    pipelines.train(tmp_path / "in", **options)
    assert model_bytes(tmp_path / "out") == model_bytes(model)
    assert read(write(tmp_path / "b.txt", in_hex(["one"])), format="hex") == ["one"]


def test_each_format_is_registered_under_its_name_and_owns_its_extensions():
    registry = formats.registry()
    assert tuple(form.name for form in registry.formats) == formats.FORMAT_NAMES
    assert len(registry.by_extension) == sum(len(form.extensions) for form in registry.formats)


def test_the_names_of_the_formats_import_no_large_library():
    code = "import sys, pipelines.corpus.formats; print(sorted({'numba', 'numpy', 'pyarrow'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
