"""Vectorized in-mapper combining, which outputs frames partitioned by key hash for a shuffle."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate, chain

import polars as pl

from monoidal._internal.object_size import estimate_frame_size, slice_frame
from monoidal._internal.threads import TaskQueue, parallel_map
from monoidal.monoids.execution.state_table import StateTable, split_by_layout
from monoidal.monoids.inputs.items import Items
from monoidal.values.columns.buffers import copy_string_buffers
from monoidal.values.columns.column_hashing import compute_partition_ids
from monoidal.values.columns.conversion import concat_frames
from monoidal.values.columns.grouping import (
    PartitionedFrames,
    estimate_key_count,
    group_by_keys,
    partition_frame,
)

#: Frames with their partition ids, and their total size in bytes.
type _SizedFrames = tuple[PartitionedFrames, int]

#: The partition id of a state frame that may have keys of any partition.
_UNPARTITIONED = -1
_MIN_BYTES_PER_TASK = 8 << 20
_MAX_BYTES_PER_TASK = 32 << 20
#: A state costs about as much to build and merge as several rows cost to add.
_MIN_ROWS_PER_KEY = 3
_PREFERRED_ROWS_PER_KEY = 16
_FRAME_OVERHEAD_BYTES = 1 << 12
#: Up to this many keys, aggregating is cheaper than partitioning even if no key repeats.
_LOW_CARDINALITY_THRESHOLD = 1 << 14
#: From this many keys, one hash table is too large for the cache.
_HIGH_CARDINALITY_THRESHOLD = 1 << 18
_SAMPLE_ROWS = 1 << 15
_COMPACTION_THRESHOLD_BYTES = 1 << 24


class TableCombiner:
    """Aggregates batches into states as long as their keys repeat.

    One hash table spans as many batches as it takes for each key to repeat several times. With
    high-cardinality keys, it would miss the cache on every row and not reduce the data. Rows are
    then only partitioned, and the partitions are aggregated one at a time once that halves their
    size. The same holds for high-cardinality values in a state that grows, such as that of `ToSet`.
    """

    def __init__(self, table: StateTable, partitions: int) -> None:
        self._table = table
        self._partitions = partitions
        self._tasks: TaskQueue[_SizedFrames] = TaskQueue()
        self._is_low_cardinality = True
        self._has_sampled_keys = False
        #: Set once keys rarely repeat across tasks, as in input that is sorted by key.
        self._skips_merges = False
        #: Up to this many keys, a task aggregates its rows however rarely the keys repeat.
        self._expected_key_count = _LOW_CARDINALITY_THRESHOLD
        self._bytes_per_task = _MIN_BYTES_PER_TASK
        self._compaction_threshold = _COMPACTION_THRESHOLD_BYTES
        #: Row frames that have not been submitted as a task.
        self._pending_frames: list[pl.DataFrame] = []
        self._pending_bytes = 0
        #: Large state frames that are yet to be partitioned together.
        self._pending_states: list[pl.DataFrame] = []
        self._pending_state_bytes = 0
        #: The partitioned results of finished tasks, by partition id.
        self._partitioned_frames: dict[int, list[pl.DataFrame]] = defaultdict(list)
        self._partitioned_bytes = 0
        #: The other results, which are state frames, and their sizes.
        self._unpartitioned_frames: list[pl.DataFrame] = []
        self._unpartitioned_sizes: list[int] = []

    @property
    def buffered_bytes(self) -> int:
        """The estimated memory of all buffered frames."""
        pending_bytes = self._pending_bytes + self._pending_state_bytes
        return pending_bytes + self._partitioned_bytes + sum(self._unpartitioned_sizes)

    def add(self, keys: Sequence[pl.Series], items: Items) -> None:
        """Add `items`, whose keys are the rows of `keys`."""
        rows = self._table.build_row_frame(keys, items)
        if rows is None:
            self._store([_leave_unpartitioned(self._table.aggregate_by_keys(keys, items))])
        elif rows.height:
            # The allocator returns larger temporary columns to the system, to be faulted in again.
            for row_slice in slice_frame(rows, 2 * self._bytes_per_task):
                self._add_rows(row_slice)
        else:
            self._add_rows(rows)
        self._merge_if_full()

    def add_states(self, states: pl.DataFrame) -> None:
        """Add a state frame with distinct keys."""
        size = estimate_frame_size(states)
        if states.height < _LOW_CARDINALITY_THRESHOLD:
            self._store([([(_UNPARTITIONED, states)], size)])
        else:
            self._pending_states.append(states)
            self._pending_state_bytes += size
            if self._pending_state_bytes >= _MIN_BYTES_PER_TASK:
                self._submit_pending_states()
        self._merge_if_full()

    def compact(self) -> None:
        """Merge the buffered frames, if that reduces their size."""
        self._combine_unpartitioned()
        if self._partitioned_frames:
            self._compact_partitions()

    def fits_one_partition(self) -> bool:
        """Return whether the frames so far are few enough that none has been partitioned."""
        self._store(self._tasks.drain())
        return self._is_low_cardinality and not self._partitioned_frames

    def use_one_partition(self) -> None:
        """Output every frame in partition 0. It requires `fits_one_partition`."""
        self._partitions = 1

    def flush(self, *, compacts: bool = True) -> Iterator[tuple[int, pl.DataFrame]]:
        """Remove all frames, and yield them with their partition ids for `StateTable.combine`.

        Without `compacts`, aggregating the partitioned rows is left to the reducers.
        """
        self._combine_unpartitioned()
        if compacts and self._partitioned_frames:
            self._compact_partitions()
        for states in self._take_unpartitioned():
            yield from self._partition_frame(states)
        self._partitioned_bytes = 0
        while self._partitioned_frames:
            partition_id, frames = self._partitioned_frames.popitem()
            for frame in _concat_row_frames(frames):
                yield partition_id, frame

    def _add_rows(self, rows: pl.DataFrame) -> None:
        self._pending_frames.append(rows)
        self._pending_bytes += estimate_frame_size(rows) + _FRAME_OVERHEAD_BYTES
        if self._pending_bytes >= self._bytes_per_task and not self._has_sampled_keys:
            self._sample_keys()
        if self._pending_bytes >= self._bytes_per_task:
            self._submit_pending()

    def _sample_keys(self) -> None:
        """Choose between aggregating and partitioning, and the size of a task."""
        self._has_sampled_keys = True
        rows = concat_frames(self._pending_frames, contiguous=False)
        if not self._table.key_count or rows.height < _SAMPLE_ROWS:
            return
        key_count = estimate_key_count(self._table.get_keys(rows.head(_SAMPLE_ROWS)))
        # The size of one row for each key.
        key_bytes = key_count * self._pending_bytes // rows.height
        repeats_in_task = _MIN_ROWS_PER_KEY * key_bytes <= _MAX_BYTES_PER_TASK
        if key_count >= _HIGH_CARDINALITY_THRESHOLD or not repeats_in_task:
            self._is_low_cardinality = False
            return
        self._expected_key_count = max(self._expected_key_count, key_count * 5 // 4)
        preferred_bytes = min(_PREFERRED_ROWS_PER_KEY * key_bytes, _MAX_BYTES_PER_TASK)
        self._bytes_per_task = max(self._bytes_per_task, preferred_bytes)

    def _merge_if_full(self) -> None:
        sizes = self._unpartitioned_sizes
        if sum(sizes) > max(_COMPACTION_THRESHOLD_BYTES, 2 * max(sizes, default=0)):
            self._submit_merge()
        if self._partitioned_bytes > self._compaction_threshold:
            self.compact()

    def _submit_merge(self) -> None:
        size = sum(self._unpartitioned_sizes)
        frames = self._take_unpartitioned()
        if self._skips_merges:
            task = partial(self._partition_states, frames, size)
        else:
            task = partial(self._merge_states, frames)
        if self._table.plan.runs_user_code:
            self._store([task()])
        else:
            self._store(self._tasks.submit(task))

    def _merge_states(self, frames: list[pl.DataFrame]) -> _SizedFrames:
        """Partition a result that keeps growing: a merge needs about ten times its input."""
        states = self._table.combine(frames)
        size = estimate_frame_size(states)
        is_expected = states.height <= self._expected_key_count and not self._table.plan.grows
        max_bytes = _COMPACTION_THRESHOLD_BYTES if is_expected else _COMPACTION_THRESHOLD_BYTES // 2
        if size > max_bytes:
            self._skips_merges = 2 * states.height > sum(frame.height for frame in frames)
            return self._partition_frame(states), size
        return [(_UNPARTITIONED, states)], size

    def _combine_unpartitioned(self) -> None:
        """Finish all tasks, and leave either partitioned frames or at most one other."""
        self._submit_pending()
        self._submit_pending_states()
        self._store(self._tasks.drain())
        if not self._unpartitioned_frames:
            return
        states = self._table.combine(self._take_unpartitioned())
        frames = [(_UNPARTITIONED, states)]
        if self._partitioned_frames:
            frames = self._partition_frame(states)
        self._store([(frames, estimate_frame_size(states))])

    def _take_unpartitioned(self) -> list[pl.DataFrame]:
        frames = self._unpartitioned_frames
        self._unpartitioned_frames = []
        self._unpartitioned_sizes = []
        return frames

    def _compact_partitions(self) -> None:
        stored = self._partitioned_frames
        sample_id = _select_median_partition(stored)
        sample_bytes = _estimate_total_size(stored[sample_id])
        sample = self._combine_frames(stored[sample_id])
        combined_bytes = _estimate_total_size(sample)
        is_halved = 2 * combined_bytes < sample_bytes
        compact_frames = self._combine_frames if is_halved else _concat_row_frames
        partition_ids = list(stored)
        if combined_bytes <= sample_bytes:
            stored[sample_id] = sample
            partition_ids.remove(sample_id)
        map_frames = map if self._table.plan.runs_user_code else parallel_map
        compacted = map_frames(compact_frames, map(stored.__getitem__, partition_ids))
        stored.update(zip(partition_ids, compacted, strict=True))
        self._partitioned_bytes = sum(map(_estimate_total_size, stored.values()))
        self._compaction_threshold = max(_COMPACTION_THRESHOLD_BYTES, 2 * self._partitioned_bytes)

    def _combine_frames(self, frames: list[pl.DataFrame]) -> list[pl.DataFrame]:
        return [copy_string_buffers(self._table.combine(frames))]

    def _submit_pending(self) -> None:
        if self._pending_frames:
            task = partial(self._aggregate_or_partition, self._pending_frames)
            self._pending_frames = []
            self._pending_bytes = 0
            self._store(self._tasks.submit(task))

    def _aggregate_or_partition(self, row_frames: list[pl.DataFrame]) -> _SizedFrames:
        table = self._table
        rows = concat_frames(row_frames).rechunk()
        row_frames.clear()  # Frees the batches, which the task would keep beside their copy.
        if self._is_low_cardinality:
            groups, keys = group_by_keys(table.get_keys(rows), rows.height)
            max_key_count = max(self._expected_key_count, rows.height // _MIN_ROWS_PER_KEY)
            is_small = self._partitions == 1 and not self._has_sampled_keys
            if groups.count <= max_key_count or is_small:
                states = table.aggregate_groups(groups, keys, table.get_items(rows))
                if not self._prefers_rows(rows, states):
                    return _leave_unpartitioned(states)
            self._is_low_cardinality = False
            self._bytes_per_task = _MIN_BYTES_PER_TASK
        return self._partition_frame(rows), estimate_frame_size(rows)

    def _prefers_rows(self, rows: pl.DataFrame, states: pl.DataFrame) -> bool:
        """Whether `states` keep about every value of `rows`, which each merge would rehash."""
        if not self._table.plan.grows or not 1 < self._partitions <= states.height:
            return False
        return estimate_frame_size(states) > estimate_frame_size(rows) > _MIN_BYTES_PER_TASK // 2

    def _submit_pending_states(self) -> None:
        if self._pending_states:
            task = partial(self._partition_states, self._pending_states, self._pending_state_bytes)
            self._pending_states = []
            self._pending_state_bytes = 0
            self._store(self._tasks.submit(task))

    def _partition_states(self, frames: list[pl.DataFrame], size: int) -> _SizedFrames:
        partitioned = map(self._partition_frame, self._table.concat_states(frames))
        return list(chain.from_iterable(partitioned)), size

    def _partition_frame(self, frame: pl.DataFrame) -> PartitionedFrames:
        if not self._table.key_count or not frame.height:
            return [(0, frame)]
        keys = self._table.get_partition_keys(frame)
        partition_ids = compute_partition_ids(keys, self._partitions)
        return partition_frame(frame, partition_ids, self._partitions)

    def _store(self, results: Iterable[_SizedFrames]) -> None:
        for frames, size in results:
            if frames[0][0] == _UNPARTITIONED:
                self._unpartitioned_frames.append(frames[0][1])
                self._unpartitioned_sizes.append(size)
                continue
            self._partitioned_bytes += size
            for partition_id, frame in frames:
                self._partitioned_frames[partition_id].append(frame)


def _leave_unpartitioned(states: pl.DataFrame) -> _SizedFrames:
    """Return the result of a task whose `states` may refer to the strings of all of its rows."""
    return [(_UNPARTITIONED, copy_string_buffers(states))], estimate_frame_size(states)


def _select_median_partition(frames_by_partition: dict[int, list[pl.DataFrame]]) -> int:
    """Return the partition at the size-weighted median, which is typical even of skewed keys."""
    row_counts = {
        partition_id: sum(frame.height for frame in frames)
        for partition_id, frames in frames_by_partition.items()
    }
    by_size = sorted(row_counts, key=row_counts.__getitem__)
    cumulative_rows = list(accumulate(map(row_counts.__getitem__, by_size)))
    return by_size[bisect_left(cumulative_rows, cumulative_rows[-1] / 2)]


def _concat_row_frames(frames: list[pl.DataFrame]) -> list[pl.DataFrame]:
    state_frames, row_frames = split_by_layout(frames)
    if not row_frames:
        return state_frames
    return [*state_frames, concat_frames(row_frames, contiguous=False)]


def _estimate_total_size(frames: list[pl.DataFrame]) -> int:
    return sum(map(estimate_frame_size, frames))
