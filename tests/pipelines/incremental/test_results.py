"""An incremental run writes the bytes of a full run, and reads only what changed."""

import gzip
from datetime import UTC, datetime
from decimal import Decimal

import polars as pl
import pytest

import monoidal as m
from monoidal import pipelines as mp
from monoidal import runners
from monoidal.pipelines.incremental import input_groups, merge_tree
from tests.support.incremental import assert_equals_full_run, list_cache_files, run_aggregation
from tests.support.pipelines import collect_outputs
from tests.support.state_files import make_example_record, make_example_table, read_header
from tests.support.states import load_results

STATS = m.Record(n=m.Count(), total=m.Sum("x"), top=m.Max("x"))
DAYS = {f"{day}.csv": f"k,x\na,{day}\nb,{day}.5\n" for day in range(1, 4)}


def get_file_counts(counters):
    return counters["files_read"], counters["files_reused"]


@pytest.mark.parametrize(
    ("suffix", "workers", "options"),
    [
        (".parquet", 1, {"by": "k"}),
        (".jsonl", 2, {"by": ["k", "j"], "rollup": True}),
        (".parquet", 1, {"by": "j", "time": "t", "window": "4w", "every": "2w"}),
    ],
)
def test_every_aggregator(
    input_directory, cache_directory, check_run, monkeypatch, suffix, workers, options
):
    monkeypatch.setattr(merge_tree, "MAX_CHILDREN", 2)
    frames = list(make_example_table(400).iter_slices(80))
    write_frame = pl.DataFrame.write_parquet if suffix == ".parquet" else pl.DataFrame.write_ndjson
    for index, frame in enumerate(frames[:4]):
        write_frame(frame, input_directory / f"{index}{suffix}")
    options |= {"suffix": suffix, "workers": workers}
    run_aggregation(input_directory, make_example_record(), incremental=cache_directory, **options)
    write_frame(frames[4], input_directory / f"1{suffix}")
    (input_directory / f"3{suffix}").unlink()
    counters = check_run(make_example_record(), **options)
    assert (*get_file_counts(counters), counters["rows_read"]) == (1, 2, 80)


@pytest.mark.parametrize("condition", ["true", "i8 > 100"])
def test_parquet_output_keeps_its_types(input_directory, check_run, condition):
    frame = pl.DataFrame(
        {
            "i8": pl.Series([1, 2], dtype=pl.Int8),
            "f32": pl.Series([-0.0, 1.5], dtype=pl.Float32),
            "nulls": pl.Series([None, None], dtype=pl.Date),
            "money": [Decimal("1.50"), Decimal("2.00")],
            "zoned": pl.Series([datetime(2024, 1, 1, tzinfo=UTC)] * 2).dt.convert_time_zone("CET"),
            "rank": pl.Series(["low", "high"], dtype=pl.Enum(["low", "high"])),
            "list": [[1], [2, 3]],
        }
    )
    frame.write_parquet(input_directory / "a.parquet")
    frame.reverse().write_parquet(input_directory / "b.parquet")
    extremes = m.Record(**{f"max_{name}": m.Max(name) for name in frame.columns})
    for _ in range(2):
        check_run(extremes, by=frame.columns, steps=[mp.Select(condition)], suffix=".parquet")


def test_keys_and_states_of_mixed_types(write_files, check_run):
    write_files({"a.jsonl": '{"k": 1, "x": "a"}\n{"k": "1", "x": 2.0}\n{"k": [1], "x": true}\n'})
    write_files({"b.jsonl": '{"k": 1.0, "x": 2}\n{"k": -0.0, "x": [1]}\n{"x": 1}\n'})
    check_run(m.Record(values=m.ToSet("x"), n=m.CountDistinct("x")), by="k", suffix=".jsonl")


@pytest.mark.parametrize(("by", "workers"), [([], 2), (["k"], 1)])
def test_input_without_rows(write_files, check_run, by, workers):
    write_files({"a.csv": "", "b.csv": "k,x\n"})
    check_run(STATS, by=by, workers=workers)


def test_select_and_project(write_files, check_run):
    write_files(DAYS)
    steps = [mp.Select("x > 1"), mp.Project("*", x="x * 2"), mp.Select(pl.col("x") != 4)]
    check_run(STATS, by={"upper": pl.col("k").str.to_uppercase()}, steps=steps)
    counters = check_run(STATS, by={"upper": pl.col("k").str.to_uppercase()}, steps=steps)
    assert (*get_file_counts(counters), counters["rows_read"]) == (0, 3, 0)


@pytest.mark.parametrize("by", [[], ["k"]])
def test_change_log(write_files, check_run, by):
    write_files({"a.csv": "k,x,sign\na,1,1\nb,2,1\n"})
    check_run(m.Sum("x"), by=by, sign="sign")
    write_files({"b.csv": "k,x,sign\na,1,-1\n"})
    assert get_file_counts(check_run(m.Sum("x"), by=by, sign="sign")) == (1, 1)


def test_nested_field_that_one_file_lacks(write_files, check_run):
    write_files({"a.jsonl": '{"geo": {"city": "Rome"}}\n', "b.jsonl": '{"geo": {"zip": 1}}\n'})
    for _ in range(2):
        check_run(m.Count(), by="geo.city")


@pytest.mark.parametrize("workers", [1, 2])
def test_misspelt_nested_field(write_files, input_directory, cache_directory, workers):
    write_files({"a.jsonl": '{"geo": {"city": "Rome"}}\n'})
    options = {"by": "geo.ciy", "incremental": cache_directory, "workers": workers}
    with pytest.raises(m.MonoidalError, match=r"geo\.ciy"):
        run_aggregation(input_directory, m.Count(), **options)


def test_users_monoid_with_a_name(write_files, check_run):
    write_files(DAYS)
    union = m.Monoid(frozenset, frozenset.union, commutative=True)
    aggregator = m.Aggregator(union, lambda row: frozenset([row["x"]]), len, name="distinct")
    check_run(aggregator, by="k")
    assert get_file_counts(check_run(aggregator, by="k")) == (0, 3)


def test_lines_and_compressed_files(input_directory, check_run):
    (input_directory / "a.txt").write_text("to\nbe\n" * 50)
    (input_directory / "b.txt.gz").write_bytes(gzip.compress(b"or\nto\n"))
    options = {"by": ["line", "file"], "read": {"split_bytes": 20, "file_column": "file"}}
    check_run(m.Count(), **options)
    assert get_file_counts(check_run(m.Count(), **options)) == (0, 2)


@pytest.mark.parametrize("workers", [1, 2])
def test_splits_inside_quoted_fields(write_files, check_run, workers):
    rows = "".join(f'"{"a,1\n" * (index % 9)}",{index}\n' for index in range(60))
    write_files({"a.csv": f"k,x\n{rows}"})
    options = {"by": "k", "read": {"split_bytes": 100}, "workers": workers}
    check_run(STATS, **options)
    write_files({"b.csv": "k,x\nb,0.5\n"})  # The first file is read again, but not scanned.
    counters = check_run(STATS, **options)
    assert (counters["files_scanned"], counters["files_read"]) == (1, 2)


def test_path_that_is_given_twice_counts_twice(write_files, input_directory, cache_directory):
    write_files(DAYS)
    source = [input_directory, input_directory / "3.csv"]
    assert_equals_full_run(source, cache_directory, STATS)


def test_hive_table(write_files, check_run):
    write_files({f"day={day}/part.csv": f"x\n{day}\n" for day in (1, 2, 3)})
    assert get_file_counts(check_run(STATS, by="day", steps=[mp.Select("day > 1")])) == (2, 0)
    check_run(STATS, by="day")
    write_files({"day=4/part.csv": "x\n4\n"})
    assert get_file_counts(check_run(STATS, by="day")) == (1, 3)
    write_files({"day=unknown/part.csv": "x\n5\n"})  # The key becomes text.
    assert get_file_counts(check_run(STATS, by="day", suffix=".jsonl")) == (5, 0)
    assert get_file_counts(check_run(STATS, steps=[mp.Select("day <> '2'")])) == (4, 0)


def test_many_small_files_are_grouped(write_files, check_run, cache_directory, monkeypatch):
    monkeypatch.setattr(input_groups, "MAX_UNGROUPED_FILES", 10)
    write_files({f"{index:03}.csv": f"x\n{index}\n" for index in range(400)})
    check_run(STATS)
    assert len(list_cache_files(cache_directory)) < 30
    write_files({"200.csv": "x\n-1\n"})
    read_count, reused_count = get_file_counts(check_run(STATS))
    assert read_count <= 128 and read_count + reused_count == 400


@pytest.mark.parametrize("max_bytes", [1, 3000])
def test_states_beyond_max_bytes(write_files, check_run, monkeypatch, max_bytes):
    monkeypatch.setattr(merge_tree, "MAX_CHILDREN", 3)
    for day in range(10):
        rows = "".join(f"{day * 10 + index},{index}\n" for index in range(20))
        write_files({f"{day}.csv": f"k,x\n{rows}"})
    check_run(STATS, by="k", max_bytes=max_bytes)
    assert sum(get_file_counts(check_run(STATS, by="k", max_bytes=max_bytes))) == 10


def test_many_keys(input_directory, check_run):
    for day in range(2):
        keys = pl.int_range(day * 100_000, day * 100_000 + 600_000, eager=True)
        pl.DataFrame({"k": keys, "x": keys % 7}).write_parquet(input_directory / f"{day}.parquet")
    assert check_run(STATS, by="k")["cache_entries_written"] == 2


def test_other_consumers_receive_all_rows(write_files, input_directory, tmp_path):
    write_files(DAYS)

    def build(p):
        rows = p | mp.Read(input_directory)
        selected = rows | mp.Select("x > 2")
        return {
            "all": rows | "all" >> mp.Aggregate(m.Count(), incremental=tmp_path / "all"),
            "some": selected | "some" >> mp.Aggregate(m.Count(), incremental=tmp_path / "some"),
            "plain": selected | "plain" >> mp.Aggregate(m.Count()),
        }

    collect_outputs(build)
    outputs = collect_outputs(build)
    assert [output.tuples for output in outputs.values()] == [[(6,)], [(3,)], [(3,)]]
    assert get_file_counts(outputs["some"].counters) == (0, 3)


@pytest.mark.parametrize("workers", [1, 2])
def test_saved_states(write_files, input_directory, cache_directory, tmp_path, workers):
    def save(name, **options):
        with runners.pipeline("direct", workers=workers) as p:
            states = p | mp.Read(input_directory) | mp.Aggregate(STATS, "k", **options).states()
            _ = states | mp.WriteStates(tmp_path / name)
        return read_header(tmp_path / name)

    write_files({"a.csv": "k,x\nUS,1\nNA,2\n"})
    save("cached.state", incremental=cache_directory)
    write_files({"b.csv": "k,x\nFR,3\n"})
    actual, expected = save("cached.state", incremental=cache_directory), save("full.state")
    assert load_results(tmp_path / "cached.state") == load_results(tmp_path / "full.state")
    assert actual["kinds"] == expected["kinds"]
    assert list(actual["inferences"].values()) == list(expected["inferences"].values())
