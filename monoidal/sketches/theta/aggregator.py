"""The `Theta` aggregator and its accumulator."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.monoids.accumulator import validate_state
from monoidal.monoids.builtin_aggregator import FIELD_PARAMETER, Parameter
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.inputs.selectors import Field
from monoidal.sketches.base.group_runs import (
    concat_lists_by_group,
    order_by_group,
    split_into_arrays,
)
from monoidal.sketches.base.sketch_base import SketchAccumulator, SketchAggregator
from monoidal.sketches.theta import kernels
from monoidal.sketches.theta.serialization import MAX_THETA
from monoidal.sketches.theta.sketch import ThetaSketch
from monoidal.values.columns.buffers import build_list_column
from monoidal.values.columns.column_hashing import hash_column
from monoidal.values.columns.grouping import Groups


@dataclass(frozen=True)
class ThetaAccumulator(SketchAccumulator[ThetaSketch]):
    """A vectorized state is an unsorted list of the hashes, with theta once it is full."""

    precision: int

    @property
    def capacity(self) -> int:
        return 1 << self.precision

    def zero(self) -> ThetaSketch:
        return ThetaSketch(self.precision)

    def serialize(self, state: ThetaSketch) -> bytes:
        return bytes(self.copy_state(state))

    def deserialize(self, data: Any) -> ThetaSketch:
        validate_state(type(data) is bytes, "a Theta sketch")
        validate_state(len(data) <= 24 + 8 * self.capacity, f"at most {self.capacity:,} hashes")
        state = ThetaSketch.from_datasketches(data, self.precision)
        validate_state(self.serialize(state) == data, "a Theta sketch in canonical form")
        return state

    def update_groups(self, inputs: Sequence[Items], groups: Groups) -> pl.Series:
        hashes = hash_column(inputs[0].column)[0]
        hashes >>= 1
        return self._select_smallest(groups.offsets, order_by_group(hashes.view(np.int64), groups))

    def merge_groups(self, states: pl.Series, groups: Groups) -> pl.Series:
        return self._select_smallest(*concat_lists_by_group(states, groups))

    def _select_smallest(self, offsets: Array, hashes: Array) -> pl.Series:
        offsets, smallest = kernels.select_smallest_distinct(offsets, hashes, self.capacity + 1)
        return build_list_column(offsets, smallest)

    def to_states(self, states: pl.Series) -> list[ThetaSketch]:
        return [self._build_sketch(np.sort(hashes)) for hashes in split_into_arrays(states)]

    def _build_sketch(self, hashes: Array) -> ThetaSketch:
        if len(hashes) > self.capacity:
            return ThetaSketch.from_hashes(self.precision, int(hashes[-1]), hashes[:-1])
        return ThetaSketch.from_hashes(self.precision, MAX_THETA, hashes)


class Theta(SketchAggregator[ThetaSketch]):
    """A sketch of the distinct values, which also counts unions, intersections and differences.

    >>> monday, tuesday = Theta()(["a", "b", "c"]), Theta()(["c", "d"])
    >>> (monday | tuesday).estimate(), (monday & tuesday).estimate(), (monday - tuesday).estimate()
    (4, 1, 2)

    The result is a `ThetaSketch`. It is exact up to `2**precision` values, and above that its
    standard error is at most 1 / sqrt(2**precision - 1).

    Args:
        field: The input field, expression or function; by default the item itself.
        precision: From 4 to 26. The sketch stores up to `2**precision` hashes of eight bytes.
        name: Identifies a function given as `field` in stored states.

    Raises:
        MonoidalError: `precision` is out of range.
    """

    example = "theta(s, precision=12)"
    parameters = (FIELD_PARAMETER, Parameter("precision", int, 12))

    def __init__(
        self, field: Field = None, precision: int = 12, *, name: str | None = None
    ) -> None:
        precision = ThetaSketch(precision).precision
        super().__init__(ThetaAccumulator(precision), field, precision, name=name)
