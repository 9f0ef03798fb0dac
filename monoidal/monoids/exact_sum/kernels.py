"""Kernels for `ExactArray`, whose arithmetic no array library has.

An operation accumulates 32-bit digits in `buffer`, an int64 array, so that carries can be deferred
to `propagate_carries`. Result `i` has its digit of weight `2 ** (32 * n)` at `origins[i] + n`.
Indices are cast to unsigned types to avoid Numba's wraparound check.
"""

import math
from typing import Any

import numpy as np

from monoidal._internal.jit import (
    Array,
    count_leading_zeros,
    count_trailing_zeros,
    float_to_bits,
    fused_multiply_add,
    jit_inline,
    jit_kernel,
    multiply_high,
    multiply_high_signed,
)

u32, u64 = np.uint32, np.uint64
_DIGIT_MASK = (1 << 32) - 1
_HALF_BASE = 1 << 31
_FRACTION_MASK = (1 << 52) - 1
#: The bias of a float64's exponent, if its mantissa is read as an integer.
EXPONENT_BIAS = 1075
NOT_FINITE_EXPONENT = 0x7FF - EXPONENT_BIAS
_HALF_DIGIT_POWERS = np.ldexp(1.0, 16 * np.arange(-32, 32))


@jit_inline
def decompose_word(word: int, is_float: bool) -> tuple[int, int]:
    """Return the mantissa and the binary exponent of an int64, or of a float64's bits."""
    if not is_float:
        return word, 0
    biased_exponent = word >> 52 & 0x7FF
    mantissa = word & _FRACTION_MASK | (1 << 52 if biased_exponent else 0)
    return -mantissa if word < 0 else mantissa, max(biased_exponent, 1) - EXPONENT_BIAS


@jit_kernel
def compute_exponent_range(words: Array) -> tuple[int, int]:
    """Return the minimum and maximum binary exponent of the nonzero floats."""
    minimum, maximum = 4096, -4096
    for row in range(len(words)):
        mantissa, exponent = decompose_word(words[row], True)
        minimum = min(minimum, exponent if mantissa else 4096)
        maximum = max(maximum, exponent if mantissa else -4096)
    return (minimum, maximum) if minimum <= maximum else (0, 0)


@jit_inline
def _add_term(buffer: Array, origin: int, mantissa: int, exponent: int) -> None:
    index = u64(origin + (exponent >> 5))
    shift = exponent & 31
    high_bits = mantissa >> (32 - shift)
    buffer[index] += mantissa << shift & _DIGIT_MASK
    buffer[index + u64(1)] += high_bits & _DIGIT_MASK
    buffer[index + u64(2)] += high_bits >> 32


@jit_inline
def _get_origin(width: int, exponents: Array, group_id: int) -> int:
    """Each group has `width` digits. With one exponent for all, a row needs no load of its own."""
    exponent = exponents[0] if len(exponents) == 1 else exponents[u32(group_id)]
    return group_id * width - exponent  # type: ignore[no-any-return]


@jit_kernel
def add_values(
    buffer: Array, width: int, exponents: Array, group_ids: Array, words: Array, is_float: bool
) -> None:
    for row in range(len(group_ids)):
        mantissa, exponent = decompose_word(words[row], is_float)
        if mantissa:
            _add_term(buffer, _get_origin(width, exponents, group_ids[row]), mantissa, exponent)


@jit_kernel
def add_products(
    buffer: Array,
    width: int,
    exponents: Array,
    group_ids: Array,
    x_words: Array,
    x_is_float: bool,
    y_words: Array,
    y_is_float: bool,
) -> None:
    for row in range(len(group_ids)):
        x, x_exponent = decompose_word(x_words[row], x_is_float)
        y, y_exponent = decompose_word(y_words[row], y_is_float)
        if x and y:
            origin = _get_origin(width, exponents, group_ids[row])
            exponent = x_exponent + y_exponent
            low_word = x * y
            # `low_word` is read as signed, so if it is negative the high word must be one more.
            high_word = multiply_high_signed(x, y) - (low_word >> 63)
            _add_term(buffer, origin, low_word, exponent)
            _add_term(buffer, origin, high_word, exponent + 64)


@jit_inline
def _multiply_word(word: np.uint64, factor: np.uint64, carry: np.uint64) -> tuple[Any, Any]:
    """Return the low and the high word of `word * factor + carry`."""
    low_word = word * factor + carry
    return low_word, multiply_high(word, factor) + u64(low_word < carry)


@jit_inline
def _add_word(buffer: Array, index: int, word: np.uint64, sign: int) -> None:
    buffer[u64(index)] += sign * np.int64(word & u64(_DIGIT_MASK))
    buffer[u64(index + 1)] += sign * np.int64(word >> u64(32))


@jit_kernel
def add_powers(
    buffer: Array,
    width: int,
    exponents: Array,
    group_ids: Array,
    words: Array,
    is_float: bool,
    degree: int,
) -> None:
    """Add third or fourth powers, each shifted to a digit boundary and computed in 64-bit words."""
    for row in range(len(group_ids)):
        mantissa, exponent = decompose_word(words[row], is_float)
        if not mantissa:
            continue
        magnitude = u64(abs(mantissa))
        exponent *= degree
        word_0, word_1 = _multiply_word(u64(1 << (exponent & 31)), magnitude, u64(0))
        word_0, carry = _multiply_word(word_0, magnitude, u64(0))
        word_1, word_2 = _multiply_word(word_1, magnitude, carry)
        word_0, carry = _multiply_word(word_0, magnitude, u64(0))
        word_1, carry = _multiply_word(word_1, magnitude, carry)
        word_2, word_3 = _multiply_word(word_2, magnitude, carry)
        index = _get_origin(width, exponents, group_ids[row]) + (exponent >> 5)
        sign = mantissa >> 63 | 1
        if degree == 4:
            sign = 1
            word_0, carry = _multiply_word(word_0, magnitude, u64(0))
            word_1, carry = _multiply_word(word_1, magnitude, carry)
            word_2, carry = _multiply_word(word_2, magnitude, carry)
            word_3, word_4 = _multiply_word(word_3, magnitude, carry)
            _add_word(buffer, index + 6, word_3, sign)
            buffer[u64(index + 8)] += np.int64(word_4)
        else:
            buffer[u64(index + 6)] += sign * np.int64(word_3)
        _add_word(buffer, index, word_0, sign)
        _add_word(buffer, index + 2, word_1, sign)
        _add_word(buffer, index + 4, word_2, sign)


@jit_kernel
def sum_small_products(x: Array, y: Array, group_ids: Array, group_count: int) -> Array:
    """Sum `x * y` by group, in an int64 that must not overflow."""
    sums = np.zeros(group_count, np.int64)
    for row in range(len(group_ids)):
        sums[u32(group_ids[row])] += np.int64(x[row]) * y[row]
    return sums


@jit_kernel
def split_into_digits(integers: Array) -> tuple[Array, Array, Array]:
    """Return what `propagate_carries` would for `integers`, whose magnitudes are below 2^62."""
    exponents = np.empty(len(integers), np.int16)
    offsets = np.zeros(len(integers) + 1, np.int64)
    digits = np.empty(2 * len(integers) + 1, np.int32)
    end = 0
    for row in range(len(integers)):
        low_digit = (integers[row] + _HALF_BASE & _DIGIT_MASK) - _HALF_BASE
        high_digit = (integers[row] - low_digit) >> 32
        digits[u64(end)] = low_digit
        end += low_digit != 0
        digits[u64(end)] = high_digit
        end += high_digit != 0
        exponents[row] = low_digit == 0 and high_digit != 0
        offsets[row + 1] = end
    return exponents, offsets, digits[:end]


@jit_kernel
def narrow_int128(words: Array) -> tuple[Array, bool]:
    """Return the low word of each (low, high) pair of `words`, and whether all pairs fit in it."""
    low_words = np.empty(len(words) // 2, np.int64)
    excess_bits = 0
    for row in range(len(low_words)):
        low_words[row] = words[2 * row]
        excess_bits |= words[2 * row + 1] ^ words[2 * row] >> 63
    return low_words, excess_bits == 0


@jit_kernel
def compute_digit_ranges(
    group_ids: Array, exponents: Array, offsets: Array, group_count: int
) -> tuple[Array, Array]:
    """Return each group's minimum exponent, and the number of digits that its numbers span."""
    starts = np.full(group_count, 1 << 14, np.int16)
    ends = np.full(group_count, -(1 << 14), np.int16)
    for row in range(len(group_ids)):
        group = u32(group_ids[row])
        digit_count = offsets[row + 1] - offsets[row]
        if digit_count:
            starts[group] = min(starts[group], exponents[row])
            ends[group] = max(ends[group], exponents[row] + digit_count)
    widths = ends  # Reuses the array.
    for index in range(group_count):
        widths[index] = max(0, np.int64(ends[index]) - starts[index])
    return starts, widths


@jit_kernel
def add_numbers(
    buffer: Array,
    origins: Array,
    group_ids: Array,
    exponents: Array,
    offsets: Array,
    digits: Array,
    sign: int,
) -> None:
    for row in range(len(group_ids)):
        shift = origins[u32(group_ids[row])] + exponents[row] - offsets[row]
        for index in range(offsets[row], offsets[row + 1]):
            buffer[u64(shift + index)] += sign * np.int64(digits[u64(index)])


@jit_kernel
def multiply(
    buffer: Array,
    buffer_offsets: Array,
    a_offsets: Array,
    a_digits: Array,
    b_offsets: Array,
    b_digits: Array,
) -> None:
    for row in range(len(buffer_offsets) - 1):
        shift = buffer_offsets[row] - a_offsets[row] - b_offsets[row]
        for i in range(a_offsets[row], a_offsets[row + 1]):
            for j in range(b_offsets[row], b_offsets[row + 1]):
                product = np.int64(a_digits[u64(i)]) * b_digits[u64(j)]
                buffer[u64(shift + i + j)] += product & _DIGIT_MASK
                buffer[u64(shift + i + j + 1)] += product >> 32


@jit_kernel
def propagate_carries(
    buffer: Array, buffer_offsets: Array, buffer_exponents: Array
) -> tuple[Array, Array, Array]:
    """Return the exponents, offsets and digits of the numbers, without zeros at either end."""
    row_count = len(buffer_exponents)
    exponents = np.zeros(row_count, np.int16)
    offsets = np.zeros(row_count + 1, np.int64)
    digits = np.empty(len(buffer) + 2 * row_count + 1, np.int32)
    end = 0
    for row in range(row_count):
        start = write_index = end
        read_index, read_end = buffer_offsets[row], buffer_offsets[row + 1]
        carry = skipped_count = 0
        while read_index < read_end or carry:
            value = carry + (buffer[u64(read_index)] if read_index < read_end else 0)
            digit = (value + _HALF_BASE & _DIGIT_MASK) - _HALF_BASE
            carry = (value - digit) >> 32
            digits[u64(write_index)] = digit
            is_low_zero = digit == 0 and write_index == start
            skipped_count += is_low_zero
            write_index += not is_low_zero
            end = write_index if digit else end
            read_index += 1
        exponents[row] = buffer_exponents[row] + skipped_count if end > start else 0
        offsets[row + 1] = end
    return exponents, offsets, digits[:end]


@jit_kernel
def to_int128(exponents: Array, offsets: Array, digits: Array) -> Array:
    """Return a low and a high word for each number, which must be an integer that fits."""
    words = np.zeros((len(exponents), 2), np.int64)
    for row in range(len(exponents)):
        low_word = high_word = 0
        for index in range(offsets[row + 1] - 1, offsets[row] - 1 - exponents[row], -1):
            digit = int(np.int64(digits[index])) if index >= offsets[row] else 0
            high_word = high_word << 32 | (low_word >> 32 & _DIGIT_MASK)
            shifted = low_word << 32
            low_word = shifted + digit
            high_word += (digit >> 63) + int(u64(low_word) < u64(shifted))
        words[row, 0], words[row, 1] = low_word, high_word
    return words


@jit_inline
def to_double_double(digits: Array, start: int, end: int) -> tuple[float, float, int, int]:
    """Approximate a number by its leading digits, to over 100 bits.

    Return a float, its error term, the count of dropped digits, and the number's significant bits.
    """
    first_index = max(start, end - 5)
    high = low = 0.0
    for index in range(end - 1, first_index - 1, -1):
        high *= 2.0**32
        digit = float(digits[u64(index)])
        total = high + digit
        low = low * 2.0**32 + (digit - (total - high))
        high = total
    total = high + low
    leading_digit = u64(abs(np.int64(digits[u64(end - 1)])))
    bit_count = 32 * (end - start - 1) + 65 - count_leading_zeros(leading_digit)
    bit_count -= count_trailing_zeros(digits[u64(start)])
    return total, low - (total - high), first_index - start, bit_count


@jit_inline
def divide_double_doubles(
    a: float, a_error: float, b: float, b_error: float, square_root: bool
) -> tuple[float, float]:
    """Return `a / b` or its signed square root to about 102 bits, as a float and its error term."""
    estimate = a / b
    error = (fused_multiply_add(-estimate, b, a) + a_error - estimate * b_error) / b
    if square_root:
        sign = math.copysign(1.0, estimate)
        square = abs(estimate)
        root = math.sqrt(square)
        error = (sign * fused_multiply_add(-root, root, square) + error) / (2 * root)
        estimate = sign * root
    nearest = estimate + error
    return nearest, error - (nearest - estimate)


@jit_inline
def _scale_by_half_digits(number: float, exponent: int) -> float:
    """Return `math.ldexp` for a multiple of 16, in most cases without its slow library call."""
    index = (exponent >> 4) + len(_HALF_DIGIT_POWERS) // 2
    if 0 <= index < len(_HALF_DIGIT_POWERS):
        return number * _HALF_DIGIT_POWERS[u64(index)]  # type: ignore[no-any-return]
    return math.ldexp(number, exponent)


@jit_kernel
def divide(
    a_exponents: Array,
    a_offsets: Array,
    a_digits: Array,
    b_exponents: Array,
    b_offsets: Array,
    b_digits: Array,
    square_root: bool,
) -> Array:
    """Return the float nearest to each `a / b` or its signed square root; NaN if undecided.

    The quotient is computed to about 102 bits. That decides the rounding unless it is within 2^-97
    of the midpoint of two floats. If the operands have few bits, it is then exactly the midpoint.
    """
    results = np.full(len(a_exponents), np.nan)
    for row in range(len(results)):
        if b_offsets[row] == b_offsets[row + 1]:
            continue
        if a_offsets[row] == a_offsets[row + 1]:
            results[row] = 0.0
            continue
        has_one_digit = (
            a_offsets[row + 1] - a_offsets[row] == 1 == b_offsets[row + 1] - b_offsets[row]
        )
        if has_one_digit and a_exponents[row] == b_exponents[row] and not square_root:
            results[row] = a_digits[u64(a_offsets[row])] / b_digits[u64(b_offsets[row])]
            continue
        a, a_error, a_shift, a_bits = to_double_double(a_digits, a_offsets[row], a_offsets[row + 1])
        b, b_error, b_shift, b_bits = to_double_double(b_digits, b_offsets[row], b_offsets[row + 1])
        exponent = 32 * (a_exponents[row] + a_shift - b_exponents[row] - b_shift)
        nearest, error = divide_double_doubles(a, a_error, b, b_error, square_root)
        if square_root:
            exponent //= 2
        outer_bound = nearest + error * (1 + 2.0**-44)
        inner_bound = nearest + error * (1 - 2.0**-44)
        if outer_bound != inner_bound:
            if square_root or max(a_bits, b_bits + 54) > 95:
                continue
            # A tie rounds to the even float.
            nearest = inner_bound if float_to_bits(outer_bound) & 1 else outer_bound
        scaled = _scale_by_half_digits(nearest, exponent)
        if 2.0**-1021 < abs(scaled) < math.inf:
            results[row] = scaled
    return results
