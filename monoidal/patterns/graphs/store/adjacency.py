"""One partition of a graph: its sorted vertices and their outgoing edges."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.values.columns.buffers import lengths_to_offsets, to_readonly_array
from monoidal.values.columns.grouping import Groups, group_rows

#: The fields of `Adjacency`, which are also the suffixes of its files.
FRAME_NAMES = "vertices", "edges", "targets"
#: The column of `Adjacency.targets` that has each target's partition id.
TARGET_PARTITION = "home"

# For a selection this many times smaller than its range, a search is faster than a full scan.
_MIN_SPARSITY = 16


@dataclass(frozen=True)
class Adjacency:
    """An edge refers to its target by a dense slot, so combining messages needs no hash table."""

    #: `vertex`, sorted, and `degree`.
    vertices: pl.DataFrame
    #: `slot` and optionally `weight`, ordered by source vertex.
    edges: pl.DataFrame
    #: One row per slot: `target` and `TARGET_PARTITION`, sorted by the latter.
    targets: pl.DataFrame

    @property
    def frames(self) -> tuple[pl.DataFrame, ...]:
        return self.vertices, self.edges, self.targets

    @cached_property
    def edge_offsets(self) -> Array:
        """The index of each vertex's first edge, and then the edge count."""
        return lengths_to_offsets(to_readonly_array(self.vertices["degree"]))

    def select_edges(self, vertex_rows: Array | None) -> tuple[Array, pl.DataFrame]:
        """Return each edge's index into `vertex_rows`, and the edges. None selects all vertices."""
        degrees = to_readonly_array(self.vertices["degree"])
        if vertex_rows is not None:
            degrees = degrees[vertex_rows]
        source_indices = np.repeat(np.arange(len(degrees), dtype=np.uint32), degrees)
        if vertex_rows is None:
            return source_indices, self.edges
        shifts = self.edge_offsets[vertex_rows] - lengths_to_offsets(degrees)[:-1]
        edge_rows = np.arange(len(source_indices)) + shifts[source_indices]
        return source_indices, self.edges[edge_rows.astype(np.uint32)]

    def get_target_ids(self, slots: pl.Series) -> pl.Series:
        return self.targets["target"].gather(slots).cast(self.vertices["vertex"].dtype)

    def find_vertex_rows(self, ids: pl.Series) -> Array:
        """Return the row indices of `ids`, which must all be in this partition."""
        vertex_ids = self.vertices["vertex"]
        ids = ids.cast(vertex_ids.dtype)
        if len(ids) * _MIN_SPARSITY < len(vertex_ids):
            return to_readonly_array(vertex_ids.search_sorted(ids, side="left")).view(np.int32)
        # Groups are numbered by first appearance, so a vertex's group id is its row index.
        groups, _ = group_rows([pl.concat([vertex_ids, ids], rechunk=True)])
        return groups.ids[len(vertex_ids) :]


def group_by_index(indices: Array, index_count: int) -> tuple[Groups, Array]:
    """Return a group per distinct value of `indices`, and those values in ascending order."""
    if len(indices) * _MIN_SPARSITY < index_count:
        used_indices, group_ids = np.unique(indices, return_inverse=True)
        return Groups(group_ids.astype(np.int32), len(used_indices)), used_indices.astype(np.uint32)
    used_indices = np.flatnonzero(Groups(indices, index_count).sizes).astype(np.uint32)
    group_id_by_index = np.empty(index_count, np.int32)
    group_id_by_index[used_indices] = np.arange(len(used_indices))
    return Groups(group_id_by_index[indices], len(used_indices)), used_indices
