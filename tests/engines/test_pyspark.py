"""The adapters on real, local PySpark."""

import dataclasses
import datetime as dt
import math
import os
import random
import re
import statistics
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

import monoidal as m
from monoidal.runners import stop_engine
from monoidal.runners.spark import aggregate, aggregate_by_key

COMPILED_COUNT = m.Aggregator(
    m.Monoid(int, lambda a, b: a + b, commutative=True, dtype="int64"), prepare=lambda v: v > 0
)
STATISTICS = m.Record(
    n=m.Count(),
    mean=m.Mean("v"),
    maximum=m.Max("v"),
    users=m.ApproxDistinct("user"),
    positive=COMPILED_COUNT.map_input("v"),
)


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    stop_engine()
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": 2,
        "spark.sql.adaptive.enabled": "false",  # Otherwise small inputs all go to one reducer.
        "spark.sql.session.timeZone": "America/New_York",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(os.environ, "SPARK_LOCAL_IP", "127.0.0.1")
        patch.setitem(os.environ, "PYSPARK_PYTHON", sys.executable)
        with SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as session:
            java = session.sparkContext._gateway.proc
            yield session
    java.stdin.close()  # The JVM would otherwise run until Python exits.
    java.wait(30)


@pytest.fixture(scope="module")
def events():
    rng = random.Random(7)
    return [
        {
            "k": rng.choice(["a", "b", "c", None]),
            "user": f"u{rng.randrange(50_000)}",
            "v": rng.gauss() * 10 ** rng.randint(-20, 20),
        }
        for _ in range(20_000)
    ]


@pytest.fixture(scope="module")
def expected(events):
    def compute_results(rows):
        values = [row["v"] for row in rows]
        users = m.ApproxDistinct("user")(rows)
        assert users == pytest.approx(len({row["user"] for row in rows}), rel=0.06)
        return {
            "n": len(rows),
            "mean": statistics.mean(values),
            "maximum": max(values),
            "users": users,
            "positive": sum(value > 0 for value in values),
        }

    return {
        key: compute_results([row for row in events if row["k"] == key])
        for key in ("a", "b", "c", None)
    }


@pytest.fixture(scope="module")
def pairs(spark, events):
    return spark.sparkContext.parallelize([(row["k"], row) for row in events], 3)


@pytest.fixture(scope="module")
def table(spark, events):
    return spark.createDataFrame(events, "k string, user string, v double")


def test_aggregator_works_with_native_aggregate_by_key(spark, pairs, expected):
    states = pairs.aggregateByKey(STATISTICS.zero(), STATISTICS.add, STATISTICS.merge)
    assert states.mapValues(STATISTICS.result).collectAsMap() == expected
    sets = m.ToSet()
    two_pairs = spark.sparkContext.parallelize([("a", 1), ("b", 2)], 1)
    states = two_pairs.aggregateByKey(sets.zero(), sets.add, sets.merge)
    assert states.mapValues(sets.result).collectAsMap() == {"a": {1}, "b": {2}}


@pytest.mark.parametrize("options", [{}, {"partitions": 2, "max_bytes": 1}])
def test_rdd_results_are_exact(pairs, expected, options):
    results = aggregate_by_key(pairs, STATISTICS, **options).collect()
    assert len(results) == len(expected)
    assert dict(results) == expected


def test_equal_keys_merge_across_the_shuffle(spark):
    keys = [1.0, -0.0, math.nan, (1.0, "a"), np.int64(1), 0.0, -math.nan, (1, "a"), Decimal(1), "1"]
    pairs = spark.sparkContext.parallelize([(key, 1) for key in keys], 3)
    results = sorted(map(repr, aggregate_by_key(pairs, m.Count()).collect()))
    assert results == ["('1', 1)", "((1, 'a'), 2)", "(0.0, 2)", "(1, 3)", "(nan, 2)"]


def test_user_defined_state_class_is_shuffled(spark):
    @dataclasses.dataclass
    class Longest:
        length: int

    monoid = m.Monoid(
        lambda: Longest(0), lambda a, b: Longest(max(a.length, b.length)), commutative=True
    )
    longest = m.Aggregator(monoid, lambda word: Longest(len(word)), lambda state: state.length)
    pairs = spark.sparkContext.parallelize([(1, "a"), (2, "bb"), (1, "ccc")], 2)
    assert aggregate_by_key(pairs, longest).collectAsMap() == {1: 3, 2: 2}


def test_field_absent_from_all_rows_is_rejected(spark):
    pairs = spark.sparkContext.parallelize([("a", {"id": 1}), ("a", {"delay": 2})], 2)
    assert aggregate_by_key(pairs, m.Sum("delay")).collect() == [("a", 2)]
    with pytest.raises(Exception, match="no field 'dely'; did you mean 'delay'"):
        aggregate_by_key(pairs, m.Sum("dely")).collect()


def test_dataframe_results_are_exact(table, expected):
    results = aggregate(table, STATISTICS, by="k")
    assert results.dtypes == [
        *[("k", "string"), ("n", "bigint"), ("mean", "double")],
        *[("maximum", "double"), ("users", "bigint"), ("positive", "bigint")],
    ]
    rows = [row.asDict() for row in results.collect()]
    assert len(rows) == len(expected)
    assert {row.pop("k"): row for row in rows} == expected


def test_session_settings_are_restored(spark, table):
    limit = "spark.sql.execution.arrow.maxBytesPerBatch"
    spark.conf.set(limit, "1m")
    aggregate(table, m.Count())
    assert spark.conf.get(limit) == "1m"
    spark.conf.unset(limit)
    aggregate(table, m.Count())
    assert spark.conf.get(limit, None) is None
    assert spark.sparkContext.getLocalProperty(limit) is None


def test_source_may_reuse_its_row_object(spark):
    def generate_pairs(_):
        row = {}
        for value in range(70_000):
            row["v"] = value
            yield "a", row

    source = spark.sparkContext.parallelize([0], 1).mapPartitions(generate_pairs)
    assert aggregate_by_key(source, m.Sum("v")).collect() == [("a", sum(range(70_000)))]


def test_many_keys_equal_spark_sql(spark):
    numbers = spark.range(0, 600_000, numPartitions=2)
    table = numbers.select("id", (F.col("id") * 7 % 250_000).cast("int").alias("k"))
    actual = aggregate(table, m.Record(n=m.Count(), total=m.Sum("id")), "k", max_bytes=1 << 20)
    expected = table.groupBy("k").agg(F.count("*").alias("n"), F.sum("id").alias("total"))
    assert actual.dtypes == expected.dtypes
    assert actual.toArrow().sort_by("k").columns == expected.toArrow().sort_by("k").columns


def test_result_types_are_lossless(spark):
    noon = dt.datetime(2024, 1, 1, 12)
    rows = [(-0.0, 2**62, Decimal("0.10"), noon, "x"), (0.0, 2**62, Decimal("0.20"), noon, "y")]
    rows += [(math.nan, 1, None, None, "z"), (math.nan, 1, None, None, None)]
    table = spark.createDataFrame(
        rows, "`a.b` float, n long, d decimal(5,2), t timestamp, s string"
    )
    record = m.Record(
        total=m.Sum("n"), money=m.Sum("d"), last=m.Max("t"), all=m.ToSet("s"), counts=m.Counts("s")
    )
    results = aggregate(table, record, by=["a.b"])
    assert [dtype for _, dtype in results.dtypes] == [
        *["float", "decimal(38,0)", "decimal(38,2)"],
        *["timestamp", "array<string>", "string"],
    ]
    zero, nan = sorted(results.collect(), key=lambda row: math.isnan(row["a.b"]))
    assert zero == (0.0, 2**63, Decimal("0.30"), noon, ["x", "y"], '{"x":1,"y":1}')
    assert nan[1:] == (2, None, None, ["z"], '{"z":1}')


def test_global_aggregation_has_one_row_even_for_empty_input(table, events):
    assert aggregate(table, m.Count()).collect() == [(len(events),)]
    assert aggregate(table.limit(0), STATISTICS).collect() == [(0, None, None, 0, 0)]
    empty = aggregate(table.where("v > 1e99"), m.Count(), by="k")
    assert (empty.dtypes, empty.collect()) == ([("k", "string"), ("value", "bigint")], [])


def test_invalid_arguments_are_rejected_on_the_driver(table, pairs):
    for cause, invalid_call in {
        "order": lambda: aggregate_by_key(pairs, m.Concat("user")),
        "order of its items": lambda: aggregate(table, m.Concat("user")),
        "did you mean 'user'": lambda: aggregate(table, m.Max("usr")),
        "both a key": lambda: aggregate(table, m.Record(k=m.Count()), by="k"),
        "two columns": lambda: aggregate(table.select("v", "v"), m.Max("v")),
        "partitions": lambda: aggregate_by_key(pairs, STATISTICS, partitions=0),
    }.items():
        with pytest.raises(m.MonoidalError, match=cause):
            invalid_call()


@pytest.mark.parametrize("size", [5, 200, 20_000])
def test_sketches_round_trip_through_spark_sql(spark, size):
    distinct = m.ApproxDistinct()
    halves = [range(size // 2), range(size // 3, size)]
    images = [(bytes(distinct.add_all(distinct.zero(), half)),) for half in halves]
    union = F.hll_union_agg("sketch")
    sketches = spark.createDataFrame(images, "sketch binary")
    image, estimate = sketches.agg(union, F.hll_sketch_estimate(union)).first()
    spark_image = spark.range(size).agg(F.hll_sketch_agg("id", 12)).first()[0]
    assert estimate == pytest.approx(size, rel=0.05)
    expected = distinct.add_all(distinct.zero(), range(size))
    assert m.HyperLogLog.from_datasketches(image) == expected
    assert m.HyperLogLog.from_datasketches(spark_image) == expected


def test_manual_examples_run(spark):
    page = (Path(__file__).parents[2] / "docs" / "mapreduce.md").read_text()
    blocks = re.findall(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    assert blocks
    exec("\n".join(blocks), {"spark": spark})
