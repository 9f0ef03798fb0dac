"""How an aggregation gets keys and items from its input elements, and builds its output elements.

`split_elements` and `present_frame` are the vectorized path, which uses `Shuffle`. `iter_pairs` and
`present_result` are the scalar path, for the windowing that `Shuffle` does not support.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from operator import itemgetter
from typing import Any, Self

import polars as pl

from monoidal._internal.errors import UnsuitableValueError
from monoidal.monoids import Aggregator
from monoidal.monoids.execution.in_mapper import compute_result_pairs
from monoidal.monoids.execution.regrouping import Regrouping
from monoidal.monoids.execution.state_table import StateTable
from monoidal.monoids.inputs.items import Items, iter_rows
from monoidal.monoids.inputs.selectors import Selector
from monoidal.monoids.inputs.tables import contains_table
from monoidal.pipelines.aggregation.combine import validate_aggregator
from monoidal.pipelines.batch import Batch
from monoidal.values.columns.conversion import rows_to_frame, to_key_column


class ElementAdapter(ABC):
    def __init__(self, aggregator: Aggregator, key_count: int) -> None:
        validate_aggregator(aggregator)
        self.aggregator = aggregator
        self.table = StateTable(aggregator.plan, key_count)
        #: The fields that at least one item must have.
        self.required_fields = aggregator.plan.columns or frozenset()
        #: Whether one item contributes to several results, which only the scalar path handles.
        self.has_fan_out = False

    @abstractmethod
    def split_elements(self, elements: Items) -> tuple[Sequence[pl.Series], Items]:
        """Return the key columns and the items of `elements`."""

    @abstractmethod
    def present_frame(self, states: pl.DataFrame, from_batches: bool) -> Iterable[object]:
        """Return the output elements for a state frame of `table`."""

    @abstractmethod
    def expand_tables(self, element: object) -> Iterator[object]:
        """Yield one element for each item of `element`, which may be or contain a table."""

    @abstractmethod
    def iter_pairs(self, element: object) -> Iterator[tuple[object, object]]:
        """Yield the (key, item) pairs of one element."""

    @abstractmethod
    def present_result(self, key: Any, result: Any, from_batches: bool) -> object:
        """Return the output element for one key."""


class TableAdapter(ElementAdapter):
    """For rows or batches, whose keys are computed by the selectors in `keys`."""

    def __init__(
        self,
        aggregator: Aggregator,
        keys: Mapping[str, Selector],
        regrouping: Regrouping,
        *other_selectors: Selector,
    ) -> None:
        super().__init__(aggregator, len(keys))
        regrouping.validate_names(aggregator)
        self.keys = keys
        self.regrouping = regrouping
        self.has_fan_out = regrouping.has_fan_out
        self._other_selectors = other_selectors
        self._collect_columns()

    def replace_keys(self, keys: Mapping[str, Selector]) -> Self:
        """Return a copy in which `keys` define the keys of the same names."""
        adapter = copy(self)
        adapter.keys = {name: keys.get(name, selector) for name, selector in self.keys.items()}
        adapter._collect_columns()
        return adapter

    def _collect_columns(self) -> None:
        selectors = [*self.keys.values(), *self._other_selectors]
        column_sets = [self.aggregator.plan.columns, *(selector.columns for selector in selectors)]
        self.required_fields = frozenset().union(*filter(None, column_sets))
        #: The input columns that are read, or None if any may be.
        self.columns = None if None in column_sets else self.required_fields

    def split_elements(self, elements: Items) -> tuple[Sequence[pl.Series], Items]:
        return [elements.select(key).key_column for key in self.keys.values()], elements

    def present_frame(self, states: pl.DataFrame, from_batches: bool) -> Iterable[object]:
        return present_results(self.aggregator, self.regrouping.keys, states, from_batches)

    def expand_tables(self, element: object) -> Iterator[object]:
        return iter_rows(element)

    def iter_pairs(self, element: object) -> Iterator[tuple[object, object]]:
        for row in iter_rows(element):
            key = tuple(selector.select_value(row) for selector in self.keys.values())
            if self.regrouping.has_fan_out:
                for output_key in self.regrouping.iter_output_keys(key):
                    yield output_key, row
            else:
                yield key, row

    def present_result(self, key: Any, result: Any, from_batches: bool) -> object:
        row = dict(zip(self.regrouping.output_keys, key, strict=True))
        row |= result if self.aggregator.names else {"value": result}
        return Batch(rows_to_frame([row])) if from_batches else row


class PairAdapter(ElementAdapter):
    """For (key, item) pairs. An item that is a table stands for its rows."""

    def __init__(self, aggregator: Aggregator) -> None:
        super().__init__(aggregator, key_count=1)

    def split_elements(self, elements: Items) -> tuple[Sequence[pl.Series], Items]:
        pairs = elements.values
        if (
            elements.is_columnar
            or set(map(type, pairs)) != {tuple}
            or set(map(len, pairs)) != {2}
            or contains_table(map(itemgetter(1), pairs))
        ):
            pairs = [pair for element in pairs for pair in self.iter_pairs(element)]
        keys = list(map(itemgetter(0), pairs))
        items = list(map(itemgetter(1), pairs))
        return [to_key_column(keys)], Items(items)

    def present_frame(self, states: pl.DataFrame, from_batches: bool) -> Iterable[object]:
        return compute_result_pairs(self.aggregator, states)

    def expand_tables(self, element: object) -> Iterator[object]:
        return self.iter_pairs(element)

    def iter_pairs(self, element: object) -> Iterator[tuple[object, object]]:
        if not isinstance(element, tuple | list) or len(element) != 2:
            raise UnsuitableValueError(
                f"AggregateByKey takes (key, item) pairs, and got {element!r:.60};"
                " use Aggregate for tables"
            )
        key, item = element
        for row in iter_rows(item):
            yield key, row

    def present_result(self, key: Any, result: Any, from_batches: bool) -> object:
        return key, result


def present_results(
    aggregator: Aggregator, key_names: Sequence[str], states: pl.DataFrame, from_batches: bool
) -> Iterable[object]:
    """Return the results of a state frame as one batch if `from_batches`, and otherwise as rows."""
    columns = states.get_columns()
    key_count = len(key_names)
    output_columns = dict(zip(key_names, columns[:key_count], strict=True))
    # Type trackers may follow the aggregator's states.
    state_columns = columns[key_count : key_count + len(aggregator.plan.accumulators)]
    for column in aggregator.compute_result_columns(state_columns):
        output_columns[column.name] = column
    batch = Batch(pl.DataFrame(output_columns))
    return [batch] if from_batches else iter_rows(batch)
