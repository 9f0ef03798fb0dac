"""The accumulator of sums, means and higher moments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from operator import add
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from monoidal._internal.errors import UnsuitableValueError
from monoidal._internal.jit import Array
from monoidal.monoids.accumulator import Accumulator, make_state_mismatch_error, validate_state
from monoidal.monoids.exact_sum import sum_flags, sum_inverse
from monoidal.monoids.exact_sum.array_sum import sum_powers
from monoidal.monoids.exact_sum.exact_array import sum_products
from monoidal.monoids.exact_sum.kernels import narrow_int128
from monoidal.monoids.exact_sum.sum_codec import ExactSumCodec
from monoidal.monoids.exact_sum.sum_column import ExactSumColumn
from monoidal.monoids.exact_sum.sum_state import (
    MAX_DECIMAL_EXPONENT,
    ExactSumState,
    add_power,
    add_product,
    add_value,
)
from monoidal.monoids.inputs.items import Items
from monoidal.values.columns.buffers import make_readonly, to_readonly_array
from monoidal.values.columns.conversion import upcast_column
from monoidal.values.columns.grouping import Groups
from monoidal.values.columns.ranges import Ranges

_INT32_DTYPES = frozenset({pl.Int8(), pl.Int16(), pl.Int32(), pl.UInt8(), pl.UInt16()})


@dataclass(frozen=True)
class ExactSumAccumulator(Accumulator[ExactSumState]):
    """Sums one input, the product of two, or the third or fourth power of the only input.

    `factor_indices` are the indices of the factors in the inputs.
    """

    factor_indices: tuple[int, ...] = (0,)
    input_count: int = 1
    has_inverse = True
    requires_numbers = True
    inputs_are_states = True

    def zero(self) -> ExactSumState:
        return ExactSumState()

    @property
    def add(self) -> Callable[[ExactSumState, Any], ExactSumState]:
        """A property, so that a caller that keeps the function branches once and not per row."""
        first, last = self.factor_indices[0], self.factor_indices[-1]
        match len(self.factor_indices), self.input_count:
            case 1, 1:
                return add_value
            case 1, _:
                return lambda state, values: add_value(state, values[first])
            case 2, 1:
                return lambda state, value: add_product(state, value, value)
            case degree, 1:
                return lambda state, value: add_power(state, value, degree)
        return lambda state, values: add_product(state, values[first], values[last])

    def add_array(self, state: ExactSumState, values: Array) -> ExactSumState:
        total = sum_powers(values, len(self.factor_indices))
        if total is None:
            return super().add_array(state, values)
        is_zero = not (state.count or state.numerator or state.other_counts)
        return total if is_zero else state.merge(total)

    def merge(self, state: ExactSumState, other: ExactSumState) -> ExactSumState:
        if type(other) is not ExactSumState:
            raise make_state_mismatch_error("a sum", repr(other))
        return state.merge(other)

    def invert(self, state: ExactSumState) -> ExactSumState:
        return sum_inverse.invert_state(state)

    def compare_to_zero(self, state: ExactSumState) -> int:
        return sum_inverse.compare_state_to_zero(state)

    def update_groups(self, inputs: Sequence[Items], groups: Groups) -> pl.Series | None:
        converted = {
            index: _convert_factor(inputs[index].column) for index in {*self.factor_indices}
        }
        factors = [converted[index] for index in self.factor_indices]
        if any(factor is None for factor in factors):
            return None
        word_arrays, type_flags, scales = zip(*factors, strict=True)
        if len(factors) > 1 and sum_flags.DURATION in type_flags:
            return None
        if len(factors) > 2 and len(word_arrays[0]) > 1:
            return None
        flags = type_flags[0] | type_flags[-1]
        terms = []
        # Long multiplication: one term for each choice of a word from each factor.
        for indexed_words in product(*map(enumerate, word_arrays)):
            word_indices, words = zip(*indexed_words, strict=True)
            try:
                term = sum_products(words, groups, sum(scales))
            except FloatingPointError:
                if max(map(len, word_arrays)) > 1:
                    return None
                return _sum_non_finite(words, groups, flags, sum(scales)).to_column()
            terms.append(term.shift_left(2 * sum(word_indices)))
        group_flags = np.full(groups.count, flags, np.uint8)
        return ExactSumColumn(pl.Series(groups.sizes), group_flags, reduce(add, terms)).to_column()

    def merge_groups(self, states: pl.Series, groups: Groups) -> pl.Series | None:
        column = ExactSumColumn.from_column(states)
        if column is None or not len(states):
            return None
        return column.sum_groups(groups).to_column()

    def merge_windows(self, states: pl.Series, ranges: Ranges) -> pl.Series | None:
        column = ExactSumColumn.from_column(states)
        if column is None or not len(states):
            return None
        sums = column.sum_windows(ranges)
        return None if sums is None else sums.to_column()

    def invert_groups(self, states: pl.Series) -> pl.Series | None:
        column = ExactSumColumn.from_column(states)
        return None if column is None else sum_inverse.invert_column(column).to_column()

    def compare_groups_to_zero(self, states: pl.Series) -> Array | None:
        column = ExactSumColumn.from_column(states)
        return None if column is None else sum_inverse.compare_column_to_zero(column)

    def to_states(self, states: pl.Series) -> list[ExactSumState]:
        if (column := ExactSumColumn.from_column(states)) is None:
            return [self.to_states(states.slice(row, 1))[0] for row in range(len(states))]
        return column.to_states()

    def serialize(self, state: ExactSumState) -> tuple[Any, ...]:
        return state.to_tuple()

    def deserialize(self, data: Any) -> ExactSumState:
        has_term_counts = len(data) == 6 and type(data[5]) is dict
        integers = [*data[:5], *data[5], *data[5].values()] if has_term_counts else data
        are_integers = all(type(part) is int for part in integers)
        validate_state(are_integers and (has_term_counts or len(data) == 5), "five integers")
        _, _, denominator, flags, scale = data[:5]
        state = ExactSumState(*data)
        is_valid = denominator > 0 and 0 <= flags < 1 << sum_flags.SCALE_SHIFT and scale >= 0
        validate_state(is_valid and all(term_type > 0 for term_type in state.term_counts), "a sum")
        max_scale = max(2, len(self.factor_indices)) * MAX_DECIMAL_EXPONENT
        validate_state(state.scale <= max_scale, "fewer decimal places")
        return state

    def upgrade(self, state: ExactSumState) -> ExactSumState:
        return sum_inverse.upgrade_state(state)

    def upgrade_groups(self, states: pl.Series) -> pl.Series:
        column = ExactSumColumn.from_column(states)
        return states if column is None else sum_inverse.upgrade_column(column).to_column()

    @property
    def state_codec(self) -> ExactSumCodec:
        return ExactSumCodec(self, len(self.factor_indices))


class _Factor(NamedTuple):
    #: One float64, int64 or int32 array, or the result of `_split_decimals`.
    words: list[Array]
    type_flag: int
    scale: int = 0


def _convert_factor(column: pl.Series) -> _Factor | None:
    """Return None if the kernels do not support the column."""
    if column.dtype in _INT32_DTYPES:
        return _Factor([to_readonly_array(column.cast(pl.Int32))], sum_flags.INTEGER)
    column = upcast_column(column)
    if column.dtype == pl.String and len(column):
        non_numeric = column.filter(column.cast(pl.Float64, strict=False).is_null())
        example = non_numeric[0] if len(non_numeric) else column[0]
        raise UnsuitableValueError(f"it holds text, such as {example!r:.60}, not numbers")
    if column.dtype == pl.Float64:
        return _Factor([to_readonly_array(column)], sum_flags.FLOAT)
    if column.dtype in (pl.Duration("us"), pl.Boolean, pl.Int64):
        type_flag = sum_flags.DURATION if column.dtype == pl.Duration else sum_flags.INTEGER
        return _Factor([to_readonly_array(column.to_physical().cast(pl.Int64))], type_flag)
    if isinstance(column.dtype, pl.Decimal):
        return _Factor(_split_decimals(column), sum_flags.DECIMAL, column.dtype.scale)
    if column.dtype == pl.Int128 and column.is_between(-(10**38), 10**38, closed="none").all():
        return _Factor(_split_decimals(column.cast(pl.Decimal(38, 0))), sum_flags.INTEGER)
    return None


def _split_decimals(decimals: pl.Series) -> list[Array]:
    """Return int64 arrays for the unscaled `low + high * 2**64`, without `high` if it is zero."""
    array = decimals.to_arrow()
    words = np.frombuffer(array.buffers()[1] or b"", np.int64, 2 * len(array), 16 * array.offset)
    low_words, has_only_low_words = narrow_int128(make_readonly(words))
    low_words = make_readonly(low_words)
    if has_only_low_words:
        return [low_words]
    # `low_words` is read as signed, so where it is negative the high word must be one more.
    high_words = words[1::2] + (low_words < 0)
    return [low_words, make_readonly(high_words)]


def _sum_non_finite(
    factors: Sequence[Array], groups: Groups, flags: int, scale: int
) -> ExactSumColumn:
    """Count the infinite and NaN terms by type, and sum the others."""
    is_finite = reduce(np.logical_and, map(np.isfinite, factors))
    with np.errstate(all="ignore"):
        terms = reduce(np.multiply, (factor[~is_finite] for factor in factors))
    non_finite_groups = groups.filter_rows(~is_finite)
    finite_type = sum_flags.make_term_type(flags, scale)
    term_counts = {finite_type: groups.sizes - non_finite_groups.sizes}
    masks = {
        sum_flags.PLUS_INFINITY: terms > 0,
        sum_flags.MINUS_INFINITY: terms < 0,
        sum_flags.NAN: np.isnan(terms),
    }
    for flag, mask in masks.items():
        if mask.any():
            term_counts[finite_type | flag] = non_finite_groups.filter_rows(mask).sizes
    sums = sum_products([np.where(is_finite, factor, 0) for factor in factors], groups, scale)
    return ExactSumColumn.from_term_counts(term_counts, sums)
