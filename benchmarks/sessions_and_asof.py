"""Sessions and the as-of join, Parquet to Parquet, and Beam's own session windows.

The rows cover 30 days in random order. Their keys are Zipf, or 90% of them are one key.
"""

import tempfile
from copy import copy
from datetime import timedelta
from functools import partial
from pathlib import Path

import apache_beam as beam
import duckdb
import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

import monoidal as m
from benchmarks.harness import compare_rates, compare_times, get_cached_input, measure_interleaved
from monoidal import pipelines as mp
from monoidal.runners import pipeline

ROW_COUNT = 4_000_000
BEAM_ROW_COUNT = 100_000
KEY_COUNT = 20_000
GAP = timedelta(minutes=30)
TOLERANCE = timedelta(hours=1)
_SPAN_MICROSECONDS = 30 * 86_400 * 10**6
_STATS = m.Record(n=m.Count(), total=m.Sum("x"))


def get_input_path(row_count, distribution, seed):
    """Return a Parquet file with the keys `k`, the distinct times `t` and the floats `x`."""

    def write_input(path):
        rng = np.random.default_rng([row_count, seed])
        weights = 1 / np.arange(1, KEY_COUNT + 1)
        if distribution == "skewed":
            weights[0] = 9 * weights[1:].sum()
        # With distinct times, every peer selects the same match.
        times = rng.choice(_SPAN_MICROSECONDS, row_count, replace=False) + 1_700_000_000 * 10**6
        columns = {
            "k": rng.choice(KEY_COUNT, row_count, p=weights / weights.sum()) * 7919 % KEY_COUNT,
            "t": pl.Series(times).cast(pl.Datetime("us")),
            "x": rng.lognormal(size=row_count),
        }
        pl.DataFrame(columns).write_parquet(path, row_group_size=250_000, compression="snappy")

    return get_cached_input(f"times-{distribution}-{row_count}-{seed}.parquet", write_input)


def write_with_monoidal(transform, paths, output_directory):
    with pipeline("direct") as p:
        tables = tuple(p | f"Read {index}" >> mp.Read(path) for index, path in enumerate(paths))
        results = (tables if len(tables) > 1 else tables[0]) | copy(transform)
        _ = results | mp.Write(f"{output_directory}/monoidal/", format="parquet")
    return output_directory / "monoidal" / "*.parquet"


def write_with_duckdb(query, output_directory):
    path = output_directory / "duckdb.parquet"
    duckdb.sql(f"copy ({query}) to '{path}'")
    return path


def write_with_polars(query, output_directory):
    path = output_directory / "polars.parquet"
    query.sink_parquet(path, compression="snappy")
    return path


def compare_with_peers(workload, transform, paths, sql, polars_query, row_count, max_ratio, goal):
    with tempfile.TemporaryDirectory() as directory:
        jobs = [
            partial(write_with_monoidal, transform, paths, Path(directory)),
            partial(write_with_duckdb, sql, Path(directory)),
            partial(write_with_polars, polars_query, Path(directory)),
        ]
        timing, duckdb_timing, polars_timing = measure_interleaved(jobs, row_count)
        actual = pl.read_parquet(timing.result)
        sort_columns = actual.columns[:3]
        actual = actual.sort(sort_columns)
        for peer_timing in duckdb_timing, polars_timing:
            expected = pl.read_parquet(peer_timing.result).select(actual.columns)
            assert_frame_equal(actual, expected.sort(sort_columns), check_dtypes=False)
    yield compare_times(workload, timing, "DuckDB", duckdb_timing, max_ratio, goal)
    yield compare_times(workload, timing, "Polars", polars_timing)


def benchmark_sessions(row_count, distribution):
    path = get_input_path(row_count, distribution, seed=0)
    sql = f"""
        select min(t) as window_start, max(t) + interval 30 minute as window_end, k,
            count(*) as n, sum(x) as total
        from (
            select *, sum(is_new) over (partition by k order by t rows unbounded preceding) as id
            from (
                select *, (t - lag(t) over (partition by k order by t) >= interval 30 minute
                    is not false)::int as is_new
                from '{path}'
            )
        ) group by k, id"""
    is_new = (pl.col("k").diff() != 0) | (pl.col("t").diff() >= GAP)
    polars_query = (
        pl.scan_parquet(path)
        .sort("k", "t")
        .group_by(is_new.fill_null(True).cum_sum().alias("id"))
        .agg(
            pl.col("k").first(),
            window_start=pl.col("t").min(),
            window_end=pl.col("t").max() + GAP,
            n=pl.len(),
            total=pl.col("x").sum(),
        )
        .drop("id")
    )
    transform = mp.Aggregate(_STATS, "k", time="t", gap="30m")
    workload = f"sessions, {distribution} keys"
    return compare_with_peers(workload, transform, [path], sql, polars_query, row_count, 1, 0.5)


def benchmark_asof_join(row_count, distribution):
    left = get_input_path(row_count, distribution, seed=0)
    right = get_input_path(row_count // 2, distribution, seed=1)
    sql = f"""
        select l.*, r.t as t_right, r.x as x_right
        from '{left}' l asof join '{right}' r on l.k = r.k and l.t >= r.t
        where l.t - r.t <= interval 1 hour"""
    left_frame, right_frame = (pl.scan_parquet(path).sort("t") for path in (left, right))
    polars_query = left_frame.join_asof(
        right_frame, on="t", by="k", tolerance=TOLERANCE, coalesce=False, check_sortedness=False
    ).drop_nulls("t_right")
    transform = mp.Join("k", asof="t", tolerance="1h")
    workload = f"as-of join, {distribution} keys"
    paths = [left, right]
    return compare_with_peers(workload, transform, paths, sql, polars_query, row_count, 1.5, 1)


def count_in_beam_sessions(path, transform):
    """Apply `transform` to rows in Beam's sessions. Return its sorted (key, start, count)."""

    def add_timestamp(row):
        return beam.window.TimestampedValue(row, row["milliseconds"] / 1000)

    def format_result(pair, window=beam.DoFn.WindowParam):
        return f"{pair[0]} {window.start.micros} {pair[1]}"

    with tempfile.TemporaryDirectory() as directory:
        with pipeline("direct") as p:
            _ = (
                p
                | mp.Read(path)
                | mp.Project("k", milliseconds=pl.col("t").dt.epoch("ms"))
                | mp.ToRows()
                | beam.Map(add_timestamp)
                | beam.WindowInto(beam.window.Sessions(GAP.total_seconds()))
                | transform
                | beam.Map(format_result)
                | "Global window" >> beam.WindowInto(beam.window.GlobalWindows())
                | beam.io.WriteToText(f"{directory}/sessions", shard_name_template="")
            )
        return sorted(Path(directory, "sessions").read_text().splitlines())


def benchmark_beam_sessions(row_count):
    path = get_input_path(row_count, "Zipf", seed=0)
    transforms = [
        mp.Aggregate(m.Count(), "k") | beam.Map(lambda row: (row["k"], row["value"])),
        beam.Map(lambda row: (row["k"], 1)) | beam.CombinePerKey(sum),
    ]
    jobs = [partial(count_in_beam_sessions, path, transform) for transform in transforms]
    timing, peer_timing = measure_interleaved(jobs, row_count, repeats=2)
    assert timing.result == peer_timing.result
    return compare_rates("Beam's session windows", timing, "plain Beam", peer_timing, 2)


def run_benchmark(scale):
    for distribution in ("Zipf", "skewed"):
        yield from benchmark_sessions(int(ROW_COUNT * scale), distribution)
        yield from benchmark_asof_join(int(ROW_COUNT * scale), distribution)
    yield benchmark_beam_sessions(int(BEAM_ROW_COUNT * scale))
