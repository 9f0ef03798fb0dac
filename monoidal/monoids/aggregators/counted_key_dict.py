"""The scalar state of counts by value, and of other states by key that can be subtracted."""

from collections.abc import Callable, Iterable
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple, Self

from monoidal.monoids.accumulator import UNCOUNTED_SIGN
from monoidal.values.equality import (
    NORMALIZED_TYPES,
    OrderKey,
    get_representation_key,
)
from monoidal.values.key_dict import NormalizedKeyDict
from monoidal.values.keys import freeze_key


class Variant(NamedTuple):
    """One representation of a key, such as 1 or 1.0. The minimum is the representative."""

    rank: OrderKey
    #: Marks rows from format version 1, whose number or other representations are unknown.
    is_uncounted: bool
    key: Any

    @classmethod
    def from_key(cls, key: object, is_uncounted: bool = False) -> Variant:
        return cls(get_representation_key(key), is_uncounted, key)


class CountedKeyDict[V](NormalizedKeyDict[V]):
    """Each entry includes a row count, which `get_count` extracts.

    If the rows of a key have several representations, they are also counted by representation, so
    that 1.0 represents the key again after the last 1 is subtracted.
    """

    __slots__ = ("negative_signs", "variant_counts")

    def __init__(self, items: Iterable[tuple[object, V]] = ()) -> None:
        super().__init__(items)
        #: Only for keys that have several variants, or an uncounted one.
        self.variant_counts: dict[Any, dict[Variant, int]] = {}
        #: The sign of each entry that is below zero.
        self.negative_signs: dict[Any, int] = {}

    def register_rows(self, key: Any, row_count: int, get_count: Callable[[V], int]) -> Any:
        """Like `register_key`, for `row_count` rows that the caller then adds to the entry."""
        representatives = self._representatives
        if type(key) in NORMALIZED_TYPES or (type(key) is float and key % 1 > 0):
            if key not in representatives:
                return key
        elif type(key) is float:
            if type(representatives.get(key)) is float and key not in self.variant_counts:
                return key
        elif _is_simple_tuple(key) and key not in representatives:
            return key
        key = freeze_key(key)
        try:
            is_new = key not in self.entries
        except TypeError:
            is_new = True  # `register_key` reports it.
        if is_new:
            return self.register_key(key)
        rank = get_representation_key(key)
        if key in self.variant_counts or rank != get_representation_key(self._represent(key)):
            self.register_variants({Variant(rank, False, key): row_count}, get_count)
        return key

    def register_variants(self, counts: dict[Variant, int], get_count: Callable[[V], int]) -> Any:
        """Like `register_rows`, for rows with variants of one key."""
        key = next(iter(counts)).key
        if key not in self.variant_counts:
            self.variant_counts[key] = {}
            if key in self.entries:
                variant = Variant.from_key(self._represent(key))
                self.variant_counts[key][variant] = get_count(self.entries[key])
        totals = self.variant_counts[key]
        for variant, count in counts.items():
            totals[variant] = totals.get(variant, 0) + count
        return key

    def update_entry(self, key: Any, sign: int) -> None:
        """Choose the representative and record the `sign` of an entry, or remove it if it is zero.

        It is required after a change to a key of `variant_counts`, or to an entry below zero.
        """
        variant_counts = self.variant_counts.pop(key, None)
        if variant_counts is not None:
            counts = {variant: count for variant, count in variant_counts.items() if count}
            self._representatives[key] = min(counts or variant_counts).key
            is_uncounted = any(variant.is_uncounted for variant in counts)
            if len(counts) > 1 or is_uncounted:
                self.variant_counts[key] = counts
            if min(counts.values(), default=0) < 0:
                sign = UNCOUNTED_SIGN if is_uncounted else min(sign, -1)
        self.negative_signs.pop(key, None)
        if sign < 0:
            self.negative_signs[key] = sign
        elif sign == 0:
            del self.entries[key]
            self._representatives.pop(key, None)

    def are_simple_keys(self, keys: Iterable[float]) -> bool:
        """Return whether these fractional floats can be counted in `entries` directly."""
        if self.negative_signs:
            return False
        return not self._representatives or self._representatives.keys().isdisjoint(keys)

    def _represent(self, key: Any) -> Any:
        """Return the representative of a key that has an entry."""
        return self._representatives[key] if key in self._representatives else _simplify_key(key)

    def copy_from(self, other: CountedKeyDict[V]) -> Self:
        """Replace the contents with a shallow copy of `other`, and return `self`."""
        self.entries = other.entries.copy()
        self._representatives = other._representatives.copy()
        self.variant_counts = {key: counts.copy() for key, counts in other.variant_counts.items()}
        self.negative_signs = other.negative_signs.copy()
        return self

    def copy(self) -> CountedKeyDict[V]:
        return CountedKeyDict[V]().copy_from(self)

    def __reduce__(self) -> tuple[object, ...]:
        _, arguments, untracked_entries = super().__reduce__()
        signs = list(self.negative_signs.items())
        return CountedKeyDict, arguments, (untracked_entries, self.variant_counts, signs)

    def __setstate__(self, state: Any) -> None:
        untracked_entries, variant_counts, signs = state
        super().__setstate__(untracked_entries)
        # Normalizing restores the single NaN object.
        self.negative_signs = {freeze_key(key): sign for key, sign in signs}
        for counts in variant_counts.values():
            normalized_counts = {
                variant._replace(key=freeze_key(variant.key)): count
                for variant, count in counts.items()
            }
            representative = min(normalized_counts).key
            self.variant_counts[representative] = normalized_counts
            # Otherwise `register_rows` would take an integer for a key without variants.
            self._representatives[representative] = representative


def has_other_representations(key: object) -> bool:
    """Return whether `key` would also represent equal keys of another type or scale."""
    if type(key) is tuple:
        return any(map(has_other_representations, key))
    return type(key) in (int, Decimal, Fraction) or (type(key) is float and key in (0, 1))


def _is_simple_tuple(key: object) -> bool:
    return type(key) is tuple and NORMALIZED_TYPES.issuperset(map(type, key))


def _simplify_key(key: Any) -> Any:
    """Return the equal key that `NormalizedKeyDict` stores without tracking its representation."""
    if type(key) is tuple:
        return tuple(map(_simplify_key, key))
    if type(key) in (bool, float, Decimal, Fraction):
        return int(key) if key == int(key) else float(key)
    return key
