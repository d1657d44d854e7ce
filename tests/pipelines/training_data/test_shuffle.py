"""`--shuffle` draws one order for the whole corpus, from the documents and the seed alone."""

import gzip
import itertools
import math
import random
from collections import Counter

import numpy as np
import pytest

from tests.ids import manifest_of
from tests.pipelines.training_data.corpora import (
    data_files,
    name_of,
    numbered,
    sources_of,
    write_in_order,
)
from tests.reading import parquet
from tests.support import jsonl, usually, write


def assert_is_uniform(counts, degrees):
    """Pearson's test, on both sides: a deal that is too even is no shuffle either.

    The statistic becomes a normal one by Wilson and Hilferty's cube root. One true shuffle in 15,000 fails.
    """
    counts = np.asarray(counts, float)
    statistic = ((counts - counts.mean()) ** 2 / counts.mean()).sum()
    variance = 2 / (9 * degrees)
    assert abs((statistic / degrees) ** (1 / 3) - 1 + variance) < 4 * math.sqrt(variance)


@pytest.mark.parametrize("seed", usually([0], [0, 1]))
def test_the_shuffle_is_global(seed, tokenize, reference, tmp_path):
    corpus = {name: numbered(name, 2000, most_words=8) for name in ("a", "b", "c")}
    place = {text: number for number, text in enumerate(itertools.chain(*corpus.values()))}
    output, _ = tokenize(sources=sources_of(tmp_path, corpus), shuffle=seed, parts=5, shard_size="40kB")
    order = np.array([place[text] for text in reference.texts(output)])
    count = len(place)
    assert sorted(order) == list(range(count))

    # Where a document was says nothing of where it goes, nor of where the document after it came from.
    assert_is_uniform(np.histogram2d(order, np.arange(count), bins=12)[0], 11 * 11)
    assert_is_uniform(np.histogram2d(order[:-1], order[1:], bins=12)[0], 11 * 11)
    rises = np.count_nonzero(np.diff(order) > 0)
    assert abs(rises - (count - 1) / 2) < 4 * math.sqrt((count + 1) / 12)
    assert np.count_nonzero(abs(np.diff(order)) == 1) < 10  # two are expected
    lengths = np.array([len(text) for text in place])[order]
    assert abs(np.corrcoef(lengths, np.arange(count))[0, 1]) < 4 / math.sqrt(count)
    assert [part["source"] for part in manifest_of(output)["parts"]] == [None] * 5


def test_each_seed_has_its_own_order(tokenize, reference, tmp_path):
    documents = numbered("a", 2000, most_words=5)
    folder = write_in_order(tmp_path / "in", documents)
    first, second = (reference.texts(tokenize(folder, shuffle=seed)[0]) for seed in (1, 2))
    place = {text: number for number, text in enumerate(first)}
    order = np.array([place[text] for text in second])
    assert_is_uniform(np.histogram2d(order, np.arange(2000), bins=10)[0], 9 * 9)
    assert np.count_nonzero(abs(np.diff(order)) == 1) < 10


@pytest.mark.parametrize("has_tiny_runs", [False, True])
def test_copies_of_a_document_are_scattered(has_tiny_runs, tokenize, reference, use_tiny_runs, tmp_path):
    if has_tiny_runs:
        use_tiny_runs()
    documents = [*["copy 0"] * 1000, *numbered("a", 2000, most_words=4)]
    output, _ = tokenize(write_in_order(tmp_path / "in", documents, 5), shuffle=3, shard_size="20kB")
    texts = reference.texts(output)
    assert Counter(texts) == Counter(documents)
    is_copy = np.array(texts) == "copy 0"
    assert abs(is_copy.reshape(10, -1).sum(axis=1) - 100).max() < 32  # four standard deviations
    assert abs(np.count_nonzero(is_copy[:-1] & is_copy[1:]) - 333) < 50


def test_a_document_in_two_sources_is_not_its_own_neighbour(tokenize, reference, tmp_path):
    documents = numbered("a", 500, most_words=4)
    output, _ = tokenize(sources=sources_of(tmp_path, {"one": documents, "two": documents}), shuffle=3)
    texts = reference.texts(output)
    assert Counter(texts) == Counter(documents * 2)
    assert sum(left == right for left, right in itertools.pairwise(texts)) < 8  # one is expected


@pytest.mark.parametrize("more", [{}, {"validation": 0.1, "max_tokens": 20_000}, {"max_tokens": 150_000}], ids=str)
def test_the_files_depend_on_the_documents_alone(more, tokenize, use_tiny_runs, tmp_path):
    documents = [*numbered("a", 500), *["copy 0"] * 60, *numbered("a", 20)]
    options = {"shuffle": 7, "parts": 3, **more}

    def files_from(folder, **running):
        return data_files(tokenize(sources=[{"name": "web", "paths": [folder]}], **options, **running)[0])

    one_file = write_in_order(tmp_path / "one", documents)
    wanted = files_from(one_file, workers=1)
    assert files_from(one_file, workers=3, shard_size="9kB") == wanted

    random.Random(0).shuffle(documents)
    write(tmp_path / "many/a.jsonl.gz", gzip.compress(jsonl(documents[:200])))
    write(tmp_path / "many/b.parquet", parquet({"text": ["", *documents[200:570]]}, row_group_size=50))
    for number, text in enumerate(documents[570:]):
        write(tmp_path / f"many/c/{number}.txt", text)
    assert files_from(tmp_path / "many") == wanted
    use_tiny_runs()
    assert files_from(tmp_path / "many", workers=2, shard_size="15kB") == wanted


def test_one_document(tokenize, reference, tmp_path):
    output, summary = tokenize(write(tmp_path / "a.txt", "a 0"), shuffle=0)
    assert [name_of(text) for text in reference.texts(output)] == ["a"]
    assert (summary["parts"], summary["documents"]) == (1, 1)
