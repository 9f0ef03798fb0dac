"""Aggregation with stateless mappers, which output the states of each input slice at once."""

from collections.abc import Callable, Iterable

import apache_beam as beam
import polars as pl

from monoidal.monoids.execution.state_table import StateTable
from monoidal.pipelines.aggregation.reducers import MergeInReducer
from monoidal.pipelines.batch import Batch
from monoidal.pipelines.shuffle.exchange import Shuffle
from monoidal.pipelines.stages.partitioners import HashPartition


class MapAndMerge(beam.PTransform):
    """Maps each slice to frames of `table`, merges them by key, and passes columns to `present`."""

    def __init__(
        self,
        table: StateTable,
        mapper: Callable[[pl.DataFrame], Iterable[pl.DataFrame]],
        present: Callable[..., pl.DataFrame],
        partitions: int,
    ) -> None:
        super().__init__()
        key_names = table.build_state_frame([pl.Series()] * table.key_count, []).columns
        self._partition = HashPartition(key_names, partitions, mapper)
        self._reducer = MergeInReducer(table, lambda states, _: [Batch(present(*states))])

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        merge = beam.ParDo(self._reducer).with_output_types(Batch)
        return batches | self._partition | Shuffle() | "Merge" >> merge
