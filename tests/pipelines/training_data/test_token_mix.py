"""`--max-tokens` gives each source or group its share of the tokens."""

import itertools
import re
from collections import Counter

import pytest

import pipelines
from bpe import InputError
from tests.pipelines.training_data.corpora import (
    EOS,
    name_of,
    number_of,
    numbered,
    sources_of,
    write_in_order,
    write_records,
)
from tests.support import run_bpe, usually

CORPUS = {"de": numbered("de", 900), "ru": numbered("ru", 400, "ru"), "el": numbered("el", 150, "el")}
BYTES = {name: len("".join(documents).encode()) for name, documents in CORPUS.items()}
BUDGET = 20_000


def shares(amounts, total=1):
    return {name: total * amount / sum(amounts.values()) for name, amount in amounts.items()}


def at_temperature(temperature, names=CORPUS):
    return {name: BYTES[name] ** (1 / temperature) for name in names}


def assert_mix(reference, output, summary, wanted, budget=BUDGET):
    """Check the tokens that were written of each language, and what the summary says of them."""
    texts = reference.texts(output)
    assert summary["tokens"] == reference.tokens(texts)
    assert len(summary["sources"]) == len(wanted)
    for name, share in wanted.items():
        written = [text for text in texts if name_of(text) == name]
        tokens = reference.tokens(written)
        assert abs(tokens - share * budget) <= reference.longest(CORPUS[name])
        (shown,) = [figures for key, figures in summary["sources"].items() if key.endswith(name)]
        assert (shown["documents"], shown["tokens"]) == (len(written), tokens)
        assert shown["bytes"] == len("".join(written).encode())
        assert shown["asked_tokens"] == pytest.approx(share * budget, abs=3)
        assert shown["asked_share"] == pytest.approx(share, abs=1e-3)
        assert shown["share"] == pytest.approx(tokens / summary["tokens"], abs=1e-3)
        assert shown["epochs"] == pytest.approx(tokens / reference.tokens(CORPUS[name]), abs=0.02)


MIXES = {
    "bytes": ({}, {}, shares(BYTES)),
    "shares": (
        {"de": {"share": 0.2}, "ru": {"share": 0.3}, "el": {"share": 0.5}},
        {},
        {"de": 0.2, "ru": 0.3, "el": 0.5},
    ),
    "one share": ({"el": {"share": 0.4}}, {}, {"el": 0.4} | shares({name: BYTES[name] for name in ("de", "ru")}, 0.6)),
    "weights": (
        {"de": {"weight": 0.5}, "el": {"weight": 3}},
        {},
        shares({"de": BYTES["de"] / 2, "ru": BYTES["ru"], "el": BYTES["el"] * 3}),
    ),
    "temperature": ({}, {"temperature": 3}, shares(at_temperature(3))),
}


@pytest.mark.parametrize("mix", MIXES)
def test_the_jobs_own_mix(mix, tokenize, reference, tmp_path):
    settings, options, wanted = MIXES[mix]
    sources = sources_of(tmp_path, CORPUS, **settings)
    output, summary = tokenize(sources=sources, max_tokens=BUDGET, shard_size="40kB", **options)
    assert_mix(reference, output, summary, wanted)
    assert not summary["warnings"]

    texts = reference.texts(output)
    drawn = set(texts)
    assert texts == [text for text in itertools.chain(*CORPUS.values()) if text in drawn]


@pytest.mark.parametrize("mix", usually(["weights"], ["shares", "weights", "temperature"]))
def test_the_mix_that_trained_the_tokenizer(mix, tokenize, reference_for, tmp_path):
    settings, options, wanted = MIXES[mix]
    model = tmp_path / "model"
    weighted = sources_of(tmp_path, CORPUS, **settings)
    pipelines.train(sources=weighted, output=model, vocab_size=400, eos_token=EOS, quiet=True, **options)
    job = {"model": model, "max_tokens": BUDGET}
    assert_mix(reference_for(model), *tokenize(sources=sources_of(tmp_path, CORPUS), **job), wanted)

    own_settings, _, own_shares = MIXES["one share"]
    own = sources_of(tmp_path, CORPUS, **own_settings)
    assert_mix(reference_for(model), *tokenize(sources=own, **job), own_shares)


def grouped(file, names):
    records = [{"lang": name, "text": text} for name in names for text in CORPUS[name]]
    return write_records(file, sorted(records, key=lambda record: number_of(record["text"])))


@pytest.mark.parametrize("shuffle", usually([4], [None, 4]))
def test_groups(shuffle, tokenize, reference, tmp_path):
    file = grouped(tmp_path / "all.jsonl", CORPUS)
    job = {"max_tokens": BUDGET, "shuffle": shuffle, "shard_size": "100kB"}
    assert_mix(reference, *tokenize(file, group_by="lang", temperature=2, **job), shares(at_temperature(2)))

    web = {"name": "web", "paths": [grouped(tmp_path / "web.jsonl", ["ru", "el"])], "group_by": "lang"}
    sources = [*sources_of(tmp_path, {"de": CORPUS["de"]}, de={"share": 0.3}), web | {"temperature": 5}]
    assert_mix(reference, *tokenize(sources=sources, **job), {"de": 0.3} | shares(at_temperature(5, ["ru", "el"]), 0.7))


def test_without_a_shuffle_a_mix_is_written_group_by_group(tokenize, reference, tmp_path):
    file = grouped(tmp_path / "all.jsonl", CORPUS)
    texts = reference.texts(tokenize(file, group_by="lang", max_tokens=BUDGET, shard_size="50kB")[0])
    assert texts == sorted(texts, key=lambda text: (name_of(text), number_of(text)))

    in_order = sorted(itertools.chain(*CORPUS.values()), key=number_of)
    assert reference.texts(tokenize(file, group_by="lang", parts=2)[0]) == in_order


def test_documents_are_drawn_at_random(tokenize, reference, tmp_path):
    documents = numbered("a", 3000, most_words=12)
    folder = write_in_order(tmp_path / "in", documents, 3)
    budget = reference.tokens(documents) // 5
    draws = [reference.texts(tokenize(folder, max_tokens=budget, shuffle=seed)[0]) for seed in (None, 1, 2)]
    for texts in draws:
        assert len(set(texts)) == len(texts)
        assert abs(len(texts) - 600) < 50  # neither short nor long documents are preferred
        tenths = Counter(number_of(text) // 300 for text in texts)
        assert all(abs(tenths[tenth] - 60) < 28 for tenth in range(10))
    assert abs(len(set(draws[1]) & set(draws[2])) - 120) < 40

    # A draw that favoured the documents that the shuffle puts first would leave the end of the output to one source.
    sources = sources_of(tmp_path, {"a": documents, "b": numbered("b", 600, most_words=12)}, a={"share": 0.5})
    texts = reference.texts(tokenize(sources=sources, max_tokens=2 * budget, shuffle=1)[0])
    for start in range(0, 1000, 200):
        assert abs(sum(name_of(text) == "a" for text in texts[start : start + 200]) - 100) < 30


def test_many_copies_are_drawn_one_by_one(tokenize, reference, use_tiny_runs, tmp_path):
    use_tiny_runs()
    documents = [*["copy 0"] * 2000, *numbered("a", 2000, most_words=1)]
    budget = reference.tokens(documents) // 2
    texts = reference.texts(tokenize(write_in_order(tmp_path / "in", documents, 4), max_tokens=budget)[0])
    assert abs(reference.tokens(texts) - budget) <= reference.longest(documents)
    assert abs(texts.count("copy 0") - 1000) < 100


@pytest.mark.parametrize("shuffle", [None, 9])
def test_a_small_source_is_repeated(shuffle, tokenize, reference, tmp_path):
    budget = 5 * reference.tokens(CORPUS["el"])
    corpus = {"de": numbered("de", 2000), "el": CORPUS["el"]}
    output, summary = tokenize(
        sources=sources_of(tmp_path, corpus, el={"share": 0.5}), max_tokens=budget, shuffle=shuffle
    )
    texts = reference.texts(output)
    repeated = Counter(text for text in texts if name_of(text) == "el")
    assert repeated.keys() == set(CORPUS["el"]) and set(repeated.values()) == {2, 3}
    assert abs(reference.tokens(list(repeated.elements())) - budget / 2) <= reference.longest(CORPUS["el"])
    assert summary["sources"]["el"]["epochs"] == pytest.approx(2.5, abs=0.02)
    (warning,) = summary["warnings"]
    assert re.search(r"\bel\b.*2\.(5|49).*epochs", warning)
    assert sum(left == right for left, right in itertools.pairwise(texts)) < 8


def test_exactly_the_whole_corpus(tokenize, reference, tmp_path):
    output, summary = tokenize(write_in_order(tmp_path / "in", CORPUS["el"]), max_tokens=reference.tokens(CORPUS["el"]))
    assert reference.texts(output) == CORPUS["el"]
    assert not summary["warnings"]


def test_the_budget_is_for_the_training_side(tokenize, reference, tmp_path):
    budget = 2 * reference.tokens(CORPUS["el"])
    output, _ = tokenize(write_in_order(tmp_path / "in", CORPUS["el"]), max_tokens=budget, validation=0.3)
    training = reference.texts(output)
    assert abs(reference.tokens(training) - budget) <= reference.longest(CORPUS["el"])
    assert sorted([*set(training), *reference.texts(output / "validation")]) == sorted(CORPUS["el"])


def test_the_command_shows_the_asked_and_the_actual_mix(small_tokenizer, tmp_path):
    file = grouped(tmp_path / "all.jsonl", CORPUS)
    flags = ["--group-by", "lang", "--temperature", 1000, "--max-tokens", 150_000, "--shuffle", 0, "--parts", 2]
    done = run_bpe(
        "tokenize", file, "--model", small_tokenizer, "--output", tmp_path / "ids", *flags, "--validation", 0.1
    )
    assert "asked" in done.out.lower() and done.out.count("33.") >= 6
    assert "validation" in done.out and "epochs" in done.err


@pytest.mark.parametrize("options", [{"max_tokens": 0}, {"parts": 0}], ids=str)
def test_counts_are_positive(options, tokenize, corpus):
    with pytest.raises(InputError, match=r"max.tokens|parts"):
        tokenize(corpus, **options)


@pytest.mark.parametrize("settings", [{}, {"share": 0.5}], ids=str)
def test_the_others_fill_in_for_an_empty_source(settings, tokenize, reference, tmp_path):
    sources = sources_of(tmp_path, {"none": ["", ""], "de": CORPUS["de"]}, none=settings)
    _, summary = tokenize(sources=sources, max_tokens=BUDGET)
    assert abs(summary["tokens"] - BUDGET) <= reference.longest(CORPUS["de"])
    assert "none" in " ".join(summary["warnings"])
