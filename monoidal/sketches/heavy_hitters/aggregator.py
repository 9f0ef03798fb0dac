"""The `HeavyHitters` aggregator and its accumulator."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.monoids.accumulator import validate_state
from monoidal.monoids.aggregators.ranking import get_parent_indices, select_first_rows
from monoidal.monoids.builtin_aggregator import (
    FIELD_PARAMETER,
    BuiltinAggregator,
    Parameter,
    bind_accumulator,
)
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.inputs.selectors import Field
from monoidal.sketches.base.group_runs import order_by_group
from monoidal.sketches.base.sketch_base import SketchAccumulator
from monoidal.sketches.heavy_hitters import kernels
from monoidal.sketches.heavy_hitters.sketch import Hitters
from monoidal.values.columns.buffers import (
    build_list_column,
    make_readonly,
    split_list_column,
    to_readonly_array,
)
from monoidal.values.columns.column_hashing import compute_partition_ids
from monoidal.values.columns.conversion import normalize_column, to_values
from monoidal.values.columns.grouping import Groups, group_rows
from monoidal.values.equality import normalize_value

_BUCKET_COUNT = 1 << 16
_SAMPLE_ROWS = 1 << 12


@dataclass(frozen=True)
class HeavyHittersAccumulator(SketchAccumulator[Hitters]):
    """A vectorized state is a struct: total, error, and a list of values with their counters.

    A batch's frequent values are counted exactly and pruned once, which keeps the bounds tight.
    """

    capacity: int
    varies_with_order = True

    def zero(self) -> Hitters:
        return Hitters(self.capacity)

    def is_within_bounds(self, state: Hitters, values: Sequence[object]) -> bool:
        counts = Counter(map(normalize_value, values))
        bounds = {value: state.bounds(value) for value in (*counts, *state.counters.entries)}
        return (
            state.total == len(values)
            and self._is_consistent(state)
            and all(lower <= counts[value] <= upper for value, (lower, upper) in bounds.items())
        )

    def _is_consistent(self, state: Hitters) -> bool:
        counters = state.counters.entries.values()
        subtracted_total = state.error * (self.capacity + 1)
        return (
            len(counters) <= self.capacity
            and all(
                0 < excess <= lower_bound <= excess + state.error
                for lower_bound, excess in counters
            )
            and 0 <= subtracted_total <= state.total - sum(excess for _, excess in counters)
        )

    def serialize(self, state: Hitters) -> tuple[int, int, dict[Any, tuple[int, int]]]:
        return state.total, state.error, dict(self.copy_state(state).counters.items())

    def deserialize(self, data: Any) -> Hitters:
        validate_state(_is_tuple_of(data, int, int, dict), "heavy hitters")
        total, error, counters = data
        validate_state(len(counters) <= self.capacity, f"at most {self.capacity:,} values")
        are_pairs = all(_is_tuple_of(pair, int, int) for pair in counters.values())
        validate_state(are_pairs and None not in counters, "values with two counters each")
        state = Hitters(self.capacity, total, error, counters.items())
        is_consistent = self._is_consistent(state) and total < 2**63
        validate_state(is_consistent, "counters that are consistent with their total")
        return state

    def update_groups(self, inputs: Sequence[Items], groups: Groups) -> pl.Series | None:
        values = inputs[0].column
        if values.dtype == pl.Object or values.dtype.is_nested():
            return None
        totals = groups.sizes
        threshold = 0
        if groups.count == 1 and self._should_prefilter(values):
            values, threshold = self._prefilter(values)
            groups = Groups.create_single(len(values))
        pairs, rows = group_rows([values], within=groups)
        errors = np.zeros_like(totals)
        counts = pairs.sizes
        return self._prune(totals, errors, values, groups, rows, counts, counts, threshold)

    def _should_prefilter(self, values: pl.Series) -> bool:
        is_long = len(values) >= _BUCKET_COUNT >= 16 * self.capacity
        return is_long and 4 * values.head(_SAMPLE_ROWS).n_unique() > _SAMPLE_ROWS

    def _prefilter(self, values: pl.Series) -> tuple[pl.Series, int]:
        """Prune hash buckets as if they were values. Return the remaining values and the threshold.

        The bucket counters fit in the CPU cache, unlike a table of all the rare values.
        """
        buckets = Groups(compute_partition_ids([values], _BUCKET_COUNT), _BUCKET_COUNT)
        (threshold,) = kernels.find_thresholds(
            np.array([0, _BUCKET_COUNT]), make_readonly(buckets.sizes), self.capacity
        )
        return values.filter((buckets.sizes > threshold).take(buckets.ids)), threshold

    def merge_groups(self, states: pl.Series, groups: Groups) -> pl.Series:
        totals, errors, entry_lists = states.struct.unnest()
        offsets, entries = split_list_column(entry_lists)
        values, *counters = entries.struct.unnest()
        entry_groups = groups.repeat_by_offsets(offsets)
        pairs, rows = group_rows([values], within=entry_groups)
        total = to_readonly_array(groups.sum_counts(totals))
        error = to_readonly_array(groups.sum_counts(errors))
        lower_bounds, excess = (to_readonly_array(pairs.sum_counts(column)) for column in counters)
        return self._prune(total, error, values, entry_groups, rows, lower_bounds, excess)

    def _prune(
        self,
        totals: Array,
        errors: Array,
        values: pl.Series,
        groups: Groups,
        rows: Array,
        lower_bounds: Array,
        excess: Array,
        min_threshold: int = 0,
    ) -> pl.Series:
        """Keep at most `capacity` entries per group. `rows` locates each entry in `values`."""
        entry_groups = Groups(groups.ids.take(rows), groups.count)
        thresholds = kernels.find_thresholds(
            entry_groups.offsets, order_by_group(excess, entry_groups), self.capacity
        )
        thresholds = thresholds.clip(min_threshold)
        kept_indices = np.flatnonzero(excess > thresholds.take(entry_groups.ids))
        kept_groups = Groups(entry_groups.ids[kept_indices], groups.count)
        kept_indices = kept_indices[kept_groups.row_indices]
        remaining_excess = excess[kept_indices] - thresholds.take(entry_groups.ids[kept_indices])
        entries = {
            "value": normalize_column(values.gather(rows[kept_indices])),
            "lower_bound": lower_bounds[kept_indices],
            "excess": remaining_excess,
        }
        entry_lists = build_list_column(kept_groups.offsets, pl.DataFrame(entries).to_struct())
        fields = {"total": totals, "error": errors + thresholds, "entries": entry_lists}
        return pl.DataFrame(fields).to_struct()

    def to_states(self, states: pl.Series) -> list[Hitters]:
        totals, errors, entry_lists = states.struct.unnest()
        offsets, entries = split_list_column(entry_lists)
        values, lower_bounds, excess = map(to_values, entries.struct.unnest())
        counters = list(zip(values, zip(lower_bounds, excess, strict=True), strict=True))
        rows = zip(totals.to_list(), errors.to_list(), pairwise(offsets.tolist()), strict=True)
        return [
            Hitters(self.capacity, total, error, counters[start:end])
            for total, error, (start, end) in rows
        ]


def _is_tuple_of(value: object, *types: type) -> bool:
    return type(value) is tuple and tuple(map(type, value)) == types


class HeavyHitters(BuiltinAggregator[Any, Hitters, list[dict[str, Any]]]):
    """Up to `capacity` frequent values, each with a lower and an upper bound on its count.

    >>> HeavyHitters(capacity=2)("abacada")[0]
    {'value': 'a', 'lower': 4, 'upper': 4}

    With n values, the result has every value that occurs more than n / (capacity + 1) times, and
    its bounds differ by at most that. Within the bounds it may depend on the order of the items,
    unlike any other aggregator. With at most `capacity` distinct values it is exact.

    Args:
        field: The input field, expression or function; by default the item itself.
        capacity: The maximum number of values, from 1 to 2**24.
        name: Identifies a function given as `field` in stored states.

    Raises:
        MonoidalError: `capacity` is out of range.
    """

    example = "heavy_hitters(s, capacity=100)"
    parameters = (FIELD_PARAMETER, Parameter("capacity", int, 100))

    def __init__(
        self, field: Field = None, capacity: int = 100, *, name: str | None = None
    ) -> None:
        capacity = Hitters(capacity).capacity
        super().__init__(
            bind_accumulator(HeavyHittersAccumulator(capacity), field),
            arguments=[field, capacity],
            name=name,
        )

    def finalize(self, *states: Hitters) -> list[dict[str, Any]]:
        return states[0].most_common()

    def finalize_groups(self, *states: pl.Series) -> pl.Series:
        _, errors, entry_lists = states[0].struct.unnest()
        offsets, entries = split_list_column(entry_lists)
        values, lower, excess = entries.struct.unnest()
        entry_groups = get_parent_indices(offsets)
        upper = excess + errors.gather(entry_groups.ids)
        _, rows = select_first_rows(entry_groups, [(upper, True), (lower, True), (values, False)])
        hits = pl.DataFrame({"value": values, "lower": lower, "upper": upper})
        return build_list_column(offsets, hits[rows].to_struct())
