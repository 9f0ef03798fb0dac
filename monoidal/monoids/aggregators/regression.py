"""Simple linear regression by least squares. Each coefficient is exact, and rounded once."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from monoidal.monoids.aggregators.bivariate import Comoment, Correlation
from monoidal.monoids.builtin_aggregator import BuiltinAggregator, Parameter
from monoidal.monoids.exact_sum.sum_state import ExactSumState
from monoidal.monoids.inputs.selectors import Field


class _Coefficient(Comoment):
    """Has the sums of `Correlation`. Its first field is the response, here called y."""

    terms = Correlation.terms

    def __init__(self, field: Field, predictor: Field) -> None:
        super().__init__(field, predictor, name=None)

    def finalize(self, *states: ExactSumState) -> Any:
        return super().finalize(*states) if states[0].count > 1 else None


class _Slope(_Coefficient):
    def compute_ratio(self, count: Any, *sums: Any) -> tuple[Any, Any]:
        sum_xy, sum_y, sum_x, _, sum_xx = sums
        return count * sum_xy - sum_x * sum_y, count * sum_xx - sum_x * sum_x


class _Intercept(_Coefficient):
    def compute_ratio(self, count: Any, *sums: Any) -> tuple[Any, Any]:
        sum_xy, sum_y, sum_x, _, sum_xx = sums
        return sum_y * sum_xx - sum_x * sum_xy, count * sum_xx - sum_x * sum_x


class _RSquared(_Coefficient):
    def compute_ratio(self, count: Any, *sums: Any) -> tuple[Any, Any]:
        sum_xy, sum_y, sum_x, sum_yy, sum_xx = sums
        covariance = count * sum_xy - sum_x * sum_y
        variance_x = count * sum_xx - sum_x * sum_x
        variance_y = count * sum_yy - sum_y * sum_y
        return covariance * covariance, variance_x * variance_y


class Regression(BuiltinAggregator[Any, Any, dict[str, float] | None]):
    """The `slope`, `intercept` and `r2` of the least-squares line of a field on a predictor.

    >>> Regression("y", "x")([{"x": 1, "y": 2}, {"x": 2, "y": 4}, {"x": 3, "y": 9}])
    {'slope': 3.5, 'intercept': -2.0, 'r2': 0.9423076923076923}

    The result is None if `predictor` has fewer than two distinct values. If `field` is constant,
    the line fits exactly, and `r2` is 1, as in SQL.

    Args:
        field: The response, y: a field name, expression or function.
        predictor: The explanatory variable, x, specified likewise.
        name: Identifies the functions in stored states.
    """

    example = "regression(y, x)"
    parameters = (
        Parameter("field", Field, is_required=True),
        Parameter("predictor", Field, is_required=True),
    )

    def __init__(self, field: Field, predictor: Field, *, name: str | None = None) -> None:
        self._coefficients = {
            "slope": _Slope(field, predictor),
            "intercept": _Intercept(field, predictor),
            "r2": _RSquared(field, predictor),
        }
        sums = self._coefficients["slope"].plan.accumulators
        super().__init__(*sums, arguments=[field, predictor], name=name)

    def finalize(self, *states: ExactSumState) -> dict[str, float] | None:
        fit = {name: part.finalize(*states) for name, part in self._coefficients.items()}
        if fit["slope"] is None:
            return None
        return fit if fit["r2"] is not None else fit | {"r2": 1.0}

    def compute_results(self, states: Sequence[pl.Series]) -> pl.Series:
        """Return a struct column, also where the coefficients take the scalar path."""
        coefficients = pl.DataFrame(
            {name: part.compute_results(states) for name, part in self._coefficients.items()}
        ).cast(pl.Float64)
        fits = pl.struct("slope", "intercept", pl.col("r2").fill_null(1.0))
        return coefficients.select(pl.when(pl.col("slope").is_not_null()).then(fits)).to_series()
