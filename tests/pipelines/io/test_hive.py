"""Hive tables, read and written, against DuckDB, Polars and PyArrow."""

import datetime as dt
import itertools
import os
import pickle
import shutil
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import apache_beam as beam
import duckdb
import polars as pl
import pyarrow.parquet as pq
import pytest

from monoidal import pipelines as mp
from monoidal._internal.errors import MonoidalError
from monoidal.formats.writers import output_target
from monoidal.pipelines.io import write as write_module
from monoidal.runners import pipeline
from monoidal.storage import directory_swap
from tests.support.fault_injection import Killed, inject_failure
from tests.support.pipelines import sum_counters
from tests.support.sources import create_batches

TEXTS = ["a b/é+%41", "NULL", "NA", "x=y", "..", "_z", "line\nbreak", "a._COPYING_", None]
KEY_VALUES = {
    "text": [*TEXTS, "__HIVE_DEFAULT_PARTITION__"],
    "numeric text": ["7", "8"],
    "int": [-1, 2**62, None],
    "float": [1.0, 2.5, 1e300, float("inf")],
    "integral float": [1.0, 2.0],
    "decimal": [Decimal("19.99"), Decimal("12345678901234567.80")],
    "bool": [True, False],
    "date": [dt.date(2024, 1, 31), None],
    "datetime": [dt.datetime(2024, 1, 31, 10, 30), dt.datetime(2024, 1, 31, 0, 0, 0, 5)],
    "instant": [dt.datetime(2024, 1, 31, 10, 30, tzinfo=dt.UTC)],
    "null": [None],
}


def make_table(keys):
    return pl.DataFrame({"n": range(2 * len(keys)), "k": keys * 2})


def write_table(path, table, workers=1, **options):
    with pipeline("direct", workers=workers) as p:
        p | create_batches(table, 3) | mp.Write(f"{path}/", **options)


def write_files(directory, frames_by_name):
    for name, frame in frames_by_name.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (frame.write_csv if name.endswith(".csv") else frame.write_parquet)(directory / name)


@pytest.fixture
def read_table(tmp_path_factory):
    def read_table(path, *steps, workers=1, **options):
        output_path = tmp_path_factory.mktemp("result") / "out.parquet"
        with pipeline("direct", workers=workers) as p:
            table = p | "Read" >> mp.Read(path, **options)
            for index, step in enumerate(steps):
                table |= str(index) >> step
            table | mp.Write(output_path)
        read_table.rows_read = sum_counters(p.result)["rows_read"]
        return pl.read_parquet(output_path)

    return read_table


@pytest.mark.parametrize("name", KEY_VALUES)
def test_keys_survive_a_round_trip(name, tmp_path, read_table):
    table = make_table(KEY_VALUES[name])
    write_table(tmp_path, table, hive_by="k")
    assert repr(read_table(tmp_path).rows()) == repr(table.rows())


@pytest.mark.parametrize("keys", [TEXTS, KEY_VALUES["int"], KEY_VALUES["date"]])
def test_other_tools_read_the_written_table(keys, tmp_path):
    table = make_table(keys).with_columns(year=pl.col("n") % 2 + 2023)
    write_table(tmp_path, table, workers=2, hive_by=["k", "year"])
    query = f"select n, k, year from '{tmp_path}/**/*.parquet' order by n"
    assert duckdb.sql(query).fetchall() == table.rows()
    assert pl.read_parquet(tmp_path).sort("n").rows() == table.rows()
    assert pq.read_table(tmp_path, partitioning=None).num_rows == table.height


@pytest.mark.parametrize("writer", ["duckdb", "polars", "pyarrow"])
@pytest.mark.parametrize("name", ["text", "int", "date", "datetime", "bool"])
def test_tables_of_other_tools_are_read(writer, name, tmp_path, read_table):
    table = make_table([*TEXTS[:-2], None] if name == "text" else KEY_VALUES[name])
    if writer == "duckdb":
        duckdb.from_arrow(table).write_parquet(str(tmp_path), partition_by=["k"])
    elif writer == "polars":
        table.write_parquet(tmp_path, partition_by="k")
    else:
        pq.write_to_dataset(table.to_arrow(), tmp_path, partition_cols=["k"])
    assert read_table(tmp_path).rows() == table.rows()


@pytest.mark.parametrize("extension", ["parquet", "csv"])
@pytest.mark.parametrize("pattern", ["", "*/*", "year=202?"])
def test_equal_rows_of_two_partitions_are_distinct(extension, pattern, tmp_path, read_table):
    row = pl.DataFrame({"n": [1]})
    write_files(tmp_path, {f"year={year}/a.{extension}": row for year in (2023, 2024)})
    assert read_table(tmp_path / pattern, mp.Distinct()).rows() == [(1, 2023), (1, 2024)]
    assert read_table(tmp_path / pattern, mp.Project("YEAR")).rows() == [(2023,), (2024,)]


@pytest.mark.parametrize(
    ("texts", "options", "expected"),
    [
        (["01", "12"], {}, ["01", "12"]),
        (["01", "12"], {"types": {"k": "int"}}, [1, 12]),
        (["1", "2"], {"types": {"K": "text"}}, ["1", "2"]),
        (["3.1", "3.10"], {}, ["3.1", "3.10"]),
        (["0.5", "2"], {}, [0.5, 2.0]),
        (["1", "NA"], {}, ["1", "NA"]),
        (["1", "NA"], {"null": "NA"}, [1, None]),
        (["2024-01-31", "2024-13-01"], {}, ["2024-01-31", "2024-13-01"]),
        (["", "5%ab"], {}, ["", "5%ab"]),
    ],
)
def test_key_type_is_inferred_without_loss(texts, options, expected, tmp_path, read_table):
    write_files(tmp_path, {f"k={text}/a.parquet": pl.DataFrame({"n": [1]}) for text in texts})
    assert repr(read_table(tmp_path, **options)["k"].to_list()) == repr(expected)


@pytest.mark.parametrize(
    ("text", "type_name"), [("x", "int"), ("maybe", "bool"), ("2024-01-31T10:00:00", "instant")]
)
def test_key_that_does_not_fit_its_declared_type_is_named(text, type_name, tmp_path, read_table):
    write_files(tmp_path, {f"k={text}/a.csv": pl.DataFrame({"n": [1]})})
    with pytest.raises(MonoidalError, match=f"k={text} does not have the type {type_name}"):
        read_table(tmp_path, types={"k": type_name})


def test_column_order_with_a_file_column_and_a_file_outside_the_partitions(tmp_path, read_table):
    write_files(tmp_path, dict.fromkeys(["a.csv", "k=1/a.csv"], pl.DataFrame({"n": [5]})))
    table = read_table(tmp_path, file_column="file")
    assert table.rows() == [(5, 1, f"{tmp_path}/k=1/a.csv"), (5, None, f"{tmp_path}/a.csv")]
    assert read_table(tmp_path, columns=["k", "n"]).rows() == [(1, 5), (None, 5)]


def test_stored_column_takes_precedence_over_its_directory(tmp_path, read_table):
    frames = {f"day={day}/a.csv": pl.DataFrame({"day": [day - 1, day]}) for day in (1, 2)}
    write_files(tmp_path, frames)
    assert read_table(tmp_path, mp.Select("day = 1")).rows() == [(1,), (1,)]


@pytest.mark.parametrize(
    ("conditions", "partitions_read", "workers"),
    [
        (["year = 2024"], 2, 1),
        (["year = 2024"], 2, 2),
        (["n > 0 and year = 2024 and region is null"], 1, 1),
        (["n > 0", "region = 'eu'"], 2, 1),
        (["(year = 2023 and n = 0) or region = 'eu'"], 3, 1),
        (["year = 2024 or n = 0"], 4, 1),
        (["not (year = 2024 and n = 0)"], 4, 1),
        (["year = 1999"], 1, 1),
    ],
)
@pytest.mark.parametrize("extension", ["parquet", "csv"])
def test_filter_skips_partitions(
    conditions, partitions_read, workers, extension, tmp_path, read_table
):
    directories = itertools.product([2023, 2024], ["eu", "__HIVE_DEFAULT_PARTITION__"])
    names = [f"year={year}/region={region}/a.{extension}" for year, region in directories]
    write_files(tmp_path, dict.fromkeys(names, pl.DataFrame({"n": [0, 1]})))
    table = read_table(tmp_path, *map(mp.Select, conditions), workers=workers)
    condition = " and ".join(f"({text})" for text in conditions)
    query = (
        f"select n, year, region from '{tmp_path}/**/a.{extension}' where {condition} order by all"
    )
    assert table.rows() == duckdb.sql(query).fetchall()
    assert table.columns == ["n", "year", "region"]
    assert read_table.rows_read == 2 * partitions_read


@pytest.mark.parametrize("extension", ["parquet", "csv"])
def test_damaged_file_in_a_skipped_partition_is_harmless(extension, tmp_path, read_table):
    names = [f"year={year}/a.{extension}" for year in (2023, 2024)]
    write_files(tmp_path, dict.fromkeys(names, pl.DataFrame({"n": [1]})))
    (tmp_path / names[0]).write_bytes(b"\x1f\x8b\xff damaged")
    assert read_table(tmp_path, mp.Select("year = 2024")).rows() == [(1, 2024)]
    with pytest.raises(MonoidalError, match="year=2023"):
        read_table(tmp_path)


def test_second_consumer_gets_the_unfiltered_rows(tmp_path):
    write_table(tmp_path / "table", make_table([1, 2]), hive_by="k")
    with pipeline("direct") as p:
        table = p | mp.Read(tmp_path / "table")
        table | mp.Select("k = 1") | "Some" >> mp.Write(tmp_path / "some.csv")
        table | "All" >> mp.Write(tmp_path / "all.csv")
    assert [pl.read_csv(tmp_path / name).height for name in ("some.csv", "all.csv")] == [2, 4]


def test_write_replaces_the_entire_table_and_no_other_file(tmp_path, read_table):
    write_table(tmp_path, make_table([0]))
    write_table(tmp_path, make_table([1, 2]), hive_by="k")
    (tmp_path / "k=1" / "_note").write_text("kept")
    table = make_table([3])
    write_table(tmp_path, table, hive_by="k")
    assert read_table(tmp_path).equals(table)
    assert sorted(os.listdir(tmp_path)) == ["k=1", "k=3"]
    write_table(tmp_path, table.clear(), hive_by="k")
    assert read_table(tmp_path).shape == (0, 2)


def test_large_partition_gets_several_files(tmp_path, read_table, monkeypatch):
    monkeypatch.setattr(write_module, "MAX_SPOOL_BYTES", 1)
    table = make_table([1] * 4)
    write_table(tmp_path, table, hive_by="k", format="csv")
    assert len(os.listdir(tmp_path / "k=1")) == 3 and read_table(tmp_path).equals(table)


@pytest.mark.parametrize(
    ("keys", "options", "message"),
    [
        ([""], {}, "contains an empty string"),
        ([[1]], {}, "must contain one of text"),
        ([1], {"hive_by": "key"}, "no column 'key'"),
        ([1], {"hive_by": ["k", "n"]}, "names every column"),
        ([1], {"partition_by": "n"}, "cannot both be set"),
    ],
)
def test_rejected_keys_leave_no_output(keys, options, message, tmp_path):
    with pytest.raises(MonoidalError, match=message):
        write_table(tmp_path, make_table(keys), **{"hive_by": "k"} | options)
    assert not os.listdir(tmp_path)


def save_commit_arguments(target, spools, shards):
    Path(target.path, ".commit").write_bytes(pickle.dumps((target, spools, shards)))


@pytest.mark.parametrize("can_swap", [True, False])
def test_commit_killed_at_any_step_leaves_one_complete_table(can_swap, tmp_path, monkeypatch):
    def read_numbers(paths):
        return sorted(n for path in paths for n in pl.read_parquet(path, glob=False)["n"])

    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    if not can_swap:
        monkeypatch.setattr(directory_swap, "exchange_paths", lambda *paths: False)
    directory, backup = tmp_path / "table", tmp_path / "backup"
    write_table(directory, pl.DataFrame({"n": [1, 2], "k": [1, 2]}), hive_by="k")
    with monkeypatch.context() as patch:
        patch.setattr(output_target.OutputTarget, "commit_shards", save_commit_arguments)
        patch.setattr(output_target.OutputTarget, "remove_scratch", lambda target: None)
        write_table(directory, pl.DataFrame({"n": [3, 4], "k": [2, 3]}), hive_by="k")
    target, spools, shards = pickle.loads((directory / ".commit").read_bytes())
    shutil.copytree(directory, backup)
    outcomes = []
    for step in itertools.count():
        with monkeypatch.context() as patch, suppress(Killed):
            raised_failures = inject_failure(step, Killed, patch)
            target.commit_shards(spools, shards)
        outcomes.append(read_numbers(file.path for file in mp.Read(directory).files))
        assert outcomes[-1] in ([1, 2], [3, 4])
        if can_swap:
            assert read_numbers(directory.glob("k=*/*")) == outcomes[-1]
        target.commit_shards(spools, shards)
        assert read_numbers(directory.glob("k=*/*")) == [3, 4]
        if not raised_failures:
            break
        shutil.rmtree(directory)
        shutil.copytree(backup, directory)
    assert outcomes.count([1, 2]) > 3 and outcomes.count([3, 4]) > 1


def test_write_keeps_its_rows_under_runtime_type_checks(tmp_path, read_table):
    table = make_table([1, 2])
    with pipeline("direct", runtime_type_check=True) as p:
        p | beam.Create([mp.Batch(table)]) | mp.Write(f"{tmp_path}/", hive_by="k")
    assert read_table(tmp_path).equals(table)
