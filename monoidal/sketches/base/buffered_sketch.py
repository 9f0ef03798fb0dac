"""Buffering the hashes of single values, so that a kernel inserts many at a time."""

import struct
import threading
from collections.abc import Iterator

import numpy as np

from monoidal._internal.jit import Array
from monoidal.sketches.base.sketch_base import NON_NULL_TYPES, Sketch
from monoidal.values.equality import to_builtin
from monoidal.values.hashing import hash_bytes

_HASH = struct.Struct("<2Q")
HASH_BYTES = _HASH.size
_MAX_PENDING_BYTES = 256 * HASH_BYTES
#: Calling a kernel costs about as much as inserting this many values in Python.
_MIN_KERNEL_HASHES = 4
#: Reading a sketch flushes its buffer, and several threads may read one sketch.
_FLUSH_LOCK = threading.Lock()


class BufferedSketch(Sketch):
    """A subclass has the slot `_pending_hashes`, and calls `_flush` before it reads its table."""

    __slots__ = ()
    _pending_hashes: bytearray

    def add(self, value: object) -> None:
        if type(value) in NON_NULL_TYPES or to_builtin(value) is not None:
            pending_hashes = self._pending_hashes
            pending_hashes += hash_bytes(value)
            if len(pending_hashes) >= _MAX_PENDING_BYTES:
                self._flush()

    def _flush(self) -> None:
        if self._pending_hashes:
            with _FLUSH_LOCK:
                hash_buffer = bytes(self._pending_hashes)
                if hash_buffer:
                    self._insert_hashes(hash_buffer)
                    self._pending_hashes.clear()

    def _insert_hashes(self, hash_buffer: bytes) -> None:
        raise NotImplementedError


def is_small_buffer(hash_buffer: bytes) -> bool:
    return len(hash_buffer) < _MIN_KERNEL_HASHES * HASH_BYTES


def iter_hashes(hash_buffer: bytes) -> Iterator[tuple[int, ...]]:
    return _HASH.iter_unpack(hash_buffer)


def build_kernel_arguments(hash_buffer: bytes, word_count: int) -> tuple[Array, Array, Array]:
    """Return the `starts`, `group_ids` and `hashes` that insert the buffer into one table."""
    hashes = np.frombuffer(hash_buffer, "<u8").reshape(-1, 2).T.copy()
    return np.array([0, word_count]), np.zeros(hashes.shape[1], np.int32), hashes
