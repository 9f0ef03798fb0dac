"""Setting and testing the bits of a column of values, for many Bloom filters at once."""

import numpy as np

from monoidal._internal.jit import Array, jit_inline, jit_kernel, multiply_high

u64 = np.uint64
MIXER = 0x9E3779B97F4A7C15


@jit_inline
def _get_bit_index(probe: np.uint64, size: np.uint64) -> np.uint64:
    return multiply_high((probe ^ probe >> u64(32)) * u64(MIXER), size)  # type: ignore[no-any-return]


@jit_kernel
def set_bits(
    words: Array, starts: Array, size: int, group_ids: Array, hashes: Array, probe_count: int
) -> None:
    """The layout of `words` is described in `fixed_size_kernels`."""
    for row in range(len(group_ids)):
        group = np.uint32(group_ids[row])
        start = starts[group]
        if starts[group + 1] - start != size:
            continue
        probe = hashes[0, row]
        stride = hashes[1, row] | u64(1)
        for _ in range(probe_count):
            bit_index = _get_bit_index(probe, u64(64 * size))
            words[u64(start) + (bit_index >> u64(6))] |= u64(1) << (bit_index & u64(63))
            probe += stride


@jit_kernel
def probe_bits(bits: Array, first_words: Array, second_words: Array, probe_count: int) -> Array:
    results = np.empty(len(first_words), np.bool_)
    size = u64(8 * len(bits))
    for row in range(len(first_words)):
        probe = first_words[row]
        all_set = u64(1)
        for _ in range(probe_count):  # Stopping early would cost more in mispredicted branches.
            bit_index = _get_bit_index(probe, size)
            all_set &= u64(bits[bit_index >> u64(3)]) >> (bit_index & u64(7))
            probe += second_words[row] | u64(1)
        results[row] = all_set
    return results
