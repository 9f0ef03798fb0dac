"""The accumulator of decayed sums, and its state file cell."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.monoids.accumulator import (
    Accumulator,
    StateCodec,
    make_state_mismatch_error,
    validate_state,
)
from monoidal.monoids.aggregators import decay_kernels
from monoidal.monoids.aggregators.decay_kernels import COUNT, NAN, STATE_WORDS, UNSET
from monoidal.monoids.aggregators.decay_state import DecayState
from monoidal.monoids.aggregators.float_conversion import to_float, to_float_array
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.state_codecs import split_binary_column
from monoidal.values.columns.buffers import build_binary_column, make_readonly, to_readonly_array
from monoidal.values.columns.grouping import Groups

#: Each item adds less than 2**32 to a bin, so below this count a bin fits in an int64.
_MAX_VECTORIZED_COUNT = 1 << 31


@dataclass(frozen=True)
class DecayAccumulator(Accumulator[DecayState]):
    """The inputs are a time in microseconds and a value. Without `has_values`, each value is 1.

    A vectorized state is an array of the words of a `DecayState`.
    """

    half_life: int
    has_values: bool
    requires_numbers = True

    def zero(self) -> DecayState:
        return DecayState()

    def add(self, state: DecayState, value: Any) -> DecayState:
        time, number = value if self.has_values else (value, 1.0)
        state.add(number if type(number) is float else to_float(number), time, self.half_life)
        return state

    def merge(self, state: DecayState, other: DecayState) -> DecayState:
        if type(other) is not DecayState:
            raise make_state_mismatch_error("a decayed sum", repr(other))
        state.merge(other)
        return state

    def update_groups(self, inputs: Sequence[Items], groups: Groups) -> pl.Series:
        times = to_readonly_array(inputs[0].column.cast(pl.Int64))
        values = to_float_array(inputs[1]) if self.has_values else np.ones(len(times))
        states = decay_kernels.create_states(groups.count)
        decay_kernels.add_values(states, groups.ids, make_readonly(values), times, self.half_life)
        return pl.Series(states)

    def merge_groups(self, states: pl.Series, groups: Groups) -> pl.Series | None:
        merged = decay_kernels.create_states(groups.count)
        decay_kernels.merge_states(merged, groups.ids, to_readonly_array(states))
        may_overflow = merged[:, COUNT].max(initial=0) >= _MAX_VECTORIZED_COUNT
        return None if may_overflow else pl.Series(merged)

    def to_states(self, states: pl.Series) -> list[DecayState]:
        return list(map(DecayState.from_words, to_readonly_array(states).tolist()))

    def serialize(self, state: DecayState) -> tuple[int, ...]:
        return state.to_words()

    def deserialize(self, data: Any) -> DecayState:
        are_integers = len(data) == STATE_WORDS and all(type(word) is int for word in data)
        validate_state(are_integers, f"{STATE_WORDS} integers")
        _validate_states(np.array([data], object))
        return DecayState.from_words(data)

    @property
    def state_codec(self) -> DecayCodec:
        return DecayCodec(self)


def _validate_states(states: Array) -> None:
    """`states` has a row of words per state, as int64 or as Python integers."""
    counts, times, flags, exponents, *bins = states.T
    is_valid = (counts >= 0) & (counts < -UNSET) & (flags >= 0) & (flags <= NAN)
    is_valid &= (times >= UNSET) & (times < -UNSET) & ((counts == 0) == (times == UNSET))
    is_valid &= (exponents >= UNSET) & (exponents < 1 << 40)
    limits = np.where(exponents == UNSET, 0, counts * 0xFFFFFFFF)
    for totals in bins:
        is_valid &= (totals >= -limits) & (totals <= limits)
    validate_state(is_valid.all(), "a decayed sum")


class DecayCodec(StateCodec[DecayState]):
    """A cell has the words of a state, little-endian: 8 bytes each, or 16 for a large count."""

    def encode_state(self, state: DecayState) -> bytes:
        width = 8 if state.count < _MAX_VECTORIZED_COUNT else 16
        return b"".join(word.to_bytes(width, "little", signed=True) for word in state.to_words())

    def decode_state(self, cell: bytes) -> DecayState:
        validate_state(len(cell) in (8 * STATE_WORDS, 16 * STATE_WORDS), f"{STATE_WORDS} words")
        width = len(cell) // STATE_WORDS
        words = [
            int.from_bytes(cell[start : start + width], "little", signed=True)
            for start in range(0, len(cell), width)
        ]
        return self.accumulator.deserialize(words)

    def encode_column(self, states: pl.Series) -> pl.Series:
        offsets = np.arange(len(states) + 1) * STATE_WORDS
        return build_binary_column(offsets, to_readonly_array(states).ravel())

    def decode_column(self, cells: pl.Series) -> pl.Series | None:
        offsets, words = split_binary_column(cells, "<i8")
        if (np.diff(offsets) != STATE_WORDS).any():
            return None
        states = words.reshape(-1, STATE_WORDS)
        if states[:, COUNT].max() >= _MAX_VECTORIZED_COUNT:
            return None
        _validate_states(states)
        return pl.Series(states)
