"""The state of a decayed sum: bounded, and independent of the order of its items.

An item's term is its value times `2 ** (time / half_life)`, so no term depends on another item.
Terms grow without bound, and their exact sum would take one bit per half-life. Instead, each term
is cut into 32-bit digits at fixed binary positions, and a bin sums the digits of one position. No
carry passes between bins, so the lowest can be dropped at any time with the same final result.
This is the binned summation of Demmel and Nguyen, in integers.
"""

import math
import sys
from dataclasses import dataclass, field
from fractions import Fraction

from monoidal.monoids.aggregators.decay_kernels import (
    BIN_COUNT,
    MINUS_INFINITY,
    NAN,
    PLUS_INFINITY,
    UNSET,
    WEIGHT_BITS,
    compute_weight,
)
from monoidal.monoids.exact_sum.rounding import round_to_float

#: Scaled by this many bits up or down, any nonzero sum of bins is outside the range of floats.
MAX_SCALE_BITS = 1536
_NON_FINITE_SUMS = {PLUS_INFINITY: math.inf, MINUS_INFINITY: -math.inf, NAN: math.nan}


@dataclass(slots=True)
class DecayState:
    """`bins[i]` has the weight `2 ** (32 * (exponent + i))`. Times are microseconds since 1970."""

    count: int = 0
    latest_time: int = UNSET
    #: The infinities among the values. NaN counts as both.
    flags: int = 0
    exponent: int = UNSET
    bins: list[int] = field(default_factory=lambda: [0] * BIN_COUNT)

    def add(self, value: float, time: int, half_life: int) -> None:
        self.count += 1
        self.latest_time = max(self.latest_time, time)
        if math.isnan(value):
            self.flags |= NAN
        elif math.isinf(value):
            self.flags |= PLUS_INFINITY if value > 0 else MINUS_INFINITY
        elif value:
            exponent = max(math.frexp(value)[1], sys.float_info.min_exp) - sys.float_info.mant_dig
            period, weight = _split_growth(time, half_life)
            mantissa = int(math.ldexp(value, -exponent))
            self._add_term(mantissa * weight, exponent + period - WEIGHT_BITS)

    def _add_term(self, mantissa: int, exponent: int) -> None:
        self._raise_exponent((exponent >> 5) - 1)
        shift = exponent - 32 * self.exponent
        magnitude = abs(mantissa) << shift if shift >= 0 else abs(mantissa) >> -shift
        sign = 1 if mantissa > 0 else -1
        for index in range(BIN_COUNT):
            self.bins[index] += sign * (magnitude >> 32 * index & 0xFFFFFFFF)

    def _raise_exponent(self, exponent: int) -> None:
        """Drop the bins below `exponent`, if there are any."""
        if exponent > self.exponent:
            kept_bins = self.bins[exponent - self.exponent :]
            self.bins = kept_bins + [0] * (BIN_COUNT - len(kept_bins))
            self.exponent = exponent

    def merge(self, other: DecayState) -> None:
        self.count += other.count
        self.latest_time = max(self.latest_time, other.latest_time)
        self.flags |= other.flags
        self._raise_exponent(other.exponent)
        for index, total in enumerate(other.bins[self.exponent - other.exponent :]):
            self.bins[index] += total

    def compute_sum(self, time: int, half_life: int) -> float:
        """Return the sum as decayed at `time`."""
        if self.flags:
            return _NON_FINITE_SUMS[self.flags]
        period, weight = _split_growth(time, half_life)
        total = sum(bin_total << 32 * index for index, bin_total in enumerate(self.bins))
        scale_bits = 32 * self.exponent - period + WEIGHT_BITS
        scale = Fraction(2) ** min(max(scale_bits, -MAX_SCALE_BITS), MAX_SCALE_BITS)
        return round_to_float(total * scale / weight) + 0.0  # Converts -0.0 to 0.0.

    def to_words(self) -> tuple[int, ...]:
        return self.count, self.latest_time, self.flags, self.exponent, *self.bins

    @classmethod
    def from_words(cls, words: list[int]) -> DecayState:
        count, latest_time, flags, exponent, *bins = words
        return cls(count, latest_time, flags, exponent, bins)


def _split_growth(time: int, half_life: int) -> tuple[int, int]:
    """Return `2 ** (time / half_life)` as a binary exponent and a fixed-point weight."""
    period, remainder = divmod(time, half_life)
    return period, int(compute_weight(remainder / half_life) * 2.0**WEIGHT_BITS)
