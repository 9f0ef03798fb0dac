"""Subtracting a save, or aggregating a change log, equals aggregating the remaining rows."""

import random
from pathlib import Path

import apache_beam as beam
import polars as pl
import pytest

import monoidal as m
from monoidal import pipelines as mp
from monoidal.runners import pipeline
from tests.support.pipelines import collect_outputs
from tests.support.state_files import (
    make_example_record,
    make_example_table,
    read_header,
    replace_header,
)
from tests.support.states import create_input
from tests.support.tables import sort_rows

FIELDS = make_example_record().fields
INVERTIBLE = m.Record(**{name: field for name, field in FIELDS.items() if field.has_inverse})
SUM = "--by k -a total=sum(x)"


def describe_value(value):
    """`repr` distinguishes 1 from 1.0, but would depend on the order of a set."""
    return sorted(map(repr, value)) if isinstance(value, set | frozenset) else repr(value)


def assert_equal_pairs(outputs):
    """Assert that each output named `actual X` has the rows of `expected X`."""
    actual, expected = (
        {
            name.removeprefix(prefix): [
                {column: describe_value(value) for column, value in row.items()}
                for row in sort_rows(output.rows)
            ]
            for name, output in outputs.items()
            if name.startswith(prefix)
        }
        for prefix in ("actual", "expected")
    )
    assert actual == expected


def test_subtraction_restores_every_invertible_aggregator(tmp_path):
    rows = make_example_table(300)
    is_removed = (pl.col("day") == 2) | (pl.col("k") == "small").fill_null(False)
    with pipeline("direct") as p:
        kept, removed = (
            create_input(p, rows.filter(mask), name)
            | f"{name} states" >> mp.Aggregate(INVERTIBLE, "k").states()
            for name, mask in (("kept", ~is_removed), ("removed", is_removed))
        )
        for name, states in {"total": (kept, removed), "kept": kept, "removed": removed}.items():
            _ = states | mp.WriteStates(tmp_path / name)
    with pipeline("direct") as p:
        read = mp.ReadStates(tmp_path / "total", subtract=tmp_path / "removed")
        _ = p | read | mp.WriteStates(tmp_path / "total")
    assert pl.read_parquet(tmp_path / "total").equals(pl.read_parquet(tmp_path / "kept"))
    assert [save["name"] for save in read_header(tmp_path / "total")["saves"]] == ["total"]


@pytest.mark.parametrize("workers", [1, 2])
def test_change_log_equals_its_remaining_rows(workers):
    rows = make_example_table(200)
    is_deleted = (pl.col("day") == 2) | (pl.col("k") == "small").fill_null(False)
    parts = [rows.with_columns(op=1), rows.filter(is_deleted).with_columns(op=-1)]
    log = pl.concat(parts).sample(fraction=1, shuffle=True, seed=workers)
    sums = m.Record(total=m.Sum("x"))
    jobs = {
        "all": (INVERTIBLE if workers == 1 else sums, {"by": "k"}),
        "no count": (sums, {"by": ["k", "j"], "rollup": True}),
        "no keys": (sums, {}),
        "windows": (sums, {"time": "t", "window": "2d", "every": "1d"}),
    }

    def build(p):
        changes = p | beam.Create([mp.Batch(frame) for frame in log.iter_slices(70)])
        remaining = create_input(p, rows.filter(~is_deleted))
        outputs = {}
        for name, (aggregator, options) in jobs.items():
            signed = mp.Aggregate(aggregator, sign="op", **options)
            outputs[f"actual {name}"] = changes | f"{name} log" >> signed
            outputs[f"expected {name}"] = remaining | name >> mp.Aggregate(aggregator, **options)
        return outputs

    assert_equal_pairs(collect_outputs(build, workers))


def test_saved_change_logs_merge_in_any_split(tmp_path):
    rng = random.Random(1)
    rows = make_example_table(60).to_dicts()
    log = [row | {"op": 1} for row in rows] + [row | {"op": -1} for row in rows[20:]]
    rng.shuffle(log)
    with pipeline("direct") as p:
        for index, path in enumerate([tmp_path / "a", tmp_path / "b", f"{tmp_path}/c/"]):
            aggregate = mp.Aggregate(INVERTIBLE, "day", sign="op").states()
            states = create_input(p, log[index::3], str(index)) | f"States {index}" >> aggregate
            _ = states | mp.WriteStates(path)

    def build(p):
        partial_log = p | mp.ReadStates(tmp_path / "[ab]") | mp.Rollup().states()
        return {
            "actual": (partial_log, p | mp.ReadStates(tmp_path / "c")) | mp.Rollup(),
            "expected": create_input(p, rows[:20]) | mp.Aggregate(INVERTIBLE, "day"),
        }

    assert_equal_pairs(collect_outputs(build))


@pytest.fixture
def save_days(run_line, write_file):
    """Saves `day1`, `day2` and their `total`. Only a null remains of the key `b` without day 2."""

    def save(aggregates=SUM):
        write_file("day1.csv", "k,x\na,1\nb,\n")
        write_file("day2.csv", "k,x\na,10\nb,20\nc,30\n")
        for day in "day1", "day2":
            run_line(f"aggregate {day}.csv {aggregates} --save {day}").assert_success()
        run_line("merge day1 day2 --save total").assert_success()

    return save


def test_day_is_replaced_in_a_total(run_line, write_file, save_days):
    save_days()
    assert run_line("merge total --subtract day2").assert_success() == "k,total\na,1\nb,\n"
    everything = "merge total --subtract day1 --subtract day2 --rollup --save nothing"
    assert run_line(everything).assert_success() == "k,rolled_up,total\n,1,\n"
    write_file("day2.csv", "k,x\na,11\n")
    run_line(f"aggregate day2.csv {SUM} --save corrected").assert_success()
    assert "do not include them" in run_line("merge total --subtract corrected").assert_error()
    replace = "merge total corrected --subtract day2 --save total"
    assert run_line(replace).assert_success() == "k,total\na,12\nb,\n"
    assert "day2: cannot subtract the rows saved as day2" in run_line(replace).assert_error()
    assert run_line("merge nothing corrected").assert_success() == "k,total\na,11\n"


def test_recomputed_day_is_subtracted_only_if_it_was_read_alike(run_line, save_days):
    save_days()
    run_line(f"aggregate day2.csv {SUM} --save same").assert_success()
    assert run_line("merge total --subtract same --by ''").assert_success() == "total\n1\n"
    run_line(f"aggregate day2.csv {SUM} --null 10 --save other").assert_success()
    assert "with other options" in run_line("merge total --subtract other").assert_error()


def test_large_file_with_a_change_between_its_samples_is_not_subtracted(run_line, write_file):
    for name, digit in ("old", 1), ("new", 2):
        write_file("day.csv", "k,x\n" + "a,1\n" * 50_000 + f"a,{digit}\n" + "a,1\n" * 300_000)
        run_line(f"aggregate day.csv {SUM} --save {name}").assert_success()
    assert "another version of the files" in run_line("merge new --subtract old").assert_error()
    assert run_line("merge old new --subtract old").assert_success() == "k,total\na,350002\n"


def test_aggregate_without_inverse_is_named(run_line, save_days):
    save_days(f"{SUM} -a top=max(x)")
    for line in "merge total --subtract day2", "aggregate day1.csv -a top=max(x) --sign x":
        error = run_line(line).assert_error()
        assert "cannot subtract from top=Max('x'): it has no inverse" in error
        assert "incremental" in error
    output = run_line("merge total --subtract day2 --only total").assert_success()
    assert output == "k,total\na,1\nb,\n"


def test_version_1_has_no_row_counts(run_line, save_days):
    save_days()
    for path in map(Path, ["day1", "day2", "total"]):
        header = read_header(path) | {"version": 1}
        del header["row_count"]
        replace_header(path, header)
    assert "format version 1" in run_line("merge total --subtract day2").assert_error()
    run_line("merge day1 day2 --save total").assert_success()
    assert run_line("merge total --subtract day2").assert_success() == "k,total\na,1\nb,\n"


def test_saved_change_log_may_be_below_zero_until_it_is_merged(run_line, write_file, save_days):
    save_days()
    write_file("log.csv", "k,x,op\nc,30,-1\na,10,-1\na,12,+1\nd,4,+1\n")
    assert "is below zero" in run_line(f"aggregate log.csv {SUM} --sign op").assert_error()
    for line in f"aggregate log.csv {SUM} --sign op --save log", "inspect log":
        result = run_line(line)
        assert result.assert_success() == "k,total\nd,4\n"
        assert "omits 2 keys" in result.stderr
    assert "below zero" in run_line("merge day1 log --save day1").assert_error()
    output = run_line("merge total log --save total").assert_success()
    assert output == "k,total\na,13\nb,20\nd,4\n"


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,1,2", "the --sign column 'op' must be 1 or -1; got 2"),
        ("a,1,1\na,1,", "got a null"),
        ("a,,-1", "k='a': its rows are below zero"),
    ],
)
def test_invalid_change_log_is_rejected(run_line, write_file, rows, message):
    write_file("log.csv", f"k,x,op\n{rows}\n")
    assert message in run_line(f"aggregate log.csv {SUM} --sign op").assert_error()


@pytest.mark.parametrize(
    ("rows", "by", "expected"),
    [("", "k", "k,n\n"), ("", "''", "n\n0\n"), ("a,1\na,-1\n", "''", "n\n0\n")],
)
def test_change_log_without_remaining_rows(run_line, write_file, rows, by, expected):
    write_file("log.csv", f"k,op\n{rows}")
    output = run_line(f"aggregate log.csv --by {by} -a n=count() --sign op").assert_success()
    assert output == expected
