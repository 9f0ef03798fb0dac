"""Kernels for `BoundedArray`. An operand has three rows: high parts, low parts and error bounds.

Each constant is at least twice the worst rounding error of its operation. An overflow leaves an
infinity or a NaN, which no later step accepts.
"""

import math

import numpy as np

from monoidal._internal.jit import Array, fused_multiply_add, jit_inline, jit_kernel
from monoidal.monoids.exact_sum.kernels import divide_double_doubles, to_double_double
from monoidal.values.columns.ranges import get_added_rows, get_removed_rows

RELATIVE_ERROR = 2.0**-100
_CONVERSION_ERROR = 2.0**-98
#: Covers the bits that an underflow loses.
_ABSOLUTE_ERROR = 2.0**-1000
_MAX_RELATIVE_ERROR = 2.0**-54
_RANGE_LENGTHS_PER_RESTART = 16

#: A high part, a low part and an error bound.
type _Number = tuple[float, float, float]


@jit_inline
def _add_exactly(a: float, b: float) -> tuple[float, float]:
    """Return the rounded sum and its error: Knuth's two-sum."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


@jit_kernel
def approximate(exponents: Array, offsets: Array, digits: Array) -> Array:
    parts = np.zeros((3, len(exponents)))
    for row in range(len(exponents)):
        if offsets[row] < offsets[row + 1]:
            high, low, shift, _ = to_double_double(digits, offsets[row], offsets[row + 1])
            exponent = 32 * (exponents[row] + shift)
            scale = np.int64(exponent + 1023 << 52).view(np.float64)
            if abs(exponent) > 900:
                scale = np.float64(np.nan)
            parts[0, row], parts[1, row] = high * scale, low * scale
            parts[2, row] = abs(high * scale) * _CONVERSION_ERROR + _ABSOLUTE_ERROR
    return parts


@jit_inline
def _add_row(a: _Number, b: Array, row: int, sign: float) -> _Number:
    high, low = _add_exactly(a[0], sign * b[0, row])
    high, low = _add_exactly(high, low + (a[1] + sign * b[1, row]))
    rounding_error = (abs(a[0]) + abs(b[0, row])) * RELATIVE_ERROR
    return high, low, a[2] + b[2, row] + rounding_error


@jit_kernel
def add(a: Array, b: Array, sign: float) -> Array:
    parts = np.empty_like(a)
    for row in range(a.shape[1]):
        number = a[0, row], a[1, row], a[2, row]
        parts[0, row], parts[1, row], parts[2, row] = _add_row(number, b, row, sign)
    return parts


@jit_kernel
def sum_ranges(terms: Array, starts: Array, ends: Array) -> Array:
    parts = np.empty((3, len(starts)))
    total = 0.0, 0.0, 0.0
    added_count = 0
    for index in range(len(starts)):
        start, end = starts[index], ends[index]
        # Restarting limits the errors that removed terms leave behind, at a constant cost per term.
        is_disjoint = index == 0 or start >= ends[index - 1]
        if is_disjoint or added_count > _RANGE_LENGTHS_PER_RESTART * (end - start):
            total = 0.0, 0.0, 0.0
            added_count = 0
            added_rows = range(np.uint64(start), np.uint64(end))
        else:
            for row in get_removed_rows(starts, ends, index):
                total = _add_row(total, terms, row, -1.0)
            added_rows = get_added_rows(starts, ends, index)
        for row in added_rows:
            total = _add_row(total, terms, row, 1.0)
            added_count += 1
        parts[0, index], parts[1, index], parts[2, index] = total
    return parts


@jit_kernel
def multiply(a: Array, b: Array) -> Array:
    parts = np.empty_like(a)
    for row in range(a.shape[1]):
        x, y = a[0, row], b[0, row]
        high = x * y
        low = fused_multiply_add(x, y, -high) + (x * b[1, row] + a[1, row] * y)
        parts[0, row], parts[1, row] = _add_exactly(high, low)
        inherited_error = abs(x) * b[2, row] + (abs(y) + b[2, row]) * a[2, row]
        parts[2, row] = inherited_error + abs(high) * RELATIVE_ERROR + _ABSOLUTE_ERROR
    return parts


@jit_kernel
def divide(a: Array, b: Array, square_root: bool) -> Array:
    """Return the float nearest to each `a / b` or its signed square root; NaN if undecided."""
    results = np.empty(a.shape[1])
    for row in range(len(results)):
        x, y = a[0, row], b[0, row]
        nearest, error = divide_double_doubles(x, a[1, row], y, b[1, row], square_root)
        relative_error = a[2, row] / abs(x) + b[2, row] / abs(y) + _CONVERSION_ERROR
        bound = 2 * relative_error * abs(nearest)
        is_decided = nearest + (error - bound) == nearest + (error + bound)
        is_normal = min(abs(x), abs(x / y)) > 2.0**-900 and math.isfinite(nearest)
        is_valid = is_decided and is_normal and relative_error < _MAX_RELATIVE_ERROR
        results[row] = nearest if is_valid else np.nan
    return results
