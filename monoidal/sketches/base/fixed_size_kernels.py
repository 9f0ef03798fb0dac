"""Kernels for `FixedSizeSketchAccumulator`.

Group `g` owns `words[starts[g] : starts[g + 1]]`. They are its table if there are `size` of them,
and otherwise hashes that are not yet in a table.
"""

import numpy as np

from monoidal._internal.jit import Array, jit_kernel

MINIMUM, BITWISE_OR, SUM = range(3)


@jit_kernel
def store_hashes(words: Array, starts: Array, size: int, group_ids: Array, hashes: Array) -> None:
    """Copy each column of `hashes` to the words of its group, if the group has no table."""
    ends = starts.copy()
    for row in range(len(group_ids)):
        group = np.uint32(group_ids[row])
        if starts[group + 1] - starts[group] < size:
            for word_index in range(len(hashes)):
                words[ends[group] + word_index] = hashes[word_index, row]
            ends[group] += len(hashes)


@jit_kernel
def extract_hashes(offsets: Array, state_words: Array, size: int, hashes: Array) -> None:
    """Fill `hashes` from the states that are not tables: the inverse of `store_hashes`."""
    end = 0
    for row in range(len(offsets) - 1):
        if offsets[row + 1] - offsets[row] < size:
            for index in range(offsets[row], offsets[row + 1], len(hashes)):
                for word_index in range(len(hashes)):
                    hashes[word_index, end] = state_words[index + word_index]
                end += 1


@jit_kernel
def merge_tables(
    words: Array,
    starts: Array,
    size: int,
    group_ids: Array,
    offsets: Array,
    state_words: Array,
    merge_operation: int,
) -> None:
    """Merge the states that are tables into their groups' tables, word by word."""
    for row in range(len(group_ids)):
        if offsets[row + 1] - offsets[row] == size:
            target = words[starts[group_ids[row]] :]
            source = state_words[offsets[row] :]
            for index in range(size):
                if merge_operation == MINIMUM:
                    target[index] = min(target[index], source[index])
                elif merge_operation == BITWISE_OR:
                    target[index] |= source[index]
                else:
                    target[index] += source[index]
