"""Grouping the rows of several tables by key."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import apache_beam as beam
import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal._internal.validation import to_name_list
from monoidal.pipelines.batch import Batch, make_batch
from monoidal.pipelines.key_types import validate_comparable
from monoidal.pipelines.pushdown.outline import get_outline
from monoidal.pipelines.relational.operands import (
    create_operands,
    emit_results,
    read_schema_side_inputs,
    shuffle_and_reduce,
)
from monoidal.pipelines.schema_observation import should_output_rows
from monoidal.pipelines.schemas.table_transform import TableTransform
from monoidal.pipelines.shuffle.exchange import validate_partition_count
from monoidal.pipelines.stages.frame_transforms import FrameMapper, FramesByTag, PartitionReducer
from monoidal.values.column_uses import UNKNOWN_USES, ColumnUses
from monoidal.values.columns.buffers import build_list_column
from monoidal.values.columns.column_hashing import compute_partition_ids
from monoidal.values.columns.conversion import (
    concat_columns,
    concat_frames,
    to_object_column,
    to_rows,
)
from monoidal.values.columns.grouping import Groups, group_by_keys
from monoidal.values.columns.observed_schema import get_key_columns
from monoidal.values.columns.sorting.frame_sort import sort_frame


class CoGroup(TableTransform):
    """Output one row per key: the key columns, then a sorted list of rows for each table.

    >>> with beam.Pipeline(runner="FnApiRunner") as p:
    ...     emails = p | "Emails" >> beam.Create([{"id": 1, "to": "a@example.com"}])
    ...     phones = p | "Phones" >> beam.Create([])
    ...     _ = {"emails": emails, "phones": phones} | CoGroup("id") | beam.Map(print)
    {'id': 1, 'emails': [{'id': 1, 'to': 'a@example.com'}], 'phones': []}

    The lists are named by the keys of a dict of tables, or `left` and `right` for a pair. Null keys
    form one group. All rows of a key must fit in memory, which `Join` does not require.

    Args:
        on: The key columns, which every table must have.
        partitions: The number of shuffle partitions.

    Raises:
        MonoidalError: If `on` is empty, a key has the name of a table, or the inputs are unbounded
            or differ in their windows.
    """

    def __init__(self, on: str | Iterable[str], *, partitions: int | None = None) -> None:
        super().__init__()
        self._keys = list(dict.fromkeys(to_name_list(on)))
        if not self._keys:
            raise MonoidalError("CoGroup needs at least one key")
        self._partitions = validate_partition_count(partitions)

    def __repr__(self) -> str:
        return f"CoGroup({self._keys})"

    def get_input_uses(self, downstream: ColumnUses, *tables: beam.PCollection) -> list[ColumnUses]:
        uses = UNKNOWN_USES
        for outline in map(get_outline, tables):
            uses |= ColumnUses({key: outline.get_match_use(key) for key in self._keys})
        return [uses] * len(tables)

    def expand(self, tables: Any) -> beam.PCollection:
        operands = create_operands("CoGroup", tables)
        shuffle_inputs = []
        for tag, operand in enumerate(operands):
            operand.validate_fields(self._keys)
            if operand.name in self._keys:
                raise MonoidalError(f"{operand.name!r} is the name of both a key and a table")
            partition = beam.ParDo(_PartitionTable(self._keys, tag, self._partitions))
            shuffle_inputs.append(operand.batches | operand.make_label("Partition") >> partition)
        reducer = _CollectGroups(self._keys, [operand.name for operand in operands])
        return emit_results(shuffle_and_reduce(shuffle_inputs, reducer, operands), operands)


class _PartitionTable(FrameMapper):
    def __init__(self, keys: list[str], tag: int, partitions: int) -> None:
        super().__init__(partitions)
        self._keys = keys
        self._tag = tag

    def map_frame(self, frame: pl.DataFrame) -> Iterator[Batch]:
        partition_ids = compute_partition_ids(get_key_columns(frame, self._keys), self.partitions)
        yield from self.make_shuffle_inputs(frame, partition_ids, self._tag)


class _CollectGroups(PartitionReducer):
    def __init__(self, keys: list[str], table_names: list[str]) -> None:
        self._keys = keys
        self._table_names = table_names

    def prepare(self, **side_inputs: Any) -> None:
        self._schemas = read_schema_side_inputs(side_inputs)
        for table_name, schema in zip(self._table_names, self._schemas, strict=True):
            schema.validate_columns(self._keys, table_name)
            for key in self._keys:
                validate_comparable(self._schemas[0], key, schema, key)

    def can_coalesce(self, frames_by_tag: FramesByTag) -> bool:
        return True

    def reduce_partition(self, partition: int, frames_by_tag: FramesByTag) -> Iterator[Batch]:
        tables = []
        for tag, schema in enumerate(self._schemas):
            rows = concat_frames(frames_by_tag.get(tag, []))
            tables.append(sort_frame(schema.align_frame(rows, schema.names)))
        keys_by_table = [get_key_columns(table, self._keys) for table in tables]
        key_columns = list(map(concat_columns, zip(*keys_by_table, strict=True)))
        groups, distinct_keys = group_by_keys(key_columns, sum(map(len, tables)))
        columns = dict(zip(self._keys, distinct_keys, strict=True))
        start = 0
        for table_name, table in zip(self._table_names, tables, strict=True):
            table_groups = Groups(groups.ids[start : start + table.height], groups.count)
            columns[table_name] = _build_row_lists(table, table_groups)
            start += table.height
        yield make_batch(pl.DataFrame(columns), from_rows=should_output_rows(self._schemas))


def _build_row_lists(table: pl.DataFrame, groups: Groups) -> pl.Series:
    grouped = table[groups.row_indices] if table.height else table
    if table.width and pl.Object not in table.dtypes:
        return build_list_column(groups.offsets, grouped.to_struct())
    rows = to_rows(grouped)
    return to_object_column([rows[start:end] for start, end in pairwise(groups.offsets.tolist())])
