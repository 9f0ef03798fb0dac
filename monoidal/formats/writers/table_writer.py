"""The output formats. The bytes of a file do not depend on how its rows are split into frames."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import IO

import polars as pl

from monoidal._internal.errors import MonoidalError, make_unknown_name_error
from monoidal.formats.writers.arrow_writer import write_arrow
from monoidal.formats.writers.output_schema import OutputSchema
from monoidal.formats.writers.parquet_writer import write_parquet
from monoidal.formats.writers.text_writers import write_delimited, write_json_lines
from monoidal.formats.writers.xlsx_writer import require_xlsxwriter, validate_sheet_size, write_xlsx
from monoidal.storage.paths import is_directory_path

DELIMITERS = {"csv": ",", "tsv": "\t"}
WRITERS: dict[str, Callable[[IO[bytes], Iterable[pl.DataFrame], OutputSchema], None]] = {
    **{format: partial(write_delimited, delimiter) for format, delimiter in DELIMITERS.items()},
    "jsonl": write_json_lines,
    "parquet": write_parquet,
    "arrow": partial(write_arrow, is_stream=False),
    "feather": partial(write_arrow, is_stream=False),
    "arrows": partial(write_arrow, is_stream=True),
    "xlsx": write_xlsx,
}
TEXT_FORMATS = frozenset({*DELIMITERS, "jsonl"})
#: The formats that store the type of each column.
TYPED_FORMATS = frozenset({"parquet", "arrow", "feather", "arrows"})


def write_table(
    file: IO[bytes], frames: Iterable[pl.DataFrame], schema: OutputSchema, format: str
) -> None:
    """Write `frames`. Their columns are serializable, and match those of `schema` by index."""
    WRITERS[format](file, frames, schema)


def resolve_format(path: str, format: str | None) -> str:
    """Return `format`, or else the one that the extension of `path` names.

    >>> resolve_format("totals.CSV", None), resolve_format("totals/", None)
    ('csv', 'parquet')
    >>> resolve_format("totals.txt", "tsv")
    'tsv'
    """
    if format is not None and format not in WRITERS:
        raise make_unknown_name_error("output format", format, WRITERS)
    extension = os.path.splitext(path)[1][1:].lower()
    validate_format(format or extension)
    if is_directory_path(path):
        return format or "parquet"
    if extension in WRITERS and format not in (None, extension):
        raise MonoidalError(f"cannot write {path}: its extension is {extension}, not {format}")
    if format is None and extension not in WRITERS:
        extensions = ", ".join(f".{name}" for name in WRITERS)
        raise MonoidalError(
            f"cannot write {path}: end it with {extensions}, or with / for a directory"
        )
    return format or extension


def validate_format(format: str) -> None:
    """Raise if the library that writes `format` is not installed."""
    if format == "xlsx":
        require_xlsxwriter()


def validate_size(format: str, row_count: int, column_count: int) -> None:
    """Raise an `OSError` if a file of `format` cannot hold a table of that size."""
    if format == "xlsx":
        validate_sheet_size(row_count, column_count)
