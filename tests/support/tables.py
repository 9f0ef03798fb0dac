"""Generates tables, queries them with DuckDB, and compares rows regardless of order."""

import math
from collections import Counter, namedtuple

import duckdb
import polars as pl

#: A named tuple row type that workers can import.
Flight = namedtuple("Flight", "id to")

_CONNECTION = duckdb.connect(config={"threads": 1})


def make_random_frame(random, row_count, **columns):
    """Sample each of `columns` from its `(dtype, values)`. About a tenth of the values are null."""

    def make_column(name, dtype, values):
        samples = [
            None if random.random() < 0.1 else random.choice(values) for _ in range(row_count)
        ]
        return pl.Series(name, samples, dtype)

    return pl.DataFrame([make_column(name, *column) for name, column in columns.items()])


def query_duckdb(query, **frames):
    """Return the rows of `query` as dicts. Each keyword names a table."""
    for name, frame in frames.items():
        _CONNECTION.register(name, frame.to_arrow())
    return pl.DataFrame(_CONNECTION.sql(query).to_arrow_table()).to_dicts()


def to_multiset(rows):
    """Count equal rows. Column order matters; as in SQL, NaN equals NaN and 1 equals 1.0."""
    return Counter(
        tuple((name, math.nan if value != value else value) for name, value in row.items())
        for row in rows
    )


def sort_rows(rows):
    """Sort by `repr`, which orders rows of any types."""
    return sorted(rows, key=repr)
