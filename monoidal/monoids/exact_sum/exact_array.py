"""An array of arbitrary-precision numbers, with enough arithmetic for a statistic's formula."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from monoidal._internal.jit import Array
from monoidal.monoids.exact_sum import kernels, window_kernels
from monoidal.values.columns.buffers import lengths_to_offsets, make_readonly
from monoidal.values.columns.grouping import Groups
from monoidal.values.columns.grouping_kernels import compute_bounds, sum_by_group
from monoidal.values.columns.ranges import Ranges

#: If one digit range for all groups would take more than this, each group gets its own range.
_MAX_BUFFER_DIGITS_PER_ROW = 16
_MAX_WINDOW_DIGITS_PER_ROW = 64
#: Integers below this magnitude have at most two digits.
_MAX_SMALL_INTEGER = 1 << 62


@dataclass(frozen=True)
class ExactArray:
    """Numbers as little-endian sequences of signed 32-bit digits, divided by `10**scale`.

    Number `i` has the digits `digits[offsets[i]:offsets[i + 1]]`, and the first of them is
    multiplied by `2 ** (32 * exponents[i])`. Zero has no digits.
    """

    exponents: Array
    offsets: Array
    digits: Array
    scale: int = 0

    @classmethod
    def from_integers(cls, integers: Array) -> ExactArray:
        integers = make_readonly(integers.astype(np.int64, copy=False))
        if _compute_max_magnitude(integers) >= _MAX_SMALL_INTEGER:
            return sum_products([integers], Groups.create_per_row(len(integers)))
        return _from_small_integers(integers)

    def __len__(self) -> int:
        return len(self.exponents)

    @property
    def digit_counts(self) -> Array:
        return np.diff(self.offsets)

    def sum_groups(self, groups: Groups) -> ExactArray:
        exponents, widths = kernels.compute_digit_ranges(
            groups.ids, self.exponents, self.offsets, groups.count
        )
        return _sum_terms([(self, 1)], groups, exponents, widths)

    def sum_windows(self, ranges: Ranges) -> ExactArray | None:
        """Return None if the exponents are too far apart, since all sums get one digit range."""
        group_ids = Groups.create_single(len(self)).ids
        digit_ranges = kernels.compute_digit_ranges(group_ids, self.exponents, self.offsets, 1)
        min_exponent, width = (array.item() for array in digit_ranges)
        if width * len(ranges) > _MAX_WINDOW_DIGITS_PER_ROW * len(self):
            return None
        buffer = window_kernels.sum_ranges(
            self.exponents,
            self.offsets,
            self.digits,
            ranges.starts,
            ranges.ends,
            min_exponent,
            width,
        )
        offsets = np.arange(len(ranges) + 1) * width
        return normalize_buffer(buffer, offsets, np.full(len(ranges), min_exponent), self.scale)

    def shift_left(self, digit_count: int) -> ExactArray:
        """Multiply by `2 ** (32 * digit_count)`."""
        if not digit_count:
            return self
        exponents = self.exponents + np.int16(digit_count) * (self.digit_counts > 0)
        return replace(self, exponents=make_readonly(exponents))

    def __add__(self, other: ExactArray | int) -> ExactArray:
        return self._add_signed(other, 1)

    def __sub__(self, other: ExactArray | int) -> ExactArray:
        return self._add_signed(other, -1)

    def __neg__(self) -> ExactArray:
        row_groups = Groups.create_per_row(len(self))
        return _sum_terms([(self, -1)], row_groups, self.exponents, self.digit_counts)

    def _add_signed(self, other: ExactArray | int, sign: int) -> ExactArray:
        left, right = self._align_scales(other)
        exponents = np.minimum(left.exponents, right.exponents)
        ends = np.maximum(left.exponents + left.digit_counts, right.exponents + right.digit_counts)
        terms = [(left, 1), (right, sign)]
        return _sum_terms(terms, Groups.create_per_row(len(self)), exponents, ends - exponents)

    def __mul__(self, other: ExactArray | int) -> ExactArray:
        other = self._broadcast(other)
        offsets = self.offsets + other.offsets
        buffer = np.zeros(offsets[-1], np.int64)
        kernels.multiply(buffer, offsets, self.offsets, self.digits, other.offsets, other.digits)
        exponents = self.exponents + other.exponents
        return normalize_buffer(buffer, offsets, exponents, self.scale + other.scale)

    @property
    def signs(self) -> Array:
        leading_digits = np.append(self.digits, 0)[self.offsets[1:] - 1]
        return np.where(self.digit_counts, np.sign(leading_digits), 0).astype(np.int64)

    def __abs__(self) -> ExactArray:
        return self * ExactArray.from_integers(self.signs)

    def divide(self, divisor: ExactArray | int, square_root: bool = False) -> Array:
        """Return each quotient, or its signed square root, correctly rounded to a float.

        NaN marks a result that the scalar path must compute.
        """
        a, b = self._align_scales(divisor)
        quotients: Array = kernels.divide(
            a.exponents, a.offsets, a.digits, b.exponents, b.offsets, b.digits, square_root
        )
        return quotients

    def to_int128(self) -> Array | None:
        """Return a low and a high word per unscaled number, or None if one may exceed 38 digits."""
        if (self.exponents + self.digit_counts).max(initial=0) > 4:
            return None
        words: Array = kernels.to_int128(self.exponents, self.offsets, self.digits)
        top_bits = words[:, 1] >> 62
        return words if ((top_bits == 0) | (top_bits == -1)).all() else None

    def to_fractions(self) -> list[Fraction]:
        digits = self.digits.tolist()
        offsets = self.offsets.tolist()
        fractions = []
        for row, exponent in enumerate(self.exponents.tolist()):
            mantissa = 0
            for digit in reversed(digits[offsets[row] : offsets[row + 1]]):
                mantissa = (mantissa << 32) + digit
            numerator = mantissa << max(32 * exponent, 0)
            denominator = 10**self.scale << max(-32 * exponent, 0)
            fractions.append(Fraction(numerator, denominator))
        return fractions

    def _broadcast(self, other: ExactArray | int) -> ExactArray:
        if isinstance(other, ExactArray):
            return other
        return ExactArray.from_integers(np.full(len(self), other))

    def _align_scales(self, other: ExactArray | int) -> tuple[ExactArray, ExactArray]:
        other = self._broadcast(other)
        return self._increase_scale(other.scale), other._increase_scale(self.scale)

    def _increase_scale(self, min_scale: int) -> ExactArray:
        result = self
        while result.scale < min_scale:
            step = min(min_scale - result.scale, 18)  # The factor must fit in an int64.
            result = replace(result * 10**step, scale=result.scale + step)
        return result


def sum_products(factors: Sequence[Array], groups: Groups, scale: int = 0) -> ExactArray:
    """Sum one int32, int64 or float64 array by group, or the products of two.

    Three or four `factors` must all be the same array.
    Raise `FloatingPointError` if a value is not finite.
    """
    if (small_sums := _sum_small_integers(factors, groups)) is not None:
        return _from_small_integers(small_sums, scale)
    bit_ranges = [_compute_exponent_range(factors[0])]
    for factor in factors[1:]:
        is_repeated = factor is factors[0]
        bit_ranges.append(bit_ranges[0] if is_repeated else _compute_exponent_range(factor))
    min_exponent = sum(minimum for minimum, _ in bit_ranges) >> 5
    max_exponent = sum(maximum for _, maximum in bit_ranges) >> 5
    term_width = 2 * len(factors) + 1
    width = max_exponent - min_exponent + term_width
    max_buffer_size = _MAX_BUFFER_DIGITS_PER_ROW * len(groups.ids) + 4096
    if width * groups.count <= max_buffer_size or width == term_width:
        exponents = np.array([min_exponent])
        return _accumulate_products(factors, groups, exponents, width, scale)
    exponents = np.sum([_extract_exponents(factor) for factor in factors], axis=0) >> 5
    row_groups = Groups.create_per_row(len(exponents))
    products = _accumulate_products(factors, row_groups, exponents, term_width, scale)
    return products.sum_groups(groups)


def _sum_small_integers(factors: Sequence[Array], groups: Groups) -> Array | None:
    """Return the sums as int64, or None unless `factors` are integers that cannot overflow it."""
    if len(factors) > 2 or any(factor.dtype == np.float64 for factor in factors):
        return None
    if len(groups.ids) * math.prod(map(_compute_max_magnitude, factors)) >= _MAX_SMALL_INTEGER:
        return None
    if len(factors) == 1:
        return make_readonly(sum_by_group(make_readonly(factors[0]), groups.ids, groups.count))
    dtype = np.result_type(*factors)  # Each combination of types would be compiled.
    x, y = (make_readonly(factor.astype(dtype, copy=False)) for factor in factors)
    return make_readonly(kernels.sum_small_products(x, y, groups.ids, groups.count))


def _compute_max_magnitude(integers: Array) -> int:
    minimum, maximum = compute_bounds(make_readonly(integers)) if len(integers) else (0, 0)
    return max(-minimum, maximum)


def _from_small_integers(integers: Array, scale: int = 0) -> ExactArray:
    exponents, offsets, digits = map(make_readonly, kernels.split_into_digits(integers))
    return ExactArray(exponents, offsets, digits, scale)


def _accumulate_products(
    factors: Sequence[Array], groups: Groups, exponents: Array, width: int, scale: int
) -> ExactArray:
    """`exponents` has the lowest digit's exponent for each group, or one for all of them."""
    offsets = np.arange(groups.count + 1) * width
    buffer = np.zeros(offsets[-1], np.int64)
    operands: list[Array | bool] = []
    for factor in factors:
        is_float = factor.dtype == np.float64
        words = factor.view(np.int64) if is_float else factor.astype(np.int64, copy=False)
        operands += [make_readonly(words), is_float]
    if len(factors) > 2:
        kernels.add_powers(buffer, width, exponents, groups.ids, *operands[:2], len(factors))
    else:
        kernel = kernels.add_values if len(factors) == 1 else kernels.add_products
        kernel(buffer, width, exponents, groups.ids, *operands)
    return normalize_buffer(buffer, offsets, np.broadcast_to(exponents, groups.count), scale)


def _sum_terms(
    signed_terms: Sequence[tuple[ExactArray, int]], groups: Groups, exponents: Array, widths: Array
) -> ExactArray:
    offsets = lengths_to_offsets(widths)
    buffer = np.zeros(offsets[-1], np.int64)
    origins = offsets[:-1] - exponents
    for term, sign in signed_terms:
        kernels.add_numbers(
            buffer, origins, groups.ids, term.exponents, term.offsets, term.digits, sign
        )
    return normalize_buffer(buffer, offsets, exponents, signed_terms[0][0].scale)


def normalize_buffer(buffer: Array, offsets: Array, exponents: Array, scale: int) -> ExactArray:
    arrays = kernels.propagate_carries(buffer, offsets, exponents.astype(np.int16))
    exponents, offsets, digits = map(make_readonly, arrays)
    return ExactArray(exponents, offsets, digits, scale)


def _compute_exponent_range(values: Array) -> tuple[int, int]:
    if values.dtype != np.float64:
        return 0, 0
    minimum, maximum = kernels.compute_exponent_range(make_readonly(values.view(np.int64)))
    if maximum == kernels.NOT_FINITE_EXPONENT:
        raise FloatingPointError("not finite")
    return minimum, maximum


def _extract_exponents(values: Array) -> Array:
    if values.dtype != np.float64:
        return np.zeros(len(values), np.int64)
    biased_exponents: Array = np.maximum(values.view(np.int64) >> 52 & 0x7FF, 1)
    return biased_exponents - kernels.EXPONENT_BIAS
