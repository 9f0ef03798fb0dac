"""Lossless conversion between Python values and columns, and lossless concatenation.

Values that fit no single column type, such as 1 and 2.5, are kept unchanged in an Object column.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import chain, islice, repeat
from types import NoneType
from typing import Any

import polars as pl

from monoidal._internal.errors import UnsuitableValueError
from monoidal.values.columns.collection_types import (
    DType,
    MixedTupleType,
    SetType,
    TupleListType,
    TupleType,
    contains_collections,
    iter_nested_types,
)
from monoidal.values.columns.date_ranges import validate_python_dates
from monoidal.values.equality import normalize_value, to_builtin
from monoidal.values.fields import get_field, get_field_names, get_field_values
from monoidal.values.keys import freeze_key

MAX_DECIMAL_PRECISION = 38
_CONVERSION_ERRORS = (OverflowError, TypeError, ValueError, pl.exceptions.PolarsError)
#: The column types to try for each Python type, in order.
_CANDIDATE_DTYPES: dict[type, list[DType]] = {
    str: [pl.String],
    float: [pl.Float64],
    int: [pl.Int64, pl.Int128],
    bool: [pl.Boolean],
    bytes: [pl.Binary],
    date: [pl.Date],
}
_COLLECTION_CLASSES: dict[type, type] = {SetType: set, TupleType: tuple}


def to_object_column(values: Sequence[object], name: str = "") -> pl.Series:
    if isinstance(next((value for value in values if value is not None), None), Enum):
        # Polars replaces enums with their values if the first value is one.
        return pl.Series(name, [object(), *values], dtype=pl.Object).slice(1)
    return pl.Series(name, values, dtype=pl.Object)


def to_column(values: Sequence[object], name: str = "") -> pl.Series:
    """Return a column of the native type that fits all `values`, or else an Object column.

    >>> to_column([1, None]).dtype, to_column([2**53 + 1, 0.5]).dtype
    (Int64, Object)
    """
    if values and type(values[0]) is str:
        # Polars accepts only strings for this type, which saves a pass over the values.
        with suppress(*_CONVERSION_ERRORS):
            return pl.Series(name, values, dtype=pl.String)
    value_types = set(map(type, values)) - {NoneType}
    if any(value_type.__module__.startswith(("numpy", "pandas")) for value_type in value_types):
        values = list(map(to_builtin, values))
        value_types = set(map(type, values)) - {NoneType}
    if not value_types:
        return pl.Series(name, dtype=pl.Null).extend_constant(None, len(values))
    if len(value_types) == 1:
        value_type = value_types.pop()
        for dtype in _CANDIDATE_DTYPES.get(value_type) or _infer_dtypes(value_type, values):
            with suppress(*_CONVERSION_ERRORS):
                return pl.Series(name, values, dtype=dtype)
    return to_object_column(values, name)


def to_key_column(values: Sequence[object], name: str = "") -> pl.Series:
    """Like `to_column`, but keep a `StrEnum` that follows text, at the cost of one more pass."""
    starts_with_text = bool(values) and type(values[0]) is str
    if starts_with_text and any(issubclass(cls, Enum) for cls in set(map(type, values))):
        return to_object_column(values, name)
    return to_column(values, name)


def _infer_dtypes(value_type: type, values: Sequence[Any]) -> list[DType]:
    """Return the candidates for a type whose scale, time zone or range depends on the `values`."""
    non_null = (value for value in values if value is not None)
    if value_type is Decimal:
        shapes = {(len(digits), power) for _, digits, power in map(Decimal.as_tuple, non_null)}
        precision, exponent = max(shapes, key=lambda shape: shape[0])
        has_one_scale = isinstance(exponent, int) and all(other == exponent for _, other in shapes)
        if has_one_scale and precision <= MAX_DECIMAL_PRECISION:
            scale = -int(exponent)
            if 0 <= scale <= MAX_DECIMAL_PRECISION:
                return [pl.Decimal(MAX_DECIMAL_PRECISION, scale)]
    elif value_type is datetime or value_type is time:
        zones = {value.tzinfo for value in non_null}
        if zones == {None}:
            return [pl.Datetime("us") if value_type is datetime else pl.Time]
        if value_type is datetime and all(zone is UTC or str(zone) == "UTC" for zone in zones):
            return [pl.Datetime("us", "UTC")]
    elif value_type is timedelta and max(map(abs, non_null)) < timedelta(microseconds=2**63):
        return [pl.Duration("us")]
    return []


def to_values(column: pl.Series) -> list[Any]:
    """Return the Python values of `column`. Sub-microsecond times become pandas' types."""
    column = column.alias("")
    dtype = column.dtype
    validate_python_dates(column)
    if has_nanosecond_unit(dtype) and (column.to_physical() % 1000).sum():
        if dtype == pl.Time:
            raise UnsuitableValueError(
                "Python has no time of day finer than a microsecond; cast it to a duration"
            )
        return list(map(to_builtin, column.to_arrow().to_pylist()))
    if not dtype.is_nested() or not any(map(_needs_custom_conversion, iter_nested_types(dtype))):
        return column.to_list()
    if isinstance(dtype, pl.Struct):
        rows = zip(to_rows(column.struct.unnest()), column.is_null(), strict=True)
        return [None if is_null else row for row, is_null in rows]
    if isinstance(dtype, MixedTupleType):
        tuples = zip(dtype.get_elements(column).rows(), column.is_null().to_list(), strict=True)
        return [None if is_null else row for row, is_null in tuples]
    if isinstance(dtype, pl.Array):
        return to_values(column.arr.to_list())
    if isinstance(dtype, pl.Map):
        return [_entries_to_dict(entries) for entries in to_values(column.map.entries())]
    return _to_collections(column)


def _to_collections(column: pl.Series) -> list[Any]:
    """Convert a column of a list, set, tuple or tuple list type."""
    lists = column if isinstance(column.dtype, pl.List) else column.ext.storage()
    flattened = lists.explode(empty_as_null=False, keep_nulls=False)
    elements: Iterator[object]
    if isinstance(column.dtype, TupleListType):
        elements = zip(*map(to_values, flattened.struct.unnest()), strict=True)
    else:
        elements = iter(to_values(flattened))
    collect = _COLLECTION_CLASSES.get(type(column.dtype), list)
    return [
        None if length is None else collect(islice(elements, length)) for length in lists.list.len()
    ]


def _entries_to_dict(entries: list[dict[str, object]] | None) -> dict[object, object] | None:
    if entries is None:
        return None
    return {_to_hashable(entry["key"]): entry["value"] for entry in entries}


def _to_hashable(key: object) -> object:
    """Convert a list to a tuple of its elements, and a struct to a tuple of its fields."""
    if isinstance(key, dict):
        key = list(key.values())
    return tuple(map(_to_hashable, key)) if isinstance(key, list) else key


def to_keys(column: pl.Series) -> list[Any]:
    """Like `to_values`, but return sets as lists, which are valid keys."""
    if isinstance(column.dtype, pl.Map | MixedTupleType) or not contains_collections(column.dtype):
        return to_values(column)
    validate_python_dates(column)
    return column.to_list()


def _needs_custom_conversion(dtype: DType) -> bool:
    if isinstance(dtype, pl.Map):
        return bool(dtype.key.is_nested())
    return isinstance(
        dtype, SetType | TupleType | MixedTupleType | TupleListType
    ) or has_nanosecond_unit(dtype)


def has_nanosecond_unit(dtype: DType) -> bool:
    return dtype == pl.Time or getattr(dtype, "time_unit", None) == "ns"


def rows_to_frame(rows: Sequence[object]) -> pl.DataFrame:
    """Return a frame with a column for every field that any of `rows` has."""
    names = dict.fromkeys(chain.from_iterable(map(get_field_names, rows)))
    if not names:
        return pl.DataFrame(height=len(rows))
    if len(set(map(type, rows))) > 1 or not isinstance(rows[0], Mapping):
        rows = [{name: get_field(row, name) for name in get_field_names(row)} for row in rows]
    return pl.DataFrame({name: to_key_column(get_field_values(rows, name), name) for name in names})


def to_rows(frame: pl.DataFrame) -> list[dict[str, Any]]:
    # Filling copies of one dict by column takes half as long as `dict(zip(...))` per row.
    rows = list(map(dict.copy, repeat(dict.fromkeys(frame.columns), frame.height)))
    for name, column in zip(frame.columns, frame.iter_columns(), strict=True):
        for row, value in zip(rows, to_values(column), strict=True):
            row[name] = value
    return rows


def upcast_column(column: pl.Series) -> pl.Series:
    """Cast `column` losslessly to the canonical type of its family, such as Int8 to Int64."""
    dtype = column.dtype
    if dtype in (pl.Int8, pl.Int16, pl.Int32, pl.UInt8, pl.UInt16, pl.UInt32):
        return column.cast(pl.Int64)
    if dtype in (pl.UInt64, pl.Int128, pl.UInt128):
        for signed_dtype in (pl.Int64, pl.Int128):
            signed_column = column.cast(signed_dtype, strict=False)
            if signed_column.null_count() == column.null_count():
                return signed_column
    elif dtype.is_float():
        return column.cast(pl.Float64)
    elif isinstance(dtype, pl.Categorical | pl.Enum):
        return column.cast(pl.String)
    elif isinstance(dtype, pl.Decimal):
        return column.cast(pl.Decimal(MAX_DECIMAL_PRECISION, dtype.scale))
    elif isinstance(dtype, pl.Datetime | pl.Duration) and dtype.time_unit == "ms":
        return column.alias("").dt.cast_time_unit("us").alias(column.name)
    return column


def normalize_column(column: pl.Series) -> pl.Series:
    """Apply `normalize_value` to every value of `column`."""
    if column.dtype == pl.Object or column.dtype.is_nested():
        return to_column(list(map(normalize_value, to_keys(column))), column.name)
    values = upcast_column(column.alias(""))  # Polars would read a name such as `^a$` as a pattern.
    if values.dtype == pl.Float64:
        normalized = pl.when(pl.first() == 0).then(0.0).otherwise(pl.first().fill_nan(float("nan")))
        values = values.to_frame().select(normalized).to_series()
    elif getattr(values.dtype, "time_zone", None):
        values = values.dt.convert_time_zone("UTC")
    return values.alias(column.name)


def freeze_key_column(column: pl.Series) -> pl.Series:
    """Apply `freeze_key` to every value of `column`."""
    if column.dtype == pl.Object or column.dtype.is_nested():
        return to_column(list(map(freeze_key, to_keys(column))), column.name)
    return normalize_column(column)


def to_sortable_keys(column: pl.Series) -> pl.Series:
    """Return a column in which equal keys tie in a sort, even dicts in different orders."""
    is_scalar = column.dtype != pl.Object and not column.dtype.is_nested()
    return column if is_scalar else freeze_key_column(column)


def concat_columns(columns: Sequence[pl.Series]) -> pl.Series:
    """Concatenate `columns` in a type that preserves the representation of every value."""
    if len(columns) == 1:
        return columns[0]
    cast_columns = cast_to_common_type(columns)
    if cast_columns is not None:
        return pl.concat(cast_columns, rechunk=True)
    values = [value for column in columns for value in to_values(column)]
    return to_object_column(values, columns[0].name)


def cast_to_common_type(columns: Sequence[pl.Series]) -> Sequence[pl.Series] | None:
    """Cast `columns` losslessly to one type. Return None if there is no such type."""
    if len({column.dtype for column in columns}) == 1:
        return columns
    columns = [upcast_column(column) for column in columns]
    dtypes = {column.dtype for column in columns if column.null_count() < len(column)}
    if dtypes == {pl.Int64(), pl.Int128()}:
        dtypes = {pl.Int128()}
    if not dtypes:  # All values are null. The choice must not depend on the order of the columns.
        all_dtypes = (column.dtype for column in columns)
        dtypes = {max(all_dtypes, key=lambda dtype: (dtype != pl.Null, str(dtype)))}
    common_dtype = dtypes.pop()
    if dtypes or common_dtype == pl.Object:
        return None
    return [
        column.cast(common_dtype)
        if column.null_count() < len(column)
        else pl.Series(column.name, dtype=common_dtype).clear(len(column))
        for column in columns
    ]


def concat_frames(frames: Iterable[pl.DataFrame], contiguous: bool = True) -> pl.DataFrame:
    """Concatenate `frames` by column name. A column that a frame lacks is null in its rows."""
    frames = list(frames)
    if len(frames) == 1:
        return frames[0]
    if frames and frames[0].width and all(frame.schema == frames[0].schema for frame in frames):
        return pl.concat(frames, rechunk=contiguous)
    names = dict.fromkeys(name for frame in frames for name in frame.columns)
    if not names:
        return pl.DataFrame(height=sum(frame.height for frame in frames))
    return pl.DataFrame(
        {
            name: concat_columns([_get_column_or_nulls(frame, name) for frame in frames])
            for name in names
        }
    )


def _get_column_or_nulls(frame: pl.DataFrame, name: str) -> pl.Series:
    column = frame.get_column(name, default=None)
    return pl.Series(name, dtype=pl.Null).clear(frame.height) if column is None else column
