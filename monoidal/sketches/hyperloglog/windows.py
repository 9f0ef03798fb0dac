"""The estimate of a `HyperLogLog` of each sliding range, from one set of registers.

A register is a maximum, which has no inverse. So each coupon is counted, and each register has a
bit mask of the ranks that are present.
"""

import numpy as np
import polars as pl

from monoidal._internal.jit import Array, count_leading_zeros, jit_inline, jit_kernel
from monoidal.monoids.aggregators.window_entries import count_distinct_ids
from monoidal.sketches.hyperloglog.serialization import SLOT_BITS, SLOT_MASK
from monoidal.sketches.hyperloglog.sketch import MAX_RANK, estimate_from_coupons
from monoidal.sketches.hyperloglog.sketch import estimate_from_histogram as _estimate_in_python
from monoidal.values.columns.buffers import (
    lengths_to_offsets,
    split_list_column,
    to_readonly_array,
)
from monoidal.values.columns.grouping import group_rows
from monoidal.values.columns.ranges import (
    Ranges,
    get_added_rows,
    get_removed_rows,
)

u64 = np.uint64
#: With more registers per range than this, merging them as arrays is faster.
_MAX_REGISTERS_PER_RANGE = 64

_estimate_from_histogram = jit_inline(_estimate_in_python)


def estimate_windows(states: pl.Series, ranges: Ranges, precision: int) -> pl.Series | None:
    """Return the estimate for each range of vectorized states, or None if many have registers."""
    register_count = 1 << precision
    offsets, words = split_list_column(states)
    is_dense = 4 * np.diff(offsets) == register_count
    if np.count_nonzero(is_dense) * register_count > _MAX_REGISTERS_PER_RANGE * len(ranges):
        return None
    coupons = to_readonly_array(words)
    if is_dense.any():
        offsets, coupons = _expand_registers(offsets, coupons, is_dense, register_count)
    coupon_ranges = ranges.map_offsets(offsets)
    coupon_counts = count_distinct_ids(group_rows([pl.Series(coupons)])[0], coupon_ranges)
    estimates = estimate_from_coupons(coupon_counts)
    has_registers = (4 * coupon_counts >= register_count) | (ranges.sum_counts(is_dense) > 0)
    if has_registers.any():
        # Coupons of one rank whose slots map to one register are equivalent.
        coupons = coupons & np.uint32(~SLOT_MASK & 0xFFFFFFFF | register_count - 1)
        groups, _ = group_rows([pl.Series(coupons)])
        dense_ranges = coupon_ranges[has_registers]
        estimates[has_registers] = _slide_registers(
            coupons, groups.ids, dense_ranges.starts, dense_ranges.ends, register_count
        )
    return pl.Series(estimates)


def _expand_registers(
    offsets: Array, words: Array, is_dense: Array, register_count: int
) -> tuple[Array, Array]:
    """Return the offsets and coupons of all states, with one coupon for each register."""
    lengths = np.diff(offsets)
    is_register_word = np.repeat(is_dense, lengths)
    ranks = words[is_register_word].view(np.uint8).reshape(-1, register_count).astype(np.uint32)
    expanded_lengths = np.where(is_dense, register_count, lengths)
    is_register = np.repeat(is_dense, expanded_lengths)
    coupons = np.empty(len(is_register), np.uint32)
    coupons[is_register] = (ranks << SLOT_BITS | np.arange(register_count)).ravel()
    coupons[~is_register] = words[~is_register_word]
    return lengths_to_offsets(expanded_lengths), coupons


@jit_inline
def _toggle_rank(rank_masks: Array, histogram: Array, coupon: int) -> bool:
    """Add or remove a coupon. Return whether its register changed."""
    slot = coupon & SLOT_MASK
    old_rank = 63 - count_leading_zeros(rank_masks[slot] | u64(1))
    rank_masks[slot] ^= u64(1) << u64(coupon >> SLOT_BITS)
    new_rank = 63 - count_leading_zeros(rank_masks[slot] | u64(1))
    histogram[old_rank] -= 1
    histogram[new_rank] += 1
    return bool(old_rank != new_rank)


@jit_kernel
def _slide_registers(
    coupons: Array, ids: Array, starts: Array, ends: Array, register_count: int
) -> Array:
    estimates = np.empty(len(starts), np.int64)
    counts = np.zeros(len(ids), np.int32)
    rank_masks = np.zeros(register_count, np.uint64)
    histogram = np.zeros(MAX_RANK + 1, np.int64)
    histogram[0] = register_count
    used_histogram = histogram[: (coupons.max() >> SLOT_BITS) + 1]
    estimate = 0
    for index in range(len(starts)):
        has_changed = False
        for row in get_removed_rows(starts, ends, index):
            counts[ids[row]] -= 1
            if counts[ids[row]] == 0:
                has_changed |= _toggle_rank(rank_masks, histogram, coupons[row])
        for row in get_added_rows(starts, ends, index):
            counts[ids[row]] += 1
            if counts[ids[row]] == 1:
                has_changed |= _toggle_rank(rank_masks, histogram, coupons[row])
        if has_changed:
            estimate = _estimate_from_histogram(used_histogram, register_count)
        estimates[index] = estimate
    return estimates
