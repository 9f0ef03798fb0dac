"""Writing CSV, TSV and JSON Lines."""

import io
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import IO

import polars as pl

from monoidal._internal.object_size import slice_frame
from monoidal._internal.threads import parallel_map
from monoidal.formats import strict_quoting
from monoidal.formats.inference.types.json_dates import are_iso_dates
from monoidal.formats.inference.types.type_candidates import ONLY_TEXT, find_type_candidates
from monoidal.formats.value_formatting import format_json_lines, format_text_column
from monoidal.formats.writers.layout_ambiguity import SAMPLE_ROWS, has_ambiguous_layout
from monoidal.formats.writers.output_schema import OutputSchema
from monoidal.values.columns.conversion import concat_frames, to_values

_BYTES_PER_TASK = 4 << 20
#: A column's dates are escaped unless one of this many rows has other text.
_JSON_SAMPLE_ROWS = 100


def write_delimited(
    delimiter: str, file: IO[bytes], frames: Iterable[pl.DataFrame], schema: OutputSchema
) -> None:
    names = schema.names
    if not names:
        return
    sample, frames = _peek_rows(frames, SAMPLE_ROWS + 1)
    sample = pl.DataFrame(list(map(_format_unless_native, sample)))
    quoted_indices = schema.quoting.find_quoted_indices(names, delimiter)
    if not quoted_indices and not _needs_mark(delimiter, sample, schema):
        file.write(strict_quoting.format_minimal_header(names, delimiter))
    else:
        if len(names) == 1 or not strict_quoting.can_mark_header(names, delimiter):
            quoted_indices += _find_text_indices(sample)  # Their quotes are the mark.
        first_rows = _encode_delimited_rows(delimiter, quoted_indices, sample)
        file.write(strict_quoting.format_header(names, delimiter, first_rows))
    for chunk in _encode_frames(frames, partial(_write_delimited_rows, delimiter, quoted_indices)):
        file.write(chunk)


def write_json_lines(file: IO[bytes], frames: Iterable[pl.DataFrame], schema: OutputSchema) -> None:
    names = schema.names
    sample, frames = _peek_rows(frames, _JSON_SAMPLE_ROWS)
    escaped_indices = [
        index
        for index, values in enumerate(sample.iter_columns())
        if not schema.quoting.is_untyped(names[index]) and are_iso_dates(_get_strings(values))
    ]
    for chunk in _encode_frames(frames, partial(_write_json_rows, names, escaped_indices)):
        file.write(chunk)


def _peek_rows(
    frames: Iterable[pl.DataFrame], max_rows: int
) -> tuple[pl.DataFrame, Iterator[pl.DataFrame]]:
    """Return the first `max_rows` rows, and all of `frames`."""
    frames = iter(frames)
    consumed_frames, heads = [], []
    while max_rows and (frame := next(frames, None)) is not None:
        consumed_frames.append(frame)
        heads.append(frame.head(max_rows))
        max_rows -= heads[-1].height
    return concat_frames(heads), itertools.chain(consumed_frames, frames)


def _needs_mark(delimiter: str, sample: pl.DataFrame, schema: OutputSchema) -> bool:
    """Whether a table that needs no quoted column needs the mark of strict quoting."""
    names = schema.names
    if schema.quoting.has_null_row and len(names) > 1:
        return True
    if sample.height > SAMPLE_ROWS and schema.quoting.may_have_grand_total(names):
        return True
    header = strict_quoting.format_minimal_header(names, delimiter)
    rows = _encode_delimited_rows(delimiter, [], sample)
    return has_ambiguous_layout(names, delimiter, header, rows, sample)


def _find_text_indices(sample: pl.DataFrame) -> list[int]:
    """Return the indices of the columns that hold text, whatever rows follow `sample`."""
    columns = (find_type_candidates(values.cast(pl.String)) for values in sample.iter_columns())
    return [
        index
        for index, candidates in enumerate(columns)
        if candidates.parser_names == ONLY_TEXT.parser_names or candidates.has_null_tokens
    ]


def _get_strings(values: pl.Series) -> pl.Series:
    if values.dtype == pl.Object:
        strings = [value for value in to_values(values) if type(value) is str]
        return pl.Series(strings, dtype=pl.String)
    return values if values.dtype == pl.String else pl.Series(dtype=pl.String)


def _encode_delimited_rows(delimiter: str, quoted_indices: list[int], frame: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    if frame.height:
        _write_delimited_rows(delimiter, quoted_indices, frame, buffer)
    return buffer.getvalue()


def _encode_frames(
    frames: Iterable[pl.DataFrame], write_rows: Callable[[pl.DataFrame, IO[bytes]], None]
) -> Iterator[bytes]:
    def encode_frame(frame: pl.DataFrame) -> bytes:
        # Polars writes to a buffer, so that a full disk raises the file's own `OSError`.
        buffer = io.BytesIO()
        write_rows(frame, buffer)
        return buffer.getvalue()

    slices = (rows for frame in frames for rows in slice_frame(frame, _BYTES_PER_TASK))
    return parallel_map(encode_frame, slices)


def _has_native_format(values: pl.Series) -> bool:
    """Return whether Polars writes `values` as `format_text` does, except NaN and inf in JSON."""
    return values.dtype.is_integer() or values.dtype in (pl.Float64, pl.String, pl.Boolean)


def _format_unless_native(values: pl.Series) -> pl.Series:
    return values if _has_native_format(values) else format_text_column(values)


def _write_delimited_rows(
    delimiter: str, quoted_indices: list[int], frame: pl.DataFrame, buffer: IO[bytes]
) -> None:
    columns = list(map(_format_unless_native, frame))
    if quoted_indices:
        columns = [
            _quote_strings(values, delimiter, index in quoted_indices, frame.width == 1)
            for index, values in enumerate(columns)
        ]
    pl.DataFrame(columns).write_csv(
        buffer,
        separator=delimiter,
        include_header=False,
        # Most parsers skip an empty line.
        null_value='""' if frame.width == 1 else "",
        quote_style="never" if quoted_indices else "necessary",
    )


def _quote_strings(
    values: pl.Series, delimiter: str, quotes_all: bool, is_single_column: bool
) -> pl.Series:
    """Polars has one quoting style for all columns. In a single column, `""` means null."""
    if not quotes_all and values.dtype != pl.String:
        return values
    text = pl.first().cast(pl.String)
    if is_single_column:
        needs_quotes = text != ""
    elif quotes_all:
        needs_quotes = pl.lit(True)
    else:
        needs_quotes = text.str.contains(f'^$|["\r\n{delimiter}]')
    quoted_text = '"' + text.str.replace_all('"', '""', literal=True) + '"'
    field = pl.when(needs_quotes).then(quoted_text).otherwise(text)
    return values.to_frame().select(field.alias(values.name)).to_series()


def _write_json_rows(
    names: list[str], escaped_indices: list[int], frame: pl.DataFrame, buffer: IO[bytes]
) -> None:
    escaped_indices = [
        index
        for index in escaped_indices
        if _get_strings(frame.to_series(index)).str.contains("-", literal=True).any()
    ]
    float_sums = (values.sum() for values in frame if values.dtype == pl.Float64)
    is_native = not escaped_indices and all(map(_has_native_format, frame))
    if is_native and all(map(math.isfinite, float_sums)):
        pl.DataFrame(dict(zip(names, frame, strict=True))).write_ndjson(buffer)
    else:
        lines = format_json_lines(frame, names, escaped_indices).to_frame()
        lines.write_csv(buffer, include_header=False, quote_style="never")
