"""Count-Min sketches: an upper estimate of any value's frequency, in a fixed-size table."""

import functools
import math
import struct
from array import array
from collections import Counter
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from monoidal._internal.errors import MonoidalError
from monoidal._internal.jit import Array
from monoidal.monoids.accumulator import make_state_mismatch_error, validate_state
from monoidal.sketches.base.buffered_sketch import (
    HASH_BYTES,
    BufferedSketch,
    build_kernel_arguments,
    is_small_buffer,
    iter_hashes,
)
from monoidal.sketches.base.sketch_base import (
    MAX_SKETCH_BYTES,
    NON_NULL_TYPES,
    UINT64_MASK,
    query_values,
    validate_probability,
)
from monoidal.sketches.count_min import kernels
from monoidal.values.equality import to_builtin
from monoidal.values.hashing import hash_value

_HEADER = struct.Struct("<2d")
_ENTRY = np.dtype([("index", "<u4"), ("count", "<i8")])
#: A counter in a dict takes as much memory as this many in a table.
_DICT_COST = 16


@functools.lru_cache(16)
def _compute_dimensions(error: float, confidence: float) -> tuple[int, int]:
    depth = math.ceil(-math.log1p(-confidence))
    if 8 * depth * math.e / error > MAX_SKETCH_BYTES:
        raise MonoidalError(
            f"a Count-Min sketch of error {error} and confidence {confidence} takes"
            f" {8 * depth * math.e / error:.3g} bytes; the limit is {MAX_SKETCH_BYTES:,}"
        )
    return depth, math.ceil(math.e / error)


class CountMinSketch(BufferedSketch):
    """Frequency estimates that exceed the count by at most `error * total`, with `confidence`.

    >>> flights = CountMinSketch(error=0.001, confidence=0.99)
    >>> for airport in ["JFK", "LGA", "JFK"]:
    ...     flights.add(airport)
    >>> flights.estimate("JFK"), flights.estimates(["LGA", "EWR"]).tolist(), flights.total
    (2, [1, 0], 3)

    It has `depth` rows of `width` counters. A value increments one counter in each row, and their
    minimum is its estimate. While few counters are nonzero, only those are stored.

    The constructor takes the `error` and `confidence` of `CountMin`, and raises the same errors.
    """

    __slots__ = ("_counters", "_pending_hashes", "_total", "confidence", "depth", "error", "width")

    def __init__(self, error: float = 0.001, confidence: float = 0.99) -> None:
        self.error = validate_probability("error", error)
        self.confidence = validate_probability("confidence", confidence)
        self.depth, self.width = _compute_dimensions(self.error, self.confidence)
        self._total = 0
        self._pending_hashes = bytearray()
        self._counters: array[int] | Counter[int] = Counter()

    def _iter_indices(self, hash_word: int) -> Iterator[int]:
        width = self.width
        for start in range(0, self.depth * width, width):
            hash_word = hash_word * kernels.MULTIPLIER & UINT64_MASK
            yield start + (hash_word * width >> 64)

    @property
    def total(self) -> int:
        """The number of values added."""
        self._flush()
        return self._total

    def _insert_hashes(self, hash_buffer: bytes) -> None:
        value_count = len(hash_buffer) // HASH_BYTES
        stays_sparse = type(self._counters) is Counter and _DICT_COST * value_count < self.width
        if is_small_buffer(hash_buffer) or stays_sparse:
            for hash_word, _ in iter_hashes(hash_buffer):
                self.add_hash(hash_word)
        else:
            starts, group_ids, hashes = build_kernel_arguments(hash_buffer, self.depth * self.width)
            kernels.increment_counters(
                self._densify(), starts, group_ids, hashes[0], self.depth, self.width
            )
            self._total += value_count

    def add_hash(self, hash_word: int) -> None:
        for index in self._iter_indices(hash_word):
            self._add_to_counter(index, 1)
        self._total += 1
        self._densify_if_large()

    def _add_to_counter(self, index: int, count: int) -> None:
        counters = self._counters
        counters[index] += count
        if not counters[index] and type(counters) is Counter:
            del counters[index]

    def add_table(self, table: Array) -> Self:
        """Add the counters of another table, given as a flat array in row order."""
        counters = self._densify()
        counters += table
        self._total += int(table[: self.width].view(np.int64).sum())
        return self

    def merge(self, other: CountMinSketch) -> Self:
        if (
            type(other) is not CountMinSketch
            or other.error != self.error
            or other.confidence != self.confidence
        ):
            raise make_state_mismatch_error(self, other)
        validate_state(abs(self.total + other.total) < 1 << 63, "a total below 2**63")
        if not isinstance(other._counters, Counter):
            return self.add_table(other._get_table())
        for index, count in other._counters.items():
            self._add_to_counter(index, count)
        self._total += other._total
        self._densify_if_large()
        return self

    def invert(self) -> CountMinSketch:
        """Return a sketch with the negated counters. Merging it subtracts this sketch's values."""
        inverse = CountMinSketch(self.error, self.confidence)
        self._flush()
        if not isinstance(self._counters, Counter):
            return inverse.add_table(-self._get_table())
        inverse._counters = Counter({index: -count for index, count in self._counters.items()})
        inverse._total = -self._total
        return inverse

    def compare_to_zero(self) -> int:
        """Return -1 if a counter is negative, 0 if all are zero, and otherwise 1."""
        self._flush()
        if isinstance(self._counters, Counter):
            minimum = min(self._counters.values(), default=0)
        else:
            minimum = int(self._get_table().view(np.int64).min())
        return -1 if minimum < 0 else min(self._total, 1)

    def __add__(self, other: CountMinSketch) -> CountMinSketch:
        return CountMinSketch(self.error, self.confidence).merge(self).merge(other)

    def _densify_if_large(self) -> None:
        is_sparse = type(self._counters) is Counter
        if is_sparse and _DICT_COST * len(self._counters) > self.depth * self.width:
            self._densify()

    def _get_table(self) -> Array:
        """Return the counters as unsigned words, in which negative ones wrap."""
        return np.frombuffer(self._get_dense_counters(), np.uint64)

    def _get_dense_counters(self) -> array[int]:
        if not isinstance(self._counters, Counter):
            return self._counters
        counters = array("q", [0]) * (self.depth * self.width)
        for index, count in self._counters.items():
            counters[index] = count
        return counters

    def _densify(self) -> Array:
        self._counters = self._get_dense_counters()
        return self._get_table()

    def estimate(self, value: object) -> int:
        """Return the estimated count of `value`, which is never below the true count."""
        if type(value) not in NON_NULL_TYPES and to_builtin(value) is None:
            return 0
        self._flush()
        return min(map(self._counters.__getitem__, self._iter_indices(hash_value(value)[0])))

    def estimates(self, values: object) -> Array:
        """Return `estimate` for each value of a column, an array or an iterable, as an array."""
        self._flush()
        table = self._get_table().reshape(self.depth, self.width)
        return query_values(
            values, lambda hashes: kernels.find_min_counters(table, hashes[0]), np.int64
        )

    def bounds(self, value: object) -> tuple[int, int]:
        """Return a lower bound that holds with `confidence`, and a guaranteed upper bound."""
        estimate = self.estimate(value)
        return max(estimate - math.floor(self.error * self.total), 0), estimate

    def __bytes__(self) -> bytes:
        """Return error and confidence (float64), then all counters (int64), little-endian.

        If it is shorter, only the nonzero counters follow, each after its index (uint32).
        """
        self._flush()
        if isinstance(self._counters, Counter):
            entries = np.array(sorted(self._counters.items()), _ENTRY)
        else:
            table = self._get_table().view(np.int64)
            indices = np.flatnonzero(table)
            entries = np.rec.fromarrays([indices, table[indices]], _ENTRY)
        is_shorter = entries.nbytes < 8 * self.depth * self.width
        body = entries if is_shorter else self._get_table().astype("<u8")
        return _HEADER.pack(self.error, self.confidence) + body.tobytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> CountMinSketch:
        """Load the result of `bytes(sketch)`. Raise `MonoidalError` if it is invalid."""
        sketch = cls.from_signed_bytes(data)
        validate_state(sketch.compare_to_zero() >= 0, "counters from 0 to a total below 2**63")
        return sketch

    @classmethod
    def from_signed_bytes(cls, data: bytes) -> CountMinSketch:
        """Like `from_bytes`, but also accept the negative counters of an inverse."""
        validate_state(len(data) >= _HEADER.size, "a Count-Min sketch")
        sketch = cls(*_HEADER.unpack_from(data))
        body = memoryview(data)[_HEADER.size :]
        size = sketch.depth * sketch.width
        if len(body) == 8 * size:
            indices = np.arange(size)
            counts = np.frombuffer(body, "<i8")
        else:
            is_valid_size = len(body) < 8 * size and not len(body) % _ENTRY.itemsize
            validate_state(is_valid_size, "complete counters")
            entries = np.frombuffer(body, _ENTRY)
            indices = entries["index"].astype(np.int64)
            counts = entries["count"]
            is_ascending = np.diff(indices, prepend=-1, append=size).min() > 0
            validate_state(is_ascending and counts.all(), "counters above zero, in order")
        magnitude = np.abs(counts, dtype=float).sum()
        validate_state(magnitude < sketch.depth * 2.0**63, "a total below 2**63")
        totals = np.zeros(sketch.depth, np.int64)
        np.add.at(totals, indices // sketch.width, counts)
        validate_state(totals.min() == totals.max(), "one total in every row")
        if _DICT_COST * len(indices) > size:
            sketch._densify().view(np.int64)[indices] = counts
        else:
            sketch._counters = Counter(dict(zip(indices.tolist(), counts.tolist(), strict=True)))
        sketch._total = int(totals[0])
        return sketch

    def __reduce__(self) -> tuple[Any, ...]:
        return CountMinSketch.from_signed_bytes, (bytes(self),)

    def __repr__(self) -> str:
        parameters = f"error={self.error}, confidence={self.confidence}"
        return f"CountMinSketch({parameters}, total={self.total})"
