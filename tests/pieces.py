"""SentencePiece's models: Mistral's own, and others that its trainer makes in the shape of Llama 2's and Gemma's."""

import functools
import io
import json
import random

import sentencepiece
import tokenizers
from tokenizers import decoders, normalizers, pre_tokenizers

from tests.makers import package_file
from tests.support import real_documents

MISTRAL_V1 = package_file("mistral_common", "data/tokenizer.model.v1")
MISTRAL_V7 = package_file("mistral_common", "data/mistral_instruct_tokenizer_241114.model.v7")
LLAMA_2 = {
    "model_type": "bpe",
    "byte_fallback": True,
    "split_digits": True,
    "allow_whitespace_only_pieces": True,
    "character_coverage": 0.99995,
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
}
BITS = [
    *"ab.Z1２ \n\r\t\x00\x1f>中のーЖ\u0301\u0951🙂\U0001e922▁\u0378",
    *("  ", " " * 19, " the", "ing", "> </", "<0x41>", "[REF]", "<td>", "<unused7>", "\n\n\n"),
]
_random = random.Random(0)
TEXTS = [
    *("", " ", "[REF]", "<0x41>", "a" * 300, *(" " * n + "x" for n in (1, 2, 16, 17, 18, 35, 300))),
    *("".join(_random.choices(BITS, k=_random.randint(1, 20))) for _ in range(400)),
    *real_documents()[::5],
]


def train(documents, **options):
    """The file that sentencepiece makes of these sentences, with Llama 2's settings."""
    usual = LLAMA_2 | {"max_sentence_length": 2**20, "num_threads": 1, "minloglevel": 2}
    file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(documents), model_writer=file, **usual | options)
    return file.getvalue()


def processor(model):
    return sentencepiece.SentencePieceProcessor(model_proto=model if isinstance(model, bytes) else model.read_bytes())


def proto(data):
    from transformers.utils import sentencepiece_model_pb2_new

    return sentencepiece_model_pb2_new.ModelProto.FromString(data)


def listed(data):
    return [(piece.piece, piece.type, piece.score) for piece in proto(data).pieces]


@functools.cache
def like_llama_2():
    model = proto(train(real_documents(), vocab_size=4000))
    for piece in model.pieces:
        if len(piece.piece) > 1 and not piece.piece.strip("▁"):
            piece.score = -1e9
    return model.SerializeToString()


@functools.cache
def like_gemma():
    runs = [letter * n for letter, first in (("\n", 1), ("▁", 2)) for n in range(first, 32)]
    ids = {"pad_id": 0, "eos_id": 1, "bos_id": 2, "unk_id": 3, "bos_piece": "<bos>", "eos_piece": "<eos>"}
    defined = [*(f"<unused{n}>" for n in range(2000)), *runs, "<td>"]
    documents = [*real_documents(), *["<b> </b>"] * 50]
    model = proto(train(documents, vocab_size=6000, add_dummy_prefix=False, user_defined_symbols=defined, **ids))
    model.pieces.add(piece=">▁</", score=-5000)
    return model.SerializeToString()


@functools.cache
def like_chinese_llama_2():
    """Some pieces have a character that is no piece by itself."""
    model = proto(like_llama_2())
    for text in ("𠀀a", "𠀀𠀁", "▁𠀀𠀁", "a\u0378", "𠀀ab"):
        model.pieces.add(piece=text, score=0)
    return model.SerializeToString()


@functools.cache
def like_internlm():
    model = proto(like_llama_2())
    model.pieces.add(piece="\0", score=-4000)
    return model.SerializeToString()


def as_tokenizer_json(data, metaspace=False):
    """As transformers converts such a file: every cut of a piece in two is a merge."""
    from transformers.tokenization_utils_base import generate_merges

    model = proto(data)
    ids, prefix = {piece.piece: i for i, piece in enumerate(model.pieces)}, model.normalizer_spec.add_dummy_prefix
    merges = generate_merges(ids, {piece.piece: piece.score for piece in model.pieces})
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges, unk_token="<unk>", byte_fallback=True))
    if metaspace:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    else:
        tokenizer.normalizer = normalizers.Sequence(
            [*[normalizers.Prepend("▁")] * prefix, normalizers.Replace(" ", "▁")]
        )
    tokenizer.decoder = decoders.ByteFallback()
    for piece in (piece for piece in model.pieces if piece.type in (2, 3, 4)):
        tokenizer.add_tokens([tokenizers.AddedToken(piece.piece, normalized=False, special=piece.type != 4)])
    return json.loads(tokenizer.to_str())


def assert_all_agree(folder, texts=TEXTS):
    """We, sentencepiece, tokenizers and transformers, on a folder's files. Returns the ids."""
    from transformers import AutoTokenizer

    from bpe import Tokenizer

    ours, theirs = Tokenizer.load(folder), processor(folder / "tokenizer.model")
    texts = [text for text in texts if not any(special in text for special in ("<s>", "</s>", "<unk>"))]
    wanted, plain = theirs.encode(texts), [text.replace("▁", " ") for text in texts]
    fast = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    assert ours.encode_batch(texts) == wanted == Tokenizer.load(folder / "tokenizer.model").encode_batch(texts)
    assert [one.ids for one in fast.encode_batch(texts, add_special_tokens=False)] == wanted
    assert AutoTokenizer.from_pretrained(folder)(texts, add_special_tokens=False).input_ids == wanted
    assert ours.decode_batch(wanted) == plain == theirs.decode(wanted) == fast.decode_batch(wanted)
    return wanted
