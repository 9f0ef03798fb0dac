"""The state of `HeavyHitters`: mergeable Misra-Gries counters."""

from collections.abc import Iterable
from typing import Any, Self

from monoidal._internal.validation import validate_integer
from monoidal.monoids.accumulator import make_state_mismatch_error
from monoidal.sketches.base.sketch_base import NON_NULL_TYPES, Sketch
from monoidal.values.equality import get_sort_key, normalize_value, to_builtin
from monoidal.values.key_dict import NormalizedKeyDict

MAX_CAPACITY = 1 << 24


class Hitters(Sketch):
    """Bounds on the counts of up to `capacity` frequent values.

    >>> hitters = Hitters(capacity=2)
    >>> for letter in "abacada":
    ...     hitters.add(letter)
    >>> hitters.total, hitters.bounds("a"), hitters.bounds("b")
    (7, (4, 4), (0, 1))

    A value that is not stored has occurred at most `error` times. A stored value has two counters:
    its occurrences while stored (the lower bound), and the excess of its upper bound over `error`.
    Each increment of `error` accounts for `capacity + 1` of the `total`, which bounds it.

    `capacity` is that of `HeavyHitters`. The other arguments restore a stored state.
    """

    __slots__ = ("capacity", "counters", "error", "total")

    def __init__(
        self,
        capacity: int,
        total: int = 0,
        error: int = 0,
        counters: Iterable[tuple[object, tuple[int, int]]] = (),
    ) -> None:
        self.capacity = validate_integer("capacity", capacity, 1, MAX_CAPACITY)
        self.total = total
        self.error = error
        self.counters = NormalizedKeyDict(counters)

    def add(self, value: object) -> None:
        if type(value) in NON_NULL_TYPES or to_builtin(value) is not None:
            self._increment(value, 1, 1)
            self.total += 1
            self._prune()

    def merge(self, other: Hitters) -> Self:
        if type(other) is not Hitters or other.capacity != self.capacity:
            raise make_state_mismatch_error(self, other)
        for value, counters in other.counters.items():
            self._increment(value, *counters)
        self.total += other.total
        self.error += other.error
        self._prune()
        return self

    def _increment(self, value: object, lower_bound: int, excess: int) -> None:
        key = self.counters.register_key(value)
        old_lower_bound, old_excess = self.counters.entries.get(key, (0, 0))
        self.counters.entries[key] = old_lower_bound + lower_bound, old_excess + excess

    def _prune(self) -> None:
        if len(self.counters.entries) > self.capacity:
            excesses = sorted(excess for _, excess in self.counters.entries.values())
            threshold = excesses[-self.capacity - 1]
            self.error += threshold
            self.counters = NormalizedKeyDict(
                (value, (lower_bound, excess - threshold))
                for value, (lower_bound, excess) in self.counters.items()
                if excess > threshold
            )

    def bounds(self, value: object) -> tuple[int, int]:
        """Return a guaranteed lower and upper bound on the count of `value`."""
        lower_bound, excess = self.counters.entries.get(normalize_value(value), (0, 0))
        return lower_bound, self.error + excess

    def most_common(self) -> list[dict[str, Any]]:
        """Return the stored values with their bounds, by descending upper bound, then value."""
        entries = [
            {"value": value, "lower": lower_bound, "upper": self.error + excess}
            for value, (lower_bound, excess) in self.counters.items()
        ]
        return sorted(
            entries,
            key=lambda entry: (-entry["upper"], -entry["lower"], get_sort_key(entry["value"])),
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Hitters) and all(
            getattr(self, name) == getattr(other, name) for name in self.__slots__
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Hitters, (self.capacity, self.total, self.error, list(self.counters.items()))

    def __repr__(self) -> str:
        return f"Hitters(capacity={self.capacity}, total={self.total}, error={self.error})"
