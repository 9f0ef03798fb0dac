"""Parquet's types through complete jobs, and `.xlsx` output."""

import datetime as dt
import sys
import uuid

import apache_beam as beam
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import monoidal as m
from monoidal import pipelines as mp
from monoidal._internal.errors import MonoidalError
from monoidal.formats.writers import xlsx_writer
from monoidal.runners import pipeline
from tests.support.parquet_files import connect_duckdb, write_with_duckdb

IDS = [uuid.UUID(int=7**power) for power in range(40, 44)]
INSTANT = dt.datetime(2020, 1, 1, tzinfo=dt.UTC)
TABLE = pa.table(
    {
        "n": range(4),
        "id": pa.array([identifier.bytes for identifier in IDS], pa.uuid()),
        "tags": pa.array([[("a", 2), ("b", 1)], [], None, [("a", 3)]], pa.map_("string", "int8")),
        "document": pa.array(["{}", "[1, 2]", None, '"a"'], pa.json_()),
        "t": pa.array([INSTANT] * 4, pa.timestamp("ms", "+05:30")),
    }
)
TYPES = {
    "n": "BIGINT",
    "id": "UUID",
    "tags": "MAP(VARCHAR, TINYINT)",
    "document": "JSON",
    "t": "TIMESTAMP WITH TIME ZONE",
}


@pytest.fixture(autouse=True)
def input_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pq.write_table(TABLE, "in.parquet", row_group_size=1)


def run_job(build, output="out.parquet", **read_options):
    with pipeline(runner="direct", workers=1) as p:
        _ = build(p | mp.Read("in.parquet", **read_options)) | mp.Write(output)


def get_output_types():
    return {row[0]: row[1] for row in connect_duckdb().sql("describe 'out.parquet'").fetchall()}


STEPS = {
    "copy": lambda table: table,
    "filter": lambda table: table | mp.Select("n >= 0"),
    "rows": lambda table: table | mp.ToRows() | beam.Map(dict),
    "distinct": lambda table: table | mp.Distinct(),
}


@pytest.mark.parametrize("step", STEPS)
def test_types_survive_with_the_same_bytes(step, tmp_path):
    run_job(STEPS["copy"], "copy.parquet")
    run_job(STEPS[step], split_bytes=500)
    assert get_output_types() == TYPES
    assert pq.read_table("out.parquet").to_pylist() == TABLE.to_pylist()
    assert pq.read_schema("out.parquet").field("t").type == TABLE["t"].type
    assert (tmp_path / "out.parquet").read_bytes() == (tmp_path / "copy.parquet").read_bytes()


def test_type_follows_rename_but_not_computation():
    run_job(lambda table: table | mp.Project(key="id", labels="tags", id="cast(id as text)"))
    assert get_output_types() == {"key": "UUID", "labels": TYPES["tags"], "id": "VARCHAR"}


def test_group_key_keeps_type():
    run_job(lambda table: table | mp.Aggregate(m.Record(rows=m.Count()), by=["id", "t"]))
    assert get_output_types() == {"id": "UUID", "t": TYPES["t"], "rows": "BIGINT"}
    assert pq.read_schema("out.parquet").field("t").type == TABLE["t"].type


def test_uuid_joins_with_its_text(tmp_path):
    (tmp_path / "in.csv").write_text(f"id,tags\n{IDS[3]},x\n")
    run_job(lambda table: (table.pipeline | mp.Read("in.csv"), table) | mp.Join("id"))
    [row] = pq.read_table("out.parquet").to_pylist()
    assert (row["id"], row["tags"], row["tags_right"]) == (IDS[3], "x", [("a", 3)])


def test_infinite_dates_are_filtered_grouped_and_written(tmp_path):
    dates = "unnest(['infinity', 'infinity', '2020-01-02', '-infinity']::date[])"
    (tmp_path / "in.parquet").write_bytes(write_with_duckdb(f"select {dates} as d"))
    count = mp.Aggregate(m.Record(n=m.Count()), by="d")
    run_job(lambda table: table | mp.Select("d > '2020-01-01'") | count, "out.csv")
    assert (tmp_path / "out.csv").read_text() == "d,n\n2020-01-02,1\ninfinity,2\n"


@pytest.mark.parametrize("convert", [lambda table: table, pa.Table.to_pandas])
def test_table_in_memory_may_have_offset_zone(convert):
    assert m.Max("t")(convert(TABLE.select(["t"]))) == INSTANT


def test_xlsx_has_text_cells():
    run_job(lambda table: table | mp.Project("n", text="'=1+1'") | mp.Select("n < 1"), "out.xlsx")
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert list(sheet.values) == [("n", "text"), (0, "=1+1")]
    assert sheet["B2"].data_type == "s"


def test_xlsx_with_too_many_rows_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(xlsx_writer, "MAX_ROWS", 3)
    with pytest.raises(MonoidalError, match=r"cannot write .*out\.xlsx: a sheet holds at most 3"):
        run_job(STEPS["copy"], "out.xlsx")
    assert [path.name for path in tmp_path.iterdir()] == ["in.parquet"]


def test_missing_xlsx_extra_is_reported_before_the_job(monkeypatch):
    monkeypatch.setitem(sys.modules, "xlsxwriter", None)
    with pytest.raises(MonoidalError, match=r"monoidal\[xlsx\]"):
        mp.Write("out.xlsx")
