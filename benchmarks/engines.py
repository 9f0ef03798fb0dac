"""Aggregation on Flink and Spark, compared with plain Beam on the same engine.

It uses the engines that `make engines` downloads. Engine start-up and job start-up are reported
separately; job start-up is each side's time for a tiny input. Ratios are reported both excluding
and including job start-up.
"""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

import apache_beam as beam
import polars as pl
import pyarrow as pa

from benchmarks.aggregation import assert_results_match, remote_pipelines
from benchmarks.harness import ComparisonRow, compare_rates, measure_time, sum_counter
from benchmarks.plain_beam import aggregate_many_keys, write_results
from benchmarks.workloads import FEW_KEYS, MANY_KEYS, get_events_copy_paths, get_events_path
from monoidal import pipelines as mp
from monoidal.runners import counters, pipeline, stop_engine
from monoidal.runners.pipeline_options import parse_options
from monoidal.runners.portable.engines import ENGINES
from monoidal.runners.portable.job_service import acquire_job_service

STARTUP_ROW_COUNT = 1_000
MAX_RATIO_TO_EMBEDDED = 2.5


def iterate_engines():
    """Configure each downloaded engine and yield its runner name. Stop the engine at the end."""
    for runner in ("flink", "spark"):
        engine_directory = Path(__file__).parents[1] / ".engines" / runner
        os.environ.setdefault(f"MONOIDAL_{runner.upper()}", str(engine_directory))
        yield runner
    stop_engine()


def run_monoidal(runner, paths, aggregator, key, output_directory):
    with pipeline(runner) as p:
        p | mp.Read(paths) | mp.Aggregate(aggregator, by=key) | mp.Write(f"{output_directory}/")
    return counters(p.result)


def run_plain_beam(runner, paths, aggregator, key, output_directory):
    (path,) = paths
    with pipeline(runner) as p:
        rows = p | beam.io.ReadFromParquet(str(path), columns=[key, "v"])
        write_results(aggregate_many_keys(rows), output_directory, (key, pa.int64()))


def time_plain_few_keys(runner, output_directory, row_count, repeats):
    """Submit from the second interpreter, with the service and options of `pipeline(runner)`."""
    engine = ENGINES[runner](None, pl.thread_pool_size(), 0, parse_options([], {}))
    path = str(get_events_path(row_count))
    with acquire_job_service(engine) as service:
        return remote_pipelines.time_few_keys_on_engine(
            service.address, engine.get_job_options(), path, output_directory, row_count, repeats
        )


def time_job(run_job, runner, row_count, aggregator, key, copy_count=1, repeats=1):
    """Time `run_job` on `copy_count` copies of `events`. The result is (output table, counters)."""
    paths = get_events_copy_paths(row_count, copy_count)
    with tempfile.TemporaryDirectory() as output_directory:
        if run_job is run_plain_beam and aggregator is FEW_KEYS:
            timing = time_plain_few_keys(runner, output_directory, row_count, repeats)
        else:
            timing = measure_time(
                lambda: run_job(runner, paths, aggregator, key, output_directory),
                row_count * copy_count,
                repeats,
            )
        table = pl.read_parquet(f"{output_directory}/part*")
        assert table["n"].sum() == timing.item_count
        return replace(timing, result=(table, timing.result))


def measure_startup_seconds(run_job, runner, aggregator, key, repeats):
    return time_job(run_job, runner, STARTUP_ROW_COUNT, aggregator, key, repeats=repeats).seconds


def benchmark_workload(
    workload,
    runner,
    aggregator,
    key,
    *,
    row_count,
    copy_count,
    peer_row_count,
    startup_seconds,
    peer_startup_seconds,
):
    timing = time_job(run_monoidal, runner, row_count, aggregator, key, copy_count)
    peer_timing = time_job(run_plain_beam, runner, peer_row_count, aggregator, key)
    table, counters_by_step = timing.result
    peer_table, _ = peer_timing.result
    embedded = time_job(run_monoidal, "direct", row_count, aggregator, key, copy_count, repeats=2)
    embedded_table, _ = embedded.result
    assert table.sort(key).equals(embedded_table.sort(key))
    small_table, _ = time_job(run_monoidal, "direct", peer_row_count, aggregator, key).result
    assert_results_match(small_table, peer_table)

    if timing.seconds > 1.2 * startup_seconds and peer_timing.seconds > 1.2 * peer_startup_seconds:
        net_timing = replace(timing, seconds=timing.seconds - startup_seconds)
        peer_net_timing = replace(peer_timing, seconds=peer_timing.seconds - peer_startup_seconds)
        yield compare_rates(
            workload, net_timing, "plain Beam", peer_net_timing, min_ratio=20, goal=50
        )
        ratio = net_timing.seconds / embedded.seconds
        yield ComparisonRow(
            workload,
            f"{net_timing.seconds:.1f} s",
            f"embedded runner: {embedded.seconds:.1f} s",
            f"{ratio:.2g}x peer time",
            f"within {MAX_RATIO_TO_EMBEDDED}x, goal 1.5x",
            target_met=ratio <= MAX_RATIO_TO_EMBEDDED,
        )
    else:
        yield ComparisonRow(workload, "too few rows: time is at most 1.2x job start-up")

    input_sizes = f"{timing.item_count / 1e6:g}M and {peer_timing.item_count / 1e6:g}M rows"
    label = f"{workload}, including job start-up ({input_sizes})"
    yield compare_rates(label, timing, "plain Beam", peer_timing)

    shuffled_bytes = sum_counter(counters_by_step, "bytes_shuffled")
    bytes_per_state = shuffled_bytes / sum_counter(counters_by_step, "rows_shuffled")
    input_bytes = copy_count * get_events_path(row_count).stat().st_size
    yield ComparisonRow(
        f"{workload}, shuffled",
        f"{shuffled_bytes / 1e6:.1f} MB, {bytes_per_state:.0f} bytes per state",
        ratio=f"{shuffled_bytes / input_bytes:.2g}x the input",
    )


def run_benchmark(scale):
    row_count = int(20_000_000 * scale)
    for runner in iterate_engines():
        cold_seconds = measure_startup_seconds(run_monoidal, runner, FEW_KEYS, "k", repeats=1)
        warm_seconds = measure_startup_seconds(run_monoidal, runner, FEW_KEYS, "k", repeats=2)
        peer_seconds = measure_startup_seconds(run_plain_beam, runner, FEW_KEYS, "k", repeats=2)
        yield ComparisonRow(
            f"{runner}, engine start-up", f"{cold_seconds - warm_seconds:.1f} s", "the same"
        )
        yield ComparisonRow(
            f"{runner}, job start-up", f"{warm_seconds:.1f} s", f"{peer_seconds:.1f} s"
        )
        yield from benchmark_workload(
            f"{runner}, few keys",
            runner,
            FEW_KEYS,
            "k",
            row_count=row_count,
            copy_count=5,  # The time for one copy is within the variance of job start-up.
            peer_row_count=row_count // 10,
            startup_seconds=warm_seconds,
            peer_startup_seconds=peer_seconds,
        )
        # This peer runs in the main interpreter, so its start-up time differs.
        peer_seconds = measure_startup_seconds(run_plain_beam, runner, MANY_KEYS, "uid", repeats=2)
        yield from benchmark_workload(
            f"{runner}, many keys",
            runner,
            MANY_KEYS,
            "uid",
            row_count=row_count,
            copy_count=1,
            peer_row_count=row_count // 20,
            startup_seconds=warm_seconds,
            peer_startup_seconds=peer_seconds,
        )
