"""Kernels for a full sort and for a search among sorted rows. Codes are uint64."""

import numpy as np

from monoidal._internal.jit import Array, jit_kernel

u64 = np.uint64


@jit_kernel
def pack_words(run_ids: Array, codes: Array, shift: int, code_bits: int, index_bits: int) -> Array:
    """Pack each row's run id, `code_bits` bits of `code >> shift`, and its index into one word."""
    words = np.empty(len(run_ids), np.uint64)
    code_mask = (u64(1) << u64(code_bits)) - u64(1)
    for index in range(len(run_ids)):
        key = u64(run_ids[index]) << u64(code_bits) | (codes[index] >> u64(shift)) & code_mask
        words[index] = key << u64(index_bits) | u64(index)
    return words


@jit_kernel
def apply_sorted_words(
    words: Array, index_bits: int, order: Array, positions: Array, codes: Array
) -> tuple[Array, Array, Array]:
    """Permute `order[positions]` as `words` were sorted.

    Return the positions, run ids and codes of the rows that are still tied.
    """
    size = len(words)
    shift = u64(index_bits)
    index_mask = (u64(1) << shift) - u64(1)
    rows = order[positions]
    tied_positions = np.empty(size, np.uint32)
    run_ids = np.empty(size, np.uint32)
    tied_codes = np.empty(size, np.uint64)
    tied_count = 0
    run_id = -1
    ties_previous = False
    for index in range(size):
        source = words[index] & index_mask
        order[positions[index]] = rows[source]
        ties_next = index + 1 < size and words[index + 1] >> shift == words[index] >> shift
        if ties_previous or ties_next:
            run_id += not ties_previous
            tied_positions[tied_count] = positions[index]
            run_ids[tied_count] = run_id
            tied_codes[tied_count] = codes[source]
            tied_count += 1
        ties_previous = ties_next
    return tied_positions[:tied_count], run_ids[:tied_count], tied_codes[:tied_count]


@jit_kernel
def narrow_ranges(bounds: Array, codes: Array, rows: Array, lows: Array, highs: Array) -> Array:
    """Narrow `lows[row]:highs[row]` to the `bounds` that equal the row's code, by binary search.

    Return the `rows` whose range is not empty.
    """
    tied_rows = np.empty(len(rows), np.uint32)
    tied_count = 0
    for index in range(len(rows)):
        row = rows[index]
        code = codes[index]
        low = high = np.int64(lows[row])
        size = highs[row] - low
        while size > 1:
            half = size >> 1
            low += half * (bounds[u64(low + half - 1)] < code)
            high += half * (bounds[u64(high + half - 1)] <= code)
            size -= half
        low += bounds[u64(low)] < code
        high += bounds[u64(high)] <= code
        lows[row] = low
        highs[row] = high
        tied_rows[tied_count] = row
        tied_count += high > low
    return tied_rows[:tied_count]
