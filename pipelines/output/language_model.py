"""Check whether a tokenizer fits the language model in the folder that it is exported to.

Only JSON configs, tokenizer files and the headers of safetensors files are read. A pickle is never opened.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from bpe.adapting.architectures import BY_MODEL_TYPE, TensorRole
from bpe.adapting.checkpoint import GENERATION_CONFIG, WEIGHTS
from bpe.adapting.safetensors import WeightsFile
from bpe.errors import InputError
from bpe.formats import huggingface, sentencepiece, tekken, transformers
from bpe.formats.loading import load_tokenizer
from bpe.model.alphabet import ORDINARY
from bpe.model.vocabulary import Vocabulary
from bpe.storage import Location
from bpe.types import Json

_CONFIGS = (transformers.MODEL_CONFIG, GENERATION_CONFIG)
_TOKENIZERS = (huggingface.NAME, tekken.NAME, sentencepiece.NAME)
_SHARD = re.compile(r"model-\d+-of-\d+\.safetensors")
_ANY_WEIGHTS = re.compile(r".*\.safetensors|pytorch_model.*\.bin|consolidated.*\.pth")
_REMEDY = "`bpe adapt` writes a checkpoint that fits, from the original one with its own tokenizer"


@dataclass(frozen=True)
class LanguageModel:
    """What a folder tells of the language model in it."""

    folder: Location
    names: Collection[str]  # of the files in the folder
    configs: dict[str, Json]  # by the file's name
    rows: int | None  # how many tokens have an embedding, if that is known

    @classmethod
    def find(cls, folder: Location, names: Collection[str]) -> LanguageModel | None:
        """Return the language model in a folder that has files of these names, or None if there is no sign of one."""
        configs = {name: _read_config(folder / name) for name in _CONFIGS if name in names}
        keys = {key for config in configs.values() for key in config}
        has_config = any(key in ("model_type", "vocab_size") or key.endswith("_token_id") for key in keys)
        if not has_config and not any(map(_ANY_WEIGHTS.fullmatch, names)):
            return None
        files = [WEIGHTS] if WEIGHTS in names else list(filter(_SHARD.fullmatch, names))  # as transformers chooses
        sizes = folder.each(_embedding_rows, [folder / name for name in files])
        sizes.append(configs.get(transformers.MODEL_CONFIG, {}).get("vocab_size"))
        return cls(folder, names, configs, min((size for size in sizes if isinstance(size, int)), default=None))

    def warnings(self, new: Vocabulary) -> Iterator[str]:
        """Yield a warning for each way in which the weights or the configs do not fit this vocabulary."""
        if self.rows is not None and self.rows < len(new):
            yield (
                f"the model in {self.folder} has embeddings for {self.rows:,} tokens, "
                f"and this tokenizer has {len(new):,}; {_REMEDY}"
            )
        changed: dict[int, str] = {}
        if any(name in self.names for name in _TOKENIZERS):
            try:
                changed = _changed_ids(load_tokenizer(self.folder).vocabulary, new)
            except InputError as error:
                yield f"the weights in {self.folder} may not fit, since their tokenizer cannot be compared: {error}"
        if changed:
            first = min(changed)
            yield (
                f"the weights in {self.folder} do not fit: {len(changed):,} of their tokenizer's ids have moved or "
                f"are gone, such as {first} for {changed[first]!r}; {_REMEDY}"
            )
        for name, config in self.configs.items():
            if stale := list(_stale_ids(config, new, changed)):
                yield f"{self.folder / name} has stale token ids: {'; '.join(stale)}. Edit it, or use `bpe adapt`"


def _read_config(file: Location) -> Json:
    """Return a config's settings, with a multimodal model's `text_config` among them. Other files give nothing."""
    try:
        config = json.loads(file.read())
    except ValueError:
        return {}
    if not isinstance(config, dict):
        return {}
    text_config = config.get("text_config")
    if isinstance(text_config, dict):
        return config | {key: value for key, value in text_config.items() if value is not None}
    return config


def _embedding_rows(file: Location) -> int | None:
    """Return the number of rows of the token embeddings in a safetensors file, or None if its header does not tell."""
    entry = file.entry()
    if entry is None:
        return None
    try:
        tensors = WeightsFile.open(file, entry).tensors
    except InputError:  # quantized weights, for example; config.json still gives their size
        return None
    architectures = set(BY_MODEL_TYPE.values())
    for tensor in tensors:
        if len(tensor.shape) == 2 and any(one.role_of(tensor.name) is TensorRole.EMBEDDINGS for one in architectures):
            return tensor.shape[0]
    return None


def _changed_ids(old: Vocabulary, new: Vocabulary) -> dict[int, str]:
    """Return the old token of each id that has lost its meaning. Renaming an added token in place loses nothing."""
    spellings = new.spellings()
    added_ids = set(new.added_ids.values())
    changed = {}
    for token, spelling in old.spellings().items():
        if spellings.get(token) == spelling:
            continue
        is_renamed = old.kinds[token] not in ORDINARY and token in added_ids and new.id_of(spelling) is None
        if not is_renamed:
            changed[token] = spelling
    return changed


def _stale_ids(config: Json, new: Vocabulary, changed: dict[int, str]) -> Iterator[str]:
    """Describe each setting such as `eos_token_id` that does not name the token that it should."""
    role_ids = {role: new.id_of(text) for role, text in new.token_config.roles.items()}
    for key, value in config.items():
        if not key.endswith(("_token_id", "_token_index")):
            continue
        values = value if isinstance(value, list) else [value]
        ids = [token for token in values if isinstance(token, int) and token >= 0]
        role = key.removesuffix("_id")
        is_padded_with_eos = role == "pad_token" and ids == [role_ids.get("eos_token")]
        moved = [token for token in ids if token in changed and token != role_ids.get(role)]
        ordinary = set(ids) - {role_ids.get(role), *new.added_ids.values()}
        if ids and role in role_ids and role_ids[role] not in ids and not is_padded_with_eos:
            yield f"{key} is {value}, but the {role} {new.token_config.roles[role]!r} has the id {role_ids[role]}"
        elif moved and not is_padded_with_eos:
            yield f"{key} has {moved[0]}, which is no longer {changed[moved[0]]!r}"
        elif ordinary and role in ("bos_token", "eos_token"):
            yield f"{key} has {min(ordinary)}, which is not a special token's id"
