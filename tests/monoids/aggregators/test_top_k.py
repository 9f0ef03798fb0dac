from collections import namedtuple
from dataclasses import dataclass
from itertools import permutations

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

import monoidal as m
from monoidal import laws
from tests.monoids.aggregators.sample_data import (
    COLUMNS,
    ROW_COUNT,
    UNUSUAL_ROWS,
    make_random_integers,
)
from tests.support.aggregation import aggregate_by_group


@pytest.mark.parametrize("key_bound", [3, 1000])
@pytest.mark.parametrize(
    ("rank", "value"), [*zip(COLUMNS, reversed(COLUMNS), strict=True), ("ties", "long_prefix")]
)
def test_top_k_matches_duckdb(rank, value, key_bound):
    keys = make_random_integers(key_bound, seed=0)
    table = pl.DataFrame({"g": keys, "r": COLUMNS[rank], "v": COLUMNS[value]})
    table[5, "r"] = table[6, "v"] = None
    aggregator = m.Record(
        top=m.TopK("v", 4, by="r"),
        bottom=m.BottomK("v", 4, by="r"),
        max_by=m.MaxBy("v", "r"),
        min_by=m.MinBy("v", "r"),
        top_ranks=m.TopK("r", 4),
    )
    not_null = "filter (r is not null and v is not null)"
    relation = duckdb.from_arrow(table.to_arrow()).aggregate(
        f"""g, coalesce(list(v order by r desc, v) {not_null}, [])[:4] as top,
        coalesce(list(v order by r, v) {not_null}, [])[:4] as bottom, top[1], bottom[1],
        coalesce(list(r order by r desc) filter (r is not null), [])[:4]""",
        "g",
    )
    expected = {key: repr(results) for key, *results in relation.fetchall()}
    actual = aggregate_by_group(aggregator, table)
    assert {key: repr([*row.values()]) for key, row in actual.items()} == expected


@dataclass
class Visit:
    page: str
    at: int


@pytest.mark.parametrize("row_type", [dict, Visit, namedtuple("VisitTuple", "page at")])
@pytest.mark.parametrize("copies", [1, 300])
def test_tie_break_is_independent_of_order(row_type, copies):
    rows = [row_type(page="b", at=2), row_type(page="a", at=2), row_type(page="c", at=1)]
    for order in permutations(rows):
        assert m.MaxBy(by="at")(order * copies) == rows[1]
        assert m.TopK("page", 1, by="at")(order * copies) == ["a"]


@pytest.mark.parametrize("k", [ROW_COUNT - 1, ROW_COUNT])
def test_strings_with_long_common_substrings_are_sorted(k):
    rng = np.random.default_rng(4)
    run_lengths = rng.integers(0, 20, 30)
    last_letters = rng.choice(["b", "c"], (ROW_COUNT, 30), p=[0.99, 0.01])
    strings = [
        "x" * 500 + "".join("a" * n + letter for n, letter in zip(run_lengths, row, strict=True))
        for row in last_letters
    ]
    assert m.BottomK(k=k)(pl.Series(strings)) == sorted(strings)[:k]
    assert m.Max()(pl.Series(strings)) == max(strings)


def test_tied_rows_are_sorted_by_field_name():
    table = pl.DataFrame(
        {
            "g": make_random_integers(40, seed=0),
            "r": COLUMNS["ties"],
            "b": COLUMNS["strings"],
            "a": make_random_integers(2, seed=1).scatter(range(0, ROW_COUNT, 3), None),
        }
    )
    sorted_table = table.sort("r", "a", "b", descending=[True, False, False], nulls_last=True)
    expected = {key: rows.head(5).to_dicts() for (key,), rows in sorted_table.group_by("g")}
    top = m.TopK(k=5, by="r")
    assert aggregate_by_group(top, table) == expected
    assert m.aggregate_by_key(((row["g"], row) for row in table.to_dicts()), top) == expected


@pytest.mark.parametrize("make_table", [list, pl.DataFrame])
def test_result_row_has_sorted_fields(make_table):
    assert list(m.MaxBy(by="at")(make_table([{"z": 1, "at": 2}]))) == ["at", "z"]


def test_nanoseconds_are_preserved():
    table = pl.DataFrame({"g": 0, "t": pl.Series([1, 3, 2]).cast(pl.Datetime("ns"))})
    assert aggregate_by_group(m.TopK("t", 2), table) == {0: [pd.Timestamp(3), pd.Timestamp(2)]}
    assert m.MaxBy(by="t")(table) == {"g": 0, "t": pd.Timestamp(3)}


def test_state_is_isolated_from_items_and_results():
    row = {"at": 1, "tags": ["a"]}
    latest = m.MaxBy(by="at")
    state = latest.prepare(row)
    row["tags"].clear()
    latest.result(state)["tags"].clear()
    assert latest.result(state) == {"at": 1, "tags": ["a"]}


def test_rows_and_unusual_ranks_satisfy_laws():
    aggregator = m.Record(
        rows=m.TopK(k=2, by="x"),
        mixed=m.BottomK("mixed", 2),
        lists=m.TopK("list", 2),
        at=m.MinBy("at", "mixed"),
        last=m.MaxBy("list", "at"),
    )
    laws.check(aggregator, UNUSUAL_ROWS, examples=25)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: m.TopK("x", 0), "`k` must be an integer"),
        (lambda: m.TopK("x", 2.5), "`k` must be an integer"),
        (lambda: m.MinBy("x"), "requires by="),
        (lambda: m.TopK(k=1)([2, 1, "a"]), "cannot be compared"),
        (lambda: m.TopK(k=1)(pl.DataFrame({"a": [1]})), "has no order"),
    ],
)
def test_invalid_argument_or_input_is_rejected(call, message):
    with pytest.raises(m.MonoidalError, match=message):
        call()
