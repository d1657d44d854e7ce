"""Sort the code points into the classes that a pattern can tell apart."""

import numpy as np

from bpe.splitting import unicode
from bpe.splitting.dialects import compile_regex
from bpe.splitting.syntax import Unsupported
from bpe.words.texts import Array


def classify(atoms: list[str]) -> tuple[Array, list[int]]:
    """Each code point's class, and for each class a bit mask of the atoms that match it."""
    if len(atoms) > 64:
        raise Unsupported("too many atoms")
    samples, sample_of = unicode.by_character()
    masks = np.zeros(len(samples), np.uint64)
    for bit, atom in enumerate(atoms):
        for run in compile_regex(f"(?:{atom})++").finditer(samples):
            masks[run.start() : run.end()] |= np.uint64(1 << bit)
    members, class_of_sample = np.unique(masks, return_inverse=True)
    if len(members) > 255:
        raise Unsupported("too many classes")
    return (class_of_sample + 1).astype(np.uint8)[sample_of], [0, *members.tolist()]  # END matches no atom
