"""SQL's `date_trunc`, on both paths. Polars cannot parse it without the type of its argument.

Its node is Polars' `dt.truncate` with the name of a unit, such as 'month', instead of a duration.
Unlike that function, it returns a timestamp for a date.
"""

import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from typing import NamedTuple, cast

import polars as pl

from monoidal._internal.errors import MonoidalError, make_unknown_name_error
from monoidal.values.expressions.syntax_tree import Node

#: Group 1 skips quotes.
_CALL = re.compile(r"""('[^']*'|"[^"]*"|`[^`]*`)|\bdate_?trunc\s*\(""", re.IGNORECASE)
_MARKER_COLUMN = "\0date_trunc"
_UNITS_PER_DAY = {"ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}


class _Unit(NamedTuple):
    polars_duration: str
    truncate: Callable[[datetime], datetime]


def _truncate_to_day(value: datetime) -> datetime:
    return value.replace(hour=0, minute=0, second=0, microsecond=0)


def _make_month_unit(month_count: int) -> _Unit:
    def truncate(value: datetime) -> datetime:
        months = value.year * 12 + value.month - 1
        year, month_index = divmod(months - months % month_count, 12)
        return datetime(year, month_index + 1, 1, tzinfo=value.tzinfo)

    return _Unit(f"{month_count}mo", truncate)


_UNITS = {
    "microsecond": _Unit("1us", lambda t: t),
    "millisecond": _Unit("1ms", lambda t: t.replace(microsecond=t.microsecond // 1000 * 1000)),
    "second": _Unit("1s", lambda t: t.replace(microsecond=0)),
    "minute": _Unit("1m", lambda t: t.replace(second=0, microsecond=0)),
    "hour": _Unit("1h", lambda t: t.replace(minute=0, second=0, microsecond=0)),
    "day": _Unit("1d", _truncate_to_day),
    "week": _Unit("1w", lambda t: _truncate_to_day(t) - timedelta(t.weekday())),
    "month": _make_month_unit(1),
    "quarter": _make_month_unit(3),
    "year": _make_month_unit(12),
    "decade": _make_month_unit(120),
}


def mark_calls(sql: str) -> str:
    """Replace each call with one that Polars parses, and that `restore_calls` recognizes."""
    return _CALL.sub(lambda match: match[1] or f'coalesce("{_MARKER_COLUMN}", ', sql)


def restore_calls(node: Node) -> Node:
    """Return the tree of the text that was passed to `mark_calls`."""
    if _MARKER_COLUMN not in node.column_names or not node.operands:
        return node
    operands = list(map(restore_calls, node.operands))
    if operands[0].column_name != _MARKER_COLUMN:
        return node.replace_operands(operands)
    if len(operands) != 3 or not operands[1].is_constant:
        raise MonoidalError("date_trunc takes a unit and a time, as in date_trunc('month', t)")
    _, unit_node, operand = operands
    unit = _parse_unit(unit_node.evaluate_constant().item())
    if operand.is_constant:  # Polars evaluates constant subtrees, and does not know the unit.
        value = truncate_column(unit, operand.evaluate_constant())
        return Node.from_polars(pl.lit(value.item(), value.dtype))
    call = Node.from_polars(pl.col("time").dt.truncate(unit))
    return call.replace_operands([operand, call.operands[1]])


def _parse_unit(argument: object) -> str:
    unit = str(argument).lower().removesuffix("s")
    if unit not in _UNITS:
        raise make_unknown_name_error("unit of date_trunc", argument, _UNITS)
    return unit


def get_truncation_unit(node: Node) -> str | None:
    """Return the unit if `node` is a call of `date_trunc`, whose first operand is the time."""
    if node.operation != "dt.Truncate" or not node.operands[1].is_constant:
        return None
    unit = node.operands[1].evaluate_constant().item()
    return unit if unit in _UNITS else None


def truncate_column(unit: str, column: pl.Series) -> pl.Series:
    if column.dtype == pl.Null:
        return column
    if column.dtype == pl.Date:
        column = column.cast(pl.Datetime("us"))
    if not isinstance(column.dtype, pl.Datetime):
        raise MonoidalError(
            f"date_trunc takes a date or a timestamp; got {column.dtype}; cast it first"
        )
    if unit == "microsecond" and column.dtype.time_unit != "ns":
        return column
    duration = _UNITS[unit].polars_duration
    if duration.endswith("mo") and column.dtype.time_zone in (None, "UTC"):
        return _truncate_by_day_lookup(column, duration, _UNITS_PER_DAY[column.dtype.time_unit])
    return column.dt.truncate(duration)


def _truncate_by_day_lookup(column: pl.Series, duration: str, units_per_day: int) -> pl.Series:
    """Calendar arithmetic is slow, so do it once for each day if there are few."""
    days = column.to_physical() // units_per_day
    first_day, last_day = cast("tuple[int | None, int]", (days.min(), days.max()))
    if first_day is None or last_day - first_day > len(column) // 2:
        return column.dt.truncate(duration)
    midnights = pl.int_range(first_day, last_day + 1, eager=True) * units_per_day
    return midnights.cast(column.dtype).dt.truncate(duration).gather(days - first_day)


def truncate_value(unit: str, value: date) -> datetime:
    """Truncate a date, or a time without changes of offset. Raise `ValueError` before year 1."""
    timestamp = value if isinstance(value, datetime) else datetime.combine(value, time())
    return _UNITS[unit].truncate(timestamp)
