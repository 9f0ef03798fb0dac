"""Conversion between rows and batches."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import apache_beam as beam
import polars as pl
from apache_beam.transforms.window import BoundedWindow
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import WindowedValue

from monoidal._internal.errors import MonoidalError
from monoidal._internal.validation import to_name_list, validate_integer
from monoidal.beam_compat.output_windows import keep_windows
from monoidal.monoids.inputs.items import iter_frames, iter_rows
from monoidal.monoids.inputs.tables import is_table_type
from monoidal.pipelines.batch import Batch
from monoidal.pipelines.pushdown.outline import TableOutline
from monoidal.pipelines.schemas.row_conversion import (
    convert_to_derived_schema,
    convert_to_row_type,
    is_row_type,
)
from monoidal.pipelines.schemas.table_schema import TableSchema
from monoidal.pipelines.schemas.table_transform import TableTransform
from monoidal.values.column_uses import ColumnUses
from monoidal.values.columns.conversion import rows_to_frame
from monoidal.values.fields import get_field_names

ROWS_PER_BATCH = 65_536
MAX_BUFFERED_ROWS = 1 << 13
# The garbage collector tracks these, unlike dicts of scalars. More would cause full collections.
MAX_BUFFERED_OBJECTS = 1 << 10

#: Rows, and their timestamps in microseconds.
type _RowBuffer = tuple[list[Any], list[int]]


class ToRows(TableTransform):
    """Convert batches and Arrow, pandas or Polars tables to one element for each row.

    >>> from monoidal.pipelines import Project
    >>> with beam.Pipeline(runner="FnApiRunner") as p:
    ...     prices = p | beam.Create([beam.Row(cents=300)]) | Project(usd="cents / 100")
    ...     _ = prices | ToRows(schema=True) | beam.Map(lambda row: print(row.usd))
    3.0

    Args:
        label: The label of the transform.
        schema: True for rows with a Beam schema, which is derived from the preceding steps, or the
            NamedTuple or dataclass to output. By default a row is a dict, and an element that is
            not a table is output unchanged.

    Raises:
        MonoidalError: If the schema cannot be derived, or has a field that the input lacks. The job
            fails if a value does not fit the type of its field.
    """

    def __init__(self, label: str | None = None, *, schema: bool | type = False) -> None:
        super().__init__(label)
        if not (isinstance(schema, bool) or is_row_type(schema)):
            raise MonoidalError(
                f"`schema` must be True, a NamedTuple class or a dataclass; got {schema!r:.60}"
            )
        self._schema = schema

    def derive_schema(self, table: TableSchema) -> TableSchema:
        return table

    def get_input_uses(self, downstream: ColumnUses, table: beam.PCollection) -> list[ColumnUses]:
        return [downstream]

    def expand(self, table: beam.PCollection) -> beam.PCollection:
        if self._schema is True:
            return convert_to_derived_schema(table)
        if self._schema is not False:
            return convert_to_row_type(table, self._schema)
        return table | beam.FlatMap(iter_rows).with_output_types(Any)


class ToBatches(beam.PTransform):
    """Convert rows, and Arrow, pandas or Polars tables, to a PCollection of `Batch`.

    A batch has one window, and the earliest timestamp of its rows. Assign windows before this step.

    Args:
        rows: The maximum number of rows to put in one batch. Tables are not split.

    Raises:
        MonoidalError: If `rows` is not a positive integer.
    """

    def __init__(self, rows: int = ROWS_PER_BATCH) -> None:
        super().__init__()
        self._max_rows = validate_integer("rows", rows)

    def derive_schema(self, table: TableSchema) -> TableSchema:
        return table

    def derive_outline(self, table: TableOutline) -> TableOutline:
        return TableOutline(is_sparse=True)

    def get_input_uses(self, downstream: ColumnUses, table: beam.PCollection) -> list[ColumnUses]:
        return [downstream]

    def expand(self, table: beam.PCollection) -> beam.PCollection:
        return table | beam.ParDo(_BuildBatches(self._max_rows)).with_output_types(Batch)


def emit_at_window_end(window: BoundedWindow, value: object = None) -> WindowedValue:
    """Return `value` in `window`, with the timestamp that `GroupByKey` would assign."""
    return WindowedValue(value, window.max_timestamp(), (window,))


class RowBufferDoFn(beam.DoFn):
    """Buffers up to `max_rows` rows, and processes those of each window together.

    The `template` argument of each method has the window and timestamp for its outputs.
    """

    def __init__(self, max_rows: int = ROWS_PER_BATCH) -> None:
        self._max_rows = max_rows

    def process_rows(self, rows: list[Any], template: WindowedValue, /) -> Iterable[WindowedValue]:
        raise NotImplementedError

    def process_table(self, batch: Batch, template: WindowedValue, /) -> Iterable[WindowedValue]:
        """Process an element that is a batch."""
        return [template.with_value(batch)]

    def process_frame(
        self, frame: pl.DataFrame, template: WindowedValue, /
    ) -> Iterable[WindowedValue]:
        """Process an Arrow, pandas or Polars element, converted to `frame`."""
        return self.process_table(Batch(frame), template)

    def start_bundle(self) -> None:
        self._reset_buffers()

    def _reset_buffers(self) -> None:
        self._buffers: dict[tuple[BoundedWindow, ...], _RowBuffer] = {}
        self._current_windows = None
        self._remaining_rows = self._max_rows

    # Requesting only the window or the timestamp from Beam is several times slower.
    def process(self, element: Any, windowed: Any = beam.DoFn.WindowedValueParam) -> Any:
        if type(element) is not dict and is_table_type(type(element)):
            return keep_windows(self._dispatch_table(element, windowed), windowed)
        if windowed.windows != self._current_windows:
            self._current_windows = windowed.windows
            buffer = self._buffers.setdefault(tuple(windowed.windows), ([], []))
            self._current_rows, self._current_timestamps = buffer
        self._current_rows.append(element)
        self._current_timestamps.append(windowed.timestamp_micros)
        self._remaining_rows -= 1
        return keep_windows(self._flush_rows(), windowed) if self._remaining_rows < 1 else None

    def finish_bundle(self) -> Iterator[Any]:
        return self._flush_rows()

    def _dispatch_table(self, table: object, windowed: WindowedValue) -> Iterator[WindowedValue]:
        templates = [
            WindowedValue(None, windowed.timestamp, (window,)) for window in windowed.windows
        ]
        if type(table) is Batch:
            for template in templates:
                yield from self.process_table(table, template)
            return
        for frame in iter_frames(table):
            for template in templates:
                yield from self.process_frame(frame, template)

    def _flush_rows(self) -> Iterator[WindowedValue]:
        buffers_by_window = defaultdict(list)
        for windows, buffer in self._buffers.items():
            for window in windows:
                buffers_by_window[window].append(buffer)
        self._reset_buffers()
        for window, buffers in buffers_by_window.items():
            rows = list(chain.from_iterable(rows for rows, _ in buffers))
            earliest = min(min(timestamps) for _, timestamps in buffers)
            template = WindowedValue(None, Timestamp(micros=earliest), (window,))
            yield from self.process_rows(rows, template)


class _BuildBatches(RowBufferDoFn):
    def process_rows(self, rows: list[Any], template: WindowedValue) -> Iterable[WindowedValue]:
        return [template.with_value(Batch(rows_to_frame(rows)))]


def get_field_orders(rows: list[Any]) -> set[tuple[str, ...]]:
    """Return each distinct order of field names in `rows`, which a batch does not preserve."""
    are_dicts = set(map(type, rows)) == {dict}
    field_names = rows if are_dicts else map(get_field_names, rows)
    orders = set(map(tuple, field_names))
    to_name_list(chain.from_iterable(orders))  # Raises if a name is not a string.
    return orders
