"""A sum in which each value's weight halves with every half-life of its age."""

from datetime import date
from typing import Any

import numpy as np
import polars as pl

from monoidal._internal.errors import MonoidalError, UnsuitableValueError
from monoidal.monoids.aggregators import decay_kernels
from monoidal.monoids.aggregators.decay_accumulator import DecayAccumulator
from monoidal.monoids.aggregators.decay_state import MAX_SCALE_BITS, DecayState
from monoidal.monoids.bound_accumulator import BoundAccumulator
from monoidal.monoids.builtin_aggregator import FIELD_PARAMETER, BuiltinAggregator, Parameter
from monoidal.monoids.exact_sum.exact_array import normalize_buffer, sum_products
from monoidal.monoids.inputs.selectors import Field, create_selector
from monoidal.monoids.inputs.time_selector import (
    MicrosecondSelector,
    format_instant,
    parse_microseconds,
)
from monoidal.values.columns.buffers import make_readonly, to_readonly_array
from monoidal.values.columns.grouping import Groups
from monoidal.values.columns.time_zones import CalendarDuration

_MAX_SCALE_DIGITS = MAX_SCALE_BITS // 32


class DecayedSum(BuiltinAggregator[Any, DecayState, float | None]):
    """A sum whose values halve with each half-life, as of `at` or else the latest item's time.

    >>> sales = [{"day": "2024-01-01", "units": 8}, {"day": "2024-01-03", "units": 1}]
    >>> DecayedSum("units", time="day", half_life="1d")(sales)
    3.0
    >>> DecayedSum("units", time="day", half_life="1d", at="2024-01-04")(sales)
    1.5

    The state has a fixed size. The result is None if no item has both a value and a time.

    Args:
        field: The value: a field name, expression or function. By default each item counts as 1.
        time: The item's date, timestamp or ISO 8601 text, specified like `field`. A time without
            a zone is taken as UTC.
        half_life: An integer and a unit, `s`, `m`, `h`, `d` or `w`, such as "7d".
        at: The time to decay to. Later items are skipped. Set it to compare keys, which are
            otherwise each decayed to their own latest item.
        epoch: The unit of `time`, if it is a number since 1970: `s`, `ms`, `us` or `ns`.
        name: Identifies the functions in stored states.

    Raises:
        MonoidalError: If `half_life` is not a fixed length, `at` is not a time, or `epoch` is not
            a unit.
    """

    example = "decayed_sum(x, time=t, half_life='7d')"
    parameters = (
        FIELD_PARAMETER,
        Parameter("time", Field, is_required=True),
        Parameter("half_life", str, is_required=True),
        Parameter("at", str | date),
        Parameter("epoch", str),
    )
    requires_field = False

    def __init__(
        self,
        field: Field = None,
        *,
        time: Field,
        half_life: str,
        at: str | date | None = None,
        epoch: str | None = None,
        name: str | None = None,
    ) -> None:
        self._half_life = _parse_half_life(half_life)
        self._at = None if at is None else _parse_at(at)
        times = MicrosecondSelector(create_selector(time), epoch, max_time=self._at)
        inputs = (times,) if field is None else (times, create_selector(field))
        accumulator = DecayAccumulator(self._half_life, has_values=field is not None)
        at = None if self._at is None else format_instant(self._at)
        arguments = [field, time, half_life, at, epoch]
        super().__init__(BoundAccumulator(accumulator, inputs), arguments=arguments, name=name)

    def finalize(self, *states: DecayState) -> float | None:
        (state,) = states
        if not state.count:
            return None
        time = state.latest_time if self._at is None else self._at
        return state.compute_sum(time, self._half_life)

    def finalize_groups(self, *states: pl.Series) -> pl.Series:
        words = to_readonly_array(states[0])
        counts, times, flags, exponents = words[:, : decay_kernels.FIRST_BIN].T
        if self._at is not None:
            times = np.full(len(words), self._at)
        periods, weights = decay_kernels.compute_weights(make_readonly(times), self._half_life)
        scale_digits = (exponents - (periods >> 5)).clip(-_MAX_SCALE_DIGITS, _MAX_SCALE_DIGITS)
        offsets = np.arange(len(words) + 1) * decay_kernels.BIN_COUNT
        bins = words[:, decay_kernels.FIRST_BIN :].flatten()
        totals = normalize_buffer(bins, offsets, scale_digits, 0)
        rows = Groups(np.arange(len(words), dtype=np.int32), len(words))
        sums = totals.divide(sum_products([weights * (1 << (periods & 31))], rows))
        sums[scale_digits == -_MAX_SCALE_DIGITS] = 0.0
        undecided_rows = np.flatnonzero(np.isnan(sums) | (flags != 0))
        scalar_sums = self.compute_scalar_results([states[0].gather(undecided_rows)])
        results = pl.Series(sums).scatter(undecided_rows, scalar_sums.cast(pl.Float64))
        return results.scatter(np.flatnonzero(counts == 0), None)


def _parse_half_life(half_life: str) -> int:
    """Return the length in microseconds."""
    duration = CalendarDuration.parse(half_life)
    if duration.months:
        raise MonoidalError(
            f"`half_life` must be a fixed length, such as '30d'; got {half_life!r}, which varies"
        )
    return duration.microseconds


def _parse_at(at: object) -> int:
    try:
        return parse_microseconds(at)
    except UnsuitableValueError:
        raise MonoidalError(
            f"`at` must be a date, a timestamp or ISO 8601 text; got {at!r:.60}"
        ) from None
