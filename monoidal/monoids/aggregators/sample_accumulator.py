"""The accumulator of a sample without ids: the count of each distinct value, row or list."""

from array import array
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from monoidal.monoids.accumulator import make_state_mismatch_error, validate_state
from monoidal.monoids.aggregators.canonical_values import to_canonical_column
from monoidal.monoids.aggregators.counted_key_dict import CountedKeyDict
from monoidal.monoids.aggregators.distinct import ValueCountAccumulator, ValueCounts
from monoidal.monoids.aggregators.ranking import COMPARABLE_TYPES, get_sorted_fields, is_record
from monoidal.monoids.inputs.items import Items
from monoidal.values.columns.conversion import rows_to_frame, to_object_column, to_values
from monoidal.values.columns.grouping import Groups, group_rows
from monoidal.values.equality import sort_values
from monoidal.values.fields import get_field, get_field_names

_MIN_FLOATS_TO_COMPACT = 256


class SampleState(NamedTuple):
    """Counts by value, and a buffer of non-integral floats that are not yet counted.

    Such floats rarely repeat, and a dict of them would take several times the memory and time.
    """

    counts: ValueCounts
    floats: array[float]

    @classmethod
    def from_counts(cls, counts: ValueCounts) -> SampleState:
        return cls(counts, array("d"))

    def to_counts(self) -> ValueCounts:
        """Return a copy of `counts` that includes `floats`."""
        return SampleState(self.counts.copy(), self.floats[:]).flush_floats().counts

    def flush_floats(self) -> SampleState:
        """Move `floats` to `counts`, and return `self`."""
        if self.counts.are_simple_keys(self.floats):
            Counter.update(self.counts.entries, self.floats)  # type: ignore[call-overload]
        else:
            reduce(ValueCountAccumulator().add, self.floats, self.counts)
        del self.floats[:]
        return self

    def compact_floats(self, previous_size: int) -> SampleState:
        """Count `floats` if their number has reached a new power of two, and they repeat often."""
        size = len(self.floats)
        is_due = size >= _MIN_FLOATS_TO_COMPACT and size.bit_length() > previous_size.bit_length()
        if is_due and size > len(self.counts) + 8 * len(np.unique(self.floats)):
            return self.flush_floats()
        return self


@dataclass(frozen=True)
class SampleAccumulator(ValueCountAccumulator):
    """Also counts rows and lists: as tagged tuples on the scalar path, and otherwise as structs."""

    def zero(self) -> Any:
        return SampleState(CountedKeyDict(), array("d"))

    def add(self, state: Any, value: Any) -> Any:
        if type(value) is float and value % 1 > 0 and not state.counts.negative_signs:
            floats = state.floats
            floats.append(value)
            if len(floats) % _MIN_FLOATS_TO_COMPACT:
                return state
            return state.compact_floats(len(floats) - 1)
        key = value if type(value) in COMPARABLE_TYPES else to_tagged_key(value)
        ValueCountAccumulator.add(self, state.counts, key)
        return state

    def add_values(self, state: Any, values: list[Any]) -> Any:
        return reduce(self.add, values, state)

    def merge(self, state: Any, other: Any) -> Any:
        if type(other) is not SampleState:
            raise make_state_mismatch_error("a sample's counts", repr(other))
        previous_size = len(state.floats)
        state.floats.extend(other.floats)
        if super().merge(state.counts, other.counts).negative_signs:
            return state.flush_floats()  # They may cancel the negative counts.
        return state.compact_floats(previous_size)

    def invert(self, state: Any) -> Any:
        return SampleState.from_counts(super().invert(state.to_counts()))

    def compare_to_zero(self, state: Any) -> int:
        return 1 if state.floats else super().compare_to_zero(state.counts)

    def upgrade(self, state: Any) -> Any:
        return SampleState.from_counts(super().upgrade(state.counts))

    def serialize(self, state: Any) -> Any:
        return super().serialize(state.to_counts())

    def deserialize(self, data: Any) -> Any:
        counts = super().deserialize(data)
        # Compared as lists, in which a NaN equals itself.
        round_trip_keys = [to_tagged_key(from_tagged_key(key)) for key in counts.entries]
        validate_state(round_trip_keys == list(counts.entries), "tagged collections")
        validate_state(sum(map(abs, counts.entries.values())) < 2**62, "fewer items")
        return SampleState.from_counts(counts)

    def update_groups(self, inputs: Sequence[Items], groups: Groups) -> pl.Series | None:  # type: ignore[override]
        values = inputs[0]
        if values.column.dtype == pl.Object and _are_uniform_dicts(values.values):
            values = Items(rows_to_frame(values.values))
        dtypes = [column.dtype for column in get_key_columns(values.column)]
        if any(dtype == pl.Object or dtype.is_nested() for dtype in dtypes):
            return None
        return super().update_groups([values], groups)

    def split_groups_by_key(
        self, keys: pl.Series, groups: Groups
    ) -> tuple[Groups, pl.Series, Groups]:
        subgroups, first_rows = group_rows(get_key_columns(keys), within=groups)
        parents = Groups(groups.ids[first_rows], groups.count)
        return subgroups, to_canonical_column(keys.gather(first_rows)), parents

    def build_scalar_states(self, offsets: list[int], entries: pl.DataFrame) -> list[Any]:
        keys = to_object_column(list(map(to_tagged_key, to_values(entries.to_series()))), "0")
        counts = super().build_scalar_states(offsets, entries.with_columns(keys))
        return list(map(SampleState.from_counts, counts))


def _are_uniform_dicts(rows: Sequence[Any]) -> bool:
    """Return whether all `rows` are dicts with the same string keys."""
    names = rows[0].keys() if len(rows) and type(rows[0]) is dict else ()
    have_same_names = all(type(row) is dict and row.keys() == names for row in rows)
    return have_same_names and set(map(type, names)) == {str}


def get_key_columns(values: pl.Series) -> list[pl.Series]:
    """Return the fields of a non-empty struct column sorted by name, or else the column itself."""
    fields = get_sorted_fields(values) if values.dtype == pl.Struct else []
    return fields or [values]


def to_tagged_key(value: Any) -> Any:
    """Return a hashable value, in which each collection is a tuple that starts with a type tag.

    >>> to_tagged_key({"b": [1, 2], "a": None})
    ('dict', 'a', None, 'b', ('list', 1, 2))
    """
    if type(value) in COMPARABLE_TYPES or value is None:
        return value
    if isinstance(value, Mapping) or is_record(value):
        names = sort_values(get_field_names(value))
        fields = (to_tagged_key(get_field(value, name)) for name in names)
        return "dict", *chain.from_iterable(zip(names, fields, strict=True))
    if isinstance(value, list | tuple):
        tag = "list" if isinstance(value, list) else "tuple"
        return tag, *map(to_tagged_key, value)
    return value


def from_tagged_key(key: object) -> Any:
    """Invert `to_tagged_key`. Any record becomes a dict."""
    if type(key) is not tuple:
        return key
    if key[0] == "dict":
        return dict(zip(key[1::2], map(from_tagged_key, key[2::2]), strict=True))
    elements = map(from_tagged_key, key[1:])
    return list(elements) if key[0] == "list" else tuple(elements)


def get_key_values(key: object) -> Sequence[object]:
    """The scalar `get_key_columns`, for a tagged key."""
    field_values = key[2::2] if type(key) is tuple and key[0] == "dict" else ()
    return field_values or [key]
