"""Access to the fields of a row: a mapping, named tuple, `beam.Row`, message or other object.

A name with dots, such as `geo.country`, is a nested field unless the row has a field of that name.
"""

import dataclasses
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import repeat
from operator import attrgetter
from typing import Any

from monoidal._internal.errors import UnsuitableValueError, make_unknown_name_error
from monoidal.values.protobuf_messages import (
    get_field_reader,
    get_message_field,
    get_message_field_names,
    is_message_type,
)

_ABSENT = object()
_FIELDLESS_TYPES = frozenset({str, int, float, bool, list})
_is_mapping_type: Callable[[type], bool] = lru_cache(lambda cls: issubclass(cls, Mapping))


def iter_root_names(name: str) -> Iterator[str]:
    """Yield the names of the fields in which `name` may be nested, the longest first.

    >>> list(iter_root_names("a.b.c"))
    ['a.b', 'a']
    """
    while name := name.rpartition(".")[0]:
        yield name


def split_field_path(name: str, field_names: Container[str]) -> tuple[str, str] | None:
    """Return the one of `field_names` that contains the nested field `name`, and the remainder."""
    for root in iter_root_names(name):
        if root in field_names:
            return root, name[len(root) + 1 :]
    return None


def get_root_name(name: str, field_names: Container[str]) -> str:
    """Return the one of `field_names` that is or contains the field `name`, or else `name`."""
    path = None if name in field_names else split_field_path(name, field_names)
    return name if path is None else path[0]


def has_nested_names(names: Iterable[str]) -> bool:
    """Return whether any of `names` may be that of a nested field."""
    return any("." in name for name in names)


def get_field(row: Any, name: str) -> Any:
    """Return the field `name` of `row`. A key that a mapping lacks is null, as in JSON."""
    if _is_mapping_type(type(row)):
        if "." not in name or name in row:
            return row.get(name)
        path = split_field_path(name, row)
        return None if path is None else _get_nested_field(row[path[0]], path[1])
    if row is None:
        return None
    if is_message_type(type(row)):
        return get_message_field(row, name)
    value = getattr(row, name, _ABSENT)
    if value is _ABSENT or callable(value):
        names = get_field_names(row)
        # PySpark's rows are tuples, whose methods shadow fields named `count` and `index`.
        if name in names:
            return row[name] if isinstance(row, tuple) else value  # type: ignore[call-overload]
        if path := split_field_path(name, list(names)):
            return _get_nested_field(get_field(row, path[0]), path[1])
        raise make_unknown_name_error("field", name, names)
    return value


def _get_nested_field(parent: object, name: str) -> Any:
    """A scalar or a list has no fields, and JSON has them where other rows have an object."""
    return None if type(parent) in _FIELDLESS_TYPES else get_field(parent, name)


def get_field_values(rows: Sequence[Any], name: str) -> list[Any]:
    """Apply `get_field` to each of `rows`, in a C loop if their types allow it."""
    try:
        if rows and type(rows[0]) is dict:
            if "." not in name or all(map(dict.__contains__, rows, repeat(name))):
                return list(map(dict.get, rows, repeat(name)))
            return _get_nested_values(rows, name)
        row_types = set(map(type, rows))
        if any(map(is_message_type, row_types)):
            if len(row_types) == 1:
                return list(map(get_field_reader(rows[0].DESCRIPTOR, name), rows))
        elif "." not in name and not any(map(_is_mapping_type, row_types)):
            values = list(map(attrgetter(name), rows))
            if not any(map(callable, values)):
                return values
    except TypeError, AttributeError:
        pass
    return [get_field(row, name) for row in rows]


def _get_nested_values(rows: Sequence[Any], name: str) -> list[Any]:
    """Read the dicts `rows` one level at a time, unless one has a key with a dot for `name`."""
    *longer_roots, root = name, *iter_root_names(name)
    if any(any(map(dict.__contains__, rows, repeat(key))) for key in longer_roots):
        return [get_field(row, name) for row in rows]
    parents = list(map(dict.get, rows, repeat(root)))
    inner_name = name[len(root) + 1 :]
    if not _FIELDLESS_TYPES.isdisjoint(map(type, parents)):
        return [get_field(row, name) for row in rows]
    return get_field_values(parents, inner_name)


def make_field_getter(row: object, names: Collection[str]) -> Callable[[Any, str], Any]:
    """Return the fastest equivalent of `get_field` for the fields `names` of rows like `row`."""
    if is_message_type(type(row)) or has_nested_names(names):
        return get_field
    if type(row) is dict:
        return dict.get
    are_attributes = all(hasattr(row, name) and not callable(getattr(row, name)) for name in names)
    return getattr if are_attributes and not _is_mapping_type(type(row)) else get_field


def get_field_names(row: Any) -> Iterable[str]:
    if _is_mapping_type(type(row)):
        return row.keys()  # type: ignore[no-any-return]
    if is_message_type(type(row)):
        return get_message_field_names(row)
    if dataclasses.is_dataclass(row):
        return [field.name for field in dataclasses.fields(row)]
    for attribute in ("_fields", "__fields__", "__dict__", "__slots__"):
        names = getattr(row, attribute, None)
        if names is not None:
            return list(names)
    raise UnsuitableValueError(f"expected a row with named fields; got {row!r:.60}")


class FieldValidator:
    """Distinguishes a misspelled field, which no row has, from one that only some rows lack."""

    def __init__(self, required_names: Iterable[str]) -> None:
        self.unseen_names = set(required_names)
        self.names: dict[str, None] = {}

    def observe_rows(self, rows: Iterable[object]) -> None:
        for row in rows:
            if not self.unseen_names:
                break
            if row is None:
                continue
            self._observe_names(row, self.unseen_names, "")
            self.unseen_names -= self.names.keys()

    def _observe_names(self, row: Any, names: Iterable[str], prefix: str) -> None:
        """Record the fields of `row`, and of the rows in it that `names` are nested in."""
        is_mapping = _is_mapping_type(type(row))
        if is_mapping:
            self.names.update(dict.fromkeys((f"{prefix}{key}" for key in row) if prefix else row))
        for name in names:
            path = None
            if "." in name and not is_message_type(type(row)):
                path = split_field_path(name, row if is_mapping else list(get_field_names(row)))
            if path is not None:
                self.names[prefix + path[0]] = None
                parent = get_field(row, path[0])
                if parent is not None and type(parent) not in _FIELDLESS_TYPES:
                    self._observe_names(parent, [path[1]], f"{prefix}{path[0]}.")
            elif not is_mapping:
                # Only a mapping can lack a field without an error from `get_field`.
                self.names[prefix + name] = None

    def validate(self) -> None:
        if self.unseen_names and self.names:
            raise make_unknown_name_error("field", min(self.unseen_names), self.names)
