"""Adds lists of field values to scalar states, on the path that is fastest for their lengths.

The values of a state are one flat list: for each item, its fields in the order of their names. If
the plan reads whole items, they are the items.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from itertools import batched, chain, compress
from operator import is_not_none
from typing import Any

import numpy as np
import polars as pl

from monoidal.monoids.accumulator import Accumulator
from monoidal.monoids.aggregators.by_key import ByKeyAccumulator
from monoidal.monoids.bound_accumulator import BoundAccumulator
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.inputs.selectors import (
    DerivedSelector,
    ExpressionSelector,
    FieldSelector,
    IdentitySelector,
    Selector,
)
from monoidal.monoids.plan import AggregationPlan
from monoidal.values.columns.conversion import to_column
from monoidal.values.columns.grouping import Groups

#: Below these counts, calling the kernels and converting their states costs more than it saves.
_MIN_KERNEL_ITEMS = 1 << 15
_MIN_KERNEL_ITEMS_PER_STATE = 32
#: Below this count, adding the values in bulk is slower than adding each item on arrival.
_MIN_BULK_ITEMS_PER_STATE = 8
#: From this count, an expression is vectorized: its scalar path may call Polars for each item.
_MIN_EXPRESSION_ITEMS = 16


class BulkUpdater:
    def __init__(self, plan: AggregationPlan) -> None:
        self._plan = plan
        #: The fields of an item that are listed, or None if the item itself is.
        self.names = None if plan.columns is None else sorted(plan.columns)
        self.has_expression = _has_expression(plan)
        selectors = [IdentitySelector()] if self.names is None else map(FieldSelector, self.names)
        #: The index of each value among those of one item.
        self._offsets: dict[Selector, int] = {key: index for index, key in enumerate(selectors)}
        self._reads_values_directly = all(
            not bound.transforms and self._offsets.keys() >= set(bound.inputs)
            for bound in plan.accumulators
        )
        #: Whether an item whose listed values are all null changes no state.
        self.ignores_nulls = all(map(_ignores_nulls, plan.accumulators))
        # A state that grows takes longer to convert from a column than to update in Python.
        self._prefers_kernels = not (plan.grows or plan.runs_user_code)

    @property
    def is_beneficial(self) -> bool:
        """Whether `update_states` can be faster than adding each item on arrival."""
        if not self._offsets or self.has_expression:
            return bool(self._offsets)
        first, *others = self._plan.accumulators
        if len(first.inputs) > 1 and not others:
            return False  # Listing several values takes longer than one scalar update.
        return self._prefers_kernels or self._reads_values_directly

    def update_states(self, states: list[Any], value_lists: Sequence[list[Any]]) -> bool:
        """Add `value_lists[i]` to `states[i]`. Return whether that was faster than single adds."""
        item_count = sum(map(len, value_lists)) // len(self._offsets)
        items_per_state = item_count // len(states)
        use_kernels = (
            self._prefers_kernels
            and item_count >= _MIN_KERNEL_ITEMS
            and items_per_state >= _MIN_KERNEL_ITEMS_PER_STATE
        )
        new_states = None
        if use_kernels or (self.has_expression and item_count >= _MIN_EXPRESSION_ITEMS):
            # The scalar path is the specification, so it determines the error.
            with suppress(Exception):
                new_states = self._aggregate_vectorized(value_lists, use_kernels)
        if new_states is not None:
            states[:] = map(self._plan.merge, states, new_states, strict=True)
            return True
        add_values = self._add_inputs if self._reads_values_directly else self._add_items
        states[:] = [add_values(*pair) for pair in zip(states, value_lists, strict=True)]
        is_bulk = self._reads_values_directly and items_per_state >= _MIN_BULK_ITEMS_PER_STATE
        return is_bulk or self.has_expression

    def _aggregate_vectorized(
        self, value_lists: Sequence[list[Any]], use_kernels: bool
    ) -> list[Any] | None:
        """Return the state of each list, or None if the values have no native column type."""
        width = len(self._offsets)
        values = list(chain.from_iterable(value_lists))
        if self.names is None:
            items = Items(values)
            is_native = items.column.dtype != pl.Object
        else:
            columns = dict(
                zip(self.names, map(to_column, _split_fields(values, width)), strict=True)
            )
            items = Items(pl.DataFrame(columns))
            is_native = all(column.dtype != pl.Object for column in columns.values())
        if not is_native and not self.has_expression:
            return None
        sizes = np.fromiter(map(len, value_lists), np.int64) // width
        groups = Groups(np.repeat(np.arange(len(sizes), dtype=np.int32), sizes), len(sizes))
        plan = self._plan if use_kernels else _disable_kernels(self._plan)
        return plan.to_states(plan.update_groups(items, groups))

    def _add_items(self, state: Any, values: list[Any]) -> Any:
        items: Iterable[object] = values
        if (names := self.names) is not None:
            rows = batched(values, len(names), strict=True)
            items = [dict(zip(names, row, strict=True)) for row in rows]
        add = self._plan.add
        return reduce(add, items, state)

    def _add_inputs(self, state: Any, values: list[Any]) -> Any:
        """Pass the values to the accumulators without building the items."""
        plan = self._plan
        fields = _split_fields(values, len(self._offsets))
        parts = []
        for bound, part in zip(plan.accumulators, plan.split_state(state), strict=True):
            columns = [fields[self._offsets[selector]] for selector in bound.inputs]
            inputs = _drop_null_inputs(bound, columns) if columns else [()] * len(fields[0])
            parts.append(bound.accumulator.add_values(part, inputs))
        return plan.join_states(parts)


def _split_fields(values: list[Any], width: int) -> list[list[Any]]:
    return [values] if width == 1 else [values[offset::width] for offset in range(width)]


def _drop_null_inputs(bound: BoundAccumulator, columns: list[list[Any]]) -> list[Any]:
    """Return the values that `Accumulator.add` takes, from one list per input."""
    if len(columns) == 1:
        return list(filter(is_not_none, columns[0]))
    rows: Iterable[object] = zip(*columns, strict=True)
    if required_columns := columns[: bound.accumulator.required_input_count]:
        masks = [map(is_not_none, column) for column in required_columns]
        rows = compress(rows, map(all, zip(*masks, strict=True)))
    return list(rows)


@dataclass(frozen=True)
class _ScalarAccumulator(Accumulator[Any]):
    """Hides the vectorized path of `inner`."""

    inner: Accumulator[Any]

    @property
    def required_input_count(self) -> int | None:  # type: ignore[override]
        return self.inner.required_input_count

    def zero(self) -> Any:
        return self.inner.zero()

    @property
    def add(self) -> Any:
        return self.inner.add


def _disable_kernels(plan: AggregationPlan) -> AggregationPlan:
    """Return a plan that vectorizes its selectors, and computes the same states in Python."""
    accumulators = [
        bound
        if _has_nested_expression(bound.accumulator)
        else replace(bound, accumulator=_ScalarAccumulator(bound.accumulator))
        for bound in plan.accumulators
    ]
    return AggregationPlan(tuple(accumulators))


def _ignores_nulls(bound: BoundAccumulator) -> bool:
    required_inputs = bound.inputs[: bound.accumulator.required_input_count]
    sources = map(_get_source, required_inputs)
    return not bound.transforms and any(isinstance(source, FieldSelector) for source in sources)


def _has_expression(plan: AggregationPlan) -> bool:
    return any(
        _has_nested_expression(bound.accumulator)
        or any(map(_is_expression, bound.inputs))
        or any(_is_expression(transform.selector) for transform in bound.transforms)
        for bound in plan.accumulators
    )


def _has_nested_expression(accumulator: Accumulator[Any]) -> bool:
    return isinstance(accumulator, ByKeyAccumulator) and _has_expression(accumulator.inner)


def _is_expression(selector: Selector) -> bool:
    return isinstance(_get_source(selector), ExpressionSelector)


def _get_source(selector: Selector) -> Selector:
    return _get_source(selector.source) if isinstance(selector, DerivedSelector) else selector
