"""The compiled operations of a `Monoid` that has a `dtype`."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from monoidal._internal.errors import UnsuitableValueError
from monoidal.monoids.compiled.state_function import StateFunction
from monoidal.monoids.compiled.state_layout import StateLayout


class CompiledMonoid:
    """Compiles each operation on first use. The operations do not validate their arguments."""

    def __init__(
        self,
        layout: StateLayout,
        zero: object,
        plus: Callable[[Any, Any], Any],
        inverse: Callable[[Any], Any] | None,
    ) -> None:
        self.layout = layout
        try:
            self.zero = layout.convert_state(zero)
        except UnsuitableValueError as error:
            raise UnsuitableValueError(f"zero: {error}") from None
        self.python_plus = plus
        self.python_inverse = inverse

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledMonoid, (self.layout, self.zero, self.python_plus, self.python_inverse)

    @cached_property
    def plus(self) -> Callable[[Any, Any], Any]:
        return self.plus_function.compile(self.layout.numba_type, self.layout.numba_type)

    @cached_property
    def invert(self) -> Callable[[Any], Any]:
        return self.inverse_function.compile(self.layout.numba_type)

    @cached_property
    def plus_function(self) -> StateFunction:
        """Any kernel can call its `dispatcher` on two states, as `grouped_reduction` does."""
        function = StateFunction(self.python_plus, "plus", self.layout, arity=2)
        function.compile(self.layout.numba_type, self.layout.numba_type)
        return function

    @cached_property
    def inverse_function(self) -> StateFunction:
        function = StateFunction(self.python_inverse, "inverse", self.layout, arity=1)
        function.compile(self.layout.numba_type)
        return function

    @cached_property
    def cast_function(self) -> StateFunction:
        """Converts a value that `layout.convert_state` accepts."""
        return StateFunction(None, "cast", self.layout, arity=1)
