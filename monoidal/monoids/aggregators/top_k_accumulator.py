"""The accumulator of the `k` values with the highest or lowest ranks."""

from bisect import insort
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cmp_to_key, reduce
from typing import Any

import polars as pl

from monoidal._internal.errors import UnsuitableValueError
from monoidal._internal.jit import Array
from monoidal.monoids.accumulator import Accumulator, make_state_mismatch_error, validate_state
from monoidal.monoids.aggregators.canonical_values import (
    RankedValues,
    to_canonical_column,
    to_canonical_value,
    to_ranked_values,
)
from monoidal.monoids.aggregators.ranking import (
    COMPARABLE_TYPES,
    COMPARISON_ERRORS,
    get_rank_key,
    get_tie_break_key,
    select_first_rows,
)
from monoidal.monoids.aggregators.window_entries import select_first_entries
from monoidal.monoids.inputs.items import Items
from monoidal.values.columns.buffers import build_list_column, lengths_to_offsets, split_list_column
from monoidal.values.columns.conversion import normalize_column, to_object_column
from monoidal.values.columns.grouping import Groups
from monoidal.values.columns.ranges import Ranges
from monoidal.values.equality import compare_values, normalize_value


@dataclass(frozen=True)
class TopKAccumulator(Accumulator[RankedValues]):
    """Keeps the first `k` (value, rank) pairs in order of rank, and then of ascending value.

    The inputs are a value and its rank or, without `has_rank_input`, a value that is its own rank.
    A vectorized state is a list of (value, rank) structs, or of values.
    """

    k: int
    descending: bool
    has_rank_input: bool = True

    def zero(self) -> RankedValues:
        return []

    def add(self, state: RankedValues, value: Any) -> RankedValues:
        value, rank = value if self.has_rank_input else (value, value)
        if len(state) == self.k:
            cutoff = state[-1][1]
            if type(rank) is type(cutoff) in COMPARABLE_TYPES:
                try:
                    if rank < cutoff if self.descending else rank > cutoff:
                        return state
                except COMPARISON_ERRORS:
                    pass
        rank = normalize_value(rank)
        if isinstance(rank, dict | set):
            raise UnsuitableValueError(f"{rank!r:.60} has no order; name the field to rank by")
        insort(state, (to_canonical_value(value), rank), key=cmp_to_key(self._compare_pairs))
        del state[self.k :]
        return state

    def _compare_pairs(self, left: tuple[Any, Any], right: tuple[Any, Any]) -> int:
        left_rank = left[1]
        right_rank = right[1]
        if _is_natively_ordered(left_rank, right_rank):
            return -1 if (left_rank > right_rank) == self.descending else 1
        if order := compare_values(left_rank, right_rank, get_rank_key):
            return -order if self.descending else order
        left_key = get_tie_break_key(left)
        right_key = get_tie_break_key(right)
        return int(left_key > right_key) - int(left_key < right_key)

    def merge(self, state: RankedValues, other: RankedValues) -> RankedValues:
        if type(other) is not list:
            raise make_state_mismatch_error("ranked values", repr(other))
        return sorted(state + other, key=cmp_to_key(self._compare_pairs))[: self.k]

    def serialize(self, state: RankedValues) -> list[Any]:
        return state if self.has_rank_input else [value for value, _ in state]

    def deserialize(self, data: Any) -> RankedValues:
        validate_state(type(data) is list and len(data) <= self.k, f"at most {self.k} values")
        for entry in data:
            if self.has_rank_input:
                validate_state(type(entry) is tuple and len(entry) == 2, "pairs")
            validate_state(None not in (entry if self.has_rank_input else [entry]), "no nulls")
        return reduce(self.add, data, self.zero())

    def update_groups(self, inputs: Sequence[Items], groups: Groups) -> pl.Series | None:
        values = inputs[0].column
        ranks = inputs[-1].column
        if ranks.dtype in (pl.Object, pl.Null) or ranks.dtype.is_nested():
            return None
        offsets, rows = self._select_rows(values, ranks, groups)
        ranks = normalize_column(ranks.gather(rows))
        if values.dtype == pl.Object:
            return to_object_column(to_ranked_values(offsets, values.gather(rows), ranks))
        if not self.has_rank_input:
            return build_list_column(offsets, ranks)
        pairs = pl.DataFrame({"value": to_canonical_column(values.gather(rows)), "rank": ranks})
        return build_list_column(offsets, pairs.to_struct())

    def merge_groups(self, states: pl.Series, groups: Groups) -> pl.Series:
        offsets, entries = split_list_column(states)
        values, ranks = self._split_entries(entries)
        offsets, rows = self._select_rows(values, ranks, groups.repeat_by_offsets(offsets))
        return build_list_column(offsets, entries.gather(rows))

    def merge_windows(self, states: pl.Series, ranges: Ranges) -> pl.Series | None:
        offsets, entries = split_list_column(states)
        if self.k > 1 or not len(entries):
            return None
        ranges = ranges.map_offsets(offsets)
        rows = select_first_entries(self._list_sort_keys(*self._split_entries(entries)), ranges)
        return build_list_column(lengths_to_offsets(ranges.lengths > 0), entries.gather(rows))

    def to_states(self, states: pl.Series) -> list[RankedValues]:
        offsets, entries = split_list_column(states)
        return to_ranked_values(offsets, *self._split_entries(entries))

    def get_value_lists(self, states: pl.Series) -> pl.Series:
        """Return the vectorized states without their ranks."""
        offsets, entries = split_list_column(states)
        values, _ = self._split_entries(entries)
        return build_list_column(offsets, values)

    def _split_entries(self, entries: pl.Series) -> tuple[pl.Series, pl.Series]:
        return (entries.struct[0], entries.struct[1]) if self.has_rank_input else (entries, entries)

    def _select_rows(
        self, values: pl.Series, ranks: pl.Series, groups: Groups
    ) -> tuple[Array, Array]:
        return select_first_rows(groups, self._list_sort_keys(values, ranks), self.k)

    def _list_sort_keys(self, values: pl.Series, ranks: pl.Series) -> list[tuple[pl.Series, bool]]:
        sort_keys = [(ranks, self.descending)]
        if self.has_rank_input:
            sort_keys.append((values, False))
        return sort_keys


def _is_natively_ordered(left: Any, right: Any) -> bool:
    """Return whether Python's `<` finds one value less than the other, as the value order does."""
    try:
        return type(left) is type(right) in COMPARABLE_TYPES and (left < right or left > right)
    except COMPARISON_ERRORS:
        return False
