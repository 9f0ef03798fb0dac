"""The top n rows of each group."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import apache_beam as beam
import polars as pl

from monoidal._internal.jit import Array
from monoidal._internal.validation import to_name_list, validate_integer
from monoidal.monoids.inputs.items import Items
from monoidal.pipelines.batch_transform import BatchTransform
from monoidal.pipelines.pushdown.outline import TableOutline
from monoidal.pipelines.schemas.table_schema import TableSchema, validate_declared_fields
from monoidal.pipelines.shuffle.exchange import validate_partition_count
from monoidal.pipelines.stages.frame_transforms import map_frames
from monoidal.pipelines.stages.partitioners import HashPartition
from monoidal.pipelines.stages.sorted_shuffle import ReduceInOrder
from monoidal.values.column_uses import ColumnUses, Use
from monoidal.values.columns.conversion import concat_frames
from monoidal.values.columns.grouping import Groups, group_rows
from monoidal.values.columns.sorting.frame_sort import select_group_heads
from monoidal.values.columns.sorting.row_order import RowOrder
from monoidal.values.columns.sorting.sort_keys import make_sort_keys


class Top(BatchTransform):
    """Keep the first `n` rows of each group in `order`. Only each slice's top rows are shuffled.

    >>> sales = [{"store": "A", "item": "tea", "sold": 3}, {"store": "A", "item": "jam", "sold": 8}]
    >>> with beam.Pipeline(runner="FnApiRunner") as p:
    ...     _ = p | beam.Create(sales) | Top(1, order="sold:desc", by="store") | beam.Map(print)
    {'store': 'A', 'item': 'jam', 'sold': 8}

    Args:
        n: The number of rows to keep per group.
        order: Column names, as for `Sort`: ascending unless a name ends in `:desc`.
        by: The key columns. Without any, the table is one group.
        partitions: The number of shuffle partitions.
        max_bytes: As for `Sort`.

    Raises:
        MonoidalError: If an argument is invalid, or the input has merging windows. The job fails
            if a column does not exist.
    """

    def __init__(
        self,
        n: int,
        order: str | Iterable[str],
        by: str | Iterable[str] = (),
        *,
        partitions: int | None = None,
        max_bytes: int | None = None,
    ) -> None:
        super().__init__()
        self._n = validate_integer("n", n)
        self._order = to_name_list(order)
        self._by = to_name_list(by)
        self._partitions = validate_partition_count(partitions)
        self._max_bytes = max_bytes

    def expand(self, table: beam.PCollection) -> beam.PCollection:
        validate_declared_fields(table, [*dict(RowOrder.parse(self._order).columns), *self._by])
        return super().expand(table)

    def derive_schema(self, table: TableSchema) -> TableSchema:
        return table

    def derive_outline(self, table: TableOutline) -> TableOutline:
        return replace(table, read=None, is_sparse=False)

    def get_input_uses(self, downstream: ColumnUses, table: beam.PCollection) -> list[ColumnUses]:
        order_uses = ColumnUses.from_names(dict(RowOrder.parse(self._order).columns), Use.ORDERED)
        return [downstream | order_uses | ColumnUses.from_names(self._by, Use.KEY)]

    def expand_batches(self, batches: beam.PCollection) -> beam.PCollection:
        order = RowOrder.parse(self._order)
        select_candidates = partial(_keep_top_rows, self._n, order, self._by)
        select_results = partial(_stream_top_rows, self._n, order, self._by)
        grouped_order = RowOrder.parse(self._order, within=self._by)
        return (
            batches
            | "Select candidates" >> map_frames(select_candidates, counts_input=True)
            | HashPartition(self._by, self._partitions, is_only_input=True)
            | ReduceInOrder(grouped_order, select_results, self._max_bytes)
        )


def select_top_rows(frame: pl.DataFrame, order: RowOrder, groups: Groups, n: int) -> Array:
    """Return the indices of the first `n` rows of each group in `order`."""
    keys = make_sort_keys(*order.get_sort_columns(frame))
    _, indices = select_group_heads(frame, keys, groups, n)
    return indices


def _group_frame(frame: pl.DataFrame, by: list[str]) -> Groups:
    if not by:
        return Groups.create_single(frame.height)
    groups, _ = group_rows([Items(frame).get_field(name).column for name in by])
    return groups


def _keep_top_rows(n: int, order: RowOrder, by: list[str], frame: pl.DataFrame) -> pl.DataFrame:
    limit = min(n, frame.height + 1)  # `n` itself may not fit in 64 bits.
    return frame[select_top_rows(frame, order, _group_frame(frame, by), limit)]


def _stream_top_rows(
    n: int, order: RowOrder, by: list[str], sorted_frames: Iterator[pl.DataFrame]
) -> Iterator[pl.DataFrame]:
    top_rows = _keep_top_rows(n, order, by, next(sorted_frames))
    for frame in sorted_frames:
        # The last group may continue in `frame`, so its rows are carried over.
        last_group_size = int(_group_frame(top_rows, by).sizes[-1])
        yield top_rows.head(top_rows.height - last_group_size)
        candidates = concat_frames([top_rows.tail(last_group_size), frame])
        top_rows = _keep_top_rows(n, order, by, candidates)
    yield top_rows
