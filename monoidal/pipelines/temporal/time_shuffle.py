"""A shuffle of one or more tables into common ranges of (key, time).

The first pass parses and samples the times. The second sends each row to its range. Where a key
spans several ranges, each also receives the earlier rows that it needs, or a summary of them. The
number of ranges grows with the tables, so a reducer holds one range and never a key's history.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import apache_beam as beam
import polars as pl

from monoidal._internal.object_size import estimate_frame_size
from monoidal.beam_compat.embedded_runner import runs_in_this_process
from monoidal.pipelines.batch import Batch, make_batch
from monoidal.pipelines.job_context import get_table_metadata
from monoidal.pipelines.key_types import validate_comparable
from monoidal.pipelines.relational.operands import (
    Operand,
    emit_results,
    get_schema_side_inputs,
    has_batches,
    read_schema_side_inputs,
)
from monoidal.pipelines.schema_observation import should_output_rows
from monoidal.pipelines.shuffle.exchange import DEFAULT_PARTITIONS, Shuffle, make_shuffle_input
from monoidal.pipelines.stages.frame_transforms import (
    SLICE_BYTES,
    FrameMapper,
    FramesByTag,
    PartitionReducer,
)
from monoidal.pipelines.stages.materialization import Materialize
from monoidal.pipelines.temporal.time_columns import (
    MICROSECONDS,
    NANOSECONDS,
    TimeParser,
    TimeType,
    validate_time_types,
)
from monoidal.pipelines.temporal.time_ranges import Summarizer, TimeRanges, select_keyed_times
from monoidal.values.columns.conversion import concat_frames
from monoidal.values.columns.frame_ipc import deserialize_frame
from monoidal.values.columns.observed_schema import ObservedSchema
from monoidal.values.columns.sorting.range_sort import RowSample

MIN_RANGE_BYTES = 8 << 20
MAX_RANGE_BYTES = 32 << 20
_EMBEDDED_SAMPLE_SIZE = 1 << 13
_CLUSTER_SAMPLE_SIZE = 1 << 16
#: The ranges that a frequent key may have despite a long lookback, if the cores are unknown.
_CLUSTER_PARALLELISM = 16
_MIN_PARALLELISM = 4
#: A shuffle input's tag is the index of its table, times the number of roles, plus its role.
_OWN_ROWS, _COPIED_ROWS, _SUMMARIES = _ROLES = range(3)


@dataclass(frozen=True)
class TimedTable:
    """How one table is shuffled."""

    #: For error messages.
    name: str
    keys: Sequence[str]
    time: TimeParser
    #: The columns that the table must have, besides those of the keys and the time.
    required_columns: frozenset[str] = frozenset()
    #: A range receives the rows of its first key from this many microseconds before its start.
    lookback: int = 0
    #: If set, a range also receives summaries of the rows of that key that are earlier still.
    summarize: Summarizer | None = None
    #: Whether `summarize` calls a user's function.
    runs_user_code: bool = False

    @property
    def columns(self) -> frozenset[str]:
        """All columns that the table must have."""
        return self.required_columns.union(self.keys, self.time.selector.columns or ())


@dataclass(frozen=True)
class TableInRange:
    """What a range receives of one table. Rows have all of its columns, and the time columns."""

    schema: ObservedSchema
    #: The types of the times in the entire table.
    time_types: frozenset[TimeType]
    #: The copied rows, which precede all others in time order, and the range's own rows. Unsorted.
    rows: pl.DataFrame
    copied_row_count: int
    #: Each covers other rows of the range's first key.
    summaries: list[pl.DataFrame]
    #: Whether a time of any table has digits below a microsecond.
    has_nanoseconds: bool


#: Returns the output of a range. It is called if the first table has rows there, or none at all.
type RangeReducer = Callable[[Sequence[TableInRange]], Iterable[pl.DataFrame]]


def reduce_time_ranges(
    operands: Sequence[Operand],
    tables: Sequence[TimedTable],
    reducer: RangeReducer,
    partitions: int | None,
    *,
    runs_user_code: bool = False,
) -> beam.PCollection:
    """Apply `reducer` to each range of `operands`, and return its outputs as batches or rows.

    A `Write` keeps the order of the outputs, which must not depend on the bounds of the ranges.
    """
    results = apply_range_reducer(
        operands, tables, reducer, partitions, runs_user_code=runs_user_code
    )
    output = emit_results(results, operands)
    if results.windowing.is_default():
        get_table_metadata(output).sorted_batches = output if has_batches(operands) else results
    return output


def apply_range_reducer(
    operands: Sequence[Operand],
    tables: Sequence[TimedTable],
    reducer: RangeReducer,
    partitions: int | None,
    *,
    runs_user_code: bool = False,
) -> beam.PCollection:
    """Return the outputs of `reducer` as batches, whose positions are (range, output index).

    For `partitions=None`, the number of ranges follows the size of the tables.
    """
    is_embedded = runs_in_this_process(operands[0].table.pipeline)
    sample_size = _EMBEDDED_SAMPLE_SIZE if is_embedded else _CLUSTER_SAMPLE_SIZE
    parallelism = pl.thread_pool_size() if is_embedded else _CLUSTER_PARALLELISM
    parsed_tables = []
    samples = []
    for index, (operand, table) in enumerate(zip(operands, tables, strict=True)):
        label = operand.make_label
        parsed = operand.batches | label("Parse times") >> beam.ParDo(_ParseTimes(table.time))
        sample = beam.Map(_sample_batch, index, list(table.keys), sample_size)
        samples.append(parsed | label("Sample") >> sample)
        parsed_tables.append(parsed | label("Materialize") >> Materialize())
    all_samples = samples[0] if len(samples) == 1 else samples | beam.Flatten()
    if not all_samples.windowing.is_default():
        all_samples |= "Global window" >> beam.WindowInto(beam.window.GlobalWindows())
    lookback = max(table.lookback for table in tables)
    planner = _PlanRanges(partitions, lookback, max(parallelism, _MIN_PARALLELISM), sample_size)
    plans = all_samples | "Plan ranges" >> beam.CombineGlobally(planner).without_defaults()
    side_inputs = {"plans": beam.pvalue.AsList(plans), **get_schema_side_inputs(operands)}
    shuffle_inputs = []
    for index, (operand, parsed) in enumerate(zip(operands, parsed_tables, strict=True)):
        partition = beam.ParDo(_PartitionByTime(tables, index), **side_inputs)
        shuffle_inputs.append(parsed | operand.make_label("Partition") >> partition)
    ranges = tuple(shuffle_inputs) | Shuffle(ends_stage=True)
    reduce_fn = _ReduceRange(reducer, runs_user_code)
    return ranges | "Reduce" >> beam.ParDo(reduce_fn, **side_inputs)


class _ParseTimes(FrameMapper):
    """Outputs batches with time columns, whose tag is their `TimeType`."""

    def __init__(self, parser: TimeParser) -> None:
        super().__init__()
        self._parser = parser
        self.max_bytes = SLICE_BYTES
        self.runs_user_code = parser.selector.runs_user_code

    def map_frame(self, frame: pl.DataFrame) -> Iterator[Batch]:
        timed_frame, time_type = self._parser.add_time_columns(frame.rechunk())
        yield make_batch(timed_frame, tag=time_type.value)


@dataclass(frozen=True)
class _TableSample:
    rows: RowSample
    #: The bytes of the rows that it was drawn from.
    size: int = 0
    #: Pairs of a table's index and a type of its times.
    time_types: frozenset[tuple[int, int]] = field(default_factory=frozenset)
    has_nanoseconds: bool = False

    def merge(self, other: _TableSample) -> _TableSample:
        rows = self.rows.merge(other.rows)
        time_types = self.time_types | other.time_types
        has_nanoseconds = self.has_nanoseconds or other.has_nanoseconds
        return _TableSample(rows, self.size + other.size, time_types, has_nanoseconds)


def _sample_batch(batch: Batch, table_index: int, keys: list[str], sample_size: int) -> Any:
    rows = RowSample(sample_size).add(select_keyed_times(batch.frame, keys))
    time_types = frozenset([(table_index, batch.tag)])
    has_nanoseconds = NANOSECONDS in batch.frame.columns
    return _TableSample(rows, estimate_frame_size(batch.frame), time_types, has_nanoseconds)


@dataclass(frozen=True)
class _ShufflePlan:
    ranges: TimeRanges
    time_types: frozenset[tuple[int, int]]
    has_nanoseconds: bool

    def get_time_types(self, table_index: int) -> frozenset[TimeType]:
        codes = (code for index, code in self.time_types if index == table_index)
        return frozenset(map(TimeType, codes)) - {TimeType.NULL}


@dataclass(eq=False)
class _PlanRanges(beam.CombineFn):
    partitions: int | None
    lookback: int
    parallelism: int
    sample_size: int

    def create_accumulator(self) -> Any:
        return _TableSample(RowSample(self.sample_size))

    def add_input(self, accumulator: Any, sample: Any) -> Any:
        return accumulator.merge(sample)

    def merge_accumulators(self, accumulators: Iterable[Any]) -> Any:
        return reduce(_TableSample.merge, accumulators)

    def extract_output(self, accumulator: Any) -> Any:
        size = accumulator.size
        small_range_count = min(size // MIN_RANGE_BYTES + 1, DEFAULT_PARTITIONS)
        range_count = self.partitions or max(small_range_count, size // MAX_RANGE_BYTES)
        sample = deserialize_frame(accumulator.rows.rows)
        range_count = max(min(range_count, sample.height), 1)
        ranges = TimeRanges.from_sample(sample, range_count, self.lookback, self.parallelism)
        return _ShufflePlan(ranges, accumulator.time_types, accumulator.has_nanoseconds)


def _read_side_inputs(side_inputs: dict[str, Any]) -> tuple[_ShufflePlan, list[ObservedSchema]]:
    (plan,) = side_inputs.pop("plans")
    return plan, read_schema_side_inputs(side_inputs)


def _align_rows(frame: pl.DataFrame, schema: ObservedSchema) -> pl.DataFrame:
    """Return `frame` with every column of its table, followed by its time columns."""
    if not frame.width:
        frame = pl.DataFrame(schema={MICROSECONDS: pl.Int64})
    time_columns = [name for name in (MICROSECONDS, NANOSECONDS) if name in frame.columns]
    return schema.align_frame(frame, schema.names + time_columns)


class _PartitionByTime(FrameMapper):
    def __init__(self, tables: Sequence[TimedTable], table_index: int) -> None:
        super().__init__()
        self._tables = tables
        self._table_index = table_index
        self.min_bytes = SLICE_BYTES
        self.runs_user_code = tables[table_index].runs_user_code

    def prepare(self, **side_inputs: Any) -> None:
        self._plan, schemas = _read_side_inputs(side_inputs)
        self._schema = schemas[self._table_index]
        first_table = self._tables[0]
        for table, schema in zip(self._tables, schemas, strict=True):
            schema.validate_columns(sorted(table.columns), table.name)
            if table is not first_table:
                for first_key, key in zip(first_table.keys, table.keys, strict=True):
                    validate_comparable(schemas[0], first_key, schema, key)
        time_types = list(map(self._plan.get_time_types, range(len(schemas))))
        validate_time_types(time_types, first_table.time.zone)

    def map_frame(self, frame: pl.DataFrame) -> Iterator[Batch]:
        table = self._tables[self._table_index]
        base_tag = self._table_index * len(_ROLES)
        if not frame.height:  # So that the result of an empty table has columns.
            yield make_shuffle_input(0, frame, base_tag + _OWN_ROWS)
            return
        rows = self._plan.ranges.locate(_align_rows(frame, self._schema), table.keys)
        parts_by_role: dict[int, Iterable[tuple[int, pl.DataFrame]]] = {_OWN_ROWS: rows.partition()}
        if table.lookback:
            parts_by_role[_COPIED_ROWS] = rows.copy_forward(table.lookback)
        if table.summarize is not None:
            parts_by_role[_SUMMARIES] = rows.summarize_forward(table.lookback, table.summarize)
        # A list, so that all work is done on the thread pool and not as the outputs are consumed.
        yield from [
            make_shuffle_input(range_id, part, base_tag + role)
            for role, parts in parts_by_role.items()
            for range_id, part in parts
        ]


class _ReduceRange(PartitionReducer):
    def __init__(self, reducer: RangeReducer, runs_user_code: bool) -> None:
        self._reducer = reducer
        self.runs_user_code = runs_user_code

    def prepare(self, **side_inputs: Any) -> None:
        self._plan, self._schemas = _read_side_inputs(side_inputs)

    def reduce_partition(self, partition: int, frames_by_tag: FramesByTag) -> Iterator[Batch]:
        first_schema = self._schemas[0]
        has_rows = any(has_rows for has_rows, _ in first_schema.headers)
        emits_schema = partition == 0 and first_schema.is_known and not has_rows
        if _OWN_ROWS not in frames_by_tag and not emits_schema:
            return
        tables = [self._collect_table(index, frames_by_tag) for index in range(len(self._schemas))]
        from_rows = should_output_rows(self._schemas)
        for index, frame in enumerate(self._reducer(tables)):
            yield make_batch(frame, (partition, index), from_rows=from_rows)

    def _collect_table(self, table_index: int, frames_by_tag: FramesByTag) -> TableInRange:
        base_tag = table_index * len(_ROLES)
        own, copied, summaries = (frames_by_tag.get(base_tag + role, []) for role in _ROLES)
        schema = self._schemas[table_index]
        rows = _align_rows(concat_frames(copied + own), schema)
        time_types = self._plan.get_time_types(table_index)
        copied_row_count = sum(map(len, copied))
        has_nanoseconds = self._plan.has_nanoseconds
        return TableInRange(schema, time_types, rows, copied_row_count, summaries, has_nanoseconds)
