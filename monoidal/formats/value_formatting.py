"""Formatting values as text or JSON, with equal results for typed columns and Python objects.

A value is serializable if it is a scalar, or a list or dict of serializable values.
"""

import base64
import dataclasses
import datetime as dt
import enum
import json
from collections.abc import Container, Mapping, Set
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl
from polars.datatypes import DataTypeClass

from monoidal._internal.errors import UnsuitableValueError
from monoidal._internal.garbage_collection import pause_gc
from monoidal._internal.jit import Array
from monoidal.formats.inference.types.json_dates import escape_dates
from monoidal.values import equality
from monoidal.values.beam_values import convert_beam_time, is_beam_row_type
from monoidal.values.columns.buffers import build_list_column, split_list_column
from monoidal.values.columns.collection_types import (
    MixedTupleType,
    SetType,
    TupleListType,
    TupleType,
    contains_collections,
    iter_nested_types,
)
from monoidal.values.columns.conversion import to_column, to_values
from monoidal.values.columns.date_ranges import get_infinity, validate_text_dates
from monoidal.values.columns.sorting.frame_sort import sort_frame
from monoidal.values.keys import is_named_tuple
from monoidal.values.protobuf_messages import convert_message

_SCALAR_TYPES = (type(None), bool, int, float, str, bytes, Decimal)
_TEMPORAL_TYPES = (dt.datetime, dt.date, dt.time, dt.timedelta)
_SERIALIZABLE_TYPES = frozenset(_SCALAR_TYPES + _TEMPORAL_TYPES)
_encode_standard_json = json.JSONEncoder(
    ensure_ascii=False, check_circular=False, allow_nan=False, sort_keys=True, separators=(",", ":")
).encode


def to_serializable(value: Any) -> Any:
    """Convert `value` to a scalar, or to lists and dicts of scalars.

    >>> to_serializable({"tags": {"b", "a"}, "pair": (np.int8(1), 2.5)})
    {'tags': ['a', 'b'], 'pair': [1, 2.5]}
    """
    value_type = type(value)
    if value_type in _SERIALIZABLE_TYPES:
        return value
    if value_type is dict and _SERIALIZABLE_TYPES.issuperset(map(type, value.values())):
        return value.copy()
    if value_type is list and _SERIALIZABLE_TYPES.issuperset(map(type, value)):
        return value.copy()
    if isinstance(value, enum.Enum):
        return to_serializable(value.value)
    if isinstance(value, np.ndarray):
        return to_serializable(value.tolist())
    builtin_value = equality.to_builtin(convert_message(convert_beam_time(value)))
    if type(builtin_value) is not value_type:
        return to_serializable(builtin_value)
    if hasattr(value_type, "__bytes__"):
        return bytes(value)
    if isinstance(value, Mapping):
        return {key: to_serializable(item) for key, item in value.items()}
    if isinstance(value, Set):
        return sorted(
            map(to_serializable, value),
            key=lambda item: (equality.get_sort_key(item), format_json(item)),
        )
    if is_named_tuple(value) or is_beam_row_type(value_type):
        return to_serializable(value._asdict())
    if isinstance(value, list | tuple):
        return [to_serializable(item) for item in value]
    if dataclasses.is_dataclass(value_type):
        return {
            field.name: to_serializable(getattr(value, field.name))
            for field in dataclasses.fields(value_type)
        }
    if isinstance(value, _TEMPORAL_TYPES):
        return value
    if str(value) == object.__repr__(value):
        raise UnsuitableValueError(
            f"cannot write a {value_type.__name__}: it has no text or bytes form"
        )
    return str(value)


def to_serializable_column(values: pl.Series) -> pl.Series:
    """Vectorized `to_serializable`. Maps, mixed tuples and tuple lists of scalars are kept."""
    if isinstance(values.dtype, SetType | TupleType):
        return _get_entries(values).alias(values.name)
    if values.dtype == pl.Object or (
        contains_collections(values.dtype) and not _has_scalar_entries(values)
    ):
        return serialize_objects(values)
    if isinstance(values.dtype, pl.Categorical | pl.Enum):
        return values.cast(pl.String)
    return values


@pause_gc()
def serialize_objects(values: pl.Series) -> pl.Series:
    """Apply `to_serializable` to every value."""
    return to_column([to_serializable(value) for value in to_values(values)], values.name)


def _has_scalar_entries(values: pl.Series) -> bool:
    if isinstance(values.dtype, MixedTupleType):
        return True
    if not isinstance(values.dtype, pl.Map | TupleListType):
        return False
    _, _, *field_dtypes = iter_nested_types(_get_entries(values.clear()).dtype)
    return not any(dtype.is_nested() or dtype == pl.Enum for dtype in field_dtypes)


def _get_entries(values: pl.Series) -> pl.Series:
    values = values.alias("")
    return values.map.entries() if isinstance(values.dtype, pl.Map) else values.ext.storage()


def format_text(value: object) -> str | None:
    """Return the text of a serializable value, or None for null.

    >>> [format_text(value) for value in (1e22, Decimal("2.50"), b"hi", [None, float("nan")], None)]
    ['1e+22', '2.5', 'aGk=', '[null,"NaN"]', None]
    """
    match value:
        case None | str():
            return value
        case bool():
            return "true" if value else "false"
        case int():
            return format(Decimal(value), "f")  # str() rejects very long integers
        case float():
            return _format_float(value)
        case Decimal() if not value.is_finite():
            return "NaN" if value.is_nan() else _format_float(float(value))
        case Decimal():
            digits = format(value, "f") if value else "0"
            return digits.rstrip("0").rstrip(".") if "." in digits else digits
        case bytes():
            return base64.b64encode(value).decode()
        case dt.datetime() if value.utcoffset() is not None:
            return f"{format_text(value.astimezone(dt.UTC).replace(tzinfo=None))}Z"
        case dt.datetime() if getattr(value, "nanosecond", 0):  # pandas' Timestamp
            return value.isoformat()
        case dt.datetime() | dt.time():
            in_milliseconds = value.microsecond and value.microsecond % 1000 == 0
            return value.isoformat(timespec="milliseconds" if in_milliseconds else "auto")
        case dt.date():
            return value.isoformat()
        case dt.timedelta():
            return str(format_text_column(pl.Series([value])).item())
    return format_json(value)


def _format_float(value: float) -> str:
    """Return the shortest digits that round-trip, in the notation that Polars uses."""
    if value != value:
        return "NaN"
    digits, _, exponent = repr(value).partition("e")
    if exponent == "-05":
        return format(Decimal(repr(value)), "f")
    return f"{digits}e{int(exponent):+}" if exponent else digits


def format_json(value: object) -> str:
    try:
        text = _encode_standard_json(value)
    except TypeError, ValueError:
        return _format_json_recursively(value)
    # The standard encoder is many times faster, and differs only in how it formats small floats.
    return _format_json_recursively(value) if "e-0" in text else text


def _format_json_recursively(value: object) -> str:
    match value:
        case None:
            return "null"
        case list() | tuple():
            return f"[{','.join(map(_format_json_recursively, value))}]"
        case dict():
            entries = sorted(
                (*_format_json_key(key), _format_json_recursively(item))
                for key, item in value.items()
            )
            members = (f"{_encode_standard_json(key)}:{item}" for _, key, item in entries)
            return "{" + ",".join(members) + "}"
    text = str(format_text(value))
    is_number_or_bool = isinstance(value, int | float | Decimal)
    if is_number_or_bool and text not in ("NaN", "inf", "-inf"):
        return text
    return _encode_standard_json(text)


def _format_json_key(key: object) -> tuple[object, str]:
    """Return the sort key, so that 2 comes before 10, and the text of a dict's key."""
    key = to_serializable(key)
    return equality.get_sort_key(key), "null" if key is None else str(format_text(key))


def format_text_column(values: pl.Series) -> pl.Series:
    """Vectorized `format_text`, for a serializable column."""
    if values.dtype == pl.Object:
        return pl.Series(
            values.name, [format_text(value) for value in to_values(values)], pl.String
        )
    validate_text_dates(values)
    if contains_collections(values.dtype):
        return _format_collections(values)
    text = _build_text_expression(pl.first(), values.dtype)
    return values.to_frame().select(text.alias(values.name)).to_series()


def format_json_lines(
    frame: pl.DataFrame, names: list[str], escaped_indices: Container[int] = ()
) -> pl.Series:
    """Format every row of serializable columns as a JSON object with the keys `names`, in order.

    In the columns `escaped_indices`, strings that look like dates are marked as text.
    """
    columns = []
    members = []
    for index, values in enumerate(frame.iter_columns()):
        validate_text_dates(values)
        values = values.alias(str(index))
        value_json = pl.nth(index)
        if values.dtype == pl.Object:
            objects = to_values(values)
            values = pl.Series(values.name, list(map(format_json, objects)), pl.String)
            if index in escaped_indices:
                is_string = pl.Series([type(value) is str for value in objects], dtype=pl.Boolean)
                values = escape_dates(values).zip_with(is_string, values)
        elif contains_collections(values.dtype):
            values = _format_collections(values).fill_null("null")
        else:
            value_json = _build_json_expression(value_json, values.dtype)
            if index in escaped_indices:
                value_json = escape_dates(value_json)
        columns.append(values)
        members.append((names[index], value_json))
    return pl.DataFrame(columns).select(_build_object_expression(members)).to_series()


def _format_collections(values: pl.Series) -> pl.Series:
    """Format a column of maps, mixed tuples or tuple lists as JSON."""
    null_indices = values.alias("").is_null().arg_true()
    if isinstance(values.dtype, MixedTupleType):
        elements = values.dtype.get_elements(values)
        texts = elements.select(_build_array_expression(elements)).to_series()
        return texts.scatter(null_indices, None).alias(values.name)
    offsets, structs = split_list_column(_get_entries(values))
    entries = structs.struct.unnest()
    if isinstance(values.dtype, pl.Map):
        key_text = _build_text_expression(pl.first(), values.dtype.key)
        key_json = _build_json_expression(key_text, pl.String())
        value_json = _build_json_expression(pl.nth(1), entries.dtypes[1])
        entry_json = pl.concat_str(key_json, value_json, separator=":")
        entries = _sort_map_entries(entries, offsets)
        opening, closing = "{}"
    else:
        entry_json = _build_array_expression(entries)
        opening, closing = "[]"
    texts = build_list_column(offsets, entries.select(entry_json).to_series()).list.join(",")
    return (opening + texts + closing).scatter(null_indices, None).alias(values.name)


def _build_array_expression(frame: pl.DataFrame) -> pl.Expr:
    """Return the expression that formats each row of `frame` as a JSON array."""
    dtypes = enumerate(frame.dtypes)
    fields = [_build_json_expression(pl.nth(index), dtype) for index, dtype in dtypes]
    return "[" + pl.concat_str(fields, separator=",") + "]"


def _sort_map_entries(entries: pl.DataFrame, offsets: Array) -> pl.DataFrame:
    """Sort by key within every map."""
    row_indices = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    entries = entries.with_columns(row=row_indices)
    previous = entries.shift()
    is_out_of_order = (entries["row"] == previous["row"]) & (entries["key"] < previous["key"])
    return sort_frame(entries, ["row", "key"]) if is_out_of_order.any() else entries


def _build_text_expression(values: pl.Expr, dtype: pl.DataType | DataTypeClass) -> pl.Expr:
    if dtype.is_float():
        return values.cast(pl.Float64).cast(pl.String)
    if isinstance(dtype, pl.Decimal) and dtype.scale:
        return values.cast(pl.String).str.strip_chars_end("0").str.strip_chars_end(".")
    if isinstance(dtype, pl.Date | pl.Datetime):
        ticks = values.to_physical()
        is_finite = ticks.abs() != get_infinity(dtype)
        infinity = pl.when(ticks > 0).then(pl.lit("infinity")).when(ticks < 0)
        finite_text = _build_date_expression(pl.when(is_finite).then(values), dtype)
        return finite_text.fill_null(infinity.then(pl.lit("-infinity")))
    if dtype == pl.Time:
        return values.dt.to_string("%H:%M:%S%.f")
    if dtype == pl.Duration:
        return values.dt.to_string("iso")
    if dtype == pl.Binary:
        return values.bin.encode("base64")
    if dtype.is_nested():
        return pl.when(values.is_not_null()).then(_build_json_expression(values, dtype))
    return values.cast(pl.String)


def _build_date_expression(values: pl.Expr, dtype: pl.Date | pl.Datetime) -> pl.Expr:
    if isinstance(dtype, pl.Date):
        return values.cast(pl.String)
    if dtype.time_zone is None:
        return values.dt.to_string("%Y-%m-%dT%H:%M:%S%.f")
    return values.dt.convert_time_zone("UTC").dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")


def _build_json_expression(values: pl.Expr, dtype: pl.DataType | DataTypeClass) -> pl.Expr:
    if isinstance(dtype, pl.Array):
        return _build_json_expression(values.arr.to_list(), pl.List(dtype.inner))
    if isinstance(dtype, pl.List):
        items = values.list.eval(_build_json_expression(pl.element(), dtype.inner)).list.join(",")
        encoded = pl.concat_str(pl.lit("["), items, pl.lit("]"))
    elif isinstance(dtype, pl.Struct):
        fields = sorted(
            (field.name, index, field.dtype) for index, field in enumerate(dtype.fields)
        )
        # Polars would read a name such as `*` as a pattern.
        numbered_fields = values.struct.rename_fields(list(map(str, range(len(fields))))).struct
        members = [
            (name, _build_json_expression(numbered_fields.field(str(index)), inner))
            for name, index, inner in fields
        ]
        encoded = pl.when(values.is_not_null()).then(_build_object_expression(members))
    elif dtype.is_float():
        text = _build_text_expression(values, dtype)
        encoded = pl.when(values.is_finite()).then(text).otherwise('"' + text + '"')
    elif dtype.is_numeric() or dtype == pl.Boolean:
        encoded = _build_text_expression(values, dtype)
    else:
        # Polars escapes strings only inside a struct: {"_":...}
        wrapped = pl.struct(_build_text_expression(values, dtype).alias("_")).struct.json_encode()
        encoded = wrapped.str.strip_prefix('{"_":').str.strip_suffix("}")
    return encoded.fill_null("null")


def _build_object_expression(members: list[tuple[str, pl.Expr]]) -> pl.Expr:
    parts = [pl.lit("{")]
    for index, (name, value) in enumerate(members):
        parts += [pl.lit(f"{',' if index else ''}{_encode_standard_json(name)}:"), value]
    return pl.concat_str(*parts, pl.lit("}"))
