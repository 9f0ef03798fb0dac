"""All values, in input order or sorted by another field."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal.monoids.accumulator import Accumulator, make_state_mismatch_error, validate_state
from monoidal.monoids.aggregators.canonical_values import (
    RankedValues,
    to_canonical_column,
    to_canonical_value,
    to_ranked_values,
)
from monoidal.monoids.aggregators.ranking import get_parent_indices, select_first_rows, sort_by_rank
from monoidal.monoids.builtin_aggregator import (
    FIELD_PARAMETER,
    BuiltinAggregator,
    Parameter,
    bind_accumulator,
)
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.inputs.selectors import Field
from monoidal.values.columns.buffers import build_list_column, split_list_column
from monoidal.values.columns.conversion import normalize_column, to_values, upcast_column
from monoidal.values.columns.grouping import Groups
from monoidal.values.equality import NORMALIZED_TYPES, normalize_value, to_builtin


@dataclass(frozen=True)
class ListAccumulator(Accumulator[list[Any]]):
    """Collects values in input order."""

    commutative = False
    grows = True
    required_input_count = 1

    def zero(self) -> list[Any]:
        return []

    def add(self, state: list[Any], value: Any) -> list[Any]:
        state.append(_copy_value(value))
        return state

    def merge(self, state: list[Any], other: list[Any]) -> list[Any]:
        if type(other) is not list:
            raise make_state_mismatch_error("a list", repr(other))
        state += other
        return state

    def deserialize(self, data: Any) -> list[Any]:
        validate_state(type(data) is list and None not in data, "a list of values")
        return list(data)

    def update_groups(self, inputs: Sequence[Items], groups: Groups) -> pl.Series | None:
        values = inputs[0].column
        return None if values.dtype == pl.Object else _collect_groups(upcast_column(values), groups)

    def merge_groups(self, states: pl.Series, groups: Groups) -> pl.Series:
        offsets, elements = split_list_column(states)
        return _collect_groups(elements, groups.repeat_by_offsets(offsets))

    def to_states(self, states: pl.Series) -> list[list[Any]]:
        return to_values(states)

    def get_values(self, state: list[Any]) -> list[Any]:
        """Return copies of the values, in result order."""
        return list(map(_copy_value, state))

    def get_value_lists(self, states: pl.Series) -> pl.Series:
        """The vectorized `get_values`."""
        return states


@dataclass(frozen=True)
class RankedListAccumulator(ListAccumulator):
    """Collects (value, rank) pairs in any order, and sorts them only to store or present them."""

    commutative = True

    def add(self, state: RankedValues, value: Any) -> RankedValues:
        if type(value[0]) not in NORMALIZED_TYPES or type(value[1]) not in NORMALIZED_TYPES:
            value = to_canonical_value(value[0]), normalize_value(value[1])
        state.append(value)
        return state

    def serialize(self, state: RankedValues) -> RankedValues:
        return sort_by_rank(state)

    def deserialize(self, data: Any) -> RankedValues:
        for pair in super().deserialize(data):
            validate_state(type(pair) is tuple and len(pair) == 2 and pair[0] is not None, "pairs")
        return reduce(self.add, data, self.zero())

    def update_groups(self, inputs: Sequence[Items], groups: Groups) -> pl.Series | None:
        values, ranks = (items.column for items in inputs)
        if pl.Object in (values.dtype, ranks.dtype) or ranks.dtype.is_nested():
            return None
        pairs = {"value": to_canonical_column(values), "rank": normalize_column(ranks)}
        return _collect_groups(pl.DataFrame(pairs).to_struct(), groups)

    def to_states(self, states: pl.Series) -> list[RankedValues]:
        offsets, pairs = split_list_column(states)
        return to_ranked_values(offsets, *pairs.struct.unnest())

    def get_values(self, state: RankedValues) -> list[Any]:
        return [
            value if type(value) in NORMALIZED_TYPES else to_canonical_value(value)
            for value, _ in sort_by_rank(state)
        ]

    def get_value_lists(self, states: pl.Series) -> pl.Series:
        offsets, pairs = split_list_column(states)
        values, ranks = pairs.struct.unnest()
        _, rows = select_first_rows(get_parent_indices(offsets), [(ranks, False), (values, False)])
        return build_list_column(offsets, values.gather(rows))


def _copy_value(value: object) -> object:
    if type(value) in NORMALIZED_TYPES or type(value) is float:
        return value
    return copy.deepcopy(to_builtin(value))


def _collect_groups(elements: pl.Series, groups: Groups) -> pl.Series:
    """Return a list of the `elements` of each group, in row order."""
    if groups.count != 1:
        elements = elements.gather(groups.row_indices)
    return build_list_column(groups.offsets, elements)


class Concat(BuiltinAggregator[Any, list[Any], Any]):
    """The values as a list, or with a `separator` as one string.

    >>> Concat()([3, 1, 2])
    [3, 1, 2]
    >>> route = Concat("stop", order_by="at", separator="-")
    >>> route([{"stop": "b", "at": 2}, {"stop": "a", "at": 1}])
    'a-b'

    Args:
        field: A field name, expression or function. By default the item itself.
        order_by: The sort key, specified like `field`. Nulls sort last, and ties by value. Without
            it the result has the input order, which is not commutative, so engines reject it.
        separator: The string to join the values with.
        name: Identifies the functions in stored states.

    Raises:
        MonoidalError: If `separator` is not a string.
    """

    example = "concat(s, order_by=x)"
    parameters = (FIELD_PARAMETER, Parameter("order_by", Field), Parameter("separator", str))

    def __init__(
        self,
        field: Field = None,
        *,
        order_by: Field = None,
        separator: str | None = None,
        name: str | None = None,
    ) -> None:
        if not isinstance(separator, str | None):
            raise MonoidalError(f"`separator` must be a string; got {separator!r:.60}")
        self.separator = separator
        self._collector = ListAccumulator() if order_by is None else RankedListAccumulator()
        fields = [field] if order_by is None else [field, order_by]
        values = bind_accumulator(self._collector, *fields)
        super().__init__(values, arguments=[field, order_by, separator], name=name)

    def finalize(self, *states: Any) -> Any:
        values = self._collector.get_values(states[0])
        return values if self.separator is None else self.separator.join(map(str, values))

    def finalize_groups(self, *states: pl.Series) -> pl.Series | None:
        lists = self._collector.get_value_lists(states[0])
        if self.separator is None:
            return lists
        offsets, values = split_list_column(lists)
        if not (values.dtype == pl.String or values.dtype.is_integer()):
            values = pl.Series(list(map(str, to_values(values))), dtype=pl.String)
        return build_list_column(offsets, values.cast(pl.String)).list.join(self.separator)
