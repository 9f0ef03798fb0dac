"""Exact sums of sliding ranges. Digits are integers, so subtracting a number leaves no residue."""

import numpy as np

from monoidal._internal.jit import Array, jit_inline, jit_kernel
from monoidal.values.columns.ranges import get_added_rows, get_removed_rows

u64 = np.uint64


@jit_inline
def _add_digits(
    total: Array, index: int, digits: Array, start: np.uint64, end: np.uint64, sign: int
) -> None:
    for digit_index in range(start, end):
        total[u64(index) + digit_index - start] += sign * np.int64(digits[digit_index])


@jit_kernel
def sum_ranges(
    exponents: Array,
    offsets: Array,
    digits: Array,
    starts: Array,
    ends: Array,
    min_exponent: int,
    width: int,
) -> Array:
    """Return a buffer for `propagate_carries`, with `width` digits for each range."""
    buffer = np.empty(len(starts) * width, np.int64)
    total = np.zeros(width, np.int64)
    for index in range(len(starts)):
        for row in get_removed_rows(starts, ends, index):
            start, end = u64(offsets[row]), u64(offsets[row + u64(1)])
            _add_digits(total, exponents[row] - min_exponent, digits, start, end, -1)
        for row in get_added_rows(starts, ends, index):
            start, end = u64(offsets[row]), u64(offsets[row + u64(1)])
            _add_digits(total, exponents[row] - min_exponent, digits, start, end, 1)
        for position in range(width):
            buffer[u64(index * width + position)] = total[u64(position)]
    return buffer
