"""Removing comments from the lines of a graph file, and splitting lines into fields."""

import re

import polars as pl

from monoidal.formats.inference.layout.dialects import Dialect

#: If ids are numbers, every line that begins with `#` or `%` is a comment.
PREFIXED_LINE = r"^\s*[#%]"
#: Otherwise an id may begin with one of those, as a hashtag does.
SPACED_COMMENT = r"^\s*(?:[#%]+(?:\s|$)|##|%%)"
ONE_WORD_COMMENT = r"^\s*[#%][^\s,;|]*$"
NEVER_MATCHES = r"[^\s\S]"
_TRAILING_COMMENT = r"^([-+\d.]+(?:[\s,;]+[-+\d.eE]+)+)\s+#.*"


def get_comment_pattern(comment: str) -> str:
    return rf"^\s*{pl.escape_regex(comment)}" if comment else NEVER_MATCHES


def select_data_lines(lines: pl.Series, comment_pattern: str = PREFIXED_LINE) -> pl.DataFrame:
    """Return `line` (the index) and `text` of lines that are not comments, blank or empty rows."""
    # A tab at the start of a line may follow an empty field.
    texts = lines.str.strip_chars_start(" ").str.strip_chars_end()
    if re.match(comment_pattern, "#") and texts.str.contains("#", literal=True).any():
        texts = texts.str.replace(_TRAILING_COMMENT, "$1")
    text = pl.col("text")
    is_comment = text.str.contains(comment_pattern)
    is_empty = text.str.strip_chars_start(",; \t") == ""
    return texts.to_frame("text").with_row_index("line").filter(~is_comment & ~is_empty)


def split_fields(lines: pl.Series, dialect: Dialect) -> pl.Series:
    """Return each line's fields. Slow regular expressions run only if the lines need them."""
    delimiter = dialect.delimiter
    quote = pl.escape_regex(dialect.quote) or NEVER_MATCHES
    quoted_field = _get_quoted_pattern(dialect)
    field = pl.element().str.strip_suffix(delimiter).str.strip_chars()
    if delimiter == " ":
        lines = lines.str.replace_all("\t", " ", literal=True)
        if not lines.str.contains(f"  |{quote}|^ | $| #").any():
            return lines.str.split(" ")
        if re.match(dialect.comment_pattern or PREFIXED_LINE, "#"):
            lines = lines.str.replace(f"^([^{quote}]*?) #( .*)?$", "$1")
        fields = lines.str.extract_all(f"{quoted_field}|[^ ]+")
    elif not lines.str.contains(f" |{quote}").any():
        return lines.str.split(delimiter)
    else:
        separator = f"\\x{ord(delimiter):02x}"
        field_pattern = f"(?: *{quoted_field} *|[^{separator}]*){separator}"
        fields = (lines + delimiter).str.extract_all(field_pattern)
    if not dialect.quote:
        return fields.list.eval(field)
    content = field.str.strip_prefix(dialect.quote).str.strip_suffix(dialect.quote)
    replacements = {2 * dialect.quote: dialect.quote}
    if dialect.escape:
        for character in dialect.quote, dialect.escape:
            replacements[dialect.escape + character] = character
    is_quoted = field.str.starts_with(dialect.quote)
    unquoted = content.str.replace_many(replacements)
    return fields.list.eval(pl.when(is_quoted).then(unquoted).otherwise(field))


def has_unclosed_quote(lines: pl.Series, dialect: Dialect) -> pl.Series:
    if not dialect.quote:
        return pl.repeat(False, len(lines), eager=True)
    if dialect.escape:
        lines = lines.str.replace_all(f"{pl.escape_regex(dialect.escape)}.", "")
    return lines.str.count_matches(dialect.quote, literal=True) % 2 == 1


def _get_quoted_pattern(dialect: Dialect) -> str:
    if not dialect.quote:
        return NEVER_MATCHES
    quote, escape = map(pl.escape_regex, (dialect.quote, dialect.escape))
    escaped = f"|{escape}." if escape else ""
    return f"{quote}(?:[^{quote}{escape}]|{quote}{quote}{escaped})*{quote}"
