"""A 28-day window every hour, beside a 1-day window and beside Polars' `group_by_dynamic`.

Each job reads a Parquet file that is not sorted by time, and returns its results in memory.
"""

from functools import partial

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

import monoidal as m
from benchmarks.embedded import concat_batches, run_embedded
from benchmarks.harness import compare_times, get_cached_input, measure_interleaved
from monoidal import pipelines as mp

ROW_COUNT = 4_000_000
DAY_COUNT = 90
KEY_COUNTS = (100, 2_000)
USER_COUNT = 100_000
MEAN = m.Mean("x"), pl.col("x").mean()
MAXIMUM = m.Max("x"), pl.col("x").max()
ACTIVE_USERS = m.CountDistinct("user"), pl.col("user").n_unique()


def get_input_path(row_count):
    """Return a Parquet file with `t`, `x`, `user`, and a column of Zipf keys for each key count."""

    def write_input(path):
        rng = np.random.default_rng(row_count)
        seconds = 1_704_067_200 + rng.integers(DAY_COUNT * 86_400, size=row_count)
        columns = {
            "t": pl.Series(seconds * 10**6).cast(pl.Datetime("us")),
            "x": rng.lognormal(size=row_count),
            "user": rng.integers(USER_COUNT, size=row_count),
        }
        for count in KEY_COUNTS:
            weights = 1 / np.arange(1, count + 1)
            columns[f"k{count}"] = rng.choice(count, row_count, p=weights / weights.sum())
        pl.DataFrame(columns).write_parquet(path, row_group_size=250_000, compression="snappy")

    return get_cached_input(f"overlapping-windows-{row_count}.parquet", write_input)


def run_monoidal(path, aggregator, keys, window, every):
    aggregate = mp.Aggregate(aggregator, by=keys, time="t", window=window, every=every)
    return run_embedded(lambda p: p | mp.Read(path) | aggregate)


def run_polars(path, expression, keys, window, every):
    rows = pl.scan_parquet(path).sort("t")
    # The offset adds the windows that start before the first row.
    windows = rows.group_by_dynamic(
        "t", every=every, period=window, offset=f"-{window}", group_by=keys or None
    )
    return windows.agg(value=expression).rename({"t": "window_start"}).collect()


def compare_windows(name, aggregates, keys, every, row_count):
    path = get_input_path(row_count)
    aggregator, expression = aggregates
    short_window = "1d" if every == "1h" else "2d"
    jobs = [
        partial(run_monoidal, path, aggregator, keys, "28d", every),
        partial(run_monoidal, path, aggregator, keys, short_window, every),
        partial(run_polars, path, expression, keys, "28d", every),
    ]
    timing, short_timing, peer_timing = measure_interleaved(jobs, row_count, repeats=2)
    order = ["window_start", *keys]
    table = concat_batches(timing.result).sort(order)
    peer_table = peer_timing.result.select(table.columns).sort(order)
    assert_frame_equal(table, peer_table, check_dtypes=False)
    workload = f"{name} over 28d every {every}, {table.height:,} windows"
    yield compare_times(workload, timing, f"a {short_window} window", short_timing, max_ratio=2)
    yield compare_times(workload, timing, "Polars", peer_timing, max_ratio=2)


def run_benchmark(scale):
    row_count = int(ROW_COUNT * scale)
    yield from compare_windows("mean", MEAN, [], "1h", row_count)
    for count in KEY_COUNTS:
        yield from compare_windows(f"mean by {count:,} keys", MEAN, [f"k{count}"], "1h", row_count)
    yield from compare_windows("maximum by 100 keys", MAXIMUM, ["k100"], "1h", row_count)
    yield from compare_windows("active users", ACTIVE_USERS, [], "1d", row_count)
