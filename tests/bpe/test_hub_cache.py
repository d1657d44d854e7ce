"""A model on the Hub is read through the Hub's own cache."""

import json

import pytest
from huggingface_hub import constants, hf_hub_download

from bpe import Tokenizer
from bpe.storage import Changed, Location, StorageError
from tests import shapes

WEIGHTS = bytes(range(256)) * 40


@pytest.fixture
def downloads(hub_store, tmp_path, monkeypatch):
    """Put a model on the Hub, with an empty cache. Return the list to which each download's file name is added."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    hub_store.put("hf://me/lm/tokenizer.json", shapes.path("qwen3").read_bytes())
    hub_store.put("hf://me/lm/tokenizer_config.json", json.dumps({"eos_token": "<|im_end|>"}).encode())
    hub_store.put("hf://me/lm/shards/model.safetensors", WEIGHTS)
    names = []
    answer = hub_store.answer

    def recording(kind, path, request):
        if kind == "read" and path in hub_store.files:
            names.append(path.rpartition("/")[2])
        return answer(kind, path, request)

    monkeypatch.setattr(hub_store, "answer", recording)
    return names


def test_nothing_is_downloaded_twice(hub_store, downloads):
    hf_hub_download("me/lm", "tokenizer.json", **hub_store.options["hf"])
    for _ in range(2):
        assert Tokenizer.load("hf://me/lm", storage_options=hub_store.options).eos_token_id == 3002
        file = Location.of("hf://me/lm/shards/model.safetensors", hub_store.options)
        assert file.read(3, 9) + file.read(9, version=file.entry().version) == WEIGHTS[3:]
    assert downloads == ["tokenizer.json", "tokenizer_config.json", "model.safetensors"]


@pytest.mark.parametrize("url", ["hf://me/lm", "hf://me/lm@main", "hf://me/lm@refs/pr/1"])
def test_offline_a_model_is_what_the_cache_has(hub_store, downloads, monkeypatch, url):
    root = Location.of(url, hub_store.options)
    listed = root.files()
    for name in listed:
        (root / name).read()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    hub_store.files.clear()
    root = Location.of(url, hub_store.options)
    assert root.files() == listed
    assert root.children() == ["shards", "tokenizer.json", "tokenizer_config.json"]
    assert (root / "shards").is_folder() and (root / "config.json").read_if_there() is None
    assert (root / "shards/model.safetensors").read(5, 7) == WEIGHTS[5:7]
    assert Tokenizer.load(url, storage_options=hub_store.options).eos_token_id == 3002
    with pytest.raises(StorageError, match="not in the Hub's cache, and HF_HUB_OFFLINE is set"):
        Tokenizer.load("hf://me/other", storage_options=hub_store.options)


def test_a_file_that_changed_after_the_listing_is_noticed(hub_store, downloads):
    file = Location.of("hf://me/lm/shards/model.safetensors", hub_store.options)
    version = file.entry().version
    hub_store.put(file.url, WEIGHTS[::-1])
    with pytest.raises(Changed):
        file.read(0, 8, version=version)
