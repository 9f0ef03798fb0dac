"""Parquet's VARIANT columns as JSON text, by the format's encoding and shredding specifications."""

import datetime as dt
import struct
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any
from uuid import UUID

import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal.formats.value_formatting import format_json, format_text_column
from monoidal.values.columns.conversion import to_values

_PRIMITIVE, _SHORT_STRING, _OBJECT, _ARRAY = range(4)


def format_variants(storage: pl.Series) -> pl.Series:
    """Convert structs of `metadata`, `value` and `typed_value` to JSON text."""
    try:
        values = [
            row and _unshred(row, _decode_keys(row["metadata"])) for row in to_values(storage)
        ]
        texts = [None if value is None else format_json(value) for value in values]
        return pl.Series(texts, dtype=pl.String)
    except (LookupError, TypeError, OverflowError, RecursionError, struct.error) as error:
        raise MonoidalError(f"a VARIANT value cannot be decoded: {error}") from None


def _unshred(group: dict[str, Any], keys: list[str]) -> object:
    """Merge a shredded group, whose `value` has the part of a variant that `typed_value` lacks."""
    encoded, typed = group.get("value"), group.get("typed_value")
    if typed is None:
        return None if encoded is None else _decode_value(memoryview(encoded), keys)
    if isinstance(typed, list):
        return [_unshred(item, keys) for item in typed]
    if not isinstance(typed, dict):
        return typed
    fields: Any = {} if encoded is None else _decode_value(memoryview(encoded), keys)
    for name, field in typed.items():
        if field and any(part is not None for part in field.values()):
            fields[name] = _unshred(field, keys)
    return fields


def _read_integers(data: memoryview, start: int, width: int, count: int) -> list[int]:
    stop = start + width * count
    if stop > len(data):
        raise IndexError("it is truncated")
    offsets = range(start, stop, width)
    return [int.from_bytes(data[offset : offset + width], "little") for offset in offsets]


@lru_cache(maxsize=64)
def _decode_keys(metadata: bytes) -> list[str]:
    data = memoryview(metadata)
    width = (data[0] >> 6) + 1
    [count] = _read_integers(data, 1, width, 1)
    offsets = _read_integers(data, 1 + width, width, count + 1)
    text = data[1 + width * (count + 2) :]
    return [str(text[start:stop], "utf-8") for start, stop in pairwise(offsets)]


def _decode_value(data: memoryview, keys: list[str]) -> object:
    header, basic_type = divmod(data[0], 4)
    if basic_type == _PRIMITIVE:
        return _PRIMITIVE_DECODERS[header](data[1:])
    if basic_type == _SHORT_STRING:
        return str(data[1 : 1 + header], "utf-8")
    is_object = basic_type == _OBJECT
    count_width = 4 if header & (16 if is_object else 4) else 1
    offset_width = header % 4 + 1
    id_width = header // 4 % 4 + 1
    [count] = _read_integers(data, 1, count_width, 1)
    key_ids = _read_integers(data, 1 + count_width, id_width, count if is_object else 0)
    offsets_start = 1 + count_width + id_width * len(key_ids)
    offsets = _read_integers(data, offsets_start, offset_width, count + 1)
    members = data[offsets_start + offset_width * (count + 1) :]
    if len(set(offsets)) <= count:  # Members that share bytes could expand exponentially.
        raise IndexError("its members overlap")
    values = [_decode_value(members[offset:], keys) for offset in offsets[:-1]]
    return dict(zip(map(keys.__getitem__, key_ids), values, strict=True)) if is_object else values


def _unpack(format: str, data: memoryview) -> Any:
    return struct.unpack_from(format, data)[0]


def _decode_decimal(width: int, data: memoryview) -> Decimal:
    return Decimal(f"{int.from_bytes(data[1 : 1 + width], 'little', signed=True)}e-{data[0]}")


def _decode_bytes(data: memoryview) -> bytes:
    return bytes(data[4 : 4 + _unpack("<I", data)])


def _decode_micros(zone: dt.tzinfo | None, data: memoryview) -> dt.datetime:
    return dt.datetime(1970, 1, 1, tzinfo=zone) + dt.timedelta(microseconds=_unpack("<q", data))


def _format_nanos(zone: str | None, data: memoryview) -> object:
    return format_text_column(pl.Series([_unpack("<q", data)]).cast(pl.Datetime("ns", zone))).item()


#: By primitive type id.
_PRIMITIVE_DECODERS: list[Callable[[memoryview], object]] = [
    lambda _: None,
    lambda _: True,
    lambda _: False,
    *(partial(_unpack, format) for format in ("<b", "<h", "<i", "<q", "<d")),
    *(partial(_decode_decimal, width) for width in (4, 8, 16)),
    lambda data: dt.date(1970, 1, 1) + dt.timedelta(days=_unpack("<i", data)),
    partial(_decode_micros, dt.UTC),
    partial(_decode_micros, None),
    partial(_unpack, "<f"),
    _decode_bytes,
    lambda data: _decode_bytes(data).decode(),
    lambda data: _decode_micros(None, data).time(),
    partial(_format_nanos, "UTC"),
    partial(_format_nanos, None),
    lambda data: str(UUID(bytes=bytes(data[:16]))),
]
