import collections
import itertools
import random
import types
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bpe import InputError, reference
from bpe.model.encoder import Encoder
from bpe.model.spelling import spell
from bpe.model.vocabulary import Vocabulary
from bpe.splitting.rules import SplitRules
from bpe.splitting.splitter import Splitter
from bpe.training import trainer
from bpe.training.limits import Limits
from bpe.training.trainer import MergeRules, Trainer
from bpe.words import sampling
from bpe.words.mix import Mix, SourceWeight, check_weights, mix_sources
from bpe.words.table import WordCounter, WordTable
from bpe.words.texts import Texts
from tests.references import hugging_face_model
from tests.support import real_documents

BYTES = Vocabulary.of_bytes(SplitRules.of("none"))
WORDS = st.dictionaries(st.text("aab c", min_size=1, max_size=24).map(str.encode), st.integers(1, 6), max_size=12)


def table_of(counts):
    return WordTable(Texts.of(list(counts)), np.array(list(counts.values()), np.int64))


def as_dict(table):
    return dict(zip(table.words, table.counts.tolist(), strict=True))


def finished(running):
    collections.deque(running.run())
    return running.vocabulary()


def train(counts, vocab_size=10_000, base=BYTES, threads=1, **rules):
    return finished(Trainer.start(base, MergeRules(vocab_size, **rules), [table_of(counts)], threads))


def pairs_of(vocabulary):
    return [(vocabulary.tokens[merge.left], vocabulary.tokens[merge.right]) for merge in vocabulary.merges]


@pytest.fixture(scope="module")
def real_counts():
    words = Splitter(SplitRules.of("o200k")).split(Texts.of([text.encode() for text in real_documents()])).words
    return collections.Counter(words)


@pytest.fixture
def tiny_lanes(monkeypatch):
    monkeypatch.setattr(trainer, "_MIN_LANE_CELLS", 1)


@given(st.lists(st.one_of(st.binary(min_size=1, max_size=40), st.sampled_from([b"a", b"a\0", b"x" * 15, b"x" * 16]))))
def test_the_counter_counts_as_a_dictionary_does(words):
    counter = WordCounter()
    counter.add(Texts.of(words * 30))
    assert as_dict(counter.drain()) == collections.Counter(words * 30)
    assert len(counter.drain()) == 0


def test_the_counter_grows():
    words = [b"%d" % n * (1 + n % 9) for n in range(50_000)] + [b"z" * 10**6]
    counter = WordCounter()
    counter.add(Texts.of(words * 2))
    assert as_dict(counter.drain()) == collections.Counter(words * 2)


def test_word_hashes_never_change():
    """Stored counts are partitioned by them, and sampling draws from them."""
    assert table_of({b"the": 1, "длинное-предлинное".encode(): 1}).hashes().tolist() == [
        13236692695043200557,
        14702741228990823541,
    ]


@settings(max_examples=300)
@given(
    WORDS,
    st.sampled_from(["ids", "bytes"]),
    st.integers(0, 3),
    st.sampled_from([None, 2, 3, 5]),
    st.integers(1, 3),
)
def test_the_kernels_equal_the_reference(tiny_lanes, counts, tie_break, min_frequency, max_token_bytes, threads):
    rules = {"tie_break": tie_break, "min_frequency": min_frequency, "max_token_bytes": max_token_bytes}
    expected = [pair for pair, _ in reference.train(list(counts), list(counts.values()), **rules)]
    assert pairs_of(train(counts, threads=threads, **rules)) == expected


LIMITS = [Limits((r"a{3}", "^b")), Limits(whole_characters=True), Limits((" $",), True, 2)]


@settings(max_examples=200)
@given(
    st.dictionaries(st.text("aab é世", min_size=1, max_size=16).map(str.encode), st.integers(1, 6), max_size=8),
    st.sampled_from(LIMITS),
    st.sampled_from(["ids", "bytes"]),
    st.integers(1, 3),
)
def test_pairs_beyond_the_limits_are_passed_over_as_in_the_reference(tiny_lanes, counts, limits, tie_break, threads):
    merges = reference.train(list(counts), list(counts.values()), tie_break=tie_break, allow=limits.allow)
    assert pairs_of(train(counts, threads=threads, tie_break=tie_break, limits=limits)) == [pair for pair, _ in merges]


def test_a_ban_that_fails_stops_every_lane(tiny_lanes, real_counts, monkeypatch):
    monkeypatch.setattr("bpe.training.limits._BAN_SECONDS", 0.01)
    with pytest.raises(InputError, match=r"^`ban` .* takes over"):
        train(real_counts | collections.Counter({b"a" * 64: 10**6}), threads=3, limits=Limits((r"^(a|aa)+\1\1[^a]",)))


@settings(max_examples=150)
@given(WORDS, st.integers(1, 3), st.sampled_from([None, 2, 3, 4, 7]))
def test_generated_cases_equal_hugging_face(counts, min_frequency, max_token_bytes):
    documents = [word.decode() for word, count in counts.items() for _ in range(count)]
    expected = hugging_face_model(documents, 400, "none", min_frequency, max_token_bytes)["merges"]
    ours = train(counts, 400, min_frequency=min_frequency, max_token_bytes=max_token_bytes)
    assert [[spell(left), spell(right)] for left, right in pairs_of(ours)] == expected


def test_a_run_of_one_letter_is_replaced_left_to_right():
    assert pairs_of(train({b"aaaaa": 1}, min_frequency=1)) == [(b"a", b"a"), (b"aa", b"a"), (b"aa", b"aaa")]


def test_lanes_floors_and_wide_cells_change_nothing(tiny_lanes, real_counts):
    narrow = train(real_counts, 6000)
    assert train(real_counts, 6000, threads=3) == narrow
    assert train(real_counts, 70_000, min_frequency=1, threads=2).cut(6000) == narrow
    # One huge count lifts the first floor far above all other pairs, so it must be lowered again and again.
    lopsided = train(real_counts | collections.Counter({b"\xfe\xff": 2**60}), 6001, threads=2)
    assert {m.frequency for m in lopsided.merges[1:]} == {m.frequency for m in narrow.merges}
    assert pairs_of(lopsided)[1:] == pairs_of(narrow)


@pytest.mark.parametrize("big", [2**31, 2**53, 2**62])
def test_large_counts_stay_exact(big):
    merges = train({b"ab": big, b"cd": big + 1, b"ef": big - 1}).merges
    assert [merge.frequency for merge in merges] == [big + 1, big, big - 1]


def test_sums_past_int64_are_refused(tiny_lanes):
    with pytest.raises(InputError, match="word's count passes"):
        WordCounter.sum([table_of({b"a": 2**63 - 1})] * 3)
    for threads in (1, 4):
        with pytest.raises(InputError, match="pair's count passes"):
            train({b"ab" + bytes([end]): 2**62 for end in b"wxyz"}, threads=threads)
    assert table_of({b"abc": 2**62, b"de": 2**62 + 1}).total(np.array([3, 2])) == 5 * 2**62 + 2


def test_words_of_a_megabyte():
    dna = "".join(random.Random(0).choices("ACGT", k=10**6)).encode()
    vocabulary = train({dna: 1, b" " * 10**6: 1}, 3000)
    assert len(vocabulary) == 3000
    assert b" " * 2**10 in vocabulary.tokens
    ids = Encoder(vocabulary).encode(Texts.of([dna])).data
    assert b"".join(vocabulary.tokens[token] for token in ids) == dna


@pytest.mark.parametrize(
    ("rules", "reason"),
    [
        (MergeRules(257), "vocab_size"),
        (MergeRules(300), "min_frequency"),
        (MergeRules(300, min_frequency=1), "no_pairs"),
        (MergeRules(300, min_frequency=1, max_token_bytes=2), "no_pairs"),
    ],
)
def test_it_says_why_it_stopped(rules, reason):
    running = Trainer.start(BYTES, rules, [table_of({b"abcab": 1})])
    finished(running)
    assert running.stop_reason == reason


@given(WORDS, st.integers(256, 270))
def test_extending_equals_training_to_the_larger_size(counts, size):
    assert train(counts, base=train(counts, size)) == train(counts)


def test_a_snapshot_goes_on_to_the_same_end(tiny_lanes, real_counts):
    rules = MergeRules(3000)
    for pauses in (1, 9):
        first = Trainer.start(BYTES, rules, [table_of(real_counts)], 2)
        made = list(itertools.islice(first.run(), pauses))[-1]
        assert 0 < made < 2744
        assert finished(Trainer(BYTES, rules, *first.snapshot())) == train(real_counts, 3000)


def test_no_merge_takes_a_special_tokens_text_or_spelling():
    base = Vocabulary.of_bytes(SplitRules.of("none", special_tokens=("<s>", "Ġa")))
    tokens = train({b"<s>": 9, b" a": 9, b" ab": 5}, base=base).tokens[258:]
    assert b"<s>" not in tokens and b" a" not in tokens and b" ab" in tokens


@pytest.mark.parametrize(
    ("requested", "temperature", "expected"),
    [
        ({}, None, Mix({"a": 1, "b": 1}, 1)),
        ({"a": SourceWeight(3)}, None, Mix({"a": 3, "b": 1}, 1)),
        ({"a": SourceWeight(0.1)}, None, Mix({"a": 1, "b": 10}, 1)),
        ({"a": SourceWeight(1.5)}, None, Mix({"a": 3, "b": 2}, 2)),
        ({"a": SourceWeight(share=0.5), "b": SourceWeight(share=0.5)}, None, Mix({"a": 1, "b": 9}, 1)),
        ({"a": SourceWeight(share=0.6)}, None, Mix({"a": 1, "b": 6}, 1)),
        ({}, 2.0, Mix({"a": 1, "b": 3}, 1)),
    ],
)
def test_mixes(requested, temperature, expected):
    mix = mix_sources({"a": 900, "b": 100}, requested, temperature)
    assert {name: Fraction(f, mix.unit) for name, f in mix.factors.items()} == {
        name: Fraction(f, expected.unit) for name, f in expected.factors.items()
    }


@pytest.mark.parametrize(
    ("requested", "temperature", "why"),
    [
        ({"a": SourceWeight(share=0.5), "b": SourceWeight(share=0.2)}, None, "add up to 0.7"),
        ({"a": SourceWeight(share=1), "b": SourceWeight()}, None, "leaves nothing"),
        ({"a": SourceWeight(2)}, 2, "temperature sets every"),
    ],
)
def test_impossible_mixes_are_refused(requested, temperature, why):
    with pytest.raises(InputError, match=why):
        check_weights(requested, temperature)


def test_sampling_fits_its_budget_without_bias_in_any_partitioning(real_counts):
    table = table_of(real_counts)
    budget = table.words.size // 4
    threshold = sampling.choose_threshold(sampling.bytes_kept(table), budget)
    sample = sampling.sample(table, threshold)
    assert 0.7 * budget < sample.words.size <= budget
    assert sample.total(sample.words.lengths) == pytest.approx(table.total(table.words.lengths), rel=0.05)
    halves = [sampling.sample(half, threshold) for half in (table.slice(0, 999), table.slice(999, len(table)))]
    assert as_dict(WordTable.joined(halves)) == as_dict(sample)


@pytest.mark.parametrize(("threads", "tie_break"), [(2, "ids"), (5, "bytes")])
def test_lanes_that_are_held_up_join_and_change_nothing(tiny_lanes, real_counts, monkeypatch, threads, tie_break):
    expected = train(real_counts, 3000, tie_break=tie_break)
    # From the eighth pause or so, each takes a second, in which the lanes get next to nothing of their cores.
    clock = itertools.chain([0] * 17, itertools.count())
    monkeypatch.setattr(trainer, "time", types.SimpleNamespace(monotonic=lambda: next(clock)))
    running = Trainer.start(BYTES, MergeRules(3000, tie_break=tie_break), [table_of(real_counts)], threads)
    lanes = {made: len(running.snapshot()[0]) for made in running.run()}
    assert (lanes[127], lanes[3000 - 256]) == (threads, 1) and running.vocabulary() == expected
