"""The type families of a column's values. Values of different families are never equal."""

from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction

import polars as pl

from monoidal.values.columns.conversion import normalize_column, to_column

#: A set of families is a bit mask over this tuple. State files store these names.
_FAMILY_NAMES = (
    "numbers", "text", "bytes", "dates", "local times", "instants", "times of day", "durations",
    "other values",
)  # fmt: skip
_FAMILIES_BY_DTYPE = {
    pl.String: "text",
    pl.Categorical: "text",
    pl.Enum: "text",
    pl.Binary: "bytes",
    pl.Boolean: "numbers",
    pl.Date: "dates",
    pl.Time: "times of day",
    pl.Duration: "durations",
}


def get_type_families(column: pl.Series) -> int:
    """Return the bit mask of the families of the non-null values in `column`.

    >>> get_family_names(get_type_families(to_column([1, 2.5, "7", None])))
    ['numbers', 'text']
    """
    if column.null_count() == len(column):
        return 0
    if column.dtype != pl.Object:
        return parse_family_names([_get_dtype_family(column.dtype)])
    samples = {
        (type(value), getattr(value, "tzinfo", None) is None): value for value in column.to_list()
    }
    non_null_samples = (value for value in samples.values() if value is not None)
    return parse_family_names(map(_get_value_family, non_null_samples))


def parse_family_names(names: Iterable[str]) -> int:
    return sum(1 << _FAMILY_NAMES.index(name) for name in set(names))


def get_family_names(families: int) -> list[str]:
    return [name for bit, name in enumerate(_FAMILY_NAMES) if families >> bit & 1]


def _get_dtype_family(dtype: pl.DataType) -> str:
    if isinstance(dtype, pl.Datetime):
        return "instants" if dtype.time_zone else "local times"
    if dtype.is_numeric():
        return "numbers"
    return _FAMILIES_BY_DTYPE.get(dtype.base_type(), "other values")


def _get_value_family(value: object) -> str:
    if isinstance(value, int | Decimal | Fraction):
        return "numbers"
    if isinstance(value, str):
        return "text"
    return _get_dtype_family(normalize_column(to_column([value])).dtype)
