"""Write a tree as an expression with no flags, which all three dialects read alike wherever that can be done."""

from dataclasses import replace

from bpe.splitting.dialects import charsets, obstacles, parser, sets, tree
from bpe.splitting.dialects.characters import Unreadable
from bpe.splitting.dialects.tree import Atomic, Boundary, Capture, Chars, Choice, Look, Node, Repeat, Sequence

_SIGNS = {(0, 1): "?", (0, None): "*", (1, None): "+"}
_NOT_LINE_FEED = Chars(points=charsets.ALL ^ charsets.of("\n"))
_LINE_START = Look((_NOT_LINE_FEED,), behind=True, negated=True)
_LINE_END = Look((_NOT_LINE_FEED,), behind=False, negated=True)
_TEXT_START = Look((Chars(points=charsets.ALL),), behind=True, negated=True)


class Writer:
    """Writes the stored form. Subclasses add what an engine needs, and note what it has no equal for."""

    def __init__(self, root: Node) -> None:
        self.unequal: list[str] = []
        self.behind: list[Look] = []  # the look-behinds around the node being written
        self._refers = any(isinstance(node, tree.Backreference) for node in tree.walk(root))
        self._renumbered = False
        self._spells_dots = obstacles.misses_starts(root)
        self.expression = self.choices(root)

    def choices(self, node: Node) -> str:
        """A node, as the whole of an expression or a group."""
        if isinstance(node, Capture) and not self._refers:
            return self.choices(node.body)
        return "|".join(map(self.write, tree.alternatives(node)))

    def write(self, node: Node) -> str:
        """A node, as part of a sequence."""
        if self._can_stay(node):
            return node.text
        if chars := tree.as_chars(node):
            return sets.spell(chars, may_look=not self.behind)
        match node:
            case Sequence():
                return "".join(self.write(_beside(node.parts, index)) for index in range(len(node.parts)))
            case Repeat():
                return self.repeat(node)
            case Atomic():
                return self.atomic(node)
            case Look():
                return self.look(node)
            case Boundary():
                return self.boundary(node)
            case Capture() if self._refers:
                return self.capture(node)
            case tree.Backreference():
                return self.reference(node)
            case tree.Verbatim():
                return self.verbatim(node.escape)
        return f"(?:{self.choices(node)})"

    def _can_stay(self, node: Node) -> bool:
        """Whether a node's own text means the same to all, without the flags around it."""
        if not node.text or node.text == "{" or (self.behind and not isinstance(node, Chars) and node != _TEXT_START):
            return False
        if self._spells_dots and any(dot in node.text for dot in (".", r"\N", r"\O")):
            return False
        if (self.behind and "(?" in node.text) or tree.captures(node):
            return False
        try:
            readings = [parser.parse(node.text, dialect) for dialect in sets.DIALECTS]
        except Unreadable:
            return False
        if any(oddities or not tree.mean_the_same(root, node) for root, oddities in readings):
            return False
        return obstacles.loads(readings[1].root, "huggingface") and obstacles.loads(readings[2].root, "tiktoken")

    def repeat(self, node: Repeat) -> str:
        if not tree.width(node.body)[1] and not (self._refers and tree.captures(node)):
            return self.write(node.body) if node.low else ""  # an assertion holds as often as it holds once
        count = f"{{{node.low}}}" if node.low == node.high else f"{{{node.low},{node.high or ''}}}"
        return self.repeatable(node) + _SIGNS.get((node.low, node.high), count) + ("?" if node.lazy else "")

    def repeatable(self, node: Repeat) -> str:
        """A repeat's body, as one item."""
        body = node.body
        while isinstance(body, Capture) and not self._refers:
            body = body.body
        if obstacles.is_too_large(node):  # tiktoken counts, in place of copying, if a body needs backtracking
            return f"(?:{self.write(body)}(?!{sets.spell(tree.NOTHING)}))"
        if isinstance(body, Capture) or tree.as_chars(body) or (not tree.may_be_empty(body) and self._can_stay(body)):
            return self.write(body)
        return f"(?:{self._shielded(body)})"

    def _shielded(self, node: Node) -> str:
        """Choices, with each assertion in an atomic group: the engines repeat no bare one."""
        if isinstance(node, Capture) and not self._refers:
            return self._shielded(node.body)
        if isinstance(node, Choice):
            return "|".join(map(self._shielded, node.parts))
        return self.write(node) if tree.width(node)[1] else self.shield(self.write(node))

    def shield(self, text: str) -> str:
        return f"(?>{text})"

    def atomic(self, node: Atomic) -> str:
        body = node.body
        if isinstance(body, Repeat) and not body.lazy and (body.low, body.high) in _SIGNS and tree.width(body)[1]:
            return self.repeat(body) + "+"
        return f"(?>{self.choices(body)})"

    def look(self, node: Look) -> str:
        opening = "(?" + ("<" if node.behind else "") + ("!" if node.negated else "=")
        outer = self.behind
        self.behind = [*outer, node] if node.behind else outer
        body = self.looked_for(node)
        self.behind = outer
        return f"{opening}{body})"

    def looked_for(self, node: Look) -> str:
        return self.choices(node.body)

    def boundary(self, node: Boundary) -> str:
        return self.write(node.as_looks())

    def capture(self, node: Capture) -> str:
        return f"({self.choices(node.body)})"

    def without_capture(self, node: Capture) -> str:
        self._renumbered = True
        return f"(?:{self.choices(node.body)})"

    def reference(self, node: tree.Backreference) -> str:
        if self._renumbered:
            return sets.spell(tree.NOTHING)
        return f"(?{'i' if node.ignore_case else ''}:\\{node.number})"  # in a group, as a digit may follow

    def verbatim(self, escape: str) -> str:
        return escape


def _beside(parts: tuple[Node, ...], index: int) -> Node:
    """A part of a sequence. Next to a character that is known to be a word's or not, `\\b` looks only one way."""
    node = parts[index]
    if not isinstance(node, Boundary):
        return node
    for neighbours, behind in ((parts[index + 1 : index + 2], True), (parts[:index][-1:], False)):
        for neighbour in neighbours:
            chars = tree.as_chars(neighbour.body if isinstance(neighbour, Repeat) and neighbour.low else neighbour)
            if chars and (shared := chars.scalars & node.word.scalars) in (0, chars.scalars):
                return node.look(behind=behind, at_word=bool(shared) == node.negated)
    return node


def _with_last_outside(look: Look) -> Node | None:
    """For a look-behind that ends by looking ahead, its equal: `(?<=a\\b)` is `(?<=a)\\b`."""
    *before, last = look.body.parts if isinstance(look.body, Sequence) and look.body.parts else [look.body]
    if not (isinstance(last, Boundary) or (isinstance(last, Look) and not last.behind)):
        return None
    both = Sequence((Look((Sequence(tuple(before)),), behind=True, negated=False), last) if before else (last,))
    return Look((both,), behind=False, negated=look.negated)


class HuggingFaceWriter(Writer):
    """A look-behind may hold no look-ahead here, and a negative one only if it is negative itself."""

    def look(self, node: Look) -> str:
        if node.behind and not self.behind and (moved := _with_last_outside(node)):
            return self.write(moved)
        if not self.behind or (node.behind and (not node.negated or all(look.negated for look in self.behind))):
            return super().look(node)
        if node == _LINE_END:
            return "$"
        if node.behind and (chars := tree.as_chars(node.body)):
            return rf"(?:\A|(?<={sets.spell(replace(chars, points=~chars.points & charsets.ALL), may_look=False)}))"
        self.unequal.append(f"{node.text or 'a look-around'} in a look-behind")
        return ""

    def looked_for(self, node: Look) -> str:
        if node.behind and obstacles.is_optional(node.body) and not (self._refers and tree.captures(node)):
            return ""
        return super().looked_for(node)

    def boundary(self, node: Boundary) -> str:
        if not self.behind:
            return super().boundary(node)
        self.unequal.append(f"{node.text} in a look-behind")
        return r"\B" if node.negated else r"\b"

    def capture(self, node: Capture) -> str:
        if not any(look.negated for look in self.behind):
            return super().capture(node)
        self.unequal.append("a capturing group in a negative look-behind")
        return self.without_capture(node)

    def repeat(self, node: Repeat) -> str:
        if max(node.low, node.high or 0) > obstacles.MAX_COUNT:
            self.unequal.append(f"a count above {obstacles.MAX_COUNT:,}")
            node = replace(node, low=min(node.low, obstacles.MAX_COUNT), high=None)
        return super().repeat(node)

    def repeatable(self, node: Repeat) -> str:
        if self.behind and obstacles.is_too_large(node):
            return f"(?:{self._shielded(node.body)})"
        return super().repeatable(node)

    def verbatim(self, escape: str) -> str:
        return "" if self.behind and escape != r"\X" else escape


class TiktokenWriter(Writer):
    """A look-behind of no fixed length may hold nothing here that needs backtracking."""

    _varies = False  # whether the node being written is in such a look-behind

    def look(self, node: Look) -> str:
        if self.behind and node in (_LINE_START, _LINE_END, _TEXT_START):
            return r"\A" if node == _TEXT_START else "(?m:^)" if node.behind else "(?m:$)"
        return "" if self._must_leave_out(node) else super().look(node)

    def looked_for(self, node: Look) -> str:
        choices = []
        for choice in tree.alternatives(node.body):
            least, most = tree.width(choice)
            self._varies = node.behind and least != most
            choices.append(self.write(choice))
        self._varies = False
        return "|".join(choices)

    def boundary(self, node: Boundary) -> str:
        return "" if self._must_leave_out(node) else super().boundary(node)

    def atomic(self, node: Atomic) -> str:
        return f"(?:{self.choices(node.body)})" if self._must_leave_out(node) else super().atomic(node)

    def capture(self, node: Capture) -> str:
        return self.without_capture(node) if self._must_leave_out(node) else super().capture(node)

    def shield(self, text: str) -> str:
        return text if self.behind else super().shield(text)

    def repeat(self, node: Repeat) -> str:
        if self.behind and obstacles.is_too_large(node):
            self.unequal.append("a high count in a look-behind")
            node = replace(node, low=min(node.low, 1), high=None)
        return super().repeat(node)

    def verbatim(self, escape: str) -> str:
        if escape == r"\X":
            return r"(?:\r\n|[\s\S]\p{M}*)"
        return "" if self.behind else escape

    def _must_leave_out(self, node: Node) -> bool:
        if self._varies:
            self.unequal.append(
                f"{node.text or 'an assertion or a possessive repeat'} in a look-behind of no fixed length"
            )
        return self._varies
