"""Converts values to the types of a schema. A value is never changed to an unequal one."""

import struct
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import partial
from types import NoneType
from typing import Any, NoReturn

import numpy as np
from apache_beam.utils.timestamp import DateTime, Timestamp

from monoidal._internal.errors import MonoidalError, UnsuitableValueError
from monoidal.beam_compat.row_types import get_generated_fields, get_row_class
from monoidal.pipelines.schemas.field_types import (
    FieldType,
    describe_type,
    get_alternatives,
    get_row_fields,
    split_generic,
    strip_optional,
    to_field_name,
)
from monoidal.values.beam_values import convert_beam_time, is_beam_row_type
from monoidal.values.encoding import to_tagged_nanoseconds
from monoidal.values.equality import sort_values, to_builtin
from monoidal.values.fields import get_field, get_field_names
from monoidal.values.protobuf_messages import is_message_type

type Converter = Callable[[Any], Any]

_NUMBER_TYPES = int, bool, float, Decimal, Fraction
_UTC_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FLOAT32 = struct.Struct("f")


class _MismatchError(ValueError):
    """A value does not fit a type. The caller knows the name of its field."""


def make_field_converter(name: str, hint: FieldType) -> Converter:
    """Return a function that converts a value to `hint`. Its errors name the field."""
    convert = _make_converter(hint)
    exact_types = get_exact_types(hint) - {int}  # An integer must also be in range.

    def convert_field(value: Any) -> Any:
        if type(value) in exact_types:
            return value
        try:
            return convert(value)
        except _MismatchError:
            raise _make_mismatch_error(name, hint, value) from None

    return convert_field


def get_exact_types(hint: FieldType) -> frozenset[type]:
    """Return the classes whose instances fit `hint` unchanged, with `int` for those in int64."""
    classes = {np.int64: int, np.float64: float}
    alternatives = [classes.get(member, member) for member in get_alternatives(hint)]
    return frozenset({NoneType, str, bytes, bool, int, float, date}).intersection(alternatives)


def _make_mismatch_error(name: str, hint: FieldType, value: object) -> MonoidalError:
    type_name = describe_type(strip_optional(hint))
    if value is None:
        return UnsuitableValueError(
            f"the field {name!r} is null in a row; declare it as {type_name} | None"
        )
    if type(value) is int and not -(2**63) <= value < 2**63:
        return UnsuitableValueError(
            f"the field {name!r} has the value {Decimal(value):.40}, which does not fit in a 64-bit"
            " integer; declare it as Decimal in a NamedTuple, as in ToRows(schema=MyRow),"
            " or cast the input to a decimal"
        )
    return UnsuitableValueError(
        f"the field {name!r} has the value {value!r:.60}, which does not fit its type {type_name};"
        " declare another type in a NamedTuple, as in ToRows(schema=MyRow)"
    )


def _reject_value(_: object) -> NoReturn:
    raise _MismatchError


def _make_converter(hint: FieldType) -> Converter:
    alternatives = get_alternatives(hint)
    if any(member is Any or member is object for member in alternatives):
        return lambda value: value
    is_nullable = NoneType in alternatives
    members = [member for member in alternatives if member is not NoneType]
    converters = list(map(_make_non_null_converter, members))

    def convert_alternatives(value: Any) -> Any:
        if value is None:
            return value if is_nullable else _reject_value(value)
        if len(converters) == 1:
            return converters[0](value)
        if type(value) in members:
            return value
        for convert in converters:
            with suppress(_MismatchError):
                return convert(value)
        raise _MismatchError

    return convert_alternatives


def _make_non_null_converter(hint: FieldType) -> Converter:
    value_class, arguments = split_generic(hint)
    if not is_message_type(value_class) and get_row_fields(hint) is not None:
        return _RowConverter(hint)
    if issubclass(value_class, Enum):
        return partial(_to_enum, value_class)
    if value_class is int or issubclass(value_class, np.integer):
        limits = np.iinfo(np.int64 if value_class is int else value_class)
        return partial(_to_integer, int(limits.min), int(limits.max))
    if value_class in _SCALAR_CONVERTERS:
        return _SCALAR_CONVERTERS[value_class]
    if issubclass(value_class, Mapping):
        return partial(_to_dict, *map(_make_converter, arguments or (Any, Any)))
    if value_class is tuple and arguments and ... not in arguments:
        return partial(_to_fixed_tuple, list(map(_make_converter, arguments)))
    if value_class in (list, tuple, set, frozenset, Sequence, Iterable):
        collect: Any = list if value_class in (Sequence, Iterable) else value_class
        return partial(_to_collection, collect, _make_converter(arguments[0] if arguments else Any))
    return partial(_to_instance, value_class)


def _convert_number(convert: Converter, value: Any) -> Any:
    number = value if type(value) in _NUMBER_TYPES else to_builtin(value)
    if type(number) in _NUMBER_TYPES:
        with suppress(ArithmeticError, TypeError, ValueError):
            converted = convert(number)
            if converted == number or number != number:
                return converted
    raise _MismatchError


def _to_integer(minimum: int, maximum: int, value: Any) -> int:
    integer: int = value if type(value) is int else _convert_number(int, value)
    return integer if minimum <= integer <= maximum else _reject_value(value)


def _round_to_float32(number: Any) -> float:
    rounded: float = _FLOAT32.unpack(_FLOAT32.pack(number))[0]
    return rounded


def _to_timestamp(value: Any) -> Timestamp:
    if type(value) is Timestamp:
        return value
    if not isinstance(value, datetime) or value.tzinfo is None:
        raise _MismatchError
    if getattr(value, "nanosecond", 0):
        return Timestamp(0, to_tagged_nanoseconds(value)[1], Timestamp.NANOS_PRECISION)
    elapsed = value - _UTC_EPOCH
    return Timestamp(elapsed.days * 86_400 + elapsed.seconds, elapsed.microseconds)


def _to_local_time(value: Any) -> DateTime:
    if isinstance(value, datetime) and value.tzinfo is None:
        return DateTime.from_datetime(value)
    return _to_instance(DateTime, value)


def _to_date(value: Any) -> Any:
    return _reject_value(value) if isinstance(value, datetime) else _to_instance(date, value)


def _to_instance(value_class: type, value: Any) -> Any:
    if type(value) is value_class or value_class is object:
        return value
    if isinstance(builtin_value := to_builtin(convert_beam_time(value)), value_class):
        return builtin_value
    return value if isinstance(value, value_class) else _reject_value(value)


def _to_enum(enum_class: type[Enum], value: Any) -> Enum:
    try:
        return enum_class(value)
    except ValueError:
        raise _MismatchError from None


def _to_dict(convert_key: Converter, convert_value: Converter, value: Any) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise _MismatchError
    return {convert_key(key): convert_value(item) for key, item in value.items()}


def _to_fixed_tuple(converters: list[Converter], value: Any) -> tuple[Any, ...]:
    if not isinstance(value, tuple | list) or len(value) != len(converters):
        raise _MismatchError
    return tuple(convert(item) for convert, item in zip(converters, value, strict=True))


def _to_collection(collect: Converter, convert_item: Converter, value: Any) -> Any:
    if not isinstance(value, tuple | list | Set):
        raise _MismatchError
    return collect(map(convert_item, sort_values(value) if isinstance(value, Set) else value))


class _RowConverter:
    """Builds a nested row. Its fields are resolved on first use, since a class may be recursive."""

    def __init__(self, hint: FieldType) -> None:
        self._hint = hint
        self._row_class = get_row_class(hint)
        self._is_generated = get_generated_fields(hint) is not None
        self._converters: dict[str, Converter] | None = None

    def __call__(self, value: Any) -> Any:
        if type(value) is self._row_class or (self._is_generated and is_beam_row_type(type(value))):
            return value
        if self._converters is None:
            fields = get_row_fields(self._hint) or {}
            self._converters = {name: make_field_converter(name, fields[name]) for name in fields}
        converters = self._converters
        if type(value) is tuple and len(value) == len(converters):
            values = dict(zip(converters, value, strict=True))  # A stored key has no field names.
        else:
            values = _get_values_by_field(value)
        if self._is_generated and not values.keys() <= converters.keys():
            raise _MismatchError  # Only a class that the user wrote may omit fields.
        return self._row_class(*[convert(values.get(name)) for name, convert in converters.items()])


def _get_values_by_field(row: object) -> dict[str, Any]:
    try:
        return {to_field_name(str(name)): get_field(row, name) for name in get_field_names(row)}
    except MonoidalError, TypeError:
        raise _MismatchError from None


_SCALAR_CONVERTERS: dict[type, Converter] = {
    float: partial(_convert_number, float),
    np.float64: partial(_convert_number, float),
    np.float32: partial(_convert_number, _round_to_float32),
    Decimal: partial(_convert_number, Decimal),
    Timestamp: _to_timestamp,
    DateTime: _to_local_time,
    date: _to_date,
}
