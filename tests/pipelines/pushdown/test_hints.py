"""Jobs in which `Read` applies a `Select`, skips row groups, or returns dictionary codes."""

from collections import Counter

import apache_beam as beam
import polars as pl
import pytest

import monoidal as m
from monoidal import pipelines as mp
from monoidal.pipelines.pushdown.hints import get_scan_hints
from tests.support.parquet_files import write_parquet
from tests.support.parquet_reading import read_files
from tests.support.pipelines import collect_outputs, make_beam_pipeline

ROWS = [{"id": index, "odd": index % 2, "name": f"n{index % 3}"} for index in range(40)]
COUNT = m.Record(n=m.Count())


def write_rows(path, rows, row_group_size=10):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(write_parquet(pl.DataFrame(rows).to_arrow(), row_group_size=row_group_size))


@pytest.fixture
def path(tmp_path):
    write_rows(tmp_path / "rows.parquet", ROWS)
    return tmp_path / "rows.parquet"


def get_hints(path, *branches):
    table = make_beam_pipeline() | mp.Read(path)
    for branch_index, transforms in enumerate(branches):
        output = table
        for index, transform in enumerate(transforms):
            output |= f"{branch_index}/{index}" >> transform
    return get_scan_hints(table)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("file_count", [1, 4])
def test_counters_account_for_every_row_and_byte(tmp_path, file_count, workers):
    file_rows = len(ROWS) // file_count
    for index in range(file_count):
        write_rows(tmp_path / f"{index}.parquet", ROWS[index * file_rows :][:file_rows])

    def build(p):
        table = p | "Read" >> mp.Read(tmp_path, split_bytes=2500) | "First" >> mp.Select("id >= 15")
        return {"Names": table | "Second" >> mp.Select("id < 22") | "Names" >> mp.Project("name")}

    outputs = collect_outputs(build, workers)
    assert outputs["Names"].rows == [{"name": row["name"]} for row in ROWS[15:22]]
    expected = {
        ("Read", "rows_read"): 20,
        ("Read", "rows_skipped"): 20,
        ("First", "rows_in"): 20,
        ("First", "rows_out"): 15,
        ("Second", "rows_out"): 7,
    }
    assert {key: outputs.get_counter(*key) for key in expected} == expected
    byte_counts = [outputs.get_counter("Read", name) for name in ("bytes_read", "bytes_skipped")]
    assert sum(byte_counts) == sum(file.stat().st_size for file in tmp_path.iterdir())


@pytest.mark.parametrize(
    ("other_step", "other_rows", "skipped_rows"),
    [(mp.Select("id > 37"), ROWS[38:], 20), (mp.Project("*"), ROWS, 0)],
)
def test_each_consumer_gets_its_rows(path, other_step, other_rows, skipped_rows):
    def build(p):
        table = p | "Read" >> mp.Read(path)
        return {"First": table | mp.Select("id < 2"), "Other": table | "Other" >> other_step}

    outputs = collect_outputs(build)
    assert (outputs["First"].rows, outputs["Other"].rows) == (ROWS[:2], other_rows)
    assert outputs.get_counter("Read", "rows_skipped") == skipped_rows


@pytest.mark.parametrize(
    ("condition", "expected"), [("odd = 1", 20), ("id % 4 = 0", 10), ("id < 0", 0)]
)
def test_rows_are_counted_without_any_column(path, condition, expected):
    outputs = collect_outputs(
        lambda p: {"Count": p | mp.Read(path) | mp.Select(condition) | mp.Aggregate(COUNT)}
    )
    assert outputs["Count"].rows == [{"n": expected}]


@pytest.mark.parametrize("condition", ["id = 3", "id = 3 and year = 2024"])
def test_partitioned_files_are_pruned(tmp_path, condition):
    write_rows(tmp_path / "year=2024" / "a.parquet", ROWS[:20])
    write_rows(tmp_path / "year=2024" / "b.parquet", ROWS[20:])

    def build(p):
        table = p | "Read" >> mp.Read(tmp_path, file_column="file") | mp.Select(condition)
        return {"Rows": table | mp.Project("year", "name", "file")}

    outputs = collect_outputs(build)
    assert outputs["Rows"].tuples == [(2024, "n0", str(tmp_path / "year=2024" / "a.parquet"))]
    assert outputs.get_counter("Read", "rows_skipped") == 30


def test_columns_that_only_the_filter_reads_are_dropped(path):
    hints = get_hints(path, [mp.Select("odd = 1 and id > 3"), mp.Project("id")])
    assert hints.filter_only_columns == {"odd"}


@pytest.mark.parametrize(
    ("branches", "expected"),
    [
        ([[mp.Select("odd = 1"), mp.Project("*", x="id"), mp.Aggregate(COUNT, "name")]], {"name"}),
        ([[mp.Aggregate(m.Min("name"), ["name", "id"])]], {"id"}),
        ([[mp.Project("id", name="upper(name)"), mp.Aggregate(COUNT, "name")]], set()),
        ([[mp.Select(bool), mp.Aggregate(COUNT, "name")]], set()),
        ([[mp.Aggregate(COUNT, "name")], [beam.Map(repr)]], set()),
    ],
)
def test_group_keys_are_the_columns_that_are_only_grouped_by(path, branches, expected):
    assert get_hints(path, *branches).group_keys == expected


def test_grouping_by_dictionary_codes_gives_text(tmp_path):
    """Only the first file has a dictionary that is small for its number of rows."""
    names = ["é", "", None, "a longer name than twelve bytes"]
    rows = [{"name": name, "odd": index % 2} for index, name in enumerate(names * 2000)]
    write_rows(tmp_path / "a.parquet", rows, row_group_size=4000)
    write_rows(tmp_path / "b.parquet", rows[:3])
    aggregate = mp.Aggregate(COUNT, ["name", "odd"])
    hints = get_hints(tmp_path, [aggregate])
    [frame], _ = read_files((tmp_path / "a.parquet").read_bytes(), hints=hints)
    assert frame["name"].dtype == pl.Categorical

    def build(p):
        return {"Counts": p | mp.Read(tmp_path, split_bytes=1000) | aggregate}

    output = collect_outputs(build)["Counts"]
    expected = Counter((row["name"], row["odd"]) for row in rows + rows[:3])
    assert {(name, odd): count for name, odd, count in output.tuples} == expected
    assert {batch.frame["name"].dtype for batch in output.elements} == {pl.String()}
