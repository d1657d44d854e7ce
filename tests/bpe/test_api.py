"""The public interface of `bpe`: finding it, the ids of roles, and decoding."""

import pickle
import pydoc
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers.decoders import DecodeStream

import bpe
from bpe import InputError, Tokenizer
from bpe.model.token_config import ROLES
from tests.pieces import MISTRAL_V7, TEXTS, processor
from tests.support import ROOT, write


@pytest.fixture(scope="module")
def mistral():
    return Tokenizer.load(MISTRAL_V7)


@pytest.fixture(scope="module")
def byte_level(roberta):
    return Tokenizer.load(roberta)


@pytest.fixture(scope="module", params=["mistral", "byte_level"])
def tokenizer(request):
    return request.getfixturevalue(request.param)


def streamed(tokenizer, ids, **options):
    stream = tokenizer.decode_stream(**options)
    return [*map(stream.step, ids), stream.finish()]


def test_the_tokenizer_is_listed_before_it_is_imported():
    code = "import sys, bpe; print('Tokenizer' in dir(bpe), {'numba', 'numpy', 'bpe.tokenizer'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "True set()\n"


def test_help_shows_the_tokenizer_and_explains_every_member():
    assert "decode_stream(self, *, skip_special_tokens" in pydoc.plain(pydoc.render_doc(bpe))
    assert [name for name in dir(Tokenizer) if not name.startswith("_") and not getattr(Tokenizer, name).__doc__] == []


def test_a_type_checker_rejects_a_misspelled_name(tmp_path):
    assert (ROOT / "bpe/py.typed").exists()
    program = write(
        tmp_path / "program.py", "import bpe\nbpe.Tokenzier\nreveal_type(bpe.Tokenizer.load('a').eos_token_id)\n"
    )
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", str(program)]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert 'Module has no attribute "Tokenzier"' in output
    assert "int | None" in output


def test_roles_and_skipping_agree_with_hugging_face(tokenizer):
    transformers = tokenizer.to_transformers()
    fast = tokenizer.to_tokenizers()
    for role in ROLES:
        assert getattr(tokenizer, f"{role}_id") == getattr(transformers, f"{role}_id")
    batch = tokenizer.encode_batch([f"<s>{text}</s> and</s>{text}" for text in TEXTS[:60]], allow_special=True)
    texts = tokenizer.decode_batch(batch, skip_special_tokens=True)
    assert texts == fast.decode_batch(batch, skip_special_tokens=True)
    assert texts == transformers.batch_decode(batch, skip_special_tokens=True)
    assert not any("</s>" in text for text in texts)


def test_robertas_roles(byte_level):
    assert [getattr(byte_level, f"{role}_id") for role in ROLES] == [0, 2, 3, 2, 1, 0, 50264]


def test_roles_and_skipping_agree_with_sentencepiece(mistral):
    theirs = processor(MISTRAL_V7)
    assert mistral.bos_token_id == theirs.bos_id()
    assert mistral.eos_token_id == theirs.eos_id()
    assert mistral.unk_token_id == theirs.unk_id()
    assert mistral.mask_token_id is None
    for ids in theirs.encode(TEXTS, add_bos=True, add_eos=True):
        assert mistral.decode(ids + ids, skip_special_tokens=True) == theirs.decode(ids + ids)
        assert "".join(streamed(mistral, ids + ids, skip_special_tokens=True)) == theirs.decode(ids + ids)


def test_a_stream_keeps_spaces_and_whole_characters(tokenizer):
    assert streamed(tokenizer, tokenizer.encode("One two three")) == ["One", " two", " three", ""]
    ids = tokenizer.encode("One \U0001e922 and two")
    fast = tokenizer.to_tokenizers()
    theirs = DecodeStream(skip_special_tokens=False)
    assert "".join(streamed(tokenizer, np.array(ids))) == "".join(theirs.step(fast, token) or "" for token in ids)


@given(data=st.data(), skip=st.booleans())
def test_a_stream_of_any_ids_joins_to_what_decode_gives(tokenizer, data, skip):
    special = st.sampled_from(sorted(tokenizer.special_tokens.values()))
    single_bytes = st.sampled_from(
        [tokenizer._vocabulary.byte_ids[byte] for byte in b" a\x80\x9f\xa0\xc3\xe4\xed\xf0\xff"]
    )
    ids = data.draw(st.lists(special | single_bytes | st.integers(0, len(tokenizer) - 1)))
    assert "".join(streamed(tokenizer, ids, skip_special_tokens=skip)) == tokenizer.decode(
        ids, skip_special_tokens=skip
    )


def test_a_stream_survives_an_unknown_id_and_can_be_used_again(mistral):
    one, two = mistral.encode("One two")
    stream = mistral.decode_stream()
    with pytest.raises(InputError, match="unknown id -1"):
        stream.step(-1)
    assert stream.step(one) == "One"
    assert stream.step(mistral.token_to_id("<0xE4>")) == ""
    assert stream.finish() == "\ufffd"
    assert stream.step(two) == "two"


@pytest.mark.parametrize("batch", [["a", "b"], ("a",), [], iter("ab"), np.array(["a"]), np.array(["a"], object)])
def test_encoding_a_batch_as_one_text_names_encode_batch(mistral, batch):
    for method in (mistral.encode, mistral.encode_with_offsets):
        with pytest.raises(TypeError, match="use encode_batch"):
            method(batch)
    with pytest.raises(TypeError, match="a text must be a str or bytes"):
        mistral.encode_batch([batch])


def test_any_buffer_of_bytes_is_a_text(mistral):
    for text in (bytearray(b"one"), memoryview(b"one"), np.frombuffer(b"one", np.uint8)):
        assert mistral.encode(text) == mistral.encode("one")


@pytest.mark.parametrize("batch", [[[5, 6], [7]], np.array([[5], [6]]), [np.array([5, 6])]])
def test_decoding_a_batch_as_one_text_names_decode_batch(mistral, batch):
    for method in (mistral.decode, mistral.decode_bytes):
        with pytest.raises(TypeError, match="use decode_batch"):
            method(batch)
    with pytest.raises(TypeError, match="use decode for one"):
        mistral.decode_batch(batch[0])


def test_a_pickle_holds_no_credentials():
    tokenizer = Tokenizer.load(MISTRAL_V7, storage_options={"s3": {"secret": "not-for-pickles"}})
    assert tokenizer._loaded.vocabulary is tokenizer._vocabulary
    data = pickle.dumps(tokenizer)
    assert b"not-for-pickles" not in data
    assert pickle.loads(data)._loaded is None
