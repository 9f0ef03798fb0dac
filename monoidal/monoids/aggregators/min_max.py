"""The minimum and the maximum."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl

from monoidal._internal.errors import UnsuitableValueError
from monoidal._internal.jit import Array
from monoidal.monoids.accumulator import Accumulator
from monoidal.monoids.aggregators.ranking import (
    COMPARABLE_TYPES,
    COMPARISON_ERRORS,
    select_first_rows,
)
from monoidal.monoids.aggregators.window_entries import select_first_entries
from monoidal.monoids.builtin_aggregator import BuiltinAggregator, bind_accumulator
from monoidal.monoids.fixed_width import set_empty_groups_to_null, set_empty_ranges_to_null
from monoidal.monoids.grouped_reduction import reduce_groups
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.inputs.selectors import Column
from monoidal.monoids.state_codecs import ValueCodec
from monoidal.monoids.window_reduction import reduce_windows
from monoidal.values.columns.buffers import build_list_column, lengths_to_offsets, to_readonly_array
from monoidal.values.columns.conversion import normalize_column, to_values, upcast_column
from monoidal.values.columns.grouping import Groups
from monoidal.values.columns.ranges import Ranges
from monoidal.values.columns.sorting.float_kernels import decode_floats, float_bits_to_key
from monoidal.values.columns.sorting.sort_keys import encode_numbers
from monoidal.values.equality import choose_representative, compare_values, normalize_value

#: A binary function of int64 keys, and its identity.
_MAXIMUM = max, -(1 << 63)
_MINIMUM = min, (1 << 63) - 1


def _has_64_bit_keys(dtype: pl.DataType) -> bool:
    return dtype in (pl.Int64, pl.Float64, pl.Boolean) or dtype.is_temporal()


@dataclass(frozen=True)
class MinMaxAccumulator(Accumulator[Any]):
    """The state is the normalized extreme value, or None."""

    is_max: bool
    inputs_are_states = True

    def zero(self) -> None:
        return None

    def add(self, state: Any, value: Any) -> Any:
        if type(value) is type(state) in COMPARABLE_TYPES:
            try:
                if value < state if self.is_max else value > state:
                    return state
                if value > state if self.is_max else value < state:
                    return normalize_value(value)
            except COMPARISON_ERRORS:
                pass
            if type(value) in (int, str, bool):  # Equal, with only one representation.
                return state
        value = normalize_value(value)
        if isinstance(value, dict | set):
            raise UnsuitableValueError(f"{value!r:.60} has no order; name the field to compare")
        if state is None:
            return value
        order = compare_values(value, state)
        if order == 0:
            return choose_representative(state, value)
        return value if (order > 0) == self.is_max else state

    def add_array(self, state: Any, values: Array) -> Any:
        if not len(values):
            return state
        extreme = values[values.argmax() if self.is_max else values.argmin()].item()
        # NumPy returns NaN as either extreme, but it is the greatest value.
        if extreme != extreme and not self.is_max:
            return super().add_array(state, values)
        return self.add(state, extreme)

    def merge(self, state: Any, other: Any) -> Any:
        return state if other is None else self.add(state, other)

    def deserialize(self, data: Any) -> Any:
        return self.merge(None, data)

    def update_groups(self, inputs: Sequence[Items], groups: Groups) -> pl.Series | None:
        return self.merge_groups(inputs[0].column, groups)

    def merge_groups(self, states: pl.Series, groups: Groups) -> pl.Series | None:
        values = upcast_column(states)
        dtype = values.dtype
        if dtype in (pl.Object, pl.Null) or dtype.is_nested():
            return None
        if _has_64_bit_keys(dtype):
            extremes = self._reduce_numbers(values, groups)
            column = set_empty_groups_to_null(extremes, groups).cast(dtype)
            return normalize_column(column) if dtype.is_temporal() else column
        offsets, rows = select_first_rows(groups, [(values, self.is_max)], 1)
        return build_list_column(offsets, values.gather(rows)).list.first()

    def _reduce_numbers(self, values: pl.Series, groups: Groups) -> pl.Series:
        """Return the extreme physical value of each group. Floats are compared by sort key."""
        combine, identity = _MAXIMUM if self.is_max else _MINIMUM
        if values.dtype == pl.Float64:
            bits = to_readonly_array(values).view(np.int64)
            keys = reduce_groups(bits, groups, combine, identity, prepare=float_bits_to_key)
            return pl.Series(decode_floats(keys))
        integers = to_readonly_array(values.to_physical().cast(pl.Int64))
        return pl.Series(reduce_groups(integers, groups, combine, identity))

    def merge_windows(self, states: pl.Series, ranges: Ranges) -> pl.Series | None:
        states = upcast_column(states)
        if states.dtype.is_nested() or not len(states):
            return None
        if not _has_64_bit_keys(states.dtype):
            extremes = states.gather(select_first_entries([(states, self.is_max)], ranges))
            return build_list_column(lengths_to_offsets(ranges.lengths > 0), extremes).list.first()
        keys = encode_numbers(states)
        keys = reduce_windows(keys, ranges, *(_MAXIMUM if self.is_max else _MINIMUM))
        extremes = pl.Series(decode_floats(keys) if states.dtype.is_float() else keys)
        return set_empty_ranges_to_null(extremes, ranges).cast(states.dtype)

    def to_states(self, states: pl.Series) -> list[Any]:
        return list(map(normalize_value, to_values(states)))

    @property
    def state_codec(self) -> ValueCodec[Any]:
        return ValueCodec(self)


class _Extremum[V = Any](BuiltinAggregator[Any, V | None, V | None]):
    is_max: ClassVar[bool]

    def __init__(
        self, field: Callable[[Any], V] | Column | None = None, *, name: str | None = None
    ) -> None:
        extremum = bind_accumulator(MinMaxAccumulator(self.is_max), field)
        super().__init__(extremum, arguments=[field], name=name)

    def finalize(self, *states: V | None) -> V | None:
        return states[0]

    def finalize_groups(self, *states: pl.Series) -> pl.Series:
        return states[0]


class Min[V = Any](_Extremum[V]):
    """The minimum, or None if there are no values.

    >>> Min()(["pear", None, "fig"])
    'fig'

    Args:
        field: A field name, expression or function. By default the item itself.
        name: Identifies a function in stored states.
    """

    example = "min(x)"
    is_max = False


class Max[V = Any](_Extremum[V]):
    """The maximum, or None if there are no values. NaN is greater than every number.

    >>> Max()([1.0, 1]), Max()([float("nan"), 1])
    (1, nan)

    Args:
        field: A field name, expression or function. By default the item itself.
        name: Identifies a function in stored states.
    """

    example = "max(x)"
    is_max = True
