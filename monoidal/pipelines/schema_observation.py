"""The steps that observe the schemas of a table's batches while the pipeline runs."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import polars as pl
from apache_beam.transforms.window import BoundedWindow
from apache_beam.utils.windowed_value import WindowedValue

from monoidal.pipelines.batch import Batch, make_batch
from monoidal.pipelines.rows import RowBufferDoFn, get_field_orders
from monoidal.values.columns.conversion import rows_to_frame
from monoidal.values.columns.observed_schema import ObservedSchema


def to_batches_with_schemas(
    table: beam.PCollection, label: str, text_column: str | None = None
) -> beam.PCollection:
    """Convert `table` to batches, adding an empty `from_rows` batch for each order of row fields.

    If `text_column` is set, a `str` element is a row with only that field.
    """
    if table.element_type is Batch:
        return table
    return table | label >> beam.ParDo(_BuildBatchesAndHeaders(text_column)).with_output_types(
        Batch
    )


class _BuildBatchesAndHeaders(RowBufferDoFn):
    def __init__(self, text_column: str | None) -> None:
        super().__init__()
        self._text_column = text_column

    def process_rows(self, rows: list[Any], template: WindowedValue) -> Iterator[WindowedValue]:
        if self._text_column is not None:
            rows = [{self._text_column: row} if isinstance(row, str) else row for row in rows]
        for names in get_field_orders(rows):
            header = pl.DataFrame(schema=dict.fromkeys(names, pl.Null))
            yield template.with_value(make_batch(header, from_rows=True))
        yield template.with_value(Batch(rows_to_frame(rows)))

    def process_frame(
        self, frame: pl.DataFrame, template: WindowedValue
    ) -> Iterator[WindowedValue]:
        yield template.with_value(make_batch(frame.clear(), from_rows=True))
        yield template.with_value(Batch(frame))


class ObserveSchemas(beam.DoFn):
    """Outputs each distinct batch schema once for each bundle and window."""

    def start_bundle(self) -> None:
        self._emitted: set[tuple[BoundedWindow, ObservedSchema]] = set()

    def process(
        self, batch: Batch, window: Any = beam.DoFn.WindowParam
    ) -> Iterator[ObservedSchema]:
        schema = ObservedSchema.from_frame(batch.frame, batch.from_rows)
        if (window, schema) not in self._emitted:
            self._emitted.add((window, schema))
            yield schema


def should_output_rows(schemas: Iterable[ObservedSchema]) -> bool:
    """Return whether a result must be rows, because none of the inputs had batches."""
    return not any(schema.from_batches for schema in schemas)
