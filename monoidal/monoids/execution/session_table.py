"""Vectorized aggregation by session.

The sessions of any subset of the rows are partial sessions. Merging those that are less than the
gap apart gives the sessions of all rows, so the result does not depend on how rows are divided.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from monoidal._internal.jit import Array
from monoidal.monoids.execution import session_kernels
from monoidal.monoids.execution.state_table import StateTable
from monoidal.monoids.inputs.items import Items
from monoidal.values.columns.buffers import make_readonly, to_readonly_array
from monoidal.values.columns.conversion import concat_columns, has_nanosecond_unit
from monoidal.values.columns.grouping import Groups, get_group_keys, group_rows
from monoidal.values.columns.sorting.frame_sort import argsort_integers
from monoidal.values.columns.time_zones import MICROSECONDS_PER_DAY

FIRST_TIME = "first time"
LAST_TIME = "last time"


@dataclass(frozen=True)
class SessionTable:
    """Operations on session frames: state frames of `table`, plus `FIRST_TIME` and `LAST_TIME`.

    Times are dates, timestamps or Int64 microseconds, and `gap` is in microseconds. The rows of a
    key that have a null time are one session. Sessions are in the order of their first times.

    >>> from monoidal import Count
    >>> sessions = SessionTable(StateTable(Count().plan, key_count=0), gap=5)
    >>> times = pl.Series([9, 0, 4])
    >>> sessions.aggregate([], times, times, Items(times)).rows()
    [(2, 0, 4), (1, 9, 9)]
    """

    table: StateTable
    gap: int

    def aggregate(
        self, keys: Sequence[pl.Series], firsts: pl.Series, lasts: pl.Series, items: Items
    ) -> pl.DataFrame:
        """Return the session frame of `items`, each of which lasts from `firsts` to `lasts`."""
        groups, session_keys, times = self._group_sessions(keys, firsts, lasts)
        return self.table.aggregate_groups(groups, session_keys, items).hstack(times)

    def merge(self, frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
        """Merge the partial sessions of session frames, both within and across `frames`."""
        state_frames = list(map(get_state_frame, frames))
        key_parts = zip(*map(self.table.get_keys, state_frames), strict=True)
        firsts = concat_columns([frame[FIRST_TIME] for frame in frames])
        lasts = concat_columns([frame[LAST_TIME] for frame in frames])
        keys = list(map(concat_columns, key_parts))
        groups, session_keys, times = self._group_sessions(keys, firsts, lasts)
        state_parts = list(map(self.table.get_states, state_frames))
        states = self.table.plan.merge_groups(state_parts, groups)
        return self.table.build_state_frame(session_keys, states).hstack(times)

    def compute_ends(self, sessions: pl.DataFrame) -> pl.Series:
        """Return the earliest time after each session that would not extend it."""
        lasts = sessions[LAST_TIME]
        ticks = lasts.to_physical().cast(pl.Int64) + self._get_gap_ticks(lasts.dtype)
        return ticks.cast(lasts.dtype)

    def _get_gap_ticks(self, dtype: pl.DataType) -> int:
        if dtype == pl.Date:
            return self.gap // MICROSECONDS_PER_DAY
        return self.gap * 1000 if has_nanosecond_unit(dtype) else self.gap

    def _group_sessions(
        self, keys: Sequence[pl.Series], firsts: pl.Series, lasts: pl.Series
    ) -> tuple[Groups, list[pl.Series], list[pl.Series]]:
        """Return the sessions, their key columns, and their two time columns."""
        columns = [*keys, firsts.is_null()] if firsts.null_count() else keys
        key_groups = group_rows(columns)[0] if columns else Groups.create_single(len(firsts))
        first_ticks = _get_ticks(firsts)
        session_ids, first_rows, last_rows = session_kernels.assign_sessions(
            argsort_integers(first_ticks),
            make_readonly(key_groups.ids),
            key_groups.count,
            first_ticks,
            _get_ticks(lasts),
            self._get_gap_ticks(firsts.dtype),
        )
        groups = Groups(session_ids, len(first_rows))
        session_keys = [get_group_keys(key, groups, first_rows) for key in keys]
        times = [firsts[first_rows].alias(FIRST_TIME), lasts[last_rows].alias(LAST_TIME)]
        return groups, session_keys, times


def get_state_frame(sessions: pl.DataFrame) -> pl.DataFrame:
    """Return the keys and states of a session frame."""
    return sessions.drop(FIRST_TIME, LAST_TIME)


def _get_ticks(times: pl.Series) -> Array:
    return to_readonly_array(times.to_physical().cast(pl.Int64).fill_null(0))
