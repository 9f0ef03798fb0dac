"""Inferring whether `NA` and similar markers are nulls in a text column.

An exporter writes one marker in all columns. So an unquoted marker is null among text if it also
occurs among the numbers, dates or Booleans of any column, whether or not the job reads that column.
"""

from collections.abc import Iterable
from typing import NamedTuple, cast

import polars as pl

#: The subset of `NULL_TOKENS` that programs write, and that is unlikely to be a word.
EXPORT_MARKERS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", r"\N")
_MAX_CODE_LENGTH = 5
_SHORT_CODE = "^(?:[A-Z]{1,5}|[A-Z0-9]{2})$"
_PARSER_NAME_PREFIX = "text without "


class CodeCounts(NamedTuple):
    """How many values, except markers, are codes such as `US` or `9E`. A commutative monoid."""

    code_count: int = 0
    value_count: int = 0

    def plus(self, other: CodeCounts) -> CodeCounts:
        return CodeCounts(self.code_count + other.code_count, self.value_count + other.value_count)

    @property
    def margin(self) -> int:
        return 2 * self.code_count - self.value_count

    @property
    def are_mostly_codes(self) -> bool:
        return self.value_count > 0 and self.margin >= 0


def find_markers(text: pl.Series) -> frozenset[str]:
    """Return the `EXPORT_MARKERS` that occur in `text`."""
    lengths = text.str.len_bytes()
    min_length = cast(int | None, lengths.min())
    if min_length is None:
        return frozenset()
    max_length = cast(int, lengths.max())
    candidates = (marker for marker in EXPORT_MARKERS if min_length <= len(marker) <= max_length)
    return frozenset(marker for marker in candidates if (text == marker).any())


def count_codes(text: pl.Series) -> CodeCounts:
    # Both filters are faster than the pattern. Markers are no longer than codes.
    short_values = text.filter(text.str.len_bytes() <= _MAX_CODE_LENGTH)
    is_marker = short_values.is_in(EXPORT_MARKERS)
    candidates = short_values.filter(~is_marker & (short_values < "a"))
    code_count = int(candidates.str.contains(_SHORT_CODE).sum())
    return CodeCounts(code_count, text.count() - int(is_marker.sum()))


def get_marked_parser_name(markers: Iterable[str]) -> str:
    """Return the name of the parser for text in which unquoted `markers` are null."""
    return _PARSER_NAME_PREFIX + " ".join(sorted(markers))


def get_null_markers(parser_name: str) -> list[str]:
    """Invert `get_marked_parser_name`. Any other parser has no markers."""
    if not parser_name.startswith(_PARSER_NAME_PREFIX):
        return []
    return parser_name.removeprefix(_PARSER_NAME_PREFIX).split()
