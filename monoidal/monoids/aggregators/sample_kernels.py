"""Sampling without replacement for many groups. The output must not change between releases."""

import numpy as np

from monoidal._internal.jit import Array, jit_inline, jit_kernel, multiply_high
from monoidal.monoids.aggregators.window_entry_kernels import (
    add_to_sum_tree,
    create_tree,
    select_from_sum_tree,
)
from monoidal.values.columns.hash_kernels import mix_bits
from monoidal.values.columns.ranges import get_added_rows, get_removed_rows

u64 = np.uint64
_GOLDEN_GAMMA = u64(0x9E3779B97F4A7C15)
_EMPTY_SLOT = (1 << 63) - 1


@jit_inline
def _insert_row(slots: Array, slots_per_row: float, row: int) -> bool:
    """Insert `row` into an order-preserving hash set. Return False if it was already there."""
    slot = int(row * slots_per_row)
    while slots[slot] < row:
        slot += 1
    if slots[slot] == row:
        return False
    while row != _EMPTY_SLOT:
        slots[slot], row = row, slots[slot]
        slot += 1
    return True


@jit_inline
def _hash_entry(value_hash: int, count: int) -> np.uint64:
    """Return an entry's term of the seed."""
    return mix_bits(u64(value_hash) + _GOLDEN_GAMMA * u64(count)) if count else u64(0)


@jit_inline
def _draw_rows(slots: Array, k: int, row_count: int, random_state: np.uint64) -> None:
    for last_row in range(row_count - k, row_count):
        random_state += _GOLDEN_GAMMA
        row = np.int64(multiply_high(mix_bits(random_state), u64(last_row + 1)))
        if not _insert_row(slots, 2 * k / row_count, row):
            _insert_row(slots, 2 * k / row_count, last_row)


@jit_kernel
def sample_entries(
    offsets: Array, counts: Array, hashes: Array, sample_offsets: Array, max_sample_size: int
) -> Array:
    """Return the entry of each sampled row, in ascending order. Entry i has `counts[i]` rows.

    This is Floyd's algorithm. Its generator is seeded with all entries of the group, so that groups
    of equal size do not all select the same rows.
    """
    sampled = np.empty(sample_offsets[-1], np.uint32)
    slots = np.full(3 * max_sample_size + 1, _EMPTY_SLOT, np.int64)
    for group in range(len(offsets) - 1):
        output_index = sample_offsets[group]
        k = sample_offsets[group + 1] - output_index
        row_count = 0
        random_state = u64(0)
        for entry in range(offsets[group], offsets[group + 1]):
            row_count += counts[entry]
            random_state += _hash_entry(hashes[entry], counts[entry])
        _draw_rows(slots, k, row_count, random_state)
        entry = offsets[group]
        entry_start = 0
        for slot in range(3 * k):
            row = slots[slot]
            slots[slot] = _EMPTY_SLOT
            if row != _EMPTY_SLOT:
                while entry_start + counts[entry] <= row:
                    entry_start += counts[entry]
                    entry += 1
                sampled[output_index] = entry
                output_index += 1
    return sampled


@jit_inline
def _update_count(tree: Array, hashes: Array, value_id: int, change: int) -> np.uint64:
    """Change the count of a value. Return the change of the seed."""
    count = tree[len(tree) // 2 + value_id]
    add_to_sum_tree(tree, value_id, change)
    new_term = _hash_entry(hashes[value_id], count + change)
    return u64(new_term - _hash_entry(hashes[value_id], count))


@jit_kernel
def sample_windows(
    ids: Array,
    counts: Array,
    hashes: Array,
    starts: Array,
    ends: Array,
    sample_offsets: Array,
    max_sample_size: int,
) -> Array:
    """Like `sample_entries`, for sliding ranges of entries. Return ids, which index `hashes`."""
    sampled = np.empty(sample_offsets[-1], np.uint32)
    slots = np.full(3 * max_sample_size + 1, _EMPTY_SLOT, np.int64)
    tree = create_tree(len(hashes))
    seed = u64(0)
    for index in range(len(starts)):
        for entry in get_removed_rows(starts, ends, index):
            seed += _update_count(tree, hashes, ids[entry], -counts[entry])
        for entry in get_added_rows(starts, ends, index):
            seed += _update_count(tree, hashes, ids[entry], counts[entry])
        output_index = sample_offsets[index]
        k = sample_offsets[index + 1] - output_index
        _draw_rows(slots, k, tree[1], seed)
        for slot in range(3 * k):
            if slots[slot] != _EMPTY_SLOT:
                sampled[output_index] = select_from_sum_tree(tree, slots[slot])
                slots[slot] = _EMPTY_SLOT
                output_index += 1
    return sampled
