"""What an extension tells the user about scripts: which new tokens lie outside them, and what `--script` costs."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from bpe.model.alphabet import TokenKind
from bpe.model.encoder import Encoder
from bpe.model.vocabulary import Vocabulary
from bpe.training.scripts import Scripts
from bpe.words.texts import Array, Texts

_EXAMPLES = 3
_MOST_FLAGS = 12
_NOTABLE_SHARE = 0.01  # of the corpus's characters in the scripts


def outside_note(new_tokens: Sequence[bytes], main_scripts: Sequence[str]) -> str:
    """Say how many of the new tokens `--script` would have kept out, if it had named the corpus's main script."""
    scripts = Scripts(tuple(main_scripts))
    outside = [token for token in new_tokens if not scripts.allow(token)]
    main = f"the corpus's main script ({', '.join(main_scripts)})"
    if not outside:
        return f"none of the {len(new_tokens):,} new tokens lies outside {main}"
    texts = [token.decode(errors="ignore") for token in outside]
    whole = [repr(text) for text, token in zip(texts, outside, strict=True) if text.encode() == token]
    examples = ", ".join((whole or [repr(token) for token in outside])[:_EXAMPLES])
    verb = "lies" if len(outside) == 1 else "lie"
    return (
        f"{len(outside):,} of the {len(new_tokens):,} new tokens {verb} outside {main}, such as {examples}. "
        f"Such tokens can change the ids of text in other scripts; {_flags(main_scripts)} keeps them out"
    )


def script_warnings(start: Vocabulary, scripts: Scripts, totals: Array) -> Iterator[str]:
    """Warn if the corpus has no character of the scripts, or many that can get no token of their own.

    `totals` has the count of each code point in the corpus.
    """
    points = np.flatnonzero(scripts.members & (totals[: len(scripts.members)] > 0)).tolist()
    if not points:
        yield f"the corpus has no character of {', '.join(scripts.names)}, so there is nothing to learn"
        return
    if start.alphabet.letter_kind is not TokenKind.BYTE:
        return
    needed = _refused_beginnings(start, scripts, points)
    share = totals[list(needed)].sum(dtype=float) / totals[points].sum(dtype=float)
    if share < _NOTABLE_SHARE:
        return
    commonest = max(needed, key=totals.__getitem__)
    sharing = scripts.foreign_beginning_with(needed[commonest])
    names = [f"U+{point:04X}" for point in sharing]
    remedy = f"add {_flags(names)}" if len(names) <= _MOST_FLAGS else "name their scripts too, or leave out --script"
    yield (
        f"{share:.0%} of the corpus's characters in {', '.join(scripts.names)} can get no token of their own. "
        f"{chr(commonest)!r} needs a token for the bytes {needed[commonest].hex(' ')}, which the base lacks, and which "
        f"also begin characters of no named script, such as {chr(sharing[-1])!r}. "
        f"If text with those characters may get other ids, {remedy}"
    )


def _refused_beginnings(start: Vocabulary, scripts: Scripts, points: Sequence[int]) -> dict[int, bytes]:
    """Return the characters that allowed merges cannot make, each with the beginning that it would need."""
    characters = [chr(point).encode() for point in points]
    encoded = Encoder(start).encode(Texts.of(characters))
    lacking = start.lacking_bytes
    refused = {}
    for point, character, ids in zip(points, characters, np.split(encoded.data, encoded.offsets[1:-1]), strict=True):
        parts = [start.tokens[token] for token in ids]
        if character[0] in lacking:
            parts = [b"", character[:1]]
        if len(parts) > 1 and not any(scripts.allow(left + right) for left, right in itertools.pairwise(parts)):
            refused[point] = parts[0] + parts[1]
    return refused


def _flags(names: Sequence[str]) -> str:
    return " ".join(f"--script {name}" for name in names)
