"""Hive partitioning: the values of key columns as `key=value` directory names, and back."""

import datetime as dt
import os
import re
from collections.abc import Callable, Collection, Sequence
from decimal import Decimal
from functools import partial
from typing import NamedTuple
from urllib.parse import quote, unquote

import polars as pl

from monoidal.storage.paths import is_hidden, is_partition_directory

NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"
# Spark decodes each escape as one character, so only ASCII is escaped.
_ASCII_RUN = re.compile(r"[\x00-\x7f]+")
_INTEGER = r"-?(0|[1-9][0-9]{0,37})"
_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_DATETIME = _DATE + r"[ T][0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]{1,6}0*)?"


class KeyType(NamedTuple):
    pattern: str
    parse: Callable[[str], object]


def _parse_bool(text: str) -> bool:
    return bool(["false", "true"].index(text.lower()))


def _parse_timestamp(text: str, has_offset: bool) -> dt.datetime:
    timestamp = dt.datetime.fromisoformat(text)
    if (timestamp.tzinfo is not None) != has_offset:
        raise ValueError(text)
    return timestamp.astimezone(dt.UTC) if has_offset else timestamp


#: In the order in which inference tries them.
KEY_TYPES = {
    "int": KeyType(_INTEGER, int),
    "float": KeyType(_INTEGER + r"(\.[0-9]+)?([eE][-+]?[0-9]+)?|NaN|-?inf", float),
    "bool": KeyType("(?i:true|false)", _parse_bool),
    "date": KeyType(_DATE, dt.date.fromisoformat),
    "datetime": KeyType(_DATETIME, partial(_parse_timestamp, has_offset=False)),
    "instant": KeyType(
        _DATETIME + "(Z|[-+][0-9]{2}(:?[0-9]{2})?)", partial(_parse_timestamp, has_offset=True)
    ),
    "text": KeyType("(?s:.*)", str),
    "decimal": KeyType(_INTEGER + r"(\.[0-9]+)?", Decimal),
}


def get_key_type(dtype: pl.DataType | None) -> str | None:
    """Return the name in `KEY_TYPES` for `dtype`, or None if it cannot be a partition key."""
    if dtype is None:
        return None
    if isinstance(dtype, pl.Datetime):
        return "instant" if dtype.time_zone else "datetime"
    if dtype.is_integer():
        return "int"
    if dtype.is_numeric():
        return "float" if dtype.is_float() else "decimal"
    names = {pl.String: "text", pl.Null: "text", pl.Boolean: "bool", pl.Date: "date"}
    return names.get(dtype.base_type())


def infer_key_type(texts: Collection[str]) -> str:
    """Return the first type that parses all of `texts` without changing how they are written.

    >>> infer_key_type(["2023", "2024"]), infer_key_type(["007"]), infer_key_type(["3.1", "3.10"])
    ('int', 'text', 'text')
    """
    return next(name for name in KEY_TYPES if all(_is_lossless(text, name) for text in texts))


def _is_lossless(text: str, type_name: str) -> bool:
    pattern, parse = KEY_TYPES[type_name]
    if not re.fullmatch(pattern, text):
        return False
    try:
        value = parse(text)
    except ValueError, OverflowError:
        return False
    return type_name != "float" or text.lower() in (repr(value), repr(value).removesuffix(".0"))


def format_directory(keys: Sequence[str], texts: Sequence[str | None]) -> str:
    """Return the relative directory of one partition.

    >>> format_directory(["city", "zip"], ["São Paulo/SP", None])
    'city=São%20Paulo%2FSP/zip=__HIVE_DEFAULT_PARTITION__'
    """
    return "/".join(map(_format_segment, keys, texts, strict=True))


def _format_segment(key: str, text: str | None) -> str:
    if text is None:
        value = NULL_VALUE
    else:
        value = _escape(text)
        if value == NULL_VALUE:
            value = value.replace("_", "%5F", 1)
    segment = f"{_escape(key)}={value}"
    if segment.startswith("-"):  # which marks an orphan in a shard listing
        segment = segment.replace("-", "%2D", 1)
    return segment.replace(".", "%2E") if is_hidden(segment) else segment


def _escape(text: str) -> str:
    return _ASCII_RUN.sub(lambda run: quote(run[0], safe=""), text)


def parse_directory(directory: str) -> dict[str, str | None]:
    """Return the key and value of every partition directory in the path, outermost first.

    >>> parse_directory("events/year=2024/city=S%C3%A3o%20Paulo/zip=__HIVE_DEFAULT_PARTITION__")
    {'year': '2024', 'city': 'São Paulo', 'zip': None}
    """
    segments = filter(is_partition_directory, directory.replace(os.sep, "/").split("/"))
    pairs = (segment.split("=", 1) for segment in segments)
    return {_unescape(key): None if text == NULL_VALUE else _unescape(text) for key, text in pairs}


def _unescape(text: str) -> str:
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:  # a literal percent sign, as in `rate=5%ab`
        return text
