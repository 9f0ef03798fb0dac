"""Strict quoting: how a written CSV or TSV file preserves what minimal quoting would lose.

In a strict file line 1 is the header and every other row is data, a quoted value is text, a row of
delimiters is a row of nulls, and a blank line in a single column is an empty string. Such a file is
marked by quoting that does not change the fields that a parser reads. If another writer could have
produced the same quoting, the mark is uncertain, and the reader still validates the file's layout.
"""

import codecs
import re
from collections.abc import Iterator, Sequence

from monoidal.formats.inference.layout.dialects import Dialect, make_unique_names
from monoidal.formats.inference.layout.headers import is_word
from monoidal.formats.inference.types.value_parsers import NULL_TOKENS

#: This many bytes of rows are part of the mark.
SAMPLE_BYTES = 4096
#: A reader would strip these from the start of an unquoted name.
_STRIPPED_PREFIXES = (" ", codecs.BOM_UTF8.decode())

#: The fields of a record, with their quotes.
type _Fields = list[str]


def can_mark_header(names: Sequence[str], delimiter: str) -> bool:
    """Whether a strict header of `names` differs from both minimal and full quoting."""
    unquoted_count = sum(_needs_no_quotes(name, delimiter) for name in names)
    return unquoted_count >= min(2, len(names)) > 0


def format_minimal_header(names: Sequence[str], delimiter: str) -> bytes:
    return _join_names(names, delimiter, marked_index=None)


def format_header(names: Sequence[str], delimiter: str, rows: bytes) -> bytes:
    """Return the header line of a strict file whose rows begin with `rows`.

    If `can_mark_header`, one name has needless quotes. If possible it has no space and is not a
    word, since some writers quote those. A single name has them only if no sampled value does.

    >>> format_header(["unit price", "id", "a,b"], ",", b"")
    b'unit price,"id","a,b"\\n'
    >>> format_header(["price"], ",", b'"1.50"\\n')
    b'price\\n'
    """
    needless_quotes = rb'(?m)^"[^"\r\n%s]+"\n' % re.escape(delimiter.encode())
    is_marked_by_rows = len(names) == 1 and re.search(needless_quotes, rows[:SAMPLE_BYTES])
    if is_marked_by_rows or not can_mark_header(names, delimiter):
        return format_minimal_header(names, delimiter)
    indices = (index for index, name in enumerate(names) if _needs_no_quotes(name, delimiter))
    marked_index = min(indices, key=lambda index: (" " in names[index], is_word(names[index])))
    return _join_names(names, delimiter, marked_index)


def find_strict_dialect(head: bytes, delimiter: str) -> Dialect | None:
    """Return the dialect if `head` begins as a strict file with `delimiter` does."""
    header = next(_split_records(head, delimiter), None) if b'"' in head else None
    if header is None:
        return None
    names = list(map(_unquote, header))
    preamble = f"{delimiter.join(header)}\n".encode()
    sample = head[len(preamble) : len(preamble) + SAMPLE_BYTES]
    if not head.startswith(preamble) or preamble != format_header(names, delimiter, sample):
        return None
    if len(names) == 1 and not _is_strict_column(names[0], sample, delimiter):
        return None
    rows = list(_split_records(sample, delimiter))
    if rows and len(rows[0]) != len(names):
        return None
    is_certain = _is_mark_certain(header, rows, delimiter)
    keeps_names = is_certain and all(names) and len(set(names)) == len(names)
    return Dialect(
        delimiter,
        tuple(names) if keeps_names else make_unique_names(names),
        preamble,
        header_cells=tuple(names),
        has_empty_strings=len(names) > 1,
        may_be_strict=True,
        is_strict=is_certain,
    )


def find_unquoted_columns(dialect: Dialect, head: bytes) -> list[str]:
    """Return the columns of a strict file that have a value without quotes in the sample."""
    sample = head[len(dialect.preamble) :][:SAMPLE_BYTES]
    columns = zip(dialect.names, *_split_records(sample, dialect.delimiter), strict=False)
    return [name for name, *fields in columns if any(map(_is_unquoted, fields))]


def _is_mark_certain(header: _Fields, rows: list[_Fields], delimiter: str) -> bool:
    """Rule out writers that quote all fields, or all but numbers, with or without a header."""
    if not can_mark_header(list(map(_unquote, header)), delimiter):
        fields = [field for row in rows for field in row]
        has_needless_quotes = any(_has_needless_quotes(field, delimiter) for field in fields)
        return has_needless_quotes and any(map(_is_unquoted, fields))
    if len(header) == 1 and is_word(_unquote(header[0])):
        return True
    columns = zip(header, *rows, strict=False)
    return any(_is_name_distinct(name, fields, delimiter) for name, *fields in columns)


def _is_name_distinct(name: str, fields: _Fields, delimiter: str) -> bool:
    """Whether a writer that quotes by type would not have quoted `name` as it is."""
    if _is_unquoted(name):
        return is_word(name) or any(_has_needless_quotes(field, delimiter) for field in fields)
    has_unquoted_value = any(_is_unquoted(field) and field not in NULL_TOKENS for field in fields)
    return has_unquoted_value and _has_needless_quotes(name, delimiter)


def _is_strict_column(name: str, sample: bytes, delimiter: str) -> bool:
    """A single column has only quoted values, unless it is numbers below a name like them."""
    unquoted_bytes = b"".join(sample.split(b'"')[::2]).strip(b"\n")
    return not unquoted_bytes or not (is_word(name) or delimiter.encode() in unquoted_bytes)


def _split_records(data: bytes, delimiter: str) -> Iterator[_Fields]:
    """Yield records up to the first that is incomplete, or is not as `Write` formats it."""
    field_pattern = re.compile(
        rb'("(?:[^"]++|"")*+"|[^"\r\n%s]*+)([\n%s])' % ((delimiter.encode(),) * 2)
    )
    fields: _Fields = []
    offset = 0
    while match := field_pattern.match(data, offset):
        fields.append(match[1].decode(errors="replace"))
        offset = match.end()
        if match[2] == b"\n":
            yield fields
            fields = []


def _join_names(names: Sequence[str], delimiter: str, marked_index: int | None) -> bytes:
    fields = (
        name if index != marked_index and _needs_no_quotes(name, delimiter) else _quote(name)
        for index, name in enumerate(names)
    )
    return f"{delimiter.join(fields)}\n".encode()


def _quote(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def _unquote(field: str) -> str:
    return field[1:-1].replace('""', '"') if field.startswith('"') else field


def _is_unquoted(field: str) -> bool:
    return bool(field) and not field.startswith('"')


def _has_needless_quotes(field: str, delimiter: str) -> bool:
    return field.startswith('"') and _needs_no_quotes(field[1:-1], delimiter)


def _needs_no_quotes(text: str, delimiter: str) -> bool:
    is_stripped = not text or text.startswith(_STRIPPED_PREFIXES)
    return not is_stripped and {delimiter, '"', "\r", "\n"}.isdisjoint(text)
