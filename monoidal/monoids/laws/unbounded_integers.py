"""Finds where compiled functions wrap, by running them in Python as well."""

from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from monoidal._internal.errors import UnsuitableValueError
from monoidal.monoids.compiled.numeric_inputs import convert_input
from monoidal.monoids.fixed_width import FixedWidthAccumulator


def find_wrap(accumulator: FixedWidthAccumulator[Any], inputs: Sequence[object]) -> str | None:
    """Describe the first step over `inputs` in which an integer differs from Python's."""
    return next(filter(None, _compare_steps(accumulator, inputs)), None)


def _compare_steps(
    accumulator: FixedWidthAccumulator[Any], inputs: Sequence[object]
) -> Iterator[str | None]:
    """Each step starts from compiled states, so that rounded floats cause no difference."""
    monoid = accumulator.compiled_monoid
    state = monoid.zero
    for value in map(convert_input, inputs):
        if value is None:
            continue
        try:
            prepared = accumulator.prepare_state(value)
        except UnsuitableValueError as error:
            if not any(type(number) is int for number in _list_elements(value)):
                raise
            yield str(error)
            return
        if accumulator.prepare is not None:
            yield _compare_call("prepare", accumulator.prepare, [value], prepared)
        total = monoid.plus(state, prepared)
        yield _compare_call("plus", monoid.python_plus, [state, prepared], total)
        state = total
        if monoid.python_inverse is not None:
            yield _compare_call("inverse", monoid.python_inverse, [state], monoid.invert(state))


def _compare_call(
    name: str, function: Callable[..., object], arguments: list[object], actual: object
) -> str | None:
    try:
        with np.errstate(all="ignore"):
            expected = function(*arguments)
    except ArithmeticError, ValueError:
        return None  # Python has no result to compare, as for a division by zero.
    for number, expected_number in zip(*map(_list_elements, (actual, expected)), strict=True):
        is_integer = type(number) is int and isinstance(expected_number, Integral)
        if is_integer and number != expected_number:
            call = f"{name}({', '.join(map(repr, arguments))})"
            return f"{call} is {expected!r} in Python, but wraps to {actual!r}"
    return None


def _list_elements(value: object) -> Sequence[object]:
    return value if isinstance(value, tuple) else [value]
