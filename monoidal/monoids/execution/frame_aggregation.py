"""`aggregate_frame`: an aggregation by key of a data frame, in this process and without Beam."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, overload

import polars as pl

from monoidal._internal.threads import parallel_map
from monoidal.monoids.aggregator import Aggregator, get_plan, runs_user_code
from monoidal.monoids.execution.distinct_counts import DistinctCountCombiner, DistinctCountPlan
from monoidal.monoids.execution.frame_results import convert_results
from monoidal.monoids.execution.frame_source import FrameSource
from monoidal.monoids.execution.pandas_keys import PandasKeyCodes
from monoidal.monoids.execution.regrouping import Regrouping
from monoidal.monoids.execution.state_table import StateTable
from monoidal.monoids.execution.table_combiner import TableCombiner
from monoidal.monoids.execution.table_merger import TableMerger
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.inputs.key_text import Keys, create_key_selectors
from monoidal.monoids.inputs.selectors import FieldSelector, Selector
from monoidal.monoids.inputs.tables import is_pandas_frame
from monoidal.values.columns.conversion import concat_frames
from monoidal.values.columns.sorting.frame_sort import sort_frame

type _Combiner = TableCombiner | DistinctCountCombiner
type _Partitions = dict[int, list[pl.DataFrame]]

_PARTITION_COUNT = 64


@overload
def aggregate_frame[F: (pl.DataFrame, pl.LazyFrame)](
    frame: F, aggregator: Aggregator, by: Keys = ()
) -> F: ...
@overload
def aggregate_frame(frame: Any, aggregator: Aggregator, by: Keys = ()) -> Any: ...
def aggregate_frame(frame: Any, aggregator: Aggregator, by: Keys = ()) -> Any:
    """Group a data frame by key, and return one row per key: the keys, followed by the results.

    The values are those of the `Aggregate` transform. A stream or a lazy frame is read in batches,
    so that memory grows with the states and not with the rows.

    >>> from monoidal import Count, Max, Record
    >>> flights = pl.DataFrame({"carrier": ["UA", "AA", "AA"], "delay": [1, 4, 9]})
    >>> aggregate_frame(flights, Record(n=Count(), worst=Max("delay")), by="carrier").rows()
    [('AA', 2, 9), ('UA', 1, 1)]

    Args:
        frame: A Polars, pandas or Arrow table, an Arrow stream such as a DuckDB relation, or an
            iterable of such tables.
        aggregator: A `Record` gives one column per name; any other, one column named `value`.
        by: The key columns, or a mapping from key names to fields, SQL, expressions or functions.

    Returns:
        A table of the kind of `frame`, or of its first table, sorted by the keys. For an Arrow
        stream it is a `pyarrow.Table`.

    Raises:
        MonoidalError: If `aggregator` is not commutative, two output columns have the same name, a
            column does not exist, or a value has an unsupported type.
    """
    plan = get_plan(aggregator)
    aggregator.validate_commutative()
    source = FrameSource(frame)
    column_names = source.column_names
    keys = create_key_selectors(by, column_names.__contains__)
    Regrouping(tuple(keys)).validate_names(aggregator)
    key_fields = {
        name: key.name
        for name, key in keys.items()
        if isinstance(key, FieldSelector) and key.name in column_names
    }
    computed_keys = (key for name, key in keys.items() if name not in key_fields)
    column_sets = [plan.columns, *(key.columns for key in computed_keys)]
    columns = key_codes = None
    if None not in column_sets:
        value_columns = frozenset().union(*filter(None, column_sets))
        columns = value_columns.union(key_fields.values())
        if is_pandas_frame(frame):
            key_codes = PandasKeyCodes(frame, columns - value_columns)
            source = FrameSource(key_codes.encoded_frame)
    results = _aggregate_batches(source.iter_frames(columns), aggregator, keys)
    table = convert_results(sort_frame(results, list(keys)), source.template, key_fields)
    if key_codes is not None:
        for name, field in key_fields.items():
            table[name] = key_codes.decode_column(field, table[name])
    return table


def _aggregate_batches(
    frames: Iterable[pl.DataFrame], aggregator: Aggregator, keys: Mapping[str, Selector]
) -> pl.DataFrame:
    table = StateTable(aggregator.plan, len(keys))
    map_tasks = map if runs_user_code(aggregator) else parallel_map
    if distinct_plan := DistinctCountPlan.create(aggregator, table):
        create_combiner = partial(DistinctCountCombiner, distinct_plan, _PARTITION_COUNT)
        pairs = _combine_rows(frames, keys, create_combiner)
        table = distinct_plan.table
        combiner = TableCombiner(table, _PARTITION_COUNT)
        for states in map_tasks(partial(_count_values, distinct_plan), _drain_partitions(pairs)):
            combiner.add_states(states)
        partitions = _flush_combiners([combiner])
    else:
        partitions = _combine_rows(frames, keys, partial(TableCombiner, table, _PARTITION_COUNT))

    def compute_results(merger: TableMerger) -> pl.DataFrame:
        states = merger.merge_frames()
        columns = dict(zip(keys, table.get_keys(states), strict=True))
        for column in aggregator.compute_result_columns(table.get_states(states)):
            columns[column.name] = column
        return pl.DataFrame(columns)

    return concat_frames(map_tasks(compute_results, _iter_mergers(table, partitions)))


def _combine_rows(
    frames: Iterable[pl.DataFrame],
    keys: Mapping[str, Selector],
    create_combiner: Callable[[], _Combiner],
) -> _Partitions:
    # Frames of different dtypes stay apart, since merging them may need the scalar path.
    combiners: dict[tuple[pl.DataType, ...], _Combiner] = defaultdict(create_combiner)
    for frame in frames:
        items = Items(frame)
        key_columns = [items.select(key).column for key in keys.values()]
        combiners[tuple(frame.dtypes)].add(key_columns, items)
    return _flush_combiners(list(combiners.values()))


def _flush_combiners(combiners: Sequence[_Combiner]) -> _Partitions:
    if all(combiner.fits_one_partition() for combiner in combiners):
        for combiner in combiners:
            combiner.use_one_partition()
    partitions = defaultdict(list)
    outputs = (combiner.flush(compacts=False) for combiner in combiners)
    for partition_id, frame in chain.from_iterable(outputs):
        partitions[partition_id].append(frame)
    return partitions


def _drain_partitions(partitions: _Partitions) -> Iterator[tuple[int, list[pl.DataFrame]]]:
    """Remove each partition as it is yielded, so that its memory is freed after its merge."""
    while partitions:
        yield partitions.popitem()


def _count_values(
    plan: DistinctCountPlan, partition: tuple[int, list[pl.DataFrame]]
) -> pl.DataFrame:
    partition_id, frames = partition
    table_index = partition_id // _PARTITION_COUNT
    return plan.to_states(table_index, plan.first_tables[table_index].combine(frames))


def _iter_mergers(table: StateTable, partitions: _Partitions) -> Iterator[TableMerger]:
    """Yield one merger for each large partition, or for several small ones."""
    merger = TableMerger(table)
    for _, frames in _drain_partitions(partitions):
        for frame in frames:
            merger.add(frame)
        if merger.is_full:
            yield merger
            merger = TableMerger(table)
    if merger.frames:
        yield merger
