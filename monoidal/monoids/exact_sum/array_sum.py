"""The exact sum of one array as a scalar state, without the fixed cost of a column of states."""

import numpy as np

from monoidal._internal.jit import Array
from monoidal.monoids.exact_sum import kernels, sum_flags
from monoidal.monoids.exact_sum.sum_state import ExactSumState
from monoidal.values.columns.buffers import make_readonly


def sum_powers(values: Array, degree: int) -> ExactSumState | None:
    """Return the state of the sum of `values ** degree`, or None if a value is not finite.

    >>> sum_powers(np.array([1e100, 0.5, -1e100]), 1), sum_powers(np.array([3, 4]), 2)
    (ExactSumState(sum=0.5, count=3), ExactSumState(sum=25, count=2))
    """
    is_float = values.dtype.kind == "f"
    numbers = np.ascontiguousarray(values, np.float64 if is_float else np.int64)
    words = make_readonly(numbers.view(np.int64))
    min_bit, max_bit = kernels.compute_exponent_range(words) if is_float else (0, 0)
    if max_bit == kernels.NOT_FINITE_EXPONENT:
        return None
    exponent = degree * min_bit >> 5
    width = (degree * max_bit >> 5) - exponent + 2 * degree + 1
    digits = np.zeros(width, np.int64)
    operands = digits, width, np.array([exponent]), np.zeros(len(words), np.int32), words, is_float
    match degree:
        case 1:
            kernels.add_values(*operands)
        case 2:
            kernels.add_products(*operands, words, is_float)
        case _:
            kernels.add_powers(*operands, degree)
    mantissa = 0
    for digit in reversed(digits.tolist()):
        mantissa = (mantissa << 32) + digit
    numerator = mantissa << max(32 * exponent, 0)
    denominator = 1 << max(-32 * exponent, 0)
    flags = sum_flags.FLOAT if is_float else sum_flags.INTEGER
    return ExactSumState(len(words), numerator, denominator, flags)
