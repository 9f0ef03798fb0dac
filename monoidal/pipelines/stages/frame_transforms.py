"""DoFns and transforms that process frames on the thread pool."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from typing import Any

import apache_beam as beam
import polars as pl
from apache_beam.utils.windowed_value import WindowedValue

from monoidal._internal.jit import Array
from monoidal._internal.object_size import estimate_frame_size, slice_frame
from monoidal._internal.threads import TaskQueue
from monoidal.pipelines.batch import Batch
from monoidal.pipelines.metrics import NAMESPACE, increment_counters
from monoidal.pipelines.rows import emit_at_window_end
from monoidal.pipelines.shuffle.exchange import (
    Block,
    Shuffle,
    make_shuffle_input,
    read_block_frames,
)
from monoidal.pipelines.stages.materialization import load_materialized
from monoidal.values.columns.conversion import concat_frames
from monoidal.values.columns.grouping import partition_frame

#: The frames of one partition, by the tag of their sender.
type FramesByTag = Mapping[int, list[pl.DataFrame]]
type _Reducer = Callable[[FramesByTag], Iterable[pl.DataFrame]]

SLICE_BYTES = 16 << 20
_MIN_BYTES_PER_TASK = 8 << 20
_MIN_BYTES_PER_REDUCTION = 2 << 20
_MIN_BYTES_PER_BLOCK = 64 << 10
_MAX_BUFFERED_BYTES = 256 << 20
_FRAME_OVERHEAD_BYTES = 1024
_PREFETCHED_OUTPUTS = 3
_TYPE_HINTS = beam.typehints.decorators.IOTypeHints.empty().with_output_types(Batch)


class ThreadedDoFn(beam.DoFn):
    """Runs generators on the thread pool, ahead of the pipeline. The default output is batches."""

    #: If True, the generators run on the DoFn's own thread.
    runs_user_code = False

    def prepare(self, **side_inputs: Any) -> None:
        """Initialize from the side inputs. Mappers and reducers call it once in each bundle."""

    def start_bundle(self) -> None:
        self._tasks: TaskQueue[Iterator[WindowedValue]] = TaskQueue(self.runs_user_code)
        self._is_prepared = False

    def submit(self, template: WindowedValue, outputs: Iterable[object]) -> Iterator[WindowedValue]:
        """Schedule `outputs`, and return the outputs of the tasks that must be emitted now.

        Each output gets the window, timestamp and pane of `template`.
        """
        task = partial(_prefetch_outputs, map(template.with_value, outputs))
        return _flatten_outputs(self._tasks.submit(task))

    def drain_tasks(self) -> Iterator[WindowedValue]:
        """Wait for all tasks, and return their outputs."""
        return _flatten_outputs(self._tasks.drain())

    def finish_bundle(self) -> Iterator[WindowedValue]:
        return self.drain_tasks()

    def default_type_hints(self) -> Any:
        return _TYPE_HINTS

    def _prepare_once(self, side_inputs: dict[str, Any]) -> None:
        if not self._is_prepared:
            self.prepare(**side_inputs)
            self._is_prepared = True


def _flatten_outputs(results: Iterable[Iterator[WindowedValue]]) -> Iterator[WindowedValue]:
    """Return a generator: `runtime_type_check` exhausts any other iterator, losing its items."""
    for outputs in results:
        yield from outputs


def _prefetch_outputs(outputs: Iterator[WindowedValue]) -> Iterator[WindowedValue]:
    """Compute the first few outputs now, and the others on demand, which bounds memory."""
    return chain(list(islice(outputs, _PREFETCHED_OUTPUTS)), outputs)


class FrameMapper(ThreadedDoFn):
    """Buffers the batches of each window, and calls `map_frame` on their concatenation."""

    def __init__(self, partitions: int = 1) -> None:
        self.partitions = partitions
        preferred_bytes = max(_MIN_BYTES_PER_TASK, partitions * _MIN_BYTES_PER_BLOCK)
        #: The buffer is flushed once it has both `min_bytes` and `min_rows`.
        self.min_bytes = min(preferred_bytes, _MAX_BUFFERED_BYTES)
        self.min_rows = 0
        #: If not 0, larger batches are sliced before they are buffered.
        self.max_bytes = 0
        #: Set if no other mapper or bundle feeds the shuffle. A small input is then not split.
        self.is_only_mapper = False
        #: If True, the input rows are added to the counter `rows_in`.
        self.counts_input = False
        #: Whether `map_frame` receives the entire input of the shuffle in one call.
        self.is_unsplit = False

    def map_frame(self, frame: pl.DataFrame) -> Iterator[Batch]:
        """Yield the outputs for `frame`. This runs on the thread pool."""
        raise NotImplementedError

    def make_shuffle_inputs(
        self, frame: pl.DataFrame, partition_ids: Array, tag: int
    ) -> list[Batch]:
        """Split `frame`. Partition 0 always gets an input, as its reducer emits the schema."""
        if self.is_unsplit:
            return [make_shuffle_input(0, frame, tag)]
        parts = partition_frame(frame, partition_ids, self.partitions) if frame.height else []
        if not parts or parts[0][0] != 0:
            parts.append((0, pl.DataFrame()))
        return [make_shuffle_input(partition, rows, tag) for partition, rows in parts]

    def start_bundle(self) -> None:
        super().start_bundle()
        self._reset_buffer()
        self._has_flushed = False
        self.is_unsplit = False

    def process(
        self, element: Any, window: Any = beam.DoFn.WindowParam, **side_inputs: Any
    ) -> Iterator[WindowedValue]:
        self._prepare_once(side_inputs)
        frame = load_materialized(element).frame
        if self.counts_input:
            increment_counters(rows_in=frame.height)
        slices = slice_frame(frame, self.max_bytes) if self.max_bytes and frame.height else [frame]
        for frame_slice in slices:
            self._frames_by_window.setdefault(window, []).append(frame_slice)
            self._buffered_bytes += estimate_frame_size(frame_slice) + _FRAME_OVERHEAD_BYTES
            self._buffered_rows += frame_slice.height
            if self._buffered_bytes >= self.min_bytes and self._buffered_rows >= self.min_rows:
                yield from self._flush_buffer()

    def finish_bundle(self) -> Iterator[WindowedValue]:
        self.is_unsplit = self.is_only_mapper and not self._has_flushed
        yield from self._flush_buffer()
        yield from super().finish_bundle()

    def _reset_buffer(self) -> None:
        self._frames_by_window: dict[beam.window.BoundedWindow, list[pl.DataFrame]] = {}
        self._buffered_bytes = 0
        self._buffered_rows = 0

    def _flush_buffer(self) -> Iterator[WindowedValue]:
        self._has_flushed = True
        frames_by_window = self._frames_by_window
        self._reset_buffer()
        for window, frames in frames_by_window.items():
            yield from self.submit(emit_at_window_end(window), self._concat_and_map(frames))

    def _concat_and_map(self, frames: list[pl.DataFrame]) -> Iterator[Batch]:
        non_empty_frames = [frame for frame in frames if frame.height]
        yield from self.map_frame(concat_frames(non_empty_frames or frames[:1]))


class PartitionReducer(ThreadedDoFn):
    """Calls `reduce_partition` on each output of `Shuffle`, or on several small ones together."""

    def reduce_partition(self, partition: int, frames_by_tag: FramesByTag, /) -> Iterator[Batch]:
        """Yield the outputs of a partition, given its non-empty frames. This runs on the pool."""
        raise NotImplementedError

    def can_coalesce(self, frames_by_tag: FramesByTag) -> bool:
        """Return whether a partition may be reduced with others, under the lowest of their ids."""
        return False

    def start_bundle(self) -> None:
        super().start_bundle()
        self._buffer: _CoalescedPartitions | None = None

    def process(
        self,
        element: tuple[int, Iterable[Block]],
        window: Any = beam.DoFn.WindowParam,
        **side_inputs: Any,
    ) -> Iterator[WindowedValue]:
        self._prepare_once(side_inputs)
        partition, blocks = element
        frames_by_tag: dict[int, list[pl.DataFrame]] = {}
        row_count = 0
        for tag, frame in read_block_frames(blocks):
            if frame.height:
                frames_by_tag.setdefault(tag, []).append(frame)
                row_count += frame.height
        beam.metrics.Metrics.distribution(NAMESPACE, "partition_rows").update(row_count)
        if not self.can_coalesce(frames_by_tag):
            outputs = self.reduce_partition(partition, frames_by_tag)
            yield from self.submit(emit_at_window_end(window), outputs)
            return
        if self._buffer is not None and self._buffer.window != window:
            yield from self._flush_buffer()
        self._buffer = self._buffer or _CoalescedPartitions(window, partition)
        self._buffer.add(partition, frames_by_tag)
        if self._buffer.size >= _MIN_BYTES_PER_REDUCTION:
            yield from self._flush_buffer()

    def finish_bundle(self) -> Iterator[WindowedValue]:
        yield from self._flush_buffer()
        yield from super().finish_bundle()

    def _flush_buffer(self) -> Iterator[WindowedValue]:
        buffer = self._buffer
        self._buffer = None
        if buffer is not None:
            outputs = self.reduce_partition(buffer.partition, buffer.frames_by_tag)
            yield from self.submit(emit_at_window_end(buffer.window), outputs)


@dataclass
class _CoalescedPartitions:
    window: beam.window.BoundedWindow
    partition: int
    frames_by_tag: dict[int, list[pl.DataFrame]] = field(default_factory=dict)
    size: int = 0

    def add(self, partition: int, frames_by_tag: FramesByTag) -> None:
        self.partition = min(self.partition, partition)
        for tag, frames in frames_by_tag.items():
            self.frames_by_tag.setdefault(tag, []).extend(frames)
            self.size += sum(map(estimate_frame_size, frames))


class SliceMapper(FrameMapper):
    """Calls `function` on slices of about `slice_bytes`, splitting and concatenating batches.

    An empty table is one slice, which carries its columns.
    """

    def __init__(
        self, function: Callable[[pl.DataFrame], Iterable[Batch]], slice_bytes: int
    ) -> None:
        super().__init__()
        self._function = function
        self.min_bytes = slice_bytes // 3
        self.max_bytes = slice_bytes

    def map_frame(self, frame: pl.DataFrame) -> Iterator[Batch]:
        yield from self._function(frame)


def map_frames(
    function: Callable[[pl.DataFrame], pl.DataFrame],
    slice_bytes: int = SLICE_BYTES,
    *,
    counts_input: bool = False,
) -> beam.PTransform:
    """Return a transform that applies `function` to slices of about `slice_bytes`."""
    mapper = SliceMapper(lambda frame: [Batch(function(frame))], slice_bytes)
    mapper.counts_input = counts_input
    return beam.ParDo(mapper)


class ReducePartitions(beam.PTransform):
    """Shuffles its input, and calls `reducer` with the non-empty frames of each partition."""

    def __init__(self, reducer: _Reducer) -> None:
        super().__init__()
        self._reducer = reducer

    def expand(self, inputs: Any) -> beam.PCollection:
        return inputs | Shuffle() | "Reduce" >> beam.ParDo(_CallableReducer(self._reducer))


class _CallableReducer(PartitionReducer):
    def __init__(self, reducer: _Reducer) -> None:
        self._reducer = reducer

    def reduce_partition(self, partition: int, frames_by_tag: FramesByTag) -> Iterator[Batch]:
        yield from map(Batch, self._reducer(frames_by_tag))
