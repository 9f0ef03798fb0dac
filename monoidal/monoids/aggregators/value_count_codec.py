"""The cells of counts by value, without a Python object for each integer, float or string."""

from typing import Any

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.monoids.accumulator import StateCodec
from monoidal.monoids.aggregators import value_count_kernels as kernels
from monoidal.monoids.aggregators.ranking import get_parent_indices, select_first_rows
from monoidal.monoids.state_codecs import MAX_VECTORIZED_COUNT, split_binary_column
from monoidal.values.columns.buffers import (
    build_binary_column,
    build_list_column,
    make_readonly,
    split_list_column,
    to_readonly_array,
)
from monoidal.values.columns.conversion import upcast_column


class ValueCountCodec(StateCodec[Any]):
    def encode_column(self, states: pl.Series) -> pl.Series | None:
        if states.null_count():
            return None
        offsets, entries = split_list_column(states)
        values, counts = entries.struct.unnest()
        split = _split_values(upcast_column(values))
        if split is None:
            return None
        tag, numbers, payloads = split
        entry_offsets, data = kernels.encode_entries(
            tag, make_readonly(numbers), make_readonly(payloads), to_readonly_array(counts)
        )
        # The encoding of a dict lists its entries in the order of their bytes.
        sort_key = build_binary_column(entry_offsets, data)
        _, order = select_first_rows(get_parent_indices(offsets), [(sort_key, False)])
        order = make_readonly(order.astype(np.int64, copy=False))
        return build_binary_column(*kernels.encode_dicts(offsets, order, entry_offsets, data))

    def decode_column(self, cells: pl.Series) -> pl.Series | None:
        cell_offsets, data = map(make_readonly, split_binary_column(cells, np.uint8))
        tag, offsets, numbers, payloads, counts = kernels.decode_dicts(cell_offsets, data)
        if not tag:
            return pl.Series(dtype=pl.Null).clear(len(cells))
        values = _build_values(tag, numbers, payloads) if tag > 0 else None
        if values is None or not counts.all():
            return None
        if not -MAX_VECTORIZED_COUNT <= counts.min() <= counts.max() <= MAX_VECTORIZED_COUNT:
            return None
        entries = pl.DataFrame({"0": values, "1": counts.copy()})  # Copies free the spare capacity.
        return build_list_column(offsets, entries.to_struct())


def _split_values(values: pl.Series) -> tuple[int, Array, Array] | None:
    """Return the first arguments of `encode_entries`, or None for other types."""
    if values.dtype == pl.Int64:
        return kernels.INTEGER_TAG, to_readonly_array(values), np.empty(0, np.uint8)
    if values.dtype == pl.String:
        return kernels.STRING_TAG, *split_binary_column(values.cast(pl.Binary), np.uint8)
    if values.dtype == pl.Float64:
        floats = _normalize_floats(to_readonly_array(values))
        return kernels.FLOAT_TAG, np.arange(len(floats) + 1) * 8, floats.view(np.uint8)
    return None


def _build_values(tag: int, numbers: Array, payloads: Array) -> pl.Series | None:
    """Invert `_split_values`. Return None for what it cannot have returned."""
    if tag == kernels.INTEGER_TAG:
        return pl.Series(numbers[:-1].copy())
    if tag == kernels.FLOAT_TAG:
        floats = _normalize_floats(payloads.view(np.float64))
        return pl.Series(floats) if np.array_equal(floats.view(np.uint8), payloads) else None
    try:
        return build_binary_column(numbers, payloads).cast(pl.String)
    except pl.exceptions.PolarsError:  # A Python string may have a lone surrogate.
        return None


def _normalize_floats(floats: Array) -> Array:
    """Return a copy with one NaN, and without -0.0."""
    return np.where(np.isnan(floats), np.nan, np.where(floats == 0, 0.0, floats))
