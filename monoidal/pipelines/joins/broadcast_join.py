"""The broadcast join: every worker receives the small table, and the large one is not shuffled."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import numpy as np
import polars as pl
from apache_beam.pvalue import AsIter

from monoidal._internal.object_size import estimate_frame_size
from monoidal.pipelines.batch import Batch, make_batch
from monoidal.pipelines.joins.hash_join import BuildTable
from monoidal.pipelines.joins.join_inputs import JoinInputs, SideMapper
from monoidal.pipelines.joins.join_plan import JoinPlan, JoinSpec, get_other_side
from monoidal.pipelines.metrics import increment_counters
from monoidal.pipelines.stages.materialization import FlattenBatches, slice_batch
from monoidal.values.columns.conversion import concat_frames
from monoidal.values.columns.observed_schema import ObservedSchema, build_frame

#: The tag of a batch that is not output, but lists the matched keys of the small table.
MATCHED_KEYS_TAG = 1


def apply_broadcast_join(inputs: JoinInputs, small_side: int) -> beam.PCollection:
    spec = inputs.spec
    trimmed = inputs.map_side("Trim", _TrimRows(spec, small_side))
    small_batches = AsIter(trimmed | "Broadcast" >> beam.FlatMap(count_and_slice))
    probe = ProbeSmallTable(spec, get_other_side(small_side))
    results = inputs.map_side("Probe", probe, needs_plan=True, small_batches=small_batches)
    if not spec.keeps_unmatched(small_side):
        return results
    # The small table's unmatched rows are known only after all workers have finished.
    matched_keys = AsIter(results | "Matched keys" >> beam.FlatMap(extract_matched_keys))
    outputs = results | "Outputs" >> beam.Filter(lambda batch: batch.tag != MATCHED_KEYS_TAG)
    schemas = [operand.schemas for operand in inputs.operands]
    emit = beam.FlatMap(emit_unmatched, spec, small_side, small_batches, matched_keys, *schemas)
    unmatched = results.pipeline | beam.Impulse() | "Unmatched" >> emit
    return (outputs, unmatched) | FlattenBatches()


class _TrimRows(SideMapper):
    def map_frame(self, frame: pl.DataFrame) -> Iterator[Batch]:
        yield Batch(self.trim_frame(frame))


def count_and_slice(batch: Batch) -> Iterator[Batch]:
    increment_counters(rows_broadcast=len(batch), bytes_broadcast=estimate_frame_size(batch.frame))
    return slice_batch(batch)


def extract_matched_keys(batch: Batch) -> Iterable[Batch]:
    return slice_batch(batch) if batch.tag == MATCHED_KEYS_TAG else ()


def _build_table(side: int, batches: Iterable[Batch], keys: tuple[str, ...]) -> BuildTable:
    return BuildTable(side, concat_frames(batch.frame for batch in batches if len(batch)), keys)


class ProbeSmallTable(SideMapper):
    def prepare(self, **side_inputs: Any) -> None:
        super().prepare(**side_inputs)
        small_side = get_other_side(self.side)
        self._table = _build_table(small_side, side_inputs["small_batches"], self.keys[small_side])
        key_count = self._table.index.groups.count
        self._is_reported = np.zeros(key_count, bool)
        self.min_rows = self._table.index.min_probe_rows

    def map_frame(self, frame: pl.DataFrame) -> Iterator[Batch]:
        plan = self.create_plan(frame)
        yield from self._table.probe_frame(plan, frame)
        yield plan.make_empty_batch()
        new_group_ids = np.flatnonzero(self._table.is_matched & ~self._is_reported)
        if len(new_group_ids):
            self._is_reported[new_group_ids] = True
            keys = self._table.index.distinct_keys
            columns = {str(index): key.gather(new_group_ids) for index, key in enumerate(keys)}
            yield make_batch(build_frame(columns, len(new_group_ids)), tag=MATCHED_KEYS_TAG)


def emit_unmatched(
    _: bytes,
    spec: JoinSpec,
    small_side: int,
    small_batches: Iterable[Batch],
    matched_keys: Iterable[Batch],
    left_schemas: list[ObservedSchema],
    right_schemas: list[ObservedSchema],
) -> Iterator[Batch]:
    plan = JoinPlan(spec, ObservedSchema.merge(left_schemas), ObservedSchema.merge(right_schemas))
    table = _build_table(small_side, small_batches, plan.keys[small_side])
    keys = concat_frames(batch.frame for batch in matched_keys)
    _indices, group_ids = table.index.find_matches(keys.get_columns(), keys.height)
    table.is_matched[group_ids] = True
    yield from table.emit_remaining(plan)
    yield plan.make_empty_batch()
