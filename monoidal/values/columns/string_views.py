"""Converting Arrow strings with offsets to views, several times faster than Polars or PyArrow."""

import numpy as np
import pyarrow as pa

from monoidal._internal.jit import Array, jit_kernel, load_word
from monoidal.values.columns.arrow_trees import ArrowArray
from monoidal.values.columns.buffers import make_readonly

u64 = np.uint64
_OFFSET_DTYPES = {"string": np.int32, "large_string": np.int64}
_MAX_INLINE_BYTES = 12
#: Loads for a view stay within this many bytes. Those of the last strings go to a padded copy.
_LOADED_BYTES = 16
#: For fewer rows, loading the kernel takes longer than the conversion.
_MIN_ROWS_PER_CHUNK = 1 << 16


def to_string_views(chunks: list[ArrowArray]) -> list[ArrowArray]:
    """Return large chunks of strings as views of their data, and any others unchanged."""
    is_large = sum(map(len, chunks)) >= _MIN_ROWS_PER_CHUNK * len(chunks)
    if not is_large or str(chunks[0].type) not in _OFFSET_DTYPES:
        return chunks
    converted_chunks = list(map(_convert_chunk, chunks))
    return chunks if any(chunk is None for chunk in converted_chunks) else converted_chunks


def _convert_chunk(array: ArrowArray) -> ArrowArray | None:
    """Return None if the strings are all empty, or too long for the 32-bit offsets of views."""
    if not len(array):
        return None
    _, offset_buffer, data = array.buffers()
    offset_dtype = _OFFSET_DTYPES[str(array.type)]
    offsets = np.frombuffer(offset_buffer, offset_dtype, array.offset + len(array) + 1)
    offsets = offsets[array.offset :]
    start, stop = int(offsets[0]), int(offsets[-1])
    if not 0 < stop - start < 2**31:
        return None
    data = data.slice(start, stop - start)
    views = pa.allocate_buffer(16 * len(array))
    characters = make_readonly(np.frombuffer(data, np.uint8))
    padded_tail = np.pad(characters[-_LOADED_BYTES:], (0, _LOADED_BYTES))
    _build_views(make_readonly(offsets), characters, padded_tail, np.frombuffer(views, np.uint64))
    validity = array.is_valid().buffers()[1] if array.null_count else None
    return pa.Array.from_buffers(pa.string_view(), len(array), [validity, views, data])


@jit_kernel
def _build_views(offsets: Array, characters: Array, padded_tail: Array, views: Array) -> None:
    """A view has the length, and then up to 12 bytes, or else 4 bytes, a buffer and an offset."""
    tail_start = len(characters) - (len(padded_tail) - _LOADED_BYTES)
    for row in range(len(offsets) - 1):
        start = offsets[row] - offsets[0]
        length = offsets[row + 1] - offsets[row]
        address = u64(characters.ctypes.data + start)
        if start >= tail_start:
            address = u64(padded_tail.ctypes.data + start - tail_start)
        prefix_mask = (u64(1) << u64(8 * min(length, 4))) - u64(1)
        # Two shifts, because one by 64 bits is undefined.
        half_shift = u64(4 * min(max(length - 4, 0), 8))
        rest = load_word(address + u64(4)) & (u64(1) << half_shift << half_shift) - u64(1)
        views[2 * row] = u64(length) | (load_word(address) & prefix_mask) << u64(32)
        views[2 * row + 1] = rest if length <= _MAX_INLINE_BYTES else u64(start) << u64(32)
