"""Users' compiled monoids beside the built-in `Max` and Daft's user-defined aggregate.

Each job reads a Parquet file, and returns its results as columns in memory.
"""

import os
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from math import inf

import numpy as np
import polars as pl

import monoidal as m
from benchmarks.embedded import aggregate_file, concat_batches
from benchmarks.harness import (
    ComparisonRow,
    compare_rates,
    get_cached_input,
    measure_interleaved,
    measure_time,
)

ROW_COUNT = 4_000_000
KEY_COUNTS = (1_000, 100_000, 1_000_000)
MAX_COMPILE_SECONDS = 1.5

GREATEST = m.Monoid(lambda: -inf, lambda a, b: max(a, b), commutative=True, dtype="float64")
USER_MAX = m.Aggregator(GREATEST).map_input("x")


def merge_boxes(a, b):
    return min(a[0], b[0]), min(a[1], b[1]), max(a[2], b[2]), max(a[3], b[3])


BOXES = m.Monoid(
    lambda: (inf, inf, -inf, -inf), merge_boxes, commutative=True, dtype=("float64",) * 4
)
EXTENT = m.Aggregator(BOXES, lambda p: (p[0], p[1], p[0], p[1])).map_input(("x", "y"))
BUILTIN_EXTENT = m.Record(a=m.Min("x"), b=m.Min("y"), c=m.Max("x"), d=m.Max("y"))

#: Times the first use of `EXTENT`, after a built-in aggregator has started Numba.
COMPILE_SCRIPT = """
import time, polars as pl, monoidal as m
from benchmarks.user_monoids import EXTENT
table = pl.DataFrame({"x": [1.0], "y": [2.0]})
m.Max("x")(table)
start = time.perf_counter()
EXTENT(table)
print(time.perf_counter() - start)
"""


def get_input_path(row_count):
    """Return a Parquet file with the floats `x` and `y`, and a key column for each key count."""

    def write_input(path):
        rng = np.random.default_rng(row_count)
        columns = {f"k{count}": rng.permutation(row_count) % count for count in KEY_COUNTS}
        columns |= {"x": rng.lognormal(size=row_count), "y": rng.normal(size=row_count)}
        pl.DataFrame(columns).write_parquet(path, row_group_size=250_000, compression="snappy")

    return get_cached_input(f"user-monoids-{row_count}.parquet", write_input)


def to_matrix(table):
    """Return the keys and the results of `table` as numbers, sorted by key."""
    columns = table.sort(pl.first()).get_columns()
    return np.column_stack([np.array(column.to_list()) for column in columns])


def compare_with_builtin(name, aggregator, builtin, key_count, row_count):
    path = get_input_path(row_count)
    jobs = [partial(aggregate_file, path, each, f"k{key_count}") for each in (aggregator, builtin)]
    timing, peer_timing = measure_interleaved(jobs, row_count)
    table, peer_table = concat_batches(timing.result), concat_batches(peer_timing.result)
    np.testing.assert_array_equal(to_matrix(table), to_matrix(peer_table))
    workload = f"{name} by {table.height:,} keys"
    return compare_rates(workload, timing, f"`{builtin}`", peer_timing, min_ratio=0.5)


def create_daft_job(path, key):
    os.environ["DO_NOT_TRACK"] = "true"  # Otherwise the import sends telemetry.
    os.environ["DAFT_RUNNER"] = "native"
    os.environ["DAFT_PROGRESS_BAR"] = "0"
    import daft

    @daft.udaf(return_dtype=daft.DataType.float64(), state=daft.DataType.float64())
    class Greatest:
        def aggregate(self, values):
            return max(values.to_pylist())

        def combine(self, states):
            return max(states.to_pylist())

        def finalize(self, state):
            return state

    def run_job():
        groups = daft.read_parquet(str(path)).groupby(key)
        return groups.agg(Greatest()(daft.col("x"))).to_arrow()

    return run_job


def compare_with_daft(key_count, row_count):
    path = get_input_path(row_count)
    key = f"k{key_count}"
    timing = measure_time(partial(aggregate_file, path, USER_MAX, key), row_count)
    peer_timing = measure_time(create_daft_job(path, key), row_count, repeats=1)
    table = concat_batches(timing.result)
    np.testing.assert_array_equal(to_matrix(table), to_matrix(pl.DataFrame(peer_timing.result)))
    workload = f"maximum by {table.height:,} keys"
    return compare_rates(workload, timing, "Daft's `udaf`", peer_timing, min_ratio=5)


def measure_compilation():
    seconds = float(subprocess.check_output([sys.executable, "-c", COMPILE_SCRIPT]))
    return ComparisonRow(
        "compilation of the bounding box",
        f"{seconds:.2f} s",
        target=f"within {MAX_COMPILE_SECONDS} s",
        target_met=seconds <= MAX_COMPILE_SECONDS,
    )


def run_benchmark(scale):
    row_count = int(ROW_COUNT * scale)
    for key_count in (1_000, 1_000_000):
        yield compare_with_builtin("maximum", USER_MAX, m.Max("x"), key_count, row_count)
        yield compare_with_builtin("bounding box", EXTENT, BUILTIN_EXTENT, key_count, row_count)
    if find_spec("daft"):  # The `bench` extra cannot install it; see pyproject.toml.
        # Daft calls Python for each group of each batch, which takes minutes on the full input.
        yield compare_with_daft(100_000, row_count // 20)
    yield measure_compilation()
