"""The DoFn behind `Select` and `Project`, for batches, tables and rows."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
import polars as pl
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue

from monoidal.beam_compat.output_windows import keep_windows
from monoidal.monoids.inputs.items import Items, iter_frames, iter_rows
from monoidal.monoids.inputs.selectors import Selector
from monoidal.monoids.inputs.tables import is_table_type
from monoidal.pipelines.batch import Batch
from monoidal.pipelines.job_context import get_table_metadata
from monoidal.pipelines.metrics import increment_counters
from monoidal.pipelines.pushdown.outline import get_outline
from monoidal.pipelines.rows import MAX_BUFFERED_OBJECTS, MAX_BUFFERED_ROWS
from monoidal.pipelines.schemas.field_observation import validate_observed_fields
from monoidal.pipelines.schemas.table_schema import validate_declared_fields
from monoidal.values.columns.nested_columns import describe_fields
from monoidal.values.columns.observed_schema import add_null_columns
from monoidal.values.expressions.scalar_evaluator import (
    FieldGetter,
    RowEvaluator,
    ScalarFallbackError,
    raise_fallback,
)
from monoidal.values.fields import FieldValidator, has_nested_names, make_field_getter

#: SQL text, a Polars expression, or a function of the row.
type RowExpression = str | pl.Expr | Callable[[Any], object]

_FIELD_NAMES_TAG = "field_names"
_NO_OUTPUT = None  # Beam logs a warning if the source of `process` has `return None`.


class RowWiseDoFn(beam.DoFn):
    """Evaluates rows on the scalar path until one needs Polars, and then buffers them.

    Polars takes as long for one row as for thousands. For simple expressions, the scalar path is
    faster than buffering.
    """

    def __init__(self, selectors: Iterable[Selector]) -> None:
        self._fields = frozenset().union(*(selector.columns or () for selector in selectors))
        self._is_sparse = False
        self._validates_fields = False

    def transform_frame(self, frame: pl.DataFrame, rows: Items) -> pl.DataFrame:
        """Return the result for `frame`. `rows` adds null columns for the fields that it lacks."""
        raise NotImplementedError

    def transform_batch(self, batch: Batch) -> pl.DataFrame:
        return self._process_frame(batch.frame)

    def transform_rows(
        self, rows: Items, templates: list[WindowedValue]
    ) -> tuple[int, Iterable[WindowedValue]]:
        """Return the output count and the outputs, each with the metadata of its row's template."""
        raise NotImplementedError

    def compile_row_evaluator(self, get_field: FieldGetter, /) -> RowEvaluator:
        """Return a function from a row to a 1-tuple of its output, or to whether to keep it."""
        raise NotImplementedError

    def apply(self, table: beam.PCollection, output_type: object) -> beam.PCollection:
        """Apply this DoFn to `table`, with a check that some row has each field that it reads."""
        validate_declared_fields(table, self._fields)
        self._is_sparse = table.element_type is not Batch or get_outline(table).is_sparse
        is_complete = table.is_bounded and table.windowing.is_default()
        may_lack_fields = self._is_sparse or has_nested_names(
            self._fields.difference(get_outline(table).columns or ())
        )
        self._validates_fields = bool(may_lack_fields and is_complete and self._fields)
        if not self._validates_fields:
            return table | beam.ParDo(self).with_output_types(output_type)
        # `runtime_type_check` would check the tagged output against the main output's type.
        untyped = beam.ParDo(self).with_output_types(Any)
        result, field_names = table | untyped.with_outputs(_FIELD_NAMES_TAG, main="result")
        result.element_type = output_type
        field_names.element_type = Any
        # A bundle may lack an optional field, so only all bundles together reveal a misspelt one.
        validate = beam.Map(validate_observed_fields, self._fields, beam.pvalue.AsList(field_names))
        validation = table.pipeline | beam.Impulse() | "Check fields" >> validate
        get_table_metadata(result).validation = validation
        return result

    def start_bundle(self) -> None:
        self._rows: list[object] = []
        self._templates: list[WindowedValue] = []
        self._template = WindowedValue(None, 0, ())
        self._validator = FieldValidator(self._fields if self._validates_fields else ())
        self._evaluators: dict[FieldGetter | None, RowEvaluator] = {}
        self._uses_scalar_path = True
        #: The row type for which `_evaluate_row` needs no further preparation.
        self._prepared_type: type | None = None
        self._kept_count = 0
        self._dropped_count = 0

    def process(self, element: Any, windowed_value: Any = beam.DoFn.WindowedValueParam) -> Any:
        if type(element) is self._prepared_type or (
            self._uses_scalar_path and self._prepare_evaluator(element)
        ):
            try:
                if result := self._evaluate_row(element):
                    self._kept_count += 1
                    return (element,) if result is True else result
                self._dropped_count += 1
                return _NO_OUTPUT
            except ScalarFallbackError, AttributeError:
                # All later rows are buffered too, which preserves their order.
                self._uses_scalar_path = False
                self._prepared_type = None
        if type(element) is Batch:
            return [Batch(self.transform_batch(element), element.position)]
        if type(element) is not dict and is_table_type(type(element)):
            frames = map(self._process_frame, iter_frames(element))
            return (row for frame in frames for row in iter_rows(frame))
        # Most rows share their metadata, and an object per row would be slow to retain.
        template = self._template
        if not (
            windowed_value.timestamp_micros == template.timestamp_micros
            and windowed_value.windows is template.windows
            and windowed_value.pane_info is template.pane_info
        ):
            template = self._template = windowed_value
        self._templates.append(template)
        self._rows.append(element)
        max_rows = MAX_BUFFERED_ROWS if type(element) is dict else MAX_BUFFERED_OBJECTS
        is_full = len(self._rows) >= max_rows
        return keep_windows(self._flush_rows(), windowed_value) if is_full else None

    def finish_bundle(self) -> Iterator[WindowedValue | beam.pvalue.TaggedOutput]:
        if row_count := self._kept_count + self._dropped_count:
            increment_counters(rows_in=row_count, rows_out=self._kept_count)
        if self._rows:
            yield from self._flush_rows()
        if field_names := list(map(str, self._validator.names)):
            output = GlobalWindows.windowed_value(field_names)
            yield beam.pvalue.TaggedOutput(_FIELD_NAMES_TAG, output)

    def _prepare_evaluator(self, element: object) -> bool:
        """Set `_evaluate_row` for `element`. Return False if it is a table rather than a row."""
        if is_table_type(type(element)):
            return False
        get_field = None if element is None else make_field_getter(element, self._fields)
        if get_field not in self._evaluators:
            evaluator = self.compile_row_evaluator(get_field) if get_field else raise_fallback
            self._evaluators[get_field] = evaluator
        self._evaluate_row = self._evaluators[get_field]
        # Each row must be observed until all fields have occurred.
        self._validator.observe_rows([element])
        self._prepared_type = None if self._validator.unseen_names else type(element)
        return True

    def _process_frame(self, frame: pl.DataFrame) -> pl.DataFrame:
        self._validator.observe_rows([describe_fields(frame, self._validator.unseen_names)])
        rows = add_null_columns(frame, self._fields) if self._is_sparse else frame
        result = self.transform_frame(frame, Items(rows))
        increment_counters(rows_in=frame.height, rows_out=result.height)
        return result

    def _flush_rows(self) -> Iterator[WindowedValue]:
        rows = Items(self._rows)
        templates = self._templates
        self._rows = []
        self._templates = []
        output_count, outputs = self.transform_rows(rows, templates)
        self._validator.observe_rows(rows.values)
        increment_counters(rows_in=len(rows), rows_out=output_count)
        yield from outputs  # `runtime_type_check` exhausts an iterator that is not a generator.
