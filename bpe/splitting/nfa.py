"""Turn a stored expression into a nondeterministic automaton (NFA), from which `automaton` builds its tables.

The graph's atoms are the expressions that match one character, such as `[^\\s\\p{L}]`. Code points that match
the same atoms form a class.
"""

from typing import Literal, NamedTuple

import numpy as np

from bpe.splitting.dialects import charsets, tree
from bpe.splitting.dialects.characters import Unreadable
from bpe.splitting.dialects.parser import parse
from bpe.splitting.dialects.stored import Stored
from bpe.splitting.dialects.tree import Node, Repeat
from bpe.words.texts import Array

MATCH = 0  # the state at which a match is complete
_MAX_STATES = 5000


class Unsupported(Exception):
    """The expression needs a backtracking engine."""


class NfaState(NamedTuple):
    """One state of the NFA. Only a `take` state consumes a character."""

    kind: Literal["match", "take", "if", "unless", "fork"]  # `if` and `unless` look at the next character
    atom: int = 0
    targets: tuple[int, ...] = ()  # a fork's are in order of preference


class Graph:
    """The NFA of an expression. Building it raises `Unsupported` if the expression needs backtracking."""

    def __init__(self, expression: str) -> None:
        try:
            root, oddities = parse(expression, Stored)
        except Unreadable as construct:
            raise Unsupported(construct) from None
        if oddities:
            raise Unsupported(oddities[0])
        self.atoms = list(dict.fromkeys(node.atom for node in tree.walk(root) if isinstance(node, tree.Chars)))
        self.states = [NfaState("match")]
        # The start is a state of its own, as the automaton begins a word wherever it is in that state.
        self.start = self._add(NfaState("fork", targets=(self._build(root, MATCH),)))

    def _add(self, state: NfaState) -> int:
        if len(self.states) > _MAX_STATES:
            raise Unsupported("too many states")
        self.states.append(state)
        return len(self.states) - 1

    def _build(self, node: Node, then: int) -> int:
        """Add a node's states, given the state that follows them, and return the first."""
        match node:
            case tree.Chars():
                return self._test("take", node, then)
            case tree.Look(behind=False):
                return self._test("unless" if node.negated else "if", node.body, then)
            case tree.Choice():
                return self._add(NfaState("fork", targets=tuple(self._build(part, then) for part in node.parts)))
            case tree.Sequence() | tree.Capture():
                for part in reversed(node.parts):
                    then = self._build(part, then)
                return then
            case Repeat():
                return self._repeat(node, then, early=then)
            case tree.Atomic(parts=(Repeat(lazy=False) as repeat,)):
                # A possessive repeat may stop early only where it could not go on.
                return self._repeat(repeat, then, early=self._test("unless", repeat.body, then))
        raise Unsupported(node.text)

    def _test(self, kind: Literal["take", "if", "unless"], node: Node, then: int) -> int:
        chars = tree.as_chars(node)
        if not chars:
            raise Unsupported("a look-ahead or a possessive repeat of more than a character")
        if chars.atom not in self.atoms:
            self.atoms.append(chars.atom)
        return self._add(NfaState(kind, self.atoms.index(chars.atom), (then,)))

    def _repeat(self, node: Repeat, then: int, early: int) -> int:
        """Add a repeat's states, and return the first. `early` follows if it stops before its highest count."""
        if node.high != 1 and tree.may_be_empty(node.body):
            raise Unsupported("a repeat of something that may be empty")

        def choice(again: int) -> NfaState:
            return NfaState("fork", targets=(early, again) if node.lazy else (again, early))

        first = then
        if node.high is None:
            first = self._add(NfaState("fork"))
            self.states[first] = choice(self._build(node.body, first))
        for _ in range((node.high or node.low) - node.low):
            first = self._add(choice(self._build(node.body, first)))
        for _ in range(node.low):
            first = self._build(node.body, first)
        return first

    def reaches_match(self, start: int) -> bool:
        """Return whether a match can be completed from this state without consuming a character."""
        seen = set()
        waiting = [start]
        while waiting:
            state = waiting.pop()
            if state not in seen and self.states[state].kind != "take":
                seen.add(state)
                waiting += self.states[state].targets
        return MATCH in seen


def classify(atoms: list[str]) -> tuple[Array, list[int]]:
    """Return each code point's class, and for each class a bit mask of the atoms that match it."""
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
