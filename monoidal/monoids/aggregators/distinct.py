"""Counts by value, and what derives from them: the distinct and the most common values."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from heapq import nsmallest
from typing import Any

import polars as pl

from monoidal._internal.validation import validate_integer
from monoidal.monoids.accumulator import validate_state
from monoidal.monoids.aggregators.by_key import (
    can_be_native_keys,
    compute_result_dicts,
)
from monoidal.monoids.aggregators.count import Count
from monoidal.monoids.aggregators.counted_by_key import CountedByKeyAccumulator
from monoidal.monoids.aggregators.counted_key_dict import CountedKeyDict
from monoidal.monoids.aggregators.ranking import (
    MAX_K,
    get_parent_indices,
    select_first_rows,
    sort_lists,
)
from monoidal.monoids.aggregators.sorted_counts import count_sorted_values, merge_sorted_counts
from monoidal.monoids.aggregators.value_count_codec import ValueCountCodec
from monoidal.monoids.aggregators.window_entries import (
    WindowEntries,
    count_distinct_ids,
    select_most_common,
)
from monoidal.monoids.builtin_aggregator import (
    FIELD_PARAMETER,
    BuiltinAggregator,
    Parameter,
    bind_accumulator,
)
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.inputs.selectors import Field
from monoidal.monoids.plan import AggregationPlan
from monoidal.values.columns.buffers import build_list_column, split_list_column
from monoidal.values.columns.collection_types import SetType, TupleListType
from monoidal.values.columns.conversion import to_object_column
from monoidal.values.columns.grouping import Groups, group_rows
from monoidal.values.columns.ranges import Ranges
from monoidal.values.equality import get_sort_key, sort_values

type ValueCounts = CountedKeyDict[int]


@dataclass(frozen=True)
class ValueCountAccumulator(CountedByKeyAccumulator):
    """A count per key, whose only input is the key."""

    inner: AggregationPlan = Count().plan
    #: Not compared: it affects the type that a text reader infers, and not the state.
    requires_numbers: bool = dataclasses.field(default=False, compare=False)
    required_input_count = 1

    def add(self, state: ValueCounts, value: Any) -> ValueCounts:  # type: ignore[override]
        if type(value) is not str:  # A string has one representation.
            value = state.register_rows(value, 1, int)
        counts = state.entries
        counts[value] = counts.get(value, 0) + 1
        if state.negative_signs or (state.variant_counts and value in state.variant_counts):
            self.update_entry(state, value)
        return state

    def add_values(self, state: ValueCounts, values: list[Any]) -> ValueCounts:  # type: ignore[override]
        if state.negative_signs or not {str}.issuperset(map(type, values)):
            return reduce(self.add, values, state)
        # Strings need no normalization, so the standard library's C loop can count them.
        Counter.update(state.entries, values)  # type: ignore[call-overload]
        return state

    def merge(self, state: ValueCounts, other: ValueCounts) -> ValueCounts:  # type: ignore[override]
        # A fast path: engines merge each key's states into a zero, and usually there is only one.
        if type(other) is CountedKeyDict and not state:
            return state.copy_from(other)
        return super().merge(state, other)

    def list_unchecked_keys(self, state: ValueCounts) -> list[Any]:
        variants = state.variant_counts
        return [key for key, count in state.entries.items() if count <= 0 or key in variants]

    def may_have_variants(self, keys: pl.Series) -> bool:
        return True  # Counting objects on the scalar path is faster than checking them.

    def update_groups(self, inputs: Sequence[Items], groups: Groups) -> pl.Series | None:  # type: ignore[override]
        states = count_sorted_values(inputs[0].column, groups)
        return super().update_groups(inputs, groups) if states is None else states

    def merge_groups(self, states: pl.Series, groups: Groups) -> pl.Series:
        merged = merge_sorted_counts(states, groups)
        return super().merge_groups(states, groups) if merged is None else merged

    def deserialize(self, data: Any) -> ValueCounts:
        state = super().deserialize(data)
        validate_state(None not in state.entries, "counts of non-null values")
        return state

    def upgrade_groups(self, states: pl.Series) -> pl.Series:
        _, entries = split_list_column(states)
        if entries.struct[0].dtype == pl.String:  # A string has one representation.
            return states
        scalar_states: list[Any] = self.to_states(states)
        return to_object_column(list(map(self.upgrade, scalar_states)))

    @property
    def state_codec(self) -> ValueCountCodec:
        return ValueCountCodec(self)


class _FromValueCounts[Out](BuiltinAggregator[Any, ValueCounts, Out]):
    """In a `Record`, all such aggregators of one field share a state."""

    def __init__(self, field: Field = None, *, name: str | None = None) -> None:
        counts = bind_accumulator(ValueCountAccumulator(), field)
        super().__init__(counts, arguments=[field], name=name)


class Counts(_FromValueCounts[dict[Any, int]]):
    """A dict with the count of each distinct value, sorted by value.

    >>> Counts()("banana")
    {'a': 3, 'b': 1, 'n': 2}

    Args:
        field: A field name, expression or function. By default the item itself.
        name: Identifies a function in stored states.
    """

    example = "counts(s)"

    def finalize(self, *states: ValueCounts) -> dict[Any, int]:
        (counts,) = states
        return {value: counts.entries[value] for value in sort_values(counts.keys())}

    def finalize_groups(self, *states: pl.Series) -> pl.Series:
        return compute_result_dicts(states[0], Count())


class ToSet(_FromValueCounts[set[Any]]):
    """The set of distinct values.

    It takes the same arguments as `Counts`.

    >>> ToSet()([1.0, 1, None])
    {1}
    """

    example = "to_set(s)"

    def finalize(self, *states: ValueCounts) -> set[Any]:
        return set(states[0].keys())

    def finalize_groups(self, *states: pl.Series) -> pl.Series | None:
        offsets, entries = split_list_column(states[0])
        values = entries.struct[0]
        if not can_be_native_keys(values):
            return None
        return SetType.wrap_column(sort_lists(build_list_column(offsets, values)))


class CountDistinct(_FromValueCounts[int]):
    """The exact number of distinct values. Unlike `ApproxDistinct`, it stores all of them.

    It takes the same arguments as `Counts`.

    >>> CountDistinct()("banana")
    3
    """

    example = "count_distinct(s)"

    def finalize(self, *states: ValueCounts) -> int:
        return len(states[0])

    def finalize_groups(self, *states: pl.Series) -> pl.Series:
        if states[0].dtype == pl.Int64:  # A `DistinctCountPlan` has counted the values.
            return states[0]
        return states[0].list.len().cast(pl.Int64)

    def finalize_windows(self, *states: pl.Series, ranges: Ranges) -> pl.Series:
        values, _, value_ranges = WindowEntries.from_states(states[0], ranges)
        return pl.Series(count_distinct_ids(group_rows([values])[0], value_ranges))


class MostCommon(BuiltinAggregator[Any, ValueCounts, list[tuple[Any, int]]]):
    """The `k` most frequent values, as (value, count) pairs. Ties are sorted by value.

    Unlike `HeavyHitters`, it stores the count of every distinct value.

    >>> MostCommon(k=2)("banana")
    [('a', 3), ('n', 2)]

    Args:
        field: A field name, expression or function. By default the item itself.
        k: The maximum length of the result.
        name: Identifies a function in stored states.

    Raises:
        MonoidalError: If `k` is not a positive integer.
    """

    example = "most_common(s, 2)"
    parameters = (FIELD_PARAMETER, Parameter("k", int, 10))

    def __init__(self, field: Field = None, k: int = 10, *, name: str | None = None) -> None:
        self.k = validate_integer("k", k, maximum=MAX_K)
        counts = bind_accumulator(ValueCountAccumulator(), field)
        super().__init__(counts, arguments=[field, self.k], name=name)

    def finalize(self, *states: ValueCounts) -> list[tuple[Any, int]]:
        return nsmallest(self.k, states[0].items(), lambda pair: (-pair[1], get_sort_key(pair[0])))

    def finalize_groups(self, *states: pl.Series) -> pl.Series:
        offsets, entries = split_list_column(states[0])
        values, counts = entries.struct.unnest()
        sort_keys = [(counts, True), (values, False)]
        offsets, rows = select_first_rows(get_parent_indices(offsets), sort_keys, self.k)
        pairs = entries.gather(rows).struct.rename_fields(["value", "count"])
        return TupleListType.wrap_column(build_list_column(offsets, pairs))

    def finalize_windows(self, *states: pl.Series, ranges: Ranges) -> pl.Series:
        entries = WindowEntries.from_states(states[0], ranges)
        return TupleListType.wrap_column(select_most_common(entries, self.k))
