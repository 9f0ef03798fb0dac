"""The `Bloom` aggregator and its accumulator."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from monoidal._internal.jit import Array
from monoidal.monoids.accumulator import validate_state
from monoidal.monoids.builtin_aggregator import FIELD_PARAMETER, Parameter
from monoidal.monoids.inputs.selectors import Field
from monoidal.sketches.base import fixed_size_kernels
from monoidal.sketches.base.fixed_size import FixedSizeSketchAccumulator
from monoidal.sketches.base.group_runs import split_into_arrays
from monoidal.sketches.base.sketch_base import SketchAggregator
from monoidal.sketches.bloom import kernels
from monoidal.sketches.bloom.sketch import BloomFilter, compute_dimensions


@dataclass(frozen=True)
class BloomAccumulator(FixedSizeSketchAccumulator[BloomFilter]):
    capacity: int
    error: float
    words_per_hash = 2
    merge_operation = fixed_size_kernels.BITWISE_OR

    @property
    def size(self) -> int:
        return compute_dimensions(self.capacity, self.error)[0] // 8

    def zero(self) -> BloomFilter:
        return BloomFilter(self.capacity, self.error)

    def serialize(self, state: BloomFilter) -> bytes:
        return self.copy_state(state).bits.tobytes()

    def deserialize(self, data: Any) -> BloomFilter:
        validate_state(type(data) is bytes, "a Bloom filter")
        return BloomFilter.from_bits(self.capacity, self.error, data)

    def insert_hashes(self, words: Array, starts: Array, group_ids: Array, hashes: Array) -> None:
        probe_count = compute_dimensions(self.capacity, self.error)[1]
        kernels.set_bits(words, starts, self.size, group_ids, hashes, probe_count)

    def to_states(self, states: pl.Series) -> list[BloomFilter]:
        size = self.size
        return [
            BloomFilter.from_bits(self.capacity, self.error, words.view("u1"))
            if len(words) == size
            else BloomFilter.from_hashes(self.capacity, self.error, words)
            for words in split_into_arrays(states)
        ]


class Bloom(SketchAggregator[BloomFilter]):
    """A filter that contains every value, and false positives at the rate `error`.

    >>> planes = Bloom(capacity=1000)(["N14228", "N24211"])
    >>> "N14228" in planes, "N619AA" in planes
    (True, False)

    The result is a `BloomFilter`, whose `error_rate` is the actual rate.

    Args:
        field: The input field, expression or function; by default the item itself.
        capacity: The number of distinct values up to which `error` holds.
        error: The false-positive rate, between 1e-15 and 1.
        name: Identifies a function given as `field` in stored states.

    Raises:
        MonoidalError: A parameter is out of range, or the filter would exceed 1 GiB.
    """

    example = "bloom(s, capacity=1000, error=0.01)"
    parameters = (
        FIELD_PARAMETER,
        Parameter("capacity", int, is_required=True),
        Parameter("error", float, 0.01),
    )

    def __init__(
        self, field: Field = None, *, capacity: int, error: float = 0.01, name: str | None = None
    ) -> None:
        compute_dimensions(capacity, error)
        capacity = int(capacity)
        error = float(error)
        super().__init__(BloomAccumulator(capacity, error), field, capacity, error, name=name)
