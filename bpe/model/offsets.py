"""Find the characters of a text that each of its tokens came from."""

import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np

from bpe.model.decoding import bytes_of_each
from bpe.model.vocabulary import Vocabulary
from bpe.splitting import unicode
from bpe.splitting.rules import SplitRules
from bpe.splitting.splitter import FORMS
from bpe.words.texts import Texts

_SPACES = re.compile(b"(?:%s)*" % b"|".join(re.escape(space.encode()) for space in unicode.WHITE_SPACE))


def offsets_of(text: str, ids: Sequence[int], vocabulary: Vocabulary, rules: SplitRules) -> list[tuple[int, int]]:
    """Return the start and end of each token in the text, in characters.

    A token that holds part of a character, or part of a sequence that was normalized as one, covers all of it.
    """
    originals, normalized = zip(*_stretches(vocabulary.alphabet.as_read(text), rules), ("", ""), strict=True)
    stretches = Texts.of([stretch.encode() for stretch in normalized])
    data = stretches.data.tobytes()
    places = np.cumsum([0, *map(len, originals)])
    starts, ends = np.array([*_spans(data, ids, vocabulary, rules)], np.int64).reshape(-1, 2).T
    first = places[stretches.offsets[:-1].searchsorted(starts, "right") - 1]
    last = np.maximum(places[stretches.offsets.searchsorted(ends)], first)
    return list(zip(first.tolist(), last.tolist(), strict=True))


def _stretches(text: str, rules: SplitRules) -> Iterator[tuple[str, str]]:
    """Cut the text into the shortest parts that normalize independently, and yield each with its normal form."""
    if not (form := FORMS.get(rules.normalize)):
        yield from zip(text, text, strict=True)
        return
    early = sorted((token.text for token in rules.added if not token.normalized), key=len, reverse=True)
    for number, part in enumerate(re.split(f"({'|'.join(map(re.escape, early))})", text) if early else [text]):
        if number % 2:
            yield part, part
            continue
        is_start = {character: unicode.is_stable(unicodedata.normalize("NFKD", character)[0]) for character in {*part}}
        cuts = [at for at, character in enumerate(part) if is_start[character] or not at]
        for start, stop in itertools.pairwise([*cuts, len(part)]):
            yield part[start:stop], unicode.normalize(form, part[start:stop])


def _spans(data: bytes, ids: Sequence[int], vocabulary: Vocabulary, rules: SplitRules) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each token in the normalized bytes.

    An added token covers the white space that it strips. A space that encoding put in front covers nothing.
    """
    added = {vocabulary.added_ids[token.text]: token for token in rules.added}
    form = FORMS.get(rules.normalize)
    at = 0
    for token, text in zip(ids, bytes_of_each(ids, vocabulary), strict=True):
        start = at
        if one := added.get(token):
            text = unicode.normalize(form, one.text).encode() if form and one.normalized else text
            text = vocabulary.alphabet.as_read(text.decode()).encode()
            at = data.index(text, at) + len(text)
            if one.strip_after and (found := _SPACES.match(data, at)):
                at = found.end()
        else:
            has_added_space = not data.startswith(text, at)
            at += len(text) - 1 if has_added_space else len(text)
        yield start, at
