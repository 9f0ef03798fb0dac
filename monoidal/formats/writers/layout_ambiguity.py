"""Detecting a table whose layout a reader would reject or misread without strict quoting."""

import codecs

import numpy as np
import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal.formats.inference.layout import totals
from monoidal.formats.inference.layout.dialects import Dialect, find_dialect
from monoidal.formats.read_options import ReadOptions
from monoidal.formats.readers.text.text_file import HEAD_BYTES

#: This many rows are examined before the header is written.
SAMPLE_ROWS = 10_000
_PATHS = {",": "table.csv", "\t": "table.tsv"}


def has_ambiguous_layout(
    names: list[str], delimiter: str, header: bytes, rows: bytes, sample: pl.DataFrame
) -> bool:
    """`sample` has all rows or over `SAMPLE_ROWS`, and `rows` has them with minimal quoting."""
    data = (header + rows).removeprefix(codecs.BOM_UTF8)
    head = data[: data.find(b"\n", HEAD_BYTES) + 1 or None]
    try:
        dialect = find_dialect(_PATHS[delimiter], head, ReadOptions())
    except MonoidalError:
        return True
    if dialect is None or dialect.is_padded:
        return True
    if (dialect.delimiter, dialect.preamble, dialect.names) != (delimiter, header, tuple(names)):
        return True
    if delimiter == "\t" and b'"' in rows and _has_row_with_tab_and_line_break(sample):
        return True
    return _has_repeated_header(names, rows, sample) or _has_totals(dialect, rows, sample)


def _has_row_with_tab_and_line_break(sample: pl.DataFrame) -> bool:
    """Its lines may each have the fields of a row, as if its quotes were text."""
    text = pl.col(pl.String).str
    has_both = pl.any_horizontal(text.contains("\t")) & pl.any_horizontal(text.contains("[\r\n]"))
    return bool(sample.select(has_both.any()).item())


def _has_repeated_header(names: list[str], rows: bytes, sample: pl.DataFrame) -> bool:
    if not all(name.encode() in rows for name in names if '"' not in name):
        return False
    is_name = pl.all().cast(pl.String).is_in(names)
    return bool(sample.select(pl.all_horizontal(is_name).any()).item())


def _has_totals(dialect: Dialect, rows: bytes, sample: pl.DataFrame) -> bool:
    is_complete = sample.height <= SAMPLE_ROWS
    may_end_with_sums = is_complete and totals.may_end_with_sums(rows[-HEAD_BYTES:], dialect)
    if not may_end_with_sums and not any(totals.may_have_labels([rows], dialect)):
        return False
    finder = totals.TotalsFinder()
    finder.add(sample.cast(pl.String), np.arange(sample.height))
    if finder.find_totals(is_complete):
        return True
    return may_end_with_sums and bool(finder.find_unlabelled_total())
