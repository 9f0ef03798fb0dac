"""Printing the first rows of a result as a table that fits the terminal."""

from typing import IO

import polars as pl
import pyarrow.parquet as pq
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from monoidal.cli.output.bar_chart import format_bar_chart, get_bin_widths
from monoidal.cli.output.terminal_text import format_cell
from monoidal.formats.value_formatting import format_text_column
from monoidal.monoids import Aggregator
from monoidal.values.columns.arrow_conversion import frame_from_arrow

MAX_ROWS = 100
_MAX_ROWS_WITH_CHARTS = 20
_COLUMN_GAP = 3


def read_first_rows(parquet_file: IO[bytes], max_rows: int) -> tuple[pl.DataFrame, int]:
    """Return up to `max_rows` rows, and the file's row count."""
    result = pq.ParquetFile(parquet_file)
    first_batch = next(result.iter_batches(max_rows), None)
    frame = frame_from_arrow(first_batch or result.schema_arrow.empty_table())
    return frame, result.metadata.num_rows


def print_table(parquet_file: IO[bytes], aggregator: Aggregator | None) -> None:
    """Print the result in `parquet_file`, with the histograms of `aggregator` as bar charts."""
    frame, row_count = read_first_rows(parquet_file, MAX_ROWS)
    bin_widths = {} if aggregator is None else get_bin_widths(aggregator)
    if bin_widths:
        frame = frame.head(_MAX_ROWS_WITH_CHARTS)

    console = Console(highlight=False)
    blank_lines = 1 if bin_widths else 0
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, leading=blank_lines)
    cells_by_column: list[list[str]] = []
    remaining_width = console.width
    for column in frame.iter_columns():
        title = format_cell(column.name)
        texts = [text or "" for text in format_text_column(column)]
        if column.name in bin_widths:
            bin_width = bin_widths[column.name]
            ascii_only = console.options.ascii_only
            cells = [
                format_bar_chart(text, bin_width, remaining_width, ascii_only) for text in texts
            ]
        else:
            cells = list(map(format_cell, texts))
        # Rich would narrow the columns until numbers lose digits, so omit those that do not fit.
        column_width = max(cell_len(line) for cell in [title, *cells] for line in cell.split("\n"))
        if column_width > remaining_width and cells_by_column:
            break
        remaining_width -= column_width + _COLUMN_GAP
        is_numeric = column.dtype.is_numeric()
        table.add_column(Text(title), justify="right" if is_numeric else "left", overflow="fold")
        cells_by_column.append(cells)
    for row in zip(*cells_by_column, strict=True):
        table.add_row(*map(Text, row))
    if cells_by_column:
        console.print(table)

    omitted_counts = {
        "row": row_count - frame.height,
        "column": frame.width - len(cells_by_column),
    }
    omissions = [
        f"{count:,} more {noun}{'s' if count > 1 else ''}"
        for noun, count in omitted_counts.items()
        if count
    ]
    if omissions:
        console.print(f"… {' and '.join(omissions)}; use -o or a pipe to get all", style="dim")
