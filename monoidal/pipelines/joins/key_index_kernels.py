"""Kernels that pack integer join keys into one word, and look words up by direct addressing."""

import numpy as np

from monoidal._internal.jit import Array, jit_inline, jit_kernel


@jit_inline
def _get_offset(key: int, minimum: int) -> np.uint64:
    """Subtract modulo 2^64, so that a key below `minimum` has a large offset."""
    return np.uint64(np.int64(key)) - np.uint64(minimum)


@jit_kernel
def append_bounded_digits(words: Array, keys: Array, minimum: int, radix: int) -> None:
    """Append the digit `key - minimum` to each word. A word becomes -1 if a digit is invalid."""
    for row in range(len(words)):
        digit = _get_offset(keys[row], minimum)
        is_valid = (words[row] >= 0) & (digit < np.uint64(radix))
        words[row] = words[row] * radix + np.int64(digit) if is_valid else -1


@jit_kernel
def probe_range_table(table: Array, minimum: int, keys: Array) -> tuple[Array, Array]:
    """Return the rows of `keys` that have an entry, and those entries minus 1.

    `table[key - minimum]` is 0 for an absent key, as is the last entry.
    """
    rows = np.empty(len(keys), np.uint32)
    key_indices = np.empty(len(keys), np.uint32)
    last_slot = np.uint64(len(table) - 1)
    match_count = 0
    for row in range(len(keys)):  # Branch-free, because matches are unpredictable.
        entry = table[min(_get_offset(keys[row], minimum), last_slot)]
        rows[np.uint64(match_count)] = row
        key_indices[np.uint64(match_count)] = entry - 1
        match_count += entry > 0
    return rows[:match_count], key_indices[:match_count]
