"""Kernels for decayed sums. `decay_state.py` describes the state and is the specification.

A state is a row of int64 words, with the fields of `DecayState` in order.
"""

import math

import numpy as np

from monoidal._internal.jit import Array, jit_inline, jit_kernel, multiply_high
from monoidal.monoids.exact_sum.kernels import decompose_word

u32, u64 = np.uint32, np.uint64

COUNT, LATEST_TIME, FLAGS, EXPONENT, FIRST_BIN = range(5)
#: The product of two mantissas has up to 106 bits, and spans five bins. One more is kept below.
BIN_COUNT = 6
STATE_WORDS = FIRST_BIN + BIN_COUNT
#: The latest time of no items, and the exponent of no nonzero terms.
UNSET = -(1 << 62)
PLUS_INFINITY, MINUS_INFINITY = 1, 2
NAN = PLUS_INFINITY | MINUS_INFINITY
WEIGHT_BITS = 52

_DIGIT_MASK = u64((1 << 32) - 1)
_BLOCK_ROWS = 1024
#: The Taylor series of `2**x`, highest degree first. The digits are those of ln 2.
_COEFFICIENTS = tuple(
    693147180559945309417232**degree / (10 ** (24 * degree) * math.factorial(degree))
    for degree in range(17, -1, -1)
)


def compute_weight(fraction: float) -> float:
    """Return `2**fraction` for a fraction from 0 to 1, within two units in the last place.

    A math library's `exp2` varies by platform. IEEE 754 fixes the result of each operation here.
    """
    weight = 0.0
    for coefficient in _COEFFICIENTS:
        weight = weight * fraction + coefficient
    return weight


@jit_kernel
def compute_weights(times: Array, half_life: int) -> tuple[Array, Array]:
    """Return `2 ** (times / half_life)` as binary exponents, and weights from 1 to 2."""
    periods = np.empty(len(times), np.int64)
    fractions = np.empty(len(times))
    for row in range(len(times)):
        periods[row] = times[row] // half_life
        fractions[row] = (times[row] - periods[row] * half_life) / half_life
    weights = np.zeros(len(times))
    for coefficient in _COEFFICIENTS:  # `compute_weight`, with the rows innermost for SIMD.
        for row in range(len(times)):
            weights[row] = weights[row] * fractions[row] + coefficient
    return periods, weights


@jit_kernel
def create_states(group_count: int) -> Array:
    states = np.zeros((group_count, STATE_WORDS), np.int64)
    for group in range(group_count):
        states[group, LATEST_TIME] = states[group, EXPONENT] = UNSET
    return states


@jit_inline
def _raise_exponent(states: Array, group: int, exponent: int) -> None:
    """Drop the bins below `exponent`."""
    shift = exponent - states[group, EXPONENT]
    for word in range(FIRST_BIN, STATE_WORDS):
        states[group, word] = states[group, word + shift] if word + shift < STATE_WORDS else 0
    states[group, EXPONENT] = exponent


@jit_inline
def _add_digit(states: Array, group: int, bin_index: int, digit: int) -> None:
    """Add `digit` unless `bin_index` is negative, without a branch."""
    is_kept_mask = ~(bin_index >> 63)
    states[group, u64(FIRST_BIN + (bin_index & is_kept_mask))] += digit & is_kept_mask


@jit_inline
def _add_product(states: Array, group: int, mantissa: int, weight: int, exponent: int) -> None:
    """Add `mantissa * weight * 2**exponent`."""
    if (exponent >> 5) - 1 > states[group, EXPONENT]:
        _raise_exponent(states, group, (exponent >> 5) - 1)
    first_bin = (exponent >> 5) - states[group, EXPONENT]
    if first_bin <= 1 - BIN_COUNT:
        return
    low = u64(abs(mantissa)) * u64(weight)
    high = multiply_high(u64(abs(mantissa)), u64(weight))
    shift = u64(exponent & 31)
    # A shift by 64 is undefined, so it takes two steps.
    top = high >> u64(1) >> (u64(63) - shift)
    high = high << shift | low >> u64(1) >> (u64(63) - shift)
    low <<= shift
    sign = mantissa >> 63 | 1
    _add_digit(states, group, first_bin, sign * np.int64(low & _DIGIT_MASK))
    _add_digit(states, group, first_bin + 1, sign * np.int64(low >> u64(32)))
    _add_digit(states, group, first_bin + 2, sign * np.int64(high & _DIGIT_MASK))
    _add_digit(states, group, first_bin + 3, sign * np.int64(high >> u64(32)))
    _add_digit(states, group, first_bin + 4, sign * np.int64(top))


@jit_kernel
def add_values(
    states: Array, group_ids: Array, values: Array, times: Array, half_life: int
) -> None:
    words = values.view(np.int64)
    for start in range(0, len(times), _BLOCK_ROWS):
        periods, weights = compute_weights(times[start : start + _BLOCK_ROWS], half_life)
        for index in range(len(periods)):
            row = u64(start + index)
            group = u32(group_ids[row])
            states[group, COUNT] += 1
            states[group, LATEST_TIME] = max(states[group, LATEST_TIME], times[row])
            value = values[row]
            if not math.isfinite(value):
                infinity_flag = PLUS_INFINITY if value > 0 else MINUS_INFINITY
                states[group, FLAGS] |= NAN if math.isnan(value) else infinity_flag
            elif value:
                mantissa, exponent = decompose_word(words[row], True)
                weight = np.int64(weights[index] * 2.0**WEIGHT_BITS)
                exponent += periods[index] - WEIGHT_BITS
                _add_product(states, group, mantissa, weight, exponent)


@jit_kernel
def merge_states(states: Array, group_ids: Array, others: Array) -> None:
    for row in range(len(group_ids)):
        group = u32(group_ids[row])
        states[group, COUNT] += others[row, COUNT]
        states[group, LATEST_TIME] = max(states[group, LATEST_TIME], others[row, LATEST_TIME])
        states[group, FLAGS] |= others[row, FLAGS]
        if others[row, EXPONENT] > states[group, EXPONENT]:
            _raise_exponent(states, group, others[row, EXPONENT])
        shift = states[group, EXPONENT] - others[row, EXPONENT]
        for word in range(FIRST_BIN, STATE_WORDS - shift):
            states[group, word] += others[row, word + shift]
