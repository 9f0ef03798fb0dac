"""The base classes of sketches and of their accumulators and aggregators."""

from collections.abc import Callable
from statistics import NormalDist
from typing import Any, Self

import numpy as np
import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal._internal.jit import Array
from monoidal._internal.threads import parallel_map
from monoidal.monoids.accumulator import Accumulator
from monoidal.monoids.builtin_aggregator import BuiltinAggregator, bind_accumulator
from monoidal.monoids.inputs.items import Items, chunk_items
from monoidal.monoids.inputs.selectors import Field
from monoidal.values.columns.column_hashing import hash_column
from monoidal.values.columns.conversion import to_object_column
from monoidal.values.equality import BUILTIN_TYPES, to_builtin

#: The size limit of one sketch.
MAX_SKETCH_BYTES = 1 << 30
UINT64_MASK = (1 << 64) - 1
#: A value of any other type is null if `to_builtin` converts it to None, as it does `pd.NA`.
NON_NULL_TYPES = BUILTIN_TYPES - {type(None)}


class Sketch:
    """Equality compares the results of `__reduce__`, which must depend on the content alone."""

    __slots__ = ()

    def add(self, value: object) -> None:
        """Add `value`, unless it is null. Raise `MonoidalError` if its type is unsupported."""
        raise NotImplementedError

    def merge(self, other: Any) -> Self:
        """Merge `other` into this sketch and return it.

        Raises:
            MonoidalError: `other` has a different type or different parameters.
        """
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.__reduce__() == other.__reduce__()


class SketchAccumulator[S: Sketch](Accumulator[S]):
    def add(self, state: S, value: object) -> S:
        state.add(value)
        return state

    def merge(self, state: S, other: S) -> S:
        return state.merge(other)

    def copy_state(self, state: S) -> S:
        """Return a copy of `state`. Raise an error if it has other parameters."""
        return self.zero().merge(state)


class SketchAggregator[S: Sketch](BuiltinAggregator[Any, S, S]):
    """An aggregator whose result is the sketch itself."""

    def __init__(
        self, accumulator: SketchAccumulator[S], field: Field, *constants: object, name: str | None
    ) -> None:
        """`constants` are the arguments that follow `field`."""
        self._accumulator = accumulator
        super().__init__(
            bind_accumulator(accumulator, field), arguments=[field, *constants], name=name
        )

    def finalize(self, *states: S) -> S:
        return self._accumulator.copy_state(states[0])

    def finalize_groups(self, *states: pl.Series) -> pl.Series:
        return to_object_column(self._accumulator.to_states(states[0]))


def validate_probability(name: str, value: object) -> float:
    number = to_builtin(value)
    if type(number) is not float or not 0 < number < 1:
        raise MonoidalError(f"`{name}` must be between 0 and 1; got {value!r:.60}")
    return number


def get_z_score(confidence: float) -> float:
    """Return the two-sided critical value of the standard normal distribution."""
    return -NormalDist().inv_cdf((1 - validate_probability("confidence", confidence)) / 2)


def query_values(values: object, query: Callable[[Array], Array], dtype: type) -> Array:
    """Apply `query` to the hashes of a column, an array or an iterable. Nulls give zero."""

    def query_chunk(items: Items) -> Array:
        results: Array = query(hash_column(items.column)).view(dtype)
        is_valid = items.get_validity_mask()
        return results if is_valid is None else np.where(is_valid, results, dtype(0))

    chunk_results = parallel_map(query_chunk, chunk_items(values, None))
    return np.concatenate([np.empty(0, dtype), *chunk_results])
