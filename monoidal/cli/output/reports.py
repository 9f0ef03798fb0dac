"""Reports on standard error: progress while a job runs, and counters when it has finished."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress, ProgressColumn

_COUNTER_ORDER = (
    "files_reused",
    "files_scanned",
    "files_read",
    "rows_read",
    "bytes_read",
    "rows_skipped",
    "bytes_skipped",
    "bad_rows",
    "cache_entries_read",
    "cache_entries_written",
    "rows_in",
    "rows_shuffled",
    "bytes_shuffled",
    "rows_out",
    "rows_written",
)


class _ProgressBar:
    def __init__(self, display: Progress) -> None:
        self._display = display
        self._task = display.add_task("Reading", total=None, rows=0)
        self._total_bytes = 0
        self._bytes_read = 0
        self._row_count = 0

    def add_input(self, total_bytes: int) -> None:
        self._total_bytes += total_bytes

    def advance(self, byte_count: int, row_count: int) -> None:
        self._bytes_read += byte_count
        self._row_count += row_count
        step = "Reading" if self._bytes_read < self._total_bytes else "Combining"
        self._display.update(
            self._task,
            description=step,
            total=self._total_bytes + 1,  # Keeps the bar animated during the later steps.
            completed=self._bytes_read,
            rows=self._row_count,
        )


@contextmanager
def show_progress() -> Iterator[_ProgressBar | None]:
    """On a terminal, show a transient bar. It only pulses if workers are in other processes."""
    if not sys.stderr.isatty():
        yield None
        return

    from rich.progress import BarColumn

    with create_progress_line(BarColumn(), "{task.fields[rows]:,} rows") as display:
        yield _ProgressBar(display)


def create_progress_line(*columns: str | ProgressColumn) -> Progress:
    """Return a transient display of a spinner, the task's description, `columns` and the time."""
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    columns = SpinnerColumn(), "{task.description}", *columns, TimeElapsedColumn()
    return Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)


def print_stats(counters_by_step: Mapping[str, Mapping[str, int]]) -> None:
    """Print the counters of each top-level transform, in the order in which the data flows."""
    counters_by_transform: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for step, counters in counters_by_step.items():
        transform = step.partition("/")[0]
        counters_by_transform[transform].update(counters)
    transforms = sorted(counters_by_transform.items(), key=lambda item: _get_stage_key(item[1]))
    for transform, totals in transforms:
        names = sorted(totals, key=_get_counter_key)
        counts = [f"{totals[name]:,} {name.replace('_', ' ')}" for name in names]
        print(f"{transform}: {', '.join(counts)}", file=sys.stderr)


def print_bad_row_count(count: int, path: str | None) -> None:
    if count:
        print(f"monoidal: wrote {count:,} bad rows to {path}", file=sys.stderr)


def _get_counter_key(name: str) -> tuple[int, str]:
    index = _COUNTER_ORDER.index(name) if name in _COUNTER_ORDER else len(_COUNTER_ORDER)
    return index, name


def _get_stage_key(counters: Mapping[str, int]) -> tuple[tuple[int, str], int, bool]:
    """Engines do not report the order of steps, so infer it from their counters."""
    first_counter_key = min(map(_get_counter_key, counters))
    return first_counter_key, -counters.get("rows_in", 0), "rows_shuffled" in counters
