import pytest

from monoidal import MonoidalError
from monoidal.monoids.inputs.key_text import parse_key_text
from monoidal.values.expressions import Expression


@pytest.mark.parametrize(
    "text",
    ["x", "Departure delay", "a-b", "km/h", "delay (min)", "count(x)", "2023 - 2024", "geo.city"],
)
def test_name_remains_a_column(text):
    assert parse_key_text(text) == text
    assert parse_key_text(text, {text, "a", "b", "x"}.__contains__) == text


@pytest.mark.parametrize("text", ["a - b", "lower(a)", "a::date", '"a b"', "a is null"])
def test_sql_is_parsed_unless_a_column_has_that_name(text):
    assert parse_key_text(text) == Expression(text)
    assert parse_key_text(text, {text}.__contains__) == text


@pytest.mark.parametrize(("text", "expected"), [("a%10", Expression("a%10")), ("a-c", "a-c")])
def test_text_without_spaces_is_sql_if_its_columns_exist(text, expected):
    assert parse_key_text(text, {"a", "a-b"}.__contains__) == expected


def test_invalid_call_is_reported_as_sql():
    with pytest.raises(MonoidalError, match="cannot evaluate"):
        parse_key_text("cast(a as dat)", {"a"}.__contains__)
