"""The rows that `Aggregate(gap=)` shuffles, their sessions, and the results of those."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from monoidal._internal.errors import MonoidalError, UnsuitableValueError
from monoidal.monoids import Aggregator
from monoidal.monoids.execution.regrouping import Regrouping
from monoidal.monoids.execution.session_table import (
    FIRST_TIME,
    SessionTable,
    get_state_frame,
)
from monoidal.monoids.execution.windows import WINDOW_END, WINDOW_START
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.inputs.selectors import Field, Selector, create_selector
from monoidal.pipelines.aggregation.element_adapters import TableAdapter
from monoidal.pipelines.temporal.elapsed_time import parse_elapsed_time
from monoidal.pipelines.temporal.sorted_rows import rank_keys
from monoidal.pipelines.temporal.time_columns import (
    NULL_TIME,
    TimeParser,
    TimeType,
    drop_time_columns,
    get_microseconds,
    get_nanoseconds,
)
from monoidal.pipelines.temporal.time_shuffle import TableInRange, TimedTable
from monoidal.values.columns.buffers import to_readonly_array
from monoidal.values.columns.time_zones import MICROSECONDS_PER_DAY

_EVENT_TIME = "time"
_MAX_NANOSECOND_MICROSECONDS = 2**63 // 1000 - 1


class SessionAdapter(TableAdapter):
    """For rows or batches. `keys` and `table` omit the bounds of a session; the output has them.

    An event frame is a row frame of `table`, followed by the unparsed times.
    """

    def __init__(
        self,
        aggregator: Aggregator,
        keys: Mapping[str, Selector],
        time: Field,
        gap: str,
        tz: str | None,
        epoch: str | None,
    ) -> None:
        names = _add_bound_names(keys)
        own_keys = {name: keys[name] for name in keys if name not in (WINDOW_START, WINDOW_END)}
        self.time = create_selector(time)
        super().__init__(aggregator, own_keys, Regrouping(names), self.time)
        self.sessions = SessionTable(self.table, parse_elapsed_time("gap", gap))
        if not self.sessions.gap:
            raise MonoidalError(f"`gap` must be positive; got {gap!r}")
        key_names = self.table.build_state_frame([pl.Series()] * len(own_keys), []).columns
        parser = TimeParser.create(_EVENT_TIME, tz, epoch)
        self.events = TimedTable("input", key_names, parser)

    def build_event_frame(self, elements: Items) -> pl.DataFrame:
        keys, items = self.split_elements(elements)
        rows = self.table.build_row_frame(keys, items)
        if rows is None:
            rows = self.table.build_item_frame(keys, items)
        times = elements.select(self.time).column.alias(_EVENT_TIME)
        return pl.DataFrame([*rows.get_columns(), times])

    def aggregate_range(self, tables: Sequence[TableInRange]) -> Iterator[pl.DataFrame]:
        """Yield two session frames: the complete ones, and those that other ranges may extend."""
        (events,) = tables
        times = self._build_time_column(events)
        rows = drop_time_columns(events.rows).drop(_EVENT_TIME)
        keys = self.table.get_keys(rows)
        items = self.table.get_items(rows if rows.width else pl.DataFrame(height=len(times)))
        sessions = self.sessions.aggregate(keys, times, times, items)
        is_partial = np.zeros(sessions.height, np.bool_)
        # Sessions are in the order of their starts. Null times never span ranges.
        timed_rows = np.flatnonzero(to_readonly_array(sessions[FIRST_TIME].is_not_null()))
        if len(timed_rows):
            (key_ids,) = rank_keys([sessions], [self.events.keys])
            key_ids = key_ids[timed_rows]
            is_partial[timed_rows[key_ids.argmin()]] = True
            is_partial[timed_rows[::-1][key_ids[::-1].argmax()]] = True
        yield sessions.filter(~is_partial)
        yield sessions.filter(is_partial)

    def compute_results(self, sessions: pl.DataFrame) -> pl.DataFrame:
        """Return the output rows for a session frame."""
        states = get_state_frame(sessions)
        keys = dict(zip(self.keys, self.table.get_keys(states), strict=True))
        keys[WINDOW_START] = sessions[FIRST_TIME]
        keys[WINDOW_END] = self.sessions.compute_ends(sessions)
        columns = {name: keys[name] for name in self.regrouping.keys}
        results = self.aggregator.compute_result_columns(self.table.get_states(states))
        return pl.DataFrame(columns | {column.name: column for column in results})

    def _build_time_column(self, events: TableInRange) -> pl.Series:
        """Return the times in the type of the sessions' bounds, which is the same in each range."""
        microseconds = get_microseconds(events.rows)
        is_null = microseconds == NULL_TIME
        ticks = np.where(is_null, 0, microseconds) if is_null.any() else microseconds
        zone = self.events.time.zone
        has_zone = zone is not None or TimeType.INSTANT in events.time_types
        dtype: pl.DataType = pl.Datetime("us", "UTC" if has_zone else None)
        if events.time_types == {TimeType.DATE} and not self.sessions.gap % MICROSECONDS_PER_DAY:
            dtype = pl.Date()
            ticks = (zone.to_local_timestamps(ticks) if zone else ticks) // MICROSECONDS_PER_DAY
        elif events.has_nanoseconds:
            max_microseconds = max(ticks.max(initial=0) + self.sessions.gap, -ticks.min(initial=0))
            if max_microseconds > _MAX_NANOSECOND_MICROSECONDS:
                raise UnsuitableValueError(
                    "with nanoseconds, a session must lie within the years 1678 to 2261"
                )
            dtype = pl.Datetime("ns", "UTC" if has_zone else None)
            ticks = ticks * 1000 + get_nanoseconds(events.rows)
        times = pl.Series(ticks)
        return (times.set(pl.Series(is_null), None) if is_null.any() else times).cast(dtype)


def _add_bound_names(keys: Mapping[str, Selector]) -> tuple[str, ...]:
    """Return the output keys. The bounds come first, unless `keys` lists them."""
    names = list(keys)
    for name in (WINDOW_START, WINDOW_END):
        if name in keys and keys[name] != create_selector(name):
            raise MonoidalError(f"sessions add the key {name!r}, and that name is taken")
    if WINDOW_START not in names:
        names.insert(0, WINDOW_START)
    if WINDOW_END not in names:
        names.insert(names.index(WINDOW_START) + 1, WINDOW_END)
    return tuple(names)
