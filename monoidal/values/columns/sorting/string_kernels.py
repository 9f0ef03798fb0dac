"""Strings as order-preserving integers, seven bytes at a time. Libraries compare entire strings."""

import numpy as np

from monoidal._internal.jit import Array, jit_inline, jit_kernel, load_word
from monoidal.values.columns.hash_kernels import INLINE_BYTES, get_string_address

u64 = np.uint64
_BYTES_PER_WORD = 7
_INT64_MAX = (1 << 63) - 1
_HAS_MORE_BYTES = u64(8)


@jit_inline
def _swap_bytes(word: np.uint64) -> np.uint64:
    word = (word & u64(0x00FF00FF00FF00FF)) << u64(8) | word >> u64(8) & u64(0x00FF00FF00FF00FF)
    word = (word & u64(0x0000FFFF0000FFFF)) << u64(16) | word >> u64(16) & u64(0x0000FFFF0000FFFF)
    return word << u64(32) | word >> u64(32)


@jit_inline
def _load_prefix(views: Array, addresses: Array, row: int, offset: int) -> np.uint64:
    """Return seven bytes from `offset`, big-endian, then the remaining length capped at eight."""
    head, tail = views[2 * row], views[2 * row + 1]
    length = int(np.int64(head & u64(0xFFFFFFFF)))
    remaining = min(max(length - offset, 0), 8)
    if remaining == 0:
        word = u64(0)
    elif length > INLINE_BYTES:
        word = load_word(get_string_address(tail, addresses) + u64(offset + remaining - 8))
        word >>= u64(64 - 8 * remaining)
    else:
        word = tail >> u64(24) if offset else head >> u64(32) | tail << u64(32)
    mask = (u64(1) << u64(8 * min(remaining, _BYTES_PER_WORD))) - u64(1)
    return u64(_swap_bytes(word & mask) | u64(remaining))


@jit_kernel
def encode_string_prefixes(views: Array, addresses: Array, start: int) -> tuple[Array, int]:
    """Encode the first seven-byte word from `start` that the strings do not all share.

    Return the int64 codes, and the offset of the next word or 0 if no string is that long.
    """
    row_count = len(views) // 2
    common_end = _INT64_MAX
    for row in range(row_count - 1, -1, -1):
        offset = start
        while offset < common_end:
            word = _load_prefix(views, addresses, row, offset)
            if not word & _HAS_MORE_BYTES or word != _load_prefix(views, addresses, 0, offset):
                common_end = offset
            offset += _BYTES_PER_WORD
        if common_end == start:
            break
    codes = np.empty(row_count, np.int64)
    seen_bits = u64(0)
    for row in range(row_count):
        word = _load_prefix(views, addresses, row, common_end)
        # Adding 1 keeps the lowest int64 free for nulls.
        codes[row] = (np.int64(word) ^ ~_INT64_MAX) + 1
        seen_bits |= word
    return codes, common_end + _BYTES_PER_WORD if seen_bits & _HAS_MORE_BYTES else 0
