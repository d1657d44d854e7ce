"""Turn a stored expression into a graph of steps, from which an automaton can be built.

The graph's atoms are the expressions that match one character, such as `[^\\s\\p{L}]`.
"""

from typing import Literal, NamedTuple

from bpe.splitting.dialects import tree
from bpe.splitting.dialects.characters import Unreadable
from bpe.splitting.dialects.parser import parse
from bpe.splitting.dialects.stored import Stored
from bpe.splitting.dialects.tree import Node, Repeat

MATCH = 0  # the step at which a match is complete
_MAX_STEPS = 5000


class Unsupported(Exception):
    """The expression needs a backtracking engine."""


class Step(NamedTuple):
    kind: Literal["match", "take", "if", "unless", "fork"]  # `if` and `unless` look at the next character
    atom: int = 0
    targets: tuple[int, ...] = ()  # a fork's are in order of preference


class Graph:
    def __init__(self, expression: str) -> None:
        try:
            root, oddities = parse(expression, Stored)
        except Unreadable as construct:
            raise Unsupported(construct) from None
        if oddities:
            raise Unsupported(oddities[0])
        self.atoms = list(dict.fromkeys(node.atom for node in tree.walk(root) if isinstance(node, tree.Chars)))
        self.steps = [Step("match")]
        # The start is a step of its own, as the automaton begins a word wherever it is in that state.
        self.start = self._add(Step("fork", targets=(self._build(root, MATCH),)))

    def _add(self, step: Step) -> int:
        if len(self.steps) > _MAX_STEPS:
            raise Unsupported("too many steps")
        self.steps.append(step)
        return len(self.steps) - 1

    def _build(self, node: Node, then: int) -> int:
        """Add a node's steps, given the step that follows them, and return the first."""
        match node:
            case tree.Chars():
                return self._test("take", node, then)
            case tree.Look(behind=False):
                return self._test("unless" if node.negated else "if", node.body, then)
            case tree.Choice():
                return self._add(Step("fork", targets=tuple(self._build(part, then) for part in node.parts)))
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
        return self._add(Step(kind, self.atoms.index(chars.atom), (then,)))

    def _repeat(self, node: Repeat, then: int, early: int) -> int:
        """`early` is the step that follows if the repeat stops before its highest count."""
        if node.high != 1 and tree.may_be_empty(node.body):
            raise Unsupported("a repeat of something that may be empty")

        def choice(again: int) -> Step:
            return Step("fork", targets=(early, again) if node.lazy else (again, early))

        first = then
        if node.high is None:
            first = self._add(Step("fork"))
            self.steps[first] = choice(self._build(node.body, first))
        for _ in range((node.high or node.low) - node.low):
            first = self._add(choice(self._build(node.body, first)))
        for _ in range(node.low):
            first = self._build(node.body, first)
        return first

    def reaches_match(self, start: int) -> bool:
        """Whether a match may be complete from this step on without taking a character."""
        seen = set()
        waiting = [start]
        while waiting:
            step = waiting.pop()
            if step not in seen and self.steps[step].kind != "take":
                seen.add(step)
                waiting += self.steps[step].targets
        return MATCH in seen
