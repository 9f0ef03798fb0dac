"""The shuffle that brings each key's partial sessions together, and merges them."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import polars as pl

from monoidal.monoids.execution.session_table import SessionTable
from monoidal.monoids.execution.state_table import StateTable
from monoidal.pipelines.aggregation.mappers import BlockTag
from monoidal.pipelines.batch import Batch, make_batch
from monoidal.pipelines.shuffle.exchange import Shuffle, make_shuffle_input
from monoidal.pipelines.stages.frame_transforms import FramesByTag, PartitionReducer
from monoidal.values.columns.column_hashing import compute_partition_ids
from monoidal.values.columns.grouping import partition_frame
from monoidal.values.fields import FieldValidator


def partition_sessions(
    table: StateTable, sessions: pl.DataFrame, partitions: int, tag: BlockTag
) -> list[Batch]:
    """Return the inputs of `MergeSessions` for a session frame."""
    keys = table.get_keys(sessions)
    if not keys:
        return [make_shuffle_input(0, sessions, tag.value)]
    parts = partition_frame(sessions, compute_partition_ids(keys, partitions), partitions)
    return [make_shuffle_input(partition, rows, tag.value) for partition, rows in parts]


class MergeSessions(beam.PTransform):
    """Outputs batches of complete sessions, tagged `BATCHES` if one of their inputs was.

    It fails if no `FIELDS` block reports one of `required_fields`.
    """

    def __init__(self, sessions: SessionTable, required_fields: frozenset[str]) -> None:
        super().__init__()
        self._reducer = _MergeSessionsInReducer(sessions, required_fields)

    def expand(self, shuffle_inputs: Any) -> beam.PCollection:
        return shuffle_inputs | Shuffle() | "Merge" >> beam.ParDo(self._reducer)


class _MergeSessionsInReducer(PartitionReducer):
    def __init__(self, sessions: SessionTable, required_fields: frozenset[str]) -> None:
        self._sessions = sessions
        self._required_fields = required_fields
        self.runs_user_code = sessions.table.plan.runs_user_code

    def can_coalesce(self, frames_by_tag: FramesByTag) -> bool:
        return True

    def reduce_partition(self, partition: int, frames_by_tag: FramesByTag) -> Iterator[Batch]:
        validator = FieldValidator(self._required_fields)
        for names in frames_by_tag.get(BlockTag.FIELDS, []):
            validator.observe_rows([dict.fromkeys(names.to_series())])
        validator.validate()
        frames = [*frames_by_tag.get(BlockTag.ROWS, []), *frames_by_tag.get(BlockTag.BATCHES, [])]
        tag = BlockTag.BATCHES if BlockTag.BATCHES in frames_by_tag else BlockTag.ROWS
        if frames:
            yield make_batch(self._sessions.merge(frames), tag=tag.value)
