"""Updating many MinHash signatures at once, without a matrix of tokens by permutations."""

import numpy as np

from monoidal._internal.jit import Array, jit_inline, jit_kernel

u32 = np.uint32


@jit_inline
def _mix_token(token: np.uint32) -> np.uint32:
    token = u32((token ^ token >> 16) * 0x85EBCA6B)
    token = u32((token ^ token >> 13) * 0xC2B2AE35)
    return u32(token ^ token >> 16)


@jit_kernel
def add_tokens(
    words: Array, starts: Array, group_ids: Array, tokens: Array, permutations: Array
) -> None:
    """The layout of `words` is described in `fixed_size_kernels`."""
    factors = permutations[0]
    terms = permutations[1]
    for row in range(len(group_ids)):
        minima = words[starts[group_ids[row]] : starts[group_ids[row] + 1]]
        token = _mix_token(tokens[row])
        if len(minima) == len(factors):
            for index in range(len(minima)):
                minima[index] = min(minima[index], u32(factors[index] * token + terms[index]))
