"""The parsers from text to typed values: those that inference chooses from, and declared types."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

import polars as pl

from monoidal._internal.errors import make_unknown_name_error
from monoidal.formats.inference.types import dates, value_kernels
from monoidal.formats.inference.types.digits import MAX_DECIMAL_DIGITS, Precision

#: These are null only in a column that is not text: NA is also Namibia's code.
NULL_TOKENS = [
    *("", "NA", "N/A", "n/a", "na", "N.A.", "n.a.", "#N/A", "#NA", "<NA>", "NaT"),
    *("NULL", "Null", "null", "None", "none", "nil", r"\N"),
    *("#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"),
    *("-", "--", "\u2013", "\u2014", ".", "?"),
]
_MAX_NULL_TOKEN_BYTES = max(len(token.encode()) for token in NULL_TOKENS)
#: The name of the parser for the user's `date_format`. Error messages may show it.
CUSTOM_DATE_FORMAT = "`date_format`"
DECIMAL = "decimal"
#: The parsers that agree with Polars' cast from text wherever that succeeds.
CASTABLE_PARSERS = ("int", "int128", "float", "grouped int", "grouped float")
_CARDINALITY_SAMPLE_SIZE = 2048
_EXACT_PARSER_NAME = re.compile(r"(.+) as decimal\((\w+)\)")

# A leading zero, or a plus before many digits, marks a code or a telephone number.
_INTEGER = r"(?:[-\u2212]?(?:0|[1-9][0-9]*)|\+(?:0|[1-9][0-9]{0,6}))"
_SIGN = r"[-+\u2212]?"
_EXPONENT = "(?:[eE][-+]?[0-9]+)"


def _build_float_pattern(decimal_mark: str) -> str:
    digits = f"(?:(?:0|[1-9][0-9]*){decimal_mark}[0-9]*|{decimal_mark}[0-9]+)"
    return f"{_SIGN}(?:{digits}{_EXPONENT}?|(?:0|[1-9][0-9]*){_EXPONENT}|(?i:inf|infinity|nan))"


def _build_grouped_pattern(separators: str) -> str:
    return rf"{_SIGN}[1-9][0-9]{{0,2}}(?:[{separators}'\u00a0\u202f][0-9]{{3}})+"


_NUMBER = _INTEGER + "|" + _build_float_pattern(r"\.")
_GROUPED_INTEGER = _build_grouped_pattern(",")
_GROUPED_FLOAT = rf"{_GROUPED_INTEGER}(?:\.[0-9]*)?"
_DECIMAL_POINT_NUMBER = f"{_NUMBER}|{_GROUPED_FLOAT}"
_DECIMAL_COMMA_NUMBER = (
    f"{_INTEGER}|{_build_float_pattern(',')}|{_build_grouped_pattern('. ')}(?:,[0-9]*)?"
)


class ValueParser(NamedTuple):
    dtype: pl.DataType
    pattern: str
    #: Converts text that matches `pattern`. It returns null where the conversion is lossy.
    convert: Callable[[pl.Series], pl.Series]
    #: Whether it reads ISO 8601, for which there is a kernel.
    reads_iso_times: bool = False

    def parse(self, text: pl.Series) -> pl.Series:
        """Return the values of `text`, with null where it does not match `pattern`."""
        if not self.reads_iso_times or len(text) < value_kernels.MIN_KERNEL_VALUES:
            return self._parse_by_pattern(text)
        values = dates.parse_iso_times(text, self.dtype)
        if values.null_count() == text.null_count():
            return values
        return values.fill_null(self._parse_by_pattern(text.set(values.is_not_null(), None)))

    def _parse_by_pattern(self, text: pl.Series) -> pl.Series:
        return self.convert(text.set(~text.str.contains(f"^(?:{self.pattern})$"), None))


def _remove_grouping(text: pl.Series, separators: str = ",") -> pl.Series:
    """Delete thousands `separators`, and normalize the minus sign and the decimal mark."""
    replacements = {"\u2212": "-", ",": ".", **dict.fromkeys(separators + "'\u00a0\u202f", "")}
    return text.str.replace_many(replacements)


def _cast_numbers(text: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Cast `text`, with null where it is not a number or overflows `dtype`."""
    values = text.cast(dtype, strict=False)
    if not dtype.is_float():
        return values
    is_infinite = values.is_infinite()
    if not is_infinite.any():
        return values
    return values.set(is_infinite & text.str.contains("[0-9]"), None)


def _to_floats(text: pl.Series) -> pl.Series:
    """Cast `text` to Float64, with null where that rounds an integer or underflows."""
    floats = _cast_numbers(text, pl.Float64())
    if not ((floats.abs() >= 2.0**53) | (floats == 0)).any():
        return floats
    integers = text.cast(pl.Int128, strict=False)
    is_inexact = integers.is_null() | integers.ne_missing(floats.cast(pl.Int128, strict=False))
    is_rounded = text.str.contains("^[-+]?[0-9]+$") & is_inexact
    underflows = (floats == 0) & text.str.contains("^[^eE]*[1-9]")
    return floats.set(is_rounded | underflows, None)


def _to_python_numbers(text: pl.Series) -> pl.Series:
    """Return Python integers and floats, for a column in which Float64 would round an integer."""
    text = _remove_grouping(text)
    pairs = zip(text.cast(pl.Int128, strict=False), _to_floats(text), strict=True)
    numbers = [real if integer is None else integer for integer, real in pairs]
    return pl.Series(numbers, dtype=pl.Object)


def _make_integer_parser(dtype: pl.DataType, pattern: str) -> ValueParser:
    return ValueParser(
        dtype, pattern, lambda text: _remove_grouping(text).cast(dtype, strict=False)
    )


def _make_float_parser(pattern: str, separators: str = ",") -> ValueParser:
    return ValueParser(
        pl.Float64(), pattern, lambda text: _to_floats(_remove_grouping(text, separators))
    )


def _combine_parsers(first: ValueParser, fallback: ValueParser) -> ValueParser:
    pattern = f"{first.pattern}|{fallback.pattern}"
    return ValueParser(
        first.dtype, pattern, lambda text: first.parse(text).fill_null(fallback.parse(text))
    )


def _build_date_parsers() -> dict[str, ValueParser]:
    time_types: dict[str, tuple[list[str], pl.DataType]] = {
        "date": ([""], pl.Date()),
        "datetime": (dates.LOCAL_TIME_FORMATS, pl.Datetime("us")),
        "instant": (dates.ZONED_TIME_FORMATS, pl.Datetime("us", "UTC")),
        "fine datetime": (dates.LOCAL_TIME_FORMATS, pl.Datetime("ns")),
        "fine instant": (dates.ZONED_TIME_FORMATS, pl.Datetime("ns", "UTC")),
    }
    parsers = {}
    for prefix, date_formats in dates.DATE_FORMATS.items():
        for type_name, (time_formats, dtype) in time_types.items():
            parser = dates.MultiFormatParser(date_formats, time_formats, dtype)
            parsers[prefix + type_name] = ValueParser(
                dtype, parser.pattern, parser.parse, reads_iso_times=True
            )
    return parsers


DATE_PARSERS = _build_date_parsers()

#: The parsers that inference chooses from, in order of preference.
PARSERS: dict[str, ValueParser] = {
    "int": _make_integer_parser(pl.Int64(), _INTEGER),
    "int128": _make_integer_parser(pl.Int128(), _INTEGER),
    "float": _make_float_parser(_NUMBER),
    "number": ValueParser(pl.Object(), _NUMBER, _to_python_numbers),
    "grouped int": _make_integer_parser(pl.Int64(), f"{_INTEGER}|{_GROUPED_INTEGER}"),
    "grouped float": _make_float_parser(_DECIMAL_POINT_NUMBER),
    "decimal-comma": _make_float_parser(_DECIMAL_COMMA_NUMBER, ". "),
    "bool": ValueParser(
        pl.Boolean(), "(?i:true|false)", lambda text: text.str.to_lowercase() == "true"
    ),
    **DATE_PARSERS,
    # The remaining entries only detect an ambiguity, for `choose_parser` to report.
    "short year": ValueParser(pl.String(), "[0-9]{1,2}/[0-9]{1,2}/[0-9]{2}", lambda text: text),
    "mixed marks": ValueParser(
        pl.String(), f"{_DECIMAL_POINT_NUMBER}|{_DECIMAL_COMMA_NUMBER}", lambda text: text
    ),
    "mixed orders": _combine_parsers(
        DATE_PARSERS["day-first datetime"], DATE_PARSERS["month-first datetime"]
    ),
}

# The parser of a declared type is lenient: 007 is 7, and a float may be rounded.
_DECLARED_PARSERS: dict[str, ValueParser] = {
    "int": _make_integer_parser(pl.Int64(), f"{_SIGN}[0-9]+|{_GROUPED_INTEGER}"),
    "int128": _make_integer_parser(pl.Int128(), f"{_SIGN}[0-9]+|{_GROUPED_INTEGER}"),
    "float": ValueParser(
        pl.Float64(),
        f"[^,]*|{_GROUPED_FLOAT}",
        lambda text: _cast_numbers(_remove_grouping(text), pl.Float64()),
    ),
    # Decimals stay text until the scale of the entire column is known.
    DECIMAL: ValueParser(
        pl.String(), rf"{_DECIMAL_POINT_NUMBER}|{_SIGN}[0-9]+(?:\.[0-9]*)?", _remove_grouping
    ),
    "bool": ValueParser(
        pl.Boolean(),
        "(?i:true|false|t|f|yes|no|y|n|1|0)",
        lambda text: text.str.contains("^[tTyY1]"),
    ),
    **{name: PARSERS[name] for name in ("decimal-comma", "date", "datetime", "instant")},
}
_TYPE_NAMES = ["text", *_DECLARED_PARSERS]
_TYPE_ALIASES = {
    **dict.fromkeys(["str", "string", "varchar"], "text"),
    **dict.fromkeys(["integer", "int64", "bigint"], "int"),
    **dict.fromkeys(["float64", "double"], "float"),
    "boolean": "bool",
    "numeric": DECIMAL,
    "timestamp": "datetime",
}


def get_type_name(declared_type: object) -> str:
    """Return the canonical name of a type given as a name, a Python class or a Polars dtype.

    >>> get_type_name(str), get_type_name(pl.Float64), get_type_name("Date")
    ('text', 'float', 'date')
    """
    if isinstance(declared_type, pl.DataType):
        is_zoned = getattr(declared_type, "time_zone", None)
        declared_type = "instant" if is_zoned else type(declared_type)
    name = str(getattr(declared_type, "__name__", declared_type)).strip().lower()
    name = _TYPE_ALIASES.get(name, name)
    if name not in _TYPE_NAMES:
        raise make_unknown_name_error("type", name, _TYPE_NAMES)
    return name


def get_declared_parser(type_name: str, date_format: str | None) -> ValueParser:
    """Return the parser for a declared type. It tries `date_format` first if that has the type."""
    parser = _DECLARED_PARSERS[type_name]
    if date_format and dates.get_format_dtype(date_format) == parser.dtype:
        return _combine_parsers(make_custom_date_parser(date_format), parser)
    return parser


def make_custom_date_parser(date_format: str) -> ValueParser:
    dtype = dates.get_format_dtype(date_format)

    def convert_dates(text: pl.Series) -> pl.Series:
        values = dates.parse_dates(text, date_format, dtype)
        # Polars lets %Y read 24 as the year 24, and drops digits beyond microseconds.
        is_invalid = values.dt.year() < 100
        if "f" in date_format:
            is_invalid |= text.str.contains("[.,][0-9]{6,}[1-9]")
        return values.set(is_invalid, None)

    return ValueParser(dtype, ".*", convert_dates)


def normalize_numbers(text: pl.Series, parser_name: str) -> pl.Series:
    """Rewrite numbers with a decimal point and no grouping, and null tokens as null."""
    text = text.str.strip_chars()
    text = text.set(text.is_in(NULL_TOKENS), None)
    return _remove_grouping(text, ". " if parser_name == "decimal-comma" else ",")


def get_exact_parser_name(parser_name: str, precision: Precision) -> str:
    """Return the name of the parser that reads the same text as `parser_name` without rounding."""
    scale = precision.scale if precision.fits_decimal else "any"
    return f"{parser_name} as decimal({scale})"


def is_exact_parser(parser_name: str) -> bool:
    return _EXACT_PARSER_NAME.fullmatch(parser_name) is not None


def parse_decimals(text: pl.Series, exact_parser_name: str) -> pl.Series:
    """Return a Decimal column, or Python decimals if 38 digits cannot hold every value."""
    parser_name, scale = _EXACT_PARSER_NAME.findall(exact_parser_name)[0]
    numbers = normalize_numbers(text, parser_name)
    if scale != "any":
        return numbers.cast(pl.Decimal(MAX_DECIMAL_DIGITS, int(scale)))
    return pl.Series([number and _parse_decimal(number) for number in numbers], dtype=pl.Object)


def _parse_decimal(text: str) -> Decimal | float:
    number = Decimal(text)
    return number if number.is_finite() else float(text)


def parse_column(
    text: pl.Series, parser: ValueParser, is_castable: bool
) -> tuple[pl.Series, pl.Series]:
    """Return the parsed values, and the texts that are neither valid nor null tokens.

    If `is_castable`, Polars' cast is correct wherever it succeeds. Then `parser` gets only the
    remaining values, which are often just `NA`.
    """
    if parser.dtype == pl.Object:
        return parser.parse(text.str.strip_chars()).alias(text.name), text.clear()
    if not is_castable:
        non_null = text.drop_nulls()
        if not has_low_cardinality(non_null):
            values, invalid = _parse_padded(text, parser)
            return values.alias(text.name), invalid
        cast_values, distinct = None, non_null.unique()
    else:
        cast_values = _cast_numbers(text, parser.dtype)
        if cast_values.null_count() == text.null_count():
            return cast_values, text.clear()
        distinct = text.filter(cast_values.is_null()).drop_nulls().unique()
    parsed, invalid = _parse_padded(distinct, parser)
    if cast_values is not None and not parsed.count():
        return cast_values, invalid
    values = text.replace_strict(distinct, parsed, default=cast_values, return_dtype=parser.dtype)
    return values.alias(text.name), invalid


def _parse_padded(text: pl.Series, parser: ValueParser) -> tuple[pl.Series, pl.Series]:
    stripped = text.str.strip_chars()
    values = parser.parse(stripped)
    if values.null_count() == text.null_count():
        return values, text.clear()
    return values, text.filter(values.is_null() & ~stripped.is_in(NULL_TOKENS))


def strip_values(text: pl.Series) -> pl.Series:
    """Return the values without surrounding whitespace, omitting nulls and null tokens."""
    stripped = text.str.strip_chars()
    if not stripped.has_nulls() and (stripped.str.len_bytes() > _MAX_NULL_TOKEN_BYTES).all():
        return stripped
    return stripped.filter(~stripped.is_in(NULL_TOKENS))


def has_low_cardinality(text: pl.Series) -> bool:
    """Whether it is faster to process only the distinct values."""
    sample = text.head(_CARDINALITY_SAMPLE_SIZE)
    return 2 * sample.n_unique() <= len(sample) or len(text) == len(sample)
