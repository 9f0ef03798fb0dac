"""Merged states have the same results and cells as an aggregation of the raw rows."""

import datetime as dt
import json
import math
from collections import Counter
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import apache_beam as beam
import duckdb
import polars as pl
import pytest

import monoidal as m
from monoidal import pipelines as mp
from monoidal.runners import pipeline
from tests.support.pipelines import collect_elements
from tests.support.state_files import make_example_record, make_example_table, read_header
from tests.support.states import create_input, load_results, save_states
from tests.support.tables import sort_rows


@pytest.mark.parametrize(
    ("number_type", "workers", "key_sets"),
    [("floats", 2, [["k"], []]), ("integers", 1, [["j"]]), ("decimals", 1, [["j"]])],
)
def test_rollup_of_every_aggregator_matches_raw_rows(number_type, workers, key_sets, tmp_path):
    rows = make_example_table(400, number_type)
    stats = make_example_record()
    if number_type != "floats":
        fields = stats.fields.items()
        stats = m.Record(**{name: field for name, field in fields if "s" not in field.plan.columns})
    with pipeline("direct", workers=workers) as p:
        for day in 1, 2, 3:
            day_rows = create_input(p, rows.filter(pl.col("day") == day), f"Day {day}")
            aggregate = mp.Aggregate(stats, ["k", "j"], partitions=2)
            states = day_rows | f"States {day}" >> aggregate.states()
            _ = states | mp.WriteStates(tmp_path / f"day{day}.state")

    def write_outputs(source, transform, name):
        _ = source | name >> transform | f"Write {name}" >> mp.Write(tmp_path / f"{name}.jsonl")
        _ = source | f"{name} states" >> transform.states() | mp.WriteStates(tmp_path / name)

    with pipeline("direct", workers=workers) as p:
        raw_rows = create_input(p, rows)
        stored_states = p | mp.ReadStates(tmp_path / "day*.state")
        for index, by in enumerate(key_sets):
            write_outputs(raw_rows, mp.Aggregate(stats, by), f"expected{index}")
            write_outputs(stored_states, mp.Rollup(by), f"actual{index}")
    for index in range(len(key_sets)):
        results = (tmp_path / f"actual{index}.jsonl").read_text()
        assert results == (tmp_path / f"expected{index}.jsonl").read_text()
        assert sum(json.loads(line)["count"] for line in results.splitlines()) == 400
        actual = pl.read_parquet(tmp_path / f"actual{index}")
        expected = pl.read_parquet(tmp_path / f"expected{index}")
        assert (actual.schema, actual.rows()) == (expected.schema, expected.rows())


#: Values, and the dtype that stores them.
TYPED_VALUES = {
    "text": (["", "é", None], pl.String),
    "integers": ([1, -(2**63)], pl.Int64),
    "wide": ([1, 10**30], pl.Decimal(38, 0)),
    "huge": ([1, 2**127 - 1], pl.Binary),
    "floats": ([0.0, math.nan, 2.5], pl.Float64),
    "mixed": ([1, 2.5, Decimal("0.1")], pl.Binary),
    "decimals": ([Decimal("1.50"), Decimal("2.25")], pl.Decimal(38, 2)),
    "booleans": ([True, False], pl.Boolean),
    "bytes": ([b"", b"\xff"], pl.Binary),
    "dates": ([dt.date(1, 1, 1), dt.date(9999, 12, 31)], pl.Date),
    "instants": ([dt.datetime(2024, 1, 1, tzinfo=ZoneInfo("UTC"))], pl.Datetime("us", "UTC")),
    "times": ([dt.time(1, 2, 3, 4)], pl.Time),
    "durations": ([dt.timedelta(days=-3)], pl.Duration("us")),
    "tuples": ([(1, "a"), (1, None)], pl.Binary),
    "ids": ([UUID(int=7)], pl.Binary),
    "nulls": ([None], pl.String),
}


def test_keys_and_maxima_of_every_type_round_trip(tmp_path):
    names = list(TYPED_VALUES)
    rows = [
        {name: values[index % len(values)] for name, (values, _) in TYPED_VALUES.items()}
        for index in range(6)
    ]
    stats = m.Record(**{f"max {name}": m.Max(name) for name in names})
    path = save_states(tmp_path / "s", rows, stats, names)
    assert pl.read_parquet(path).dtypes == [dtype for _, dtype in TYPED_VALUES.values()] * 2
    expected = [row | {f"max {name}": row[name] for name in names} for row in rows]
    assert repr(load_results(path)) == repr(sort_rows(expected))


def test_equal_keys_of_different_types_merge(tmp_path):
    integers = save_states(tmp_path / "1", [{"k": 1}, {"k": 2}], m.Count(), "k")
    floats = save_states(tmp_path / "2", [{"k": 1.0}, {"k": 2.5}], m.Count(), "k")
    actual = [tuple(row.values()) for row in load_results([floats, integers])]
    assert repr(actual) == "[(1, 2), (2, 1), (2.5, 1)]"


def test_duckdb_reads_keys_counts_and_maxima(tmp_path):
    rows = make_example_table(300)
    stats = m.Record(n=m.Count(), worst=m.Max("x"), sd=m.Stddev("x"), mean=m.Mean("x"))
    path = save_states(tmp_path / "s.state", rows, stats, ["k", "day"])
    assert pl.read_parquet(path).columns == ["k", "day", "n", "worst", "sd_0", "sd_1"]
    actual = duckdb.sql(f"select k, sum(n), max(worst) from read_parquet('{path}') group by k")
    expected = rows.group_by("k").agg(pl.len(), pl.col("x").max()).rows()
    assert sort_rows(actual.fetchall()) == sort_rows(expected)
    assert read_header(path)["aggregates"][3] == {
        "name": "mean",
        "description": "Mean('x')",
        "recipe": {"aggregate": "mean", "parameters": {"field": "x"}},
        "columns": ["sd_0"],
    }


def test_compositions_with_special_names_load_without_aggregator(tmp_path):
    fields = {
        "*": m.Variance("x").where("x > 1"),
        "^k$": m.ByKey("k", m.Record(n=m.Count(), top=m.Max("x"))),
        "twice": m.Sum().map_input("2 * x"),
        "q": m.Quantile("x", (0.5, 1.0)),
    }
    stats = m.Record(**fields)
    rows = [{"*_0": "a", "k": "b", "x": x} for x in (1, 2, 4)]
    path = save_states(tmp_path / "s", rows, stats, "*_0")
    assert load_results(path) == [{"*_0": "a", **stats(rows)}]


def test_stored_and_new_states_merge_in_any_column_order(tmp_path):
    rows = make_example_table(300)
    fields = {"n": m.Count(), "mean": m.Mean("x"), "all": m.ToSet("s")}
    stats = m.Record(**fields)
    path = save_states(tmp_path / "total", rows[:100], stats, ["k", "j"])
    reordered = mp.Aggregate(m.Record(**dict(reversed(fields.items()))), ["j", "k"])
    with pipeline("direct") as p:
        new_states = create_input(p, rows[100:].to_dicts()) | reordered.states()
        _ = (p | mp.ReadStates(path), new_states) | beam.Flatten() | mp.WriteStates(path)
    assert len(read_header(path)["saves"]) == 2
    actual = {row.pop("k"): row for row in load_results(path, "k")}
    assert actual == {key: stats(group) for (key,), group in rows.group_by("k")}


def test_empty_states_load_and_merge(tmp_path):
    stats = m.Record(n=m.Count(), max=m.Max("x"), u=m.ApproxDistinct("s"))
    zero_row = {"n": 0, "max": None, "u": 0}
    empty = save_states(tmp_path / "empty", make_example_table(9).clear(), stats, "k")
    assert load_results(empty) == []
    assert load_results(empty, []) == [zero_row]
    assert load_results(empty, subtotals=True) == [{"k": None, "rolled_up": 1, **zero_row}]
    assert load_results(save_states(tmp_path / "global", [], stats)) == [zero_row]
    one_row = save_states(tmp_path / "one", [{"k": 7, "x": 1.5, "s": "a"}], stats, "k")
    assert load_results([empty, one_row]) == [{"k": 7, "n": 1, "max": 1.5, "u": 1}]


class Bag:
    def __init__(self, items=()):
        self.items = Counter(items)


def make_letter_counter(codec, name="bag"):
    """Return a custom aggregator that counts the letter "a" in the field `s`."""
    monoid = m.Monoid(Bag, lambda a, b: Bag(a.items + b.items), commutative=True, codec=codec)
    return m.Aggregator(monoid, lambda row: Bag(row["s"]), lambda bag: bag.items["a"], name=name)


def test_custom_states_load_only_with_a_matching_aggregator(tmp_path):
    longest = m.Max(lambda row: len(row["s"]), name="length")
    stats = m.Record(a=make_letter_counter((lambda bag: bag.items, Bag)), longest=longest)
    paths = [save_states(tmp_path / word, [{"s": word}], stats) for word in ("banana", "data")]
    assert load_results(paths, aggregator=stats) == [{"a": 5, "longest": 6}]
    with pytest.raises(m.MonoidalError, match=r"banana: a=Aggregator\(name='bag'\) is made with"):
        load_results(paths)
    renamed = m.Record(a=make_letter_counter(None, "sack"), longest=longest)
    with pytest.raises(m.MonoidalError, match=r"banana: .*a=.*'bag'.*expected a=.*'sack'.*given"):
        load_results(paths, aggregator=renamed)


@pytest.mark.parametrize(
    ("aggregator", "message"),
    [
        (make_letter_counter(None), r"a Bag is not plain data.*codec="),
        (m.Max(lambda row: 1), "needs a name="),
    ],
)
def test_saving_custom_states_requires_codec_and_name(aggregator, message, tmp_path):
    with pytest.raises(m.MonoidalError, match=message):
        save_states(tmp_path / "s", [{"s": "a"}], aggregator)


def test_sharded_state_merges_with_single_file(tmp_path):
    rows = pl.select(k=pl.int_range(60_000) % 40_000, x=pl.int_range(60_000) / 8)
    stats = m.Record(n=m.Count(), total=m.Sum("x"), u=m.ApproxDistinct("x"))
    with pipeline("direct") as p:
        for name, shard_bytes in ("file", 1 << 28), ("sharded", 1 << 20):
            batches = p | name >> beam.Create([mp.Batch(rows)])
            states = batches | f"States {name}" >> mp.Aggregate(stats, "k").states()
            _ = states | mp.WriteStates(tmp_path / name, shard_bytes=shard_bytes)
    assert (tmp_path / "file").is_file()
    assert len(read_header(tmp_path / "sharded" / "_state.parquet")["shards"]) > 1
    assert pl.read_parquet(tmp_path / "sharded" / "*.parquet")["n"].sum() == 60_000
    batches = collect_elements(lambda p: p | mp.ReadStates(tmp_path) | mp.Rollup(), workers=2)
    expected = rows.group_by("k").agg(pl.len() * 2, pl.col("x").sum() * 2, u=pl.len())
    assert pl.concat(batch.frame for batch in batches).sort("k").rows() == expected.sort("k").rows()
