"""Conversion of state columns to and from state file cells, and building blocks for codecs."""

from typing import Any

import numpy as np
import numpy.typing as npt
import polars as pl

from monoidal._internal.jit import Array
from monoidal.monoids.accumulator import StateCodec, validate_state
from monoidal.monoids.bound_accumulator import BoundAccumulator
from monoidal.monoids.envelope import wrap_decode_errors
from monoidal.values.columns.buffers import lengths_to_offsets, to_readonly_array
from monoidal.values.columns.conversion import normalize_column, to_column, to_object_column

#: Up to this count, the counts of thousands of states can be added in 64 bits.
MAX_VECTORIZED_COUNT = 1 << 50


def encode_states(bound: BoundAccumulator, states: pl.Series) -> pl.Series:
    """Return the cells that store `states`, a column of `AggregationPlan.update_groups`.

    >>> from monoidal import ToSet
    >>> encode_states(ToSet().plan.accumulators[0], pl.Series([None])).dtype
    Binary
    """
    codec = bound.accumulator.state_codec
    is_vectorized = len(states) and states.dtype not in (pl.Object, pl.Null)
    if is_vectorized and (column := codec.encode_column(states)) is not None:
        return column
    cells = list(map(codec.encode_state, bound.to_states(states)))
    return to_column(cells) if codec.dtype is None else pl.Series(cells, dtype=codec.dtype)


def decode_states(bound: BoundAccumulator, cells: pl.Series) -> pl.Series:
    """Invert `encode_states`. Raise `MonoidalError` for cells that it cannot have written."""
    codec = bound.accumulator.state_codec
    if codec.dtype is not None:
        is_valid = cells.dtype == codec.dtype and not cells.null_count()
        validate_state(is_valid, f"a column of {codec.dtype}")
    if cells.null_count() == len(cells):
        return pl.Series(dtype=pl.Null).clear(len(cells))
    with wrap_decode_errors():
        if (states := codec.decode_column(cells)) is not None:
            return states
        return to_object_column(list(map(codec.decode_state, cells.to_list())))


def upgrade_states(bound: BoundAccumulator, states: pl.Series) -> pl.Series:
    """Convert the result of `decode_states` for cells of format version 1."""
    if states.dtype == pl.Object:
        return to_object_column(list(map(bound.accumulator.upgrade, states.to_list())))
    return states if states.dtype == pl.Null else bound.accumulator.upgrade_groups(states)


def split_binary_column(cells: pl.Series, dtype: npt.DTypeLike) -> tuple[Array, Array]:
    """Invert `build_binary_column`: return the offsets, and the values as `dtype`."""
    byte_counts = to_readonly_array(cells.bin.size()).astype(np.int64)
    lengths, remainders = np.divmod(byte_counts, np.dtype(dtype).itemsize)
    validate_state(not remainders.any(), f"a multiple of {np.dtype(dtype).itemsize} bytes")
    offsets = lengths_to_offsets(lengths)
    data = cells.to_arrow(compat_level=pl.CompatLevel.oldest()).buffers()[2]
    return offsets, np.frombuffer(data or b"", dtype, offsets[-1])


class ValueCodec[S](StateCodec[S]):
    """Stores a state that is one value, or None, as that value in a column of its own dtype."""

    dtype = None

    def encode_state(self, state: S) -> S:
        return state

    def decode_state(self, cell: Any) -> S:
        return self.accumulator.deserialize(cell)

    def encode_column(self, states: pl.Series) -> pl.Series:
        return normalize_column(states)

    def decode_column(self, cells: pl.Series) -> pl.Series | None:
        return None if cells.dtype == pl.Object else normalize_column(cells)
