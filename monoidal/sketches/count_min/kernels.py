"""Incrementing and reading the counters of a column of values, for many sketches at once."""

import numpy as np

from monoidal._internal.jit import Array, jit_kernel, multiply_high

u64 = np.uint64
#: Each row multiplies the hash by this once more, and takes its counter from the leading bits.
MULTIPLIER = 0xD1342543DE82EF95


@jit_kernel
def increment_counters(
    words: Array, starts: Array, group_ids: Array, hashes: Array, depth: int, width: int
) -> None:
    """The layout of `words` is described in `fixed_size_kernels`."""
    for row in range(len(group_ids)):
        group = np.uint32(group_ids[row])
        hash_word = hashes[row]
        if starts[group + 1] - starts[group] == depth * width:
            start = u64(starts[group])
            for _ in range(depth):
                hash_word *= u64(MULTIPLIER)
                words[start + multiply_high(hash_word, u64(width))] += u64(1)
                start += u64(width)


@jit_kernel
def find_min_counters(table: Array, hashes: Array) -> Array:
    estimates = np.empty(len(hashes), np.uint64)
    for row in range(len(hashes)):
        hash_word = hashes[row]
        minimum = ~u64(0)
        for table_row in range(table.shape[0]):
            hash_word *= u64(MULTIPLIER)
            minimum = min(minimum, table[table_row, multiply_high(hash_word, u64(table.shape[1]))])
        estimates[row] = minimum
    return estimates
