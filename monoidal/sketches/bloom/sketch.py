"""Bloom filters: membership with no false negatives, in about ten bits per value."""

import functools
import math
import struct
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from bitarray import bitarray

from monoidal._internal.errors import MonoidalError
from monoidal._internal.jit import Array
from monoidal._internal.validation import validate_integer
from monoidal.monoids.accumulator import make_state_mismatch_error, validate_state
from monoidal.sketches.base.buffered_sketch import (
    BufferedSketch,
    build_kernel_arguments,
    is_small_buffer,
    iter_hashes,
)
from monoidal.sketches.base.sketch_base import (
    MAX_SKETCH_BYTES,
    NON_NULL_TYPES,
    UINT64_MASK,
    query_values,
    validate_probability,
)
from monoidal.sketches.bloom import kernels
from monoidal.values.equality import to_builtin
from monoidal.values.hashing import hash_value

_MAX_CAPACITY = 10**12
_HEADER = struct.Struct("<Qd")


def compute_dimensions(capacity: int, error: float) -> tuple[int, int]:
    """Return the byte count and the probes per value that give `error` at `capacity`."""
    capacity = validate_integer("capacity", capacity, 1, _MAX_CAPACITY)
    return _compute_dimensions(capacity, validate_probability("error", error))


@functools.lru_cache(16)
def _compute_dimensions(capacity: int, error: float) -> tuple[int, int]:
    if error < 1e-15:
        raise MonoidalError(f"`error` must be between 1e-15 and 1; got {error!r}")
    probe_count = max(1, round(-math.log2(error)))
    word_count = math.ceil(-probe_count * capacity / math.log1p(-(error ** (1 / probe_count))) / 64)
    if 8 * word_count > MAX_SKETCH_BYTES:
        raise MonoidalError(
            f"a Bloom filter for {capacity:,} values at error {error} takes"
            f" {8 * word_count:,} bytes; the limit is {MAX_SKETCH_BYTES:,}"
        )
    return 8 * word_count, probe_count


class BloomFilter(BufferedSketch):
    """A set with false positives at the rate `error`, up to `capacity` values.

    >>> seen = BloomFilter(capacity=100)
    >>> seen.add("JFK")
    >>> "JFK" in seen, seen.contains(["JFK", "LGA", None]).tolist()
    (True, [True, False, False])

    The constructor takes the `capacity` and `error` of `Bloom`, and raises the same errors.
    """

    __slots__ = ("_bits", "_byte_count", "_pending_hashes", "capacity", "error", "probe_count")

    def __init__(self, capacity: int, error: float = 0.01) -> None:
        self._byte_count, self.probe_count = compute_dimensions(capacity, error)
        self.capacity = int(capacity)
        self.error = float(error)
        # Until its bits are needed, the filter of a batch or of a rare key only buffers hashes.
        self._bits: bitarray | None = None
        self._pending_hashes = bytearray()

    @property
    def bits(self) -> bitarray:
        if self._pending_hashes:
            self._flush()
        return self._allocate_bits() if self._bits is None else self._bits

    def _allocate_bits(self) -> bitarray:
        if self._bits is None:
            self._bits = bitarray(8 * self._byte_count, endian="little")
        return self._bits

    def _insert_hashes(self, hash_buffer: bytes) -> None:
        bits = self._allocate_bits()
        if is_small_buffer(hash_buffer):
            for hash_words in iter_hashes(hash_buffer):
                bits[list(self._iter_indices(*hash_words))] = 1
        else:
            words = np.frombuffer(memoryview(bits), np.uint64)
            starts, group_ids, hashes = build_kernel_arguments(hash_buffer, len(words))
            kernels.set_bits(words, starts, len(words), group_ids, hashes, self.probe_count)

    def _iter_indices(self, probe: int, stride: int) -> Iterator[int]:
        bit_count = 8 * self._byte_count
        for _ in range(self.probe_count):
            yield ((probe ^ probe >> 32) * kernels.MIXER & UINT64_MASK) * bit_count >> 64
            probe = probe + (stride | 1) & UINT64_MASK

    def __contains__(self, value: object) -> bool:
        if type(value) not in NON_NULL_TYPES and to_builtin(value) is None:
            return False
        return all(map(self.bits.__getitem__, self._iter_indices(*hash_value(value))))

    def contains(self, values: object) -> Array:
        """Return `in` for each value of a column, an array or an iterable, as a Boolean array."""
        bits = np.frombuffer(memoryview(self.bits), np.uint8)
        return query_values(
            values,
            lambda hashes: kernels.probe_bits(bits, hashes[0], hashes[1], self.probe_count),
            bool,
        )

    @property
    def error_rate(self) -> float:
        """The current probability of a false positive. It exceeds `error` past `capacity`."""
        return float((self.bits.count() / len(self.bits)) ** self.probe_count)

    def merge(self, other: BloomFilter) -> Self:
        if (
            type(other) is not BloomFilter
            or other.capacity != self.capacity
            or other.error != self.error
        ):
            raise make_state_mismatch_error(self, other)
        self._pending_hashes += bytes(other._pending_hashes)
        if other._bits is not None:
            self._bits = self.bits
            self._bits |= other._bits
        elif self._bits is not None or len(self._pending_hashes) > self._byte_count:
            self._flush()
        return self

    def __or__(self, other: BloomFilter) -> BloomFilter:
        return BloomFilter(self.capacity, self.error).merge(self).merge(other)

    def __bytes__(self) -> bytes:
        """Return the capacity (uint64) and the error (float64), little-endian, then the bits."""
        return _HEADER.pack(self.capacity, self.error) + self.bits.tobytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> BloomFilter:
        """Load the result of `bytes(bloom_filter)`. Raise `MonoidalError` if it is invalid."""
        validate_state(len(data) > _HEADER.size, "a Bloom filter")
        capacity, error = _HEADER.unpack_from(data)
        return cls.from_bits(capacity, error, memoryview(data)[_HEADER.size :])

    @classmethod
    def from_bits(
        cls, capacity: int, error: float, bits: Array | bytes | memoryview
    ) -> BloomFilter:
        validate_state(
            len(bits) == compute_dimensions(capacity, error)[0], "a complete Bloom filter"
        )
        bloom_filter = cls(capacity, error)
        memoryview(bloom_filter.bits)[:] = bits
        return bloom_filter

    @classmethod
    def from_hashes(cls, capacity: int, error: float, hashes: Array) -> BloomFilter:
        """Create a filter from a flat array with the two words of each value's hash."""
        bloom_filter = cls(capacity, error)
        bloom_filter._pending_hashes += hashes.data
        return bloom_filter

    def __reduce__(self) -> tuple[Any, ...]:
        return BloomFilter.from_bytes, (bytes(self),)

    def __repr__(self) -> str:
        parameters = f"capacity={self.capacity}, error={self.error}"
        return f"BloomFilter({parameters}, error_rate={self.error_rate:.2g})"
