"""Keep a share of the documents, chosen by a hash of each, so that format, order and sharding make no difference."""

import numpy as np

from bpe.words.table import WordTable
from bpe.words.texts import Array, Texts

# Only this many bytes at a document's start are hashed, so that each piece of a huge document can decide alike.
HASHED_BYTES = 2**15
_MIXER = np.uint64(0xC2B2AE3D27D4EB4F)  # stored counts depend on the draws


def hashes_of(texts: Texts) -> Array:
    """Return a 64-bit hash of each text, which is the same on every machine and in every release."""
    return WordTable(texts, texts.lengths).hashes()


def hashes_of_beginnings(documents: Texts) -> Array:
    """Return a hash of the first `HASHED_BYTES` of each document."""
    offsets = documents.offsets.repeat(2)[:-1]
    offsets[1::2] += np.minimum(documents.lengths, HASHED_BYTES)
    starts_and_rests = Texts(documents.data, offsets)
    return hashes_of(starts_and_rests)[::2]


def is_drawn(documents: Texts, share: float) -> Array:
    """Return for each document whether the sample keeps it. A larger share keeps all that a smaller share keeps."""
    hashes = hashes_of_beginnings(documents)
    return (hashes ^ hashes >> np.uint64(32)) * _MIXER >> np.uint64(11) < share * 2**53


def drawn(documents: Texts, share: float | None) -> Texts:
    """Return the documents that the sample keeps. A share of None keeps all."""
    return documents if share is None else documents.take(np.flatnonzero(is_drawn(documents, share)))
