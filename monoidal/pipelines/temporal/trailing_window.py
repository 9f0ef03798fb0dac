"""The edges of the window that ends at a row's time."""

from dataclasses import dataclass, replace

import numpy as np

from monoidal._internal.errors import make_unknown_name_error
from monoidal._internal.jit import Array
from monoidal.pipelines.temporal.sorted_rows import KeyedTimes
from monoidal.pipelines.temporal.time_columns import MIN_TIME
from monoidal.pipelines.temporal.time_ranges import UNBOUNDED_LOOKBACK
from monoidal.values.columns.time_zones import MICROSECONDS_PER_DAY, CalendarDuration, TimeZone

CUMULATIVE = "all"
CLOSED_SIDES = "right", "left", "both", "none"
#: Exceeds the difference between any two UTC offsets of one zone.
_MAX_OFFSET_CHANGE = 2 * MICROSECONDS_PER_DAY


@dataclass(frozen=True)
class TrailingWindow:
    """Days, weeks, months and years are counted in the local time of `zone`."""

    #: None for a cumulative window.
    length: CalendarDuration | None
    includes_start: bool
    includes_end: bool
    zone: TimeZone | None

    @classmethod
    def parse(cls, length: str, closed: str, zone: TimeZone | None) -> TrailingWindow:
        if closed not in CLOSED_SIDES:
            raise make_unknown_name_error("`closed` side", closed, CLOSED_SIDES)
        duration = None if length == CUMULATIVE else CalendarDuration.parse(length)
        is_local = duration is not None and duration.is_calendar_based
        includes_start = closed in ("left", "both")
        includes_end = closed in ("right", "both")
        return cls(duration, includes_start, includes_end, zone if is_local else None)

    @property
    def lookback(self) -> int:
        """An upper bound on the window's length in microseconds."""
        if self.length is None:
            return UNBOUNDED_LOOKBACK
        max_length = self.length.microseconds + self.length.months * 31 * MICROSECONDS_PER_DAY
        return max_length + (_MAX_OFFSET_CHANGE if self.zone else 0)

    def find_ends(self, events: KeyedTimes, rows: KeyedTimes) -> Array:
        """Return the end index in `events` of the window of each of `rows`. Both are sorted."""
        return events.count_preceding(rows, includes_ties=self.includes_end)

    def find_starts(self, events: KeyedTimes, rows: KeyedTimes, *, are_dates: bool) -> Array:
        """Return the start indices. They may decrease after a short month or a repeated hour."""
        if self.length is None:
            start_times = np.full(len(rows.key_ids), MIN_TIME - 1)
        else:
            start_times = self._subtract_length(self.length, rows.microseconds, are_dates)
        starts = replace(rows, microseconds=start_times)
        return events.count_preceding(starts, includes_ties=not self.includes_start)

    def _subtract_length(self, length: CalendarDuration, instants: Array, are_dates: bool) -> Array:
        negated = CalendarDuration(-length.microseconds, -length.months)
        if self.zone is None:
            return negated.add_to(instants)
        local_timestamps = self.zone.to_local_timestamps(instants)
        if are_dates:  # A date whose midnight is skipped starts later than the others.
            local_timestamps = CalendarDuration(MICROSECONDS_PER_DAY).floor(local_timestamps)
        return self.zone.to_instants(negated.add_to(local_timestamps))
