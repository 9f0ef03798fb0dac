from collections import Counter, namedtuple
from decimal import Decimal

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monoidal._internal.errors import MonoidalError
from monoidal.values.encoding import decode, encode, key_bytes

SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(),
    st.binary(),
    st.decimals(allow_nan=False),
    st.fractions(),
    st.uuids(),
    st.dates(),
    st.datetimes(),
    st.times(),
    st.timedeltas(),
)
NESTED_VALUES = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner, inner)
        | st.dictionaries(SCALARS, inner)
        | st.sets(SCALARS)
    ),
    max_leaves=8,
)


@given(NESTED_VALUES)
def test_round_trip_preserves_value_and_type(value):
    decoded = decode(encode(value))
    assert decoded == value
    assert type(decoded) is type(value)
    assert encode(decoded) == encode(value)


@pytest.mark.parametrize(
    "value", [Counter("aab"), pd.Timestamp(1, tz="UTC"), pd.Timedelta(-1), "\ud800"]
)
def test_round_trip_preserves_uncommon_values(value):
    assert repr(decode(encode(value))) == repr(value)


def test_encode_matches_documented_bytes():
    expected = "4c 04 69 01 01 73 01 61 6e 00 54 01 69 02 7f ff"
    assert encode([1, "a", None, (-129,)]).hex(" ") == expected


def test_encode_rejects_type_that_cannot_round_trip():
    with pytest.raises(MonoidalError, match="Point is not plain data"):
        encode(namedtuple("Point", "x")(1))


@pytest.mark.parametrize(
    "data", [b"", b"i", b"i\x05ab", b"L\xff\xff\xff\xff\x0f", b"L\x01" * 1000, b"n\x00n", b"X\x00"]
)
def test_decode_rejects_corrupt_bytes(data):
    with pytest.raises(MonoidalError, match="damaged"):
        decode(data)


KEYS = st.sampled_from(
    [0, -0.0, 1, 1.0, True, 0.5, Decimal("0.50"), Decimal("0.1"), 0.1, "1", b"1", None]
)


@given(st.tuples(KEYS, KEYS), st.tuples(KEYS, KEYS))
def test_key_bytes_are_equal_exactly_when_keys_are(left, right):
    assert (key_bytes(left[0]) == key_bytes(right[0])) == (left[0] == right[0])
    assert (key_bytes(left) == key_bytes(right)) == (left == right)
