"""The row that describes a column, from its state."""

import datetime as dt
from collections.abc import Iterable
from heapq import nsmallest
from typing import Any

import numpy as np
import polars as pl

from monoidal.formats.value_formatting import format_text, to_serializable
from monoidal.patterns.profiling.column_states import MAX_EXACT_VALUES
from monoidal.sketches import Distribution, Hitters
from monoidal.values.columns.collection_types import DType
from monoidal.values.columns.sorting.float_kernels import decode_floats
from monoidal.values.equality import get_sort_key

SUMMARY_SCHEMA: dict[str, DType] = {
    "type": pl.String,
    "count": pl.Int64,
    "nulls": pl.Int64,
    "distinct": pl.Int64,
    **dict.fromkeys(["min", "p25", "median", "p75", "max", "mean"], pl.String),
    "frequent": pl.List(pl.Struct({"value": pl.String, "count": pl.Int64})),
    "histogram": pl.List(pl.Int64),
    "exact": pl.Boolean,
}

_FREQUENT_VALUE_COUNT = 5
_BIN_COUNT = 10
_NUMBER_TYPES = {"boolean", "integer", "decimal", "float"}
_TYPE_SEPARATOR = ", "
_EPOCH = dt.datetime(1970, 1, 1)
_ORIGINS_BY_TYPE = {"date": _EPOCH.date(), "timestamp": _EPOCH, "duration": dt.timedelta()}


def summarize_column(
    results: dict[str, Any], hitters: Hitters, distribution: Distribution
) -> dict[str, Any]:
    """Return the fields of `SUMMARY_SCHEMA` but `nulls`, which needs the group's row count."""
    ranges = {name: pair for name, pair in results["ranges"].items() if name is not None}
    extremes = [value for pair in ranges.values() for value in pair.values() if value is not None]
    minimum = min(extremes, key=get_sort_key, default=None)
    maximum = max(extremes, key=get_sort_key, default=None)
    types = set(ranges)
    summary = {
        "type": _TYPE_SEPARATOR.join(types) or None,
        "count": results["count"],
        "distinct": _get_distinct_count(results["distinct"], hitters),
        "min": _format_value(minimum),
        "max": _format_value(maximum),
        "frequent": [
            {"value": _format_value(value), "count": count}
            for value, count in _select_frequent_values(hitters)
        ],
        "exact": not hitters.error and not distribution.error,
    }
    if distribution.count and (len(types) == 1 or types <= _NUMBER_TYPES):
        numbers = [*results["quartiles"], results["mean"]]
        values = [_restore_type(number, types, minimum) for number in numbers]
        names = ["p25", "median", "p75", "mean"]
        summary |= zip(names, map(_format_value, values), strict=True)
        summary["histogram"] = _compute_histogram(distribution)
    return summary


def format_types(type_lists: Iterable[str | None]) -> str | None:
    """Return the `type` of a column, given that of each group."""
    types = {name for text in type_lists if text for name in text.split(_TYPE_SEPARATOR)}
    if types & {"float", "decimal"}:
        types.discard("integer")  # A reader infers one type for both.
    return _TYPE_SEPARATOR.join(sorted(types)) or None


def _format_value(value: object) -> str | None:
    """Equal numbers get the same text, whether they were read as integers or as floats."""
    text = format_text(to_serializable(value))
    return text.removesuffix(".0") if text and isinstance(value, float) else text


def _get_distinct_count(estimate: int, hitters: Hitters) -> int:
    if not hitters.error:
        return len(hitters.counters)
    return min(max(estimate, MAX_EXACT_VALUES + 1), hitters.total)


def _select_frequent_values(hitters: Hitters) -> list[tuple[object, int]]:
    """Once values were evicted, which of the rare ones remain depends on the input order."""
    min_count = max(2, hitters.total // 1000 if hitters.error else 0)
    counters = hitters.counters.items()
    counts = [(value, count) for value, (count, _) in counters if count >= min_count]
    return nsmallest(_FREQUENT_VALUE_COUNT, counts, lambda pair: (-pair[1], get_sort_key(pair[0])))


def _restore_type(number: Any, types: set[str], example: Any) -> object:
    """Convert microseconds to the type of `example`, a value of the column."""
    if types <= _NUMBER_TYPES:
        return number
    (type_name,) = types
    origin: Any = _ORIGINS_BY_TYPE[type_name]
    if getattr(example, "tzinfo", None):
        origin = origin.replace(tzinfo=dt.UTC)
    offset = dt.timedelta(microseconds=round(number))
    if type_name != "duration":  # As a float, the last microsecond of 9999 rounds up to 10000.
        offset = min(offset, dt.datetime.max - _EPOCH)
    return origin + offset


def _compute_histogram(distribution: Distribution) -> list[int]:
    """Count the finite values in bins of equal width. Few integers get a bin each."""
    values = decode_floats(np.fromiter(distribution.counts, np.int64)).view(np.float64)
    counts = np.fromiter(distribution.counts.values(), np.int64)
    is_finite = np.isfinite(values)
    if not is_finite.any():
        return []
    halves = values[is_finite] / 2  # The range of the values themselves may overflow.
    offsets = halves - halves.min()
    are_integers = not (values[is_finite] % 1).any()
    if not offsets.max() or (are_integers and offsets.max() < _BIN_COUNT / 2):
        bins = 2 * offsets
    else:
        bins = np.minimum(offsets / offsets.max() * _BIN_COUNT, _BIN_COUNT - 1)
    histogram = np.zeros(int(bins.max()) + 1, np.int64)
    np.add.at(histogram, bins.astype(np.int64), counts[is_finite])
    return histogram.tolist()
