"""Superwords, from the sample of phrases to the tools that judge them."""

import collections
import itertools
import json
import random

import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

import pipelines
from bpe import InputError, Tokenizer, reference
from bpe.formats.loading import load_tokenizer
from bpe.splitting.phrases import Passages, phrase_steps
from bpe.splitting.rules import AddedToken, SplitRules
from bpe.storage import Location
from bpe.training.limits import Limits
from bpe.words.texts import Texts
from pipelines.output.history import SHARDS
from tests.pipelines.killer import killing
from tests.references import tiktoken_of
from tests.support import AWKWARD, jsonl, model_bytes, real_documents, run_bpe, translations, write, write_corpus

JOB = {"vocab_size": 2300, "superwords": 300, "quiet": True}
PHRASES = SplitRules(phrase_steps(SplitRules.of("o200k")))
_random = random.Random(0)
TEXTS = [
    *real_documents()[::9],
    *("".join(_random.choices(AWKWARD, k=20)) for _ in range(300)),
    *("one line " * 20_000, "1 " * 500, "\n" * 500),
]


def vocabulary_of(folder):
    return load_tokenizer(Location.of(folder)).vocabulary


def pairs_of(vocabulary):
    return [(vocabulary.tokens[merge.left], vocabulary.tokens[merge.right]) for merge in vocabulary.merges]


@pytest.fixture(scope="module")
def phrased(corpus, tmp_path_factory):
    """`model`, with 300 superwords after it."""
    folder = tmp_path_factory.mktemp("phrased")
    summary = pipelines.train(corpus, output=folder, **JOB)
    assert (summary["vocab_size"], summary["superwords"], summary["warnings"]) == (2300, 300, [])
    return folder


@pytest.mark.parametrize("options", [{}, {"pattern": "gpt2", "max_token_words": 2, "ban": ["er"]}])
def test_the_merges_are_the_references(tmp_path, options):
    documents = [*translations("de")[:2], "the 3 of us in the 12345 of us\n\nin the end of us\n" * 9]
    pipelines.train(
        write_corpus(tmp_path / "in", documents), output=tmp_path, vocab_size=356, superwords=40, quiet=True, **options
    )
    words, bans = SplitRules.of(options.get("pattern", "o200k")), tuple(options.get("ban", ()))
    stages = [
        (words, 60, Limits(bans)),
        (SplitRules(phrase_steps(words)), 40, Limits(bans, max_words=options.get("max_token_words", 4))),
    ]
    merges = []
    for rules, count, limits in stages:
        pieces = [piece for document in documents for piece in reference.split(document, rules)]
        steps = reference.train(pieces, allow=limits.allow, earlier=merges)
        merges = merges + [pair for pair, _ in itertools.islice(steps, count)]
    assert pairs_of(vocabulary_of(tmp_path)) == merges
    assert max(len(b"".join(pair).split()) for pair in merges) == options.get("max_token_words", 4)


@pytest.mark.parametrize("pattern", ["o200k", "gpt2", "qwen2", "deepseek"])
def test_three_libraries_give_equal_ids(corpus, tmp_path, pattern):
    pipelines.train(corpus, output=tmp_path, pattern=pattern, **JOB)
    ids = Tokenizer.load(tmp_path).encode_batch(TEXTS)
    theirs = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert ids == [one.ids for one in theirs.encode_batch(TEXTS)] == list(map(tiktoken_of(tmp_path).encode, TEXTS))
    assert max(map(max, filter(None, ids))) >= 2000


def test_a_cut_below_the_first_superword_is_the_plain_model(model, phrased, tmp_path):
    pipelines.cut(phrased, vocab_size=2000, output=tmp_path)
    assert model_bytes(tmp_path) == model_bytes(model)
    versions = [json.loads((one / "manifest.json").read_text())["format_version"] for one in (phrased, tmp_path)]
    assert versions == [2, 1]  # release 1.0 would split the first into words


def test_the_figures_are_those_of_the_cut_models(model, phrased, corpus, tmp_path):
    file = corpus / "part-0.jsonl"
    texts = [json.loads(line)["text"] for line in file.read_bytes().splitlines()]
    mine, plain = pipelines.evaluate([phrased, model], on=file)["models"]
    assert mine["total"]["words"] == plain["total"]["words"]
    assert mine["total"]["tokens"] < 0.95 * plain["total"]["tokens"]
    curve, vocabulary = mine["size_curve"], vocabulary_of(phrased)
    assert curve["sizes"][-2:] == [2000, 2300]
    cuts = (Tokenizer(vocabulary.cut(size)) for size in curve["sizes"])
    assert curve["tokens"]["part-0"] == [sum(map(len, cut.encode_batch(texts))) for cut in cuts]


def test_a_sample_does_not_depend_on_files_or_shards(tmp_path):
    text = "".join(real_documents())
    models = []
    for name, content, more in [("a.txt", text, {"shard_size": "20kB"}), ("a.jsonl", jsonl([text]), {"workers": 1})]:
        file, output = write(tmp_path / name, content), tmp_path / f"of-{name}"
        summary = pipelines.train(file, output=output, max_table_size="250kB", **JOB, **more)
        assert summary["phrases"]["one_in"]["default"] > 1
        models.append(model_bytes(output))
    assert models[0] == models[1]


def sampled(passages, documents, one_in):
    weights = collections.Counter()
    for texts, weight in passages.sample(Texts.of(documents), one_in):
        for text in texts:
            weights[text] += weight
    return weights


@settings(max_examples=60)
@given(st.lists(st.sampled_from([*"ab1 \n\n\n\r", "\n\n", "x" * 300, "<a\nb>", "<s>"]), min_size=60), st.data())
def test_a_document_may_be_cut_at_any_break(bits, data):
    rules = SplitRules(PHRASES.steps, added=(AddedToken("<a\nb>"), AddedToken("<s>", strip_before=True)))
    passages, text = Passages(rules), "".join(bits).encode()
    at = passages.find_break(text, data.draw(st.integers(1, len(text))), len(text)) or 0
    assert sampled(passages, [text[:at], text[at:]], 2) == sampled(passages, [text], 2)
    whole, apart = (passages.split(Texts.of(texts)).words for texts in ([text], list(sampled(passages, [text], 1))))
    assert set(whole) == set(apart)


def test_the_sample_is_unbiased_for_a_line_that_recurs():
    chance = random.Random(1)
    lines = [chance.choice(["All rights reserved.\n", f"Line {chance.random()} is new.\n"]) for _ in range(200_000)]
    text = "".join(lines).encode()
    weights = sampled(Passages(PHRASES), [text], 8)
    assert sum(map(len, weights)) < len(text) / 7
    for piece in (b"rights", b"is new"):
        estimate = sum(passage.count(piece) * weight for passage, weight in weights.items())
        assert estimate == pytest.approx(text.count(piece), rel=0.1)


def test_a_killed_job_goes_on(corpus, phrased, tmp_path):
    options = JOB | {"inputs": corpus, "output": tmp_path, "checkpoint_seconds": 0, "shard_size": "100kB"}
    with killing() as run:
        assert run("train", "vocab.parquet", **options)
    summary = pipelines.train(**options)
    assert summary["merges_resumed"] == summary["merges"]
    assert summary["shards_counted"] == summary["phrases"]["shards_counted"] == 0
    assert model_bytes(tmp_path) == model_bytes(phrased)


def test_retraining_reads_only_new_files_and_grows_by_superwords(phrased, tmp_path):
    corpus, root = write_corpus(tmp_path / "in", real_documents()), tmp_path / "out"
    held = (corpus / "part-3.jsonl").rename(tmp_path / "later.jsonl")
    pipelines.retrain(corpus, output=root, **JOB)
    config = write(tmp_path / "job.toml", f"output = '{root}'")
    run_bpe("clean", "--config", config, "--keep", 1)
    new = held.rename(corpus / "part-3.jsonl")
    summary = pipelines.retrain(corpus, output=root, **JOB)
    assert summary["bytes_read"] == summary["phrases"]["bytes_read"] == new.stat().st_size
    assert model_bytes(root / "versions" / summary["version"]) == model_bytes(phrased)
    used = json.loads((root / "versions" / summary["version"] / SHARDS).read_text())
    passes = (summary, summary["phrases"])
    assert len(used) == sum(one["shards_counted"] + one["shards_reused"] for one in passes)

    write(corpus / "more.jsonl", jsonl(translations("nl")))
    summary = pipelines.retrain(corpus, output=root, grow_by=20, **JOB)
    assert (summary["status"], summary["diff"]["keeps_ids"]) == ("published", True)
    assert len(vocabulary_of(root).superword_merges) == 320


def test_a_base_gains_superwords_and_keeps_its_ids(model, phrased, corpus, tmp_path):
    pipelines.train(corpus, output=tmp_path, base=model, **JOB)
    assert pairs_of(vocabulary_of(tmp_path)) == pairs_of(vocabulary_of(phrased))


def test_reserved_tokens_at_the_end_stay_there(corpus, tmp_path):
    pipelines.train(corpus, output=tmp_path, special_tokens=["<|end|>"], special_ids="last", **JOB)
    vocabulary = vocabulary_of(tmp_path)
    assert vocabulary.special_ids == {"<|end|>": 2299}
    assert (vocabulary.plain().special_ids, vocabulary.cut(2000).superwords) == ({"<|end|>": 1999}, None)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"superwords": 2100}, "only 2,044 tokens are to be learned"),
        ({"pattern": "none"}, "needs a pattern that splits words"),
        ({"superwords": 0, "max_token_words": 2}, "needs --superwords"),
        ({"inputs": None, "counts": "MODEL"}, "--counts does not have"),
    ],
)
def test_refusals(corpus, model, tmp_path, change, message):
    change = {name: model if value == "MODEL" else value for name, value in change.items()}
    with pytest.raises(InputError, match=message):
        pipelines.train(**{"inputs": corpus, "output": tmp_path, **JOB, **change})
    assert not list(tmp_path.iterdir())
