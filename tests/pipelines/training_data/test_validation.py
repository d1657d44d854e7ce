"""`--validation` chooses each document's side by its text alone."""

import hashlib
from collections import Counter

import pytest

import pipelines
from bpe import InputError
from tests.ids import manifest_of
from tests.pipelines.training_data.corpora import EOS, numbered, sources_of, write_in_order
from tests.support import translations, write

DOCUMENTS = numbered("a", 2000, most_words=6)


@pytest.fixture
def folder(tmp_path):
    return write_in_order(tmp_path / "in", DOCUMENTS, 3)


def test_each_side_keeps_the_order_and_is_complete_in_itself(tokenize, reference, folder):
    output, summary = tokenize(folder, validation=0.2, shard_size="20kB")
    training = reference.texts(output)
    held_out = reference.texts(output / "validation")
    assert abs(len(held_out) - 400) < 72  # four standard deviations
    chosen = set(held_out)
    assert held_out == [text for text in DOCUMENTS if text in chosen]
    assert training == [text for text in DOCUMENTS if text not in chosen]

    sides = [(output, summary, training), (output / "validation", summary["validation"], held_out)]
    for side, figures, texts in sides:
        manifest = manifest_of(side)
        assert (figures["output"], figures["parts"]) == (str(side), len(manifest["parts"]))
        for counted in (figures, manifest["statistics"], *manifest["statistics"]["sources"].values()):
            assert (counted["documents"], counted["tokens"]) == (len(texts), reference.tokens(texts))
        assert [one["bytes"] for one in manifest["statistics"]["sources"].values()] == [len("".join(texts).encode())]
        assert "token_bytes.json" in manifest["files"]
        for name, checksum in manifest["files"].items():
            assert hashlib.sha256((side / name).read_bytes()).hexdigest() == checksum
        assert (manifest["format_version"], manifest["arrangement"]["validation"]) == (3, 0.2)


def test_copies_stay_on_one_side_in_any_source(tokenize, reference, tmp_path):
    corpus = {"one": DOCUMENTS[:300] * 2, "two": DOCUMENTS[:300][::-1]}
    output, _ = tokenize(sources=sources_of(tmp_path, corpus), validation=0.3, shuffle=1)
    training = Counter(reference.texts(output))
    held_out = Counter(reference.texts(output / "validation"))
    assert held_out and not training.keys() & held_out.keys()
    assert training + held_out == Counter(DOCUMENTS[:300] * 3)


def test_a_document_keeps_its_side(tokenize, reference, folder, tmp_path):
    def held_out(inputs, **options):
        return Counter(reference.texts(tokenize(inputs, **{"validation": 0.1} | options)[0] / "validation"))

    wanted = held_out(folder)
    grown = write_in_order(tmp_path / "grown", [*numbered("b", 500), *DOCUMENTS[::-1]], 2)
    assert held_out(grown) & Counter(DOCUMENTS) == wanted
    assert held_out(folder, shuffle=5, to="parquet") == wanted
    assert held_out(folder, max_tokens=1000, parts=2) == wanted
    assert held_out(folder, max_tokens=200_000) == wanted
    assert held_out(folder, validation=0.3) > wanted


def test_the_side_does_not_depend_on_the_tokenizer(tokenize, reference, reference_for, tmp_path):
    documents = [*DOCUMENTS[:300], *(f"cafe\u0301 {number}" for number in range(300))]
    folder = write_in_order(tmp_path / "accents", documents)
    other = tmp_path / "other"
    pipelines.train(folder, output=other, vocab_size=300, eos_token=EOS, normalize="nfc", pattern="gpt2", quiet=True)
    ours = reference.texts(tokenize(folder, validation=0.2)[0] / "validation")
    theirs = reference_for(other).texts(tokenize(folder, validation=0.2, model=other)[0] / "validation")
    assert theirs == [text.replace("e\u0301", "é") for text in ours]


def test_a_sample_is_drawn_independently(tokenize, reference, folder):
    whole = set(reference.texts(tokenize(folder, validation=0.25)[0] / "validation"))
    output, _ = tokenize(folder, validation=0.25, sample=0.25)
    held_out = set(reference.texts(output / "validation"))
    sample = held_out | set(reference.texts(output))
    assert held_out == whole & sample
    assert abs(len(held_out) / len(sample) - 0.25) < 0.08


def test_documents_with_one_long_beginning_are_told_apart(tokenize, reference, tmp_path):
    beginning = "".join(translations("ru")) * 2
    assert len(beginning.encode()) > 2**15  # all that --sample looks at
    output, _ = tokenize(write_in_order(tmp_path / "in", [f"{beginning} {n}" for n in range(24)]), validation=0.5)
    assert 3 < len(reference.texts(output / "validation")) < 21


@pytest.mark.parametrize("share", [0, 1, -0.1, 5])
def test_a_share_lies_between_0_and_1(share, tokenize, folder):
    with pytest.raises(InputError, match="validation"):
        tokenize(folder, validation=share)


@pytest.mark.parametrize("share", [1e-9, 1 - 1e-9])
def test_an_empty_side_does_not_pass_in_silence(share, tokenize, tmp_path):
    try:
        said = " ".join(tokenize(write(tmp_path / "a.txt", "one document"), validation=share)[1]["warnings"])
    except InputError as error:
        said = str(error)
    assert "--validation" in said
