"""The form in which ids are stored while they are sorted."""

import numpy as np

from bpe.words.texts import Texts
from pipelines.work.sorted_runs import ROW, Documents, shortened


def test_ids_of_every_size_come_back_in_any_order():
    random = np.random.default_rng(1)
    edges = [0, 0xEFFF, 0xF000, 0xFFFF, 0x10000, 0x1F000, 2**24 - 1, 2**28 - 1]
    documents = [[edge] for edge in edges] + [random.choice(edges, size).tolist() for size in range(40)]
    lengths = [len(document) for document in documents]
    ids = np.array([token for document in documents for token in document], np.uint32)
    stored = shortened(Texts(ids, np.cumsum([0, *lengths])))
    assert stored.lengths[: len(edges)].tolist() == [2, 2, 4, 4, 4, 4, 4, 4]

    rows = np.zeros(len(documents), ROW)
    rows["tokens"] = lengths
    rows["id_bytes"] = stored.lengths
    order = random.permutation(len(documents))
    found = Documents.of(rows, stored.data, np.empty(0, np.uint8)).select(order).token_ids("int32")
    assert [part.tolist() for part in np.split(found.data, found.offsets[1:-1])] == [documents[i] for i in order]
