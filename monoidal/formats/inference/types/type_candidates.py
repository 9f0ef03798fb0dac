"""The parsers that can read every value of a text column, and the choice among them."""

import functools
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from monoidal._internal.errors import MonoidalError, format_argument
from monoidal.formats.inference.types import value_kernels
from monoidal.formats.inference.types.digits import Padding, Rounding, measure_rounding
from monoidal.formats.inference.types.mixed_values import MixedValueCounts
from monoidal.formats.inference.types.null_markers import CodeCounts
from monoidal.formats.inference.types.value_parsers import (
    CUSTOM_DATE_FORMAT,
    NULL_TOKENS,
    PARSERS,
    has_low_cardinality,
    make_custom_date_parser,
    normalize_numbers,
    strip_values,
)
from monoidal.values.columns.buffers import StringViews

#: Parser names that are not in `PARSERS`: unchanged text, Python objects, and only nulls.
TEXT, OBJECT_TYPE, NULL_TYPE = "text", "anything", "nothing"
#: A candidate for JSON strings such as "NaN", which are floats among numbers and otherwise text.
NON_FINITE = "non-finite"

_SAMPLE_SIZE = 16
_ORDERED_DATE_PARSERS = [name for name in PARSERS if "-first " in name]
#: If one of these is a candidate, an error may need an example value.
_AMBIGUOUS_PARSERS = {
    *("decimal-comma", "short year", "mixed marks", "mixed orders"),
    *_ORDERED_DATE_PARSERS,
}
#: Each key reads all that any one of its values reads, and so need not be tried after it.
_NARROWER_PARSERS = {
    "int128": {"int"},
    "number": {"int128", "float"},
    "grouped int": {"int"},
    "grouped float": {"float"},
    "datetime": {"date"},
    **{name: {name.partition("-first ")[2]} for name in _ORDERED_DATE_PARSERS},
    "mixed marks": {"grouped float", "decimal-comma"},
    "mixed orders": {"day-first datetime", "month-first datetime"},
}
_IP_ADDRESS = re.compile(r"[0-9]+(\.([01][0-9][0-9]|2[0-4][0-9]|25[0-5])){3}")
# Fractions that cannot have a `Rounding.SIGNIFICANT` error.
_SHORT_FRACTIONS = [
    r"0\.0{0,20}[0-9]{1,17}",
    r"[1-9][0-9]{0,2}\.[0-9]{1,2}",
    *(rf"[1-9][0-9]{{{size - 1}}}\.[0-9]{{4,{17 - size}}}" for size in range(1, 4)),
    *(rf"[1-9][0-9]{{{size - 1}}}\.[0-9]{{1,{17 - size}}}" for size in range(4, 10)),
]
#: For each class of numbers: a value that has the same candidates as all others, and the pattern.
#: A value that matches two patterns has the first class.
_NUMBER_CLASSES = {
    value_kernels.INTEGER: ("1", "^-?(?:0|[1-9][0-9]{0,14})$"),
    value_kernels.SHORT_FRACTION: ("0.5", f"^-?(?:{'|'.join(_SHORT_FRACTIONS)})$"),
    value_kernels.FRACTION_OR_THOUSANDS: ("1.234", r"^-?[1-9][0-9]{0,2}\.[0-9]{3}$"),
    value_kernels.LONG_FRACTION: ("1234.5", r"^-?[1-9][0-9]{3,14}\.[0-9]{1,99}$"),
}


class ColumnTypeError(MonoidalError):
    """A column has no safe type. `value` is the text that the message quotes, if any."""

    def __init__(self, message: str, value: str | None = None) -> None:
        super().__init__(message)
        self.value = value


def format_declaration(column: str, type_name: str) -> str:
    """Format the argument that declares the type of `column`, for an error message."""
    return format_argument("types", {column: type_name})


class TypeCandidates(NamedTuple):
    """What some values of a column show about its type. It is a commutative monoid."""

    #: The parsers that read every value, or None if there is no value.
    parser_names: frozenset[str] | None = None
    has_null_tokens: bool = False
    #: A value with a comma or another ambiguous character, for an error message.
    example: str = ""
    #: Whether Polars' cast reads every value without preprocessing.
    is_castable: bool = True
    rounding: Rounding = Rounding.NONE
    #: The `EXPORT_MARKERS` among the values.
    markers: frozenset[str] = frozenset()
    #: These two are collected only if the column's use requires them.
    padding: Padding = Padding()
    mixed_counts: MixedValueCounts = MixedValueCounts()
    #: None if some values were not counted.
    code_counts: CodeCounts | None = CodeCounts()

    def plus(self, other: TypeCandidates) -> TypeCandidates:
        name_sets = [
            names for names in (self.parser_names, other.parser_names) if names is not None
        ]
        return TypeCandidates(
            frozenset.intersection(*name_sets) if name_sets else None,
            self.has_null_tokens or other.has_null_tokens,
            max(self.example, other.example, key=_rank_example),
            self.is_castable and other.is_castable,
            max(self.rounding, other.rounding),
            self.markers | other.markers,
            self.padding.plus(other.padding),
            self.mixed_counts.plus(other.mixed_counts),
            self.code_counts and other.code_counts and self.code_counts.plus(other.code_counts),
        )

    @property
    def example_values(self) -> list[str]:
        """The values that a `ColumnTypeError` may quote."""
        _, unparsed_value = self.mixed_counts.example or (0, "")
        return [self.example, self.padding.longest_padded[1], unparsed_value]


#: The candidates of one column in the files of each delimiter, which is None for JSON.
type CandidatesByDelimiter = Mapping[str | None, TypeCandidates]

ONLY_TEXT = TypeCandidates(frozenset([TEXT]))


def merge_candidates(candidates: Iterable[TypeCandidates]) -> TypeCandidates:
    return functools.reduce(TypeCandidates.plus, candidates, TypeCandidates())


def _rank_example(value: str) -> tuple[bool, bool, str]:
    return "," in value, "." in value, value


def find_type_candidates(text: pl.Series, date_format: str | None = None) -> TypeCandidates:
    """Return the candidates for one batch of a column.

    >>> first = find_type_candidates(pl.Series(["1", "NA"]))
    >>> choose_parser("n", {",": first.plus(find_type_candidates(pl.Series(["2.75"])))})
    ('float', [])
    """
    text = text.drop_nulls()
    sample = [value.strip() for value in text.head(_SAMPLE_SIZE)]
    sample = [value for value in sample if value not in NULL_TOKENS]
    if not date_format and sample and not _match_patterns(sample):
        return ONLY_TEXT
    if has_low_cardinality(text):
        text = text.unique()
    extra_names = {TEXT}
    if date_format and _matches_date_format(strip_values(text), date_format):
        extra_names.add(CUSTOM_DATE_FORMAT)
    text, common = _examine_common_numbers(text)
    values = strip_values(text)
    has_null_tokens = len(values) < len(text)
    if values.is_empty() and common.parser_names is None:
        return TypeCandidates(None, has_null_tokens)
    names = frozenset(PARSERS) if common.parser_names is None else common.parser_names
    example = common.example
    if len(values):
        names = _filter_parsers(names, values)
        if names & _AMBIGUOUS_PARSERS:
            example = max(example, _find_ambiguous_value(values), key=_rank_example)
    is_castable = text.cast(pl.Float64, strict=False).count() == len(values)
    rounding = common.rounding
    float_names = [name for name in ("grouped float", "decimal-comma", "number") if name in names]
    if float_names and "int128" not in names:
        rounding = max(rounding, measure_rounding(normalize_numbers(values, float_names[0])))
    # `_SHORT_FRACTIONS` skips most `LAST_DIGIT` cases, so report none: the caller measures them.
    if rounding != Rounding.SIGNIFICANT:
        rounding = Rounding.NONE
    return TypeCandidates(names | extra_names, has_null_tokens, example, is_castable, rounding)


def _matches_date_format(values: pl.Series, date_format: str) -> bool:
    parser = make_custom_date_parser(date_format)
    if parser.parse(values.head(_SAMPLE_SIZE)).has_nulls():
        return False
    return not parser.parse(values).has_nulls()


def _examine_common_numbers(text: pl.Series) -> tuple[pl.Series, TypeCandidates]:
    """Return the values that are in none of `_NUMBER_CLASSES`, and the others' candidates."""
    classes = _classify_numbers(text)
    candidates = TypeCandidates()
    for number_class, (representative, _) in _NUMBER_CLASSES.items():
        is_match = classes == number_class
        if not is_match.any():
            continue
        matched = TypeCandidates(_find_parsers_for_value(representative))
        if number_class == value_kernels.FRACTION_OR_THOUSANDS:
            matched = matched._replace(example=str(text.filter(is_match).max()))
        elif number_class == value_kernels.LONG_FRACTION:
            matched = matched._replace(rounding=measure_rounding(text.filter(is_match)))
        candidates = candidates.plus(matched)
    return text.filter(classes == value_kernels.OTHER), candidates


def _classify_numbers(text: pl.Series) -> pl.Series:
    classes = np.full(len(text), value_kernels.OTHER, np.uint8)
    if len(text) >= value_kernels.MIN_KERNEL_VALUES:
        strings = StringViews.from_column(text)
        value_kernels.classify_numbers(strings.views, strings.addresses, classes)
        return pl.Series(classes)
    for number_class, (_, pattern) in _NUMBER_CLASSES.items():
        if classes.all():
            break
        is_match = text.str.contains(pattern).to_numpy()
        classes[is_match & (classes == value_kernels.OTHER)] = number_class
    return pl.Series(classes)


def _find_ambiguous_value(values: pl.Series) -> str:
    for pattern in ",", r"\.", ".[/-]":
        matches = values.filter(values.str.contains(pattern))
        if len(matches):
            return str(matches.max())
    return ""


def _match_patterns(sample: list[str]) -> list[str]:
    """Return the names of the parsers whose pattern matches every value of `sample`."""
    return [
        name
        for name, parser in PARSERS.items()
        if all(map(re.compile(parser.pattern).fullmatch, sample))
    ]


@functools.cache
def _find_parsers_for_value(value: str) -> frozenset[str]:
    return _filter_parsers(frozenset(PARSERS), pl.Series([value]))


def _filter_parsers(names: frozenset[str], values: pl.Series) -> frozenset[str]:
    """Return the `names` of the parsers that read all `values`."""
    valid_names: set[str] = set()
    for name in _match_patterns(values.head(_SAMPLE_SIZE).to_list()):
        if name not in names:
            continue
        is_implied = not valid_names.isdisjoint(_NARROWER_PARSERS.get(name, ()))
        if is_implied or not PARSERS[name].parse(values).has_nulls():
            valid_names.add(name)
    return frozenset(valid_names)


def choose_parser(
    column: str, by_delimiter: CandidatesByDelimiter, date_format: str | None = None
) -> tuple[str, list[str | None]]:
    """Return the name of the parser for `column`, and the delimiters of files that are exceptions.

    The decimal mark depends on the delimiter. If some files have decimal commas, the exceptions are
    those with decimal points. Raise `ColumnTypeError` if two parsers would give different values.
    """
    merged = merge_candidates(by_delimiter.values())
    delimiters = [key for key, value in by_delimiter.items() if value.parser_names is not None]
    if len(delimiters) < 2 or "mixed marks" not in (merged.parser_names or ()):
        return _choose_for_delimiter(column, merged, date_format, next(iter(delimiters), None)), []
    names = {
        delimiter: _choose_for_delimiter(column, by_delimiter[delimiter], date_format, delimiter)
        for delimiter in delimiters
    }
    if TEXT in names.values():
        return TEXT, []
    exceptions = [delimiter for delimiter, name in names.items() if name != "decimal-comma"]
    have_decimal_points = all(
        "grouped float" in (by_delimiter[delimiter].parser_names or ()) for delimiter in exceptions
    )
    if len(exceptions) < len(names) and have_decimal_points:
        return "decimal-comma", exceptions
    return _choose_for_delimiter(column, merged, date_format, None), []


def _choose_for_delimiter(
    column: str, candidates: TypeCandidates, date_format: str | None, delimiter: str | None
) -> str:
    names, example = candidates.parser_names, candidates.example
    if names is None:
        return TEXT if candidates.has_null_tokens else NULL_TYPE
    if NON_FINITE in names:
        return TEXT
    name = next(name for name in (CUSTOM_DATE_FORMAT, *PARSERS, TEXT, OBJECT_TYPE) if name in names)
    as_text = format_declaration(column, TEXT)
    as_float = format_declaration(column, "float")
    as_decimal_comma = format_declaration(column, "decimal-comma")

    def make_ambiguity_error(cause: str, remedy: str) -> ColumnTypeError:
        message = f"column {column!r} is ambiguous: {example!r} {cause}; give {remedy}"
        return ColumnTypeError(f"{message}, or {as_text}", example)

    if name == "short year":
        raise make_ambiguity_error("has a year of two digits", "`date_format`, such as %m/%d/%y")
    if name == "mixed orders":
        raise ColumnTypeError(
            f"column {column!r} has dates that begin with the day and others that begin with the "
            f"month; give `date_format` and {format_declaration(column, 'date')} to find the "
            f"values in the other order, or {as_text}"
        )
    if name == "mixed marks":
        if "," not in example:
            return TEXT
        remedy = f"{as_float} or {as_decimal_comma} to find the values with the other mark"
        raise make_ambiguity_error("is among numbers with another decimal mark", remedy)
    month_first_name = name.replace("day", "month", 1)
    if name.startswith("day-first ") and month_first_name in names:
        if date_format and "%d" in date_format and "%m" in date_format:
            return name if date_format.index("%d") < date_format.index("%m") else month_first_name
        remedy = "`date_format='%d/%m/%Y'` or %m/%d/%Y"
        raise make_ambiguity_error("could begin with the day or the month", remedy)
    if name == "decimal-comma" and delimiter != ";":
        if "," not in example:
            return TEXT  # such as 192.168.100.200
        if delimiter == ",":
            raise make_ambiguity_error("could be a fraction or a list", as_decimal_comma)
    if name == "decimal-comma" and _IP_ADDRESS.fullmatch(example):
        raise make_ambiguity_error("could be a number or an address", as_decimal_comma)
    has_ambiguous_comma = name.startswith("grouped") and "," in example
    has_ambiguous_point = name == "float" and "." in example and delimiter == ";"
    if "decimal-comma" in names and (has_ambiguous_comma or has_ambiguous_point):
        remedy = f"{as_float} for a decimal point, {as_decimal_comma}"
        raise make_ambiguity_error("could be thousands or a fraction", remedy)
    return name
