"""The adaptive join on several workers: broadcast a table that is observed to be small.

An engine cannot change a running job, so it has the steps of both a broadcast and a skew join. The
sizes of the tables are a side input, from which every step derives the same choice.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import apache_beam as beam
import numpy as np
import polars as pl
from apache_beam.pvalue import AsDict, AsIter

from monoidal._internal.object_size import estimate_frame_size
from monoidal.pipelines.batch import Batch, make_batch
from monoidal.pipelines.joins.bloom_join import build_filters, query_filters
from monoidal.pipelines.joins.broadcast_join import (
    MATCHED_KEYS_TAG,
    ProbeSmallTable,
    count_and_slice,
    emit_unmatched,
    extract_matched_keys,
)
from monoidal.pipelines.joins.join_inputs import JoinInputs, SideMapper
from monoidal.pipelines.joins.join_plan import LEFT, RIGHT, JoinSpec, get_other_side
from monoidal.pipelines.joins.shuffle_join import join_partitions
from monoidal.pipelines.joins.skew_join import SpreadHotKeys, observe_hot_keys
from monoidal.pipelines.relational.gather import gather_rows
from monoidal.pipelines.stages.materialization import FlattenBatches, slice_batch

#: The maximum size in memory of a table that is broadcast.
MAX_OBSERVED_BYTES = 32 << 20
#: The ratio of stored sizes above which the larger table is pruned before a shuffle.
MIN_BLOOM_RATIO = 20
#: Added to the tag of a shuffle input, to distinguish it from the outputs of a probe.
_SHUFFLE_TAG_OFFSET = MATCHED_KEYS_TAG + 1

#: The observed bytes of each side that has a batch.
type _Sizes = Mapping[int, int]


def apply_adaptive_join(inputs: JoinInputs, small_side: int) -> beam.PCollection:
    spec = inputs.spec
    sizes, small_batches = _broadcast_small_table(inputs)
    shared_inputs = {
        "sizes": sizes,
        "small_batches": small_batches,
        "hot_keys": observe_hot_keys(inputs),
    }
    shuffle_inputs = []
    outputs = []
    matched_keys = []
    for side, operand in enumerate(inputs.operands):
        side_inputs = dict(shared_inputs)
        if side != small_side and _should_prune(inputs, side):
            side_inputs["filters"] = build_filters(inputs, small_side)
        router = _ProbeOrPartition(spec, side, inputs.partitions)
        routed = inputs.map_side("Probe or partition", router, None, needs_plan=True, **side_inputs)
        label = operand.make_label
        shuffle_inputs.append(routed | label("Shuffled") >> beam.FlatMap(_extract_shuffle_input))
        outputs.append(routed | label("Outputs") >> beam.Filter(lambda batch: not batch.tag))
        if spec.outputs_unpaired(get_other_side(side)):
            extract = beam.FlatMap(extract_matched_keys)
            matched_keys.append(routed | label("Matched keys") >> extract)
    outputs.append(join_partitions(inputs, shuffle_inputs))
    if matched_keys:
        all_keys = AsIter(matched_keys | "All matched keys" >> beam.Flatten())
        schemas = [operand.schemas for operand in inputs.operands]
        emit = beam.FlatMap(_emit_unpaired, spec, sizes, small_batches, all_keys, *schemas)
        impulse = outputs[0].pipeline | "Start unmatched" >> beam.Impulse()
        outputs.append(impulse | "Unmatched" >> emit)
    return tuple(outputs) | FlattenBatches()


def _broadcast_small_table(inputs: JoinInputs) -> tuple[AsDict, AsIter]:
    """Return the sizes, and the batches of the small table: none if both tables are large.

    An engine sends a side input whether or not it is read, so the choice is made before that.
    """
    batch_sizes = [
        operand.batches | operand.make_label("Measure") >> beam.Map(_measure_batch, side)
        for side, operand in enumerate(inputs.operands)
    ]
    all_sizes = batch_sizes | "All sizes" >> beam.Flatten()
    sizes = AsDict(all_sizes | "Sum sizes" >> beam.CombinePerKey(sum))
    small_tables = [
        operand.batches
        | operand.make_label("Candidates") >> beam.ParDo(_TakeFirstBatches())
        | operand.make_label("Broadcast") >> beam.FlatMap(_keep_if_small, side, sizes)
        for side, operand in enumerate(inputs.operands)
    ]
    return sizes, AsIter(small_tables | "Small table" >> beam.Flatten())


def _should_prune(inputs: JoinInputs, large_side: int) -> bool:
    large = inputs.operands[large_side].outline
    small = inputs.operands[get_other_side(large_side)].outline
    if large.size is None or small.size is None or small.is_size_estimated:
        return False
    return large.size > MIN_BLOOM_RATIO * small.size and not inputs.spec.keeps_unmatched(large_side)


def _measure_batch(batch: Batch, side: int) -> tuple[int, int]:
    return side, estimate_frame_size(batch.frame)


def _find_small_side(sizes: _Sizes) -> int | None:
    side = min(RIGHT, LEFT, key=lambda side: sizes.get(side, 0))
    return side if sizes.get(side, 0) <= MAX_OBSERVED_BYTES else None


class _TakeFirstBatches(beam.DoFn):
    """Drops the rest of a bundle that alone is far too large to broadcast."""

    def start_bundle(self) -> None:
        self._size = 0

    def process(self, batch: Batch) -> Iterator[Batch]:
        self._size += estimate_frame_size(batch.frame)
        # With a margin, because an engine may recompute the table in other batches.
        if len(batch) and self._size <= 2 * MAX_OBSERVED_BYTES:
            yield from slice_batch(batch)


def _keep_if_small(batch: Batch, side: int, sizes: _Sizes) -> Iterable[Batch]:
    return count_and_slice(batch) if side == _find_small_side(sizes) else ()


class _ProbeOrPartition(SideMapper):
    """Probes the other table if that is broadcast, and partitions its own if neither is."""

    def prepare(self, **side_inputs: Any) -> None:
        super().prepare(**side_inputs)
        self._small_side = _find_small_side(side_inputs["sizes"])
        self._filters = side_inputs.get("filters")
        if self._small_side != self.side:
            mapper_class = SpreadHotKeys if self._small_side is None else ProbeSmallTable
            self._mapper = mapper_class(self.spec, self.side, self.partitions)
            self._mapper.prepare(**side_inputs)
            self.min_rows = self._mapper.min_rows

    def map_frame(self, frame: pl.DataFrame) -> Iterator[Batch]:
        if self._small_side is None:
            yield from self._partition_frame(frame)
        elif self._small_side != self.side:
            yield from self._mapper.map_frame(frame)

    def _partition_frame(self, frame: pl.DataFrame) -> Iterator[Batch]:
        if self._filters is not None:
            may_match = query_filters(self._filters, self.hash_keys(frame), self.partitions)
            frame = gather_rows(frame, np.flatnonzero(may_match))
        for batch in self._mapper.map_frame(frame):
            yield _add_to_tag(batch, _SHUFFLE_TAG_OFFSET)


def _add_to_tag(batch: Batch, offset: int) -> Batch:
    return make_batch(batch.frame, partition=batch.partition, tag=batch.tag + offset)


def _extract_shuffle_input(batch: Batch) -> Iterator[Batch]:
    if batch.tag >= _SHUFFLE_TAG_OFFSET:
        yield _add_to_tag(batch, -_SHUFFLE_TAG_OFFSET)


def _emit_unpaired(
    impulse: bytes, spec: JoinSpec, sizes: _Sizes, *side_inputs: Any
) -> Iterator[Batch]:
    small_side = _find_small_side(sizes)
    if small_side is not None and spec.outputs_unpaired(small_side):
        yield from emit_unmatched(impulse, spec, small_side, *side_inputs)
