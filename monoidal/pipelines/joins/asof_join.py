"""The as-of join: each left row is paired with the nearest right row of its key, in one direction.

Both tables are shuffled into ranges of (key, time). Where a key spans several ranges, each also
receives the last right row before its start. A forward join is a backward join on negated times.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import apache_beam as beam
import numpy as np
import polars as pl

from monoidal._internal.errors import make_unknown_name_error
from monoidal._internal.jit import Array
from monoidal.pipelines.joins.join_inputs import JoinInputs
from monoidal.pipelines.joins.join_plan import LEFT, RIGHT, SIDES, JoinPlan, JoinSpec
from monoidal.pipelines.joins.key_index import get_non_null_mask
from monoidal.pipelines.pushdown.projection import RequiredColumns
from monoidal.pipelines.relational.gather import gather_rows
from monoidal.pipelines.relational.operands import PAIR_NAMES, emit_results
from monoidal.pipelines.temporal.elapsed_time import parse_elapsed_time
from monoidal.pipelines.temporal.sorted_rows import KeyedTimes, SortedRows, rank_keys
from monoidal.pipelines.temporal.time_columns import (
    MICROSECONDS,
    NANOSECONDS,
    NULL_TIME,
    TimeParser,
    TimeType,
    get_microseconds,
    get_nanoseconds,
)
from monoidal.pipelines.temporal.time_shuffle import (
    TableInRange,
    TimedTable,
    apply_range_reducer,
    reduce_time_ranges,
)
from monoidal.values.columns.conversion import concat_frames
from monoidal.values.columns.grouping import Groups
from monoidal.values.columns.observed_schema import (
    build_frame,
    get_key_columns,
    validate_column_names,
)
from monoidal.values.columns.sorting.frame_sort import select_group_heads
from monoidal.values.columns.sorting.sort_keys import make_sort_keys

DIRECTIONS = "backward", "forward"


@dataclass(frozen=True)
class AsofSpec:
    """The time condition of a join."""

    #: The time column of each side, and its parser.
    columns: tuple[str, str]
    parsers: tuple[TimeParser, ...]
    is_backward: bool
    #: The maximum distance of a match in microseconds, if there is one.
    tolerance: int | None

    @classmethod
    def parse(
        cls,
        columns: tuple[str, str],
        direction: str = "backward",
        tolerance: str | None = None,
        tz: str | None = None,
        epoch: str | None = None,
    ) -> AsofSpec:
        if direction not in DIRECTIONS:
            raise make_unknown_name_error("direction", direction, DIRECTIONS)
        is_backward = direction == "backward"
        parser_class = TimeParser if is_backward else _NegatingTimeParser
        parsers = tuple(parser_class.create(column, tz, epoch) for column in columns)
        microseconds = None if tolerance is None else parse_elapsed_time("tolerance", tolerance)
        return cls(columns, parsers, is_backward, microseconds)

    def add_required_columns(
        self, required: Sequence[RequiredColumns], right_columns: Sequence[str] | None
    ) -> list[RequiredColumns]:
        """Add the times to `required`, and the right columns that decide ties before those."""
        left, right = required
        if left is not None:
            left |= {self.columns[LEFT]}
        if right is None or right_columns is None:
            return [left, None]
        last_index = max(map(right_columns.index, right), default=0)
        return [left, frozenset([*right_columns[: last_index + 1], self.columns[RIGHT]])]


class _NegatingTimeParser(TimeParser):
    def add_time_columns(self, frame: pl.DataFrame) -> tuple[pl.DataFrame, TimeType]:
        frame, time_type = super().add_time_columns(frame)
        microseconds = get_microseconds(frame)
        negated = np.where(microseconds == NULL_TIME, NULL_TIME, -microseconds)
        columns = frame.to_dict() | {MICROSECONDS: pl.Series(negated)}
        if NANOSECONDS in columns:
            columns[NANOSECONDS] = -columns[NANOSECONDS]
        return pl.DataFrame(columns), time_type


def apply_asof_join(inputs: JoinInputs, asof: AsofSpec, partitions: int | None) -> beam.PCollection:
    """Return the final output: counted, and converted to rows if both inputs are rows."""
    keys = inputs.spec.keys
    assert keys is not None
    outlines = [operand.outline for operand in inputs.operands]
    for column, outline, name in zip(asof.columns, outlines, PAIR_NAMES, strict=True):
        if outline.columns is not None:
            validate_column_names([column], outline.columns, name)
    reducer = _AsofReducer(inputs.spec, asof, outlines[RIGHT].columns)
    left, right = (TimedTable(PAIR_NAMES[side], keys[side], asof.parsers[side]) for side in SIDES)
    right = replace(right, summarize=reducer.select_last_row)
    if asof.is_backward:
        return reduce_time_ranges(inputs.operands, [left, right], reducer, partitions)
    # The times descend, so `Write` must not keep this order.
    results = apply_range_reducer(inputs.operands, [left, right], reducer, partitions)
    return emit_results(results, inputs.operands)


@dataclass(frozen=True)
class _AsofReducer:
    spec: JoinSpec
    asof: AsofSpec
    #: The order of the right table's columns before any are pruned, if it is known.
    right_columns: Sequence[str] | None

    def select_last_row(self, last_row: pl.DataFrame | None, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the row that a later left row would match. All rows have one key."""
        if last_row is not None:
            rows = concat_frames([last_row, rows])
        for get_times in (get_microseconds, get_nanoseconds):
            times = get_times(rows)
            rows = gather_rows(rows, np.flatnonzero(times == times.max()))
        return gather_rows(rows, self._break_ties(rows, Groups.create_single(rows.height)))

    def __call__(self, tables: Sequence[TableInRange]) -> Iterator[pl.DataFrame]:
        plan = JoinPlan(self.spec, tables[LEFT].schema, tables[RIGHT].schema)
        frames = [tables[LEFT].rows, concat_frames([tables[RIGHT].rows, *tables[RIGHT].summaries])]
        key_ids = rank_keys(frames, plan.keys)
        left = SortedRows.sort(frames[LEFT], key_ids[LEFT])
        right = SortedRows.sort(frames[RIGHT], key_ids[RIGHT], breaks_ties=False)
        right_rows, has_match = self._find_matches(left.times, right)
        non_null_mask = get_non_null_mask(get_key_columns(left.frame, plan.keys[LEFT]))
        if non_null_mask is not None:
            has_match &= non_null_mask
        left_frame = left.frame
        right_frame = plan.select_output_sources(RIGHT, right.frame)
        if has_match.all():
            right_frame = gather_rows(right_frame, right_rows)
        elif self.spec.keeps_unmatched(LEFT):
            right_frame = _gather_or_null(right_frame, right_rows, has_match)
        else:
            left_frame = gather_rows(left_frame, np.flatnonzero(has_match))
            right_frame = gather_rows(right_frame, right_rows[has_match])
        yield plan.make_pair_batch(left_frame, right_frame).frame

    def _find_matches(self, left: KeyedTimes, right: SortedRows) -> tuple[Array, Array]:
        """Return a right row for each left row, and whether it is a match."""
        row_count = len(left.key_ids)
        if not right.frame.height:
            return np.zeros(row_count, np.int64), np.zeros(row_count, np.bool_)
        rows = right.times.count_preceding(left, includes_ties=True) - 1
        found = right.times[rows]
        has_match = (rows >= 0) & (found.key_ids == left.key_ids) & (left.microseconds != NULL_TIME)
        if self.asof.tolerance is not None:
            # A distance is rounded up to microseconds, which is exact for an integer tolerance.
            distances = left.microseconds - found.microseconds
            distances += left.nanoseconds > found.nanoseconds
            has_match &= distances <= self.asof.tolerance
        ties = _group_ties(right.times)
        if ties.count < right.frame.height:
            rows = self._break_ties(right.frame, ties)[ties.ids[rows]]
        return rows, has_match

    def _break_ties(self, rows: pl.DataFrame, ties: Groups) -> Array:
        """Return the greatest row of each group, or the least in a forward join. Nulls lose."""
        names = [name for name in self.right_columns or rows.columns if name in rows.columns]
        sort_keys = make_sort_keys(names, descending=self.asof.is_backward)
        _, selected_rows = select_group_heads(rows, sort_keys, ties, k=1)
        return selected_rows


def _group_ties(times: KeyedTimes) -> Groups:
    """Group the sorted rows that have equal keys and times."""
    differs_from_previous = np.zeros(len(times.key_ids), np.bool_)
    for values in (times.key_ids, times.microseconds, times.nanoseconds):
        differs_from_previous[1:] |= values[1:] != values[:-1]
    ids = np.cumsum(differs_from_previous, dtype=np.int32)
    return Groups(ids, int(ids[-1]) + 1)


def _gather_or_null(frame: pl.DataFrame, rows: Array, is_valid: Array) -> pl.DataFrame:
    """Return the `rows` of `frame`, with nulls where `is_valid` is false."""
    if not is_valid.any():
        return pl.DataFrame(height=len(rows))
    indices = pl.Series(rows.astype(np.uint32)).set(pl.Series(~is_valid), None)
    columns = {column.name: column.alias("").gather(indices) for column in frame}
    return build_frame(columns, len(rows))
