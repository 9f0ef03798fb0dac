"""The type hints of fields: their structure, and the hints of columns, values and messages."""

import dataclasses
import keyword
import re
import typing
from collections.abc import Iterable, Mapping, Sequence, Set
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache, reduce
from operator import or_
from types import NoneType, UnionType
from typing import Any

import polars as pl
from apache_beam.utils.timestamp import DateTime, Timestamp
from google.protobuf.descriptor import FieldDescriptor

from monoidal._internal.errors import MonoidalError
from monoidal.beam_compat.row_types import (
    create_row_type,
    get_generated_fields,
    to_python_hint,
)
from monoidal.values.protobuf_messages import is_map_field, is_message_type, is_wrapper

#: A type hint. None stands for a type that is not known, unlike `Any`, which a schema may declare.
type FieldType = Any

_TYPES_BY_DTYPE: dict[object, FieldType] = {
    pl.String: str,
    pl.Categorical: str,
    pl.Enum: str,
    pl.Binary: bytes,
    pl.Boolean: bool,
    pl.Decimal: Decimal,
    pl.Date: date,
    pl.Time: time,
    pl.Duration: timedelta,
}
_MESSAGE_SCALAR_TYPES = {
    FieldDescriptor.TYPE_DOUBLE: float,
    FieldDescriptor.TYPE_FLOAT: float,
    FieldDescriptor.TYPE_BOOL: bool,
    FieldDescriptor.TYPE_STRING: str,
    FieldDescriptor.TYPE_BYTES: bytes,
}
_MESSAGE_TIME_TYPES = {
    "google.protobuf.Timestamp": Timestamp,
    "google.protobuf.Duration": timedelta,
}


def get_alternatives(hint: FieldType) -> tuple[FieldType, ...]:
    """Return the members of a union, or else only `hint`."""
    hint = to_python_hint(hint)
    return typing.get_args(hint) if isinstance(hint, UnionType) else (hint,)


def strip_optional(hint: FieldType) -> FieldType:
    """Return `hint` without `None` among its alternatives."""
    if hint is None:
        return None
    alternatives = [member for member in get_alternatives(hint) if member is not NoneType]
    return typing.Union[*alternatives] if alternatives else Any


def make_optional(hint: FieldType) -> FieldType:
    # A row type has no `|` operator.
    return hint if hint is Any else typing.Optional[hint]  # noqa: UP045


def split_generic(hint: FieldType) -> tuple[type, tuple[FieldType, ...]]:
    """Return the class and the arguments of `hint`. The class is `object` if it has none."""
    origin: Any = typing.get_origin(hint) or hint
    is_class = isinstance(origin, type) and origin is not Any and origin is not UnionType
    return (origin, typing.get_args(hint)) if is_class else (object, ())


def get_row_fields(hint: FieldType) -> dict[str, FieldType] | None:
    """Return the field types of a row type, named tuple, dataclass or message class, or None."""
    if not isinstance(hint, type):
        return get_generated_fields(hint)
    if is_message_type(hint):
        descriptor = getattr(hint, "DESCRIPTOR", None)
        return descriptor and _get_message_fields(descriptor, ())
    if dataclasses.is_dataclass(hint):
        names = [field.name for field in dataclasses.fields(hint)]
    elif issubclass(hint, tuple) and hasattr(hint, "_fields"):
        names = list(hint._fields)
    else:
        return None
    try:
        annotations = typing.get_type_hints(hint)
    except NameError:  # An annotation is a name that only a type checker imports.
        annotations = {}
    return {name: annotations.get(name, Any) for name in names}


def _get_message_fields(descriptor: Any, ancestors: tuple[Any, ...]) -> dict[str, FieldType]:
    ancestors += (descriptor,)
    return {field.name: _get_message_field_type(field, ancestors) for field in descriptor.fields}


def _get_message_field_type(field: Any, ancestors: tuple[Any, ...]) -> FieldType:
    message = field.message_type
    if message is None:
        hint = _MESSAGE_SCALAR_TYPES.get(field.type, int)
    elif message in ancestors:
        hint = Any  # A schema cannot be recursive.
    elif message.full_name in _MESSAGE_TIME_TYPES:
        hint = _MESSAGE_TIME_TYPES[message.full_name]
    else:
        fields = _get_message_fields(message, ancestors)
        if is_map_field(field):
            return make_map_type(fields["key"], fields["value"])
        hint = fields["value"] if is_wrapper(message) else make_row_type(fields)
    return make_list_type(hint) if field.is_repeated else hint


@lru_cache(maxsize=4096)
def to_field_name(column_name: str) -> str:
    """Return `column_name` as an identifier, which the name of a field must be.

    >>> [to_field_name(name) for name in ("geo.country", "from", "2024", "n")]
    ['geo_country', 'from_', 'f2024', 'n']
    """
    name = "".join(char if f"_{char}".isidentifier() else "_" for char in column_name)
    if keyword.iskeyword(name):
        return f"{name}_"
    return name if re.match(r"[^\W\d]", name) else f"f{name}"


def make_row_type(column_types: Mapping[str, FieldType]) -> FieldType:
    """Return a row type with a nullable field for each column, or None if a type is not known."""
    if any(hint is None for hint in column_types.values()):
        return None
    columns_by_field: dict[str, str] = {}
    for name in column_types:
        if (other_name := columns_by_field.setdefault(to_field_name(name), name)) != name:
            raise MonoidalError(
                f"the columns {other_name!r} and {name!r} would both be the field"
                f" {to_field_name(name)!r} of a schema; rename one with Project"
            )
    fields = {field: make_optional(column_types[name]) for field, name in columns_by_field.items()}
    return create_row_type(fields)


def make_list_type(element: FieldType) -> FieldType:
    return None if element is None else list.__class_getitem__(make_optional(element))


def make_map_type(key: FieldType, value: FieldType) -> FieldType:
    if key is None or value is None:
        return None
    return dict.__class_getitem__((key, make_optional(value)))


def get_dtype_type(dtype: Any) -> FieldType:
    """Return the hint for the values of a column type, or None for `Object` and `Null`."""
    if dtype.is_integer():
        return int
    if dtype.is_float():
        return float
    if isinstance(dtype, pl.Datetime):
        return Timestamp if dtype.time_zone else DateTime
    if isinstance(dtype, pl.Map):
        return make_map_type(get_dtype_type(dtype.key), get_dtype_type(dtype.value))
    if isinstance(dtype, pl.List | pl.Array):
        return make_list_type(get_dtype_type(dtype.inner))
    if isinstance(dtype, pl.Struct):
        return make_row_type({field.name: get_dtype_type(field.dtype) for field in dtype.fields})
    return _TYPES_BY_DTYPE.get(dtype.base_type())


def infer_type(values: Iterable[Any], *, keeps_datetimes: bool = False) -> FieldType:
    """Return the hint that fits all `values`, or None. A dict is a row, and a set is a list.

    >>> infer_type([[1], None, [2.5]])
    list[float | None]
    """

    def infer_members(members: Iterable[Any]) -> FieldType:
        return infer_type(members, keeps_datetimes=keeps_datetimes)

    non_null = [value for value in values if value is not None]
    value_types = set(map(type, non_null))
    if not value_types:
        return None
    if value_types == {dict}:
        names = reduce(or_, map(dict.fromkeys, non_null))
        if set(map(type, names)) != {str}:
            return None
        return make_row_type(
            {name: infer_members(row.get(name) for row in non_null) for name in names}
        )
    if value_types == {tuple} and len(set(map(len, non_null))) == 1:
        elements = tuple(map(infer_members, zip(*non_null, strict=True)))
        return None if None in elements else tuple.__class_getitem__(elements)
    if value_types <= {list, tuple, set, frozenset}:
        collections: Sequence[Set[Any] | Sequence[Any]] = non_null
        return make_list_type(infer_members(item for items in collections for item in items))
    if all(issubclass(value_type, datetime) for value_type in value_types):
        hints = {Timestamp if value.tzinfo else DateTime for value in non_null}
        return datetime if keeps_datetimes or len(hints) > 1 else hints.pop()
    return unify_types(value_types)


def unify_types(hints: Iterable[FieldType]) -> FieldType:
    """Return the one of `hints` that can hold the values of all, or None."""
    distinct = list(dict.fromkeys(hints))
    if len(distinct) > 1 and int in distinct and (float in distinct or Decimal in distinct):
        distinct.remove(int)
    if Any in distinct and None not in distinct:
        return Any
    return distinct[0] if len(distinct) == 1 else None


def describe_type(hint: FieldType) -> str:
    """Format `hint` without the names of modules."""
    return hint.__name__ if isinstance(hint, type) else re.sub(r"(\w+\.)+", "", str(hint))
