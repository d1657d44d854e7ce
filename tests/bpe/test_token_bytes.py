"""The lengths in token_bytes.json add up to the bytes of a text, as other libraries encode it."""

import json

import pytest
import tokenizers

from bpe import Tokenizer
from bpe.formats.token_bytes import token_bytes_file
from tests import pieces
from tests.support import ROOT, write

TEXTS = ["Plain words", "  two  spaces \n\n\ttab", "Καλημέρα 任何文本 🙂\U0001e922\x00", "<0x41> <td> a  é[REF]"]


def lengths_of(tokenizer):
    content = json.loads(token_bytes_file(tokenizer._vocabulary))
    assert content["format_version"] == 1
    assert len(content["token_bytes"]) == tokenizer.vocab_size
    return content["token_bytes"]


def extra_bytes(lengths, encode):
    return {sum(lengths[token] for token in encode(text)) - len(text.encode()) for text in TEXTS}


def test_byte_level_tokens_and_added_tokens(gpt2, tmp_path):
    theirs = tokenizers.Tokenizer.from_file(str(gpt2))
    theirs.add_tokens(["<td>", "  é"])
    theirs.save(str(tmp_path / "tokenizer.json"))
    lengths = lengths_of(Tokenizer.load(tmp_path / "tokenizer.json"))
    assert extra_bytes(lengths, lambda text: theirs.encode(text).ids) == {0}
    assert lengths[50256:] == [0, 4, 4]


def test_a_dummy_prefix_counts_as_one_byte():
    theirs = pieces.processor(pieces.MISTRAL_V1)
    lengths = lengths_of(Tokenizer.load(pieces.MISTRAL_V1))
    assert extra_bytes(lengths, theirs.encode) == {1}
    names = ["<unk>", "<s>", "</s>", "<0x0A>", "▁", "▁the"]
    assert [lengths[theirs.piece_to_id(name)] for name in names] == [0, 0, 0, 1, 1, 4]


def test_sentencepiece_without_a_dummy_prefix(tmp_path):
    data = pieces.train(TEXTS, vocab_size=310, add_dummy_prefix=False, user_defined_symbols=["<td>", "▁▁"])
    lengths = lengths_of(Tokenizer.load(write(tmp_path / "tokenizer.model", data)))
    assert extra_bytes(lengths, pieces.processor(data).encode) == {0}


def test_superwords():
    tokenizer = Tokenizer.load(ROOT / "tests/stored/v2-kinds/superwords")
    assert extra_bytes(lengths_of(tokenizer), tokenizer.encode) == {0}


@pytest.mark.parametrize("unused", [{}, {"<unused token>": 4}], ids=["gap", "unused"])
def test_ids_that_no_text_is_encoded_to(tmp_path, unused):
    vocab = {"a": 0, "b": 1, "ab": 2, "Ġ": 5} | unused
    theirs = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, [("a", "b")]))
    theirs.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    theirs.decoder = tokenizers.decoders.ByteLevel()
    theirs.save(str(tmp_path / "tokenizer.json"))
    assert lengths_of(Tokenizer.load(tmp_path / "tokenizer.json")) == [1, 1, 2, 0, 0, 1]
