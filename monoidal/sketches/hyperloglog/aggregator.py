"""The `ApproxDistinct` aggregator and its accumulator."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.monoids.accumulator import make_state_mismatch_error
from monoidal.monoids.builtin_aggregator import (
    FIELD_PARAMETER,
    BuiltinAggregator,
    Parameter,
    bind_accumulator,
)
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.inputs.selectors import Field
from monoidal.sketches.base.group_runs import split_into_arrays
from monoidal.sketches.base.sketch_base import SketchAccumulator
from monoidal.sketches.hyperloglog import kernels
from monoidal.sketches.hyperloglog.codec import HllCodec
from monoidal.sketches.hyperloglog.sketch import (
    HyperLogLog,
    estimate_from_coupons,
    estimate_from_registers,
)
from monoidal.sketches.hyperloglog.windows import estimate_windows
from monoidal.values.columns.buffers import (
    build_list_column,
    lengths_to_offsets,
    split_list_column,
    to_readonly_array,
)
from monoidal.values.columns.column_hashing import hash_column
from monoidal.values.columns.grouping import Groups
from monoidal.values.columns.ranges import Ranges


class _Slabs(NamedTuple):
    """The leading arguments of the kernels that build sketches."""

    words: Array
    starts: Array
    word_counts: Array
    dense_word_count: int


@dataclass(frozen=True)
class HllAccumulator(SketchAccumulator[HyperLogLog]):
    """A vectorized state lists the words of `HyperLogLog.to_words`, with unsorted coupons."""

    precision: int

    @property
    def dense_word_count(self) -> int:
        """The number of words that the registers take. A list of coupons is always shorter."""
        return 1 << (self.precision - 2)

    def zero(self) -> HyperLogLog:
        return HyperLogLog(self.precision)

    def serialize(self, state: HyperLogLog) -> bytes:
        if state.precision != self.precision:
            raise make_state_mismatch_error(self.zero(), state)
        return state.to_words()

    def deserialize(self, data: Any) -> HyperLogLog:
        return HyperLogLog.from_words(self.precision, data)

    def update_groups(self, inputs: Sequence[Items], groups: Groups) -> pl.Series:
        slabs = self._allocate_slabs(groups.sizes)
        coupons = kernels.compute_coupons(*hash_column(inputs[0].column))
        kernels.insert_coupons(*slabs, groups.ids, coupons)
        return self._build_states(slabs)

    def merge_groups(self, states: pl.Series, groups: Groups) -> pl.Series:
        offsets, words = split_list_column(states)
        state_arrays = groups.ids, offsets, to_readonly_array(words)
        word_counts = groups.sum_counts(pl.Series(np.diff(offsets)))
        slabs = self._allocate_slabs(to_readonly_array(word_counts).copy())
        kernels.merge_dense(*slabs, *state_arrays)
        group_ids, coupons = kernels.extract_coupons(self.dense_word_count, *state_arrays)
        kernels.insert_coupons(*slabs, group_ids, coupons)
        return self._build_states(slabs)

    def _allocate_slabs(self, max_coupon_counts: Array) -> _Slabs:
        starts = kernels.compute_slab_offsets(max_coupon_counts, self.dense_word_count)
        counts = np.zeros(len(max_coupon_counts), np.int32)
        return _Slabs(np.zeros(starts[-1], np.uint32), starts, counts, self.dense_word_count)

    def _build_states(self, slabs: _Slabs) -> pl.Series:
        offsets = lengths_to_offsets(slabs.word_counts)
        return build_list_column(offsets, kernels.compact_slabs(*slabs))

    def to_states(self, states: pl.Series) -> list[HyperLogLog]:
        return [self.deserialize(words.tobytes()) for words in split_into_arrays(states)]

    @property
    def state_codec(self) -> HllCodec:
        return HllCodec(self, self.precision, self.dense_word_count)


class ApproxDistinct(BuiltinAggregator[Any, HyperLogLog, int]):
    """The number of distinct values: exact while small, then within 1.04 / sqrt(2**precision).

    >>> ApproxDistinct()(["a", "b", "a", None])
    2

    The state is a `HyperLogLog`, which also gives error bounds.

    Args:
        field: The input field, expression or function; by default the item itself.
        precision: From 4 to 21. The state has at most `2**precision` bytes.
        name: Identifies a function given as `field` in stored states.

    Raises:
        MonoidalError: `precision` is out of range.
    """

    example = "approx_distinct(s, precision=12)"
    parameters = (FIELD_PARAMETER, Parameter("precision", int, 12))

    def __init__(
        self, field: Field = None, precision: int = 12, *, name: str | None = None
    ) -> None:
        precision = HyperLogLog(precision).precision
        self._accumulator = HllAccumulator(precision)
        super().__init__(
            bind_accumulator(self._accumulator, field), arguments=[field, precision], name=name
        )

    def finalize(self, *states: HyperLogLog) -> int:
        return states[0].estimate()

    def finalize_groups(self, *states: pl.Series) -> pl.Series:
        offsets, words = split_list_column(states[0])
        lengths = np.diff(offsets)
        registers = to_readonly_array(words).view(np.uint8)
        estimates = estimate_from_coupons(lengths)
        for row in np.flatnonzero(lengths == self._accumulator.dense_word_count):
            start, end = 4 * offsets[row : row + 2]
            estimates[row] = estimate_from_registers(registers[start:end])
        return pl.Series(estimates)

    def finalize_windows(self, *states: pl.Series, ranges: Ranges) -> pl.Series | None:
        return estimate_windows(states[0], ranges, self._accumulator.precision)
