"""The second job, which shuffles the staged edges into partitions of adjacency lists.

Under schimmy and timr, this is the only shuffle of the graph.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.patterns.graphs.execution.shuffle_job import TaggedFrames
from monoidal.patterns.graphs.input.edge_columns import ENDPOINTS
from monoidal.patterns.graphs.store.adjacency import TARGET_PARTITION, Adjacency
from monoidal.patterns.graphs.store.graph_layout import GraphLayout
from monoidal.patterns.graphs.store.graph_store import GraphStore
from monoidal.patterns.graphs.store.work_directory import WorkDirectory
from monoidal.pipelines.batch import Batch
from monoidal.pipelines.shuffle.exchange import make_shuffle_input
from monoidal.values.columns.buffers import to_readonly_array
from monoidal.values.columns.grouping import Groups, group_rows, partition_frame

_EDGES_TAG, _VERTICES_TAG, _MARKS_TAG = range(3)


@dataclass(frozen=True)
class LoadJob:
    """Writes each partition's adjacency lists, its marks and a report of its size."""

    staging_directory: WorkDirectory
    file_names: list[str]
    layout: GraphLayout
    is_undirected: bool
    store: GraphStore
    is_single_threaded = False

    @property
    def tasks(self) -> list[str | None]:
        """The task None sends every partition an empty frame, so that all are reduced."""
        return [None, *self.file_names]

    def map_task(self, file_name: str | None) -> Iterator[Batch]:
        partition_count = self.layout.partition_count
        if file_name is None:
            empty_frame = pl.DataFrame(schema={"source": self.layout.shuffled_id_type})
            for partition in range(partition_count):
                yield make_shuffle_input(partition, empty_frame, _VERTICES_TAG)
            return
        for tag, frame in self._split_rows(self._read_rows(file_name)).items():
            partition_ids = self.layout.assign_partitions(frame["source"])
            for partition, rows in partition_frame(frame.rechunk(), partition_ids, partition_count):
                yield make_shuffle_input(partition, rows, tag)

    def _read_rows(self, file_name: str) -> pl.DataFrame:
        rows = self.staging_directory.map_frame(file_name)
        if not self.layout.has_text_ids:
            rows = rows.with_columns(_parse_integer_ids(rows[endpoint]) for endpoint in ENDPOINTS)
        id_type = self.layout.shuffled_id_type
        weight_type = self.layout.weight_type
        return rows.cast(
            {name: id_type if name in ENDPOINTS else weight_type for name in rows.columns}
        )

    def _split_rows(self, rows: pl.DataFrame) -> dict[int, pl.DataFrame]:
        """Return, by tag, the edges, the vertices that may have no outgoing edge, and the marks."""
        edges = rows.drop("mark", strict=False).drop_nulls("target")
        vertices = rows["source"].filter(rows["target"].is_null())
        if self.is_undirected:
            non_loops = edges.filter(pl.col("source") != pl.col("target"))
            edges = pl.concat([edges, non_loops.with_columns(source="target", target="source")])
        else:
            _, first_rows = group_rows([edges["target"]])
            vertices = pl.concat([vertices, edges["target"].gather(first_rows)])
        frames = {_EDGES_TAG: edges, _VERTICES_TAG: vertices.to_frame()}
        if "mark" in rows:
            frames[_MARKS_TAG] = rows.select("source", "mark").drop_nulls().unique()
        return frames

    def reduce_partition(self, partition: int, frames: TaggedFrames) -> None:
        layout = self.layout

        def concat_tagged(tag: int, **schema: type[pl.DataType]) -> pl.DataFrame:
            empty_frame = pl.DataFrame(schema={"source": layout.shuffled_id_type, **schema})
            matching_frames = [frame for frame_tag, frame in frames if frame_tag == tag]
            return pl.concat([empty_frame, *matching_frames], how="diagonal", rechunk=True)

        edges = concat_tagged(_EDGES_TAG, target=layout.shuffled_id_type)
        graph = _build_adjacency(edges, concat_tagged(_VERTICES_TAG)["source"], layout)
        marks = concat_tagged(_MARKS_TAG, mark=layout.weight_type).cast({"source": layout.id_type})
        marks = marks.group_by(vertex="source").agg(pl.min("mark"))
        directory = self.store.get_round_directory(0)
        byte_count = self.store.write_graph(partition, 0, graph)
        byte_count += directory.write_frame(f"{partition}.marks", marks)
        report = {"vertices": len(graph.vertices), "edges": len(edges), "bytes_written": byte_count}
        directory.write_json(f"{partition}.size", report)


def _parse_integer_ids(ids: pl.Series) -> pl.Series:
    return ids.str.replace(r"\.0+$", "").cast(pl.Int64) if ids.dtype == pl.String else ids


def _build_adjacency(edges: pl.DataFrame, extra_ids: pl.Series, layout: GraphLayout) -> Adjacency:
    source_ranks, vertex_ids = _rank_ids(pl.concat([edges["source"], extra_ids], rechunk=True))
    by_source = Groups(source_ranks[: len(edges)], len(vertex_ids))
    vertices = pl.DataFrame({"vertex": vertex_ids.cast(layout.id_type), "degree": by_source.sizes})

    target_ranks, target_ids = _rank_ids(edges["target"])
    by_partition = Groups(layout.assign_partitions(target_ids), layout.partition_count)
    targets = pl.DataFrame({"target": target_ids, TARGET_PARTITION: by_partition.ids})
    slot_by_rank = _invert_permutation(by_partition.row_indices)

    edge_columns = {"slot": pl.Series(slot_by_rank[target_ranks[by_source.row_indices]])}
    if "weight" in edges:
        edge_columns["weight"] = edges["weight"].fill_null(1).gather(by_source.row_indices)
    return Adjacency(vertices, pl.DataFrame(edge_columns), targets[by_partition.row_indices])


def _rank_ids(ids: pl.Series) -> tuple[Array, pl.Series]:
    """Return the dense rank of each id, and the sorted distinct ids."""
    groups, first_rows = group_rows([ids])
    distinct_ids = ids.gather(first_rows)
    order = to_readonly_array(distinct_ids.arg_sort())
    return _invert_permutation(order)[groups.ids], distinct_ids.gather(order)


def _invert_permutation(permutation: Array) -> Array:
    inverse = np.empty(len(permutation), np.int32)
    inverse[permutation] = np.arange(len(permutation))
    return inverse
