"""`Monoid`: an identity element and an associative binary operation."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

from monoidal._internal.errors import MonoidalError
from monoidal.monoids.compiled.compiled_monoid import CompiledMonoid
from monoidal.monoids.compiled.state_layout import StateDType, StateLayout


class Monoid[S]:
    """A set of states of type `S`, with an identity and an associative operation.

    >>> greatest = Monoid(zero=lambda: 0, plus=max, commutative=True)
    >>> greatest.plus(greatest.zero(), 3)
    3
    >>> Monoid(int, lambda a, b: a + b, commutative=True, dtype="uint8")([200, 100])
    44

    Args:
        zero: Returns a new identity state on each call.
        plus: Combines two states. It must be pure and associative.
        commutative: Whether `plus(a, b)` always equals `plus(b, a)`. Engines do not preserve order,
            so they reject a monoid that is not commutative.
        codec: A function from a state to built-in values, and its inverse. It is needed to store
            states that are not made of built-in values.
        inverse: Returns the state that cancels its argument: `plus(a, inverse(a)) == zero()`. It
            must be pure. `Aggregator.subtract` requires it.
        dtype: The NumPy dtype of a state that is a number, such as "int64", or a tuple of dtypes
            for a tuple of numbers. `plus`, `inverse` and an aggregator's `prepare` are then
            compiled with Numba on first use. Their results are cast to `dtype`, so integers wrap.

    Raises:
        TypeError: If `zero` is not callable.
        MonoidalError: If `dtype` is not supported, does not fit `zero()`, or is set with `codec`.
    """

    commutative: bool
    codec: tuple[Callable[[S], Any], Callable[[Any], S]] | None = None
    #: NumPy's name of the `dtype`, a tuple of such names, or None.
    dtype: str | tuple[str, ...] | None = None
    #: The operations that replace the user's functions if there is a `dtype`.
    compiled: CompiledMonoid | None = None
    _inverse: Callable[[S], S] | None = None

    def __init__(
        self,
        zero: Callable[[], S],
        plus: Callable[[S, S], S],
        *,
        commutative: bool,
        codec: tuple[Callable[[S], Any], Callable[[Any], S]] | None = None,
        inverse: Callable[[S], S] | None = None,
        dtype: StateDType | None = None,
    ) -> None:
        if not callable(zero):
            raise TypeError(
                f"zero must return a new state on each call; write zero=lambda: {zero!r}"
            )
        self._zero = zero
        self._plus = plus
        self.commutative = commutative
        self.codec = codec
        self._inverse = inverse
        if dtype is not None:
            if codec is not None:
                raise MonoidalError("a monoid with a `dtype` is stored as numbers; remove `codec`")
            self.compiled = CompiledMonoid(StateLayout.parse(dtype), zero(), plus, inverse)
            self.dtype = self.compiled.layout.dtype

    def __call__(self, states: Iterable[S | None]) -> S:
        """Combine `states` from left to right, skipping None."""
        non_null_states = (state for state in states if state is not None)
        return reduce(self.plus, non_null_states, self.zero())

    def zero(self) -> S:
        """Return a new identity state: `plus(zero(), a) == a == plus(a, zero())`."""
        return self._zero() if self.compiled is None else self.compiled.zero

    def plus(self, a: S, b: S) -> S:
        """Combine `a` and `b`, mutating neither: `plus(plus(a, b), c) == plus(a, plus(b, c))`."""
        if self.compiled is None:
            return self._plus(a, b)
        convert = self.compiled.layout.convert_state
        return self.compiled.plus(convert(a), convert(b))  # type: ignore[no-any-return]

    @property
    def has_inverse(self) -> bool:
        """Whether `invert` is defined, which makes the monoid a group."""
        return self._inverse is not None

    def invert(self, state: S) -> S:
        """Return the state that cancels `state`, without mutating it.

        Raises:
            MonoidalError: If the monoid has no inverse.
        """
        if self._inverse is None:
            raise MonoidalError("this monoid has no inverse; set `inverse` on it")
        if self.compiled is None:
            return self._inverse(state)
        return self.compiled.invert(self.compiled.layout.convert_state(state))  # type: ignore[no-any-return]
