"""Transforms from batches to shuffle inputs, by the hash of a key or by sampled ranges."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import apache_beam as beam
import polars as pl
from apache_beam.transforms.window import GlobalWindow
from apache_beam.utils.windowed_value import WindowedValue

from monoidal._internal.errors import MonoidalError
from monoidal._internal.object_size import estimate_frame_size
from monoidal.beam_compat.embedded_runner import has_one_bundle
from monoidal.monoids.inputs.items import Items
from monoidal.pipelines.batch import Batch
from monoidal.pipelines.rows import emit_at_window_end
from monoidal.pipelines.shuffle.block_store import create_block_store, get_block_store
from monoidal.pipelines.shuffle.exchange import (
    make_shuffle_input,
    validate_partition_count,
    validate_windowing,
)
from monoidal.pipelines.stages.frame_transforms import (
    SLICE_BYTES,
    FrameMapper,
    map_frames,
)
from monoidal.pipelines.stages.materialization import Materialize
from monoidal.values.columns.column_hashing import compute_partition_ids
from monoidal.values.columns.grouping import partition_frame
from monoidal.values.columns.sorting.range_sort import RangeBounds, RowSample
from monoidal.values.columns.sorting.row_order import RowOrder

_SAMPLES_PER_RANGE = 128
_MAX_SAMPLES = 1 << 17
_MIN_BYTES_PER_RANGE = 4 << 20

#: A sample, and the bytes of the rows that it was drawn from.
type _SizedSample = tuple[RowSample, int]
type _Mapper = Callable[[pl.DataFrame], Iterable[pl.DataFrame]]


class HashPartition(beam.PTransform):
    """Assigns rows with equal `keys` to the same partition; without keys, all rows.

    If `mapper` is set, the rows are those of the frames that it returns for each slice. Set
    `is_only_input` if nothing else feeds the shuffle, so that a small table need not be split.
    """

    def __init__(
        self,
        keys: Sequence[str],
        partitions: int,
        mapper: _Mapper | None = None,
        tag: int = 0,
        *,
        is_only_input: bool = False,
    ) -> None:
        super().__init__()
        self._create_mapper = partial(_HashMapper, keys, partitions, mapper, tag)
        self._is_only_input = is_only_input

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        validate_windowing(batches)
        mapper = self._create_mapper()
        mapper.is_only_mapper = self._is_only_input and has_one_bundle(batches)
        return batches | beam.ParDo(mapper)


class _HashMapper(FrameMapper):
    def __init__(
        self, keys: Sequence[str], partitions: int, mapper: _Mapper | None, tag: int
    ) -> None:
        super().__init__(partitions)
        self._tag = tag
        self.min_bytes = SLICE_BYTES // 3
        self.max_bytes = SLICE_BYTES
        self._keys = keys
        self._mapper = mapper

    def map_frame(self, frame: pl.DataFrame) -> Iterator[Batch]:
        for mapped in self._mapper(frame) if self._mapper else [frame]:
            key_columns = [Items(mapped).get_field(name).column for name in self._keys]
            if not key_columns or not mapped.height or self.is_unsplit:
                # An empty frame is sent too, so that an empty result has columns.
                yield make_shuffle_input(0, mapped, self._tag)
                continue
            partition_ids = compute_partition_ids(key_columns, self.partitions)
            for partition, rows in partition_frame(mapped, partition_ids, self.partitions):
                yield make_shuffle_input(partition, rows, self._tag)


class RangePartition(beam.PTransform):
    """Assigns rows to partitions of about equal size that are consecutive ranges of `order`.

    It increments `rows_in`. For `partitions=None`, a small table has fewer than the default count.
    """

    def __init__(self, order: RowOrder, partitions: int | None) -> None:
        super().__init__()
        min_range_bytes = _MIN_BYTES_PER_RANGE if partitions is None else 0
        self._sampler = _SampleBounds(order, validate_partition_count(partitions), min_range_bytes)

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        validate_windowing(batches)
        if not batches.is_bounded:
            raise MonoidalError("a total sort needs bounded input")
        if has_one_bundle(batches):
            partition_fn = _SampleAndPartition(self._sampler, create_block_store(batches.pipeline))
            return batches | "Partition" >> beam.ParDo(partition_fn)
        batches |= "Coalesce" >> map_frames(pl.DataFrame.rechunk, counts_input=True)
        all_batches = batches
        if not batches.windowing.is_default():
            all_batches |= "Global window" >> beam.WindowInto(beam.window.GlobalWindows())
        bounds = all_batches | "Sample" >> beam.CombineGlobally(self._sampler).without_defaults()
        mapper = _RangeMapper(self._sampler.max_range_count)
        partition = beam.ParDo(mapper, bounds=beam.pvalue.AsList(bounds))
        return batches | Materialize() | "Partition" >> partition


class _RangeMapper(FrameMapper):
    def prepare(self, **side_inputs: Any) -> None:
        (self._bounds,) = side_inputs["bounds"]

    def map_frame(self, frame: pl.DataFrame) -> Iterator[Batch]:
        return _partition_by_range(self._bounds, frame)


class _SampleAndPartition(FrameMapper):
    """Stores a table that arrives in one bundle, and partitions it at the end of the bundle."""

    def __init__(self, sampler: _SampleBounds, store_key: str) -> None:
        super().__init__(sampler.max_range_count)
        self.max_bytes = SLICE_BYTES
        self.counts_input = True
        self.is_only_mapper = True
        self._sampler = sampler
        self._store_key = store_key

    def start_bundle(self) -> None:
        super().start_bundle()
        self._sample = self._sampler.create_accumulator()
        self._block_ids: list[int] = []

    def map_frame(self, frame: pl.DataFrame) -> Iterator[Batch]:
        yield Batch(frame.rechunk())

    def process(self, batch: Batch) -> None:  # type: ignore[override]
        for output in super().process(batch, GlobalWindow()):
            self._store_batch(output.value)

    def finish_bundle(self) -> Iterator[WindowedValue]:
        template = emit_at_window_end(GlobalWindow())
        for output in super().finish_bundle():
            size = estimate_frame_size(output.value.frame)
            if self.is_unsplit and self._sampler.count_ranges(size) == 1:
                yield output
                return
            self._store_batch(output.value)
        bounds = self._sampler.extract_output(self._sample)
        for frame in map(get_block_store(self._store_key).pop, self._block_ids):
            yield from self.submit(template, _partition_by_range(bounds, frame))
        yield from self.drain_tasks()

    def _store_batch(self, batch: Batch) -> None:
        self._sample = self._sampler.add_input(self._sample, batch)
        store = get_block_store(self._store_key)
        self._block_ids.append(store.put(batch.frame, estimate_frame_size(batch.frame)))


def _partition_by_range(bounds: RangeBounds, frame: pl.DataFrame) -> Iterator[Batch]:
    for partition, rows in bounds.partition(frame):
        yield make_shuffle_input(partition, rows)


class _SampleBounds(beam.CombineFn):
    def __init__(self, order: RowOrder, max_range_count: int, min_range_bytes: int) -> None:
        self._order = order
        self.max_range_count = max_range_count
        self._min_range_bytes = min_range_bytes

    def count_ranges(self, table_bytes: int) -> int:
        if not self._min_range_bytes:
            return self.max_range_count
        return min(table_bytes // self._min_range_bytes + 1, self.max_range_count)

    def create_accumulator(self) -> _SizedSample:
        return RowSample(min(_SAMPLES_PER_RANGE * self.max_range_count, _MAX_SAMPLES)), 0

    def add_input(self, accumulator: _SizedSample, batch: Batch) -> _SizedSample:
        sample, size = accumulator
        return sample.add(batch.frame), size + estimate_frame_size(batch.frame)

    def merge_accumulators(self, accumulators: Iterable[_SizedSample]) -> _SizedSample:
        samples, sizes = zip(*accumulators, strict=True)
        return reduce(RowSample.merge, samples), sum(sizes)

    def extract_output(self, accumulator: _SizedSample) -> RangeBounds:
        sample, size = accumulator
        return sample.compute_bounds(self._order, self.count_ranges(size))
