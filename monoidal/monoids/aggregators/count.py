"""The number of rows or of non-null values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.monoids.accumulator import (
    Accumulator,
    StateCodec,
    make_state_mismatch_error,
    validate_state,
)
from monoidal.monoids.builtin_aggregator import BuiltinAggregator, bind_accumulator
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.inputs.selectors import Field
from monoidal.monoids.state_codecs import MAX_VECTORIZED_COUNT
from monoidal.values.columns.buffers import to_readonly_array
from monoidal.values.columns.grouping import Groups
from monoidal.values.columns.ranges import Ranges


@dataclass(frozen=True)
class CountAccumulator(Accumulator[int]):
    has_inverse = True

    def zero(self) -> int:
        return 0

    def add(self, state: int, value: object) -> int:
        return state + 1

    def add_values(self, state: int, values: list[Any]) -> int:
        return state + len(values)

    def add_array(self, state: int, values: Array) -> int:
        return state + len(values)

    def merge(self, state: int, other: int) -> int:
        if type(other) is not int:
            raise make_state_mismatch_error("a count", repr(other))
        return state + other

    def invert(self, state: int) -> int:
        return -state

    def compare_to_zero(self, state: int) -> int:
        return (state > 0) - (state < 0)

    def deserialize(self, data: Any) -> int:
        validate_state(type(data) is int, "a count")
        return int(data)

    def update_groups(self, inputs: Sequence[Items], groups: Groups) -> pl.Series:
        return pl.Series(groups.sizes)

    def merge_groups(self, states: pl.Series, groups: Groups) -> pl.Series:
        return groups.sum_counts(states)

    def merge_windows(self, states: pl.Series, ranges: Ranges) -> pl.Series:
        return pl.Series(ranges.sum_counts(to_readonly_array(states)))

    def invert_groups(self, states: pl.Series) -> pl.Series:
        return -states

    def compare_groups_to_zero(self, states: pl.Series) -> Array:
        signs: Array = np.sign(to_readonly_array(states))
        return signs

    @property
    def state_codec(self) -> CountCodec:
        return CountCodec(self)


class CountCodec(StateCodec[int]):
    """Stores a count as an integer, which other tools can sum."""

    dtype = pl.Int64

    def encode_state(self, state: int) -> int:
        validate_state(abs(state) < 1 << 63, "a count of 64 bits")
        return state

    def decode_state(self, cell: int) -> int:
        return self.accumulator.deserialize(cell)

    def encode_column(self, states: pl.Series) -> pl.Series:
        return states.cast(pl.Int64)

    def decode_column(self, cells: pl.Series) -> pl.Series | None:
        return (
            cells if cells.is_between(-MAX_VECTORIZED_COUNT, MAX_VECTORIZED_COUNT).all() else None
        )


class Count(BuiltinAggregator[Any, int, int]):
    """The number of rows, or with a field, of non-null values.

    >>> rows = [{"x": 1}, {"x": None}]
    >>> Count()(rows), Count("x")(rows)
    (2, 1)

    Args:
        field: A field name, expression or function. By default every item counts, even None.
        name: Identifies a function in stored states.
    """

    example = "count()"
    requires_field = False

    def __init__(self, field: Field = None, *, name: str | None = None) -> None:
        fields = [] if field is None else [field]
        count = bind_accumulator(CountAccumulator(), *fields)
        super().__init__(count, arguments=[field], name=name)

    def finalize(self, *states: int) -> int:
        return states[0]

    def finalize_groups(self, *states: pl.Series) -> pl.Series:
        return states[0]
