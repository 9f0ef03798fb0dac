"""Encoding and decoding a column of distributions at once, with the bytes of the scalar codec."""

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.monoids.accumulator import StateCodec
from monoidal.monoids.aggregators.ranking import get_parent_indices, select_first_rows
from monoidal.monoids.state_codecs import MAX_VECTORIZED_COUNT, split_binary_column
from monoidal.sketches.quantile import kernels
from monoidal.sketches.quantile.sketch import Distribution
from monoidal.sketches.quantile.state_column import build_state_column, split_state_column
from monoidal.values.columns.buffers import (
    build_binary_column,
    lengths_to_offsets,
    make_readonly,
    to_readonly_array,
)
from monoidal.values.encoding import encode


class QuantileCodec(StateCodec[Distribution]):
    def encode_column(self, states: pl.Series) -> pl.Series:
        *numbers, offsets, buckets, counts = split_state_column(states)
        _, rows = select_first_rows(get_parent_indices(offsets), [(pl.Series(buckets), False)])
        starts, *indices = _compute_layout(offsets)
        words = np.empty(starts[-1], "<i8")
        for index, part in zip(indices, [*numbers, buckets[rows], counts[rows]], strict=True):
            words[index] = part
        return _build_headers(starts) + build_binary_column(starts, words)

    def decode_column(self, cells: pl.Series) -> pl.Series | None:
        """Return None for an invalid column, so that `decode_state` names the error."""
        cell_sizes = to_readonly_array(cells.bin.size()).astype(np.int64)
        sizes, header_sizes = np.divmod(cell_sizes - 24, 16)  # Three numbers, then pairs of words.
        if sizes.min() < 0:
            return None
        offsets = make_readonly(lengths_to_offsets(sizes))
        starts, *indices = _compute_layout(offsets)
        headers = _build_headers(starts)
        if not cells.bin.starts_with(headers).all():
            return None
        if not np.array_equal(to_readonly_array(headers.bin.size()), header_sizes):
            return None
        bodies = pl.select(pl.lit(cells).bin.slice(pl.Series("head", header_sizes))).to_series()
        words = split_binary_column(bodies, "<i8")[1]
        dropped_bits, min_key, max_key, buckets, counts = (
            make_readonly(words[index]) for index in indices
        )
        parts = dropped_bits, min_key, max_key, offsets, buckets, counts
        is_valid = kernels.are_valid_states(*parts, MAX_VECTORIZED_COUNT)
        return build_state_column(*parts) if is_valid else None


def _compute_layout(offsets: Array) -> list[Array]:
    """Return word indices: the cells' offsets, their three header numbers, buckets and counts."""
    starts = 2 * offsets + 3 * np.arange(len(offsets))
    sizes = np.diff(offsets)
    header_indices = starts[:-1]
    buckets = np.arange(offsets[-1]) + np.repeat(header_indices + 3 - offsets[:-1], sizes)
    counts = buckets + np.repeat(sizes, sizes)
    return [starts, header_indices, header_indices + 1, header_indices + 2, buckets, counts]


def _build_headers(starts: Array) -> pl.Series:
    """Return the prefix that `encode` puts before each cell's bytes."""
    lengths, rows = np.unique(8 * np.diff(starts), return_inverse=True)
    headers = [encode(bytes(length))[:-length] for length in lengths.tolist()]
    return pl.Series(headers, dtype=pl.Binary).gather(rows)
