"""A table that is written in any format is read back with the same rows, and joins its source."""

import math
import random
import struct
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import apache_beam as beam
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from monoidal import pipelines as mp
from monoidal._internal.errors import MonoidalError
from monoidal.formats.parquet_geometry import WkbType
from monoidal.runners import pipeline

FORMATS = ["csv", "tsv", "jsonl", "parquet"]
ROW_COUNT = 8
START = datetime(1970, 1, 1)


def choose_from(*values):
    return lambda generator: generator.choice(values)


def make_decimals(digit_count, scale):
    def make_decimal(generator):
        unscaled = generator.randrange(1 - 10**digit_count, 10**digit_count)
        return Decimal(f"{unscaled}e-{scale}")

    return pl.Decimal(digit_count, scale), make_decimal


def make_datetime(generator):
    return START + timedelta(microseconds=generator.randrange(-(10**16), 10**17))


def make_float(generator):
    return generator.uniform(-1, 1) * 10.0 ** generator.randint(-20, 20)


#: Columns whose values every format preserves: a type, and a function that generates one value.
PRESERVED = {
    "int": (pl.Int64, lambda generator: generator.randrange(-(2**63), 2**63)),
    "uint": (pl.UInt64, lambda generator: generator.randrange(2**64)),
    "big_int": make_decimals(30, 0),
    "float": (pl.Float64, make_float),
    "float32": (pl.Float32, make_float),
    "special_float": (pl.Float64, choose_from(math.nan, math.inf, -math.inf, 0.1, 1e300, 5e-324)),
    "long_decimal": make_decimals(38, 10),
    "bool": (pl.Boolean, choose_from(True, False)),
    "date": (pl.Date, lambda generator: date.fromordinal(generator.randint(1, 3_652_059))),
    "datetime": (pl.Datetime("us"), make_datetime),
    "instant": (
        pl.Datetime("us", "UTC"),
        lambda generator: make_datetime(generator).replace(tzinfo=UTC),
    ),
    "text": (
        pl.String,
        choose_from("tea", 'a "b"', "a,b", "a\tb", "a\nb", " é ", "NA", "null", ""),
    ),
    "code": (pl.String, choose_from("US", "NA", "DE")),
    "zip": (pl.String, choose_from("00123", "0123", "04711")),
    "int_text": (pl.String, choose_from("1", "-20", "12345678901234567890")),
    "float_text": (pl.String, choose_from("1.5", "NaN", "inf", "0.25")),
    "bool_text": (pl.String, choose_from("true", "false")),
    "ambiguous_text": (pl.String, choose_from("01/02/2024", "03/04/2024")),
    "version_text": (pl.String, choose_from("3.10", "3.9", "3.1")),
    "grouped_text": (pl.String, choose_from("1,234", "5,678")),
    "marker_text": (pl.String, choose_from("NA", "NULL")),
    "padded_text": (pl.String, choose_from("1.50", "+2.25", "1e3")),
    "upper_text": (pl.String, choose_from("TRUE", "False")),
    "dotted_text": (pl.String, choose_from("31.01.2024", "2 Jan 2024")),
    "date_text": (pl.String, choose_from("2024-01-31", "1999-12-31")),
    "datetime_text": (pl.String, choose_from("2024-01-31T10:30:00Z", "1999-12-31T23:59:59Z")),
    "short_date_text": (pl.String, choose_from("7/20/69", "4/11/70")),
    "number_or_marker": (pl.String, choose_from("1", "NA", "")),
}
#: Columns that a text format may read back as another type, with the same text.
RETYPED = {
    "price": make_decimals(6, 2),
    "measure": make_decimals(17, 9),
    "time": (pl.Time, lambda generator: make_datetime(generator).time()),
    "duration": (pl.Duration("us"), lambda generator: make_datetime(generator) - START),
    "bytes": (pl.Binary, lambda generator: generator.randbytes(5)),
    "list": (pl.List(pl.Int64), choose_from([1, 2], [3, 4, 5])),
}


def make_table(columns, seed):
    """`id` is unique. Row 0 has no null, so that each column has a value."""
    generator = random.Random(seed)
    table = {"id": pl.Series(range(ROW_COUNT))}
    for name, (dtype, make_value) in columns.items():
        is_null = [index > 0 and generator.random() < 0.2 for index in range(ROW_COUNT)]
        values = [None if null else make_value(generator) for null in is_null]
        table[name] = pl.Series(values, dtype=dtype)
    return pl.DataFrame(table)


def copy_tables(source_by_target, **read_options):
    with pipeline("direct") as p:
        for target, source in source_by_target.items():
            table = p | f"Read for {target.name}" >> mp.Read(source, **read_options)
            _ = table | f"Write {target.name}" >> mp.Write(target, order="input")


def export_table(table, directory, format):
    source, exported = directory / "source.parquet", directory / f"exported.{format}"
    table.write_parquet(source)
    copy_tables({exported: source})
    return source, exported


def read_columns(path):
    """Return the columns as PyArrow reads them, with NaN replaced by a string to compare equal."""
    columns = pq.read_table(path).to_pydict()
    return {
        name: [value if value == value else "NaN" for value in values]
        for name, values in columns.items()
    }


def join_tables(source, exported, keys, **read_options):
    output = source.with_name("joined.parquet")
    with pipeline("direct") as p:
        tables = p | mp.Read(source), p | mp.Read(exported, **read_options)
        _ = tables | mp.Join(keys, how="semi") | mp.Project("id") | mp.Write(output)
    return read_columns(output)["id"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("format", FORMATS)
def test_rows_and_text_are_preserved(tmp_path, format, seed):
    source, exported = export_table(make_table(PRESERVED | RETYPED, seed), tmp_path, format)
    typed, rewritten = tmp_path / "typed.parquet", tmp_path / f"rewritten.{format}"
    copy_tables({typed: exported, rewritten: exported})
    expected, actual = read_columns(source), read_columns(typed)
    names = list(expected if format == "parquet" else PRESERVED)
    assert {name: actual[name] for name in names} == {name: expected[name] for name in names}
    assert rewritten.read_bytes() == exported.read_bytes()


@pytest.mark.parametrize(
    "names",
    [
        *([name] for name in ("code", "int", "text", "upper_text", "number_or_marker")),
        ["text", "date"],
    ],
    ids=str,
)
@pytest.mark.parametrize("format", FORMATS)
def test_rows_of_only_nulls_are_preserved(tmp_path, format, names):
    table = make_table(PRESERVED, 0).select(names)
    null_row = table.clear(1)
    source, exported = export_table(pl.concat([null_row, table, null_row]), tmp_path, format)
    copy_tables({tmp_path / "typed.parquet": exported})
    assert read_columns(tmp_path / "typed.parquet") == read_columns(source)


@pytest.mark.parametrize("format", FORMATS)
def test_text_is_text_as_a_key_after_two_copies(tmp_path, format):
    names = [name for name, (dtype, _) in PRESERVED.items() if dtype == pl.String]
    source, exported = export_table(make_table(PRESERVED, 0)[["id", *names]], tmp_path, format)
    copied, distinct = tmp_path / f"copied.{format}", tmp_path / "distinct.parquet"
    copy_tables({copied: exported})
    with pipeline("direct") as p:
        _ = p | mp.Read(copied) | mp.Distinct() | mp.Write(distinct)
    assert read_columns(distinct) == read_columns(source)


@pytest.mark.parametrize("has_mark", [False, True])
def test_copy_of_ambiguous_values_stays_ambiguous(tmp_path, has_mark):
    source, copied = tmp_path / "source.csv", tmp_path / "copied.csv"
    source.write_text('"id",day\n"1",1/2/03\n' if has_mark else "id,day\n1,1/2/03\n")
    with pipeline("direct") as p:
        _ = p | mp.Read(source) | mp.Project("id", renamed="day") | mp.Write(copied)
    assert copied.read_text() == source.read_text().replace("day", "renamed")


def test_ordered_category_keeps_its_order(tmp_path):
    sizes = pd.Categorical(["L", None, "S"], categories=["S", "M", "L"], ordered=True)
    expected = pd.DataFrame({"size": sizes})
    expected.to_parquet(tmp_path / "source.parquet", row_group_size=2)
    copy_tables({tmp_path / "copy.parquet": tmp_path / "source.parquet"})
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "copy.parquet"), expected)


def write_point(path, crs):
    points = pa.array([struct.pack("<BIdd", 1, 1, 3, 4)], pa.large_binary())
    pq.write_table(pa.table({"v": WkbType({"crs": crs}).wrap_array(points)}), path)
    return path


@pytest.mark.parametrize("is_one_read", [True, False])
def test_geometries_must_have_one_crs(tmp_path, is_one_read):
    def concatenate(first_crs, second_crs):
        paths = [write_point(tmp_path / "a.parquet", first_crs)]
        paths.append(write_point(tmp_path / "b.parquet", second_crs))
        with pipeline("direct") as p:
            tables = [p | mp.Read(path) for path in ([paths] if is_one_read else paths)]
            _ = tables | beam.Flatten() | mp.Write(tmp_path / "points.parquet")

    concatenate("EPSG:3857", {"id": {"authority": "EPSG", "code": 3857}})
    with pytest.raises(MonoidalError, match="'v' has the CRS OGC:CRS84, but EPSG:3857"):
        concatenate("EPSG:3857", "OGC:CRS84")


def test_decimals_are_rewritten_as_floats(tmp_path):
    table = pl.DataFrame({"price": [Decimal("3.00"), Decimal("2.50")], "flag": ["TRUE", "False"]})
    _, exported = export_table(table, tmp_path, "csv")
    copy_tables({tmp_path / "rewritten.csv": exported})
    assert exported.read_text() == '"price",flag\n3,"TRUE"\n2.5,"False"\n'
    assert (tmp_path / "rewritten.csv").read_text() == '"price",flag\n3.0,"TRUE"\n2.5,"False"\n'


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("format", FORMATS)
def test_export_joins_its_source(tmp_path, format, seed):
    columns = PRESERVED | {name: RETYPED[name] for name in ("price", "measure")}
    table = make_table(columns, seed).fill_null(strategy="forward")
    source, exported = export_table(table, tmp_path, format)
    assert join_tables(source, exported, table.columns) == list(range(ROW_COUNT))


@pytest.mark.parametrize(
    ("format", "name"),
    [(format, name) for format in ("csv", "jsonl") for name in RETYPED],
)
def test_join_matches_or_names_the_type_option(tmp_path, format, name):
    table = make_table({name: RETYPED[name]}, 1)
    source, exported = export_table(table, tmp_path, format)
    try:
        actual = join_tables(source, exported, name)
    except MonoidalError as error:
        actual = str(error)
    expected = table.filter(table[name].is_not_null())["id"].to_list()
    assert actual == expected or "--type" in actual or "`types" in actual
