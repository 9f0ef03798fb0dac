"""One type for a column that files with stored types declare differently."""

import contextlib

import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal.values.columns.conversion import to_object_column, to_values

_TIME_UNITS = ("ms", "us", "ns")


def get_common_dtype(first: pl.DataType, second: pl.DataType, name: str, path: str) -> pl.DataType:
    """Return the dtype for a column that two files store differently."""
    if first == second or second == pl.Null:
        return first
    if first == pl.Null:
        return second
    pair = (first, second)
    if pl.Object in pair:
        return pl.Object()
    if isinstance(first, pl.Datetime) and isinstance(second, pl.Datetime):
        zones = {first.time_zone, second.time_zone}
        if len(zones) == 1 or None not in zones:
            unit = max(first.time_unit, second.time_unit, key=_TIME_UNITS.index)
            return pl.Datetime(unit, zones.pop() if len(zones) == 1 else "UTC")
    if all(dtype in (pl.String, pl.Categorical, pl.Enum) for dtype in pair):
        return pl.String()
    if all(dtype.is_numeric() for dtype in pair) or first.base_type() == second.base_type():
        with contextlib.suppress(pl.exceptions.PolarsError):
            empty = (pl.DataFrame(schema={"column": dtype}) for dtype in pair)
            return pl.concat(empty, how="vertical_relaxed").dtypes[0]
    raise MonoidalError(f"{path}: column {name!r} is {second}, but {first} in an earlier file")


def cast_losslessly(column: pl.Series, dtype: pl.DataType, name: str) -> pl.Series:
    if column.dtype == dtype:
        return column
    if dtype == pl.Object:
        return to_object_column(to_values(column))
    cast_column = column.cast(dtype, strict=False)
    if column.dtype != pl.Null and not cast_column.cast(column.dtype, strict=False).equals(column):
        raise MonoidalError(
            f"column {name!r} is {dtype} in another file, "
            f"which cannot hold all of its {column.dtype} values"
        )
    return cast_column
