"""The reduce-side join: partition both tables by key, and join each partition independently."""

from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.pipelines.batch import Batch
from monoidal.pipelines.joins.hash_join import join_frames
from monoidal.pipelines.joins.join_inputs import JoinInputs, SideMapper
from monoidal.pipelines.joins.join_plan import SIDES, JoinPlan, JoinSpec
from monoidal.pipelines.joins.key_index import get_non_null_mask
from monoidal.pipelines.relational.operands import read_schema_side_inputs, shuffle_and_reduce
from monoidal.pipelines.stages.frame_transforms import FramesByTag, PartitionReducer
from monoidal.values.columns.hash_kernels import reduce_to_range

#: For each side, the shuffle tag of copies of another partition's rows. Originals have their side.
REPLICA_TAGS = 2, 3


def apply_shuffle_join(inputs: JoinInputs) -> beam.PCollection:
    mappers = [PartitionByKey(inputs.spec, side, inputs.partitions) for side in SIDES]
    return join_partitions(inputs, [inputs.map_side("Partition", mapper) for mapper in mappers])


def join_partitions(
    inputs: JoinInputs, shuffle_inputs: Sequence[beam.PCollection]
) -> beam.PCollection:
    return shuffle_and_reduce(shuffle_inputs, _JoinPartition(inputs.spec), inputs.operands)


class PartitionByKey(SideMapper):
    def map_frame(self, frame: pl.DataFrame) -> Iterator[Batch]:
        frame = self.trim_frame(frame)
        partition_ids = self.assign_partitions(frame, self.hash_keys(frame))
        yield from self.make_shuffle_inputs(frame, partition_ids, self.side)

    def assign_partitions(self, frame: pl.DataFrame, hashes: Array) -> Array:
        """Partition by `hashes`. Rows with a null key never match, so they go round-robin."""
        partition_ids: Array = reduce_to_range(hashes, self.partitions)
        non_null_mask = get_non_null_mask(self.select_keys(frame))
        if non_null_mask is not None:
            null_indices = np.flatnonzero(~non_null_mask)
            partition_ids[null_indices] = np.arange(len(null_indices)) % self.partitions
        return partition_ids


class _JoinPartition(PartitionReducer):
    def __init__(self, spec: JoinSpec) -> None:
        self._spec = spec

    def prepare(self, **side_inputs: Any) -> None:
        self._plan = JoinPlan(self._spec, *read_schema_side_inputs(side_inputs))

    def can_coalesce(self, frames_by_tag: FramesByTag) -> bool:
        return not any(tag in frames_by_tag for tag in REPLICA_TAGS)

    def reduce_partition(self, partition: int, frames_by_tag: FramesByTag) -> Iterator[Batch]:
        originals = [frames_by_tag.get(side, []) for side in SIDES]
        replicas = [frames_by_tag.get(tag, []) for tag in REPLICA_TAGS]
        yield from join_frames(self._plan, originals, replicas)
        if partition == 0:
            yield self._plan.make_empty_batch()
