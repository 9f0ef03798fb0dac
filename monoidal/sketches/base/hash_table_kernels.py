"""A hash table for the distinct words of one group, small enough to stay in the CPU cache.

Its slots hold 1-based indices into an array of words. It is cleared for each group.
"""

import numpy as np

from monoidal._internal.jit import Array, jit_inline, multiply_high

u64 = np.uint64
_GOLDEN_RATIO = u64(0x9E3779B97F4A7C15)
SLOTS_PER_WORD = 4


@jit_inline
def clear_table(table: Array, word_count: int) -> np.uint64:
    """Clear enough slots for `word_count` words, and return their number."""
    slot_count = SLOTS_PER_WORD * word_count
    for slot in range(slot_count):
        table[slot] = 0
    return u64(slot_count)


@jit_inline
def find_slot(table: Array, slot_count: np.uint64, words: Array, word: int) -> np.uint64:
    """Return the slot that holds the index of `word`, or else the empty slot for it."""
    slot = multiply_high((u64(word) ^ u64(word) >> u64(32)) * _GOLDEN_RATIO, slot_count)
    while table[slot] and words[table[slot]] != word:
        slot = slot + u64(1) if slot + u64(1) < slot_count else u64(0)
    return slot  # type: ignore[no-any-return]
