"""Batches whose rows each have their own window and timestamp, in two additional columns.

A batch for each window would have a single row under `Sessions`, and would lose the timestamps.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
import polars as pl
from apache_beam.utils import windowed_value
from apache_beam.utils.windowed_value import WindowedValue

from monoidal.beam_compat.output_windows import keep_windows
from monoidal.monoids.inputs.items import iter_frames, iter_rows
from monoidal.monoids.inputs.tables import is_table_type
from monoidal.pipelines.batch import Batch, make_batch
from monoidal.pipelines.rows import MAX_BUFFERED_ROWS, get_field_orders
from monoidal.values.columns.conversion import rows_to_frame, to_object_column
from monoidal.values.fields import get_field_names

_TIMESTAMP = "__monoidal_timestamp"
#: A `WindowedValue` with the windows and the pane of the row. Consecutive rows share one.
_TEMPLATE = "__monoidal_template"


class BuildFactBatches(beam.DoFn):
    """Outputs batches in one window each. An element that is a batch gets no additional columns.

    If `groups_by_fields`, all rows of a batch have the same fields. Otherwise, there is an empty
    batch for each order of fields, as from `to_batches_with_schemas`.
    """

    def __init__(self, groups_by_fields: bool) -> None:
        self._groups_by_fields = groups_by_fields

    def start_bundle(self) -> None:
        self._template = WindowedValue(None, 0, ())
        self._reset_buffer()

    def _reset_buffer(self) -> None:
        self._rows: list[Any] = []
        self._timestamps: list[int] = []
        self._templates: list[WindowedValue] = []

    def process(self, element: Any, fact: Any = beam.DoFn.WindowedValueParam) -> Any:
        if type(element) is not dict and is_table_type(type(element)):
            return keep_windows(_convert_table(fact), fact)
        template = self._template
        if fact.windows != template.windows or fact.pane_info is not template.pane_info:
            template = self._template = fact.with_value(None)
        self._rows.append(element)
        self._timestamps.append(fact.timestamp_micros)
        self._templates.append(template)
        is_full = len(self._rows) >= MAX_BUFFERED_ROWS
        return keep_windows(self._flush_rows(), fact) if is_full else None

    def finish_bundle(self) -> Iterator[WindowedValue]:
        return self._flush_rows()

    def _flush_rows(self) -> Iterator[WindowedValue]:
        rows, timestamps, templates = self._rows, self._timestamps, self._templates
        self._reset_buffer()
        if self._groups_by_fields:
            facts_by_fields = defaultdict(list)
            for fact in zip(rows, timestamps, templates, strict=True):
                facts_by_fields[tuple(get_field_names(fact[0]))].append(fact)
            for facts in facts_by_fields.values():
                group_rows, group_timestamps, group_templates = zip(*facts, strict=True)
                yield _build_batch(rows_to_frame(group_rows), group_timestamps, group_templates)
        elif rows:
            batch = _build_batch(rows_to_frame(rows), timestamps, templates)
            for names in get_field_orders(rows):
                header = pl.DataFrame(schema=dict.fromkeys(names, pl.Null))
                yield batch.with_value(make_batch(header, from_rows=True))
            yield batch


def _convert_table(fact: WindowedValue) -> Iterator[WindowedValue]:
    if type(fact.value) is Batch:
        for window in fact.windows:
            yield WindowedValue(Batch(fact.value.frame), fact.timestamp, (window,), fact.pane_info)
        return
    for frame in filter(len, iter_frames(fact.value)):
        row_count = frame.height
        templates = [fact.with_value(None)] * row_count
        yield _build_batch(frame, [fact.timestamp_micros] * row_count, templates)


def _build_batch(
    frame: pl.DataFrame, timestamps: Sequence[int], templates: Sequence[WindowedValue]
) -> WindowedValue:
    metadata = {
        _TIMESTAMP: pl.Series(timestamps, dtype=pl.Int64),
        _TEMPLATE: to_object_column(templates),
    }
    batch = make_batch(pl.DataFrame(frame.to_dict() | metadata), from_rows=True)
    # The earliest timestamp holds the watermark. The window is arbitrary.
    return windowed_value.create(batch, min(timestamps), templates[0].windows[:1])


def restore_elements(frame: pl.DataFrame, from_rows: bool) -> Iterator[WindowedValue | Batch]:
    """Undo `BuildFactBatches` for a `frame` with the columns of one of its outputs."""
    columns = frame.to_dict()
    timestamps = columns.pop(_TIMESTAMP, None)
    templates = columns.pop(_TEMPLATE, None)
    frame = pl.DataFrame(columns or None, height=frame.height)
    if not from_rows:
        yield Batch(frame)
    elif timestamps is not None and templates is not None:
        facts = zip(iter_rows(frame), timestamps.to_list(), templates.to_list(), strict=True)
        for row, timestamp, template in facts:
            yield windowed_value.create(row, timestamp, template.windows, template.pane_info)
