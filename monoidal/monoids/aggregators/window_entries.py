"""Counting and ranking the entries of sliding ranges, without building the state of each range."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.monoids.aggregators import window_entry_kernels as kernels
from monoidal.monoids.aggregators.ranking import select_first_rows
from monoidal.monoids.window_reduction import reduce_windows
from monoidal.values.columns.buffers import (
    build_list_column,
    lengths_to_offsets,
    make_readonly,
    split_list_column,
    to_readonly_array,
)
from monoidal.values.columns.grouping import Groups, group_rows
from monoidal.values.columns.ranges import Ranges


class WindowEntries(NamedTuple):
    """The values and counts of `ValueCountAccumulator` states, and the ranges of those."""

    values: pl.Series
    counts: Array
    ranges: Ranges

    @classmethod
    def from_states(cls, states: pl.Series, ranges: Ranges) -> WindowEntries:
        offsets, entries = split_list_column(states)
        values, counts = entries.struct.unnest()
        return cls(values, to_readonly_array(counts), ranges.map_offsets(offsets))


def count_distinct_ids(groups: Groups, ranges: Ranges) -> Array:
    """Return the number of groups that have a row in each range."""
    ids = make_readonly(groups.ids)
    counts: Array = kernels.count_distinct_ids(ids, groups.count, ranges.starts, ranges.ends)
    return counts


def select_order_statistics(
    order: Array, counts: Array, ranges: Ranges, probabilities: Array
) -> tuple[Array, Array, Array]:
    """Return the entries on both sides of each quantile, and the weight of the upper one.

    `order` sorts the entries by value. No range may be empty.
    """
    lower_ids, upper_ids, weights = kernels.select_order_statistics(
        _invert_permutation(order), counts, ranges.starts, ranges.ends, make_readonly(probabilities)
    )
    return order[lower_ids], order[upper_ids], weights


def sort_groups(groups: Groups, keys: Iterable[tuple[pl.Series, bool]]) -> tuple[Groups, Array]:
    """Renumber `groups` in the order of `keys`, which have a row for each. Return the order too."""
    _, order = select_first_rows(Groups.create_single(groups.count), keys)
    return Groups(make_readonly(_invert_permutation(order)[groups.ids]), groups.count), order


def select_most_common(entries: WindowEntries, k: int) -> pl.Series:
    """Return a list of up to `k` (value, count) structs for each range, in `MostCommon`'s order."""
    values, counts, ranges = entries
    groups, first_rows = group_rows([values])
    groups, order = sort_groups(groups, [(values.gather(first_rows), False)])
    offsets = lengths_to_offsets(count_distinct_ids(groups, ranges).clip(max=k))
    top_ids, top_counts = kernels.select_most_common(
        groups.ids, groups.count, counts, ranges.starts, ranges.ends, offsets
    )
    pairs = pl.DataFrame({"value": values.gather(first_rows[order][top_ids]), "count": top_counts})
    return build_list_column(offsets, pairs.to_struct())


def select_first_entries(keys: Sequence[tuple[pl.Series, bool]], ranges: Ranges) -> Array:
    """Return the entry that `select_first_rows` ranks first in each range, unless it is empty."""
    _, order = select_first_rows(Groups.create_single(len(keys[0][0])), keys)
    ranks = _invert_permutation(order).astype(np.int64)
    first_entries: Array = order[reduce_windows(ranks, ranges, min, len(order))[ranges.lengths > 0]]
    return first_entries


def _invert_permutation(order: Array) -> Array:
    inverse = np.empty(len(order), np.int32)
    inverse[order] = np.arange(len(order), dtype=np.int32)
    return inverse
