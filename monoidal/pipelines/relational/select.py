"""Selection: the rows that satisfy a condition."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import compress
from typing import Any

import apache_beam as beam
import polars as pl
from apache_beam.utils.windowed_value import WindowedValue

from monoidal.monoids.bound_accumulator import InputTransform
from monoidal.monoids.execution.field_uses import get_selector_uses
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.inputs.selectors import ExpressionSelector
from monoidal.monoids.inputs.tables import is_table_type
from monoidal.pipelines.batch import Batch
from monoidal.pipelines.metrics import increment_counters
from monoidal.pipelines.pushdown.filters import filter_frame, get_unfiltered_row_count
from monoidal.pipelines.pushdown.lineage import Lineage
from monoidal.pipelines.pushdown.outline import TableOutline
from monoidal.pipelines.pushdown.projection import RequiredColumns
from monoidal.pipelines.pushdown.row_steps import RowStep
from monoidal.pipelines.relational.row_wise import RowExpression, RowWiseDoFn
from monoidal.pipelines.schemas.table_schema import TableSchema
from monoidal.pipelines.schemas.table_transform import TableTransform
from monoidal.values.column_uses import ColumnUses, Use
from monoidal.values.expressions import Expression
from monoidal.values.expressions.scalar_evaluator import FieldGetter, RowEvaluator


class Select(TableTransform):
    """Keep the rows for which `condition` is true. Rows and batches keep their type.

    >>> with beam.Pipeline(runner="FnApiRunner") as p:
    ...     rows = p | beam.Create([{"delay": 20}, {"delay": 5}, {"delay": None}])
    ...     _ = rows | Select("delay > 15") | beam.Map(print)
    {'delay': 20}

    Args:
        condition: SQL text, a Polars expression or a function of the row.

    Raises:
        MonoidalError: If `condition` is invalid. The job fails if an expression is not Boolean,
            or names a field that no row has.
    """

    def __init__(self, condition: RowExpression) -> None:
        super().__init__()
        self._filter = InputTransform.from_source(condition, is_filter=True)
        self._description = repr(condition) if isinstance(condition, str) else "..."

    def __repr__(self) -> str:
        return f"Select({self._description})"

    def get_filter_expression(self) -> Expression | None:
        """Return the condition, or None if it is a Python function."""
        selector = self._filter.selector
        return selector.expression if isinstance(selector, ExpressionSelector) else None

    def get_row_step(self) -> RowStep:
        selectors = {"condition": self._filter.selector}
        return RowStep("Select", selectors, _FilterRows(self._filter).transform_frame)

    def needed_columns(self, downstream: RequiredColumns) -> RequiredColumns:
        columns = self._filter.selector.columns
        return None if columns is None or downstream is None else columns | downstream

    def get_input_uses(self, downstream: ColumnUses, table: beam.PCollection) -> list[ColumnUses]:
        return [downstream | get_selector_uses(self._filter.selector, Use.COMPUTED)]

    def get_group_keys(self, downstream: frozenset[str]) -> frozenset[str]:
        return frozenset() if self.get_filter_expression() is None else downstream

    def trace_lineage(self, table: Lineage) -> Lineage:
        return table.add_filter(self.get_filter_expression())

    def derive_schema(self, table: TableSchema) -> TableSchema:
        return table

    def derive_outline(self, table: TableOutline) -> TableOutline:
        return replace(table, read=None)

    def expand(self, table: beam.PCollection) -> beam.PCollection:
        output_type = table.element_type or Any
        if (
            output_type is not Batch
            and isinstance(output_type, type)
            and is_table_type(output_type)
        ):
            output_type = Any  # Arrow, pandas and Polars tables are output as rows.
        return _FilterRows(self._filter).apply(table, output_type)


class _FilterRows(RowWiseDoFn):
    def __init__(self, row_filter: InputTransform) -> None:
        super().__init__([row_filter.selector])
        self._filter = row_filter

    def transform_frame(self, frame: pl.DataFrame, rows: Items) -> pl.DataFrame:
        return filter_frame(frame, self._filter.compute_mask(rows))

    def transform_batch(self, batch: Batch) -> pl.DataFrame:
        row_count = get_unfiltered_row_count(batch)
        if row_count is None:
            return super().transform_batch(batch)
        increment_counters(rows_in=row_count, rows_out=len(batch))
        return batch.frame

    def transform_rows(
        self, rows: Items, templates: list[WindowedValue]
    ) -> tuple[int, Iterable[WindowedValue]]:
        mask = self._filter.compute_mask(rows).tobytes()
        selected_templates = compress(templates, mask)
        selected_rows = compress(rows.values, mask)
        outputs = map(WindowedValue.with_value, selected_templates, selected_rows, strict=True)
        return mask.count(1), outputs

    def compile_row_evaluator(self, get_field: FieldGetter, /) -> RowEvaluator:
        return self._filter.compile_row_evaluator(get_field)
