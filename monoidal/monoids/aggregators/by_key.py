"""Nested aggregation: one inner state per key, within a single state."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.monoids.accumulator import Accumulator, make_state_mismatch_error, validate_state
from monoidal.monoids.aggregator import Aggregator
from monoidal.monoids.aggregators.ranking import get_parent_indices, select_first_rows
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.plan import AggregationPlan
from monoidal.values.columns.buffers import build_list_column, split_list_column
from monoidal.values.columns.conversion import has_nanosecond_unit, to_object_column, to_values
from monoidal.values.columns.grouping import Groups, get_group_keys, group_rows
from monoidal.values.key_dict import NormalizedKeyDict
from monoidal.values.keys import freeze_key

type _StatesByKey = NormalizedKeyDict[Any]


@dataclass(frozen=True)
class ByKeyAccumulator(Accumulator[NormalizedKeyDict[Any]]):
    """Runs `inner` for each key. The inputs are a key and an item.

    A vectorized state is a list of structs: the key in the field "0", followed by the inner states.
    """

    inner: AggregationPlan
    grows = True
    required_input_count = 0

    @property
    def commutative(self) -> bool:  # type: ignore[override]
        return self.inner.commutative

    @property
    def varies_with_order(self) -> bool:  # type: ignore[override]
        return self.inner.varies_with_order

    @property
    def runs_user_code(self) -> bool:
        return self.inner.runs_user_code

    def zero(self) -> _StatesByKey:
        return NormalizedKeyDict()

    def add(self, state: _StatesByKey, value: Any) -> _StatesByKey:
        entries = state.entries
        key = state.register_key(value[0])
        inner_state = entries[key] if key in entries else self.inner.zero()
        entries[key] = self.inner.add(inner_state, value[1])
        return state

    def merge(self, state: _StatesByKey, other: _StatesByKey) -> _StatesByKey:
        if type(other) is not NormalizedKeyDict:
            raise make_state_mismatch_error("states by key", repr(other))
        entries = state.entries
        for other_key, other_state in other.items():
            key = state.register_key(other_key)
            inner_state = entries[key] if key in entries else self.inner.zero()
            entries[key] = self.inner.merge(inner_state, other_state)
        return state

    def serialize(self, state: _StatesByKey) -> dict[Any, Any]:
        return {key: self.inner.serialize(inner_state) for key, inner_state in state.items()}

    def deserialize(self, data: Any) -> _StatesByKey:
        validate_state(type(data) is dict, "states by key")
        return NormalizedKeyDict((key, self.inner.deserialize(item)) for key, item in data.items())

    def upgrade(self, state: _StatesByKey) -> _StatesByKey:
        state.entries = {key: self.inner.upgrade(entry) for key, entry in state.entries.items()}
        return state

    def update_groups(self, inputs: Sequence[Items], groups: Groups) -> pl.Series:
        subgroups, keys, parents = self.split_groups_by_key(inputs[0].column, groups)
        return self._nest_states(keys, self.inner.update_groups(inputs[-1], subgroups), parents)

    def merge_groups(self, states: pl.Series, groups: Groups) -> pl.Series:
        if groups.count == len(states) and np.array_equal(groups.ids, np.arange(groups.count)):
            return states  # Each group has one state, whose keys are already distinct.
        offsets, entries = split_list_column(states)
        entry_keys, *inner_states = entries.struct.unnest()
        entry_groups = groups.repeat_by_offsets(offsets)
        subgroups, keys, parents = self.split_groups_by_key(entry_keys, entry_groups)
        return self._nest_states(keys, self.inner.merge_groups([inner_states], subgroups), parents)

    def to_states(self, states: pl.Series) -> list[_StatesByKey]:
        offsets, entries = split_list_column(states)
        return self.build_scalar_states(offsets.tolist(), entries.struct.unnest())

    def split_groups_by_key(
        self, keys: pl.Series, groups: Groups
    ) -> tuple[Groups, pl.Series, Groups]:
        """Return the subgroup of each row, the key of each subgroup, and its parent in `groups`."""
        subgroups, first_rows = group_rows([keys], within=groups)
        parents = Groups(groups.ids[first_rows], groups.count)
        return subgroups, get_group_keys(keys, subgroups, first_rows), parents

    def build_scalar_states(self, offsets: list[int], entries: pl.DataFrame) -> list[_StatesByKey]:
        """Return one state for the rows of `entries` between each two consecutive `offsets`."""
        keys, *inner_states = entries
        pairs = list(zip(to_values(keys), self.inner.to_states(inner_states), strict=True))
        return [NormalizedKeyDict(pairs[start:end]) for start, end in pairwise(offsets)]

    def _nest_states(
        self, keys: pl.Series, inner_states: Sequence[pl.Series], parents: Groups
    ) -> pl.Series:
        columns = [keys, *inner_states]
        entries = pl.DataFrame({str(index): column for index, column in enumerate(columns)})
        if parents.count != 1:
            entries = entries[parents.row_indices]
        if pl.Object in entries.dtypes:
            return to_object_column(self.build_scalar_states(parents.offsets.tolist(), entries))
        return build_list_column(parents.offsets, entries.to_struct())


def can_be_native_keys(keys: pl.Series) -> bool:
    """Return whether Polars converts `keys` to correct dict keys. Its NaNs would all differ."""
    has_nan = keys.dtype.is_float() and keys.is_nan().any()
    return not (has_nan or keys.null_count() or _requires_conversion(keys.dtype))


def _requires_conversion(dtype: pl.DataType) -> bool:
    return dtype in (pl.Object, pl.Null) or dtype.is_nested() or has_nanosecond_unit(dtype)


def compute_result_dicts(states: pl.Series, inner: Aggregator) -> pl.Series:
    """Convert vectorized `ByKeyAccumulator` states to dicts of `inner`'s results, sorted by key."""
    offsets, entries = split_list_column(states)
    _, rows = select_first_rows(get_parent_indices(offsets), [(entries.struct[0], False)])
    keys, *inner_states = entries.gather(rows).struct.unnest()
    results = inner.compute_results(inner_states[: len(inner.plan.accumulators)])
    return build_result_dicts(offsets, keys, results)


def build_result_dicts(offsets: Array, keys: pl.Series, results: pl.Series) -> pl.Series:
    """Return a dict of the sorted `keys` and their `results` between each two `offsets`."""
    if can_be_native_keys(keys) and not _requires_conversion(results.dtype):
        entries = pl.DataFrame({"key": keys, "value": results}).to_struct()
        return build_list_column(offsets, entries).cast(pl.Map(keys.dtype, results.dtype))
    pairs = list(zip(map(freeze_key, to_values(keys)), to_values(results), strict=True))
    return to_object_column([dict(pairs[start:end]) for start, end in pairwise(offsets.tolist())])
