"""The statistics of column chunks, as bounds in the types that the reader returns."""

import math
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from monoidal.formats.parquet_schema.stored_columns import StoredColumn
from monoidal.formats.readers.parquet.footers import Footer
from monoidal.values.expressions.range_analysis import ValueRanges

_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())


class ChunkStatistics(NamedTuple):
    #: Values of the physical type, or None if they are absent or unreliable.
    minimum: Any = None
    maximum: Any = None
    may_have_nulls: bool = True
    may_have_values: bool = True


def supports_statistics(column: StoredColumn) -> bool:
    """Return whether the values that are read have the order and the unit of the stored ones."""
    dtype, arrow_type = column.dtype, column.arrow_type
    if column.needs_scan or column.requires_polars or column.has_int96:
        return False
    if pa.types.is_dictionary(arrow_type):
        arrow_type = arrow_type.value_type
    if isinstance(dtype, pl.Datetime):
        return bool(pa.types.is_timestamp(arrow_type) and arrow_type.unit == dtype.time_unit)
    if isinstance(dtype, pl.Decimal):
        return bool(pa.types.is_decimal(arrow_type) and arrow_type.scale == dtype.scale)
    if dtype in (pl.String, pl.Categorical):
        return arrow_type in _TEXT_TYPES
    if dtype.is_integer():
        return bool(pa.types.is_integer(arrow_type))
    return arrow_type in (pa.float32(), pa.float64(), pa.date32(), pa.bool_())


def read_statistics(footer: Footer, group_index: int, column: StoredColumn) -> ChunkStatistics:
    chunk = footer.metadata.row_group(group_index).column(column.leaf_indices[0])
    statistics = chunk.statistics
    if statistics is None:
        return ChunkStatistics()
    null_count = statistics.null_count if statistics.has_null_count else None
    result = ChunkStatistics(None, None, null_count != 0, null_count != chunk.num_values)
    # Before the footer declared the order, writers compared all bytes and integers as signed.
    is_unsigned = column.dtype.is_unsigned_integer() or "BYTE_ARRAY" in chunk.physical_type
    if not statistics.has_min_max or (is_unsigned and not footer.declares_column_orders):
        return result
    minimum, maximum = statistics.min_raw, statistics.max_raw
    if column.dtype.is_unsigned_integer():
        modulus = 2**64 if chunk.physical_type == "INT64" else 2**32
        minimum, maximum = minimum % modulus, maximum % modulus
    return result._replace(minimum=minimum, maximum=maximum)


def build_value_ranges(dtype: pl.DataType, chunks: Sequence[ChunkStatistics]) -> ValueRanges:
    minimums = _build_bounds(dtype, [chunk.minimum for chunk in chunks])
    maximums = _build_bounds(dtype, [chunk.maximum for chunk in chunks])
    is_inverted = (minimums > maximums).fill_null(False)
    return ValueRanges(
        minimums.set(is_inverted, None) if is_inverted.any() else minimums,
        maximums,
        np.array([chunk.may_have_nulls for chunk in chunks], bool),
        np.array([chunk.may_have_values for chunk in chunks], bool),
    )


def _build_bounds(dtype: pl.DataType, stored_values: list[Any]) -> pl.Series:
    """Convert `stored_values` to a column, with null for one that `dtype` cannot order."""
    if dtype.is_temporal():
        return pl.Series(stored_values, dtype=pl.Int64).cast(dtype, strict=False)
    values = [None if value is None else _convert_bound(dtype, value) for value in stored_values]
    return pl.Series(values, dtype=pl.String if dtype == pl.Categorical else dtype, strict=False)


def _convert_bound(dtype: pl.DataType, value: Any) -> object:
    if isinstance(dtype, pl.Decimal):
        unscaled = int.from_bytes(value, signed=True) if isinstance(value, bytes) else value
        return Decimal(f"{unscaled}e-{dtype.scale}")
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:  # It was truncated inside a character.
            return None
    return None if math.isnan(value) else value
