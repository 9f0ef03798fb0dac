"""The `Quantile` aggregator and its accumulator, which counts values by their leading bits."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, overload

import numpy as np
import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal._internal.jit import Array
from monoidal.monoids.aggregators.exact_quantiles import (
    NUMBER_COUNTS,
    compute_exact_quantiles,
    compute_group_quantiles,
    compute_window_quantiles,
)
from monoidal.monoids.aggregators.float_conversion import to_float_array
from monoidal.monoids.builtin_aggregator import (
    FIELD_PARAMETER,
    BuiltinAggregator,
    Parameter,
    bind_accumulator,
)
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.inputs.selectors import Field, Number, NumericField
from monoidal.sketches.base.group_runs import concat_lists_by_group, order_by_group
from monoidal.sketches.base.sketch_base import SketchAccumulator
from monoidal.sketches.quantile import kernels
from monoidal.sketches.quantile.serialization import QuantileCodec
from monoidal.sketches.quantile.sketch import Distribution, parse_probabilities
from monoidal.sketches.quantile.state_column import build_state_column, split_state_column
from monoidal.sketches.quantile.windows import estimate_window_quantiles
from monoidal.values.columns.buffers import build_list_column, make_readonly, to_readonly_array
from monoidal.values.columns.grouping import Groups
from monoidal.values.columns.ranges import Ranges
from monoidal.values.columns.sorting.float_kernels import encode_floats

_UNIT_WEIGHTS = make_readonly(np.empty(0, np.int64))


@dataclass(frozen=True)
class QuantileAccumulator(SketchAccumulator[Distribution]):
    """A vectorized state is a struct of a `Distribution`'s attributes, with unsorted buckets."""

    requires_numbers = True

    def zero(self) -> Distribution:
        return Distribution()

    def serialize(self, state: Distribution) -> bytes:
        return bytes(self.copy_state(state))

    def deserialize(self, data: Any) -> Distribution:
        return Distribution.from_bytes(data)

    def update_groups(self, inputs: Sequence[Items], groups: Groups) -> pl.Series:
        float_bits = make_readonly(to_float_array(inputs[0]).view(np.int64))
        keys = order_by_group(encode_floats(float_bits), groups)
        extremes = kernels.find_extremes(groups.offsets, keys, keys)
        dropped_bits = np.zeros(groups.count, np.int64)
        return _build_states(dropped_bits, extremes, groups.offsets, keys, _UNIT_WEIGHTS)

    def merge_groups(self, states: pl.Series, groups: Groups) -> pl.Series:
        *numbers, buckets, counts = states.struct.unnest()
        dropped_bits, min_key, max_key = (
            order_by_group(to_readonly_array(part.cast(pl.Int64)), groups) for part in numbers
        )
        coarsest = kernels.find_extremes(groups.offsets, dropped_bits, dropped_bits)[1].clip(0)
        extremes = kernels.find_extremes(groups.offsets, min_key, max_key)
        offsets, keys = concat_lists_by_group(buckets, groups)
        _, weights = concat_lists_by_group(counts, groups)
        return _build_states(coarsest, extremes, offsets, keys, weights)

    def to_states(self, states: pl.Series) -> list[Distribution]:
        *numbers, offsets, keys, counts = (part.tolist() for part in split_state_column(states))
        rows = zip(*numbers, pairwise(offsets), strict=True)
        return [
            Distribution(bits, low, high, zip(keys[start:end], counts[start:end], strict=True))
            for bits, low, high, (start, end) in rows
        ]

    @property
    def state_codec(self) -> QuantileCodec:
        return QuantileCodec(self)


def _build_states(
    dropped_bits: Array, extremes: tuple[Array, Array], offsets: Array, keys: Array, weights: Array
) -> pl.Series:
    offsets, buckets, counts = kernels.build_buckets(offsets, keys, weights, dropped_bits)
    return build_state_column(dropped_bits, *extremes, offsets, buckets, counts)


def _estimate_group_quantiles(states: pl.Series, probabilities: Array) -> pl.Series:
    """Return the groups' quantiles, concatenated. Those of a group without values are null."""
    _, min_key, max_key, offsets, buckets, counts = split_state_column(states)
    table = kernels.compute_quantiles(min_key, max_key, offsets, buckets, counts, probabilities)
    is_null = np.repeat(min_key > max_key, len(probabilities))
    return pl.Series(table.ravel()).scatter(np.flatnonzero(is_null), None)


class Quantile[In = Any, Out = Any](BuiltinAggregator[In, Any, Out]):
    """The value below which the fraction `q` of values lie: exact for few, otherwise within 1%.

    >>> Quantile(q=0.5)([1, 2, 3, 4]), Quantile(q=[0, 0.25, 1])([1, 2, 3, 4])
    (2.5, [1.0, 1.75, 4.0])

    It interpolates between two order statistics as NumPy does. They are exact up to 2,048 distinct
    values; the minimum and the maximum always are. Quantiles of one field share one state. The
    result is None if there are no values.

    Args:
        field: The input field, expression or function; by default the item itself.
        q: A number from 0 to 1, which gives a float, or several, which give a list.
        exact: Whether to store every distinct value, as `Median` does. The order statistics are
            then always exact, and the values may also be times.
        name: Identifies a function given as `field` in stored states.

    Raises:
        MonoidalError: `q` is out of range, or a value is not a number.
    """

    example = "quantile(x, 0.95)"
    parameters = (
        FIELD_PARAMETER,
        Parameter("q", float | Collection[float], 0.5),
        Parameter("exact", bool, False),
    )

    @overload
    def __init__(
        self: Quantile[Number, float | None],
        field: None = None,
        q: float = 0.5,
        *,
        exact: Literal[False] = False,
        name: str | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self: Quantile[Number, list[float] | None],
        field: None = None,
        q: Collection[float] = ...,
        *,
        exact: Literal[False] = False,
        name: str | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self: Quantile[In, float | None],
        field: NumericField[In],
        q: float = 0.5,
        *,
        exact: Literal[False] = False,
        name: str | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self: Quantile[In, list[float] | None],
        field: NumericField[In],
        q: Collection[float] = ...,
        *,
        exact: Literal[False] = False,
        name: str | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self: Quantile[Any, Any],
        field: Field = None,
        q: float | Collection[float] = 0.5,
        *,
        exact: bool,
        name: str | None = None,
    ) -> None: ...
    def __init__(
        self,
        field: Field = None,
        q: float | Collection[float] = 0.5,
        *,
        exact: bool = False,
        name: str | None = None,
    ) -> None:
        if exact not in (True, False):
            raise MonoidalError(f"`exact` must be true or false; got {exact!r:.60}")
        self._is_exact = bool(exact)
        self._probabilities = parse_probabilities(q)
        self._returns_list = np.asarray(q).ndim > 0
        q = self._probabilities.tolist() if self._returns_list else self._probabilities.item()
        bound = bind_accumulator(NUMBER_COUNTS if exact else QuantileAccumulator(), field)
        # A false `exact` is omitted, because stored descriptions of sketches do not have it.
        super().__init__(bound, arguments=[field, q, self._is_exact or None], name=name)

    def finalize(self, *states: Any) -> Any:
        compute = compute_exact_quantiles if self._is_exact else Distribution.compute_quantiles
        results = compute(states[0], self._probabilities)
        return results if results is None or self._returns_list else results[0]

    def finalize_groups(self, *states: pl.Series) -> pl.Series | None:
        compute = compute_group_quantiles if self._is_exact else _estimate_group_quantiles
        return self._split_into_lists(compute(states[0], self._probabilities))

    def finalize_windows(self, *states: pl.Series, ranges: Ranges) -> pl.Series | None:
        compute = compute_window_quantiles if self._is_exact else estimate_window_quantiles
        return self._split_into_lists(compute(states[0], ranges, self._probabilities))

    def _split_into_lists(self, results: pl.Series | None) -> pl.Series | None:
        if results is None or not self._returns_list:
            return results
        list_length = len(self._probabilities)
        lists = build_list_column(np.arange(0, len(results) + 1, list_length), results)
        has_values = results.gather_every(list_length).is_not_null()
        return pl.select(pl.when(has_values).then(lists)).to_series()
