"""Every example in a docstring, run in a folder that has a corpus and GPT-2's tokenizer.json."""

import doctest
import importlib
import shutil

import pytest

from tests.support import ROOT, write

FILES = [file for package in ("bpe", "pipelines") for file in sorted(ROOT.glob(f"{package}/**/*.py"))]
MODULES = [".".join(file.relative_to(ROOT).with_suffix("").parts) for file in FILES if ">>> " in file.read_text()]


@pytest.mark.parametrize("module", MODULES)
def test_the_examples(module, corpus, gpt2, tmp_path, monkeypatch):
    shutil.copytree(corpus, tmp_path / "corpus")
    write(tmp_path / "gpt2/tokenizer.json", gpt2.read_bytes())
    monkeypatch.chdir(tmp_path)
    failed, tried = doctest.testmod(importlib.import_module(module))
    assert tried and not failed
