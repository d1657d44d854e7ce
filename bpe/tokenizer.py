"""Text to ids and back."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bpe.errors import InputError
from bpe.formats.loading import load_model
from bpe.model.encoder import Encoder
from bpe.model.vocabulary import Vocabulary
from bpe.splitting.splitter import Splitter
from bpe.storage import Location
from bpe.types import Url
from bpe.words.texts import Array, Texts


class Tokenizer:
    """A byte-level BPE model. Make one with `Tokenizer.load`. It is safe to share between threads.

    >>> tokenizer = Tokenizer.load("gpt2/tokenizer.json")
    >>> tokenizer.encode("hello world")
    [31373, 995]
    >>> tokenizer.decode([31373, 995])
    'hello world'
    """

    def __init__(self, _vocabulary: Vocabulary) -> None:
        if not isinstance(_vocabulary, Vocabulary):
            raise TypeError("make a Tokenizer with Tokenizer.load(model)")
        self._vocabulary = _vocabulary
        self._encoder = Encoder(_vocabulary)
        self._splitters: dict[tuple[str, ...], Splitter] = {}

    @classmethod
    def load(cls, model: Url, *, storage_options: Mapping[str, Any] | None = None) -> Tokenizer:
        """Load an output folder, a retraining root's latest version or a tokenizer.json, from any fsspec URL."""
        return cls(load_model(Location.of(model, storage_options)).vocabulary)

    def __reduce__(self) -> tuple[type[Tokenizer], tuple[Vocabulary]]:
        return type(self), (self._vocabulary,)

    def __repr__(self) -> str:
        return f"<Tokenizer of {self.vocab_size:,} tokens, pattern {self._vocabulary.rules.pattern}>"

    @property
    def vocab_size(self) -> int:
        return len(self._vocabulary)

    @property
    def special_tokens(self) -> dict[str, int]:
        return dict(self._vocabulary.special_ids)

    def encode(self, text: str | bytes, *, allow_special: bool | Collection[str] = False) -> list[int]:
        """The ids of a text or of any bytes.

        A special token in the text is ordinary text, unless `allow_special` is True or names it.
        """
        return self._encode(Texts.of([_utf8(text)]), allow_special)[0].tolist()

    def encode_batch(
        self, texts: Iterable[str | bytes], *, allow_special: bool | Collection[str] = False
    ) -> list[list[int]]:
        """`encode` for each text; much faster than a loop when the texts are short."""
        if isinstance(texts, str | bytes):
            raise TypeError("encode_batch takes a list of texts; use encode for one")
        ids, offsets = self._encode(Texts.of([_utf8(text) for text in texts]), allow_special)
        return [ids[start:stop].tolist() for start, stop in itertools.pairwise(offsets.tolist())]

    def decode_bytes(self, ids: Iterable[int]) -> bytes:
        """The bytes that the ids stand for."""
        tokens = self._vocabulary.tokens
        ids = list(map(operator.index, ids))
        if ids and not 0 <= min(ids) <= max(ids) < len(tokens):
            unknown = next(token for token in ids if not 0 <= token < len(tokens))
            raise InputError(f"unknown id {unknown}: this model's ids run from 0 to {len(tokens) - 1}")
        return b"".join([tokens[token] for token in ids])

    def decode(self, ids: Iterable[int], *, errors: str = "replace") -> str:
        """The text. `errors` says what becomes of bytes that are not UTF-8, as in `bytes.decode`."""
        return self.decode_bytes(ids).decode("utf-8", errors)

    def decode_batch(self, batch: Iterable[Iterable[int]], *, errors: str = "replace") -> list[str]:
        return [self.decode(ids, errors=errors) for ids in batch]

    def _allowed(self, allow_special: bool | Collection[str]) -> tuple[str, ...]:
        special_ids = self._vocabulary.special_ids
        if isinstance(allow_special, bool):
            return tuple(special_ids) if allow_special else ()
        wanted = {allow_special} if isinstance(allow_special, str) else set(allow_special)
        if unknown := wanted - special_ids.keys():
            raise InputError(f"{min(unknown)!r} is not one of this model's special tokens")
        return tuple(token for token in special_ids if token in wanted)

    def _encode(self, documents: Texts, allow_special: bool | Collection[str]) -> tuple[Array, Array]:
        """All ids, and the offsets of each document's."""
        allowed = self._allowed(allow_special)
        if allowed not in self._splitters:
            self._splitters[allowed] = Splitter(replace(self._vocabulary.rules, special_tokens=allowed))
        split = self._splitters[allowed].split(documents)
        encoded, followers = self._encoder.encode(split.words), split.followers
        offsets = encoded.offsets[split.fragment_starts()]
        if len(followers) == len(documents):
            return encoded.data, offsets
        is_special = followers >= 0
        special_ids = np.array([self._vocabulary.special_ids[token] for token in allowed])
        ids = np.insert(encoded.data, offsets[1:][is_special], special_ids[followers[is_special]])
        return ids, np.append(0, (offsets[1:] + np.cumsum(is_special))[~is_special])


def _utf8(text: str | bytes) -> bytes:
    if not isinstance(text, str):
        return bytes(memoryview(text))
    try:
        return text.encode()
    except UnicodeEncodeError:  # as tiktoken does, join surrogate pairs and replace lone ones
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()
