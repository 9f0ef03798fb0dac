"""Selects an item's event time as microseconds since 1970. A time without a zone is in UTC."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
import polars as pl

from monoidal._internal.errors import UnsuitableValueError, make_unknown_name_error
from monoidal.monoids.inputs.event_times import (
    EPOCH_UNITS_PER_SECOND,
    make_not_epoch_error,
    make_not_time_error,
    parse_time,
    parse_times,
    to_microseconds,
)
from monoidal.monoids.inputs.selectors import DerivedSelector, propagate_nulls
from monoidal.values.columns.buffers import to_readonly_array
from monoidal.values.columns.conversion import upcast_column
from monoidal.values.columns.time_zones import MICROSECONDS_PER_SECOND
from monoidal.values.equality import to_builtin

_MICROSECOND = timedelta(microseconds=1)
_NAIVE_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def parse_microseconds(value: object) -> int:
    """Convert a date, a timestamp or ISO 8601 text."""
    value = to_builtin(value)
    if isinstance(value, int | float | Decimal | Fraction):
        # Not in backticks: the command line's flag of that name does not apply to an aggregator.
        raise make_not_time_error(value, "the aggregator's argument epoch, as in epoch='s'")
    time: Any = value if type(value) is datetime else parse_time(value)
    return int((time - (_UTC_EPOCH if time.tzinfo else _NAIVE_EPOCH)) // _MICROSECOND)


def format_instant(microseconds: int) -> str:
    return (_UTC_EPOCH + microseconds * _MICROSECOND).isoformat()


_MIN_TIME, _MAX_TIME = map(parse_microseconds, (datetime.min, datetime.max))


@dataclass(frozen=True)
class MicrosecondSelector(DerivedSelector):
    """A time after `max_time` becomes null, and so does an epoch time that is NaN."""

    #: The unit of the times, if they are numbers since 1970.
    epoch: str | None = None
    max_time: int | None = None

    def __post_init__(self) -> None:
        if self.epoch is not None and self.epoch not in EPOCH_UNITS_PER_SECOND:
            raise make_unknown_name_error("epoch unit", self.epoch, EPOCH_UNITS_PER_SECOND)

    def derive_value(self, value: Any) -> int | None:
        time = _convert_epoch_time(value, self.epoch) if self.epoch else parse_microseconds(value)
        if math.isnan(time):
            return None
        _validate_range(time, time)
        return round(time) if self.max_time is None or round(time) <= self.max_time else None

    def derive_column(self, column: pl.Series) -> pl.Series | None:
        if column.null_count() == len(column):
            return None
        if self.epoch is None and column.dtype.is_numeric():
            return None  # The scalar path raises the error.
        if self.epoch is None:
            times = propagate_nulls(column, to_microseconds(parse_times(column)))
        elif (epoch_times := _convert_epoch_column(upcast_column(column), self.epoch)) is not None:
            times = epoch_times
        else:
            return None
        _validate_range(times.min() or 0, times.max() or 0)
        times = times.cast(pl.Int64)
        if self.max_time is None:
            return times
        return pl.select(pl.when(times <= self.max_time).then(times)).to_series()


def _convert_epoch_time(value: object, unit: str) -> float:
    """Return microseconds. A float is still to be rounded, since it rarely is a whole number."""
    number = to_builtin(value)
    if isinstance(number, bool) or not isinstance(number, int | float | Decimal | Fraction):
        raise make_not_epoch_error(unit)
    if isinstance(number, float) or not math.isfinite(number):
        return float(number) * (MICROSECONDS_PER_SECOND / EPOCH_UNITS_PER_SECOND[unit])
    numerator, denominator = number.as_integer_ratio()
    return numerator * MICROSECONDS_PER_SECOND // (denominator * EPOCH_UNITS_PER_SECOND[unit])


def _convert_epoch_column(numbers: pl.Series, unit: str) -> pl.Series | None:
    units_per_second = EPOCH_UNITS_PER_SECOND[unit]
    if numbers.dtype == pl.Float64:
        scaled = numbers.fill_null(math.nan) * (MICROSECONDS_PER_SECOND / units_per_second)
        return pl.Series(np.rint(to_readonly_array(scaled)), nan_to_null=True)
    if numbers.dtype != pl.Int64:
        return None
    if units_per_second > MICROSECONDS_PER_SECOND:
        return numbers // (units_per_second // MICROSECONDS_PER_SECOND)
    scale = MICROSECONDS_PER_SECOND // units_per_second
    return numbers.clip(-(2**62) // scale, 2**62 // scale) * scale  # Clipping prevents overflow.


def _validate_range(min_time: Any, max_time: Any) -> None:
    if min_time < _MIN_TIME or max_time > _MAX_TIME:
        raise UnsuitableValueError("a time lies outside the years 1 to 9999")
