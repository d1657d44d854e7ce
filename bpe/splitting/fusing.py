r"""Join two pre-tokenizers into one machine, so that a chain reads the text once.

That is possible when the first one isolates the runs of one set of characters, as `\p{N}{1,3}` does. The text then
has two regions, inside the set and outside. Each gets a copy of the second one's states, to which a character
of the other region is the end of the text.
"""

from typing import NamedTuple

import numpy as np

from bpe.kernels.scan import END
from bpe.words.texts import Array


class Machine(NamedTuple):
    """An automaton that reads one character at a time. State 0 is the start."""

    classes: Array  # by code point
    following: Array  # by state and class; -1 if nothing can go on
    accepts: Array  # by state and class: a match may end before this character
    regions: Array  # by class. Unmatched characters of different regions are never one word


def fuse(first: Machine, second: Machine) -> Machine | None:
    """Return the machine that applies `second` to each piece of `first`, or None if they cannot be fused."""
    if not _takes_runs(first):
        return None
    inside = (first.following[0] >= 0)[first.classes]
    pairs = 2 * second.classes.astype(np.uint16) + inside
    present = np.append(END, np.flatnonzero(np.bincount(pairs)))
    if len(present) > 256:
        return None
    numbers = np.zeros(present.max() + 1, np.uint8)
    numbers[present] = np.arange(len(present))
    classes = numbers[pairs]
    own = present // 2
    is_inside = present % 2 == 1
    is_outside = ~is_inside & (own != END)

    outer = _confined(second, own, is_outside)
    inner = _confined(second, own, is_inside)
    if (first.following[1:].max(axis=1) < 0).any():  # the runs have a limit
        is_single = first.following[1:].max() < 0
        if not is_single and (_can_match(*inner) or len(set(second.regions[own[is_inside]].tolist())) > 1):
            return None
        member = int(np.argmax(first.following[0] >= 0))  # the second step leaves such pieces whole
        inner = _confined(first, np.full(len(own), member), is_inside)
    following = np.vstack([outer[0], np.where(inner[0] < 0, -1, inner[0] + len(outer[0]))])
    following[0, is_inside] = following[len(outer[0]), is_inside]
    return Machine(classes, following, np.vstack([outer[1], inner[1]]), 2 * second.regions[own] + is_inside)


def _takes_runs(machine: Machine) -> bool:
    """Return whether every match is a greedy run of one or more characters from one set."""
    members = machine.following[0] >= 0
    on_members = machine.following[:, members]
    on_others = machine.following[:, ~members]
    is_uniform = members.any() and (on_members == on_members[:, :1]).all() and (on_others < 0).all()
    return bool(is_uniform and machine.accepts[1:].all())


def _confined(machine: Machine, own: Array, allowed: Array) -> tuple[Array, Array]:
    """Return a machine's tables for new classes. A class that is not `allowed` acts as the end of the text.

    `own` holds the machine's own class for each new class.
    """
    columns = np.where(allowed, own, END)
    return machine.following[:, columns], machine.accepts[:, columns]


def _can_match(following: Array, accepts: Array) -> bool:
    reached = [0]
    for state in reached:
        reached += set(following[state].tolist()) - {-1, *reached}
    return bool(accepts[reached].any())
