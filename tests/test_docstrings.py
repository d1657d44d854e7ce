"""Every example in a docstring, run in a folder that has a corpus and GPT-2's tokenizer.json."""

import doctest
import importlib
import shutil

import pytest

from tests.support import ROOT, write

FILES = [file for package in ("bpe", "pipelines") for file in sorted(ROOT.glob(f"{package}/**/*.py"))]
MODULES = [".".join(file.relative_to(ROOT).with_suffix("").parts) for file in FILES if ">>> " in file.read_text()]


@pytest.mark.parametrize("module", MODULES)
def test_the_examples(module, corpus, tmp_path, monkeypatch, request):
    shutil.copytree(corpus, tmp_path / "corpus")
    module = importlib.import_module(module)
    if any("gpt2" in example.source for test in doctest.DocTestFinder().find(module) for example in test.examples):
        write(tmp_path / "gpt2/tokenizer.json", request.getfixturevalue("gpt2").read_bytes())  # this needs the Hub
    monkeypatch.chdir(tmp_path)
    failed, tried = doctest.testmod(module)
    assert tried and not failed
