"""The `MinHash` aggregator and its accumulator."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import batched, chain
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from monoidal._internal.errors import UnsuitableValueError
from monoidal._internal.jit import Array
from monoidal._internal.validation import validate_integer
from monoidal.monoids.accumulator import validate_state
from monoidal.monoids.builtin_aggregator import (
    FIELD_PARAMETER,
    BuiltinAggregator,
    Parameter,
    bind_accumulator,
)
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.inputs.selectors import Field
from monoidal.sketches.base import fixed_size_kernels
from monoidal.sketches.base.fixed_size import FixedSizeSketchAccumulator
from monoidal.sketches.minhash import kernels
from monoidal.sketches.minhash.sketch import MAX_HASH, MinHashState, get_permutations
from monoidal.values.columns.buffers import split_list_column
from monoidal.values.columns.conversion import to_values
from monoidal.values.columns.grouping import Groups
from monoidal.values.equality import to_builtin

if TYPE_CHECKING:
    from monoidal.sketches.minhash.signature import Signature

MAX_PERMUTATIONS = 1 << 16
_DOCUMENTS_PER_CHUNK = 512


@dataclass(frozen=True)
class MinHashAccumulator(FixedSizeSketchAccumulator[MinHashState]):
    num_perm: int
    seed: int
    word_type = np.uint32
    initial_word = MAX_HASH
    merge_operation = fixed_size_kernels.MINIMUM

    @property
    def size(self) -> int:
        return self.num_perm

    def zero(self) -> MinHashState:
        return MinHashState(self.seed, np.full(self.num_perm, MAX_HASH, np.uint32))

    def serialize(self, state: MinHashState) -> bytes:
        return self.copy_state(state).values.astype("<u4").tobytes()

    def deserialize(self, data: Any) -> MinHashState:
        is_valid = type(data) is bytes and len(data) == 4 * self.num_perm
        validate_state(is_valid, f"{self.num_perm} minima")
        return MinHashState(self.seed, np.frombuffer(data, "<u4").astype(np.uint32))

    def insert_hashes(self, words: Array, starts: Array, group_ids: Array, hashes: Array) -> None:
        permutation_table = get_permutations(self.num_perm, self.seed)
        kernels.add_tokens(words, starts, group_ids, hashes[0], permutation_table)

    def to_states(self, states: pl.Series) -> list[MinHashState]:
        return [MinHashState(self.seed, values) for values in self.to_tables(states)]


class MinHash(BuiltinAggregator[Any, MinHashState, "Signature"]):
    """A signature of the set of values, from which its similarity to other sets is estimated.

    >>> first, second = MinHash()(range(0, 300)), MinHash()(range(100, 400))
    >>> round(first.jaccard(second), 1)
    0.5

    The result is a `datasketch.MinHash`, which `datasketch.MinHashLSH` accepts. The standard error
    of a similarity J is sqrt(J * (1 - J) / num_perm).

    Args:
        field: The input field, expression or function; by default the item itself.
        num_perm: The number of permutations, from 1 to 2**16.
        seed: Selects the permutations. Only signatures with the same seed are comparable.
        name: Identifies a function given as `field` in stored states.

    Raises:
        MonoidalError: `num_perm` or `seed` is out of range.
    """

    example = "min_hash(s, num_perm=128)"
    parameters = (FIELD_PARAMETER, Parameter("num_perm", int, 128), Parameter("seed", int, 1))

    def __init__(
        self, field: Field = None, num_perm: int = 128, seed: int = 1, *, name: str | None = None
    ) -> None:
        num_perm = validate_integer("num_perm", num_perm, 1, MAX_PERMUTATIONS)
        seed = validate_integer("seed", seed, 0, 2**32 - 1)
        self._accumulator = MinHashAccumulator(num_perm, seed)
        super().__init__(
            bind_accumulator(self._accumulator, field), arguments=[field, num_perm, seed], name=name
        )

    def finalize(self, *states: MinHashState) -> Signature:
        from monoidal.sketches.minhash.signature import Signature

        return Signature.from_values(states[0].seed, states[0].values)

    def signatures(self, documents: Iterable[Iterable[object]] | pl.Series) -> Array:
        """Return a uint32 matrix with the `hashvalues` of each document, without datasketch.

        >>> MinHash(num_perm=4).signatures([["a", "b"], ["b"], []]).shape
        (3, 4)

        A document is a collection of items; a Polars column of lists is fastest.
        """
        if isinstance(documents, pl.Series):
            if isinstance(documents.dtype, pl.List):
                offsets, tokens = split_list_column(documents.fill_null([]))
                return self._compute_signatures(Items(tokens), np.diff(offsets))
            documents = to_values(documents)
        matrices = [np.empty((0, self._accumulator.num_perm), np.uint32)]
        for chunk in batched(map(_list_tokens, documents), _DOCUMENTS_PER_CHUNK, strict=False):
            chunk_tokens = Items(list(chain.from_iterable(chunk)))
            lengths = np.array(list(map(len, chunk)))
            matrices.append(self._compute_signatures(chunk_tokens, lengths))
        return np.concatenate(matrices)

    def bulk(self, documents: Iterable[Iterable[object]] | pl.Series) -> list[Signature]:
        """Return the result for each document.

        >>> MinHash().bulk([["a", "b"], ["c"]]) == [MinHash()(["a", "b"]), MinHash()(["c"])]
        True
        """
        seed = self._accumulator.seed
        return [self.finalize(MinHashState(seed, values)) for values in self.signatures(documents)]

    def _compute_signatures(self, tokens: Items, lengths: Array) -> Array:
        document_ids = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
        (states,) = self.plan.update_groups(tokens, Groups(document_ids, len(lengths)))
        if states.dtype == pl.Null:
            return np.tile(self._accumulator.zero().values, (len(lengths), 1))
        return self._accumulator.to_tables(states)


def _list_tokens(document: object) -> list[object]:
    if to_builtin(document) is None:
        return []
    if isinstance(document, str | bytes) or not isinstance(document, Iterable):
        raise UnsuitableValueError(
            f"a document must be a collection of tokens; got {document!r:.60}"
        )
    return list(document)
