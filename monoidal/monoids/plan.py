"""The execution plan of an aggregator: a flat list of accumulators, each bound to its inputs.

Every composition of aggregators reduces to such a list. So the scalar path, the vectorized path and
serialization are each written once, here, and equal bound accumulators share one state.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.monoids.accumulator import make_state_mismatch_error, validate_state
from monoidal.monoids.bound_accumulator import BoundAccumulator, InputReader, InputTransform
from monoidal.monoids.inputs.items import Items
from monoidal.values.columns.grouping import Groups
from monoidal.values.equality import BUILTIN_TYPES

#: Bound accumulators by their index in the plan.
type _IndexedAccumulators = dict[int, BoundAccumulator]


def _group_by_first_transform(
    accumulators: _IndexedAccumulators,
) -> tuple[_IndexedAccumulators, dict[InputTransform, _IndexedAccumulators]]:
    """Return those without transforms, and the others keyed by their removed first transform."""
    untransformed = {}
    branches: dict[InputTransform, _IndexedAccumulators] = defaultdict(dict)
    for index, bound in accumulators.items():
        if bound.transforms:
            branches[bound.transforms[0]][index] = replace(bound, transforms=bound.transforms[1:])
        else:
            untransformed[index] = bound
    return untransformed, branches


def _compile_adder(accumulators: _IndexedAccumulators) -> Callable[[list[Any], object], list[Any]]:
    """Return a function that adds an item to a list of states in place."""
    untransformed, branches = _group_by_first_transform(accumulators)
    branch_adders = [(transform, _compile_adder(branch)) for transform, branch in branches.items()]
    row_counters = []
    steps: list[tuple[int, str | None, InputReader | None, Callable[[Any, Any], Any]]] = []
    previous_inputs = None
    for index, bound in untransformed.items():
        inputs = bound.inputs, bound.accumulator.required_input_count
        if bound.inputs:
            # Without a reader, a step reuses the value that the previous step read.
            reader = None if inputs == previous_inputs else bound.create_reader()
            steps.append((index, bound.single_field_name, reader, bound.accumulator.add))
        else:
            row_counters.append((index, bound.accumulator.add))
        previous_inputs = inputs

    def add_item(states: list[Any], item: Any) -> list[Any]:
        for index, count_row in row_counters:
            states[index] = count_row(states[index], ())
        is_dict = type(item) is dict
        for index, name, read, add_value in steps:
            # The most common case, a built-in value in a dict, avoids the call of `read`.
            if read and not (is_dict and name and type(value := item.get(name)) in BUILTIN_TYPES):
                value = read(item)
            if value is not None:
                states[index] = add_value(states[index], value)
        for transform, add_to_branch in branch_adders:
            if not transform.is_filter:
                add_to_branch(states, transform.selector.select_value(item))
            elif transform.matches_item(item):
                add_to_branch(states, item)
        return states

    return add_item


def _compile_single_adder(bound: BoundAccumulator) -> Callable[[Any, Any], Any]:
    """Specialize `_compile_adder` for one accumulator, whose state is not in a list."""
    if bound.transforms:
        add_to_list = _compile_adder({0: bound})
        return lambda state, item: add_to_list([state], item)[0]
    add_value = bound.accumulator.add
    if not bound.inputs:
        return add_value
    read = bound.create_reader()
    name = bound.single_field_name

    def add_item(state: Any, item: Any) -> Any:
        if not (name and type(item) is dict and type(value := item.get(name)) in BUILTIN_TYPES):
            value = read(item)
        return state if value is None else add_value(state, value)

    return add_item


def _update_groups(
    accumulators: _IndexedAccumulators, items: Items, groups: Groups
) -> dict[int, pl.Series]:
    untransformed, branches = _group_by_first_transform(accumulators)
    states = {index: bound.update_groups(items, groups) for index, bound in untransformed.items()}
    for transform, branch in branches.items():
        states |= _update_groups(branch, *transform.transform_items(items, groups))
    return states


@dataclass(frozen=True)
class AggregationPlan:
    """The product of `accumulators`. Its state is a list of their states, or the only one's."""

    accumulators: tuple[BoundAccumulator, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return AggregationPlan, (self.accumulators,)  # Omits the cached closure in `add`.

    @property
    def commutative(self) -> bool:
        return all(bound.accumulator.commutative for bound in self.accumulators)

    @property
    def has_inverse(self) -> bool:
        return all(bound.accumulator.has_inverse for bound in self.accumulators)

    @property
    def varies_with_order(self) -> bool:
        return any(bound.accumulator.varies_with_order for bound in self.accumulators)

    @property
    def grows(self) -> bool:
        return any(bound.accumulator.grows for bound in self.accumulators)

    @cached_property
    def columns(self) -> frozenset[str] | None:
        """The fields that the plan reads, or None if it may read any."""
        column_sets = [
            selector.columns for bound in self.accumulators for selector in bound.item_selectors
        ]
        return None if None in column_sets else frozenset().union(*filter(None, column_sets))

    @cached_property
    def runs_user_code(self) -> bool:
        return any(
            bound.accumulator.runs_user_code
            or any(selector.runs_user_code for selector in bound.inputs)
            or any(transform.selector.runs_user_code for transform in bound.transforms)
            for bound in self.accumulators
        )

    @cached_property
    def inverse_indices(self) -> list[int]:
        """The indices of the accumulators that have an inverse, and so may be below zero."""
        pairs = enumerate(self.accumulators)
        return [index for index, bound in pairs if bound.accumulator.has_inverse]

    def split_state(self, state: Any) -> Sequence[Any]:
        """Return one state per accumulator."""
        if len(self.accumulators) == 1:
            return (state,)
        if type(state) is not list or len(state) != len(self.accumulators):
            expected = f"a state of {len(self.accumulators)} parts"
            raise make_state_mismatch_error(expected, repr(state))
        return state

    def join_states(self, states: list[Any]) -> Any:
        """Invert `split_state`."""
        return states[0] if len(self.accumulators) == 1 else states

    def zero(self) -> Any:
        return self.join_states([bound.accumulator.zero() for bound in self.accumulators])

    @cached_property
    def add(self) -> Callable[[Any, Any], Any]:
        """The function that adds an item to a state."""
        if len(self.accumulators) == 1:
            return _compile_single_adder(self.accumulators[0])
        return _compile_adder(dict(enumerate(self.accumulators)))

    def merge(self, state: Any, other: Any) -> Any:
        if len(self.accumulators) == 1:
            return self.accumulators[0].accumulator.merge(state, other)
        parts = zip(
            self.accumulators, self.split_state(state), self.split_state(other), strict=True
        )
        return [bound.accumulator.merge(left, right) for bound, left, right in parts]

    def invert(self, state: Any) -> Any:
        parts = zip(self.accumulators, self.split_state(state), strict=True)
        return self.join_states([bound.accumulator.invert(part) for bound, part in parts])

    def compare_to_zero(self, state: Any) -> int:
        """Return a negative sign if any part of `state` has one, 0 if all are zero, or else 1."""
        parts = zip(self.accumulators, self.split_state(state), strict=True)
        signs = [bound.accumulator.compare_to_zero(part) for bound, part in parts]
        return min(signs) if min(signs) < 0 else max(signs)

    def serialize(self, state: Any) -> Any:
        parts = zip(self.accumulators, self.split_state(state), strict=True)
        return self.join_states([bound.accumulator.serialize(part) for bound, part in parts])

    def deserialize(self, data: Any) -> Any:
        validate_state(len(self.accumulators) == 1 or type(data) is list, "a list of states")
        parts = zip(self.accumulators, self.split_state(data), strict=True)
        return self.join_states([bound.accumulator.deserialize(part) for bound, part in parts])

    def upgrade(self, state: Any) -> Any:
        parts = zip(self.accumulators, self.split_state(state), strict=True)
        return self.join_states([bound.accumulator.upgrade(part) for bound, part in parts])

    def update_groups(self, items: Items, groups: Groups) -> list[pl.Series]:
        """Return one column per accumulator, with one state per group."""
        states = _update_groups(dict(enumerate(self.accumulators)), items, groups)
        return [states[index] for index in range(len(self.accumulators))]

    def merge_groups(self, parts: Sequence[Sequence[pl.Series]], groups: Groups) -> list[pl.Series]:
        """Merge states by group. Each part has one column per accumulator."""
        pairs = zip(self.accumulators, zip(*parts, strict=True), strict=True)
        return [bound.merge_groups(columns, groups) for bound, columns in pairs]

    def invert_groups(self, columns: Sequence[pl.Series]) -> list[pl.Series]:
        """Return the inverse of each row of `columns`, which has one column per accumulator."""
        pairs = zip(self.accumulators, columns, strict=True)
        return [bound.invert_groups(column) for bound, column in pairs]

    def compare_groups_to_zero(self, columns: Sequence[pl.Series]) -> Array:
        """Return `compare_to_zero` of each row of `columns`."""
        pairs = zip(self.accumulators, columns, strict=True)
        signs = np.array([bound.compare_groups_to_zero(column) for bound, column in pairs])
        min_signs = signs.min(axis=0)
        return np.where(min_signs < 0, min_signs, signs.max(axis=0))

    def to_states(self, columns: Sequence[pl.Series]) -> list[Any]:
        """Convert one column per accumulator to one state of the plan per row."""
        pairs = zip(self.accumulators, columns, strict=True)
        states = [bound.to_states(column) for bound, column in pairs]
        return states[0] if len(states) == 1 else list(map(list, zip(*states, strict=True)))
