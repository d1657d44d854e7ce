"""Other people's files that bend their formats, or that are not tokenizers' files at all."""

import json
import shutil

import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer, GemmaTokenizer

from bpe import InputError, Tokenizer
from bpe.formats import pre_tokenizer
from bpe.model.spelling import spell
from bpe.model.text_encoder import TextEncoders
from bpe.splitting.chain import Chain
from bpe.splitting.rules import SplitRules
from bpe.words.texts import Texts
from tests import pieces, shapes
from tests.support import awkward_text, real_documents, write

RUNS_OF_DIGITS = {"type": "Digits", "individual_digits": False}
PIPELINES = [
    [{"type": "Punctuation", "behavior": "Contiguous"}, shapes.byte_level(use_regex=True), RUNS_OF_DIGITS],
    [shapes.byte_level(use_regex=True), RUNS_OF_DIGITS, shapes.split("[0-9][0-9][0-9]")],
    [{"type": "Punctuation"}, shapes.byte_level(add_prefix_space=True, use_regex=True), shapes.SINGLE_DIGITS],
]


def assert_same_words(parts, texts):
    file = shapes.file_of(parts, vocab={"a": 0}, merges=[])
    steps = pre_tokenizer.read(file["pre_tokenizer"])
    assert pre_tokenizer.read(pre_tokenizer.write(steps)) == steps
    theirs = tokenizers.Tokenizer.from_str(json.dumps(file)).pre_tokenizer
    words = Chain(SplitRules(steps).splitting).words(Texts.of([text.encode() for text in texts]))[0]
    assert list(map(spell, words)) == [word for text in texts for word, _ in theirs.pre_tokenize_str(text)]


@pytest.mark.parametrize("parts", PIPELINES)
@settings(max_examples=60)
@given(texts=st.lists(awkward_text("мм", "½", "¹", "ス", "12345", "$+", "?!"), max_size=3))
def test_falcons_steps_give_hugging_faces_words(parts, texts):
    assert_same_words(parts, texts)


def test_punctuation_is_the_same_characters_as_in_hugging_face():
    points = [point for point in range(0x20000) if not 0xD800 <= point < 0xE000]
    assert_same_words([{"type": "Punctuation"}, shapes.byte_level()], ["a".join(map(chr, points))])


@pytest.mark.parametrize(
    "parts",
    [
        [shapes.byte_level(use_regex=True), {"type": "Punctuation"}],
        [shapes.byte_level(use_regex=True), RUNS_OF_DIGITS, shapes.split(r"\p{L}")],
        [{"type": "Punctuation", "behavior": "Removed"}, shapes.byte_level()],
    ],
)
def test_other_such_steps_are_refused_by_name(parts, tmp_path):
    with pytest.raises(InputError, match=r"Punctuation|ByteLevel \+ Digits \+ Split"):
        Tokenizer.load(write(tmp_path / "a.json", json.dumps(shapes.file_of(parts))))


def test_falcon_streams():
    vocabulary = Tokenizer.load(shapes.path("falcon"))._vocabulary
    text = ("мир, 1234567½!? " * 20 + "".join(real_documents()[::40])).encode()
    parts = TextEncoders(vocabulary).allowing(True).stream(text[at : at + 61] for at in range(0, len(text), 61))
    assert [token for ids in parts for token in ids] == shapes.makers_encoder("falcon")(text.decode())


def test_a_token_that_is_not_byte_level_keeps_its_id_and_text():
    ours = Tokenizer.load(shapes.path("command-r"))
    theirs = tokenizers.Tokenizer.from_file(str(shapes.path("command-r")))
    for token in range(3000, 3004):
        assert ours.decode([token]) == theirs.decode([token])
        assert ours.token_to_id(theirs.id_to_token(token)) == token


@pytest.mark.parametrize("content", [pieces.like_chinese_llama_2, pieces.like_internlm])
def test_odd_pieces_get_sentencepieces_ids_and_are_saved_with_them(content, tmp_path):
    texts = [*pieces.TEXTS, "𠀀", "𠀀ab 𠀀𠀁𠀁𠀀a\u0378\u0378 x𠀀𠀁", "a\0\0b"]
    wanted = pieces.processor(content()).encode(texts)
    ours = Tokenizer.load(write(tmp_path / "a.model", content()))
    assert ours.encode_batch(texts) == wanted
    assert ours.decode_batch(wanted) == [text.replace("▁", " ") for text in texts]
    ours.save(tmp_path / "saved")
    assert Tokenizer.load(tmp_path / "saved").encode_batch(texts) == wanted
    assert pieces.processor(tmp_path / "saved/tokenizer.model").encode(texts) == wanted
    with pytest.warns(UserWarning, match="Hugging Face gives others for (pieces that no merge|the character NUL)"):
        assert len(Tokenizer.load(tmp_path / "saved/tokenizer.json")) == len(ours)


def test_gemmas_folder_as_transformers_saves_it(tmp_path):
    file = pieces.as_tokenizer_json(pieces.like_gemma())
    listed = [
        tokenizers.AddedToken(one["content"], normalized=False, special=one["special"]) for one in file["added_tokens"]
    ]
    merges = list(map(tuple, file["model"]["merges"]))
    GemmaTokenizer(vocab=file["model"]["vocab"], merges=merges, extra_special_tokens=listed).save_pretrained(tmp_path)
    assert "▁▁" in json.loads((tmp_path / "tokenizer_config.json").read_text())["extra_special_tokens"]
    wanted = pieces.processor(pieces.like_gemma()).encode(pieces.TEXTS)
    ours = Tokenizer.load(tmp_path)
    assert ours.encode_batch(pieces.TEXTS) == wanted
    ours.save(tmp_path / "saved")
    assert Tokenizer.load(tmp_path / "saved").encode_batch(pieces.TEXTS) == wanted
    assert AutoTokenizer.from_pretrained(tmp_path / "saved")(pieces.TEXTS, add_special_tokens=False).input_ids == wanted


def test_a_file_that_lacks_its_first_merge_gets_sentencepieces_ids_and_a_note(tmp_path):
    file = pieces.as_tokenizer_json(pieces.like_llama_2())
    first = "".join(file["model"]["merges"].pop(0))
    with pytest.warns(UserWarning, match=f"no merge in the file makes, such as '{first}'"):
        ours = Tokenizer.load(write(tmp_path / "a.json", json.dumps(file)))
    assert ours.encode_batch(pieces.TEXTS) == pieces.processor(pieces.like_llama_2()).encode(pieces.TEXTS)


def test_special_tokens_that_are_marked_normalized_get_a_note(tmp_path):
    file = pieces.as_tokenizer_json(pieces.like_llama_2())
    for entry in file["added_tokens"]:
        entry["normalized"] = True
    with pytest.warns(UserWarning, match="around special tokens that are marked normalized"):
        ours = Tokenizer.load(write(tmp_path / "a.json", json.dumps(file)))
    assert (
        ours.encode("a</s>", allow_special=True) != tokenizers.Tokenizer.from_str(json.dumps(file)).encode("a</s>").ids
    )


@pytest.fixture
def pair(tmp_path):
    """A folder with only vocab.json and merges.txt."""
    model = shapes.file_of([])["model"]
    special = ["<|endoftext|>", "<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    write(tmp_path / "vocab.json", json.dumps(model["vocab"] | {text: 3000 + i for i, text in enumerate(special)}))
    lines = [merge if isinstance(merge, str) else " ".join(merge) for merge in model["merges"]]
    write(tmp_path / "merges.txt", "\n".join(["#version: 0.2", *lines, ""]))
    return tmp_path


@pytest.mark.parametrize(
    "config",
    [
        None,
        {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True, "pad_token": "<pad>"},
        {"tokenizer_class": "GPT2Tokenizer", "add_bos_token": True, "bos_token": "</s>"},
        {"tokenizer_class": "RobertaTokenizer"},
        {"tokenizer_class": "Qwen2Tokenizer", "eos_token": "<|im_end|>"},
    ],
)
def test_vocab_and_merges_give_the_ids_of_transformers(pair, config):
    if config:
        write(pair / "tokenizer_config.json", json.dumps(config))
    ours = Tokenizer.load(pair)
    assert Tokenizer.load(pair / "vocab.json")._vocabulary == ours._vocabulary
    write(pair / "config.json", '{"model_type": "gpt2"}')
    theirs = AutoTokenizer.from_pretrained(pair)
    texts = [*real_documents()[::10], "e\u0301 12345<|endoftext|> a <mask> b</s><pad><|im_end|>"]
    assert ours.encode_batch(texts, allow_special=True, add_special_tokens=True) == theirs(texts).input_ids
    assert (len(ours), ours.eos_token_id, ours.pad_token_id) == (len(theirs), theirs.eos_token_id, theirs.pad_token_id)
    ours.save(pair / "saved")
    assert AutoTokenizer.from_pretrained(pair / "saved")(texts).input_ids == theirs(texts).input_ids


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("tokenizer_config.json", '{"tokenizer_class": "CLIPTokenizer"}', "how CLIPTokenizer splits"),
        ("merges.txt", "#version: 0.2\na b c\n", "line 2 of merges.txt"),
        ("merges.txt", "q zzzz\n", "vocab.json .* 'zzzz' is missing"),
        ("vocab.json", '{"a</w>": 0}', "not in GPT-2's byte-level spelling"),
    ],
)
def test_vocab_and_merges_that_we_would_misread_are_refused(pair, name, content, message):
    write(pair / name, content)
    with pytest.raises(InputError, match=message):
        Tokenizer.load(pair)


def test_a_tokenizer_json_beside_vocab_and_merges_decides(pair):
    shutil.copy(shapes.path("falcon"), pair / "tokenizer.json")
    assert Tokenizer.load(pair / "merges.txt").encode("a, 1234567") == shapes.makers_encoder("falcon")("a, 1234567")


@pytest.mark.parametrize("size", [100, 2**31])
@pytest.mark.parametrize(("name", "given_name"), [("a.gguf", "a.gguf"), ("a.gguf", ""), ("blob", "blob")])
def test_a_gguf_file_is_refused_by_name(tmp_path, name, given_name, size):
    with (tmp_path / name).open("wb") as file:
        file.write(b"GGUF\3\0\0\0\xff")
        file.truncate(size)
    with pytest.raises(InputError, match=f"{name} is a GGUF file"):
        Tokenizer.load(tmp_path / given_name)


def test_a_bare_name_of_a_hub_model_gets_a_hint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"write hf://Qwen/Qwen3-0\.6B$"):
        Tokenizer.load("Qwen/Qwen3-0.6B")
    (tmp_path / "out/empty").mkdir(parents=True)
    for path in ("out/empty", "missing", "out/a.json", "../a/b"):
        with pytest.raises(InputError, match=r"or a tokenizer's file$"):
            Tokenizer.load(path)
