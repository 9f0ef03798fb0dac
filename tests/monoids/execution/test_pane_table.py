"""Overlapping windows over pane states: the results of brute force, in chunks of bounded size."""

import random
import tracemalloc
from collections import defaultdict
from datetime import datetime, timedelta

import polars as pl
import pytest

import monoidal as m
from monoidal._internal.object_size import estimate_frame_size
from monoidal.monoids.execution.regrouping import Regrouping
from monoidal.monoids.execution.state_table import StateTable
from monoidal.monoids.execution.windows import WINDOW_START, Windows
from monoidal.monoids.inputs.items import Items
from monoidal.values.columns.column_hashing import compute_partition_ids
from monoidal.values.columns.conversion import to_column, to_values
from monoidal.values.columns.grouping import partition_frame


def make_times(seconds):
    return (pl.Series(seconds) * 10**6).cast(pl.Datetime("us"))


def partition_panes(regrouping, aggregator, keys, values, partition_count=1):
    """Return the table, and the merged frame of each partition."""
    source = StateTable(aggregator.plan, len(keys))
    panes = source.aggregate_by_keys(keys, Items(values))
    table = regrouping.create_table(aggregator.plan)
    frames = regrouping.regroup_states(
        table, source.get_keys(panes), source.get_states(panes), are_keys_distinct=True
    )
    frame = table.merge(list(frames))
    partition_ids = compute_partition_ids(table.get_partition_keys(frame), partition_count)
    return table, [part for _, part in partition_frame(frame, partition_ids, partition_count)]


def compute_rows(regrouping, aggregator, keys, values):
    table, frames = partition_panes(regrouping, aggregator, keys, values, partition_count=3)
    chunks = [chunk for frame in frames for chunk in table.iter_results(aggregator, frame)]
    return [row for chunk in chunks for row in zip(*map(to_values, chunk), strict=True)]


@pytest.mark.parametrize("subtotals", [False, True])
@pytest.mark.parametrize("window_index", [0, 1])
@pytest.mark.parametrize(
    ("window", "every", "tz", "span_hours"),
    [
        ("6h", "1h", None, 300),
        ("1d", "15m", "America/New_York", 60),
        ("1mo", "6h", None, 4000),  # February makes later windows end earlier.
    ],
)
def test_results_equal_those_of_each_row_in_each_window(
    monkeypatch, window, every, tz, span_hours, window_index, subtotals
):
    monkeypatch.setattr("monoidal.monoids.execution.pane_table._WINDOWS_PER_CHUNK", 300)
    generator = random.Random(0)
    offsets = [timedelta(hours=generator.random() * span_hours) for _ in range(50)]
    times = pl.Series([None, *(datetime(2024, 11, 2) + offset for offset in offsets)])
    windows = Windows.parse(window, every, tz)
    names, keys = ["k"], [pl.Series(generator.choices(["a", "a", "b", None], k=len(times)))]
    names.insert(window_index, WINDOW_START)
    keys.insert(window_index, windows.compute_pane_starts(times))
    regrouping = Regrouping(tuple(names), windows, subtotals)
    values = pl.Series(range(len(times)))
    values_by_key = defaultdict(list)
    for value, *key in zip(values, *keys, strict=True):
        for output_key in regrouping.iter_output_keys(key):
            values_by_key[repr(output_key)].append(value)
    expected = [(key, sum(group), len(group)) for key, group in values_by_key.items()]
    rows = compute_rows(regrouping, m.Record(total=m.Sum(), n=m.CountDistinct()), keys, values)
    assert sorted((repr(row[:-2]), *row[-2:]) for row in rows) == sorted(expected)


def test_window_shows_representative_of_its_own_keys():
    regrouping = Regrouping((WINDOW_START, "k"), Windows.parse("2s", "1s"))
    keys = [make_times([0, 1]), to_column([1.0, 1])]
    rows = compute_rows(regrouping, m.Count(), keys, pl.Series([0, 0]))
    assert [repr(row[1:]) for row in sorted(rows)] == ["(1.0, 1)", "(1, 2)", "(1, 1)"]


def test_one_key_spreads_over_partitions_with_each_pane_at_most_twice():
    regrouping = Regrouping((WINDOW_START,), Windows.parse("50s", "1s"))
    seconds = pl.Series(range(5000))
    _, frames = partition_panes(regrouping, m.Count(), [make_times(seconds)], seconds, 4)
    assert len(frames) == 4
    assert sum(frame.height for frame in frames) <= 2 * len(seconds)


def test_sparse_times_are_processed_in_bounded_memory():
    regrouping = Regrouping((WINDOW_START,), Windows.parse("10000s", "1s"))
    seconds = pl.Series(range(0, 1000 * 20_000, 20_000))
    table, (frame,) = partition_panes(regrouping, m.Count(), [make_times(seconds)], seconds)
    tracemalloc.start()
    try:
        window_count = sum(counts.sum() for _, counts in table.iter_results(m.Count(), frame))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert window_count == 10_000_000
    assert peak_bytes < 200e6


def test_large_result_is_copied_into_few_windows_at_a_time():
    regrouping = Regrouping((WINDOW_START,), Windows.parse("500s", "1s"))
    keys = [make_times([0] * 20_000)]
    table, (frame,) = partition_panes(regrouping, m.Counts(), keys, pl.Series(range(20_000)))
    results = [counts.to_frame() for _, counts in table.iter_results(m.Counts(), frame)]
    assert sum(frame.height for frame in results) == 500
    assert max(map(estimate_frame_size, results)) < 32e6
