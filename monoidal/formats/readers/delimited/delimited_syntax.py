"""CSV, TSV and other delimited text as a `Syntax`."""

import re
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from monoidal._internal.errors import MonoidalError, format_argument
from monoidal.formats.column_names import locate_columns, validate_no_new_columns
from monoidal.formats.inference.layout.dialects import (
    Dialect,
    find_dialect,
    get_quoting,
    get_suffix_delimiter,
    has_same_layout,
    is_tsv,
    validate_is_text,
)
from monoidal.formats.read_options import DROP, ReadOptions
from monoidal.formats.readers.delimited import field_parser
from monoidal.formats.readers.delimited.empty_rows import find_padding
from monoidal.formats.readers.delimited.record_validation import (
    find_quoted_fields,
    keeps_blank_lines,
    may_have_stray_quotes,
    validate_records,
)
from monoidal.formats.readers.delimited.repeated_headers import remove_repeated_headers
from monoidal.formats.readers.delimited.totals_filter import TotalsFilter
from monoidal.formats.readers.results import columns_to_frame
from monoidal.formats.readers.text import quoting
from monoidal.formats.readers.text.byte_buffers import Offsets, is_utf8
from monoidal.formats.readers.text.records import (
    NOT_UTF8,
    ParsedRecords,
    ReadTask,
    RecordChunk,
    Syntax,
)
from monoidal.formats.shard_names import is_shard
from monoidal.formats.strict_quoting import find_strict_dialect, find_unquoted_columns

_BLANK_BYTES = b' \t\r\n,;|"'
_DELIMITER_IN_FIRST_LINE = re.compile(rb"\s*[^\n]*[,;|]")


@dataclass
class DelimitedSyntax(Syntax):
    options: ReadOptions
    default_delimiter: str | None = None
    _first_header: tuple[str, ...] | None = None
    _previous_dialect: Dialect | None = None
    _totals: TotalsFilter = field(init=False)

    def __post_init__(self) -> None:
        self._totals = TotalsFilter(self.options, self.detect_dialect)

    def validate_head(self, path: str, head: bytes) -> tuple[str, ...] | None:
        dialect = self.detect_dialect(path, head)
        if dialect is None:
            return None
        if self.options.columns is None:
            self._first_header = dialect.names
            self.options = replace(
                self.options, columns=self.options.apply_preferred_names(dialect.names)
            )
        columns = self.options.columns or ()
        try:
            locate_columns([*self.options.types, *columns], dialect.names, path)
        except MonoidalError as error:
            if self.options.skip_lines or len(dialect.preamble.strip().splitlines()) <= 1:
                raise
            raise MonoidalError(
                f"{error} (the first line was skipped as a title; if it is the header, give "
                "`skip_lines=0`)"
            ) from None
        if self.options.header is None:
            _validate_unambiguous_names(path, columns, dialect)
        return columns

    def detect_dialect(self, path: str, head: bytes) -> Dialect | None:
        if strict_dialect := self._detect_strict_dialect(path, head):
            if not strict_dialect.is_strict and not is_shard(path):
                # This raises if the header could be a row of data.
                options = replace(self.options, skip_lines=0)
                find_dialect(path, head, options, strict_dialect.delimiter)
            return strict_dialect
        previous_dialect = self._previous_dialect  # Another thread may replace it.
        if previous_dialect and has_same_layout(head, previous_dialect):
            return previous_dialect
        validate_is_text(path, head)
        dialect = find_dialect(path, head, *self._get_detection_options(path, head))
        skip_lines = self.options.skip_lines
        if dialect is None and skip_lines and head:
            argument = format_argument("skip_lines", skip_lines)
            raise MonoidalError(f"{path} has no row after {argument}")
        if dialect is None and head.strip(_BLANK_BYTES):
            raise MonoidalError(f"{path} does not begin with a row of CSV; is a quote left open?")
        if dialect and not is_utf8(dialect.preamble):
            raise MonoidalError(f"{path}, in the header: {NOT_UTF8}")
        self._previous_dialect = dialect
        return dialect

    def find_untyped_columns(self, path: str, head: bytes) -> Sequence[str]:
        dialect = self.detect_dialect(path, head)
        if dialect is None:
            return ()
        return find_unquoted_columns(dialect, head) if dialect.may_be_strict else dialect.names

    def parse(self, chunk: RecordChunk, task: ReadTask | None) -> Iterator[ParsedRecords]:
        dialect = chunk.dialect
        columns = self.options.columns or ()
        path = chunk.blocks[0].file_range.file.path
        if dialect and self._first_header:
            validate_no_new_columns(self._first_header, dialect.names, path)
        column_indices = locate_columns(columns, dialect.names, path) if dialect else {}
        if dialect and task is None and self.options.totals is None and not dialect.is_strict:
            self._totals.validate(chunk, dialect)
        if dialect is None or not chunk.data:
            if any(block.data.strip(_BLANK_BYTES) for block in chunk.blocks):
                raise MonoidalError(f"{path} has no header in its first 64 KiB")
            empty = np.empty(0, np.intp)
            frame = pl.DataFrame(schema=dict.fromkeys(columns, pl.String))
            yield ParsedRecords(chunk, frame, lambda: (empty, empty))
            return
        indices = sorted(set(column_indices.values())) or [0]
        if task and task.is_regular:
            native_dtypes = {} if dialect.is_padded else task.native_dtypes
            dtypes = {column_indices[name]: dtype for name, dtype in native_dtypes.items()}
            frame = field_parser.parse_regular(chunk.data, dialect, indices, dtypes)
            fields = field_parser.ParsedFields(frame, is_regular=True)
            results = iter([self._build_parsed(chunk, dialect, fields)])
        else:
            results = self._parse_with_validation(chunk, dialect, indices)
        for parsed in results:
            named = [parsed.frame[str(index)].alias(name) for name, index in column_indices.items()]
            parsed.frame = columns_to_frame(named, parsed.frame.height)
            yield parsed

    def parse_columns(self, chunk: RecordChunk, names: Sequence[str]) -> Iterator[pl.Series]:
        if not names:
            return
        syntax = copy(self)
        syntax.options = replace(self.options, columns=tuple(names))
        for parsed in syntax.parse(chunk, None):
            yield from parsed.frame.iter_columns()

    def iter_quoted_values(
        self, parsed: ParsedRecords, names: Sequence[str]
    ) -> Iterator[pl.Series]:
        dialect = parsed.chunk.dialect
        if not names or dialect is None or not quoting.has_quotes(parsed.chunk.data, dialect):
            return
        starts, _ = parsed.get_spans()
        find_quoted_rows = find_quoted_fields(parsed.chunk, starts, dialect, self.options)
        for name, index in locate_columns(names, dialect.names, "").items():
            values = parsed.frame.get_column(name).alias("")
            yield values.filter(find_quoted_rows(index)).alias(name)

    def _detect_strict_dialect(self, path: str, head: bytes) -> Dialect | None:
        options = self.options
        if options.header is False or options.skip_lines or get_quoting(options) != ('"', ""):
            return None
        known_delimiter = options.delimiter or self.default_delimiter
        expected_delimiter = known_delimiter or get_suffix_delimiter(path)
        if expected_delimiter not in ",\t":
            return None
        dialect = find_strict_dialect(head, expected_delimiter)
        if dialect is None and known_delimiter is None:
            dialect = find_strict_dialect(head, "\t" if expected_delimiter == "," else ",")
            if dialect is None or dialect.width == 1:
                return None
        return dialect

    def _get_detection_options(self, path: str, head: bytes) -> tuple[ReadOptions, str | None]:
        """Return the options and the default delimiter that the file's name implies."""
        options = self.options
        if is_shard(path):
            has_header = options.header is not False
            options = replace(options, header=has_header, skip_lines=options.skip_lines or 0)
            return options, get_suffix_delimiter(path)
        # A .tsv file has another delimiter only if its first line shows one.
        has_other_delimiter = b"\t" not in head and _DELIMITER_IN_FIRST_LINE.match(head)
        return options, "\t" if is_tsv(path) and not has_other_delimiter else self.default_delimiter

    def _parse_with_validation(
        self, chunk: RecordChunk, dialect: Dialect, indices: list[int]
    ) -> Iterator[ParsedRecords]:
        parsed = self._try_parse(chunk, dialect, indices)
        if parsed is None and len(chunk.blocks) > 1 and _has_quote_across_blocks(chunk, dialect):
            for block in chunk.blocks:
                if block.data:
                    block_chunk = RecordChunk([block], chunk.max_errors)
                    yield from self._parse_with_validation(block_chunk, dialect, indices)
            return
        if parsed is None:
            parsed = self._validate_and_parse(chunk, dialect, indices)
        row_count = parsed.frame.height
        remove_repeated_headers(parsed, dialect, self.options)
        if self.options.totals == DROP:
            self._totals.drop(parsed, dialect)
        parsed.is_regular &= parsed.frame.height == row_count
        yield parsed

    def _try_parse(
        self, chunk: RecordChunk, dialect: Dialect, indices: list[int]
    ) -> ParsedRecords | None:
        result = field_parser.try_parse(chunk, dialect, indices)
        if result is None:
            return None
        if not result.is_regular:
            may_join_rows = may_have_stray_quotes(dialect, self.options)
            if may_join_rows and quoting.has_quotes(chunk.data, dialect):
                return None
            if keeps_blank_lines(dialect, self.options):
                return None
        return self._build_parsed(chunk, dialect, result)

    def _validate_and_parse(
        self, chunk: RecordChunk, dialect: Dialect, indices: list[int]
    ) -> ParsedRecords:
        valid = validate_records(chunk, dialect, self.options)
        is_kept = ~find_padding(chunk, valid, dialect, self.options)
        starts, stops = valid.starts[is_kept], valid.stops[is_kept]
        frame = field_parser.parse_spans(chunk.data, starts, stops, dialect, indices)
        if dialect.may_be_strict and dialect.width == 1:
            frame = frame.to_series().scatter(np.flatnonzero(starts == stops), "").to_frame()
        return ParsedRecords(chunk, frame, lambda: (starts, stops), valid.errors)

    def _build_parsed(
        self, chunk: RecordChunk, dialect: Dialect, result: field_parser.ParsedFields
    ) -> ParsedRecords:
        def find_spans() -> tuple[Offsets, Offsets]:
            if result.is_regular and b"\r" not in chunk.data:
                return chunk.get_line_bounds()
            valid = validate_records(chunk, dialect, self.options)
            return valid.starts, valid.stops

        return ParsedRecords(chunk, result.frame, find_spans, is_regular=result.is_regular)


def _validate_unambiguous_names(path: str, columns: Sequence[str], dialect: Dialect) -> None:
    """Raise an error if `columns` has a name that the header repeats, without its suffixed form."""
    selected = set(locate_columns(columns, dialect.names, path).values())
    first_indices: dict[str, int] = {}
    for index, cell in enumerate(dialect.header_cells):
        name = cell.strip()
        first_index = first_indices.setdefault(name, index)
        if name and first_index in selected and index not in selected:
            raise MonoidalError(
                f"{path}: columns {first_index + 1} and {index + 1} are both named {name!r}; use "
                f"{dialect.names[index]!r} for the later one, or give `header=True` to use the "
                "first"
            )


def _has_quote_across_blocks(chunk: RecordChunk, dialect: Dialect) -> bool:
    return not quoting.QuoteIndex(chunk.data, dialect).is_outside(chunk.block_ends).all()
