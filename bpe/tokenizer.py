"""Text to ids and back."""

from __future__ import annotations

import itertools
import operator
import warnings
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from bpe.errors import InputError
from bpe.formats.loading import load_model
from bpe.model.text_encoder import TextEncoders
from bpe.model.vocabulary import Kind, Vocabulary
from bpe.splitting.rules import SplitRules
from bpe.splitting.steps import check_pattern
from bpe.storage import Location
from bpe.types import Url
from bpe.words.texts import Texts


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
        self._encoder = TextEncoders(_vocabulary)
        self._gaps = {token for token, kind in enumerate(_vocabulary.kinds) if kind is Kind.GAP}

    @classmethod
    def load(
        cls,
        model: Url,
        *,
        storage_options: Mapping[str, Any] | None = None,
        pattern: str | None = None,
        normalize: str = "none",
    ) -> Tokenizer:
        """Load one of our folders or another tool's tokenizer, from any fsspec URL or from hf://OWNER/NAME.

        `pattern` and `normalize` are for a file of tiktoken's ranks, which does not say how text is split.
        """
        if normalize not in ("none", "nfc", "nfkc"):
            raise InputError(f"normalize is none, nfc or nfkc, not {normalize!r}")
        rules = SplitRules.of(check_pattern(pattern), normalize) if pattern else None
        loaded = load_model(Location.of(model, storage_options), rules)
        loaded.check_splitting(pattern, None if normalize == "none" else normalize)
        for note in loaded.notes:
            warnings.warn(note, stacklevel=2)
        return cls(loaded.vocabulary)

    def __reduce__(self) -> tuple[type[Tokenizer], tuple[Vocabulary]]:
        return type(self), (self._vocabulary,)

    def __repr__(self) -> str:
        return f"<Tokenizer of {self.vocab_size:,} tokens, pattern {self._vocabulary.rules.description}>"

    @property
    def vocab_size(self) -> int:
        return len(self._vocabulary)

    @property
    def special_tokens(self) -> dict[str, int]:
        return dict(self._vocabulary.special_ids)

    def encode(
        self, text: str | bytes, *, allow_special: bool | Collection[str] = False, add_special_tokens: bool = False
    ) -> list[int]:
        """The ids of a text or of any bytes.

        A special token in the text is ordinary text, unless `allow_special` is True or names it.
        `add_special_tokens` puts the model's BOS and EOS around the text, if it is one that adds them.
        """
        encoder = self._encoder.allowing(allow_special)
        ids = encoder.encode(Texts.of([_utf8(text)]))[0].tolist()
        return encoder.before + ids + encoder.after if add_special_tokens else ids

    def encode_batch(
        self,
        texts: Iterable[str | bytes],
        *,
        allow_special: bool | Collection[str] = False,
        add_special_tokens: bool = False,
    ) -> list[list[int]]:
        """`encode` for each text; much faster than a loop when the texts are short."""
        if isinstance(texts, str | bytes):
            raise TypeError("encode_batch takes a list of texts; use encode for one")
        encoder = self._encoder.allowing(allow_special)
        ids, offsets = encoder.encode(Texts.of([_utf8(text) for text in texts]))
        batch = [ids[start:stop].tolist() for start, stop in itertools.pairwise(offsets.tolist())]
        return [encoder.before + one + encoder.after for one in batch] if add_special_tokens else batch

    def decode_bytes(self, ids: Iterable[int]) -> bytes:
        """The bytes that the ids stand for."""
        tokens = self._vocabulary.tokens
        ids = list(map(operator.index, ids))
        if ids and not 0 <= min(ids) <= max(ids) < len(tokens):
            unknown = next(token for token in ids if not 0 <= token < len(tokens))
            raise InputError(f"unknown id {unknown}: this model's ids run from 0 to {len(tokens) - 1}")
        if self._gaps and not self._gaps.isdisjoint(ids):
            raise InputError(f"unknown id {min(self._gaps.intersection(ids))}: this model's ids skip it")
        return b"".join([tokens[token] for token in ids])

    def decode(self, ids: Iterable[int], *, errors: str = "replace") -> str:
        """The text. `errors` says what becomes of bytes that are not UTF-8, as in `bytes.decode`."""
        return self.decode_bytes(ids).decode("utf-8", errors)

    def decode_batch(self, batch: Iterable[Iterable[int]], *, errors: str = "replace") -> list[str]:
        return [self.decode(ids, errors=errors) for ids in batch]


def _utf8(text: str | bytes) -> bytes:
    if not isinstance(text, str):
        return bytes(memoryview(text))
    try:
        return text.encode()
    except UnicodeEncodeError:  # as tiktoken does, join surrogate pairs and replace lone ones
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()
