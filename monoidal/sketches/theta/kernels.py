"""Selecting the smallest distinct hashes of many groups, without sorting them."""

import numpy as np

from monoidal._internal.jit import Array, jit_inline, jit_kernel
from monoidal.sketches.base.hash_table_kernels import SLOTS_PER_WORD, clear_table, find_slot
from monoidal.sketches.theta.serialization import MAX_THETA


@jit_inline
def _keep_smallest(buffer: Array, count: int, capacity: int, theta: int) -> int:
    """Move the smallest `capacity` of `buffer[1 : count + 1]` to the front. Return their bound."""
    low = 0
    count_below_theta = count
    while count_below_theta > capacity:  # Hashes are uniform, so a few bisections find a bound.
        middle = low + (theta - low) // 2
        count_below_middle = 0
        for index in range(1, count + 1):
            count_below_middle += buffer[np.uint64(index)] < middle
        if count_below_middle < capacity:
            low = middle
        else:
            theta = middle
            count_below_theta = count_below_middle
    end = 1
    for index in range(1, count + 1):
        hash_word = buffer[index]
        buffer[end] = hash_word
        end += hash_word < theta
    return theta


@jit_kernel
def select_smallest_distinct(offsets: Array, hashes: Array, capacity: int) -> tuple[Array, Array]:
    """Return the offsets and the unsorted smallest `capacity` distinct hashes of each run."""
    buffer_size = min(2 * capacity, len(hashes))
    table = np.empty(SLOTS_PER_WORD * buffer_size, np.uint32)
    buffer = np.empty(buffer_size + 1, np.int64)
    ends = np.zeros(len(offsets), np.int64)
    selected = np.empty(min(len(hashes), capacity * (len(offsets) - 1)), np.int64)
    for group in range(len(offsets) - 1):
        run = hashes[offsets[group] : offsets[group + 1]]
        slot_count = clear_table(table, min(buffer_size, len(run)))
        count = 0
        theta = MAX_THETA
        for hash_word in run:
            if not 0 < hash_word < theta:
                continue
            slot = find_slot(table, slot_count, buffer, hash_word)
            if table[slot]:
                continue
            count += 1
            table[slot] = count
            buffer[count] = hash_word
            if count == 2 * capacity:
                theta = _keep_smallest(buffer, count, capacity, theta)
                count = capacity
                clear_table(table, buffer_size)
                for index in range(1, count + 1):
                    table[find_slot(table, slot_count, buffer, buffer[index])] = index
        if count > capacity:
            _keep_smallest(buffer, count, capacity, theta)
        ends[group + 1] = ends[group] + min(count, capacity)
        for index in range(min(count, capacity)):
            selected[ends[group] + index] = buffer[index + 1]
    return ends, selected[: ends[-1]].copy()
