"""How far a search looks: what part of an unfinished text is decided, and what of it must be kept.

To find out, the pattern is rewritten as a probe, in which every part also succeeds at the end of the text.
The probe takes the same path as the pattern until that would look at the end, and from there runs through
to a match. So the first match that reaches the end starts at the first place that more text could change.
"""

import collections
import functools
import math

import regex

from bpe.splitting import unicode
from bpe.splitting.dialects import charsets, tree
from bpe.splitting.dialects.characters import Unreadable
from bpe.splitting.dialects.parser import parse
from bpe.splitting.dialects.stored import Stored
from bpe.splitting.dialects.tree import Backreference, Boundary, Capture, Chars, Choice, Look, Node, Repeat, Verbatim
from bpe.splitting.matcher import Matcher

# Whether a grapheme ends depends on a run of these before the place, and on one character more.
_IN_GRAPHEME = r"(?<=[\s\S][\p{M}\p{Cf}\p{GCB=Extend}\p{GCB=RI}\p{Cn}]*)"


class _Unbounded(Exception):
    """It cannot be shown how far the pattern looks."""


class Horizon:
    """Tells how far ahead and how far back a pattern may look in a given text."""

    def __init__(self, root: Node) -> None:
        nodes = list(tree.walk(root))
        self._groups = {node.number: node for node in nodes if isinstance(node, Capture)}
        self._probe = Matcher(self._probing(root))
        self._behind = [node for node in nodes if isinstance(node, Boundary) or _looks_behind(node)]
        if any(isinstance(node, Verbatim) for node in nodes):
            self._behind.append(parse(_IN_GRAPHEME, Stored).root)

    def first_undecided(self, text: str, start: int) -> int:
        """Return the first position from `start` on where later text could change how the pattern matches."""
        last = collections.deque(self._probe.finditer(text, start), maxlen=2)  # an empty match ends them
        return next(match.start() for match in last if match.end() == len(text))

    def first_needed(self, text: str, start: int) -> int:
        """Return the position of the first character that a search from `start` on may look at."""
        return min((_earliest(node, text, start) for node in self._behind), default=start)

    def _probing(self, node: Node) -> str:
        """Return an expression that matches as the node does, and also succeeds at the end of the text."""
        match node:
            case Repeat(parts=(Chars(atom=atom),)):  # quicker than a repeat of a choice
                too_few = rf"(?:{atom}){{0,{node.low - 1}}}+\Z"
                return f"(?:{_plain(node)}|{too_few})" if node.low else _plain(node)
            case Chars() | Boundary() | Look(parts=(Chars(),)) | Verbatim(escape=r"\X"):
                return rf"(?:{_plain(node)}|\Z)"
            case Look(behind=False):
                return rf"(?:(?>{self._probing(node.body)})\Z|{_plain(node)})"
            case Look():
                return rf"(?:[\s\S]{{0,{_reach(node)}}}+\Z|{_plain(node)})"
            case Backreference():
                return rf"(?:{_plain(node)}|{self._beginning(node)}\Z)"
            case Verbatim():
                raise _Unbounded
        return _around(node, [self._probing(part) for part in node.parts])

    def _beginning(self, reference: Backreference) -> str:
        """Return an expression that matches at least every prefix of what a back-reference could match."""
        group = self._groups[reference.number]
        most = tree.width(group)[1]
        if most < math.inf:
            return rf"[\s\S]{{0,{max(int(most) - 1, 0)}}}+"
        if any(isinstance(node, Backreference | Verbatim) for node in tree.walk(group)):
            raise _Unbounded
        atoms = [node.atom for node in tree.walk(group) if isinstance(node, Chars)]
        if reference.ignore_case:
            atoms.append(r"\p{Cased}")
        return f"(?:{'|'.join(atoms)})*+"


@functools.lru_cache(maxsize=8)
def find_horizon(expression: str) -> Horizon | None:
    """Return the pattern's horizon, or None if a text must be held to its end, as it must for recursion."""
    try:
        root, oddities = parse(expression, Stored)
        return None if oddities else Horizon(root)
    except (Unreadable, _Unbounded, RecursionError, regex.error):
        return None


def _looks_behind(node: Node) -> bool:
    return isinstance(node, Look) and node.behind


def _plain(node: Node) -> str:
    """Return a node's own expression. Groups are named, because a probe holds some of them twice."""
    match node:
        case Chars():
            return node.atom
        case Boundary():
            is_ascii = not node.word.points & ~charsets.ASCII
            return _plain(node.as_looks()) if is_ascii else r"\B" if node.negated else r"\b"
        case Backreference():
            return f"(?{'i' if node.ignore_case else ''}:(?P=g{node.number}))"
        case Verbatim():
            return node.escape
    return _around(node, [_plain(part) for part in node.parts])


def _around(node: Node, parts: list[str]) -> str:
    """Return a node's expression, given the expressions of its parts."""
    body = ("|" if isinstance(node, Choice) else "").join(parts)
    match node:
        case Repeat():
            return f"(?:{body}){{{node.low},{'' if node.high is None else node.high}}}{'?' if node.lazy else ''}"
        case Look():
            return f"(?{'<' if node.behind else ''}{'!' if node.negated else '='}{body})"
        case Capture():
            return f"(?P<g{node.number}>{body})"
    return f"(?>{body})" if isinstance(node, tree.Atomic) else f"(?:{body})"


def _reach(look: Look) -> int:
    """Return how many characters beyond the next one a look-behind may read, through the look-aheads in it."""
    nodes = list(tree.walk(look))
    reach = sum(tree.width(node.body)[1] for node in nodes if isinstance(node, Look) and not node.behind)
    if reach == math.inf or any(isinstance(node, Verbatim) for node in nodes):
        raise _Unbounded
    return int(reach)


def _earliest(node: Node, text: str, at: int) -> int:
    """Return a position before which a node reads nothing, if it is matched backwards from `at` or later."""
    match node:
        case Chars() | Boundary():
            return max(at - 1, 0)
        case Choice():
            return min(_earliest(part, text, at) for part in node.parts)
        case Repeat(high=int(high)) if high <= 64:
            parts = node.parts * high
        case Repeat():
            sets = (part.points for part in tree.walk(node) if isinstance(part, Chars))
            at = _start_of_run(functools.reduce(int.__or__, sets, 0), text, at, node)
            parts = node.parts
        case _:
            parts = node.parts
    for part in reversed(parts):
        at = _earliest(part, text, at)
    return at


def _start_of_run(points: charsets.Points, text: str, at: int, repeat: Repeat) -> int:
    """Return the start of the run of `points` that ends at `at`, going back no further than the repeat can match."""
    limit = int(max(at - tree.width(repeat)[1], 0))
    size = 64
    while at > limit:
        start = max(at - size, limit)
        others = (~charsets.holds(points, unicode.code_points(text[start:at]))).nonzero()[0]
        if len(others):
            return start + int(others[-1]) + 1
        at = start
        size = 4 * size
    return at
