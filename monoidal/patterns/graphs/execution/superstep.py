"""One round: compute messages, combine them in the mapper, shuffle, and update each partition.

naive    shuffles the graph and its values with the messages, and rewrites both
schimmy  shuffles only messages; a reducer reads its partition of the graph and writes all values
timr     like schimmy, but writes only the changed values
"""

import base64
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from operator import itemgetter

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.monoids.execution.state_table import StateTable
from monoidal.monoids.inputs.items import Items
from monoidal.patterns.graphs.algorithm import Algorithm, TemporalReducer
from monoidal.patterns.graphs.execution.formulas import (
    MESSAGE,
    CompiledFormulas,
    compute_messages,
    compute_values,
)
from monoidal.patterns.graphs.execution.shuffle_job import MapOutput, TaggedFrames
from monoidal.patterns.graphs.execution.temporal_reduction import reduce_vertices
from monoidal.patterns.graphs.store.adjacency import (
    FRAME_NAMES,
    TARGET_PARTITION,
    Adjacency,
    group_by_index,
)
from monoidal.patterns.graphs.store.graph_store import GraphStore
from monoidal.patterns.graphs.store.vertex_values import (
    ROW,
    SINCE,
    get_non_null_mask,
    scatter_values,
    select_latest_values,
    unify_types,
)
from monoidal.pipelines.shuffle.exchange import make_shuffle_input, slice_into_blocks
from monoidal.values.columns.buffers import to_readonly_array
from monoidal.values.columns.grouping import Groups

_MESSAGES_TAG = -1
_PLACEHOLDER_TAG = -2
# Naive shuffles the adjacency frames and the values in blocks, each with the tag
# `block_index * _NAIVE_FRAME_COUNT + frame_index`.
_NAIVE_FRAME_COUNT = len(FRAME_NAMES) + 1


@dataclass(frozen=True)
class Superstep:
    """The `ShuffleJob` of one round."""

    algorithm: Algorithm
    strategy: str
    partition_count: int
    store: GraphStore
    round_number: int
    is_checkpoint: bool
    #: From `Algorithm.start` in round 0, and from `Algorithm.update` afterwards.
    value_formulas: CompiledFormulas
    message_formulas: CompiledFormulas

    @property
    def tasks(self) -> range:
        return range(self.partition_count)

    @property
    def is_single_threaded(self) -> bool:
        """Users' functions need not be thread-safe."""
        if self.partition_count == 1 or isinstance(self.algorithm, TemporalReducer):
            return True
        aggregators = filter(None, (self.algorithm.combiner, self.algorithm.totals))
        return any(
            aggregator.plan.runs_user_code or aggregator.presents_with_user_code
            for aggregator in aggregators
        )

    @property
    def _sends_from_frontier(self) -> bool:
        return self.strategy == "timr" and self.algorithm.idempotent

    @property
    def _state_table(self) -> StateTable:
        return StateTable(self.algorithm.combiner.plan, 1)

    def map_task(self, partition: int) -> Iterator[MapOutput]:
        if self.round_number == 0:
            self._initialize_values(partition)
            return
        graph = self.store.read_graph(partition)
        if self.strategy == "naive":
            yield from _emit_graph_blocks(partition, graph, self.store.read_values(partition))
        else:  # A partition that receives no message must still be reduced.
            yield make_shuffle_input(partition, pl.DataFrame(), _PLACEHOLDER_TAG)
        yield from self._send_messages(partition, graph)

    def _initialize_values(self, partition: int) -> None:
        vertices = self.store.read_graph(partition).vertices
        marks = self.store.get_round_directory(0).read_frame(f"{partition}.marks")
        marked_vertices = vertices.join(marks, on="vertex", how="left", maintain_order="left")
        values = compute_values(self.value_formulas, marked_vertices)
        all_rows = np.arange(len(values), dtype=np.uint32)
        self._write_updates(partition, vertices, values.clear(len(values)), all_rows, values)

    def _send_messages(self, partition: int, graph: Adjacency) -> Iterator[MapOutput]:
        """Yield the partition's messages as one state per target, split by target partition."""
        senders = self._select_senders(partition)
        if senders is None:
            return
        slots, messages = compute_messages(self.message_formulas, graph, *senders)
        if not len(slots):
            return
        yield Counter(messages=len(slots))

        targets = graph.targets
        if len(slots) < len(graph.edges):
            groups, used_slots = group_by_index(slots, len(targets))
            targets = targets[used_slots]
        else:
            groups = Groups(slots, len(targets))
        items = self._to_combiner_items(messages)
        states = self._state_table.aggregate_groups(groups, [targets["target"]], items)
        partition_ids = np.arange(self.partition_count + 1, dtype=np.int32)
        offsets = np.searchsorted(to_readonly_array(targets[TARGET_PARTITION]), partition_ids)
        for target_partition, (start, end) in enumerate(pairwise(offsets.tolist())):
            if end > start:
                partition_states = states.slice(start, end - start)
                yield make_shuffle_input(target_partition, partition_states, _MESSAGES_TAG)

    def _select_senders(self, partition: int) -> tuple[Array | None, pl.DataFrame] | None:
        """Return the senders' row indices (None for all) and values, or None if none can send."""
        if self._sends_from_frontier:
            changes = self.store.read_changes(partition, self.round_number - 1)
            if changes is None:
                return None
            vertex_rows = to_readonly_array(changes[ROW])
            values = changes.drop(ROW)
        else:
            vertex_rows = None
            values = self.store.read_values(partition)
        has_value = get_non_null_mask(values)
        if has_value is None:
            return vertex_rows, values
        if vertex_rows is None:
            return np.flatnonzero(has_value).astype(np.uint32), values.filter(has_value)
        return vertex_rows[has_value], values.filter(has_value)

    def _to_combiner_items(self, messages: pl.DataFrame) -> Items:
        """A combiner may read a message as its item, as the field `message`, or field by field."""
        field_names = self.algorithm.combiner.plan.columns
        if field_names is None:
            return Items(messages[MESSAGE] if messages.columns == [MESSAGE] else messages)
        if MESSAGE in field_names and MESSAGE not in messages:
            return Items(messages.hstack([messages.to_struct(MESSAGE)]))
        return Items(messages)

    def reduce_partition(self, partition: int, frames: TaggedFrames) -> None:
        if self.strategy == "naive":
            graph, old_values = _reassemble_graph(frames)
            graph_bytes = self.store.write_graph(partition, self.round_number, graph)
        else:
            graph = self.store.read_graph(partition)
            old_values = self.store.read_values(partition)
            graph_bytes = 0

        state_frames = [frame for tag, frame in frames if tag == _MESSAGES_TAG]
        vertex_rows, messages = self._merge_messages(graph, state_frames)
        vertices = _select_rows(graph.vertices.hstack(old_values), vertex_rows).hstack(messages)
        if not len(vertex_rows):
            updates = old_values.clear()
        elif isinstance(self.algorithm, TemporalReducer):
            history = self.store.read_history(partition)
            updates = reduce_vertices(
                self.algorithm, self.round_number, vertices, vertex_rows, history
            )
        else:
            updates = compute_values(self.value_formulas, vertices)
        self._write_updates(
            partition, graph.vertices, old_values, vertex_rows, updates, graph_bytes
        )

    def _merge_messages(
        self, graph: Adjacency, state_frames: list[pl.DataFrame]
    ) -> tuple[Array, list[pl.Series]]:
        """Return the row indices of the vertices to update, and the combiner's result for each."""
        table = self._state_table
        is_idempotent = self.algorithm.idempotent
        vertex_count = len(graph.vertices)
        vertex_rows = np.arange(0 if is_idempotent else vertex_count, dtype=np.uint32)
        if not state_frames:
            identity_states = [pl.Series([None])] * len(table.plan.accumulators)
            empty_results = self._finalize_states(identity_states)
            return vertex_rows, [
                column.gather(np.zeros_like(vertex_rows)) for column in empty_results
            ]
        states = list(map(table.get_states, state_frames))
        # One mapper's keys are sorted and distinct, so they need no merge.
        has_one_mapper = len(state_frames) == 1
        if has_one_mapper and len(state_frames[0]) == vertex_count:
            return np.arange(vertex_count, dtype=np.uint32), self._finalize_states(states[0])
        target_ids = pl.concat([table.get_keys(frame)[0] for frame in state_frames])
        target_rows = graph.find_vertex_rows(target_ids)
        if has_one_mapper and is_idempotent:
            return target_rows.view(np.uint32), self._finalize_states(states[0])
        if is_idempotent:
            groups, vertex_rows = group_by_index(target_rows, vertex_count)
        else:
            groups = Groups(target_rows, vertex_count)
        return vertex_rows, self._finalize_states(table.plan.merge_groups(states, groups))

    def _finalize_states(self, states: list[pl.Series]) -> list[pl.Series]:
        combiner = self.algorithm.combiner
        if combiner.names and not isinstance(self.algorithm, TemporalReducer):
            return combiner.compute_result_columns(states)
        return [combiner.compute_results(states).alias(MESSAGE)]

    def _write_updates(
        self,
        partition: int,
        vertices: pl.DataFrame,
        old_values: pl.DataFrame,
        vertex_rows: Array,
        updates: pl.DataFrame,
        bytes_written: int = 0,
    ) -> None:
        """Apply `updates` at `vertex_rows`, and write the partition's files for this round."""
        changed_rows, changes = _find_changes(old_values, vertex_rows, updates)
        new_values = old_values
        if len(changed_rows):
            new_values = pl.DataFrame(
                [
                    scatter_values(old_values[column.name], changed_rows, column)
                    for column in changes
                ]
            )

        directory = self.store.get_round_directory(self.round_number)
        if len(changed_rows) and (self._sends_from_frontier or not self.is_checkpoint):
            indexed_changes = pl.DataFrame([pl.Series(ROW, changed_rows), *changes])
            bytes_written += directory.write_frame(f"{partition}.changes", indexed_changes)
        if self.is_checkpoint:
            checkpoint = self._build_checkpoint(partition, new_values, changed_rows)
            bytes_written += directory.write_frame(f"{partition}.values", checkpoint)
        report = {
            "changed": len(changed_rows),
            "bytes_written": bytes_written,
            "totals": self._encode_totals(vertices, old_values, new_values),
        }
        directory.write_json(f"{partition}.note", report)
        self.store.cache_values(partition, self.round_number, new_values)

    def _build_checkpoint(
        self, partition: int, values: pl.DataFrame, changed_rows: Array
    ) -> pl.DataFrame:
        """For a temporal reducer, a checkpoint also stores the round that set each value."""
        if self.round_number == 0 or not isinstance(self.algorithm, TemporalReducer):
            return values
        latest_values = select_latest_values(self.store.read_history(partition))
        since = to_readonly_array(latest_values[SINCE]).copy()
        since[changed_rows] = self.round_number
        return values.hstack([pl.Series(SINCE, since)])

    def _encode_totals(
        self, vertices: pl.DataFrame, old_values: pl.DataFrame, new_values: pl.DataFrame
    ) -> str | None:
        """Return the partition's state of `Algorithm.totals`, in Base64."""
        totals = self.algorithm.totals
        if totals is None:
            return None
        previous_columns = [column.alias(f"previous_{column.name}") for column in old_values]
        items = Items(vertices.hstack([*new_values, *previous_columns]))
        state_columns = totals.plan.update_groups(items, Groups.create_single(len(items)))
        [state] = totals.plan.to_states(state_columns)
        return base64.b64encode(totals.dumps(state)).decode()


def _emit_graph_blocks(
    partition: int, graph: Adjacency, values: pl.DataFrame
) -> Iterator[MapOutput]:
    for frame_index, frame in enumerate([*graph.frames, values]):
        for block_index, (block, byte_count) in enumerate(slice_into_blocks(frame)):
            tag = block_index * _NAIVE_FRAME_COUNT + frame_index
            yield make_shuffle_input(partition, block, tag)
            yield Counter(graph_bytes_shuffled=byte_count)


def _reassemble_graph(frames: TaggedFrames) -> tuple[Adjacency, pl.DataFrame]:
    """The inverse of `_emit_graph_blocks`."""
    blocks_by_frame: list[list[pl.DataFrame]] = [[] for _ in range(_NAIVE_FRAME_COUNT)]
    for tag, block in sorted(frames, key=itemgetter(0)):
        if tag >= 0:
            blocks_by_frame[tag % _NAIVE_FRAME_COUNT].append(block)
    *graph_frames, values = (pl.concat(blocks, rechunk=True) for blocks in blocks_by_frame)
    return Adjacency(*graph_frames), values


def _select_rows(frame: pl.DataFrame, ascending_rows: Array) -> pl.DataFrame:
    return frame if len(ascending_rows) == len(frame) else frame[ascending_rows]


def _find_changes(
    old_values: pl.DataFrame, vertex_rows: Array, updates: pl.DataFrame
) -> tuple[Array, pl.DataFrame]:
    """Return the indices and all the values of the rows that `updates` actually changes."""
    old_rows = _select_rows(old_values, vertex_rows)
    differences = []
    for column in updates:
        old_column, new_column = unify_types([old_rows[column.name], column])
        differences.append(to_readonly_array(old_column.ne_missing(new_column)))
    is_changed = np.logical_or.reduce(differences)
    new_rows = pl.DataFrame(
        [updates.get_column(column.name, default=column) for column in old_rows]
    )
    if is_changed.all():
        return vertex_rows, new_rows
    return vertex_rows[is_changed], new_rows.filter(is_changed)
