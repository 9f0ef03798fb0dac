"""The state file cell of a vector of sums: each sum's own cell, preceded by its size."""

from itertools import pairwise

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.monoids.accumulator import Accumulator, StateCodec, validate_state
from monoidal.monoids.aggregators.vector_kernels import SIZE_BYTES, find_records
from monoidal.monoids.exact_sum.sum_state import ExactSumState
from monoidal.monoids.state_codecs import split_binary_column
from monoidal.values.columns.buffers import (
    build_binary_column,
    build_list_column,
    split_list_column,
    to_readonly_array,
)


class VectorCodec(StateCodec[list[ExactSumState]]):
    def __init__(
        self, accumulator: Accumulator[list[ExactSumState]], sum_codec: StateCodec[ExactSumState]
    ) -> None:
        super().__init__(accumulator)
        self._sum_codec = sum_codec

    def encode_state(self, state: list[ExactSumState]) -> bytes:
        cells = map(self._sum_codec.encode_state, state)
        return b"".join(len(cell).to_bytes(SIZE_BYTES, "little") + cell for cell in cells)

    def decode_state(self, cell: bytes) -> list[ExactSumState]:
        offsets, _ = _split_records(np.array([0, len(cell)]), np.frombuffer(cell, np.uint8))
        sum_cells = (cell[start + SIZE_BYTES : end] for start, end in pairwise(offsets.tolist()))
        return self.accumulator.merge([], list(map(self._sum_codec.decode_state, sum_cells)))

    def encode_column(self, states: pl.Series) -> pl.Series | None:
        offsets, sums = split_list_column(states)
        if not len(sums) or (cells := self._sum_codec.encode_column(sums)) is None:
            return None
        sizes = to_readonly_array(cells.bin.size()).astype("<u4")
        records = build_binary_column(np.arange(len(sizes) + 1), sizes) + cells
        record_offsets, data = split_binary_column(records, np.uint8)
        return build_binary_column(record_offsets[offsets], data)

    def decode_column(self, cells: pl.Series) -> pl.Series | None:
        cell_offsets, data = split_binary_column(cells, np.uint8)
        record_offsets, list_offsets = _split_records(cell_offsets, data)
        if not len(data):
            return None
        records = build_binary_column(record_offsets, data)
        sums = self._sum_codec.decode_column(records.bin.slice(SIZE_BYTES))
        return None if sums is None else build_list_column(list_offsets, sums)


def _split_records(cell_offsets: Array, data: Array) -> tuple[Array, Array]:
    """Return the records' offsets in `data`, and the cells' offsets among the records."""
    record_offsets = find_records(data)
    list_offsets = np.searchsorted(record_offsets, cell_offsets).clip(max=len(record_offsets) - 1)
    is_aligned = np.array_equal(record_offsets[list_offsets], cell_offsets)
    validate_state(is_aligned, "complete sums in a vector")
    return record_offsets, list_offsets
