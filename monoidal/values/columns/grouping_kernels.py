"""Kernels that factorize keys. Polars can group rows, but does not expose the group ids.

Each `factorize_` kernel writes the group id of each row to `ids` and the first row of each group to
`first_rows`, and returns the group count.

Hash tables use linear probing. An empty slot is 0. Any other has a group id plus one in the bits
of the slot mask, and a part of the hash in the other bits, so that few probes need to load a key.
"""

import numpy as np

from monoidal._internal.jit import (
    Array,
    count_leading_zeros,
    jit_inline,
    jit_kernel,
    load_word,
    multiply_high,
)
from monoidal._internal.prefetch import prefetch
from monoidal.values.columns.hash_kernels import (
    INLINE_BYTES,
    LOW_32_BITS,
    get_string_address,
    mix_bits,
    prefetch_string,
    prefetch_view,
)

u64 = np.uint64
_GOLDEN_RATIO = u64(0x9E3779B97F4A7C15)
_MIX_CONSTANT = u64(0xC2B2AE3D27D4EB4F)
_MIN_SLOTS = 1 << 13
#: Far below `_MIN_SLOTS`, because a table grows only between blocks.
_BLOCK_ROWS = 256
#: A table grows once it has fewer slots per key than this.
_MIN_SLOTS_PER_KEY = 3
#: A table of up to this size stays in the cache with its keys.
_MAX_CACHED_SLOTS = 1 << 15
_PREFETCH_ROWS = u64(16)


@jit_kernel
def factorize_range(
    keys: Array, min_key: int, range_size: int, ids: Array, first_rows: Array
) -> int:
    """Factorize integers of a narrow range by direct addressing."""
    table = np.full(range_size, -1, np.int32)
    group_count = 0
    for row in range(len(keys)):
        slot = u64(keys[row] - min_key)
        if table[slot] < 0:
            table[slot] = group_count
            first_rows[group_count] = row
            group_count += 1
        ids[row] = table[slot]
    return group_count


@jit_inline
def _hash_word(key: np.uint64) -> np.uint64:
    return (key ^ key >> u64(32)) * _GOLDEN_RATIO


@jit_inline
def _get_tag(key_hash: np.uint64, slot_mask: np.uint64) -> np.uint64:
    return key_hash & LOW_32_BITS & ~slot_mask


@jit_inline
def _get_group_id(entry: np.uint32, tag: np.uint64) -> np.uint64:
    """The result is below the slot mask only if `entry` is not empty and has `tag`."""
    return (u64(entry) ^ tag) - u64(1)


@jit_inline
def _prefetch_element(array: Array, index: np.uint64) -> None:
    prefetch(u64(array.ctypes.data) + index * u64(array.itemsize))


@jit_inline
def _estimate_capacity(key_count: int, rows_read: int, row_count: int) -> int:
    """Return how many keys to expect, if the repetitions so far are those of a random sample."""
    estimate = rows_read * rows_read // (2 * (rows_read - key_count + 1))
    return min(max(estimate, 4 * key_count), key_count + row_count - rows_read)


@jit_kernel
def _build_table(keys: Array, capacity: int) -> tuple[Array, np.uint64]:
    """Return a table of `keys` that can hold `capacity` keys, and the shift from hash to slot."""
    slot_count = _MIN_SLOTS
    while slot_count < _MIN_SLOTS_PER_KEY * capacity:
        slot_count *= 2
    table = np.zeros(slot_count, np.uint32)
    shift = u64(count_leading_zeros(u64(slot_count)) + 1)
    slot_mask = u64(slot_count - 1)
    for index in range(u64(len(keys))):
        next_key = keys[min(index + _PREFETCH_ROWS, u64(len(keys) - 1))]
        _prefetch_element(table, _hash_word(next_key) >> shift)
        key_hash = _hash_word(keys[index])
        slot = key_hash >> shift
        while table[slot]:
            slot = (slot + u64(1)) & slot_mask
        table[slot] = _get_tag(key_hash, slot_mask) | index + u64(1)
    return table, shift


@jit_kernel
def factorize_int64(keys: Array, ids: Array, first_rows: Array) -> int:
    row_count = len(keys)
    distinct_keys = np.empty(row_count, np.uint64)
    group_count = row = capacity = 0
    while row < row_count:
        table, shift = _build_table(distinct_keys[:group_count], capacity)
        slot_mask = u64(len(table) - 1)
        is_large = len(table) > _MAX_CACHED_SLOTS
        max_group_count = len(table) // _MIN_SLOTS_PER_KEY
        while row < row_count and group_count <= max_group_count:
            if is_large:
                next_key = u64(keys[min(u64(row) + _PREFETCH_ROWS, u64(row_count - 1))])
                _prefetch_element(table, _hash_word(next_key) >> shift)
            key = u64(keys[u64(row)])
            key_hash = _hash_word(key)
            slot = key_hash >> shift
            tag = _get_tag(key_hash, slot_mask)
            while table[slot]:
                group_id = _get_group_id(table[slot], tag)
                if group_id < slot_mask and distinct_keys[group_id] == key:
                    break
                slot = (slot + u64(1)) & slot_mask
            else:
                group_id = u64(group_count)
                group_count += 1
                table[slot] = tag | u64(group_count)
                distinct_keys[group_id] = key
                first_rows[group_id] = row
            ids[u64(row)] = group_id
            row += 1
        capacity = _estimate_capacity(group_count, row, row_count)
    return group_count


@jit_kernel
def build_int64_table(distinct_keys: Array) -> tuple[Array, np.uint64]:
    """Return the `table` and `shift` arguments of `probe_int64_table`."""
    key_count = len(distinct_keys)
    # In a sparse table, most absent keys find an empty slot at once.
    capacity = max(key_count, min(8 * key_count, 1 << 16))
    return _build_table(distinct_keys, capacity)  # type: ignore[no-any-return]


@jit_kernel
def probe_int64_table(
    distinct_keys: Array, table: Array, shift: int, keys: Array
) -> tuple[Array, Array]:
    """Return the rows whose `keys` occur in `distinct_keys`, and their indices there."""
    rows = np.empty(len(keys), np.uint32)
    key_indices = np.empty(len(keys), np.uint32)
    slot_mask = u64(len(table) - 1)
    candidate_count = match_count = 0
    for row in range(len(keys)):  # Branch-free, because most rows may have no match.
        rows[u64(candidate_count)] = row
        candidate_count += table[_hash_word(keys[row]) >> u64(shift)] != 0
    for candidate in range(candidate_count):
        row = rows[candidate]
        key_hash = _hash_word(keys[row])
        slot = key_hash >> u64(shift)
        tag = _get_tag(key_hash, slot_mask)
        while table[slot]:
            key_index = _get_group_id(table[slot], tag)
            if key_index < slot_mask and distinct_keys[key_index] == keys[row]:
                rows[match_count] = row
                key_indices[match_count] = key_index
                match_count += 1
                break
            slot = (slot + u64(1)) & slot_mask
    return rows[:match_count], key_indices[:match_count]


@jit_inline
def _are_bytes_equal(left: np.uint64, right: np.uint64, length: np.uint64) -> bool:
    """Compare the `length` bytes, at least eight, at the addresses `left` and `right`."""
    last_offset = length - u64(8)
    difference = load_word(left + last_offset) ^ load_word(right + last_offset)
    offset = u64(0)
    while offset < last_offset:
        difference |= load_word(left + offset) ^ load_word(right + offset)
        offset += u64(8)
    return difference == 0  # type: ignore[no-any-return]


@jit_inline
def _mix_words(left: np.uint64, right: np.uint64) -> np.uint64:
    left ^= _GOLDEN_RATIO
    right ^= _MIX_CONSTANT
    return (left * right ^ multiply_high(left, right)) + left  # type: ignore[no-any-return]


@jit_inline
def _hash_bytes(address: np.uint64, length: np.uint64) -> np.uint64:
    """Hash at least eight bytes. The result is never stored, so it need not be MurmurHash3."""
    last_address = address + length - u64(8)
    state = _mix_words(length, u64(0))
    while address + u64(8) < last_address:
        state = _mix_words(state ^ load_word(address), load_word(address + u64(8)))
        address += u64(16)
    state ^= load_word(min(address, last_address))
    return _mix_words(state, load_word(last_address))  # type: ignore[no-any-return]


@jit_inline
def _hash_block(views: Array, addresses: Array, hashes: Array) -> bool:
    """Hash the strings of `views`. Return whether any of them is not inline."""
    max_length = u64(0)
    for index in range(len(views) // 2):  # First treat all as inline, which allows SIMD.
        hashes[index] = views[2 * index] + views[2 * index + 1] * _GOLDEN_RATIO
        max_length = max(max_length, views[2 * index] & LOW_32_BITS)
    if max_length <= INLINE_BYTES:
        return False
    for index in range(len(views) // 2):
        prefetch_view(views[2 * index], views[2 * index + 1], addresses)
    for index in range(len(views) // 2):
        length = views[2 * index] & LOW_32_BITS
        if length > INLINE_BYTES:
            address = get_string_address(views[2 * index + 1], addresses)
            hashes[index] = _hash_bytes(address, length)
    return True


@jit_inline
def _prefetch_candidates(
    table: Array, shift: np.uint64, hashes: Array, distinct_views: Array, has_long_strings: bool
) -> None:
    """Prefetch each hash's slot, then its view, then its string: each needs the one before."""
    slot_mask = u64(len(table) - 1)
    for string_hash in hashes:
        _prefetch_element(table, _hash_word(string_hash) >> shift)
    for string_hash in hashes:
        entry = u64(table[_hash_word(string_hash) >> shift])
        _prefetch_element(distinct_views, u64(2) * ((entry & slot_mask) - u64(1)))
    if not has_long_strings:
        return
    for string_hash in hashes:
        key_hash = _hash_word(string_hash)
        group_id = _get_group_id(table[key_hash >> shift], _get_tag(key_hash, slot_mask))
        if group_id < slot_mask:
            length = distinct_views[group_id, 0] & LOW_32_BITS
            if length > INLINE_BYTES:
                prefetch_string(distinct_views[group_id, 1], length)


@jit_kernel
def factorize_strings(views: Array, addresses: Array, ids: Array, first_rows: Array) -> int:
    row_count = len(ids)
    distinct_hashes = np.empty(row_count, np.uint64)
    # Unlike in `views`, the tail of a long string is its address.
    distinct_views = np.empty((row_count, 2), np.uint64)
    hashes = np.empty(_BLOCK_ROWS, np.uint64)
    table, shift = _build_table(distinct_hashes[:0], 0)
    group_count = 0
    for start in range(0, row_count, _BLOCK_ROWS):
        if group_count > len(table) // _MIN_SLOTS_PER_KEY:
            capacity = _estimate_capacity(group_count, start, row_count)
            table, shift = _build_table(distinct_hashes[:group_count], capacity)
        slot_mask = u64(len(table) - 1)
        size = min(_BLOCK_ROWS, row_count - start)
        has_long_strings = _hash_block(views[2 * start : 2 * (start + size)], addresses, hashes)
        if len(table) > _MAX_CACHED_SLOTS:
            _prefetch_candidates(table, shift, hashes[:size], distinct_views, has_long_strings)
        for index in range(u64(size)):
            row = u64(start) + index
            head, tail = views[u64(2) * row], views[u64(2) * row + u64(1)]
            length = head & LOW_32_BITS
            if length > INLINE_BYTES:
                tail = get_string_address(tail, addresses)
            key_hash = _hash_word(hashes[index])
            slot = key_hash >> shift
            tag = _get_tag(key_hash, slot_mask)
            while table[slot]:
                group_id = _get_group_id(table[slot], tag)
                if group_id < slot_mask and distinct_views[group_id, 0] == head:
                    group_tail = distinct_views[group_id, 1]
                    if group_tail == tail:
                        break
                    if length > INLINE_BYTES and _are_bytes_equal(group_tail, tail, length):
                        break
                slot = (slot + u64(1)) & slot_mask
            else:
                group_id = u64(group_count)
                group_count += 1
                table[slot] = tag | u64(group_count)
                distinct_hashes[group_id] = hashes[index]
                distinct_views[group_id, 0] = head
                distinct_views[group_id, 1] = tail
                first_rows[group_id] = row
            ids[row] = group_id
    return group_count


@jit_kernel
def compute_bounds(integers: Array) -> tuple[int, int]:
    """Return the minimum and the maximum, in one pass."""
    minimum = maximum = integers[0]
    for row in range(len(integers)):
        minimum = min(minimum, integers[row])
        maximum = max(maximum, integers[row])
    return minimum, maximum


@jit_kernel
def append_digits(numbers: Array, digits: Array, radix: int) -> None:
    for row in range(len(numbers)):
        numbers[row] = numbers[row] * radix + digits[row]


@jit_kernel
def append_to_hashes(hashes: Array, keys: Array) -> None:
    for row in range(len(hashes)):
        hashes[row] = np.int64(mix_bits(u64(hashes[row]))) + keys[row]


@jit_kernel
def mark_unequal_keys(keys: Array, ids: Array, first_rows: Array, is_unequal: Array) -> None:
    """Set `is_unequal` for each row whose key differs from the first one of its group."""
    for row in range(len(ids)):
        is_unequal[row] |= keys[row] != keys[first_rows[np.uint32(ids[row])]]


@jit_kernel
def count_by_group(ids: Array, group_count: int) -> Array:
    """Like `np.bincount`, which would hold the GIL and first copy `ids` to a wider type."""
    sizes = np.zeros(group_count, np.int64)
    for row in range(len(ids)):
        sizes[np.uint32(ids[row])] += 1
    return sizes


@jit_kernel
def argsort_by_group(ids: Array, offsets: Array) -> Array:
    """Return the row indices in the order of a stable counting sort by `ids`."""
    rows = np.empty(len(ids), np.uint32)
    next_positions = offsets.copy()
    for row in range(len(ids)):
        group_id = np.uint32(ids[row])
        rows[u64(next_positions[group_id])] = row
        next_positions[group_id] += 1
    return rows


@jit_kernel
def sum_by_group(values: Array, ids: Array, group_count: int) -> Array:
    """Like `np.bincount` with weights, which would add in floating point."""
    sums = np.zeros(group_count, np.int64)
    for row in range(len(ids)):
        sums[np.uint32(ids[row])] += values[row]
    return sums
