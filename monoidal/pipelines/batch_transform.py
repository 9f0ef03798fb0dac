"""The base class of transforms that are written for batches and also accept rows."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam

from monoidal.monoids.inputs.items import iter_rows
from monoidal.pipelines.batch import Batch
from monoidal.pipelines.job_context import get_table_metadata
from monoidal.pipelines.pushdown.outline import get_outline
from monoidal.pipelines.schema_observation import ObserveSchemas, to_batches_with_schemas
from monoidal.pipelines.schemas.table_transform import TableTransform
from monoidal.pipelines.stages.materialization import Materialize, load_materialized
from monoidal.values.columns.observed_schema import ObservedSchema


class BatchTransform(TableTransform):
    """A subclass defines `expand_batches`. The output is rows if the input is rows."""

    #: If set, a `str` element is accepted as a row with only this column.
    text_column: str | None = None

    def expand_batches(self, batches: beam.PCollection) -> beam.PCollection:
        raise NotImplementedError

    def expand(self, table: beam.PCollection) -> beam.PCollection:
        if table.element_type is Batch and (self.text_column or _has_uniform_batches(table)):
            return self.expand_batches(table)
        batches = to_batches_with_schemas(table, "ToBatches", self.text_column)
        observed = batches | beam.ParDo(ObserveSchemas())
        if table.windowing.windowfn.is_merging():  # A side input cannot have merging windows.
            observed |= beam.WindowInto(beam.window.GlobalWindows())
        schemas = beam.pvalue.AsList(observed)
        # Sparse rows give batches with different columns, which would break ties differently.
        aligned = batches | Materialize() | "Align" >> beam.FlatMap(_align_batch, schemas)
        result = self.expand_batches(aligned)
        if result.element_type is not Batch or table.element_type is Batch:
            return result
        output = (
            result
            | "Materialize result" >> Materialize()
            | "Restore element type" >> beam.FlatMap(_restore_element_type, schemas)
        )
        get_table_metadata(output).sorted_batches = get_table_metadata(result).sorted_batches
        return output


def _has_uniform_batches(table: beam.PCollection) -> bool:
    outline = get_outline(table)
    return outline.columns is not None or outline.read is not None


def _align_batch(materialized: Any, schemas: list[ObservedSchema]) -> Iterator[Batch]:
    batch = load_materialized(materialized)
    if batch.from_rows:  # It is empty, and only declares a column order.
        return
    frame = batch.frame
    names = ObservedSchema.merge(schemas).names
    yield Batch(frame if frame.columns == names else ObservedSchema().align_frame(frame, names))


def _restore_element_type(materialized: Any, schemas: list[ObservedSchema]) -> Iterable[Any]:
    batch = load_materialized(materialized)
    return iter_rows(batch) if any(schema.from_rows for schema in schemas) else [batch]
