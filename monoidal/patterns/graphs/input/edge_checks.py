"""The conditions under which a parsed edge is rejected."""

from dataclasses import dataclass

import polars as pl

from monoidal.formats.readers.text.records import RowError
from monoidal.patterns.graphs.input.edge_columns import ENDPOINTS

#: Predicates that are true for an invalid row, by column and reason. The first match is reported.
type RowChecks = dict[RowError, pl.Expr]


@dataclass(frozen=True)
class WeightRequirements:
    is_required: bool
    allows_negative: bool

    def build_checks(self) -> RowChecks:
        checks: RowChecks = {
            ("weight", "the weight is not a finite number"): ~_is_finite_number("weight")
        }
        if not self.allows_negative:
            checks["weight", "the weight is negative"] = _parse_float("weight") < 0
        return checks


def build_endpoint_checks(advice: str = "") -> RowChecks:
    reason = f"an edge needs a source and a target{advice}"
    return {(endpoint, reason): pl.col(endpoint).fill_null("") == "" for endpoint in ENDPOINTS}


def build_mark_checks() -> RowChecks:
    is_invalid = pl.col("mark").is_not_null() & ~_is_finite_number("mark")
    return {("distance", "the distance is not a finite number"): is_invalid}


def find_invalid_lines(rows: pl.DataFrame, checks: RowChecks) -> dict[int, RowError]:
    """Return the first error of each value of the column `line` that fails a check."""
    return {
        line_index: error
        for error, is_invalid in reversed(checks.items())
        for line_index in rows.select(pl.col("line").filter(is_invalid)).to_series()
    }


def _parse_float(column_name: str) -> pl.Expr:
    return pl.col(column_name).cast(pl.Float64, strict=False)


def _is_finite_number(column_name: str) -> pl.Expr:
    return _parse_float(column_name).is_finite().fill_null(False)
