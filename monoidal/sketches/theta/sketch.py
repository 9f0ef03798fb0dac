"""Theta sketches: distinct counts of sets, and of their unions, intersections and differences."""

import math
from typing import Any, Self

import numpy as np

from monoidal._internal.jit import Array
from monoidal._internal.validation import validate_integer
from monoidal.monoids.accumulator import make_state_mismatch_error
from monoidal.sketches.base.sketch_base import NON_NULL_TYPES, Sketch, get_z_score
from monoidal.sketches.theta import serialization
from monoidal.sketches.theta.serialization import MAX_THETA
from monoidal.values.columns.buffers import make_readonly
from monoidal.values.equality import to_builtin
from monoidal.values.hashing import hash_value

MIN_PRECISION = 4
MAX_PRECISION = 26
_NO_HASHES = make_readonly(np.empty(0, np.int64))


class ThetaSketch(Sketch):
    """A distinct count that supports union (`|`), intersection (`&`) and difference (`-`).

    >>> monday, tuesday = ThetaSketch(), ThetaSketch()
    >>> for sketch, plane in [(monday, "N14228"), (monday, "N24211"), (tuesday, "N14228")]:
    ...     sketch.add(plane)
    >>> [both.estimate() for both in (monday | tuesday, monday & tuesday, tuesday - monday)]
    [2, 1, 0]

    It stores every hash below a threshold, theta, and so a uniform sample of the values. Theta is
    the highest threshold that leaves at most `2**precision` hashes, which depends only on the
    values. The constructor takes the `precision` of `Theta`, and raises the same error.
    """

    __slots__ = ("_hashes", "_theta", "_unsorted", "precision")

    def __init__(self, precision: int = 12) -> None:
        self.precision = validate_integer("precision", precision, MIN_PRECISION, MAX_PRECISION)
        self._theta = MAX_THETA
        self._hashes = _NO_HASHES
        self._unsorted: list[int] = []

    @classmethod
    def from_hashes(cls, precision: int, theta: int, hashes: Array) -> ThetaSketch:
        """Create a sketch from sorted, distinct hashes below `theta`, which it never modifies."""
        sketch = cls(precision)
        sketch._theta = theta
        sketch._hashes = hashes
        return sketch

    def add(self, value: object) -> None:
        if type(value) not in NON_NULL_TYPES and to_builtin(value) is None:
            return
        hash_word = hash_value(value)[0] >> 1
        if 0 < hash_word < self._theta:
            self._unsorted.append(hash_word)
            if len(self._unsorted) > 16 + len(self._hashes):
                self._merge_hashes(MAX_THETA, _NO_HASHES)

    def merge(self, other: ThetaSketch) -> Self:
        self._merge_hashes(*self._validate_compatible(other).get_sample())
        return self

    def _validate_compatible(self, other: ThetaSketch) -> ThetaSketch:
        if type(other) is not ThetaSketch or other.precision != self.precision:
            raise make_state_mismatch_error(self, other)
        return other

    def _merge_hashes(self, theta: int, other_hashes: Array) -> None:
        hashes = np.concatenate([self._hashes, other_hashes, np.array(self._unsorted, np.int64)])
        hashes.sort()
        theta = min(theta, self._theta)
        capacity = 1 << self.precision
        keep = hashes < theta
        keep[1:] &= hashes[1:] != hashes[:-1]
        hashes = hashes[keep]
        if len(hashes) > capacity:
            theta = int(hashes[capacity])
            hashes = hashes[:capacity].copy()
        self._theta = theta
        self._hashes = hashes
        self._unsorted = []

    def get_sample(self) -> tuple[int, Array]:
        """Return theta, out of 2**63 - 1, and the sorted hashes below it."""
        if self._unsorted:
            self._merge_hashes(MAX_THETA, _NO_HASHES)
        return self._theta, make_readonly(self._hashes)

    def __or__(self, other: ThetaSketch) -> ThetaSketch:
        return self.from_hashes(self.precision, *self.get_sample()).merge(other)

    def __and__(self, other: ThetaSketch) -> ThetaSketch:
        return self._filter_hashes(other, shared=True)

    def __sub__(self, other: ThetaSketch) -> ThetaSketch:
        return self._filter_hashes(other, shared=False)

    def _filter_hashes(self, other: ThetaSketch, shared: bool) -> ThetaSketch:
        theta, hashes = self.get_sample()
        other_theta, other_hashes = self._validate_compatible(other).get_sample()
        is_empty = theta == MAX_THETA and not len(hashes)
        is_other_empty = other_theta == MAX_THETA and not len(other_hashes)
        if is_empty or (shared and is_other_empty):  # The result is then exactly empty.
            return ThetaSketch(self.precision)
        theta = min(theta, other_theta)
        keep = (hashes < theta) & (np.isin(hashes, other_hashes, assume_unique=True) == shared)
        return self.from_hashes(self.precision, theta, hashes[keep])

    def estimate(self) -> int:
        """Return the estimated number of distinct values."""
        theta, hashes = self.get_sample()
        return (len(hashes) * MAX_THETA + theta // 2) // theta

    @property
    def error(self) -> float:
        """The standard error of the estimate, as a fraction of it.

        An intersection or a difference keeps fewer hashes, so its error is greater.
        """
        theta, hashes = self.get_sample()
        if theta == MAX_THETA:
            return 0.0
        if len(hashes) <= 1:
            return math.inf
        return math.sqrt((1 - theta / MAX_THETA) / (len(hashes) - 1))

    def bounds(self, confidence: float = 0.95) -> tuple[int, int]:
        """Return a lower and an upper bound on the true count that hold with `confidence`."""
        theta, hashes = self.get_sample()
        count = len(hashes)
        sampling_rate = theta / MAX_THETA
        spread = get_z_score(confidence) * math.sqrt(1 - sampling_rate) / 2
        if theta == MAX_THETA:
            return count, count
        # The sample's size is binomial. This is its score interval, corrected for continuity.
        low = (math.sqrt(spread**2 + max(count - 0.5, 0)) - spread) ** 2 / sampling_rate
        high = (math.sqrt(spread**2 + count + 0.5) + spread) ** 2 / sampling_rate
        return max(math.floor(low), count), math.ceil(high)

    def to_datasketches(self) -> bytes:
        """Return a compact, ordered Theta sketch for Apache DataSketches."""
        return serialization.serialize(*self.get_sample())

    __bytes__ = to_datasketches

    @classmethod
    def from_datasketches(cls, image: bytes, precision: int = 12) -> ThetaSketch:
        """Load a compact sketch, ordered or not, compressed or not.

        An image has no precision. All its hashes are kept until a union reduces them to
        `precision`. Raise `MonoidalError` if `image` is invalid.
        """
        return cls.from_hashes(precision, *serialization.deserialize(bytes(memoryview(image))))

    def __reduce__(self) -> tuple[Any, ...]:
        return ThetaSketch.from_datasketches, (bytes(self), self.precision)

    def __repr__(self) -> str:
        return f"ThetaSketch(precision={self.precision}, estimate={self.estimate()})"
