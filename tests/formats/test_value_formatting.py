import dataclasses
import datetime as dt
import json
import math
import uuid
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monoidal._internal.errors import MonoidalError
from monoidal.formats.value_formatting import (
    format_json,
    format_json_lines,
    format_text,
    format_text_column,
    to_serializable,
    to_serializable_column,
)
from monoidal.values.columns.collection_types import TupleListType

SEEDED = settings(max_examples=200, derandomize=True, deadline=None, database=None)


class Sketch:
    def __bytes__(self):
        return b"\x00\xff"


@dataclasses.dataclass
class Hit:
    item: str
    bounds: tuple


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (True, "true"),
        (-(10**5000), "-1" + "0" * 5000),
        (100.0, "100.0"),
        (-0.0, "-0.0"),
        (-math.inf, "-inf"),
        (np.float32(0.1), "0.10000000149011612"),
        (Decimal("1E+2"), "100"),
        (Decimal("-0.00"), "0"),
        (Decimal("0." + "1" * 50 + "0"), "0." + "1" * 50),
        (dt.datetime(2020, 7, 1, 12, tzinfo=ZoneInfo("Europe/Paris")), "2020-07-01T10:00:00Z"),
        (np.datetime64("2020-07-01T12:00:00.5", "ns"), "2020-07-01T12:00:00.500"),
        (dt.timedelta(days=1, seconds=90), "P1DT1M30S"),
        (Sketch(), "AP8="),
        ({3, 1, "x", None}, '[1,3,"x",null]'),
        ({"b": 1, 2: [math.inf], (1, 2): None}, '{"2":["inf"],"b":1,"[1,2]":null}'),
        ({10: 1, 2: 1, -1.5: 1}, '{"-1.5":1,"2":1,"10":1}'),
        (Hit("é", (1, 2)), '{"bounds":[1,2],"item":"é"}'),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_format_text_returns_the_documented_text(value, text):
    assert format_text(to_serializable(value)) == text


JSON_SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)


@SEEDED
@given(
    st.recursive(JSON_SCALARS, lambda inner: st.lists(inner) | st.dictionaries(JSON_SCALARS, inner))
)
def test_standard_and_recursive_json_encoders_agree(value):
    # The standard encoder cannot format a decimal.
    assert f"[{format_json(value)},1]" == format_json([value, Decimal(1)])


def test_object_without_text_or_bytes_is_rejected():
    with pytest.raises(MonoidalError, match="cannot write a object"):
        to_serializable([object()])


SCALARS = [
    (st.floats(), pl.Float64),
    (st.floats(1e-8, 1e-3) | st.floats(1e14, 1e18), pl.Float64),
    (st.floats(width=32), pl.Float32),
    (st.integers(-(2**127), 2**127 - 1), pl.Int128),
    (st.booleans(), pl.Boolean),
    (st.text(), pl.String),
    (st.binary(), pl.Binary),
    (st.decimals(-1000, 1000, places=3), pl.Decimal(38, 5)),
    (st.integers(0, 1000).map(Decimal), pl.Decimal(9, 0)),
    (st.dates(), pl.Date),
    (st.times(), pl.Time),
    (st.datetimes(), pl.Datetime("us")),
    (st.datetimes(dt.datetime(1990, 1, 1), dt.datetime(2030, 1, 1)), pl.Datetime("ns")),
    (st.datetimes(dt.datetime(1990, 1, 1), timezones=st.just(dt.UTC)), pl.Datetime("us", "UTC")),
    (st.timedeltas(dt.timedelta(-999), dt.timedelta(999)), pl.Duration("ns")),
]


@st.composite
def draw_column(draw):
    elements, dtype = draw(st.sampled_from(SCALARS))
    for nesting in draw(st.lists(st.sampled_from(["list", "struct"]), max_size=2)):
        elements |= st.none()
        if nesting == "list":
            elements, dtype = st.lists(elements, max_size=2), pl.List(dtype)
        else:
            elements = st.fixed_dictionaries({"z": elements, 'a"': st.just(1)})
            dtype = pl.Struct({"z": dtype, 'a"': pl.Int8})
    return draw(st.lists(elements | st.none(), min_size=1, max_size=4)), dtype


@SEEDED
@given(draw_column())
def test_typed_column_is_formatted_like_its_values(column):
    values, dtype = column
    typed_column = pl.Series(values, dtype=dtype).alias("^v.*$")
    assert format_text_column(typed_column).to_list() == [format_text(value) for value in values]
    lines = format_json_lines(typed_column.to_frame(), [typed_column.name]).to_list()
    assert lines == [format_json({"^v.*$": value}) for value in values]
    for line in lines:
        json.loads(line, parse_constant=pytest.fail)


@st.composite
def draw_map_column(draw):
    """Return the rows as dicts, and as a column of lists of key-value structs."""
    keys, key_dtype = draw(st.sampled_from(SCALARS))
    values, value_dtype = draw(st.sampled_from(SCALARS))
    dicts = st.dictionaries(keys.filter(lambda key: key == key), values | st.none(), max_size=3)
    rows = draw(st.lists(dicts | st.none(), min_size=1, max_size=3))
    lists = [
        None if row is None else [{"key": key, "value": value} for key, value in row.items()]
        for row in rows
    ]
    dtype = pl.List(pl.Struct({"key": key_dtype, "value": value_dtype}))
    return rows, pl.Series("^v.*$", lists, dtype)


@SEEDED
@given(draw_map_column())
def test_maps_and_tuple_lists_are_formatted_like_their_values(example):
    dicts, lists = example
    as_map = lists.cast(pl.Map(*(field.dtype for field in lists.dtype.inner.fields)))
    tuples = [None if row is None else [*row.items()] for row in dicts]
    for typed_column, values in [(as_map, dicts), (TupleListType.wrap_column(lists), tuples)]:
        column, values = to_serializable_column(typed_column), to_serializable(values)
        assert column.dtype == typed_column.dtype
        assert format_text_column(column).to_list() == [format_text(value) for value in values]
        assert format_json_lines(column.to_frame(), ["v"]).to_list() == [
            format_json({"v": value}) for value in values
        ]


@SEEDED
@given(st.floats(allow_nan=False))
def test_float_text_round_trips(value):
    assert float(format_text(value)).hex() == value.hex()
