"""A column that is read from Parquet is written with its type."""

import datetime as dt
import io
import json
import pickle
import re
import struct
import uuid
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from monoidal.formats.parquet_geometry import WkbType
from monoidal.formats.readers.parquet.footers import read_footer
from monoidal.formats.writers.source_types import get_source_types
from monoidal.values.columns.conversion import to_column, to_object_column, to_values
from tests.support.parquet_files import connect_duckdb, write_parquet, write_with_duckdb
from tests.support.parquet_reading import read_table
from tests.support.written_tables import write_frames

UUID = uuid.UUID("0a1b2c3d-0000-4000-8000-00000000ff01")
UUIDS = pa.array([UUID.bytes, None, bytes(16)], pa.uuid())
INSTANT = dt.datetime(2020, 1, 1, 1, 2, 3, tzinfo=dt.UTC)
COUNTS = pa.map_(pa.string(), pa.int32())
ENTRIES = [("b", 1), ("a", None)]
ARRAYS = {
    "map": pa.array([ENTRIES, None, []], COUNTS),
    "map with equal keys": pa.array([ENTRIES, ENTRIES], COUNTS),
    "empty maps": pa.array([[], None], COUNTS),
    "map of lists": pa.array([[(1, [1.5])], [(2, [])]], pa.map_(pa.int8(), pa.list_(pa.float32()))),
    "map of maps": pa.array([[("x", ENTRIES)], [("y", None)]], pa.map_(pa.string(), COUNTS)),
    "map of decimals": pa.array(
        [[("a", Decimal("1.50"))]], pa.map_(pa.utf8(), pa.decimal128(5, 2))
    ),
    "map of uuids": pa.MapArray.from_arrays([0, 1, 3], ["a", "b", "c"], UUIDS),
    "list of maps": pa.array([[ENTRIES, []], None, []], pa.list_(COUNTS)),
    "struct with a map": pa.array(
        [{"m": ENTRIES, "t": INSTANT}, None, {"m": None, "t": None}],
        pa.struct({"m": COUNTS, "t": pa.timestamp("ms", "Asia/Tokyo")}),
    ),
    "uuid": UUIDS,
    "null uuids": pa.nulls(2, pa.uuid()),
    "list of uuids": pa.ListArray.from_arrays([0, 0, 3], UUIDS),
    "json": pa.array(['{"a": 1}', None, "null"], pa.json_()),
    "offset zone": pa.array([INSTANT, None], pa.timestamp("us", "+05:30")),
    "named zone": pa.array([INSTANT, None], pa.timestamp("ms", "Asia/Tokyo")),
    "time in milliseconds": pa.array([dt.time(1, 2, 3, 4000), None], pa.time32("ms")),
    "time in microseconds": pa.array([dt.time(1, 2, 3, 4)], pa.time64("us")),
    "uint64": pa.array([1, None], pa.uint64()),
    "fixed-size bytes": pa.array([b"ab", None], pa.binary(2)),
    "category": pa.array(["b", None, "a", "b"]).dictionary_encode(),
    "fixed-size list": pa.array([[1, 2], None, [3, None]], pa.list_(pa.int8(), 2)),
    "fixed-size lists in a list": pa.array([[[1.5]], []], pa.list_(pa.list_(pa.float32(), 1))),
    "matrix": pa.array([[[1], [2]], None], pa.list_(pa.list_(pa.int32(), 1), 2)),
    "decimal256": pa.array([Decimal("1.50"), None], pa.decimal256(50, 2)),
    "wide decimal": pa.array([Decimal("-" + "1" * 45 + ".25"), Decimal(0)], pa.decimal256(50, 2)),
}


def describe_file(data):
    """Return the logical types and the values of a file, as PyArrow reads them."""
    file = pq.ParquetFile(io.BytesIO(data))
    leaves = [(leaf.max_repetition_level, str(leaf.logical_type)) for leaf in file.schema]
    arrow_details = re.findall(
        r"\+05:30|Asia/Tokyo|dictionary|>\[\d+]", str(file.schema_arrow.types)
    )
    lengths = [leaf.length for leaf in file.schema if leaf.length > 0]
    return leaves, arrow_details, lengths, file.read().to_pylist()


def read_with_types(array):
    data = write_parquet({"v": array})
    schema = read_footer(io.BytesIO(data), len(data)).schema
    return data, read_table(data), get_source_types(schema)


@pytest.mark.parametrize("case", ARRAYS)
def test_type_and_values_survive(case):
    data, frame, source_types = read_with_types(ARRAYS[case])
    assert describe_file(write_frames([frame], "parquet", source_types)) == describe_file(data)


@pytest.mark.parametrize("case", ARRAYS)
def test_bytes_are_equal_for_batches_and_rows(case):
    _, frame, source_types = read_with_types(ARRAYS[case])
    values = to_values(frame["v"])
    shardings = [
        [frame],
        [frame.clear(), *frame.iter_slices(1)],
        [to_column([value], "v").to_frame() for value in values],
        [to_object_column(values, "v").to_frame()],
    ]
    assert len({write_frames(frames, "parquet", source_types) for frames in shardings}) == 1


@pytest.mark.parametrize("case", ARRAYS)
def test_empty_table_keeps_type(case):
    data, frame, source_types = read_with_types(ARRAYS[case][:0])
    assert describe_file(write_frames([frame], "parquet", source_types)) == describe_file(data)


@pytest.mark.parametrize(
    ("source_type", "values", "expected_type"),
    [
        (pa.uuid(), [str(UUID), str(UUID).upper()], pa.large_string()),
        (pa.uuid(), [1, 2], pa.int64()),
        (pa.json_(), ["1", "{"], pa.large_string()),
        (pa.uint64(), [1, -1], pa.int64()),
        (pa.uint64(), [1.0], pa.float64()),
        (pa.binary(2), [b"ab", b"a"], pa.large_binary()),
        (pa.time32("ms"), [dt.time(0, 0, 0, 1)], pa.time64("ns")),
        (pa.timestamp("ms", "+05:30"), [INSTANT.replace(microsecond=1)], pa.timestamp("us", "UTC")),
        (pa.timestamp("us", "+05:30"), [INSTANT.replace(tzinfo=None)], pa.timestamp("us")),
        (pa.decimal256(50, 2), [Decimal("0.125")], pa.decimal128(38, 3)),
        (COUNTS, [{"a": 2**40}], pa.map_(pa.large_string(), pa.int64())),
        (pa.list_(pa.int64(), 2), [[1, 2], [3]], pa.large_list(pa.int64())),
        (pa.dictionary(pa.int8(), pa.string()), [1], pa.int64()),
        (pa.month_day_nano_interval(), [dt.timedelta(microseconds=1)], pa.duration("us")),
        (pa.month_day_nano_interval(), [dt.timedelta(days=-1)], pa.duration("us")),
        (pa.month_day_nano_interval(), ["P"], pa.large_string()),
        (pa.month_day_nano_interval(), ["P1M0DT4294968S"], pa.large_string()),
        (WkbType({"logical": {}}), [b"not a geometry"], pa.large_binary()),
        (COUNTS, [[1]], pa.large_list(pa.int64())),
        (COUNTS, ["a"], pa.large_string()),
    ],
)
def test_source_type_is_dropped_if_it_would_change_a_value(source_type, values, expected_type):
    frames = [to_column([value], "v").to_frame() for value in values]
    data = write_frames(frames, "parquet", {"v": source_type})
    assert pq.read_schema(io.BytesIO(data)).types == [expected_type]
    assert to_values(read_table(data)["v"]) == values


@pytest.mark.parametrize("depth", [30, 49, 50, 62, 63, 80, 200])
@pytest.mark.parametrize("nest", [lambda value: {"a": value}, lambda value: [value]])
def test_deeply_nested_value_is_written(nest, depth):
    value = 1
    for _ in range(depth):
        value = nest(value)
    data = write_frames([to_object_column([value], "v").to_frame()], "parquet")
    [actual] = pq.ParquetFile(io.BytesIO(data)).read()["v"].to_pylist()
    assert (json.loads(actual) if depth > 62 or isinstance(actual, str) else actual) == value
    assert depth > 49 or not isinstance(actual, str)


def test_nanoseconds_of_pandas_timestamp_are_not_dropped():
    data = write_frames([to_object_column([pd.Timestamp(1)], "v").to_frame()], "parquet")
    assert pl.read_parquet(data).item() == "1970-01-01T00:00:00.000000001"


def copy_file(data):
    """Write the rows of a Parquet file again, with source types that a worker would receive."""
    source_types = get_source_types(read_footer(io.BytesIO(data), len(data)).schema)
    return write_frames([read_table(data)], "parquet", pickle.loads(pickle.dumps(source_types)))


def query_with_duckdb(data, path):
    path.write_bytes(data)
    return connect_duckdb().sql(f"select typeof(v), v::text from '{path}'").fetchall()


@pytest.mark.parametrize(
    "values",
    [
        "['1 day 02:03:04.05', null, '0 seconds', '400 days']::interval[]",
        "['14 months 3 days 00:00:00.5', '1 month 30:00:00', '2 days', null]::interval[]",
        "[null]::interval[]",
        "[]::interval[]",
        "[['1 day 02:03:04.05', null], [], null]::interval[][]",
        "[['14 months 3 days'], ['2 days']]::interval[][]",
        "[{'name': 'a', 'span': interval '36 seconds'}, null]",
        "[map {'a': interval '2 days'}, null]",
        "['POINT (1 2)', null, 'LINESTRING (0 0, 1 1)']::geometry[]",
    ],
)
def test_duckdb_reads_same_type_and_values(values, tmp_path):
    data = write_with_duckdb(f"select 1 as n, unnest({values}) as v")
    copy = copy_file(data)
    assert query_with_duckdb(copy, tmp_path / "a.parquet") == query_with_duckdb(
        data, tmp_path / "b.parquet"
    )
    assert describe_file(copy)[0][1] == describe_file(data)[0][1]
    assert to_values(read_table(copy)["v"]) == to_values(read_table(data)["v"])


@pytest.mark.parametrize(
    "properties", [{}, {"crs": "EPSG:3857"}, {"crs": {"name": "a"}, "edges": "spherical"}]
)
def test_geometry_keeps_logical_type_and_geo_metadata(properties):
    point = struct.pack("<BIdd", 1, 1, 3, 4)
    array = WkbType(properties).wrap_array(pa.array([point, None], pa.large_binary()))
    column = {"encoding": "WKB", "crs": None, "geometry_types": []}
    geo = {
        "version": "1.1.0",
        "primary_column": "v",
        "columns": {"v": column | {"bbox": [3, 4] * 2}},
    }
    buffer = io.BytesIO()
    pq.write_table(pa.table({"v": array}, metadata={"geo": json.dumps(geo)}), buffer)
    copy = copy_file(buffer.getvalue())
    assert describe_file(copy) == describe_file(buffer.getvalue())
    assert describe_file(copy)[0][0][1].startswith("Geo")
    actual_geo = json.loads(pq.read_metadata(io.BytesIO(copy)).metadata[b"geo"])
    assert actual_geo == geo | {"columns": {"v": column}}
    assert read_table(copy)["v"].to_list() == [point, None]


def test_nested_geometry_keeps_logical_type():
    point = struct.pack("<BIdd", 1, 1, 3, 4)
    points = WkbType({"crs": "EPSG:3857"}).wrap_array(pa.array([point, None], pa.large_binary()))
    data = write_parquet({"v": pa.ListArray.from_arrays([0, 0, 2], points)})
    assert describe_file(copy_file(data)) == describe_file(data)
    assert describe_file(data)[0][0][1].startswith("Geometry")


def test_pandas_reads_category():
    expected = pd.DataFrame({"v": pd.Categorical(["b", None, "a", "b"])})
    actual = pd.read_parquet(io.BytesIO(copy_file(expected.to_parquet())))
    pd.testing.assert_frame_equal(actual, expected)
