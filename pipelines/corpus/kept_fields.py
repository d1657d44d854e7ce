"""Carry the fields that --keep-field names along with the documents of their records.

A document's values travel as one JSON array, in the dialect of Python's `json`, which has integers of any size, NaN
and Infinity.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bpe.words.texts import Array, Texts
from pipelines.corpus.groups import GroupTexts, group_of
from pipelines.corpus.read_context import BadRecord, Reading

_MAX_DEPTH = 100  # a later step must be able to parse the values again, however deep its own stack is
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


@dataclass(slots=True)
class FieldTexts(GroupTexts):
    """A batch of documents with the kept values of each. Its group is empty if the source is not grouped."""

    fields: Texts

    def slice(self, start: int, stop: int) -> Texts:
        part = Texts.slice(self, start, stop)
        return FieldTexts(part.data, part.offsets, self.group, self.fields.slice(start, stop), opens=part.opens)

    def take(self, rows: Array) -> Texts:
        part = Texts.take(self, rows)
        return FieldTexts(part.data, part.offsets, self.group, self.fields.take(rows))


def with_fields(documents: Texts, fields: Texts) -> Texts:
    """Attach to a batch the kept values of each of its documents."""
    assert len(fields) == len(documents)
    return FieldTexts(documents.data, documents.offsets, group_of(documents), fields, opens=documents.opens)


def fields_of(documents: Texts) -> Texts | None:
    """Return a JSON array of kept values for each document of a batch, or None if no fields are kept."""
    return documents.fields if isinstance(documents, FieldTexts) else None


def packed(values: Sequence[Any], reading: Reading) -> bytes:
    """Return a record's kept values as a JSON array. Where it has none, a folder such as `lang=de` may give one."""
    values = [
        in_path if value is None else value for value, in_path in zip(values, reading.fields_in_path, strict=True)
    ]
    _check_depth(values)
    try:
        return _to_json(values).encode()
    except UnicodeEncodeError as error:
        code = ord(error.object[error.start])
        raise BadRecord(f"a field for --keep-field has a lone surrogate, \\u{code:04x}") from None


def _check_depth(values: list[Any]) -> None:
    for _ in range(_MAX_DEPTH + 1):
        nested = [value for value in values if isinstance(value, (list, dict))]
        if not nested:
            return
        values = []
        for value in nested:
            values.extend(value.values() if isinstance(value, dict) else value)
    raise BadRecord(f"a field for --keep-field is nested too deeply; the limit is {_MAX_DEPTH} levels")
