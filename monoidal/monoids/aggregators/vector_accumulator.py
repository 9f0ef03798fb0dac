"""The accumulator of vectors: one exact sum per component."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from monoidal._internal.errors import UnsuitableValueError
from monoidal._internal.jit import Array
from monoidal.monoids.accumulator import Accumulator, make_state_mismatch_error, validate_state
from monoidal.monoids.aggregators.vector_codec import VectorCodec
from monoidal.monoids.aggregators.vector_inputs import to_components, to_vector_column
from monoidal.monoids.exact_sum.sum_accumulator import ExactSumAccumulator
from monoidal.monoids.exact_sum.sum_state import ExactSumState, add_value
from monoidal.monoids.inputs.items import Items
from monoidal.values.columns.buffers import (
    build_list_column,
    lengths_to_offsets,
    split_list_column,
    to_readonly_array,
)
from monoidal.values.columns.grouping import Groups

#: One sum per component. It is empty if every sum would be the zero state.
type VectorState = list[ExactSumState]

_SUM = ExactSumAccumulator()
#: Vectors are summed in blocks, whose temporary arrays stay in the CPU's cache.
_COMPONENTS_PER_BLOCK = 1 << 18


@dataclass(frozen=True)
class VectorAccumulator(Accumulator[VectorState]):
    """A vectorized state is a list of the vectorized states of `ExactSumAccumulator`."""

    has_inverse = True
    grows = True

    def zero(self) -> VectorState:
        return []

    def add(self, state: VectorState, value: object) -> VectorState:
        components = to_components(value)
        if all(component is None for component in components):
            return state
        state = _match_length(state, len(components))
        for total, component in zip(state, components, strict=True):
            if component is not None:
                add_value(total, component)
        return _clear_if_zero(state)

    def merge(self, state: VectorState, other: VectorState) -> VectorState:
        if type(other) is not list:
            raise make_state_mismatch_error("a vector of sums", repr(other))
        if not other:
            return state
        sums = map(_SUM.merge, _match_length(state, len(other)), other, strict=True)
        state[:] = _clear_if_zero(list(sums))  # In place, so that a failed subtraction is undone.
        return state

    def invert(self, state: VectorState) -> VectorState:
        return list(map(_SUM.invert, state))

    def compare_to_zero(self, state: VectorState) -> int:
        signs = [0, *map(_SUM.compare_to_zero, state)]
        return min(signs) or max(signs)

    def update_groups(self, inputs: Sequence[Items], groups: Groups) -> pl.Series | None:
        vectors = to_vector_column(inputs[0])
        if vectors is None:
            return None
        # In group order, a block has few groups, and only a group at its edge is in several.
        rows_per_block = _COMPONENTS_PER_BLOCK // len(vectors[0]) + 1
        blocks = []
        block_group_ids = []
        for start in range(0, len(vectors), rows_per_block):
            rows = groups.row_indices[start : start + rows_per_block]
            group_ids, local_ids = np.unique(groups.ids[rows], return_inverse=True)
            block = _sum_vectors(vectors.gather(rows), Groups(local_ids, len(group_ids)))
            if block is None:
                return None
            blocks.append(block)
            block_group_ids.append(group_ids)
        block_groups = Groups(np.concatenate(block_group_ids), groups.count)
        return self.merge_groups(pl.concat(blocks, rechunk=True), block_groups)

    def merge_groups(self, states: pl.Series, groups: Groups) -> pl.Series | None:
        if np.array_equal(groups.ids, np.arange(groups.count)):
            return states
        offsets, sums = split_list_column(states)
        merged_offsets, component_groups = _group_components(np.diff(offsets), groups)
        merged = _SUM.merge_groups(sums, component_groups) if len(sums) else sums
        if merged is None:
            return None
        merged_states = build_list_column(merged_offsets, merged)
        if (merged.struct.field("count") != 0).all():
            return merged_states
        signs = self.compare_groups_to_zero(merged_states)
        return None if signs is None else _select_lists(merged_offsets, merged, signs != 0)

    def invert_groups(self, states: pl.Series) -> pl.Series | None:
        offsets, sums = split_list_column(states)
        inverses = _SUM.invert_groups(sums)
        return None if inverses is None else build_list_column(offsets, inverses)

    def compare_groups_to_zero(self, states: pl.Series) -> Array | None:
        offsets, sums = split_list_column(states)
        if (signs := _SUM.compare_groups_to_zero(sums)) is None:
            return None
        return np.where(_test_any(offsets, signs < 0), -1, _test_any(offsets, signs > 0))

    def to_states(self, states: pl.Series) -> list[VectorState]:
        offsets, sums = split_list_column(states)
        sum_states = _SUM.to_states(sums)
        return [sum_states[start:end] for start, end in pairwise(offsets.tolist())]

    def serialize(self, state: VectorState) -> list[Any]:
        return list(map(_SUM.serialize, state))

    def deserialize(self, data: Any) -> VectorState:
        validate_state(type(data) is list, "a list of sums")
        return _clear_if_zero(list(map(_SUM.deserialize, data)))

    @property
    def state_codec(self) -> VectorCodec:
        return VectorCodec(self, _SUM.state_codec)


def _match_length(state: VectorState, length: int) -> VectorState:
    """Return `state`, or `length` zero sums if it is empty."""
    if state and len(state) != length:
        raise _make_length_error(len(state), length)
    return state or [_SUM.zero() for _ in range(length)]


def _clear_if_zero(state: VectorState) -> VectorState:
    return state if any(total.count or _SUM.compare_to_zero(total) for total in state) else []


def _make_length_error(*lengths: int) -> UnsuitableValueError:
    return UnsuitableValueError(
        f"vectors must have equal lengths; got {min(lengths)} and {max(lengths)} components"
    )


def _sum_vectors(vectors: pl.Series, groups: Groups) -> pl.Series | None:
    lists = vectors.arr.to_list() if vectors.dtype == pl.Array else vectors
    offsets, components = split_list_column(lists)
    lengths = np.diff(offsets)
    if not components.null_count():
        state_offsets, component_groups = _group_components(lengths, groups)
    else:
        is_valid = to_readonly_array(components.is_not_null())
        has_values = _test_any(offsets, is_valid)
        state_offsets, component_groups = _group_components(lengths * has_values, groups)
        component_groups = component_groups.filter_rows(is_valid[np.repeat(has_values, lengths)])
        components = components.drop_nulls()
    sums = _SUM.update_groups([Items(components)], component_groups)
    return None if sums is None else build_list_column(state_offsets, sums)


def _group_components(lengths: Array, groups: Groups) -> tuple[Array, Groups]:
    """Group the components of vectors by their vector's group and their index in it.

    Return the offsets of each of `groups` among the new groups too. Empty vectors are ignored.
    """
    group_lengths = np.zeros(groups.count, np.int64)
    np.maximum.at(group_lengths, groups.ids, lengths)
    expected_lengths = group_lengths[groups.ids]
    unequal_rows = np.flatnonzero((lengths != expected_lengths) & (lengths > 0))
    if len(unequal_rows):
        raise _make_length_error(lengths[unequal_rows[0]], expected_lengths[unequal_rows[0]])
    group_offsets = lengths_to_offsets(group_lengths)
    offsets = lengths_to_offsets(lengths)
    ids = np.repeat((group_offsets[groups.ids] - offsets[:-1]).astype(np.int32), lengths)
    ids += np.arange(len(ids), dtype=np.int32)
    return group_offsets, Groups(ids, int(group_offsets[-1]))


def _test_any(offsets: Array, mask: Array) -> Array:
    """Return whether `mask` has a true element between each two consecutive `offsets`."""
    return np.diff(lengths_to_offsets(mask)[offsets]) > 0


def _select_lists(offsets: Array, elements: pl.Series, is_selected: Array) -> pl.Series:
    """Return a list column in which the lists that are not selected are empty."""
    lengths = np.diff(offsets)
    selected_elements = elements.filter(np.repeat(is_selected, lengths))
    return build_list_column(lengths_to_offsets(lengths * is_selected), selected_elements)
