import re
import runpy
import shlex
import subprocess
import sys
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import duckdb
import polars as pl
import pytest

EXAMPLE = Path(__file__).parents[3] / "examples" / "tpch.py"
RECIPES = EXAMPLE.parents[1] / "docs" / "recipes.md"
TABLES = "customer", "orders", "lineitem"
QUERIES = {
    "q1": """
        select l_returnflag, l_linestatus, sum(l_quantity), sum(l_extendedprice),
            sum(l_extendedprice * (1 - l_discount)),
            sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)),
            avg(l_quantity), avg(l_extendedprice), avg(l_discount), count(*)
        from lineitem where l_shipdate <= date '1998-12-01' - interval 90 day
        group by all order by all""",
    "q3": """
        select l_orderkey, sum(l_extendedprice * (1 - l_discount)), o_orderdate, o_shippriority
        from customer join orders on c_custkey = o_custkey join lineitem on l_orderkey = o_orderkey
        where c_mktsegment = 'BUILDING' and o_orderdate < '1995-03-15' and l_shipdate > '1995-03-15'
        group by all order by 2 desc, 3 limit 10""",
    "q18": """
        select c_name, c_custkey, o_orderkey, o_orderdate, o_totalprice, sum(l_quantity)
        from customer join orders on c_custkey = o_custkey join lineitem on l_orderkey = o_orderkey
        where o_orderkey in
            (select l_orderkey from lineitem group by 1 having sum(l_quantity) > 230)
        group by all order by 5 desc, 4 limit 100""",
}


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tpch")
    generator = Path(sys.executable).with_name("tpchgen-cli")
    options = "-s", "0.01", "--tables", ",".join(TABLES), "-o", directory
    subprocess.run([generator, "parquet", *options], check=True)
    return directory


# At this scale factor, query 18 has only two rows with the specification's threshold of 300.
@pytest.mark.parametrize(
    ("name", "row_count", "parameters"),
    [("q1", 4, {}), ("q3", 10, {}), ("q18", 100, {"quantity_threshold": 230})],
)
def test_example_query_matches_duckdb(name, row_count, parameters, data_directory, tmp_path):
    example = runpy.run_path(str(EXAMPLE))
    example["run_query"](name, data_directory, tmp_path / "out.parquet", **parameters)
    actual_rows = pl.read_parquet(tmp_path / "out.parquet").rows()
    views = ", ".join(f"{table} as (from '{data_directory}/{table}.parquet')" for table in TABLES)
    expected_rows = duckdb.sql(f"with {views} {QUERIES[name]}").fetchall()
    assert len(actual_rows) == row_count
    for actual_row, expected_row in zip(actual_rows, expected_rows, strict=True):
        for actual, expected in zip(actual_row, expected_row, strict=True):
            if type(expected) is float:  # DuckDB's means are floats; its sums are exact.
                assert float(actual) == pytest.approx(expected, rel=1e-12)
            else:
                assert actual == expected


def test_manual_command_for_q1_is_exact(data_directory, run_command, monkeypatch):
    monkeypatch.chdir(data_directory)
    command = re.search(
        r"```sh\nmonoidal (aggregate lineitem.*?)```", RECIPES.read_text(), re.DOTALL
    )
    output = run_command(*shlex.split(command[1].replace("\\\n", ""))).assert_success()
    sql = QUERIES["q1"].replace("from lineitem", ", sum(l_discount) from 'lineitem.parquet'")
    expected_rows = []
    for flag, status, *sums, _, _, _, count, discount in duckdb.sql(sql).fetchall():
        assert {type(total) for total in sums} == {Decimal}
        means = [float(Fraction(total) / count) for total in (*sums[:2], discount)]
        expected_rows.append([flag, status, *sums, *map(Decimal, map(repr, means)), count])
    rows = [line.split(",") for line in output.splitlines()[1:]]
    assert [[*row[:2], *map(Decimal, row[2:])] for row in rows] == expected_rows
