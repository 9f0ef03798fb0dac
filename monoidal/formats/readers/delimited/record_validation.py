"""Validating delimited records one by one, which is several times slower than parsing them."""

import functools
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from monoidal.formats.inference.layout.dialects import Dialect
from monoidal.formats.read_options import KEEP, ReadOptions
from monoidal.formats.readers.text import quoting
from monoidal.formats.readers.text.byte_buffers import Mask, Offsets
from monoidal.formats.readers.text.records import NOT_UTF8, RecordChunk, RecordError, RowError

#: By record index.
type _Errors = dict[int, RowError]
# Many programs that write these delimiters never quote a field.
_OFTEN_UNQUOTED_DELIMITERS = "\t|"
_JOINED_ROWS = (
    "a quote joins lines that each have all the fields of a row; give `quote=''` if they are "
    "rows, or `quote='\"'` if the field has line breaks"
)


class ValidRecords(NamedTuple):
    """The spans of the valid records, which of them have only empty fields, and the errors."""

    starts: Offsets
    stops: Offsets
    is_empty: Mask
    errors: list[RecordError]


def may_have_stray_quotes(dialect: Dialect, options: ReadOptions) -> bool:
    """Whether a field that spans lines may be two rows that each have a literal quote."""
    is_often_unquoted = dialect.delimiter in _OFTEN_UNQUOTED_DELIMITERS
    is_quoting_known = options.quote is not None or dialect.may_be_strict
    return is_often_unquoted and not is_quoting_known and dialect.width > 1


def keeps_blank_lines(dialect: Dialect, options: ReadOptions) -> bool:
    """Whether a blank line is a row, which it can be only in a single column."""
    is_kept = options.empty_rows == KEEP if options.empty_rows else dialect.may_be_strict
    return dialect.width == 1 and is_kept


def find_quoted_fields(
    chunk: RecordChunk, starts: Offsets, dialect: Dialect, options: ReadOptions
) -> Callable[[int], Mask]:
    """Return a function from a column's index to which records at `starts` quote its field."""
    return functools.partial(_RecordIndex(chunk, dialect, options).find_quoted_fields, starts)


def validate_records(chunk: RecordChunk, dialect: Dialect, options: ReadOptions) -> ValidRecords:
    """Split `chunk` into valid and rejected records. Blank lines are neither."""
    index = _RecordIndex(chunk, dialect, options)
    is_kept = ~index.find_blank_lines()
    is_empty = index.find_empty_rows()
    # Later entries take precedence: a quoting error explains a wrong width.
    errors = index.find_width_errors(is_kept & ~is_empty) | index.find_quote_errors()
    errors |= index.find_encoding_errors()
    is_kept &= index.widths == dialect.width
    is_kept[list(errors)] = False
    if chunk.max_errors and len(errors) >= chunk.max_errors:
        is_kept[min(errors) :] = False  # The errors are truncated, so later records are unchecked.
    starts, stops = index.starts, index.stops
    record_errors = [RecordError(starts[row], stops[row], *error) for row, error in errors.items()]
    return ValidRecords(starts[is_kept], stops[is_kept], is_empty[is_kept], record_errors)


class _RecordIndex:
    """The offsets of the records and of the delimiters between their fields."""

    def __init__(self, chunk: RecordChunk, dialect: Dialect, options: ReadOptions) -> None:
        self._chunk = chunk
        self._dialect = dialect
        self._options = options
        self._error_limit = slice(chunk.max_errors)
        self._data = data = np.frombuffer(chunk.data, np.uint8)
        self._quotes = quoting.QuoteIndex(chunk.data, dialect)
        self._line_ends = np.flatnonzero((data == ord("\n")) | (data == ord("\r")))
        ends_record = self._quotes.is_outside(self._line_ends) | (self._line_ends == len(data) - 1)
        self.stops = self._line_ends[ends_record]
        self.starts = np.concatenate([[0], self.stops[:-1] + 1])
        self._all_delimiters = self._delimiters = np.flatnonzero(data == ord(dialect.delimiter))
        if quoting.has_quotes(chunk.data, dialect):
            self._delimiters = self._delimiters[self._quotes.is_outside(self._delimiters)]
        self.widths = np.diff(np.searchsorted(self._delimiters, self.stops), prepend=0) + 1

    @functools.cached_property
    def _has_no_text(self) -> Mask:
        blanks = f" \t\r\n{self._dialect.delimiter}{self._dialect.quote}".encode()
        is_text = self._chunk.data.translate(bytes(byte not in blanks for byte in range(256)))
        return ~np.logical_or.reduceat(np.frombuffer(is_text, np.bool_), self.starts)

    def find_blank_lines(self) -> Mask:
        is_blank: Mask = self.starts == self.stops
        if self._dialect.width > 1:
            for row in np.flatnonzero(self._has_no_text & ~is_blank & (self.widths == 1)):
                is_blank[row] = self._get_record(row).isspace()
        elif keeps_blank_lines(self._dialect, self._options):
            # Only the second half of a CRLF is not a row.
            is_blank &= self._data[self.starts - 1] == ord("\r")
            is_blank &= self._data[self.starts] == ord("\n")
        return is_blank

    def find_quoted_fields(self, starts: Offsets, column_index: int) -> Mask:
        if column_index:
            first_delimiters = np.searchsorted(self._delimiters, starts)
            starts = self._delimiters[first_delimiters + column_index - 1] + 1
        is_quoted: Mask = self._data[starts] == ord(self._dialect.quote)
        return is_quoted

    def find_empty_rows(self) -> Mask:
        """Find the records of several fields that are all null."""
        dialect = self._dialect
        is_empty: Mask = self._has_no_text & (self.widths > 1)
        empty_quotes = re.escape(2 * dialect.quote.encode())
        null = b"" if dialect.has_empty_strings else b"(?:%s)?" % empty_quotes
        field = b" *%s *" % null if dialect.is_padded else null
        pattern = re.compile(b"%s(?:%s%s)*" % (field, re.escape(dialect.delimiter.encode()), field))
        for row in np.flatnonzero(is_empty & (self.stops - self.starts >= self.widths)):
            is_empty[row] = bool(pattern.fullmatch(self._get_record(row)))
        return is_empty

    def find_width_errors(self, is_checked: Mask) -> _Errors:
        dialect = self._dialect
        errors: _Errors = {}
        has_full_width = self.widths == dialect.width
        for row in np.flatnonzero(is_checked & ~has_full_width)[self._error_limit].tolist():
            width = self.widths[row]
            reason = f"{width} field{'s' * int(width > 1)} where {dialect.width} are expected"
            if dialect.trailing_field_count:
                reason += ", since the first rows end with a delimiter"
            errors[row] = self._get_column_name(width), reason + self._suggest_escape(row)
        if dialect.trailing_field_count:
            rows = np.flatnonzero(is_checked & has_full_width)
            last_delimiters = np.searchsorted(self._delimiters, self.stops[rows])
            offsets = self._delimiters[last_delimiters - dialect.trailing_field_count]
            is_longer = self.stops[rows] - offsets > dialect.trailing_field_count
            blanks = f" {dialect.delimiter}{dialect.quote}".encode()
            reason = "a value follows the last named column; name its column in the header"
            for row, offset in zip(rows[is_longer].tolist(), offsets[is_longer], strict=True):
                if self._chunk.data[offset : self.stops[row]].strip(blanks):
                    errors[row] = None, reason
        return errors

    def find_quote_errors(self) -> _Errors:
        errors: _Errors = {}

        def add_error(offset: int, reason: str) -> None:
            row = int(np.searchsorted(self.stops, offset))
            remedy = self._suggest_escape(row) or "; if quotes are literal text, give `quote=''`"
            errors[row] = self._get_column_at(row, offset), reason + remedy

        for row in self._find_joined_rows()[self._error_limit].tolist():
            errors[row] = None, _JOINED_ROWS
        for offset in self._quotes.text_after_closing[self._error_limit][::-1].tolist():
            add_error(offset, "text follows a closing quote")
        if self._quotes.ends_inside:
            add_error(len(self._data) - 1, "a quote is never closed")
        return errors

    def find_encoding_errors(self) -> _Errors:
        errors: _Errors = {}
        for row in self._chunk.find_invalid_utf8(self.starts, self.stops)[self._error_limit]:
            valid_prefix = self._get_record(row).decode(errors="replace").partition("\ufffd")[0]
            offset = self.starts[row] + len(valid_prefix.encode())
            errors[row] = self._get_column_at(row, offset), NOT_UTF8
        return errors

    def _find_joined_rows(self) -> Offsets:
        """Find the records of several lines in which every line has a row's delimiters."""
        line_ends = self._line_ends
        dialect = self._dialect
        if len(line_ends) == len(self.stops) or not may_have_stray_quotes(dialect, self._options):
            return np.empty(0, np.intp)
        line_widths = np.diff(np.searchsorted(self._all_delimiters, line_ends), prepend=0) + 1
        is_nonempty = np.diff(line_ends, prepend=-1) > 1
        first_lines = np.searchsorted(line_ends, self.starts)
        nonempty_counts = np.add.reduceat(is_nonempty, first_lines, dtype=np.intp)
        full_width_counts = np.add.reduceat(
            line_widths == dialect.width, first_lines, dtype=np.intp
        )
        return np.flatnonzero((nonempty_counts > 1) & (full_width_counts == nonempty_counts))

    def _suggest_escape(self, row: int) -> str:
        quote = self._dialect.quote
        if not quote or self._dialect.escape or f"\\{quote}".encode() not in self._get_record(row):
            return ""
        return r"; if a backslash escapes quotes, give `escape='\\'`"

    def _get_record(self, row: int | np.integer) -> bytes:
        return self._chunk.data[self.starts[row] : self.stops[row]]

    def _get_column_at(self, row: int, offset: int) -> str | None:
        first, last = np.searchsorted(self._delimiters, [self.starts[row], offset])
        return self._get_column_name(last - first)

    def _get_column_name(self, index: int) -> str | None:
        names = self._dialect.names
        return names[index] if index < len(names) else None
