"""Converting a frame of results to the kind of table that the user gave, with its key types."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, cast

import polars as pl
import pyarrow as pa

from monoidal._internal.errors import UnsuitableValueError
from monoidal.monoids.inputs.polars_conversion import to_polars
from monoidal.monoids.inputs.tables import is_pandas_frame
from monoidal.storage.errors import get_first_line
from monoidal.values.columns.conversion import MAX_DECIMAL_PRECISION, to_values, upcast_column


def convert_results(results: pl.DataFrame, template: Any, key_fields: Mapping[str, str]) -> Any:
    """Return `results` as a table like `template`.

    `key_fields` maps the name of a key to the column of `template` whose type it gets.
    """
    dtypes = cast("pl.DataFrame", to_polars(template, key_fields.values())).schema
    columns = results.to_dict()
    for name, field in key_fields.items():
        columns[name] = _restore_dtype(columns[name].alias(""), dtypes[field])
    if is_pandas_frame(template):
        return _to_pandas(columns, template, key_fields)
    if isinstance(template, pl.DataFrame | pl.LazyFrame):
        frame = pl.DataFrame({name: _remove_extension(column) for name, column in columns.items()})
        return frame.lazy() if isinstance(template, pl.LazyFrame) else frame
    arrays = {name: _to_arrow(name, column) for name, column in columns.items()}
    for name, field in key_fields.items():
        with suppress(pa.ArrowException):  # 32-bit offsets may overflow.
            arrays[name] = _restore_arrow_type(arrays[name], template.schema.field(field).type)
    return pa.record_batch(arrays) if isinstance(template, pa.RecordBatch) else pa.table(arrays)


def _restore_dtype(keys: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Undo the normalization of a key column, unless that would change a value."""
    if keys.dtype == pl.Object and isinstance(dtype, pl.List | pl.Array):  # The keys are tuples.
        with suppress(TypeError, pl.exceptions.PolarsError):
            return pl.Series(keys.to_list(), dtype=dtype)
    if keys.dtype == dtype or keys.dtype == pl.Object or dtype in (pl.Object, pl.Null):
        return keys
    normalized_dtype = upcast_column(pl.Series(dtype=dtype)).dtype
    if keys.dtype != pl.Null and normalized_dtype.base_type() != keys.dtype.base_type():
        return keys
    restored = keys.cast(dtype, strict=False)
    is_lossless = keys.dtype == pl.Null or restored.cast(keys.dtype, strict=False).equals(keys)
    return restored if is_lossless else keys


def _remove_extension(column: pl.Series) -> pl.Series:
    """Return sets and tuples as the lists or structs that store them."""
    return column.ext.storage() if isinstance(column.dtype, pl.BaseExtension) else column


def _to_arrow(name: str, column: pl.Series) -> pa.Array:
    column = _remove_extension(column)
    try:
        if column.dtype == pl.Object:
            return pa.array(to_values(column))
        if column.dtype in (pl.Int128, pl.UInt128):
            column = column.cast(pl.Decimal(MAX_DECIMAL_PRECISION, 0))
        return column.rechunk().to_arrow()
    except (pa.ArrowException, pl.exceptions.PolarsError, OverflowError, TypeError) as error:
        raise UnsuitableValueError(
            f"no Arrow type holds the values of {name!r} ({get_first_line(error)}); convert them"
            " with map_output, or pass a Polars or pandas frame"
        ) from None


def _restore_arrow_type(keys: pa.Array, arrow_type: pa.DataType) -> pa.Array:
    """Undo the conversion of strings and bytes to the one layout that Polars exports."""
    has_offsets = keys.type in (pa.large_string(), pa.large_binary())
    is_same_family = str(keys.type).removeprefix("large_") == str(arrow_type).removesuffix("_view")
    return keys.cast(arrow_type) if has_offsets and is_same_family else keys


def _to_pandas(
    columns: Mapping[str, pl.Series], template: Any, key_fields: Mapping[str, str]
) -> Any:
    pandas = sys.modules["pandas"]
    converted = {name: _to_pandas_series(column, pandas) for name, column in columns.items()}
    for name, field in key_fields.items():
        dtype = template[field].dtype
        if isinstance(dtype, pandas.api.extensions.ExtensionDtype):
            converted[name] = _restore_pandas_dtype(converted[name], dtype, pandas)
    return pandas.DataFrame(converted, copy=False)


def _to_pandas_series(column: pl.Series, pandas: Any) -> Any:
    dtype = column.dtype
    if dtype in (pl.Object, pl.Null, pl.Int128, pl.UInt128) or dtype.is_nested():
        return pandas.Series(to_values(column), dtype=object)
    array = column.to_arrow()
    if column.null_count() and (dtype.is_integer() or dtype == pl.Boolean):
        # NumPy's types have no null, and floats would round large integers.
        masked_dtype = pandas.api.types.pandas_dtype(
            "boolean" if dtype == pl.Boolean else str(dtype)
        )
        return array.to_pandas(types_mapper={array.type: masked_dtype}.get)
    return array.to_pandas()


def _restore_pandas_dtype(keys: Any, dtype: Any, pandas: Any) -> Any:
    """A later chunk may have other categories, or another type."""
    if isinstance(dtype, pandas.CategoricalDtype):
        is_category = keys.isin(dtype.categories) | keys.isna()
        return keys.astype(object).astype(dtype) if is_category.all() else keys
    with suppress(TypeError, ValueError):
        restored = keys.astype(dtype)
        if restored.astype(keys.dtype).equals(keys):
            return restored
    return keys
