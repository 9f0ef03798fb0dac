"""The result of `MinHash`, in a module of its own because datasketch takes 0.5 s to import."""

import functools
from collections.abc import Iterable
from typing import Any

import datasketch

from monoidal._internal.errors import MonoidalError
from monoidal._internal.jit import Array
from monoidal.sketches.minhash.sketch import get_permutations, hash_token
from monoidal.values.equality import to_builtin


class Signature(datasketch.MinHash):  # type: ignore[misc]
    """A `datasketch.MinHash` whose tokens are hashed with Monoidal's hash.

    >>> from monoidal import MinHash
    >>> signature = MinHash()(["a", "b"])
    >>> signature.update("c")
    >>> signature.jaccard(MinHash()(["c", "b", "a"]))
    1.0
    """

    @classmethod
    def from_values(cls, seed: int, values: Array) -> Signature:
        signature = cls.__new__(cls)
        # The constructor would check the same permutations again for every document.
        signature.__dict__.update(
            _get_empty_minhash(len(values), seed).__dict__, hashvalues=values.copy()
        )
        return signature

    def _validate_compatible(self, other: datasketch.MinHash) -> datasketch.MinHash:
        """datasketch would compare signatures of different hash functions, and return zero."""
        if getattr(other, "hashfunc", hash_token) is not hash_token:
            raise MonoidalError(
                f"cannot combine {self} with a MinHash that hashes with {other.hashfunc}:"
                " create that one with hashfunc=signature.hashfunc"
            )
        if (len(other), other.seed) != (len(self), self.seed):
            other_parameters = f"num_perm={len(other)}, seed={other.seed}"
            raise MonoidalError(f"cannot combine {self} with a MinHash of {other_parameters}")
        return other

    def update(self, b: object) -> None:
        if to_builtin(b) is not None:
            super().update(b)

    def update_batch(self, b: Iterable[object]) -> None:
        super().update_batch([token for token in b if to_builtin(token) is not None])

    def jaccard(self, other: datasketch.MinHash) -> float:
        return float(super().jaccard(self._validate_compatible(other)))

    def merge(self, other: datasketch.MinHash) -> None:
        super().merge(self._validate_compatible(other))

    def copy(self) -> Signature:
        return self.from_values(self.seed, self.hashvalues)

    def __bytes__(self) -> bytes:
        """Return what `datasketch.LeanMinHash.deserialize(data, "<")` reads."""
        lean = datasketch.LeanMinHash(self)
        data = bytearray(lean.bytesize("<"))
        lean.serialize(data, "<")
        return bytes(data)

    def __reduce__(self) -> tuple[Any, ...]:
        return Signature.from_values, (self.seed, self.hashvalues)

    def __repr__(self) -> str:
        return f"Signature(num_perm={len(self)}, seed={self.seed})"


@functools.lru_cache(16)
def _get_empty_minhash(num_perm: int, seed: int) -> datasketch.MinHash:
    permutation_table = get_permutations(num_perm, seed)
    return datasketch.MinHash(
        num_perm, seed, hashfunc=hash_token, permutations=permutation_table, scheme="affine32"
    )
