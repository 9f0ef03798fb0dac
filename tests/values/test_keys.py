import enum
import math
import pickle
from collections import Counter
from datetime import UTC, datetime
from itertools import permutations
from typing import NamedTuple

import apache_beam as beam
import polars as pl
import pytest
from apache_beam.utils.timestamp import MAX_TIMESTAMP, Timestamp

import monoidal as m
from monoidal.values.columns.column_hashing import hash_column
from monoidal.values.columns.conversion import to_column, to_values
from monoidal.values.columns.grouping import group_by_keys
from monoidal.values.encoding import decode, encode, key_bytes
from monoidal.values.hashing import hash_value
from monoidal.values.keys import freeze_key


class Point(NamedTuple):
    x: object
    y: object


class Suit(enum.Enum):
    HEARTS = 1


class Level(enum.IntEnum):
    LOW = 1


class Color(enum.StrEnum):
    RED = "red"


@pytest.mark.parametrize(
    ("key", "plain_key"),
    [
        (Point(1, "a"), (1, "a")),
        (beam.Row(x=1, y="a"), (1, "a")),
        (Level.LOW, 1),
        (Color.RED, "red"),
        (Timestamp(1.5), datetime(1970, 1, 1, 0, 0, 1, 500_000, UTC)),
        ({"a": 1.0, "b": [math.nan]}, {"b": (float("nan"),), "a": 1}),
    ],
    ids=repr,
)
def test_key_has_the_hash_and_bytes_of_its_plain_form(key, plain_key):
    assert hash_value(key) == hash_value(plain_key)
    assert key_bytes(key) == key_bytes(plain_key)


def test_unequal_keys_have_different_bytes_and_hashes():
    keys = [Suit.HEARTS, 1, ("Suit", 1), {"a": 1}, {"b": 1}, (("a", 1),), (1,), {}, ()]
    assert len(set(map(key_bytes, keys))) == len(set(map(hash_value, keys))) == len(keys)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ([Point(1.0, -0.0), Point(1, 0.0), Point(True, 0.0)], "Point(x=1, y=0.0)"),
        ([Point(1, 2), (1, 2), beam.Row(x=1, y=2)], "(1, 2)"),
        ([beam.Row(x=[1.0]), beam.Row(x=[1])], "Row(x=[1])"),
        ([{"b": 1, "a": 2}, {"a": 2, "b": 1}, {"a": 2.0, "b": 1}], "{'a': 2, 'b': 1}"),
        ([Level.LOW, 1.0], "<Level.LOW: 1>"),
        ([(Suit.HEARTS, Color.RED)] * 2, "(<Suit.HEARTS: 1>, <Color.RED: 'red'>)"),
    ],
)
def test_representative_is_independent_of_order(keys, expected):
    groupings = [group_by_keys([to_column(order)], len(keys)) for order in permutations(keys)]
    assert {repr(to_values(column)) for _, (column,) in groupings} == {f"[{expected}]"}


def test_struct_column_groups_and_hashes_like_dicts():
    rows = [
        {"b": "x", "a": 0.0, "c": {"d": 1}},
        {"b": "x", "a": -0.0, "c": {"d": 1}},
        {"b": None, "a": None, "c": None},
        {"b": None, "a": None, "c": {"d": None}},
        None,
    ]
    structs = pl.Series(rows[::-1])
    assert hash_column(structs).T.tolist() == [list(hash_value(row)) for row in rows[::-1]]
    groups, (keys,) = group_by_keys([structs], len(rows))
    assert keys.dtype == structs.dtype
    sizes = dict(zip(map(repr, keys.to_list()), groups.sizes.tolist(), strict=True))
    assert sizes == Counter(map(repr, [rows[0], rows[0], *rows[2:]]))


def test_aggregate_by_key_returns_hashable_keys_unchanged():
    keys = [Point(1, 2), Level.LOW, Suit.HEARTS, beam.Row(z=3), {"a": 1}]
    counts = m.aggregate_by_key([(key, 0) for key in keys * 2], m.Count())
    assert list(map(repr, counts)) == [*map(repr, keys[:3]), "(3,)", "{'a': 1}"]
    assert set(counts.values()) == {2}


@pytest.mark.parametrize("repetitions", [1, 300])
def test_states_store_keys_as_plain_data(repetitions):
    counts = m.Counts()
    keys = [Point(1, 2), beam.Row(x=1, y=2), Level.LOW, {"b": 1, "a": [2]}] * repetitions
    plain_keys = [(1, 2), (1, 2), 1, {"a": (2,), "b": 1}] * repetitions
    state = counts.add_all(counts.zero(), keys)
    data = counts.dumps(state)
    assert data == counts.dumps(counts.add_all(counts.zero(), plain_keys))
    assert counts.result(counts.subtract(counts.loads(data), state)) == {}


def test_frozen_dict_with_nan_survives_serialization():
    key = freeze_key({"a": math.nan})
    assert {pickle.loads(pickle.dumps(key)), decode(encode(key))} == {key}


def test_infinite_timestamp_is_rejected():
    with pytest.raises(m.MonoidalError, match="outside the years 1 to 9999"):
        hash_value(MAX_TIMESTAMP)
