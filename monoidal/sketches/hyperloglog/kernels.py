"""Updating many HyperLogLogs at once.

A sketch is a run of 32-bit words: fewer than `dense_word_count` coupons, or exactly that many words
of registers. While it is built it has a slab: a hash table of coupons, which is converted to
registers when it reaches that count.
"""

import numpy as np

from monoidal._internal.jit import Array, count_leading_zeros, jit_inline, jit_kernel
from monoidal.sketches.hyperloglog.serialization import SLOT_BITS, SLOT_MASK

u32, u64 = np.uint32, np.uint64


@jit_kernel
def compute_coupons(first_words: Array, second_words: Array) -> Array:
    coupons = np.empty(len(first_words), np.uint32)
    for row in range(len(first_words)):
        rank = min(count_leading_zeros(second_words[row]), 62) + 1
        coupons[row] = u32(rank << SLOT_BITS) | u32(first_words[row] & u64(SLOT_MASK))
    return coupons


@jit_kernel
def compute_slab_offsets(max_coupon_counts: Array, dense_word_count: int) -> Array:
    starts = np.zeros(len(max_coupon_counts) + 1, np.int64)
    for group in range(len(max_coupon_counts)):
        size = 2
        while size < 2 * min(max_coupon_counts[group], dense_word_count):
            size *= 2
        starts[group + 1] = starts[group] + size
    return starts


@jit_inline
def _update_register(registers: Array, start: int, coupon: int, dense_word_count: int) -> None:
    slot = u64(4 * start + (coupon & (4 * dense_word_count - 1)))
    registers[slot] = max(registers[slot], np.uint8(coupon >> SLOT_BITS))


@jit_kernel
def _make_dense(slabs: Array, start: int, dense_word_count: int) -> None:
    coupons = slabs[start : start + 2 * dense_word_count].copy()
    slabs[start : start + dense_word_count] = 0
    registers = slabs.view(np.uint8)
    for coupon in coupons:
        _update_register(registers, start, coupon, dense_word_count)


@jit_kernel
def insert_coupons(
    slabs: Array,
    starts: Array,
    counts: Array,
    dense_word_count: int,
    group_ids: Array,
    coupons: Array,
) -> None:
    registers = slabs.view(np.uint8)
    for row in range(len(group_ids)):
        group = u32(group_ids[row])
        coupon = coupons[row]
        start = starts[group]
        if counts[group] == dense_word_count:
            _update_register(registers, start, coupon, dense_word_count)
            continue
        mask = starts[group + u32(1)] - start - 1
        index = coupon & mask
        while slabs[u64(start + index)] != 0 and slabs[u64(start + index)] != coupon:
            index = (index + 1) & mask
        counts[group] += slabs[u64(start + index)] == 0
        slabs[u64(start + index)] = coupon
        if counts[group] == dense_word_count:
            _make_dense(slabs, start, dense_word_count)


@jit_kernel
def merge_dense(
    slabs: Array,
    starts: Array,
    counts: Array,
    dense_word_count: int,
    group_ids: Array,
    offsets: Array,
    words: Array,
) -> None:
    """Merge the states that have registers. It must run before any coupon is inserted."""
    for row in range(len(group_ids)):
        if offsets[row + 1] - offsets[row] == dense_word_count:
            start = starts[group_ids[row]]
            target = slabs[start : start + dense_word_count].view(np.uint8)
            source = words[offsets[row] : offsets[row + 1]].view(np.uint8)
            for slot in range(4 * dense_word_count):
                target[slot] = max(target[slot], source[slot])
            counts[group_ids[row]] = dense_word_count


@jit_kernel
def extract_coupons(
    dense_word_count: int, group_ids: Array, offsets: Array, words: Array
) -> tuple[Array, Array]:
    """Return the group id and the value of each coupon in the sparse states."""
    coupon_group_ids = np.empty(len(words), np.int32)
    coupons = np.empty(len(words), np.uint32)
    end = 0
    for row in range(len(group_ids)):
        if offsets[row + 1] - offsets[row] < dense_word_count:
            for index in range(offsets[row], offsets[row + 1]):
                coupon_group_ids[u64(end)] = group_ids[row]
                coupons[u64(end)] = words[u64(index)]
                end += 1
    return coupon_group_ids[:end], coupons[:end]


@jit_kernel
def compact_slabs(slabs: Array, starts: Array, counts: Array, dense_word_count: int) -> Array:
    words = np.empty(counts.sum() + 1, np.uint32)
    end = 0
    for group in range(len(counts)):
        is_dense = counts[group] == dense_word_count
        stop = starts[group] + dense_word_count if is_dense else starts[group + 1]
        for index in range(starts[group], stop):
            words[u64(end)] = slabs[u64(index)]
            end += is_dense | (slabs[u64(index)] != 0)
    return words[:end]
