"""The in-memory hash join of frames, which every strategy uses within a worker."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.pipelines.batch import Batch
from monoidal.pipelines.joins.join_plan import LEFT, RIGHT, SIDES, JoinPlan, get_other_side
from monoidal.pipelines.joins.key_index import KeyIndex
from monoidal.pipelines.relational.gather import (
    estimate_rows_per_batch,
    gather_rows,
    iter_repeated_indices,
)
from monoidal.values.columns.conversion import concat_frames
from monoidal.values.columns.observed_schema import get_key_columns

_MIN_ROWS_PER_PROBE = 1 << 17


def join_frames(
    plan: JoinPlan,
    originals: Sequence[Sequence[pl.DataFrame]],
    replicas: Sequence[Sequence[pl.DataFrame]] = ((), ()),
) -> Iterator[Batch]:
    """Join the frames of the two sides, which must contain all rows of their keys.

    `replicas` are copies of another partition's rows. They are never output as unmatched.
    """
    frames = [[*originals[side], *replicas[side]] for side in SIDES]
    left_row_count, right_row_count = (sum(map(len, frames[side])) for side in SIDES)
    build_side = RIGHT if plan.spec.is_filter or right_row_count <= left_row_count else LEFT
    probe_side = get_other_side(build_side)
    table = BuildTable(build_side, concat_frames(frames[build_side]), plan.keys[build_side])
    yield from table.probe_frames(plan, originals[probe_side])
    yield from table.probe_frames(plan, replicas[probe_side], are_replicas=True)
    yield from table.emit_remaining(plan, sum(map(len, originals[build_side])))


class BuildTable:
    """The indexed rows of the build side, which frames of the other side probe."""

    def __init__(self, side: int, rows: pl.DataFrame, keys: Sequence[str]) -> None:
        self.side = side
        self._rows = rows.rechunk()
        self.index = KeyIndex(get_key_columns(self._rows, keys), rows.height)
        #: For each distinct key, whether a probe row has matched it. Updated only if needed.
        self.is_matched = np.zeros(self.index.groups.count, bool)

    def probe_frame(
        self, plan: JoinPlan, frame: pl.DataFrame, are_replicas: bool = False
    ) -> Iterator[Batch]:
        spec = plan.spec
        probe_side = get_other_side(self.side)
        keys = get_key_columns(frame, plan.keys[probe_side])
        indices, group_ids = self.index.find_matches(keys, frame.height)
        if plan.spec.outputs_unpaired(self.side):
            self.is_matched[group_ids] = True
        if spec.is_filter and self.side == LEFT:
            return
        frame = plan.select_output_sources(probe_side, frame)
        if len(indices) and spec.join_type == "semi":
            yield plan.make_unpaired_batch(probe_side, _gather_ascending(frame, indices))
        elif len(indices) and not spec.is_filter:
            for build_rows, probe_rows in self._gather_pairs(plan, frame, indices, group_ids):
                if self.side == LEFT:
                    yield plan.make_pair_batch(build_rows, probe_rows)
                else:
                    yield plan.make_pair_batch(probe_rows, build_rows)
        if spec.keeps_unmatched(probe_side) and len(indices) < frame.height and not are_replicas:
            is_unmatched = np.ones(frame.height, bool)
            is_unmatched[indices] = False
            unmatched_rows = _gather_ascending(frame, np.flatnonzero(is_unmatched))
            yield plan.make_unpaired_batch(probe_side, unmatched_rows)

    def probe_frames(
        self, plan: JoinPlan, frames: Iterable[pl.DataFrame], are_replicas: bool = False
    ) -> Iterator[Batch]:
        for frame in self.coalesce_probe_frames(frames):
            yield from self.probe_frame(plan, frame, are_replicas)

    def coalesce_probe_frames(self, frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Concatenate `frames` until each has enough rows to amortize a probe's fixed cost."""
        min_rows = max(_MIN_ROWS_PER_PROBE, self.index.min_probe_rows)
        buffered_frames = []
        buffered_rows = 0
        for frame in frames:
            buffered_frames.append(frame)
            buffered_rows += frame.height
            if buffered_rows >= min_rows:
                yield concat_frames(buffered_frames, contiguous=False)
                buffered_frames = []
                buffered_rows = 0
        if buffered_frames:
            yield concat_frames(buffered_frames, contiguous=False)

    def emit_remaining(self, plan: JoinPlan, row_count: int | None = None) -> Iterator[Batch]:
        """After all probes, yield the unpaired output rows among the first `row_count`."""
        if not plan.spec.outputs_unpaired(self.side):
            return
        is_output = self.is_matched if plan.spec.join_type == "semi" else ~self.is_matched
        indices = np.flatnonzero(is_output[self.index.groups.ids[:row_count]])
        rows = plan.select_output_sources(self.side, self._rows)
        max_rows = estimate_rows_per_batch(rows)
        for start in range(0, len(indices), max_rows):
            chunk = _gather_ascending(rows, indices[start : start + max_rows])
            yield plan.make_unpaired_batch(self.side, chunk)

    def _gather_pairs(
        self, plan: JoinPlan, frame: pl.DataFrame, indices: Array, group_ids: Array
    ) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        """Yield the build rows and probe rows of the matching pairs, one batch at a time."""
        groups = self.index.groups
        rows = plan.select_output_sources(self.side, self._rows)
        max_rows = estimate_rows_per_batch(frame, rows)
        if self.index.is_unique:
            build_indices = self.index.get_unique_rows(group_ids)
            for start in range(0, len(indices), max_rows):
                chunk = slice(start, start + max_rows)
                yield (
                    gather_rows(rows, build_indices[chunk]),
                    _gather_ascending(frame, indices[chunk]),
                )
            return
        frame = frame.rechunk()
        group_starts = groups.offsets.take(group_ids)
        for matches, repetitions in iter_repeated_indices(groups.sizes.take(group_ids), max_rows):
            build_indices = groups.row_indices.take(group_starts.take(matches) + repetitions)
            yield gather_rows(rows, build_indices), gather_rows(frame, indices.take(matches))


def _gather_ascending(frame: pl.DataFrame, indices: Array) -> pl.DataFrame:
    """Gather strictly increasing `indices`, without a copy if they are consecutive."""
    if frame.width and int(indices[-1] - indices[0]) == len(indices) - 1:
        return frame.slice(int(indices[0]), len(indices))
    return gather_rows(frame, indices)
