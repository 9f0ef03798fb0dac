"""A total order of rows, parsed from column names with directions."""

from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from monoidal._internal.errors import MonoidalError, make_unknown_name_error
from monoidal._internal.validation import to_name_list
from monoidal.values.columns.sorting.frame_sort import sort_frame


@dataclass(frozen=True)
class RowOrder:
    """Orders by `columns` and then by all other columns, so that only identical rows tie.

    >>> sales = pl.DataFrame(schema=["item", "revenue", "store"])
    >>> RowOrder.parse("revenue:desc", within="store").get_sort_columns(sales)
    (['store', 'revenue', 'item'], [False, True, False])
    """

    #: `(name, descending)` pairs.
    columns: tuple[tuple[str, bool], ...] = ()

    @classmethod
    def parse(cls, by: str | Iterable[str], within: str | Iterable[str] = ()) -> RowOrder:
        """Parse names with an optional `:desc` or `:asc`. The columns of `within` come first."""
        columns = dict.fromkeys(to_name_list(within), False)
        for text in to_name_list(by):
            name, colon, direction = text.rpartition(":")
            if colon and direction.lower() in ("asc", "desc"):
                columns.setdefault(name, direction.lower() == "desc")
            else:
                columns.setdefault(text, False)
        return cls(tuple(columns.items()))

    def get_sort_columns(self, frame: pl.DataFrame) -> tuple[list[str], list[bool]]:
        """Return the `by` and `descending` arguments that sort `frame` in this order."""
        descending = dict(self.columns)
        for name in descending:
            if name not in frame.columns:
                raise _make_unknown_column_error(name, frame.columns)
        for name in frame.columns:
            descending.setdefault(name, False)
        return list(descending), list(descending.values())

    def sort(self, frame: pl.DataFrame) -> pl.DataFrame:
        return sort_frame(frame.rechunk(), *self.get_sort_columns(frame))


def _make_unknown_column_error(name: str, column_names: list[str]) -> MonoidalError:
    name_without_direction = name.removeprefix("-").replace(":", " ").split(" ")[0]
    if name_without_direction in column_names:
        return MonoidalError(f"no column {name!r}; a direction is :desc or :asc")
    return make_unknown_name_error("column", name, column_names)
