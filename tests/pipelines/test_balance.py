"""Parity as a job, with the other ways of learning, and the figures of fairness."""

import collections
import itertools

import pytest
import tokenizers

import pipelines
from bpe import InputError, Tokenizer, reference
from bpe.splitting.phrases import phrase_steps
from bpe.splitting.rules import SplitRules
from bpe.training.limits import Limits
from tests.pipelines.killer import killing
from tests.pipelines.test_superwords import pairs_of, vocabulary_of
from tests.references import tiktoken_of
from tests.support import jsonl, model_bytes, run_bpe, translations, write

LANGUAGES = ("de", "ru", "hi")
PARTS = {"parallel": slice(0, 1), "heldout_parallel": slice(1, 2), "paths": slice(2, None)}


def sources_in(folder, **lengths):
    """Django's catalogs begin with the same messages in each language. German has five times the text."""
    sources = []
    for language in LANGUAGES:
        texts = {key: translations(language)[part][: lengths.get(key)] for key, part in PARTS.items()}
        texts["paths"] *= 5 if language == "de" else 1
        files = {key: write(folder / f"{key}-{language}.jsonl", jsonl(some)) for key, some in texts.items()}
        sources.append({"name": language} | {key: str(file) for key, file in files.items()})
    return sources


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return {"sources": sources_in(tmp_path_factory.mktemp("languages")), "vocab_size": 1200, "quiet": True}


@pytest.fixture(scope="module")
def fair(job, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fair")
    pipelines.train(output=folder, balance="parity", **job)
    return folder


def by_ratio(sources):
    return [{"name": one["name"], "paths": one["paths"], "ratio": 1 + n} for n, one in enumerate(sources)]


@pytest.mark.parametrize("has_ratios", [False, True])
def test_with_superwords_and_limits_the_merges_are_the_references(tmp_path, has_ratios):
    sources, limits = sources_in(tmp_path, paths=1), {"ban": ["en"], "whole_characters": True}
    options = {"balance": "parity", "global_merges": 10, "vocab_size": 336, "superwords": 20, "quiet": True}
    pipelines.train(sources=by_ratio(sources) if has_ratios else sources, output=tmp_path / "out", **options, **limits)

    def counts(rules, part, copies):
        documents = (translations(language)[part][0] for language in LANGUAGES)
        return [
            collections.Counter(reference.split(text, rules) * n) for text, n in zip(documents, copies, strict=True)
        ]

    words, merges = SplitRules.of("o200k"), []
    for rules, size, most_words in [(words, 60, None), (SplitRules(phrase_steps(words)), 20, 4)]:
        steering = {"ratios": [1, 2, 3]} if has_ratios else {"parallel": counts(rules, PARTS["parallel"], [1, 1, 1])}
        steps = reference.train_parity(
            counts(rules, PARTS["paths"], [5, 1, 1]),
            global_merges=0 if merges else 10,
            allow=Limits(("en",), True, most_words).allow,
            earlier=merges,
            **steering,
        )
        merges = merges + list(itertools.islice(steps, size))
    assert pairs_of(vocabulary_of(tmp_path / "out")) == merges


def test_it_is_fairer_on_text_that_did_not_steer_it(job, fair, tmp_path):
    pipelines.train(output=tmp_path, **job)
    result = pipelines.evaluate([tmp_path, fair], sources=job["sources"])
    plain, parity = (model["parallel"] for model in result["models"])
    assert parity["gini"] < plain["gini"] / 2
    assert not result["warnings"]

    theirs = tokenizers.Tokenizer.from_file(str(fair / "tokenizer.json"))
    texts = [translations(language)[1] for language in LANGUAGES]
    ids = [theirs.encode(text).ids for text in texts]
    assert ids == Tokenizer.load(fair).encode_batch(texts) == list(map(tiktoken_of(fair).encode, texts))
    tokens = list(map(len, ids))
    assert parity["tokens"] == dict(zip(LANGUAGES, tokens, strict=True))
    assert list(parity["relative"].values()) == [count / min(tokens) for count in tokens]
    differences = sum(abs(a - b) for a in tokens for b in tokens)
    assert parity["gini"] == pytest.approx(differences / (2 * len(tokens) * sum(tokens)))


def test_evaluate_says_when_its_text_steered_and_takes_files_too(job, fair):
    steering = [{"name": one["name"], "parallel": one["parallel"], "heldout": one["paths"]} for one in job["sources"]]
    result = pipelines.evaluate(fair, sources=steering)
    assert "flatters that tokenizer" in result["warnings"][0]
    files = [f"--on={one['parallel']}" for one in job["sources"]]
    gini = f"{result['models'][0]['parallel']['gini']:.3f}"
    assert ["Gini", gini] in map(str.split, run_bpe("evaluate", fair, *files, "--parallel").out.splitlines())
    assert pipelines.evaluate(fair, on=job["sources"][0]["paths"])["models"][0]["parallel"] is None


def test_shards_kills_and_stored_tables_change_nothing(job, fair, tmp_path):
    options = job | {"balance": "parity", "output": tmp_path / "a", "checkpoint_seconds": 0, "shard_size": "20kB"}
    with killing() as run:
        assert run("train", "vocab.parquet", **options)
    assert pipelines.train(**options)["merges_resumed"]
    steering = [{"name": one["name"], "parallel": one["parallel"]} for one in job["sources"]]
    pipelines.train(**options | {"output": tmp_path / "b", "counts": fair, "sources": steering})
    assert model_bytes(tmp_path / "a") == model_bytes(tmp_path / "b") == model_bytes(fair)


def test_new_parallel_text_makes_a_new_version_without_counting(fair, tmp_path):
    options = {"sources": sources_in(tmp_path), "output": tmp_path / "out", "balance": "parity", "vocab_size": 1200}
    version = pipelines.retrain(**options, quiet=True)["version"]
    assert model_bytes(tmp_path / "out/versions" / version) == model_bytes(fair)
    assert pipelines.retrain(**options, quiet=True)["status"] == "unchanged"
    write(tmp_path / "parallel-de.jsonl", jsonl(translations("de")[:3]))
    summary = pipelines.retrain(**options, quiet=True)
    assert (summary["status"], summary["bytes_read"]) == ("published", 0)
    assert summary["diff"]["added"]


@pytest.mark.parametrize(
    ("change", "first", "message"),
    [
        ({"tie_break": "bytes"}, {}, "--tie-break does not combine"),
        ({"balance": "none", "global_merges": 5}, {}, "needs --balance parity"),
        ({"parity_alpha": 3}, {}, "needs --parity-window"),
        ({}, {"parallel": []}, "'de' has neither"),
        ({}, {"ratio": 2}, "the sources have both"),
        ({}, {"parallel": "missing.txt"}, "missing.txt"),
        ({"ban": ["(a"]}, {}, "not a regular expression"),
        ({"ban": ["a*"]}, {}, "would ban every token"),
    ],
)
def test_refusals_come_before_the_work(job, tmp_path, change, first, message):
    sources = [job["sources"][0] | first, *job["sources"][1:]]
    with pytest.raises(InputError, match=message):
        pipelines.train(**job | {"sources": sources, "output": tmp_path, "balance": "parity"} | change)
    assert not list(tmp_path.iterdir())
