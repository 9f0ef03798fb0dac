"""Event-time windows as a key column.

Rows are aggregated by pane: the longest interval in which no window starts or ends. If windows
overlap, each is then a range of panes, so each row is added once. See `pane_table`.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from monoidal._internal.errors import MonoidalError, make_unknown_name_error
from monoidal._internal.jit import Array
from monoidal.monoids.inputs.event_times import (
    EPOCH_UNITS_PER_SECOND,
    from_microseconds,
    parse_epoch_times,
    parse_times,
    to_microseconds,
)
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.inputs.selectors import Selector, propagate_nulls
from monoidal.values.columns.grouping import group_rows
from monoidal.values.columns.ranges import Ranges, concat_ranges
from monoidal.values.columns.time_zones import (
    MICROSECONDS_PER_DAY,
    MICROSECONDS_PER_SECOND,
    CalendarDuration,
    TimeZone,
)

WINDOW_START = "window_start"
WINDOW_END = "window_end"
MAX_PANES_PER_WINDOW = 10_000
#: Nearly all UTC offsets, and the instants at which they change, are multiples of this.
_QUARTER_HOUR = 900 * MICROSECONDS_PER_SECOND
_START_OF_YEAR_1 = -719_162 * MICROSECONDS_PER_DAY
_END_OF_YEAR_9999 = 2_932_897 * MICROSECONDS_PER_DAY


@dataclass(frozen=True)
class Windows:
    """Windows of `length` that start at each multiple of `step` in the local time of `time_zone`.

    >>> hours = Windows.parse("1h", tz="Asia/Kolkata")
    >>> print(hours.compute_pane_starts(pl.Series(["2024-03-10T12:10:00Z"]))[0])
    2024-03-10 11:30:00+00:00
    """

    length: CalendarDuration
    step: CalendarDuration
    time_zone: TimeZone | None
    #: The arguments of `parse`, by name.
    arguments: dict[str, str | None] = field(compare=False)

    @classmethod
    def parse(cls, window: str, every: str | None = None, tz: str | None = None) -> Windows:
        length = CalendarDuration.parse(window)
        step = length if every is None else CalendarDuration.parse(every)
        if step.months and not length.months:
            raise MonoidalError(f"windows every {every} take a length in months, not {window}")
        if step.months > length.months or step.microseconds > length.min_microseconds:
            raise MonoidalError(f"windows of {window} every {every} would leave rows out")
        if length.microseconds == step.microseconds != 0:
            length = step = CalendarDuration(length.microseconds)  # Makes 24h equal to 1d.
        time_zone = None if tz is None else TimeZone(tz)
        windows = cls(length, step, time_zone, {"window": window, "every": every, "tz": tz})
        if length.min_microseconds > MAX_PANES_PER_WINDOW * windows.pane_length.min_microseconds:
            raise MonoidalError(
                f"a window of {window} every {every} has over {MAX_PANES_PER_WINDOW:,} panes"
            )
        return windows

    def __str__(self) -> str:
        labels = {"window": "windows of", "every": "every", "tz": "in"}
        return " ".join(f"{labels[name]} {text}" for name, text in self.arguments.items() if text)

    @property
    def is_overlapping(self) -> bool:
        return self.length != self.step

    @property
    def pane_length(self) -> CalendarDuration:
        if self.step.months:
            return CalendarDuration(months=math.gcd(self.length.months, self.step.months))
        micros = math.gcd(self.length.microseconds, self.step.microseconds)
        if self.is_overlapping:  # Months and weeks have different origins, but start at midnight.
            micros = math.gcd(micros, MICROSECONDS_PER_DAY)
        return CalendarDuration(micros)

    def has_boundaries_of(self, other: Windows) -> bool:
        """Return whether each of the `other` windows starts and ends where some of these do."""
        if self.step.months:
            months = self.pane_length.months
            is_aligned = other.step.months % months == other.length.months % months == 0
            return bool(other.step.months) and is_aligned
        length = self.length.microseconds or MICROSECONDS_PER_DAY  # Months end at any midnight.
        spacing = math.gcd(length, self.step.microseconds)
        origins = [duration.floor(np.zeros(1, np.int64))[0] for duration in (self.step, other.step)]
        distances = [
            origins[0] - origins[1],
            other.step.microseconds or MICROSECONDS_PER_DAY,
            other.length.microseconds or MICROSECONDS_PER_DAY,
        ]
        return other == self or not any(distance % spacing for distance in distances)

    def compute_pane_starts(self, times: pl.Series) -> pl.Series:
        """Return the start of each time's pane, which is its window unless windows overlap."""
        times = parse_times(times)
        if times.null_count() == len(times):
            return pl.Series(dtype=pl.Null).clear(len(times))
        micros = to_microseconds(times)
        if micros.min() < _START_OF_YEAR_1 or micros.max() >= _END_OF_YEAR_9999:
            raise MonoidalError("a time lies outside the years 1 to 9999")
        pane_length = self.pane_length
        is_naive = not _has_time_zone(times.dtype)
        dtype: pl.DataType = pl.Datetime("us", None if is_naive and not self.time_zone else "UTC")
        if times.dtype == pl.Date and not pane_length.microseconds % MICROSECONDS_PER_DAY:
            dtype = pl.Date()
        zone = self._get_zone(dtype)

        def floor_to_pane(values: Array) -> Array:
            instants = zone.to_instants(values) if zone and is_naive else values
            return _floor_times(instants, pane_length, zone)

        if zone or pane_length.months:
            bucket_micros = math.gcd(pane_length.microseconds, _QUARTER_HOUR)
            starts = _floor_by_bucket(floor_to_pane, micros, bucket_micros)
        else:
            starts = floor_to_pane(micros)
        return propagate_nulls(times, from_microseconds(starts, dtype))

    def iter_windows(self, panes: Array, dtype: pl.DataType) -> Iterator[tuple[Array, Ranges]]:
        """Yield the starts of the windows that contain any of `panes`, and their ranges of those.

        `panes` are sorted and distinct starts in microseconds, from a column of `dtype`. A later
        window may end earlier, at the end of a month or where clocks go back. It is then yielded
        separately, because ranges must slide forward.
        """
        zone = self._get_zone(dtype)
        grid = self._build_grid(panes, zone)
        # A window is a range of the grid, and therefore a range of `panes`.
        grid_starts = np.flatnonzero(_floor_times(grid, self.step, zone) == grid)
        grid_ends = self._find_window_ends(grid, zone)[grid_starts]
        starts, ends = np.searchsorted(np.searchsorted(grid, panes), [grid_starts, grid_ends])
        windows = np.flatnonzero(starts < ends)
        while len(windows):
            is_forward = ends[windows] == np.maximum.accumulate(ends[windows])
            forward = windows[is_forward]
            yield grid[grid_starts[forward]], Ranges(starts[forward], ends[forward])
            windows = windows[~is_forward]

    @property
    def lookback_micros(self) -> int:
        """An upper bound on the distance between two panes of one window."""
        max_length = self.length.microseconds + self.length.months * 31 * MICROSECONDS_PER_DAY
        if self.length.is_calendar_based:
            return max_length + MICROSECONDS_PER_DAY
        return max_length + 2 * self.pane_length.min_microseconds

    def _build_grid(self, panes: Array, zone: TimeZone | None) -> Array:
        """Return `panes` and each earlier pane that may share a window with one of them, sorted."""
        pane_length = self.pane_length
        spacing = pane_length.min_microseconds
        last_steps = panes // spacing
        first_steps = last_steps - self.lookback_micros // spacing - 1
        first_steps[1:] = np.maximum(first_steps[1:], last_steps[:-1] + 1)
        probes = concat_ranges(first_steps, last_steps - first_steps + 1) * spacing
        grid = _compute_sorted_union(panes, _floor_times(probes, pane_length, zone))
        if zone:
            for _ in range(2):  # The panes on both sides of an offset change may be short.
                grid = _compute_sorted_union(grid, zone.floor(grid - 1, pane_length))
        return grid

    def _find_window_ends(self, grid: Array, zone: TimeZone | None) -> Array:
        """For each pane of `grid`, return the end index of a window that would start with it."""
        if not self.length.is_calendar_based:
            return np.arange(len(grid)) + self.length.microseconds // self.pane_length.microseconds
        local_starts = zone.to_local_timestamps(grid) if zone else grid
        local_ends = self.length.add_to(self.pane_length.floor(local_starts))
        return np.searchsorted(grid, zone.to_instants(local_ends) if zone else local_ends)

    def _get_zone(self, start_dtype: pl.DataType) -> TimeZone | None:
        """Return the time zone that applies to window starts of this type."""
        return self.time_zone if _has_time_zone(start_dtype) else None


@dataclass(frozen=True)
class PaneSelector(Selector):
    """Selects the start of the pane that contains an item's time."""

    time: Selector
    windows: Windows
    #: The unit of the times, if they are numbers since the Unix epoch.
    epoch: str | None = None

    def __post_init__(self) -> None:
        if self.epoch is not None and self.epoch not in EPOCH_UNITS_PER_SECOND:
            raise make_unknown_name_error("epoch unit", self.epoch, EPOCH_UNITS_PER_SECOND)

    @property
    def columns(self) -> frozenset[str] | None:
        return self.time.columns

    def select_value(self, item: object) -> object:
        return self.select_values(Items([item])).values[0]

    def select_values(self, items: Items) -> Items:
        times = items.select(self.time).column
        if self.epoch:
            times = parse_epoch_times(times, self.epoch)
        return Items(self.windows.compute_pane_starts(times))


def _has_time_zone(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Datetime) and bool(dtype.time_zone)


def _floor_times(micros: Array, duration: CalendarDuration, zone: TimeZone | None) -> Array:
    return zone.floor(micros, duration) if zone else duration.floor(micros)


def _floor_by_bucket(floor: Callable[[Array], Array], micros: Array, bucket_micros: int) -> Array:
    """Compute `floor(micros)` from both ends of each bucket, and per row only where they differ."""
    buckets = micros // bucket_micros
    groups, first_rows = group_rows([pl.Series(buckets)])
    bucket_starts = buckets[first_rows] * bucket_micros
    start_floors = floor(bucket_starts)
    has_boundary = start_floors != floor(bucket_starts + bucket_micros - 1)
    floors: Array = start_floors[groups.ids]
    if has_boundary.any():
        rows = np.flatnonzero(has_boundary[groups.ids])
        floors[rows] = floor(micros[rows])
    return floors


def _compute_sorted_union(left: Array, right: Array) -> Array:
    """Compute `np.union1d`, which hashes and is many times slower on these sorted runs."""
    values: Array = np.sort(np.concatenate([left, right]), kind="stable")
    is_first: Array = np.append(True, values[1:] != values[:-1])
    return values[is_first]
