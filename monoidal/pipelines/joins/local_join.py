"""The adaptive join of a pipeline that has one worker in the driver's process.

One input is stored, and the other streams through an index of it. If the stored input turns out to
be the larger, the roles are swapped. If neither fits in memory, both are partitioned. All of this
is decided within one bundle, so the join has two steps and does not interrupt the stream.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import apache_beam as beam
import polars as pl
from apache_beam.pvalue import AsList
from apache_beam.transforms.window import GlobalWindow
from apache_beam.utils.windowed_value import WindowedValue

from monoidal._internal.object_size import estimate_frame_size
from monoidal._internal.threads import parallel_map
from monoidal.beam_compat.embedded_runner import has_one_bundle
from monoidal.beam_compat.serialization_hook import LateBindingParDo
from monoidal.pipelines.batch import Batch
from monoidal.pipelines.joins.hash_join import BuildTable
from monoidal.pipelines.joins.join_inputs import JoinInputs
from monoidal.pipelines.joins.join_plan import (
    LEFT,
    RIGHT,
    SIDES,
    JoinPlan,
    JoinSpec,
    get_other_side,
    select_columns,
)
from monoidal.pipelines.joins.shuffle_join import PartitionByKey
from monoidal.pipelines.metrics import increment_counters
from monoidal.pipelines.pushdown.projection import RequiredColumns
from monoidal.pipelines.relational.operands import emit_batch, has_batches
from monoidal.pipelines.rows import emit_at_window_end
from monoidal.pipelines.shuffle.block_store import (
    create_block_store,
    get_block_store,
    get_memory_budget,
)
from monoidal.pipelines.stages.frame_transforms import FrameMapper
from monoidal.pipelines.stages.materialization import try_defer_read
from monoidal.values.columns.conversion import concat_frames
from monoidal.values.columns.observed_schema import ObservedSchema
from monoidal.values.columns.sorting.range_sort import coalesce_frames

#: The part of the memory budget that the rows of one index may take.
BUILD_FRACTION = 1 / 4
#: Up to this much of the streamed input is stored, in case it ends and is the smaller one.
MAX_LOOKAHEAD_BYTES = 32 << 20
_MIN_BYTES_PER_PROBE = 1 << 20
_UNPARTITIONED = -1
_TEMPLATE = emit_at_window_end(GlobalWindow())


class JoinColumns(NamedTuple):
    """The columns that the steps after a join require."""

    inputs: Sequence[RequiredColumns]
    output: RequiredColumns


class _Block(NamedTuple):
    block_id: int
    row_count: int
    size: int


@dataclass
class _StoredTable:
    """The index of the blocks that one input has in the `BlockStore`."""

    side: int
    schemas: set[ObservedSchema] = field(default_factory=set)
    blocks: defaultdict[int, list[_Block]] = field(default_factory=lambda: defaultdict(list))
    row_count: int = 0
    size: int = 0

    def add_block(self, partition: int, block: _Block) -> None:
        self.blocks[partition].append(block)
        self.row_count += block.row_count
        self.size += block.size

    def merge(self, other: _StoredTable) -> None:
        self.schemas |= other.schemas
        for partition, blocks in other.blocks.items():
            for block in blocks:
                self.add_block(partition, block)

    def pop_blocks(self, partitions: Iterable[int]) -> list[_Block]:
        blocks = [block for partition in partitions for block in self.blocks.pop(partition, ())]
        self.row_count -= sum(block.row_count for block in blocks)
        self.size -= sum(block.size for block in blocks)
        return blocks


def apply_local_join(
    inputs: JoinInputs,
    stored_side: int,
    get_columns: Callable[[], JoinColumns],
    *,
    can_partition: bool,
) -> beam.PCollection:
    """Return the final output: counted, and converted to rows if both inputs are rows."""
    stored = inputs.operands[stored_side]
    streamed_side = get_other_side(stored_side)
    streamed = inputs.operands[streamed_side]
    pipeline = stored.table.pipeline
    max_bytes = BUILD_FRACTION * get_memory_budget() if can_partition else float("inf")
    arguments = inputs.spec, inputs.partitions, create_block_store(pipeline), max_bytes

    def store_side(side: int) -> AsList:
        operand = inputs.operands[side]
        store = LateBindingParDo(_StoreSide(side, *arguments), get_columns).with_output_types(Any)
        return AsList(operand.uncounted_batches | operand.make_label("Store") >> store)

    side_inputs = [store_side(stored_side)]
    can_stream = streamed.outline.columns is not None and inputs.spec.keys is not None
    if (
        can_stream
        and has_one_bundle(streamed.table)
        and try_defer_read(streamed.table, stored.table)
    ):
        main_input = streamed.uncounted_batches
    else:
        side_inputs.append(store_side(streamed_side))
        main_input = pipeline | beam.Impulse()
    as_batches = has_batches(inputs.operands)
    probe_fn = _ProbeStoredSide(streamed_side, *arguments, as_batches=as_batches)
    probe = LateBindingParDo(probe_fn, get_columns, *side_inputs)
    return main_input | "Probe" >> probe.with_output_types(Batch if as_batches else Any)


class _StoreSide(FrameMapper):
    """Stores the frames of one input: by partition, once they exceed `max_build_bytes`."""

    def __init__(
        self, side: int, spec: JoinSpec, partitions: int, store_key: str, max_build_bytes: float
    ) -> None:
        super().__init__(partitions)
        self._side = side
        self._spec = spec
        self._store_key = store_key
        self._max_build_bytes = max_build_bytes
        self._bytes_per_partitioning = self.min_bytes

    def bind(self, columns: JoinColumns) -> None:
        self._columns = columns

    def start_bundle(self) -> None:
        super().start_bundle()
        self.min_bytes = _MIN_BYTES_PER_PROBE
        self.min_rows = 0
        self._store = get_block_store(self._store_key)
        self._lock = threading.Lock()
        self._tables = list(map(_StoredTable, SIDES))
        self._partitioners: list[PartitionByKey] = []
        if self._spec.keys is not None:
            self._create_partitioners()

    def process(self, batch: Batch) -> Iterator[WindowedValue]:  # type: ignore[override]
        yield from self._add_batch(batch)

    def finish_bundle(self) -> Iterator[WindowedValue]:
        yield from super().finish_bundle()
        yield _TEMPLATE.with_value(self._tables[self._side])

    def map_frame(self, frame: pl.DataFrame) -> Iterator[Batch]:
        table = self._tables[self._side]
        if not self._partitioners:
            self._store_frame(table, _UNPARTITIONED, frame)
        elif table.size > self._max_build_bytes:
            self._partition_frame(table, frame)
        else:
            trimmed = self._partitioners[self._side].trim_frame(frame)
            self._store_frame(table, _UNPARTITIONED, trimmed)
        return iter(())

    def _add_batch(self, batch: Batch) -> Iterator[WindowedValue]:
        increment_counters(rows_in=len(batch))
        frame = select_columns(batch.frame, self._columns.inputs[self._side])
        table = self._tables[self._side]
        table.schemas.add(ObservedSchema.from_frame(frame, batch.from_rows))
        if table.size > self._max_build_bytes:
            self.min_bytes = self._bytes_per_partitioning
        if frame.height:
            yield from FrameMapper.process(self, Batch(frame), GlobalWindow())

    def _create_partitioners(self, **schemas: set[ObservedSchema]) -> None:
        self._partitioners = [PartitionByKey(self._spec, side, self.partitions) for side in SIDES]
        for partitioner in self._partitioners:
            partitioner.prepare(**schemas)

    def _partition_frame(self, table: _StoredTable, frame: pl.DataFrame) -> None:
        for batch in self._partitioners[table.side].map_frame(frame):
            self._store_frame(table, batch.partition, batch.frame)

    def _store_frame(self, table: _StoredTable, partition: int, frame: pl.DataFrame) -> None:
        if frame.height:
            size = estimate_frame_size(frame)
            block = _Block(self._store.put(frame, size), frame.height, size)
            with self._lock:
                table.add_block(partition, block)


class _ProbeStoredSide(_StoreSide):
    """Joins its input with the side inputs. If they have both tables, its input is an impulse."""

    def __init__(self, *arguments: Any, as_batches: bool) -> None:
        super().__init__(*arguments)
        self._as_batches = as_batches

    def start_bundle(self) -> None:
        super().start_bundle()
        self._has_input = False
        self._build_table: BuildTable | None = None

    def process(  # type: ignore[override]
        self, element: Any, *side_inputs: list[_StoredTable]
    ) -> Iterator[WindowedValue]:
        if not self._has_input:
            self._has_input = True
            for tables in side_inputs:
                for table in tables:
                    self._tables[table.side].merge(table)
        if type(element) is Batch:
            yield from self._emit_batches(self._stream_batch(element))

    def finish_bundle(self) -> Iterator[WindowedValue]:
        if self._has_input:
            yield from self._emit_batches(self._finish_join())
        self._build_table = None

    def map_frame(self, frame: pl.DataFrame) -> Iterator[Batch]:
        if self._build_table is None:
            return super().map_frame(frame)
        # The batches of a streamed table are uniform, so any of them supplies its schema.
        schemas = {self._side: ObservedSchema.from_frame(frame)}
        schemas[self._build_table.side] = self._build_schema
        plan = JoinPlan(
            self._spec, schemas[LEFT], schemas[RIGHT], output_columns=self._columns.output
        )
        return self._build_table.probe_frame(plan, frame)

    def _stream_batch(self, batch: Batch) -> Iterator[WindowedValue]:
        streamed = self._tables[self._side]
        stored = self._tables[get_other_side(self._side)]
        if self._build_table is None and stored.size <= self._max_build_bytes:
            is_larger = streamed.row_count + len(batch) >= stored.row_count
            if is_larger or streamed.size >= MAX_LOOKAHEAD_BYTES:
                yield from self.drain_tasks()
                self._build_schema = ObservedSchema.merge(stored.schemas)
                self._build_table = self._index_table(stored)
                self.min_rows = self._build_table.index.min_probe_rows
                for frame in self._load_frames(streamed.pop_blocks(list(streamed.blocks))):
                    yield from FrameMapper.process(self, Batch(frame), GlobalWindow())
        yield from self._add_batch(batch)

    def _finish_join(self) -> Iterator[WindowedValue]:
        yield from FrameMapper.finish_bundle(self)
        left, right = self._tables
        left_schema = ObservedSchema.merge(left.schemas)
        right_schema = ObservedSchema.merge(right.schemas)
        plan = JoinPlan(self._spec, left_schema, right_schema, output_columns=self._columns.output)
        if not self._partitioners:
            self._create_partitioners(left=left.schemas, right=right.schemas)
        small_tables = [table for table in (right, left) if table.size <= self._max_build_bytes]
        if self._build_table is not None:
            remaining = self._build_table.emit_remaining(plan)
        elif small_tables:
            smallest = min(small_tables, key=lambda table: table.row_count)
            build_table = self._index_table(smallest)
            other = self._tables[get_other_side(smallest.side)]
            frames = self._load_frames(other.pop_blocks(list(other.blocks)))
            for frame in build_table.coalesce_probe_frames(frames):
                yield from self.submit(_TEMPLATE, build_table.probe_frame(plan, frame))
            remaining = build_table.emit_remaining(plan)
        else:
            yield from self._join_partitions(plan)
            remaining = iter(())
        yield from self.drain_tasks()
        yield from map(_TEMPLATE.with_value, remaining)
        yield _TEMPLATE.with_value(plan.make_empty_batch())

    def _join_partitions(self, plan: JoinPlan) -> Iterator[WindowedValue]:
        for table in self._tables:
            frames = self._load_frames(table.pop_blocks([_UNPARTITIONED]))
            chunks = (frame for frame, _ in coalesce_frames(frames, self._bytes_per_partitioning))
            for _ in parallel_map(partial(self._partition_frame, table), chunks):
                pass
            increment_counters(rows_shuffled=table.row_count, bytes_shuffled=table.size)
        for partition in sorted({*self._tables[LEFT].blocks, *self._tables[RIGHT].blocks}):
            blocks = [table.pop_blocks([partition]) for table in self._tables]
            yield from self.submit(_TEMPLATE, self._join_blocks(plan, blocks))

    def _join_blocks(self, plan: JoinPlan, blocks: list[list[_Block]]) -> Iterator[Batch]:
        """Load only the smaller side at once, so that a hot key need not fit in memory."""
        side = min(RIGHT, LEFT, key=lambda side: sum(block.size for block in blocks[side]))
        build_table = self._index_blocks(side, blocks[side])
        yield from build_table.probe_frames(plan, self._load_frames(blocks[get_other_side(side)]))
        yield from build_table.emit_remaining(plan)

    def _index_table(self, table: _StoredTable) -> BuildTable:
        increment_counters(rows_broadcast=table.row_count, bytes_broadcast=table.size)
        return self._index_blocks(table.side, table.pop_blocks(list(table.blocks)))

    def _index_blocks(self, side: int, blocks: list[_Block]) -> BuildTable:
        self._store.validate_blocks_fit(block.block_id for block in blocks)
        rows = concat_frames(self._load_frames(blocks))
        return BuildTable(side, rows, self._partitioners[side].keys[side])

    def _load_frames(self, blocks: list[_Block]) -> Iterator[pl.DataFrame]:
        return (self._store.pop(block.block_id) for block in blocks)

    def _emit_batches(self, outputs: Iterable[WindowedValue]) -> Iterator[WindowedValue]:
        for output in outputs:
            yield from map(output.with_value, emit_batch(output.value, self._as_batches))
