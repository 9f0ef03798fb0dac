"""Finding the headers that concatenating files leaves among the rows."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from monoidal.formats.inference.layout.dialects import Dialect
from monoidal.formats.read_options import DROP, KEEP, ReadOptions
from monoidal.formats.readers.delimited.field_parser import parse_spans
from monoidal.formats.readers.text.records import ParsedRecords
from monoidal.formats.shard_names import is_shard

REPEATED_HEADER = (
    "the header is repeated; give `repeated_headers='drop'` to skip it, or "
    "`repeated_headers='keep'` if the row is data"
)
_REORDERED_HEADER = (
    "the header is repeated in another order; read the concatenated files separately, or give "
    "`repeated_headers='keep'` if the row is data"
)
_BYTE_ORDER_MARK = "\ufeff"
_SAMPLE_SIZE = 16


def remove_repeated_headers(parsed: ParsedRecords, dialect: Dialect, options: ReadOptions) -> None:
    """Drop the rows of `parsed` that consist of the header's names, or reject them."""
    default_action = KEEP if dialect.is_strict else None
    if (options.repeated_headers or default_action) == KEEP or not dialect.header_cells:
        return
    rows = _find_candidates(parsed.frame, dialect)
    if not len(rows):
        return
    chunk = parsed.chunk
    starts, stops = (offsets[rows] for offsets in parsed.get_spans())
    candidates = parse_spans(chunk.data, starts, stops, dialect, range(len(dialect.names)))
    candidate_indices = _find_candidates(candidates, dialect)
    paths = chunk.get_paths(starts[candidate_indices])
    header = _normalize_cells(dialect.header_cells, dialect)
    reasons: dict[int, str] = {}
    for row, cells, path in zip(
        rows[candidate_indices], candidates[candidate_indices].rows(), paths, strict=True
    ):
        names = _normalize_cells(cells, dialect)
        if sorted(names) == sorted(header) and not is_shard(path):
            reasons[int(row)] = REPEATED_HEADER if names == header else _REORDERED_HEADER
    if options.repeated_headers != DROP:
        parsed.reject({row: (None, reason) for row, reason in reasons.items()})
        return
    for row, reason in reasons.items():
        if reason == _REORDERED_HEADER:
            row_starts, _ = parsed.get_spans()
            raise chunk.make_error(int(row_starts[row]), reason, options)
    parsed.drop(list(reasons))


def _find_candidates(frame: pl.DataFrame, dialect: Dialect) -> np.ndarray:
    """Return the indices of the rows in which every column of `frame` holds a header's name."""
    first = dialect.header_cells[0]
    quote = dialect.quote
    name_variants = {*dialect.header_cells, *map(str.strip, dialect.header_cells)}
    name_variants |= {_BYTE_ORDER_MARK + first, f"{_BYTE_ORDER_MARK}{quote}{first}{quote}"}
    rows = _prefilter_by_order(frame, min(name_variants))
    for column in frame.iter_columns():
        values = column if rows is None else column.gather(rows)
        is_name = values.is_in(list(name_variants))
        if "" in name_variants:
            is_name = is_name.fill_null(True)
        if not is_name.any():
            return np.empty(0, np.intp)
        matches = is_name.arg_true().to_numpy()
        rows = matches if rows is None else rows[matches]
    return np.empty(0, np.intp) if rows is None else rows


def _prefilter_by_order(frame: pl.DataFrame, min_name: str) -> np.ndarray | None:
    """Return the rows that may hold a name, or None if no column looks selective.

    Digits sort before letters, and a comparison is several times faster than `is_in`.
    """
    for column in frame.iter_columns():
        sample = column.head(_SAMPLE_SIZE).drop_nulls()
        if len(sample) and 2 * (sample < min_name).sum() > len(sample):
            return (column >= min_name).arg_true().to_numpy()
    return None


def _normalize_cells(cells: Iterable[str | None], dialect: Dialect) -> list[str]:
    """Strip quotes too, since one that follows a byte-order mark is parsed as text."""
    return [(cell or "").strip(f" {_BYTE_ORDER_MARK}{dialect.quote}") for cell in cells]
