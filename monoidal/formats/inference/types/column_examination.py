"""Collecting the type candidates of a parsed column, with the statistics that its use requires."""

import polars as pl

from monoidal.formats.inference.types.column_conversion import to_text
from monoidal.formats.inference.types.digits import Padding, measure_rounding, needs_every_digit
from monoidal.formats.inference.types.json_dates import JSON_DATE_PARSERS, find_rejected_parsers
from monoidal.formats.inference.types.mixed_values import MixedValueCounts
from monoidal.formats.inference.types.null_markers import find_markers
from monoidal.formats.inference.types.type_candidates import (
    NON_FINITE,
    OBJECT_TYPE,
    TEXT,
    TypeCandidates,
    find_type_candidates,
)
from monoidal.formats.inference.types.value_parsers import CUSTOM_DATE_FORMAT
from monoidal.formats.read_options import ReadOptions
from monoidal.values.column_uses import Use

_FLOAT_PARSERS = frozenset(["float", "number"])
_JSON_SCALAR_PARSERS = frozenset(["int", "int128", "float", "number", "bool"])
#: A JSON string is never parsed as a number, except for `_JSON_NON_FINITE`.
_JSON_STRING_PARSERS = JSON_DATE_PARSERS | {CUSTOM_DATE_FORMAT, TEXT}
#: JSON has no such numbers, so they are written as strings.
_JSON_NON_FINITE = ["NaN", "inf", "-inf"]


def examine_column(column: pl.Series, options: ReadOptions, is_json: bool) -> TypeCandidates:
    """Return the candidates for one batch of a column. A declared column has none."""
    if options.get_declared_type(column.name) or column.dtype == pl.Null:
        return TypeCandidates()
    use = options.uses.get_use(column.name)
    values = column.alias("")  # Polars takes a name such as `^a$` for a pattern.
    if is_json:
        candidates = _examine_json(values, options.date_format)
    else:
        candidates = _examine_text(values, use, options.date_format)
    names = candidates.parser_names or frozenset()
    if is_json and not options.date_format and names & JSON_DATE_PARSERS:
        return candidates._replace(parser_names=names - find_rejected_parsers(to_text(values), use))
    if _FLOAT_PARSERS.isdisjoint(names) or "int128" in names or not needs_every_digit(use):
        return candidates
    # The JSON parser has already checked a Float64 column for rounding.
    if values.dtype not in (pl.String, pl.Object):
        return candidates
    return candidates._replace(rounding=max(candidates.rounding, measure_rounding(to_text(values))))


def _examine_text(text: pl.Series, use: Use, date_format: str | None) -> TypeCandidates:
    candidates = find_type_candidates(text, date_format)
    names = candidates.parser_names or frozenset()
    if candidates.has_null_tokens or names == {TEXT}:
        candidates = candidates._replace(markers=find_markers(text))
    may_be_version = Use.KEY in use or not use & ~(Use.COPIED | Use.COUNTED)
    if may_be_version and use != Use.COUNTED and "float" in names and "int128" not in names:
        numbers = text if candidates.is_castable else text.str.strip_chars()
        candidates = candidates._replace(padding=Padding.from_text(numbers))
    if not names or not use & (Use.ORDERED | Use.NUMERIC | Use.OPAQUE):
        return candidates
    if "float" in names or "day-first datetime" in names:
        mixed_counts = MixedValueCounts.from_typed(text, candidates.has_null_tokens)
    else:
        mixed_counts = MixedValueCounts.from_text(text)
    return candidates._replace(mixed_counts=mixed_counts)


def _examine_json(values: pl.Series, date_format: str | None) -> TypeCandidates:
    if values.dtype == pl.String:
        return _examine_json_strings(values, date_format)
    if values.dtype == pl.Object:
        return _examine_json_objects(values, date_format)
    # Within one dtype, only the magnitude of an integer affects the candidates.
    if values.dtype == pl.Float64:
        values = values.drop_nulls().head(1)
    elif values.dtype == pl.Int64:
        is_large = ~values.is_between(-(2**53), 2**53)
        values = values.drop_nulls().head(1).append(values.filter(is_large))
    return _examine_json_scalars(values)


def _examine_json_strings(strings: pl.Series, date_format: str | None) -> TypeCandidates:
    candidates = _restrict_parsers(find_type_candidates(strings, date_format), _JSON_STRING_PARSERS)
    names = candidates.parser_names
    strings = strings.drop_nulls()
    starts_non_finite = len(strings) and strings[0] in _JSON_NON_FINITE
    if names and starts_non_finite and strings.is_in(_JSON_NON_FINITE).all():
        return candidates._replace(parser_names=names | _FLOAT_PARSERS | {NON_FINITE})
    return candidates


def _examine_json_objects(column: pl.Series, date_format: str | None) -> TypeCandidates:
    values = column.to_list()
    if not {dict, list}.isdisjoint(map(type, values)):
        return TypeCandidates(frozenset([OBJECT_TYPE]))
    strings = pl.Series([value for value in values if type(value) is str], dtype=pl.String)
    is_scalar = pl.Series([type(value) is not str for value in values], dtype=pl.Boolean)
    scalar_candidates = _examine_json_scalars(column.filter(is_scalar))
    return _examine_json_strings(strings, date_format).plus(scalar_candidates)


def _examine_json_scalars(values: pl.Series) -> TypeCandidates:
    return _restrict_parsers(find_type_candidates(to_text(values)), _JSON_SCALAR_PARSERS)


def _restrict_parsers(candidates: TypeCandidates, names: frozenset[str]) -> TypeCandidates:
    if candidates.parser_names is None:
        return candidates
    return candidates._replace(parser_names=candidates.parser_names & names | {OBJECT_TYPE})
