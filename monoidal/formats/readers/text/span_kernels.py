"""Kernels that the tokenizers of delimited text and of JSON Lines share."""

import numpy as np

from monoidal._internal.byte_intrinsics import (
    VECTOR_BYTES,
    copy_bytes,
    count_bits,
    load_byte,
    match_equal,
)
from monoidal._internal.jit import Array, jit_kernel
from monoidal.values.columns.hash_kernels import INLINE_BYTES

#: The start and the stop of a null value.
NULL_OFFSET = -1
_NEWLINE = ord("\n")
_VIEW_BYTES = 16


@jit_kernel
def count_lines(data: Array) -> int:
    address = np.int64(data.ctypes.data)
    vector_end = len(data) - len(data) % VECTOR_BYTES
    count = 0
    for offset in range(0, vector_end, VECTOR_BYTES):
        count += count_bits(match_equal(address + offset, _NEWLINE))
    for offset in range(vector_end, len(data)):
        count += load_byte(address + offset) == _NEWLINE
    return count


@jit_kernel
def measure_long_values(spans: Array) -> int:
    """Return the total length of the values that do not fit in a view."""
    total = 0
    for row in range(len(spans)):
        length = spans[row, 1] - spans[row, 0]
        total += length if length > INLINE_BYTES else 0
    return total


@jit_kernel
def fill_views(data: Array, spans: Array, views: Array, buffer: Array, validity: Array) -> None:
    """Write Arrow's string views, as rows of four int32. `validity` must be zeroed."""
    data_address = np.int64(data.ctypes.data)
    views_address = np.int64(views.ctypes.data)
    buffer_address = np.int64(buffer.ctypes.data)
    buffer_offset = 0
    for row in range(len(spans)):
        start = spans[row, 0]
        length = spans[row, 1] - start
        source = data_address + start
        prefix_address = views_address + _VIEW_BYTES * row + 4
        validity[row >> 3] |= (start != NULL_OFFSET) << (row & 7)
        views[row, 0] = length
        views[row, 1] = views[row, 2] = views[row, 3] = 0
        if length > INLINE_BYTES:
            copy_bytes(prefix_address, source, 4)
            views[row, 3] = buffer_offset
            copy_bytes(buffer_address + buffer_offset, source, length)
            buffer_offset += length
        elif 0 <= start <= len(data) - INLINE_BYTES:
            # A copy of constant size and three masks need no branch on the length.
            copy_bytes(prefix_address, source, INLINE_BYTES)
            for word in range(3):
                bit_count = 8 * min(max(length - 4 * word, 0), 4)
                views[row, word + 1] &= (1 << bit_count) - 1
        elif length:
            copy_bytes(prefix_address, source, length)
