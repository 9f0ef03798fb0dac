"""A query on stored states equals the same query on the raw rows."""

from datetime import UTC, datetime, timedelta

import duckdb
import polars as pl
import pytest

import monoidal as m
from monoidal import pipelines as mp
from monoidal.monoids.execution.windows import Windows
from tests.support.pipelines import collect_outputs
from tests.support.state_files import make_example_table
from tests.support.states import create_input, load_results, save_states
from tests.support.tables import sort_rows

STATS = m.Record(n=m.Count(), top=m.Max("i"), users=m.CountDistinct("s"))


def test_filter_and_computed_keys_match_duckdb(tmp_path):
    rows = make_example_table(300)
    path = save_states(tmp_path / "s", rows, STATS, ["k", "j", "day"])
    by = {"initial": "substr(k, 1, 1)", "j": lambda keys: keys["j"] + 10, "d": "day"}
    actual = load_results(path, by, where="day > 1 and j = 0", only=["users", "n"])
    expected = duckdb.sql(
        "select substr(k, 1, 1), j + 10, day, count(distinct s), count(*) from rows"
        " where day > 1 and j = 0 group by all"
    )
    assert sort_rows([tuple(row.values()) for row in actual]) == sort_rows(expected.fetchall())


@pytest.mark.parametrize("tz", [None, "America/New_York"])
def test_windows_from_stored_panes_match_raw_rows(tz):
    start = datetime(2024, 2, 20, tzinfo=UTC)  # Clocks change in March and November.
    times = [start + timedelta(minutes=index**2 * 37 % 400_000) for index in range(300)]
    rows = make_example_table(301).with_columns(t=pl.Series([*times, None]))
    changes = [
        (("1d", None), ("7d", "1d")),
        (("1d", None), ("1mo", None)),
        (("1h", None), ("6h", "2h")),
        (("3d", "1d"), ("1w", None)),
        (("1w", None), ("4w", "1w")),
        (("1mo", None), ("1y", "3mo")),
    ]

    def build(p):
        table = create_input(p, rows)
        outputs = {}
        for index, pair in enumerate(changes):
            stored, direct = (
                mp.Aggregate(STATS, "j", time="t", window=window, every=every, tz=tz)
                for window, every in pair
            )
            rollup = mp.Rollup("j", window=pair[1][0], every=pair[1][1])
            states = table | f"States {index}" >> stored.states()
            outputs["actual", index] = states | f"Rollup {index}" >> rollup
            outputs["expected", index] = table | f"Direct {index}" >> direct
        return outputs

    outputs = collect_outputs(build)
    actual, expected = (
        [sort_rows(outputs[name, index].rows) for index in range(len(changes))]
        for name in ("actual", "expected")
    )
    assert actual == expected


@pytest.mark.parametrize(
    ("stored", "requested", "expected"),
    [
        ("1d", "1h", False),
        ("1d", "36h", False),
        ("1w", "1mo", False),
        ("1w", "7d 1d", False),
        ("2w 1w", "1d", False),  # Its panes are days, but they may hold whole weeks.
        ("2d", "2w", True),
        ("3d", "3w", False),  # Weeks are counted from a Monday.
        ("1mo", "4w", False),
        ("2mo", "3mo", False),
        ("5h", "1mo", False),
        ("1mo 1w", "1d", True),
    ],
)
def test_windows_must_share_boundaries(stored, requested, expected):
    stored_windows, requested_windows = (
        Windows.parse(*text.split()) for text in (stored, requested)
    )
    assert stored_windows.has_boundaries_of(requested_windows) == expected


@pytest.fixture
def daily_state(run_line, write_file):
    write_file("a.csv", "t,k,x\n2024-01-01,1,5\n2024-01-02,2,6\n2024-01-09,2,7\n")
    options = "--by k --time t --window 1d -a n=count() -a total=sum(x)"
    run_line(f"aggregate a.csv {options} --save daily").assert_success()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--window 1w --by ''", "window_start,n,total\n2024-01-01,2,11\n2024-01-08,1,7\n"),
        (
            "--window 1w --by k --only n --order-by window_start:desc --limit 1",
            "window_start,k,n\n2024-01-08,2,1\n",
        ),
        ("--by 'z=coalesce(k, 0) * 2' --only n", "z,n\n2,1\n4,2\n"),
        ("--by k --where \"window_start > '2024-01-01'\"", "k,n,total\n2,2,13\n"),
        ("--by '' --where 'k > 9'", "n,total\n0,\n"),
        ("--by 'z=k + 1' --where 'k > 9' --window 2w --every 1w", "window_start,z,n,total\n"),
    ],
)
def test_query_gives_the_same_output_when_saved(run_line, daily_state, options, expected):
    assert run_line(f"merge daily {options}").assert_success() == expected
    assert run_line(f"merge daily {options} --save result").assert_success() == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--where 'x > 1'", "daily: no key 'x'"),
        ("--by z=x+1", "daily: no key 'x'"),
        ("--by window_start=k", "cannot be computed; set --window"),
        ("--window 1h", "daily: its windows of 1d do not add up to windows of 1h"),
        ("--every 1d", "--every requires --window"),
        ("--only totl", "daily: no aggregate 'totl'; did you mean 'total'?"),
        ("--by n=k", "'n' is the name of both a key and an aggregate"),
    ],
)
def test_invalid_query_is_rejected(run_line, daily_state, options, message):
    assert message in run_line(f"merge daily {options}").assert_error()


def test_only_merges_the_shared_aggregates(run_line, write_file):
    write_file("a.csv", "k,x\na,1\n")
    write_file("b.csv", "k,x\na,2\n")
    run_line("aggregate a.csv --by k -a n=count(x) -a s=sum(x) --save a").assert_success()
    run_line("aggregate b.csv --by k -a top=max(x) -a n=count(x) --save b").assert_success()
    assert "--only n merges the rest" in run_line("merge a b").assert_error()
    assert run_line("merge a b --only n --save both").assert_success() == "k,n\na,2\n"
    assert run_line("merge both --subtract a --only n").assert_success() == "k,n\na,1\n"
    assert "b: no aggregate 's'" in run_line("merge a b --only s").assert_error()


def test_filtered_states_are_neither_counted_twice_nor_subtracted_in_part(run_line, daily_state):
    queries = {"one": "--where k=1", "two": "--where k=2", "shifted": "--by k=k+1"}
    for name, options in queries.items():
        run_line(f"merge daily {options} --save {name}").assert_success()
    run_line("merge shifted --where k=2 --save shifted").assert_success()
    assert "  merged    by k=k+1\n  merged    where k=2\n" in run_line("inspect shifted").stderr
    assert run_line("merge one two").assert_success() == run_line("merge daily").assert_success()
    for states in "one daily", "one shifted --by k":
        assert "count them twice" in run_line(f"merge {states}").assert_error()
    for states in "daily --subtract one", "one --subtract daily":
        assert "with another --where" in run_line(f"merge {states}").assert_error()
    assert run_line("merge one --subtract daily --where k=1 --by k").stdout == "k,n,total\n"
