"""Calendar and time zone arithmetic on int64 arrays of microseconds since 1970.

An instant is in UTC. A local timestamp is the wall-clock time in some zone.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self
from zoneinfo import available_timezones

import numpy as np
import polars as pl

from monoidal._internal.errors import MonoidalError, make_unknown_name_error
from monoidal._internal.jit import Array
from monoidal.values.columns.buffers import to_readonly_array

MICROSECONDS_PER_SECOND = 1_000_000
MICROSECONDS_PER_DAY = 86_400 * MICROSECONDS_PER_SECOND
_FIRST_MONDAY = 4 * MICROSECONDS_PER_DAY
MICROSECONDS_PER_UNIT = {
    "s": MICROSECONDS_PER_SECOND,
    "m": 60 * MICROSECONDS_PER_SECOND,
    "h": 3600 * MICROSECONDS_PER_SECOND,
    "d": MICROSECONDS_PER_DAY,
    "w": 7 * MICROSECONDS_PER_DAY,
}
_MONTHS_PER_UNIT = {"mo": 1, "y": 12}
_DURATION = re.compile(r"([1-9][0-9]{0,5}) ?(mo|[smhdwy])")


@dataclass(frozen=True)
class CalendarDuration:
    """A number of microseconds or of months in local time.

    >>> CalendarDuration.parse("90m").microseconds // MICROSECONDS_PER_SECOND
    5400
    >>> CalendarDuration.parse("1y").months
    12
    """

    microseconds: int = 0
    months: int = 0
    #: Whether the unit is a day or longer, so that the elapsed time depends on the calendar.
    is_calendar_based: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _DURATION.fullmatch(text) if isinstance(text, str) else None
        if match is None:
            raise MonoidalError(
                f"cannot parse the duration {text!r}: write a number and s, m, h, d, w, mo or y,"
                " such as 15m or 1mo"
            )
        count, unit = int(match[1]), match[2]
        duration = cls(
            microseconds=count * MICROSECONDS_PER_UNIT.get(unit, 0),
            months=count * _MONTHS_PER_UNIT.get(unit, 0),
            is_calendar_based=unit not in ("s", "m", "h"),
        )
        if duration.min_microseconds > 36_600 * MICROSECONDS_PER_DAY:
            raise MonoidalError(f"the duration {text!r} is over 100 years")
        return duration

    @property
    def min_microseconds(self) -> int:
        return self.microseconds + self.months * 28 * MICROSECONDS_PER_DAY

    def floor(self, local_timestamps: Array) -> Array:
        """Round down to a multiple, counted from 1970-01-01 or, for weeks, the next Monday."""
        if self.months:
            months = local_timestamps.view("M8[us]").astype("M8[M]").view(np.int64)
            return (months - months % self.months).view("M8[M]").astype("M8[us]").view(np.int64)
        origin = 0 if self.microseconds % (7 * MICROSECONDS_PER_DAY) else _FIRST_MONDAY
        multiples = (local_timestamps - origin) // self.microseconds
        floored: Array = multiples * self.microseconds + origin
        return floored

    def add_to(self, local_timestamps: Array) -> Array:
        if not self.months:
            return local_timestamps + self.microseconds
        return _to_microseconds(_to_datetimes(local_timestamps).dt.offset_by(f"{self.months}mo"))


@dataclass(frozen=True)
class TimeZone:
    name: str

    def __post_init__(self) -> None:
        try:
            pl.Series([0]).cast(pl.Datetime("us")).dt.replace_time_zone(self.name or "?")
        except pl.exceptions.PolarsError, TypeError:
            known_names = sorted(available_timezones())
            raise make_unknown_name_error("time zone", self.name, known_names) from None

    def to_local_timestamps(self, instants: Array) -> Array:
        zoned = _to_datetimes(instants).dt.replace_time_zone("UTC").dt.convert_time_zone(self.name)
        return _to_microseconds(zoned.dt.replace_time_zone(None))

    def to_instants(self, local_timestamps: Array) -> Array:
        """Return the first instant of each local timestamp, or of the transition that skips it."""
        zoned = _to_datetimes(local_timestamps).dt.replace_time_zone(
            self.name, ambiguous="earliest", non_existent="null"
        )
        instants = _to_microseconds(zoned.to_physical().fill_null(0)).copy()
        skipped_rows = to_readonly_array(zoned.is_null().arg_true())
        if len(skipped_rows):
            skipped = local_timestamps[skipped_rows]
            instants[skipped_rows] = _find_transitions(
                skipped - MICROSECONDS_PER_DAY,
                skipped + MICROSECONDS_PER_DAY,
                lambda probes: self.to_local_timestamps(probes) >= skipped,
            )
        return instants

    def floor(self, instants: Array, duration: CalendarDuration) -> Array:
        """Return the last instant at which local time reached or skipped a multiple of `duration`.

        A repeated hour starts twice. A day starts once.
        """
        local_timestamps = self.to_local_timestamps(instants)
        local_starts = duration.floor(local_timestamps)
        if not duration.microseconds % MICROSECONDS_PER_DAY:
            return self.to_instants(local_starts)
        utc_offsets = local_timestamps - instants
        starts: Array = local_starts - utc_offsets
        # The rows whose UTC offset has changed since the start.
        rows = np.flatnonzero(self.to_local_timestamps(starts) != local_starts)
        if len(rows):
            transitions = _find_transitions(
                starts[rows],
                instants[rows],
                lambda probes: self.to_local_timestamps(probes) - probes == utc_offsets[rows],
            )
            is_skipped = self.to_local_timestamps(transitions - 1) < local_starts[rows]
            starts[rows] = np.where(is_skipped, transitions, self.floor(transitions - 1, duration))
        return starts


def _find_transitions(lows: Array, highs: Array, is_after: Callable[[Array], Array]) -> Array:
    """Bisect for the first instants in `(lows, highs]` at which `is_after` is true."""
    while (highs - lows > 1).any():
        middles = lows + (highs - lows) // 2
        has_changed = is_after(middles)
        lows = np.where(has_changed, lows, middles)
        highs = np.where(has_changed, middles, highs)
    return highs


def _to_datetimes(microseconds: Array) -> pl.Series:
    return pl.Series(microseconds).cast(pl.Datetime("us"))


def _to_microseconds(datetimes: pl.Series) -> Array:
    return to_readonly_array(datetimes.to_physical())
