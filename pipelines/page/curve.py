"""The size curve: bytes per token, had training stopped sooner."""

import numpy as np

from bpe.formats.loading import LoadedTokenizer
from bpe.judging.figures import round_sizes, tokens_at, training_replacements, unmerged_size
from bpe.judging.usage import Measured
from bpe.model.alphabet import TokenKind
from bpe.types import Json
from bpe.words.texts import Array

_POINTS = 120


def size_curve(model: LoadedTokenizer, measured: Measured, *, heldout: bool) -> Json:
    """On held-out text; failing that on the training text; and failing that on the sample passages."""
    vocabulary = model.vocabulary
    smallest = unmerged_size(vocabulary)
    sizes = np.geomspace(smallest, len(vocabulary), _POINTS).round().astype(int)
    sizes = np.union1d(sizes, stops := round_sizes(vocabulary))
    if not heldout and (trained := _on_training_text(model)) is not None:
        basis = "training"
        lines = [("training text", trained[sizes - smallest])]
    else:
        basis = "heldout" if heldout else "samples"
        curves = tokens_at(measured, sizes.tolist())
        lines = [(name, measured.usages[name].bytes / tokens.clip(1)) for name, tokens in curves.items()]
    return {
        "basis": basis,
        "approximate": len(vocabulary) - smallest < len(vocabulary.merges),
        "sizes": sizes.tolist(),
        "stops": sizes.searchsorted(stops).tolist(),
        "lines": [{"name": name, "values": line.round(4).tolist()} for name, line in lines],
    }


def _on_training_text(model: LoadedTokenizer) -> Array | None:
    """An estimate from the merges' counts. None unless all of them were counted on all of this model's text."""
    if not model.manifest or not model.manifest.statistics.sources or model.manifest.pruned_from:
        return None
    if model.settings.base or model.settings.balance == "parity":
        return None
    if model.vocabulary.alphabet.letter_kind is not TokenKind.BYTE:  # the estimate starts from one token for each byte
        return None
    size = sum(source.bytes * source.weight for source in model.manifest.statistics.sources.values())
    tokens = size - np.cumsum([0, *training_replacements(model.vocabulary)])
    return size / tokens if tokens[-1] >= 1 else None
