"""Any other tokenizer.json (Unigram, WordPiece and so on), run by the tokenizers library for its ids alone."""

from __future__ import annotations

import functools
import json
from dataclasses import dataclass
from typing import Any

from bpe.errors import InputError
from bpe.storage import Location


@dataclass(frozen=True)
class OtherModel:
    location: Location
    content: bytes

    @classmethod
    def of(cls, location: Location, content: bytes, why: str) -> OtherModel:
        """`why` says why it is no `Model`."""
        model = cls(location, content)
        try:
            len(model)
        except ImportError:
            raise InputError(
                f"{why}. To measure it all the same, install the tokenizers extra, as in pip install '.[tokenizers]'"
            ) from None
        except Exception as error:  # the library raises nothing more exact
            raise InputError(f"{why}, and the tokenizers library cannot load it: {error}") from None
        return model

    def __getstate__(self) -> dict[str, Any]:
        return {"location": self.location, "content": self.content}

    @functools.cached_property
    def _tokenizer(self) -> Any:
        import tokenizers

        tokenizer = tokenizers.Tokenizer.from_str(self.content.decode("utf-8-sig"))
        tokenizer.no_truncation()
        tokenizer.no_padding()
        if getattr(tokenizer.model, "dropout", None):
            tokenizer.model.dropout = None
        return tokenizer

    @functools.cached_property
    def _size(self) -> int:
        return max(self._tokenizer.get_vocab().values()) + 1

    def __len__(self) -> int:
        return self._size

    @functools.cached_property
    def unknown_id(self) -> int | None:
        model = json.loads(self.content)["model"]
        return self._tokenizer.token_to_id(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids  # this one lets threads run
