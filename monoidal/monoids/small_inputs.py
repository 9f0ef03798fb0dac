"""Aggregation of one small array or table, as `groupby().agg` passes for each group.

The vectorized path has a fixed cost of most of a millisecond. This one costs microseconds.
"""

from functools import reduce
from typing import Any

from monoidal.monoids.accumulator import Accumulator
from monoidal.monoids.inputs.selectors import FieldSelector, IdentitySelector
from monoidal.monoids.inputs.small_columns import SmallColumn, to_small_column, to_small_columns
from monoidal.monoids.plan import AggregationPlan

#: For fewer Python values, converting them to columns costs more than the vectorized path saves.
MIN_VECTORIZED_ITEMS = 512
#: The same threshold for arrays, if every accumulator has its own `add_array`.
_MIN_VECTORIZED_ARRAY_ITEMS = 1 << 16
_ITEM = IdentitySelector()


class SmallInputAggregator:
    """Computes the state of `plan` for a small column or frame."""

    def __init__(self, plan: AggregationPlan) -> None:
        self._plan = plan
        self._field_names = sorted(plan.columns or ())
        inputs = [selector for bound in plan.accumulators for selector in bound.inputs]
        has_transforms = any(bound.transforms for bound in plan.accumulators)
        if self._field_names:
            reads_columns = all(type(selector) is FieldSelector for selector in inputs)
        else:
            reads_columns = all(selector == _ITEM for selector in inputs)
        self._reads_columns = reads_columns and not has_transforms
        #: Whether each accumulator takes the non-null values of at most one column.
        self._adds_in_bulk = self._reads_columns and all(
            len(bound.inputs) <= 1 for bound in plan.accumulators
        )
        self._bulk_steps = [
            (bound.accumulator, bool(bound.inputs), bound.single_field_name)
            for bound in plan.accumulators
        ]
        has_array_paths = self._adds_in_bulk and all(
            type(bound.accumulator).add_array is not Accumulator.add_array
            for bound in plan.accumulators
        )
        max_array_rows = _MIN_VECTORIZED_ARRAY_ITEMS if has_array_paths else MIN_VECTORIZED_ITEMS
        self._row_limits = max_array_rows, MIN_VECTORIZED_ITEMS

    def aggregate(self, data: Any) -> list[Any] | None:
        """Return one state per accumulator, or None if `data` needs the general path."""
        if not self._field_names:
            column = to_small_column(data, *self._row_limits)
            if column is None:
                return None
            if self._adds_in_bulk:
                return self._add_columns({None: column}, len(column.values))
            return self._add_items(column.to_values())
        # The scalar path of an expression may call Polars for each row.
        if not self._reads_columns:
            return None
        columns = to_small_columns(data, self._field_names, *self._row_limits)
        if columns is None:
            return None
        if self._adds_in_bulk:
            return self._add_columns(columns, len(data))
        rows = zip(*(column.to_values() for column in columns.values()), strict=True)
        return self._add_items([dict(zip(columns, row, strict=True)) for row in rows])

    def _add_columns(self, columns: dict[Any, SmallColumn], row_count: int) -> list[Any]:
        """The keys of `columns` are field names, or None for the items themselves."""
        values_by_name = {name: column.drop_nulls() for name, column in columns.items()}
        states = []
        for accumulator, has_input, name in self._bulk_steps:
            values = values_by_name[name] if has_input else [()] * row_count
            if isinstance(values, list):
                states.append(accumulator.add_values(accumulator.zero(), values))
            else:
                states.append(accumulator.add_array(accumulator.zero(), values))
        return states

    def _add_items(self, items: list[Any]) -> list[Any]:
        plan = self._plan
        return list(plan.split_state(reduce(plan.add, items, plan.zero())))
