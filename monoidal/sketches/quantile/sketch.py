"""The state of `Quantile`: a count of each float, rounded until the distinct values fit."""

import struct
from collections.abc import Collection, Iterable
from decimal import Decimal
from fractions import Fraction
from typing import Any, Self, overload

import numpy as np

from monoidal._internal.errors import MonoidalError
from monoidal._internal.jit import Array
from monoidal.monoids.accumulator import make_state_mismatch_error, validate_state
from monoidal.monoids.aggregators.float_conversion import to_float
from monoidal.sketches.base.sketch_base import Sketch
from monoidal.sketches.quantile import kernels
from monoidal.sketches.quantile.kernels import (
    INT64_MAX,
    MAX_BUCKETS,
    MAX_BUCKETS_AT_COARSEST,
    MAX_DROPPED_BITS,
    MIN_NORMAL_KEY,
)
from monoidal.values.columns.buffers import make_readonly
from monoidal.values.columns.sorting.float_kernels import NAN_KEY
from monoidal.values.equality import normalize_value, to_builtin

_pack_float = struct.Struct("<d").pack
_unpack_int64 = struct.Struct("<q").unpack
# Dropped bits, minimum key and maximum key. The sorted buckets follow, then their counts.
_HEADER = struct.Struct("<3q")


def parse_probabilities(q: object) -> Array:
    """Validate one `q` or several, and return them as an array."""
    probabilities = np.atleast_1d(np.array(q, object))
    are_valid = all(
        isinstance(number, int | float | Decimal | Fraction) and 0 <= number <= 1
        for number in map(normalize_value, probabilities)
    )
    if not (len(probabilities) and are_valid):
        raise MonoidalError(f"`q` must be a number from 0 to 1, or a list of them; got {q!r:.60}")
    return probabilities.astype(np.float64)


def _round_key(key: int, dropped_bits: int) -> int:
    """Round to odd: if a dropped bit is set, set the last remaining bit.

    Unlike rounding to nearest, two steps give the same result as one. Unlike truncation, the result
    is in the middle of its bucket, and round numbers have a bucket of their own.
    """
    if -MIN_NORMAL_KEY < key < MIN_NORMAL_KEY:
        dropped_bits = max(0, dropped_bits - 53 + key.bit_length())
    mask = (1 << dropped_bits) - 1
    return (key | (key & mask) + mask) & ~mask


def _to_arrays(*parts: Iterable[int]) -> list[Array]:
    return [make_readonly(np.fromiter(part, np.int64)) for part in parts]


class Distribution(Sketch):
    """Counts of rounded values, from which any quantile is computed.

    >>> delays = Distribution()
    >>> for delay in [4, 1, 3, 2]:
    ...     delays.add(delay)
    >>> delays.quantile(0.5), delays.quantile([0, 1]), delays.error
    (2.5, [1.0, 4.0], 0.0)

    It drops the fewest trailing bits that leave at most 2,048 distinct values, and never so many
    that a value changes by 1%. That number depends only on the values, not on their order.

    The constructor's arguments restore a stored state; omit them for an empty one.
    """

    __slots__ = ("counts", "dropped_bits", "max_key", "min_key")

    def __init__(
        self,
        dropped_bits: int = 0,
        min_key: int = INT64_MAX,
        max_key: int = -INT64_MAX,
        counts: Iterable[tuple[int, int]] = (),
    ) -> None:
        self.dropped_bits = dropped_bits
        self.min_key = min_key
        self.max_key = max_key
        self.counts = dict(counts)

    def add(self, value: object) -> None:
        if type(value) is not float:
            if type(value) is not int and to_builtin(value) is None:
                return
            value = (
                float(value) if type(value) is int and abs(value) < INT64_MAX else to_float(value)
            )
        key = _unpack_int64(_pack_float(value))[0] if value == value else NAN_KEY
        if key < 0:
            key = -(key & INT64_MAX)
        if not self.min_key <= key <= self.max_key:
            self.min_key = min(self.min_key, key)
            self.max_key = max(self.max_key, key)
        if self.dropped_bits:
            key = _round_key(key, self.dropped_bits)
        counts = self.counts
        counts[key] = counts.get(key, 0) + 1
        if len(counts) > MAX_BUCKETS:
            self._coarsen_if_large()

    def merge(self, other: Distribution) -> Self:
        if type(other) is not Distribution:
            raise make_state_mismatch_error(self, other)
        self.min_key = min(self.min_key, other.min_key)
        self.max_key = max(self.max_key, other.max_key)
        if other.dropped_bits > self.dropped_bits:
            finer_counts = self.counts
            finer_dropped_bits = self.dropped_bits
            self.counts = {}
            self.dropped_bits = other.dropped_bits
            self._add_counts(finer_counts, finer_dropped_bits)
        self._add_counts(other.counts, other.dropped_bits)
        self._coarsen_if_large()
        return self

    def _add_counts(self, other_counts: dict[int, int], dropped_bits: int) -> None:
        counts = self.counts
        is_same_precision = dropped_bits == self.dropped_bits
        if is_same_precision and not counts:  # Engines merge each key's states into a zero.
            counts |= other_counts
            return
        for key, count in other_counts.items():
            bucket = key if is_same_precision else _round_key(key, self.dropped_bits)
            counts[bucket] = counts.get(bucket, 0) + count

    def _coarsen_if_large(self) -> None:
        if len(self.counts) > MAX_BUCKETS and self.dropped_bits < MAX_DROPPED_BITS:
            dropped_bits = np.array([self.dropped_bits + 1])
            _, keys, counts = kernels.build_buckets(*self._to_run_arrays(), dropped_bits)
            self.dropped_bits = dropped_bits.item()
            self.counts = dict(zip(keys.tolist(), counts.tolist(), strict=True))

    def _to_run_arrays(self) -> list[Array]:
        """Return the offsets, buckets and counts of a column with only this state."""
        return _to_arrays([0, len(self.counts)], self.counts, self.counts.values())

    @property
    def count(self) -> int:
        """The number of values added."""
        return sum(self.counts.values())

    @property
    def error(self) -> float:
        """The maximum relative error of an order statistic."""
        return 2.0 ** (self.dropped_bits - 52) if self.dropped_bits else 0.0

    @overload
    def quantile(self, q: float) -> float | None: ...
    @overload
    def quantile(self, q: Collection[float]) -> list[float] | None: ...
    def quantile(self, q: float | Collection[float]) -> float | list[float] | None:
        """Return a float for one `q`, a list for several, or None if there are no values."""
        results = self.compute_quantiles(parse_probabilities(q))
        return results if results is None or np.asarray(q).ndim else results[0]

    def compute_quantiles(self, probabilities: Array) -> list[float] | None:
        if not self.counts:
            return None
        arrays = *_to_arrays([self.min_key], [self.max_key]), *self._to_run_arrays()
        return kernels.compute_quantiles(*arrays, probabilities)[0].tolist()  # type: ignore[no-any-return]

    def __bytes__(self) -> bytes:
        keys = sorted(self.counts)
        body = struct.pack(f"<{2 * len(keys)}q", *keys, *map(self.counts.__getitem__, keys))
        return _HEADER.pack(self.dropped_bits, self.min_key, self.max_key) + body

    @classmethod
    def from_bytes(cls, data: bytes) -> Distribution:
        """Load the result of `bytes(distribution)`. Raise `MonoidalError` if it is invalid."""
        size, remainder = divmod(len(data) - _HEADER.size, 16)
        validate_state(
            type(data) is bytes and size >= 0 and not remainder, "a complete distribution"
        )
        dropped_bits, min_key, max_key = _HEADER.unpack_from(data)
        is_in_range = 0 <= dropped_bits <= MAX_DROPPED_BITS
        validate_state(is_in_range, f"at most {MAX_DROPPED_BITS} bits dropped")
        capacity = MAX_BUCKETS_AT_COARSEST if dropped_bits == MAX_DROPPED_BITS else MAX_BUCKETS
        validate_state(size <= capacity, f"at most {capacity:,} buckets")
        words = np.frombuffer(data, "<i8")
        keys, counts = words[3:].reshape(2, size)
        parts = *words[:3, None], make_readonly(np.array([0, size])), keys, counts
        is_valid = kernels.are_valid_states(*parts, INT64_MAX)
        validate_state(is_valid, "buckets in order, with counts and extremes")
        return cls(dropped_bits, min_key, max_key, zip(keys.tolist(), counts.tolist(), strict=True))

    def __reduce__(self) -> tuple[Any, ...]:
        return Distribution, (self.dropped_bits, self.min_key, self.max_key, self.counts)

    def __repr__(self) -> str:
        return f"Distribution(count={self.count}, error={self.error:.2g})"
