"""The value encoding of dicts from integers, floats or strings to counts, for entire columns."""

import numpy as np

from monoidal._internal.jit import Array, jit_inline, jit_kernel
from monoidal.values.columns.hash_kernels import write_integer

INTEGER_TAG, FLOAT_TAG, STRING_TAG = b"ifs"
_DICT_TAG, _TUPLE_TAG = b"DT"
#: The bytes of a tag and its size, or of a tagged 64-bit integer.
_MAX_PREFIX_BYTES = 11


@jit_inline
def _write_prefix(data: Array, offset: int, tag: int, size: int) -> int:
    """Write `tag` and the LEB128 of `size` at `offset`, and return the offset after them."""
    data[offset] = tag
    while size >= 0x80:
        offset += 1
        data[offset] = size & 0x7F | 0x80
        size >>= 7
    data[offset + 1] = size
    return offset + 2


@jit_inline
def _copy_bytes(target: Array, offset: int, source: Array, start: int, end: int) -> int:
    for index in range(end - start):
        target[offset + index] = source[start + index]
    return offset + end - start


@jit_kernel
def encode_entries(tag: int, numbers: Array, payloads: Array, counts: Array) -> tuple[Array, Array]:
    """Return the offsets and data of each `(value, count)` tuple.

    `numbers` has the values if they are integers, and otherwise their offsets in `payloads`.
    """
    offsets = np.zeros(len(counts) + 1, np.int64)
    data = np.empty(len(payloads) + (2 + 2 * _MAX_PREFIX_BYTES) * len(counts), np.uint8)
    for entry in range(len(counts)):
        offset = _write_prefix(data, offsets[entry], _TUPLE_TAG, 2)
        if tag == INTEGER_TAG:
            offset = write_integer(data, offset, numbers[entry])
        else:
            start, end = numbers[entry], numbers[entry + 1]
            offset = _write_prefix(data, offset, tag, end - start)
            offset = _copy_bytes(data, offset, payloads, start, end)
        offsets[entry + 1] = write_integer(data, offset, counts[entry])
    return offsets, data[: offsets[-1]]


@jit_kernel
def encode_dicts(
    dict_offsets: Array, order: Array, entry_offsets: Array, entries: Array
) -> tuple[Array, Array]:
    """Return the offsets and data of each dict, whose entries are a range of `order`."""
    offsets = np.zeros(len(dict_offsets), np.int64)
    data = np.empty(len(entries) + _MAX_PREFIX_BYTES * len(dict_offsets), np.uint8)
    for row in range(len(dict_offsets) - 1):
        first, last = dict_offsets[row], dict_offsets[row + 1]
        offset = _write_prefix(data, offsets[row], _DICT_TAG, last - first)
        for entry in order[first:last]:
            start, end = entry_offsets[entry], entry_offsets[entry + 1]
            offset = _copy_bytes(data, offset, entries, start, end)
        offsets[row + 1] = offset
    return offsets, data[: offsets[-1]]


@jit_inline
def _read_prefix(data: Array, offset: int, end: int, tag: int) -> tuple[int, int]:
    """Return the size after `tag` and the offset after both, or a size of -1 if it is invalid."""
    if offset >= end or data[offset] != tag:
        return -1, end
    size = 0
    for index in range(1, min(end - offset, 6)):
        byte = int(np.int64(data[offset + index]))
        size |= (byte & 0x7F) << 7 * (index - 1)
        if byte < 0x80:
            is_valid = (byte != 0 or index == 1) and size < end - offset - index
            return size if is_valid else -1, offset + index + 1
    return -1, end


@jit_inline
def _read_integer(data: Array, offset: int, size: int) -> tuple[bool, int]:
    """Return whether the bytes are the shortest encoding of a 64-bit integer, and that integer."""
    if not 1 <= size <= 8:
        return False, 0
    number = np.int64(np.int8(data[offset + size - 1]))
    for index in range(size - 2, -1, -1):
        number = number << 8 | np.int64(data[offset + index])
    is_shortest = size == 1 or not -1 <= number >> 8 * size - 9 <= 0
    return is_shortest, number  # type: ignore[return-value]


@jit_inline
def _is_less(data: Array, left: int, right: int, length: int) -> bool:
    for index in range(length):
        if data[left + index] != data[right + index]:
            return data[left + index] < data[right + index]  # type: ignore[no-any-return]
    return False


@jit_kernel
def decode_dicts(offsets: Array, data: Array) -> tuple[int, Array, Array, Array, Array]:
    """Return the values' tag, the offsets of the dicts, and the arguments of `encode_entries`.

    The tag is 0 without entries, and -1 unless all are canonical and have one tag.
    """
    max_entry_count = len(data) // 7
    dict_offsets = np.zeros(len(offsets), np.int64)
    numbers = np.zeros(max_entry_count + 1, np.int64)
    counts = np.empty(max_entry_count, np.int64)
    payloads = np.empty(len(data), np.uint8)
    failure = -1, dict_offsets, numbers, payloads, counts
    tag = entry = payload_bytes = 0
    for row in range(len(offsets) - 1):
        end = offsets[row + 1]
        entry_count, offset = _read_prefix(data, offsets[row], end, _DICT_TAG)
        previous = -1
        for _ in range(entry_count):
            size, start = _read_prefix(data, offset, end, _TUPLE_TAG)
            if size != 2:
                return failure
            tag = tag or int(np.int64(data[start]))
            if tag not in (INTEGER_TAG, FLOAT_TAG, STRING_TAG):
                return failure
            size, offset = _read_prefix(data, start, end, tag)
            # Ascending encodings imply distinct values.
            length = offset + size - start
            if size < 0 or (previous >= 0 and not _is_less(data, previous, start, length)):
                return failure
            previous = start
            count_size, count_offset = _read_prefix(data, offset + size, end, INTEGER_TAG)
            is_valid, count = _read_integer(data, count_offset, count_size)
            if not is_valid or (tag == FLOAT_TAG and size != 8):
                return failure
            if tag == INTEGER_TAG:
                is_valid, numbers[entry] = _read_integer(data, offset, size)
                if not is_valid:
                    return failure
            else:
                payload_bytes = _copy_bytes(payloads, payload_bytes, data, offset, offset + size)
                numbers[entry + 1] = payload_bytes
            counts[entry] = count
            entry += 1
            offset = count_offset + count_size
        if entry_count < 0 or offset != end:
            return failure
        dict_offsets[row + 1] = entry
    return tag, dict_offsets, numbers[: entry + 1], payloads[:payload_bytes], counts[:entry]
