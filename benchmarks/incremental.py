"""Incremental runs over a year of daily files, compared with full runs of Monoidal and DuckDB."""

import itertools
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

import monoidal as m
from benchmarks.harness import (
    ComparisonRow,
    compare_rates,
    compare_times,
    get_cached_input,
    interleave_timers,
    measure_time,
)
from monoidal import pipelines as mp
from monoidal.runners import pipeline
from monoidal.storage.file_versions import RACY_SECONDS

DAY_COUNT = 365
DISTINCT_FILE_COUNT = 4
KEY_COUNT = 100
RERUN_COUNT = 6
AGGREGATOR = m.Record(n=m.Count(), mean=m.Mean("v"), max=m.Max("v"))
QUERY = "select k, count(*) n, avg(v) mean, max(v) max from '{}/*{}' group by k order by k"


def run_benchmark(scale):
    # The targets are for files of a million rows. The CSV files show the cost of smaller ones.
    for suffix, row_count in (".parquet", 1_000_000), (".csv", 100_000):
        with tempfile.TemporaryDirectory() as directory:
            yield from _compare_runs(Year(Path(directory), suffix, int(row_count * scale)))


def _get_day_path(suffix, row_count, seed):
    def write_day(path):
        rng = np.random.default_rng(seed)
        table = pl.DataFrame(
            {
                "k": rng.integers(0, KEY_COUNT, row_count),
                "v": rng.lognormal(size=row_count).round(2),
            }
        ).with_columns(k=pl.format("key{}", "k"))
        (table.write_csv if suffix == ".csv" else table.write_parquet)(path)

    return get_cached_input(f"day-{seed}-{row_count}{suffix}", write_day)


class Year:
    """The days are symbolic links to a few files. A new hard link would change their ctimes."""

    def __init__(self, directory, suffix, row_count):
        self.suffix = suffix
        self.row_count = row_count
        self.input_directory = directory / "days"
        self.cache_directory = directory / "cache"
        self.output_path = directory / "result.csv"
        paths = [_get_day_path(suffix, row_count, seed) for seed in range(DISTINCT_FILE_COUNT)]
        self._sources = itertools.cycle(paths)
        self.input_directory.mkdir()
        for day in range(DAY_COUNT):
            self._get_path(day).symlink_to(next(self._sources))
        newest_time = max(path.stat().st_ctime for path in paths)
        time.sleep(max(0, newest_time + RACY_SECONDS - time.time()))

    def _get_path(self, day):
        return self.input_directory / f"{day:04}{self.suffix}"

    def write_day(self, day):
        self._get_path(day).unlink(missing_ok=True)
        shutil.copy(next(self._sources), self._get_path(day))

    def aggregate(self, incremental=None):
        with pipeline("direct") as p:
            aggregate = mp.Aggregate(AGGREGATOR, "k", incremental=incremental)
            _ = p | mp.Read(self.input_directory) | aggregate | mp.Write(self.output_path)
        return self.output_path.read_bytes()

    def query_duckdb(self):
        return duckdb.sql(QUERY.format(self.input_directory, self.suffix)).pl()

    def measure(self, function):
        return measure_time(function, DAY_COUNT * self.row_count, repeats=1)

    def measure_first_run(self):
        shutil.rmtree(self.cache_directory, ignore_errors=True)
        return self.measure(partial(self.aggregate, self.cache_directory))

    def measure_rerun(self, days):
        """Write one of `days` before each run. Return the median, since their costs differ."""
        timings = []
        for day in days:
            self.write_day(day)
            timings.append(self.measure(partial(self.aggregate, self.cache_directory)))
        return sorted(timings, key=lambda timing: timing.seconds)[len(timings) // 2]

    def get_cache_bytes(self):
        return sum(path.stat().st_size for path in self.cache_directory.glob("*/*"))


def _compare_runs(year):
    name = f"{DAY_COUNT} {year.suffix} files of {year.row_count:,} rows"
    timers = [partial(year.measure, year.aggregate), year.measure_first_run]
    full, first, peer = interleave_timers([*timers, partial(year.measure, year.query_duckdb)], 2)
    assert first.result == full.result
    assert_frame_equal(pl.read_csv(full.result), peer.result)
    has_targets = year.suffix == ".parquet"
    max_ratio = 1.3 if has_targets else None
    yield compare_times(f"{name}: first run", first, "full run", full, max_ratio)

    first_bytes = year.get_cache_bytes()
    changed_days = range(0, DAY_COUNT, DAY_COUNT // RERUN_COUNT)
    timings = {"one changed day": year.measure_rerun(changed_days)}
    growth = year.get_cache_bytes() / first_bytes
    timings["one new day"] = year.measure_rerun(range(DAY_COUNT, DAY_COUNT + RERUN_COUNT))
    assert year.aggregate(year.cache_directory) == year.aggregate()
    for change, timing in timings.items():
        workload = f"{name}: {change}"
        yield compare_rates(workload, timing, "full run", full, 20 if has_targets else None)
        yield compare_rates(workload, timing, "DuckDB", peer, 10 if has_targets else None)
    yield ComparisonRow(
        f"{name}: cache after {len(changed_days)} changes",
        f"{year.get_cache_bytes() / 1e6:.2g} MB",
        ratio=f"{growth:.2f}x first size",
        target="within 1.01x",
        target_met=growth <= 1.01,
    )
