"""Conversion of Arrow, NumPy and pandas containers to Polars."""

import sys
from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from monoidal._internal.errors import MonoidalError, make_unknown_name_error
from monoidal._internal.jit import Array
from monoidal.values.columns.arrow_conversion import column_from_arrow
from monoidal.values.columns.conversion import to_column
from monoidal.values.fields import get_root_name


def to_polars(data: object, columns: Collection[str] | None) -> pl.Series | pl.DataFrame | None:
    """Convert an array, or `columns` of a table. Return None for any other type."""
    if isinstance(data, pl.LazyFrame):
        return select_lazy_columns(data, columns).collect()
    if isinstance(data, pl.DataFrame):
        return data[_select_names(data.columns, columns)] if data.width else data
    if isinstance(data, pl.Series):
        return data.alias("")
    if isinstance(data, pa.Table | pa.RecordBatch):
        names = _select_names(data.column_names, columns)
        return pl.DataFrame({name: column_from_arrow(data[name]) for name in names})
    if isinstance(data, pa.Array | pa.ChunkedArray):
        return column_from_arrow(data)
    if isinstance(data, np.ndarray) and data.dtype.names and data.ndim == 1:
        names = _select_names(list(data.dtype.names), columns)
        return pl.DataFrame({name: _convert_numpy_field(data[name]) for name in names})
    if type(data) is np.ndarray and data.ndim == 1 and data.dtype.kind in "biuf":
        return pl.Series(data if data.dtype.isnative else data.astype(data.dtype.newbyteorder()))
    if isinstance(data, np.ma.MaskedArray):
        return to_column(data.tolist())
    if pandas := sys.modules.get("pandas"):
        if isinstance(data, pandas.DataFrame):
            frame = data.rename(columns=str)
            names = _select_names(list(frame), columns)
            return pl.DataFrame({name: _convert_pandas_series(frame[name]) for name in names})
        if isinstance(data, pandas.Series | pandas.Index):
            return _convert_pandas_series(pandas.Series(data))
    return None


def select_lazy_columns(frame: pl.LazyFrame, columns: Collection[str] | None) -> pl.LazyFrame:
    all_names = frame.collect_schema().names()
    indices = list(map(all_names.index, _select_names(all_names, columns)))
    return frame.select(pl.nth(indices))


def _select_names(names: list[str], required_names: Collection[str] | None) -> list[str]:
    if required_names is not None:
        required_names = {get_root_name(name, names) for name in required_names}
    if unknown_names := set(required_names or ()) - set(names):
        raise make_unknown_name_error("column", min(unknown_names), names)
    selected = [name for name in names if required_names is None or name in required_names]
    if not selected:
        selected = names[:1]  # One column preserves the row count.
    for name, count in Counter(names).items():
        if count > 1 and name in selected:
            raise MonoidalError(f"{count} columns are named {name!r}")
    return selected


def _convert_numpy_field(array: Array) -> pl.Series:
    column = to_polars(array, None)
    return column if isinstance(column, pl.Series) else to_column(list(array))


def _convert_pandas_series(series: Any) -> pl.Series:
    if series.dtype == np.float64:  # PyArrow takes five times as long to find the NaNs.
        return pl.Series(series.to_numpy(), nan_to_null=True)
    dtype = series.cat.categories.dtype if series.dtype == "category" else series.dtype
    # Arrow would convert a period to its ordinal, and an interval to a struct.
    if dtype.name.lower().startswith(("object", "period", "interval", "sparse")):
        return to_column(series.astype(object).where(series.notna(), None).tolist())
    return column_from_arrow(pa.array(series, from_pandas=True))
