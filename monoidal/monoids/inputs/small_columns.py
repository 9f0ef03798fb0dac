"""Conversion of a small array or table to NumPy arrays and lists, mostly without Polars."""

import sys
from collections.abc import Collection
from operator import is_not_none
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl
import pyarrow as pa

from monoidal._internal.jit import Array
from monoidal.monoids.inputs.polars_conversion import to_polars
from monoidal.values.columns.conversion import to_values

#: The dtypes whose values an int64 or a float64 holds.
_ARRAY_DTYPES = frozenset(map(np.dtype, "?bhiqBHIefd"))


class SmallColumn(NamedTuple):
    """The values of a column, as numbers in an array or as Python values in a list."""

    values: Array | list[Any]
    #: Whether a NaN in the array is a null, as in pandas.
    is_nan_null: bool = False

    def to_values(self) -> list[Any]:
        """Return one Python value per row."""
        if isinstance(self.values, list):
            return self.values
        values: list[Any] = self.values.tolist()
        if self.is_nan_null:
            return [value if value == value else None for value in values]
        return values

    def drop_nulls(self) -> Array | list[Any]:
        values = self.values
        if isinstance(values, list):
            return list(filter(is_not_none, values))
        if self.is_nan_null and np.count_nonzero(is_null := np.isnan(values)):
            return values[~is_null]
        return values


def to_small_column(data: Any, max_array_rows: int, max_list_rows: int) -> SmallColumn | None:
    """Convert a NumPy, pandas, Polars or Arrow column. Return None for a larger one, or a table."""
    if type(data) is np.ndarray:
        is_supported = data.ndim == 1 and data.dtype in _ARRAY_DTYPES
        return SmallColumn(data) if is_supported and len(data) <= max_array_rows else None
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.Series):
        dtype = data.dtype
        if isinstance(dtype, np.dtype) and dtype in _ARRAY_DTYPES:
            array = data.values
            return SmallColumn(array, dtype.kind == "f") if len(array) <= max_array_rows else None
        if len(data) <= max_list_rows and _has_builtin_values(data.array, pandas):
            return SmallColumn(data.array.to_numpy(object, na_value=None).tolist())
    elif not isinstance(data, pl.Series | pa.Array | pa.ChunkedArray):
        return None
    if len(data) > max_list_rows:
        return None
    column = data if isinstance(data, pl.Series) else to_polars(data, None)
    return SmallColumn(to_values(cast("pl.Series", column)))


def to_small_columns(
    data: Any, names: Collection[str], max_array_rows: int, max_list_rows: int
) -> dict[str, SmallColumn] | None:
    """Convert the columns `names` of a pandas or Polars frame, or return None."""
    pandas = sys.modules.get("pandas")
    if not isinstance(data, (pl.DataFrame, pandas.DataFrame) if pandas else pl.DataFrame):
        return None
    columns = {}
    for name in names:
        if name not in data.columns:
            return None
        column = to_small_column(data[name], max_array_rows, max_list_rows)
        if column is None:
            return None
        columns[name] = column
    return columns


def _has_builtin_values(array: object, pandas: Any) -> bool:
    """Match the pandas arrays of strings, and of integers and Booleans with a null mask."""
    arrays = pandas.arrays
    types = arrays.ArrowStringArray, arrays.StringArray, arrays.IntegerArray, arrays.BooleanArray
    return isinstance(array, types)
