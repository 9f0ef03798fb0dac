"""The input and output of a `Syntax`, and the mapping from a parsed row to its file and line."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal.formats.inference.layout.dialects import Dialect
from monoidal.formats.read_options import ReadOptions
from monoidal.formats.readers.pipe_names import restore_pipe_names
from monoidal.formats.readers.results import BadRow
from monoidal.formats.readers.text.blocks import BLOCK_BYTES, Block, find_line_number
from monoidal.formats.readers.text.byte_buffers import Offsets, is_utf8
from monoidal.values.inferences import Inferences

NOT_UTF8 = "this is not UTF-8 text; give the file's `encoding`, such as cp1252"

#: The column, if one is the cause, and the reason for rejecting a row.
type RowError = tuple[str | None, str]


class RecordError(NamedTuple):
    """Why the record in the byte range [`start`, `stop`) of a chunk is rejected."""

    start: int
    stop: int
    column: str | None
    reason: str


class ReadTask(NamedTuple):
    """How to read one split, as resolved from the scans of all splits."""

    #: The name of each column's parser.
    parsers: dict[str, str]
    #: The columns whose JSON values must remain Python objects.
    object_columns: frozenset[str] = frozenset()
    #: The dtypes into which a CSV parser can read columns directly, if `is_regular`.
    native_dtypes: Mapping[str, pl.DataType] = {}
    #: Each decimal-comma column, paired with the delimiter of files that have decimal points in it.
    decimal_point_columns: frozenset[tuple[str, str | None]] = frozenset()
    #: Whether the scan found all records regular, so that they need no second validation.
    is_regular: bool = False
    #: What the scan parsed, if it ran in this process and had the capacity.
    cached_records: list[ParsedRecords] | None = None
    inferences: Inferences = {}  # noqa: RUF012 (read-only)


class RecordChunk:
    """The concatenation of blocks that have one dialect."""

    def __init__(self, blocks: Sequence[Block], max_errors: int | None = None) -> None:
        self.blocks = blocks
        #: A parser may stop after this many errors, since the read then fails anyway.
        self.max_errors = max_errors
        self.dialect = blocks[0].dialect
        self.delimiter = self.dialect.delimiter if self.dialect else None
        self.data = b"".join(block.data for block in blocks)
        self.block_ends: Offsets = np.cumsum([len(block.data) for block in blocks])

    @functools.cached_property
    def line_ends(self) -> Offsets:
        return np.flatnonzero(np.frombuffer(self.data, np.uint8) == ord("\n"))

    def get_line_bounds(self) -> tuple[Offsets, Offsets]:
        """Return the start and stop offsets of the lines."""
        return np.concatenate([[0], self.line_ends + 1])[:-1], self.line_ends

    def get_block_indices(self, offsets: Offsets) -> Offsets:
        return np.searchsorted(self.block_ends, offsets, side="right")

    def get_paths(self, offsets: Offsets) -> pl.Series:
        """Return the path of the file that contains each of `offsets`."""
        paths = [restore_pipe_names(block.file_range.file.path) for block in self.blocks]
        return pl.Series(paths).gather(self.get_block_indices(offsets))

    def find_invalid_utf8(self, starts: Offsets, stops: Offsets) -> list[int]:
        """Return the indices of the records that are not valid UTF-8."""
        if is_utf8(self.data):
            return []
        is_non_ascii = np.frombuffer(self.data, np.uint8) > 127
        candidates = np.flatnonzero(np.logical_or.reduceat(is_non_ascii, starts)).tolist()
        return [row for row in candidates if not is_utf8(self.data[starts[row] : stops[row]])]

    def iter_bad_rows(
        self, errors: Iterable[RecordError], options: ReadOptions
    ) -> Iterator[BadRow]:
        """Yield `errors` in input order, each with its file, line number and text."""
        get_first_line = functools.cache(functools.partial(find_line_number, options=options))
        for start, stop, column, reason in sorted(errors, key=lambda error: error.start):
            block_index = int(np.searchsorted(self.block_ends, start, side="right"))
            block = self.blocks[block_index]
            block_start = self.block_ends[block_index] - len(block.data)
            block_line, record_line = np.searchsorted(self.line_ends, [block_start, start])
            line_number = get_first_line(block.file_range) + int(record_line - block_line)
            path = restore_pipe_names(block.file_range.file.path)
            text = self.data[start:stop].decode(errors="backslashreplace").rstrip("\r\n")
            yield BadRow(path, line_number, column, reason, text)

    def make_error(self, offset: int, reason: str, options: ReadOptions) -> MonoidalError:
        """Build an error about the line at `offset`, for a cause that `bad_rows` does not cover."""
        [row] = self.iter_bad_rows([RecordError(offset, offset, None, reason)], options)
        return MonoidalError(f"{row.file}, line {row.line}: {reason}")


@dataclass
class ParsedRecords:
    """The valid records of `chunk` as a frame of unconverted values, and the rejected ones."""

    chunk: RecordChunk
    frame: pl.DataFrame
    #: Returns the start and stop offset of each row. It is lazy because it is rarely needed.
    get_spans: Callable[[], tuple[Offsets, Offsets]]
    errors: list[RecordError] = field(default_factory=list)
    #: Whether each line is one valid row, so that a second pass can skip validation.
    is_regular: bool = False

    def reject(self, row_errors: Mapping[int, RowError]) -> None:
        """Move the rows with these indices from `frame` to `errors`."""
        if not row_errors:
            return
        starts, stops = self.get_spans()
        self.errors += (
            RecordError(starts[row], stops[row], *error) for row, error in row_errors.items()
        )
        self._remove_rows(list(row_errors), starts, stops)

    def drop(self, rows: list[int]) -> None:
        """Remove the rows with these indices from `frame`."""
        if rows:
            self._remove_rows(rows, *self.get_spans())

    def without_text(self) -> ParsedRecords:
        """Return a copy that does not retain the bytes of the chunk."""
        blocks = [block._replace(data=b"") for block in self.chunk.blocks]
        chunk = RecordChunk(blocks, self.chunk.max_errors)
        return ParsedRecords(chunk, self.frame, chunk.get_line_bounds)

    def _remove_rows(self, rows: list[int], starts: Offsets, stops: Offsets) -> None:
        is_kept = np.ones(len(starts), np.bool_)
        is_kept[rows] = False
        self.frame = self.frame.filter(is_kept)
        self.get_spans = lambda: (starts[is_kept], stops[is_kept])


class Syntax(Protocol):
    """The part of `TextReader` that depends on the text format."""

    is_json: ClassVar[bool] = False

    def validate_head(self, path: str, head: bytes) -> Sequence[str] | None:
        """Return the columns that `head` shows, or None if it lacks a required header."""

    def detect_dialect(self, path: str, head: bytes) -> Dialect | None:
        return None

    def find_untyped_columns(self, path: str, head: bytes) -> Sequence[str]:
        """Return the columns in which `head` does not distinguish text from other types."""
        return ()

    def parse(self, chunk: RecordChunk, task: ReadTask | None) -> Iterator[ParsedRecords]:
        """Parse the selected columns of `chunk`. `task` is None during the scan."""

    def parse_columns(self, chunk: RecordChunk, names: Sequence[str]) -> Iterator[pl.Series]:
        """Yield columns of the chunk's dialect, whether or not they are selected."""
        return iter(())

    def has_escaped_dates(self, chunk: RecordChunk, name: str) -> bool:
        """Whether the column `name` has a string that an escape marks as text."""
        return False

    def iter_quoted_values(
        self, parsed: ParsedRecords, names: Sequence[str]
    ) -> Iterator[pl.Series]:
        """Yield the columns `names` of `parsed`, filtered to the values that were quoted."""
        return iter(())


def coalesce_blocks(blocks: Iterable[Block], max_errors: int | None) -> Iterator[RecordChunk]:
    """Concatenate adjacent blocks, so that many small files need one call to a parser."""
    buffered_blocks: list[Block] = []
    buffered_bytes = 0
    for block in blocks:
        is_full = buffered_bytes + len(block.data) > BLOCK_BYTES
        if buffered_blocks and (is_full or block.dialect != buffered_blocks[0].dialect):
            yield RecordChunk(buffered_blocks, max_errors)
            buffered_blocks = []
            buffered_bytes = 0
        buffered_blocks.append(block)
        buffered_bytes += len(block.data)
        if buffered_bytes >= BLOCK_BYTES:  # It need not wait for the next block to be read.
            yield RecordChunk(buffered_blocks, max_errors)
            buffered_blocks = []
            buffered_bytes = 0
    if buffered_blocks:
        yield RecordChunk(buffered_blocks, max_errors)
