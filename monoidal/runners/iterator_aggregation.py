"""The mapper and reducer of an aggregation by key, for engines that pass plain iterators."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal.formats.value_formatting import to_serializable_column
from monoidal.monoids.aggregator import Aggregator
from monoidal.monoids.execution.state_table import StateTable
from monoidal.monoids.execution.table_combiner import TableCombiner
from monoidal.monoids.execution.table_merger import TableMerger
from monoidal.monoids.inputs.items import Items

#: With at least this many hash buckets, merging one bucket fits in the CPU cache.
MIN_BUCKET_COUNT = 64

#: The key columns and the items of the same rows.
type KeyedBatch = tuple[Sequence[pl.Series], Items]
#: A bucket id and a frame of partial states whose keys hash to that bucket.
type BucketFrame = tuple[int, pl.DataFrame]


def get_output_names(aggregator: Aggregator[Any, Any, Any], by: Sequence[str]) -> list[str]:
    """Return the result's column names: the keys, then the aggregates."""
    aggregate_names = aggregator.names or ["value"]
    for name in by:
        if name in aggregate_names:
            raise MonoidalError(f"{name!r} is the name of both a key and an aggregate")
    return [*by, *aggregate_names]


def combine_batches(
    table: StateTable, batches: Iterable[KeyedBatch], bucket_count: int, max_bytes: int
) -> Iterator[BucketFrame]:
    """Aggregate `batches` into partial states, buffering about `max_bytes` of them."""
    combiner = TableCombiner(table, bucket_count)
    for keys, items in batches:
        combiner.add(keys, items)
        if combiner.buffered_bytes > max_bytes:
            combiner.compact()
            if combiner.buffered_bytes > max_bytes // 2:
                yield from combiner.flush()
    yield from combiner.flush()


def merge_buckets(table: StateTable, frames: Iterable[BucketFrame]) -> Iterator[pl.DataFrame]:
    """Merge consecutive frames of the same bucket into one state per key."""
    merger = TableMerger(table)
    for _, bucket_frames in groupby(frames, itemgetter(0)):
        for _, frame in bucket_frames:
            merger.add(frame)
        if merger.is_full:
            yield merger.merge_frames()
            merger = TableMerger(table)
    if merger.frames:
        yield merger.merge_frames()


def build_identity_frame(table: StateTable) -> pl.DataFrame:
    """Return one row of null keys and identity states, which is the state of an empty input."""
    null = pl.Series([None])
    return table.build_state_frame([null] * table.key_count, [null] * len(table.plan.accumulators))


def build_result_frame(
    aggregator: Aggregator[Any, Any, Any], table: StateTable, states: pl.DataFrame
) -> pl.DataFrame:
    """Return the keys and results of `states` as serializable columns, named by their indices."""
    results = aggregator.compute_result_columns(table.get_states(states))
    columns = map(to_serializable_column, [*table.get_keys(states), *results])
    return pl.DataFrame({str(index): column for index, column in enumerate(columns)})
