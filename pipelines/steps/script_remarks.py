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
    encoder = Encoder(start)
    for before in (b"", b" "):  # the base may join a space to a character's first byte
        needed = _refused_beginnings(start, encoder, scripts, points, before)
        share = totals[list(needed)].sum(dtype=float) / totals[points].sum(dtype=float)
        if share >= _NOTABLE_SHARE:
            commonest = max(needed, key=totals.__getitem__)
            yield (
                f"{share:.0%} of the corpus's characters in {', '.join(scripts.names)} can get no token of their own"
                f"{' after a space' if before else ''}. {_cause(scripts, chr(commonest), needed[commonest])}"
            )
            return


def _refused_beginnings(
    start: Vocabulary, encoder: Encoder, scripts: Scripts, points: Sequence[int], before: bytes
) -> dict[int, bytes]:
    """Return the characters that allowed merges cannot make after `before`, each with the beginning that it needs."""
    characters = [chr(point).encode() for point in points]
    encoded = encoder.encode(Texts.of([before + character for character in characters]))
    lacking = start.lacking_bytes
    refused = {}
    for point, character, ids in zip(points, characters, np.split(encoded.data, encoded.offsets[1:-1]), strict=True):
        parts = [start.tokens[token].removeprefix(before) for token in ids if start.tokens[token] != before]
        if character[0] in lacking:
            parts = [b"", character[:1]]
        if len(parts) > 1 and not any(scripts.allow(left + right) for left, right in itertools.pairwise(parts)):
            refused[point] = parts[0] + parts[1]
    return refused


def _cause(scripts: Scripts, character: str, beginning: bytes) -> str:
    """Say with which characters a beginning is shared, and how to allow it all the same."""
    sharing = scripts.foreign_beginning_with(beginning)
    names = [f"U+{point:04X}" for point in sharing]
    remedy = f"add {_flags(names)}" if len(names) <= _MOST_FLAGS else "name their scripts too, or leave out --script"
    return (
        f"{character!r} needs a new token with the bytes {beginning.hex(' ')}, which also begin characters of no named "
        f"script, such as {chr(sharing[-1])!r}. If text with those characters may get other ids, {remedy}"
    )


def _flags(names: Sequence[str]) -> str:
    return " ".join(f"--script {name}" for name in names)
