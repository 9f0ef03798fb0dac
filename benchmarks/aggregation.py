"""Aggregation by few keys and by many, compared with plain Beam, Spark SQL, DuckDB and Polars."""

import subprocess
import sys
from functools import partial

import apache_beam as beam
import duckdb
import numpy as np
import polars as pl

from benchmarks.embedded import aggregate_file, concat_batches, run_embedded
from benchmarks.harness import (
    ComparisonRow,
    compare_rates,
    compare_times,
    interleave_timers,
    measure_time,
)
from benchmarks.plain_beam import aggregate_many_keys
from benchmarks.workloads import FEW_KEYS, MANY_KEYS, get_events_path
from monoidal import pipelines as mp
from tests.support.second_interpreter import RemoteModule

remote_pipelines = RemoteModule("benchmarks.datasketches_pipelines")

MEAN_COLUMN_INDEX = 2
DISTINCT_COUNT_COLUMN_INDEX = 4


def pairs_to_frame(pairs):
    return pl.DataFrame([(key, *results) for key, results in pairs], orient="row")


def assert_results_match(table, peer_table):
    """Compare keys, counts and maxima exactly, and means and distinct counts with a tolerance.

    The peers round their sums and use different hash functions.
    """
    table = table.sort(table.columns[0])
    peer_table = peer_table.sort(peer_table.columns[0])
    for index, (column, peer_column) in enumerate(zip(table, peer_table, strict=True)):
        if index == MEAN_COLUMN_INDEX:
            np.testing.assert_allclose(column, peer_column, rtol=1e-9)
        elif index == DISTINCT_COUNT_COLUMN_INDEX:
            assert np.median(np.abs(peer_column / column - 1)) < 0.2
        else:
            assert (column == peer_column).all()


def create_spark_session():
    from pyspark.sql import SparkSession

    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "8g",
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
        "spark.sql.shuffle.partitions": 8,
        "spark.log.level": "ERROR",
    }
    return SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()


def time_plain_few_keys(row_count):
    return remote_pipelines.time_few_keys(str(get_events_path(row_count)), row_count)


def time_plain_many_keys(row_count):
    source = beam.io.ReadFromParquet(str(get_events_path(row_count)), columns=["uid", "v"])

    def build_pipeline(p):
        return aggregate_many_keys(p | source)

    return measure_time(lambda: run_embedded(build_pipeline), row_count, repeats=1)


def benchmark_workload(
    workload, row_count, aggregator, key, time_plain_beam, spark, *, spark_min_ratio, duckdb_goal
):
    path = get_events_path(row_count)
    small_path = get_events_path(row_count // 20)
    has_distinct_count = aggregator is FEW_KEYS
    timing = measure_time(lambda: aggregate_file(path, aggregator, key), row_count, repeats=5)
    table = concat_batches(timing.result)

    peer_timing = time_plain_beam(row_count // 20)
    small_table = concat_batches(aggregate_file(small_path, aggregator, key))
    assert_results_match(small_table, pairs_to_frame(peer_timing.result))
    yield compare_rates(workload, timing, "plain Beam", peer_timing, min_ratio=50, goal=100)

    def build_query(distinct_count_sql, source):
        columns = [key, "count(*)", "avg(v)", "max(v)"]
        if has_distinct_count:
            columns.append(distinct_count_sql)
        return f"select {', '.join(columns)} from {source} group by 1"

    spark.read.parquet(str(path)).createOrReplaceTempView("events")
    query = build_query("hll_sketch_estimate(hll_sketch_agg(user, 12))", "events")
    # The noop sink discards the results in the JVM, so their transfer to Python is not timed.
    peer_timing = measure_time(
        lambda: spark.sql(query).write.format("noop").mode("overwrite").save(), row_count, repeats=2
    )
    assert_results_match(table, pl.DataFrame(spark.sql(query).toArrow()))
    yield compare_rates(workload, timing, "Spark SQL", peer_timing, min_ratio=spark_min_ratio)

    query = build_query('approx_count_distinct("user")', f"'{path}'")
    peer_timing = measure_time(lambda: duckdb.execute(query).to_arrow_table(), row_count)
    assert_results_match(table, pl.DataFrame(peer_timing.result))
    yield compare_times(workload, timing, "DuckDB", peer_timing, goal=duckdb_goal)

    expressions = [pl.len(), pl.col("v").mean(), pl.col("v").max().alias("max")]
    if has_distinct_count:
        expressions.append(pl.col("user").approx_n_unique())
    plan = pl.scan_parquet(path).group_by(key).agg(*expressions)
    peer_timing = measure_time(plan.collect, row_count)
    assert_results_match(table, peer_timing.result)
    yield compare_times(workload, timing, "Polars", peer_timing)


def benchmark_row_inputs(row_count):
    def read_rows(p):
        path = str(get_events_path(row_count))
        return p | beam.io.ReadFromParquet(path, columns=["k", "v", "user"])

    def build_with_aggregate(p):
        return read_rows(p) | mp.Aggregate(FEW_KEYS, by="k")

    def build_with_combine_fn(p):
        pairs = read_rows(p) | beam.Map(lambda row: (row["k"], row))
        return pairs | beam.CombinePerKey(mp.combine_fn(FEW_KEYS))

    peer_timing, aggregate_timing, combine_fn_timing = interleave_timers(
        [
            lambda: time_plain_few_keys(row_count),
            lambda: measure_time(partial(run_embedded, build_with_aggregate), row_count, repeats=1),
            lambda: measure_time(
                partial(run_embedded, build_with_combine_fn), row_count, repeats=1
            ),
        ]
    )
    peer_table = pairs_to_frame(peer_timing.result)

    assert_results_match(pl.DataFrame(aggregate_timing.result), peer_table)
    workload = "few keys, dict rows into `Aggregate`"
    yield compare_rates(
        workload, aggregate_timing, "plain Beam", peer_timing, min_ratio=2.5, goal=4
    )

    pairs = [(key, record.values()) for key, record in combine_fn_timing.result]
    assert_results_match(pairs_to_frame(pairs), peer_table)
    workload = "few keys, `combine_fn` in `CombinePerKey`"
    yield compare_rates(workload, combine_fn_timing, "plain Beam", peer_timing, min_ratio=1, goal=2)


def measure_peak_megabytes(row_count):
    program = (
        "from benchmarks.aggregation import *;"
        f"aggregate_file(get_events_path({row_count}), FEW_KEYS, 'k');"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    get_events_path(row_count)  # Generate the input outside the measured process.
    peak_kilobytes = int(subprocess.check_output([sys.executable, "-c", program]))
    return peak_kilobytes / 1024


def run_benchmark(scale):
    row_count = int(20_000_000 * scale)
    spark = create_spark_session()
    time_plain_few_keys(1_000)  # Warm up the second interpreter, since its peer is timed once.
    yield from benchmark_workload(
        "events, few keys",
        row_count,
        FEW_KEYS,
        "k",
        time_plain_few_keys,
        spark,
        spark_min_ratio=5,
        duckdb_goal=1.5,
    )
    yield from benchmark_workload(
        "events, many keys",
        row_count,
        MANY_KEYS,
        "uid",
        time_plain_many_keys,
        spark,
        spark_min_ratio=1.5,
        duckdb_goal=2,
    )
    spark.stop()
    yield from benchmark_row_inputs(row_count // 20)
    peak_megabytes = measure_peak_megabytes(row_count)
    baseline_megabytes = measure_peak_megabytes(row_count // 10)
    yield ComparisonRow(
        "peak memory, few keys",
        f"{peak_megabytes:.0f} MB",
        f"10% of the rows: {baseline_megabytes:.0f} MB",
        f"{peak_megabytes / baseline_megabytes:.2f}x",
        "at most 1.3x",
        target_met=peak_megabytes <= 1.3 * baseline_megabytes,
    )
