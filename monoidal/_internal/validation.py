"""Validation of users' arguments. `name` is the parameter that an error message names."""

import math
from collections.abc import Iterable
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

from monoidal._internal.errors import MonoidalError


def validate_integer(name: str, value: Any, minimum: int = 1, maximum: float = math.inf) -> int:
    """Return `value` as an `int`, if it is an integer within the inclusive bounds."""
    if not (_is_number(value, Integral) and minimum <= value <= maximum):
        raise _make_range_error(name, value, "an integer", minimum, maximum)
    return int(value)


def validate_number(name: str, value: Any, minimum: float, maximum: float = math.inf) -> float:
    """Return `value` as a `float`, if it is a real number within the inclusive bounds."""
    if not (_is_number(value, Real, Decimal) and minimum <= value <= maximum):
        raise _make_range_error(name, value, "a number", minimum, maximum)
    return float(value) + 0.0  # Converts -0.0 to 0.0.


def validate_callables(*, optional: bool = False, **functions: object) -> None:
    for name, function in functions.items():
        if not (callable(function) or (optional and function is None)):
            raise MonoidalError(f"`{name}` must be callable; got {function!r:.60}")


def to_name_list(names: str | Iterable[str]) -> list[str]:
    """Return one column name, or an iterable of them, as a list."""
    is_collection = isinstance(names, Iterable) and not isinstance(names, str)
    name_list: list[Any] = list(names) if is_collection else [names]
    for name in name_list:
        if not isinstance(name, str):
            raise MonoidalError(f"expected the name of a column; got {name!r:.60}")
    return name_list


def _is_number(value: object, *number_types: type) -> bool:
    if isinstance(value, Decimal) and value.is_nan():  # It raises when it is compared.
        return False
    # `bool` and NumPy's `timedelta64` are subclasses of integer types.
    return isinstance(value, number_types) and type(value).__name__ not in ("bool", "timedelta64")


def _make_range_error(
    name: str, value: object, expected_type: str, minimum: float, maximum: float
) -> MonoidalError:
    bounds = f"from {minimum} to {maximum:,}" if maximum < math.inf else f"of at least {minimum}"
    return MonoidalError(f"`{name}` must be {expected_type} {bounds}; got {value!r:.60}")
