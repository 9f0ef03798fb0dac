"""Every aggregator through every input path, compared with plain Beam, on `orders`."""

import math
import operator
import re
from collections import Counter
from functools import partial, reduce
from operator import itemgetter

import apache_beam as beam
import datasketch
import mmh3
import numpy as np
import polars as pl
import rbloom
from apache_beam import combiners
from apache_beam.transforms.stats import ApproximateQuantilesCombineFn
from scipy import stats

from benchmarks.embedded import aggregate_file, run_embedded
from benchmarks.harness import (
    ReportRow,
    format_header,
    format_ratio,
    interleave_timers,
    measure_time,
)
from benchmarks.orders import KEY_COLUMNS, get_orders_path
from benchmarks.plain_beam import apply_per_group, combine_per_key, extract_pairs
from monoidal import pipelines as mp
from monoidal.catalog.registry import REGISTRY
from monoidal.catalog.specs import parse_spec
from monoidal.values.columns.conversion import to_values
from tests.support.second_interpreter import RemoteModule

remote_pipelines = RemoteModule("benchmarks.datasketches_pipelines")

HEADER = format_header(
    "Aggregator",
    "`add`",
    "Iterable",
    "Table",
    "100 rows",
    "Plain Beam",
    "`combine_fn`",
    "Beam rows",
    "Beam batches",
)


def build_bloom_filter(values):
    bloom_filter = rbloom.Bloom(1000, 0.01, partial(mmh3.hash128, signed=True))
    bloom_filter.update(values)
    return bloom_filter.save_bytes()


def reduce_bits(operation, identity, values):
    return reduce(operation, values, identity)


def compute_min_hash(values):
    signature = datasketch.MinHash(128)
    signature.update_batch([value.encode() for value in values])
    return signature.hashvalues


def compute_weighted_mean(pairs):
    values, weights = np.array(pairs).T
    return np.average(values, weights=weights)


def compute_decayed_sum(pairs):
    values, seconds = np.array(pairs).T
    return values @ np.exp2((seconds - seconds.max()) / 60)


def find_most_common(values):
    return sorted(Counter(values).items(), key=lambda pair: (-pair[1], pair[0]))[:2]


#: For each aggregator: the value columns, the peer's transform factory, and whether the result is
#: exact and therefore compared with Monoidal's. The peer is Beam's combiner if one exists, or a
#: library call per group. None selects the entry in `datasketches_pipelines.AGGREGATIONS`.
PEER_AGGREGATIONS = {
    "approx_distinct": ("s", None, False),
    "bit_and": ("y", combine_per_key(partial(reduce_bits, operator.and_, -1)), True),
    "bit_or": ("y", combine_per_key(partial(reduce_bits, operator.or_, 0)), True),
    "bit_xor": ("y", combine_per_key(partial(reduce_bits, operator.xor, 0)), True),
    "bloom": ("s", apply_per_group(build_bloom_filter), False),
    "bottom_k": ("x", combine_per_key(combiners.TopCombineFn(3, reverse=True)), True),
    "concat": ("s", apply_per_group(sorted), True),
    "correlation": (
        "x y",
        apply_per_group(lambda pairs: np.corrcoef(np.array(pairs).T)[0, 1]),
        True,
    ),
    "count": ("shop", combine_per_key(combiners.CountCombineFn()), True),
    "count_distinct": ("s", combine_per_key(combiners.ToSetCombineFn(), len), True),
    "count_min": ("s", None, False),
    "counts": ("s", apply_per_group(Counter), True),
    "covariance": ("x y", apply_per_group(lambda pairs: np.cov(np.array(pairs).T)[0, 1]), True),
    "decayed_sum": ("x y", apply_per_group(compute_decayed_sum), True),
    "exists": ("b", combine_per_key(any), True),
    "for_all": ("b", combine_per_key(all), True),
    "heavy_hitters": ("s", None, False),
    "histogram": (
        "x",
        apply_per_group(lambda values: Counter(x // 2.5 * 2.5 for x in values)),
        True,
    ),
    "kurtosis": ("x", apply_per_group(partial(stats.kurtosis, bias=False)), True),
    "max": ("x", combine_per_key(max), True),
    "max_by": ("s x", combine_per_key(max, itemgetter(1)), False),
    "mean": ("x", combine_per_key(combiners.MeanCombineFn()), True),
    "median": ("x", apply_per_group(np.median), True),
    "min": ("x", combine_per_key(min), True),
    "min_by": ("x s", combine_per_key(min, itemgetter(1)), False),
    "min_hash": ("s", apply_per_group(compute_min_hash), False),
    "mode": ("s", apply_per_group(lambda values: find_most_common(values)[0][0]), True),
    "most_common": ("s", apply_per_group(find_most_common), True),
    "quantile": ("x", combine_per_key(ApproximateQuantilesCombineFn.create(21)), False),
    "regression": (
        "x y",
        apply_per_group(lambda pairs: stats.linregress(*np.array(pairs).T)),
        False,
    ),
    "sample": ("x", combine_per_key(combiners.SampleCombineFn(3)), False),
    "skewness": ("x", apply_per_group(partial(stats.skew, bias=False)), True),
    "stddev": ("x", apply_per_group(lambda values: np.std(values, ddof=1)), True),
    "sum": ("x", combine_per_key(sum), True),
    "theta": ("s", None, False),
    "to_set": ("s", combine_per_key(combiners.ToSetCombineFn()), True),
    "top_k": ("x s", combine_per_key(combiners.TopCombineFn(3)), False),
    "variance": ("x", apply_per_group(lambda values: np.var(values, ddof=1)), True),
    "vector_mean": ("x y", apply_per_group(partial(np.mean, axis=0)), False),
    "vector_sum": ("x y", apply_per_group(partial(np.sum, axis=0)), False),
    "weighted_mean": ("x y", apply_per_group(compute_weighted_mean), True),
}
#: Replacements for registered examples that differ from their entry in `PEER_AGGREGATIONS`.
SPEC_OVERRIDES = {
    "decayed_sum": "decayed_sum(x, time=y, half_life='1m', epoch='s')",
    "concat": "concat(s, order_by=s)",
    "for_all": "for_all(b)",
}
#: `orders` has no list column, so these aggregate a tuple of two fields.
VECTOR_AGGREGATORS = ("vector_mean", "vector_sum")


def is_matching_result(result, peer_result):
    if isinstance(result, float):
        return math.isclose(result, peer_result, rel_tol=1e-6, abs_tol=1e-9)
    return result == peer_result


def benchmark_aggregator(name, row_count):
    spec = SPEC_OVERRIDES.get(name, REGISTRY[name].example)
    aggregator = parse_spec(re.sub(r"\bi\b", "y", spec))  # The integer column of `orders` is `y`.
    if name in VECTOR_AGGREGATORS:
        aggregator = REGISTRY[name]().map_input(("x", "y"))
    column_names, build_peer_transform, is_exact = PEER_AGGREGATIONS[name]
    value_columns = column_names.split()
    get_key = itemgetter(*KEY_COLUMNS)
    columns = list(dict.fromkeys([*KEY_COLUMNS, *value_columns, *aggregator.plan.columns]))
    path = get_orders_path(row_count)
    table = pl.read_parquet(path, columns=columns)
    dict_rows = table.head(row_count // 8).to_dicts()

    def run_on_rows(*transforms):
        def build_pipeline(p):
            collection = p | beam.io.ReadFromParquet(str(path), columns=columns)
            for transform in transforms:
                collection = collection | transform
            return collection

        return run_embedded(build_pipeline)

    def aggregate_batches():
        return aggregate_file(path, aggregator, KEY_COLUMNS)

    def aggregate_rows():
        return run_on_rows(mp.Aggregate(aggregator, KEY_COLUMNS))

    def combine_rows():
        add_keys = beam.Map(lambda row: (get_key(row), row))
        return run_on_rows(add_keys, beam.CombinePerKey(mp.combine_fn(aggregator)))

    def run_peer():
        return run_on_rows(extract_pairs(KEY_COLUMNS, value_columns), build_peer_transform())

    def time_peer():
        if build_peer_transform is None:
            return remote_pipelines.time_aggregation(
                name, str(path), columns, KEY_COLUMNS, value_columns, row_count
            )
        return measure_time(run_peer, row_count, repeats=1)

    def add_rows():
        return reduce(aggregator.add, dict_rows, aggregator.zero())

    expected = {}
    for batch in aggregate_batches():
        keys = batch.frame[KEY_COLUMNS].rows()
        expected.update(zip(keys, to_values(batch.frame["value"]), strict=True))

    timers = [
        time_peer,
        partial(measure_time, combine_rows, row_count, repeats=1),
        partial(measure_time, aggregate_rows, row_count, repeats=1),
    ]
    peer_timing, combine_fn_timing, row_timing = interleave_timers(timers, repeats=2)
    assert (
        dict(peer_timing.result).keys() == dict(combine_fn_timing.result).keys() == expected.keys()
    )
    if is_exact:
        for key, peer_result in peer_timing.result:
            assert is_matching_result(expected[key], peer_result), f"{name} differs for key {key}"
        assert dict(combine_fn_timing.result) == expected
        assert {get_key(row): row["value"] for row in row_timing.result} == expected

    batch_timing = measure_time(aggregate_batches, row_count, repeats=2)
    add_timing = measure_time(add_rows, len(dict_rows), repeats=1)
    iterable_timing = measure_time(lambda: aggregator(dict_rows), len(dict_rows), repeats=2)
    table_timing = measure_time(lambda: aggregator(table), row_count, repeats=2)
    small_table_timing = measure_time(lambda: aggregator(table.head(100)), 100)
    combine_fn_ratio = combine_fn_timing.rate / peer_timing.rate
    row_ratio = row_timing.rate / peer_timing.rate
    batch_ratio = batch_timing.rate / peer_timing.rate
    return ReportRow(
        f"`{name}`",
        add_timing,
        iterable_timing,
        table_timing,
        f"{small_table_timing.seconds * 1e3:.2f} ms",
        peer_timing,
        format_ratio(combine_fn_ratio),
        format_ratio(row_ratio),
        format_ratio(batch_ratio),
        target_met=row_ratio >= 1 / 1.5 and min(combine_fn_ratio, batch_ratio) >= 1,
    )


def run_benchmark(scale):
    for name in sorted(REGISTRY):
        yield benchmark_aggregator(name, int(1_000_000 * scale))
