"""Time each query on each engine, and check the answers."""

import shutil
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks.harness import DATA_DIRECTORY, get_cached_input, measure_time
from benchmarks.public.answers import assert_answers_match, read_answer
from benchmarks.public.definitions import Query, write_table
from benchmarks.public.executors import DUCKDB, EXECUTOR_FACTORIES, MONOIDAL

EMPTY_JOB = Query(
    "empty", "copy one row", "select * from one_row", lambda read_table: read_table("one_row")
)


@dataclass
class Measurement:
    """One query's results by engine name. An engine that did not run is in neither mapping."""

    query: Query
    seconds: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)


def list_tables(directory):
    return {path.stem: path for path in directory.glob("*.parquet")}


def get_table_paths(suite, scale):
    def write_tables(directory):
        shutil.rmtree(directory, ignore_errors=True)  # An interrupted run leaves partial files.
        directory.mkdir()
        suite.write_tables(directory, scale)

    table_paths = list_tables(get_cached_input(f"{suite.name}-{scale:g}", write_tables))
    write_one_row = partial(write_table, pl.DataFrame({"id": [1]}))
    return table_paths | {"one_row": get_cached_input("one-row.parquet", write_one_row)}


def time_execution(execute, query, output_directory):
    """Return the wall time of one run into an empty `output_directory`."""
    shutil.rmtree(output_directory, ignore_errors=True)
    output_directory.mkdir()
    return measure_time(partial(execute, query, output_directory), 1, repeats=1).seconds


def measure_query(query, executors, repeats, scratch_directory):
    """Run `query` once per engine to warm up and check it, then `repeats` times in alternation."""
    measurement = Measurement(query)
    output_directory = scratch_directory / "output"
    time_execution(executors[DUCKDB], query, output_directory)
    expected = read_answer(output_directory)
    for name, execute in executors.items():
        if name == DUCKDB:
            continue
        try:
            time_execution(execute, query, output_directory)
            actual = read_answer(output_directory)
            assert_answers_match(actual, expected, is_ordered=bool(query.order))
        except Exception as error:  # The other engines and queries are still measured.
            is_mismatch = isinstance(error, AssertionError)
            measurement.failures[name] = "wrong answer" if is_mismatch else "error"
            print(f"{query.name} on {name}: {error!r}", file=sys.stderr)

    samples = {name: [] for name in executors if name not in measurement.failures}
    for _ in range(repeats):
        for name, engine_samples in samples.items():
            engine_samples.append(time_execution(executors[name], query, output_directory))
    measurement.seconds = {name: min(engine_samples) for name, engine_samples in samples.items()}
    return measurement


def measure_queries(suite, queries, peer_names, scale, repeats):
    """Yield a `Measurement` for each of `queries`. Monoidal and DuckDB always run."""
    table_paths = get_table_paths(suite, scale)
    with ExitStack() as stack:
        scratch_directory = stack.enter_context(tempfile.TemporaryDirectory(dir=DATA_DIRECTORY))
        executors = {
            name: stack.enter_context(open_executor(table_paths))
            for name, open_executor in EXECUTOR_FACTORIES.items()
            if name in (MONOIDAL, DUCKDB, *peer_names)
        }
        for query in queries:
            yield measure_query(query, executors, repeats, Path(scratch_directory))
