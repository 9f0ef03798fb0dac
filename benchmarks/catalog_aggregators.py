"""Order statistics, higher moments, bitwise, decayed and vector sums, from Parquet to batches.

The input and the peer's time are those of `exact_aggregators`. DuckDB has no decayed sum and no
vector mean, so those rows compare with the equivalent SQL.
"""

import numpy as np
import polars as pl

import monoidal as m
from benchmarks.exact_aggregators import ROW_COUNT, benchmark_query, get_input_path
from benchmarks.harness import get_cached_input

MAX_RATIO = 2
VECTOR_COUNT = 50_000
DIMENSIONS = 384
_FIT_SQL = "{slope: regr_slope(y, x), intercept: regr_intercept(y, x), r2: regr_r2(y, x)}"

#: Each aggregator, the equivalent DuckDB expression, and the maximum ratio to the peer's time.
CASES = [
    (m.Median("x"), "median(x)", MAX_RATIO),
    (m.Quantile("x", [0.5, 0.99], exact=True), "quantile_cont(x, [0.5, 0.99])", MAX_RATIO),
    (m.Mode("word"), "mode(word)", MAX_RATIO),
    (m.Skewness("x"), "skewness(x)", MAX_RATIO),
    (m.Kurtosis("x"), "kurtosis(x)", MAX_RATIO),
    (m.Regression("y", "x"), _FIT_SQL, MAX_RATIO),
    (m.BitAnd("id"), "bit_and(id)", MAX_RATIO),
    (m.BitOr("id"), "bit_or(id)", MAX_RATIO),
    (m.BitXor("id"), "bit_xor(id)", MAX_RATIO),
    (
        m.DecayedSum("x", time="id", half_life="1w", epoch="s"),
        "sum(x * pow(2, id / 604800)) / pow(2, max(id) / 604800)",
        None,
    ),
]


def get_vectors_path(row_count):
    """Return a Parquet file with float32 embeddings in `v`, and 1,000 keys in `few`."""

    def write_input(path):
        rng = np.random.default_rng(row_count)
        vectors = rng.standard_normal((row_count, DIMENSIONS), np.float32)
        frame = pl.DataFrame({"few": rng.integers(0, 1000, row_count), "v": vectors})
        frame.write_parquet(path, row_group_size=5000, compression="snappy")

    return get_cached_input(f"vectors-{row_count}.parquet", write_input)


def assert_results_match(table, peer_table, path, key):
    results, peer_results = (frame.sort(key)["value"] for frame in (table, peer_table))
    if results.dtype == pl.String:  # DuckDB returns any of the tied modes.
        counts = pl.read_parquet(path, columns=[key, "word"]).group_by(key, value="word").len()
        results, peer_results = (
            frame.join(counts, [key, "value"]).sort(key)["len"] for frame in (table, peer_table)
        )
    if results.dtype == pl.List:
        results, peer_results = results.explode(), peer_results.explode()
    # DuckDB's float sums lose most digits for the few keys whose values are nearly equal.
    is_close = np.isclose(results.to_numpy(), peer_results.to_numpy(), 1e-6, 1e-9, equal_nan=True)
    assert is_close.mean() >= (0.999 if len(results) > 100_000 else 1)


def benchmark_centroids(row_count):
    path = get_vectors_path(row_count)
    query = f"""
        select few, list(mean order by position) as value from (
            select few, position, avg(component) as mean from (
                select few, unnest(v) as component, generate_subscripts(v, 1) as position
                from read_parquet('{path}')
            ) group by few, position
        ) group by few"""
    return benchmark_query(m.VectorMean("v"), path, "few", query, None, assert_results_match)


def iter_key_benchmarks(key, row_count):
    path = get_input_path(row_count)
    for aggregator, expression, max_ratio in CASES:
        query = f"select {key}, {expression} as value from read_parquet('{path}') group by {key}"
        yield benchmark_query(aggregator, path, key, query, max_ratio, assert_results_match)


def run_benchmark(scale):
    for key in ("few", "many"):
        yield from iter_key_benchmarks(key, int(ROW_COUNT * scale))
    yield benchmark_centroids(int(VECTOR_COUNT * scale))
