"""Locating the header among the first rows of a table.

Detection proposes a header, and validation rejects the proposal wherever the skipped lines or the
header itself could be data.
"""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from monoidal._internal.errors import MonoidalError, format_argument
from monoidal.formats.inference.types.value_parsers import NULL_TOKENS

MAX_TITLE_LINES = 4
_DIGIT = re.compile(r"\d")
_NUMBER = re.compile(r"[-+]?\.?\d[\d.,]*(?:[eE][-+]?\d+)?")
_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}(?:[ T]\d\d?:.*)?")
_YEAR = re.compile(r"(?:19|20)\d\d")


class Row(NamedTuple):
    """A row that is not blank, on the 1-based lines `first_line` to `last_line`."""

    cells: list[str]
    first_line: int
    last_line: int
    follows_blank_line: bool
    #: Whether it has a `""` that a spreadsheet would not write as padding.
    has_empty_string: bool = False


def find_header_index(rows: Sequence[Row]) -> int:
    """Return the index of the first row of the table's width, if a title may be above it."""
    width_counts = Counter(len(row.cells) for row in reversed(rows))
    width = max(width_counts, key=lambda candidate: (candidate > 1, width_counts[candidate]))
    if rows[0].has_empty_string and len(rows[0].cells) == width:
        return 0
    pairs = enumerate(itertools.pairwise(rows))
    table_row_indices = (index for index, pair in pairs if not _may_be_note(*pair, width))
    note_count = next(table_row_indices, 0)
    if note_count and _has_names_over_numbers(rows[note_count:], width):
        return note_count
    titles = list(itertools.takewhile(lambda row: _may_be_title(row, width), rows))
    if len(titles) == len(rows):
        return 0
    header, *body = rows[len(titles) :]
    # Most rows below must have the width, or this is a one-column file with a comma in a value.
    full_width_count = sum(len(row.cells) == width for row in body)
    is_table = 2 * full_width_count > len(body) or (header.follows_blank_line and not body)
    is_separated = header.follows_blank_line or all(
        2 * _count_cells(row) <= width or row.cells[0].startswith("#") for row in titles
    )
    # Years may be names, but 1,5 and 1,234,567 may be the values of one column.
    is_not_one_number = header.follows_blank_line and width > 2 and len(header.cells[1]) != 3
    has_names = is_not_one_number or not _NUMBER.fullmatch(header.cells[0].strip())
    return len(titles) if is_table and is_separated and has_names else 0


def validate_title(path: str, rows: Sequence[Row], header_index: int) -> None:
    """Raise an error if the rows above `header_index` could be part of a table."""
    if not header_index or _is_unambiguous_title(rows[:header_index], rows[header_index:]):
        return
    first, header = rows[0], rows[header_index]
    skip_title = format_argument("skip_lines", header.first_line - 1)
    raise MonoidalError(
        f"{path}: either line {first.first_line} or line {header.first_line} could be the header "
        f"({_count_cells(first)} and {len(header.cells)} fields); give {skip_title} to skip a "
        "title, or `skip_lines=0` to read from line 1"
    )


def _is_unambiguous_title(title: Sequence[Row], table: Sequence[Row]) -> bool:
    header = table[0]
    width = len(header.cells)
    lines = [row for row in title if not _is_comment(row)]
    values = [[cell.strip() for cell in row.cells if cell.strip()] for row in lines]
    multi_cell_lines = [row for row, cells in zip(lines, values, strict=True) if len(cells) > 1]
    single_word_count = sum(len(cells) == 1 and " " not in cells[0] for cells in values)
    if len(lines) > MAX_TITLE_LINES or len(multi_cell_lines) > 1 or single_word_count > 1:
        return False
    if header.follows_blank_line:
        return True
    if multi_cell_lines:
        return is_padded(multi_cell_lines[0]) and has_digits_below_name(table)
    # `name,` may be a header whose second column has no name.
    has_full_width = width == 2 and any(len(row.cells) == width for row in lines)
    return not has_full_width or has_digits_below_name(table)


def find_value_in_header(table: Sequence[Row]) -> str | None:
    """Return a cell of the first row that is a number or date like those below it.

    Return None if there is none, or if a name over numbers or dates shows the row to be a header.

    >>> find_value_in_header([Row(["ann", "7"], 1, 1, False), Row(["bob", "9"], 2, 2, False)])
    '7'
    """
    if has_name_over_values(table):
        return None
    columns = _get_column_values(table)
    year_count = sum(bool(_YEAR.fullmatch(name)) for name, _ in columns)
    for name, values in columns:
        pattern = next((pattern for pattern in (_DATE, _NUMBER) if pattern.fullmatch(name)), None)
        if pattern is None:
            continue
        if year_count > 1 and _YEAR.fullmatch(name) and not any(map(_YEAR.fullmatch, values)):
            continue
        if not values or any(map(pattern.fullmatch, values)):
            return name
    return None


def has_name_over_values(table: Sequence[Row]) -> bool:
    """Whether a word in the first row is above a column of numbers or dates."""
    return any(
        values and all(map(_is_number_or_date, values))
        for name, values in _get_column_values(table)
        if name not in NULL_TOKENS and not _is_number_or_date(name)
    )


def validate_header(path: str, table: Sequence[Row]) -> None:
    value = find_value_in_header(table)
    if value is not None:
        raise MonoidalError(
            f"{path}, line {table[0].first_line}: {value!r:.40} looks like a value, not a column "
            "name; give `header=False` if the line is data, or `header=True` if it names the "
            "columns"
        )


def validate_no_units_row(
    path: str, table: Sequence[Row], get_declared_type: Callable[[str], str | None]
) -> None:
    """Raise an error if the row below the header has only words over numbers, as in `,kg,`."""
    if len(table) < 4 or all(map(str.strip, table[1].cells)):
        return
    columns = zip(table[0].cells, _get_column_values(table[1:]), strict=False)
    units = {name.strip(): column for name, column in columns if column[0]}
    for name, (unit, values) in units.items():
        is_unit = unit not in NULL_TOKENS and not _DIGIT.search(unit)
        is_numeric = values and all(map(_NUMBER.fullmatch, values))
        # A declared type makes the reader reject the row instead.
        if not (is_unit or unit == "-") or not is_numeric or get_declared_type(name):
            return
    if units:
        name, (unit, _) = next(iter(units.items()))
        raise MonoidalError(
            f"{path}, line {table[1].first_line}: {unit!r:.40} in column {name!r} looks like a row "
            "of units; remove the line, or give `header=True` to read it as data"
        )


def has_digits_below_name(table: Sequence[Row]) -> bool:
    """Whether a name with no digit is above a column in which every value has one."""
    return any(
        values and not _DIGIT.search(name) and all(map(_DIGIT.search, values))
        for name, values in _get_column_values(table)
    )


def is_padded(row: Row) -> bool:
    """Whether a space follows every delimiter, as in prose."""
    return len(row.cells) > 1 and all(cell.startswith(" ") for cell in row.cells[1:])


def _get_column_values(table: Sequence[Row]) -> list[tuple[str, set[str]]]:
    """Return each cell of the first row, with the values below it that are not null tokens."""
    columns = itertools.zip_longest(*(row.cells for row in table), fillvalue="")
    return [
        (name.strip(), set(map(str.strip, values)).difference(NULL_TOKENS))
        for name, *values in columns
    ]


def is_word(value: str) -> bool:
    """Whether a writer that quotes all text would quote `value`."""
    is_literal = value in NULL_TOKENS or value.lower() in ("true", "false", "nan", "inf", "-inf")
    return not is_literal and not _is_number_or_date(value)


def _is_number_or_date(value: str) -> bool:
    return bool(_NUMBER.fullmatch(value) or _DATE.fullmatch(value))


def _is_comment(row: Row) -> bool:
    """`#ai,3` and `# items,price` may be rows of a table."""
    return row.cells[0].startswith("#") and (_count_cells(row) == 1 or is_padded(row))


def _may_be_note(row: Row, next_row: Row, width: int) -> bool:
    if _count_cells(row) < width or row.cells[0].startswith("# "):
        return True
    return is_padded(row) and next_row.follows_blank_line


def _has_names_over_numbers(table: Sequence[Row], width: int) -> bool:
    """Whether the first row is all words, and a column below it is all numbers."""
    if len(table) < 2 or any(len(row.cells) != width for row in table):
        return False
    columns = _get_column_values(table)
    if any(name in NULL_TOKENS or _NUMBER.match(name) for name, _ in columns):
        return False
    return any(values and all(map(_NUMBER.fullmatch, values)) for _, values in columns)


def _count_cells(row: Row) -> int:
    """Count the cells up to the last one that is not blank."""
    return max((index + 1 for index, cell in enumerate(row.cells) if cell.strip()), default=0)


def _may_be_title(row: Row, width: int) -> bool:
    return len(row.cells) != width or (width > 1 and _count_cells(row) == 1)
