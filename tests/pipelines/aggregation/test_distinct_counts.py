"""Exact distinct counts, whose values are partitioned separately from their keys."""

from decimal import Decimal

import apache_beam as beam
import duckdb
import numpy as np
import polars as pl
import pytest

import monoidal as m
from monoidal import pipelines as mp
from monoidal.monoids.execution import table_combiner, table_merger
from monoidal.monoids.execution.distinct_counts import DistinctCountPlan
from monoidal.monoids.execution.state_table import StateTable
from tests.support.pipelines import collect_elements, collect_rows
from tests.support.sources import create_batches

USERS = m.CountDistinct("user_id")
ROW_COUNT = 60_000


@pytest.fixture(autouse=True)
def small_thresholds(monkeypatch):
    monkeypatch.setattr(table_combiner, "_MIN_BYTES_PER_TASK", 1 << 16)
    monkeypatch.setattr(table_combiner, "_LOW_CARDINALITY_THRESHOLD", 1 << 8)
    monkeypatch.setattr(table_merger, "_MIN_BYTES_PER_MERGE", 1 << 10)


def make_visits(key_count):
    """Key 0 has about 90% of the rows. Key 1 has only null users."""
    rng = np.random.default_rng(key_count)
    keys = rng.integers(0, key_count, ROW_COUNT) * (rng.random(ROW_COUNT) < 0.1)
    visits = pl.DataFrame({"k": keys, "user_id": rng.integers(0, ROW_COUNT, ROW_COUNT)})
    return visits.with_columns(
        pl.col("k").replace(2, None),
        user_id=pl.when(pl.col("k") != 1).then("user_id"),
        page="https://example.org/" + (pl.col("user_id") % 700).cast(pl.String),
    )


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(
    ("key_count", "by", "aggregates"),
    [
        (5, [], {"count(distinct user_id)": USERS}),
        (5, ["k"], {"count(distinct user_id) filter (k > 2)": USERS.where("k > 2")}),
        (
            3000,
            ["k"],
            {
                "count(distinct user_id)": USERS,
                "sum(user_id)": m.Sum("user_id"),
                "count(distinct page)": m.CountDistinct("page"),
                "count(distinct user_id % 9)": m.CountDistinct().map_input("user_id % 9"),
            },
        ),
    ],
)
def test_counts_match_duckdb(key_count, by, aggregates, workers):
    visits = make_visits(key_count)
    aggregate = mp.Aggregate(m.Record(**aggregates), by, partitions=4)
    rows = collect_rows(lambda p: p | create_batches(visits, 10_000) | aggregate, workers)
    query = f"select {', '.join([*by, *aggregates])} from visits group by all"
    expected = duckdb.sql(query).fetchall()
    assert sorted((tuple(row.values()) for row in rows), key=repr) == sorted(expected, key=repr)


@pytest.mark.parametrize(
    ("aggregator", "by"), [(USERS, []), (m.Record(n=m.Count(), users=USERS), ["k"])]
)
def test_no_merge_holds_all_values_of_a_large_key(monkeypatch, aggregator, by):
    visits = make_visits(5)
    merged_sizes = []

    def record_combine(self, frames, combine=StateTable.combine):
        merged_sizes.append(sum(frame.estimated_size() for frame in frames))
        return combine(self, frames)

    monkeypatch.setattr(StateTable, "combine", record_combine)
    aggregate = mp.Aggregate(aggregator, by, partitions=16)
    collect_elements(lambda p: p | create_batches(visits, 10_000) | aggregate, workers=2)
    assert 0 < max(merged_sizes) < visits.select(*by, "user_id").estimated_size() / 8


def test_equal_values_of_different_types_count_once():
    values = [1, 1.0, True, Decimal(1), 2.5, Decimal("2.5"), (1, "a"), (1.0, "a"), "1", None]
    values += [frozenset({1}), frozenset({1.0})]

    def build(p):
        pairs = p | beam.Create(range(len(values))) | beam.Map(lambda index: ("k", values[index]))
        return pairs | mp.AggregateByKey(m.CountDistinct(), max_bytes=1)

    assert collect_elements(build, workers=3) == [("k", 5)]


@pytest.mark.parametrize(
    ("aggregator", "expected"),
    [
        (m.Record(n=m.Count(), users=USERS.map_output(str)), (1,)),
        (m.Record(users=USERS, pages=m.CountDistinct("page")).where("k = 1"), (0, 1)),
        (m.Record(users=USERS, user_set=m.ToSet("user_id")), None),
        (m.ByKey("k", USERS), None),
    ],
)
def test_only_values_that_are_just_counted_are_partitioned(aggregator, expected):
    plan = DistinctCountPlan.create(aggregator, StateTable(aggregator.plan, 1))
    assert (plan and plan.counted_indices) == expected
