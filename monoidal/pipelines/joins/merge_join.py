"""The map-side join: tables that were written co-partitioned and sorted need no shuffle."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched, chain
from typing import Any, NamedTuple

import apache_beam as beam
import polars as pl

from monoidal.beam_compat.serialization_hook import LateBindingParDo
from monoidal.formats.readers.reader import Reader
from monoidal.formats.readers.splits import FileRange
from monoidal.formats.writers.shard_listing import find_partitioned_shards
from monoidal.pipelines.batch import Batch
from monoidal.pipelines.io.storage_factory import get_storage_for_path
from monoidal.pipelines.joins.hash_join import join_frames
from monoidal.pipelines.joins.join_plan import LEFT, RIGHT, SIDES, JoinKeys, JoinPlan, JoinSpec
from monoidal.pipelines.metrics import increment_counters
from monoidal.pipelines.pushdown.outline import TableOutline
from monoidal.storage import File
from monoidal.values.columns.column_hashing import compute_partition_ids
from monoidal.values.columns.conversion import to_values
from monoidal.values.columns.observed_schema import ObservedSchema
from monoidal.values.equality import get_sort_key

type _SortKey = list[Any]

#: Bounds the memory of a task, which buffers a few batches of each of its shards.
_MAX_SHARDS_PER_TASK = 8


class _MergeTask(NamedTuple):
    #: A range of the partitions of the table that has more of them.
    partitions: range
    #: For each side, the shards with the keys of those partitions.
    shards: list[Sequence[File]]


@dataclass(frozen=True)
class CoPartitioning:
    """A partition is a range of hashes, so it is the union of k partitions of a k-fold count."""

    #: The columns by which each table is partitioned and sorted.
    sort_keys: JoinKeys
    #: For each side, the file of each partition.
    shards: Sequence[Sequence[File]]

    @property
    def max_partition_count(self) -> int:
        return max(map(len, self.shards))

    @property
    def ratio(self) -> int:
        return self.max_partition_count // min(map(len, self.shards))

    def plan_tasks(self) -> Iterator[_MergeTask]:
        count = self.max_partition_count
        for start in range(0, count, self.ratio):
            for ids in batched(
                range(start, start + self.ratio), _MAX_SHARDS_PER_TASK, strict=False
            ):
                shards = [
                    files[ids[0] : ids[-1] + 1]
                    if len(files) == count
                    else [files[start // self.ratio]]
                    for files in self.shards
                ]
                yield _MergeTask(range(ids[0], ids[-1] + 1), shards)


def find_co_partitioning(
    keys: JoinKeys | None, left: TableOutline, right: TableOutline
) -> CoPartitioning | None:
    """Return how both tables are partitioned, or None if a merge cannot join them on `keys`."""
    if keys is None or left.read is None or right.read is None:
        return None
    sort_keys = []
    shards = []
    for files in left.read.files, right.read.files:
        partitioned = find_partitioned_shards(get_storage_for_path(files[0].path), files)
        if not partitioned:
            return None
        listing, ordered_files = partitioned
        sort_keys.append(listing.by)
        shards.append(ordered_files)
    min_count, max_count = sorted(map(len, shards))
    if len(sort_keys[LEFT]) != len(sort_keys[RIGHT]) or max_count % min_count:
        return None
    # Rows with equal join keys are also equal in any subset of them.
    if not set(zip(*sort_keys, strict=True)) <= set(zip(*keys, strict=True)):
        return None
    return CoPartitioning((sort_keys[LEFT], sort_keys[RIGHT]), shards)


def apply_merge_join(
    pipeline: beam.Pipeline,
    spec: JoinSpec,
    partitioning: CoPartitioning,
    get_readers: Callable[[], Sequence[Reader]],
) -> beam.PCollection:
    task_count = len(list(partitioning.plan_tasks()))
    partitions = pipeline | "Partitions" >> beam.Create(range(task_count))
    merge = LateBindingParDo(_MergeShards(spec, partitioning), get_readers)
    return partitions | "Merge" >> merge.with_output_types(Batch)


class _MergeShards(beam.DoFn):
    def __init__(self, spec: JoinSpec, partitioning: CoPartitioning) -> None:
        self._spec = spec
        self._partitioning = partitioning
        self._tasks = list(partitioning.plan_tasks())

    def bind(self, readers: Sequence[Reader]) -> None:
        self._readers = readers

    def process(self, task_index: int) -> Iterator[Batch]:
        task = self._tasks[task_index]
        cursors = [[self._open_shard(file, side) for file in task.shards[side]] for side in SIDES]
        # Equal-looking keys of different types would be in different shards, so check the dtypes.
        schemas = [ObservedSchema.from_dtypes(first.buffered_frames[0]) for first, *_ in cursors]
        plan = JoinPlan(self._spec, *schemas)

        def join_rows(pop: Callable[[_SortedCursor], list[pl.DataFrame]]) -> Iterator[Batch]:
            frames = [list(chain.from_iterable(map(pop, cursors[side]))) for side in SIDES]
            return join_frames(
                plan, [self._select_rows(frames[side], side, task) for side in SIDES]
            )

        while open_cursors := [cursor for cursor in chain(*cursors) if not cursor.is_exhausted]:
            lagging_cursor = min(open_cursors, key=_SortedCursor.get_last_key)
            bound = lagging_cursor.get_last_key()
            yield from join_rows(partial(_SortedCursor.pop_rows_below, bound=bound))
            # Advancing only one of many shards would give a small join for each of their frames.
            for cursor in open_cursors:
                if cursor is lagging_cursor or cursor.is_nearly_empty:
                    cursor.read_frame()
        yield from join_rows(lambda cursor: cursor.buffered_frames)
        if task_index == 0:
            yield plan.make_empty_batch()

    def _select_rows(
        self, frames: list[pl.DataFrame], side: int, task: _MergeTask
    ) -> list[pl.DataFrame]:
        """Keep only the rows of `task` from a shard that several tasks read."""
        partitioning = self._partitioning
        count = partitioning.max_partition_count
        if len(partitioning.shards[side]) == count or len(task.partitions) == partitioning.ratio:
            return frames
        selected_frames = []
        for frame in frames:
            keys = list(map(frame.get_column, partitioning.sort_keys[side]))
            ids = compute_partition_ids(keys, count)
            is_selected = (ids >= task.partitions.start) & (ids < task.partitions.stop)
            selected_frames.append(frame.filter(is_selected))
        return selected_frames

    def _open_shard(self, file: File, side: int) -> _SortedCursor:
        results = self._readers[side].read((FileRange(file, 0, file.size),))
        frames = (result.frame for result in results)
        return _SortedCursor(frames, self._partitioning.sort_keys[side])


class _SortedCursor:
    """Reads sorted frames, and buffers the rows whose keys may still recur in either table."""

    def __init__(self, frames: Iterable[pl.DataFrame], key_names: Sequence[str]) -> None:
        self.buffered_frames: list[pl.DataFrame] = []
        self._key_names = key_names
        self._frames = iter(frames)
        self._next_frame: pl.DataFrame | None = next(self._frames)
        self.read_frame()

    @property
    def is_exhausted(self) -> bool:
        return self._next_frame is None

    @property
    def is_nearly_empty(self) -> bool:
        """Whether less than half of the last frame that was read is buffered."""
        return 2 * sum(map(len, self.buffered_frames)) < self._last_frame_height

    def read_frame(self) -> None:
        assert self._next_frame is not None
        self._last_frame_height = self._next_frame.height
        increment_counters(rows_in=self._next_frame.height)
        self.buffered_frames.append(self._next_frame)
        self._next_frame = next(self._frames, None)

    def get_last_key(self) -> _SortKey:
        frame = self.buffered_frames[-1]
        return self._get_key(frame, frame.height - 1)

    def pop_rows_below(self, bound: _SortKey) -> list[pl.DataFrame]:
        popped_frames = []
        while self.buffered_frames:
            frame = self.buffered_frames[0]
            end = bisect_left(range(frame.height), bound, key=partial(self._get_key, frame))
            popped_frames.append(frame.head(end))
            if end < frame.height:
                self.buffered_frames[0] = frame.slice(end)
                break
            del self.buffered_frames[0]
        return popped_frames

    def _get_key(self, frame: pl.DataFrame, index: int) -> _SortKey:
        cells = (frame.get_column(name).slice(index, 1) for name in self._key_names)
        return [get_sort_key(to_values(cell)[0]) for cell in cells]
