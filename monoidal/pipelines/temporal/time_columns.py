"""Parses the event times of a table into integer columns, which travel with its rows."""

import enum
import re
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from monoidal._internal.errors import UnsuitableValueError
from monoidal._internal.jit import Array
from monoidal.monoids.inputs.event_times import parse_times
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.inputs.selectors import (
    Field,
    IdentitySelector,
    Selector,
    create_selector,
)
from monoidal.monoids.inputs.time_selector import MicrosecondSelector
from monoidal.values.beam_values import convert_beam_time, is_beam_instant_type
from monoidal.values.columns.buffers import to_readonly_array
from monoidal.values.columns.conversion import has_nanosecond_unit, to_values
from monoidal.values.columns.observed_schema import add_null_columns
from monoidal.values.columns.time_zones import TimeZone
from monoidal.values.protobuf_messages import convert_message

#: Microseconds since 1970. Nanoseconds would cover only the years 1677 to 2262.
MICROSECONDS = "__monoidal_microseconds"
#: The nanoseconds past the microsecond. It is absent or null where they are all zero.
NANOSECONDS = "__monoidal_nanoseconds"
#: Both are far from any valid time, and adding or subtracting a length cannot overflow an int64.
NULL_TIME = 1 << 62
MIN_TIME = -NULL_TIME

_NANOSECOND_DIGITS = re.compile(r"[.,][0-9]{6}([0-9]{1,3})")


class TimeType(enum.IntEnum):
    """The type of the times of a batch."""

    NULL = 0
    DATE = 1
    NAIVE = 2
    INSTANT = 3


@dataclass(frozen=True)
class TimeParser:
    """Reads the times that `selector` selects. Dates and naive timestamps are local to `zone`."""

    selector: Selector
    zone: TimeZone | None
    converter: MicrosecondSelector

    @classmethod
    def create(cls, time: Field, tz: str | None = None, epoch: str | None = None) -> TimeParser:
        zone = None if tz is None else TimeZone(tz)
        return cls(create_selector(time), zone, MicrosecondSelector(IdentitySelector(), epoch))

    def add_time_columns(self, frame: pl.DataFrame) -> tuple[pl.DataFrame, TimeType]:
        """Append `MICROSECONDS`, which is `NULL_TIME` for a null, and `NANOSECONDS` if needed.

        >>> frame = pl.DataFrame({"t": [1_500]})
        >>> TimeParser.create("t", epoch="ns").add_time_columns(frame)[0].rows()
        [(1500, 1, 500)]
        """
        # A batch of rows lacks the fields that none of them has.
        complete_frame = add_null_columns(frame, self.selector.columns or frozenset())
        source = Items(complete_frame).select(self.selector).column
        columns = frame.to_dict()
        if source.null_count() == len(source):
            columns[MICROSECONDS] = pl.Series(np.full(frame.height, NULL_TIME, np.int64))
            return pl.DataFrame(columns), TimeType.NULL
        converter = self.converter
        if source.dtype in (pl.Date, pl.Datetime):  # The other table may still have numbers.
            converter = replace(converter, epoch=None)
        times = source if converter.epoch else parse_times(source)
        time_type = TimeType.INSTANT if converter.epoch else _get_time_type(times.dtype)
        microseconds = Items(times).select(converter).column.cast(pl.Int64)
        if self.zone is not None and time_type != TimeType.INSTANT:
            instants = self.zone.to_instants(to_readonly_array(microseconds.fill_null(0)))
            microseconds = pl.Series(instants).set(microseconds.is_null(), None)
        columns[MICROSECONDS] = microseconds.fill_null(NULL_TIME)
        nanoseconds = _extract_nanoseconds(source, converter.epoch)
        if nanoseconds is not None and nanoseconds.max():
            columns[NANOSECONDS] = nanoseconds.cast(pl.Int16)
        return pl.DataFrame(columns), time_type


def get_microseconds(frame: pl.DataFrame) -> Array:
    return to_readonly_array(frame[MICROSECONDS])


def get_nanoseconds(frame: pl.DataFrame) -> Array:
    column = frame.get_column(NANOSECONDS, default=None)
    if column is None:
        column = pl.Series(np.zeros(frame.height, np.int16))
    return to_readonly_array(column.cast(pl.Int16).fill_null(0))


def drop_time_columns(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.drop(MICROSECONDS, NANOSECONDS, strict=False)


def validate_time_types(types_by_table: Sequence[Set[TimeType]], zone: TimeZone | None) -> None:
    """Raise if instants would be compared with local times of an unknown zone."""
    for types in types_by_table:
        if TimeType.INSTANT in types and not types.isdisjoint([TimeType.DATE, TimeType.NAIVE]):
            raise UnsuitableValueError("the time column mixes times with and without a time zone")
    if zone is None and {TimeType.NAIVE, TimeType.INSTANT} <= set().union(*types_by_table):
        raise UnsuitableValueError(
            "the times have a time zone in one table and none in the other;"
            " name the zone of the latter with `tz`"
        )


def _get_time_type(dtype: pl.DataType) -> TimeType:
    if isinstance(dtype, pl.Datetime):
        return TimeType.INSTANT if dtype.time_zone else TimeType.NAIVE
    return TimeType.DATE


def _extract_nanoseconds(source: pl.Series, epoch: str | None) -> pl.Series | None:
    """Return the nanoseconds that a conversion to microseconds drops, or None if there are none."""
    if epoch not in (None, "ns"):
        return None
    if source.dtype.is_integer() or has_nanosecond_unit(source.dtype):
        return source.to_frame().select(pl.first().to_physical() % 1000).to_series()
    if source.dtype in (pl.Object, pl.String, pl.Categorical, pl.Enum):
        return pl.Series(list(map(_get_value_nanoseconds, to_values(source))))
    return None


def _get_value_nanoseconds(value: Any) -> int:
    if isinstance(value, int):
        return value % 1000
    if isinstance(value, str) and (match := _NANOSECOND_DIGITS.search(value)):
        return int(match[1].ljust(3, "0"))
    if is_beam_instant_type(type(value)):
        return int(value.nanos % 1000)
    value = convert_message(convert_beam_time(value))
    return getattr(value, "nanosecond", 0)  # Of a pandas `Timestamp`.
