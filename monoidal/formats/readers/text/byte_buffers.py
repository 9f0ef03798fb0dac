"""Vectorized operations on large byte strings."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

type Offsets = NDArray[np.intp]
type Mask = NDArray[np.bool_]

#: A slice of this size stays in the processor's cache between NumPy operations.
SCAN_BYTES = 1 << 18
# Polars validates UTF-8 many times faster than Python, but takes longer to call.
_POLARS_THRESHOLD_BYTES = 1 << 16


def count_bytes(data: bytes, byte: bytes) -> int:
    """Return `data.count(byte)`, several times faster."""
    array = np.frombuffer(data, np.uint8)
    slices = (array[start : start + SCAN_BYTES] for start in range(0, len(array), SCAN_BYTES))
    return sum(int(np.count_nonzero(values == ord(byte))) for values in slices)


def slice_buffer(data: bytes, starts: Sequence[int] | Offsets) -> pl.Series:
    """Return a Binary column of the bytes from each of `starts` to the next, without copying."""
    buffers = [None, pa.py_buffer(np.append(starts, len(data))), pa.py_buffer(data)]
    return pl.Series(pa.Array.from_buffers(pa.large_binary(), len(starts), buffers))


def is_utf8(data: bytes) -> bool:
    try:
        if len(data) > _POLARS_THRESHOLD_BYTES:
            slice_buffer(data, [0]).cast(pl.String)
        else:
            data.decode()
    except UnicodeDecodeError, pl.exceptions.ComputeError:
        return False
    return True


def has_compression_prefix(data: bytes) -> bool:
    """Whether Polars would decompress `data` as zlib, gzip or zstd, as it does the text `x^2`."""
    return data.startswith((b"x\x01", b"x^", b"x\x9c", b"x\xda", b"\x1f\x8b", b"(\xb5/\xfd"))
