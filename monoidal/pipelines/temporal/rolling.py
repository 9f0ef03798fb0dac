"""The `Rolling` transform: its arguments, its shuffle and its pushdown rules."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import apache_beam as beam

from monoidal._internal.errors import MonoidalError
from monoidal._internal.validation import to_name_list
from monoidal.formats.column_names import normalize_name
from monoidal.monoids import Aggregator
from monoidal.monoids.aggregator import get_plan, runs_user_code
from monoidal.monoids.execution.field_uses import get_aggregator_uses, get_selector_uses
from monoidal.monoids.inputs.selectors import Field
from monoidal.pipelines.pushdown.outline import TableOutline, get_outline
from monoidal.pipelines.pushdown.projection import RequiredColumns
from monoidal.pipelines.pushdown.type_propagation import SourceTypes
from monoidal.pipelines.relational.operands import create_operands
from monoidal.pipelines.schemas.result_types import get_result_getters
from monoidal.pipelines.schemas.table_schema import TableSchema
from monoidal.pipelines.schemas.table_transform import TableTransform
from monoidal.pipelines.shuffle.exchange import validate_partition_count
from monoidal.pipelines.temporal.rolling_reducer import RollingReducer
from monoidal.pipelines.temporal.time_columns import TimeParser
from monoidal.pipelines.temporal.time_shuffle import TimedTable, reduce_time_ranges
from monoidal.pipelines.temporal.trailing_window import TrailingWindow
from monoidal.values.column_uses import ColumnUses, Use
from monoidal.values.columns.observed_schema import validate_column_names


class Rolling(TableTransform):
    """Appends to each row the results of an aggregator over the window that ends at its time.

    >>> from monoidal import Record, Sum
    >>> payments = [{"t": "2024-01-01", "usd": 5}, {"t": "2024-01-03", "usd": 2}]
    >>> with beam.Pipeline(runner="FnApiRunner") as p:
    ...     weekly = Rolling(Record(spend=Sum("usd")), time="t", window="7d")
    ...     _ = p | beam.Create(payments) | weekly | beam.Map(print)
    {'t': '2024-01-01', 'usd': 5, 'spend': 5}
    {'t': '2024-01-03', 'usd': 2, 'spend': 7}

    Applied to `(labels, events)`, it outputs the rows of `labels`, and aggregates `events`. A row
    with a null time is in no window, and has null results. A `Write` directly after this step sorts
    by key, time and then the other columns. The output is batches if an input is, and else dicts.

    Args:
        aggregator: A `Record` appends one column per name; any other, one column named `value`.
        by: The key columns. A window has the rows of one key, and null keys are equal.
        time: The event-time column, or an expression or a function.
        window: A length such as "7d", or "all" for every earlier row. For a list of them, each
            result is named `NAME_LENGTH`.
        closed: The edges that a window includes: "right", "left", "both" or "none". The default is
            "right" for one table, and "left" for two, so that a label never sees its own instant.
        at_time: The time of `labels`, if it differs from `time`.
        tz: The time zone of dates and naive timestamps, and of lengths in days, weeks, months or
            years. The default is UTC.
        epoch: The unit of times that are numbers since 1970: "s", "ms", "us" or "ns".
        partitions: The maximum number of ranges of key and time. By default it follows the size of
            the input.

    Raises:
        MonoidalError: If `aggregator` is not commutative, an argument is invalid, a column is
            absent, a result has the name of a column, or an input is unbounded.
    """

    def __init__(
        self,
        aggregator: Aggregator,
        by: str | Iterable[str] = (),
        *,
        time: Field,
        window: str | Iterable[str],
        closed: str | None = None,
        at_time: Field = None,
        tz: str | None = None,
        epoch: str | None = None,
        partitions: int | None = None,
    ) -> None:
        super().__init__()
        self._plan = get_plan(aggregator)
        self._aggregator = aggregator.validate_commutative()
        if isinstance(by, Mapping):
            raise MonoidalError("`by` must be column names; compute other keys with Project")
        if time is None:
            raise MonoidalError("`time` must be set")
        self._keys = list(dict.fromkeys(to_name_list(() if by is None else by)))
        self._time = TimeParser.create(time, tz, epoch)
        self._label_time = None if at_time is None else TimeParser.create(at_time, tz, epoch)
        self._lengths = _name_lengths(window)
        self._closed = closed
        self._partitions = None if partitions is None else validate_partition_count(partitions)
        self._result_names = self._create_reducer(table_count=1).result_names

    def __repr__(self) -> str:
        return f"Rolling({self._aggregator}, {self._keys}, window={list(self._lengths.values())})"

    def expand(self, tables: Any) -> beam.PCollection:
        if isinstance(tables, Mapping) or (isinstance(tables, Sequence) and len(tables) > 2):
            raise MonoidalError("Rolling must be applied to one table, or to (labels, events)")
        operands = create_operands("Rolling", tables)
        if len(operands) == 1 and self._label_time is not None:
            raise MonoidalError("`at_time` is the time of a table of labels, and there is none")
        reducer = self._create_reducer(len(operands))
        timed_tables = self._describe_tables(len(operands))
        reducer.validate_output_names(operands[0].outline.columns or ())
        for operand, table in zip(operands, timed_tables, strict=True):
            operand.validate_fields(table.columns)
            if operand.outline.columns is not None:
                validate_column_names(sorted(table.columns), operand.outline.columns, table.name)
        is_user_code = runs_user_code(self._aggregator)
        return reduce_time_ranges(
            operands, timed_tables, reducer, self._partitions, runs_user_code=is_user_code
        )

    def _create_reducer(self, table_count: int) -> RollingReducer:
        default_side = "right" if table_count == 1 else "left"
        closed = default_side if self._closed is None else self._closed
        windows = {
            suffix: TrailingWindow.parse(length, closed, self._time.zone)
            for suffix, length in self._lengths.items()
        }
        return RollingReducer(self._aggregator, self._keys, windows)

    def _describe_tables(self, table_count: int) -> list[TimedTable]:
        reducer = self._create_reducer(table_count)
        windows = list(reducer.windows.values())
        finite_windows = [window for window in windows if window.length is not None]
        # A state that grows with its rows is no smaller than a copy of them.
        sends_states = len(finite_windows) < len(windows) and not self._plan.grows
        copied_windows = finite_windows if sends_states else windows
        events = TimedTable(
            "input" if table_count == 1 else "event",
            self._keys,
            self._time,
            self._plan.columns or frozenset(),
            lookback=max((window.lookback for window in copied_windows), default=0),
            summarize=reducer.summarize if sends_states else None,
            runs_user_code=sends_states and self._plan.runs_user_code,
        )
        labels = TimedTable("label", self._keys, self._label_time or self._time)
        return [events] if table_count == 1 else [labels, events]

    def derive_schema(self, *tables: TableSchema) -> TableSchema:
        results = list(get_result_getters(self._aggregator, tables[-1]).values())
        named_results = dict(zip(self._result_names, results * len(self._lengths), strict=True))
        getters = tables[0].getters | named_results
        return TableSchema.from_getters(getters, is_complete=tables[0].is_complete)

    def derive_outline(self, *tables: TableOutline) -> TableOutline:
        first_table = tables[0]
        # A user's function may return a different type in each batch.
        if first_table.columns is None or runs_user_code(self._aggregator):
            return TableOutline()
        columns = *first_table.columns, *self._result_names
        return replace(first_table, columns=columns, read=None, is_sparse=False)

    def trace_source_types(self, *tables: SourceTypes) -> SourceTypes:
        result_names = set(map(normalize_name, self._result_names))
        return {name: type_ for name, type_ in tables[0].items() if name not in result_names}

    def get_required_input_columns(
        self, downstream: RequiredColumns, *outlines: TableOutline
    ) -> list[RequiredColumns]:
        tables = self._describe_tables(len(outlines))
        required: list[RequiredColumns] = [
            None if table.time.selector.columns is None else table.columns for table in tables
        ]
        if self._plan.columns is None:
            required[-1] = None
        input_names = outlines[0].columns
        copied_names = (downstream or frozenset()).difference(self._result_names)
        # With all columns, an error can name a clash, or suggest the closest name.
        if downstream is None or input_names is None or not copied_names.issubset(input_names):
            required[0] = None
        elif required[0] is not None:
            required[0] |= copied_names
        return required

    def get_input_uses(self, downstream: ColumnUses, *inputs: beam.PCollection) -> list[ColumnUses]:
        uses = []
        other_outlines = map(get_outline, reversed(inputs))
        for table, other in zip(self._describe_tables(len(inputs)), other_outlines, strict=True):
            key_uses = ColumnUses({key: Use.KEY | other.get_match_use(key) for key in self._keys})
            uses.append(key_uses | get_selector_uses(table.time.selector, Use.ORDERED))
        uses[0] |= downstream
        uses[-1] |= get_aggregator_uses(self._plan)
        return uses


def _name_lengths(window: Any) -> dict[str, str]:
    """Return the window lengths by the suffix of their result columns."""
    if isinstance(window, str) or not isinstance(window, Iterable):
        return {"": window}
    lengths = list(window)
    named_lengths = {f"_{length}".replace(" ", ""): length for length in lengths}
    if not lengths or len(named_lengths) < len(lengths):
        raise MonoidalError(f"`window` must be one or more distinct lengths; got {lengths!r:.60}")
    return named_lengths
