"""A user's `plus`, `inverse` or `prepare`, compiled to return states."""

import re
from collections.abc import Callable
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from monoidal._internal.errors import MonoidalError
from monoidal.monoids.compiled.functions import jit_closure, make_inlinable
from monoidal.monoids.compiled.intrinsics import (
    RESULT_MISMATCH,
    describe_type,
    make_cast,
    widen_integers,
)
from monoidal.monoids.compiled.state_layout import StateLayout

_ANSI_ESCAPE = re.compile(r"\x1b\[[0-9;]*m")
_UNSIGNED_ADVICE = "; to choose between a uint64 and a constant, write it as np.uint64(0)"
_SOURCE_LOCATION = re.compile(r'File "([^"]+)", line (\d+)')


class StateFunction:
    """`function`, with its result cast to `layout`. Both paths run the same compiled code.

    `parameter` is its name in errors. Without a `function`, it only casts its argument.
    """

    def __init__(
        self, function: Callable[..., Any] | None, parameter: str, layout: StateLayout, arity: int
    ) -> None:
        self._function = function
        self._parameter = parameter
        self._layout = layout
        #: Users' code is not cached on disk, where every edit would leave another file.
        self.caches_on_disk = isinstance(function, BuiltinFunctionType | np.ufunc | None)
        closure = _make_closure(function, layout, arity)
        #: The Numba function for kernels to call. Call `compile` first, for its clearer errors.
        self.dispatcher = jit_closure(closure, is_kernel=False, caches_on_disk=self.caches_on_disk)

    def compile(self, *argument_types: Any) -> Callable[..., Any]:
        """Return the function for Python to call. It does not validate its arguments."""
        try:
            return self.dispatcher.compile(argument_types)  # type: ignore[no-any-return]
        except Exception as error:  # Numba's errors have no common base class.
            raise self._make_error(argument_types, error) from None

    def _make_error(self, argument_types: tuple[Any, ...], error: Exception) -> MonoidalError:
        name = getattr(self._function, "__name__", type(self._function).__name__)
        if code := getattr(self._function, "__code__", None):
            name += f" ({code.co_filename}:{code.co_firstlineno})"
        return MonoidalError(
            f"cannot compile the {self._parameter} function {name} for"
            f" {' and '.join(map(describe_type, argument_types))}: {self._find_cause(error)}"
        )

    def _find_cause(self, error: Exception) -> str:
        """Reduce Numba's message, which has dozens of lines, to one."""
        message = _ANSI_ESCAPE.sub("", str(error))
        if mismatch := re.search(rf"{RESULT_MISMATCH} .*", message):
            cause = f"{mismatch[0]}; expected {describe_type(self._layout.numba_type)}"
            return cause + _UNSIGNED_ADVICE if "uint64" in self._layout.dtypes else cause
        lines = (line.strip(" >") for line in message.splitlines())
        causes = (line for line in lines if line and not line.startswith("Failed in "))
        cause = next(causes, type(error).__name__)
        if cause.endswith(":"):
            cause += f" {next(causes, '')}"
        location = _SOURCE_LOCATION.search(message)
        if location and not location[1].endswith("state_function.py"):
            cause = f"{cause.rstrip('.')}, at {location[1]}:{location[2]}"
        return cause


def _make_closure(
    function: Callable[..., Any] | None, layout: StateLayout, arity: int
) -> Callable[..., Any]:
    cast = make_cast(layout.numba_type)
    inlinable: Any = function and make_inlinable(function)

    def cast_value(value: Any) -> Any:
        return cast(value)

    def call_unary(value: Any) -> Any:
        return cast(inlinable(widen_integers(value)))

    def call_binary(left: Any, right: Any) -> Any:
        return cast(inlinable(widen_integers(left), widen_integers(right)))

    if function is None:
        return cast_value
    return call_unary if arity == 1 else call_binary
