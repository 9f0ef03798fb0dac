"""Measurement functions, report rows and the input cache.

A benchmark is a module of this package that defines `run_benchmark(scale)`. That function yields
`ComparisonRow`s, or `ReportRow`s if the module defines its own `HEADER`. It checks every peer's
result against Monoidal's before it reports a ratio.
The second interpreter also imports this file, so it must be valid on Python 3.11.
"""

import gc
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

#: Generated inputs are cached here between runs.
DATA_DIRECTORY = Path(__file__).parent / "data"


@dataclass(frozen=True)
class Timing:
    seconds: float
    #: Number of rows, words or edges. A slow peer may get a smaller input, so ratios compare rates.
    item_count: int
    result: Any

    @property
    def rate(self) -> float:
        return self.item_count / self.seconds

    def __str__(self) -> str:
        millions_per_second = float(f"{self.rate / 1e6:.3g}")
        return f"{millions_per_second:g}M/s"


def measure_time(function: Callable[[], Any], item_count: int, repeats: int = 3) -> Timing:
    """Time `repeats` calls of `function`. The minimum excludes imports and JIT compilation."""
    min_seconds = float("inf")
    result = None
    for _ in range(repeats):
        result = None
        gc.collect()
        start = time.perf_counter()
        result = function()
        min_seconds = min(min_seconds, time.perf_counter() - start)
    return Timing(min_seconds, item_count, result)


def measure_interleaved(
    functions: Sequence[Callable[[], Any]], item_count: int, repeats: int = 3
) -> list[Timing]:
    """Time `functions` in alternating runs, so that system noise affects them equally."""
    timers = [partial(measure_time, function, item_count, repeats=1) for function in functions]
    return interleave_timers(timers, repeats)


def interleave_timers(timers: Sequence[Callable[[], Timing]], repeats: int = 3) -> list[Timing]:
    """Call `timers` in alternation, and return each one's minimum time and last result.

    A timer measures one run itself, possibly in another process.
    """
    # Earlier results are dropped, because live objects slow garbage collection in later runs.
    earlier_rounds = [[timer().seconds for timer in timers] for _ in range(repeats - 1)]
    last_round = [timer() for timer in timers]
    return [
        replace(timing, seconds=min([timing.seconds, *earlier_seconds]))
        for timing, *earlier_seconds in zip(last_round, *earlier_rounds, strict=True)
    ]


def sum_counter(counters_by_step: Mapping[str, Mapping[str, int]], name: str) -> int:
    return sum(step_counters.get(name, 0) for step_counters in counters_by_step.values())


class ReportRow:
    """A row of a Markdown report. `target_met` is None if the row has no required target."""

    def __init__(self, *cells: object, target_met: bool | None) -> None:
        self.cells = cells
        self.target_met = target_met

    def __str__(self) -> str:
        status = {True: "met", False: "MISSED", None: ""}[self.target_met]
        return f"| {' | '.join(map(str, [*self.cells, status]))} |"


class ComparisonRow(ReportRow):
    """A row with the columns of `HEADER`. Omitted cells are empty."""

    def __init__(
        self,
        workload: str,
        monoidal: str,
        peer: str = "",
        ratio: str = "",
        target: str = "",
        target_met: bool | None = None,
    ) -> None:
        super().__init__(workload, monoidal, peer, ratio, target, target_met=target_met)


def format_header(*column_names: str) -> str:
    return f"| {' | '.join(column_names)} | |\n{'|---' * (len(column_names) + 1)}|"


HEADER = format_header("Workload", "Monoidal", "Peer", "Ratio", "Target")


def compare_rates(
    workload: str,
    timing: Timing,
    peer_name: str,
    peer_timing: Timing,
    min_ratio: float | None = None,
    goal: float | None = None,
) -> ComparisonRow:
    """Report Monoidal's rate divided by the peer's. `min_ratio` is enforced; `goal` is not."""
    ratio = timing.rate / peer_timing.rate
    return ComparisonRow(
        workload,
        str(timing),
        f"{peer_name}: {peer_timing}",
        format_ratio(ratio),
        _format_target(min_ratio, goal),
        target_met=None if min_ratio is None else ratio >= min_ratio,
    )


def compare_times(
    workload: str,
    timing: Timing,
    peer_name: str,
    peer_timing: Timing,
    max_ratio: float | None = None,
    goal: float | None = None,
) -> ComparisonRow:
    """Report Monoidal's time divided by the peer's. `max_ratio` is enforced; `goal` is not."""
    ratio = peer_timing.rate / timing.rate
    return ComparisonRow(
        workload,
        str(timing),
        f"{peer_name}: {peer_timing}",
        f"{format_ratio(ratio)} peer time",
        _format_target(max_ratio, goal, prefix="within "),
        target_met=None if max_ratio is None else ratio <= max_ratio,
    )


def format_ratio(ratio: float) -> str:
    if ratio >= 20:
        return f"{ratio:.0f}x"
    if ratio >= 2:
        return f"{ratio:.1f}x"
    return f"{ratio:.2f}x"


def _format_target(required_ratio: float | None, goal: float | None, prefix: str = "") -> str:
    parts = []
    if required_ratio is not None:
        parts.append(f"{prefix}{required_ratio:g}x")
    if goal is not None:
        parts.append(f"goal {prefix}{goal:g}x")
    return ", ".join(parts)


def get_cached_input(name: str, write_input: Callable[[Path], object]) -> Path:
    """Return the path of the input `name`. Call `write_input(path)` to generate it if missing."""
    path = DATA_DIRECTORY / name
    if not path.exists():
        DATA_DIRECTORY.mkdir(exist_ok=True)
        temporary_path = path.with_name(f"temporary-{name}")
        write_input(temporary_path)
        temporary_path.rename(path)
    return path
