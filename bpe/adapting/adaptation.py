"""Work out every file of the adapted checkpoint, apart from the tokenizer's."""

import json
import math
import re
from collections.abc import Iterator

from bpe.adapting.architectures import TensorRole
from bpe.adapting.checkpoint import GENERATION_CONFIG, INDEX, Checkpoint, text_config
from bpe.adapting.configs import IdTranslator
from bpe.adapting.rows import RowPlan
from bpe.adapting.safetensors import FLOATS, Replacement, Tensor, WeightsFile, resized
from bpe.errors import InputError
from bpe.formats.transformers import MODEL_CONFIG
from bpe.model.alphabet import ORDINARY
from bpe.model.vocabulary import Vocabulary
from bpe.types import Json

# Only files that are known to hold no weights, token ids or code are copied.
_HARMLESS = re.compile(
    r"(LICEN[CS]E|NOTICE|COPYING|README|USE_POLICY|CITATION)[\w-]*(\.(txt|cff|rst))?|.+\.(md|pdf|png|jpe?g|svg)"
    r"|\.gitattributes|(video_)?(pre)?processor_config\.json",
    re.IGNORECASE,
)
_PROCESSOR_TEMPLATE = "chat_template.json"
_MOST_PADDING = 1024  # rows; more than this suggests that the tokenizer is not the model's own
_ROBERTA_PAD = 1  # the default of RoBERTa's config


class Adaptation:
    """The change of one checkpoint from its own vocabulary to another.

    Making one checks everything, and raises `InputError` for what cannot be adapted. It reads no weights yet.
    """

    def __init__(self, checkpoint: Checkpoint, old: Vocabulary, new: Vocabulary) -> None:
        self._checkpoint = checkpoint
        self._old = old
        self._new = new
        self.warnings: list[str] = []
        self.old_rows = self._count_rows()
        self._check_old_tokenizer()
        self.plan = RowPlan.of(old, new, self.old_rows)
        translator = IdTranslator(old, new, self.plan.new_ids())
        self._configs = {MODEL_CONFIG: self._model_config(translator)}
        if checkpoint.generation_config is not None:
            self._configs[GENERATION_CONFIG] = translator.translate(checkpoint.generation_config, GENERATION_CONFIG)
        self.warnings += translator.warnings
        self._position_shift = self._shift_positions()
        if old.token_config.chat_templates and not new.token_config.chat_templates:
            self.warnings.append("the checkpoint's tokenizer has a chat template, and the new tokenizer has none")

    def _with_role(self, *roles: TensorRole) -> list[Tensor]:
        role_of = self._checkpoint.architecture.role_of
        return [tensor for tensor in self._checkpoint.tensors if role_of(tensor.name) in roles]

    def _count_rows(self) -> int:
        """Return the number of rows of the embeddings, and refuse any tensor that does not fit them."""
        folder = self._checkpoint.folder
        embeddings = self._with_role(TensorRole.EMBEDDINGS)
        if not embeddings or len(embeddings[0].shape) != 2:
            raise InputError(f"{folder} has no matrix of token embeddings under the name that its model_type gives it")
        rows = embeddings[0].shape[0]
        for tensor in self._with_role(TensorRole.EMBEDDINGS, TensorRole.HEAD):
            if tensor.shape[:1] != (rows,) or tensor.dtype not in FLOATS:
                raise InputError(
                    f"{tensor.name} in {folder} is {tensor.dtype} of shape {list(tensor.shape)}, "
                    f"but it should have a row of floats for each of {rows:,} ids"
                )
        declared = text_config(self._checkpoint.config).get("vocab_size", rows)
        if declared != rows:
            raise InputError(f"{folder / MODEL_CONFIG} has the vocab_size {declared}, but the weights have {rows} rows")
        for tensor in self._with_role(TensorRole.UNKNOWN):
            if rows in tensor.shape or len(self._old) in tensor.shape:
                raise InputError(
                    f"cannot tell the role of {tensor.name} in {folder}: its shape {list(tensor.shape)} has the "
                    "vocabulary's size, so it may depend on the token ids"
                )
        return rows

    def _check_old_tokenizer(self) -> None:
        sizes = f"the tokenizer in {self._checkpoint.folder} has {len(self._old):,} tokens, "
        sizes += f"and the weights have {self.old_rows:,} rows"
        if any(kind in ORDINARY for kind in self._old.kinds[self.old_rows :]):
            raise InputError(f"{sizes}; put back the tokenizer that the model was trained with")
        if self.old_rows < len(self._old):
            self.warnings.append(f"{sizes}; the added tokens that have no row count as new")
        elif self.old_rows > len(self._old) + _MOST_PADDING:
            self.warnings.append(f"{sizes}; the result is wrong unless the model was trained with that tokenizer")

    def _model_config(self, translator: IdTranslator) -> Json:
        config = translator.translate(self._checkpoint.config, MODEL_CONFIG)
        text_config(config)["vocab_size"] = self.plan.rows
        if "vocab_size" in config:
            config["vocab_size"] = self.plan.rows
        for key, token in translator.moved_roles().items():
            text_config(config).setdefault(key, token)
        if config.pop("auto_map", None):
            self.warnings.append(
                f"auto_map in {MODEL_CONFIG} and the code that it names are left out; transformers' own class will run"
            )
        return config

    def _shift_positions(self) -> int:
        """Return by how many rows the position embeddings move, and record their new number in the config.

        RoBERTa gives its first position the row after the pad token's id, so those rows must move with that id.
        """
        positions = self._with_role(TensorRole.POSITIONS)
        if not positions:
            return 0
        config = text_config(self._configs[MODEL_CONFIG])
        old_pad = text_config(self._checkpoint.config).get("pad_token_id", _ROBERTA_PAD)
        new_pad = config.get("pad_token_id", _ROBERTA_PAD)
        if not isinstance(old_pad, int) or not isinstance(new_pad, int):
            raise InputError("this model counts positions from its pad token's id; give it a tokenizer with that role")
        if new_pad != old_pad:
            config["max_position_embeddings"] = positions[0].shape[0] + new_pad - old_pad
        return new_pad - old_pad

    @property
    def changed_tensors(self) -> list[str]:
        return sorted(name for file in self._checkpoint.weights.values() for name in self._replacements(file))

    def _replacements(self, file: WeightsFile) -> dict[str, Replacement]:
        """Return the new content of the tensors of one file that change. It is computed as it is consumed."""
        replacements = {}
        for tensor in file.tensors:
            role = self._checkpoint.architecture.role_of(tensor.name)
            if role in (TensorRole.EMBEDDINGS, TensorRole.HEAD):
                replacements[tensor.name] = Replacement(self.plan.rows, self._token_rows(file, tensor))
            elif role is TensorRole.POSITIONS and self._position_shift:
                rows = tensor.shape[0] + self._position_shift
                replacements[tensor.name] = Replacement(rows, self._position_rows(file, tensor))
        return replacements

    def _token_rows(self, file: WeightsFile, tensor: Tensor) -> Iterator[bytes]:
        yield from self.plan.new_rows(file.read(tensor))

    def _position_rows(self, file: WeightsFile, tensor: Tensor) -> Iterator[bytes]:
        matrix = file.read(tensor)
        yield bytes(max(self._position_shift, 0) * matrix[0].nbytes)  # no position gets a row before the pad token's
        yield matrix[max(-self._position_shift, 0) :].tobytes()

    def weights(self) -> dict[str, Iterator[bytes]]:
        """Return the content of each file of weights by its name, as blocks that are read when they are consumed."""
        return {name: file.rewritten(self._replacements(file)) for name, file in self._checkpoint.weights.items()}

    def small_files(self) -> dict[str, bytes]:
        """Return the configs, the index of the weights, and the files that are copied as they are."""
        checkpoint = self._checkpoint
        names = [name for name in checkpoint.names if _HARMLESS.fullmatch(name)]
        has_same_template = self._old.token_config.chat_templates == self._new.token_config.chat_templates
        if _PROCESSOR_TEMPLATE in checkpoint.names and has_same_template:
            names.append(_PROCESSOR_TEMPLATE)
        files = {name: (checkpoint.folder / name).read() for name in names if (checkpoint.folder / name).entry()}
        contents = dict(self._configs)
        if checkpoint.index is not None:
            contents[INDEX] = self._index(checkpoint.index)
        return files | {name: f"{json.dumps(content, indent=2)}\n".encode() for name, content in contents.items()}

    def _index(self, old: Json) -> Json:
        tensors = []
        for file in self._checkpoint.weights.values():
            replacements = self._replacements(file)
            tensors += [resized(tensor, replacements) for tensor in file.tensors]
        metadata = old.get("metadata", {}) | {"total_size": sum(tensor.size for tensor in tensors)}
        if isinstance(metadata.get("total_parameters"), int):
            metadata["total_parameters"] += _count_numbers(tensors) - _count_numbers(self._checkpoint.tensors)
        return old | {"metadata": metadata}


def _count_numbers(tensors: list[Tensor]) -> int:
    return sum(math.prod(tensor.shape) for tensor in tensors)
