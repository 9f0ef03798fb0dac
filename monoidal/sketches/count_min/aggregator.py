"""The `CountMin` aggregator and its accumulator."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.monoids.accumulator import validate_state
from monoidal.monoids.builtin_aggregator import FIELD_PARAMETER, Parameter
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.inputs.selectors import Field
from monoidal.sketches.base import fixed_size_kernels
from monoidal.sketches.base.fixed_size import FixedSizeSketchAccumulator
from monoidal.sketches.base.group_runs import split_into_arrays
from monoidal.sketches.base.sketch_base import SketchAggregator
from monoidal.sketches.count_min import kernels
from monoidal.sketches.count_min.signed_words import build_states, cancel_words, split_states
from monoidal.sketches.count_min.sketch import CountMinSketch
from monoidal.values.columns.buffers import to_readonly_array
from monoidal.values.columns.grouping import Groups

#: With more counters than this for each value, a state is built without allocating its table.
_SPARSE_COUNTERS_PER_VALUE = 512


@dataclass(frozen=True)
class CountMinAccumulator(FixedSizeSketchAccumulator[CountMinSketch]):
    """`signed_words` describes the vectorized states."""

    error: float
    confidence: float
    has_inverse = True
    merge_operation = fixed_size_kernels.SUM

    @cached_property
    def shape(self) -> tuple[int, int]:
        sketch = self.zero()
        return sketch.depth, sketch.width

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def zero(self) -> CountMinSketch:
        return CountMinSketch(self.error, self.confidence)

    def invert(self, state: CountMinSketch) -> CountMinSketch:
        return state.invert()

    def compare_to_zero(self, state: CountMinSketch) -> int:
        return state.compare_to_zero()

    def serialize(self, state: CountMinSketch) -> bytes:
        return bytes(self.copy_state(state))

    def deserialize(self, data: Any) -> CountMinSketch:
        validate_state(type(data) is bytes, "a Count-Min sketch")
        return self.copy_state(CountMinSketch.from_signed_bytes(data))

    def insert_hashes(self, words: Array, starts: Array, group_ids: Array, hashes: Array) -> None:
        kernels.increment_counters(words, starts, group_ids, hashes[0], *self.shape)

    def update_groups(self, inputs: Sequence[Items], groups: Groups) -> pl.Series:
        return build_states(super().update_groups(inputs, groups))

    def merge_groups(self, states: pl.Series, groups: Groups) -> pl.Series:
        added, subtracted = split_states(states)
        added = super().merge_groups(added, groups)
        if subtracted is None:
            return build_states(added)
        subtracted = super().merge_groups(subtracted, groups)
        return build_states(*cancel_words((added, subtracted), self.size, self.to_tables))

    def invert_groups(self, states: pl.Series) -> pl.Series:
        added, subtracted = split_states(states)
        return build_states(added.list.head(0) if subtracted is None else subtracted, added)

    def compare_groups_to_zero(self, states: pl.Series) -> Array | None:
        added, subtracted = split_states(states)
        if subtracted is not None:
            return None  # Only the counters show whether colliding values cover these.
        return (to_readonly_array(added.list.len()) > 0).astype(np.int8)

    def to_states(self, states: pl.Series) -> list[CountMinSketch]:
        added, subtracted = split_states(states)
        sketches = list(map(self._build_sketch, split_into_arrays(added)))
        if subtracted is None:
            return sketches
        rows = (subtracted.list.len() > 0).arg_true()
        for row, words in zip(rows, split_into_arrays(subtracted.gather(rows)), strict=True):
            sketches[row].merge(self._build_sketch(words).invert())
        return sketches

    def _build_sketch(self, words: Array) -> CountMinSketch:
        state = self.zero()
        if _SPARSE_COUNTERS_PER_VALUE * len(words) > self.size:
            return state.add_table(self.to_table(words))
        for hash_word in words.tolist():
            state.add_hash(hash_word)
        return state


class CountMin(SketchAggregator[CountMinSketch]):
    """A sketch of each value's frequency, which it never underestimates.

    >>> letters = CountMin()("abacada")
    >>> letters.estimate("a"), letters.estimate("z")
    (4, 0)

    The result is a `CountMinSketch`.

    Args:
        field: The input field, expression or function; by default the item itself.
        error: With n values, an estimate exceeds the count by at most `error * n`.
        confidence: The probability that this bound holds.
        name: Identifies a function given as `field` in stored states.

    Raises:
        MonoidalError: A parameter is not between 0 and 1, or the sketch would exceed 1 GiB.
    """

    example = "count_min(s, error=0.01, confidence=0.99)"
    parameters = (
        FIELD_PARAMETER,
        Parameter("error", float, 0.001),
        Parameter("confidence", float, 0.99),
    )

    def __init__(
        self,
        field: Field = None,
        error: float = 0.001,
        confidence: float = 0.99,
        *,
        name: str | None = None,
    ) -> None:
        sketch = CountMinSketch(error, confidence)
        accumulator = CountMinAccumulator(sketch.error, sketch.confidence)
        super().__init__(accumulator, field, sketch.error, sketch.confidence, name=name)
