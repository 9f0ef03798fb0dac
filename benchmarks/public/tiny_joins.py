"""Five joins and an aggregation on tables of 100 rows, which measure the fixed cost of a join."""

import polars as pl

import monoidal as m
from benchmarks.public.definitions import Query, Suite, write_table
from monoidal import pipelines as mp

JOIN_COUNT = 5
ROW_COUNT = 100


def write_tables(directory, scale):
    """Table `t1` has the keys `k1` and `k2`, and so on. `scale` has no effect."""
    for number in range(JOIN_COUNT + 1):
        names = f"k{number}", f"k{number + 1}", f"v{number}"
        table = pl.DataFrame(dict.fromkeys(names, range(ROW_COUNT)))
        write_table(table, directory / f"t{number}.parquet")


def build_joins(read_table):
    table = read_table("t0")
    for number in range(1, JOIN_COUNT + 1):
        table = (table, read_table(f"t{number}")) | f"Join {number}" >> mp.Join(f"k{number}")
    return table | mp.Aggregate(m.Record(total=m.Sum(f"v{JOIN_COUNT}")), by="v0")


JOINS = " ".join(f"join t{number} using (k{number})" for number in range(1, JOIN_COUNT + 1))
SQL = f"select v0, sum(v{JOIN_COUNT}) as total from t0 {JOINS} group by v0"
SUITE = Suite("tiny", write_tables, [Query("five", "five joins of tiny tables", SQL, build_joins)])
