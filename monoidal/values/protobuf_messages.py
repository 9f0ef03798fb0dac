"""Access to the fields of Protocol Buffers messages, without importing that library."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from operator import attrgetter
from typing import Any

from monoidal._internal.errors import make_unknown_name_error
from monoidal._internal.type_cache import cache_by_type

_WRAPPERS_FILE = "google/protobuf/wrappers.proto"


@cache_by_type
def is_message_type(value_type: type) -> bool:
    return any(base.__module__ == "google.protobuf.message" for base in value_type.__mro__)


def get_message_field_names(message: Any) -> list[str]:
    return list(message.DESCRIPTOR.fields_by_name)


def get_message_field(message: Any, name: str) -> Any:
    """Return a field as plain data. It is null if it tracks presence, is unset and has no default.

    Nested messages and maps become dicts, and repeated fields become lists.
    """
    return get_field_reader(message.DESCRIPTOR, name)(message)


@lru_cache(maxsize=4096)
def get_field_reader(descriptor: Any, path: str) -> Callable[[Any], Any]:
    """Return `get_message_field` for one field, which may be nested, of one message type."""
    name, _, inner_path = path.partition(".")
    field = descriptor.fields_by_name.get(name)
    if field is None or (inner_path and not (is_map_field(field) or _is_nested_message(field))):
        raise make_unknown_name_error("field", path, descriptor.fields_by_name)
    if inner_path and is_map_field(field):
        return lambda message: convert_message(getattr(message, name).get(inner_path))
    convert: Callable[[Any], Any]
    if inner_path:
        convert = get_field_reader(field.message_type, inner_path)
    elif is_map_field(field):
        convert = _convert_map
    elif field.is_repeated:
        convert = _convert_repeated if field.message_type else list
    elif field.message_type or field.has_presence:
        convert = convert_message
    else:
        return attrgetter(name)
    if field.has_presence and not field.has_default_value:
        return lambda message: convert(getattr(message, name)) if message.HasField(name) else None
    return lambda message: convert(getattr(message, name))


def is_map_field(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def is_wrapper(descriptor: Any) -> bool:
    """Return whether a message type only makes a scalar nullable, as `Int64Value` does."""
    return bool(descriptor.file.name == _WRAPPERS_FILE)


def _is_nested_message(field: Any) -> bool:
    return bool(field.message_type) and not field.is_repeated


def _convert_map(entries: Any) -> dict[Any, Any]:
    return {key: convert_message(entries[key]) for key in sorted(entries)}


def _convert_repeated(messages: Any) -> list[Any]:
    return list(map(convert_message, messages))


def convert_message(value: Any) -> Any:
    """Convert a message to a dict, a time or a wrapped scalar. Return other values unchanged."""
    if not is_message_type(type(value)):
        return value
    descriptor = value.DESCRIPTOR
    if descriptor.full_name == "google.protobuf.Timestamp":
        return datetime(1970, 1, 1, tzinfo=UTC) + _convert_duration(value)
    if descriptor.full_name == "google.protobuf.Duration":
        return _convert_duration(value)
    if is_wrapper(descriptor):
        return value.value
    return {name: get_message_field(value, name) for name in descriptor.fields_by_name}


def _convert_duration(message: Any) -> timedelta:
    """A duration finer than a microsecond becomes pandas' `Timedelta`."""
    if message.nanos % 1000 == 0:
        return timedelta(seconds=message.seconds, microseconds=message.nanos // 1000)
    import pyarrow as pa

    duration: timedelta = pa.scalar(message.ToNanoseconds(), pa.duration("ns")).as_py()
    return duration
