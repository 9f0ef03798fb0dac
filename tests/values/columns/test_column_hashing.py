from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monoidal.values.columns.column_hashing import hash_column
from monoidal.values.columns.conversion import to_column, to_values
from monoidal.values.hashing import hash_value

VALUE_STRATEGIES = [
    st.text(),
    st.binary(max_size=70),
    st.integers(),
    st.integers(-(2**63), 2**63 - 1),
    st.integers(0, 2**64 - 1),
    st.floats(),
    st.booleans(),
    st.dates(),
    st.datetimes(),
    st.times(),
    st.timedeltas(),
    st.decimals(places=3, min_value=-9, max_value=9),
    st.integers(-(2**63), 2**63).map(lambda unscaled: Decimal(f"{unscaled}e-1")),
    st.integers(-(2**62), 2**62).map(lambda unscaled: Decimal(f"{unscaled}e-18")),
    st.tuples(st.integers(), st.text()),
]


@given(st.one_of([st.lists(strategy | st.none()) for strategy in VALUE_STRATEGIES]))
def test_hash_column_matches_mmh3(values):
    expected = [list(hash_value(value)) for value in values]
    assert hash_column(to_column(values)).T.tolist() == expected


@pytest.mark.parametrize(
    "column",
    [
        pl.Series(["x" * length for length in range(70)])[3:],
        pl.concat(
            [pl.Series(["long enough to need a buffer"]), pl.Series(["another, in another"])]
        ),
        pl.Series(["a long string to slice", "short"]).str.slice(1, 3),
        pl.Series(["b", "a"], dtype=pl.Categorical),
        pl.Series([2**64 - 1, 3], dtype=pl.UInt64),
        pl.Series([1.25, 3], dtype=pl.Float32),
        pl.Series([Decimal(f"{n}.5") for n in (0, -64, 2**52 - 1, 2**52, -(2**52))]),
        pl.Series([Decimal(f"{n}e-2") for n in (0, 127, 129, -127, -129, -32769, 25, 300)]),
        pl.Series([-1001, 2000], dtype=pl.Datetime("ns")),
        pl.Series([-1001, 2000], dtype=pl.Datetime("ms", "Asia/Tokyo")),
        pl.Series([[1, 2], []]),
    ],
)
def test_hash_column_matches_mmh3_for_each_memory_layout(column):
    expected = [list(hash_value(value)) for value in to_values(column)]
    assert hash_column(column).T.tolist() == expected
