"""Equality of values, the canonical representative of equal values, and the total order.

Equality is Python's `==`, except that all NaNs are equal.
"""

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from operator import attrgetter
from typing import Any
from uuid import UUID

from monoidal._internal.errors import UnsuitableValueError
from monoidal.values.beam_values import is_beam_row_type

#: A tuple that Python's `<` compares.
type OrderKey = tuple[Any, ...]

#: Types whose values are already normalized, and are the representatives of all equal values.
NORMALIZED_TYPES = frozenset({str, int, bytes, date, type(None)})
#: The most common types that `to_builtin` returns unchanged.
BUILTIN_TYPES = NORMALIZED_TYPES | {float, bool, dict, tuple}

_REPRESENTATION_RANKS = {int: 0, Decimal: 1, Fraction: 2, float: 3, bool: 4}

# The first element of a sort key.
(
    _NUMBER,
    _NAN,
    _STRING,
    _BYTES,
    _DATE,
    _NAIVE_DATETIME,
    _AWARE_DATETIME,
    _TIME,
    _DURATION,
    _UUID,
    _TUPLE,
    _SET,
    _DICT,
    _OTHER,
    _NULL,
) = range(15)
_TYPE_RANKS = {
    str: _STRING,
    bytes: _BYTES,
    date: _DATE,
    time: _TIME,
    timedelta: _DURATION,
    UUID: _UUID,
}


def to_builtin(value: Any) -> Any:
    """Convert a NumPy or pandas scalar, or a subclass of a built-in type, to the built-in type."""
    if type(value) in BUILTIN_TYPES:
        return value
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic):
        item = value.item()
        if type(item) is int and value.dtype.kind in "mM":
            # `item()` returns a time in nanoseconds as an integer.
            import pyarrow as pa

            return to_builtin(pa.array(numpy.array([value]))[0].as_py())
        return item
    pandas = sys.modules.get("pandas")
    if pandas and type(value).__module__.startswith("pandas"):
        if value is pandas.NA or value is pandas.NaT:
            return None
        if isinstance(value, pandas.Timestamp) and not value.nanosecond:
            return value.to_pydatetime()
        if isinstance(value, pandas.Timedelta) and not value.nanoseconds:
            return value.to_pytimedelta()
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return value if type(value) is bool else int(value)
    if isinstance(value, float):
        return float(value)
    return bytes(value) if isinstance(value, bytes | bytearray | memoryview) else value


def normalize_value(value: Any) -> Any:
    """Return `value` with one NaN object, 0.0 for -0.0, instants in UTC, and tuples for lists.

    >>> normalize_value([-0.0, float("nan")])
    (0.0, nan)
    """
    value_type = type(value)
    if value_type in NORMALIZED_TYPES:
        return value
    if value_type is float:
        # Containers compare by identity first, so a single NaN object makes all NaNs equal.
        return value + 0.0 if value == value else math.nan
    if isinstance(value, tuple | list):
        return tuple(map(normalize_value, value))
    if value_type is Decimal:
        if not value.is_finite():
            return math.nan if value.is_nan() else float(value)
        return value if value else value.copy_abs()
    builtin_value = to_builtin(value)
    if type(builtin_value) is not value_type:
        return normalize_value(builtin_value)
    if isinstance(value, datetime):
        return value.replace(fold=0) if value.utcoffset() is None else value.astimezone(UTC)
    return value


def get_representation_key(value: object) -> OrderKey:
    """Order equal, normalized values: int, Decimal (lowest scale first), Fraction, float, bool."""
    if type(value) is tuple:
        return tuple(map(get_representation_key, value))
    if isinstance(value, dict) and value.__hash__:  # A frozen key, whose entries are sorted.
        return tuple(map(get_representation_key, value.values()))
    scale = -int(value.as_tuple().exponent) if type(value) is Decimal else 0
    return _REPRESENTATION_RANKS.get(type(value), 0), scale


def choose_representative[T](left: T, right: T) -> T:
    """Return the one of two equal, normalized values that appears in results."""
    return right if get_representation_key(right) < get_representation_key(left) else left


def get_sort_key(value: Any) -> OrderKey:
    """Order values of any types: numbers, NaN, text, bytes, times, collections, others, None.

    >>> sorted([None, "a", float("nan"), 2.5, 1], key=get_sort_key)
    [1, 2.5, nan, 'a', None]
    """
    value = normalize_value(value)
    value_type = type(value)
    if value_type in _REPRESENTATION_RANKS:
        return (_NUMBER, value) if value == value else (_NAN,)
    if value_type in _TYPE_RANKS:
        return _TYPE_RANKS[value_type], value
    if value is None:
        return (_NULL,)
    if isinstance(value, datetime):
        return _NAIVE_DATETIME if value.tzinfo is None else _AWARE_DATETIME, value
    if isinstance(value, timedelta):
        return _DURATION, value
    if value_type is tuple:
        return _TUPLE, tuple(map(get_sort_key, value))
    if isinstance(value, set | frozenset):
        return _SET, tuple(sorted(map(get_sort_key, value)))
    if isinstance(value, dict):
        return _DICT, tuple(map(get_sort_key, value.items()))
    if is_beam_row_type(value_type):
        return get_sort_key(tuple(value))
    if hasattr(value, "__bytes__"):
        return get_sort_key(bytes(value))
    if isinstance(value, Enum):
        return _OTHER, value_type.__qualname__, get_sort_key(value.value)
    return _OTHER, value_type.__qualname__, value


def compare_values(
    left: object, right: object, key: Callable[[object], OrderKey] = get_sort_key
) -> int:
    """Return -1, 0 or 1. Unlike a sort, reject values of different type families."""
    left_key, right_key = key(left), key(right)
    if left_key[0] == right_key[0] or max(left_key[0], right_key[0]) <= _NAN:
        with suppress(TypeError):
            if left_key == right_key:
                return 0
            return 1 if left_key > right_key else -1
    raise UnsuitableValueError(f"{left!r:.60} and {right!r:.60} cannot be compared")


def is_natively_sortable(values: Sequence[Any]) -> bool:
    """Return whether Python's `<`, which is much faster, sorts `values` as `get_sort_key` does."""
    value_types = set(map(type, values))
    if value_types == {float}:
        return not any(map(math.isnan, values))
    if value_types == {datetime}:
        return set(map(attrgetter("tzinfo"), values)) in ({None}, {UTC})
    return len(value_types) == 1 and value_types <= {str, int, bytes, date}


def sort_values(values: Iterable[Any]) -> list[Any]:
    """Return `values` sorted by `get_sort_key`."""
    values = list(values)
    try:
        return sorted(values, key=None if is_natively_sortable(values) else get_sort_key)
    except TypeError as error:
        raise UnsuitableValueError(f"keys must be sortable: {error}") from None
