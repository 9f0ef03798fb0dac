"""Converting a parsed column to its resolved type.

Delimited text is parsed as strings, and JSON as typed columns or, if mixed, as Python objects.
Columns are passed without a name, since Polars takes a name such as `^a$` for a pattern.
"""

import json
import math
from decimal import Decimal

import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal.formats.inference.types import value_parsers
from monoidal.formats.inference.types.null_markers import get_null_markers
from monoidal.formats.inference.types.type_candidates import NULL_TYPE, OBJECT_TYPE, TEXT
from monoidal.formats.inference.types.type_resolution import AMBIGUOUS_TEXT, PRESENCE
from monoidal.formats.read_options import ReadOptions


def apply_parser(
    values: pl.Series, column: str, parser_name: str, options: ReadOptions
) -> pl.Series:
    """Convert the `values` of `column`. If its type is declared, they are already parsed."""
    if parser_name == NULL_TYPE:
        return pl.repeat(None, len(values), eager=True)
    if parser_name == TEXT or get_null_markers(parser_name):
        return to_text(values)
    if parser_name in (AMBIGUOUS_TEXT, PRESENCE):
        text = to_text(values)
        is_null = text.str.strip_chars().is_in(value_parsers.NULL_TOKENS).fill_null(True)
        return (~is_null if parser_name == PRESENCE else text).set(is_null, None)
    if value_parsers.is_exact_parser(parser_name):
        return value_parsers.parse_decimals(to_text(values), parser_name)
    if parser_name == OBJECT_TYPE:
        return pl.Series(values.to_list(), dtype=pl.Object)
    if options.get_declared_type(column):
        parser = value_parsers.get_declared_parser(parser_name, options.date_format)
        return values.cast(parser.dtype)
    if parser_name == value_parsers.CUSTOM_DATE_FORMAT:
        parser = value_parsers.make_custom_date_parser(options.date_format or "")
    else:
        parser = value_parsers.PARSERS[parser_name]
    if values.dtype not in (pl.String, pl.Object) and parser.dtype != pl.Object:
        return values.cast(parser.dtype)
    is_castable = parser_name in value_parsers.CASTABLE_PARSERS
    values, invalid = value_parsers.parse_column(to_text(values), parser, is_castable)
    if len(invalid):
        raise MonoidalError(f"column {column!r} changed while its file was being read")
    return values


def to_text(column: pl.Series) -> pl.Series:
    if column.dtype != pl.Object:
        return column.cast(pl.String)
    return pl.Series(list(map(_format_json_value, column.to_list())), dtype=pl.String)


def _format_json_value(value: object) -> str | None:
    if value is None or type(value) is str:
        return value
    if type(value) is Decimal:
        return format(value, "f")
    is_finite = type(value) is int or (type(value) is float and math.isfinite(value))
    return repr(value) if is_finite else json.dumps(value, ensure_ascii=False, default=str)


def replace_with_null(column: pl.Series, null_values: tuple[str, ...]) -> pl.Series:
    """Set the values of `column` whose text is one of `null_values` to null."""
    dtype = column.dtype
    if not null_values or dtype in (pl.Null, pl.Binary, pl.Duration) or dtype.is_nested():
        return column
    text = to_text(column).str.strip_chars()
    is_null = text.is_in(null_values)
    if dtype != pl.String:  # JSON's -999 and -999.0 are one number.
        numbers = pl.Series(null_values).cast(pl.Float64, strict=False).drop_nulls()
        is_null |= text.cast(pl.Float64, strict=False).is_in(numbers.implode())
    if dtype != pl.Object:
        return column.set(is_null, None)
    pairs = zip(column.to_list(), is_null, strict=True)
    return pl.Series([None if is_match else value for value, is_match in pairs], dtype=pl.Object)
