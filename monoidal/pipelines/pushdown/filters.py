"""Filter pushdown: the conditions that consumers apply, so that `Read` can apply them."""

from itertools import chain
from typing import Protocol, runtime_checkable

import apache_beam as beam
import polars as pl

from monoidal._internal.jit import Array
from monoidal.beam_compat.pipeline_graph import Step
from monoidal.formats.readers.results import ReadResult, columns_to_frame
from monoidal.formats.scan_hints import ALL_ROWS, RowFilters, ScanHints
from monoidal.monoids.bound_accumulator import InputTransform
from monoidal.monoids.inputs.items import Items
from monoidal.pipelines.batch import Batch, make_batch
from monoidal.pipelines.pushdown.upstream import UpstreamAnalysis
from monoidal.values.expressions import Expression


@runtime_checkable
class DeclaresFilter(Protocol):
    def get_filter_expression(self) -> Expression | None:
        """Return the condition of the rows that pass, or None if it is a Python function."""


def get_row_filters(table: beam.PCollection) -> RowFilters:
    """Return, for each consumer of `table`, the conditions of the filters that lead to it."""
    analysis = UpstreamAnalysis((DeclaresFilter,), _prepend_condition, _merge_filters, ALL_ROWS)
    return analysis.analyze(table)


def apply_condition(result: ReadResult, position: tuple[int, int], hints: ScanHints) -> Batch:
    """Return the rows of `result` that pass `hints.condition`, if there is one.

    The batch then has a negative tag, by which the condition's `Select` knows to pass it on.
    """
    frame = result.frame
    if hints.condition is None:
        return Batch(frame, position)
    columns = (column for column in frame if column.name not in hints.filter_only_columns)
    output = columns_to_frame(columns, frame.height)
    if result.dropped_rows is None:
        row_filter = InputTransform.from_source(hints.condition, is_filter=True)
        output = filter_frame(output, row_filter.compute_mask(Items(frame)))
    return make_batch(output, position, tag=~result.rows_read)


def get_unfiltered_row_count(batch: Batch) -> int | None:
    """Return the number of rows before `apply_condition`, or None if it did not filter `batch`."""
    return ~batch.tag if batch.tag < 0 else None


def filter_frame(frame: pl.DataFrame, mask: Array) -> pl.DataFrame:
    return frame.filter(pl.Series(mask)) if frame.width else pl.DataFrame(height=mask.sum())


def _prepend_condition(step: Step, downstream: RowFilters) -> list[RowFilters]:
    transform: DeclaresFilter = step.transform
    condition = transform.get_filter_expression()
    if condition is None:
        return [ALL_ROWS]
    return [tuple((condition, *conditions) for conditions in downstream)]


def _merge_filters(filters: list[RowFilters]) -> RowFilters:
    merged = tuple(chain.from_iterable(filters))
    return merged if all(merged) else ALL_ROWS
