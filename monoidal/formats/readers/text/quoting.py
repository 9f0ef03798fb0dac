"""Finding which bytes of delimited text are inside quotes.

Splitting a file requires the record boundaries, which parsers do not report. The rules are those of
Python's and Arrow's readers: a quote opens a field only as its first byte, so `5" pipe` is text.
"""

import functools
import re

import numpy as np

from monoidal.formats.inference.layout.dialects import Dialect
from monoidal.formats.readers.text.byte_buffers import Mask, Offsets

_CLOSING_QUOTE_SEARCH_BYTES = 4096
# These bytes never occur in UTF-8.
_MASKED_ESCAPE, _MASKED_QUOTE = b"\xfd\xff", b"\xfe\xff"


def _build_byte_table(characters: bytes) -> Mask:
    """Return a table that is true at the index of each of `characters`."""
    table = np.zeros(256, np.bool_)
    table[list(characters)] = True
    return table


def has_quotes(lines: bytes, dialect: Dialect) -> bool:
    return bool(dialect.quote) and dialect.quote.encode() in lines


def _mask_escapes(lines: bytes, dialect: Dialect) -> bytes:
    """Overwrite each escape sequence with two bytes that have no syntactic meaning."""
    escape = dialect.escape.encode()
    if not escape or escape not in lines:
        return lines
    masked = lines.replace(2 * escape, _MASKED_ESCAPE)
    return masked.replace(escape + dialect.quote.encode(), _MASKED_QUOTE)


def remove_escapes(records: bytes, dialect: Dialect) -> bytes:
    """Rewrite valid UTF-8 `records` to double their quotes. Outside quotes, an escape is text."""
    masked = _mask_escapes(records, dialect)
    if masked is records:
        return records
    markers = np.frombuffer(masked, np.uint8)
    quotes = QuoteIndex(records, dialect)
    escaped_quotes = np.flatnonzero(markers == _MASKED_QUOTE[0])
    escaped_escapes = np.flatnonzero(markers == _MASKED_ESCAPE[0])
    data = np.frombuffer(records, np.uint8).copy()
    data[escaped_quotes[~quotes.is_outside(escaped_quotes)]] = ord(dialect.quote)
    return np.delete(data, escaped_escapes[~quotes.is_outside(escaped_escapes)]).tobytes()


class QuoteIndex:
    """The quoting state at each offset of complete lines that begin outside any field.

    Only a run of an odd number of quotes changes the state. At the start of a field it toggles the
    state. Elsewhere it closes_field a field or is literal text, and the state after it is outside.
    """

    def __init__(self, lines: bytes, dialect: Dialect) -> None:
        data = np.frombuffer(_mask_escapes(lines, dialect), np.uint8)
        ends_field = _build_byte_table(dialect.delimiter.encode() + b"\r\n")
        quotes = np.empty(0, np.intp)
        if dialect.quote:
            quotes = np.flatnonzero(data == ord(dialect.quote))
        run_indices = np.flatnonzero(np.diff(quotes, prepend=-2) != 1)
        self._run_starts = quotes[run_indices]
        run_lengths = np.diff(run_indices, append=len(quotes))
        is_odd = run_lengths % 2 == 1
        starts_field = ends_field[data[self._run_starts - 1]] | (self._run_starts == 0)
        toggle_counts = np.cumsum(is_odd & starts_field)
        toggle_counts -= np.maximum.accumulate(np.where(is_odd & ~starts_field, toggle_counts, 0))
        self._is_inside = np.concatenate([[False], toggle_counts % 2 == 1])
        closes_field = ~self._is_inside[1:] & (self._is_inside[:-1] | starts_field)
        next_offsets = (self._run_starts + run_lengths)[closes_field]
        is_text = ~ends_field[data.take(next_offsets, mode="clip")]
        self.text_after_closing: Offsets = next_offsets[is_text]
        self.ends_inside = bool(self._is_inside[-1])

    def is_outside(self, offsets: Offsets) -> Mask:
        return ~self._is_inside[np.searchsorted(self._run_starts, offsets)]


def has_regular_quotes(lines: bytes, dialect: Dialect, block_ends: Offsets) -> bool:
    """Whether quotes enclose only entire fields, with no escapes and within one block."""
    if not has_quotes(lines, dialect):
        return True
    if dialect.escape and dialect.escape.encode() in lines:
        return False
    data = np.frombuffer(lines, np.uint8)
    is_boundary = _build_byte_table(f"{dialect.delimiter}{dialect.quote}\r\n".encode())
    quotes = np.flatnonzero(data == ord(dialect.quote))
    # Index -1, before the first byte, wraps to the final newline.
    return bool(
        len(quotes) % 2 == 0
        and is_boundary[data[quotes[::2] - 1]].all()
        and is_boundary[data[quotes[1::2] + 1]].all()
        and not (np.searchsorted(quotes, block_ends) % 2).any()
    )


def ends_inside_quotes(lines: bytes, dialect: Dialect) -> bool:
    """Whether lines that begin outside any field end inside one."""
    if not has_quotes(lines, dialect):
        return False
    lines = _mask_escapes(lines, dialect)
    quote, delimiter = _escape_syntax(dialect.quote, dialect.delimiter)
    last_quote = lines.rfind(dialect.quote.encode())
    # An ordinary closing quote determines the state, whatever came before it.
    closing = re.compile(rb"[^%s\r\n%s]%s(?!%s)" % (quote, delimiter, quote, quote))
    match = closing.search(lines, max(0, last_quote - _CLOSING_QUOTE_SEARCH_BYTES), last_quote + 2)
    return QuoteIndex(lines[match.start() if match else 0 :], dialect).ends_inside


def ends_record(line: bytes, dialect: Dialect) -> bool:
    """Whether a line that begins inside a quoted field ends the record."""
    pattern = _compile_closing_line(dialect.quote, dialect.delimiter)
    return pattern.match(_mask_escapes(line, dialect)) is not None


@functools.cache
def _compile_closing_line(quote_character: str, delimiter_character: str) -> re.Pattern[bytes]:
    quote, delimiter = _escape_syntax(quote_character, delimiter_character)
    text = b"[^%s]" % quote
    rest = b"%s*+(?:%s%s*+)*+%s" % (text, 2 * quote, text, quote)
    literal_quote = rb"(?<![\r%s])%s" % (delimiter, quote)
    return re.compile(rb"%s(?:%s++|%s|%s%s)*+\Z" % (rest, text, literal_quote, quote, rest))


def _escape_syntax(quote: str, delimiter: str) -> tuple[bytes, bytes]:
    return re.escape(quote.encode()), re.escape(delimiter.encode())
