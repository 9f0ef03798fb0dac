"""Inferring the dialect of a delimited file: its delimiter, its quoting and its header.

The library detectors are unsuitable. A title above the header misleads `csv.Sniffer` and DuckDB,
commas in values mislead CleverCSV, and none of them reports that a file is ambiguous.
"""

import contextlib
import csv
import re
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from monoidal._internal.errors import MonoidalError, format_argument
from monoidal.formats.column_names import normalize_name
from monoidal.formats.inference.layout import headers
from monoidal.formats.inference.layout.headers import Row
from monoidal.formats.read_options import ReadOptions

_DELIMITERS = ",;\t|"
_MAX_SAMPLE_ROWS = 100
_DIGIT = re.compile(rb"\d")
#: A first line that tells Excel the delimiter.
_DELIMITER_HINT = re.compile(rb'"?sep=([,;|\t])"?\r?\n')


class Dialect(NamedTuple):
    """The syntax and the header of one delimited file."""

    delimiter: str
    names: tuple[str, ...]
    #: All bytes that precede the first row.
    preamble: bytes
    #: Whether a space follows each delimiter.
    is_padded: bool = False
    #: Each is one character, or empty if the file has none.
    quote: str = '"'
    escape: str = ""
    #: The header's fields before they are trimmed and made unique.
    header_cells: tuple[str, ...] = ()
    #: The number of empty fields that follow the last column in every row.
    trailing_field_count: int = 0
    #: Whether `""` is an empty string. If not, it is null.
    has_empty_strings: bool = False
    #: Whether the file has CRLF, a title or a delimiter that databases do not export.
    is_spreadsheet: bool = False
    #: Whether the file has the mark of strict quoting, and whether that mark is certain.
    may_be_strict: bool = False
    is_strict: bool = False
    #: Matches the lines that are comments. Only graphs have them.
    comment_pattern: str = ""

    @property
    def width(self) -> int:
        return len(self.names) + self.trailing_field_count


class _DelimiterCandidate(NamedTuple):
    #: Whether it gives several columns, the fraction of rows with the header's width, that width.
    score: tuple[bool, float, int]
    delimiter: str
    rows: list[Row]
    header_index: int


def validate_is_text(path: str, head: bytes) -> None:
    if head.startswith(b"PAR1\x15"):
        raise MonoidalError(f"{path} is a Parquet file; give `format='parquet'`")
    if b"\0" in head.partition(b"\n")[0]:
        raise MonoidalError(
            f"{path} is not UTF-8 text; save it as CSV, or give its `encoding` or `format`"
        )


def strip_padding(cells: pl.Expr, quote: str) -> pl.Expr:
    """Strip spaces, and then quotes, which parsers treat as text if a space precedes them."""
    stripped = cells.str.strip_chars(" ")
    if quote:
        pattern = pl.escape_regex(quote)
        unquoted = cells.str.extract(f"(?s)^ +{pattern}(.*){pattern} *$")
        stripped = unquoted.str.replace_all(2 * quote, quote, literal=True).fill_null(stripped)
    return stripped.replace("", None)


def is_tsv(path: str) -> bool:
    """Whether `path` ends in `.tsv`, perhaps followed by a compression suffix."""
    return ".tsv" in path.lower()[-9:]


def get_suffix_delimiter(path: str) -> str:
    return "\t" if is_tsv(path) else ","


def get_quoting(options: ReadOptions) -> tuple[str, str]:
    """Return the quote and the escape character of a `Dialect`."""
    quote = '"' if options.quote is None else options.quote
    return quote, "" if options.escape in (None, quote) else str(options.escape)


def count_skipped_lines(lines: Sequence[bytes], options: ReadOptions) -> int:
    """Return `options.skip_lines`, or by default 1 if the first line is like `sep=;`."""
    if options.skip_lines is not None:
        return options.skip_lines
    return int(bool(lines and _DELIMITER_HINT.match(lines[0])))


def find_dialect(
    path: str, head: bytes, options: ReadOptions, default_delimiter: str | None = None
) -> Dialect | None:
    """Return the dialect that gives the rows of `head` the most uniform width, or None if blank.

    >>> find_dialect("prices.csv", b"Prices\\n\\nitem;price\\ntea;1,5\\n", ReadOptions())[:2]
    (';', ('item', 'price'))
    """
    lines = head.splitlines(keepends=True)
    hint = _DELIMITER_HINT.match(head)
    if hint:
        default_delimiter = hint[1].decode()
    known_delimiter = options.delimiter or default_delimiter
    skipped_count = count_skipped_lines(lines, options)
    candidate = _choose_delimiter(path, lines, options, known_delimiter)
    if candidate is None:
        return None
    _, delimiter, rows, header_index = candidate
    table = rows[header_index:]
    first = table[0]
    quote, escape = get_quoting(options)
    first_rows = table[: 1 if options.header is False else 2]
    records = [b"".join(lines[row.first_line - 1 : row.last_line]) for row in first_rows]
    quotes_needlessly = any(
        _has_needless_quotes(row.cells, record, delimiter, quote)
        for row, record in zip(first_rows, records, strict=True)
    )
    has_title = bool(header_index or skipped_count)
    dialect = Dialect(
        delimiter,
        names=tuple(f"column_{index + 1}" for index in range(len(first.cells))),
        preamble=b"".join(lines[:skipped_count]),
        quote=quote,
        escape=escape,
        # In a single column `""` is null, since an empty line is not a row.
        has_empty_strings=len(first.cells) > 1 and not quotes_needlessly,
        is_spreadsheet=has_title or delimiter not in ",\t" or records[0].endswith(b"\r\n"),
    )
    if options.header is False:
        return dialect
    if known_delimiter is None:
        _validate_not_one_column(path, lines, candidate, options)
    headers.validate_title(path, rows, header_index)
    if options.header is None:
        headers.validate_header(path, table)
        headers.validate_no_units_row(path, table, options.get_declared_type)
    cells = first.cells
    if headers.is_padded(first):
        trimmed = pl.select(strip_padding(pl.lit(pl.Series(cells)), quote)).to_series()
        cells = trimmed.fill_null("").to_list()
        dialect = dialect._replace(is_padded=True, has_empty_strings=False)
    keeps_unnamed = options.header or first.has_empty_string
    column_count, width = _measure_table(cells, table[1:], bool(keeps_unnamed))
    return dialect._replace(
        names=make_unique_names(cells[:column_count]),
        preamble=b"".join(lines[: first.last_line]),
        header_cells=tuple(cells[:column_count]),
        trailing_field_count=width - column_count,
    )


def has_same_layout(head: bytes, dialect: Dialect) -> bool:
    """Whether `find_dialect` would return `dialect` for `head`. False if that is not obvious."""
    preamble, delimiter, quote = dialect.preamble, dialect.delimiter, dialect.quote
    if not dialect.header_cells or not preamble.endswith(b"\n") or not head.startswith(preamble):
        return False
    if dialect.trailing_field_count or preamble.rstrip(b" \r\n").endswith(delimiter.encode()):
        return False
    first_row = head[len(preamble) : head.find(b"\n", len(preamble))]
    cells = first_row.split(delimiter.encode())
    if len(cells) != dialect.width:
        return False
    if not _DIGIT.search(first_row) and not all(cell.strip(b' \r"') for cell in cells):
        # It may be blank, or a row of units.
        return False
    if dialect.has_empty_strings:
        return not (quote and quote.encode() in first_row)
    header = preamble.splitlines()[-1]
    is_header_quoted = _has_needless_quotes(dialect.header_cells, header, delimiter, quote)
    return is_header_quoted or dialect.is_padded or dialect.width == 1


def _choose_delimiter(
    path: str, lines: list[bytes], options: ReadOptions, known_delimiter: str | None
) -> _DelimiterCandidate | None:
    has_header = options.header is not False
    head = b"".join(lines)
    present_delimiters = [delimiter for delimiter in _DELIMITERS if delimiter.encode() in head]
    candidates = []
    for delimiter in known_delimiter or present_delimiters or ",":
        rows = sample_rows(lines, delimiter, options)
        if not rows:
            return None
        may_have_title = has_header and options.skip_lines is None
        header_index = 0
        if may_have_title and not _has_trailing_delimiters(rows):
            header_index = headers.find_header_index(rows)
        width = len(rows[header_index].cells)
        full_width_count = sum(len(row.cells) == width for row in rows[header_index:])
        # Several columns in most rows outrank one column in all rows.
        score = width > 1, full_width_count / len(rows), width
        candidates.append(_DelimiterCandidate(score, delimiter, rows, header_index))
    best, *others = sorted(candidates, key=lambda candidate: candidate.score, reverse=True)
    has_several_columns, _, _ = best.score
    if not has_several_columns:
        return best._replace(delimiter=known_delimiter or get_suffix_delimiter(path))
    compared = slice(3 if has_header else 2)
    if others and others[0].score[compared] == best.score[compared]:
        raise MonoidalError(
            f"{path}: either {best.delimiter!r} or {others[0].delimiter!r} could be the delimiter; "
            "give `delimiter`"
        )
    return best


def _validate_not_one_column(
    path: str, lines: list[bytes], candidate: _DelimiterCandidate, options: ReadOptions
) -> None:
    """Raise an error if a title above `a|b` may be the header of one column of lists."""
    _, delimiter, rows, header_index = candidate
    title, table = rows[0], rows[header_index:]
    suffix_delimiter = get_suffix_delimiter(path)
    if delimiter == suffix_delimiter or not header_index or len(title.cells) > 1:
        return
    # Monoidal writes one column with LF, no empty line and no unquoted delimiter.
    title_lines = lines[: table[0].first_line]
    may_be_written_column = not any(line == b"\n" or b"\r" in line for line in title_lines)
    if may_be_written_column:
        suffix_rows = sample_rows(lines, suffix_delimiter, options)
        may_be_written_column = all(len(row.cells) == 1 for row in suffix_rows)
    is_clearly_title = table[0].follows_blank_line or headers.has_digits_below_name(table)
    if may_be_written_column or not is_clearly_title:
        raise MonoidalError(
            f"{path}: {title.cells[0]!r:.40} could be a title or the header of one column; give "
            f"{format_argument('delimiter', delimiter)} for a title, or "
            f"{format_argument('delimiter', suffix_delimiter)}"
        )


def sample_rows(lines: Sequence[bytes], delimiter: str, options: ReadOptions) -> list[Row]:
    """Parse the first rows of `lines` that are not blank, below `options.skip_lines`."""
    quote, escape = get_quoting(options)
    skipped_count = count_skipped_lines(lines, options)
    texts = (line.decode(errors="replace") for line in lines[skipped_count:])
    if escape:
        # The csv module would also apply `escape` outside quotes.
        escaped = re.compile(f"{re.escape(escape)}([{re.escape(escape + quote)}])")
        replacements = {escape: escape, quote: 2 * quote}
        texts = (escaped.sub(lambda match: replacements[match[1]], text) for text in texts)
    reader = csv.reader(texts, delimiter=delimiter, quotechar=quote or None)
    rows: list[Row] = []
    follows_blank_line = False
    last_line = skipped_count
    with contextlib.suppress(csv.Error):  # a very long field ends the sample
        for cells in reader:
            first_line = last_line + 1
            last_line = skipped_count + reader.line_num
            line = lines[last_line - 1].rstrip(b"\r\n")
            has_empty_string = _ends_with_empty_string(cells, line, quote.encode())
            is_blank = not has_empty_string and not any(map(str.strip, cells))
            if not is_blank:
                rows.append(Row(cells, first_line, last_line, follows_blank_line, has_empty_string))
            if len(rows) == _MAX_SAMPLE_ROWS:
                break
            follows_blank_line = is_blank
    return rows


def _ends_with_empty_string(cells: list[str], line: bytes, quote: bytes) -> bool:
    """`a,""` and a single `""` do, but `"a",""` may be a padded line of a fully quoted file."""
    if not quote or not cells or cells[-1] or not line.endswith(2 * quote):
        return False
    return len(cells) == 1 or not line.startswith(quote)


def _has_needless_quotes(cells: Sequence[str], text: bytes, delimiter: str, quote: str) -> bool:
    """Whether `text` quotes one of `cells` for no reason, so that `""` may be null."""
    special_characters = {delimiter, quote, "\r", "\n"}
    ordinary_cells = (cell for cell in cells if cell and special_characters.isdisjoint(cell))
    return bool(quote) and any(f"{quote}{cell}{quote}".encode() in text for cell in ordinary_cells)


def _has_trailing_delimiters(rows: Sequence[Row]) -> bool:
    """Whether each row below the first has one more field than it, which is empty."""
    width = len(rows[0].cells) + 1
    return width > 2 and all(len(row.cells) == width and not row.cells[-1] for row in rows[1:])


def _measure_table(header: list[str], body: Sequence[Row], keeps_unnamed: bool) -> tuple[int, int]:
    """Return the number of columns and of fields in a row. Trailing delimiters add no column."""
    column_count = len(header)
    while column_count > 1 and not keeps_unnamed and not header[column_count - 1].strip():
        if any("".join(row.cells[column_count - 1 :]).strip() for row in body):
            break
        column_count -= 1
    widths = {len(row.cells) for row in body}
    is_rest_empty = not any("".join(row.cells[column_count:]).strip() for row in body)
    if len(widths) == 1 and is_rest_empty and min(widths) >= column_count:
        return column_count, min(widths)
    return column_count, len(header)


def make_unique_names(cells: Sequence[str]) -> tuple[str, ...]:
    """Name unnamed columns by position, and add a suffix to each repetition of a name.

    >>> make_unique_names(["a", "", "a", "a_2", "a"])
    ('a', 'column_2', 'a_3', 'a_2', 'a_4')
    """
    names = [cell.strip() or f"column_{index + 1}" for index, cell in enumerate(cells)]
    reserved = set(map(normalize_name, names))
    last_suffixes: dict[str, int] = {}
    for index, name in enumerate(names):
        suffix = last_suffixes.get(name, 0) + 1
        while suffix > 1 and normalize_name(f"{name}_{suffix}") in reserved:
            suffix += 1
        last_suffixes[name] = suffix
        if suffix > 1:
            names[index] = f"{name}_{suffix}"
    return tuple(names)
