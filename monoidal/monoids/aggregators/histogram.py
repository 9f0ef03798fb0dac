"""Counts by bin. A bin is a half-open interval, and is identified by its inclusive lower edge."""

import math
from bisect import bisect_right
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from monoidal._internal.errors import MonoidalError, UnsuitableValueError
from monoidal._internal.jit import Array
from monoidal.monoids.aggregators.by_key import ByKeyAccumulator, compute_result_dicts
from monoidal.monoids.aggregators.count import Count
from monoidal.monoids.aggregators.distinct import ValueCountAccumulator, ValueCounts
from monoidal.monoids.aggregators.histogram_kernels import (
    floor_all_to_edges,
    floor_all_to_width,
    floor_to_width,
)
from monoidal.monoids.bound_accumulator import BoundAccumulator
from monoidal.monoids.builtin_aggregator import FIELD_PARAMETER, BuiltinAggregator, Parameter
from monoidal.monoids.exact_sum.rounding import round_to_float
from monoidal.monoids.inputs.selectors import (
    DerivedSelector,
    Field,
    create_selector,
    propagate_nulls,
)
from monoidal.values.columns.buffers import build_list_column, to_readonly_array
from monoidal.values.columns.conversion import upcast_column
from monoidal.values.columns.grouping import Groups
from monoidal.values.equality import normalize_value, sort_values

_MAX_EXACT_FLOAT_INTEGER = 2**53


@dataclass(frozen=True)
class EdgeBinSelector(DerivedSelector):
    """Selects the largest of `edges` that is at most the value."""

    #: Ascending, and starting with minus infinity.
    edges: tuple[float, ...]

    def derive_value(self, value: Any) -> float:
        number = _to_number(value)
        return self.edges[bisect_right(self.edges, number) - 1] if number == number else math.nan

    def derive_column(self, column: pl.Series) -> pl.Series | None:
        numbers = _to_float_array(upcast_column(column))
        if numbers is None:
            return None
        return propagate_nulls(column, floor_all_to_edges(numbers, np.array(self.edges)))


@dataclass(frozen=True)
class WidthBinSelector(DerivedSelector):
    """Selects the largest multiple of `width` that is at most the value."""

    #: The value of the decimal literal: 0.1 is exactly a tenth, so that 0.3 is an edge.
    width: Fraction

    def derive_value(self, value: Any) -> int | float:
        number = _to_number(value)
        numerator, denominator = self.width.as_integer_ratio()
        if isinstance(number, int):
            if denominator == 1:
                return number // numerator * numerator
            number = round_to_float(Fraction(number))
        return float(floor_to_width.py_func(number, float(numerator), float(denominator)))  # type: ignore[attr-defined]

    def derive_column(self, column: pl.Series) -> pl.Series | None:
        column = upcast_column(column)
        numerator, denominator = self.width.as_integer_ratio()
        if denominator == 1 and column.dtype.is_integer():
            cannot_overflow = numerator < 2**62 and _is_int64_within(column, 2**62)
            return column // numerator * numerator if cannot_overflow else None
        numbers = _to_float_array(column)
        if numbers is None:
            return None
        lower_edges = floor_all_to_width(numbers, float(numerator), float(denominator))
        return propagate_nulls(column, lower_edges)


class Histogram(BuiltinAggregator[Any, ValueCounts, dict[Any, int]]):
    """A dict of counts by bin, with each bin's lower edge as its key.

    >>> Histogram(width=10)([3, 12, 19, -1])
    {-10: 1, 0: 1, 10: 2}
    >>> Histogram(edges=[0, 5, 10, 15])([3, 12, 19, -1])
    {-inf: 1, 0.0: 1, 5.0: 0, 10.0: 1, 15.0: 1}

    Without `edges` or `width`, each distinct value has its own bin.

    Args:
        field: A field name, expression or function. By default the item itself.
        edges: Strictly increasing bin edges. The result has every bin between two edges, and the
            unbounded bins below the first edge and from the last edge up if they are not empty.
        width: The width of all bins. Empty bins are omitted.
        name: Identifies a function in stored states.

    Raises:
        MonoidalError: If `edges` or `width` is invalid, or both are set.
    """

    example = "histogram(x, width=2.5)"
    parameters = (FIELD_PARAMETER, Parameter("edges", Iterable[float]), Parameter("width", float))

    def __init__(
        self,
        field: Field = None,
        edges: Iterable[float] | None = None,
        *,
        width: float | None = None,
        name: str | None = None,
    ) -> None:
        bin_selector = create_selector(field)
        #: The bins that the result has even if they are empty.
        self._fixed_bins: list[float] = []
        if edges is not None and width is not None:
            raise MonoidalError("a Histogram takes `edges` or `width`, not both")
        if edges is not None:
            edges = _validate_edges(edges)
            bin_selector = EdgeBinSelector(bin_selector, (-math.inf, *edges))
            self._fixed_bins = edges[:-1]
        if width is not None:
            width = _validate_width(width)
            bin_selector = WidthBinSelector(bin_selector, Fraction(str(width)))
        counts = BoundAccumulator(ValueCountAccumulator(), (bin_selector,))
        super().__init__(counts, arguments=[field, edges, width], name=name)

    def finalize(self, *states: ValueCounts) -> dict[Any, int]:
        counts = dict.fromkeys(self._fixed_bins, 0) | dict(states[0].items())
        return {edge: counts[edge] for edge in sort_values(counts)}

    def finalize_groups(self, *states: pl.Series) -> pl.Series | None:
        counts = self._add_fixed_bins(states[0]) if self._fixed_bins else states[0]
        return compute_result_dicts(counts, Count())

    def _add_fixed_bins(self, states: pl.Series) -> pl.Series:
        """Merge each state with one that has a zero count for each fixed bin."""
        group_count = len(states)
        entries = pl.DataFrame({"0": np.tile(self._fixed_bins, group_count), "1": np.int64(0)})
        offsets = np.arange(group_count + 1) * len(self._fixed_bins)
        zeros = build_list_column(offsets, entries.to_struct())
        groups = Groups(np.tile(np.arange(group_count, dtype=np.int32), 2), group_count)
        return ByKeyAccumulator(Count().plan).merge_groups(
            pl.concat([zeros, states], rechunk=True), groups
        )


def _validate_edges(edges: Iterable[float]) -> list[float]:
    with suppress(TypeError, OverflowError, UnsuitableValueError):
        floats = [_to_number(edge) + 0.0 for edge in edges]
        is_increasing = all(low < high for low, high in pairwise(floats))
        if floats and not math.isnan(floats[0]) and is_increasing:
            return floats
    raise MonoidalError(
        f"`edges` must be increasing numbers, such as [0, 10, 100]; got {edges!r:.60}"
    )


def _validate_width(width: float) -> float:
    with suppress(UnsuitableValueError):
        number = _to_number(width)
        if 1e-100 <= number <= 1e100:
            return int(number) if number == int(number) else number
    raise MonoidalError(f"`width` must be a number from 1e-100 to 1e100; got {width!r:.60}")


def _to_number(value: Any) -> int | float:
    """A decimal becomes the nearest float, so that `Decimal("0.1")` equals the edge 0.1."""
    if type(value) is int or type(value) is float:
        return value
    value = normalize_value(value)
    if isinstance(value, Decimal | Fraction):
        return float(value)
    if not isinstance(value, int | float):
        raise UnsuitableValueError(f"bins require numbers; got {value!r:.60}")
    return value


def _to_float_array(column: pl.Series) -> Array | None:
    """The vectorized `_to_number`. Return None if floats cannot represent its results exactly."""
    if column.dtype.is_decimal():
        column = column.cast(pl.String).cast(pl.Float64)
    if column.dtype.is_float() or _is_int64_within(column, _MAX_EXACT_FLOAT_INTEGER):
        return to_readonly_array(column.cast(pl.Float64).fill_null(0))
    return None


def _is_int64_within(column: pl.Series, bound: int) -> bool:
    return column.dtype == pl.Int64 and column.is_between(-bound, bound).all()
