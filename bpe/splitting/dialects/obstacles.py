"""Find what an engine reads as we do, and yet refuses to load or runs in its own way."""

from collections.abc import Iterator

from bpe.splitting.dialects import charsets, tree
from bpe.splitting.dialects.tree import Atomic, Backreference, Boundary, Capture, Chars, Choice, Look, Node, Repeat

MAX_COUNT = 100_000  # of a repeat, in Hugging Face
_MAX_SIZE = 100_000  # by `_size`; tiktoken gives up at about twice this
_ANCHORS = ("^", "$", r"\A", "(?m:^)", "(?m:$)")  # which a look-behind may hold, though not their definitions


def differences(root: Node, engine: str) -> Iterator[str]:
    """The constructs that the engine runs otherwise than we do, however they are spelled."""
    if tree.may_be_empty(root) and (engine == "tiktoken" or not tree.empty_comes_last(root)):
        yield "a match of empty text"  # tiktoken panics; Hugging Face never tries for a longer one there
    for node in tree.walk(root):
        match node:
            case tree.Verbatim():
                yield node.escape
            case Look(behind=True) if any(map(_is_atomic_and_varies, tree.walk(node))):
                yield "a possessive repeat or an atomic group in a look-behind"  # only we match it backwards
            case Backreference(ignore_case=True):
                yield "a back-reference under (?i)"
            case Repeat() if node.high not in (0, 1) and tree.may_be_empty(node.body) and tree.width(node.body)[1]:
                if node.low > 1 or not tree.empty_comes_last(node.body):
                    yield "a repeat of something that may be empty"


def _is_atomic_and_varies(node: Node) -> bool:
    return isinstance(node, Atomic) and len(set(tree.width(node))) > 1


def misses_starts(node: Node, asserted: bool = False) -> bool:
    """Whether a pattern starts like `\\b.*`. Hugging Face may then try it only at the start of a line."""
    if isinstance(node, Choice):
        return all(misses_starts(part, asserted) for part in node.parts)
    if isinstance(node, Repeat) and isinstance(body := node.body, Chars):
        is_dot = "[" not in body.text and body.scalars | charsets.of("\n") == charsets.SCALARS
        return asserted and is_dot and node.high is None and not node.lazy
    for part in node.parts:
        if tree.width(part)[1]:
            return misses_starts(part, asserted)
        asserted = asserted or part.text not in ("^", r"\A")
    return False


def loads(root: Node, engine: str) -> bool:
    """Whether the engine takes a tree that was parsed in its dialect, as it was written."""
    for node in tree.walk(root):
        if isinstance(node, Repeat) and not _can_repeat(node, engine):
            return False
        if isinstance(node, Look) and node.behind and not _can_look_behind(node, engine):
            return False
    return True


def _can_repeat(node: Repeat, engine: str) -> bool:
    if engine == "tiktoken":
        is_bare = not isinstance(node.body, Choice) and (_is_assertion(node.body) or node.body == tree.EMPTY)
        return not is_bare and not is_too_large(node)
    return not _is_assertion(node.body) and max(node.low, node.high or 0) <= MAX_COUNT


def _is_assertion(node: Node) -> bool:
    """Whether a node is an anchor or a look-around, or a choice with one. Hugging Face repeats none."""
    if isinstance(node, Choice):
        return any(map(_is_assertion, node.parts))
    return not tree.width(node)[1] and not isinstance(node, Atomic | Capture) and node != tree.EMPTY


def _can_look_behind(look: Look, engine: str) -> bool:
    if engine == "tiktoken":
        return all(map(_is_plain_or_fixed, tree.alternatives(look.body)))
    if is_optional(look.body) and tree.width(look.body)[1]:
        return False  # it fails with "undefined error code" on some of these
    for node in _without_anchors(look.body):
        if isinstance(node, Look) and (not node.behind or (node.negated and not look.negated)):
            return False
        if isinstance(node, Capture) and look.negated:
            return False
    return True


def is_optional(node: Node) -> bool:
    """Whether a node matches everywhere, by taking nothing."""
    if isinstance(node, Repeat) and not node.low:
        return True
    if isinstance(node, Choice):
        return any(map(is_optional, node.parts))
    return isinstance(node, tree.Sequence | Repeat | Capture) and all(map(is_optional, node.parts))


def _is_plain_or_fixed(node: Node) -> bool:
    """Whether tiktoken can look behind for a node: by stepping back a known way, or with an automaton."""
    least, most = tree.width(node)
    return least == most or not (_backtracks(node) or tree.captures(node))


def _backtracks(node: Node) -> bool:
    return any(isinstance(part, Look | Boundary | Atomic | Backreference) for part in _without_anchors(node))


def _without_anchors(node: Node) -> Iterator[Node]:
    if node.text not in _ANCHORS:
        yield node
        for part in node.parts:
            yield from _without_anchors(part)


def _size(node: Node) -> int:
    """Roughly how large tiktoken's automaton is. It has a copy for each count of a repeat that is plain."""
    if isinstance(node, Chars):
        return 20 + charsets.count_runs(node.scalars)
    size = sum(map(_size, node.parts))
    if isinstance(node, Repeat):
        return 0 if _backtracks(node.body) else size * max(node.low, node.high or 1)
    return size


def is_too_large(node: Repeat) -> bool:
    return _size(node) > _MAX_SIZE
