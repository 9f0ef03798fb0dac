"""The steps of `Aggregate(gap=)`.

Rows are shuffled into ranges of (key, time), so that a frequent key is spread over many reducers.
Only the first and the last session of a range can continue in another. Their states are merged in
a second shuffle, which therefore has at most two rows for each range.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import polars as pl
from apache_beam.transforms.window import GlobalWindow
from apache_beam.utils.windowed_value import WindowedValue

from monoidal._internal.errors import MonoidalError
from monoidal.monoids.aggregator import runs_user_code
from monoidal.monoids.inputs.items import Items
from monoidal.pipelines.aggregation.mappers import BlockTag, make_fields_input
from monoidal.pipelines.aggregation.partial_sessions import MergeSessions
from monoidal.pipelines.aggregation.session_adapter import SessionAdapter
from monoidal.pipelines.batch import Batch, make_batch
from monoidal.pipelines.relational.operands import Operand, emit_results
from monoidal.pipelines.rows import RowBufferDoFn, emit_at_window_end
from monoidal.pipelines.shuffle.exchange import make_shuffle_input
from monoidal.pipelines.stages.frame_transforms import ThreadedDoFn
from monoidal.pipelines.stages.materialization import FlattenBatches
from monoidal.pipelines.temporal.time_shuffle import apply_range_reducer
from monoidal.values.columns.nested_columns import describe_fields
from monoidal.values.columns.observed_schema import add_null_columns
from monoidal.values.fields import FieldValidator

#: The output of a DoFn that goes to `MergeSessions`.
_TO_MERGE = "to_merge"
_TEMPLATE = emit_at_window_end(GlobalWindow())


def aggregate_sessions(
    elements: beam.PCollection, adapter: SessionAdapter, partitions: int | None
) -> beam.PCollection:
    """Return one row for each key and session, as batches if `elements` are batches."""
    if not (elements.is_bounded and elements.windowing.is_default()):
        raise MonoidalError(
            "`gap` needs bounded input in the global window; for a stream, use Beam's Sessions"
        )
    events, field_names = _apply_with_merge_output(elements, "Select", _BuildEvents(adapter))
    range_sessions = apply_range_reducer(
        [Operand("events", events)],
        [adapter.events],
        adapter.aggregate_range,
        partitions,
        runs_user_code=adapter.table.plan.runs_user_code,
    )
    results, partial_sessions = _apply_with_merge_output(
        range_sessions, "Present", _PresentCompleteSessions(adapter)
    )
    merge = MergeSessions(adapter.sessions, adapter.required_fields)
    merged_sessions = (partial_sessions, field_names) | merge
    merged_results = merged_sessions | "Present merged" >> beam.FlatMap(_present_merged, adapter)
    all_results = (results, merged_results) | FlattenBatches()
    return emit_results(all_results, [Operand("input", elements)])


def _apply_with_merge_output(
    table: beam.PCollection, label: str, fn: beam.DoFn
) -> tuple[beam.PCollection, beam.PCollection]:
    outputs = table | label >> beam.ParDo(fn).with_outputs(_TO_MERGE, main="main")
    outputs.main.element_type = outputs[_TO_MERGE].element_type = Batch
    return outputs.main, outputs[_TO_MERGE]


class _BuildEvents(RowBufferDoFn):
    """Outputs event frames, and the field names that it has observed."""

    def __init__(self, adapter: SessionAdapter) -> None:
        super().__init__()
        self._adapter = adapter

    def start_bundle(self) -> None:
        super().start_bundle()
        self._validator = FieldValidator(self._adapter.required_fields)

    def process_rows(self, rows: list[Any], template: WindowedValue) -> Iterable[WindowedValue]:
        events = self._adapter.build_event_frame(Items(rows))
        self._validator.observe_rows(rows)
        return [template.with_value(make_batch(events, from_rows=True))]

    def process_table(self, batch: Batch, template: WindowedValue) -> Iterable[WindowedValue]:
        return [template.with_value(Batch(self._convert_frame(batch.frame)))]

    def process_frame(
        self, frame: pl.DataFrame, template: WindowedValue
    ) -> Iterable[WindowedValue]:
        return [template.with_value(make_batch(self._convert_frame(frame), from_rows=True))]

    def finish_bundle(self) -> Iterator[Any]:
        yield from super().finish_bundle()
        if self._validator.names:
            names = _TEMPLATE.with_value(make_fields_input(self._validator))
            yield beam.TaggedOutput(_TO_MERGE, names)

    def _convert_frame(self, frame: pl.DataFrame) -> pl.DataFrame:
        # A batch of sparse rows may lack a column. `MergeSessions` fails if all batches do.
        self._validator.observe_rows([describe_fields(frame, self._validator.unseen_names)])
        frame = add_null_columns(frame, self._adapter.required_fields)
        return self._adapter.build_event_frame(Items(frame))


class _PresentCompleteSessions(ThreadedDoFn):
    """Receives the two outputs of `SessionAdapter.aggregate_range`."""

    def __init__(self, adapter: SessionAdapter) -> None:
        self._adapter = adapter
        self.runs_user_code = runs_user_code(adapter.aggregator)

    def process(self, batch: Batch) -> Iterator[Any]:
        _, output_index = batch.position
        if output_index == 0:
            yield from self.submit(_TEMPLATE, _present(self._adapter, batch.frame, batch.from_rows))
        else:
            tag = BlockTag.ROWS if batch.from_rows else BlockTag.BATCHES
            yield beam.TaggedOutput(_TO_MERGE, make_shuffle_input(0, batch.frame, tag.value))


def _present_merged(batch: Batch, adapter: SessionAdapter) -> Iterator[Batch]:
    yield from _present(adapter, batch.frame, from_rows=batch.tag == BlockTag.ROWS)


def _present(adapter: SessionAdapter, sessions: pl.DataFrame, from_rows: bool) -> Iterator[Batch]:
    """A generator, so that it can run on the thread pool."""
    yield make_batch(adapter.compute_results(sessions), from_rows=from_rows)
