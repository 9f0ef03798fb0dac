"""A canonical, portable binary encoding of values. Decoding executes no code.

A value is a tag byte, a length or count (LEB128), and a payload, as specified in docs/values.md.
"""

import struct
from collections import Counter
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from typing import Any
from uuid import UUID

from monoidal._internal.errors import MonoidalError, UnsuitableValueError
from monoidal.values.equality import to_builtin
from monoidal.values.keys import FrozenDict, freeze_key

_MAX_DEPTH = 64
_FLOAT64 = struct.Struct("<d")
_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_DECODE_ERRORS = (ArithmeticError, LookupError, RecursionError, TypeError, ValueError, struct.error)


def encode_integer(number: int, min_length: int = 0) -> bytes:
    """Return the shortest little-endian two's complement of at least `min_length` bytes."""
    length = (number if number >= 0 else ~number).bit_length() // 8 + 1
    return number.to_bytes(max(length, min_length), "little", signed=True)


def _decode_integer(data: bytes) -> int:
    return int.from_bytes(data, "little", signed=True)


def to_tagged_nanoseconds(value: date | time | timedelta) -> tuple[bytes, int]:
    """Return the type tag of `value`, and its nanoseconds since the epoch or since midnight."""
    if isinstance(value, timedelta):
        return b"p", _count_nanoseconds(value)
    if isinstance(value, datetime):
        if value.utcoffset() is None:
            return b"w", _count_nanoseconds(value - _EPOCH)
        return b"z", _count_nanoseconds(value - _UTC_EPOCH)
    if isinstance(value, date):
        return b"d", _count_nanoseconds(value - _EPOCH.date())
    if value.tzinfo is not None:
        raise UnsuitableValueError(
            f"{value!r} is a time of day with a zone, which has no canonical encoding"
        )
    return b"h", _count_nanoseconds(datetime.combine(_EPOCH, value) - _EPOCH)


def _count_nanoseconds(duration: timedelta) -> int:
    return duration // _MICROSECOND * 1000 + getattr(duration, "nanoseconds", 0)


def _decode_duration(data: bytes) -> timedelta:
    nanoseconds = _decode_integer(data)
    if nanoseconds % 1000 == 0:
        return timedelta(microseconds=nanoseconds // 1000)
    import pyarrow as pa

    return pa.scalar(nanoseconds, pa.duration("ns")).as_py()  # type: ignore[no-any-return]


def _decode_datetime(data: bytes) -> datetime:
    nanoseconds = _decode_integer(data)
    if nanoseconds % 1000 == 0:
        return _EPOCH + _decode_duration(data)
    import pyarrow as pa

    return pa.scalar(nanoseconds, pa.timestamp("ns")).as_py()  # type: ignore[no-any-return]


_SCALAR_ENCODERS: dict[type, tuple[bytes, Callable[[Any], bytes]]] = {
    type(None): (b"n", lambda _: b""),
    bool: (b"?", lambda value: bytes([value])),
    int: (b"i", encode_integer),
    float: (b"f", lambda value: _FLOAT64.pack(value if value == value else float("nan"))),
    str: (b"s", lambda value: value.encode("utf-8", "surrogatepass")),
    bytes: (b"b", bytes),
    Decimal: (b"m", lambda value: str(value).upper().encode()),
    Fraction: (b"q", lambda value: encode(value.as_integer_ratio())),
    UUID: (b"u", lambda value: value.bytes),
}
_SEQUENCE_TAGS: dict[type, bytes] = {tuple: b"T", list: b"L"}
_UNORDERED_TAGS: dict[type, bytes] = {
    set: b"S",
    frozenset: b"F",
    dict: b"D",
    Counter: b"C",
    FrozenDict: b"R",
}

_SCALAR_DECODERS: dict[bytes, Callable[[bytes], object]] = {
    b"n": lambda _: None,
    b"?": lambda data: data == b"\1",
    b"i": _decode_integer,
    b"f": lambda data: _FLOAT64.unpack(data)[0],
    b"s": lambda data: data.decode("utf-8", "surrogatepass"),
    b"b": bytes,
    b"m": lambda data: Decimal(data.decode()),
    b"q": lambda data: Fraction(*decode(data)),
    b"u": lambda data: UUID(bytes=data),
    b"p": _decode_duration,
    b"w": _decode_datetime,
    b"z": lambda data: _decode_datetime(data).replace(tzinfo=UTC),
    b"d": lambda data: _EPOCH.date() + _decode_duration(data),
    b"h": lambda data: (_EPOCH + _decode_duration(data)).time(),
}
_COLLECTION_BUILDERS: dict[bytes, Callable[[list[Any]], object]] = {
    b"T": tuple,
    b"L": list,
    b"S": set,
    b"F": frozenset,
    b"D": dict,
    b"C": lambda pairs: Counter(dict(pairs)),
    b"R": lambda pairs: freeze_key(dict(pairs)),
}


def encode(value: Any) -> bytes:
    """Encode a number, string, bytes or time, or a tuple, list, set or dict of such values.

    >>> encode({"b": 2, "a": 1}) == encode({"a": 1, "b": 2})
    True
    """
    value_type = type(value)
    if value_type in _SCALAR_ENCODERS:
        tag, encode_payload = _SCALAR_ENCODERS[value_type]
        payload = encode_payload(value)
    elif value_type in _SEQUENCE_TAGS:
        payload = b"".join(map(encode, value))
        return _SEQUENCE_TAGS[value_type] + _encode_varint(len(value)) + payload
    elif value_type in _UNORDERED_TAGS:
        elements = sorted(map(encode, value.items() if isinstance(value, dict) else value))
        return _UNORDERED_TAGS[value_type] + _encode_varint(len(value)) + b"".join(elements)
    elif isinstance(value, date | time | timedelta):
        tag, nanoseconds = to_tagged_nanoseconds(value)
        payload = encode_integer(nanoseconds)
    else:
        builtin_value = to_builtin(value)
        if type(builtin_value) is value_type:
            raise UnsuitableValueError(
                f"a {value_type.__name__} is not plain data and has no encoding"
            )
        return encode(builtin_value)
    return tag + _encode_varint(len(payload)) + payload


def _encode_varint(number: int) -> bytes:
    if number < 0x80:
        return bytes([number])
    return bytes([number & 0x7F | 0x80]) + _encode_varint(number >> 7)


def decode(data: bytes) -> Any:
    """Decode the output of `encode`. Raise `MonoidalError` for any other `data`."""
    try:
        value, end = _decode_value(data, 0, 0)
    except _DECODE_ERRORS as error:
        raise MonoidalError(f"damaged bytes: {error}") from None
    if end != len(data):
        raise MonoidalError("damaged bytes: trailing data after the value")
    return value


def _decode_value(data: bytes, offset: int, depth: int) -> tuple[object, int]:
    """Return the value at `offset`, and the offset after it."""
    tag = data[offset : offset + 1]
    size = 0
    for shift in range(0, 64, 7):
        offset += 1
        size |= (data[offset] & 0x7F) << shift
        if data[offset] < 0x80:
            break
    offset += 1
    if size > len(data) - offset:
        raise ValueError("the data is truncated")
    if tag in _SCALAR_DECODERS:
        return _SCALAR_DECODERS[tag](data[offset : offset + size]), offset + size
    if depth >= _MAX_DEPTH:
        raise ValueError(f"the nesting depth exceeds {_MAX_DEPTH}")
    build_collection = _COLLECTION_BUILDERS[tag]
    elements = []
    for _ in range(size):
        element, offset = _decode_value(data, offset, depth + 1)
        elements.append(element)
    return build_collection(elements), offset


def key_bytes(key: object) -> bytes:
    """Encode a key for an engine that groups by bytes.

    Args:
        key: A number, string, bytes, date, time, duration, UUID, enum or None, or a tuple, row or
            dict of keys.

    Returns:
        Bytes that are equal if and only if the keys are equal, such as for `1` and `1.0`.

    Raises:
        UnsuitableValueError: The type of `key` has no encoding.
    """
    return encode(_simplify_key(freeze_key(key)))


def _simplify_key(key: object) -> object:
    if type(key) is tuple:
        return tuple(map(_simplify_key, key))
    if type(key) is FrozenDict:
        return FrozenDict(
            zip(map(_simplify_key, key), map(_simplify_key, key.values()), strict=True)
        )
    if isinstance(key, Enum):
        # No other key contains a list, since `freeze_key` makes lists tuples.
        return [type(key).__qualname__, _simplify_key(freeze_key(key.value))]
    return simplify_number(key) if isinstance(key, bool | float | Decimal | Fraction) else key


def simplify_number(number: float | Decimal | Fraction) -> int | float | Fraction:
    """Return an equal int if there is one, else an equal float, else a fraction."""
    if isinstance(number, float):
        return int(number) if number.is_integer() else number
    fraction = Fraction(number)
    if fraction.denominator == 1:
        return fraction.numerator
    return float(fraction) if abs(fraction) < 2**53 and float(fraction) == fraction else fraction
