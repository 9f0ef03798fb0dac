"""Conversion of an event-time column, of any supported type, to and from microseconds."""

import math
from datetime import datetime
from fractions import Fraction
from types import NoneType
from typing import Any

import polars as pl

from monoidal._internal.errors import UnsuitableValueError, format_argument
from monoidal._internal.jit import Array
from monoidal.values.beam_values import convert_beam_time, is_beam_instant_type
from monoidal.values.columns.buffers import to_readonly_array
from monoidal.values.columns.conversion import normalize_column, to_column, to_values, upcast_column
from monoidal.values.columns.grouping import group_rows
from monoidal.values.columns.time_zones import MICROSECONDS_PER_DAY, MICROSECONDS_PER_SECOND
from monoidal.values.columns.type_families import get_family_names, get_type_families
from monoidal.values.protobuf_messages import convert_message

EPOCH_UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def parse_epoch_times(numbers: pl.Series, unit: str) -> pl.Series:
    """Convert Unix times to instants, floored to seconds: no window starts within a second."""
    if get_family_names(get_type_families(numbers)) not in ([], ["numbers"]):
        raise make_not_epoch_error(unit)
    units_per_second = EPOCH_UNITS_PER_SECOND[unit]
    if numbers.dtype == pl.Object or numbers.dtype.is_decimal():
        quotients = [_floor_divide(number, units_per_second) for number in numbers]
        return parse_epoch_times(pl.Series(quotients, dtype=pl.Float64), "s")
    if not numbers.dtype.is_integer():
        numbers = numbers.cast(pl.Float64).fill_nan(None)
    seconds = upcast_column(numbers) // units_per_second
    # Clipping prevents overflow. A clipped value is still outside the years 1 to 9999.
    seconds = seconds.clip(-(2**40), 2**40).cast(pl.Int64)
    return (seconds * MICROSECONDS_PER_SECOND).cast(pl.Datetime("us", "UTC"))


def _floor_divide(number: Any, divisor: int) -> Any:
    if number is None or not math.isfinite(number):
        return number
    return float(Fraction(number) // divisor)


def parse_times(column: pl.Series) -> pl.Series:
    """Convert ISO 8601 strings and Python objects to timestamps. Keep dates and timestamps."""
    if column.dtype in (pl.Date, pl.Datetime) or column.null_count() == len(column):
        return column
    if column.dtype not in (pl.Object, pl.String, pl.Categorical, pl.Enum):
        raise make_not_time_error(column.drop_nulls()[0])
    if column.dtype == pl.Object and (instants := _convert_beam_instants(column)) is not None:
        return instants
    groups, first_rows = group_rows([column])
    distinct_values = to_values(column.gather(first_rows))
    times = normalize_column(to_column(list(map(parse_time, distinct_values))))
    if times.dtype == pl.Object:
        raise UnsuitableValueError("the time column mixes times with and without a time zone")
    return times.gather(groups.ids)


def _convert_beam_instants(column: pl.Series) -> pl.Series | None:
    """Convert a column of Beam's `Timestamp`s without creating a `datetime` for each."""
    values = column.to_list()
    value_types = set(map(type, values)) - {NoneType}
    if not all(map(is_beam_instant_type, value_types)):
        return None
    micros = pl.Series(
        [None if value is None else value.nanos // 1000 for value in values], dtype=pl.Int64
    )
    for index in (micros.arg_min(), micros.arg_max()):
        convert_beam_time(values[index or 0])  # It raises outside the years 1 to 9999.
    return micros.cast(pl.Datetime("us", "UTC"))


def parse_time(value: Any) -> datetime | None:
    if value is None:
        return None
    value = convert_message(convert_beam_time(value))
    try:
        # The round trip truncates to microseconds, and replaces a time zone with its offset.
        return datetime.fromisoformat(value if isinstance(value, str) else value.isoformat())
    except AttributeError, ValueError:
        raise UnsuitableValueError(
            f"the time column holds {value!r:.60}, which is not a time; is `date_format` needed?"
        ) from None


def to_microseconds(times: pl.Series) -> Array:
    """Return microseconds since 1970. A null is replaced with the minimum of `times`."""
    ticks = to_readonly_array(times.to_physical().fill_null(strategy="min").cast(pl.Int64))
    unit = getattr(times.dtype, "time_unit", "d")
    if unit == "ns":
        return ticks // 1000
    scale = {"us": 1, "ms": 1000, "d": MICROSECONDS_PER_DAY}[unit]
    return ticks if scale == 1 else ticks.clip(-(2**62) // scale, 2**62 // scale) * scale


def from_microseconds(micros: Array, dtype: pl.DataType) -> pl.Series:
    """Return a column of dates, or of timestamps in microseconds."""
    return pl.Series(micros // MICROSECONDS_PER_DAY if dtype == pl.Date else micros).cast(dtype)


def make_not_epoch_error(unit: str) -> UnsuitableValueError:
    return UnsuitableValueError(
        f"with {format_argument('epoch', unit)}, the time column must hold only numbers"
    )


def make_not_time_error(value: object, parameter: str = "`epoch`") -> UnsuitableValueError:
    return UnsuitableValueError(
        f"the time column holds {value!r:.60}, not times;"
        f" for numbers since 1970, name their unit with {parameter}"
    )
