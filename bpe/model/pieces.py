"""Convert between SentencePiece's scored pieces and a vocabulary with merges."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from bpe.errors import InputError, refuse
from bpe.model import ranks
from bpe.model.alphabet import Characters, TokenKind
from bpe.model.vocabulary import MAX_SIZE, Merge, Vocabulary
from bpe.splitting.rules import AddedToken, SplitRules
from bpe.splitting.spacing import BYTE_PIECES, MARK, Sentences

MAX_PIECE_BYTES = 7999  # SentencePiece refuses to load a longer piece


class ScoredPiece(NamedTuple):
    """A token as SentencePiece's files list it. A piece with a higher score is merged earlier."""

    text: str  # as it is spelled in files
    kind: TokenKind
    score: float = 0.0

    @classmethod
    def normal(cls, text: str, score: float) -> "ScoredPiece":
        return cls(text, TokenKind.CHARACTER if len(text) == 1 else TokenKind.MERGE, score)


def pieces_of(vocabulary: Vocabulary) -> list[ScoredPiece]:
    """Return the pieces in the order of their ids. Scores run 0, -1, -2 over the merges, and then the characters."""
    places = dict(zip((merge.token for merge in vocabulary.merges), vocabulary.ranks, strict=True))
    kinds = list(vocabulary.kinds)
    later = itertools.count(len(places))
    for token in vocabulary.rules.added:
        kinds[vocabulary.added_ids[token.text]] = TokenKind.of_added(token)
    return [
        ScoredPiece(text, kind, -float(places[token] if token in places else next(later)))
        if kind in (TokenKind.MERGE, TokenKind.CHARACTER)
        else ScoredPiece(text, kind)
        for (token, text), kind in zip(vocabulary.spellings().items(), kinds, strict=True)
    ]


def vocabulary_of(pieces: Sequence[ScoredPiece], sentences: Sentences) -> Vocabulary:
    """Return the vocabulary that encodes as SentencePiece does with these pieces."""
    pieces = _with_nul_unused(pieces)
    _check(pieces)
    alphabet = Characters(sentences=sentences)
    kinds = tuple(piece.kind for piece in pieces)
    tokens = tuple(text.encode() if kind is TokenKind.SPECIAL else alphabet.unspell(text) for text, kind, _ in pieces)
    added_ids = {tokens[i].decode(): i for i, kind in enumerate(kinds) if kind in (TokenKind.SPECIAL, TokenKind.ADDED)}
    added = tuple(alphabet.fitted(AddedToken(text, kinds[i] is TokenKind.SPECIAL)) for text, i in added_ids.items())
    rules = alphabet.rules(
        SplitRules((), added=added), (t for t, k in zip(tokens, kinds, strict=True) if k is TokenKind.MERGE)
    )
    merges, ties = _merges(pieces)
    tied = tuple(tuple(tokens[token].decode() for token in group) for group in ties)
    return Vocabulary(rules, tokens, kinds, added_ids, merges, alphabet=replace(alphabet, ties=tied))


def _with_nul_unused(pieces: Sequence[ScoredPiece]) -> Sequence[ScoredPiece]:
    """Mark a piece for NUL, such as InternLM's, as unused. SentencePiece never finds it, and falls back to <0x00>."""
    places = [at for at, piece in enumerate(pieces) if "\0" in piece.text]
    if [pieces[at].text for at in places] != ["\0"] or pieces[places[0]].kind is TokenKind.SPECIAL:
        return pieces
    return [*pieces[: places[0]], ScoredPiece("\0", TokenKind.UNUSED), *pieces[places[0] + 1 :]]


def _check(pieces: Sequence[ScoredPiece]) -> None:
    """Refuse pieces that are invalid, or whose ids we could not reproduce."""
    texts = {piece.text for piece in pieces}
    if len(texts) < len(pieces) or "" in texts or len(pieces) > MAX_SIZE:
        raise InputError(f"a piece is empty or comes twice, or there are over {MAX_SIZE:,}")
    if max(len(text.encode()) for text in texts) > MAX_PIECE_BYTES or any(math.isnan(one.score) for one in pieces):
        raise InputError(f"a piece is longer than {MAX_PIECE_BYTES:,} bytes, or its score is not a number")
    if {piece.text for piece in pieces if piece.kind is TokenKind.BYTE} != set(BYTE_PIECES):
        refuse("no fallback to all 256 bytes")
    matched = [piece for piece in pieces if piece.kind not in (TokenKind.SPECIAL, TokenKind.BYTE)]
    if spaced := next((text for text, *_ in matched if " " in text), None):
        refuse(f"the piece {spaced!r}, with a space that is not spelled {MARK}")
    alone = {text for text, *_ in matched if len(text) == 1}
    hidden = set(MARK + "".join(text for text, kind, _ in matched if kind is TokenKind.MERGE)) - alone
    if lacking := hidden & {MARK, *texts}:  # the space, or the text of a special token
        refuse(f"no piece for the character {min(lacking)!r} by itself")


def _merges(pieces: Sequence[ScoredPiece]) -> tuple[tuple[Merge, ...], list[list[int]]]:
    """Return the merges by rank, and the groups of ids whose scores are equal.

    Within a group the longest piece comes first. Hugging Face has no ties, and with this order it encodes runs of
    spaces as SentencePiece does.
    """
    ids = {text: i for i, (text, kind, _) in enumerate(pieces) if kind in (TokenKind.CHARACTER, TokenKind.MERGE)}
    scores = {i: (-pieces[i].score, -math.copysign(1, pieces[i].score)) for i in ids.values()}  # it ranks -0 below 0
    places = {score: place for place, score in enumerate(sorted(set(scores.values())))}
    all_ids = {piece.text: i for i, piece in enumerate(pieces)}
    apart = {text for text in all_ids if len(text) == 1 and text not in ids}  # a user-defined piece never merges
    ordered = sorted(filter(apart.isdisjoint, ids), key=lambda text: (scores[ids[text]], -len(text)))
    hidden = set("".join(ordered)) - ids.keys()
    ids |= {letter: all_ids[BYTE_PIECES[letter.encode()[0]]] for letter in hidden}
    wide = [text.encode("utf-32-le") for text in ordered]
    middles = ranks.last_cuts(wide, [places[scores[ids[text]]] for text in ordered], width=4)
    halves = ((text[: middle // 4], text[middle // 4 :]) for text, middle in zip(ordered, middles, strict=True))
    merges = tuple(
        Merge(ids[left], ids[right], ids[left + right]) for left, right in halves if left in ids and right in ids
    )
    groups = (list(group) for _, group in itertools.groupby((merge.token for merge in merges), scores.__getitem__))
    return merges, [group for group in groups if len(group) > 1]
