"""Tokenizers of unusual shapes go through every job, and keep the ids that their own libraries give."""

import json

import pytest
import tokenizers

import pipelines
from bpe import InputError, Tokenizer
from tests import pieces, shapes
from tests.support import jsonl, real_documents, translations, usually, write

PIECES = {"chinese-llama-2": pieces.like_chinese_llama_2, "internlm": pieces.like_internlm}
ODD = "Müller™ мм 1234567½ 𠀀ab 𠀀𠀁𠀁 a\u0378\u0378 \0, a@b £3\n"


@pytest.fixture(scope="module")
def texts():
    return [*translations("ru")[::8], *real_documents()[::40], *[ODD] * 50]


@pytest.fixture(scope="module")
def corpus(texts, tmp_path_factory):
    return write(tmp_path_factory.mktemp("corpus") / "a.jsonl", jsonl(texts))


def their_ids(folder, texts):
    if (folder / "tokenizer.model").exists():
        return pieces.processor(folder / "tokenizer.model").encode(texts)
    theirs = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    return [one.ids for one in theirs.encode_batch(texts)]


@pytest.mark.parametrize(
    "name", usually(["falcon", "chinese-llama-2"], ["falcon", "command-r", "deepseek-coder", *PIECES])
)
def test_every_job_takes_it(name, corpus, texts, tmp_path):
    base = write(tmp_path / "a.model", PIECES[name]()) if name in PIECES else shapes.path(name)
    old = Tokenizer.load(base)
    pipelines.train(corpus, base=base, vocab_size=len(old) + 200, output=tmp_path / "extended", quiet=True)
    pipelines.export(base, output=tmp_path / "exported")
    pipelines.cut(tmp_path / "extended", vocab_size=len(old) + 150, output=tmp_path / "cut")
    pipelines.cut(base, vocab_size=len(old) - 100, output=tmp_path / "cut-base")
    pipelines.prune(base, on=corpus, vocab_size=len(old) - 500, output=tmp_path / "pruned", quiet=True)
    for made in ("extended", "cut", "cut-base", "pruned"):
        assert Tokenizer.load(tmp_path / made).encode_batch(texts) == their_ids(tmp_path / made, texts), made
    extended = Tokenizer.load(tmp_path / "extended")
    assert all(extended.id_to_token(token) == old.id_to_token(token) for token in range(len(old)))
    wanted = their_ids(tmp_path / "exported", texts)
    assert old.encode_batch(texts) == wanted
    tokens = sum(map(len, wanted))
    assert pipelines.evaluate(base, on=corpus, quiet=True)["models"][0]["total"]["tokens"] == tokens
    ends = 0 if old.eos_token_id is None else len(texts)
    assert pipelines.tokenize(corpus, model=base, output=tmp_path / "ids", quiet=True)["tokens"] == tokens + ends
    assert pipelines.report(base, tmp_path / "page.html")["bytes"]


def test_falcons_steps_need_format_3(tmp_path):
    Tokenizer.load(shapes.path("falcon")).save(tmp_path)
    assert json.loads((tmp_path / "manifest.json").read_text())["format_version"] == 3


@pytest.mark.parametrize(("alphabet", "added"), [("characters", ["@", "£", "\n"]), ("bytes", ["@", "\n"])])
def test_an_added_token_may_be_one_letter(alphabet, added, corpus, texts, tmp_path):
    pipelines.train(corpus, alphabet=alphabet, added_tokens=added, vocab_size=900, output=tmp_path, quiet=True)
    ours = Tokenizer.load(tmp_path)
    assert ours.encode_batch(texts) == their_ids(tmp_path, texts)
    assert all(ours.encode(f"a{text}")[-1] == ours.token_to_id(text) < 6 + 256 for text in added)
    if alphabet == "characters":
        pieces.assert_all_agree(tmp_path, texts)
        theirs = pieces.train(texts, vocab_size=900, user_defined_symbols=added)
        assert pieces.listed((tmp_path / "tokenizer.model").read_bytes()) == pieces.listed(theirs)


def test_an_added_letter_that_spells_a_byte_is_refused(corpus, tmp_path):
    with pytest.raises(InputError, match="'£' cannot be an added token"):
        pipelines.train(corpus, added_tokens=["£"], vocab_size=900, output=tmp_path, quiet=True)
