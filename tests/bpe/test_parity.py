import collections
import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from bpe import reference
from bpe.model.spelling import unspell
from bpe.splitting.rules import SplitRules
from bpe.splitting.splitter import Splitter
from bpe.training.lane import Layout
from bpe.training.limits import Limits
from bpe.training.parity import Parity, ParityTrainer
from bpe.training.trainer import MergeRules
from bpe.words.texts import Texts
from tests.bpe.test_training import BYTES, finished, pairs_of, table_of, train
from tests.references import pre_tokenizer
from tests.support import translations

WORD = st.text("aab c!", min_size=1, max_size=12).map(str.encode)
TEXT = st.dictionaries(WORD, st.integers(1, 6), min_size=1, max_size=6)
LANGUAGES = ("de", "ru", "hi", "zh_Hans")


def started(texts, how, base=BYTES, size=10_000, **rules):
    return ParityTrainer.of_sources(base, MergeRules(size, **rules), how, [[table_of(text)] for text in texts])


@st.composite
def jobs(draw):
    sources = draw(st.lists(TEXT, min_size=1, max_size=4))
    each = {"min_size": len(sources), "max_size": len(sources)}
    ratios = draw(st.one_of(st.just([]), st.lists(st.sampled_from([1.0, 1.5, 3.0]), **each)))
    parallel = [] if ratios else draw(st.lists(TEXT, **each))
    window, alpha = draw(st.sampled_from([None, 1, 3, 8])), draw(st.sampled_from([0.5, 1.0, 1.5, 2.0]))
    return sources, parallel, Parity(tuple(ratios), draw(st.sampled_from([0, 0, 3, 100])), window, alpha)


def by_reference(sources, parallel, how, **more):
    options = {"global_merges": how.global_merges, "window": how.window, "alpha": how.alpha}
    return list(reference.train_parity(sources, parallel, how.ratios, **options, **more))


@settings(max_examples=400)
@given(jobs(), st.integers(1, 3), st.sampled_from([Limits(), Limits(("a!|bb",)), Limits(max_words=1)]))
def test_the_kernel_agrees_with_the_reference(job, min_frequency, limits):
    sources, parallel, how = job
    trained = finished(started(sources + parallel, how, min_frequency=min_frequency, limits=limits))
    assert pairs_of(trained) == by_reference(*job, min_frequency=min_frequency, allow=limits.allow)


@settings(max_examples=50)
@given(jobs())
def test_parity_goes_on_from_a_base(job):
    sources, parallel, how = job
    base = train(sources[0], 259)
    trained, earlier = finished(started(sources + parallel, how, base)), pairs_of(base)
    assert pairs_of(trained) == earlier + by_reference(*job, earlier=earlier)


@settings(max_examples=60)
@given(jobs())
def test_any_pause_can_be_resumed(job):
    sources, parallel, how = job
    running, pauses = started(sources + parallel, how), []
    for _ in running.run():
        layouts, merges = running.snapshot()
        copies = [Layout(*(array.copy() for array in layout)) for layout in layouts]
        pauses.append((copies, merges.copy(), how, json.loads(json.dumps(running.state))))
    assert pauses
    for pause in pauses:
        assert finished(ParityTrainer(BYTES, MergeRules(10_000), *pause)) == running.vocabulary()


@pytest.mark.parametrize(
    "how",
    [
        Parity(),
        Parity(global_merges=150),
        Parity(window=20, alpha=1.2),
        Parity((1.0, 1.9, 2.6, 0.9)),
        Parity((1.0, 1.9, 2.6, 0.9), global_merges=100, window=100),
    ],
)
def test_the_merges_are_those_of_hugging_face(how):
    training = [translations(language)[3:] for language in LANGUAGES]
    parallel = [] if how.ratios else [translations(language)[:3] for language in LANGUAGES]
    theirs = Tokenizer(models.BPE())
    theirs.pre_tokenizer = pre_tokenizer("o200k")
    window = {"variant": "window", "window_size": how.window, "alpha": how.alpha} if how.window else {}
    trainers.ParityBpeTrainer(
        num_merges=2500,
        global_merges=how.global_merges,
        min_frequency=2,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
        **window,
    ).train_from_iterator(
        theirs,
        list(map(iter, training)),
        **({"ratio": list(how.ratios)} if how.ratios else {"dev_iterators": list(map(iter, parallel))}),
    )
    wanted = [tuple(map(unspell, merge)) for merge in json.loads(theirs.to_str())["model"]["merges"]]

    split = Splitter(SplitRules.of("o200k")).split
    texts = (Texts.of([text.encode() for text in documents]) for documents in itertools.chain(training, parallel))
    trained = finished(started([collections.Counter(split(text).words) for text in texts], how, size=256 + 2500))
    assert len(wanted) == 2500
    assert pairs_of(trained) == wanted
