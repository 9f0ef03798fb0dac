"""Saving and merging states, compared with aggregating raw rows; time windows, with DuckDB."""

import tempfile
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import polars as pl

import monoidal as m
from benchmarks.harness import compare_times, get_cached_input, measure_time
from benchmarks.workloads import get_events_copy_paths, get_events_path
from monoidal import pipelines as mp
from monoidal.runners import pipeline

DAY_COUNT = 4
AGGREGATOR = m.Record(
    n=m.Count(),
    mean=m.Mean("v"),
    stddev=m.Stddev("v"),
    max=m.Max("v"),
    distinct=m.ApproxDistinct("k"),
)


def run_benchmark(scale):
    with tempfile.TemporaryDirectory() as output_directory:
        yield from _benchmark_states(int(4_000_000 * scale), Path(output_directory))
        yield from _benchmark_change_log(int(4_000_000 * scale), Path(output_directory))
        yield from _benchmark_windows(int(10_000_000 * scale), Path(output_directory))


def _run_job(source, transform, sink):
    with pipeline("direct") as p:
        _ = p | source | transform | sink


def _benchmark_states(row_count, output_directory):
    day_paths = get_events_copy_paths(row_count, DAY_COUNT)
    path = day_paths[0]
    day_indices = iter(range(DAY_COUNT))

    def aggregate_rows(day_count, output_name):
        sink = mp.Write(f"{output_directory}/{output_name}/")
        _run_job(mp.Read(day_paths[:day_count]), mp.Aggregate(AGGREGATOR, "uid"), sink)

    def save_next_day():
        index = next(day_indices)
        sink = mp.WriteStates(output_directory / f"day{index}.state")
        _run_job(mp.Read(day_paths[index]), mp.Aggregate(AGGREGATOR, "uid").states(), sink)

    # The days are copies of one file.
    def merge_to_results():
        source = mp.ReadStates(output_directory / "day*.state")
        _run_job(source, mp.Rollup(assume_disjoint=True), mp.Write(f"{output_directory}/merged/"))

    def merge_to_states():
        source = mp.ReadStates(output_directory / "day*.state")
        _run_job(
            source,
            mp.Rollup(assume_disjoint=True).states(),
            mp.WriteStates(output_directory / "all"),
        )

    def read_results(output_name):
        return pl.read_parquet(f"{output_directory}/{output_name}/part-*").sort("uid")

    key_count = pl.read_parquet(path, columns=["uid"]).n_unique()
    save_timing = measure_time(save_next_day, row_count, repeats=DAY_COUNT)
    results_timing = measure_time(lambda: aggregate_rows(1, "one"), row_count, repeats=2)
    workload = f"Aggregate and save, {key_count:,} keys (rows)"
    yield compare_times(workload, save_timing, "results to Parquet", results_timing)

    states_per_day = pl.read_parquet(output_directory / "day0.state", columns=["uid"]).height
    state_count = DAY_COUNT * states_per_day
    merge_timing = measure_time(merge_to_results, state_count, repeats=2)
    raw_timing = measure_time(lambda: aggregate_rows(DAY_COUNT, "raw"), state_count, repeats=1)
    assert read_results("merged").equals(read_results("raw"))
    workload = f"Merge {DAY_COUNT} states of {key_count:,} keys"
    peer_name = "raw rows, 4 per key"
    yield compare_times(f"{workload} (states)", merge_timing, peer_name, raw_timing)
    merge_timing = measure_time(merge_to_states, state_count, repeats=2)
    yield compare_times(f"{workload} and save (states)", merge_timing, peer_name, raw_timing)


def _benchmark_change_log(row_count, output_directory):
    """A quarter of the inserted rows are deleted again."""

    def write_change_log(path):
        events = pl.read_parquet(get_events_path(row_count), columns=["uid", "v"])
        deletions = events.head(row_count // 4).with_columns(op=-1)
        log = pl.concat([events.with_columns(op=1), deletions])
        log.sample(fraction=1, shuffle=True, seed=1).write_parquet(path, row_group_size=250_000)

    path = get_cached_input(f"change-log-{row_count}.parquet", write_change_log)
    shards = f"{output_directory}/net/"
    peer_path = output_directory / "net.parquet"
    aggregate = mp.Aggregate(m.Record(n=m.Count(), total=m.Sum("v")), "uid", sign="op")
    query = f"select uid, sum(op)::bigint as n, sum(op * v) from '{path}' group by uid having n > 0"
    timing = measure_time(lambda: _run_job(mp.Read(path), aggregate, mp.Write(shards)), row_count)
    peer_timing = measure_time(lambda: duckdb.sql(f"copy ({query}) to '{peer_path}'"), row_count)
    actual, expected = (
        pl.read_parquet(source, columns=["uid", "n"]).sort("uid")
        for source in (f"{shards}part-*", peer_path)
    )
    assert actual.equals(expected)
    workload = f"Change log, {actual.height:,} keys (inserted rows)"
    yield compare_times(workload, timing, "DuckDB", peer_timing)


def _get_timestamps_path(row_count):
    """Return a Parquet file with timestamps `at`, uniform over 2024, and uniform floats `v`."""

    def write_timestamps(path):
        rng = np.random.default_rng(row_count)
        microseconds = 1_704_067_200_000_000 + rng.integers(0, 366 * 86_400_000_000, row_count)
        timestamps = pl.Series(microseconds).cast(pl.Datetime("us", "UTC"))
        table = pl.DataFrame({"at": timestamps, "v": rng.random(row_count)})
        table.write_parquet(path, row_group_size=250_000, compression="snappy")

    return get_cached_input(f"times-{row_count}.parquet", write_timestamps)


def _benchmark_windows(row_count, output_directory):
    path = _get_timestamps_path(row_count)
    output_path = output_directory / "windows.parquet"
    aggregator = m.Record(n=m.Count(), max=m.Max("v"))
    time_zone = "America/New_York"
    connection = duckdb.connect()
    connection.sql(f"set timezone = '{time_zone}'")

    def run_monoidal(transform):
        _run_job(mp.Read(path), transform, mp.Write(output_path))

    def run_duckdb(window_start_sql):
        columns = f"epoch_us({window_start_sql}), count(*), max(v)"
        return connection.sql(f"select {columns} from '{path}' group by 1 order by 1").fetchall()

    for workload, window_options, window_start_sql in [
        ("Hourly windows", {"window": "1h"}, 'time_bucket(interval 1 hour, "at")'),
        (
            f"Daily windows in {time_zone}",
            {"window": "1d", "tz": time_zone},
            "date_trunc('day', \"at\")",
        ),
    ]:
        transform = mp.Aggregate(aggregator, time="at", **window_options)
        timing = measure_time(partial(run_monoidal, transform), row_count)
        peer_timing = measure_time(partial(run_duckdb, window_start_sql), row_count, repeats=1)
        table = pl.read_parquet(output_path).with_columns(pl.col("window_start").dt.epoch("us"))
        assert table.rows() == peer_timing.result
        yield compare_times(f"{workload} (rows)", timing, "DuckDB", peer_timing)
