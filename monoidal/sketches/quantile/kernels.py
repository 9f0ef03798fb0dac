"""Counting floats by their leading bits, and computing quantiles from the counts, by group.

A key is the int64 that `encode_floats` returns for a float.
"""

import numpy as np

from monoidal._internal.jit import Array, count_leading_zeros, jit_inline, jit_kernel
from monoidal.monoids.aggregators.quantile_kernels import interpolate_floats, locate_quantile
from monoidal.sketches.base.hash_table_kernels import SLOTS_PER_WORD, clear_table, find_slot
from monoidal.values.columns.sorting.float_kernels import INFINITY_KEY, NAN_KEY, key_to_float_bits

u64 = np.uint64
MAX_BUCKETS = 2048
#: Seven of the 52 bits after the leading one always stay, so a value moves by less than 2**-7.
MAX_DROPPED_BITS = 45
#: The number of distinct keys with `MAX_DROPPED_BITS` dropped.
MAX_BUCKETS_AT_COARSEST = 2 * (2047 + 52) * 128
INT64_MAX = (1 << 63) - 1
MIN_NORMAL_KEY = 1 << 52


@jit_inline
def _round_key(key: int, dropped_bits: int) -> int:
    if abs(key) < MIN_NORMAL_KEY:
        dropped_bits = max(0, dropped_bits + 11 - count_leading_zeros(u64(abs(key))))
    mask = (1 << dropped_bits) - 1
    return (key | (key & mask) + mask) & ~mask


@jit_kernel
def _count_keys(
    keys: Array, weights: Array, dropped_bits: int, table: Array, buckets: Array, counts: Array
) -> tuple[int, int]:
    """Fill `buckets` and `counts` from index 1. Return the number of buckets and of keys counted.

    It stops at the key that would exceed the bucket limit. Empty `weights` count each key once.
    """
    capacity = min(
        len(keys), MAX_BUCKETS_AT_COARSEST if dropped_bits == MAX_DROPPED_BITS else MAX_BUCKETS
    )
    slot_count = clear_table(table, capacity)
    bucket_count = 0
    for row in range(len(keys)):
        key = _round_key(keys[row], dropped_bits)
        slot = find_slot(table, slot_count, buckets, key)
        if not table[slot]:
            if bucket_count == capacity:
                return bucket_count, row
            bucket_count += 1
            table[slot] = bucket_count
            buckets[bucket_count] = key
            counts[bucket_count] = 0
        counts[table[slot]] += weights[row] if len(weights) else 1
    return bucket_count, len(keys)


@jit_kernel
def build_buckets(
    offsets: Array, keys: Array, weights: Array, dropped_bits: Array
) -> tuple[Array, Array, Array]:
    """Return offsets, buckets and counts for the runs of keys. `dropped_bits` grows in place."""
    table = np.empty(SLOTS_PER_WORD * min(len(keys), MAX_BUCKETS_AT_COARSEST), np.uint32)
    buckets = np.empty(len(keys) + 1, np.int64)
    counts = np.empty(len(keys) + 1, np.int64)
    ends = np.zeros(len(offsets), np.int64)
    for group in range(len(dropped_bits)):
        run = keys[offsets[group] : offsets[group + 1]]
        run_weights = weights[offsets[group] : offsets[group + 1]]
        group_buckets = buckets[ends[group] :]
        group_counts = counts[ends[group] :]
        bit_count = dropped_bits[group]
        while True:
            bucket_count, key_count = _count_keys(
                run, run_weights, bit_count, table, group_buckets, group_counts
            )
            if key_count == len(run):
                break
            # Bisect on a prefix: if it has too many buckets, so has the run, and it is faster.
            prefix = run[: 2 * key_count]
            bit_count += 1
            upper_bit_count = MAX_DROPPED_BITS
            while bit_count < upper_bit_count:
                middle = (bit_count + upper_bit_count) // 2
                _, prefix_count = _count_keys(
                    prefix, run_weights, middle, table, group_buckets, group_counts
                )
                if prefix_count == len(prefix):
                    upper_bit_count = middle
                else:
                    bit_count = middle + 1
        dropped_bits[group] = bit_count
        ends[group + 1] = ends[group] + bucket_count
    return ends, buckets[1 : ends[-1] + 1].copy(), counts[1 : ends[-1] + 1].copy()


@jit_kernel
def find_extremes(offsets: Array, lows: Array, highs: Array) -> tuple[Array, Array]:
    """Return the minimum of each run of `lows`, and the maximum of each run of `highs`."""
    min_keys = np.empty(len(offsets) - 1, np.int64)
    max_keys = np.empty(len(offsets) - 1, np.int64)
    for group in range(len(min_keys)):
        low, high = INT64_MAX, -INT64_MAX
        for row in range(offsets[group], offsets[group + 1]):
            low = min(low, lows[u64(row)])
            high = max(high, highs[u64(row)])
        min_keys[group], max_keys[group] = low, high
    return min_keys, max_keys


@jit_inline
def _decode_bucket(bucket: int, rank: int, last_rank: int, min_key: int, max_key: int) -> float:
    """Return the float at `rank`, which is in `bucket`. The extremes are exact."""
    key = min(max(bucket, min_key), max_key)
    if rank == 0:
        key = min_key
    elif rank == last_rank:
        key = max_key
    return float(np.int64(key_to_float_bits(key)).view(np.float64))


@jit_kernel
def compute_quantiles(
    min_keys: Array,
    max_keys: Array,
    offsets: Array,
    buckets: Array,
    counts: Array,
    probabilities: Array,
) -> Array:
    """Return a row for each group (zeros if it is empty) and a column for each probability."""
    results = np.zeros((len(min_keys), len(probabilities)))
    pair = np.empty(2)
    for group in range(len(min_keys)):
        start, end = offsets[group], offsets[group + 1]
        if start == end:
            continue
        order = np.argsort(buckets[start:end])
        last_rank = counts[start:end].sum() - 1
        for column in range(len(probabilities)):
            lower_rank, weight = locate_quantile(last_rank + 1, probabilities[column])
            index = -1
            cumulative_count = 0
            for side in range(2):
                rank = min(lower_rank + side, last_rank)
                while cumulative_count <= rank:
                    index += 1
                    cumulative_count += counts[start + order[index]]
                bucket = buckets[start + order[index]]
                pair[side] = _decode_bucket(
                    bucket, rank, last_rank, min_keys[group], max_keys[group]
                )
            results[group, column] = interpolate_floats(pair[0], pair[1], weight)
    return results


@jit_kernel
def assign_buckets(sorted_keys: Array, order: Array, dropped_bits: int) -> tuple[Array, int]:
    """Return a bucket id for each key before it was sorted by `order`, and the bucket count."""
    ids = np.empty(len(order), np.int32)
    bucket_id = 0
    previous_bucket = _round_key(sorted_keys[0], dropped_bits)
    for index in range(len(order)):
        bucket = _round_key(sorted_keys[index], dropped_bits)
        bucket_id += bucket != previous_bucket
        previous_bucket = bucket
        ids[u64(order[index])] = bucket_id
    return ids, bucket_id + 1


@jit_kernel
def round_order_statistics(
    lower_keys: Array,
    upper_keys: Array,
    dropped_bits: Array,
    min_keys: Array,
    max_keys: Array,
    value_counts: Array,
    probabilities: Array,
) -> Array:
    """Return the floats that each row's sketch has for the keys on both sides of each quantile."""
    results = np.empty((2, len(min_keys), len(probabilities)))
    for row in range(len(min_keys)):
        last_rank = value_counts[row] - 1
        for column in range(len(probabilities)):
            lower_rank, _ = locate_quantile(value_counts[row], probabilities[column])
            for side, key in enumerate((lower_keys[row, column], upper_keys[row, column])):
                bucket = _round_key(key, dropped_bits[row])
                results[side, row, column] = _decode_bucket(
                    bucket, lower_rank + side, last_rank, min_keys[row], max_keys[row]
                )
    return results


@jit_inline
def _is_key(key: int) -> bool:
    return -INFINITY_KEY <= key <= INFINITY_KEY or key == NAN_KEY


@jit_kernel
def are_valid_states(
    dropped_bits: Array,
    min_keys: Array,
    max_keys: Array,
    offsets: Array,
    buckets: Array,
    counts: Array,
    max_value_count: int,
) -> bool:
    """Return whether each state, with its buckets sorted, could have been built from floats."""
    for group in range(len(dropped_bits)):
        start, end = offsets[group], offsets[group + 1]
        bit_count = dropped_bits[group]
        low, high = min_keys[group], max_keys[group]
        remaining_count = max_value_count
        if start == end:
            if (bit_count, low, high) != (0, INT64_MAX, -INT64_MAX):
                return False
            continue
        is_within_capacity = bit_count == MAX_DROPPED_BITS or end - start <= MAX_BUCKETS
        if not (0 <= bit_count <= MAX_DROPPED_BITS and is_within_capacity):
            return False
        if not (_is_key(low) and _is_key(high) and low <= high):
            return False
        rounded_extremes = _round_key(low, bit_count), _round_key(high, bit_count)
        if rounded_extremes != (buckets[start], buckets[end - 1]):
            return False
        for index in range(start, end):
            key = buckets[index]
            is_ascending = index == start or key > buckets[index - 1]
            if not (is_ascending and _is_key(key) and key == _round_key(key, bit_count)):
                return False
            if not 0 < counts[index] <= remaining_count:
                return False
            remaining_count -= counts[index]
    return True
