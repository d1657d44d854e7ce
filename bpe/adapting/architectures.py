"""The table of architectures, which tells by a tensor's name whether it has a row for each token."""

import enum
import re
from typing import NamedTuple


class TensorRole(enum.Enum):
    """What a tensor has to do with the vocabulary."""

    EMBEDDINGS = enum.auto()
    HEAD = enum.auto()  # the output layer's weights or bias
    POSITIONS = enum.auto()  # position embeddings whose rows are counted from the pad token's id
    UNRELATED = enum.auto()
    UNKNOWN = enum.auto()


class Architecture(NamedTuple):
    """The names of a family's tensors, as regular expressions. A name may also have any prefix, such as `model.`."""

    model_types: tuple[str, ...]  # as config.json names them
    embeddings: str
    head: str
    unrelated: str  # tensors that have nothing to do with the vocabulary, even if a dimension happens to have its size
    positions: str | None = None

    def role_of(self, name: str) -> TensorRole:
        """Return the role of the tensor with this name."""
        patterns = {
            TensorRole.UNRELATED: self.unrelated,
            TensorRole.EMBEDDINGS: self.embeddings,
            TensorRole.HEAD: self.head,
            TensorRole.POSITIONS: self.positions,
        }
        for role, pattern in patterns.items():
            if pattern and re.fullmatch(rf"({_PREFIX}\.)*({pattern})", name):
                return role
        return TensorRole.UNKNOWN


_PREFIX = "(model|language_model|transformer|gpt_neox|roberta)"

_ARCHITECTURES = (
    Architecture(
        model_types=(
            *("llama", "mistral", "ministral", "mixtral"),
            *("qwen2", "qwen2_moe", "qwen3", "qwen3_moe"),
            *("gemma", "gemma2", "gemma3_text"),
        ),
        embeddings=r"embed_tokens\.weight",
        head=r"lm_head\.(weight|bias)",
        unrelated=r"layers\.\d+\.(self_attn|mlp|block_sparse_moe|\w+_layernorm)\..+"
        r"|(norm|score|rotary_emb|vision_tower|multi_modal_projector)\..+",
    ),
    Architecture(
        model_types=("gpt2",),
        embeddings=r"wte\.weight",
        head=r"lm_head\.(weight|bias)",
        unrelated=r"h\.\d+\.(attn|mlp|ln_1|ln_2)\..+|(wpe|ln_f|score)\..+",
    ),
    Architecture(
        model_types=("gpt_neox",),
        embeddings=r"embed_in\.weight",
        head=r"(embed_out|lm_head)\.(weight|bias)",
        unrelated=r"layers\.\d+\.(attention|mlp|\w+_layernorm)\..+|(final_layer_norm|score)\..+",
    ),
    Architecture(
        model_types=("roberta",),
        embeddings=r"embeddings\.word_embeddings\.weight",
        head=r"lm_head\.(bias|decoder\.weight|decoder\.bias)",
        unrelated=r"(encoder\.layer|pooler|classifier|qa_outputs|lm_head\.(dense|layer_norm))\..+"
        r"|embeddings\.(position_ids|(LayerNorm|token_type_embeddings)\..+)",
        positions=r"embeddings\.position_embeddings\.weight",
    ),
)

BY_MODEL_TYPE = {name: architecture for architecture in _ARCHITECTURES for name in architecture.model_types}
