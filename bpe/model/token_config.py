"""How a model's tokens are meant to be used: their roles, what goes around a text, and the chat template."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace

from bpe.types import Json

ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
DEFAULT_TEMPLATE = "default"

# Release 1.0 had no options for roles, and gave these by spelling. They stay so unless something says otherwise.
_SPELLED_ROLES = {"<|endoftext|>": "eos_token", "</s>": "eos_token", "<s>": "bos_token", "<pad>": "pad_token"}


def roles_by_spelling(special_tokens: Iterable[str]) -> dict[str, str]:
    return {_SPELLED_ROLES[token]: token for token in special_tokens if token in _SPELLED_ROLES}


@dataclass(frozen=True)
class SpecialTokenConfig:
    """Tokens are named by their text here, so that their ids may move."""

    roles: Mapping[str, str] = field(default_factory=dict)
    chat_templates: Mapping[str, str] = field(default_factory=dict)  # by name
    before: tuple[str, ...] = ()  # what `add_special_tokens` puts around a text
    after: tuple[str, ...] = ()
    # Hugging Face's own, if it does more than `before` and `after` say: with pairs of texts, or with offsets.
    post_processor: Json | None = None
    transformers_options: Json = field(default_factory=dict)  # such as model_max_length

    @property
    def tokens(self) -> tuple[str, ...]:
        """All that have a role, or go around a text."""
        return (*self.roles.values(), *self.before, *self.after)

    def generic(self) -> SpecialTokenConfig:
        """Without a tokenizer class of transformers' own, which fits only the ids and steps that it was made for."""
        options = {key: value for key, value in self.transformers_options.items() if not key.endswith("_class")}
        return replace(self, transformers_options=options)

    def adding(self, *, bos: bool | None, eos: bool | None) -> SpecialTokenConfig:
        """Add each to every text, or do not; None leaves it as it is."""
        before = self.before if bos is None else (self.roles["bos_token"],) if bos else ()
        after = self.after if eos is None else (self.roles["eos_token"],) if eos else ()
        if (before, after) == (self.before, self.after):
            return self
        return replace(self.generic(), before=before, after=after, post_processor=None)

    def to_json(self) -> Json:
        return {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(self).items()}

    @classmethod
    def from_json(cls, fields: Json) -> SpecialTokenConfig:
        return replace(cls(**fields), before=tuple(fields["before"]), after=tuple(fields["after"]))
