"""A HyperLogLog in a state file: a DataSketches image, which Spark SQL and others can read.

An image switches to registers at fewer values than `HyperLogLog` does. Between the two thresholds
the coupons follow the image, where other readers ignore them.
"""

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.monoids.accumulator import Accumulator, StateCodec, validate_state
from monoidal.monoids.state_codecs import split_binary_column
from monoidal.sketches.hyperloglog import serialization
from monoidal.sketches.hyperloglog.sketch import HyperLogLog
from monoidal.values.columns.buffers import (
    build_binary_column,
    build_list_column,
    lengths_to_offsets,
    split_list_column,
    to_readonly_array,
)
from monoidal.values.columns.grouping import group_rows

_REGISTERS_START = 40


class HllCodec(StateCodec[HyperLogLog]):
    """Converts images of coupons for all rows at once, and images of registers by row."""

    def __init__(
        self, accumulator: Accumulator[HyperLogLog], precision: int, dense_word_count: int
    ) -> None:
        super().__init__(accumulator)
        self._precision = precision
        self._dense_word_count = dense_word_count

    @property
    def _dense_size(self) -> int:
        return _REGISTERS_START + (1 << self._precision)

    def encode_state(self, state: HyperLogLog) -> bytes:
        image = state.to_datasketches()
        words = self.accumulator.serialize(state)
        return image + words if len(image) == self._dense_size and state.coupons else image

    def decode_state(self, cell: bytes) -> HyperLogLog:
        header_size = 4 * cell[0]
        start = self._dense_size if len(cell) > self._dense_size else header_size
        state = self.accumulator.deserialize(cell[start:])
        validate_state(self.encode_state(state) == cell, "a HyperLogLog's image")
        return state

    def encode_column(self, states: pl.Series) -> pl.Series:
        offsets, words = split_list_column(states)
        counts = np.diff(offsets)
        headers = self._build_headers(counts)
        is_sparse = to_readonly_array(headers.is_not_null())
        dense_rows = headers.is_null().arg_true()
        coupons = to_readonly_array(words)[np.repeat(is_sparse, counts)]
        counts *= is_sparse
        sorted_coupons = np.sort(np.repeat(np.arange(len(counts)) << 32, counts) | coupons)
        bodies = build_binary_column(lengths_to_offsets(counts), sorted_coupons.astype("<u4"))
        images = list(map(self.encode_state, self.accumulator.to_states(states.gather(dense_rows))))
        return _replace_cells(headers + bodies, dense_rows, images)

    def decode_column(self, cells: pl.Series) -> pl.Series:
        dense_rows = (cells.bin.size() >= self._dense_size).arg_true()
        empty_image = self.encode_state(self.accumulator.zero())
        sparse_cells = _replace_cells(cells, dense_rows, [empty_image] * len(dense_rows))
        starts = sparse_cells.bin.get(0, null_on_oob=True).fill_null(0).cast(pl.Int64) * 4
        words = sparse_cells.bin.slice(pl.lit(starts))  # type: ignore[arg-type]
        offsets, coupons = split_binary_column(words, "<u4")
        validate_state(_are_distinct_coupons(offsets, coupons), "a HyperLogLog's coupons, in order")
        expected_cells = self._build_headers(np.diff(offsets)) + words
        validate_state(expected_cells.equals(sparse_cells), "a HyperLogLog's image")
        if len(dense_rows):
            sketches = map(self.decode_state, cells.gather(dense_rows).to_list())
            words = _replace_cells(words, dense_rows, [sketch.to_words() for sketch in sketches])
            offsets, coupons = split_binary_column(words, "<u4")
        return build_list_column(offsets, coupons)

    def _build_headers(self, counts: Array) -> pl.Series:
        groups, first_rows = group_rows([pl.Series(counts)])
        headers = list(map(self._build_header, counts[first_rows].tolist()))
        return pl.Series(headers, dtype=pl.Binary).gather(groups.ids)

    def _build_header(self, count: int) -> bytes | None:
        """Return the header of an image of `count` coupons, or None if it would have registers."""
        if count >= self._dense_word_count:
            return None
        image = serialization.serialize(self._precision, range(count), bytearray())
        return image[: 4 * image[0]] if len(image) < self._dense_size else None


def _replace_cells(cells: pl.Series, rows: pl.Series, replacements: list[bytes]) -> pl.Series:
    if not replacements:
        return cells
    indices = np.arange(len(cells))
    indices[to_readonly_array(rows)] = len(cells) + np.arange(len(rows))
    return pl.concat([cells, pl.Series(cells.name, replacements)]).gather(indices)


def _are_distinct_coupons(offsets: Array, coupons: Array) -> bool:
    is_ascending = np.ones(len(coupons) + 1, bool)
    is_ascending[1:-1] = coupons[1:] > coupons[:-1]
    is_ascending[offsets] = True
    return bool(is_ascending.all() and (coupons >> serialization.SLOT_BITS).all())
