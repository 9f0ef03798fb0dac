"""Carrying the input order of rows through a shuffle, for `Distinct(order="input")`."""

from collections.abc import Iterable, Iterator

import apache_beam as beam
import numpy as np
import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal.pipelines.batch import Batch
from monoidal.pipelines.shuffle.exchange import (
    Block,
    Shuffle,
    make_shuffle_input,
    read_block_frames,
)
from monoidal.values.columns.buffers import to_readonly_array
from monoidal.values.columns.conversion import concat_frames
from monoidal.values.columns.grouping import Groups, partition_frame

#: Packs three indices: the split, the batch in that split, and the row in that batch.
POSITION_COLUMN = "\x1fposition"
_BITS_PER_INDEX = 21
#: The partition of empty batches, which only carry the schema.
_SCHEMA_PARTITION = -1


def add_row_positions(batch: Batch) -> Batch:
    if len(batch.position) != 2 or max(*batch.position, len(batch)) >> _BITS_PER_INDEX:
        raise MonoidalError('Distinct(order="input") needs the batches that Read outputs')
    split_index, batch_index = batch.position
    batch_id = split_index << _BITS_PER_INDEX | batch_index
    start = batch_id << _BITS_PER_INDEX
    positions = np.arange(start, start + len(batch))
    return Batch(pl.DataFrame(batch.frame.to_dict() | {POSITION_COLUMN: positions}))


def compute_first_positions(frame: pl.DataFrame, groups: Groups) -> dict[str, pl.Series]:
    """Return the column of each group's minimum position, or no column if `frame` has none."""
    if POSITION_COLUMN not in frame.columns:
        return {}
    positions = np.full(groups.count, np.iinfo(np.int64).max)
    np.minimum.at(positions, groups.ids, to_readonly_array(frame[POSITION_COLUMN]))
    return {POSITION_COLUMN: pl.Series(positions)}


def restore_input_order(batches: beam.PCollection) -> beam.PCollection:
    """Regroup rows into their input batches, sort them, and drop their positions."""
    return (
        batches
        | "Partition by input batch" >> beam.FlatMap(_partition_by_input_batch)
        | "Shuffle by input batch" >> Shuffle()
        | "Sort by position" >> beam.MapTuple(_sort_by_position)
    )


def _partition_by_input_batch(batch: Batch) -> Iterator[Batch]:
    if not len(batch):
        yield make_shuffle_input(_SCHEMA_PARTITION, batch.frame)
        return
    positions = to_readonly_array(batch.frame[POSITION_COLUMN])
    batch_ids, indices = np.unique(positions >> _BITS_PER_INDEX, return_inverse=True)
    for index, rows in partition_frame(batch.frame, indices.astype(np.int32), len(batch_ids)):
        yield make_shuffle_input(int(batch_ids[index]), rows)


def _sort_by_position(batch_id: int, blocks: Iterable[Block]) -> Batch:
    rows = concat_frames(frame for _, frame in read_block_frames(blocks))
    if rows.height:
        rows = rows[rows[POSITION_COLUMN].arg_sort()].drop(POSITION_COLUMN)
    return Batch(rows, divmod(max(batch_id, 0), 1 << _BITS_PER_INDEX))
