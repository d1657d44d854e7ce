"""Find a field among Arrow's columns, and take its values out of a batch."""

import json
from typing import Any, NamedTuple

import pyarrow as pa

from pipelines.corpus.formats.fields import first_step, group_step
from pipelines.corpus.reading import BadRecord

_TEXT_TYPES = ("null", "string", "large_string", "string_view", "binary", "large_binary", "binary_view")
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)


class Column(NamedTuple):
    names: list[str]  # on the way to it
    leaves: range  # the Parquet columns that it is stored in
    is_plain: bool  # or else it is read as JSON records are, row by row
    has_dictionary: bool = False  # then its size says nothing of the text's

    def values(self, batch: pa.RecordBatch) -> pa.Array:
        array = batch.column(self.names[0])
        rest = self.names[1:]
        while rest or isinstance(array.type, _LISTS):
            if isinstance(array.type, _LISTS):
                array = array.flatten()
            else:
                array = array.flatten()[array.type.get_field_index(rest[0])]
                rest = rest[1:]
        return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array

    def strings(self, batch: pa.RecordBatch) -> pa.Array:
        array = self.values(batch).cast(pa.large_binary())
        array.validate(full=True)  # the kernels trust offsets
        return array.drop_null() if array.null_count else array


def _leaves(kind: pa.DataType) -> int:
    """How many Parquet columns a type is stored in."""
    kind = getattr(kind, "storage_type", kind)
    return sum(_leaves(kind.field(i).type) for i in range(kind.num_fields)) or 1


def _is_json(kind: pa.DataType) -> bool:
    return getattr(kind, "extension_name", "") == "arrow.json"


def find_column(schema: pa.Schema, path: str, is_group: bool = False) -> Column:
    names: list[str] = []
    kind = pa.struct(schema)
    leaf = 0
    has_dictionary = False
    has_list = False
    while not (pa.types.is_map(kind) or _is_json(kind)):
        if isinstance(kind, _LISTS) or pa.types.is_dictionary(kind):
            has_dictionary |= pa.types.is_dictionary(kind)
            has_list |= isinstance(kind, _LISTS)
            kind = kind.value_type
        elif not path:
            break
        elif pa.types.is_struct(kind):
            name, path = (group_step if is_group else first_step)(path, [field.name for field in kind])
            index = kind.get_field_index(name)
            leaf += sum(_leaves(kind.field(i).type) for i in range(index))
            kind = kind.field(index).type
            names = [*names, name]
        else:
            raise BadRecord(f"the column {'.'.join(names)!r} is {kind}, which has no field {path!r}")
    is_part = pa.types.is_struct(kind) and kind.get_field_index("type") >= 0
    is_plain = not (pa.types.is_map(kind) or _is_json(kind) or is_part or (is_group and has_list))
    if is_plain and (kind.num_fields if is_group else str(kind) not in _TEXT_TYPES):
        wanted = "one value; name another with --group-by" if is_group else "text; name another with --text-field"
        raise BadRecord(f"the column {'.'.join(names)!r} is {kind}, not {wanted}")
    return Column(names, range(leaf, leaf + _leaves(kind)), is_plain, has_dictionary)


def as_json(value: Any, kind: pa.DataType) -> Any:
    """What Arrow makes of a value in Python, as JSON would have held it."""
    if value is None:
        return None
    if _is_json(kind):
        return json.loads(value)
    if pa.types.is_map(kind):
        return {str(as_json(key, kind.key_type)): as_json(item, kind.item_type) for key, item in value}
    if isinstance(kind, _LISTS):
        return [as_json(item, kind.value_type) for item in value]
    if pa.types.is_struct(kind):
        return {field.name: as_json(value[field.name], field.type) for field in kind}
    return value.decode("utf-8", "surrogateescape") if isinstance(value, bytes) else value
