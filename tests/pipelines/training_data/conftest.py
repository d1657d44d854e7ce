import itertools

import numpy as np
import pyarrow.parquet as pq
import pytest
import tokenizers

import pipelines
from tests.ids import manifest_of, npy_documents
from tests.pipelines.training_data.corpora import BOS, EOS


class Reference:
    """Hugging Face's tokenizer, against which every document that is read back is checked."""

    def __init__(self, folder):
        self.tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.eos = self.tokenizer.token_to_id(EOS)

    def ids(self, texts):
        return [[*one.ids, self.eos] for one in self.tokenizer.encode_batch(texts, add_special_tokens=False)]

    def tokens(self, texts):
        return sum(map(len, self.ids(texts)))

    def longest(self, texts):
        return max(map(len, self.ids(texts)))

    def texts(self, folder):
        """Return the documents of an output in order, as text."""
        documents = self._documents(folder)
        texts = self.tokenizer.decode_batch(documents)
        assert self.ids(texts) == documents
        return texts

    def _documents(self, folder):
        manifest = manifest_of(folder)
        if manifest["to"] == "npy":
            return npy_documents(folder)
        files = [folder / part["files"][0] for part in manifest["parts"]]
        if manifest["to"] == "parquet":
            return [ids for file in files for ids in pq.read_table(file)["input_ids"].to_pylist()]
        header = 1024 if manifest["to"] == "llmc" else 0
        documents = []
        for file in files:
            ids = np.fromfile(file, manifest["dtype"], offset=header)
            *whole, rest = np.split(ids, np.flatnonzero(ids == self.eos) + 1)
            assert not len(rest)
            documents += [one.tolist() for one in whole]
        return documents


@pytest.fixture(scope="session")
def small_tokenizer(corpus, tmp_path_factory):
    """A tokenizer that has a BOS and an EOS, and that loads quickly."""
    folder = tmp_path_factory.mktemp("tokenizer")
    pipelines.train(corpus, output=folder, vocab_size=800, bos_token=BOS, eos_token=EOS, quiet=True)
    return folder


@pytest.fixture(scope="session")
def reference(small_tokenizer):
    return Reference(small_tokenizer)


@pytest.fixture
def reference_for():
    return Reference


@pytest.fixture
def tokenize(small_tokenizer, tmp_path):
    """Run the job, by default into a new folder. Returns the output and the summary."""
    numbers = itertools.count()

    def run(inputs=None, **options):
        usual = {"model": small_tokenizer, "output": tmp_path / f"ids-{next(numbers)}", "to": "npy", "add_bos": False}
        options = usual | options
        return options["output"], pipelines.tokenize(inputs, quiet=True, **options)

    return run


@pytest.fixture
def use_tiny_runs(monkeypatch):
    """Call this to make a small corpus need many sorted runs, and several rounds to merge them."""

    def use():
        from pipelines.work import sorted_runs

        monkeypatch.setattr(sorted_runs, "FILE_BYTES", 8000)
        monkeypatch.setattr(sorted_runs, "BLOCK_BYTES", 1500)
        monkeypatch.setattr(sorted_runs, "MAX_RUNS", 3)

    return use
