"""The special-token config: the roles of tokens, the tokens that go around a text, and the chat template."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace

from bpe.types import Json

ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
DEFAULT_TEMPLATE = "default"

# Special tokens with these names have these roles, unless an option or a config gives others.
_SPELLED_ROLES = {"<|endoftext|>": "eos_token", "</s>": "eos_token", "<s>": "bos_token", "<pad>": "pad_token"}


def roles_by_spelling(special_tokens: Iterable[str]) -> dict[str, str]:
    """Return the default roles of special tokens with well-known names, such as `eos_token` for `</s>`."""
    return {_SPELLED_ROLES[token]: token for token in special_tokens if token in _SPELLED_ROLES}


@dataclass(frozen=True)
class SpecialTokenConfig:
    """Says how a tokenizer's special tokens are used. It names tokens by their text, because their ids may change."""

    roles: Mapping[str, str] = field(default_factory=dict)
    chat_templates: Mapping[str, str] = field(default_factory=dict)  # by name
    before: tuple[str, ...] = ()  # what `add_special_tokens` puts around a text
    after: tuple[str, ...] = ()
    # Hugging Face's post-processor is kept only if it does more than that, to pairs of texts or to offsets.
    post_processor: Json | None = None
    transformers_options: Json = field(default_factory=dict)  # such as model_max_length

    @property
    def tokens(self) -> tuple[str, ...]:
        """The tokens that have a role or go around a text."""
        return (*self.roles.values(), *self.before, *self.after)

    def generic(self) -> SpecialTokenConfig:
        """Return a copy that names no class of transformers, since such a class fits only its original tokenizer."""
        options = {key: value for key, value in self.transformers_options.items() if not key.endswith("_class")}
        return replace(self, transformers_options=options)

    def adding(self, *, bos: bool | None, eos: bool | None) -> SpecialTokenConfig:
        """Return a copy that does or does not add BOS and EOS to every text. None keeps the present setting."""
        before = self.before
        after = self.after
        if bos is not None:
            before = (self.roles["bos_token"],) if bos else ()
        if eos is not None:
            after = (self.roles["eos_token"],) if eos else ()
        if (before, after) == (self.before, self.after):
            return self
        return replace(self.generic(), before=before, after=after, post_processor=None)

    def to_json(self) -> Json:
        return {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(self).items()}

    @classmethod
    def from_json(cls, fields: Json) -> SpecialTokenConfig:
        return replace(cls(**fields), before=tuple(fields["before"]), after=tuple(fields["after"]))
