"""The `time` and `window` options of `Aggregate`."""

import datetime as dt
import random
from collections import Counter

import apache_beam as beam
import polars as pl
import pytest

import monoidal as m
from monoidal import pipelines as mp
from tests.support.pipelines import collect_rows
from tests.support.states import create_input, load_results, save_states
from tests.support.tables import sort_rows

ORIGIN = dt.datetime(2024, 1, 1)
STEP = dt.timedelta(minutes=15)
KEYS = ["k", "window_start"]
SLIDING_HOURS = {"time": "at", "window": "1h", "every": "15m"}


@pytest.fixture
def events():
    rng = random.Random(2)
    rows = [{"at": ORIGIN + dt.timedelta(rng.random()), "k": rng.choice("ab")} for _ in range(60)]
    return [*rows, {"at": None, "k": "a"}]


def list_window_starts(time):
    if time is None:
        return [None]
    pane_start = time - (time - ORIGIN) % STEP
    return [pane_start - STEP * lag for lag in range(4)]


def count_by_window(events):
    counts = Counter((row["k"], start) for row in events for start in list_window_starts(row["at"]))
    return sort_rows(
        {"k": key, "window_start": start, "value": count} for (key, start), count in counts.items()
    )


def test_overlapping_windows_of_batches(events):
    aggregate = mp.Aggregate(m.Count(), KEYS, **SLIDING_HOURS)
    actual = collect_rows(lambda p: create_input(p, pl.DataFrame(events)) | aggregate, workers=2)
    assert sort_rows(actual) == count_by_window(events)


def test_overlapping_windows_of_rows_in_sessions(events):
    aggregate = mp.Aggregate(m.Count(), KEYS, **SLIDING_HOURS)
    sessions = beam.WindowInto(beam.window.Sessions(9))
    actual = collect_rows(lambda p: create_input(p, events) | sessions | aggregate)
    assert sort_rows(actual) == count_by_window(events)


def test_stored_panes_merge_into_windows_and_subtotals(events, tmp_path):
    paths = [
        save_states(tmp_path / str(index), events[index::2], m.Count(), KEYS, **SLIDING_HOURS)
        for index in (0, 1)
    ]
    assert pl.read_parquet(paths[0]).columns == ["k", "pane_start", "value"]
    assert load_results(paths) == count_by_window(events)
    counts_by_key = Counter(row["k"] for row in events)
    assert {row["k"]: row["value"] for row in load_results(paths, "k")} == counts_by_key
    rows = load_results(paths, subtotals=True)
    subtotals = {row["k"]: row["value"] for row in rows if row["rolled_up"]}
    assert subtotals == {**counts_by_key, None: 61}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": "1h"}, "`time`"),
        ({"time": "at"}, "`window`"),
        ({"time": "at", "window": "hour"}, "cannot parse the duration 'hour'"),
        ({"time": "at", "window": "0m"}, "cannot parse the duration"),
        ({"time": "at", "window": "1h", "every": "2h"}, "leave rows out"),
        ({"time": "at", "window": "1w", "every": "1s"}, "over 10,000 panes"),
        ({"time": "at", "window": "1h", "tz": "Europe/Pariss"}, "did you mean 'Europe/Paris'"),
        ({"time": "n", "window": "1h"}, "holds 7, not times"),
        ({"time": "text", "window": "1h", "epoch": "s"}, "only numbers"),
        ({"time": "text", "window": "1h"}, "holds 'soon', which is not a time"),
        ({"time": "when", "window": "1h"}, "no (field|column) 'when'"),
    ],
)
def test_invalid_option_or_time_column_is_rejected(options, message):
    rows = [{"n": 7, "text": "soon"}]
    with pytest.raises(m.MonoidalError, match=message):
        collect_rows(lambda p: create_input(p, rows) | mp.Aggregate(m.Count(), **options))


def test_command_outputs_local_days_with_subtotals(tmp_path, run_command):
    path = tmp_path / "in.csv"
    path.write_text("at,k\n2024-11-03T03:59:59Z,a\n2024-11-03T04:00:00Z,a\n2024-11-04T04:59:59Z,\n")
    options = "--time at --window 1d --tz America/New_York --by k --rollup -a n=count()"
    assert run_command("aggregate", path, *options.split()).stdout.split() == [
        '"window_start",k,rolled_up,n',
        "2024-11-02T04:00:00Z,a,0,1",
        "2024-11-02T04:00:00Z,,1,1",
        "2024-11-03T04:00:00Z,a,0,1",
        "2024-11-03T04:00:00Z,,0,1",
        "2024-11-03T04:00:00Z,,1,2",
        ",,2,3",
    ]
