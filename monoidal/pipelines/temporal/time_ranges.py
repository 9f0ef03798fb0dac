"""Consecutive ranges of (key, time), which split a frequent key by time and keep others whole."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.pipelines.relational.gather import gather_rows
from monoidal.pipelines.temporal import time_kernels
from monoidal.pipelines.temporal.sorted_rows import rank_keys
from monoidal.pipelines.temporal.time_columns import (
    MICROSECONDS,
    MIN_TIME,
    NULL_TIME,
    get_microseconds,
)
from monoidal.values.columns.conversion import to_sortable_keys
from monoidal.values.columns.frame_ipc import deserialize_frame, serialize_frame
from monoidal.values.columns.grouping import Groups, PartitionedFrames, group_rows, partition_frame
from monoidal.values.columns.observed_schema import get_key_columns
from monoidal.values.columns.sorting.sort_keys import SortKey
from monoidal.values.columns.sorting.tie_refinement import BinarySearch

#: A lookback that exceeds the distance between any two times.
UNBOUNDED_LOOKBACK = 1 << 60
#: A frequent key's ranges are this many lookbacks long, which bounds the share of copied rows.
_LOOKBACKS_PER_RANGE = 2

#: Returns the summary of an earlier summary, or None, and of more rows of the same key.
type Summarizer = Callable[[pl.DataFrame | None, pl.DataFrame], pl.DataFrame]


def select_keyed_times(frame: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Return the columns `keys`, named by their indices, followed by `MICROSECONDS`."""
    key_columns = map(to_sortable_keys, get_key_columns(frame, keys))
    columns = {str(index): column for index, column in enumerate(key_columns)}
    return pl.DataFrame(columns | {MICROSECONDS: frame[MICROSECONDS]})


@dataclass(frozen=True)
class TimeRanges:
    """Range `i + 1` starts at bound `i`. Rows of equal key and microsecond share a range."""

    #: A serialized result of `select_keyed_times`. `MIN_TIME` is the start of a key.
    bounds: bytes

    @classmethod
    def from_sample(
        cls, sample: pl.DataFrame, range_count: int, lookback: int, parallelism: int
    ) -> TimeRanges:
        """Divide `sample`, a result of `select_keyed_times`, into at most `range_count` ranges.

        Each range of a key needs a copy of the rows in the preceding `lookback` microseconds. So a
        key's ranges are longer than that, unless it would have fewer than `parallelism` of them.
        """
        (key_ids,) = rank_keys([sample], [sample.columns[:-1]])
        order = np.lexsort((get_microseconds(sample), key_ids))
        key_ids = key_ids[order]
        times = get_microseconds(sample)[order]
        times_by_row: dict[int, int] = {}
        previous_row = 0
        for row in np.unique(np.arange(1, range_count) * len(times) // range_count).tolist():
            start, end = np.searchsorted(key_ids, [key_ids[row], key_ids[row] + 1]).tolist()
            if (end - start) * range_count <= len(times) or row == start:
                if start > previous_row:
                    times_by_row[start] = MIN_TIME
                    previous_row = start
                continue
            valid_count = int(np.searchsorted(times[start:end], NULL_TIME))
            time_span = int(times[start + max(valid_count - 1, 0)] - times[start])
            min_length = min(_LOOKBACKS_PER_RANGE * lookback, time_span // parallelism)
            length = int(times[row] - times[max(previous_row, start)])
            if length >= max(min_length, 1):
                times_by_row[row] = int(times[row])
                previous_row = row
            elif start > previous_row:  # Otherwise the key's first range would grow by its prefix.
                times_by_row[start] = MIN_TIME
                previous_row = start
        bounds = sample[order[list(times_by_row)]]
        bound_times = pl.Series(MICROSECONDS, list(times_by_row.values()), pl.Int64)
        return cls(serialize_frame(bounds.with_columns(bound_times)))

    def locate(self, frame: pl.DataFrame, keys: Sequence[str]) -> LocatedRows:
        """Find the ranges of the rows of `frame`, which has time columns and is not empty."""
        bounds = deserialize_frame(self.bounds)
        frame = frame.rechunk()
        keyed_times = select_keyed_times(frame, keys)
        groups, first_rows = Groups.create_single(frame.height), np.zeros(1, np.uint32)
        if keys:  # Each distinct key is searched once.
            groups, first_rows = group_rows(keyed_times.get_columns()[:-1])
        search = BinarySearch(keyed_times[first_rows], bounds)
        search.apply_keys(map(SortKey, bounds.columns[:-1]))
        lows, highs = search.lows.take(groups.ids), search.highs.take(groups.ids)
        return LocatedRows(frame, get_microseconds(bounds), lows, highs)


@dataclass(frozen=True)
class LocatedRows:
    """Rows, each with the slice `low:high` of the bounds that have its key.

    So `high` is also the id of the last range of the key.
    """

    frame: pl.DataFrame
    bound_times: Array
    lows: Array
    highs: Array

    def partition(self) -> PartitionedFrames:
        """Return the rows of each range."""
        return self._partition(self.frame, self._find_range_ids(slice(None), 0))

    def copy_forward(self, lookback: int) -> Iterator[tuple[int, pl.DataFrame]]:
        """Yield each range with the rows of its first key in the `lookback` before its start."""
        rows = self._find_continued_rows()
        first_ids = self._find_range_ids(rows, 0) + 1
        copy_counts = self._find_range_ids(rows, lookback) + 1 - first_ids
        ends = np.cumsum(copy_counts)
        if not len(ends) or not ends[-1]:
            return
        range_ids = np.arange(ends[-1]) + np.repeat(first_ids - ends + copy_counts, copy_counts)
        copies = gather_rows(self.frame, np.repeat(rows, copy_counts))
        yield from self._partition(copies, range_ids.astype(np.int32))

    def summarize_forward(
        self, lookback: int, summarize: Summarizer
    ) -> Iterator[tuple[int, pl.DataFrame]]:
        """Yield each range with a summary of its first key's rows before those that are copied."""
        rows = self._find_continued_rows()
        first_ids = self._find_range_ids(rows, lookback) + 1
        is_summarized = first_ids <= self.highs[rows]
        rows = rows[is_summarized]
        first_ids = first_ids[is_summarized]
        if not len(rows):
            return
        frames = dict(self._partition(gather_rows(self.frame, rows), first_ids))
        last_ids = np.zeros(len(self.bound_times) + 1, np.int32)
        last_ids[first_ids] = self.highs[rows]
        next_id = 0
        for first_id in frames:
            if first_id < next_id:
                continue
            next_id = int(last_ids[first_id]) + 1
            summary = summarize(None, frames[first_id])
            yield first_id, summary
            for range_id in range(first_id + 1, next_id):
                if range_id in frames:
                    summary = summarize(summary, frames[range_id])
                yield range_id, summary

    def _find_continued_rows(self) -> Array:
        """Return the indices of the rows whose key has a later range."""
        rows = np.flatnonzero(self.highs > self.lows)
        last_bound_times = self.bound_times[self.highs[rows] - 1]
        continued_rows: Array = rows[get_microseconds(self.frame)[rows] < last_bound_times]
        return continued_rows

    def _find_range_ids(self, rows: slice | Array, delay: int) -> Array:
        """Return the range that each of `rows` would be in, if it were `delay` later."""
        times = get_microseconds(self.frame)[rows] + delay
        range_ids: Array = time_kernels.find_range_ids(
            self.bound_times, self.lows[rows], self.highs[rows], times
        )
        return range_ids

    def _partition(self, frame: pl.DataFrame, range_ids: Array) -> PartitionedFrames:
        return partition_frame(frame, range_ids, len(self.bound_times) + 1)
