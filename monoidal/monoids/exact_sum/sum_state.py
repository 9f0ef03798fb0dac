"""The scalar state of an exact sum: a fraction, and the count of its terms by type."""

import math
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from functools import reduce
from math import floor, nan
from operator import or_
from typing import Any

from monoidal._internal.errors import UnsuitableValueError
from monoidal.monoids.exact_sum.rounding import round_to_float
from monoidal.monoids.exact_sum.sum_flags import (
    DECIMAL,
    DURATION,
    FLAGS_MASK,
    FLOAT,
    FRACTION,
    INTEGER,
    MINUS_INFINITY,
    NAN,
    NOT_FINITE,
    PLUS_INFINITY,
    SCALE_SHIFT,
)
from monoidal.values.encoding import to_tagged_nanoseconds
from monoidal.values.equality import normalize_value, to_builtin

#: Limits the memory that the exact value of a decimal takes.
MAX_DECIMAL_EXPONENT = 10_000

#: Each power of two as a float, and as the product of two floats of similar magnitude.
_FLOAT_POWERS = {1 << power: 2.0**power for power in range(1024)}
_FLOAT_POWER_FACTORS = {
    1 << power: (2.0 ** (power // 2), 2.0 ** (power - power // 2)) for power in range(2046)
}


class ExactSumState:
    """`numerator / denominator` is the sum of the finite values, not always in lowest terms.

    Of the `count` terms, those that are not in `other_counts` have the type `term_type`, so a sum
    of one type needs no dict. `float_denominator` is NaN unless the denominator is a power of two
    that a float can hold.
    """

    __slots__ = (
        "count",
        "denominator",
        "float_denominator",
        "numerator",
        "other_counts",
        "term_type",
    )

    def __init__(
        self,
        count: int = 0,
        numerator: int = 0,
        denominator: int = 1,
        flags: int = 0,
        scale: int = 0,
        other_counts: dict[int, int] | None = None,
    ) -> None:
        self.count = count
        self.numerator = numerator
        self.denominator = denominator
        self.term_type = flags | scale << SCALE_SHIFT
        self.other_counts = other_counts
        self.float_denominator = _FLOAT_POWERS.get(denominator, nan)

    @classmethod
    def from_term_counts(cls, finite_sum: Fraction, term_counts: dict[int, int]) -> ExactSumState:
        count = sum(term_counts.values())
        return cls(count, *finite_sum.as_integer_ratio(), other_counts=term_counts)

    @property
    def term_counts(self) -> dict[int, int]:
        """The nonzero counts of the terms, by type."""
        if not self.other_counts:
            return {self.term_type: self.count} if self.count else {}
        counts = {self.term_type: 0} | self.other_counts
        counts[self.term_type] += self.count - sum(self.other_counts.values())
        return {term_type: count for term_type, count in counts.items() if count}

    @property
    def flags(self) -> int:
        """The union of the flags of the terms."""
        if self.other_counts:
            return reduce(or_, self.term_counts, 0) & FLAGS_MASK
        return self.term_type & FLAGS_MASK if self.count else 0

    @property
    def scale(self) -> int:
        """The maximum number of decimal places of the terms."""
        if self.other_counts:
            return max(self.term_counts, default=0) >> SCALE_SHIFT
        return self.term_type >> SCALE_SHIFT if self.count else 0

    def record_type(self, term_type: int, count: int = 1) -> None:
        """Record that `count` terms have `term_type`. The caller adds them to `self.count`."""
        if self.term_type in (0, term_type):
            self.term_type = term_type
        elif self.other_counts is None:
            self.other_counts = {term_type: count}
        else:
            self.other_counts[term_type] = self.other_counts.get(term_type, 0) + count

    @classmethod
    def from_value(cls, value: object) -> ExactSumState:
        value = to_builtin(value)
        if type(value) is float and math.isfinite(value):
            return cls(1, *value.as_integer_ratio(), FLOAT)
        if isinstance(value, timedelta):
            return cls(1, to_tagged_nanoseconds(value)[1], 1000, DURATION)
        if isinstance(value, int | Fraction):
            flag = INTEGER if isinstance(value, int) else FRACTION
            return cls(1, *value.as_integer_ratio(), flag)
        if isinstance(value, Decimal) and value.is_finite():
            exponent = int(value.as_tuple().exponent)
            if abs(exponent) > MAX_DECIMAL_EXPONENT:
                raise UnsuitableValueError(f"{value} has an exponent past {MAX_DECIMAL_EXPONENT}")
            return cls(1, *value.as_integer_ratio(), DECIMAL, max(0, -exponent))
        if not isinstance(value, float | Decimal):
            raise make_not_a_number_error(value)
        return cls(1, flags=_get_non_finite_flags(normalize_value(value)))

    def merge(self, other: ExactSumState) -> ExactSumState:
        """Add `other` in place, and return `self`."""
        denominator = math.lcm(self.denominator, other.denominator)
        self.numerator *= denominator // self.denominator
        self.numerator += other.numerator * (denominator // other.denominator)
        self.denominator = denominator
        self.float_denominator = _FLOAT_POWERS.get(denominator, nan)
        if other.other_counts:
            for term_type, count in other.term_counts.items():
                self.record_type(term_type, count)
        elif other.term_type != self.term_type and other.count:
            self.record_type(other.term_type, other.count)
        self.count += other.count
        return self

    def multiply(self, other: ExactSumState) -> ExactSumState:
        """Return the state of the product of two single values."""
        flags = (self.term_type | other.term_type) & FLAGS_MASK
        if flags & DURATION:
            raise UnsuitableValueError("durations cannot be multiplied; convert them to seconds")
        scale = (self.term_type >> SCALE_SHIFT) + (other.term_type >> SCALE_SHIFT)
        if flags & NOT_FINITE:
            product = self.get_sign() * other.get_sign()
            flags = flags & ~NOT_FINITE | _get_non_finite_flags(product)
            return ExactSumState(1, flags=flags, scale=scale)
        numerator = self.numerator * other.numerator
        return ExactSumState(1, numerator, self.denominator * other.denominator, flags, scale)

    def get_sign(self) -> float:
        """Return -1, 0 or 1 if the sum is finite, and otherwise its infinity or NaN."""
        if not self.flags & NOT_FINITE:
            return float((self.numerator > 0) - (self.numerator < 0))
        infinities = {PLUS_INFINITY: math.inf, MINUS_INFINITY: -math.inf}
        return infinities.get(self.flags & NOT_FINITE, nan)

    def to_fraction(self) -> Fraction:
        flags = self.flags
        if flags & DURATION and flags != DURATION:
            raise UnsuitableValueError("durations and numbers cannot be added to each other")
        return Fraction(self.numerator, self.denominator)

    def to_value(self) -> int | float | Decimal | Fraction | timedelta | None:
        """Return the sum in the widest type among its inputs, or None if there were none."""
        if not self.count:
            return None
        exact = self.to_fraction()
        flags = self.flags
        if flags & NOT_FINITE:
            return self.get_sign()
        if flags & FLOAT:
            return round_to_float(exact)
        if flags & DURATION:
            return timedelta(microseconds=round(exact))
        if flags & FRACTION:
            return exact
        if flags & DECIMAL:
            scale = self.scale
            sign, digits, _ = Decimal(int(exact * 10**scale)).as_tuple()
            return Decimal((sign, digits, -scale))
        return exact.numerator

    def to_tuple(self) -> tuple[Any, ...]:
        """Return the constructor's arguments in a canonical form, with a dict only if needed."""
        divisor = math.gcd(self.numerator, self.denominator)
        numerator, denominator = self.numerator // divisor, self.denominator // divisor
        term_counts = self.term_counts
        if len(term_counts) > 1:
            return self.count, numerator, denominator, 0, 0, term_counts
        scale, flags = divmod(next(iter(term_counts), 0), 1 << SCALE_SHIFT)
        return self.count, numerator, denominator, flags, scale

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ExactSumState) and self.to_tuple() == other.to_tuple()

    def __reduce__(self) -> tuple[type[ExactSumState], tuple[Any, ...]]:
        return ExactSumState, self.to_tuple()

    def __repr__(self) -> str:
        return f"ExactSumState(sum={self.to_value()!r}, count={self.count})"


def add_value(state: ExactSumState, value: Any) -> ExactSumState:
    """Add `value` in place, with a fast path for a number that needs no larger denominator."""
    value_type = type(value)
    # Multiplying a float by a power of two is exact, or else the result is not an integer.
    if value_type is float and (scaled := value * state.float_denominator).is_integer():
        state.numerator += floor(scaled)
        if state.term_type != FLOAT:
            state.record_type(FLOAT)
    elif value_type is int:
        state.numerator += value * state.denominator
        if state.term_type != INTEGER:
            state.record_type(INTEGER)
    else:
        return state.merge(ExactSumState.from_value(value))
    state.count += 1
    return state


def add_product(state: ExactSumState, a: Any, b: Any) -> ExactSumState:
    """Add the exact product `a * b` in place, with the same fast paths as `add_value`."""
    if type(a) is float:
        if type(b) is int and (scaled := a * state.float_denominator).is_integer():
            state.numerator += floor(scaled) * b
            if state.term_type != FLOAT | INTEGER:
                state.record_type(FLOAT | INTEGER)
        elif type(b) is float:
            a_multiplier, b_multiplier = _FLOAT_POWER_FACTORS.get(state.denominator, (nan, nan))
            scaled_a = a * a_multiplier
            scaled_b = b * b_multiplier
            if not (scaled_a.is_integer() and scaled_b.is_integer()):
                x, y = ExactSumState.from_value(a), ExactSumState.from_value(b)
                # Allow the larger denominator for both factors, to keep later products fast.
                widened_zero = ExactSumState(denominator=max(x.denominator, y.denominator) ** 2)
                return state.merge(x.multiply(y)).merge(widened_zero)
            state.numerator += floor(scaled_a) * floor(scaled_b)
            if state.term_type != FLOAT:
                state.record_type(FLOAT)
        else:
            return state.merge(ExactSumState.from_value(a).multiply(ExactSumState.from_value(b)))
        state.count += 1
        return state
    if type(a) is int and type(b) is int:
        return add_value(state, a * b)
    if type(a) is int and type(b) is float:
        return add_product(state, b, a)
    return state.merge(ExactSumState.from_value(a).multiply(ExactSumState.from_value(b)))


def add_power(state: ExactSumState, value: Any, degree: int) -> ExactSumState:
    """Add the exact `value ** degree` in place."""
    if type(value) is int:
        return add_value(state, value**degree)
    if type(value) is float and math.isfinite(value):
        numerator, denominator = value.as_integer_ratio()
        return state.merge(ExactSumState(1, numerator**degree, denominator**degree, FLOAT))
    return state.merge(reduce(ExactSumState.multiply, [ExactSumState.from_value(value)] * degree))


def make_not_a_number_error(value: object) -> UnsuitableValueError:
    hint = "; name the field to take" if isinstance(value, dict) else ""
    return UnsuitableValueError(f"{value!r:.60} is not a number{hint}")


def _get_non_finite_flags(value: float) -> int:
    if math.isnan(value):
        return FLOAT | NAN
    return FLOAT | (PLUS_INFINITY if value > 0 else MINUS_INFINITY)
