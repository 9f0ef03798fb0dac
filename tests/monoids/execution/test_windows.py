"""Window assignment, compared with a scan of every quarter hour that uses Python's `zoneinfo`."""

import calendar
import datetime as dt
import random
from decimal import Decimal
from itertools import pairwise
from zoneinfo import ZoneInfo

import polars as pl
import pytest

import monoidal as m
from monoidal.monoids.execution.regrouping import Regrouping
from monoidal.monoids.execution.windows import WINDOW_START, PaneSelector, Windows
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.inputs.selectors import IdentitySelector
from monoidal.values.columns.grouping import Groups

ROW_LIST = m.Concat()
TICK = dt.timedelta(minutes=15)
HOUR = dt.timedelta(hours=1)
DAY = dt.timedelta(days=1)
FIRST_MONDAY = dt.datetime(1970, 1, 5)
DURATIONS = {"15m": TICK, "1d": DAY, "1w": 7 * DAY} | {f"{n}h": n * HOUR for n in (1, 2, 3, 6)}
OFFSET_CHANGES = [
    ("America/New_York", "2024-03-10T07:00Z"),
    ("America/New_York", "2024-11-03T06:00Z"),
    ("America/Sao_Paulo", "2018-11-04T03:00Z"),  # Midnight is skipped.
    ("America/Havana", "2024-11-03T05:00Z"),  # Midnight occurs twice.
    ("Australia/Lord_Howe", "2024-04-06T15:00Z"),  # The offset changes by half an hour.
    ("Australia/Lord_Howe", "2024-10-05T15:30Z"),
    ("Pacific/Apia", "2011-12-30T10:00Z"),  # An entire day is skipped.
    ("Asia/Kathmandu", "2024-02-29T18:15Z"),
]


def floor_local_time(local_time, duration):
    if duration == "1mo":
        return dt.datetime(local_time.year, local_time.month, 1)
    return local_time - (local_time - FIRST_MONDAY) % DURATIONS[duration]


def add_duration(local_time, duration):
    if duration != "1mo":
        return local_time + DURATIONS[duration]
    year = local_time.year + local_time.month // 12
    month = local_time.month % 12 + 1
    return local_time.replace(year, month, min(local_time.day, calendar.monthrange(year, month)[1]))


def is_shorter_than_day(duration):
    return duration[-1] in "mh"


def find_starts(timeline, duration):
    """Return the (instant, local time) ticks that reach or skip a multiple of `duration`.

    A repeated hour starts twice, and a day only once.
    """
    starts = {}
    for (_, previous), (instant, local_time) in pairwise(timeline):
        boundary = floor_local_time(local_time, duration)
        if boundary == local_time or boundary > previous:
            identity = instant if is_shorter_than_day(duration) else boundary
            starts.setdefault(identity, (instant, local_time))
    return list(starts.values())


def iter_expected_windows(timeline, window, every, pane):
    """Yield the start and end instants of each window."""
    pane_starts = [instant for instant, _ in find_starts(timeline, pane)]
    for start, local_start in find_starts(timeline, every):
        if is_shorter_than_day(window):
            ends = pane_starts[pane_starts.index(start) + DURATIONS[window] // DURATIONS[pane] :]
        else:
            local_end = add_duration(floor_local_time(local_start, pane), window)
            ends = (instant for instant, local_time in timeline if local_time >= local_end)
        yield start, next(iter(ends), timeline[-1][0])


def assign_windows(windows, times):
    """Return the sorted (time, window start) pairs that `windows` computes."""
    panes = windows.compute_pane_starts(pl.Series(times))
    if not windows.is_overlapping:
        return sorted(zip(times, panes, strict=True))
    table = Regrouping((WINDOW_START,), windows).create_table(ROW_LIST.plan)
    states = ROW_LIST.plan.update_groups(
        Items(range(len(times))), Groups.create_per_row(len(times))
    )
    frame = table.merge(list(table.assign_blocks([panes], states)))
    return sorted(
        (times[row], start)
        for starts, row_lists in table.iter_results(ROW_LIST, frame)
        for start, rows in zip(starts, row_lists, strict=True)
        for row in rows
    )


@pytest.mark.parametrize(("zone", "change"), OFFSET_CHANGES)
@pytest.mark.parametrize(
    ("window", "every", "pane"),
    [
        *((length,) * 3 for length in ("15m", "1h", "2h", "6h", "1d", "1w", "1mo")),
        ("1h", "15m", "15m"),
        ("3h", "2h", "1h"),
        ("6h", "2h", "2h"),
        ("1d", "1h", "1h"),
        ("1w", "1d", "1d"),
        ("1mo", "1d", "1d"),
    ],
)
def test_windows_around_offset_change_match_zoneinfo(zone, change, window, every, pane):
    change = dt.datetime.fromisoformat(change)
    tick_count = 96 * {"1mo": 36, "1w": 11}.get(window, 4)
    ticks = [change + TICK * step for step in range(-tick_count, tick_count)]
    timeline = [(tick, tick.astimezone(ZoneInfo(zone)).replace(tzinfo=None)) for tick in ticks]
    intervals = list(iter_expected_windows(timeline, window, every, pane))
    rng = random.Random(1)
    times = [
        change + TICK * step - dt.timedelta(microseconds=micros)
        for step in range(-9, 9)
        for micros in (0, 1)
    ]
    times += [change + DAY * rng.uniform(-2, 2) for _ in range(30)]
    expected = sorted(
        (time, start) for time in times for start, end in intervals if start <= time < end
    )
    windows = Windows.parse(window, every, zone)
    assert assign_windows(windows, times) == expected
    last_before_change = change - dt.timedelta(microseconds=1)
    expected_alone = [pair for pair in expected if pair[0] == last_before_change]
    assert assign_windows(windows, [last_before_change]) == expected_alone


BEFORE_1970 = [dt.datetime(1969, 12, 31, 23, 59, 59), None]
SKIPPED_AND_REPEATED = [dt.datetime(2024, 3, 10, 2, 30), dt.datetime(2024, 11, 3, 1, 30)]


@pytest.mark.parametrize(
    ("times", "window", "tz", "expected"),
    [
        *(
            (
                pl.Series(BEFORE_1970, dtype=pl.Datetime(unit)),
                "1d",
                None,
                ["1969-12-31T00:00:00", None],
            )
            for unit in ("ms", "us", "ns")
        ),
        ([dt.date(2024, 5, 15)], "3mo", "Asia/Tokyo", ["2024-04-01"]),
        ([dt.date(2024, 5, 15)], "1w", None, ["2024-05-13"]),
        (
            ["2024-01-01T01:00+02:00", "2024-01-01T01:00Z"],
            "1y",
            None,
            ["2023-01-01T00:00:00+00:00", "2024-01-01T00:00:00+00:00"],
        ),
        (
            SKIPPED_AND_REPEATED,
            "1h",
            "America/New_York",
            ["2024-03-10T07:00:00+00:00", "2024-11-03T05:00:00+00:00"],
        ),
    ],
)
def test_pane_start_type_follows_input_type(times, window, tz, expected):
    starts = Windows.parse(window, tz=tz).compute_pane_starts(pl.Series(times))
    assert [start and start.isoformat() for start in starts] == expected


EPOCH_UNITS = pytest.mark.parametrize(("unit", "scale"), [("s", 1), ("ms", 10**3), ("ns", 10**9)])


def make_epoch_selector(unit):
    return PaneSelector(IdentitySelector(), Windows.parse("1h", tz="Asia/Tokyo"), unit)


@EPOCH_UNITS
@pytest.mark.parametrize(
    "make_values",
    [
        lambda hour: [-1, 472_222 * hour - 1, 472_222 * hour, None],
        lambda hour: [-0.5, 472_221.9 * hour, 472_222.0 * hour, float("nan")],
        lambda hour: [Decimal("-0.5"), 472_222 * hour - 1, 472_222.5 * hour, None],
    ],
    ids=["integers", "floats", "mixed"],
)
def test_epoch_numbers_are_floored_to_panes(unit, scale, make_values):
    epoch = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
    actual = make_epoch_selector(unit).select_values(Items(make_values(3600 * scale))).values
    assert actual == [epoch - HOUR, epoch + 472_221 * HOUR, epoch + 472_222 * HOUR, None]


@EPOCH_UNITS
def test_epoch_scalar_may_be_null_but_not_out_of_range(unit, scale):
    selector = make_epoch_selector(unit)
    assert selector.select_value(None) is None
    with pytest.raises(m.MonoidalError, match="outside the years"):
        selector.select_value(10**12 * scale)
