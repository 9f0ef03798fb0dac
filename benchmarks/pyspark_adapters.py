"""The PySpark adapters compared with idiomatic PySpark code, on one warm local session."""

import math
import os
import sys
import tempfile

from datasketch import HyperLogLog
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from benchmarks.harness import compare_rates, measure_time
from benchmarks.workloads import FEW_KEYS, MANY_KEYS, get_events_path
from monoidal.runners import spark as adapters


def create_local_session(warehouse_directory):
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "2g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
        "spark.sql.warehouse.dir": warehouse_directory,
        "spark.sql.shuffle.partitions": os.cpu_count(),
    }
    return SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()


def aggregate_with_plain_rdd(pairs):
    """Aggregate `pairs` with `aggregateByKey`. A state is [count, sum, maximum, HLL sketch]."""

    def add_row(state, row):
        state[0] += 1
        state[1] += row["v"]
        state[2] = max(state[2], row["v"])
        state[3].update(row["user"].encode())
        return state

    def merge_states(left, right):
        left[3].merge(right[3])
        return [left[0] + right[0], left[1] + right[1], max(left[2], right[2]), left[3]]

    def finalize_state(state):
        count, total, maximum, sketch = state
        return count, total / count, maximum, sketch.count()

    initial_state = [0, 0.0, -math.inf, HyperLogLog(p=12)]
    states = pairs.aggregateByKey(initial_state, add_row, merge_states)
    return states.mapValues(finalize_state).collectAsMap()


def assert_few_keys_match(results, peer_results):
    """Compare two mappings from key to (count, mean, maximum, distinct user count)."""
    assert results.keys() == peer_results.keys()
    for key, (count, mean, maximum, user_count) in results.items():
        peer_count, peer_mean, peer_maximum, peer_user_count = peer_results[key]
        assert (count, maximum) == (peer_count, peer_maximum)
        assert math.isclose(mean, peer_mean, rel_tol=1e-9)
        assert math.isclose(user_count, peer_user_count, rel_tol=0.15, abs_tol=3)


def benchmark_rdd(spark, row_count):
    table = spark.read.parquet(str(get_events_path(row_count))).select("k", "v", "user")
    rows = table.repartition(os.cpu_count()).rdd
    pairs = rows.map(lambda row: (row[0], {"v": row[1], "user": row[2]}))
    pairs.cache().count()  # Materialize the pairs, so that neither side's time includes that.
    timing = measure_time(
        lambda: adapters.aggregate_by_key(pairs, FEW_KEYS).collectAsMap(), row_count
    )
    peer_timing = measure_time(lambda: aggregate_with_plain_rdd(pairs), row_count, repeats=2)
    pairs.unpersist()
    results = {key: list(record.values()) for key, record in timing.result.items()}
    assert_few_keys_match(results, peer_timing.result)
    return compare_rates(
        "PySpark RDD, few keys", timing, "aggregateByKey, datasketch", peer_timing, min_ratio=2
    )


def benchmark_dataframe(spark, row_count):
    def collect_by_key(results):
        return {key: values for key, *values in results.collect()}

    def collect_summary(results):
        return results.agg(F.count("*"), F.sum("n"), F.min("max"), F.avg("mean")).first()

    table = spark.read.parquet(str(get_events_path(row_count)))
    exact_aggregates = F.count("*").alias("n"), F.avg("v").alias("mean"), F.max("v").alias("max")
    distinct_users = F.hll_sketch_estimate(F.hll_sketch_agg("user", 12))
    timing = measure_time(
        lambda: collect_by_key(adapters.aggregate(table, FEW_KEYS, by="k")), row_count
    )
    peer_timing = measure_time(
        lambda: collect_by_key(table.groupBy("k").agg(*exact_aggregates, distinct_users)), row_count
    )
    assert_few_keys_match(timing.result, peer_timing.result)
    yield compare_rates(
        "PySpark DataFrame, few keys", timing, "Spark SQL, hll_sketch_agg", peer_timing, min_ratio=2
    )

    row_count //= 5
    table = spark.read.parquet(str(get_events_path(row_count)))
    timing = measure_time(
        lambda: collect_summary(adapters.aggregate(table, MANY_KEYS, by="uid")),
        row_count,
        repeats=1,
    )
    peer_timing = measure_time(
        lambda: collect_summary(table.groupBy("uid").agg(*exact_aggregates)), row_count, repeats=1
    )
    *exact_values, mean = timing.result
    *peer_exact_values, peer_mean = peer_timing.result
    assert exact_values == peer_exact_values
    assert math.isclose(mean, peer_mean, rel_tol=1e-9)
    yield compare_rates("PySpark DataFrame, many keys", timing, "Spark SQL", peer_timing)


def run_benchmark(scale):
    with tempfile.TemporaryDirectory() as directory, create_local_session(directory) as spark:
        yield benchmark_rdd(spark, int(2_000_000 * scale))
        yield from benchmark_dataframe(spark, int(20_000_000 * scale))
