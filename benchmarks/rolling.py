"""A 7-day window for each row, from Parquet to Parquet, beside DuckDB and Polars.

The last rows run one job on a history ten times as long, each in a process with a memory limit.
"""

import os
import resource
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import polars as pl

import monoidal as m
from benchmarks.harness import (
    ComparisonRow,
    compare_rates,
    compare_times,
    get_cached_input,
    measure_interleaved,
)
from benchmarks.user_monoids import USER_MAX
from monoidal import pipelines as mp
from monoidal.runners import pipeline

ROW_COUNT = 4_000_000
KEY_COUNT = 20_000
HISTORY_MICROSECONDS = 90 * 86_400 * 10**6
MEMORY_LIMIT_BYTES = 4 << 30
#: The edges of SQL's `range between ... preceding and current row`.
CLOSED = "both"


@dataclass(frozen=True)
class Case:
    aggregator: m.Aggregator
    sql: str
    #: The equivalent method of a Polars expression, if there is one.
    polars_method: str | None = None
    #: For a sketch: the exact result, and the greatest mean relative error from it.
    exact_aggregator: m.Aggregator | None = None
    max_error: float = 0
    keys: tuple[str, ...] = ("card",)
    #: All engines get this fraction of the rows, where DuckDB would take minutes.
    row_fraction: float = 1


CASES = {
    "mean": Case(m.Mean("x"), "avg(x)", "rolling_mean_by"),
    "stddev": Case(m.Stddev("x"), "stddev_samp(x)", "rolling_std_by"),
    "max": Case(m.Max("x"), "max(x)", "rolling_max_by"),
    "distinct": Case(m.CountDistinct("shop"), "count(distinct shop)"),
    "median": Case(m.Median("x"), "median(x)"),
    "approx_distinct": Case(
        m.ApproxDistinct("shop"),
        "approx_count_distinct(shop)",
        exact_aggregator=m.CountDistinct("shop"),
        max_error=0.02,
    ),
    "quantile": Case(
        m.Quantile("x", 0.95),
        "approx_quantile(x, 0.95)",
        exact_aggregator=m.Quantile("x", 0.95, exact=True),
        max_error=0.2,
        row_fraction=0.05,
    ),
    "mean without keys": Case(m.Mean("x"), "avg(x)", "rolling_mean_by", keys=()),
}
#: DuckDB's sketches are coarser than Monoidal's.
MAX_PEER_ERROR = 0.3


def get_input_path(row_count, period=0, hot_fraction=0):
    """Return a Parquet file of payments in one 90-day `period`, in random order.

    `card` has Zipf-distributed strings, of which one gets a further `hot_fraction` of the rows.
    """

    def write_input(path):
        rng = np.random.default_rng([row_count, period])
        weights = np.arange(1, KEY_COUNT + 1) ** -1.1
        cards = rng.choice(KEY_COUNT, row_count, p=weights / weights.sum())
        times = rng.integers(0, HISTORY_MICROSECONDS, row_count) + period * HISTORY_MICROSECONDS
        columns = {
            "card": "card" + pl.Series(cards * (rng.random(row_count) >= hot_fraction)).cast(str),
            "t": pl.Series(times).cast(pl.Datetime("us")),
            "shop": rng.integers(0, 5000, row_count),
            "x": rng.lognormal(3, size=row_count).round(2),
        }
        pl.DataFrame(columns).write_parquet(path, row_group_size=250_000, compression="snappy")

    return get_cached_input(f"payments-{row_count}-{period}-{hot_fraction}.parquet", write_input)


def run_monoidal(aggregator, keys, input_paths, output_path):
    with pipeline("direct") as p:
        rolling = mp.Rolling(aggregator, keys, time="t", window="7d", closed=CLOSED)
        p | mp.Read(input_paths) | rolling | mp.Write(output_path)
    return p.result


def run_duckdb(case, input_path, output_path):
    partition = f"partition by {', '.join(case.keys)}" if case.keys else ""
    window = f"{partition} order by t range between interval 7 days preceding and current row"
    table = duckdb.read_parquet(str(input_path))
    table.select(f"*, {case.sql} over ({window}) as value").write_parquet(str(output_path))


def run_polars(case, input_path, output_path):
    value = getattr(pl.col("x"), case.polars_method)("t", "7d", closed=CLOSED)
    table = pl.scan_parquet(input_path).sort("t")
    table = table.with_columns(value=value.over(case.keys) if case.keys else value)
    table.sink_parquet(output_path)


def read_results(path):
    return pl.read_parquet(path, columns=["card", "t", "value"]).sort("card", "t")["value"]


def compute_mean_error(path, exact_path):
    exact = read_results(exact_path)
    return ((read_results(path) - exact) / exact).abs().mean()


def benchmark_case(name, row_count, directory, repeats=3):
    """Yield the comparison with DuckDB, and with Polars if it has the aggregate."""
    case = CASES[name]
    is_sketch = case.exact_aggregator is not None
    row_count = int(row_count * case.row_fraction)
    input_path = get_input_path(row_count)
    runners = {"Monoidal": partial(run_monoidal, case.aggregator, case.keys)}
    runners["DuckDB"] = partial(run_duckdb, case)
    if case.polars_method:
        runners["Polars"] = partial(run_polars, case)
    paths = [directory / f"{engine}.parquet" for engine in runners]
    jobs = [
        partial(run, input_path, path) for run, path in zip(runners.values(), paths, strict=True)
    ]
    timing, duckdb_timing, *polars_timings = measure_interleaved(jobs, row_count, repeats)
    if is_sketch:
        exact_path = directory / "exact.parquet"
        run_monoidal(case.exact_aggregator, case.keys, input_path, exact_path)
        assert compute_mean_error(paths[0], exact_path) < case.max_error
        assert compute_mean_error(paths[1], exact_path) < MAX_PEER_ERROR
    else:
        results, *peer_results = map(read_results, paths)
        for expected in peer_results:  # The peers round their running sums.
            np.testing.assert_allclose(results, expected, rtol=1e-6, atol=1e-4)
    workload = f"`{case.aggregator}`, {row_count:,} rows{'' if case.keys else ', no key'}"
    min_ratio, goal = (1, 2) if is_sketch else (2, 4)
    yield compare_rates(workload, timing, "DuckDB", duckdb_timing, min_ratio, goal)
    for polars_timing in polars_timings:
        yield compare_times(workload, timing, "Polars", polars_timing, goal=1)


def benchmark_user_monoid(row_count, directory):
    paths = [directory / "user.parquet", directory / "builtin.parquet"]
    jobs = [
        partial(run_monoidal, aggregator, "card", get_input_path(row_count), path)
        for aggregator, path in zip([USER_MAX, m.Max("x")], paths, strict=True)
    ]
    timing, builtin_timing = measure_interleaved(jobs, row_count)
    assert read_results(paths[0]).equals(read_results(paths[1]))
    return compare_times("A user's compiled max", timing, "`Max`", builtin_timing, 2, goal=1.2)


def measure_memory(output_directory, *input_paths):
    """Print the rows of the largest range, and this process's peak memory in bytes."""
    result = run_monoidal(m.Mean("x"), "card", input_paths, output_directory)
    distributions = result.metrics().query()["distributions"]
    process_status = Path("/proc/self/status").read_text()
    peak_kilobytes = int(process_status.split("VmHWM:")[1].split()[0])
    print(max(metric.result.max for metric in distributions), peak_kilobytes * 1024)


def benchmark_memory(row_count, period_count, directory):
    input_paths = [get_input_path(row_count, period, 0.9) for period in range(period_count)]
    output_directory = f"{directory}/shards-{period_count}/"
    program = "import sys, benchmarks.rolling as b; b.measure_memory(*sys.argv[1:])"
    set_limit = partial(resource.setrlimit, resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES,) * 2)
    command = [sys.executable, "-c", program, output_directory, *input_paths]
    # Arrow's default allocator would reserve 1 GiB of the limit.
    environment = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system"}
    output = subprocess.check_output(command, env=environment, preexec_fn=set_limit)
    range_rows, peak_bytes = map(int, output.split())
    output_rows = pl.scan_parquet(f"{output_directory}*.parquet").select(pl.len()).collect().item()
    assert output_rows == row_count * period_count
    return ComparisonRow(
        f"`Mean('x')`, {output_rows:,} rows over {90 * period_count} days, 90% in one key",
        f"largest range: {range_rows:,} rows; peak memory: {peak_bytes / 1e9:.1f} GB",
    )


def run_benchmark(scale):
    row_count = int(ROW_COUNT * scale)
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        for name in CASES:
            yield from benchmark_case(name, row_count, directory)
        yield benchmark_user_monoid(row_count, directory)
        for period_count in (1, 10):
            yield benchmark_memory(row_count, period_count, directory)
