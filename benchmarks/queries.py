"""Whole queries in one `aggregate` command, compared with DuckDB on a small and a large file."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.commands import assert_outputs_match, run_duckdb, run_monoidal, time_file_job
from benchmarks.harness import ReportRow, format_header, format_ratio, get_cached_input

HEADER = format_header("Query", "1,000 rows: ms, DuckDB's ms", "Large: rate, time / DuckDB")

_BY_USER_OPTIONS = "--by user -a 'total=sum(cents)'"
_BY_USER_SQL = 'select "user", sum(cents) total from {a} group by 1'
#: The options of each command, and the query that returns its rows in the same order.
QUERIES = {
    "`date_trunc`, a ratio and `--having`": (
        "--by \"page,month=cast(date_trunc('month', t) as date)\" -a 'n=count()'"
        " -a 'mean=sum(cents) / n' --having 'n > 1' --order-by mean:desc --limit 10",
        "select page, cast(date_trunc('month', t) as date) as month, count(*) n,"
        " sum(cents) / n mean from {a} group by all having n > 1"
        " order by mean desc, 1, 2 limit 10",
    ),
    "a key for every 5 rows, sorted by key": (_BY_USER_OPTIONS, f"{_BY_USER_SQL} order by 1"),
    "the same with `--order-by`": (
        f"{_BY_USER_OPTIONS} --order-by total:desc",
        f"{_BY_USER_SQL} order by 2 desc, 1",
    ),
    "the same with `--order-by` and `--limit`": (
        f"{_BY_USER_OPTIONS} --order-by total:desc --limit 10",
        f"{_BY_USER_SQL} order by 2 desc, 1 limit 10",
    ),
    "the same, by a ratio of calls": (
        f"{_BY_USER_OPTIONS} -a 'r=sum(cents) / nullif(count(), 1)' --order-by r:desc --limit 10",
        'select "user", sum(cents) total, sum(cents) / nullif(count(*), 1) r from {a}'
        " group by 1 order by r desc, 1 limit 10",
    ),
}


def get_purchases_path(row_count):
    def write_purchases(path):
        rng = np.random.default_rng(row_count)
        microseconds = 1_700_000_000 * 10**6 + rng.integers(0, 365 * 86_400 * 10**6, row_count)
        columns = {
            "t": pl.Series(microseconds).cast(pl.Datetime("us")),
            "user": rng.integers(0, row_count // 5, row_count),
            "page": "/page/" + pl.Series(rng.integers(0, 50, row_count)).cast(pl.String),
            "cents": rng.integers(1, 100_000, row_count),
        }
        pl.DataFrame(columns).write_parquet(path)

    return get_cached_input(f"purchases-{row_count}.parquet", write_purchases)


def time_query(options, query, row_count, output_directory):
    path = get_purchases_path(row_count)
    run_command = partial(run_monoidal, f"aggregate {path} {options}")
    timing = time_file_job(run_command, row_count, output_directory)
    run_peer = partial(run_duckdb, query, "parquet", {"a": path})
    peer_timing = time_file_job(run_peer, row_count, output_directory)
    assert_outputs_match(timing.result, peer_timing.result)
    return timing, peer_timing


def run_benchmark(scale):
    row_count = int(10_000_000 * scale)
    with tempfile.TemporaryDirectory() as directory:
        for label, (options, query) in QUERIES.items():
            time_rows = partial(time_query, options, query, output_directory=Path(directory))
            time_rows(100_000)  # This loads the compiled kernels.
            small_timings = time_rows(1000)
            timing, peer_timing = time_rows(row_count)
            yield ReportRow(
                label,
                ", ".join(f"{small.seconds * 1000:.0f}" for small in small_timings),
                f"{timing}, {format_ratio(timing.seconds / peer_timing.seconds)}",
                target_met=None,
            )
