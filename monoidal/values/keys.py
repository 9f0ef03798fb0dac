"""Keys that have fields or a class of their own: named tuples, rows, dicts and enums.

Such a key has two forms. `freeze_key` gives plain, hashable data, by which it is grouped, hashed
and stored. `normalize_key` keeps its classes, and is what a result shows.
"""

from collections.abc import Mapping
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any

from monoidal._internal.type_cache import cache_by_type
from monoidal.values.beam_values import convert_beam_time, is_beam_row_type
from monoidal.values.equality import (
    NORMALIZED_TYPES,
    OrderKey,
    get_representation_key,
    normalize_value,
    sort_values,
)
from monoidal.values.protobuf_messages import convert_message, is_message_type


class FrozenDict(dict[Any, Any]):
    """A dict in a key. Its values are frozen, and its entries are sorted."""

    __slots__ = ()

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return freeze_key, (dict(self),)  # It restores the single NaN object.


def freeze_key(key: Any) -> Any:
    """Like `normalize_value`, but also make dicts hashable, and `beam.Row`s tuples.

    A row equals the tuple of its values, because Beam's coders turn rows into named tuples.

    >>> freeze_key({"b": [1], "a": -0.0})
    {'a': 0.0, 'b': (1,)}
    """
    key_type = type(key)
    if key_type in NORMALIZED_TYPES:
        return key
    if key_type is float:
        return normalize_value(key)
    if isinstance(key, tuple | list) or is_beam_row_type(key_type):
        return tuple(map(freeze_key, key))
    if isinstance(key, Mapping):
        return FrozenDict({freeze_key(name): freeze_key(key[name]) for name in sort_values(key)})
    if is_message_type(key_type):
        return freeze_key(convert_message(key))
    return normalize_value(convert_beam_time(key))


def normalize_key(key: Any, keeps_lists: bool = False) -> Any:
    """Like `normalize_value`, but keep enums, named tuples, rows and dicts, and their lists.

    >>> from collections import namedtuple
    >>> normalize_key([namedtuple("Point", "x y")(-0.0, [1])])
    (Point(x=0.0, y=[1]),)
    """
    key_type = type(key)
    if key_type in NORMALIZED_TYPES or isinstance(key, Enum):
        return key
    if isinstance(key, tuple) and NORMALIZED_TYPES.issuperset(map(type, key)):
        return key if key_type is tuple or is_named_tuple(key) else tuple(key)
    if is_named_tuple(key):
        return key_type._make([normalize_key(value, keeps_lists=True) for value in key])
    if isinstance(key, tuple | list):
        elements = [normalize_key(element, keeps_lists) for element in key]
        return elements if keeps_lists and isinstance(key, list) else tuple(elements)
    if isinstance(key, dict):
        return {name: normalize_key(value, keeps_lists=True) for name, value in key.items()}
    if is_beam_row_type(key_type):
        return key_type(**normalize_key(key.as_dict()))
    return normalize_value(key)


def is_named_tuple(value: object) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_make")


def choose_key[T](left: T, right: T) -> T:
    """Return the one of two equal results of `normalize_key` that appears in results."""
    return right if _get_key_rank(right) < _get_key_rank(left) else left


def _get_key_rank(key: Any) -> OrderKey:
    """Order by the representation of numbers, and then with built-in classes first."""
    return get_representation_key(freeze_key(key)), _describe_classes(key)


def _describe_classes(key: Any) -> OrderKey:
    key_type = type(key)
    name = key_type.__module__ != "builtins", key_type.__module__, key_type.__qualname__
    if isinstance(key, dict) or is_beam_row_type(key_type):
        fields = key if isinstance(key, dict) else key.as_dict()
        return name, tuple(map(repr, fields)), tuple(map(_describe_classes, fields.values()))
    if isinstance(key, tuple | list):
        return name, getattr(key, "_fields", ()), tuple(map(_describe_classes, key))
    return name, (), ()


def get_flat_signature(key: Any) -> object | None:
    """Return a value that equal keys share only if `normalize_key` makes them identical.

    It is None for a key with nested collections or decimals, which needs `choose_key`.
    """
    key_type = type(key)
    if _is_flat_type(key_type):
        return key_type
    names: tuple[object, ...] = ()
    if key_type is dict or is_beam_row_type(key_type):
        fields = key if key_type is dict else vars(key)
        names = tuple(fields)
        key = fields.values()
    elif not isinstance(key, tuple):
        return None
    element_types = tuple(map(type, key))
    return (key_type, names, element_types) if _are_flat_types(element_types) else None


@cache_by_type
def _is_flat_type(value_type: type) -> bool:
    is_row = is_beam_row_type(value_type) or is_message_type(value_type)
    return not (is_row or issubclass(value_type, tuple | list | Mapping | Decimal))


@lru_cache(maxsize=1024)
def _are_flat_types(value_types: tuple[type, ...]) -> bool:
    return all(map(_is_flat_type, value_types))


def to_hashable_key(key: Any) -> Any:
    """Return a result of `normalize_key` if it can be the key of a dict, or else freeze it."""
    try:
        hash(key)
    except TypeError:
        return freeze_key(key)
    return key
