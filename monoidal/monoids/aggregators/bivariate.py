"""Statistics of two fields, over the items that have both. Each is exact, and rounded once."""

import math
from typing import Any, ClassVar

from monoidal.monoids.aggregators.moments import (
    DDOF_PARAMETER,
    XX,
    XY,
    YY,
    RatioOfSums,
    X,
    Y,
    validate_ddof,
)
from monoidal.monoids.builtin_aggregator import Parameter
from monoidal.monoids.exact_sum.sum_flags import NOT_FINITE
from monoidal.monoids.exact_sum.sum_state import ExactSumState
from monoidal.monoids.inputs.selectors import Field


class WeightedMean(RatioOfSums):
    """The weighted mean, or None if the weights sum to zero.

    >>> WeightedMean("price", "units")([{"price": 1, "units": 3}, {"price": 5, "units": 1}])
    2.0

    Args:
        field: The value: a field name, expression or function.
        weight: The value's weight, specified likewise.
        name: Identifies the functions in stored states.
    """

    example = "weighted_mean(x, y)"
    parameters = (
        Parameter("field", Field, is_required=True),
        Parameter("weight", Field, is_required=True),
    )
    terms = (XY, Y)

    def __init__(self, field: Field, weight: Field, *, name: str | None = None) -> None:
        super().__init__(field, weight, name=name)

    def compute_ratio(self, count: Any, *sums: Any) -> tuple[Any, Any]:
        weighted_sum, total_weight = sums
        return weighted_sum, total_weight


class Comoment(RatioOfSums):
    parameters: ClassVar[tuple[Parameter, ...]] = (
        Parameter("field", Field, is_required=True),
        Parameter("other", Field, is_required=True),
    )

    def finalize(self, *states: ExactSumState) -> Any:
        result = super().finalize(*states)
        # The deviation from an infinite mean is undefined.
        is_finite = not any(state.flags & NOT_FINITE for state in states)
        return result if is_finite or result is None else math.nan


class Covariance(Comoment):
    """The sample covariance, or with `ddof=0` the population covariance.

    The result is None if at most `ddof` items have both fields.

    >>> Covariance("x", "y")([{"x": 1, "y": 10}, {"x": 2, "y": 30}, {"x": 3, "y": None}])
    10.0

    Args:
        field: The first variable: a field name, expression or function.
        other: The second variable, specified likewise.
        ddof: The number to subtract from the count in the divisor.
        name: Identifies the functions in stored states.

    Raises:
        MonoidalError: If `ddof` is neither 0 nor 1.
    """

    example = "covariance(x, y)"
    parameters = (*Comoment.parameters, DDOF_PARAMETER)
    terms = (XY, X, Y)

    def __init__(
        self, field: Field, other: Field, *, ddof: int = 1, name: str | None = None
    ) -> None:
        self.ddof = validate_ddof(ddof)
        super().__init__(field, other, constants=[self.ddof], name=name)

    def compute_ratio(self, count: Any, *sums: Any) -> tuple[Any, Any]:
        sum_xy, sum_x, sum_y = sums
        return count * sum_xy - sum_x * sum_y, count * (count - self.ddof)


class Correlation(Comoment):
    """Pearson's correlation coefficient, or None if either field is constant.

    >>> Correlation("x", "y")([{"x": 0.1, "y": 3}, {"x": 0.2, "y": 2}, {"x": 0.4, "y": 0}])
    -1.0

    Args:
        field: The first variable: a field name, expression or function.
        other: The second variable, specified likewise.
        name: Identifies the functions in stored states.
    """

    example = "correlation(x, y)"
    terms = (XY, X, Y, XX, YY)
    is_square_root = True

    def __init__(self, field: Field, other: Field, *, name: str | None = None) -> None:
        super().__init__(field, other, name=name)

    def finalize(self, *states: ExactSumState) -> Any:
        return super().finalize(*states) if states[0].count > 1 else None

    def compute_ratio(self, count: Any, *sums: Any) -> tuple[Any, Any]:
        sum_xy, sum_x, sum_y, sum_xx, sum_yy = sums
        # Each is scaled by the square of the count, which cancels.
        covariance = count * sum_xy - sum_x * sum_y
        variance_x = count * sum_xx - sum_x * sum_x
        variance_y = count * sum_yy - sum_y * sum_y
        return covariance * abs(covariance), variance_x * variance_y
