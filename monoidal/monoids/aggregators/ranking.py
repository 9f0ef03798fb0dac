"""The order in which aggregators rank values: the value order, with records by sorted field name.

It does not depend on the order of a record's fields, which varies between inputs.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime, timedelta
from decimal import Decimal
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.values.columns.buffers import build_list_column, split_list_column
from monoidal.values.columns.conversion import to_values
from monoidal.values.columns.grouping import Groups
from monoidal.values.columns.sorting.frame_sort import select_group_heads
from monoidal.values.columns.sorting.sort_keys import SortKey, compute_dense_ranks
from monoidal.values.equality import (
    NORMALIZED_TYPES,
    get_representation_key,
    get_sort_key,
    is_natively_sortable,
    normalize_value,
    sort_values,
)
from monoidal.values.fields import get_field, get_field_names

MAX_K = 2**63 - 1
#: If `<` is true for two values of the same one of these types, the value order agrees.
COMPARABLE_TYPES = frozenset({int, float, str, bytes, bool, date, datetime, timedelta, Decimal})
#: What `<` raises for a decimal NaN, and between times with and without a time zone.
COMPARISON_ERRORS = ArithmeticError, TypeError
_DICT_TYPE_RANK = get_sort_key({})[0]
_SEQUENCE_TYPE_RANK = get_sort_key(())[0]


def select_first_rows(
    groups: Groups, keys: Iterable[tuple[pl.Series, bool]], k: int | None = None
) -> tuple[Array, Array]:
    """Run `select_group_heads` in ranking order. `keys` are `(column, descending)` pairs.

    >>> groups = Groups(np.array([0, 1, 0, 0], np.int32), 2)
    >>> select_first_rows(groups, [(pl.Series(["b", "z", "c", "a"]), True)], k=2)
    (array([0, 2, 3]), array([2, 0, 1], dtype=uint32))
    """
    columns = {}
    sort_keys = []
    for index, (column, descending) in enumerate(_flatten_struct_keys(keys)):
        name = str(index)
        columns[name] = column
        has_python_order = column.dtype == pl.Object or column.dtype.is_nested()
        sort_keys.append(SortKey(name, descending, _rank_objects if has_python_order else None))
    frame = pl.DataFrame(columns, height=len(groups.ids))
    return select_group_heads(frame, sort_keys, groups, k)


def _flatten_struct_keys(
    keys: Iterable[tuple[pl.Series, bool]],
) -> Iterator[tuple[pl.Series, bool]]:
    for column, descending in keys:
        if column.dtype != pl.Struct:
            yield column, descending
            continue
        if column.null_count():
            yield column.alias("").is_null(), False
        yield from _flatten_struct_keys((field, descending) for field in get_sorted_fields(column))


def _rank_objects(column: pl.Series) -> Array:
    get_key = get_total_order_key if column.dtype == pl.Object else get_rank_key
    return compute_dense_ranks(list(map(get_key, to_values(column))))


def get_parent_indices(offsets: Array) -> Groups:
    """Group the elements of a list column, which has these `offsets`, by their list."""
    list_count = len(offsets) - 1
    return Groups(np.arange(list_count, dtype=np.int32), list_count).repeat_by_offsets(offsets)


def sort_lists(lists: pl.Series) -> pl.Series:
    offsets, elements = split_list_column(lists)
    _, row_indices = select_first_rows(get_parent_indices(offsets), [(elements, False)])
    return build_list_column(offsets, elements.gather(row_indices))


def get_sorted_fields(structs: pl.Series) -> list[pl.Series]:
    """Return the fields of a struct column as unnamed columns, sorted by field name."""
    return [field.alias("") for field in sorted(structs.struct.unnest(), key=attrgetter("name"))]


def get_rank_key(value: object) -> tuple[Any, ...]:
    """Like `get_sort_key`, but records compare field by field in the order of the field names."""
    if type(value) in NORMALIZED_TYPES or type(value) is float:
        return get_sort_key(value)
    if isinstance(value, tuple | list):
        return _SEQUENCE_TYPE_RANK, tuple(map(get_rank_key, value))
    if isinstance(value, Mapping) or is_record(value):
        field_keys = (
            (get_sort_key(name), get_rank_key(get_field(value, name)))
            for name in get_field_names(value)
        )
        return _DICT_TYPE_RANK, tuple(sorted(field_keys))
    key = get_sort_key(value)
    if key[-1] is value and type(value).__lt__ is object.__lt__:  # type: ignore[operator]
        attributes = {name: getattr(value, name) for name in get_field_names(value)}
        return *key[:-1], get_rank_key(attributes)
    return key


def sort_by_rank[V, R](pairs: Iterable[tuple[V, R]]) -> list[tuple[V, R]]:
    """Sort `(value, rank)` pairs by rank, and pairs of equal rank by value."""
    entries = list(pairs)
    if is_natively_sortable(list(map(itemgetter(0), entries))):
        entries.sort(key=itemgetter(0))
        ranked_entries = [entry for entry in entries if entry[1] is not None]
        if is_natively_sortable(list(map(itemgetter(1), ranked_entries))):
            ranked_entries.sort(key=itemgetter(1))
            return ranked_entries + [entry for entry in entries if entry[1] is None]
    keyed_entries = [(get_rank_key(entry[1]), entry) for entry in entries]
    keyed_entries.sort(key=itemgetter(0))
    sorted_entries = []
    for _, run in groupby(keyed_entries, itemgetter(0)):
        tied_entries = [entry for _, entry in run]
        if len(tied_entries) > 1:
            tied_entries.sort(key=get_tie_break_key)
        sorted_entries += tied_entries
    return sorted_entries


def get_tie_break_key(pair: tuple[object, object]) -> tuple[Any, ...]:
    """Return the key that orders `(value, rank)` pairs of equal rank."""
    return get_total_order_key(pair[0]), get_representation_key(pair[1])


def get_total_order_key(value: object) -> tuple[Any, ...]:
    """Like `get_rank_key`, but also orders equal values, such as 1 and 1.0, by representation."""
    return get_rank_key(value), _get_nested_representation_key(value)


def _get_nested_representation_key(value: object) -> tuple[Any, ...]:
    if type(value) is dict:
        field_values = [value[name] for name in sort_values(value)]
        return "dict", tuple(map(_get_nested_representation_key, field_values))
    if type(value) is list or type(value) is tuple:
        return type(value).__name__, tuple(map(_get_nested_representation_key, value))
    if is_record(value):
        return "row", repr(value)
    return "", get_representation_key(normalize_value(value))


def is_record(value: object) -> bool:
    """Return whether `value` is a dataclass, a named tuple or a `beam.Row`."""
    return dataclasses.is_dataclass(value) or hasattr(value, "_fields")
