"""The mapper and reducer of the set operators, which count each distinct row in each table."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from monoidal._internal.errors import MonoidalError, make_unknown_name_error
from monoidal._internal.jit import Array
from monoidal.monoids.aggregators.count import CountAccumulator
from monoidal.pipelines.batch import Batch, make_batch
from monoidal.pipelines.key_types import validate_comparable
from monoidal.pipelines.relational.gather import (
    estimate_rows_per_batch,
    gather_rows,
    iter_repeated_indices,
)
from monoidal.pipelines.relational.input_order import POSITION_COLUMN, compute_first_positions
from monoidal.pipelines.relational.operands import read_schema_side_inputs
from monoidal.pipelines.relational.whole_rows import group_whole_rows, hash_whole_rows
from monoidal.pipelines.schema_observation import should_output_rows
from monoidal.pipelines.stages.frame_transforms import FrameMapper, FramesByTag, PartitionReducer
from monoidal.values.columns.buffers import to_readonly_array
from monoidal.values.columns.conversion import concat_frames
from monoidal.values.columns.grouping import Groups
from monoidal.values.columns.hash_kernels import reduce_to_range
from monoidal.values.columns.observed_schema import ObservedSchema, build_frame

_HASH_COLUMN = "\x1fhash"
#: How many equal rows a combined row represents.
_COUNT_COLUMN = "\x1fcount"
_INTERNAL_COLUMNS = _HASH_COLUMN, _COUNT_COLUMN, POSITION_COLUMN
_SAMPLING_INTERVAL = 64


class RowCountMapper(FrameMapper):
    """Partitions rows by their hash, after combining duplicates if there are many."""

    def __init__(self, tag: int, partitions: int) -> None:
        super().__init__(partitions)
        self._tag = tag

    def map_frame(self, frame: pl.DataFrame) -> Iterator[Batch]:
        hashes = hash_whole_rows(_get_data_columns(frame), frame.height)
        hash_column = pl.Series(hashes.view(np.int64))
        columns = frame.to_dict()
        if 2 * _estimate_distinct_count(hashes) < frame.height:
            groups, first_rows, columns = group_whole_rows(_get_data_columns(frame), hash_column)
            columns[_COUNT_COLUMN] = CountAccumulator().update_groups((), groups)
            columns |= compute_first_positions(frame, groups)
            hashes = hashes[first_rows]
            hash_column = hash_column.gather(first_rows)
        frame = pl.DataFrame(columns | {_HASH_COLUMN: hash_column})
        partition_ids = reduce_to_range(hashes, self.partitions)
        yield from self.make_shuffle_inputs(frame, partition_ids, self._tag)


class RowCountReducer(PartitionReducer):
    """Outputs each distinct row as often as `compute_output_counts(counts[table, row])` says."""

    def __init__(self, compute_output_counts: Callable[[Array], Array]) -> None:
        self._compute_output_counts = compute_output_counts

    def prepare(self, **side_inputs: Any) -> None:
        schemas = read_schema_side_inputs(side_inputs)
        self._schema, self._names = merge_table_schemas(schemas)
        self._table_count = len(schemas)
        self._from_rows = should_output_rows(schemas)
        self._mixed_type_names = [name for name in self._names if name not in self._schema.dtypes]
        for schema in schemas[1:]:
            for name in self._names:
                validate_comparable(schemas[0], name, schema, name)

    def can_coalesce(self, frames_by_tag: FramesByTag) -> bool:
        return True

    def reduce_partition(self, partition: int, frames_by_tag: FramesByTag) -> Iterator[Batch]:
        if partition == 0:
            yield self._make_batch(pl.DataFrame())
        if not frames_by_tag:
            return
        rows, integer_masks = self._concat_tables(frames_by_tag)
        groups, _, columns = group_whole_rows(_get_data_columns(rows), rows[_HASH_COLUMN])
        distinct_rows = build_frame(columns | compute_first_positions(rows, groups), groups.count)
        output_counts = self._compute_output_counts(self._count_rows(frames_by_tag, groups))
        # A value is output as an integer if any of its equal rows has it as one.
        group_masks = {
            name: groups.filter_rows(mask).sizes > 0 for name, mask in integer_masks.items()
        }
        for frame, counts in _restore_integers(distinct_rows, output_counts, group_masks):
            yield from map(self._make_batch, _repeat_rows(frame, counts))

    def _concat_tables(self, frames_by_tag: FramesByTag) -> tuple[pl.DataFrame, dict[str, Array]]:
        """Return all rows and, for each column that was cast to floats, which had integers."""
        # Without its counts, a combined frame has the same columns as an uncombined one.
        frames = [
            frame.drop(_COUNT_COLUMN) if _COUNT_COLUMN in frame else frame
            for table_frames in frames_by_tag.values()
            for frame in table_frames
        ]
        integer_masks = {}
        for name in self._mixed_type_names:
            # Integers and floats would be concatenated as Python objects, which is slow.
            columns = [ObservedSchema().get_column(frame, name).alias("") for frame in frames]
            if all(map(_is_exact_as_float, columns)):
                are_integers = [column.dtype.is_integer() for column in columns]
                integer_masks[name] = np.repeat(are_integers, list(map(len, frames)))
                frames = [_cast_column(frame, name, pl.Float64()) for frame in frames]
        return concat_frames(frames), integer_masks

    def _count_rows(self, frames_by_tag: FramesByTag, groups: Groups) -> Array:
        counts = np.zeros((self._table_count, groups.count), np.int64)
        start = 0
        for tag, frames in frames_by_tag.items():
            weights = np.concatenate(list(map(_get_row_weights, frames)))
            table_groups = Groups(groups.ids[start : start + len(weights)], groups.count)
            counts[tag] = to_readonly_array(table_groups.sum_counts(pl.Series(weights)))
            start += len(weights)
        return counts

    def _make_batch(self, rows: pl.DataFrame) -> Batch:
        names = [*self._names, POSITION_COLUMN] if POSITION_COLUMN in rows else self._names
        return make_batch(self._schema.align_frame(rows, names), from_rows=self._from_rows)


def merge_table_schemas(schemas: Sequence[ObservedSchema]) -> tuple[ObservedSchema, list[str]]:
    """Return the merged schema and the first table's column names, which all must share."""
    first, *others = [schema for schema in schemas if schema.is_known] or [ObservedSchema()]
    for other in others:
        if unshared_names := set(first.names) ^ set(other.names):
            name = min(unshared_names)
            known_names = other.names if name in first.names else first.names
            cause = make_unknown_name_error("column", name, known_names)
            raise MonoidalError(f"the tables must have the same columns, but one has {cause}")
    return ObservedSchema.merge(schemas), first.names


def _get_data_columns(frame: pl.DataFrame) -> list[pl.Series]:
    return [column for column in frame.iter_columns() if column.name not in _INTERNAL_COLUMNS]


def _estimate_distinct_count(hashes: Array) -> int:
    """Sample by hash, so that equal rows are all in the sample or all outside it."""
    sample = pl.Series(hashes[hashes < 2**64 // _SAMPLING_INTERVAL])
    return _SAMPLING_INTERVAL * sample.n_unique()


def _get_row_weights(frame: pl.DataFrame) -> Array:
    if _COUNT_COLUMN in frame:
        return to_readonly_array(frame[_COUNT_COLUMN])
    return np.ones(frame.height, np.int64)


def _is_exact_as_float(column: pl.Series) -> bool:
    if not column.dtype.is_integer():
        return column.dtype.is_float()
    bounds: list[Any] = [column.min() or 0, column.max() or 0]
    return all(abs(bound) <= 2**53 for bound in bounds)


def _cast_column(frame: pl.DataFrame, name: str, dtype: pl.DataType) -> pl.DataFrame:
    return pl.DataFrame(frame.to_dict() | {name: frame[name].cast(dtype)})


def _restore_integers(
    rows: pl.DataFrame, counts: Array, integer_masks: dict[str, Array]
) -> Iterator[tuple[pl.DataFrame, Array]]:
    """Split `rows` and `counts` into parts in which each masked column is integers or floats."""
    if not integer_masks:
        yield rows, counts
        return
    (name, is_integer), *other_masks = integer_masks.items()
    for dtype, has_dtype in (pl.Int64(), is_integer), (pl.Float64(), ~is_integer):
        indices = np.flatnonzero(has_dtype & (counts > 0))
        if len(indices):
            frame = _cast_column(gather_rows(rows, indices), name, dtype)
            masks = {other_name: mask[indices] for other_name, mask in other_masks}
            yield from _restore_integers(frame, counts[indices], masks)


def _repeat_rows(rows: pl.DataFrame, counts: Array) -> Iterator[pl.DataFrame]:
    if counts.max() > 1:
        for indices, _ in iter_repeated_indices(counts, estimate_rows_per_batch(rows)):
            yield gather_rows(rows, indices)
    elif counts.all():
        yield rows
    elif counts.any():
        yield gather_rows(rows, np.flatnonzero(counts))
