"""An accumulator with the filters, mappings and fields by which items reach it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import repeat
from typing import Any

import numpy as np
import polars as pl

from monoidal._internal.errors import UnsuitableValueError
from monoidal._internal.jit import Array
from monoidal.monoids.accumulator import Accumulator
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.inputs.selectors import (
    Column,
    DerivedSelector,
    ExpressionSelector,
    Field,
    FieldSelector,
    Selector,
    TupleSelector,
    create_selector,
)
from monoidal.values.columns.buffers import to_readonly_array
from monoidal.values.columns.conversion import cast_to_common_type, to_object_column
from monoidal.values.columns.grouping import Groups
from monoidal.values.equality import BUILTIN_TYPES, to_builtin
from monoidal.values.expressions import Expression
from monoidal.values.expressions.scalar_evaluator import FieldGetter, RowEvaluator
from monoidal.values.fields import has_nested_names

#: Returns the value that `Accumulator.add` takes for an item, or None to skip the item.
type InputReader = Callable[[object], object]


@dataclass(frozen=True)
class InputTransform:
    """Filters items by `selector`, or maps each item to the value that it selects."""

    selector: Selector
    is_filter: bool

    @classmethod
    def from_source(cls, source: Field | tuple[Column, ...], is_filter: bool) -> InputTransform:
        """A string `source` is SQL, not a field name. A string in a tuple is a field name."""
        if isinstance(source, tuple):
            return cls(TupleSelector.from_columns(source), is_filter)
        field = Expression(source) if isinstance(source, str) else source
        return cls(create_selector(field), is_filter)

    def matches_item(self, item: object) -> bool:
        value = self.selector.select_value(item)
        return value if type(value) is bool else self.selector.is_true(value)

    def compile_row_evaluator(self, get_field: FieldGetter) -> RowEvaluator:
        """Return `matches_item` for rows that `get_field` reads."""
        selector = self.selector
        evaluate = selector.compile_row_evaluator(get_field)
        if isinstance(selector, ExpressionSelector) and selector.expression.is_condition:
            return evaluate

        def matches_row(row: object) -> bool:
            value = evaluate(row)
            return value if type(value) is bool else selector.is_true(value)

        return matches_row

    def compute_mask(self, items: Items) -> Array:
        conditions = items.select(self.selector)
        if conditions.column.dtype == pl.Boolean:
            return to_readonly_array(conditions.column.fill_null(False))
        return np.array(list(map(self.selector.is_true, conditions.values)), bool)

    def transform_items(self, items: Items, groups: Groups) -> tuple[Items, Groups]:
        if not self.is_filter:
            return items.select(self.selector), groups
        mask = self.compute_mask(items)
        return items.where(mask), groups.filter_rows(mask)


@dataclass(frozen=True)
class BoundAccumulator:
    """An accumulator whose `inputs` are selected from each item after `transforms` are applied."""

    accumulator: Accumulator[Any]
    inputs: tuple[Selector, ...]
    transforms: tuple[InputTransform, ...] = ()

    def prepend_transform(self, transform: InputTransform) -> BoundAccumulator:
        return replace(self, transforms=(transform, *self.transforms))

    @property
    def item_selectors(self) -> list[Selector]:
        """The selectors that read the original item, and not a value mapped from it."""
        selectors = []
        for transform in self.transforms:
            selectors.append(transform.selector)
            if not transform.is_filter:
                return selectors
        return [*selectors, *self.inputs]

    @property
    def single_field_name(self) -> str | None:
        """The name of the field that is the only input, if there is one and it is not nested."""
        match self.inputs:
            case [FieldSelector(name)] if not has_nested_names([name]):
                return name
        return None

    def create_reader(self) -> InputReader:
        select_functions = [selector.select_value for selector in self.inputs]
        if len(self.inputs) == 1:
            (select,) = select_functions
            if isinstance(self.inputs[0], DerivedSelector):
                return select  # It already converts every null to None.
            return lambda item: _convert_null_to_none(select(item))
        required_count = self.accumulator.required_input_count
        if required_count is None:
            required_count = len(self.inputs)

        def read_tuple(item: object) -> tuple[object, ...] | None:
            values: list[object] = []
            for select in select_functions:
                value = select(item)
                if value is not None and type(value) not in BUILTIN_TYPES:
                    value = _convert_null_to_none(value)
                if value is None and len(values) < required_count:
                    return None
                values.append(value)
            return tuple(values)

        match self.inputs:
            case [FieldSelector(first_name), FieldSelector(second_name)]:
                if not has_nested_names([first_name, second_name]):
                    return _create_pair_reader(first_name, second_name, required_count, read_tuple)
        return read_tuple

    def update_groups(self, items: Items, groups: Groups) -> pl.Series:
        """Return one state per group, from the vectorized path if it supports the inputs."""
        inputs = [items.select(selector) for selector in self.inputs]
        required_inputs = inputs[: self.accumulator.required_input_count]
        masks = [mask for each in required_inputs if (mask := each.get_validity_mask()) is not None]
        if masks:
            is_valid = reduce(np.logical_and, masks)
            if not is_valid.any():
                return pl.Series(dtype=pl.Null).clear(groups.count)
            inputs = [values.where(is_valid) for values in inputs]
            groups = groups.filter_rows(is_valid)
        try:
            if (states := self.accumulator.update_groups(inputs, groups)) is not None:
                return states
            return self._fold_scalar(self.accumulator.add, _zip_inputs(inputs), groups)
        except UnsuitableValueError as error:
            fields = [selector for selector in self.inputs if isinstance(selector, FieldSelector)]
            subject = " and ".join(repr(field.name) for field in fields) or "item"
            raise UnsuitableValueError(f"{subject}: {error}") from None

    def merge_groups(self, columns: Sequence[pl.Series], groups: Groups) -> pl.Series:
        """Merge states by group. Concatenated, `columns` have one state per row of `groups`."""
        cast_columns = cast_to_common_type(columns)
        if cast_columns is not None and cast_columns[0].dtype != pl.Object:
            states = pl.concat(cast_columns, rechunk=True)
            if states.dtype == pl.Null:
                return states.clear(groups.count)
            valid_groups = groups
            if states.null_count():
                valid_groups = groups.filter_rows(to_readonly_array(states.is_not_null()))
                states = states.drop_nulls()
            if (merged := self.accumulator.merge_groups(states, valid_groups)) is not None:
                return merged
        scalar_states = (state for column in columns for state in self.to_states(column))
        return self._fold_scalar(self.accumulator.merge, scalar_states, groups)

    def invert_groups(self, column: pl.Series) -> pl.Series:
        """Return the inverse of each state. A null is the zero state, and its own inverse."""
        if column.null_count() == len(column):
            return column
        if column.dtype != pl.Object and column.null_count():
            is_valid = column.is_not_null()
            indices = (is_valid.cum_sum().cast(pl.Int64) - 1).set(~is_valid, None)
            inverses = self.invert_groups(column.drop_nulls())
            if inverses.dtype != pl.Object:
                return inverses.gather(indices)
            states = inverses.to_list()
            zero = self.accumulator.zero
            return to_object_column([zero() if row is None else states[row] for row in indices])
        vectorized = None if column.dtype == pl.Object else self.accumulator.invert_groups(column)
        if vectorized is not None:
            return vectorized
        return to_object_column(list(map(self.accumulator.invert, self.to_states(column))))

    def compare_groups_to_zero(self, column: pl.Series) -> Array:
        """Return `Accumulator.compare_to_zero` of each state."""
        signs = np.zeros(len(column), np.int8)
        if column.null_count() == len(column):
            return signs
        if column.dtype != pl.Object and column.null_count():
            is_valid = to_readonly_array(column.is_not_null())
            signs[is_valid] = self.compare_groups_to_zero(column.drop_nulls())
            return signs
        if column.dtype != pl.Object:
            vectorized = self.accumulator.compare_groups_to_zero(column)
            if vectorized is not None:
                return vectorized
        signs[:] = list(map(self.accumulator.compare_to_zero, self.to_states(column)))
        return signs

    def to_states(self, column: pl.Series) -> list[Any]:
        if column.dtype == pl.Null:
            return [self.accumulator.zero() for _ in range(len(column))]
        return column.to_list() if column.dtype == pl.Object else self.accumulator.to_states(column)

    def _fold_scalar(
        self, update: Callable[[Any, Any], object], values: Iterable[object], groups: Groups
    ) -> pl.Series:
        states = [self.accumulator.zero() for _ in range(groups.count)]
        for group, value in zip(groups.ids.tolist(), values, strict=False):
            states[group] = update(states[group], value)
        return to_object_column(states)


def _zip_inputs(inputs: Sequence[Items]) -> Iterable[object]:
    """Return the value that `Accumulator.add` takes for each row."""
    if not inputs:
        return repeat(())
    if len(inputs) == 1:
        return inputs[0].values
    return zip(*(items.values for items in inputs), strict=True)


def _create_pair_reader(
    first_name: str, second_name: str, required_count: int, fallback: InputReader
) -> InputReader:
    """Return a reader that makes no call if both fields are built-in values in a dict."""

    def read_pair(item: object) -> object:
        if type(item) is dict:
            first, second = item.get(first_name), item.get(second_name)
            if (first is None and required_count) or (second is None and required_count == 2):
                return None
            if type(first) in BUILTIN_TYPES and type(second) in BUILTIN_TYPES:
                return first, second
        return fallback(item)

    return read_pair


def _convert_null_to_none(value: object) -> object:
    """Treat the null markers of pandas and NumPy as None."""
    return value if type(value) in BUILTIN_TYPES or to_builtin(value) is not None else None
