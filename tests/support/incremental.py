"""Runs aggregations with and without a cache, and compares the bytes that they write."""

import tempfile
import threading
from pathlib import Path

import polars as pl
import pytest

from monoidal import pipelines as mp
from monoidal import runners
from monoidal._internal.threads import parallel_map
from monoidal.pipelines.incremental.cache_directory import SUBDIRECTORY_NAME
from tests.support.fault_injection import Killed, inject_failure
from tests.support.pipelines import sum_counters


def run_aggregation(
    source, aggregator, *, steps=(), read=None, workers=1, suffix=".csv", **options
):
    """Return the written bytes and the counters. `read` has the options of `Read`."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"result{suffix}")
        with runners.pipeline("direct", workers=workers) as p:
            table = p | mp.Read(source, **read or {})
            for index, step in enumerate(steps):
                table |= f"Step {index}" >> step
            _ = table | mp.Aggregate(aggregator, **options) | mp.Write(path, order="sorted")
        return path.read_bytes(), sum_counters(p.result)


def assert_equals_full_run(source, cache_directory, aggregator, *, workers=1, **options):
    """Return the counters of the incremental run."""
    actual, counters = run_aggregation(
        source, aggregator, workers=workers, incremental=cache_directory, **options
    )
    expected, _ = run_aggregation(source, aggregator, **options)
    assert actual == expected
    return counters


def list_cache_files(cache_directory):
    return sorted(Path(cache_directory, SUBDIRECTORY_NAME).glob("*"))


def run_until_killed(source, cache_directory, aggregator, operation_index, read=None, **options):
    """Kill an incremental run at a change of a directory. Return whether it got that far."""
    pipeline = runners.pipeline("direct")
    _ = (
        pipeline
        | mp.Read(source, **read or {})
        | mp.Aggregate(aggregator, incremental=cache_directory, **options)
    )
    with pytest.MonkeyPatch.context() as monkeypatch:
        failures = inject_failure(operation_index, Killed, monkeypatch)
        try:
            pipeline.run()
        except Killed, RuntimeError:  # Beam wraps an exception that has no message.
            assert failures
            wait_for_pool()
    return bool(failures)


def wait_for_pool():
    """Wait for the tasks that a failed job left running, which a real kill would have ended."""
    barrier = threading.Barrier(pl.thread_pool_size())
    list(parallel_map(lambda _: barrier.wait(), range(barrier.parties)))
