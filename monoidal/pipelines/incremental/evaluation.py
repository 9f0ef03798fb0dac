"""Getting the states of a node: from the cache, or else from its children or its input files.

Any entry may be damaged, or removed by a concurrent run, at any time. It is then computed again,
so correctness needs neither a lock nor a commit.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import msgspec
import polars as pl

from monoidal._internal.threads import parallel_map
from monoidal.formats.readers.results import ReadResult
from monoidal.monoids.execution.table_combiner import TableCombiner
from monoidal.pipelines.incremental.input_groups import validate_unchanged
from monoidal.pipelines.incremental.planning import IncrementalJob, LeafInput, StateNode
from monoidal.pipelines.incremental.query import SeenFields
from monoidal.pipelines.incremental.state_frames import decode_state_frame, encode_state_frame
from monoidal.pipelines.job_context import ProgressListener

#: Many keys are merged by partition, so that each hash table fits the CPU's cache.
_PARTITIONS = 16


class _Entry(NamedTuple):
    #: None if they exceed `max_bytes`. Later runs then pass on the children without merging them.
    encoded_frames: list[bytes] | None
    seen_fields: SeenFields


class TreeEvaluator:
    """Every frame that it yields has distinct keys, but a key may recur in another frame."""

    def __init__(self, job: IncrementalJob, listener: ProgressListener | None) -> None:
        self._job = job
        self._table = job.query.table
        self._listener = listener
        self._counts: Counter[str] = Counter()
        self._counts_lock = threading.Lock()

    def take_counts(self) -> Counter[str]:
        """Return and reset the counters, which Beam accepts only on the DoFn's thread."""
        with self._counts_lock:
            counts, self._counts = self._counts, Counter()
        return counts

    def store_leaves(self, leaves: Iterable[StateNode]) -> None:
        """Compute and store `leaves`, in parallel. A leaf that exceeds `max_bytes` is abandoned."""
        for _ in self._map(lambda leaf: next(self._compute_states(leaf, set()), None), leaves):
            pass

    def iter_states(self, nodes: Iterable[StateNode], seen: SeenFields) -> Iterator[pl.DataFrame]:
        """Yield the states of `nodes`, and add the fields of their input to `seen`."""
        for frames in self._map(partial(self._load_entry, seen=seen), nodes):
            yield from frames

    def _map[T, R](self, function: Callable[[T], R], inputs: Iterable[T]) -> Iterator[R]:
        map_inputs = map if self._table.plan.runs_user_code else parallel_map
        return map_inputs(function, inputs)

    def _load_entry(self, node: StateNode, seen: SeenFields) -> Iterable[pl.DataFrame]:
        """Return the cached states of `node`, or an iterator that computes them on demand."""
        payload = self._job.cache.read(node.name)
        if payload is None:
            return self._compute_states(node, seen)
        encoded_frames, seen_fields = msgspec.msgpack.decode(payload, type=_Entry)
        if encoded_frames is None:
            return self.iter_states(node.children, seen)
        seen.update(seen_fields)
        self._count(files_reused=node.reused_file_count, cache_entries_read=1)
        return [decode_state_frame(self._table, data) for data in encoded_frames]

    def _compute_states(self, node: StateNode, seen: SeenFields) -> Iterator[pl.DataFrame]:
        """Store the states before the first is yielded, unless they exceed `max_bytes`."""
        combiner = TableCombiner(self._table, _PARTITIONS)
        is_complete = True
        seen_fields: SeenFields = set()
        for add_input in self._iter_updates(node, seen_fields):
            add_input(combiner)
            if combiner.buffered_bytes > self._job.max_bytes:
                combiner.compact()
                if combiner.buffered_bytes > self._job.max_bytes // 2:
                    is_complete = False
                    yield from self._flush(combiner)
        if is_complete and combiner.fits_one_partition():
            combiner.use_one_partition()
        frames = self._flush(combiner)
        if is_complete:
            encoded_frames = [encode_state_frame(self._table, frame) for frame in frames]
            self._store_entry(node, _Entry(encoded_frames, seen_fields))
        elif node.children:
            self._store_entry(node, _Entry(None, seen_fields))
        seen.update(seen_fields)
        yield from frames

    def _iter_updates(
        self, node: StateNode, seen: SeenFields
    ) -> Iterator[Callable[[TableCombiner], None]]:
        if node.input is None:
            for states in self.iter_states(node.children, seen):
                yield partial(TableCombiner.add_states, states=states)
            return
        for result in self._read_input(node.input):
            yield partial(
                self._job.query.add_rows, result=result, hints=self._job.read.hints, seen=seen
            )

    def _read_input(self, leaf: LeafInput) -> Iterator[ReadResult]:
        reader = self._job.reader
        results = (result for task in leaf.tasks for result in reader.read_split(*task))
        for index, result in enumerate(results):
            bytes_read = 0 if result.skipped_rows else result.size
            self._count(rows_read=result.rows_read, bytes_read=bytes_read)
            if self._listener is not None:
                self._listener.advance(result.size, result.rows_read)
            if result.rows_read or index == 0:  # Even an empty frame declares the types.
                yield result
        validate_unchanged(leaf.files, reader.options)
        self._count(files_read=leaf.file_count)

    def _flush(self, combiner: TableCombiner) -> list[pl.DataFrame]:
        frames_by_partition = defaultdict(list)
        for partition_id, frame in combiner.flush(compacts=False):
            frames_by_partition[partition_id].append(frame)
        return list(self._map(self._table.combine, frames_by_partition.values()))

    def _store_entry(self, node: StateNode, entry: _Entry) -> None:
        self._job.cache.write(node.name, msgspec.msgpack.encode(entry))
        self._count(cache_entries_written=1)

    def _count(self, **amounts: int) -> None:
        with self._counts_lock:
            self._counts.update(amounts)
