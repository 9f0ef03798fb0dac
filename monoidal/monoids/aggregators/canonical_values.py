"""The canonical representation of a value that an aggregator keeps, such as an entire row.

Numbers and times are normalized at any depth, and the fields of a dict or struct are sorted by
name. Equal inputs therefore give identical states and results, whatever their source.
"""

import copy
from itertools import pairwise
from typing import Any

import polars as pl

from monoidal._internal.jit import Array
from monoidal.monoids.aggregators.ranking import COMPARABLE_TYPES
from monoidal.values.columns.conversion import normalize_column, to_values
from monoidal.values.equality import NORMALIZED_TYPES, normalize_value, sort_values

#: (value, rank) pairs.
type RankedValues = list[tuple[Any, Any]]


def to_canonical_value(value: Any) -> Any:
    """Return a deep copy of `value` in the canonical representation."""
    value_type = type(value)
    if value_type in NORMALIZED_TYPES:
        return value
    if value_type is dict:
        return {name: to_canonical_value(value[name]) for name in sort_values(value)}
    if value_type is list or value_type is tuple:
        return value_type(map(to_canonical_value, value))
    if value_type in COMPARABLE_TYPES:
        return normalize_value(value)
    return copy.deepcopy(value if isinstance(value, tuple | list) else normalize_value(value))


def to_canonical_column(column: pl.Series) -> pl.Series:
    if not column.dtype.is_nested():
        return normalize_column(column)
    return column.to_frame().select(_canonicalize_nested(pl.first(), column.dtype)).to_series()


def _canonicalize_nested(values: pl.Expr, dtype: Any) -> pl.Expr:
    if isinstance(dtype, pl.Struct) and dtype.fields:
        # Fields are selected by index, because Polars would read a name such as `*` as a pattern.
        indexed = values.struct.rename_fields(list(map(str, range(len(dtype.fields))))).struct
        fields = {
            field.name: _canonicalize_nested(indexed.field(str(index)), field.dtype)
            for index, field in enumerate(dtype.fields)
        }
        sorted_fields = [fields[name].alias(name) for name in sorted(fields)]
        return pl.when(values.is_not_null()).then(pl.struct(sorted_fields))
    if isinstance(dtype, pl.List | pl.Array):
        elements = _canonicalize_nested(pl.element(), dtype.inner)
        return values.cast(pl.List(dtype.inner)).list.eval(elements)
    if dtype.is_float():
        return pl.when(values == 0).then(0.0).otherwise(values.cast(pl.Float64))
    return values.dt.convert_time_zone("UTC") if getattr(dtype, "time_zone", None) else values


def to_ranked_values(offsets: Array, values: pl.Series, ranks: pl.Series) -> list[RankedValues]:
    """Return the canonical (value, rank) pairs between each two consecutive `offsets`."""
    canonical_values = map(to_canonical_value, to_values(values))
    pairs = list(zip(canonical_values, map(normalize_value, to_values(ranks)), strict=True))
    return [pairs[start:end] for start, end in pairwise(offsets.tolist())]
