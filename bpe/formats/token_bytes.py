"""token_bytes.json, which has each token's length in bytes, to turn a language model's loss into bits per byte."""

import json

from bpe.formats.manifest import LaterFormat
from bpe.model.alphabet import TokenKind
from bpe.model.vocabulary import Vocabulary
from bpe.storage import Location

TOKEN_BYTES = "token_bytes.json"
TOKEN_BYTES_FORMAT = 1


def token_lengths(vocabulary: Vocabulary) -> list[int]:
    """Return how many bytes of text each id stands for. That is 0 for special tokens and for unused ids.

    SentencePiece's `▁` is a space, so it counts as one byte, and so does a byte piece such as `<0x0A>`.
    A dummy prefix is a space like any other: with one, a text's lengths add up to one byte more than the text has.
    The lengths are those of the text after normalization.
    """
    lengths = [0] * len(vocabulary)
    for token, kind in enumerate(vocabulary.kinds):
        if kind not in (TokenKind.SPECIAL, TokenKind.UNUSED, TokenKind.GAP):
            lengths[token] = len(vocabulary.tokens[token])
    for token in vocabulary.special_ids.values():  # one that merging also leads to has an ordinary kind
        lengths[token] = 0
    return lengths


def token_bytes_file(vocabulary: Vocabulary) -> bytes:
    """Return the content of token_bytes.json."""
    content = {"format_version": TOKEN_BYTES_FORMAT, "token_bytes": token_lengths(vocabulary)}
    return json.dumps(content, separators=(",", ":")).encode() + b"\n"


def parse_token_bytes(data: bytes, file: Location) -> list[int]:
    """Return the lengths in a token_bytes.json. The caller has compared `data` with the manifest's checksum."""
    content = json.loads(data)
    if content["format_version"] > TOKEN_BYTES_FORMAT:
        raise LaterFormat(f"{file} is from a later release; upgrade")
    return content["token_bytes"]
