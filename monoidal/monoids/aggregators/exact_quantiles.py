"""Exact quantiles of numbers and times, from the count of each distinct value."""

import math
from bisect import bisect_right
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from itertools import accumulate
from typing import Any

import numpy as np
import polars as pl

from monoidal._internal.errors import UnsuitableValueError
from monoidal._internal.jit import Array
from monoidal.monoids.aggregators import quantile_kernels
from monoidal.monoids.aggregators.bivariate import WeightedMean
from monoidal.monoids.aggregators.distinct import ValueCountAccumulator, ValueCounts
from monoidal.monoids.aggregators.float_conversion import to_float, to_float_array
from monoidal.monoids.aggregators.window_entries import WindowEntries, select_order_statistics
from monoidal.monoids.builtin_aggregator import BuiltinAggregator, bind_accumulator
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.inputs.selectors import Field
from monoidal.values.columns.buffers import make_readonly, split_list_column, to_readonly_array
from monoidal.values.columns.conversion import has_nanosecond_unit
from monoidal.values.columns.grouping import Groups
from monoidal.values.columns.ranges import Ranges
from monoidal.values.columns.sorting.sort_keys import encode_numbers
from monoidal.values.equality import compare_values, sort_values

#: Shares its state with the other aggregators of counts by value.
NUMBER_COUNTS = ValueCountAccumulator(requires_numbers=True)

_MICROSECOND = timedelta(microseconds=1)
_MEDIAN_PROBABILITIES = np.array([0.5])
_EXACT_BLEND = WeightedMean("value", "weight")


def compute_exact_quantiles(counts: ValueCounts, probabilities: Array) -> list[Any] | None:
    """Return one quantile per probability, or None if there are no values."""
    if not counts:
        return None
    values = sort_values(counts.keys())
    _validate_extremes(values[0], values[-1])
    end_ranks = list(accumulate(map(counts.entries.__getitem__, values)))
    quantiles = []
    for probability in probabilities.tolist():
        rank, weight = quantile_kernels.locate_quantile(end_ranks[-1], probability)
        low = values[bisect_right(end_ranks, rank)]
        high = values[bisect_right(end_ranks, rank + (weight > 0))]
        quantiles.append(_interpolate_values(low, high, weight))
    return quantiles


def _validate_extremes(minimum: object, maximum: object) -> None:
    """Values sort by type family, so the extremes show whether all are of one supported family."""
    for value in (minimum, maximum):
        if not isinstance(value, int | float | Decimal | Fraction | date | time | timedelta):
            hint = "; name the field to take" if isinstance(value, dict) else ""
            raise UnsuitableValueError(
                f"a quantile needs numbers or times; got {value!r:.60}{hint}"
            )
    compare_values(minimum, maximum)


def _interpolate_values(low: Any, high: Any, weight: float) -> Any:
    if isinstance(low, time):
        start, end = (datetime.combine(date.min, value) for value in (low, high))
        return _interpolate_values(start, end, weight).timetz()
    if type(low) is date:
        low, high = (datetime.combine(value, time()) for value in (low, high))
    if isinstance(low, datetime | timedelta):
        return low + round((high - low) // _MICROSECOND * weight) * _MICROSECOND
    is_decimal = isinstance(low, Decimal | Fraction) or isinstance(high, Decimal | Fraction)
    floats = to_float(low), to_float(high)
    if is_decimal and all(map(math.isfinite, floats)):
        rows = [{"value": low, "weight": 1 - weight}, {"value": high, "weight": weight}]
        return _EXACT_BLEND(rows)
    return quantile_kernels.interpolate_floats(*floats, weight)


def compute_group_quantiles(states: pl.Series, probabilities: Array) -> pl.Series | None:
    """Vectorize `compute_exact_quantiles`. Return the groups' quantiles, concatenated.

    Those of a group without values are null. Return None if the values' dtype is unsupported.
    """
    offsets, entries = split_list_column(states)
    values, counts = entries.struct.unnest()
    if not _can_interpolate(values):
        return None
    sizes = np.diff(offsets)
    has_values = sizes > 0
    statistics = quantile_kernels.select_order_statistics(
        make_readonly(offsets[np.append(True, has_values)]),
        make_readonly(encode_numbers(values)),
        to_readonly_array(counts),
        make_readonly(probabilities),
        sizes.max(),
    )
    quantiles = _interpolate_entries(values, *statistics)
    return insert_null_quantiles(quantiles, has_values, len(probabilities))


def compute_window_quantiles(
    states: pl.Series, ranges: Ranges, probabilities: Array
) -> pl.Series | None:
    """Like `compute_group_quantiles`, for each of the sliding `ranges` of `states`."""
    values, counts, value_ranges = WindowEntries.from_states(states, ranges)
    has_values = value_ranges.lengths > 0
    if not (_can_interpolate(values) and has_values.any()):
        return None
    order = np.argsort(encode_numbers(values))
    statistics = select_order_statistics(order, counts, value_ranges[has_values], probabilities)
    quantiles = _interpolate_entries(values, *statistics)
    return insert_null_quantiles(quantiles, has_values, len(probabilities))


def _can_interpolate(values: pl.Series) -> bool:
    dtype = values.dtype
    return len(values) > 0 and (dtype.is_numeric() or dtype.is_temporal() or dtype == pl.Boolean)


def insert_null_quantiles(quantiles: pl.Series, has_values: Array, list_length: int) -> pl.Series:
    """Insert `list_length` nulls into `quantiles` for each row that has no values."""
    if has_values.all():
        return quantiles
    is_present = np.repeat(has_values, list_length)
    indices = pl.Series(is_present.cumsum() - 1).scatter(np.flatnonzero(~is_present), None)
    return quantiles.gather(indices)


def _interpolate_entries(
    values: pl.Series, lower_entries: Array, upper_entries: Array, weights: Array
) -> pl.Series:
    lows = values.gather(lower_entries.ravel())
    highs = values.gather(upper_entries.ravel())
    weights = weights.ravel()
    if lows.dtype.is_temporal():
        return _interpolate_times(lows, highs, weights)
    if lows.dtype.is_decimal():
        terms = {"value": pl.concat([lows, highs]), "weight": np.append(1 - weights, weights)}
        groups = Groups(np.tile(np.arange(len(weights), dtype=np.int32), 2), len(weights))
        sums = _EXACT_BLEND.plan.update_groups(Items(pl.DataFrame(terms)), groups)
        return _EXACT_BLEND.compute_results(sums)
    floats = to_float_array(Items(lows)), to_float_array(Items(highs))
    return pl.Series(quantile_kernels.interpolate_float_arrays(*floats, weights))


def _interpolate_times(lows: pl.Series, highs: pl.Series, weights: Array) -> pl.Series:
    """Add a whole number of microseconds to `lows`, whatever the unit of the column."""
    dtype = pl.Datetime("us") if lows.dtype == pl.Date else lows.dtype
    # Unsigned arithmetic wraps to the right result where a gap exceeds the range of int64.
    starts = to_readonly_array(lows.cast(dtype).to_physical()).view(np.uint64)
    ends = to_readonly_array(highs.cast(dtype).to_physical()).view(np.uint64)
    ticks_per_microsecond = 1000 if has_nanosecond_unit(dtype) else 1
    microseconds = np.rint((ends - starts) // ticks_per_microsecond * weights).astype(np.uint64)
    ticks = starts + microseconds * ticks_per_microsecond
    return pl.Series(ticks.view(np.int64)).cast(dtype)


class Median(BuiltinAggregator[Any, ValueCounts, Any]):
    """The exact median of numbers or times. It stores every distinct value.

    >>> Median()([4, 1, 3, 2]), Median()([None])
    (2.5, None)

    It equals `Quantile(field, 0.5, exact=True)`. Numbers give a float, and dates a datetime.

    Args:
        field: A field name, expression or function. By default the item itself.
        name: Identifies a function in stored states.

    Raises:
        MonoidalError: If the values are neither all numbers nor all times of one type.
    """

    example = "median(x)"

    def __init__(self, field: Field = None, *, name: str | None = None) -> None:
        super().__init__(bind_accumulator(NUMBER_COUNTS, field), arguments=[field], name=name)

    def finalize(self, *states: ValueCounts) -> Any:
        quantiles = compute_exact_quantiles(states[0], _MEDIAN_PROBABILITIES)
        return None if quantiles is None else quantiles[0]

    def finalize_groups(self, *states: pl.Series) -> pl.Series | None:
        return compute_group_quantiles(states[0], _MEDIAN_PROBABILITIES)

    def finalize_windows(self, *states: pl.Series, ranges: Ranges) -> pl.Series | None:
        return compute_window_quantiles(states[0], ranges, _MEDIAN_PROBABILITIES)
