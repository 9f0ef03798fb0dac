"""Parsing delimited records into text columns, which are named by their index.

A kernel parses and validates ordinary records at once, and Arrow's parser gets the rest. Polars'
parser accepts rows of the wrong width and misreads a stray quote, so it only reads records again
that the scan found regular.
"""

import codecs
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv

from monoidal.formats.inference.layout.dialects import Dialect, strip_padding
from monoidal.formats.readers.delimited import tokenizer_kernels
from monoidal.formats.readers.text import quoting
from monoidal.formats.readers.text.byte_buffers import (
    Offsets,
    count_bytes,
    has_compression_prefix,
    is_utf8,
    slice_buffer,
)
from monoidal.formats.readers.text.records import RecordChunk
from monoidal.formats.readers.text.span_kernels import count_lines
from monoidal.formats.readers.text.spans import MAX_TEXT_BYTES, build_text_column

_ARROW_BLOCK_BYTES = 1 << 20
#: For less text, loading the kernels takes longer than they save.
_MIN_TOKENIZED_BYTES = 1 << 20


class ParsedFields(NamedTuple):
    frame: pl.DataFrame
    #: Whether each line is a row that `parse_regular` can read without validation.
    is_regular: bool


def parse_regular(
    data: bytes, dialect: Dialect, indices: Sequence[int], numeric_dtypes: dict[int, pl.DataType]
) -> pl.DataFrame:
    """Parse without validation. In a column of `numeric_dtypes`, any non-number is null."""
    schema = {str(index): numeric_dtypes.get(index, pl.String()) for index in range(dialect.width)}
    fields = pl.scan_csv(
        data,
        has_header=False,
        separator=dialect.delimiter,
        quote_char=dialect.quote or None,
        schema=schema,
        ignore_errors=bool(numeric_dtypes),
    ).select(map(str, indices))
    if not dialect.has_empty_strings and quoting.has_quotes(data, dialect):
        fields = fields.with_columns(pl.col(pl.String).replace("", None))
    return _strip_padded_fields(fields.collect(), dialect)


def parse_spans(
    data: bytes, starts: Offsets, stops: Offsets, dialect: Dialect, indices: Sequence[int]
) -> pl.DataFrame:
    """Parse the valid records of `data` that lie between `starts` and `stops`."""
    depth_changes = np.zeros(len(data) + 1, np.int8)
    depth_changes[starts] += 1
    depth_changes[stops + 1] -= 1
    is_kept = np.cumsum(depth_changes[:-1], dtype=np.int8).view(np.bool_)
    text = np.frombuffer(data, np.uint8).copy()
    text[stops] = ord("\n")
    selected = quoting.remove_escapes(text[is_kept].tobytes(), dialect)
    return _parse_with_arrow(selected, dialect, indices, is_validated=True)


def try_parse(chunk: RecordChunk, dialect: Dialect, indices: Sequence[int]) -> ParsedFields | None:
    """Parse `chunk` quickly, or return None if each record needs validation."""
    if not is_utf8(chunk.data):
        return None
    trailing_indices = range(len(dialect.names), dialect.width)
    indices = [*indices, *trailing_indices]
    is_large = _MIN_TOKENIZED_BYTES <= len(chunk.data) <= MAX_TEXT_BYTES
    result = _try_tokenize(chunk, dialect, indices) if is_large else None
    result = result or _try_parse_with_arrow(chunk, dialect, indices)
    if result is None or any(result.frame[str(index)].count() for index in trailing_indices):
        return None
    return None if _may_have_empty_row(chunk.data, dialect, result.frame) else result


def _try_tokenize(
    chunk: RecordChunk, dialect: Dialect, indices: Sequence[int]
) -> ParsedFields | None:
    data = chunk.data
    if not data.endswith(b"\n") or (dialect.escape and dialect.escape.encode() in data):
        return None
    text = np.frombuffer(data, np.uint8)
    outputs = np.full(dialect.width, -1)
    outputs[list(indices)] = range(len(indices))
    # A row has a byte for each field, which bounds this array if the lines are too short.
    max_rows = min(count_lines(text), len(data) // dialect.width + 1)
    spans = np.empty((len(indices), max_rows, 2), np.int32)
    may_have_quotes = np.zeros(len(indices), np.bool_)
    quote = dialect.quote
    row_count, has_quoted_breaks = tokenizer_kernels.tokenize_records(
        text,
        ord(dialect.delimiter),
        ord(quote) if quote else tokenizer_kernels.NO_QUOTE,
        dialect.has_empty_strings,
        outputs,
        spans,
        may_have_quotes,
    )
    if row_count == tokenizer_kernels.IRREGULAR:
        return None
    may_join_files = has_quoted_breaks and len(chunk.blocks) > 1
    if may_join_files and not quoting.has_regular_quotes(data, dialect, chunk.block_ends):
        return None
    columns = {}
    for index, column_spans, has_quotes in zip(indices, spans, may_have_quotes, strict=True):
        values = build_text_column(text, column_spans[:row_count])
        if has_quotes:
            values = values.str.replace_all(2 * quote, quote, literal=True)
        columns[str(index)] = values
    frame = _strip_padded_fields(pl.DataFrame(columns), dialect)
    return ParsedFields(frame, not has_quoted_breaks and not _has_signature(data))


def _try_parse_with_arrow(
    chunk: RecordChunk, dialect: Dialect, indices: Sequence[int]
) -> ParsedFields | None:
    data = chunk.data
    if not quoting.has_regular_quotes(data, dialect, chunk.block_ends):
        return None
    try:
        frame = _parse_with_arrow(data, dialect, indices)
    except pa.ArrowInvalid:
        return None
    is_polars_compatible = not _has_signature(data) and not _has_bare_carriage_return(data)
    return ParsedFields(frame, is_polars_compatible and frame.height == count_bytes(data, b"\n"))


def _has_signature(data: bytes) -> bool:
    """Whether Polars would not take the first bytes for text."""
    return has_compression_prefix(data) or data.startswith(codecs.BOM_UTF8)


def _strip_padded_fields(frame: pl.DataFrame, dialect: Dialect) -> pl.DataFrame:
    return frame.select(strip_padding(pl.all(), dialect.quote)) if dialect.is_padded else frame


def _parse_with_arrow(
    data: bytes, dialect: Dialect, indices: Sequence[int], is_validated: bool = False
) -> pl.DataFrame:
    names = list(map(str, indices))
    if not data:
        return pl.DataFrame(schema=dict.fromkeys(names, pl.String))
    # Parsers strip a leading byte-order mark, which here is part of a value.
    skipped_lines = b"\n" if data.startswith(codecs.BOM_UTF8) else b""
    data = skipped_lines + data
    table = pyarrow.csv.read_csv(
        pa.py_buffer(data),
        pyarrow.csv.ReadOptions(
            column_names=list(map(str, range(dialect.width))),
            skip_rows=len(skipped_lines),
            block_size=len(data) + 1 if is_validated else _ARROW_BLOCK_BYTES,
        ),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char=dialect.quote or False,
            newlines_in_values=quoting.has_quotes(data, dialect),
            ignore_empty_lines=not is_validated,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(names, pa.string()),
            include_columns=names,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=not dialect.has_empty_strings,
        ),
    )
    return _strip_padded_fields(cast(pl.DataFrame, pl.from_arrow(table, rechunk=False)), dialect)


def _has_bare_carriage_return(data: bytes) -> bool:
    if b"\r" not in data:
        return False
    text = np.frombuffer(data, np.uint8)
    return bool(((text[:-1] == ord("\r")) > (text[1:] == ord("\n"))).any())


def _may_have_empty_row(data: bytes, dialect: Dialect, frame: pl.DataFrame) -> bool:
    """A line inside quotes can cause a false positive."""
    if dialect.width == 1 or not all(column.has_nulls() for column in frame.iter_columns()):
        return False
    characters = pl.escape_regex(f"{dialect.delimiter}{dialect.quote}")
    text = slice_buffer(data, [0]).cast(pl.String)
    return bool(text.str.contains(f"(?mR)^[ {characters}]+$").item())
