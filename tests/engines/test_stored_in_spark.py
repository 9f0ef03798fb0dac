"""Real, local Spark SQL reads Monoidal's state files and Hive tables, and writes a Hive table."""

import json
import re
import sys
from pathlib import Path

import polars as pl
import pytest

from tests.support.commands import run_python

MANUAL = Path(__file__).parents[2] / "docs" / "states.md"
# One per HLL mode: empty, coupon list, hash set, registers plus coupons, and registers only.
PLANE_COUNTS = {"none": 0, "list": 5, "set": 200, "between": 1200, "dense": 50_000}
# Runs in a subprocess, since PySpark starts only one JVM in each.
SESSION_SCRIPT = """
import json, sys
from pyspark.sql import SparkSession
settings = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.sql.shuffle.partitions": 2,
}
with SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as spark:
    print(json.dumps([spark.sql(query).collect() for query in sys.argv[1:]]))
"""


def run_queries(*queries):
    environment = {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    stdout = run_python("-c", SESSION_SCRIPT, *queries, environment=environment).assert_success()
    return json.loads(stdout.splitlines()[-1])


def test_hive_tables_round_trip_between_spark_and_monoidal(
    tmp_path, monkeypatch, no_engine_running, run_command
):
    monkeypatch.chdir(tmp_path)
    cities = ["São Paulo/SP", "a=b:50%", None]
    table = pl.DataFrame({"n": [1, 2, 3], "city": cities, "year": [2023, 2024, None]})
    table.write_parquet("rows.parquet")
    run_command("select rows.parquet -o written/ --hive-by city,year").assert_success()
    rows, _ = run_queries(
        f"SELECT * FROM parquet.`{tmp_path}/written` ORDER BY n",
        f"""CREATE TABLE copy USING parquet PARTITIONED BY (city, year) LOCATION '{tmp_path}/copy'
        AS SELECT * FROM parquet.`{tmp_path}/rows.parquet`""",
    )
    assert list(map(tuple, rows)) == table.rows()
    run_command("sort copy --by n -o copy.parquet").assert_success()
    assert pl.read_parquet("copy.parquet").equals(table)


def test_spark_sql_estimates_from_stored_sketches(
    tmp_path, monkeypatch, no_engine_running, run_command
):
    monkeypatch.chdir(tmp_path)
    for month, name in enumerate(["month1.state", "month2.state/"]):
        # Each month has two thirds of the planes.
        planes = [
            (carrier, f"N{index}")
            for carrier, count in PLANE_COUNTS.items()
            for index in range(count)
            if index % 3 != month
        ]
        rows = pl.DataFrame([("none", None), *planes], ["carrier", "tailnum"], orient="row")
        rows.write_parquet(f"rows{month}.parquet")
        specs = "-a n=count() -a planes=approx_distinct(tailnum) -a last=max(tailnum)"
        command = (
            f"aggregate rows{month}.parquet --by carrier {specs} --save {name} --runner direct"
        )
        run_command(command).assert_success()

    (manual_query,) = re.findall(r"```sql\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    mixed_sketch_query = f"""
        SELECT carrier, hll_sketch_estimate(hll_union(planes, spark_sketch))
        FROM parquet.`{tmp_path}/month1.state` JOIN (
            SELECT carrier, hll_sketch_agg(tailnum, 12) AS spark_sketch
            FROM parquet.`{tmp_path}/rows1.parquet` GROUP BY carrier
        ) USING (carrier)
    """
    merged, mixed = run_queries(manual_query.replace("/data", str(tmp_path)), mixed_sketch_query)
    counts = pl.read_parquet("rows*.parquet")["carrier"].value_counts().rows()
    assert {carrier: flights for carrier, flights, _ in merged} == dict(counts)
    for estimates in {row[0]: row[2] for row in merged}, dict(mixed):
        assert estimates == pytest.approx(PLANE_COUNTS, rel=0.04)
        assert (estimates["list"], estimates["set"]) == (5, 200)
