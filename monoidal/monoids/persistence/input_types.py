"""Tracks the type families of an aggregator's input fields, to check that states can be merged.

A postcode that was read as a number on Monday and as text on Tuesday would count as two distinct
values. `NA` is null among Monday's numbers, but would be counted with Tuesday's text.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from monoidal.monoids.accumulator import Accumulator
from monoidal.monoids.aggregators.count import CountAccumulator
from monoidal.monoids.bound_accumulator import BoundAccumulator
from monoidal.monoids.exact_sum.sum_accumulator import ExactSumAccumulator
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.inputs.selectors import DerivedSelector, FieldSelector, Selector
from monoidal.monoids.plan import AggregationPlan
from monoidal.values.columns.grouping import Groups
from monoidal.values.columns.type_families import get_type_families, parse_family_names

TEXT_FAMILY = parse_family_names(["text"])


@dataclass(frozen=True)
class InputTypeTracker(Accumulator[int]):
    """Accumulates a bit set of type families, on the vectorized path only.

    Each group gets the families of all groups, because only their union is used.
    """

    required_input_count = 0

    def update_groups(self, inputs: Sequence[Items], groups: Groups) -> pl.Series:
        return repeat_families(get_type_families(inputs[0].column), groups.count)

    def merge_groups(self, states: pl.Series, groups: Groups) -> pl.Series:
        return repeat_families(merge_families(states), groups.count)


@dataclass(frozen=True)
class CountedTypeTracker(InputTypeTracker):
    """For a field that is only counted. A family other than text matters only if it has nulls."""

    def update_groups(self, inputs: Sequence[Items], groups: Groups) -> pl.Series:
        column = inputs[0].column
        families = get_type_families(column)
        if families & TEXT_FAMILY:
            return repeat_families(TEXT_FAMILY, groups.count)
        return repeat_families(families if column.has_nulls() else 0, groups.count)


def repeat_families(families: int, row_count: int) -> pl.Series:
    """Return a column of tracker states that all equal `families`."""
    return pl.Series(np.full(row_count, families, np.int64))


def merge_families(states: pl.Series) -> int:
    """Return the union of a column of tracker states."""
    return int(np.bitwise_or.reduce(states.drop_nulls().cast(pl.Int64).to_numpy()))


def create_type_trackers(plan: AggregationPlan) -> dict[str, BoundAccumulator]:
    """Return a tracker for each field that `plan` reads unmapped.

    A field that is summed, and otherwise at most counted, is always numeric and needs none.
    """
    readers_by_field: dict[str, list[Accumulator[Any]]] = defaultdict(list)
    for bound in plan.accumulators:
        if not all(transform.is_filter for transform in bound.transforms):
            continue
        for source in map(_get_root_selector, bound.inputs):
            if isinstance(source, FieldSelector):
                readers_by_field[source.name].append(bound.accumulator)
    trackers = {}
    for name, readers in readers_by_field.items():
        if all(isinstance(reader, CountAccumulator) for reader in readers):
            trackers[name] = BoundAccumulator(CountedTypeTracker(), (FieldSelector(name),))
        elif not all(isinstance(r, CountAccumulator | ExactSumAccumulator) for r in readers):
            trackers[name] = BoundAccumulator(InputTypeTracker(), (FieldSelector(name),))
    return trackers


def _get_root_selector(selector: Selector) -> Selector:
    while isinstance(selector, DerivedSelector):
        selector = selector.source
    return selector
