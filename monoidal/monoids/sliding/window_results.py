"""The results of an aggregator for sliding ranges of items, or of states.

Each item becomes a state, so filters, nulls and errors are those of any aggregation. Each innermost
aggregator then takes the first of these methods that supports its states:

1. `Aggregator.finalize_windows`, which updates one growing state in place.
2. `Accumulator.merge_windows`, a kernel for small states.
3. `vectorized_windows`, or for Python objects `scalar_windows`, which support every accumulator.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.monoids.aggregator import Aggregator, DelegatingAggregator, MappedOutputAggregator
from monoidal.monoids.aggregators.by_key_aggregator import ByKey
from monoidal.monoids.aggregators.record import Record
from monoidal.monoids.bound_accumulator import BoundAccumulator
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.sliding.by_key_windows import iter_result_dicts
from monoidal.monoids.sliding.scalar_windows import iter_scalar_results
from monoidal.monoids.sliding.vectorized_windows import (
    MAX_CHUNK_BYTES,
    estimate_size,
    iter_window_states,
    merge_windows_by_kernel,
    trim_ranges,
)
from monoidal.values.columns.buffers import to_readonly_array
from monoidal.values.columns.conversion import concat_columns, to_column, to_values
from monoidal.values.columns.grouping import Groups
from monoidal.values.columns.ranges import Ranges

#: A segment adds at least this many rows to its first window. Its states should fit in the cache.
MIN_SEGMENT_ROWS = 1 << 17
#: It also adds this many window lengths, which bounds the share of rows that are read twice.
_WINDOW_LENGTHS_PER_SEGMENT = 4

#: Returns the states of a slice of the rows, and the given ranges of that slice as ranges of those.
type _StateLoader = Callable[[slice, Ranges], tuple[list[pl.Series], Ranges]]


def compute_window_results(
    aggregator: Aggregator,
    items: Items,
    starts: Array,
    ends: Array,
    leading_states: Sequence[pl.Series] | None = None,
) -> list[pl.Series]:
    """Return `compute_result_columns` with one row for each `items[starts[i]:ends[i]]`.

    Neither `starts` nor `ends` may decrease.

    >>> from monoidal import Max
    >>> compute_window_results(Max(), Items([3, 1, 2]), [0, 0, 1], [1, 2, 3])[0].to_list()
    [3, 3, 2]

    `leading_states` stand for earlier items, as columns of `aggregator.plan.update_groups`. Their
    rows take the first indices, and `items` follow. So a cumulative window over a long key needs
    only the state of the previous batches.
    """
    plan = aggregator.plan
    leading_count = len(leading_states[0]) if leading_states else 0

    def load_states(rows: slice, ranges: Ranges) -> tuple[list[pl.Series], Ranges]:
        row_count = rows.stop - rows.start
        if row_count > 2 * len(ranges):
            groups, ranges = ranges.split_into_panes(row_count)
        else:
            groups = Groups.create_per_row(row_count)
        item_rows = slice(max(rows.start - leading_count, 0), max(rows.stop - leading_count, 0))
        selected = Items(items.source[item_rows])
        if not leading_states or rows.start >= leading_count:
            return plan.update_groups(selected, groups), ranges
        leading_ids, item_ids = np.split(groups.ids, [row_count - len(selected)])
        item_states = plan.update_groups(selected, Groups(item_ids, groups.count))
        parts = [[column[rows] for column in leading_states], item_states]
        ids = np.concatenate([leading_ids, np.arange(groups.count, dtype=np.int32)])
        return plan.merge_groups(parts, Groups(ids, groups.count)), ranges

    row_count = leading_count + len(items)
    if not (len(starts) and row_count):
        zeros = plan.update_groups(Items(items.source[:0]), Groups.create_single(0))
        indices = np.zeros(len(starts), np.uint32)
        return _gather_columns(aggregator.compute_result_columns(zeros), indices)
    chunks = _iter_columns(aggregator, load_states, row_count, Ranges(starts, ends))
    return list(map(_concat_results, zip(*chunks, strict=True)))


def iter_window_results(
    aggregator: Aggregator, states: Sequence[pl.Series], ranges: Ranges
) -> Iterator[list[pl.Series]]:
    """Yield chunks of `compute_result_columns`, with a row for each range of `states`, merged."""

    def load_states(rows: slice, ranges: Ranges) -> tuple[list[pl.Series], Ranges]:
        return [column[rows] for column in states], ranges

    return _iter_columns(aggregator, load_states, len(states[0]), ranges)


def _merge_window_results(
    aggregator: Aggregator, states: Sequence[pl.Series], ranges: Ranges
) -> pl.Series:
    """Return one result for each range. `states` may have more columns than `aggregator` needs."""
    record = Record(value=aggregator)
    indices = map(aggregator.plan.accumulators.index, record.plan.accumulators)
    chunks = iter_window_results(record, [states[index] for index in indices], ranges)
    return _concat_results([column for (column,) in chunks])


def _iter_columns(
    aggregator: Aggregator, load_states: _StateLoader, row_count: int, ranges: Ranges
) -> Iterator[list[pl.Series]]:
    is_new = np.ones(len(ranges), np.bool_)
    is_new[1:] = (ranges.starts[1:] != ranges.starts[:-1]) | (ranges.ends[1:] != ranges.ends[:-1])
    if 8 * np.count_nonzero(is_new) < 7 * len(ranges):
        first_ranges = np.flatnonzero(is_new)
        chunks = _iter_columns(aggregator, load_states, row_count, ranges[first_ranges])
        yield from _repeat_rows(chunks, np.diff(first_ranges, append=len(ranges)))
        return
    for segment in _iter_segments(ranges):
        states, state_ranges = load_states(*trim_ranges(segment, row_count))
        yield from _Segment(state_ranges).iter_result_columns(aggregator, states)


def _repeat_rows(chunks: Iterable[list[pl.Series]], counts: Array) -> Iterator[list[pl.Series]]:
    """Repeat row `i` of the concatenated `chunks` `counts[i]` times, in chunks of bounded size."""
    for columns in chunks:
        row_count = len(columns[0])
        rows = np.repeat(np.arange(row_count, dtype=np.uint32), counts[:row_count])
        counts = counts[row_count:]
        step = MAX_CHUNK_BYTES * row_count // (estimate_size(columns) + 1) + 1
        for start in range(0, len(rows), step):
            yield _gather_columns(columns, rows[start : start + step])


def _gather_columns(columns: Sequence[pl.Series], indices: Array) -> list[pl.Series]:
    """Polars would read a name such as `^a$` as a pattern."""
    return [column.alias("").gather(indices).alias(column.name) for column in columns]


def _iter_segments(ranges: Ranges) -> Iterator[Ranges]:
    first = 0
    while first < len(ranges):
        length = ranges.ends[first] - ranges.starts[first]
        max_end = ranges.ends[first] + max(MIN_SEGMENT_ROWS, _WINDOW_LENGTHS_PER_SEGMENT * length)
        end = int(np.searchsorted(ranges.ends, max_end, "right"))
        yield ranges[first:end]
        first = end


def _concat_results(chunks: Sequence[pl.Series]) -> pl.Series:
    column = concat_columns(chunks)
    if column.dtype == pl.Object and any(chunk.dtype != pl.Object for chunk in chunks):
        return to_column(to_values(column), column.name)  # As where one has only empty lists.
    return column


class _Segment:
    """Computes the results for `ranges`, in chunks, so that a function can reduce large ones."""

    def __init__(self, ranges: Ranges) -> None:
        self._ranges = ranges
        #: The results of `merge_windows_by_kernel` by the id of the column, which fields share.
        self._merged_states: dict[int, pl.Series | None] = {}

    def iter_result_columns(
        self, aggregator: Aggregator, states: Sequence[pl.Series]
    ) -> Iterator[list[pl.Series]]:
        """The counterpart of `Aggregator.compute_result_columns`."""
        if isinstance(aggregator, Record):
            return _zip_chunks(
                self._iter_named_results(name, field, [states[index] for index in indices])
                for name, field, indices in aggregator.members
            )
        if isinstance(aggregator, DelegatingAggregator) and aggregator.names:
            return self.iter_result_columns(aggregator.inner, states)
        return ([chunk] for chunk in self._iter_named_results("value", aggregator, states))

    def _iter_named_results(
        self, name: str, aggregator: Aggregator, states: Sequence[pl.Series]
    ) -> Iterator[pl.Series]:
        return (chunk.alias(name) for chunk in self._iter_results(aggregator, states))

    def _iter_results(
        self, aggregator: Aggregator, states: Sequence[pl.Series]
    ) -> Iterable[pl.Series]:
        """The counterpart of `Aggregator.compute_results`."""
        if isinstance(aggregator, Record):
            return map(aggregator.join_columns, self.iter_result_columns(aggregator, states))
        if isinstance(aggregator, MappedOutputAggregator):
            return map(aggregator.map_results, self._iter_results(aggregator.inner, states))
        if isinstance(aggregator, DelegatingAggregator):
            return self._iter_results(aggregator.inner, states)
        dtypes = [column.dtype for column in states]
        if pl.Object in dtypes:
            return iter_scalar_results(aggregator, states, self._ranges)
        if pl.Null not in dtypes and not any(column.has_nulls() for column in states):
            if isinstance(aggregator, ByKey) and self._has_growing_entries(aggregator, states[0]):
                compute_inner_results = partial(_merge_window_results, aggregator.aggregator)
                return iter_result_dicts(states[0], self._ranges, compute_inner_results)
            results = aggregator.finalize_windows(*states, ranges=self._ranges)
            if results is not None:
                return [results]
        merged = map(self._merge_by_kernel, aggregator.plan.accumulators, states, strict=True)
        columns = [column for column in merged if column is not None]
        if len(columns) == len(states):
            return [aggregator.compute_results(columns)]
        chunks = iter_window_states(aggregator.plan, states, self._ranges)
        return map(aggregator.compute_results, chunks)

    def _has_growing_entries(self, aggregator: ByKey, states: pl.Series) -> bool:
        key_counts = to_readonly_array(states.list.len())
        return aggregator.aggregator.plan.grows and bool(self._ranges.sum_counts(key_counts).any())

    def _merge_by_kernel(self, bound: BoundAccumulator, states: pl.Series) -> pl.Series | None:
        if id(states) not in self._merged_states:
            self._merged_states[id(states)] = merge_windows_by_kernel(bound, states, self._ranges)
        return self._merged_states[id(states)]


def _zip_chunks(streams: Iterable[Iterator[pl.Series]]) -> Iterator[list[pl.Series]]:
    """Yield one column of each stream, all of one length. The streams have equal total lengths."""
    iterators = list(streams)
    pending = [pl.Series()] * len(iterators)
    while True:
        pairs = zip(pending, iterators, strict=True)
        pending = [chunk if len(chunk) else next(iterator, chunk) for chunk, iterator in pairs]
        length = min(map(len, pending))
        if not length:
            return
        yield [chunk.head(length) for chunk in pending]
        pending = [chunk.slice(length) for chunk in pending]
