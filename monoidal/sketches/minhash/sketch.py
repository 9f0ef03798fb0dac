"""The state of `MinHash`: the minimum hash of any token under each permutation."""

import functools
from typing import Any, Self

import numpy as np

from monoidal._internal.jit import Array
from monoidal.monoids.accumulator import make_state_mismatch_error
from monoidal.sketches.base.buffered_sketch import BufferedSketch, build_kernel_arguments
from monoidal.sketches.minhash.kernels import add_tokens
from monoidal.values.columns.buffers import make_readonly
from monoidal.values.hashing import hash_value

MAX_HASH = (1 << 32) - 1


def hash_token(token: object) -> int:
    """Return the low 32 bits of `hash_value`, as a `hashfunc` for datasketch."""
    return hash_value(token)[0] & MAX_HASH


@functools.lru_cache(16)
def get_permutations(num_perm: int, seed: int) -> Array:
    """Return the odd factors and the terms of datasketch's "affine32" scheme.

    Stored states depend on them, and NumPy guarantees that `RandomState` never changes.
    """
    random = np.random.RandomState(seed)
    factors = 2 * random.randint(1 << 31, size=num_perm, dtype=np.uint32) + 1
    terms = random.randint(1 << 32, size=num_perm, dtype=np.uint32)
    return make_readonly(np.stack([factors, terms]))


class MinHashState(BufferedSketch):
    __slots__ = ("_pending_hashes", "_values", "seed")

    def __init__(self, seed: int, values: Array) -> None:
        self.seed = seed
        self._values = values
        self._pending_hashes = bytearray()

    @property
    def values(self) -> Array:
        self._flush()
        return self._values

    def _insert_hashes(self, hash_buffer: bytes) -> None:
        values = self._values.copy()  # It may be a row of a shared matrix.
        starts, group_ids, hashes = build_kernel_arguments(hash_buffer, len(values))
        permutation_table = get_permutations(len(values), self.seed)
        add_tokens(values, starts, group_ids, hashes[0].astype(np.uint32), permutation_table)
        self._values = values

    def merge(self, other: MinHashState) -> Self:
        if type(other) is not MinHashState or repr(other) != repr(self):
            raise make_state_mismatch_error(self, other)
        self._values = np.minimum(self._values, other.values)
        return self

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, MinHashState):
            return False
        return other.seed == self.seed and np.array_equal(self.values, other.values)

    def __reduce__(self) -> tuple[Any, ...]:
        return MinHashState, (self.seed, self.values)

    def __repr__(self) -> str:
        return f"MinHashState(num_perm={len(self._values)}, seed={self.seed})"
