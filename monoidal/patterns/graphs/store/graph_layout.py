"""The column types and the partitioning of a loaded graph."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.values.columns.buffers import to_readonly_array
from monoidal.values.columns.column_hashing import compute_partition_ids

#: The stored name of each field, in order.
_JSON_KEYS = "has_text_ids", "has_small_ids", "has_whole_numbers", "partitions", "bounds"


@dataclass(frozen=True)
class GraphLayout:
    has_text_ids: bool
    has_int32_ids: bool
    has_integer_weights: bool
    partition_count: int
    #: The first id of each partition after the first, or None for hash partitioning.
    range_bounds: list[int | str] | None

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> GraphLayout:
        return cls(*(data[key] for key in _JSON_KEYS))

    def to_json(self) -> dict[str, object]:
        return dict(zip(_JSON_KEYS, astuple(self), strict=True))

    @property
    def id_type(self) -> type[pl.DataType]:
        return pl.String if self.has_text_ids else pl.Int64

    @property
    def shuffled_id_type(self) -> type[pl.DataType]:
        return pl.Int32 if self.has_int32_ids else self.id_type

    @property
    def weight_type(self) -> type[pl.DataType]:
        """The type of both weights and marks."""
        return pl.Int64 if self.has_integer_weights else pl.Float64

    def assign_partitions(self, ids: pl.Series) -> Array:
        """Return the partition id of each vertex."""
        if self.partition_count == 1 or not len(ids):
            return np.zeros(len(ids), np.int32)
        if self.range_bounds is None:
            return compute_partition_ids([ids], self.partition_count)
        bounds = pl.Series(self.range_bounds, dtype=ids.dtype)
        return to_readonly_array(bounds.search_sorted(ids, side="right").cast(pl.Int32))
