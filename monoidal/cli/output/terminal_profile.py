"""Printing a profile on a terminal, as a paragraph for each column."""

import math
from collections.abc import Iterator
from typing import IO, Any

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from monoidal.cli.output.terminal_table import read_first_rows
from monoidal.cli.output.terminal_text import format_cell
from monoidal.formats.value_formatting import format_text_column

_MAX_ROWS = 200
_BLOCK_LEVELS = " ▁▂▃▄▅▆▇█"
_ASCII_LEVELS = " .:-=+*%#"


def print_profile(parquet_file: IO[bytes]) -> None:
    frame, row_count = read_first_rows(parquet_file, _MAX_ROWS)
    console = Console(highlight=False)
    levels = _ASCII_LEVELS if console.options.ascii_only else _BLOCK_LEVELS
    key_names = frame.columns[: frame.columns.index("column")] if frame.height else []
    frame = frame.with_columns(format_text_column(frame[name]).alias(name) for name in key_names)
    previous_heading = ""
    for row in frame.iter_rows(named=True):
        heading = ", ".join(format_cell(f"{name}={row[name] or ''}") for name in key_names)
        if heading != previous_heading:
            console.rule(Text(heading), align="left")
        previous_heading = heading
        name = Text(format_cell(row["column"]), style="bold")
        console.print(name, Text(row["type"] or "null", style="dim"), Text(_format_counts(row)))
        for line in _format_details(row, levels):
            console.print(Padding(Text(line), (0, 0, 0, 2), expand=False))
    if row_count > frame.height:
        omitted_count = row_count - frame.height
        console.print(f"… {omitted_count:,} more; use -o or a pipe to get all", style="dim")


def _format_counts(row: dict[str, Any]) -> str:
    counts = f" count {row['count']:,}  nulls {row['nulls']:,}  distinct {row['distinct']:,}"
    return counts if row["exact"] else f"{counts}  (approximate)"


def _format_details(row: dict[str, Any], levels: str) -> Iterator[str]:
    def format_fields(*names: str) -> str:
        values = {name: row[name] for name in names if row[name] is not None}
        return "  ".join(f"{name} {_shorten(text, row['type'])}" for name, text in values.items())

    if row["histogram"]:
        sparkline = _format_sparkline(row["histogram"], levels)
        yield f"{format_fields('min')}  |{sparkline}|  {format_fields('max')}"
        yield format_fields("p25", "median", "p75", "mean")
    elif row["min"] is not None:
        yield format_fields("min", "max")
    if row["frequent"]:
        entries = (f"{format_cell(item['value'])} ({item['count']:,})" for item in row["frequent"])
        yield f"frequent {', '.join(entries)}"


def _shorten(text: str, type_name: str) -> str:
    """Round a long fraction, such as a mean's, to six significant digits."""
    integer_part, _, fraction = text.partition(".")
    if type_name in ("boolean", "integer", "decimal", "float") and len(fraction) > 6:
        return f"{float(text):.{max(6, len(integer_part))}g}"
    return format_cell(text)


def _format_sparkline(counts: list[int], levels: str) -> str:
    """Heights are rounded up, so that a positive count never looks like zero."""
    max_level = len(levels) - 1
    return "".join(levels[math.ceil(max_level * count / max(counts))] for count in counts)
