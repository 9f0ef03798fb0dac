"""Histograms as text bar charts."""

import json
import math
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise

from rich.cells import cell_len

from monoidal.cli.output.terminal_text import format_cell
from monoidal.monoids import Aggregator, Histogram, Record
from monoidal.monoids.aggregator import MappedInputAggregator

_MAX_BINS = 40
_MAX_CONSECUTIVE_EMPTY_BINS = 5
_MIN_BAR_WIDTH = 8
_MAX_BAR_WIDTH = 30
_PARTIAL_BLOCKS = " ▏▎▍▌▋▊▉"

type _Bin = tuple[str, int]


def get_bin_widths(aggregator: Aggregator) -> dict[str, float | None]:
    """Return the result columns that are histograms, each with its `width` parameter."""
    if not isinstance(aggregator, Record):
        return {}
    widths = {}
    for name, field in aggregator.fields.items():
        while isinstance(field, MappedInputAggregator):
            field = field.inner
        if isinstance(field, Histogram):
            widths[name] = field.arguments.get("width")
    return widths


def format_bar_chart(
    histogram_json: str, bin_width: float | None, max_width: int, ascii_only: bool
) -> str:
    """Return a line for each bin. The bars shrink, down to a minimum, to fit `max_width`.

    >>> print(format_bar_chart('{"0":6,"20":1}', 10, 11, ascii_only=False))
     0 6 ████████
    10 0
    20 1 █▍
    """
    all_bins = json.loads(histogram_json or "{}", object_pairs_hook=list)
    bins = all_bins[:_MAX_BINS]
    if not bins:
        return ""
    if bin_width is not None:
        bins = list(_insert_empty_bins(bins, bin_width))
    labels = [format_cell(label) for label, _ in bins]
    if all(label.endswith((".0", "inf", "NaN", "...")) for label in labels):
        labels = [label.removesuffix(".0") for label in labels]

    max_count = max(count for _, count in bins) or 1
    label_width = max(map(cell_len, labels))
    count_width = len(str(max_count))
    available_width = max_width - label_width - count_width - 2
    bar_width = min(max(available_width, _MIN_BAR_WIDTH), _MAX_BAR_WIDTH)
    lines = []
    for label, (_, count) in zip(labels, bins, strict=True):
        padding = " " * (label_width - cell_len(label))
        bar = _format_bar(Fraction(bar_width * count, max_count), ascii_only)
        lines.append(f"{padding}{label} {count:{count_width}} {bar}".rstrip())
    if len(all_bins) > _MAX_BINS:
        lines.append(f"and {len(all_bins) - _MAX_BINS:,} more")
    return "\n".join(lines)


def _format_bar(width: Fraction, ascii_only: bool) -> str:
    """The width is rounded up, so that a positive count never looks like zero."""
    if ascii_only:
        return "#" * math.ceil(width)
    full_blocks, eighths = divmod(math.ceil(8 * width), 8)
    return "█" * full_blocks + _PARTIAL_BLOCKS[eighths]


def _insert_empty_bins(bins: list[_Bin], bin_width: float) -> Iterator[_Bin]:
    """`Histogram` omits empty bins, without which the chart would have the wrong shape."""
    step = Decimal(str(bin_width))
    yield bins[0]
    for (previous_label, _), (label, count) in pairwise(bins):
        previous_edge = Decimal(previous_label)
        distance = Decimal(label) - previous_edge
        empty_count = round(distance / step) - 1 if distance.is_finite() else 0
        if empty_count > _MAX_CONSECUTIVE_EMPTY_BINS:
            yield "...", 0
        else:
            edge_type = int if previous_label.lstrip("-").isdigit() else float
            for index in range(1, empty_count + 1):
                yield str(edge_type(previous_edge + step * index)), 0
        yield label, count
