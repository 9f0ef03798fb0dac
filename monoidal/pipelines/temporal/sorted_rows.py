"""The rows of one range, sorted by key and time, with both as integers."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.pipelines.relational.gather import gather_rows
from monoidal.pipelines.temporal import time_kernels
from monoidal.pipelines.temporal.time_columns import (
    NULL_TIME,
    drop_time_columns,
    get_microseconds,
    get_nanoseconds,
)
from monoidal.values.columns.buffers import lengths_to_offsets, make_readonly
from monoidal.values.columns.conversion import concat_columns, to_sortable_keys
from monoidal.values.columns.grouping import group_rows
from monoidal.values.columns.observed_schema import get_key_columns
from monoidal.values.columns.sorting.frame_sort import argsort_frame
from monoidal.values.columns.sorting.sort_keys import make_sort_keys
from monoidal.values.columns.sorting.tie_refinement import FullSort


@dataclass(frozen=True)
class KeyedTimes:
    """The key and the time of each row. Key ids have the order of the keys."""

    key_ids: Array
    microseconds: Array
    nanoseconds: Array

    def __getitem__(self, rows: slice | Array) -> KeyedTimes:
        return KeyedTimes(self.key_ids[rows], self.microseconds[rows], self.nanoseconds[rows])

    def prepend(self, key_id: int, microseconds: int) -> KeyedTimes:
        return KeyedTimes(
            np.insert(self.key_ids, 0, key_id),
            np.insert(self.microseconds, 0, microseconds),
            np.insert(self.nanoseconds, 0, 0),
        )

    def count_preceding(self, probes: KeyedTimes, *, includes_ties: bool) -> Array:
        """Return how many of these sorted rows precede each of the nearly sorted `probes`."""
        counts: Array = time_kernels.count_preceding_rows(
            self._get_arrays(), probes._get_arrays(), includes_ties
        )
        return counts

    def _get_arrays(self) -> tuple[Array, ...]:
        return tuple(map(make_readonly, (self.key_ids, self.microseconds, self.nanoseconds)))


@dataclass(frozen=True)
class SortedRows:
    """Rows without their time columns. Null keys are last, and so are null times within a key."""

    frame: pl.DataFrame
    times: KeyedTimes

    @classmethod
    def sort(cls, frame: pl.DataFrame, key_ids: Array, *, breaks_ties: bool = True) -> SortedRows:
        """Sort `frame`, which has time columns. With `breaks_ties`, then sort by every column."""
        times = KeyedTimes(key_ids, get_microseconds(frame), get_nanoseconds(frame))
        frame = drop_time_columns(frame).rechunk()
        if frame.height < 2:
            return cls(frame, times)
        sort = FullSort(frame)
        for codes in _compute_sort_codes(times):
            sort.apply_row_codes(codes)
        if breaks_ties:
            sort.apply_keys(make_sort_keys(frame.columns, descending=False))
        return cls(gather_rows(frame, sort.order), times[sort.order.astype(np.intp)])

    def skip(self, row_count: int) -> SortedRows:
        return SortedRows(self.frame.slice(row_count), self.times[row_count:])


def rank_keys(frames: Sequence[pl.DataFrame], keys: Sequence[Sequence[str]]) -> list[Array]:
    """Return the key ids of each frame, whose key columns are its entry of `keys`.

    Equal keys have equal ids in all frames, and nulls are equal.

    >>> rank_keys([pl.DataFrame({"a": ["z", None]}), pl.DataFrame({"b": ["x", "z"]})], ["a", "b"])
    [array([1, 2], dtype=int32), array([0, 1], dtype=int32)]
    """
    offsets = lengths_to_offsets(np.array([frame.height for frame in frames])).tolist()
    key_ids = np.zeros(offsets[-1], np.int32)
    columns_by_frame = map(get_key_columns, frames, keys, strict=True)
    columns = list(map(concat_columns, zip(*columns_by_frame, strict=True)))
    if columns and len(key_ids):
        groups, first_rows = group_rows(columns)
        distinct_keys = pl.DataFrame(
            {
                str(index): to_sortable_keys(column.gather(first_rows))
                for index, column in enumerate(columns)
            }
        )
        ranks = np.empty(groups.count, np.int32)
        ranks[argsort_frame(distinct_keys, distinct_keys.columns)] = np.arange(groups.count)
        key_ids = ranks.take(groups.ids)
    return [key_ids[start:end] for start, end in pairwise(offsets)]


def _compute_sort_codes(times: KeyedTimes) -> list[Array]:
    """Return int64 sort keys. Key and time share one where they fit, which saves a sort."""
    min_time = int(times.microseconds.min())
    max_time = int(times.microseconds.max())
    microseconds = times.microseconds
    if max_time == NULL_TIME:
        max_time = int(microseconds.max(initial=min_time, where=microseconds != NULL_TIME)) + 1
        microseconds = np.minimum(microseconds, max_time)
    time_span = max_time - min_time + 1
    key_ids = times.key_ids.astype(np.int64)
    if (int(key_ids.max()) + 1) * time_span < 2**63:
        key_ids *= time_span
        key_ids += microseconds - min_time
        codes = [key_ids]
    else:
        codes = [key_ids, microseconds]
    if times.nanoseconds.any():
        codes.append(times.nanoseconds.astype(np.int64))
    return codes
