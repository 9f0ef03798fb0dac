"""States by key with an inverse: each key counts its rows, and is removed with the last of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.monoids.accumulator import (
    make_state_mismatch_error,
    make_uncounted_error,
    validate_state,
)
from monoidal.monoids.aggregators.by_key import ByKeyAccumulator
from monoidal.monoids.aggregators.count import Count
from monoidal.monoids.aggregators.counted_key_dict import (
    CountedKeyDict,
    Variant,
    has_other_representations,
)
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.plan import AggregationPlan
from monoidal.values.columns.buffers import (
    build_list_column,
    lengths_to_offsets,
    split_list_column,
    to_readonly_array,
)
from monoidal.values.columns.conversion import to_values
from monoidal.values.columns.grouping import Groups
from monoidal.values.equality import get_representation_key
from monoidal.values.keys import freeze_key

type _State = CountedKeyDict[Any]

(_ROW_COUNT,) = Count().plan.accumulators


@dataclass(frozen=True)
class CountedByKeyAccumulator(ByKeyAccumulator):
    """`inner` has an inverse and a count of rows."""

    #: Whether the count was appended to the aggregator's plan. Format version 1 then lacks it.
    has_appended_count: bool = False
    has_inverse = True

    @classmethod
    def from_plan(cls, plan: AggregationPlan) -> CountedByKeyAccumulator:
        if _ROW_COUNT in plan.accumulators:
            return cls(plan)
        return cls(AggregationPlan((*plan.accumulators, _ROW_COUNT)), has_appended_count=True)

    @cached_property
    def _count_index(self) -> int:
        return self.inner.accumulators.index(_ROW_COUNT)

    def get_count(self, entry: Any) -> Any:
        return entry if type(entry) is int else entry[self._count_index]

    def zero(self) -> _State:
        return CountedKeyDict()

    def add(self, state: _State, value: Any) -> _State:  # type: ignore[override]
        entries = state.entries
        key = state.register_rows(value[0], 1, self.get_count)
        entry = entries[key] if key in entries else self.inner.zero()
        entries[key] = self.inner.add(entry, value[1])
        if key in state.variant_counts or key in state.negative_signs:
            self.update_entry(state, key)
        return state

    def merge(self, state: _State, other: _State) -> _State:  # type: ignore[override]
        if type(other) is not CountedKeyDict:
            raise make_state_mismatch_error("states by key", repr(other))
        entries = state.entries
        get_count = self.get_count
        # Otherwise all entries are above zero, and remain so.
        is_signed = bool(state.negative_signs or other.negative_signs)
        for other_key, other_entry in other.items():
            if other.variant_counts and other_key in other.variant_counts:
                key = state.register_variants(other.variant_counts[other_key], get_count)
            else:
                key = state.register_rows(other_key, get_count(other_entry), get_count)
            entry = entries[key] if key in entries else self.inner.zero()
            entries[key] = self.inner.merge(entry, other_entry)
            if is_signed or (state.variant_counts and key in state.variant_counts):
                self.update_entry(state, key)
        return state

    def update_entry(self, state: _State, key: object) -> None:
        entry = state.entries[key]
        sign = self.inner.compare_to_zero(entry)
        # A key without rows must have the zero state.
        state.update_entry(key, -1 if sign > 0 and not self.get_count(entry) else sign)

    def list_unchecked_keys(self, state: _State) -> list[Any]:
        """Return the keys of a newly built state that may need `update_entry`."""
        return list(state.entries)

    def _update_entries(self, state: _State) -> _State:
        for key in self.list_unchecked_keys(state):
            self.update_entry(state, key)
        return state

    def invert(self, state: _State) -> _State:  # type: ignore[override]
        inverse = CountedKeyDict((key, self.inner.invert(entry)) for key, entry in state.items())
        for key, counts in state.variant_counts.items():
            if any(variant.is_uncounted for variant in counts):
                raise make_uncounted_error()
            inverse.variant_counts[key] = {variant: -count for variant, count in counts.items()}
        return self._update_entries(inverse)

    def compare_to_zero(self, state: _State) -> int:  # type: ignore[override]
        return min(state.negative_signs.values(), default=1 if state else 0)

    def serialize(self, state: _State) -> Any:  # type: ignore[override]
        """Return a dict of the entries, in a pair with the variants if it could be ambiguous."""
        entries = super().serialize(state)
        variants = {
            min(counts).key: [
                (variant.key, variant.is_uncounted, count)
                for variant, count in sorted(counts.items())
            ]
            for counts in state.variant_counts.values()
        }
        return (entries, variants) if variants or self.has_appended_count else entries

    def deserialize(self, data: Any) -> _State:
        if type(data) is dict and self.has_appended_count:
            data = self._append_unknown_counts(data)
        entries, variants = data if type(data) is tuple else (data, {})
        validate_state(type(entries) is dict, "states by key")
        state = CountedKeyDict((key, self.inner.deserialize(item)) for key, item in entries.items())
        for key, triples in variants.items():
            entry_key = freeze_key(key)
            counts = {
                Variant.from_key(freeze_key(variant_key), bool(is_uncounted)): count
                for variant_key, is_uncounted, count in triples
            }
            # A tuple compares by identity first, so that the normalized NaN equals itself.
            are_equal = {(variant.key,) for variant in counts} == {(entry_key,)}
            has_total = sum(counts.values()) == self.get_count(state.entries[entry_key])
            are_integers = set(map(type, counts.values())) == {int}
            validate_state(are_equal and has_total and are_integers, "the variants of a key")
            state.variant_counts[entry_key] = counts
        validate_state(len(self._update_entries(state)) == len(entries), "nonzero states by key")
        return state

    def _append_unknown_counts(self, entries: dict[Any, Any]) -> tuple[Any, Any]:
        """Convert data of format version 1. One uncounted row stands for the rows of each key."""
        has_one_part = len(self.inner.accumulators) == 2
        counted = {key: [item, 1] if has_one_part else [*item, 1] for key, item in entries.items()}
        return counted, {key: [(key, True, 1)] for key in entries}

    def upgrade(self, state: _State) -> _State:  # type: ignore[override]
        super().upgrade(state)
        for key, entry in state.items():
            count = self.get_count(entry)
            if count > 1 and has_other_representations(key):
                state.variant_counts[key] = {Variant.from_key(key, is_uncounted=True): count}
                self.update_entry(state, key)
        return state

    def update_groups(self, inputs: Sequence[Items], groups: Groups) -> pl.Series | None:  # type: ignore[override]
        keys = inputs[0].column
        if keys.dtype == pl.Object and self.may_have_variants(keys):
            return None
        return super().update_groups(inputs, groups)

    def may_have_variants(self, keys: pl.Series) -> bool:
        """Grouping would merge the variants of a key without counting them."""
        return len(set(map(get_representation_key, map(freeze_key, keys.to_list())))) > 1

    def merge_groups(self, states: pl.Series, groups: Groups) -> pl.Series:
        merged = super().merge_groups(states, groups)
        if merged.dtype == pl.Object:
            return merged
        offsets, entries = split_list_column(merged)
        if to_readonly_array(entries.struct[1 + self._count_index]).all():
            return merged
        is_nonzero = self._compare_entries_to_zero(entries.struct.unnest()) != 0
        nonzero_offsets = lengths_to_offsets(is_nonzero)[offsets]
        return build_list_column(nonzero_offsets, entries.filter(is_nonzero))

    def invert_groups(self, states: pl.Series) -> pl.Series | None:
        offsets, entries = split_list_column(states)
        keys, *inner_states = entries.struct.unnest()
        inverses = self.inner.invert_groups(inner_states)
        if any(column.dtype == pl.Object for column in inverses):
            return None
        columns = {str(index): column for index, column in enumerate([keys, *inverses])}
        return build_list_column(offsets, pl.DataFrame(columns).to_struct())

    def compare_groups_to_zero(self, states: pl.Series) -> Array:
        offsets, entries = split_list_column(states)
        entry_signs = self._compare_entries_to_zero(entries.struct.unnest())
        signs = (np.diff(offsets) > 0).astype(np.int8)
        negative_entries = np.flatnonzero(entry_signs < 0)
        rows = np.searchsorted(offsets, negative_entries, "right") - 1
        np.minimum.at(signs, rows, entry_signs[negative_entries])
        return signs

    def _compare_entries_to_zero(self, entries: pl.DataFrame) -> Array:
        _, *inner_states = entries
        signs = self.inner.compare_groups_to_zero(inner_states)
        has_no_rows = to_readonly_array(inner_states[self._count_index]) == 0
        return np.where(has_no_rows & (signs > 0), -1, signs)

    def build_scalar_states(self, offsets: list[int], entries: pl.DataFrame) -> list[Any]:
        keys, *inner_states = entries
        pairs = list(zip(to_values(keys), self.inner.to_states(inner_states), strict=True))
        states = [CountedKeyDict(pairs[start:end]) for start, end in pairwise(offsets)]
        if not pairs or (self._compare_entries_to_zero(entries) > 0).all():
            return states
        return list(map(self._update_entries, states))
