"""Skewness and kurtosis, from exact sums of powers. Each is rounded once."""

import math
from typing import Any, ClassVar

from monoidal.monoids.aggregators.moments import XX, RatioOfSums, X
from monoidal.monoids.exact_sum.sum_flags import NOT_FINITE
from monoidal.monoids.exact_sum.sum_state import ExactSumState
from monoidal.monoids.inputs.selectors import Field

XXX = (0, 0, 0)
XXXX = (0, 0, 0, 0)


class _StandardizedMoment(RatioOfSums):
    #: The fewest values for which the sample correction is defined.
    min_count: ClassVar[int]

    def __init__(self, field: Field = None, *, name: str | None = None) -> None:
        super().__init__(field, name=name)

    def finalize(self, *states: ExactSumState) -> Any:
        if states[0].count < self.min_count:
            return None
        return math.nan if states[0].flags & NOT_FINITE else super().finalize(*states)


class Skewness(_StandardizedMoment):
    """The sample-corrected skewness, or None for fewer than 3 values or a constant field.

    >>> Skewness()([10**9 + 1, 10**9 + 2, 10**9 + 4])
    0.9352195295828245

    Args:
        field: A field name, expression or function. By default the item itself.
        name: Identifies a function in stored states.
    """

    example = "skewness(x)"
    terms = (X, XX, XXX)
    is_square_root = True
    min_count = 3

    def compute_ratio(self, count: Any, *sums: Any) -> tuple[Any, Any]:
        sum_x, sum_xx, sum_xxx = sums
        # The central moments, each multiplied by the count to the power of its order.
        squared_sum = sum_x * sum_x
        second = count * sum_xx - squared_sum
        third = count * count * sum_xxx - sum_x * (second * 3 + squared_sum)
        scaled_second = second * (count - 2)
        return count * (count - 1) * third * abs(third), scaled_second * scaled_second * second


class Kurtosis(_StandardizedMoment):
    """The sample-corrected excess kurtosis, or None for fewer than 4 values or a constant field.

    It takes the same arguments as `Skewness`. That of a normal distribution is 0.

    >>> Kurtosis()([1, 2, 4, 9])
    1.5
    """

    example = "kurtosis(x)"
    terms = (X, XX, XXX, XXXX)
    min_count = 4

    def compute_ratio(self, count: Any, *sums: Any) -> tuple[Any, Any]:
        sum_x, sum_xx, sum_xxx, sum_xxxx = sums
        # The central moments, each multiplied by the count to the power of its order.
        squared_sum = sum_x * sum_x
        second = count * sum_xx - squared_sum
        fourth = count * count * (count * sum_xxxx - sum_x * sum_xxx * 4)
        fourth += squared_sum * (second * 2 + squared_sum) * 3
        squared_second = second * second
        excess = (count + 1) * fourth - (count - 1) * 3 * squared_second
        return (count - 1) * excess, (count - 2) * (count - 3) * squared_second
