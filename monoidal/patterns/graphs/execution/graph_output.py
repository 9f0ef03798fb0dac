"""Collecting the final values in the driver, or writing them with one more job."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import apache_beam as beam
import polars as pl
import pyarrow.parquet as pq

from monoidal._internal.errors import MonoidalError
from monoidal.formats.writers.table_writer import WRITERS
from monoidal.patterns.graphs.algorithm import Algorithm, Round
from monoidal.patterns.graphs.execution.shuffle_job import distribute_tasks
from monoidal.patterns.graphs.input.text_formats import format_timr_lines
from monoidal.patterns.graphs.store.graph_store import GraphStore
from monoidal.patterns.graphs.store.vertex_values import concat_values
from monoidal.pipelines import Batch, Write
from monoidal.pipelines.io.storage_factory import get_storage_for_path
from monoidal.storage.errors import wrap_write_errors
from monoidal.storage.paths import is_directory_path
from monoidal.storage.temporary_names import get_temporary_path
from monoidal.values.columns.buffers import build_list_column


@dataclass(frozen=True)
class Result:
    """The result of `iterate`.

    Attributes:
        frame: `vertex`, sorted, and the final values. It is empty if `output` was set.
        rounds: The statistics of every round, from round 0.
        bad_rows: The number of input lines that were rejected to `Graph.bad_rows`.

    >>> from monoidal.patterns import bfs
    >>> result = bfs([(1, 2), (3, 1)], 1)
    >>> result, result.frame.rows()
    (Result(3 vertices, 2 rounds), [(1, 0), (2, 1), (3, None)])
    """

    frame: pl.DataFrame
    rounds: list[Round]
    bad_rows: int = 0

    def __repr__(self) -> str:
        last_round = self.rounds[-1]
        return f"Result({last_round.vertices:,} vertices, {last_round.number:,} rounds)"

    def to_dict(self) -> dict[Any, Any]:
        """Return each vertex's value, or a dict of its values if it has several.

        Raises:
            MonoidalError: The values were written to `output`.
        """
        if not self.frame.width:
            raise MonoidalError("the values were written to `output`, so the result has none")
        values = self.frame[:, 1:]
        column = values.to_series() if values.width == 1 else values.to_struct()
        return dict(zip(self.frame.to_series(), column.to_list(), strict=True))


@dataclass(frozen=True)
class WriteTimr:
    """An `output` that writes the graph and its distances in the timr text format.

    Args:
        target: The path of one file, or an open binary file.

    Raises:
        MonoidalError: `target` is a directory, has another format's suffix, or is not writable.

    >>> import io
    >>> from monoidal.patterns import bfs
    >>> file = io.BytesIO()
    >>> _ = bfs([(1, 2), (3, 1)], 1, output=WriteTimr(file))
    >>> file.getvalue().splitlines()
    [b'1\\t(0, [2])', b'2\\t(1, [])', b'3\\t[1]']
    """

    target: str | os.PathLike[str] | IO[bytes]

    def __post_init__(self) -> None:
        if self.path is not None:
            _validate_timr_path(self.path)  # Fail now rather than after the last round.
        elif not hasattr(self.target, "write") or isinstance(self.target, io.TextIOBase):
            raise MonoidalError(
                f"`target` must be a path or a binary file; got {self.target!r:.60}"
            )

    @property
    def path(self) -> str | None:
        """The path of `target`, or None for an open file."""
        return os.fspath(self.target) if isinstance(self.target, str | os.PathLike) else None


def _validate_timr_path(path: str) -> None:
    if is_directory_path(path):
        raise MonoidalError(f"cannot write {path}: the timr format is a single file")
    suffix = os.path.splitext(path)[1].removeprefix(".").lower()
    if suffix in WRITERS:
        raise MonoidalError(f"cannot write {path}: its suffix means {suffix}, not timr")
    storage = get_storage_for_path(path)
    with wrap_write_errors(path):
        storage.validate_writable(os.path.dirname(storage.resolve(path)))


@contextmanager
def _open_target(target: str | os.PathLike[str] | IO[bytes]) -> Iterator[IO[bytes]]:
    if not isinstance(target, str | os.PathLike):
        yield target
        return
    storage = get_storage_for_path(os.fspath(target))
    path = storage.resolve(os.fspath(target))
    storage.remove_abandoned(get_temporary_path(path, ""))
    with storage.open_replacement(path) as file:
        yield file


#: `WriteTimr`, or any Beam transform that takes batches, such as `Write`.
type Sink = WriteTimr | Write


def collect_values(algorithm: Algorithm, store: GraphStore, partition_count: int) -> pl.DataFrame:
    frames = [_read_result_rows(algorithm, store, index) for index in range(partition_count)]
    frame = concat_values(frames)
    return frame.sort(frame.columns[0]) if partition_count > 1 else frame


def write_values(
    algorithm: Algorithm,
    store: GraphStore,
    partition_count: int,
    sink: Sink,
    create_pipeline: Callable[[], beam.Pipeline],
) -> None:
    def run_write_job(read_partition: Callable[[int], pl.DataFrame], write: Write) -> None:
        read = beam.Map(lambda partition: Batch(read_partition(partition))).with_output_types(Batch)
        with create_pipeline() as pipeline:
            partitions = distribute_tasks(pipeline, lambda: range(partition_count))
            partitions | "ReadValues" >> read | write

    if not isinstance(sink, WriteTimr):
        run_write_job(partial(_read_result_rows, algorithm, store), sink)
        return
    sorted_path = f"{store.directory.path}/sorted.parquet"
    run_write_job(partial(_read_timr_rows, store), Write(sorted_path))
    with store.directory.storage.open(sorted_path) as source, _open_target(sink.target) as target:
        for rows in pq.ParquetFile(source).iter_batches():
            target.write(format_timr_lines(pl.DataFrame(rows)).encode())


def _read_result_rows(algorithm: Algorithm, store: GraphStore, partition: int) -> pl.DataFrame:
    vertices = store.read_graph(partition).vertices[["vertex"]]
    return algorithm.present(vertices.hstack(store.read_values(partition)))


def _read_timr_rows(store: GraphStore, partition: int) -> pl.DataFrame:
    graph = store.read_graph(partition)
    distances = store.read_values(partition)["distance"]
    neighbors = build_list_column(graph.edge_offsets, graph.get_target_ids(graph.edges["slot"]))
    return pl.DataFrame([graph.vertices["vertex"], distances, neighbors.alias("neighbors")])
