"""The special-token config: the roles of tokens, the tokens that go around a text, and the chat template."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace

from bpe.types import Json

ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
DEFAULT_TEMPLATE = "default"

# Special tokens with these names have these roles, unless an option or a config gives others.
_SPELLED_ROLES = {"<|endoftext|>": "eos_token", "</s>": "eos_token", "<s>": "bos_token", "<pad>": "pad_token"}


def roles_by_spelling(special_tokens: Iterable[str]) -> dict[str, str]:
    """Return the default roles of special tokens with well-known names, such as `eos_token` for `</s>`."""
    return {_SPELLED_ROLES[token]: token for token in special_tokens if token in _SPELLED_ROLES}


@dataclass(frozen=True)
class Original:
    """What another program's files say beyond what we encode by. It is written back, so that its readers see no change.

    Tokens are named as those files spell them.
    """

    # The base's roles, and the tokens that it put around a text. Where ours differ, the user has asked for a change.
    roles: dict[str, str] = field(default_factory=dict)
    before: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)

    # From tokenizer.json.
    pipeline: Json = field(default_factory=dict)  # the normalizer, the decoder and so on, and the model's flags
    file_flags: dict[str, Json] = field(default_factory=dict)  # by added token, the flags that differ from ours
    unlisted: list[str] = field(default_factory=list)  # user-defined pieces that are not among its added tokens
    is_converted: bool = False  # whether the base had no such file, and transformers made one from tokenizer.model

    # From tokenizer_config.json.
    class_name: str | None = None  # None for the generic class
    remote_class: str | None = None  # what `auto_map` names
    config: Json | None = None  # the options that a class acts on; None if we would write the same ones
    config_flags: dict[str, Json] | None = None  # like `file_flags`; None if it has no `added_tokens_decoder`

    # From tokenizer.model: the types of pieces that differ from ours. None if there is no such file to keep.
    piece_types: dict[str, int] | None = None

    # These are too large for a manifest. Our folder's own tokenizer.json and tokenizer.model hold them.
    merges: Sequence[Sequence[str]] = field(default=(), compare=False, repr=False)
    tokens: frozenset[str] = field(default=frozenset(), compare=False, repr=False)  # those that `merges` is for
    proto: bytes = field(default=b"", compare=False, repr=False)

    def to_json(self) -> Json:
        return {one.name: getattr(self, one.name) for one in fields(self) if one.compare}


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
    original: Original | None = None  # only a tokenizer that comes from another program's files has one

    @property
    def tokens(self) -> tuple[str, ...]:
        """The tokens that have a role or go around a text."""
        return (*self.roles.values(), *self.before, *self.after)

    def generic(self) -> SpecialTokenConfig:
        """Return a copy whose options name no class of transformers. `original` then decides which class still fits."""
        options = {key: value for key, value in self.transformers_options.items() if not key.endswith("_class")}
        return replace(self, transformers_options=options)

    def without_original(self) -> SpecialTokenConfig:
        """Return a copy that keeps nothing of a base's files but the roles, the templates and the options."""
        return replace(self, original=None)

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
        values = asdict(self.without_original())
        del values["original"]
        stored = {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}
        return stored | {"original": self.original.to_json()} if self.original else stored

    @classmethod
    def from_json(cls, stored: Json) -> SpecialTokenConfig:
        original = Original(**stored["original"]) if "original" in stored else None
        return replace(cls(**stored), before=tuple(stored["before"]), after=tuple(stored["after"]), original=original)
