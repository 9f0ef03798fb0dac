import datetime as dt
import io
import json
from collections import Counter
from decimal import Decimal

import apache_beam as beam
import duckdb
import numpy as np
import polars as pl
import pytest

import monoidal as m
from monoidal import pipelines as mp
from monoidal.cli.output.terminal_profile import print_profile
from monoidal.patterns import MergeProfiles, Profile
from tests.support.pipelines import collect_rows, make_beam_pipeline


def compute_profile(*frames, by=()):
    batches = [mp.Batch(frame) for frame in frames]
    return collect_rows(lambda p: p | beam.Create(batches) | Profile(by))


def parse_profile(result):
    assert result.exit_code == 0, result.stderr
    return {row["column"]: row for row in pl.read_csv(result.stdout.encode()).to_dicts()}


def test_groups_match_duckdb():
    random = np.random.default_rng(1)
    frame = pl.DataFrame(
        {
            "key": random.choice(["a", "b", None], 900).tolist(),
            "x": random.choice([None, *random.normal(size=200).tolist()], 900).tolist(),
            "i": random.integers(-30, 30, 900),
        }
    )
    rows = compute_profile(frame[:100], frame[100:], by="key")
    assert [(row["key"], row["column"]) for row in rows] == [
        (key, column) for key in ("a", "b", None) for column in ("x", "i")
    ]
    for row in rows:
        values = frame.filter(pl.col("key").eq_missing(row["key"])).select(v=row["column"])
        expected = duckdb.sql(
            """select count(v), count(*) - count(v), count(distinct v), min(v), max(v), avg(v),
            quantile_cont(v, 0.25), median(v), quantile_cont(v, 0.75) from "values" """
        ).fetchall()[0]
        names = ["count", "nulls", "distinct", "min", "max", "mean", "p25", "median", "p75"]
        assert [float(row[name]) for name in names] == pytest.approx(expected, rel=1e-12)
        non_null = values["v"].drop_nulls().to_list()
        assert row["histogram"] == np.histogram(non_null, 10)[0].tolist()
        counts = sorted(Counter(non_null).items(), key=lambda pair: (-pair[1], pair[0]))
        assert [(float(item["value"]), item["count"]) for item in row["frequent"]] == counts[:5]
        assert row["exact"]


TYPE_CASES = {
    "boolean": ([True, False, True], "false", "1"),
    "decimal": ([Decimal("1.10"), Decimal("2.30")], "1.1", "1.7"),
    "float": ([float("-inf"), 1.5, float("nan")], "-inf", "1.5"),
    "date": ([dt.date(2024, 1, 1), dt.date(2024, 1, 5)], "2024-01-01", "2024-01-03"),
    "timestamp": (
        [dt.datetime(2024, 1, 1, hour, tzinfo=dt.UTC) for hour in (1, 3)],
        "2024-01-01T01:00:00Z",
        "2024-01-01T02:00:00Z",
    ),
    "duration": ([dt.timedelta(seconds=1), dt.timedelta(seconds=3)], "PT1S", "PT2S"),
    "time": ([dt.time(3), dt.time(1)], "01:00:00", None),
    "text": (["b", "a"], "a", None),
    "list": ([[2], [1, 2]], None, None),
    "struct": ([{"a": 2}, {"a": 1}], None, None),
    None: ([None], None, None),
}


def test_each_type_has_its_minimum_and_median():
    frames = [pl.DataFrame({str(name): case[0]}) for name, case in TYPE_CASES.items()]
    actual = {row["type"]: (row["min"], row["median"]) for row in compute_profile(*frames)}
    assert actual == {name: case[1:] for name, case in TYPE_CASES.items()}


def test_many_distinct_values_are_marked_and_keep_the_frequent_one():
    values = np.random.default_rng(2).permutation([*range(30_000), *[-1] * 3_000])
    (row,) = compute_profile(*pl.DataFrame({"id": values}).iter_slices(11_000))
    assert not row["exact"]
    assert row["distinct"] == pytest.approx(30_001, rel=0.03)
    assert row["frequent"] == [{"value": "-1", "count": 3_000}]
    assert (row["min"], row["max"], sum(row["histogram"])) == ("-1", "29999", 33_000)


def test_saved_profiles_merge_to_the_profile_of_all_files(run_command, tmp_path):
    days = {
        "first": [{"k": "a", "x": 1, "empty": None}, {"k": "b", "x": 1}],
        "second": [{"k": "a", "x": 2.5, "empty": 3, "added": "new"}],
    }
    for name, rows in days.items():
        path = tmp_path / f"{name}.jsonl"
        path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        result = run_command("profile --by k", path, "--save", tmp_path / f"{name}.state")
        assert result.exit_code == 0
    expected = run_command("profile --by k", tmp_path / "*.jsonl")
    assert run_command("merge", tmp_path / "*.state") == expected
    totals = parse_profile(run_command("merge", tmp_path / "*.state", "--by", ""))
    assert (totals["x"]["type"], totals["x"]["distinct"]) == ("float", 2)
    assert totals["added"]["nulls"] == 2


def test_column_that_changes_type_lists_both():
    (row,) = compute_profile(pl.DataFrame({"zip": [10001]}), pl.DataFrame({"zip": ["SW1"]}))
    assert (row["type"], row["distinct"], row["median"]) == ("integer, text", 2, None)


def test_command_keeps_column_order_and_tolerates_ambiguous_columns(run_command, tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("z,day,amount\n1,01/02/2024,5\n2,03/04/2024,oops\n3,05/06/2024,7\n")
    profile = parse_profile(run_command("profile", path))
    assert [(name, row["type"]) for name, row in profile.items()] == [
        ("z", "integer"),
        ("day", "text"),
        ("amount", "text"),
    ]


def test_table_without_rows_has_an_empty_profile(run_command, tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("a,b\n")
    (header,) = run_command("profile --by a", path).assert_success().splitlines()
    assert header.startswith("a,column,type,count,")


@pytest.mark.parametrize("options", [["--where", "column = 'x'"], ["--by", "name=column"]])
def test_query_on_the_column_key_is_rejected(run_command, tmp_path, options):
    path = tmp_path / "profile.state"
    run_command("profile - --save", path, stdin=b"x,y\n1,2\n").assert_success()
    assert "select rows of its output" in run_command("merge", path, *options).assert_error()


def test_terminal_shows_histogram_and_escapes_controls(capsys):
    frame = pl.DataFrame({"k": 1, "x\x1b[31m": [1, 1, 1, 1, 3], "s": "[red]"})
    file = io.BytesIO()
    pl.DataFrame(compute_profile(frame, by="k")).write_parquet(file)
    print_profile(file)
    output = capsys.readouterr().out
    assert "min 1  |█ ▂|  max 3" in output
    assert "k=1" in output and "x\\x1b[31m" in output and "frequent [red] (5)" in output


def test_key_with_the_name_of_an_output_column_is_rejected():
    with pytest.raises(m.MonoidalError, match="a profile has the column 'count'"):
        Profile("count")


def test_other_states_are_rejected():
    rows = make_beam_pipeline() | beam.Create([{"x": 1}])
    with pytest.raises(m.MonoidalError, match="not a profile"):
        rows | mp.Aggregate(m.Count()).states() | MergeProfiles()


def test_command_matches_keys_in_any_case(run_command):
    result = run_command("profile - --by shop --where Units>1", stdin=b"Shop,Units\na,1\na,5\n")
    assert [(row["shop"], row["min"]) for row in parse_profile(result).values()] == [("a", 5)]


def test_computed_key_is_rejected_with_an_alternative(run_command):
    error = run_command("profile - --by upper(shop)", stdin=b"shop,units\na,1\n").assert_error()
    assert "'upper(shop)' is computed; add it first with monoidal select" in error


def test_maximum_timestamp_has_quartiles():
    (row,) = compute_profile(pl.DataFrame({"valid_to": [dt.datetime.max]}))
    assert row["median"] == row["mean"] == row["max"] == "9999-12-31T23:59:59.999999"


def test_json_objects_and_arrays_have_their_types(run_command):
    lines = b'{"a": {"x": 1}, "b": [1, "x"], "c": 1}\n{"a": null, "b": [], "c": [1]}\n'
    profile = parse_profile(run_command("profile - --format jsonl", stdin=lines))
    assert [row["type"] for row in profile.values()] == ["struct", "list", "mixed"]
