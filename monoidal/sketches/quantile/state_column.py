"""Conversion between a column of vectorized quantile states and its arrays."""

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.values.columns.buffers import build_list_column, split_list_column, to_readonly_array


def build_state_column(
    dropped_bits: Array,
    min_key: Array,
    max_key: Array,
    offsets: Array,
    buckets: Array,
    counts: Array,
) -> pl.Series:
    fields = {
        "dropped_bits": dropped_bits.astype(np.uint8),
        "min_key": min_key,
        "max_key": max_key,
        "buckets": build_list_column(offsets, buckets),
        "counts": build_list_column(offsets, counts),
    }
    return pl.DataFrame(fields).to_struct()


def split_state_column(states: pl.Series) -> list[Array]:
    """Return the arguments of `build_state_column`."""
    *numbers, buckets, counts = states.struct.unnest()
    offsets, keys = split_list_column(buckets)
    _, weights = split_list_column(counts)
    return [*map(to_readonly_array, numbers), offsets, *map(to_readonly_array, (keys, weights))]
