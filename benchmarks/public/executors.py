"""One context manager per engine. It yields `execute(query, output_directory)`.

`execute` reads the Parquet files of `table_paths` and writes Parquet files whose names sort in the
result's order. Every engine uses all cores and its default compression codec.
"""

import itertools
import os
from contextlib import contextmanager

import duckdb
import polars as pl

from monoidal import pipelines as mp
from monoidal.patterns import Sort, Top
from monoidal.runners import pipeline

MONOIDAL = "Monoidal"
DUCKDB = "DuckDB"
POLARS = "Polars"
DAFT = "Daft"
SPARK = "Spark"


def create_table_reader(p, table_paths):
    read_numbers = itertools.count(1)

    def read_table(name, columns=None, where=None):
        """Read the space-separated `columns` of the rows that satisfy `where`."""
        label = f"{name} {next(read_numbers)}"
        table = p | f"Read {label}" >> mp.Read(table_paths[name])
        if where:
            table |= f"Select {label}" >> mp.Select(where)
        if columns:
            table |= f"Project {label}" >> mp.Project(*columns.split())
        return table

    return read_table


@contextmanager
def open_monoidal(table_paths):
    def execute(query, output_directory):
        with pipeline("direct") as p:
            table = query.build_pipeline(create_table_reader(p, table_paths))
            if query.limit is not None:
                table |= Top(query.limit, query.order)
            if query.order:
                table |= Sort(query.order)
            # Shards, because a single file is always sorted, which no peer's output is.
            _ = table | mp.Write(f"{output_directory}/")

    yield execute


@contextmanager
def open_duckdb(table_paths):
    settings = {"autoinstall_known_extensions": False, "preserve_insertion_order": False}
    with duckdb.connect(config=settings) as connection:
        connection.execute("set enable_progress_bar = false")  # It would print into the report.
        for name, path in table_paths.items():
            connection.read_parquet(str(path)).create_view(name)

        def execute(query, output_directory):
            relation = connection.sql(query.format_sql(DUCKDB))
            relation.write_parquet(str(output_directory / "result.parquet"))

        yield execute


@contextmanager
def open_polars(table_paths):
    def execute(query, output_directory):
        context = pl.SQLContext({name: pl.scan_parquet(path) for name, path in table_paths.items()})
        plan = context.execute(query.format_sql(POLARS))
        plan.sink_parquet(output_directory / "result.parquet", maintain_order=bool(query.order))

    yield execute


@contextmanager
def open_daft(table_paths):
    os.environ["DO_NOT_TRACK"] = "true"  # Otherwise the import sends telemetry.
    os.environ["DAFT_RUNNER"] = "native"
    os.environ["DAFT_PROGRESS_BAR"] = "0"
    import daft

    tables = {name: daft.read_parquet(str(path)) for name, path in table_paths.items()}

    def execute(query, output_directory):
        plan = daft.sql(query.format_sql(DAFT), register_globals=False, **tables)
        plan.write_parquet(str(output_directory))

    yield execute


@contextmanager
def open_spark(table_paths):
    from benchmarks.aggregation import create_spark_session

    with create_spark_session() as spark:
        for name, path in table_paths.items():
            spark.read.parquet(str(path)).createOrReplaceTempView(name)

        def execute(query, output_directory):
            plan = spark.sql(query.format_sql(SPARK))
            plan.write.parquet(str(output_directory), mode="append")

        yield execute


EXECUTOR_FACTORIES = {
    MONOIDAL: open_monoidal,
    DUCKDB: open_duckdb,
    POLARS: open_polars,
    DAFT: open_daft,
    SPARK: open_spark,
}
