"""The recipe in docs/training-data.md, from a corpus to bits per byte."""

import importlib.util
import json
import math
import shutil

import numpy as np

from bpe import Tokenizer
from tests.support import ROOT, unavailable
from tests.test_manual import run_examples


def test_the_recipe_trains_and_measures(tmp_path, monkeypatch):
    if not importlib.util.find_spec("torch"):
        unavailable("PyTorch is not installed")
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    monkeypatch.chdir(tmp_path)
    found = run_examples("docs/training-data.md")

    targets = np.concatenate([item[1:] for item in found["validation"]])
    text = Tokenizer.load("out/tokenizer").decode_bytes(targets, skip_special_tokens=True)
    assert found["total_bytes"] == len(text)
    guessing = math.log2(found["vocab_size"]) * np.count_nonzero(found["token_bytes"].numpy()[targets]) / len(text)
    assert 1 < found["bits_per_byte"] < 0.9 * guessing
    assert json.loads((tmp_path / "out/data/manifest.json").read_text())["arrangement"]["shuffle"] == 1
