"""Validation of infinite and out-of-range dates, on which Polars' conversions panic."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from monoidal._internal.errors import UnsuitableValueError
from monoidal.values.columns.collection_types import DType, iter_nested_types

#: The first and last day, counted from 1970: years 1 to 9999, and about 260,000 years each way.
_PYTHON_DAYS = (-719_162, 2_932_896)
_TEXT_DAYS = (-95_000_000, 95_000_000)
UNITS_PER_DAY = {"s": 86_400, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}


def get_infinity(dtype: DType) -> int:
    """Return the physical value that DuckDB stores for `infinity`. Its negation is `-infinity`."""
    return 2**31 - 1 if dtype == pl.Date else 2**63 - 1


def validate_python_dates(column: pl.Series) -> None:
    for dates in _iter_date_columns(column):
        if not _is_within(dates.to_physical(), dates.dtype, _PYTHON_DAYS):
            raise UnsuitableValueError(
                "a date is infinite or outside of the years 1 to 9999, which Python cannot "
                "represent; filter out those rows"
            )


def validate_finite_dates(column: pl.Series) -> None:
    """Reject dates on which Polars' functions return null or a wrong date, or panic."""
    for dates in _iter_date_columns(column):
        if not _is_within(dates.to_physical(), dates.dtype, _TEXT_DAYS):
            raise UnsuitableValueError(
                f"{column.name!r} has an infinite date, which can only be compared; "
                "filter out those rows first"
            )


def validate_text_dates(column: pl.Series) -> None:
    for dates in _iter_date_columns(column):
        ticks = dates.to_physical()
        if _is_within(ticks, dates.dtype, _TEXT_DAYS):
            continue
        finite_ticks = ticks.filter(ticks.abs() != get_infinity(dates.dtype))
        if not _is_within(finite_ticks, dates.dtype, _TEXT_DAYS):
            raise UnsuitableValueError(
                "a date is more than 260,000 years from 1970 and has no text form; "
                "filter out those rows, or write Parquet"
            )


def _is_within(ticks: pl.Series, dtype: DType, days: tuple[int, int]) -> bool:
    units_per_day = UNITS_PER_DAY[dtype.time_unit] if isinstance(dtype, pl.Datetime) else 1
    extremes: list[Any] = [ticks.min() or 0, ticks.max() or 0]
    return all(days[0] <= tick // units_per_day <= days[1] for tick in extremes)


def _has_nested_temporal_type(dtype: DType) -> bool:
    return dtype.is_nested() and any(inner.is_temporal() for inner in iter_nested_types(dtype))


def _iter_date_columns(column: pl.Series) -> Iterator[pl.Series]:
    dtype = column.dtype
    if isinstance(dtype, pl.Date | pl.Datetime):
        yield column.alias("")
    elif isinstance(dtype, pl.BaseExtension):
        yield from _iter_date_columns(column.alias("").ext.storage())
    elif not _has_nested_temporal_type(dtype):
        return
    elif isinstance(dtype, pl.Map):
        yield from _iter_date_columns(column.alias("").map.entries())
    elif isinstance(dtype, pl.Struct):
        for field in column.struct.unnest():
            yield from _iter_date_columns(field)
    else:
        yield from _iter_date_columns(column.alias("").explode(empty_as_null=False))
