"""Corrupts serialized data."""

import numpy as np

_HEADER_BYTES = 48


def corrupt_bytes(data, copy_count=300):
    """Yield copies of `data` with one byte changed, in most copies a byte of the header."""
    random = np.random.default_rng(len(data))
    for _ in range(copy_count):
        corrupted = bytearray(data)
        max_offset = min(len(data), _HEADER_BYTES) if random.random() < 0.7 else len(data)
        offset = random.integers(max_offset)
        corrupted[offset] ^= int(random.integers(1, 256))
        yield bytes(corrupted)
