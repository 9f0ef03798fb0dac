"""Public workloads, Parquet to Parquet, compared with DuckDB, Polars, Daft and Spark SQL.

`python -m benchmarks.public --help` lists the options that select suites, queries and peers.
"""

from benchmarks.public.report import HEADER, run_benchmark

__all__ = ["HEADER", "run_benchmark"]
