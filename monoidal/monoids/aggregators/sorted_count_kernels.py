"""Kernels that count int64 codes by sorting. `offsets` delimit the codes of each group."""

import numpy as np

from monoidal._internal.jit import Array, jit_inline, jit_kernel

u32, u64 = np.uint32, np.uint64


@jit_kernel
def scatter_by_group(codes: Array, group_ids: Array, offsets: Array) -> Array:
    grouped_codes = np.empty(len(codes), np.int64)
    positions = offsets.copy()
    for row in range(len(codes)):
        group = u32(group_ids[row])
        grouped_codes[u64(positions[group])] = codes[row]
        positions[group] += 1
    return grouped_codes


@jit_kernel
def encode_runs(offsets: Array, codes: Array) -> tuple[Array, Array, Array]:
    """Deduplicate sorted groups in place. Return their offsets, codes and run lengths."""
    run_offsets = np.zeros(len(offsets), np.int64)
    lengths = np.empty(len(codes), np.int64)
    run_count = 0
    for group in range(len(offsets) - 1):
        length = previous_code = 0
        for index in range(offsets[group], offsets[group + 1]):
            code = codes[u64(index)]
            is_new = (length == 0) | (code != previous_code)
            run_count += is_new
            length = 1 if is_new else length + 1
            codes[u64(run_count - 1)], lengths[u64(run_count - 1)] = code, length
            previous_code = code
        run_offsets[group + 1] = run_count
    return run_offsets, codes[:run_count], lengths[:run_count]


@jit_kernel
def find_unsorted_lists(offsets: Array, codes: Array) -> Array:
    """Return a mask of the lists whose codes are not ascending."""
    is_unsorted = np.empty(len(offsets) - 1, np.bool_)
    for row in range(len(is_unsorted)):
        descent_count = 0
        for index in range(offsets[row] + 1, offsets[row + 1]):
            descent_count += codes[u64(index)] < codes[u64(index - 1)]
        is_unsorted[row] = descent_count > 0
    return is_unsorted


@jit_inline
def _append_range(
    codes: Array, counts: Array, start: int, end: int, output: Array, size: int
) -> int:
    for index in range(start, end):
        output[0, u64(size)], output[1, u64(size)] = codes[u64(index)], counts[u64(index)]
        size += 1
    return size


@jit_kernel
def merge_list_pairs(
    starts: Array, ends: Array, group_ids: Array, codes: Array, counts: Array
) -> tuple[Array, Array, Array, Array]:
    """Merge adjacent sorted lists of one group in pairs, and add the counts of equal codes.

    Return the offsets and the group ids of the merged lists, their codes, and their counts.
    """
    output = np.empty((2, len(codes)), np.int64)
    offsets = np.zeros(len(starts) + 1, np.int64)
    merged_ids = np.empty_like(group_ids)
    row = list_count = size = 0
    while row < len(starts):
        left, left_end = starts[row], ends[row]
        right = right_end = 0
        merged_ids[list_count] = group_ids[row]
        row += 1
        if row < len(starts) and group_ids[row] == group_ids[row - 1]:
            right, right_end = starts[row], ends[row]
            row += 1
        while left < left_end and right < right_end:  # Without a branch on the comparison.
            left_code, right_code = codes[u64(left)], codes[u64(right)]
            left_step = 1 if left_code <= right_code else 0
            right_step = 1 if right_code <= left_code else 0
            output[0, u64(size)] = min(left_code, right_code)
            output[1, u64(size)] = counts[u64(left)] * left_step + counts[u64(right)] * right_step
            left += left_step
            right += right_step
            size += 1
        size = _append_range(codes, counts, left, left_end, output, size)
        size = _append_range(codes, counts, right, right_end, output, size)
        list_count += 1
        offsets[list_count] = size
    return offsets[: list_count + 1], merged_ids[:list_count], output[0, :size], output[1, :size]
