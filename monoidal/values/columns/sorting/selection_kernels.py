"""Heap selection of the first rows of all groups at once.

Libraries sort entire groups, or process one group at a time. Here group `i` has the output slots
`offsets[i]:offsets[i + 1]`. Codes are int64, and `flip_mask` is -1 to reverse their order, else 0.
"""

import numpy as np

from monoidal._internal.jit import Array, jit_inline, jit_kernel

u32, u64 = np.uint32, np.uint64
_INT64_MAX = (1 << 63) - 1


@jit_inline
def _replace_heap_root(heaps: Array, start: int, size: int, code: int) -> None:
    """Replace the root of the max-heap `heaps[start : start + size]` by `code`."""
    parent = 0
    child = 1
    while child < size:
        child += heaps[u64(start + min(child + 1, size - 1))] > heaps[u64(start + child)]
        if heaps[u64(start + child)] <= code:
            break
        heaps[u64(start + parent)] = heaps[u64(start + child)]
        parent = child
        child = 2 * child + 1
    heaps[u64(start + parent)] = code


@jit_kernel
def select_lowest_codes(
    codes: Array, flip_mask: int, group_ids: Array, offsets: Array
) -> tuple[Array, Array]:
    """Return each group's lowest codes, sorted, and the indices of the rows that may have them."""
    heaps = np.full(offsets[-1], _INT64_MAX, np.int64)
    candidates = np.empty(len(group_ids), np.uint32)
    candidate_count = 0
    for index in range(len(group_ids)):
        code = codes[index] ^ flip_mask
        group_id = u32(group_ids[index])
        start = offsets[group_id]
        if code <= heaps[u64(start)]:
            _replace_heap_root(heaps, start, offsets[group_id + 1] - start, code)
            candidates[candidate_count] = index
            candidate_count += 1
    for heap_index in range(len(offsets) - 1):
        start = offsets[heap_index]
        for size in range(offsets[heap_index + 1] - start - 1, 0, -1):
            root = heaps[u64(start)]
            _replace_heap_root(heaps, start, size, heaps[u64(start + size)])
            heaps[u64(start + size)] = root
    return heaps, candidates[:candidate_count]


@jit_kernel
def assign_slots(
    codes: Array,
    flip_mask: int,
    group_ids: Array,
    offsets: Array,
    lowest_codes: Array,
    candidates: Array,
    rows: Array,
    output_starts: Array,
    output: Array,
) -> tuple[Array, Array, Array, Array]:
    """Write the `rows` that have the `lowest_codes` to `output`, from each group's output start.

    Each set of tied rows becomes a new group. Return the `rows`, `group_ids`, `offsets` and
    `output_starts` of the new groups.
    """
    tie_counts = np.zeros(len(lowest_codes), np.int32)
    selected_slots = np.empty(len(candidates), np.uint32)
    selected_rows = np.empty_like(candidates)
    selected_count = 0
    for index in candidates:
        code = codes[index] ^ flip_mask
        group_id = u32(group_ids[index])
        slot = offsets[group_id]
        end = offsets[group_id + 1]
        if code <= lowest_codes[u64(end - 1)]:
            size = end - slot
            while size > 1:
                half = size >> 1
                slot += half if lowest_codes[u64(slot + half - 1)] < code else 0
                size -= half
            free_slot = slot + tie_counts[u64(slot)]
            if free_slot < end:
                output[u64(output_starts[group_id] - offsets[group_id] + free_slot)] = rows[index]
            tie_counts[u64(slot)] += 1
            selected_slots[selected_count] = slot
            selected_rows[selected_count] = rows[index]
            selected_count += 1

    new_offsets = np.empty(selected_count // 2 + 1, np.int64)
    new_offsets[0] = 0
    new_starts = np.empty(selected_count // 2, np.int64)
    slot_group_ids = tie_counts  # Overwritten slot by slot; -1 if the slot has no tie.
    new_count = 0
    for old_id in range(len(output_starts)):
        for slot in range(offsets[old_id], offsets[old_id + 1]):
            size = tie_counts[u64(slot)]
            slot_group_ids[u64(slot)] = -1
            if size > 1:
                slot_count = min(size, offsets[old_id + 1] - slot)
                new_starts[new_count] = output_starts[old_id] - offsets[old_id] + slot
                new_offsets[new_count + 1] = new_offsets[new_count] + slot_count
                slot_group_ids[u64(slot)] = new_count
                new_count += 1

    new_ids = np.empty(selected_count, np.int32)
    tied_count = 0
    for selected_index in range(selected_count if new_count else 0):
        selected_rows[tied_count] = selected_rows[selected_index]
        new_ids[tied_count] = slot_group_ids[selected_slots[selected_index]]
        tied_count += new_ids[tied_count] >= 0
    return (
        selected_rows[:tied_count],
        new_ids[:tied_count],
        new_offsets[: new_count + 1],
        new_starts[:new_count],
    )
