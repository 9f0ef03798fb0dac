"""Vectorized aggregation by key: rows to a frame of states, and several such frames to one."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from monoidal._internal.memory import require_memory
from monoidal._internal.object_size import estimate_frame_size
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.inputs.selectors import FieldSelector
from monoidal.monoids.plan import AggregationPlan
from monoidal.values.columns.conversion import concat_columns, concat_frames
from monoidal.values.columns.grouping import Groups, group_by_keys

#: A lower bound on the memory that a merge needs, per byte of its input.
_MERGE_MEMORY_FACTOR = 2
_STATE = "state"
#: Replaces `_STATE` in the column names of a state frame whose keys may repeat.
_UNMERGED = "unmerged state"
_ITEM_COLUMN = "item"
_FIELD_PREFIX = "field "


@dataclass(frozen=True)
class StateTable:
    """Operations on two layouts of frame, which both begin with `key_count` key columns.

    A state frame has one row per key, and one column per accumulator of `plan`. A row frame has one
    row per item, with the fields that `plan` reads. It is the smaller one if keys rarely repeat.
    """

    plan: AggregationPlan
    key_count: int

    def get_keys(self, frame: pl.DataFrame) -> list[pl.Series]:
        return frame.get_columns()[: self.key_count]

    def get_states(self, frame: pl.DataFrame) -> list[pl.Series]:
        return frame.get_columns()[self.key_count :]

    def get_partition_keys(self, frame: pl.DataFrame) -> list[pl.Series]:
        return self.get_keys(frame)

    def get_items(self, rows: pl.DataFrame) -> Items:
        """Return the items of a row frame."""
        if _ITEM_COLUMN in rows.columns:
            return Items(rows[_ITEM_COLUMN])
        columns = rows.get_columns()[self.key_count :]
        fields = {column.name.removeprefix(_FIELD_PREFIX): column for column in columns}
        return Items(pl.DataFrame(fields or None, height=rows.height))

    def build_state_frame(
        self, keys: Sequence[pl.Series], states: Sequence[pl.Series]
    ) -> pl.DataFrame:
        return pl.DataFrame(_number_columns("key", keys) | _number_columns(_STATE, states))

    def build_row_frame(self, keys: Sequence[pl.Series], items: Items) -> pl.DataFrame | None:
        """Return None if `plan` calls a user's function, which must receive the original items."""
        if self.plan.runs_user_code:
            return None
        if self.plan.columns is None:
            return self.build_item_frame(keys, items)
        columns = _number_columns("key", keys)
        for name in sorted(self.plan.columns):
            columns[_FIELD_PREFIX + name] = items.select(FieldSelector(name)).column
        return pl.DataFrame(columns or None, height=len(items))

    def build_item_frame(self, keys: Sequence[pl.Series], items: Items) -> pl.DataFrame:
        """Return a row frame that has each entire item in one column."""
        return pl.DataFrame(_number_columns("key", keys) | {_ITEM_COLUMN: items.column})

    def aggregate_by_keys(self, keys: Sequence[pl.Series], items: Items) -> pl.DataFrame:
        """Return the state frame of `items`, whose keys are the rows of `keys`."""
        groups, group_keys = group_by_keys(keys, len(items))
        return self.aggregate_groups(groups, group_keys, items)

    def aggregate_groups(
        self, groups: Groups, group_keys: Sequence[pl.Series], items: Items
    ) -> pl.DataFrame:
        return self.build_state_frame(group_keys, self.plan.update_groups(items, groups))

    def combine(self, frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
        """Return one state frame for row frames, state frames and results of `concat_states`."""
        if len(frames) > 1:
            require_memory(_MERGE_MEMORY_FACTOR * sum(map(estimate_frame_size, frames)))
        state_frames, row_frames = split_by_layout(frames)
        if not row_frames:
            is_merged = len(frames) == 1 and f"{_STATE} 0" in frames[0].columns
            return frames[0] if is_merged else self.merge(frames)
        rows = concat_frames(row_frames).rechunk()
        if state_frames:
            return self._add_rows(state_frames, rows)
        return self.aggregate_by_keys(self.get_keys(rows), self.get_items(rows))

    def concat_states(self, frames: Sequence[pl.DataFrame]) -> list[pl.DataFrame]:
        """Concatenate the state frames of equal types, without merging the states of equal keys."""
        frames_by_dtypes = defaultdict(list)
        for frame in frames:
            frames_by_dtypes[tuple(frame.dtypes)].append(frame)
        return list(map(self._concat_unmerged, frames_by_dtypes.values()))

    def merge(self, frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
        """Merge the states of equal keys, both within and across `frames`."""
        groups, group_keys = self._group_frames(frames)
        states = self.plan.merge_groups(list(map(self.get_states, frames)), groups)
        return self.build_state_frame(group_keys, states)

    def _add_rows(self, state_frames: Sequence[pl.DataFrame], rows: pl.DataFrame) -> pl.DataFrame:
        """Look up the keys of the rows and of the states in one hash table."""
        groups, group_keys = self._group_frames([rows, *state_frames])
        row_ids, state_ids = np.split(groups.ids, [rows.height])
        # Groups are numbered by their first row, so few of these are empty.
        row_groups = Groups(row_ids, min(groups.count, int(row_ids.max(initial=0)) + 1))
        new_states = self.plan.update_groups(self.get_items(rows), row_groups)
        ids = np.concatenate([state_ids, np.arange(row_groups.count, dtype=np.int32)])
        parts = [*map(self.get_states, state_frames), new_states]
        states = self.plan.merge_groups(parts, Groups(ids, groups.count))
        return self.build_state_frame(group_keys, states)

    def _group_frames(self, frames: Sequence[pl.DataFrame]) -> tuple[Groups, list[pl.Series]]:
        keys = list(map(concat_columns, zip(*map(self.get_keys, frames), strict=True)))
        return group_by_keys(keys, sum(frame.height for frame in frames))

    def _concat_unmerged(self, frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
        if len(frames) == 1:
            return frames[0]
        columns = zip(*(frame.get_columns() for frame in frames), strict=True)
        concatenated = list(map(concat_columns, columns))
        keys = _number_columns("key", concatenated[: self.key_count])
        return pl.DataFrame(keys | _number_columns(_UNMERGED, concatenated[self.key_count :]))


def split_by_layout(
    frames: Sequence[pl.DataFrame],
) -> tuple[list[pl.DataFrame], list[pl.DataFrame]]:
    """Return the state frames and the row frames among `frames`."""
    state_frames = [frame for frame in frames if _has_states(frame)]
    row_frames = [frame for frame in frames if not _has_states(frame)]
    return state_frames, row_frames


def _has_states(frame: pl.DataFrame) -> bool:
    names = frame.columns
    return f"{_STATE} 0" in names or f"{_UNMERGED} 0" in names


def _number_columns(prefix: str, columns: Sequence[pl.Series]) -> dict[str, pl.Series]:
    return {f"{prefix} {index}": column for index, column in enumerate(columns)}
