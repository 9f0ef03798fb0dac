"""Each exact aggregator by 1,000 keys and by 1,000,000, from Parquet to result batches.

The peer's time is DuckDB's, from the same file to an Arrow table, plus Beam's overhead: the time
of a plain Beam pipeline that shuffles one element.
"""

from functools import partial

import apache_beam as beam
import duckdb
import numpy as np
import polars as pl

import monoidal as m
from benchmarks.embedded import aggregate_file, concat_batches, run_embedded
from benchmarks.harness import ComparisonRow, get_cached_input, measure_interleaved

ROW_COUNT = 4_000_000
BIN_EDGES = [0.0, 0.5, 1.0, 2.0, 4.0]
_BIN_CLAUSES = " ".join(f"when x >= {edge} then {edge}" for edge in reversed(BIN_EDGES))
_BIN_SQL = f"case {_BIN_CLAUSES} end::double"

#: Each aggregator, the equivalent DuckDB expression, and the maximum ratio to the peer's time.
CASES = [
    (m.Count(), "count(*)", 3),
    (m.Sum("x"), "sum(x)", 3),
    (m.Min("x"), "min(x)", 3),
    (m.Max("x"), "max(x)", 3),
    (m.Max("word"), "max(word)", 3),
    (m.Mean("x"), "avg(x)", 3),
    (m.Variance("x"), "var_samp(x)", 5),
    (m.Stddev("x"), "stddev_samp(x)", 5),
    (m.Covariance("x", "y"), "covar_samp(x, y)", 5),
    (m.Correlation("x", "y"), "corr(x, y)", 5),
    (m.WeightedMean("y", "x"), "weighted_avg(y, x)", 3),
    (m.Exists("x > 5"), "bool_or(x > 5)", 3),
    (m.ForAll("x < 5"), "bool_and(x < 5)", 3),
    (m.MinBy("word", by="x"), "arg_min(word, x)", 3),
    (m.MaxBy("x", by="id"), "arg_max(x, id)", 3),
    (m.TopK("x", 3), "max(x, 3)", 3),
    (m.BottomK("word", 3, by="x"), "arg_min(word, x, 3)", 3),
    (m.ToSet("word"), "list(distinct word)", 3),
    (m.CountDistinct("word"), "count(distinct word)", 3),
    (m.Counts("word"), "histogram(word)", 3),
    (m.MostCommon("word", 1), "mode(word)", 3),
    (m.Histogram("x", BIN_EDGES), f"histogram({_BIN_SQL})", 3),
    (m.Histogram("x", width=1), "histogram(floor(x))", 3),
    (m.Concat("x", order_by="id"), "list(x order by id)", 3),
    (m.Sample("word", 3), "arg_min(word, random(), 3)", 3),
    (m.Sample("x", 3, by="id"), "arg_min(x, hash(id), 3)", 3),
]


def get_input_path(row_count):
    """Return a Parquet file of `row_count` rows.

    It has uniform integer keys `few` and `many`, floats `x` and `y`, 100 distinct strings in
    `word`, and a random permutation in `id`.
    """

    def write_input(path):
        rng = np.random.default_rng(row_count)
        columns = {
            "few": rng.integers(0, 1000, row_count),
            "many": rng.permutation(row_count) // 4,
            "x": rng.lognormal(size=row_count),
            "y": rng.normal(size=row_count),
            "word": "word" + pl.Series(rng.integers(0, 100, row_count)).cast(pl.String),
            "id": rng.permutation(row_count),
        }
        pl.DataFrame(columns).write_parquet(path, row_group_size=250_000, compression="snappy")

    return get_cached_input(f"exact-{row_count}.parquet", write_input)


def assert_results_match(aggregator, table, peer_table, input_path, key):
    """Compare `table` with `peer_table` on a sample of up to about 1,000 keys.

    DuckDB rounds its sums, breaks ties nondeterministically and draws different samples.
    """
    assert table.height == peer_table.height
    key_stride = table.height // 1000 + 1
    is_sampled = pl.col(key) % key_stride == 0
    results = table.filter(is_sampled).sort(key)["value"]
    peer_results = peer_table.filter(is_sampled).sort(key)["value"]
    if results.dtype.is_float():
        np.testing.assert_allclose(results, peer_results, rtol=1e-6, atol=1e-9)
        return
    sampled_rows = pl.scan_parquet(input_path).filter(is_sampled)
    groups = sampled_rows.group_by(key).agg("word", "x").sort(key).collect()
    for result, peer_result, words, x_values in zip(
        results.to_list(), peer_results.to_list(), groups["word"], groups["x"], strict=True
    ):
        if isinstance(aggregator, m.Sample):
            assert len(result) == len(peer_result)
            assert set(result) <= {*words, *x_values}
        elif isinstance(aggregator, m.MostCommon):
            mode = result[0]
            assert mode["count"] == (words == mode["value"]).sum() == (words == peer_result).sum()
        elif isinstance(aggregator, m.Histogram):
            assert {edge: count for edge, count in result.items() if count} == peer_result
        elif isinstance(aggregator, m.ToSet):
            assert result == sorted(peer_result)
        else:
            assert result == peer_result


def benchmark_aggregator(aggregator, sql_expression, max_ratio, key, row_count):
    path = get_input_path(row_count)
    query = f"select {key}, {sql_expression} as value from read_parquet('{path}') group by {key}"
    assert_match = partial(assert_results_match, aggregator)
    return benchmark_query(aggregator, path, key, query, max_ratio, assert_match)


def benchmark_query(aggregator, path, key, query, max_ratio, assert_match):
    """`assert_match` takes both result tables, `path` and `key`."""
    overhead, timing, peer_timing = measure_interleaved(
        [
            lambda: run_embedded(shuffle_one_element),
            lambda: aggregate_file(path, aggregator, key),
            lambda: duckdb.sql(query).to_arrow_table(),
        ],
        item_count=1,
    )
    table = concat_batches(timing.result)
    assert_match(table, pl.DataFrame(peer_timing.result), path, key)
    ratio = timing.seconds / (peer_timing.seconds + overhead.seconds)
    return ComparisonRow(
        f"`{aggregator}` by {table.height:,} keys",
        f"{timing.seconds:.2f} s",
        f"DuckDB: {peer_timing.seconds:.2f} s, plus Beam overhead: {overhead.seconds:.2f} s",
        f"{ratio:.1f}x peer time",
        "" if max_ratio is None else f"within {max_ratio}x",
        target_met=None if max_ratio is None else ratio <= max_ratio,
    )


def shuffle_one_element(pipeline):
    return pipeline | beam.Create([(0, 0)]) | beam.GroupByKey()


def run_benchmark(scale):
    for key in ("few", "many"):
        for aggregator, sql_expression, max_ratio in CASES:
            yield benchmark_aggregator(
                aggregator, sql_expression, max_ratio, key, int(ROW_COUNT * scale)
            )
