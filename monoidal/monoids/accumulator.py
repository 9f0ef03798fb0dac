"""The `Accumulator` interface, which every aggregator is built from, and its state codec."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal._internal.jit import Array
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.monoid import Monoid
from monoidal.values.columns.grouping import Groups
from monoidal.values.columns.ranges import Ranges
from monoidal.values.encoding import decode, encode

#: The sign of a state that is below zero unless its inputs from format version 1 cover the deficit.
UNCOUNTED_SIGN = -2


class Accumulator[S](Monoid[S]):
    """A monoid with an input step, an optional vectorized path, and a stored representation.

    An engine calls the members in this order, and each step may run in a different process:

    | Step    | Scalar path: one state | Vectorized path: a column with one state per group |
    |---------|------------------------|----------------------------------------------------|
    | update  | `zero`, `add`          | `update_groups`                                    |
    | merge   | `merge`                | `merge_groups`                                     |
    | invert  | `invert`               | `invert_groups`                                    |
    | check   | `compare_to_zero`      | `compare_groups_to_zero`                           |
    | store   | `serialize`            | `state_codec.encode_column`                        |
    | load    | `deserialize`          | `state_codec.decode_column`                        |
    | present | `Aggregator.finalize`  | `Aggregator.finalize_groups`                       |

    The scalar path is required, and is the specification. A vectorized method may return None for
    any input, such as an unsupported dtype; the caller then runs the scalar path, converting with
    `to_states`. Neither path receives null inputs (see `required_input_count`), and the vectorized
    path never receives null states or a column of Python objects as states.

    The inverse is optional: set `has_inverse` and define `invert`. Subtraction is a merge with the
    inverse. States below zero must merge like any other, and cancel to exactly the state `zero()`.

    An accumulator holds parameters only, and threads share it. Make a subclass a frozen dataclass:
    equal accumulators with equal inputs share one state, as the sums of a mean and a variance do.
    `Aggregator(accumulator)` makes it an aggregator. For a state of a few numbers, use a `Monoid`
    with a `dtype`, from which all of these members are derived.

    >>> from monoidal import Aggregator
    >>> class Distinct(Accumulator):
    ...     def zero(self):
    ...         return set()
    ...     def add(self, state, value):
    ...         return state | {value}
    ...     def merge(self, state, other):
    ...         return state | other
    >>> Aggregator(Distinct(), present=len)("banana")
    3
    """

    commutative = True
    #: Whether `invert` is defined.
    has_inverse = False
    #: How many leading inputs must be non-null for a row to be added. None means all inputs.
    required_input_count: int | None = None
    #: Whether order and grouping may change the state. The laws then use `is_within_bounds`.
    varies_with_order = False
    #: Whether a state may grow with its input, and so is costly to convert to Python objects.
    grows = False
    #: Whether a string input is always an error.
    requires_numbers = False
    #: Whether an input is itself an element of the monoid, as in a sum but not in a count.
    inputs_are_states = False

    def __init__(self) -> None:
        """Take no functions, unlike `Monoid`: a subclass overrides methods."""

    @property
    def runs_user_code(self) -> bool:
        """Whether it calls a user's function, which must not run on several threads at once."""
        return False

    def zero(self) -> S:
        """Return a new state of no inputs."""
        raise NotImplementedError

    def add(self, state: S, value: Any) -> S:
        """Return `state` with `value` added; may mutate `state`. Several inputs come as a tuple."""
        raise NotImplementedError

    def add_values(self, state: S, values: list[Any]) -> S:
        """Return `state` after `add` of each of `values`. A subclass may do so faster."""
        return reduce(self.add, values, state)

    def add_array(self, state: S, values: Array) -> S:
        """Return `add_values` of a NumPy array of numbers. A subclass may do so faster."""
        return self.add_values(state, values.tolist())

    def merge(self, state: S, other: S) -> S:
        """Return the merged state. May mutate `state`; must not mutate or retain `other`."""
        raise NotImplementedError

    def plus(self, a: S, b: S) -> S:
        return self.merge(self.merge(self.zero(), a), b)

    def compare_to_zero(self, state: S) -> int:
        """Return 0 for the zero state, -1 for one that no inputs can produce, and otherwise 1.

        Only an inverse leads below zero, as when a count is negative. By default no state does.
        """
        return 0 if _are_equal(self.serialize(state), self.serialize(self.zero())) else 1

    def is_within_bounds(self, state: S, values: Sequence[Any]) -> bool:
        """Return whether the error bounds of `state` hold for `values`, its complete input."""
        raise NotImplementedError

    def update_groups(self, inputs: Sequence[Items], groups: Groups) -> pl.Series | None:
        """Aggregate `inputs` by `groups.ids`. Return one state per group, also for empty groups."""
        return None

    def merge_groups(self, states: pl.Series, groups: Groups) -> pl.Series | None:
        """Merge `states` by `groups.ids`, in row order. Return one state per group."""
        return None

    def merge_windows(self, states: pl.Series, ranges: Ranges) -> pl.Series | None:
        """Merge each of the sliding `ranges` of `states`. An optional kernel, for small states."""
        return None

    def invert_groups(self, states: pl.Series) -> pl.Series | None:
        """Return the inverse of each state."""
        return None

    def compare_groups_to_zero(self, states: pl.Series) -> Array | None:
        """Return `compare_to_zero` of each state, as an integer array."""
        return None

    def to_states(self, states: pl.Series) -> list[S]:
        """Convert a column that the vectorized path returned to states of the scalar path."""
        return states.to_list()

    def serialize(self, state: S) -> Any:
        """Return built-in values that depend on the inputs, and not on their order or grouping."""
        return state

    def deserialize(self, data: Any) -> S:
        """Invert `serialize`. `data` comes from a file, so raise `ValueError` if it is invalid."""
        return data  # type: ignore[no-any-return]

    def upgrade(self, state: S) -> S:
        """Convert a state that was loaded from format version 1. May mutate `state`."""
        return state

    def upgrade_groups(self, states: pl.Series) -> pl.Series:
        """Vectorize `upgrade`, for a column from `state_codec.decode_column`."""
        return states

    @property
    def state_codec(self) -> StateCodec[S]:
        """The representation of the states in a state file. Changing it breaks stored files."""
        return StateCodec(self)


class StateCodec[S]:
    """Converts states to and from the cells of one column of a state file.

    By default a cell is the binary encoding of `Accumulator.serialize`. A subclass chooses a layout
    close to the vectorized states, so that a million states need no Python object each.
    `encode_state` and `decode_state` are the specification. They run where the column methods
    return None.
    """

    #: The dtype of the cells, or None if it depends on the values.
    dtype: type[pl.DataType] | None = pl.Binary

    def __init__(self, accumulator: Accumulator[S]) -> None:
        self.accumulator = accumulator

    def encode_state(self, state: S) -> Any:
        return encode(self.accumulator.serialize(state))

    def decode_state(self, cell: Any) -> S:
        return self.accumulator.deserialize(decode(cell))

    def encode_column(self, states: pl.Series) -> pl.Series | None:
        return None

    def decode_column(self, cells: pl.Series) -> pl.Series | None:
        return None


def _are_equal(left: Any, right: Any) -> bool:
    """Like `==`, which raises for NumPy arrays in a tuple, a list or a dict."""
    if isinstance(left, dict) and isinstance(right, dict) and left.keys() == right.keys():
        return all(_are_equal(value, right[key]) for key, value in left.items())
    if isinstance(left, tuple | list) and isinstance(right, tuple | list):
        return len(left) == len(right) and all(map(_are_equal, left, right, strict=True))
    if isinstance(left, np.ndarray) or isinstance(right, np.ndarray):
        return np.array_equal(left, right)
    return bool(left == right)


def make_state_mismatch_error(expected: object, actual: object) -> MonoidalError:
    return MonoidalError(f"cannot merge incompatible states: {expected!s:.200} and {actual!s:.200}")


def make_uncounted_error() -> MonoidalError:
    return MonoidalError(
        "it has items from a state of format version 1, which lacks the counts that subtraction"
        " requires; aggregate those items again"
    )


def validate_state(condition: object, expected: str) -> None:
    if not condition:
        raise MonoidalError(f"damaged state: expected {expected}")


@dataclass(frozen=True)
class MonoidAccumulator[S](Accumulator[S]):
    """Adapts a `Monoid` and a `prepare` function, on the scalar path."""

    monoid: Monoid[S]
    prepare: Callable[[Any], S] | None

    @property
    def commutative(self) -> bool:  # type: ignore[override]
        return self.monoid.commutative

    @property
    def has_inverse(self) -> bool:  # type: ignore[override]
        return self.monoid.has_inverse

    @property
    def runs_user_code(self) -> bool:
        return True

    def zero(self) -> S:
        return self.monoid.zero()

    def add(self, state: S, value: Any) -> S:
        return self.monoid.plus(state, value if self.prepare is None else self.prepare(value))

    def merge(self, state: S, other: S) -> S:
        return self.monoid.plus(state, other)

    def plus(self, a: S, b: S) -> S:
        return self.merge(a, b)  # It mutates neither.

    def invert(self, state: S) -> S:
        return self.monoid.invert(state)

    def compare_to_zero(self, state: S) -> int:
        if isinstance(self.monoid, Accumulator):
            return self.monoid.compare_to_zero(state)
        return super().compare_to_zero(state)

    def serialize(self, state: S) -> Any:
        if isinstance(self.monoid, Accumulator):
            return self.monoid.serialize(state)
        return self.monoid.codec[0](state) if self.monoid.codec else state

    def deserialize(self, data: Any) -> S:
        if isinstance(self.monoid, Accumulator):
            return self.monoid.deserialize(data)  # type: ignore[no-any-return]
        return self.monoid.codec[1](data) if self.monoid.codec else data

    def upgrade(self, state: S) -> S:
        return self.monoid.upgrade(state) if isinstance(self.monoid, Accumulator) else state


@dataclass(frozen=True)
class StateMonoid[S](Accumulator[S]):
    """The monoid of an accumulator whose `inputs_are_states`: `add` takes an input or a state."""

    accumulator: Accumulator[S]

    @property
    def has_inverse(self) -> bool:  # type: ignore[override]
        return self.accumulator.has_inverse

    def zero(self) -> S:
        return self.accumulator.zero()

    def add(self, state: S, value: Any) -> S:
        if type(value) is type(state):
            return self.accumulator.merge(state, value)
        return self.accumulator.add(state, value)

    def merge(self, state: S, other: S) -> S:
        return self.accumulator.merge(state, other)

    def invert(self, state: S) -> S:
        return self.accumulator.invert(self.add(self.zero(), state))

    def compare_to_zero(self, state: S) -> int:
        return self.accumulator.compare_to_zero(state)

    def update_groups(self, inputs: Sequence[Items], groups: Groups) -> pl.Series | None:
        return self.accumulator.update_groups(inputs, groups)

    def merge_groups(self, states: pl.Series, groups: Groups) -> pl.Series | None:
        return self.accumulator.merge_groups(states, groups)

    def invert_groups(self, states: pl.Series) -> pl.Series | None:
        return self.accumulator.invert_groups(states)

    def compare_groups_to_zero(self, states: pl.Series) -> Array | None:
        return self.accumulator.compare_groups_to_zero(states)

    def to_states(self, states: pl.Series) -> list[S]:
        return self.accumulator.to_states(states)

    def serialize(self, state: S) -> Any:
        return self.accumulator.serialize(state)

    def deserialize(self, data: Any) -> S:
        return self.accumulator.deserialize(data)

    def upgrade(self, state: S) -> S:
        return self.accumulator.upgrade(state)
