"""Detecting the values of a table that CSV or TSV would not preserve without strict quoting."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self, cast

import polars as pl

from monoidal.formats.column_names import normalize_name
from monoidal.formats.inference.layout.totals import may_include_total
from monoidal.formats.inference.types.digits import Padding
from monoidal.formats.inference.types.type_candidates import (
    TEXT,
    ColumnTypeError,
    TypeCandidates,
    choose_parser,
    find_type_candidates,
)
from monoidal.values.columns.conversion import to_values

_TEXT_ONLY = TypeCandidates(frozenset([TEXT]))


class _NumberSummary(NamedTuple):
    total: float = 0.0
    #: The range includes 0.
    minimum: float = 0.0
    maximum: float = 0.0

    @classmethod
    def from_values(cls, values: pl.Series) -> _NumberSummary:
        if not values.dtype.is_numeric() or not values.count():
            return cls()
        total = cast(float, values.mean()) * values.count()  # An integer sum could wrap.
        minimum, maximum = cast(tuple[float, float], (values.min(), values.max()))
        return cls(float(total), min(0.0, float(minimum)), max(0.0, float(maximum)))

    def merge(self, other: _NumberSummary) -> _NumberSummary:
        minimum, maximum = min(self.minimum, other.minimum), max(self.maximum, other.maximum)
        return _NumberSummary(self.total + other.total, minimum, maximum)


class _ColumnSummary(NamedTuple):
    candidates: TypeCandidates = TypeCandidates()
    has_empty_string: bool = False
    numbers: _NumberSummary = _NumberSummary()

    def merge(self, other: _ColumnSummary) -> _ColumnSummary:
        has_empty_string = self.has_empty_string or other.has_empty_string
        candidates = self.candidates.plus(other.candidates)
        return _ColumnSummary(candidates, has_empty_string, self.numbers.merge(other.numbers))


@dataclass
class QuotingNeeds:
    """A summary of a table's rows. It does not depend on how they were split into batches."""

    has_null_row: bool = False
    #: The normalized names of the columns that are copied from `FileSchema.untyped_columns`.
    untyped_names: frozenset[str] = frozenset()
    _columns: dict[str, _ColumnSummary] = field(default_factory=dict)

    def add_frame(self, frame: pl.DataFrame, has_partition_keys: bool = False) -> None:
        may_be_single_column = frame.width == 1 or has_partition_keys
        self.has_null_row = self.has_null_row or _has_null_row(frame)
        for column in frame.iter_columns():
            summary = self._columns.get(column.name, _ColumnSummary())
            values = column.alias("")
            is_resolved = summary.candidates.parser_names == _TEXT_ONLY.parser_names
            candidates = TypeCandidates() if is_resolved else _find_string_candidates(values)
            has_empty_string = may_be_single_column and _has_empty_string(values)
            added = _ColumnSummary(candidates, has_empty_string, _NumberSummary.from_values(values))
            self._columns[column.name] = summary.merge(added)

    def merge(self, other: Self) -> None:
        self.has_null_row |= other.has_null_row
        self.untyped_names |= other.untyped_names
        for name, summary in other._columns.items():
            self._columns[name] = self._columns.get(name, _ColumnSummary()).merge(summary)

    def is_untyped(self, name: str) -> bool:
        return normalize_name(name) in self.untyped_names

    def may_have_grand_total(self, names: list[str]) -> bool:
        """Whether a number in one of the columns `names` is the sum of the others."""
        summaries = (self._columns.get(name, _ColumnSummary()).numbers for name in names)
        return any(
            may_include_total(extreme, total)
            for total, *extremes in summaries
            for extreme in extremes
        )

    def find_quoted_indices(self, names: list[str], delimiter: str) -> list[int]:
        """Return the indices of the `names` whose values must all be quoted."""
        summaries = [self._columns.get(name, _ColumnSummary()) for name in names]
        if len(names) == 1 and summaries[0].has_empty_string:
            return [0]
        return [
            index
            for index, summary in enumerate(summaries)
            if _changes_on_read(summary.candidates, delimiter, self.is_untyped(names[index]))
        ]


def _changes_on_read(candidates: TypeCandidates, delimiter: str, is_untyped: bool) -> bool:
    """Return whether the unquoted column would not be read as its text.

    An ambiguous column that `is_untyped` stays unquoted, so that it is as ambiguous as its source.
    """
    if candidates.parser_names is None:
        return False
    try:
        parser_name, _ = choose_parser("", {delimiter: candidates})
    except ColumnTypeError:
        return candidates.has_null_tokens or not is_untyped
    if parser_name == "float" and candidates.padding.version_example:
        return candidates.has_null_tokens or not is_untyped
    return parser_name != TEXT


def _find_string_candidates(values: pl.Series) -> TypeCandidates:
    if values.dtype == pl.Object:
        objects = to_values(values)
        if not all(value is None or isinstance(value, str) for value in objects):
            return _TEXT_ONLY
        values = pl.Series(objects, dtype=pl.String)
    if values.dtype != pl.String:
        return _TEXT_ONLY if values.count() else TypeCandidates()
    candidates = find_type_candidates(values)
    parser_names = candidates.parser_names or frozenset()
    if "float" not in parser_names or "int128" in parser_names:
        return candidates
    return candidates._replace(padding=Padding.from_text(values.str.strip_chars()))


def _has_empty_string(values: pl.Series) -> bool:
    if values.dtype == pl.Object:
        return any(value in ("", b"") for value in to_values(values))
    if values.dtype not in (pl.String, pl.Binary):
        return False
    return values.cast(pl.Binary).bin.size().min() == 0


def _has_null_row(frame: pl.DataFrame) -> bool:
    if not all(column.dtype == pl.Object or column.has_nulls() for column in frame.iter_columns()):
        return False
    is_null_row = pl.repeat(True, frame.height, eager=True)
    for column in frame.iter_columns():
        if column.dtype == pl.Object:
            is_null_row &= pl.Series([value is None for value in to_values(column)])
        else:
            is_null_row &= column.alias("").is_null()
    return is_null_row.any()
