"""Finds the fields of delimited text and validates its syntax, in one pass.

Each block of 64 bytes becomes one bit mask per special character. The prefix XOR of the quotes is
the mask of quoted bytes, as in Langdale and Lemire's "Parsing Gigabytes of JSON per Second".
"""

import numpy as np

from monoidal._internal.byte_intrinsics import VECTOR_BYTES, copy_bytes, load_byte, match_equal
from monoidal._internal.jit import Array, count_trailing_zeros, jit_inline, jit_kernel
from monoidal.formats.readers.text.span_kernels import NULL_OFFSET

#: This byte does not occur in UTF-8.
NO_QUOTE = 0xFE
#: The row count of text that is not regular.
IRREGULAR = -1
_PADDING = 0xFF
_BLOCK_BYTES = 64
_NEWLINE, _CARRIAGE_RETURN = b"\n\r"


@jit_inline
def _match_block(address: int, byte: int) -> int:
    return match_equal(address, byte) | match_equal(address + VECTOR_BYTES, byte) << VECTOR_BYTES


@jit_inline
def _compute_prefix_xor(mask: int) -> int:
    for step in range(6):
        mask ^= mask << (1 << step)
    return mask


@jit_inline
def _shift_mask(mask: int, previous_mask: int) -> int:
    """Return the mask of the bytes that follow those of `mask`, also across blocks."""
    return mask << 1 | (previous_mask >> 63) & 1


@jit_kernel
def tokenize_records(
    data: Array,
    delimiter: int,
    quote: int,
    has_empty_strings: bool,
    outputs: Array,
    spans: Array,
    may_have_quotes: Array,
) -> tuple[int, bool]:
    """Return the row count, and whether a quoted field has a line break. `data` ends with LF.

    Field `i` of each row is written to `spans[outputs[i]]`, without its enclosing quotes, unless
    `outputs[i]` is negative. `may_have_quotes` is set for each output that may have doubled quotes.

    The count is `IRREGULAR` unless each record has `len(outputs)` fields, no line is blank, quotes
    enclose only entire fields, and each unquoted CR precedes an LF.
    """
    data_address = np.int64(data.ctypes.data)
    last_block = np.full(_BLOCK_BYTES, _PADDING, np.uint8)
    last_field = len(outputs) - 1
    row = field = field_start = 0
    quoted = closing_quotes = unquoted_returns = quoted_breaks = 0
    boundaries = -1
    doubled_quotes_end = 0
    for block_start in range(0, len(data), _BLOCK_BYTES):
        address = data_address + block_start
        if len(data) - block_start < _BLOCK_BYTES:
            copy_bytes(np.int64(last_block.ctypes.data), address, len(data) - block_start)
            address = np.int64(last_block.ctypes.data)
        quotes = _match_block(address, quote)
        newlines = _match_block(address, _NEWLINE)
        returns = _match_block(address, _CARRIAGE_RETURN)
        separators = _match_block(address, delimiter) | newlines

        # `quoted` includes an opening quote, and excludes a closing one.
        quoted = _compute_prefix_xor(quotes) ^ (quoted >> 63)
        follows_boundary = _shift_mask(separators | quotes, boundaries)
        follows_closing_quote = _shift_mask(quotes & ~quoted, closing_quotes)
        follows_return = _shift_mask(returns & ~quoted, unquoted_returns)
        boundaries = separators | quotes
        closing_quotes = quotes & ~quoted
        unquoted_returns = returns & ~quoted
        errors = quotes & quoted & ~follows_boundary
        errors |= follows_closing_quote & ~(boundaries | returns)
        errors |= follows_return & ~newlines
        if errors:
            return IRREGULAR, False
        quoted_breaks |= (newlines | returns) & quoted
        if follows_closing_quote & quotes:
            doubled_quotes_end = block_start + _BLOCK_BYTES

        separators &= ~quoted
        while separators:
            bit = count_trailing_zeros(separators)
            separators &= separators - 1
            ends_record = (newlines >> bit) & 1 == 1
            if ends_record != (field == last_field):
                return IRREGULAR, False
            start, stop = field_start, block_start + bit
            field_start = stop + 1
            output = outputs[field]
            if output >= 0:
                stop -= (follows_return >> bit) & 1
                if start == stop:
                    if last_field == 0:
                        return IRREGULAR, False
                    start = stop = NULL_OFFSET
                elif load_byte(data_address + start) == quote:
                    may_have_quotes[output] |= start < doubled_quotes_end
                    start, stop = start + 1, stop - 1
                    if start == stop and not has_empty_strings:
                        start = stop = NULL_OFFSET
                spans[output, row, 0] = start
                spans[output, row, 1] = stop
            row += ends_record
            field = 0 if ends_record else field + 1
    return IRREGULAR if quoted < 0 else row, quoted_breaks != 0
