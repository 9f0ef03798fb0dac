"""The values with the highest or lowest ranks. Among equal ranks, smaller values come first."""

from collections.abc import Callable
from typing import Any, ClassVar

import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal._internal.validation import validate_integer
from monoidal.monoids.aggregators.canonical_values import RankedValues, to_canonical_value
from monoidal.monoids.aggregators.ranking import MAX_K
from monoidal.monoids.aggregators.top_k_accumulator import TopKAccumulator
from monoidal.monoids.builtin_aggregator import (
    FIELD_PARAMETER,
    BuiltinAggregator,
    Parameter,
    bind_accumulator,
)
from monoidal.monoids.inputs.selectors import Field


class _FirstK[V = Any](BuiltinAggregator[Any, RankedValues, list[V]]):
    descending: ClassVar[bool]
    parameters = (FIELD_PARAMETER, Parameter("k", int, 10), Parameter("by", Field))
    requires_field = False

    def __init__(
        self,
        field: Callable[[Any], V] | Field = None,
        k: int = 10,
        by: Field = None,
        *,
        name: str | None = None,
    ) -> None:
        k = validate_integer("k", k, maximum=MAX_K)
        self._top_k = TopKAccumulator(k, self.descending, has_rank_input=by is not None)
        fields = [field] if by is None else [field, by]
        super().__init__(
            bind_accumulator(self._top_k, *fields), arguments=[field, k, by], name=name
        )

    def finalize(self, *states: RankedValues) -> list[V]:
        return [to_canonical_value(value) for value, _ in states[0]]

    def finalize_groups(self, *states: pl.Series) -> pl.Series:
        return self._top_k.get_value_lists(states[0])


class TopK[V = Any](_FirstK[V]):
    """The `k` largest values, or those with the largest `by`, in descending order.

    >>> TopK(k=2)([3, 9, 1, 9])
    [9, 9]
    >>> TopK(k=2, by=len)(["fig", "pear", "lime"])
    ['lime', 'pear']

    Args:
        field: A field name, expression or function. By default the item itself.
        k: The maximum length of the result.
        by: The rank, specified like `field`. By default the value.
        name: Identifies the functions in stored states.

    Raises:
        MonoidalError: If `k` is not a positive integer.
    """

    example = "top_k(s, 3, by=x)"
    descending = True


class BottomK[V = Any](_FirstK[V]):
    """The `k` smallest values, or those with the smallest `by`, in ascending order.

    It takes the same arguments as `TopK`.

    >>> BottomK(k=2)([3, 9, None, 1])
    [1, 3]
    """

    example = "bottom_k(x, 3)"
    descending = False


class _ExtremumBy[V = Any](BuiltinAggregator[Any, RankedValues, V | None]):
    descending: ClassVar[bool]
    parameters = (FIELD_PARAMETER, Parameter("by", Field))
    requires_field = False

    def __init__(
        self, field: Callable[[Any], V] | Field = None, by: Field = None, *, name: str | None = None
    ) -> None:
        if by is None:
            raise MonoidalError(f"{type(self).__name__} requires by=, as in {self.example!r}")
        self._top_k = TopKAccumulator(1, self.descending)
        super().__init__(bind_accumulator(self._top_k, field, by), arguments=[field, by], name=name)

    def finalize(self, *states: RankedValues) -> V | None:
        (pairs,) = states
        return to_canonical_value(pairs[0][0]) if pairs else None

    def finalize_groups(self, *states: pl.Series) -> pl.Series:
        return self._top_k.get_value_lists(states[0]).list.first()


class MinBy[V = Any](_ExtremumBy[V]):
    """The value with the smallest `by`: the earliest, if `by` is a time.

    >>> MinBy("page", by="at")([{"page": "cart", "at": 2}, {"page": "home", "at": 1}])
    'home'

    Args:
        field: A field name, expression or function. By default the item itself, such as a row.
        by: The rank, specified like `field`.
        name: Identifies the functions in stored states.

    Raises:
        MonoidalError: If `by` is not set.
    """

    example = "min_by(s, x)"
    descending = False


class MaxBy[V = Any](_ExtremumBy[V]):
    """The value with the largest `by`: the latest, if `by` is a time.

    It takes the same arguments as `MinBy`.

    >>> MaxBy(by="at")([{"page": "cart", "at": 2}, {"page": "home", "at": 1}])
    {'at': 2, 'page': 'cart'}
    """

    example = "max_by(x, s)"
    descending = True
