import pytest

from monoidal._internal.argument_lists import find_closing_bracket, split_arguments


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", [""]),
        (" a ,, b ", ["a", "", "b"]),
        ("f(a, [1, 2]), b", ["f(a, [1, 2])", "b"]),
        ("""'(', "a,b", c""", ["'('", '"a,b"', "c"]),
    ],
)
def test_split_ignores_commas_in_quotes_and_brackets(text, expected):
    assert split_arguments(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"), [("f()", 2), ("f(g(a), ')') or (b)", 11), ("f(g(a)", None)]
)
def test_closing_bracket_skips_nested_and_quoted_brackets(text, expected):
    assert find_closing_bracket(text, 2) == expected
