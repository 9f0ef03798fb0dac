from decimal import Decimal

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from monoidal.formats.inference.types.digits import measure_number_rounding, measure_rounding
from monoidal.formats.inference.types.type_candidates import find_type_candidates


@given(st.lists(st.floats(allow_nan=False), min_size=1))
def test_printed_floats_are_not_rounded(numbers):
    text = pl.Series(list(map(repr, numbers)))
    assert not measure_rounding(text)
    assert not find_type_candidates(text).rounding


@given(st.from_regex(r"-?(0|[1-9][0-9]{0,19})\.[0-9]{1,22}", fullmatch=True))
def test_rounding_agrees_with_python_decimals(text):
    rounding = measure_rounding(pl.Series([text]))
    assert bool(rounding) == (Decimal(text) != Decimal(repr(float(text))))
    assert rounding == measure_number_rounding(text)
    assert bool(find_type_candidates(pl.Series([text])).rounding) == (
        rounding.name == "SIGNIFICANT"
    )
