"""Computes the results of `Rolling` for one range of (key, time)."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal._internal.jit import Array
from monoidal.monoids import Aggregator
from monoidal.monoids.execution.state_table import StateTable
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.sliding.window_results import compute_window_results
from monoidal.pipelines.temporal.sorted_rows import KeyedTimes, SortedRows, rank_keys
from monoidal.pipelines.temporal.time_columns import (
    MIN_TIME,
    NULL_TIME,
    TimeType,
    drop_time_columns,
)
from monoidal.pipelines.temporal.time_shuffle import TableInRange
from monoidal.pipelines.temporal.trailing_window import TrailingWindow
from monoidal.values.columns.conversion import concat_columns
from monoidal.values.columns.observed_schema import ObservedSchema, get_key_columns


@dataclass(frozen=True)
class _Events:
    """The sorted input of the aggregator. `times` has an entry for each state, then each item."""

    items: Items
    times: KeyedTimes
    #: The state of the earlier rows of the range's first key, if a cumulative window needs it.
    leading_states: list[pl.Series] | None


@dataclass(frozen=True)
class RollingReducer:
    """Appends the results of the last table's rows to the rows of the first, which may be it."""

    aggregator: Aggregator
    keys: Sequence[str]
    #: By the suffix of their result columns.
    windows: Mapping[str, TrailingWindow]

    @property
    def result_names(self) -> list[str]:
        names = self.aggregator.names or ["value"]
        return [name + suffix for suffix in self.windows for name in names]

    @property
    def _state_table(self) -> StateTable:
        return StateTable(self.aggregator.plan, len(self.keys))

    def validate_output_names(self, input_names: Sequence[str]) -> None:
        for name in self.result_names:
            if name in input_names:
                advice = "rename it" if self.aggregator.names else "name it with a Record"
                raise MonoidalError(f"the result {name!r} has the name of a column; {advice}")

    def summarize(self, summary: pl.DataFrame | None, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the state frame of `summary` and `rows`, which have one key."""
        items = self._select_items(drop_time_columns(rows))
        states = self._state_table.aggregate_by_keys(get_key_columns(rows, self.keys), items)
        return states if summary is None else self._state_table.merge([summary, states])

    def __call__(self, tables: Sequence[TableInRange]) -> Iterator[pl.DataFrame]:
        self.validate_output_names(tables[0].schema.names)
        rows, events = self._sort_tables(tables)
        is_valid = rows.times.microseconds != NULL_TIME
        valid_rows = None if is_valid.all() else np.flatnonzero(is_valid)
        times = rows.times if valid_rows is None else rows.times[valid_rows]
        are_dates = tables[0].time_types == {TimeType.DATE}
        ends = next(iter(self.windows.values())).find_ends(events.times, times)
        results = []
        for window in self.windows.values():
            starts = window.find_starts(events.times, times, are_dates=are_dates)
            results += self._aggregate_windows(events, np.minimum(starts, ends), ends)
        if valid_rows is not None:
            indices = pl.Series(is_valid.cumsum() - 1).set(pl.Series(~is_valid), None)
            results = [column.gather(indices) for column in results]
        named_results = dict(zip(self.result_names, results, strict=True))
        yield pl.DataFrame(rows.frame.to_dict() | named_results)

    def _sort_tables(self, tables: Sequence[TableInRange]) -> tuple[SortedRows, _Events]:
        """Return the rows to output, and the events."""
        frames = [table.rows for table in tables]
        keys = [self.keys] * len(tables)
        summaries = tables[-1].summaries
        if summaries:
            frames.append(self._state_table.merge(summaries))
            keys.append(frames[-1].columns[: len(self.keys)])
        key_ids = rank_keys(frames, keys)
        rows = events = SortedRows.sort(frames[0], key_ids[0])
        if len(tables) > 1:
            events = SortedRows.sort(frames[1], key_ids[1], breaks_ties=False)
        times = events.times
        leading_states = None
        if summaries:
            times = times.prepend(key_ids[-1][0], MIN_TIME)
            leading_states = self._state_table.get_states(frames[-1])
        own_rows = rows.skip(tables[0].copied_row_count)
        return own_rows, _Events(self._select_items(events.frame), times, leading_states)

    def _select_items(self, frame: pl.DataFrame) -> Items:
        """Omit the columns that are not read, so that a filter does not copy them."""
        names = self.aggregator.plan.columns
        return Items(ObservedSchema().align_frame(frame, sorted(names)) if names else frame)

    def _aggregate_windows(self, events: _Events, starts: Array, ends: Array) -> list[pl.Series]:
        def aggregate(rows: slice | Array) -> list[pl.Series]:
            columns = compute_window_results(
                self.aggregator, events.items, starts[rows], ends[rows], events.leading_states
            )
            return [column.alias("") for column in columns]  # Polars reads `^a$` as a pattern.

        if (starts[:-1] <= starts[1:]).all():
            return aggregate(slice(None))
        subsequences = _split_into_sorted_subsequences(starts)
        indices = np.empty(len(starts), np.uint32)
        indices[np.concatenate(subsequences)] = np.arange(len(starts))
        parts = zip(*map(aggregate, subsequences), strict=True)
        return [concat_columns(columns).gather(indices) for columns in parts]


def _split_into_sorted_subsequences(values: Array) -> list[Array]:
    """Return the indices of the fewest subsequences that do not decrease.

    There are few: the windows of the last four days of March all start on February 28.

    >>> _split_into_sorted_subsequences(np.array([1, 5, 2, 3, 6]))
    [array([0, 1, 4]), array([2, 3])]
    """
    subsequences = []
    indices = np.arange(len(values))
    while len(indices):
        is_maximum = values[indices] == np.maximum.accumulate(values[indices])
        subsequences.append(indices[is_maximum])
        indices = indices[~is_maximum]
    return subsequences
