"""Parsing of stored vectors."""

import numpy as np

from monoidal._internal.jit import Array, jit_kernel

SIZE_BYTES = 4


@jit_kernel
def find_records(data: Array) -> Array:
    """Return the offsets of consecutive records, each a little-endian size and that many bytes.

    The last offset is `len(data)` unless a record is truncated.
    """
    offsets = np.empty(len(data) // SIZE_BYTES + 1, np.int64)
    offsets[0] = record_count = 0
    while offsets[record_count] + SIZE_BYTES <= len(data):
        start = offsets[record_count]
        size = 0
        for index in range(SIZE_BYTES):
            size |= int(np.int64(data[start + index])) << 8 * index
        record_count += 1
        offsets[record_count] = start + SIZE_BYTES + size
    return offsets[: record_count + 1]
