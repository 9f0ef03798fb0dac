import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monoidal.patterns.text.tokenizer import Tokenizer
from tests.patterns.text.oracles import split_words

LINES = pl.Series(["Oat Milk,,EGGS", ""])


@given(st.lists(st.none() | st.text("aZ9 '\u2019_-é\u0301字İ\U00010400\U0001f600\n\0"), max_size=6))
def test_default_words_are_runs_of_letters_digits_and_marks(lines):
    expected = [(index, word) for index, line in enumerate(lines) for word in split_words(line)]
    sliced_column = pl.Series(["before", *lines], dtype=pl.String)[1:]
    assert Tokenizer().tokenize(sliced_column).rows() == expected


@pytest.mark.parametrize(
    ("pattern", "keep_case", "expected"),
    [
        ("[^,]*", False, ["oat milk", "eggs"]),
        ("[A-Z]+", False, ["oat", "milk", "eggs"]),
        ("[A-Z]+", True, ["O", "M", "EGGS"]),
        (None, True, ["Oat", "Milk", "EGGS"]),
    ],
)
def test_pattern_and_keep_case_determine_words(pattern, keep_case, expected):
    actual = Tokenizer(pattern, keep_case).tokenize(LINES).rows()
    assert actual == [(0, word) for word in expected]
