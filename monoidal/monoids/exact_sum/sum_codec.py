"""The state file cell of an exact sum: a fixed-size header, any term counts, and the digits."""

from fractions import Fraction

import numpy as np
import polars as pl

from monoidal.monoids.accumulator import Accumulator, StateCodec, validate_state
from monoidal.monoids.exact_sum import sum_flags
from monoidal.monoids.exact_sum.exact_array import ExactArray
from monoidal.monoids.exact_sum.sum_column import ExactSumColumn
from monoidal.monoids.exact_sum.sum_state import ExactSumState
from monoidal.monoids.exact_sum.term_counts import MIXED_TYPES, TERM_RECORD, split_term_counts
from monoidal.monoids.state_codecs import MAX_VECTORIZED_COUNT, split_binary_column
from monoidal.values.columns.buffers import build_binary_column, make_readonly, to_readonly_array

_HEADER = np.dtype([("count", "<i8"), ("flags", "u1"), ("scale", "<u2"), ("exponent", "<i2")])
_DIGIT = np.dtype("<i4")
#: A count of -1 without flags. The default encoding follows it, for a sum that digits cannot hold.
_ESCAPE_HEADER = np.array((-1, 0, 0, 0), _HEADER).tobytes()
_MAX_DIGITS = 1 << 12

# The range of the sums of columns, which is all that the kernels and their callers support.
_MAX_FLOAT_DIGITS_PER_FACTOR = 35
_MAX_INTEGER_DIGITS_PER_FACTOR = 6
_MAX_SCALE_PER_FACTOR = 38


class ExactSumCodec(StateCodec[ExactSumState]):
    def __init__(self, accumulator: Accumulator[ExactSumState], factor_count: int) -> None:
        super().__init__(accumulator)
        self._factor_count = factor_count

    def encode_state(self, state: ExactSumState) -> bytes:
        unscaled = Fraction(state.numerator * 10**state.scale, state.denominator)
        mantissa = unscaled.numerator
        fraction_bits = unscaled.denominator.bit_length() - 1
        is_dyadic = unscaled.denominator == 1 << fraction_bits
        if not is_dyadic or max(mantissa.bit_length(), fraction_bits) > 32 * _MAX_DIGITS:
            return _ESCAPE_HEADER + bytes(super().encode_state(state))
        exponent = -fraction_bits // 32
        mantissa <<= -fraction_bits % 32
        digits: list[int] = []
        while mantissa:
            digit = (mantissa + (1 << 31)) % (1 << 32) - (1 << 31)
            mantissa = (mantissa - digit) >> 32
            if digit or digits:
                digits.append(digit)
            else:
                exponent += 1
        flags = state.flags
        prefix = b""
        term_counts = state.term_counts
        if len(term_counts) > 1 or max(term_counts, default=0) & sum_flags.UNCOUNTED:
            flags = MIXED_TYPES
            records = np.array(sorted(term_counts.items()), TERM_RECORD)
            prefix = np.array(len(records), _DIGIT).tobytes() + records.tobytes()
        header = np.array((state.count, flags, state.scale, exponent), _HEADER)
        return header.tobytes() + prefix + np.array(digits, _DIGIT).tobytes()

    def decode_state(self, cell: bytes) -> ExactSumState:
        if cell.startswith(_ESCAPE_HEADER):
            return super().decode_state(cell.removeprefix(_ESCAPE_HEADER))
        count, flags, scale, exponent = np.frombuffer(cell, _HEADER, 1).item()
        digits = np.frombuffer(cell[_HEADER.itemsize :], _DIGIT)
        term_fields: tuple[object, ...] = flags, scale
        if flags == MIXED_TYPES:
            offsets = np.array([0, len(digits)])
            _, digits, records, _ = split_term_counts(offsets, digits, np.array([0]))
            term_fields = 0, 0, dict(records.tolist())
        is_in_range = max(abs(exponent), len(digits)) <= _MAX_DIGITS + 1
        validate_state(is_in_range, f"at most {_MAX_DIGITS:,} digits")
        array = ExactArray(np.array([exponent]), np.array([0, len(digits)]), digits, scale)
        (fraction,) = array.to_fractions()
        return self.accumulator.deserialize((count, *fraction.as_integer_ratio(), *term_fields))

    def encode_column(self, states: pl.Series) -> pl.Series | None:
        if (column := ExactSumColumn.from_column(states)) is None:
            return None
        column = column.pack()
        headers = np.zeros(len(states), _HEADER)
        headers["count"] = to_readonly_array(column.counts)
        headers["exponent"] = column.sums.exponents
        has_terms = (headers["count"] != 0) | (column.flags == MIXED_TYPES)
        if column.sums.scale and column.sums.digit_counts[~has_terms].any():
            return None  # A sum without terms is stored with a scale of zero.
        headers["flags"] = column.flags * has_terms
        headers["scale"] = column.sums.scale * has_terms
        header_cells = build_binary_column(np.arange(len(headers) + 1), headers)
        return header_cells + build_binary_column(column.sums.offsets, column.sums.digits)

    def decode_column(self, cells: pl.Series) -> pl.Series | None:
        _, headers = split_binary_column(cells.bin.head(_HEADER.itemsize), _HEADER)
        if len(headers) != len(cells):
            return None
        counts, flags, scales, exponents = (
            make_readonly(headers[name]) for name in _HEADER.names or ()
        )
        if counts[flags == 0].any():  # An escape header.
            return None
        offsets, words = split_binary_column(cells.bin.slice(_HEADER.itemsize), _DIGIT)
        scale = int(scales.max())
        is_zero = (flags == 0) & (np.diff(offsets) == 0) & (exponents == 0)
        if scale > _MAX_SCALE_PER_FACTOR * self._factor_count or (scales != scale)[~is_zero].any():
            return None
        packed = ExactArray(exponents, offsets, words, scale)
        column = ExactSumColumn(pl.Series(counts), flags, packed).unpack()
        if column is None or not self._is_vectorizable(column):
            return None
        return column.to_column()

    def _is_vectorizable(self, column: ExactSumColumn) -> bool:
        exponents = column.sums.exponents
        ends = exponents + column.sums.digit_counts
        max_exponent = _MAX_FLOAT_DIGITS_PER_FACTOR * max(2, self._factor_count)
        # The sum of cancelled terms, which has no flags, may be that of floats.
        is_supported = np.where(
            (column.flags & sum_flags.FLOAT > 0) | (column.flags == 0),
            (exponents >= -max_exponent) & (ends <= max_exponent),
            (exponents >= 0) & (ends <= _MAX_INTEGER_DIGITS_PER_FACTOR * self._factor_count),
        )
        type_counts = (column.mixed_counts or {}).values()
        for counts in (to_readonly_array(column.counts), *type_counts):
            is_supported &= (counts >= -MAX_VECTORIZED_COUNT) & (counts <= MAX_VECTORIZED_COUNT)
        return bool(is_supported.all())
