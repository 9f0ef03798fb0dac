"""Plain text, with one row per line."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from monoidal.formats.column_names import locate_columns
from monoidal.formats.read_options import ReadOptions
from monoidal.formats.readers.text.byte_buffers import has_compression_prefix, slice_buffer
from monoidal.formats.readers.text.records import (
    NOT_UTF8,
    ParsedRecords,
    ReadTask,
    RecordChunk,
    Syntax,
)

LINE_COLUMN = "line"


@dataclass
class PlainTextSyntax(Syntax):
    options: ReadOptions

    def validate_head(self, path: str, head: bytes) -> list[str]:
        locate_columns([*self.options.types, *(self.options.columns or ())], [LINE_COLUMN], path)
        return [LINE_COLUMN]

    def parse(self, chunk: RecordChunk, task: ReadTask | None) -> Iterator[ParsedRecords]:
        parsed = ParsedRecords(chunk, pl.DataFrame(), chunk.get_line_bounds)
        try:
            lines = _split_lines(chunk.data)
        except pl.exceptions.ComputeError:
            starts, stops = chunk.get_line_bounds()
            parsed.frame = slice_buffer(chunk.data, starts).to_frame()
            invalid_rows = chunk.find_invalid_utf8(starts, stops)
            parsed.reject(dict.fromkeys(invalid_rows, (LINE_COLUMN, NOT_UTF8)))
            lines = _split_lines(b"".join(parsed.frame.to_series()))
        names = [LINE_COLUMN] if self.options.columns is None else self.options.columns
        parsed.frame = pl.DataFrame(dict.fromkeys(names, lines) or None, height=len(lines))
        yield parsed


def _split_lines(data: bytes) -> pl.Series:
    if has_compression_prefix(data):
        return _split_lines(b"\n" + data).slice(1)
    return pl.read_lines(data).to_series() if data else pl.Series(dtype=pl.String)
