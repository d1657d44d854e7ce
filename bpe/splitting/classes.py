"""Sort the code points into the classes that a pattern can tell apart."""

import numpy as np

from bpe.splitting.dialects import charsets, tree
from bpe.splitting.dialects.parser import parse
from bpe.splitting.dialects.stored import Stored
from bpe.splitting.syntax import Unsupported
from bpe.words.texts import Array


def classify(atoms: list[str]) -> tuple[Array, list[int]]:
    """Each code point's class, and for each class a bit mask of the atoms that match it."""
    if len(atoms) > 64:
        raise Unsupported("too many atoms")
    sets = [_points(atom) for atom in atoms]
    bounds = charsets.bounds(sets)  # a few thousand runs stand for a million code points
    masks = np.zeros(len(bounds) - 1, np.uint64)
    for bit, points in enumerate(sets):
        masks[charsets.holds(points, bounds[:-1])] |= np.uint64(1 << bit)
    members, class_of_run = np.unique(masks, return_inverse=True)
    if len(members) > 255:
        raise Unsupported("too many classes")
    classes = np.repeat((class_of_run + 1).astype(np.uint8), np.diff(bounds))
    return classes, [0, *members.tolist()]  # END matches no atom


def _points(atom: str) -> charsets.Points:
    chars = tree.as_chars(parse(atom, Stored).root)
    assert chars
    return chars.points
