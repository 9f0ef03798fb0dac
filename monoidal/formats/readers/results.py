"""What a reader returns: the schema of the input, frames of rows, and rejected rows."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal.formats.parquet_schema.stored_columns import ParquetSchema
from monoidal.formats.stored_fields import StoredFields
from monoidal.values.inferences import Inferences

MAX_ROWS_PER_BATCH = 1_000_000
BAD_ROW_ADVICE = " (`bad_rows='FILE'` sets such rows aside)"


class FileSchema(NamedTuple):
    """The columns that the start of the input shows."""

    columns: tuple[str, ...]
    #: Whether later rows can add no column.
    is_complete: bool
    has_stored_types: bool = False
    #: The `columns` that come from Hive directories, and so are parsed from text.
    partition_keys: tuple[str, ...] = ()
    #: The stored columns of the first file, if it is Parquet.
    parquet_schema: ParquetSchema = ()
    #: Its stored columns, if it is Arrow IPC or Avro.
    stored_fields: StoredFields = ()
    #: Returns the values of one of either that is an ordered category.
    get_categories: Callable[[Any], list[str]] | None = None
    #: The columns whose text may be numbers or dates of an ambiguous format.
    untyped_columns: tuple[str, ...] = ()


class BadRow(NamedTuple):
    """A rejected row. The fields are the columns of the `bad_rows` file."""

    file: str
    line: int
    column: str | None
    reason: str
    text: str

    def to_error(self) -> MonoidalError:
        column = "" if self.column is None else f", column {self.column!r}"
        return MonoidalError(
            f"{self.file}, line {self.line}{column}: {self.reason}{BAD_ROW_ADVICE}"
        )


class ReadResult(NamedTuple):
    """Consecutive rows of the input."""

    frame: pl.DataFrame
    #: The stored bytes of these rows.
    size: int = 0
    bad_rows: Sequence[BadRow] = ()
    #: The inferences about the entire input.
    inferences: Inferences = {}  # noqa: RUF012 (read-only)
    #: The number of rows that `ScanHints.condition` removed, or None if it was not applied.
    dropped_rows: int | None = None
    #: The number of rows that statistics ruled out. If there are any, `frame` is empty.
    skipped_rows: int = 0

    @property
    def rows_read(self) -> int:
        return self.frame.height + (self.dropped_rows or 0)


def columns_to_frame(columns: Iterable[pl.Series], height: int) -> pl.DataFrame:
    """Build a frame from a dict, since Polars renames a column with an empty name in a list."""
    return pl.DataFrame({column.name: column for column in columns} or None, height=height)
