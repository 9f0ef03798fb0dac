"""Total sort and secondary sort."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import apache_beam as beam

from monoidal._internal.validation import to_name_list, validate_callables
from monoidal.patterns.user_functions import Reducer, reduce_groups
from monoidal.pipelines.batch_transform import BatchTransform
from monoidal.pipelines.job_context import get_table_metadata
from monoidal.pipelines.metrics import count_rows
from monoidal.pipelines.pushdown.outline import TableOutline
from monoidal.pipelines.schemas.table_schema import TableSchema, validate_declared_fields
from monoidal.pipelines.shuffle.exchange import validate_partition_count
from monoidal.pipelines.stages.partitioners import HashPartition, RangePartition
from monoidal.pipelines.stages.sorted_shuffle import ReduceInOrder
from monoidal.values.column_uses import UNKNOWN_USES, ColumnUses, Use
from monoidal.values.columns.conversion import to_rows
from monoidal.values.columns.sorting.row_order import RowOrder


class Sort(BatchTransform):
    """Sort the rows. A `Write` directly after it keeps the order, in one file or across shards.

    >>> import pathlib, tempfile
    >>> from monoidal.pipelines import Write
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     with beam.Pipeline(runner="FnApiRunner") as p:
    ...         rows = p | beam.Create([{"n": 2}, {"n": 10}, {"n": 1}])
    ...         _ = rows | Sort("n:desc") | Write(f"{directory}/out.csv")
    ...     pathlib.Path(directory, "out.csv").read_text().split()
    ['n', '10', '2', '1']

    A PCollection has no order of its own, so each output batch carries its order in `position`.

    Args:
        by: Column names, each with an optional suffix `:desc`. Nulls are last in both directions,
            and the other columns break ties.
        partitions: The number of ranges into which the rows are partitioned. By default it
            follows the size of the table, up to 64.
        max_bytes: The approximate size that a reducer sorts in memory before it spills to disk.

    Raises:
        MonoidalError: If an argument is invalid, or the input is unbounded or has merging windows.
            The job fails if a column does not exist.
    """

    def __init__(
        self,
        by: str | Iterable[str],
        *,
        partitions: int | None = None,
        max_bytes: int | None = None,
    ) -> None:
        super().__init__()
        self._order = RowOrder.parse(by)
        self._partitions = validate_partition_count(partitions)
        self._requested_partitions = partitions
        self._max_bytes = max_bytes

    def expand(self, table: beam.PCollection) -> beam.PCollection:
        validate_declared_fields(table, dict(self._order.columns))
        return super().expand(table)

    def derive_schema(self, table: TableSchema) -> TableSchema:
        return table

    def derive_outline(self, table: TableOutline) -> TableOutline:
        return replace(table, read=None, is_sparse=False)

    def get_input_uses(self, downstream: ColumnUses, table: beam.PCollection) -> list[ColumnUses]:
        return [downstream | ColumnUses.from_names(dict(self._order.columns), Use.ORDERED)]

    def expand_batches(self, batches: beam.PCollection) -> beam.PCollection:
        ranges = batches | RangePartition(self._order, self._requested_partitions)
        result = ranges | ReduceInOrder(self._order, max_bytes=self._max_bytes)
        get_table_metadata(result).sorted_batches = result
        return result


class SecondarySort(Sort):
    """Call `reducer(key, rows)` with the sorted rows of each group, which need not fit in memory.

    >>> def compute_rise(sensor, readings):
    ...     first, *_, last = (row["level"] for row in readings)
    ...     yield sensor, last - first
    >>> readings = [{"sensor": "a", "t": 2, "level": 9}, {"sensor": "a", "t": 1, "level": 4}]
    >>> with beam.Pipeline(runner="FnApiRunner") as p:
    ...     rises = p | beam.Create(readings) | SecondarySort("sensor", "t", compute_rise)
    ...     _ = rises | beam.Map(print)
    ('a', 5)

    Args:
        group_by: One column, whose value is the key, or a list of columns for a tuple key.
        by: The order within a group, as for `Sort`.
        reducer: Takes a key and an iterator of dicts, and yields the output elements. Without it,
            the output is the rows, sorted by group and then by `by`.
        partitions: The number of shuffle partitions.
        max_bytes: As for `Sort`.

    Raises:
        MonoidalError: If an argument is invalid, or the input has merging windows. The job fails
            if a column does not exist.
    """

    def __init__(
        self,
        group_by: str | Iterable[str],
        by: str | Iterable[str],
        reducer: Reducer | None = None,
        *,
        partitions: int | None = None,
        max_bytes: int | None = None,
    ) -> None:
        super().__init__((), partitions=partitions, max_bytes=max_bytes)
        validate_callables(reducer=reducer, optional=True)
        self._group_by = group_by if isinstance(group_by, str) else to_name_list(group_by)
        self._order = RowOrder.parse(by, within=self._group_by)
        self._reducer = reducer

    def derive_schema(self, table: TableSchema) -> TableSchema:
        return table if self._reducer is None else TableSchema()

    def derive_outline(self, table: TableOutline) -> TableOutline:
        return super().derive_outline(table) if self._reducer is None else TableOutline()

    def get_input_uses(self, downstream: ColumnUses, table: beam.PCollection) -> list[ColumnUses]:
        keys = to_name_list(self._group_by)
        sort_columns = dict(self._order.columns).keys() - keys
        uses = ColumnUses.from_names(keys, Use.KEY)
        uses |= ColumnUses.from_names(sort_columns, Use.ORDERED)
        return [uses | (downstream if self._reducer is None else UNKNOWN_USES)]

    def expand_batches(self, batches: beam.PCollection) -> beam.PCollection:
        if self._reducer is None:
            return super().expand_batches(batches)
        # Partition by the group key alone, but sort by the group key and `by`.
        partition = HashPartition(
            to_name_list(self._group_by), self._partitions, is_only_input=True
        )
        reduce_partition = partial(reduce_groups, self._group_by, to_rows, self._reducer)
        reduce = ReduceInOrder(self._order, reduce_partition, self._max_bytes, runs_user_code=True)
        return batches | count_rows("rows_in") | partition | reduce
