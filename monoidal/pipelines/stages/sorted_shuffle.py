"""A shuffle like Hadoop's: each partition reaches its reducer sorted, whatever its size."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import apache_beam as beam
import polars as pl
from apache_beam.utils.windowed_value import WindowedValue

from monoidal._internal.object_size import estimate_frame_size
from monoidal._internal.validation import validate_integer
from monoidal.pipelines.batch import Batch
from monoidal.pipelines.metrics import count_output_rows
from monoidal.pipelines.rows import emit_at_window_end
from monoidal.pipelines.shuffle.exchange import Block, Shuffle, read_block_frames
from monoidal.pipelines.stages.frame_transforms import ThreadedDoFn
from monoidal.values.columns.sorting.range_sort import coalesce_frames, sort_on_disk
from monoidal.values.columns.sorting.row_order import RowOrder

DEFAULT_SORT_BYTES = 128 << 20

type _Reducer = Callable[[Iterator[pl.DataFrame]], Iterable[Any]]


class ReduceInOrder(beam.PTransform):
    """Shuffles its input, and calls `reducer` with an iterator of each partition's sorted frames.

    The frames that `reducer` yields become batches, positioned by partition and then by order.
    With `runs_user_code`, it runs on the DoFn's thread, and its outputs are emitted unchanged.
    """

    def __init__(
        self,
        order: RowOrder,
        reducer: _Reducer = iter,
        max_bytes: int | None = None,
        *,
        runs_user_code: bool = False,
    ) -> None:
        super().__init__()
        if max_bytes is None:
            max_bytes = DEFAULT_SORT_BYTES
        max_bytes = validate_integer("max_bytes", max_bytes)
        self._reduce_fn = _SortAndReduce(order, reducer, max_bytes, runs_user_code)

    def expand(self, shuffle_inputs: beam.PCollection) -> beam.PCollection:
        partitions = shuffle_inputs | Shuffle()
        reduce = beam.ParDo(self._reduce_fn)
        if self._reduce_fn.runs_user_code:
            return partitions | "Reduce" >> reduce.with_output_types(Any)
        return partitions | "Reduce" >> reduce


class _SortAndReduce(ThreadedDoFn):
    def __init__(
        self, order: RowOrder, reducer: _Reducer, max_bytes: int, runs_user_code: bool
    ) -> None:
        self._order = order
        self._reducer = reducer
        self._max_bytes = max_bytes
        self.runs_user_code = runs_user_code

    def process(
        self, element: tuple[int, Iterable[Block]], window: Any = beam.DoFn.WindowParam
    ) -> Iterable[Any]:
        partition, blocks = element
        frames = (frame for _, frame in read_block_frames(blocks))
        chunks = coalesce_frames(frames, self._max_bytes)
        first_chunk, is_last = next(chunks)
        fits_in_memory = is_last and estimate_frame_size(first_chunk) <= self._max_bytes
        sorted_frames: Iterator[pl.DataFrame]
        if fits_in_memory:
            sorted_frames = map(self._order.sort, [first_chunk])
        else:
            all_chunks = chain([first_chunk], (chunk for chunk, _ in chunks))
            sorted_frames = sort_on_disk(all_chunks, self._order, self._max_bytes)
        if self.runs_user_code:
            return count_output_rows(self._reducer(sorted_frames))
        batches = self._reduce_to_batches(partition, sorted_frames)
        # `blocks` may be read only on the DoFn's thread, so it must be exhausted to use another.
        if fits_in_memory:
            return count_output_rows(self.submit(emit_at_window_end(window), batches))
        return count_output_rows(batches)

    def finish_bundle(self) -> Iterator[WindowedValue]:
        return count_output_rows(super().finish_bundle())

    def _reduce_to_batches(
        self, partition: int, sorted_frames: Iterator[pl.DataFrame]
    ) -> Iterator[Batch]:
        for index, frame in enumerate(self._reducer(sorted_frames)):
            yield Batch(frame, (partition, index))
