"""The `Profile` and `MergeProfiles` transforms."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from functools import partial
from typing import Any

import apache_beam as beam
import numpy as np
import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal._internal.validation import to_name_list
from monoidal.monoids import Aggregator
from monoidal.monoids.persistence.manifest import Manifest, get_descriptions, merge_manifests
from monoidal.patterns.profiling.column_states import (
    COLUMN_KEY,
    PROFILE_AGGREGATOR,
    get_key_fields,
    iter_column_frames,
)
from monoidal.patterns.profiling.summary import SUMMARY_SCHEMA, format_types, summarize_column
from monoidal.pipelines import Aggregate, Batch, Rollup, ToBatches
from monoidal.pipelines.aggregation.rollup import flatten_states, get_manifests
from monoidal.pipelines.shuffle.exchange import make_shuffle_input
from monoidal.pipelines.stages.frame_transforms import FramesByTag, ReducePartitions
from monoidal.values.column_uses import ColumnUses, Use
from monoidal.values.columns.conversion import concat_frames
from monoidal.values.columns.grouping import group_by_keys
from monoidal.values.columns.sorting.frame_sort import sort_frame

_GROUP_ID = "profile group"
_ROW_COUNT = "profile rows"
_POSITION = "profile position"


class Profile(beam.PTransform):
    """Describes every column of a table in one pass. The output is one batch, a row per column.

    >>> from monoidal.pipelines import Project, ToRows
    >>> with beam.Pipeline(runner="FnApiRunner") as p:
    ...     profile = p | beam.Create([{"delay": 4}, {"delay": 9}, {}]) | Profile()
    ...     _ = profile | Project("column", "type", "nulls", "median") | ToRows() | beam.Map(print)
    {'column': 'delay', 'type': 'integer', 'nulls': 1, 'median': '6.5'}

    Args:
        by: The key columns. Each group gets a row for each of the other columns.
        partitions: The number of shuffle partitions.

    Raises:
        MonoidalError: If a key has the name of an output column.
    """

    def __init__(self, by: str | Iterable[str] = (), *, partitions: int | None = None) -> None:
        super().__init__()
        self._by = to_name_list(by)
        for name in self._by:
            if name == COLUMN_KEY or name in SUMMARY_SCHEMA:
                raise MonoidalError(f"a profile has the column {name!r}; rename that key of `by`")
        self._partitions = partitions
        self._outputs_states = False

    def states(self) -> beam.PTransform:
        """Return a copy that outputs states, for `WriteStates` or `MergeProfiles`."""
        transform = copy(self)
        transform._outputs_states = True
        transform.label = "ProfileStates"
        return transform

    def get_input_uses(self, downstream: ColumnUses, table: beam.PCollection) -> list[ColumnUses]:
        # A column of ambiguous type is reported as text, and does not stop the job.
        return [ColumnUses(dict.fromkeys(self._by, Use.KEY), common=Use.COPIED)]

    def expand(self, table: beam.PCollection) -> beam.PCollection:
        batches = table if table.element_type is Batch else table | ToBatches()
        aggregate = Aggregate(
            PROFILE_AGGREGATOR, get_key_fields(self._by), partitions=self._partitions
        )
        states = batches | "Unpivot" >> beam.FlatMap(_unpivot, self._by) | aggregate.states()
        if self._outputs_states:
            return states
        return states | MergeProfiles(partitions=self._partitions)


class MergeProfiles(beam.PTransform):
    """Merges one table of `Profile.states()` or a tuple of them, and outputs what `Profile` does.

    Args:
        by: The keys to keep. The default is all of them.
        partitions: The number of shuffle partitions.

    Raises:
        MonoidalError: When applied, if the states are not those of a profile, or as `Rollup` does.
    """

    def __init__(
        self, by: str | Iterable[str] | None = None, *, partitions: int | None = None
    ) -> None:
        super().__init__()
        self._rollup = Rollup(get_profile_keys(by), partitions=partitions)

    def expand(self, inputs: Any) -> beam.PCollection:
        merged = flatten_states(inputs) | self._rollup.states()
        manifest = merge_manifests(get_manifests(merged), None)
        if not is_profile(manifest.aggregator):
            raise MonoidalError(f"{manifest.origin}: not a profile; merge it with Rollup")
        by = [key for key in manifest.keys if key != COLUMN_KEY]
        summaries = merged | "Summarize" >> beam.Map(_summarize_states, manifest)
        profile = summaries | ReducePartitions(partial(_assemble_profile, by))
        return profile | "Keep order" >> beam.Map(_set_position)


def is_profile(aggregator: Aggregator) -> bool:
    return get_descriptions(aggregator) == get_descriptions(PROFILE_AGGREGATOR)


def get_profile_keys(by: str | Iterable[str] | None) -> list[str] | None:
    """Return the keys of the states for the user's keys `by`."""
    return None if by is None else [*to_name_list(by), COLUMN_KEY]


def _unpivot(batch: Batch, by: Sequence[str]) -> Iterator[Batch]:
    yield from map(Batch, iter_column_frames(batch.frame, by))


def _set_position(batch: Batch) -> Batch:
    return Batch(batch.frame, position=(0,))


def _summarize_states(batch: Batch, manifest: Manifest) -> Batch:
    keys, columns = manifest.split_columns(batch.frame)
    plan = manifest.aggregator.plan
    states = plan.to_states(columns[: len(plan.accumulators)])
    (hitters_index,) = manifest.accumulator_indices["frequent"]
    (distribution_index,) = manifest.accumulator_indices["quartiles"]
    rows = []
    for state in states:
        results = {
            name: field.finalize(*[state[index] for index in manifest.accumulator_indices[name]])
            for name, field in PROFILE_AGGREGATOR.fields.items()
            if name != "frequent"  # Its result would sort all counters.
        }
        summary = summarize_column(results, state[hitters_index], state[distribution_index])
        rows.append(summary | {_ROW_COUNT: results["rows"], _POSITION: results["position"]})
    summaries = pl.DataFrame(rows, {**SUMMARY_SCHEMA, _ROW_COUNT: pl.Int64, _POSITION: pl.Int64})
    key_frame = pl.DataFrame(dict(zip(manifest.keys, keys, strict=True)))
    return make_shuffle_input(0, key_frame.hstack(summaries), 0)


def _assemble_profile(by: list[str], frames_by_tag: FramesByTag) -> Iterator[pl.DataFrame]:
    """Return a row for every group and column. A row that lacks a column counts as a null in it."""
    if not frames_by_tag:
        yield pl.DataFrame(schema=dict.fromkeys([*by, COLUMN_KEY], pl.String) | SUMMARY_SCHEMA)
        return
    frame = concat_frames(frames_by_tag[0])
    groups, _ = group_by_keys([frame[name] for name in by], frame.height)
    frame = frame.with_columns(pl.Series(_GROUP_ID, groups.ids))
    is_row_count = pl.col(COLUMN_KEY).is_null()
    totals = sort_frame(frame.filter(is_row_count), [*by, _GROUP_ID])
    summaries = frame.filter(~is_row_count)
    _validate_row_counts(summaries, totals)
    columns = summaries.group_by(COLUMN_KEY).agg(pl.col(_POSITION).min(), pl.col("type").unique())
    columns = columns.sort(_POSITION, COLUMN_KEY)
    types = pl.Series("type", list(map(format_types, columns["type"].to_list())), pl.String)
    grid = totals[[_GROUP_ID, _ROW_COUNT]].join(
        columns.select(COLUMN_KEY, types), how="cross", maintain_order="left_right"
    )
    measures = summaries[[_GROUP_ID, COLUMN_KEY, *SUMMARY_SCHEMA]].drop("type")
    profile = grid.join(measures, [_GROUP_ID, COLUMN_KEY], how="left", maintain_order="left")
    profile = profile.with_columns(
        pl.col("count", "distinct").fill_null(0),
        pl.col("frequent").fill_null([]),
        pl.col("exact").fill_null(True),
        nulls=pl.col(_ROW_COUNT) - pl.col("count").fill_null(0),
    )
    key_rows = np.repeat(np.arange(totals.height), columns.height)
    keys = [totals[name].gather(key_rows) for name in by]
    yield pl.DataFrame([*keys, *profile[[COLUMN_KEY, *SUMMARY_SCHEMA]]])


def _validate_row_counts(summaries: pl.DataFrame, totals: pl.DataFrame) -> None:
    """A query on `COLUMN_KEY` can separate the columns from the state that counts their rows."""
    counts = summaries[[_GROUP_ID, "count"]].join(
        totals[[_GROUP_ID, _ROW_COUNT]], _GROUP_ID, "left"
    )
    if not (counts["count"] <= counts[_ROW_COUNT]).fill_null(False).all():
        raise MonoidalError(
            f"the states of a profile cannot be filtered or grouped by {COLUMN_KEY!r};"
            " select rows of its output instead"
        )
