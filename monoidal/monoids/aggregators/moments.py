"""Sums, and statistics that are ratios of sums. Each is computed exactly, and rounded once."""

import math
from collections.abc import Sequence
from datetime import timedelta
from fractions import Fraction
from typing import Any, ClassVar, overload

import numpy as np
import polars as pl
import pyarrow as pa

from monoidal._internal.errors import MonoidalError
from monoidal._internal.jit import Array
from monoidal.monoids.aggregator import Aggregator
from monoidal.monoids.builtin_aggregator import (
    FIELD_PARAMETER,
    BuiltinAggregator,
    Parameter,
    bind_accumulator,
)
from monoidal.monoids.exact_sum import sum_flags
from monoidal.monoids.exact_sum.bounded_array import BoundedArray
from monoidal.monoids.exact_sum.exact_array import ExactArray
from monoidal.monoids.exact_sum.rounding import round_square_root, round_to_float
from monoidal.monoids.exact_sum.sum_accumulator import ExactSumAccumulator
from monoidal.monoids.exact_sum.sum_column import ExactSumColumn
from monoidal.monoids.exact_sum.sum_state import ExactSumState
from monoidal.monoids.inputs.selectors import Field, Number, NumericField
from monoidal.values.columns.buffers import to_readonly_array
from monoidal.values.columns.grouping import group_rows
from monoidal.values.columns.ranges import Ranges

# The terms that can be summed, as the indices of the fields that they multiply.
X = (0,)
Y = (1,)
XX = (0, 0)
XY = (0, 1)
YY = (1, 1)

DDOF_PARAMETER = Parameter("ddof", int, 1)
#: Formulas of fewer sums are short, and their exact evaluation is about as fast.
_MIN_SUMS_TO_APPROXIMATE = 3


class RatioOfSums[In = Any](BuiltinAggregator[In, Any, float | None]):
    """A statistic that a subclass defines by `terms` and `compute_ratio`."""

    #: The terms to sum over the items.
    terms: ClassVar[tuple[Any, ...]]
    #: Whether the result is the square root of the ratio's magnitude, with the ratio's sign.
    is_square_root: ClassVar[bool] = False

    def __init__(self, *fields: Field, constants: Sequence[object] = (), name: str | None) -> None:
        """`constants` are the arguments that follow `fields`."""
        sums = [
            bind_accumulator(ExactSumAccumulator(term, len(fields)), *fields) for term in self.terms
        ]
        super().__init__(*sums, arguments=[*fields, *constants], name=name)

    def compute_ratio(self, count: Any, *sums: Any) -> tuple[Any, Any]:
        """Return the numerator and the denominator. A zero denominator makes the result null.

        The arguments are Python numbers on the scalar path, and otherwise `ExactArray`s or
        `BoundedArray`s.
        """
        raise NotImplementedError

    def finalize(self, *states: ExactSumState) -> Any:
        count = states[0].count
        if any(state.flags & sum_flags.NOT_FINITE for state in states):
            return self._finalize_non_finite(states)
        numerator, denominator = self.compute_ratio(count, *map(ExactSumState.to_fraction, states))
        if not denominator:
            return None
        ratio = Fraction(numerator, denominator)
        if states[0].flags & sum_flags.DURATION:
            return timedelta(microseconds=round(ratio))
        return round_square_root(ratio) if self.is_square_root else round_to_float(ratio)

    def _finalize_non_finite(self, states: Sequence[ExactSumState]) -> float | None:
        signs = map(ExactSumState.get_sign, states)
        numerator, denominator = self.compute_ratio(states[0].count, *signs)
        if not denominator:
            return None
        ratio: float = numerator / denominator
        return ratio if math.isinf(ratio) else math.nan

    def finalize_groups(self, *states: pl.Series) -> pl.Series | None:
        columns = _parse_columns(states)
        if columns is None or (columns[0].flags & sum_flags.DURATION).any():
            return None
        if len(columns) < _MIN_SUMS_TO_APPROXIMATE:
            ratios, is_null = self._divide_exactly(columns)
            return _complete_results(self, ratios, is_null, columns, states)
        operands = map(BoundedArray.from_exact, _list_operands(columns))
        numerators, denominators = self.compute_ratio(*operands)
        ratios = numerators.divide(denominators, self.is_square_root)
        is_null = np.zeros(len(ratios), bool)
        rows = np.flatnonzero(np.isnan(ratios))
        if len(rows) and (undecided := _parse_columns([state.gather(rows) for state in states])):
            ratios[rows], is_null[rows] = self._divide_exactly(undecided)
        return _complete_results(self, ratios, is_null, columns, states)

    def finalize_windows(self, *states: pl.Series, ranges: Ranges) -> pl.Series | None:
        """Slide approximate sums, and exact ones only where those leave the result undecided."""
        columns = _parse_columns(states)
        if columns is None or (columns[0].flags & sum_flags.DURATION).any():
            return None
        counts = BoundedArray.from_counts(ranges.sum_counts(to_readonly_array(columns[0].counts)))
        sums = [BoundedArray.from_exact(column.sums).sum_windows(ranges) for column in columns]
        numerators, denominators = self.compute_ratio(counts, *sums)
        ratios = numerators.divide(denominators, self.is_square_root)
        is_non_finite = _find_non_finite_rows(columns)
        if is_non_finite.any():
            ratios[ranges.sum_counts(is_non_finite) > 0] = np.nan
        rows = np.flatnonzero(np.isnan(ratios))
        if not len(rows):
            return pl.Series(ratios)
        exact_sums = [column.sum_windows(ranges[rows]) for column in columns]
        exact_states = [column.to_column() for column in exact_sums if column is not None]
        if len(exact_states) < len(columns):
            return None
        return pl.Series(ratios).scatter(rows, self.compute_results(exact_states))

    def _divide_exactly(self, columns: Sequence[ExactSumColumn]) -> tuple[Array, Array]:
        """Return the results of `ExactArray.divide`, and a mask of the zero denominators."""
        numerators, denominators = self.compute_ratio(*_list_operands(columns))
        return numerators.divide(denominators, self.is_square_root), denominators.digit_counts == 0


def _parse_columns(states: Sequence[pl.Series]) -> list[ExactSumColumn] | None:
    columns = [column for column in map(ExactSumColumn.from_column, states) if column is not None]
    return columns if len(columns) == len(states) else None


def _list_operands(columns: Sequence[ExactSumColumn]) -> list[ExactArray]:
    """Return the arguments of `RatioOfSums.compute_ratio`."""
    counts = ExactArray.from_integers(to_readonly_array(columns[0].counts))
    return [counts, *(column.sums for column in columns)]


def _complete_results(
    aggregator: Aggregator,
    floats: Array,
    is_null: Array,
    columns: Sequence[ExactSumColumn],
    states: Sequence[pl.Series],
) -> pl.Series:
    """Return `floats`, with the scalar path's result where the kernel could not compute one."""
    is_non_finite = _find_non_finite_rows(columns)
    results = pl.Series(floats, nan_to_null=True)
    rows = np.flatnonzero(np.isnan(floats) & ~is_null | is_non_finite)
    if not len(rows):
        return results
    # A non-finite row's result depends only on these keys, and one NaN may be in many windows.
    keys = [np.where(is_non_finite[rows], -1, rows), to_readonly_array(columns[0].counts)[rows]]
    for column in columns:
        keys += [column.flags[rows], column.sums.signs[rows]]
    groups, first_rows = group_rows(list(map(pl.Series, keys)))
    distinct_states = [column.gather(rows[first_rows]) for column in states]
    scalar_results = aggregator.compute_scalar_results(distinct_states).cast(pl.Float64)
    return results.scatter(rows, scalar_results.gather(groups.ids))


def _find_non_finite_rows(columns: Sequence[ExactSumColumn]) -> Array:
    flags: Array = np.bitwise_or.reduce([column.flags for column in columns])
    return flags & sum_flags.NOT_FINITE != 0  # type: ignore[no-any-return]


class Sum[In = Any](BuiltinAggregator[In, Any, float | None]):
    """The exact sum: integers never overflow, decimals keep their scale, floats round once.

    >>> Sum()([1e100, 1.0, -1e100]), Sum()([2**62] * 4)
    (1.0, 18446744073709551616)

    Args:
        field: A field name, expression or function. By default the item itself.
        name: Identifies a function in stored states.
    """

    example = "sum(x)"

    @overload
    def __init__(self: Sum[Number], field: None = None, *, name: str | None = None) -> None: ...
    @overload
    def __init__(self, field: NumericField[In], *, name: str | None = None) -> None: ...
    def __init__(self, field: Field = None, *, name: str | None = None) -> None:
        total = bind_accumulator(ExactSumAccumulator(X, 1), field)
        super().__init__(total, arguments=[field], name=name)

    def finalize(self, *states: ExactSumState) -> Any:
        return states[0].to_value()

    def finalize_groups(self, *states: pl.Series) -> pl.Series | None:
        column = ExactSumColumn.from_column(states[0])
        if column is None or not len(column.counts):
            return None
        is_null = to_readonly_array(column.counts) == 0
        flags = column.flags if is_null.all() else column.flags[~is_null]
        if (flags & sum_flags.FLOAT).all():
            floats = np.where(is_null, np.nan, column.sums.divide(1))
            return _complete_results(self, floats, is_null, [column], states)
        sums = _to_native_column(column.sums, flags[0]) if flags.min() == flags.max() else None
        if sums is not None and is_null.any():
            return sums.scatter(np.flatnonzero(is_null), None)
        return sums


def _to_native_column(sums: ExactArray, flags: int) -> pl.Series | None:
    """Return `sums` as decimals or as 64-bit integers, or None if they fit neither."""
    words = sums.to_int128()
    if words is None:
        return None
    if flags == sum_flags.DECIMAL:
        dtype = pa.decimal128(38, sums.scale)
        return pl.Series(pa.Array.from_buffers(dtype, len(words), [None, pa.py_buffer(words)]))
    low_words, high_words = words.T
    if flags == sum_flags.INTEGER and (low_words >> 63 == high_words).all():
        return pl.Series(low_words.copy())
    return None


class Mean[In = Any](RatioOfSums[In]):
    """The arithmetic mean, or None if there are no values.

    >>> Mean()([0.1, 0.1, 0.1]), Mean()([None])
    (0.1, None)

    Args:
        field: A field name, expression or function. By default the item itself.
        name: Identifies a function in stored states.
    """

    example = "mean(x)"
    terms = (X,)

    @overload
    def __init__(self: Mean[Number], field: None = None, *, name: str | None = None) -> None: ...
    @overload
    def __init__(self, field: NumericField[In], *, name: str | None = None) -> None: ...
    def __init__(self, field: Field = None, *, name: str | None = None) -> None:
        super().__init__(field, name=name)

    def compute_ratio(self, count: Any, *sums: Any) -> tuple[Any, Any]:
        (sum_x,) = sums
        return sum_x, count


def validate_ddof(ddof: int) -> int:
    if ddof not in (0, 1):
        raise MonoidalError(f"`ddof` must be 1 for a sample or 0 for a population; got {ddof!r}")
    return int(ddof)


class Variance[In = Any](RatioOfSums[In]):
    """The sample variance, or with `ddof=0` the population variance.

    The result is None if there are at most `ddof` values.

    >>> Variance()([2**60 + 1, 2**60 + 2, 2**60 + 3])
    1.0

    Args:
        field: A field name, expression or function. By default the item itself.
        ddof: The number to subtract from the count in the divisor.
        name: Identifies a function in stored states.

    Raises:
        MonoidalError: If `ddof` is neither 0 nor 1.
    """

    example = "variance(x)"
    parameters = (FIELD_PARAMETER, DDOF_PARAMETER)
    terms = (X, XX)

    @overload
    def __init__(
        self: Variance[Number], field: None = None, *, ddof: int = 1, name: str | None = None
    ) -> None: ...
    @overload
    def __init__(
        self, field: NumericField[In], *, ddof: int = 1, name: str | None = None
    ) -> None: ...
    def __init__(self, field: Field = None, *, ddof: int = 1, name: str | None = None) -> None:
        self.ddof = validate_ddof(ddof)
        super().__init__(field, constants=[self.ddof], name=name)

    def compute_ratio(self, count: Any, *sums: Any) -> tuple[Any, Any]:
        sum_x, sum_xx = sums
        return count * sum_xx - sum_x * sum_x, count * (count - self.ddof)


class Stddev[In = Any](Variance[In]):
    """The sample standard deviation, or with `ddof=0` that of a population.

    It is the square root of `Variance`, and takes the same arguments.

    >>> Stddev(ddof=0)([2, 4, 4, 4, 5, 5, 7, 9])
    2.0
    """

    example = "stddev(x)"
    is_square_root = True

    @overload
    def __init__(
        self: Stddev[Number], field: None = None, *, ddof: int = 1, name: str | None = None
    ) -> None: ...
    @overload
    def __init__(
        self, field: NumericField[In], *, ddof: int = 1, name: str | None = None
    ) -> None: ...
    def __init__(self, field: Field = None, *, ddof: int = 1, name: str | None = None) -> None:
        super().__init__(field, ddof=ddof, name=name)  # type: ignore[arg-type]
