"""The bitwise AND, OR and XOR of integers."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import polars as pl

from monoidal._internal.errors import UnsuitableValueError
from monoidal.monoids.accumulator import validate_state
from monoidal.monoids.builtin_aggregator import BuiltinAggregator, bind_accumulator
from monoidal.monoids.fixed_width import NullableAccumulator
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.inputs.selectors import Field
from monoidal.monoids.monoid import Monoid
from monoidal.values.columns.conversion import upcast_column
from monoidal.values.columns.grouping import Groups
from monoidal.values.equality import to_builtin


@dataclass(frozen=True)
class BitwiseAccumulator(NullableAccumulator[int]):
    """Takes integers of any size, in two's complement. Those of 64 bits are vectorized."""

    unsigned: NullableAccumulator[int]

    @classmethod
    def create(cls, operation: Callable[[int, int], int], identity: int) -> BitwiseAccumulator:
        signed = Monoid(partial(int, identity), operation, commutative=True, dtype="int64")
        unsigned_zero = partial(int, identity % 2**64)
        unsigned = Monoid(unsigned_zero, operation, commutative=True, dtype="uint64")
        return cls(signed, NullableAccumulator(unsigned))

    def convert_input(self, value: object) -> int:
        if not isinstance(integer := to_builtin(value), int):
            raise UnsuitableValueError(f"expected an integer; got {value!r:.60}")
        return integer

    def update_groups(self, inputs: Sequence[Items], groups: Groups) -> pl.Series | None:
        states = super().update_groups(inputs, groups)
        if states is None:
            states = self.unsigned.update_groups(inputs, groups)
        return None if states is None else upcast_column(states)

    def deserialize(self, data: Any) -> int | None:
        validate_state(data is None or type(data) is int, "an integer")
        return self.merge(None, data)


class _Bitwise(BuiltinAggregator[Any, int | None, int | None]):
    accumulator: ClassVar[BitwiseAccumulator]

    def __init__(self, field: Field = None, *, name: str | None = None) -> None:
        super().__init__(bind_accumulator(self.accumulator, field), arguments=[field], name=name)

    def finalize_groups(self, *states: pl.Series) -> pl.Series:
        return states[0]


class BitAnd(_Bitwise):
    """The bits that are set in every integer, or None if there are no values.

    >>> BitAnd()([0b110, None, 0b011])
    2

    Args:
        field: A field name, expression or function. By default the item itself.
        name: Identifies a function in stored states.
    """

    example = "bit_and(i)"
    accumulator = BitwiseAccumulator.create(operator.and_, -1)


class BitOr(_Bitwise):
    """The bits that are set in any integer, or None if there are no values.

    >>> BitOr()([0b110, None, 0b011])
    7

    Args:
        field: A field name, expression or function. By default the item itself.
        name: Identifies a function in stored states.
    """

    example = "bit_or(i)"
    accumulator = BitwiseAccumulator.create(operator.or_, 0)


class BitXor(_Bitwise):
    """The bits that are set in an odd number of integers, or None if there are no values.

    >>> BitXor()([0b110, None, 0b011])
    5

    Args:
        field: A field name, expression or function. By default the item itself.
        name: Identifies a function in stored states.
    """

    example = "bit_xor(i)"
    accumulator = BitwiseAccumulator.create(operator.xor, 0)
