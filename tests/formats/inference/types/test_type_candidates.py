import json
import math
from datetime import UTC, date, datetime

import polars as pl
import pytest

from monoidal._internal.errors import MonoidalError
from monoidal.formats.inference.types.value_parsers import NULL_TOKENS
from tests.support.parquet_files import write_parquet

JAN_2, JAN_31 = date(2024, 1, 2), date(2024, 1, 31)


def format_column(texts, delimiter="\t"):
    return f'"k"{delimiter}"v"\n' + "".join(f'k{delimiter}"{text}"\n' for text in texts)


INFERENCE_CASES = [
    (["1", "-2", "+3", " 4 "], pl.Int64, [1, -2, 3, 4]),
    (["1", "NA", "n/a", "NULL", "#N/A", "-", ""], pl.Int64, [1, *[None] * 6]),
    (["+1", "-0", *NULL_TOKENS], pl.Int64, [1, 0, *[None] * len(NULL_TOKENS)]),
    (["+1.5", "5.", ".5", *NULL_TOKENS], pl.Float64, [1.5, 5.0, 0.5, *[None] * len(NULL_TOKENS)]),
    (["1E3", "+Infinity", "INF", "-.5e-1"], pl.Float64, [1000.0, math.inf, math.inf, -0.05]),
    (["US", "NA", ""], pl.String, ["US", "NA", None]),
    (["NA", "NA"], pl.String, ["NA", "NA"]),
    (["", ""], pl.Null, [None, None]),
    (["00123", "123"], pl.String, ["00123", "123"]),
    (["+4930123456", "1"], pl.String, ["+4930123456", "1"]),
    ([10**19, 10**19 + 1], pl.Int128, [10**19, 10**19 + 1]),
    ([10**40, 1], pl.String, [str(10**40), "1"]),
    ([2**53 + 1, "0.5", "NA"], pl.Object, [2**53 + 1, 0.5, None]),
    ([2**60, "0.5"], pl.Float64, [2.0**60, 0.5]),
    (["1", "1e3", ".5", "-inf", "\u22122"], pl.Float64, [1.0, 1000.0, 0.5, -math.inf, -2.0]),
    (["1", "12e999"], pl.String, ["1", "12e999"]),
    (["1", "12e-999"], pl.String, ["1", "12e-999"]),
    (["1.234", "2"], pl.Float64, [1.234, 2.0]),
    (["1,234", "1,234,567"], pl.Int64, [1234, 1234567]),
    (["1,234", "0.5"], pl.Float64, [1234.0, 0.5]),
    (["1,234", "0,5", "1.000", "2.000,5"], pl.Float64, [1.234, 0.5, 1000.0, 2000.5]),
    (["192.168.100.200"], pl.String, ["192.168.100.200"]),
    (["TRUE", "false", "NA"], pl.Boolean, [True, False, None]),
    (["true", "1"], pl.String, ["true", "1"]),
    (["2024-01-02", "2024/1/2", "2 Jan 2024", "January 2, 2024"], pl.Date, [JAN_2] * 4),
    (["02/01/2024", "31/01/2024"], pl.Date, [JAN_2, JAN_31]),
    (["1/2/2024", "1/31/2024"], pl.Date, [JAN_2, JAN_31]),
    (["2024-01-02", "2024-02-30"], pl.String, ["2024-01-02", "2024-02-30"]),
    (
        ["2024-01-02", "2024-01-02 03:04:05.25", "1/31/2024 1:02 PM"],
        pl.Datetime("us"),
        [datetime(2024, 1, 2), datetime(2024, 1, 2, 3, 4, 5, 250000), datetime(2024, 1, 31, 13, 2)],
    ),
    (
        ["2024-01-02T03:00:00Z", "2024-01-02T05:00:00+02:00", "2024-01-02 03:00:00 UTC"],
        pl.Datetime("us", "UTC"),
        [datetime(2024, 1, 2, 3, tzinfo=UTC)] * 3,
    ),
    (
        ["2024-01-02T03:00Z", "2024-01-02T03:00"],
        pl.String,
        ["2024-01-02T03:00Z", "2024-01-02T03:00"],
    ),
]


@pytest.mark.parametrize("split_bytes", [8, 1000])
@pytest.mark.parametrize(("texts", "dtype", "expected"), INFERENCE_CASES)
def test_inferred_type_does_not_depend_on_splits(read_frame, texts, dtype, expected, split_bytes):
    column = read_frame(format_column(texts), columns=("v",), split_bytes=split_bytes)["v"]
    assert (column.dtype, column.to_list()) == (dtype, expected)


@pytest.mark.parametrize("split_bytes", [10_000, 1 << 20])
def test_late_value_determines_type(read_frame, split_bytes):
    assert (
        read_frame("v\n" + "1\n" * 30_000 + "2.75\n", split_bytes=split_bytes)["v"].sum()
        == 30002.75
    )
    keys = read_frame("v\n" + "7\n" * 40_000 + "x\n", split_bytes=split_bytes)["v"]
    assert set(keys) == {"7", "x"}
    distinct = read_frame(format_column([*range(5000), "007"]), split_bytes=split_bytes)["v"]
    assert distinct[-1] == "007"


@pytest.mark.parametrize("split_bytes", [8, 1000])
def test_nan_is_not_null(read_frame, split_bytes):
    values = read_frame(format_column(["NaN", "nan", "-NAN"]), split_bytes=split_bytes)["v"]
    assert all(map(math.isnan, values))


def test_nanoseconds_are_preserved(read_frame):
    column = read_frame(format_column(["1970-01-01 00:00:00.000000001", "1970-01-01"]))["v"]
    assert column.dt.epoch("ns").to_list() == [1, 0]


@pytest.mark.parametrize(
    ("text", "delimiter", "remedy", "options", "expected"),
    [
        ("1,234", ",", "`types={'v': 'float'}`", {"types": {"v": "float"}}, 1234.0),
        ("1,234", ";", "`types={'v': 'decimal-comma'}`", {"types": {"V": "decimal-comma"}}, 1.234),
        ("1.234", ";", "`types={'v': 'float'}`", {"types": {"v": "float"}}, 1.234),
        ("1,2", ",", "`types={'v': 'text'}`", {"types": {"v": "text"}}, "1,2"),
        ("01/02/2024", ",", "`date_format", {"date_format": "%m/%d/%Y"}, JAN_2),
        ("2/1/2024 0:00", ",", "`date_format", {"date_format": "%d/%m/%Y"}, datetime(2024, 1, 2)),
        ("31/01/24", ",", "`date_format", {"date_format": "%d/%m/%y"}, JAN_31),
    ],
)
def test_ambiguity_error_names_resolving_option(
    read_frame, text, delimiter, remedy, options, expected
):
    content = format_column([text], delimiter)
    with pytest.raises(MonoidalError, match=f"column 'v' is ambiguous: '{text}'.*{remedy}"):
        read_frame(content)
    assert read_frame(content, **options)["v"].to_list() == [expected]


def test_declared_types_parse_leniently(read_frame):
    assert read_frame(format_column(["007", "NA"]), types={"v": "int"})["v"].to_list() == [7, None]
    assert read_frame(format_column(["yes", "0"]), types={"v": "bool"})["v"].to_list() == [
        True,
        False,
    ]
    dates = read_frame(
        format_column(["20240102", "2024-01-31"]), types={"v": "date"}, date_format="%Y%m%d"
    )
    assert dates["v"].to_list() == [JAN_2, JAN_31]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("1.5", "int"),
        (2**63, "int"),
        ("1e999", "float"),
        ("1e999", "decimal-comma"),
        ("1,5", "float"),
        ("2024-01-02 03:04", "date"),
    ],
)
def test_declared_type_rejects_lossy_value(read_frame, text, name):
    with pytest.raises(MonoidalError, match=f"line 2, column 'v': '{text}' is not of type {name}"):
        read_frame(format_column([text]), types={"v": name})


def test_null_option_applies_to_every_column(read_frame):
    assert read_frame("a,b\nNA,-999\nx,1\n", null=("NA", "-999")).rows() == [(None, None), ("x", 1)]


def format_file(suffix, name, value):
    if suffix == ".parquet":
        return write_parquet({name: [value], "a": ["x"]})
    if suffix == ".jsonl":
        return json.dumps({name: value, "a": "x"})
    return f"{name}, a\n{value}, x\n" if value == 2.5 else f"{name},a\n{value},x\n"


@pytest.mark.parametrize("option", ["default", "types", "columns"])
@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
@pytest.mark.parametrize("name", ["*", "^a$"])
@pytest.mark.parametrize("split_bytes", [9, 1000])
def test_column_name_is_not_a_pattern(read_frame, name, suffix, option, split_bytes):
    options = {"columns": (name,)} if option == "columns" else {}
    if option == "types" and suffix != ".parquet":
        options = {"types": {name: "float"}, "null": ("?",)}
    contents = [format_file(suffix, name, value) for value in (1, 1, 2.5)]
    frame = read_frame(*contents, suffix=suffix, split_bytes=split_bytes, **options)
    assert (frame.columns[0], frame.to_series().to_list()) == (name, [1, 1, 2.5])
    assert frame.width == (1 if option == "columns" else 2)


def test_two_digit_year_does_not_match_four_digit_format(read_frame):
    with pytest.raises(MonoidalError, match="year of two digits"):
        read_frame("day\n01/02/24\n", date_format="%d/%m/%Y")
    with pytest.raises(MonoidalError, match=r"line 2.* not of type date"):
        read_frame("day\n01/02/24\n", date_format="%d/%m/%Y", types={"day": "date"})
    assert read_frame("day\n01/02/24\n", date_format="%d/%m/%y").item().isoformat() == "2024-02-01"


@pytest.mark.parametrize("null", [(), ("?",)])
@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        (".jsonl", '{"a": 1, "": 2}'),
        (".jsonl", '{"a": [1], "": 2}'),
        (".parquet", write_parquet({"a": [1], "": [2]})),
    ],
    ids=["flat json", "nested json", "parquet"],
)
def test_empty_column_name_is_preserved(read_frame, suffix, content, null):
    assert read_frame(content, suffix=suffix, null=null).columns == ["a", ""]


@pytest.mark.parametrize("split_bytes", [7, 1000])
@pytest.mark.parametrize(
    ("decimal_point_text", "delimiter", "expected"),
    [("2.0", ",", 2.0), ("1.234", ",", 1.234), ("1,234.5", "\t", 1234.5), ("7", "|", 7.0)],
)
def test_decimal_mark_is_inferred_per_delimiter(
    read_frame, decimal_point_text, delimiter, expected, split_bytes
):
    files = format_column([decimal_point_text], delimiter), format_column(["4,0", "1.000"], ";")
    assert read_frame(*files, split_bytes=split_bytes)["v"].to_list() == [expected, 4.0, 1000.0]


@pytest.mark.parametrize("split_bytes", [7, 1000])
@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([format_column(["2.5", "4,0"], ";")], "another decimal mark"),
        ([format_column(["2.5"], ";"), format_column(["4,0"], ";")], "another decimal mark"),
        ([format_column(["2.5"], ","), format_column(["1,234"], ";")], "thousands or a fraction"),
        (
            [format_column(["31/01/2024"]), format_column(["01/31/2024"])],
            "others that begin with the",
        ),
    ],
)
def test_mixed_conventions_are_an_error(read_frame, files, message, split_bytes):
    with pytest.raises(MonoidalError, match=f"column 'v'.*{message}.*`types={{'v': 'text'}}`"):
        read_frame(*files, split_bytes=split_bytes)
