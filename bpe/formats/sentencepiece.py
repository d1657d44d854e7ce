"""Read and write SentencePiece's tokenizer.model, which is a protobuf message."""

import functools
from dataclasses import replace
from typing import Any

from bpe.errors import InputError, refuse
from bpe.model.alphabet import Characters, TokenKind
from bpe.model.pieces import ScoredPiece, pieces_of, vocabulary_of
from bpe.model.token_config import SpecialTokenConfig
from bpe.model.vocabulary import Vocabulary
from bpe.splitting.spacing import Sentences

NAME = "tokenizer.model"

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED, _UNUSED, _BYTE = range(1, 7)
_KINDS = {
    _UNKNOWN: TokenKind.SPECIAL,
    _CONTROL: TokenKind.SPECIAL,
    _USER_DEFINED: TokenKind.ADDED,
    _BYTE: TokenKind.BYTE,
}
_BPE = 2
_OTHER_MODELS = {1: "Unigram", 3: "word", 4: "character"}
_ROLES = {"unk": "<unk>", "bos": "<s>", "eos": "</s>", "pad": "<pad>"}

# The fields that matter here: number, type and default. Any others are passed over.
_MESSAGES: dict[str, dict[str, tuple[int, str, object]]] = {
    "Model": {
        "pieces": (1, "Piece", []),
        "trainer": (2, "Trainer", None),
        "normalizer": (3, "Normalizer", None),
        "denormalizer": (5, "Normalizer", None),
    },
    "Piece": {"piece": (1, "string", None), "score": (2, "float", None), "type": (3, "int32", _NORMAL)},
    "Trainer": {
        "model_type": (3, "int32", 1),
        "vocab_size": (4, "int32", None),
        "split_by_unicode_script": (21, "bool", "true"),
        "treat_whitespace_as_suffix": (24, "bool", None),
        "split_digits": (25, "bool", None),
        "allow_whitespace_only_pieces": (26, "bool", None),
        "byte_fallback": (35, "bool", None),
        **{f"{role}_id": (40 + i, "int32", None) for i, role in enumerate(_ROLES)},
        **{f"{role}_piece": (45 + i, "string", text) for i, (role, text) in enumerate(_ROLES.items())},
    },
    "Normalizer": {
        "name": (1, "string", None),
        "precompiled_charsmap": (2, "bytes", None),
        "add_dummy_prefix": (3, "bool", "true"),
        "remove_extra_whitespaces": (4, "bool", "true"),
        "escape_whitespaces": (5, "bool", "true"),
    },
}


@functools.cache
def _model_class() -> Any:
    """Build the protobuf class from `_MESSAGES`, so that the sentencepiece package is not needed."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="model.proto")
    pool = descriptor_pool.DescriptorPool()
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field, (number, kind, default) in fields.items():
            declared = {"type_name": f".{kind}"} if kind in _MESSAGES else {"type": f"TYPE_{kind.upper()}"}
            declared |= {"default_value": str(default)} if default else {}
            label = "LABEL_REPEATED" if default == [] else "LABEL_OPTIONAL"
            message.field.add(name=field, number=number, label=label, **declared)
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Model"))


def is_model(data: bytes) -> bool:
    """Return whether the data begins like a .model file, whose first and third bytes are the tag 0x0A."""
    return data[:1] == data[2:3] == b"\n" and not data[:4096].lstrip().startswith(b"{")


def files(vocabulary: Vocabulary) -> dict[str, bytes]:
    """Return tokenizer.model, by name."""
    assert isinstance(vocabulary.alphabet, Characters), "the format cannot hold a byte-level tokenizer"
    sentences = vocabulary.alphabet.sentences
    roles = vocabulary.token_config.roles
    model = _model_class()()
    types = {kind: number for number, kind in _KINDS.items()}
    for text, kind, score in pieces_of(vocabulary):
        is_unknown = kind is TokenKind.SPECIAL and text == roles.get("unk_token")
        number = _UNKNOWN if is_unknown else types.get(kind)
        model.pieces.add(piece=text, score=score, type=number)
    trainer = model.trainer
    normalizer = model.normalizer
    trainer.model_type = _BPE
    trainer.vocab_size = len(vocabulary)
    trainer.byte_fallback = trainer.allow_whitespace_only_pieces = True
    trainer.split_digits = sentences.digits
    trainer.split_by_unicode_script = sentences.scripts
    for role, usual in _ROLES.items():
        text = roles.get(f"{role}_token", "")
        setattr(trainer, f"{role}_id", vocabulary.special_ids.get(text, -1))
        setattr(trainer, f"{role}_piece", text or usual)
    normalizer.name = "identity"
    normalizer.precompiled_charsmap = b""
    normalizer.add_dummy_prefix = sentences.prefix
    normalizer.remove_extra_whitespaces = False
    return {NAME: model.SerializeToString(deterministic=True)}


def read(data: bytes) -> Vocabulary:
    from google.protobuf.message import DecodeError

    try:
        model = _model_class().FromString(data)
    except DecodeError as error:
        raise ValueError(error) from None
    if not (model.HasField("trainer") and model.HasField("normalizer")):
        raise InputError("it ends before its settings; is it cut short?")
    _check(model)
    trainer = model.trainer
    pieces = [
        ScoredPiece(one.piece, _KINDS[one.type]) if one.type != _NORMAL else ScoredPiece.normal(one.piece, one.score)
        for one in model.pieces
    ]
    sentences = Sentences(model.normalizer.add_dummy_prefix, trainer.split_digits, trainer.split_by_unicode_script)
    vocabulary = vocabulary_of(pieces, sentences)
    roles = {f"{role}_token": getattr(trainer, f"{role}_piece") for role in _ROLES}
    roles["unk_token"] = next((one.piece for one in model.pieces if one.type == _UNKNOWN), "")
    special = vocabulary.special_ids
    return replace(
        vocabulary, token_config=SpecialTokenConfig({role: text for role, text in roles.items() if text in special})
    )


def _check(model: Any) -> None:
    """Refuse settings whose ids we cannot reproduce."""
    trainer = model.trainer
    normalizer = model.normalizer
    obstacles = {
        f"a {_OTHER_MODELS.get(trainer.model_type, 'newer kind of')} model": trainer.model_type != _BPE,
        f"the normalizer {normalizer.name}": normalizer.precompiled_charsmap,
        "a denormalizer": model.denormalizer.precompiled_charsmap,
        "remove_extra_whitespaces set": normalizer.remove_extra_whitespaces,
        "escape_whitespaces unset": not normalizer.escape_whitespaces,
        "treat_whitespace_as_suffix set": trainer.treat_whitespace_as_suffix,
        "no byte_fallback": not trainer.byte_fallback,
        "pieces of the type UNUSED": any(piece.type == _UNUSED for piece in model.pieces),
    }
    if what := next((what for what, is_so in obstacles.items() if is_so), None):
        refuse(what)
