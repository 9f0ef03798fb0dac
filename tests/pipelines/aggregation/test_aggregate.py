import dataclasses
import errno
import math
from collections import namedtuple
from datetime import UTC, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import apache_beam as beam
import duckdb
import numpy as np
import polars as pl
import pytest

import monoidal as m
from monoidal import pipelines as mp
from monoidal.pipelines.shuffle import block_store, exchange
from tests.support.pipelines import collect_case, collect_elements, collect_rows
from tests.support.sources import create_batches

STATS = m.Record(n=m.Count(), total=m.Sum("v"), min=m.Min("s"), distinct=m.CountDistinct("s"))
TupleRow = namedtuple("TupleRow", "k v s")


@dataclasses.dataclass
class DataclassRow:
    k: object
    v: object
    s: object


def make_random_frame(row_count, key_count):
    rng = np.random.default_rng(key_count)
    keys = rng.integers(0, key_count, row_count)
    values = rng.integers(-(2**62), 2**62, row_count)
    return pl.DataFrame({"k": keys, "v": values}).with_columns(
        pl.col("k").replace(3, None), s=(pl.col("v") % 5).replace(0, None).cast(pl.String)
    )


def aggregate_with_duckdb(frame):
    query = "select k, count(*), sum(v), min(s), count(distinct s) from frame group by k"
    return set(duckdb.sql(query).fetchall())


@pytest.mark.parametrize(
    ("key_count", "workers", "options"),
    [(10, 1, {}), (10, 3, {"max_bytes": 1}), (10**6, 1, {"partitions": 3}), (20_000, 2, {})],
)
def test_batches_match_duckdb(key_count, workers, options):
    frame = make_random_frame(120_000, key_count)
    aggregate = mp.Aggregate(STATS, by="k", **options)
    batches = collect_elements(lambda p: p | create_batches(frame, 30_000) | aggregate, workers)
    rows = [row for batch in batches for row in batch.frame.rows()]
    assert len(rows) == len(set(rows))
    assert set(rows) == aggregate_with_duckdb(frame)


@pytest.mark.parametrize("transport", ["serialized", "spilled"])
def test_small_shuffle_blocks_match_duckdb(monkeypatch, transport):
    monkeypatch.setattr(exchange, "BLOCK_BYTES", 2000)
    monkeypatch.setattr(
        "monoidal.monoids.execution.table_merger._COMPACTION_THRESHOLD_BYTES", 10_000
    )
    monkeypatch.setattr(exchange, "runs_in_this_process", lambda _: transport == "spilled")
    monkeypatch.setattr(block_store, "MAX_BYTES_IN_MEMORY", 5000)
    frame = make_random_frame(4000, 1000)
    rows = collect_rows(
        lambda p: p | create_batches(frame, 999) | mp.Aggregate(STATS, "k", partitions=2), 2
    )
    assert {tuple(row.values()) for row in rows} == aggregate_with_duckdb(frame)


@pytest.mark.parametrize("row_type", [dict, TupleRow, beam.Row, DataclassRow])
def test_rows_of_any_type_are_output_as_dicts(row_type):
    frame = make_random_frame(200, 7)
    rows = collect_elements(
        lambda p: (
            p
            | beam.Create(frame.to_dicts())
            | beam.Map(lambda row: row_type(**row))
            | mp.Aggregate(STATS, ["k"])
        ),
        workers=2,
    )
    assert list(rows[0]) == ["k", "n", "total", "min", "distinct"]
    assert {tuple(row.values()) for row in rows} == aggregate_with_duckdb(frame)


def test_batches_with_type_hint_any_are_output_as_batches():
    untyped = beam.Map(lambda _: mp.Batch(pl.DataFrame({"v": [1, 2]}))).with_output_types(
        beam.typehints.Any
    )
    [batch] = collect_elements(lambda p: p | beam.Create([0]) | untyped | mp.Aggregate(m.Sum("v")))
    assert batch.frame.to_dicts() == [{"value": 3}]


@pytest.mark.parametrize("workers", [1, 2, 3])
@pytest.mark.parametrize("in_sessions", [False, True])
def test_equal_keys_are_one_group_on_any_number_of_workers(workers, in_sessions):
    noon = datetime(2024, 1, 1, 12, tzinfo=UTC)
    keys = [1.0, np.int64(1), Decimal(1), -0.0, 0.0, math.nan, -math.nan, None, (1, 2.0), (1.0, 2)]
    keys += [noon.astimezone(ZoneInfo("Asia/Tokyo")), noon, "a", b"a"]

    def build(p):
        pairs = p | beam.Create(range(len(keys))) | beam.Map(lambda index: (keys[index], 1))
        if in_sessions:
            pairs |= beam.WindowInto(beam.window.Sessions(10))
        return pairs | mp.AggregateByKey(m.Count())

    expected = [
        (1, 3),
        (0.0, 2),
        (math.nan, 2),
        (None, 1),
        ((1, 2.0), 2),
        (noon, 2),
        ("a", 1),
        (b"a", 1),
    ]
    assert sorted(map(repr, collect_elements(build, workers))) == sorted(map(repr, expected))


@pytest.mark.parametrize("workers", [1, 4])
def test_column_type_may_change_between_batches(workers):
    frames = [
        {"k": [1], "v": [2**53]},
        {"k": [1.0, 2.5], "v": [1.0, 0.5]},
        {"k": [1], "v": [1]},
        {"k": [None]},
    ]
    batches = [mp.Batch(pl.DataFrame(frame)) for frame in frames]
    aggregate = mp.Aggregate(m.Sum("v"), by="k")
    rows = collect_case(batches, aggregate, workers=workers).tuples
    assert sorted(map(repr, rows)) == ["(1, 9007199254740994.0)", "(2.5, 0.5)", "(None, None)"]


def test_custom_monoid_runs_with_vectorized_aggregators():
    longest = m.Aggregator(m.Monoid(lambda: 0, max, commutative=True), prepare=len).map_input("s")
    stats = m.Record(longest=longest, values=m.ToSet("s"), n=m.Count().where(lambda row: row["v"]))
    frame = pl.DataFrame({"k": [1, 1, 2], "s": ["abc", "a", None], "v": [0, 1, 1]})
    rows = collect_rows(
        lambda p: p | create_batches(frame, 1) | mp.Aggregate(stats, {"odd": pl.col("k") % 2}), 2
    )
    assert sorted(rows, key=lambda row: row["odd"]) == [
        {"odd": 0, "longest": 0, "values": set(), "n": 1},
        {"odd": 1, "longest": 3, "values": {"a", "abc"}, "n": 1},
    ]


def test_empty_input_outputs_zero_row_or_only_columns():
    zero_row = {"n": 0, "total": None, "min": None, "distinct": 0}
    assert collect_elements(lambda p: p | beam.Create([]) | mp.Aggregate(STATS), 2) == [zero_row]
    empty = [mp.Batch(make_random_frame(0, 1))]
    assert collect_rows(lambda p: p | beam.Create(empty) | mp.Aggregate(STATS)) == [zero_row]
    [batch] = collect_elements(lambda p: p | beam.Create(empty) | mp.Aggregate(STATS, by="k"))
    assert (batch.frame.columns, len(batch)) == (["k", *zero_row], 0)


@pytest.mark.parametrize("batched", [False, True])
def test_field_is_unknown_only_if_no_row_has_it(batched):
    def compute_sum(field):
        def build(p):
            rows = p | beam.Create([{"k": 1}, {"k": 1}, {"k": 1, "delay": 2}])
            return (rows | mp.ToBatches() if batched else rows) | mp.Aggregate(m.Sum(field), by="k")

        return collect_rows(build, workers=3)

    assert compute_sum("delay") == [{"k": 1, "value": 2}]
    with pytest.raises(m.MonoidalError, match="'dely'; did you mean 'delay'"):
        compute_sum("dely")


@pytest.mark.parametrize("make_transform", [mp.Aggregate, mp.AggregateByKey, mp.combine_fn])
def test_order_dependent_aggregator_is_rejected(make_transform):
    with pytest.raises(ValueError, match="order_by"):
        make_transform(m.Record(stops=m.Concat("s")))
    assert make_transform(m.Concat("s", order_by="v"))


def test_combine_fn_is_exact_with_fanout_and_several_workers():
    stats = m.Record(total=m.Sum(), users=m.ApproxDistinct())
    pairs = beam.Create([("a", value) for value in [1e100, 1.0, -1e100] * 20])
    combine = beam.CombinePerKey(mp.combine_fn(stats)).with_hot_key_fanout(4)
    assert collect_elements(lambda p: p | pairs | combine, 3) == [
        ("a", {"total": 20.0, "users": 3})
    ]


def test_counters_show_in_mapper_combining():
    batches = create_batches(make_random_frame(50_000, 10), 5000)
    totals = collect_case(batches, mp.Aggregate(m.Mean("v"), by="k")).counters
    assert (totals["rows_in"], totals["rows_out"]) == (50_000, 10)
    assert totals["rows_shuffled"] < 20
    assert 0 < totals["bytes_shuffled"] < 2000


@pytest.mark.parametrize(
    "use_as_row",
    [lambda row: row["k"], lambda row: row.k, dict, lambda row: row.get("k")],
    ids=["subscript", "attribute", "dict", "get"],
)
def test_batch_used_as_row_suggests_to_rows(use_as_row):
    with pytest.raises((TypeError, AttributeError), match="ToRows"):
        use_as_row(mp.Batch(make_random_frame(1, 1)))


def test_rows_round_trip_through_batches():
    rows = [{"a": 2**53 + 1, "b": (1, 2)}, {"a": 0.5, "b": None}, {"a": "x", "b": {"c": [1]}}]
    actual = collect_elements(
        lambda p: p | beam.Create(rows) | mp.ToBatches() | beam.Reshuffle() | mp.ToRows()
    )
    assert sorted(map(repr, actual)) == sorted(map(repr, rows))


def test_insufficient_memory_suggests_an_engine(monkeypatch):
    def build(p):
        ids = pl.DataFrame({"k": range(60_000)}).select(pl.col("k").cast(str).str.zfill(400))
        return p | create_batches(ids, 10_000) | mp.Aggregate(m.Count(), by="k", partitions=1)

    def set_available_memory(size):
        monkeypatch.setattr(block_store, "get_available_memory", lambda: size)
        monkeypatch.setattr("monoidal._internal.memory.get_available_memory", lambda: size)

    set_available_memory(160e6)
    assert block_store.get_memory_budget() == 20e6
    with pytest.raises(m.MonoidalError, match=r"160 MB is available; use `runner='flink'`"):
        collect_elements(build)
    set_available_memory(200e6)
    assert sum(map(len, collect_elements(build))) == 60_000


def test_full_spill_disk_suggests_an_engine(monkeypatch):
    def raise_disk_full(**options):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(block_store, "MAX_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr("tempfile.TemporaryFile", raise_disk_full)
    with pytest.raises(m.MonoidalError, match=r"No space left.*`runner='flink'`"):
        collect_rows(lambda p: p | beam.Create([{"k": 1}]) | mp.Aggregate(m.Count(), by="k"))


@pytest.mark.parametrize(("workers", "is_partitioned"), [(1, False), (2, True)])
def test_only_mapper_does_not_partition_a_small_result(monkeypatch, workers, is_partitioned):
    monkeypatch.setattr("monoidal.monoids.execution.table_merger._MIN_BYTES_PER_MERGE", 1)
    frame = make_random_frame(500, 100)
    aggregate = mp.Aggregate(STATS, by="k", partitions=4)
    batches = collect_elements(lambda p: p | create_batches(frame, 200) | aggregate, workers)
    assert (len(batches) > 1) == is_partitioned
    assert {row for batch in batches for row in batch.frame.rows()} == aggregate_with_duckdb(frame)
