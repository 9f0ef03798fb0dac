"""`Join(asof=)` against brute force and DuckDB."""

from collections import Counter
from datetime import UTC, date, datetime, timedelta

import apache_beam as beam
import duckdb
import numpy as np
import polars as pl
import pytest

import monoidal as m
from monoidal import pipelines as mp
from tests.support.pipelines import collect_outputs

START = datetime(2024, 1, 1)


def make_table(seed, row_count, value_name):
    """Return rows with a hot key, ties, and null keys, times and values."""
    rng = np.random.default_rng(seed)
    keys = rng.choice(["hot", "a", "b", None], row_count, p=[0.85, 0.05, 0.05, 0.05])
    seconds = rng.integers(0, 300, row_count).tolist()
    times = [START + timedelta(seconds=second) if second % 50 else None for second in seconds]
    values = [value or None for value in rng.integers(0, 4, row_count).tolist()]
    return pl.DataFrame({"k": keys.tolist(), "t": times, value_name: values})


def create_table(p, label, table):
    if isinstance(table, pl.DataFrame):
        table = [mp.Batch(part) for part in table.iter_slices(90)] or [mp.Batch(table)]
    return p | label >> beam.Create(table)


def collect_joins(left, right, joins, workers=1):
    """Return the `Output` of each of the dict `joins`."""

    def build(p):
        tables = create_table(p, "Left", left), create_table(p, "Right", right)
        return {name: tables | name >> join for name, join in joins.items()}

    return collect_outputs(build, workers)


def collect_join(left, right, join):
    return collect_joins(left, right, {"Join": join})["Join"]


def join_by_brute_force(left, right, on, how="inner", direction="backward", tolerance=None):
    sign = 1 if direction == "backward" else -1
    max_seconds = float(tolerance.removesuffix("s") if tolerance else "inf")
    for key, time, value in left.rows():
        candidates = [
            (sign * (time - right_time).total_seconds(), y is None, -sign * (y or 0), right_time, y)
            for right_key, right_time, y in right.rows()
            if time and right_time and (not on or (key and key == right_key))
        ]
        matches = [candidate for candidate in candidates if 0 <= candidate[0] <= max_seconds]
        if matches or how == "left":
            yield key, time, value, *(min(matches)[3:] if matches else (None, None))


@pytest.mark.parametrize(("workers", "on"), [(1, "k"), (3, "k"), (1, None)])
def test_matches_equal_brute_force(workers, on):
    left = make_table(1, 300, "x")
    right = make_table(2, 200, "y")
    cases = {
        "inner": ({}, None),
        "left": ({"how": "left", "tolerance": "2s"}, 40),
        "forward": ({"direction": "forward"}, 40),
    }
    joins = {
        name: mp.Join(on, asof="t", partitions=partitions, **options)
        for name, (options, partitions) in cases.items()
    }
    outputs = collect_joins(left, right if on else right.drop("k"), joins, workers)
    assert {name: Counter(output.tuples) for name, output in outputs.items()} == {
        name: Counter(join_by_brute_force(left, right, on, **options))
        for name, (options, _) in cases.items()
    }
    assert list(outputs["inner"].rows[0]) == ["k", "t", "x", "t_right", "y"]


def test_sparse_right_table_matches_duckdb():
    left = make_table(3, 2000, "x").drop_nulls("t")
    right = make_table(4, 12, "y").drop_nulls("t").unique(["k", "t"])
    query = """
        select l.*, r.t, r.y from "left" l asof left join "right" r on l.k = r.k and l.t >= r.t"""
    actual = collect_join(left, right, mp.Join("k", "left", asof="t", partitions=50)).tuples
    assert Counter(actual) == Counter(duckdb.sql(query).fetchall())


def test_table_without_keys_is_spread_over_all_ranges():
    left = [mp.Batch(pl.select(t=pl.int_range(20_000)))]
    right = pl.DataFrame({"t": [-1, 15_000]})
    outputs = collect_joins(left, right, {"Join": mp.Join(asof="t", epoch="s", partitions=20)})
    assert Counter(row["t_right"] for row in outputs["Join"].rows) == {-1: 15_000, 15_000: 5_000}
    assert outputs.get_partition_rows("Join").max < 2_000


def test_nanoseconds_count_toward_a_forward_tolerance():
    left = [{"t": 1000}, {"t": 1001}, {"t": 2002}]
    join = mp.Join(asof="t", direction="forward", tolerance="1us", epoch="ns")
    assert collect_join(left, [{"t": 2001}], join).tuples == [(1001, 2001)]


def test_rows_with_other_names_and_equal_keys_of_two_types():
    trades = [{"id": 1, "at": "2024-01-01T01:00+01:00"}, {"id": 2}]
    quotes = [{"key": 1.0, "since": datetime(2024, 1, 1, tzinfo=UTC)}]
    join = mp.Join({"id": "key"}, asof=("at", "since"))
    assert collect_join(trades, quotes, join).elements == [trades[0] | quotes[0]]


@pytest.mark.parametrize(
    ("left_times", "right_times", "options"),
    [
        (pl.Series([1500]).cast(pl.Datetime("ns")), pl.Series([1, 2]).cast(pl.Datetime("us")), {}),
        ([datetime(2024, 1, 1, 23)], [date(2024, 1, 1), date(2024, 1, 2)], {}),
        ([2**60 + 1], [2**60, 2**60 + 2], {"epoch": "ns", "tolerance": "1s"}),
        (
            [datetime(2024, 1, 1, 12)],
            [datetime(2024, 1, 1, hour, tzinfo=UTC) for hour in (11, 12)],
            {"tz": "Europe/Paris"},
        ),
    ],
    ids=["nanoseconds", "dates", "epoch", "zone"],
)
def test_times_of_different_types(left_times, right_times, options):
    left = pl.DataFrame({"t": left_times})
    right = pl.DataFrame({"t": right_times, "y": ["earlier", "later"]})
    output = collect_join(left, right, mp.Join(asof="t", **options))
    assert [y for batch in output.elements for y in batch.frame["y"]] == ["earlier"]


def test_times_with_and_without_a_zone_are_an_error():
    with pytest.raises(m.MonoidalError, match="name the zone of the latter with `tz`"):
        collect_join([{"t": START}], [{"t": START.replace(tzinfo=UTC)}], mp.Join(asof="t"))


def test_empty_right_table_keeps_its_columns():
    left = pl.DataFrame({"t": [START]})
    right = pl.DataFrame(schema={"t": pl.Datetime("us"), "y": pl.Int64})
    output = collect_join(left, right, mp.Join(how="left", asof="t"))
    assert output.rows == [{"t": START, "t_right": None, "y": None}]


def test_pruning_keeps_the_columns_that_break_ties(tmp_path):
    pl.DataFrame({"t": [START], "unused": 0}).write_parquet(tmp_path / "left.parquet")
    right = pl.DataFrame({"t": [START] * 2, "version": [1, 2], "price": [9, 5], "unused": 0})
    right.write_parquet(tmp_path / "right.parquet")

    def build(p):
        tables = [p | name >> mp.Read(tmp_path / f"{name}.parquet") for name in ("left", "right")]
        return {"prices": tables | mp.Join(asof="t") | mp.Project("price")}

    assert collect_outputs(build)["prices"].rows == [{"price": 5}]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"asof": "t", "how": "full"}, "inner or left"),
        ({"asof": "t", "strategy": "bloom"}, "`strategy`"),
        ({"asof": "t", "direction": "nearest"}, "direction"),
        ({"asof": "t", "tolerance": "1y"}, "fixed length"),
        ({"asof": "t", "on": "t"}, "both a key and"),
        ({"tolerance": "5s"}, "`tolerance` needs `asof`"),
    ],
)
def test_invalid_arguments(options, message):
    with pytest.raises(m.MonoidalError, match=message):
        mp.Join(**options)


def test_command(run_command, tmp_path):
    trades = tmp_path / "trades.csv"
    quotes = tmp_path / "quotes.csv"
    trades.write_text("symbol,t\nA,2024-01-01T00:00:05\nA,2024-01-01T00:00:06\n")
    quotes.write_text("symbol,t,bid\nA,2024-01-01T00:00:00,7\n")
    options = "--on=symbol", "--asof=t", "--tolerance=5s", "--how=left"
    assert run_command("join", trades, quotes, *options).stdout.splitlines() == [
        "symbol,t,t_right,bid",
        "A,2024-01-01T00:00:05,2024-01-01T00:00:00,7",
        "A,2024-01-01T00:00:06,,",
    ]
