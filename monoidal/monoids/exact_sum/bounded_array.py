"""A fast filter for `ExactArray`: arithmetic to about 100 bits, with a bound on its error.

The bound usually proves which float is nearest to the exact result. Where it does not, as after
heavy cancellation or at zero, the caller evaluates the same formula exactly.
"""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from monoidal._internal.jit import Array
from monoidal.monoids.exact_sum import bounded_kernels
from monoidal.monoids.exact_sum.exact_array import ExactArray
from monoidal.values.columns.ranges import Ranges


@dataclass(frozen=True)
class BoundedArray:
    """Number `i` is within `parts[2, i]` of the unevaluated sum `parts[0, i] + parts[1, i]`."""

    parts: Array

    @classmethod
    def from_exact(cls, numbers: ExactArray) -> BoundedArray:
        parts = bounded_kernels.approximate(numbers.exponents, numbers.offsets, numbers.digits)
        return cls(parts) * Fraction(1, 10**numbers.scale) if numbers.scale else cls(parts)

    @classmethod
    def from_counts(cls, counts: Array) -> BoundedArray:
        parts = np.zeros((3, len(counts)))
        parts[0] = counts
        parts[1] = counts - parts[0].astype(np.int64)
        return cls(parts)

    def sum_windows(self, ranges: Ranges) -> BoundedArray:
        return BoundedArray(bounded_kernels.sum_ranges(self.parts, ranges.starts, ranges.ends))

    def __add__(self, other: BoundedArray | int) -> BoundedArray:
        return BoundedArray(bounded_kernels.add(self.parts, self._broadcast(other), 1.0))

    def __sub__(self, other: BoundedArray | int) -> BoundedArray:
        return BoundedArray(bounded_kernels.add(self.parts, self._broadcast(other), -1.0))

    def __mul__(self, other: BoundedArray | int | Fraction) -> BoundedArray:
        return BoundedArray(bounded_kernels.multiply(self.parts, self._broadcast(other)))

    def __abs__(self) -> BoundedArray:
        parts = self.parts.copy()
        parts[:2] *= np.copysign(1.0, parts[0])
        return BoundedArray(parts)

    def divide(self, divisor: BoundedArray, square_root: bool) -> Array:
        """Like `ExactArray.divide`. NaN marks a result that the error bound leaves undecided."""
        quotients: Array = bounded_kernels.divide(self.parts, divisor.parts, square_root)
        return quotients

    def _broadcast(self, other: BoundedArray | int | Fraction) -> Array:
        """Return the parts of `other`, repeated if it is a constant."""
        if isinstance(other, BoundedArray):
            return other.parts
        high = float(other)
        low = float(other - Fraction(high))
        error = abs(high) * bounded_kernels.RELATIVE_ERROR
        return np.repeat([[high], [low], [error]], self.parts.shape[1], axis=1)
