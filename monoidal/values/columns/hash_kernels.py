"""MurmurHash3 x64 128 for entire columns. Libraries hash one value per call.

The `hash_` kernels write the two words of each hash to `h1_out` and `h2_out`.
"""

import numpy as np

from monoidal._internal.jit import (
    Array,
    count_leading_zeros,
    jit_inline,
    jit_kernel,
    load_word,
    multiply_high,
)
from monoidal._internal.prefetch import prefetch
from monoidal.values.hashing import SEED

u64 = np.uint64
type Word = np.uint64

LOW_32_BITS = u64(0xFFFFFFFF)
#: The maximum length of a string that is stored in its view; see `StringViews`.
INLINE_BYTES = 12
_PREFETCH_ROWS = 8
_C1 = u64(0x87C37B91114253D5)
_C2 = u64(0x4CF5AD432745937F)
_SEED = u64(SEED)


@jit_inline
def _rotate_left(word: Word, bits: int) -> Word:
    return (word << u64(bits)) | (word >> u64(64 - bits))


@jit_inline
def mix_bits(word: Word) -> Word:
    """Apply MurmurHash3's `fmix64`."""
    word = (word ^ (word >> u64(33))) * u64(0xFF51AFD7ED558CCD)
    word = (word ^ (word >> u64(33))) * u64(0xC4CEB9FE1A85EC53)
    return word ^ (word >> u64(33))


@jit_inline
def _mix_block(h1: Word, h2: Word, k1: Word, k2: Word) -> tuple[Word, Word]:
    h1 ^= _rotate_left(k1 * _C1, 31) * _C2
    h1 = (_rotate_left(h1, 27) + h2) * u64(5) + u64(0x52DCE729)
    h2 ^= _rotate_left(k2 * _C2, 33) * _C1
    h2 = (_rotate_left(h2, 31) + h1) * u64(5) + u64(0x38495AB5)
    return h1, h2


@jit_inline
def _finalize_hash(h1: Word, h2: Word, k1: Word, k2: Word, length: Word) -> tuple[Word, Word]:
    """`k1` and `k2` are the last bytes, fewer than sixteen and padded with zeros."""
    h1 ^= _rotate_left(k1 * _C1, 31) * _C2 ^ length
    h2 ^= _rotate_left(k2 * _C2, 33) * _C1 ^ length
    h1 += h2
    h2 = mix_bits(h2 + h1)
    h1 = mix_bits(h1) + h2
    return h1, h2 + h1


@jit_inline
def get_string_address(tail: Word, addresses: Array) -> Word:
    """Return the address of a string that is not inline, from the second word of its view."""
    return addresses[tail & LOW_32_BITS] + (tail >> u64(32))  # type: ignore[no-any-return]


@jit_inline
def prefetch_string(address: Word, length: Word) -> None:
    prefetch(address)
    prefetch(address + (length >> u64(1)))
    prefetch(address + length - u64(1))


@jit_inline
def prefetch_view(head: Word, tail: Word, addresses: Array) -> None:
    """Prefetch the string of a view, unless it is inline."""
    length = head & LOW_32_BITS
    if length > INLINE_BYTES:
        prefetch_string(get_string_address(tail, addresses), length)


@jit_inline
def hash_long_string(address: Word, length: Word) -> tuple[Word, Word]:
    h1 = h2 = _SEED
    end = address + length
    while end - address >= u64(16):
        h1, h2 = _mix_block(h1, h2, load_word(address), load_word(address + u64(8)))
        address += u64(16)
    remaining = end - address
    # The string has over eight bytes, so a full word can be loaded from its end and shifted down.
    partial_bytes = remaining & u64(7)
    last_word = u64(0)
    if partial_bytes:
        last_word = load_word(end - u64(8)) >> (u64(64) - u64(8) * partial_bytes)
    if remaining >= u64(8):
        return _finalize_hash(h1, h2, load_word(address), last_word, length)  # type: ignore[no-any-return]
    return _finalize_hash(h1, h2, last_word, u64(0), length)  # type: ignore[no-any-return]


@jit_kernel
def hash_strings(views: Array, addresses: Array, h1_out: Array, h2_out: Array) -> None:
    # First treat all strings as inline, which lets this loop use SIMD.
    max_length = u64(0)
    for row in range(len(h1_out)):
        head, tail = views[2 * row], views[2 * row + 1]
        max_length = max(max_length, head & LOW_32_BITS)
        k1 = head >> u64(32) | tail << u64(32)
        k2 = tail >> u64(32)
        h1_out[row], h2_out[row] = _finalize_hash(_SEED, _SEED, k1, k2, head & LOW_32_BITS)
    if max_length > INLINE_BYTES:
        for row in range(len(h1_out)):
            next_row = min(row + _PREFETCH_ROWS, len(h1_out) - 1)
            prefetch_view(views[2 * next_row], views[2 * next_row + 1], addresses)
            length = views[2 * row] & LOW_32_BITS
            if length > INLINE_BYTES:
                address = get_string_address(views[2 * row + 1], addresses)
                h1_out[row], h2_out[row] = hash_long_string(address, length)


@jit_kernel
def hash_words(words: Array, h1_out: Array, h2_out: Array) -> None:
    for row in range(len(words)):
        h1_out[row], h2_out[row] = _finalize_hash(_SEED, _SEED, u64(words[row]), u64(0), u64(8))


@jit_kernel
def hash_word_pairs(heads: Array, tails: Array, h1_out: Array, h2_out: Array) -> None:
    for row in range(len(heads)):
        h1, h2 = _mix_block(_SEED, _SEED, u64(heads[row]), u64(tails[row]))
        h1_out[row], h2_out[row] = _finalize_hash(h1, h2, u64(0), u64(0), u64(16))


@jit_kernel
def combine_hashes(combined: Array, hashes: Array) -> None:
    for row in range(len(combined)):
        combined[row] = mix_bits(combined[row]) + hashes[row]


@jit_kernel
def reduce_to_range(hashes: Array, bound: int) -> Array:
    """Map each hash to an int32 below `bound`, by its leading bits."""
    reduced = np.empty(len(hashes), np.int32)
    for row in range(len(hashes)):
        reduced[row] = multiply_high(hashes[row], u64(bound))
    return reduced


@jit_inline
def write_integer(data: Array, offset: int, number: int) -> int:
    """Write `encode(number)` at `offset`, and return the offset after it."""
    length = (64 - count_leading_zeros(u64(number if number >= 0 else ~number))) // 8 + 1
    data[offset] = ord("i")
    data[offset + 1] = length
    for index in range(length):
        data[offset + 2 + index] = number >> 8 * index & 0xFF
    return offset + 2 + int(length)


@jit_kernel
def encode_fractions(numerators: Array, denominators: Array, prefix: int) -> tuple[Array, Array]:
    """Return the offsets and data of the byte `prefix` plus `encode(fraction)`, for each row."""
    offsets = np.zeros(len(numerators) + 1, np.int64)
    data = np.empty(25 * len(numerators), np.uint8)
    for row in range(len(numerators)):
        start = offsets[row]
        end = write_integer(data, start + 5, numerators[row])
        end = write_integer(data, end, denominators[row])
        data[start] = prefix
        data[start + 1], data[start + 2] = ord("q"), end - start - 3
        data[start + 3], data[start + 4] = ord("T"), 2
        offsets[row + 1] = end
    return offsets, data
