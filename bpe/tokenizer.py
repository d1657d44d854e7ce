"""Text to ids and back."""

from __future__ import annotations

import functools
import itertools
import operator
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from bpe.errors import InputError
from bpe.formats import objects, saving
from bpe.formats.loading import load_tokenizer
from bpe.formats.manifest import Manifest
from bpe.model.decoding import Decoder
from bpe.model.offsets import offsets_of
from bpe.model.text_encoder import BosAndEos, TextEncoders
from bpe.model.vocabulary import Vocabulary
from bpe.splitting.pre_tokenizers import check_pattern
from bpe.splitting.rules import SplitRules
from bpe.storage import Location
from bpe.threads import in_order
from bpe.types import Url
from bpe.words.texts import Array, Texts

_BATCH = 2**20  # bytes, for one thread
_SURROGATE = re.compile("[\ud800-\udfff]")


class Tokenizer:
    """A BPE model. Make one with `Tokenizer.load`. It is safe to share between threads.

    >>> tokenizer = Tokenizer.load("gpt2/tokenizer.json")
    >>> tokenizer.encode("hello world")
    [31373, 995]
    >>> tokenizer.decode([31373, 995])
    'hello world'
    """

    def __init__(self, _vocabulary: Vocabulary, _manifest: Manifest | None = None) -> None:
        if not isinstance(_vocabulary, Vocabulary):
            raise TypeError("make a Tokenizer with Tokenizer.load(model)")
        self._vocabulary = _vocabulary
        self._manifest = _manifest
        self._encoder = TextEncoders(_vocabulary)
        self._decoder = Decoder(_vocabulary)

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
        loaded = load_tokenizer(Location.of(model, storage_options), rules)
        loaded.check_splitting(pattern, None if normalize == "none" else normalize)
        for note in (*loaded.warnings, *loaded.notes):
            warnings.warn(note, stacklevel=2)
        return cls(loaded.vocabulary, loaded.manifest)

    def save(self, folder: Url, *, overwrite: bool = False, storage_options: Mapping[str, Any] | None = None) -> None:
        """Write a folder that loads here, in Hugging Face and in tiktoken, as training does but with no word table."""
        saving.save(self._vocabulary, self._manifest, Location.of(folder, storage_options), overwrite)

    def to_tokenizers(self) -> Any:
        """A `tokenizers.Tokenizer` with the same ids."""
        return objects.as_tokenizers(self._vocabulary)

    def to_transformers(self) -> Any:
        """What `transformers.AutoTokenizer` would load, with the roles and the chat template."""
        return objects.as_transformers(self._vocabulary)

    def to_tiktoken(self) -> Any:
        """A `tiktoken.Encoding` with the same ids. Raises `InputError` for a model that tiktoken cannot run."""
        return objects.as_tiktoken(self._vocabulary)

    def __reduce__(self) -> tuple[type[Tokenizer], tuple[Vocabulary, Manifest | None]]:
        return type(self), (self._vocabulary, self._manifest)

    def __len__(self) -> int:
        return len(self._vocabulary)

    def __repr__(self) -> str:
        return f"<Tokenizer of {self.vocab_size:,} tokens, pattern {self._vocabulary.rules.description}>"

    @property
    def vocab_size(self) -> int:
        return len(self._vocabulary)

    @property
    def special_tokens(self) -> dict[str, int]:
        return dict(self._vocabulary.special_ids)

    def token_to_id(self, token: str | bytes) -> int | None:
        """A token's id, by its bytes, its spelling in Hugging Face or else its text. None if there is no such token.

        >>> tokenizer = Tokenizer.load("gpt2/tokenizer.json")
        >>> tokenizer.token_to_id("Ġworld"), tokenizer.token_to_id(" world"), tokenizer.id_to_token(995)
        (995, 995, 'Ġworld')
        """
        return self._vocabulary.find(token)

    def id_to_token(self, token_id: int) -> str | None:
        """A token as Hugging Face spells it; `decode_bytes` gives its bytes. None if there is no such id."""
        return self._spellings.get(operator.index(token_id))

    @functools.cached_property
    def _spellings(self) -> dict[int, str]:
        return self._vocabulary.spellings()

    def encode(
        self, text: str | bytes, *, allow_special: bool | Collection[str] = False, add_special_tokens: bool = False
    ) -> list[int]:
        """The ids of a text or of any bytes.

        A special token in the text is ordinary text, unless `allow_special` is True or names it.
        `add_special_tokens` puts the model's BOS and EOS around the text, if it is one that adds them.
        """
        encoder = self._encoder.allowing(allow_special)
        ids = encoder.encode(Texts.of([_utf8(text)])).data.tolist()
        return [*encoder.before, *ids, *encoder.after] if add_special_tokens else ids

    def encode_with_offsets(
        self, text: str, *, allow_special: bool | Collection[str] = False, add_special_tokens: bool = False
    ) -> tuple[list[int], list[tuple[int, int]]]:
        """The ids, and for each the `text[start:end]` that it came from. Tokens that share a character all have it.

        >>> Tokenizer.load("gpt2/tokenizer.json").encode_with_offsets("hello world")
        ([31373, 995], [(0, 5), (5, 11)])
        """
        if not isinstance(text, str):
            raise TypeError("offsets count characters, so the text must be a str")
        text = _SURROGATE.sub("\ufffd", text)
        encoder = self._encoder.allowing(allow_special)
        ids = self.encode(text, allow_special=allow_special)
        before, after = (encoder.before, encoder.after) if add_special_tokens else ((), ())
        offsets = offsets_of(text, ids, self._vocabulary, encoder.rules)
        return [*before, *ids, *after], [(0, 0)] * len(before) + offsets + [(0, 0)] * len(after)

    def encode_batch(
        self,
        texts: Iterable[str | bytes],
        *,
        allow_special: bool | Collection[str] = False,
        add_special_tokens: bool = False,
        threads: int | None = None,
    ) -> list[list[int]]:
        """`encode` for each text, on all cores unless `threads` says otherwise."""
        batch: list[list[int]] = []
        for part in self._parts(texts, allow_special, add_special_tokens, threads):
            ids = self._numbers.take(part.data).tolist()
            batch += [ids[start:stop] for start, stop in itertools.pairwise(part.offsets.tolist())]
        return batch

    def encode_to_arrays(
        self,
        texts: Iterable[str | bytes],
        *,
        allow_special: bool | Collection[str] = False,
        add_special_tokens: bool = False,
        threads: int | None = None,
    ) -> tuple[Array, Array]:
        """Like `encode_batch`, and faster: all ids as uint32, and the offsets between which each text's lie.

        >>> Tokenizer.load("gpt2/tokenizer.json").encode_to_arrays(["hello world", "hello"])
        (array([31373,   995, 31373], dtype=uint32), array([0, 2, 3]))
        """
        parts = list(self._parts(texts, allow_special, add_special_tokens, threads))
        ids = np.concatenate([np.empty(0, np.uint32), *(part.data for part in parts)])
        return ids, np.cumsum(np.concatenate([[0], *(part.lengths for part in parts)]))

    @functools.cached_property
    def _numbers(self) -> Array:
        """One Python int for each id, which is quicker to refer to than to make anew."""
        return np.arange(len(self)).astype(object)

    def _parts(
        self, texts: Iterable[str | bytes], allowed: bool | Collection[str], is_framed: bool, threads: int | None
    ) -> Iterator[Texts]:
        if isinstance(texts, str | bytes):
            raise TypeError("this takes a list of texts; use encode for one")
        if threads is not None and threads < 1:
            raise InputError(f"threads must be at least 1, not {threads}")
        encoder = self._encoder.allowing(allowed)
        bos_and_eos = BosAndEos(encoder.before, encoder.after) if is_framed else BosAndEos()
        return in_order(lambda part: encoder.encode(part, bos_and_eos), _batches(map(_utf8, texts)), threads)

    def decode_bytes(self, ids: Iterable[int]) -> bytes:
        """The bytes that the ids stand for."""
        return self._decoder.decode(list(map(operator.index, ids)))

    def decode(self, ids: Iterable[int], *, errors: str = "replace") -> str:
        """The text. `errors` says what becomes of bytes that are not UTF-8, as in `bytes.decode`."""
        return self.decode_bytes(ids).decode("utf-8", errors)

    def decode_batch(self, batch: Iterable[Iterable[int]], *, errors: str = "replace") -> list[str]:
        return [self.decode(ids, errors=errors) for ids in batch]


def _batches(texts: Iterable[bytes]) -> Iterator[Texts]:
    batch = []
    size = 0
    for text in texts:
        batch.append(text)
        if (size := size + len(text)) >= _BATCH:
            yield Texts.of(batch)
            batch = []
            size = 0
    yield Texts.of(batch)


def _utf8(text: str | bytes) -> bytes:
    if not isinstance(text, str):
        return bytes(memoryview(text))
    try:
        return text.encode()
    except UnicodeEncodeError:  # as tiktoken does, join surrogate pairs and replace lone ones
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()
