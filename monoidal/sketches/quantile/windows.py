"""The quantiles of a `Distribution` of each sliding range, without building any of them.

Rounding keeps the order of keys, so a sketch's order statistic is the exact one, rounded. It
remains to find how many bits each sketch would drop.
"""

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.monoids.aggregators.exact_quantiles import insert_null_quantiles
from monoidal.monoids.aggregators.quantile_kernels import interpolate_float_arrays
from monoidal.monoids.aggregators.window_entries import count_distinct_ids, select_order_statistics
from monoidal.monoids.window_reduction import reduce_windows
from monoidal.sketches.quantile import kernels
from monoidal.sketches.quantile.state_column import split_state_column
from monoidal.values.columns.grouping import Groups
from monoidal.values.columns.ranges import Ranges


def estimate_window_quantiles(states: pl.Series, ranges: Ranges, probabilities: Array) -> pl.Series:
    """Return the ranges' quantiles, concatenated. Those of a range without values are null."""
    dropped_bits, min_keys, max_keys, offsets, keys, counts = split_state_column(states)
    has_values = ranges.map_offsets(offsets).lengths > 0
    if not has_values.any():
        return pl.Series(dtype=pl.Float64).clear(len(ranges) * len(probabilities))
    ranges = ranges[has_values]
    key_ranges = ranges.map_offsets(offsets)
    order = np.argsort(keys)
    lower, upper, weights = select_order_statistics(order, counts, key_ranges, probabilities)
    bit_counts = reduce_windows(dropped_bits.astype(np.int64), ranges, max, 0)
    large = np.flatnonzero(key_ranges.lengths > kernels.MAX_BUCKETS)
    if len(large):
        required_bits = _find_dropped_bits(keys[order], order, key_ranges[large])
        bit_counts[large] = np.maximum(bit_counts[large], required_bits)
    lows, highs = kernels.round_order_statistics(
        keys[lower],
        keys[upper],
        bit_counts,
        reduce_windows(min_keys, ranges, min, kernels.INT64_MAX),
        reduce_windows(max_keys, ranges, max, -kernels.INT64_MAX),
        key_ranges.sum_counts(counts),
        probabilities,
    )
    quantiles = interpolate_float_arrays(lows.ravel(), highs.ravel(), weights.ravel())
    return insert_null_quantiles(pl.Series(quantiles), has_values, len(probabilities))


def _find_dropped_bits(sorted_keys: Array, order: Array, ranges: Ranges) -> Array:
    """Bisect for the fewest dropped bits that leave at most `MAX_BUCKETS` keys in each range."""
    results = np.empty(len(ranges), np.int64)
    pending = [(np.arange(len(ranges)), 0, kernels.MAX_DROPPED_BITS)]
    while pending:
        indices, low, high = pending.pop()
        if low == high:
            results[indices] = low
        elif len(indices):
            middle = (low + high) // 2
            buckets = Groups(*kernels.assign_buckets(sorted_keys, order, middle))
            fits = count_distinct_ids(buckets, ranges[indices]) <= kernels.MAX_BUCKETS
            pending += [(indices[fits], low, middle), (indices[~fits], middle + 1, high)]
    return results
