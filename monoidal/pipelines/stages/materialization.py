"""Batches that the engine must store: before a step that waits for a side input, or a flatten.

Engines limit the size of a record, so batches are sliced into blocks. The embedded runner would
copy blocks several times and never spill them, so it receives only their ids in a `BlockStore`.
"""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from monoidal._internal.object_size import estimate_frame_size
from monoidal.beam_compat.embedded_runner import runs_in_this_process
from monoidal.beam_compat.pipeline_graph import find_upstream_tables, is_source
from monoidal.pipelines.batch import Batch, make_batch
from monoidal.pipelines.job_context import get_job_context, get_table_metadata
from monoidal.pipelines.shuffle.block_store import create_block_store, get_block_store
from monoidal.pipelines.shuffle.exchange import slice_into_blocks


class Materialize(beam.PTransform):
    """Converts batches to elements for one consumer, which calls `load_materialized` on each."""

    def expand(self, table: beam.PCollection) -> beam.PCollection:
        if not runs_in_this_process(table.pipeline):
            return table | "Slice" >> beam.FlatMap(slice_batch)
        store_key = create_block_store(table.pipeline)
        return table | "Store" >> beam.Map(_store_batch, store_key).with_output_types(Any)


class FlattenBatches(beam.PTransform):
    """`beam.Flatten` for batches of any size."""

    def expand(self, tables: Any) -> beam.PCollection:
        materialized = [
            table | f"Materialize {index}" >> Materialize() for index, table in enumerate(tables)
        ]
        return materialized | beam.Flatten() | beam.Map(load_materialized)


def slice_batch(batch: Batch) -> Iterator[Batch]:
    for block, _ in slice_into_blocks(batch.frame):
        yield make_batch(block, *batch.metadata)


def _store_batch(batch: Batch, store_key: str) -> Any:
    block_id = get_block_store(store_key).put(batch.frame, estimate_frame_size(batch.frame))
    return store_key, block_id, batch.metadata


def load_materialized(element: Any) -> Batch:
    """Return the batch of an output of `Materialize`. A batch is returned unchanged."""
    if type(element) is Batch:
        return element
    store_key, block_id, metadata = element
    return make_batch(get_block_store(store_key).pop(block_id), *metadata)


def try_defer_read(table: beam.PCollection, dependency: beam.PCollection) -> bool:
    """Record that a step on `table` waits for a side input from `dependency`, if that is safe.

    Unless that step also has a side input from `table`, the embedded runner defers reading the
    sources of `table`. It stalls if two sources wait for each other. Return False in that case.
    """
    deferred_reads = get_job_context(table.pipeline).deferred_reads
    sources = _find_sources(table, follow_side_inputs=False)
    awaited_sources: set[beam.PCollection] = set()
    new_sources = _find_sources(dependency, follow_side_inputs=True)
    while new_sources:
        awaited_sources |= new_sources
        indirect = [awaited for deferred, awaited in deferred_reads if deferred & new_sources]
        new_sources = set().union(*indirect) - awaited_sources
    if sources & awaited_sources:
        return False
    deferred_reads.append((sources, awaited_sources))
    return True


def wait_for_validation(table: beam.PCollection) -> beam.PCollection:
    """Return one element, emitted once `table` and all upstream tables have passed validation."""
    validations = [get_table_metadata(source).validation for source in find_upstream_tables(table)]
    side_inputs = [beam.pvalue.AsList(step) for step in validations if step is not None]
    impulse = table.pipeline | "Impulse" >> beam.Impulse()
    if not side_inputs:
        return impulse
    return impulse | "Wait for validation" >> beam.Map(lambda element, *_: element, *side_inputs)


def _find_sources(table: beam.PCollection, *, follow_side_inputs: bool) -> set[beam.PCollection]:
    upstream = find_upstream_tables(table, follow_side_inputs=follow_side_inputs)
    return {source for source in upstream if is_source(source)}
