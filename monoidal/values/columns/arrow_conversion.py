"""Conversion of Arrow arrays to columns, including types that Polars panics on or misreads."""

from datetime import timedelta
from functools import cache
from types import SimpleNamespace

import numpy as np
import polars as pl
import pyarrow as pa

from monoidal._internal.errors import UnsuitableValueError
from monoidal.values.columns.arrow_trees import ArrowArray, ArrowType, iter_leaf_types, map_leaves
from monoidal.values.columns.conversion import MAX_DECIMAL_PRECISION, to_column
from monoidal.values.columns.date_ranges import UNITS_PER_DAY
from monoidal.values.columns.string_views import to_string_views

_UUID_HYPHEN_OFFSETS = [8, 12, 16, 20]


def column_from_arrow(array: ArrowArray) -> pl.Series:
    """Convert an array or chunked array to an unnamed column with the same values.

    UUIDs and JSON become text, and instants in a zone that Polars lacks are converted to UTC.

    >>> column_from_arrow(pa.array([bytes(range(16))], pa.uuid())).item()
    '00010203-0405-0607-0809-0a0b0c0d0e0f'
    """
    chunks = array.chunks if isinstance(array, pa.ChunkedArray) else [array]
    chunks = [map_leaves(chunk, _convert_leaf) for chunk in chunks or [pa.nulls(0, array.type)]]
    if not any(needs_objects(chunk.type) for chunk in chunks):
        # Passing the array itself would make Polars import pyarrow.compute, which takes 50 ms.
        chunked = pa.chunked_array(to_string_views(chunks))
        stream = SimpleNamespace(__arrow_c_stream__=chunked.__arrow_c_stream__)
        return pl.Series(stream).alias("")
    values = (value for chunk in chunks for value in chunk.to_pylist(maps_as_pydicts="lossy"))
    return to_column(list(map(_convert_intervals, values)))


def frame_from_arrow(table: pa.Table | pa.RecordBatch) -> pl.DataFrame:
    """Apply `column_from_arrow` to each column of a table or record batch."""
    columns = map(column_from_arrow, table.columns)
    named_columns = dict(zip(table.column_names, columns, strict=True))
    return pl.DataFrame(named_columns or None, height=table.num_rows)


def needs_objects(arrow_type: ArrowType) -> bool:
    """Return whether the type has values that no Polars type can represent."""
    return any(
        _is_wide_decimal(leaf) or pa.types.is_interval(leaf) or pa.types.is_union(leaf)
        for leaf in iter_leaf_types(arrow_type)
    )


@cache
def is_known_zone(zone: str) -> bool:
    """Return whether Polars supports `zone`: an IANA name, or an offset without minutes."""
    try:
        pl.Series(dtype=pl.Datetime("us")).dt.replace_time_zone(zone)
    except pl.exceptions.PolarsError:
        return False
    return True


def _is_wide_decimal(arrow_type: ArrowType) -> bool:
    return pa.types.is_decimal(arrow_type) and not (
        0 <= arrow_type.scale <= arrow_type.precision <= MAX_DECIMAL_PRECISION
    )


def _convert_leaf(array: ArrowArray) -> ArrowArray:
    leaf_type = array.type
    if isinstance(leaf_type, pa.UuidType):
        return _format_uuids(array.storage)
    if isinstance(leaf_type, pa.Bool8Type):
        return array.storage.cast(pa.bool_())
    if isinstance(leaf_type, pa.BaseExtensionType):
        return _convert_leaf(array.storage)
    if pa.types.is_run_end_encoded(leaf_type):
        import pyarrow.compute as pc

        return map_leaves(pc.run_end_decode(array), _convert_leaf)
    if pa.types.is_dictionary(leaf_type) and "string" not in str(leaf_type.value_type):
        return map_leaves(array.dictionary_decode(), _convert_leaf)
    if pa.types.is_timestamp(leaf_type) and leaf_type.tz and not is_known_zone(leaf_type.tz):
        return array.view(pa.timestamp(leaf_type.unit, "UTC"))
    if pa.types.is_date64(leaf_type):
        return array.cast(pa.date32(), safe=False)
    if pa.types.is_time(leaf_type) and len(array):
        _validate_times(array)
    if pa.types.is_decimal256(leaf_type) and not _is_wide_decimal(leaf_type):
        return array.cast(pa.decimal128(leaf_type.precision, leaf_type.scale))
    return array


def _validate_times(array: ArrowArray) -> None:
    """Polars would replace a time outside of the day with null."""
    counts = pl.Series(array.view(pa.int32() if array.type.bit_width == 32 else pa.int64()))
    if not counts.is_between(0, UNITS_PER_DAY[array.type.unit], closed="left").all():
        raise UnsuitableValueError(
            "a time of day must be from 00:00:00 and before 24:00:00; store it as a duration"
        )


def _format_uuids(array: ArrowArray) -> ArrowArray:
    validity, data = array.buffers()
    length = array.offset + len(array)
    digits = memoryview(data or b"")[: 16 * length].hex().encode()
    rows = np.frombuffer(digits, np.uint8).reshape(length, 32)
    characters = np.insert(rows, _UUID_HYPHEN_OFFSETS, ord("-"), axis=1)
    offsets = 36 * np.arange(length + 1, dtype=np.int64)
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(characters.reshape(-1))]
    return pa.Array.from_buffers(pa.large_string(), len(array), buffers, offset=array.offset)


def _convert_intervals(value: object) -> object:
    if isinstance(value, pa.MonthDayNano):
        return _convert_interval(*value)
    if isinstance(value, list):
        return list(map(_convert_intervals, value))
    if isinstance(value, dict):
        return {_convert_intervals(key): _convert_intervals(item) for key, item in value.items()}
    return value


def _convert_interval(months: int, days: int, nanoseconds: int) -> timedelta | str:
    """Return a duration, or ISO 8601 text if no `timedelta` equals the interval.

    >>> _convert_interval(0, 1, 2 * 10**9), _convert_interval(14, 3, 5 * 10**8)
    (datetime.timedelta(days=1, seconds=2), 'P14M3DT0.5S')
    """
    if not months and not nanoseconds % 1000 and abs(days) < 10**8:
        return timedelta(days=days, microseconds=nanoseconds // 1000)
    seconds, fraction = divmod(abs(nanoseconds), 10**9)
    digits = f"{'-' * (nanoseconds < 0)}{seconds}.{fraction:09}".rstrip("0").rstrip(".")
    return f"P{months}M{days}D" + (f"T{digits}S" if nanoseconds else "")
