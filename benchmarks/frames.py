"""`aggregate_frame` against Polars and pandas, and aggregators in pandas' `groupby().agg`."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
from polars.testing import assert_frame_equal

import monoidal as m
from benchmarks.harness import compare_rates, compare_times, measure_interleaved
from benchmarks.workloads import get_events_path

STATS = m.Record(n=m.Count(), mean=m.Mean("v"), max=m.Max("v"))
KEYS = {
    "1,000 text keys": ["k"],
    "1,000 categories": ["category"],
    "two keys": ["k", "day"],
    "a key for each 4 rows": ["uid"],
}
#: Each aggregator, and the function that a pandas user would pass instead.
GROUP_FUNCTIONS = {
    "Mean": (m.Mean(), lambda values: values.mean()),
    "Stddev": (m.Stddev(), lambda values: values.std()),
    "Max": (m.Max(), lambda values: values.max()),
}
GROUP_COUNT = 2000


def group_with_polars(frame, keys):
    return frame.group_by(keys).agg(n=pl.len(), mean=pl.mean("v"), max=pl.max("v"))


def group_with_pandas(frame, keys):
    groups = frame.groupby(keys, as_index=False)
    return groups.agg(n=("v", "size"), mean=("v", "mean"), max=("v", "max"))


def compare_frames(row_count):
    frame = pl.read_parquet(get_events_path(row_count), columns=["k", "uid", "v"])
    frame = frame.with_columns(
        day=pl.col("uid") % 30, category=pl.col("k").cast(pl.Categorical)
    ).rechunk()
    pandas_frame = frame.to_pandas()
    for name, keys in KEYS.items():
        timing, peer_timing = measure_interleaved(
            [
                partial(m.aggregate_frame, frame, STATS, keys),
                partial(group_with_polars, frame, keys),
            ],
            row_count,
        )
        assert_frame_equal(timing.result, peer_timing.result.sort(keys), check_dtypes=False)
        yield compare_times(f"Polars, {name}", timing, "group_by", peer_timing, max_ratio=1.5)
        functions = [
            partial(m.aggregate_frame, pandas_frame, STATS, keys),
            partial(group_with_pandas, pandas_frame, keys),
        ]
        timing, peer_timing = measure_interleaved(functions, row_count)
        pd.testing.assert_frame_equal(timing.result, peer_timing.result)
        yield compare_rates(f"pandas, {name}", timing, "groupby", peer_timing, min_ratio=2)


def compare_small_groups(rows_per_group):
    row_count = GROUP_COUNT * rows_per_group
    rng = np.random.default_rng(rows_per_group)
    values = np.where(rng.random(row_count) < 0.05, np.nan, rng.lognormal(size=row_count))
    groups = pd.Series(values).groupby(rng.integers(GROUP_COUNT, size=row_count))
    for name, functions in GROUP_FUNCTIONS.items():
        timing, peer_timing = measure_interleaved(
            [partial(groups.agg, function) for function in functions], row_count
        )
        np.testing.assert_allclose(timing.result.astype(float), peer_timing.result)
        workload = f"groupby().agg({name}), {rows_per_group:,} rows a group"
        yield compare_times(workload, timing, "lambda", peer_timing, max_ratio=2)


def run_benchmark(scale):
    yield from compare_frames(int(10_000_000 * scale))
    for rows_per_group in 10, 1000:
        yield from compare_small_groups(rows_per_group)
