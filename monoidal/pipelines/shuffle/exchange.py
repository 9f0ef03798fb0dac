"""The shuffle: frames are sent as blocks of a few megabytes, and grouped by partition id."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
import polars as pl
from apache_beam.transforms.window import GlobalWindow
from apache_beam.utils.windowed_value import WindowedValue

from monoidal._internal.errors import MonoidalError
from monoidal._internal.object_size import estimate_frame_size
from monoidal._internal.validation import validate_integer
from monoidal.beam_compat.embedded_runner import has_one_bundle, runs_in_this_process
from monoidal.pipelines.batch import Batch, make_batch
from monoidal.pipelines.metrics import increment_counters
from monoidal.pipelines.rows import emit_at_window_end
from monoidal.pipelines.shuffle.block_store import create_block_store, get_block_store
from monoidal.values.columns.frame_ipc import deserialize_frame, serialize_frame

DEFAULT_PARTITIONS = 64
MAX_PARTITIONS = 1 << 20
BLOCK_BYTES = 4 << 20

#: The sender's tag, and a frame that is serialized unless it never left the process.
type Block = tuple[int, bytes | Batch]
#: With a less precise type, Beam would encode the batches to sample their size.
_LOADED_PARTITION = tuple[int, list[tuple[int, Batch]]]


def make_shuffle_input(partition: int, frame: pl.DataFrame, tag: int = 0) -> Batch:
    """Return an input of `Shuffle`. The reducer receives `tag` with each block of `frame`."""
    return make_batch(frame, partition=partition, tag=tag)


class Shuffle(beam.PTransform):
    """Groups shuffle inputs into one `(partition, blocks)` for each partition and window.

    It takes one PCollection or a tuple of them, whose windowing must satisfy `can_shuffle`.
    `constants` are additional shuffle inputs in the global window. Set `ends_stage` if the reducer
    has side inputs, since the engine would otherwise encode the partitions while it waits for them.
    """

    def __init__(self, constants: Sequence[Batch] = (), *, ends_stage: bool = False) -> None:
        super().__init__()
        self._ends_stage = ends_stage
        self._constants = list(constants)

    # Beam logs a warning for any annotation of the input but `PCollection` and `Any`.
    def expand(self, inputs: Any) -> beam.PCollection:
        tables = inputs if isinstance(inputs, tuple) else (inputs,)
        pipeline = tables[0].pipeline
        constants = self._constants
        if len(tables) == 1 and not self._ends_stage and has_one_bundle(tables[0]):
            group = _GroupInBundle(create_block_store(pipeline), constants)
            return tables[0] | "Pack" >> beam.ParDo(group).with_output_types(_LOADED_PARTITION)
        if constants:
            emit = beam.FlatMap(lambda _: constants).with_output_types(Batch)
            tables += (pipeline | beam.Impulse() | "Constants" >> emit,)
        if not runs_in_this_process(pipeline):
            return _pack_tables(tables, _serialize_blocks) | "Group" >> beam.GroupByKey()
        store_key = create_block_store(pipeline)
        block_ids = _pack_tables(tables, _store_blocks, store_key)
        groups = block_ids | "Group" >> beam.GroupByKey()
        return groups | "Load" >> beam.Map(_load_blocks, store_key)


class _GroupInBundle(beam.DoFn):
    """Replaces `GroupByKey`, which costs a stage, for a table that arrives in one bundle."""

    def __init__(self, store_key: str, constants: list[Batch]) -> None:
        self._store_key = store_key
        self._constants = constants

    def start_bundle(self) -> None:
        self._tagged_ids: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)

    def process(self, batch: Batch) -> None:
        for partition, tagged_id in _store_blocks(batch, self._store_key):
            self._tagged_ids[partition].append(tagged_id)

    def finish_bundle(self) -> Iterator[WindowedValue]:
        for batch in self._constants:
            self.process(batch)
        for group in sorted(self._tagged_ids.items()):
            yield emit_at_window_end(GlobalWindow(), _load_blocks(group, self._store_key))


def _pack_tables(tables: tuple[beam.PCollection, ...], *pack: object) -> beam.PCollection:
    """Apply `FlatMap(*pack)` to each table first: flattening would encode unsliced batches."""
    if len(tables) == 1:
        return tables[0] | "Pack" >> beam.FlatMap(*pack)
    blocks = [table | f"Pack {index}" >> beam.FlatMap(*pack) for index, table in enumerate(tables)]
    return blocks | beam.Flatten()


def _serialize_blocks(batch: Batch) -> Iterator[tuple[int, tuple[int, bytes]]]:
    for block, _ in slice_into_blocks(batch.frame):
        data = serialize_frame(block, narrows=True)
        increment_counters(rows_shuffled=block.height, bytes_shuffled=len(data))
        yield batch.partition, (batch.tag, data)


def _store_blocks(batch: Batch, store_key: str) -> Iterator[tuple[int, tuple[int, int]]]:
    for block, size in slice_into_blocks(batch.frame):
        increment_counters(rows_shuffled=block.height, bytes_shuffled=size)
        block_id = get_block_store(store_key).put(block, size)
        yield batch.partition, (batch.tag, block_id)


def _load_blocks(
    group: tuple[int, Iterable[tuple[int, int]]], store_key: str
) -> tuple[int, list[tuple[int, Batch]]]:
    partition, tagged_ids = group
    tagged_ids = list(tagged_ids)
    store = get_block_store(store_key)
    store.validate_blocks_fit(block_id for _, block_id in tagged_ids)
    return partition, [(tag, Batch(store.pop(block_id))) for tag, block_id in tagged_ids]


def slice_into_blocks(frame: pl.DataFrame) -> Iterator[tuple[pl.DataFrame, int]]:
    """Yield slices of about `BLOCK_BYTES`, each with its estimated size."""
    size = estimate_frame_size(frame)
    if size <= 1.5 * BLOCK_BYTES or frame.height < 2:
        yield frame, size
        return
    rows_per_block = max(1, frame.height * BLOCK_BYTES // size)
    for start in range(0, frame.height, rows_per_block):
        # Recursive, because the rows of a slice may be larger than average.
        yield from slice_into_blocks(frame.slice(start, rows_per_block))


def read_block_frames(blocks: Iterable[Block]) -> Iterator[tuple[int, pl.DataFrame]]:
    """Yield the tag and frame of each block, in no particular order."""
    for tag, data in blocks:
        yield tag, data.frame if isinstance(data, Batch) else deserialize_frame(data)


def can_shuffle(table: beam.PCollection) -> bool:
    """Return whether `Shuffle` preserves the meaning of the table's windowing.

    Blocks would merge the sessions of different keys, and a trigger would count blocks, not rows.
    """
    windowing = table.windowing
    return bool(
        not windowing.windowfn.is_merging()
        and isinstance(windowing.triggerfn, beam.trigger.DefaultTrigger)
        and windowing.timestamp_combiner in (None, beam.window.TimestampCombiner.OUTPUT_AT_EOW)
        and not _accumulates_late_data(table)
    )


def _accumulates_late_data(table: beam.PCollection) -> bool:
    """Return whether a late element would fire its partition again, unchanged keys included."""
    windowing = table.windowing
    return bool(
        not table.is_bounded
        and not isinstance(windowing.windowfn, beam.window.GlobalWindows)
        and windowing.accumulation_mode == beam.trigger.AccumulationMode.ACCUMULATING
        and windowing.allowed_lateness > 0
    )


def validate_windowing(table: beam.PCollection, step: str = "this pattern") -> None:
    if not can_shuffle(table):
        raise MonoidalError(
            f"{step} shuffles whole batches, so it needs windows that do not merge, with the"
            " default trigger and timestamps and no allowed_lateness in accumulating mode;"
            " assign other windows before it"
        )


def validate_partition_count(partitions: int | None) -> int:
    """Return `partitions`, or the default for None."""
    if partitions is None:
        return DEFAULT_PARTITIONS
    return validate_integer("partitions", partitions, maximum=MAX_PARTITIONS)
