"""Rejecting key columns whose types cannot match, as type inference for two files may produce."""

import polars as pl

from monoidal._internal.errors import MonoidalError, format_argument
from monoidal.values.columns.observed_schema import ObservedSchema


def validate_comparable(
    left: ObservedSchema, left_name: str, right: ObservedSchema, right_name: str
) -> None:
    """Raise if the types of the two columns keep equal-looking values from matching."""
    _validate_decimal_key(left, left_name, right, right_name)
    _validate_decimal_key(right, right_name, left, left_name)
    if not (left.from_batches or right.from_batches):
        return
    left_families = set(map(_get_type_family, left.get_types(left_name)))
    right_families = set(map(_get_type_family, right.get_types(right_name)))
    all_families = left_families | right_families
    are_disjoint = left_families and right_families and left_families.isdisjoint(right_families)
    if not are_disjoint or None in all_families:
        return
    right_label = "" if right_name == left_name else f" {right_name!r}"
    column = left_name if "text" in right_families else right_name
    types = format_argument("types", {column: "text" if "text" in all_families else "TYPE"})
    raise MonoidalError(
        f"{left_name!r} contains {_format_families(left_families)} in one table and{right_label}"
        f" {_format_families(right_families)} in the other, so no values can be equal;"
        f" declare one type for both, as with {types}"
    )


def _validate_decimal_key(
    decimals: ObservedSchema, decimal_name: str, floats: ObservedSchema, float_name: str
) -> None:
    """Reject decimals against floats: 19.99 differs between them, although 2.5 does not."""
    has_fractions = any(
        isinstance(dtype, pl.Decimal) and dtype.scale for dtype in decimals.get_types(decimal_name)
    )
    has_floats = any(dtype.is_float() for dtype in floats.get_types(float_name))
    if has_fractions and has_floats and floats.from_batches:
        types = format_argument("types", {float_name: "decimal"})
        raise MonoidalError(
            f"{decimal_name!r} contains decimals in one table and {float_name!r} floats in the"
            " other, and most fractions differ between these types; declare one type for both,"
            f" as with {types} for a text file, or cast one"
        )


def _get_type_family(dtype: pl.DataType) -> str | None:
    """Return a name shared by types whose values can be equal, or None if any value may occur."""
    if dtype.is_numeric() or dtype == pl.Boolean:
        return "numbers"
    if isinstance(dtype, pl.String | pl.Categorical | pl.Enum):
        return "text"
    if dtype == pl.Binary:
        return "bytes"
    if dtype.is_nested():
        return "nested values"
    if isinstance(dtype, pl.Datetime):
        return "instants" if dtype.time_zone else "datetimes"
    return f"{type(dtype).__name__.lower()}s" if dtype.is_temporal() else None


def _format_families(families: set[str | None]) -> str:
    return " and ".join(sorted(map(str, families)))
