"""What the consumers of a table tell its reader, so that it can decode less."""

from dataclasses import dataclass

from monoidal.values.expressions import Expression

#: Alternatives, each a sequence of conditions that a row must all meet to be used.
type RowFilters = tuple[tuple[Expression, ...], ...]

ALL_ROWS: RowFilters = ((),)


@dataclass(frozen=True)
class ScanHints:
    """A reader may ignore any of these."""

    #: Rows that pass none of these may be skipped.
    row_filters: RowFilters = ALL_ROWS
    #: The filter that every consumer applies first. See `ReadResult.dropped_rows`.
    condition: Expression | None = None
    #: The columns that are not needed once `condition` has been applied.
    filter_only_columns: frozenset[str] = frozenset()
    #: The text columns that may be returned as `Categorical`.
    group_keys: frozenset[str] = frozenset()
