"""Joins and set operators compared with plain Beam and DuckDB, and each join's shuffle volume."""

import shutil
from functools import partial

import apache_beam as beam
import duckdb
import numpy as np
import polars as pl

from benchmarks.embedded import concat_batches, run_embedded
from benchmarks.harness import (
    DATA_DIRECTORY,
    ComparisonRow,
    compare_rates,
    compare_times,
    get_cached_input,
    measure_time,
    sum_counter,
)
from benchmarks.workloads import get_events_path
from monoidal import pipelines as mp
from monoidal.runners import counters, pipeline

#: Plain Beam's row count is Monoidal's divided by this.
PLAIN_BEAM_ROW_DIVISOR = 20


def get_table_path(name, row_count, generate_table):
    def write_table(path):
        rng = np.random.default_rng(row_count + 1)
        generate_table(rng).write_parquet(path, row_group_size=250_000, compression="snappy")

    return get_cached_input(f"{name}-{row_count}.parquet", write_table)


def get_users_path(event_count, stride=1):
    """Return a file with one row for one in every `stride` `uid`s of `events`, in random order."""

    def generate_users(rng):
        user_ids = pl.Series(rng.permutation(event_count // 4)[::stride])
        ages = rng.integers(18, 90, len(user_ids))
        return pl.DataFrame({"uid": user_ids, "user": user_ids.cast(str), "age": ages})

    return get_table_path(f"users-{stride}", event_count, generate_users)


def get_permuted_events_path(row_count):
    """Return `k` and `uid` of `events` with `uid` permuted, so that some rows occur in both."""

    def generate_events(rng):
        frame = pl.read_parquet(get_events_path(row_count), columns=["k", "uid"])
        return frame.with_columns(uid=rng.permutation(frame["uid"].to_numpy()))

    return get_table_path("permuted-events", row_count, generate_events)


def get_skewed_events_path(row_count):
    """Return `events` with the same `uid` in half of the rows."""

    def generate_events(rng):
        frame = pl.read_parquet(get_events_path(row_count), columns=["k", "uid", "v"])
        return frame.with_columns(uid=np.where(rng.random(row_count) < 0.5, 7, frame["uid"]))

    return get_table_path("skewed-events", row_count, generate_events)


def compute_fingerprint(frame):
    """Return a value that is equal for equal multisets of rows."""
    return frame.height, frame.columns, int(frame.hash_rows().to_numpy().sum())


def run_monoidal(inputs, create_operator):
    def build_pipeline(p):
        tables = tuple(p | mp.Read(path, columns=columns) for path, columns in inputs)
        return tables | create_operator()

    return run_embedded(build_pipeline)


def run_plain_beam(inputs, build_operator):
    def build_pipeline(p):
        tables = [
            p | path.name >> beam.io.ReadFromParquet(str(path), columns=columns)
            for path, columns in inputs
        ]
        return build_operator(*tables)

    return run_embedded(build_pipeline)


def cogroup_tables(left, right, to_pair):
    left_pairs = left | "Key left" >> beam.Map(to_pair)
    right_pairs = right | "Key right" >> beam.Map(to_pair)
    return (left_pairs, right_pairs) | beam.CoGroupByKey()


def build_plain_join(key, left, right):
    def join_groups(_, groups):
        left_rows, right_rows = groups
        return (left_row | right_row for left_row in left_rows for right_row in right_rows)

    return cogroup_tables(left, right, lambda row: (row[key], row)) | beam.FlatMapTuple(join_groups)


def build_plain_union(*tables):
    return tables | beam.Flatten() | beam.Map(lambda row: (row["k"], row["uid"])) | beam.Distinct()


def build_plain_membership_filter(left, right, *, is_in_right):
    """Keep the distinct rows of `left` whose membership in `right` equals `is_in_right`."""

    def select_row(row, groups):
        left_group, right_group = groups
        return [row] if left_group and bool(right_group) == is_in_right else []

    groups = cogroup_tables(left, right, lambda row: ((row["k"], row["uid"]), None))
    return groups | beam.FlatMapTuple(select_row)


def count_input_rows(inputs):
    return sum(pl.scan_parquet(path).select(pl.len()).collect().item() for path, _ in inputs)


def benchmark_operator(
    workload, row_count, get_inputs, create_operator, build_plain_operator, query_template
):
    """Compare one operator with plain Beam and DuckDB. Rates count the rows of both tables.

    `get_inputs(row_count)` returns a (path, columns) pair for each table.
    """
    inputs = get_inputs(row_count)
    small_inputs = get_inputs(row_count // PLAIN_BEAM_ROW_DIVISOR)
    input_row_count = count_input_rows(inputs)
    timing = measure_time(lambda: run_monoidal(inputs, create_operator), input_row_count)

    peer_timing = measure_time(
        lambda: run_plain_beam(small_inputs, build_plain_operator),
        count_input_rows(small_inputs),
        repeats=1,
    )
    small_table = concat_batches(run_monoidal(small_inputs, create_operator))
    peer_table = pl.DataFrame(peer_timing.result, small_table.schema, orient="row")
    assert compute_fingerprint(small_table) == compute_fingerprint(peer_table)
    yield compare_rates(workload, timing, "plain Beam", peer_timing, min_ratio=20, goal=50)

    subqueries = [f"(select {', '.join(columns)} from '{path}')" for path, columns in inputs]
    query = query_template.format(*subqueries)
    peer_timing = measure_time(
        lambda: duckdb.sql(query).to_arrow_table(), input_row_count, repeats=2
    )
    peer_fingerprint = compute_fingerprint(pl.DataFrame(peer_timing.result))
    assert compute_fingerprint(concat_batches(timing.result)) == peer_fingerprint
    yield compare_times(workload, timing, "DuckDB", peer_timing, goal=3)


def get_join_inputs(key, user_stride, row_count):
    return [
        (get_events_path(row_count), ["k", key, "v"]),
        (get_users_path(row_count, user_stride), [key, "age"]),
    ]


def get_set_inputs(row_count):
    return [
        (get_events_path(row_count // 2), ["k", "uid"]),
        (get_permuted_events_path(row_count // 2), ["k", "uid"]),
    ]


def benchmark_throughput(row_count):
    for workload, key, user_stride in [
        ("join, integer keys", "uid", 1),
        ("join, string keys", "user", 1),
        ("join with a small table", "uid", 100),
    ]:
        get_inputs = partial(get_join_inputs, key, user_stride)
        query_template = f'select * from {{}} join {{}} using ("{key}")'
        yield from benchmark_operator(
            workload, row_count, get_inputs, mp.Join, partial(build_plain_join, key), query_template
        )

    build_plain_intersect = partial(build_plain_membership_filter, is_in_right=True)
    build_plain_difference = partial(build_plain_membership_filter, is_in_right=False)
    for workload, create_operator, build_plain_operator, query_template in [
        ("union", mp.Union, build_plain_union, "{} union {}"),
        ("intersect", mp.Intersect, build_plain_intersect, "{} intersect {}"),
        ("difference", mp.Difference, build_plain_difference, "{} except {}"),
    ]:
        yield from benchmark_operator(
            workload,
            row_count,
            get_set_inputs,
            create_operator,
            build_plain_operator,
            query_template,
        )


def measure_join_metrics(left_path, right_path, strategies):
    """Map each of `strategies` to its counters and `skew`: maximum / mean partition size."""
    metrics_by_strategy = {}
    fingerprints = []
    pipelines = []

    def build_pipeline(strategy, p):
        pipelines.append(p)
        left = p | mp.Read(left_path, columns=["k", "uid", "v"])
        right = p | mp.Read(right_path, columns=["uid", "age"])
        return (left, right) | mp.Join(strategy=strategy)

    for strategy in strategies:
        batches = run_embedded(partial(build_pipeline, strategy))
        fingerprints.append(compute_fingerprint(concat_batches(batches)))
        pipeline_result = pipelines.pop().result
        counters_by_step = counters(pipeline_result)
        metrics = {
            name: sum_counter(counters_by_step, name)
            for name in ("rows_shuffled", "bytes_shuffled", "bytes_broadcast")
        }
        for distribution in pipeline_result.metrics().query()["distributions"]:
            metrics["skew"] = distribution.result.max / distribution.result.mean
        metrics_by_strategy[strategy] = metrics
    assert all(fingerprint == fingerprints[0] for fingerprint in fingerprints)
    return metrics_by_strategy


def format_volume(metrics):
    return (
        f"{metrics['rows_shuffled']:,} rows, {metrics['bytes_shuffled'] / 1e6:.1f} MB shuffled;"
        f" {metrics['bytes_broadcast'] / 1e6:.2f} MB broadcast"
    )


def format_volume_and_skew(metrics):
    return f"{format_volume(metrics)}; largest partition {metrics['skew']:.2f}x the mean"


def write_partitioned_copy(path):
    output_directory = f"{DATA_DIRECTORY}/partitioned-{path.stem}/"
    with pipeline() as p:
        _ = p | mp.Read(path) | mp.Write(output_directory, partition_by="uid", partitions=8)
    return output_directory


def benchmark_join_strategies(row_count):
    paths = [get_events_path(row_count), get_users_path(row_count, stride=100)]
    metrics_by_strategy = measure_join_metrics(*paths, ["shuffle", "bloom", "broadcast"])
    partitioned_directories = [write_partitioned_copy(path) for path in paths]
    metrics_by_strategy |= measure_join_metrics(*partitioned_directories, ["merge"])
    for directory in partitioned_directories:
        shutil.rmtree(directory)
    shuffle_metrics = metrics_by_strategy.pop("shuffle")
    for strategy, metrics in metrics_by_strategy.items():
        byte_fraction = metrics["bytes_shuffled"] / shuffle_metrics["bytes_shuffled"]
        has_target = strategy == "bloom"
        yield ComparisonRow(
            f"{strategy} join, 1% match",
            format_volume(metrics),
            f"shuffle: {format_volume(shuffle_metrics)}",
            f"{byte_fraction:.1%} of peer bytes",
            "at most 10%" if has_target else "",
            target_met=byte_fraction <= 0.1 if has_target else None,
        )

    metrics_by_strategy = measure_join_metrics(
        get_skewed_events_path(row_count), get_users_path(row_count), ["skew", "shuffle"]
    )
    skew_metrics = metrics_by_strategy["skew"]
    yield ComparisonRow(
        "skew join, half the rows on one key",
        format_volume_and_skew(skew_metrics),
        f"shuffle: {format_volume_and_skew(metrics_by_strategy['shuffle'])}",
        f"{skew_metrics['skew']:.2f}x",
        "at most 2x",
        target_met=skew_metrics["skew"] <= 2,
    )


def run_benchmark(scale):
    row_count = int(10_000_000 * scale)
    yield from benchmark_throughput(row_count)
    yield from benchmark_join_strategies(row_count)
