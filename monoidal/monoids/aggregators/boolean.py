"""Whether a condition holds for any item, or for all items."""

import operator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import polars as pl

from monoidal.monoids.bound_accumulator import BoundAccumulator
from monoidal.monoids.builtin_aggregator import BuiltinAggregator
from monoidal.monoids.fixed_width import NullableAccumulator
from monoidal.monoids.inputs.selectors import DerivedSelector, Field, create_selector, parse_field
from monoidal.monoids.monoid import Monoid


@dataclass(frozen=True)
class PredicateSelector(DerivedSelector):
    """Converts a condition's value to a Boolean."""

    def derive_value(self, value: Any) -> bool:
        return value if type(value) is bool else self.source.is_true(value)

    def derive_column(self, column: pl.Series) -> pl.Series | None:
        return column if column.dtype == pl.Boolean else None


class _Quantifier(BuiltinAggregator[Any, bool | None, bool | None]):
    accumulator: ClassVar[NullableAccumulator[bool]]

    def __init__(self, field: Field = None, *, name: str | None = None) -> None:
        condition = create_selector(parse_field(field) if isinstance(field, str) else field)
        bound = BoundAccumulator(self.accumulator, (PredicateSelector(condition),))
        super().__init__(bound, arguments=[field], name=name)

    def finalize(self, *states: bool | None) -> bool | None:
        return states[0]

    def finalize_groups(self, *states: pl.Series) -> pl.Series:
        return states[0]


class Exists(_Quantifier):
    """Whether a condition is true for any item; None if it is always null.

    >>> Exists("delay > 15")([{"delay": 20}, {"delay": 5}])
    True

    Args:
        field: A Boolean field, a SQL or Polars condition, or a function. By default the item.
        name: Identifies a function in stored states.
    """

    example = "exists(b)"
    accumulator = NullableAccumulator(Monoid(bool, operator.or_, commutative=True, dtype="bool"))


class ForAll(_Quantifier):
    """Whether a condition is true for all items where it is not null; None if there are none.

    >>> ForAll()([True, None]), ForAll()([True, False]), ForAll()([])
    (True, False, None)

    Args:
        field: A Boolean field, a SQL or Polars condition, or a function. By default the item.
        name: Identifies a function in stored states.
    """

    example = "for_all(b or s = 'a')"
    accumulator = NullableAccumulator(
        Monoid(partial(bool, True), operator.and_, commutative=True, dtype="bool")
    )
