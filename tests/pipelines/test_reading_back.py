"""`TokenDataset` reads what the `tokenize` job writes."""

import numpy as np
import pytest

import pipelines
from bpe import BpeError, TokenDataset, Tokenizer
from tests.support import ROOT, write_corpus

MODEL = ROOT / "tests/stored/v2-commands/plain"
DOCUMENTS = [f"Document {number} says καλημέρα." for number in range(40)]


@pytest.mark.parametrize("to", ["npy", "megatron", "raw", "llmc", "datatrove"])
def test_every_array_format(tmp_path, to):
    corpus = write_corpus(tmp_path / "corpus", DOCUMENTS, files=1)
    pipelines.tokenize(corpus, model=MODEL, output=tmp_path / "ids", to=to, parts=3, quiet=True)
    tokenizer = Tokenizer.load(MODEL)
    ids = [token for text in DOCUMENTS for token in (*tokenizer.encode(text), tokenizer.eos_token_id)]
    dataset = TokenDataset(tmp_path / "ids", len(ids) - 1)
    assert [item.tolist() for item in dataset] == [ids]
    assert dataset.token_bytes[ids].sum() == len("".join(DOCUMENTS).encode())


def test_an_overwrite_with_parts_of_the_same_size(tmp_path):
    corpus = write_corpus(tmp_path / "corpus", DOCUMENTS, files=1)
    job = {"model": MODEL, "output": tmp_path / "ids", "to": "npy", "quiet": True}
    pipelines.tokenize(corpus, shuffle=1, **job)
    dataset = TokenDataset(tmp_path / "ids", 200)
    before = dataset[0]
    pipelines.tokenize(corpus, shuffle=2, overwrite=True, **job)
    with pytest.raises(BpeError, match="replaced or removed while in use"):
        dataset[0]
    assert not np.array_equal(TokenDataset(tmp_path / "ids", 200)[0], before)
