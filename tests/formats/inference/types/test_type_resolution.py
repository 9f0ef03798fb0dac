"""The type that a reader gives a column, for each use that a job can make of it."""

import json
import math
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monoidal._internal.errors import MonoidalError
from monoidal.values.column_uses import ColumnUses, Use

LONG_DECIMAL = "12345678901234567.89"


@pytest.fixture(params=[6, 1 << 20], ids=["many splits", "one split"])
def read_values(request, read_frame):
    """Read the column `v` of a CSV file with one line for each of `texts`."""

    def read_values(texts, use, delimiter=",", **options):
        lines = [f"k{delimiter}v", *(f"k1{delimiter}{text}" for text in texts)]
        options |= {"uses": ColumnUses(common=use), "split_bytes": request.param}
        return read_frame("\n".join(lines) + "\n", columns=("v",), **options)["v"].to_list()

    return read_values


@pytest.mark.parametrize("use", [Use.ORDERED, Use.NUMERIC, Use.UNKNOWN])
@pytest.mark.parametrize(
    ("texts", "line", "value"),
    [
        (["9", "100", "25", "1O"], 5, "1O"),
        (["kg", "9.5", "NA", "100"], 2, "kg"),
        (["31.01.2024", "soon", "01.02.2024"], 3, "soon"),
    ],
)
def test_text_among_numbers_is_reported_with_its_line(read_values, texts, line, value, use):
    with pytest.raises(
        MonoidalError, match=rf"000.csv, line {line}: .*'{value}'.*`types={{'v': 'text'}}`"
    ):
        read_values(texts, use)


@pytest.mark.parametrize(
    ("texts", "value"),
    [
        (["$9", "$100"], r"\$100"),
        (["9%", "100%"], "100%"),
        (["9 kg", "100 kg"], "100 kg"),
        (["9", "(5)"], r"\(5\)"),
        (["09", "100"], "09"),
        (["28.02.2024", "30.02.2024"], "30.02.2024"),
    ],
)
def test_decorated_numbers_are_not_ordered_as_text(read_values, texts, value):
    with pytest.raises(MonoidalError, match=f"such as '{value}'"):
        read_values(texts, Use.ORDERED)
    assert read_values(texts, Use.UNKNOWN) == texts


@pytest.mark.parametrize(
    ("texts", "use", "options"),
    [
        (["Dune", "1984", "Emma"], Use.ORDERED, {}),
        (["Dune", "1984", "Emma"], Use.UNKNOWN, {}),
        (["00123", "94105", "10001"], Use.ORDERED, {}),
        (["7", "7", "7", "x"], Use.KEY, {}),
        (["9", "100", "1O"], Use.COPIED | Use.COUNTED, {}),
        (["9", "100", "1O"], Use.ORDERED, {"types": {"v": "text"}}),
    ],
)
def test_text_with_some_numbers_stays_text(read_values, texts, use, options):
    assert read_values(texts, use, **options) == texts


@pytest.mark.parametrize(
    "texts",
    [["7/20/69"], ["1,234"], ["01/02/2024"], ["31/01/2024", "01/31/2024"], ["2.5", "4,0"]],
)
def test_ambiguity_matters_only_if_values_are_used(read_values, texts):
    assert read_values([*texts, "NA"], Use.COPIED, ";") == [*texts, None]
    counted = read_values([*texts, "NA"], Use.COUNTED, ";")
    assert [value is None for value in counted] == [False] * len(texts) + [True]
    with pytest.raises(MonoidalError, match=r"000\.csv.*`types={'v': 'text'}`"):
        read_values(texts, Use.KEY, ";")


@pytest.mark.parametrize("texts", [["3.1", "3.10", "3.9"], ["3.9", "3.10"], ["250.0", "250.00"]])
@pytest.mark.parametrize("use", [Use.KEY, Use.UNKNOWN])
def test_versions_are_not_rounded_to_numbers(read_values, texts, use):
    with pytest.raises(MonoidalError, match=f"line 3: .*'{texts[1]}'.*`types={{'v': 'text'}}`"):
        read_values(texts, use)
    assert read_values(texts, Use.COPIED) == texts
    assert read_values(texts, Use.NUMERIC) == list(map(float, texts))
    assert read_values(texts, Use.KEY, types={"v": "float"}) == list(map(float, texts))


@pytest.mark.parametrize(
    "texts", [["2.50", "19.99", "3"], ["2.5", "19.99", "3.0"], ["1.5", "1.5e10"]]
)
def test_consistently_printed_numbers_are_valid_keys(read_values, texts):
    assert read_values(texts, Use.KEY) == list(map(float, texts))


@pytest.mark.parametrize("use", [Use.COPIED, Use.NUMERIC, Use.KEY, Use.UNKNOWN])
@pytest.mark.parametrize(
    "text",
    [LONG_DECIMAL, "-99999999999999.99", "0.12345678901234567891", "1" * 30 + "." + "1" * 30],
)
def test_long_decimal_keeps_its_digits(read_values, text, use):
    assert read_values(["0.125", text, "NA"], use) == [Decimal("0.125"), Decimal(text), None]


@pytest.mark.parametrize(
    ("text", "delimiter"),
    [
        ("12,345,678,901,234,567.89", "\t"),
        ("12.345.678.901.234.567,89", ";"),
        (f" {LONG_DECIMAL} ", ","),
    ],
)
def test_long_decimal_with_grouping_keeps_its_digits(read_values, text, delimiter):
    assert read_values([text, "7"], Use.NUMERIC, delimiter) == [Decimal(LONG_DECIMAL), 7]


def test_seventeen_digits_are_exact_unless_computed_with(read_values):
    text = "12345678.123456789"
    assert read_values([text], Use.COPIED) == [Decimal(text)]
    assert read_values([text], Use.NUMERIC) == [float(text)]
    assert read_values([text, "1e-7"], Use.COPIED) == [float(text), 1e-7]


@pytest.mark.parametrize("split_bytes", [12, 1000])
@pytest.mark.parametrize("use", [Use.COPIED, Use.NUMERIC])
def test_long_decimal_in_json_lines_keeps_its_digits(read_frame, use, split_bytes):
    content = f'{{"v": 0.1}}\n{{"v": {LONG_DECIMAL}}}\n{{"v": 3}}\n'
    frame = read_frame(
        content, suffix=".jsonl", uses=ColumnUses(common=use), split_bytes=split_bytes
    )
    assert frame["v"].to_list() == [Decimal("0.1"), Decimal(LONG_DECIMAL), 3]


@given(st.from_regex(r"-?(0|[1-9][0-9]{0,19})\.[0-9]{1,22}", fullmatch=True))
def test_json_numbers_keep_their_digits(read_frame, text):
    uses = ColumnUses(common=Use.COPIED)
    value = read_frame(f'{{"v": {text}}}\n', suffix=".jsonl", uses=uses).item()
    assert Decimal(str(value)) == Decimal(text)


def test_long_decimal_nested_in_json_keeps_its_digits(read_frame):
    frame = read_frame(f'{{"v": [0.1, {LONG_DECIMAL}]}}\n', suffix=".jsonl")
    assert frame["v"].to_list() == [[0.1, Decimal(LONG_DECIMAL)]]


@pytest.mark.parametrize("split_bytes", [12, 1000])
def test_non_finite_json_strings_are_floats_among_numbers(read_frame, split_bytes):
    def read_json(values):
        content = "".join(json.dumps({"v": value}) + "\n" for value in values)
        return read_frame(content, suffix=".jsonl", split_bytes=split_bytes)["v"].to_list()

    assert read_json([1.5, "inf", None, "-inf"]) == [1.5, math.inf, None, -math.inf]
    assert math.isnan(read_json([1, "NaN"])[1])
    assert read_json(["NaN", "inf"]) == ["NaN", "inf"]


def test_declared_decimal_is_exact(read_values):
    values = read_values(["19.99", "007.5", "NA"], Use.KEY, types={"v": "decimal"})
    assert values == [Decimal("19.99"), Decimal("7.5"), None]
    with pytest.raises(MonoidalError, match=r"line 3.*'x' is not of type decimal"):
        read_values(["1", "x"], Use.KEY, types={"v": "decimal"})


@pytest.mark.parametrize("split_bytes", [6, 1000])
@pytest.mark.parametrize("columns", [("v",), ("v", "n")])
@pytest.mark.parametrize(
    ("texts", "numbers", "expected"),
    [
        (["N14", "NA", "N15"], ["1", "2", "NA"], ["N14", None, "N15"]),
        (["N14", "NA", "N15"], ["1", "2", "3"], ["N14", "NA", "N15"]),
        (["N14", "NA", "N15"], ["1", "NA", "x"], ["N14", "NA", "N15"]),
        (["N14", "NA", "N15"], ["1", "2", "NULL"], ["N14", "NA", "N15"]),
        (['"N14"', '"NA"', "NA"], ["1", "2", "NA"], ["N14", "NA", None]),
        (["US", "NA", "DE"], ["1", "2", "NA"], ["US", "NA", "DE"]),
        (["EMEA", "NA", "Other"], ["1", "2", "NA"], ["EMEA", "NA", "Other"]),
        (["US", "NA", r"\N"], ["1", "NA", r"\N"], ["US", "NA", None]),
        (["Ann", "None", "-"], ["1", "None", "-"], ["Ann", "None", "-"]),
    ],
)
def test_marker_in_text_is_null_if_typed_columns_have_it(
    read_frame, texts, numbers, expected, columns, split_bytes
):
    content = "v,n\n" + "".join(f"{v},{n}\n" for v, n in zip(texts, numbers, strict=True))
    assert read_frame(content, columns=columns, split_bytes=split_bytes)["v"].to_list() == expected


def test_markers_are_inferred_across_files(read_frame):
    files = "v,n\nN14,1\nNA,2\n", "other;n;v\nx;NA;N15\n"
    assert read_frame(*files, columns=("v",))["v"].to_list() == ["N14", None, "N15"]
    assert read_frame(*files, columns=("v",), types={"v": "text"})["v"][1] == "NA"


def test_column_of_only_markers_follows_the_other_columns(read_frame):
    uses = ColumnUses(common=Use.COUNTED)
    assert read_frame("v,n\nNA,1\nNA,NA\n", columns=("v",), uses=uses)["v"].count() == 0


@pytest.mark.parametrize(
    ("text", "date_format", "expected"),
    [
        ("7/20/69", "%m/%d/%y", date(1969, 7, 20)),
        ("7/20/68", "%m/%d/%y", date(2068, 7, 20)),
        ("7/20/70", "%D", date(1970, 7, 20)),
        ("7/20/69 20:17", "%D %H:%M", datetime(1969, 7, 20, 20, 17)),
        ("7/20/2069", "%m/%d/%Y", date(2069, 7, 20)),
        ("1/1/69 00:30+0100", "%m/%d/%y %H:%M%z", datetime(1968, 12, 31, 23, 30, tzinfo=UTC)),
        ("1/1/70 00:30+0100", "%m/%d/%y %H:%M%z", datetime(1969, 12, 31, 23, 30, tzinfo=UTC)),
        ("12/31/68 23:30-0100", "%m/%d/%y %H:%M%z", datetime(2069, 1, 1, 0, 30, tzinfo=UTC)),
    ],
)
def test_two_digit_year_follows_python(read_values, text, date_format, expected):
    assert read_values([text], Use.ORDERED, date_format=date_format) == [expected]
