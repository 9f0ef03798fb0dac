"""The vectorized path for bounded input in Beam's `Sessions`.

An engine would merge one window for each element. Here the windows become two integer columns in
the global window, and only the merged sessions are turned into windows again.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import polars as pl
from apache_beam.transforms.core import Windowing
from apache_beam.transforms.window import GlobalWindow, GlobalWindows
from apache_beam.utils.windowed_value import PaneInfo, PaneInfoTiming, WindowedValue

from monoidal.monoids.execution.session_table import (
    FIRST_TIME,
    SessionTable,
    get_state_frame,
)
from monoidal.monoids.inputs.items import Items
from monoidal.pipelines.aggregation.element_adapters import ElementAdapter
from monoidal.pipelines.aggregation.mappers import BlockTag, make_fields_input
from monoidal.pipelines.aggregation.partial_sessions import MergeSessions, partition_sessions
from monoidal.pipelines.aggregation.sessions import emit_in_session
from monoidal.pipelines.batch import Batch
from monoidal.pipelines.metrics import count_output_rows, increment_counters
from monoidal.pipelines.rows import ROWS_PER_BATCH, emit_at_window_end
from monoidal.values.columns.conversion import rows_to_frame
from monoidal.values.fields import FieldValidator

_ONLY_PANE = PaneInfo(True, True, PaneInfoTiming.ON_TIME, 0, 0)
_TEMPLATE = emit_at_window_end(GlobalWindow())


def aggregate_session_windows(
    elements: beam.PCollection, adapter: ElementAdapter, partitions: int
) -> beam.PCollection:
    """Return one result for each key and session, in the window of that session."""
    windowing = elements.windowing
    sessions = SessionTable(adapter.table, windowing.windowfn.gap_size.micros)
    mapper = _CombineSessionsInMapper(adapter, sessions, partitions)
    combine = _RewindowingParDo(mapper, Windowing(GlobalWindows())).with_output_types(Batch)
    present = _RewindowingParDo(_PresentSessions(adapter, sessions), windowing)
    return (
        elements
        | "Combine" >> combine
        | MergeSessions(sessions, adapter.required_fields)
        | "Present" >> present.with_output_types(Any)
    )


class _RewindowingParDo(beam.ParDo):
    """Applies a DoFn that outputs `WindowedValue`s in the windows of `windowing`."""

    def __init__(self, fn: beam.DoFn, windowing: Windowing) -> None:
        super().__init__(fn)
        self._output_windowing = windowing

    def get_windowing(self, inputs: Any) -> Windowing:
        return self._output_windowing


class _CombineSessionsInMapper(beam.DoFn):
    """Outputs the partial sessions of each `ROWS_PER_BATCH` items as shuffle inputs."""

    def __init__(self, adapter: ElementAdapter, sessions: SessionTable, partitions: int) -> None:
        self._adapter = adapter
        self._sessions = sessions
        self._partitions = partitions

    def start_bundle(self) -> None:
        self._validator = FieldValidator(self._adapter.required_fields)
        self._tag = BlockTag.ROWS
        self._reset_buffer()

    def process(
        self, element: Any, windowed: Any = beam.DoFn.WindowedValueParam
    ) -> Iterable[WindowedValue] | None:
        (window,) = windowed.windows
        if type(element) is not dict:
            return self._add_elements(element, window.start.micros, window.end.micros)
        self._elements.append(element)
        self._starts.append(window.start.micros)
        self._ends.append(window.end.micros)
        return self._flush() if len(self._elements) >= ROWS_PER_BATCH else None

    def finish_bundle(self) -> Iterator[WindowedValue]:
        yield from self._flush()
        if self._validator.names:
            yield _TEMPLATE.with_value(make_fields_input(self._validator))

    def _add_elements(self, element: object, start: int, end: int) -> Iterator[WindowedValue]:
        if type(element) is Batch:
            self._tag = BlockTag.BATCHES
        for expanded in self._adapter.expand_tables(element):
            self._elements.append(expanded)
            self._starts.append(start)
            self._ends.append(end)
            if len(self._elements) >= ROWS_PER_BATCH:
                yield from self._flush()

    def _reset_buffer(self) -> None:
        self._elements: list[object] = []
        self._starts: list[int] = []
        self._ends: list[int] = []

    def _flush(self) -> Iterator[WindowedValue]:
        if not self._elements:
            return
        keys, items = self._adapter.split_elements(Items(self._elements))
        firsts = pl.Series(self._starts, dtype=pl.Int64)
        lasts = pl.Series(self._ends, dtype=pl.Int64) - self._sessions.gap
        self._reset_buffer()
        self._validator.observe_rows(items.values)
        increment_counters(rows_in=len(items))
        frame = self._sessions.aggregate(keys, firsts, lasts, items)
        inputs = partition_sessions(self._sessions.table, frame, self._partitions, self._tag)
        yield from map(_TEMPLATE.with_value, inputs)


class _PresentSessions(beam.DoFn):
    def __init__(self, adapter: ElementAdapter, sessions: SessionTable) -> None:
        self._adapter = adapter
        self._sessions = sessions

    def process(self, batch: Batch) -> Iterator[WindowedValue]:
        results = self._adapter.present_frame(get_state_frame(batch.frame), from_batches=False)
        if batch.tag == BlockTag.BATCHES:
            results = (Batch(rows_to_frame([row])) for row in results)
        starts = batch.frame[FIRST_TIME].to_list()
        ends = self._sessions.compute_ends(batch.frame).to_list()
        for result, start, end in zip(count_output_rows(results), starts, ends, strict=True):
            yield emit_in_session(result, start, end, _ONLY_PANE)
