"""Each Parquet type, as PyArrow, pandas, DuckDB, Polars and Spark write it."""

import datetime as dt
import io
import json
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from thrift.Thrift import TType

from monoidal._internal.errors import MonoidalError
from monoidal.formats.value_formatting import format_text_column
from monoidal.values.columns.conversion import to_values
from monoidal.values.expressions import Expression
from tests.support.parquet_files import (
    EditableFile,
    connect_duckdb,
    set_logical_type,
    write_parquet,
    write_with_duckdb,
)
from tests.support.parquet_reading import read_table

UUID = "0a1b2c3d-0000-4000-8000-00000000ff01"
UUIDS = pa.array([uuid.UUID(UUID).bytes, None], pa.uuid())
INSTANT = dt.datetime(2020, 1, 1, 1, 2, 3, tzinfo=dt.UTC)
EXTREMES = [dt.datetime(1, 1, 1), dt.datetime(9999, 12, 31, 23, 59, 59, 999999), None]
DECIMALS = [Decimal("1.50"), None, Decimal("-2.25")]
WIDE_DECIMALS = [Decimal("1" * 45 + ".25"), Decimal("0.50")]
INT96 = {"use_deprecated_int96_timestamps": True, "store_schema": False}


def write_column(values, arrow_type=None, **options):
    array = values if isinstance(values, pa.Array) else pa.array(values, arrow_type)
    return write_parquet({"id": range(len(array)), "v": array}, **options)


def write_encoded(values, arrow_type, encoding):
    return write_column(values, arrow_type, use_dictionary=False, column_encoding={"v": encoding})


def write_expression(expression):
    return write_with_duckdb(f"select 0 as id, {expression} as v")


def write_with_pandas(values):
    return pd.DataFrame({"id": range(len(values)), "v": values}).to_parquet()


def write_with_polars(values, dtype):
    buffer = io.BytesIO()
    frame = pl.DataFrame({"id": range(len(values)), "v": pl.Series(values, dtype=dtype)})
    frame.write_parquet(buffer)
    return buffer.getvalue()


def write_like_spark(values):
    table = pa.table({"id": range(len(values)), "v": values})
    file = EditableFile(write_parquet(table, **INT96))
    key = b"org.apache.spark.sql.parquet.row.metadata"
    properties = [{1: [TType.STRING, key], 2: [TType.STRING, b"{}"]}]
    file.footer[5] = [TType.LIST, (TType.STRUCT, properties)]
    return file.to_bytes()


def annotate_bytes(logical_type_id):
    return set_logical_type(write_column([b"ab"], store_schema=False), 2, logical_type_id)


UTC_MICROS = pl.Datetime("us", "UTC")
#: The file, the dtype and the values of its column `v`.
CASES = {
    "int96": (write_column(EXTREMES, **INT96), pl.Datetime("us"), EXTREMES),
    "int96 from spark": (write_like_spark(EXTREMES), pl.Datetime("us"), EXTREMES),
    "int96 in a list": (write_like_spark([EXTREMES]), pl.List(pl.Datetime("us")), [EXTREMES]),
    "int96 nanoseconds": (
        write_column([0, 1_234_567_891], pa.timestamp("ns"), **INT96),
        pl.Datetime("ns"),
        [dt.datetime(1970, 1, 1), pd.Timestamp(1_234_567_891)],
    ),
    "int96 with a zone": (
        write_column([INSTANT], pa.timestamp("us", "+05:30"), **INT96 | {"store_schema": True}),
        UTC_MICROS,
        [INSTANT],
    ),
    "offset zone": (write_column([INSTANT], pa.timestamp("us", "+05:30")), UTC_MICROS, [INSTANT]),
    "offset zone in a list": (
        write_column([[INSTANT], None], pa.list_(pa.timestamp("us", "-03:30"))),
        pl.List(UTC_MICROS),
        [[INSTANT], None],
    ),
    "named zone": (
        write_column([INSTANT], pa.timestamp("s", "Asia/Tokyo")),
        pl.Datetime("ms", "Asia/Tokyo"),
        [INSTANT],
    ),
    "pandas zone": (
        write_with_pandas(pd.to_datetime(["2020-01-01T06:32:03+05:30"]).as_unit("us")),
        UTC_MICROS,
        [INSTANT],
    ),
    "pandas category": (write_with_pandas(pd.Categorical(["b", "a"])), pl.Categorical, ["b", "a"]),
    "date64": (write_column([INSTANT.date()], pa.date64()), pl.Date, [INSTANT.date()]),
    "time": (write_column([dt.time(1), None], pa.time32("s")), pl.Time, [dt.time(1), None]),
    "duration": (write_column([5], pa.duration("s")), pl.Duration("ms"), [dt.timedelta(0, 5)]),
    "interval": (
        write_expression("interval '1 day 2.5 seconds'"),
        pl.Duration("us"),
        [dt.timedelta(1, 2.5)],
    ),
    "interval of months": (
        write_expression("unnest([interval '14 months 3 days', interval 1 day, null])"),
        pl.Object,
        ["P14M3D", dt.timedelta(1), None],
    ),
    "interval in a list": (write_expression("[interval 1 day]"), pl.Object, [[dt.timedelta(1)]]),
    "uuid": (write_column(UUIDS), pl.String, [UUID, None]),
    "duckdb uuid": (write_expression(f"'{UUID}'::uuid"), pl.String, [UUID]),
    "nested uuid": (
        write_expression(f"{{'a': map {{'{UUID}'::uuid: [null, '{UUID}'::uuid]}}}}"),
        pl.Struct({"a": pl.Map(pl.String, pl.List(pl.String))}),
        [{"a": {UUID: [None, UUID]}}],
    ),
    "json": (write_column(['{"a": 1}', None], pa.json_()), pl.String, ['{"a": 1}', None]),
    "duckdb json": (write_expression("'[1]'::json"), pl.String, ["[1]"]),
    "variant": (write_expression("{'a': [1, 2]}::variant"), pl.String, ['{"a":[1,2]}']),
    "enum": (annotate_bytes(4), pl.String, ["ab"]),
    "bson": (annotate_bytes(13), pl.Binary, [b"ab"]),
    "geometry": (annotate_bytes(17), pl.Binary, [b"ab"]),
    "geography": (annotate_bytes(18), pl.Binary, [b"ab"]),
    "unknown logical type": (annotate_bytes(2555), pl.Binary, [b"ab"]),
    "null": (write_column([None], pa.null(), store_schema=False), pl.Null, [None]),
    "float16": (write_column(pa.array(np.array([1.5], "f2"))), pl.Float16, [1.5]),
    "uint64": (write_column([2**64 - 1], pa.uint64()), pl.UInt64, [2**64 - 1]),
    "int128": (write_with_polars([-(2**100)], pl.Int128), pl.Int128, [-(2**100)]),
    "bool8": (write_column(pa.array([2], pa.int8()).cast(pa.bool8())), pl.Boolean, [True]),
    "decimal as integer": (
        write_column(DECIMALS, pa.decimal128(9, 2), store_decimal_as_integer=True),
        pl.Decimal(9, 2),
        DECIMALS,
    ),
    "decimal256": (write_column(DECIMALS, pa.decimal256(50, 2)), pl.Decimal(38, 2), DECIMALS),
    "wide decimal": (write_column(WIDE_DECIMALS, pa.decimal256(50, 2)), pl.Object, WIDE_DECIMALS),
    "list view": (
        write_column([[1], None, []], pa.list_view(pa.int8())),
        pl.List(pl.Int8),
        [[1], None, []],
    ),
    "map with list keys": (
        write_expression("map {[1, 2]: 3}"),
        pl.Map(pl.List(pl.Int32), pl.Int32),
        [{(1, 2): 3}],
    ),
    "map of nanoseconds": (
        write_column([[("a", 1)]], pa.map_(pa.string(), pa.timestamp("ns"))),
        pl.Map(pl.String, pl.Datetime("ns")),
        [{"a": pd.Timestamp(1)}],
    ),
    **{
        f"{arrow_type} as {encoding}": (write_encoded(values, arrow_type, encoding), dtype, values)
        for values, arrow_type, dtype, encodings in [
            (DECIMALS, pa.decimal128(20, 2), pl.Decimal(20, 2), "BYTE_STREAM_SPLIT"),
            (DECIMALS, pa.decimal128(20, 2), pl.Decimal(20, 2), "DELTA_BYTE_ARRAY"),
            ([b"ab", None], pa.binary(2), pl.Binary, "BYTE_STREAM_SPLIT DELTA_BYTE_ARRAY"),
            ([1, None, -5], pa.int32(), pl.Int32, "BYTE_STREAM_SPLIT DELTA_BINARY_PACKED"),
            ([1.5, None], pa.float64(), pl.Float64, "BYTE_STREAM_SPLIT"),
            (["a", None, "ab"], pa.string(), pl.String, "DELTA_BYTE_ARRAY DELTA_LENGTH_BYTE_ARRAY"),
            ([True, None], pa.bool_(), pl.Boolean, "RLE"),
        ]
        for encoding in encodings.split()
    },
    **{
        codec: (write_column(["a"], compression=codec, data_page_version="2.0"), pl.String, ["a"])
        for codec in ("snappy", "gzip", "brotli", "lz4", "zstd")
    },
}


@pytest.mark.parametrize("copy_count", [1, 2])
@pytest.mark.parametrize("remote", [False, True], ids=["local", "remote"])
@pytest.mark.parametrize("case", CASES)
def test_column_has_expected_type_and_values(case, remote, copy_count, capfd):
    data, dtype, values = CASES[case]
    column = read_table(*[data] * copy_count, remote=remote)["v"]
    assert column.dtype == dtype
    assert to_values(column) == values * copy_count
    assert capfd.readouterr().err == ""  # Polars prints a panic even if it is caught.


UNREADABLE_COLUMNS = {
    "UTF8": write_column(pa.array([b"\xff"]).view(pa.string())),
    "before 24:00:00": write_expression("'24:00:00'::time"),
    "more than one occurrence": write_column(pa.StructArray.from_arrays([[1], [2]], ["a", "a"])),
}


@pytest.mark.parametrize(
    "data",
    [*(data for data, _, _ in CASES.values()), *UNREADABLE_COLUMNS.values()],
    ids=[*CASES, *UNREADABLE_COLUMNS],
)
def test_unused_column_does_not_stop_job(data, capfd):
    assert read_table(data, columns=("id",))["id"][0] == 0
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("cause", UNREADABLE_COLUMNS)
def test_error_names_file_column_and_cause(cause):
    with pytest.raises(MonoidalError, match=rf"0\.parquet: column 'v': .*{cause}"):
        read_table(UNREADABLE_COLUMNS[cause])


@pytest.mark.parametrize(
    ("values", "arrow_type", "options", "dtype"),
    [
        ([pd.Timestamp(0)] * 9 + [pd.Timestamp(1)], pa.timestamp("ns"), INT96, pl.Datetime("ns")),
        ([Decimal("0.50")] * 9 + WIDE_DECIMALS, pa.decimal256(50, 2), {}, pl.Object),
    ],
)
def test_value_dependent_type_is_the_same_in_every_split(values, arrow_type, options, dtype):
    data = write_column(values, arrow_type, row_group_size=2, **options)
    column = read_table(data, split_bytes=300)["v"]
    assert (column.dtype, to_values(column)) == (dtype, values)


def test_int96_columns_of_one_file_have_their_own_units():
    table = {"fine": pa.array([1, 2, 3], pa.timestamp("ns")), "distant": EXTREMES}
    frame = read_table(write_parquet(table, **INT96))
    assert frame["fine"].to_physical().to_list() == [1, 2, 3]
    assert frame["distant"].to_list() == EXTREMES


def test_int96_nanoseconds_beside_distant_years_are_rejected():
    files = write_column([1], pa.timestamp("ns"), **INT96), write_column(EXTREMES, **INT96)
    with pytest.raises(MonoidalError, match=r"1\.parquet: column 'v'.*cannot hold"):
        read_table(*files)


def test_files_with_different_zones_are_read_in_utc():
    files = [write_column([INSTANT], pa.timestamp("us", zone)) for zone in ("Asia/Tokyo", "+05:30")]
    column = read_table(*files)["v"]
    assert (column.dtype, column.to_list()) == (UTC_MICROS, [INSTANT] * 2)


@pytest.mark.parametrize("sql_type", ["date", "timestamp", "timestamptz"])
def test_infinite_dates_have_text_but_no_python_value(sql_type, capfd):
    values = f"unnest(['infinity', '-infinity', null]::{sql_type}[])"
    column = read_table(write_expression(values))["v"]
    assert format_text_column(column).to_list() == ["infinity", "-infinity", None]
    assert format_text_column(column.implode()).item() == '["infinity","-infinity",null]'
    with pytest.raises(MonoidalError, match="years 1 to 9999"):
        to_values(column.implode())
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("sql", ["year(v)", "cast(v as text)", "coalesce(v, v) + interval '1 day'"])
def test_infinite_date_can_be_compared_but_not_computed_with(sql, capfd):
    frame = read_table(write_expression("'infinity'::date"))
    assert Expression("not (v is null or coalesce(v, v) < '2020-01-01')").evaluate(frame).item()
    with pytest.raises(MonoidalError, match="'v' has an infinite date"):
        Expression(sql).evaluate(frame)
    assert capfd.readouterr().err == ""


def test_date_past_the_calendar_is_an_error_in_text():
    column = read_table(write_column([2**30], pa.date32()))["v"]
    with pytest.raises(MonoidalError, match="no text form"):
        format_text_column(column)


VARIANTS = [
    *("1::tinyint", "-300::smallint", "70000", "-5000000000", "1.5::float", "1e100", "true"),
    *("1.25::decimal(5, 2)", "-1.25::decimal(15, 2)", "1.25::decimal(30, 2)", "'é'"),
    *("repeat('x', 100)", f"'{UUID}'::uuid", "date '2020-01-02'", "range(300)", "[]"),
    *("{'b': {'c': [null, 'x']}, 'a': false}", "{'b': 1, 'z': 2}", "{'a': null}"),
]


@pytest.mark.parametrize("first", ["'text'", "{'a': true, 'b': 5}", "[1]"])
def test_variants_equal_duckdb_json(first):
    """DuckDB shreds the commonest shape, so `first` selects which values stay encoded."""
    rows = enumerate([first] * 30 + VARIANTS)
    query = " union all ".join(f"select {index} id, ({value})::variant v" for index, value in rows)
    expected = connect_duckdb().sql(f"select v::json from ({query}) order by id").fetchall()
    actual = read_table(write_with_duckdb(query)).sort("id")["v"]
    assert list(map(json.loads, actual)) == [json.loads(text) for (text,) in expected]
