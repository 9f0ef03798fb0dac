"""Sliding windows on the vectorized path, for any accumulator, from `merge_groups` alone.

Two stacks share partial merges between windows, but one window at a time. Here all windows do so at
once: each two adjacent windows share their intersection, and the intersections are sliding windows
again, half as many. So the merges per window are a geometric series, whatever its length.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal._internal.object_size import estimate_frame_size, estimate_object_size
from monoidal.monoids.bound_accumulator import BoundAccumulator
from monoidal.monoids.plan import AggregationPlan
from monoidal.values.columns.buffers import lengths_to_offsets, to_readonly_array
from monoidal.values.columns.grouping import Groups
from monoidal.values.columns.ranges import Ranges, concat_ranges

#: The approximate size of the window states that exist at one time.
MAX_CHUNK_BYTES = 16 << 20
#: Up to this many copies of each state, windows are merged without sharing.
_MAX_DIRECT_COPIES = 3


def merge_windows_by_kernel(
    bound: BoundAccumulator, states: pl.Series, ranges: Ranges
) -> pl.Series | None:
    """Return `Accumulator.merge_windows` for a column that may have null states."""
    if states.dtype in (pl.Object, pl.Null):
        return None
    if states.has_nulls():
        ranges = ranges.map_offsets(lengths_to_offsets(to_readonly_array(states.is_not_null())))
        states = states.drop_nulls()
    return bound.accumulator.merge_windows(states, ranges)


def iter_window_states(
    plan: AggregationPlan, states: Sequence[pl.Series], ranges: Ranges
) -> Iterator[list[pl.Series]]:
    """Yield the merged `states` of each range, in chunks of about `MAX_CHUNK_BYTES`."""
    pairs = zip(plan.accumulators, states, strict=True)
    if len(ranges) == 1 or _fits_in_chunk(plan, states, ranges):
        yield [_merge_windows(bound, column, ranges) for bound, column in pairs]
        return
    middle = len(ranges) // 2
    for half in (ranges[:middle], ranges[middle:]):
        yield from iter_window_states(plan, *_coarsen_states(plan.accumulators, states, half))


def _fits_in_chunk(plan: AggregationPlan, states: Sequence[pl.Series], ranges: Ranges) -> bool:
    """A window's state is no larger than its parts together, or than the state of all rows."""
    # A sparse sketch expands to a full table in its result.
    budget = MAX_CHUNK_BYTES - len(ranges) * estimate_object_size(plan.zero())
    if budget < 0:
        return False
    row_count = len(states[0])
    total_bytes = estimate_size(states)
    if total_bytes * len(ranges) <= budget:
        return True
    sizes = np.sum([_estimate_row_sizes(column) for column in states], axis=0)
    if ranges.sum_counts(sizes).sum() * total_bytes / sizes.sum() <= budget:
        return True
    merged = plan.merge_groups([states], Groups.create_single(row_count))
    return estimate_size(merged) * len(ranges) <= budget


def estimate_size(columns: Sequence[pl.Series]) -> int:
    return sum(estimate_frame_size(column.to_frame()) for column in columns)


def _estimate_row_sizes(column: pl.Series) -> Array:
    """Return the relative size of each state: one, plus the elements of its lists."""
    if column.dtype == pl.Struct:
        return np.sum(list(map(_estimate_row_sizes, column.struct.unnest())), axis=0)
    if column.dtype == pl.List:
        return to_readonly_array(column.list.len().fill_null(0).cast(pl.Int64) + 1)
    return np.ones(len(column), np.int64)


def _coarsen_states(
    bounds: Sequence[BoundAccumulator], states: Sequence[pl.Series], ranges: Ranges
) -> tuple[list[pl.Series], Ranges]:
    """Drop the states outside of `ranges`, and merge those that no bound separates."""
    rows, ranges = trim_ranges(ranges, len(states[0]))
    columns = [column[rows] for column in states]
    panes, pane_ranges = ranges.split_into_panes(len(columns[0]))
    if 4 * panes.count > 3 * len(panes.ids):
        return columns, ranges
    pairs = zip(bounds, columns, strict=True)
    return [bound.merge_groups([column], panes) for bound, column in pairs], pane_ranges


def trim_ranges(ranges: Ranges, row_count: int) -> tuple[slice, Ranges]:
    """Like `Ranges.trim`, but keep at least one row, which gives empty windows their dtype."""
    rows, trimmed = ranges.trim()
    if rows.start == rows.stop and row_count:
        rows = slice(0, 1)
    return rows, trimmed


def _merge_windows(bound: BoundAccumulator, states: pl.Series, ranges: Ranges) -> pl.Series:
    if states.dtype == pl.Null:
        return states.clear(len(ranges))
    if (merged := merge_windows_by_kernel(bound, states, ranges)) is not None:
        return merged
    lengths = ranges.lengths
    if lengths.sum() <= _MAX_DIRECT_COPIES * len(states):
        # An extra group has one state, because `merge_groups` may decline an empty column.
        part, ids = _gather_ranges(states, np.append(ranges.starts, 0), np.append(lengths, 1))
        return bound.merge_groups([part], Groups(ids, len(ranges) + 1)).head(len(ranges))
    window_ids = np.arange(len(ranges), dtype=np.int32)
    shared_starts = ranges.starts[np.minimum(window_ids[::2] + 1, len(ranges) - 1)]
    shared = Ranges(shared_starts, np.maximum(shared_starts, ranges.ends[::2]))
    (panes,), pane_ranges = _coarsen_states([bound], [states], shared)
    pair_ids = window_ids // 2
    intersections = _merge_windows(bound, panes, pane_ranges).gather(pair_ids)
    head_ends = np.minimum(shared.starts[pair_ids], ranges.ends)
    tail_starts = np.minimum(shared.ends[pair_ids], ranges.ends)
    heads, head_ids = _gather_ranges(states, ranges.starts, head_ends - ranges.starts)
    tails, tail_ids = _gather_ranges(states, tail_starts, ranges.ends - tail_starts)
    groups = Groups(np.concatenate([head_ids, window_ids, tail_ids]), len(ranges))
    return bound.merge_groups([heads, intersections, tails], groups)


def _gather_ranges(states: pl.Series, starts: Array, lengths: Array) -> tuple[pl.Series, Array]:
    """Return the states of all ranges, concatenated, and the index of the range of each."""
    range_ids = np.repeat(np.arange(len(starts), dtype=np.int32), lengths)
    return states.gather(concat_ranges(starts, lengths)), range_ids
