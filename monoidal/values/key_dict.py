"""A dictionary whose keys follow the library's equality."""

from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from fractions import Fraction
from typing import Any

from monoidal._internal.errors import UnsuitableValueError
from monoidal.values.equality import (
    BUILTIN_TYPES,
    NORMALIZED_TYPES,
    choose_representative,
)
from monoidal.values.keys import freeze_key


class NormalizedKeyDict[V]:
    """Maps normalized keys to values, and reports the representative of each set of equal keys.

    >>> counts = NormalizedKeyDict()
    >>> for key in (1.0, 1):
    ...     entry_key = counts.register_key(key)
    ...     counts.entries[entry_key] = counts.entries.get(entry_key, 0) + 1
    >>> list(counts.items())
    [(1, 2)]
    """

    __slots__ = ("_representatives", "entries")

    def __init__(self, items: Iterable[tuple[object, V]] = ()) -> None:
        self.entries: dict[Any, V] = {}
        # A dict retains the first of equal keys, so keys that a later one may replace are tracked
        # here. Fractional floats are not: they are common, and any equal key replaces them.
        self._representatives: dict[Any, Any] = {}
        for key, value in items:
            self.entries[self.register_key(key)] = value

    def register_key(self, key: Any) -> Any:
        """Record the representation of `key`. Return the key of `entries` that the caller sets."""
        representatives = self._representatives
        if isinstance(key, tuple):
            key = tuple(key)
        if type(key) in NORMALIZED_TYPES or (
            type(key) is tuple and NORMALIZED_TYPES.issuperset(map(type, key))
        ):
            if representatives and key in representatives:
                representatives[key] = key
            return key
        if type(key) is float and (key % 1 > 0 or type(representatives.get(key)) is float):
            return key
        key = freeze_key(key)
        try:
            is_present = key in self.entries
        except TypeError:
            raise UnsuitableValueError(f"{key!r} cannot be a key: it is not hashable") from None
        if key in representatives:
            representatives[key] = choose_representative(representatives[key], key)
        elif not is_present or (isinstance(key, Decimal | Fraction) and key != int(key)):
            representatives[key] = key
        return key

    def get_or_create(self, key: object, create_value: Callable[[], V]) -> V:
        # In this case an existing key is already the representative.
        if not self._representatives and type(key) in BUILTIN_TYPES:
            try:
                return self.entries[key]
            except KeyError, TypeError:
                pass
        key = self.register_key(key)
        if key not in self.entries:
            self.entries[key] = create_value()
        return self.entries[key]

    def keys(self) -> list[Any]:
        if not self._representatives:
            return list(self.entries)
        return list(map(self._representatives.get, self.entries, self.entries, strict=True))

    def items(self) -> Iterator[tuple[Any, V]]:
        return zip(self.keys(), self.entries.values(), strict=True)

    def copy(self) -> NormalizedKeyDict[V]:
        duplicate: NormalizedKeyDict[V] = NormalizedKeyDict()
        duplicate.entries = self.entries.copy()
        duplicate._representatives = self._representatives.copy()
        return duplicate

    def __len__(self) -> int:
        return len(self.entries)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NormalizedKeyDict) and self.entries == other.entries

    def __repr__(self) -> str:
        return f"NormalizedKeyDict({dict(self.items())!r})"

    def __reduce__(self) -> tuple[object, ...]:
        # The constructor registers the tracked keys again, which restores the single NaN object.
        untracked_entries = self.entries.copy()
        tracked_items = [
            (representative, untracked_entries.pop(key))
            for key, representative in self._representatives.items()
        ]
        return NormalizedKeyDict, (tracked_items,), untracked_entries

    def __setstate__(self, untracked_entries: dict[Any, V]) -> None:
        untracked_entries |= self.entries
        self.entries = untracked_entries
