"""Exact distinct counts in two stages, so that no worker holds all values of one key.

The first stage deduplicates (key, value) pairs, partitioned by both. Equal pairs meet in one
partition, so a key's distinct count is the sum of its counts in all partitions. The second stage
adds those counts by key, and merges them with the states of the other aggregates.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from monoidal._internal.errors import UnsuitableValueError
from monoidal.monoids.aggregator import Aggregator, MappedInputAggregator, MappedOutputAggregator
from monoidal.monoids.aggregators.count import CountAccumulator
from monoidal.monoids.aggregators.distinct import CountDistinct
from monoidal.monoids.aggregators.record import Record
from monoidal.monoids.bound_accumulator import BoundAccumulator
from monoidal.monoids.execution.state_table import StateTable
from monoidal.monoids.execution.table_combiner import TableCombiner
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.inputs.selectors import IdentitySelector
from monoidal.monoids.plan import AggregationPlan
from monoidal.values.columns.conversion import to_column, to_keys
from monoidal.values.columns.grouping import Groups, group_by_keys
from monoidal.values.hashing import to_hash_input

_VALUE_COUNT = BoundAccumulator(CountAccumulator(), (IdentitySelector(),))


@dataclass(frozen=True)
class _PartialCountAccumulator(CountAccumulator):
    """Adds the counts of the first stage, and ignores rows. It has only the vectorized path."""

    def update_groups(self, inputs: Sequence[Items], groups: Groups) -> pl.Series:
        return pl.Series(np.zeros(groups.count, np.int64))


@dataclass(frozen=True)
class _PairTable(StateTable):
    """Has no states. Its last key is the value, which need not have a portable hash."""

    def get_partition_keys(self, frame: pl.DataFrame) -> list[pl.Series]:
        *keys, values = self.get_keys(frame)
        if values.dtype == pl.Object or values.dtype.is_nested():
            values = to_column(list(map(_to_hash_input_or_none, to_keys(values))))
        return [*keys, values]


def _to_hash_input_or_none(value: object) -> bytes | None:
    """The hash of the result is that of `value`, if it has one."""
    try:
        return to_hash_input(value)
    except UnsuitableValueError:
        return None


@dataclass(frozen=True)
class DistinctCountPlan:
    """Splits the aggregation of `source` into the two stages.

    The first stage has a table of pairs for each of `counted_indices`, the accumulators whose
    values are only counted, and `table` for the rest.
    """

    source: StateTable
    counted_indices: tuple[int, ...]

    @classmethod
    def create(cls, aggregator: Aggregator, source: StateTable) -> DistinctCountPlan | None:
        """Return None if `aggregator`, whose states `source` has, needs only one stage."""
        counted_indices = _find_counted_indices(aggregator)
        return cls(source, tuple(sorted(counted_indices))) if counted_indices else None

    @cached_property
    def table(self) -> StateTable:
        """The table of the second stage, in which a count replaces each list of values."""
        accumulators = list(self.source.plan.accumulators)
        for index in self.counted_indices:
            accumulators[index] = BoundAccumulator(_PartialCountAccumulator(), ())
        return StateTable(AggregationPlan(tuple(accumulators)), self.source.key_count)

    @cached_property
    def first_tables(self) -> list[StateTable]:
        """The tables of the first stage."""
        pair_table = _PairTable(AggregationPlan(()), self.source.key_count + 1)
        tables: list[StateTable] = [pair_table] * len(self.counted_indices)
        accumulators = self.source.plan.accumulators
        has_other_aggregates = len(tables) < len(accumulators)
        # A key must be output even if every filter drops all of its rows.
        if has_other_aggregates or all(map(_has_filter, accumulators)):
            tables.append(self.table)
        return tables

    def iter_inputs(
        self, keys: Sequence[pl.Series], items: Items
    ) -> Iterator[tuple[Sequence[pl.Series], Items]]:
        """Yield the keys and items for each of `first_tables`."""
        for index in self.counted_indices:
            yield _select_pairs(self.source.plan.accumulators[index], keys, items)
        if len(self.first_tables) > len(self.counted_indices):
            yield keys, items

    def to_states(self, table_index: int, frame: pl.DataFrame) -> pl.DataFrame:
        """Convert a combined frame of one of `first_tables` to a state frame of `table`."""
        if table_index == len(self.counted_indices):
            return frame
        *keys, values = frame.get_columns()
        groups, group_keys = group_by_keys(keys, frame.height)
        states = [pl.Series(dtype=pl.Null).clear(groups.count)] * len(self.source.plan.accumulators)
        index = self.counted_indices[table_index]
        states[index] = _VALUE_COUNT.update_groups(Items(values), groups)
        return self.table.build_state_frame(group_keys, states)


class DistinctCountCombiner:
    """The map side of the first stage: a `TableCombiner` for each table, used as one."""

    def __init__(self, plan: DistinctCountPlan, partitions: int) -> None:
        self._plan = plan
        self._partitions = partitions
        self._combiners = [TableCombiner(table, partitions) for table in plan.first_tables]

    @property
    def buffered_bytes(self) -> int:
        return sum(combiner.buffered_bytes for combiner in self._combiners)

    def add(self, keys: Sequence[pl.Series], items: Items) -> None:
        inputs = self._plan.iter_inputs(keys, items)
        for combiner, table_inputs in zip(self._combiners, inputs, strict=True):
            combiner.add(*table_inputs)

    def compact(self) -> None:
        for combiner in self._combiners:
            combiner.compact()

    def fits_one_partition(self) -> bool:
        return all(combiner.fits_one_partition() for combiner in self._combiners)

    def use_one_partition(self) -> None:
        for combiner in self._combiners:
            combiner.use_one_partition()

    def flush(self, *, compacts: bool = True) -> Iterator[tuple[int, pl.DataFrame]]:
        """Each table has its own range of `partitions` ids."""
        for table_index, combiner in enumerate(self._combiners):
            for partition_id, frame in combiner.flush(compacts=compacts):
                yield table_index * self._partitions + partition_id, frame


def _has_filter(bound: BoundAccumulator) -> bool:
    return any(transform.is_filter for transform in bound.transforms)


def _select_pairs(
    bound: BoundAccumulator, keys: Sequence[pl.Series], items: Items
) -> tuple[list[pl.Series], Items]:
    """Return `keys` and the input of `bound`, for the items that pass its filters. Keep nulls."""
    for transform in bound.transforms:
        if transform.is_filter:
            mask = transform.compute_mask(items)
            items = items.where(mask)
            keys = [Items(key).where(mask).column for key in keys]
        else:
            items = items.select(transform.selector)
    return [*keys, items.select(bound.inputs[0]).column], items


def _find_counted_indices(aggregator: Aggregator) -> set[int]:
    """Return the indices of the accumulators that only a `CountDistinct` finalizes."""
    if type(aggregator) is CountDistinct:
        return {0}
    if type(aggregator) is MappedInputAggregator or type(aggregator) is MappedOutputAggregator:
        return _find_counted_indices(aggregator.inner)
    if type(aggregator) is not Record:
        return set()
    accumulators = aggregator.plan.accumulators
    counted_indices = set(range(len(accumulators)))
    for field in aggregator.fields.values():
        field_indices = _find_counted_indices(field)
        for field_index, bound in enumerate(field.plan.accumulators):
            if field_index not in field_indices:
                counted_indices.discard(accumulators.index(bound))
    return counted_indices
