"""Hashing and grouping entire rows. Columns are matched by name, and an absent field is null."""

from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.values.beam_values import is_beam_row_type
from monoidal.values.columns.buffers import lengths_to_offsets, to_readonly_array
from monoidal.values.columns.collection_types import contains_collections
from monoidal.values.columns.column_hashing import hash_column
from monoidal.values.columns.conversion import to_column, to_key_column, to_object_column, to_values
from monoidal.values.columns.grouping import Groups, get_group_keys, group_rows
from monoidal.values.equality import sort_values
from monoidal.values.hashing import hash_value
from monoidal.values.keys import is_named_tuple

# The first member of a tuple that represents a dict or a set. The byte 0xFF is invalid in UTF-8.
_DICT_MARKER = b"\xffdict"
_SET_MARKER = b"\xffset"
_CONTAINER_TYPES = list, tuple, Mapping, Set


def hash_whole_rows(columns: Sequence[pl.Series], row_count: int) -> Array:
    """Hash each row as a sum over its non-null values, which is independent of column order."""
    row_hashes = np.zeros(row_count, np.uint64)
    for column in columns:
        hashes = _hash_values(column.alias(""))  # Polars treats a name such as `*` as a pattern.
        hashes *= np.uint64(hash_value(column.name)[0] | 1)
        row_hashes += hashes
    return row_hashes


def _hash_values(column: pl.Series) -> Array:
    """Hash a null as 0, and a container like a row, whether it is native or a Python object."""
    if column.null_count() == len(column):
        return np.zeros(len(column), np.uint64)
    if _is_native_container(column):
        if isinstance(column.dtype, pl.Struct):
            return hash_whole_rows(column.struct.unnest().get_columns(), len(column))
        offsets = lengths_to_offsets(to_readonly_array(column.list.len().fill_null(0)))
        indices = np.arange(offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))
        return _sum_member_hashes(offsets, pl.Series(indices), _flatten_lists(column))
    if column.dtype == pl.Object or column.dtype.is_nested():
        values = to_values(column)
        if any(map(is_beam_row_type, set(map(type, values)))):
            values = [tuple(value) if is_beam_row_type(type(value)) else value for value in values]
        if any(issubclass(value_type, _CONTAINER_TYPES) for value_type in set(map(type, values))):
            return _hash_python_containers(values)
    hashes: Array = hash_column(column)[0]
    return hashes * to_readonly_array(column.is_not_null()) if column.null_count() else hashes


def _hash_python_containers(values: Sequence[object]) -> Array:
    labels: list[object] = []
    members: list[object] = []
    offsets = [0]
    scalars = list(values)
    for index, value in enumerate(values):
        if isinstance(value, Mapping):
            labels += value.keys()
            members += value.values()
            scalars[index] = None
        elif isinstance(value, _CONTAINER_TYPES):
            labels += [0] * len(value) if isinstance(value, Set) else range(len(value))
            members += value
            scalars[index] = None
        offsets.append(len(members))
    hashes = _sum_member_hashes(np.array(offsets), to_column(labels), to_column(members))
    hashes += _hash_values(to_column(scalars))
    return hashes


def _sum_member_hashes(offsets: Array, labels: pl.Series, members: pl.Series) -> Array:
    """Sum the hashes of each container's members, weighted by their keys or indices."""
    prefix_sums = np.zeros(len(members) + 1, np.uint64)
    np.cumsum(_hash_values(members) * (_hash_values(labels) | np.uint64(1)), out=prefix_sums[1:])
    return np.diff(prefix_sums.take(offsets))


def _is_native_container(column: pl.Series) -> bool:
    return isinstance(column.dtype, pl.List | pl.Struct) and not contains_collections(column.dtype)


def _flatten_lists(lists: pl.Series) -> pl.Series:
    return lists.explode(empty_as_null=False, keep_nulls=False)


def group_whole_rows(
    columns: Sequence[pl.Series], hashes: pl.Series
) -> tuple[Groups, Array, dict[str, pl.Series]]:
    """Return the groups of equal rows, the index of each one's first row, and its output values."""
    unnamed_columns = {column.name: column.alias("") for column in columns}
    keys = list(map(_to_group_key, unnamed_columns.values()))
    groups, first_rows = group_rows([hashes])
    if colliding_keys := _find_colliding_keys(keys, first_rows.take(groups.ids)):
        groups, first_rows = group_rows(colliding_keys, groups)
    distinct_columns = {}
    for (name, column), key in zip(unnamed_columns.items(), keys, strict=True):
        if key is column:
            distinct_columns[name] = get_group_keys(key, groups, first_rows)
        elif key.dtype == pl.Object:
            frozen_values = get_group_keys(key, groups, first_rows)
            values = list(map(_unfreeze_value, frozen_values))
            if column.dtype == pl.Object and any(map(_is_record, column)):
                records = get_group_keys(column, groups, first_rows)
                pairs = zip(records, values, strict=True)
                values = [record if _is_record(record) else value for record, value in pairs]
            distinct_columns[name] = to_key_column(values)
        else:
            distinct_columns[name] = column.gather(first_rows)
    return groups, first_rows, distinct_columns


def _is_record(value: object) -> bool:
    return is_named_tuple(value) or is_beam_row_type(type(value))


def _find_colliding_keys(keys: list[pl.Series], first_row_by_row: Array) -> list[pl.Series]:
    """Return the `keys` that may differ within a hash group. Only repeated rows are read."""
    indices = np.flatnonzero(first_row_by_row != np.arange(len(first_row_by_row)))
    repeats = pl.Series(indices.astype(np.uint32))
    originals = pl.Series(first_row_by_row.take(indices))
    return [
        key
        for key in keys
        if key.dtype == pl.Object or not key.gather(repeats).equals(key.gather(originals))
    ]


def _to_group_key(column: pl.Series) -> pl.Series:
    if column.dtype != pl.Object and not column.dtype.is_nested():
        return column
    if _is_native_container(column) and _has_unique_representations(column):
        return column.rank("dense")
    return to_object_column(list(map(_freeze_value, to_values(column))), column.name)


def _has_unique_representations(column: pl.Series) -> bool:
    """Return whether equal values are identical. Within one type, only 0.0 and -0.0 are not."""
    if isinstance(column.dtype, pl.Struct):
        return all(map(_has_unique_representations, column.struct.unnest()))
    if isinstance(column.dtype, pl.List):
        return _has_unique_representations(_flatten_lists(column))
    if column.dtype.is_float():
        return not np.signbit(to_readonly_array(column.filter(column == 0))).any()
    return not column.dtype.is_nested()


def _freeze_value(value: Any) -> object:
    """Replace the containers in `value` by tuples, which are hashable."""
    if isinstance(value, list | tuple) or is_beam_row_type(type(value)):
        return tuple(map(_freeze_value, value))
    if isinstance(value, Mapping):
        return _DICT_MARKER, *((key, _freeze_value(value[key])) for key in sort_values(value))
    return (_SET_MARKER, *sort_values(value)) if isinstance(value, Set) else value


def _unfreeze_value(value: object) -> object:
    if type(value) is not tuple:
        return value
    if value[:1] == (_DICT_MARKER,):
        return {key: _unfreeze_value(member) for key, member in value[1:]}
    if value[:1] == (_SET_MARKER,):
        return set(value[1:])
    return tuple(map(_unfreeze_value, value))
