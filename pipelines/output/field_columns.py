"""Turn the values that --keep-field keeps into Parquet columns, each of one type that holds all its values exactly.

The values arrive as one JSON array for each document, as `pipelines.corpus.kept_fields` packs them.
"""

import json
from collections.abc import Collection, Sequence
from typing import Any

import pyarrow as pa

from bpe.errors import InputError
from bpe.words.texts import Texts

# A column has the first of these types that holds every kind of value in it. Kinds are stored with encoded documents.
_TYPES = (
    (pa.string(), {"string"}),
    (pa.bool_(), {"boolean"}),
    (pa.int64(), {"int53", "negative int53", "int64", "negative int64"}),
    (pa.uint64(), {"int53", "int64", "uint64"}),
    (pa.float64(), {"int53", "negative int53", "float"}),
)
_JSON_TEXT = {b"encoding": b"json"}  # the metadata of any other column, whose strings are its values as JSON
_KINDS = {str: "string", bool: "boolean", float: "float", list: "nested", dict: "nested"}
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def kinds_of(fields: Texts, count: int) -> list[list[str]]:
    """Return for each of the `count` fields the sorted kinds of value that occur in it. Null is not a kind.

    >>> kinds_of(Texts.of([b'["7", 1, null]', b'["8", 0.5, null]']), 3)
    [['string'], ['float', 'int53'], []]
    """
    rows = _parsed(fields)
    return [sorted({_kind_of(row[index]) for row in rows if row[index] is not None}) for index in range(count)]


def column_fields(names: Sequence[str], kinds: Sequence[Collection[str]]) -> tuple[pa.Field, ...]:
    """Return the column of each field, given the kinds of value that it has anywhere in the corpus."""
    return tuple(_column_field(name, set(own)) for name, own in zip(names, kinds, strict=True))


def to_columns(fields: Texts, columns: Sequence[pa.Field]) -> list[pa.Array]:
    """Return an array for each of the columns that `column_fields` chose, with a row for each document."""
    rows = _parsed(fields)
    arrays = []
    for index, column in enumerate(columns):
        values = [row[index] for row in rows]
        if column.metadata == _JSON_TEXT:
            values = [None if value is None else _to_json(value) for value in values]
        arrays.append(pa.array(values, column.type))
    return arrays


def _parsed(fields: Texts) -> list[list[Any]]:
    rows: list[list[Any]] = json.loads(b"[%b]" % b",".join(fields))
    return rows


def _kind_of(value: Any) -> str:
    if type(value) is not int:
        return _KINDS[type(value)]
    sign = "negative " if value < 0 else ""
    if abs(value) <= 2**53:  # a float holds it exactly
        return f"{sign}int53"
    if -(2**63) <= value < 2**63:
        return f"{sign}int64"
    return "uint64" if 0 <= value < 2**64 else "huge integer"


def _column_field(name: str, kinds: set[str]) -> pa.Field:
    if not kinds:
        raise InputError(f"--keep-field {name}: no record has a value in this field; is its name spelled right?")
    for kind, held in _TYPES:
        if kinds <= held:
            return pa.field(name, kind)
    return pa.field(name, pa.string(), metadata=_JSON_TEXT)
