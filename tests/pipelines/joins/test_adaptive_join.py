"""What the adaptive join decides while it runs, on one worker and on several."""

from datetime import date
from random import Random

import apache_beam as beam
import numpy as np
import polars as pl
import pytest

import monoidal as m
from monoidal import pipelines as mp
from monoidal.formats.readers.parquet import range_reader
from monoidal.pipelines.joins import adaptive_join, local_join
from monoidal.pipelines.joins.key_index import KeyIndex
from tests.pipelines.joins.test_join import (
    KEY_COLUMNS,
    create_join,
    join_with_duckdb,
    make_frame_pair,
)
from tests.support.pipelines import collect_outputs
from tests.support.sources import create_table
from tests.support.tables import make_random_frame, to_multiset

KEYED_JOIN_TYPES = "inner", "left", "right", "full", "semi", "anti"


def limit_small_tables(monkeypatch, max_bytes):
    monkeypatch.setattr(local_join, "get_memory_budget", lambda: 4 * max_bytes)
    monkeypatch.setattr(adaptive_join, "MAX_OBSERVED_BYTES", max_bytes)


@pytest.mark.parametrize(
    ("workers", "row_counts", "max_bytes", "join_types"),
    [
        (1, (200, 25), 2000, KEYED_JOIN_TYPES),
        (1, (25, 200), 2000, KEYED_JOIN_TYPES),
        (1, (200, 150), 0, KEYED_JOIN_TYPES),
        (2, (200, 25), 2000, ("right", "anti")),
        (2, (200, 150), 0, ("full", "semi")),
    ],
)
def test_each_decision_matches_duckdb(
    workers, row_counts, max_bytes, join_types, tmp_path, monkeypatch
):
    limit_small_tables(monkeypatch, max_bytes)
    left, right = make_frame_pair(Random(7), KEY_COLUMNS[0], *row_counts)

    def build(p):
        outputs = {}
        for how in join_types:
            left_table = create_table(p, f"l{how}", left, "file", tmp_path)
            right_table = create_table(p, f"r{how}", right, "file", tmp_path)
            join = create_join(how, strategy="adaptive", partitions=5)
            outputs[how] = (left_table, right_table) | how >> join
        return outputs

    outputs = collect_outputs(build, workers)
    actual = {how: to_multiset(output.rows) for how, output in outputs.items()}
    assert actual == {how: join_with_duckdb(left, right, how) for how in join_types}
    are_shuffled = {output.counters["rows_shuffled"] > 0 for output in outputs.values()}
    assert are_shuffled == {max_bytes == 0}


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("filtered_side", [0, 1], ids=["left", "right"])
def test_table_that_is_small_after_a_filter_is_broadcast(
    filtered_side, workers, tmp_path, monkeypatch
):
    limit_small_tables(monkeypatch, 1000)
    frame = pl.DataFrame({"k": range(5000)})

    def build(p):
        tables = [create_table(p, label, frame, "file", tmp_path) for label in "lr"]
        tables[filtered_side] |= mp.Select("k < 10")
        return {"Join": tuple(tables) | mp.Join("k", strategy="adaptive")}

    output = collect_outputs(build, workers)["Join"]
    assert sorted(output.tuples) == [(key,) for key in range(10)]
    assert (output.counters["rows_broadcast"], output.counters["rows_shuffled"]) == (10, 0)


def test_shuffle_is_pruned_and_hot_key_is_spread(tmp_path, monkeypatch):
    limit_small_tables(monkeypatch, 0)
    indices = np.arange(40_000)
    large = pl.DataFrame({"k": np.where(indices % 2, 7, indices), "a": indices})
    small = pl.DataFrame({"k": [7, 8]})

    def build(p):
        tables = [
            create_table(p, label, frame, "file", tmp_path)
            for label, frame in {"l": large, "r": small}.items()
        ]
        return {"Join": tuple(tables) | mp.Join("k", strategy="adaptive", partitions=8)}

    outputs = collect_outputs(build, workers=2)
    actual = pl.concat(batch.frame for batch in outputs["Join"].elements)
    assert actual.sort("a").equals(large.filter(pl.col("k").is_in([7, 8])))
    partition_rows = outputs.get_partition_rows("Join")
    assert partition_rows.sum < 22_000
    assert partition_rows.max < 4000


def test_stored_rows_are_probed_once_the_stream_is_larger(tmp_path, monkeypatch):
    monkeypatch.setattr(range_reader, "MAX_ROWS_PER_BATCH", 16)
    monkeypatch.setattr(local_join, "_MIN_BYTES_PER_PROBE", 0)
    left, right = make_frame_pair(Random(2), KEY_COLUMNS[4], 300, 100)

    def build(p):
        left_table = create_table(p, "l", left, "file", tmp_path)
        right_table = create_table(p, "r", right, "file", tmp_path)
        return {"Join": (left_table, right_table) | create_join("full")}

    output = collect_outputs(build)["Join"]
    assert to_multiset(output.rows) == join_with_duckdb(left, right, "full")


def test_columns_are_pruned_through_aggregates_and_joins(tmp_path):
    frame = pl.DataFrame({"k": range(100), "v": range(100), "padding": "x" * 500})

    def build(p):
        a, b, c = (create_table(p, label, frame, "file", tmp_path) for label in "abc")
        counts = a | mp.Aggregate(m.Record(n=m.Count()), by="k")
        joined = (b, counts) | "First" >> mp.Join("k", strategy="shuffle")
        joined = (joined, c) | "Second" >> mp.Join("k", strategy="shuffle")
        return {"sum": joined | "Sum" >> mp.Aggregate(m.Sum("v_right"))}

    outputs = collect_outputs(build)
    assert outputs["sum"].rows == [{"value": 4950}]
    assert outputs.get_counter("Second", "bytes_shuffled") <= 100 * 5 * 8


def test_table_in_several_bundles_is_joined_once():
    """The batches of a stateful step arrive with its timers, each in another bundle."""

    def build(p):
        groups = p | beam.Create([(key, key) for key in (1, 1, 1, 2)]) | beam.GroupIntoBatches(2)
        left = groups | beam.MapTuple(lambda key, values: {"k": key, "n": len(values)})
        right = p | "Right" >> beam.Create([{"k": 1}, {"k": 3}])
        return {"Join": (left, right) | mp.Join("k", "full") | mp.Distinct()}

    rows = collect_outputs(build)["Join"].tuples
    assert sorted(rows, key=str) == [(1, 1), (1, 2), (2, 1), (3, None)]


EXTREMES = [-(2**63), -1, 0, 2**63 - 1]


@pytest.mark.parametrize(
    "columns",
    [
        {"a": (pl.Int32, range(-3, 9))},
        {"a": (pl.Int64, EXTREMES)},
        {"a": (pl.Date, [date(1970, 1, 1), date(2024, 1, 1), date(1, 1, 1)])},
        {"a": (pl.Int8, range(-2, 3)), "b": (pl.UInt32, range(4))},
        {"a": (pl.Int64, [0, 2**20, 5]), "b": (pl.Int64, [-(2**20), 0, 7])},
        {"a": (pl.Int64, EXTREMES), "b": (pl.Int64, range(3))},
    ],
    ids=["dense", "sparse", "dates", "dense pair", "sparse pair", "pair over 64 bits"],
)
@pytest.mark.parametrize("build_count", [2, 12])
def test_key_index_matches_brute_force(columns, build_count):
    random = Random(build_count)
    build, probe = (make_random_frame(random, count, **columns) for count in (build_count, 200))
    index = KeyIndex(build.get_columns(), build.height)
    indices, group_ids = index.find_matches(probe.get_columns(), probe.height)
    distinct_rows = list(zip(*index.distinct_keys, strict=True))
    actual = {row: distinct_rows[group] for row, group in zip(indices, group_ids, strict=True)}
    build_rows = {row for row in build.rows() if None not in row}
    assert actual == {index: row for index, row in enumerate(probe.rows()) if row in build_rows}
