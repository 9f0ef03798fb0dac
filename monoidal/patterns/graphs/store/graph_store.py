"""A view of the graph and its values in the work directory, as of one round."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from monoidal.patterns.graphs.store.adjacency import FRAME_NAMES, Adjacency
from monoidal.patterns.graphs.store.vertex_values import (
    ROW,
    SINCE,
    concat_values,
    select_latest_values,
)
from monoidal.patterns.graphs.store.work_directory import WorkDirectory
from monoidal.storage.paths import is_remote


class _PartitionCache[T](dict[int, tuple[int, T]]):
    """Each partition's latest round number and data in this process. It is pickled as empty."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _PartitionCache, ()

    def get_or_read(self, partition: int, round_number: int, read: Callable[[], T]) -> T:
        entry = self.get(partition)
        if entry is None or entry[0] != round_number:
            entry = round_number, read()
            self[partition] = entry
        return entry[1]


@dataclass(frozen=True)
class GraphStore:
    """Each round has a directory, with files named `PARTITION.SUFFIX`.

    vertices, edges, targets  an `Adjacency`, written by loading and by each naive round
    values                    a row per vertex, written by a checkpoint
    changes                   the changed rows with their `ROW`, if a timr round changed any
    """

    directory: WorkDirectory
    #: The last round that wrote the graph.
    graph_round: int = 0
    checkpoint_round: int = 0
    last_round: int = 0
    _graph_cache: _PartitionCache[Adjacency] = field(default_factory=_PartitionCache)
    _value_cache: _PartitionCache[pl.DataFrame] = field(default_factory=_PartitionCache)

    def get_round_directory(self, round_number: int) -> WorkDirectory:
        return self.directory / f"round-{round_number}"

    def write_graph(self, partition: int, round_number: int, graph: Adjacency) -> int:
        """Return the number of bytes written."""
        directory = self.get_round_directory(round_number)
        return sum(
            directory.write_frame(f"{partition}.{name}", frame)
            for name, frame in zip(FRAME_NAMES, graph.frames, strict=True)
        )

    def read_graph(self, partition: int) -> Adjacency:
        def map_frames() -> Adjacency:
            directory = self.get_round_directory(self.graph_round)
            return Adjacency(*(directory.map_frame(f"{partition}.{name}") for name in FRAME_NAMES))

        if is_remote(self.directory.path):  # It is not memory-mapped, so caching would fill memory.
            return map_frames()
        return self._graph_cache.get_or_read(partition, self.graph_round, map_frames)

    def read_values(self, partition: int) -> pl.DataFrame:
        def replay_history() -> pl.DataFrame:
            return select_latest_values(self.read_history(partition)).drop(ROW, SINCE)

        return self._value_cache.get_or_read(partition, self.last_round, replay_history)

    def cache_values(self, partition: int, round_number: int, values: pl.DataFrame) -> None:
        self._value_cache[partition] = round_number, values

    def read_changes(self, partition: int, round_number: int) -> pl.DataFrame | None:
        directory = self.get_round_directory(round_number)
        name = f"{partition}.changes"
        return directory.read_frame(name) if directory.has_file(name) else None

    def read_history(self, partition: int) -> pl.DataFrame:
        """Return every value since the checkpoint, oldest first, with `ROW` and `SINCE`."""
        directory = self.get_round_directory(self.checkpoint_round)
        checkpoint = directory.map_frame(f"{partition}.values").with_row_index(ROW)
        frames = [_add_since_column(checkpoint, self.checkpoint_round)]
        for round_number in range(self.checkpoint_round + 1, self.last_round + 1):
            changes = self.read_changes(partition, round_number)
            if changes is not None:
                frames.append(_add_since_column(changes, round_number))
        return concat_values(frames)


def _add_since_column(values: pl.DataFrame, round_number: int) -> pl.DataFrame:
    if SINCE in values:
        return values
    return values.hstack([pl.Series(SINCE, np.full(len(values), round_number, np.int32))])
