"""Uncommon value types, column names and arguments."""

import enum
import math
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import monoidal as m
from monoidal.values.columns.conversion import to_column, to_values

NANOSECOND_TIMES = pl.Series([1, 2, None, 3000]).cast(pl.Time)


class Suit(enum.Enum):
    SPADES = 2
    HEARTS = 1


def test_sample_with_nan_round_trips():
    sample = m.Sample(k=3)
    data = sample.dumps(sample.add_all(sample.zero(), [math.nan, 1.5, {"x": math.nan}]))
    assert sample.dumps(sample.loads(data)) == data


def test_nanosecond_times_are_hashed_and_microsecond_times_are_counted():
    assert m.ApproxDistinct()(NANOSECOND_TIMES) == 3
    assert m.Counts()(NANOSECOND_TIMES[2:]) == {time(microsecond=3): 1}


@pytest.mark.parametrize("times", [NANOSECOND_TIMES, NANOSECOND_TIMES.new_from_index(0, 600)])
def test_counts_rejects_nanosecond_times(times):
    with pytest.raises(m.MonoidalError, match="finer than a microsecond"):
        m.Counts()(times)


def test_lists_that_differ_by_nanoseconds_are_distinct():
    lists = pl.Series([[1], [2], [1]]).cast(pl.List(pl.Datetime("ns")))
    assert m.Counts()(lists) == {(pd.Timestamp(1),): 2, (pd.Timestamp(2),): 1}
    assert m.ApproxDistinct()(lists) == 2


@pytest.mark.parametrize("values", [[Suit.SPADES], [None, Suit.HEARTS, 1]])
def test_column_keeps_enums(values):
    assert to_values(to_column(values)) == values


def test_enums_are_ordered_by_value():
    suits = [Suit.SPADES, Suit.HEARTS, Suit.SPADES]
    assert list(m.Counts()(suits).items()) == [(Suit.HEARTS, 1), (Suit.SPADES, 2)]
    assert m.TopK(k=1)(suits) == [m.Max()(suits)] == [Suit.SPADES]


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (np.array(["2020-02", "NaT"], "datetime64[M]"), date(2020, 2, 1)),
        (np.array(["2020-02-01T03"], "datetime64[h]"), datetime(2020, 2, 1, 3)),
        (np.array([3], "timedelta64[D]"), timedelta(3)),
        (np.array([3], "datetime64[ns]"), pd.Timestamp(3)),
        (pd.Series([pd.Period("2020-02"), None]), pd.Period("2020-02")),
        (pd.cut(pd.Series([1, 7, 99]), [0, 5, 10]), pd.Interval(5, 10)),
        (pd.Series([1, 2], dtype="Sparse[int]"), 2),
        (pa.array([Decimal("1e45")], pa.decimal256(50, 0)), Decimal("1e45")),
    ],
)
def test_array_of_uncommon_dtype_preserves_values(array, expected):
    assert m.Max()(array) == expected


@dataclass(order=True)
class Version:
    number: int


class Unhashable:
    __hash__ = None

    def __init__(self, number):
        self.number = number

    def __lt__(self, other):
        return self.number < other.number


@pytest.mark.parametrize("value_class", [Version, Unhashable])
def test_min_by_accepts_unhashable_values(value_class):
    rows = [{"value": value_class(number), "rank": 1} for number in range(600, 0, -1)]
    assert m.MinBy("value", by="rank")(rows).number == 1


def test_structured_array_is_aggregated_as_table():
    table = np.array([(1, "a"), (2, "b")], [("n", int), ("s", "U1")])
    assert m.MaxBy(by="n")(table) == {"n": 2, "s": "b"}


@pytest.mark.parametrize("make_table", [pl.DataFrame, pl.LazyFrame, pd.DataFrame, pa.table])
def test_column_names_are_not_patterns(make_table):
    row = {"*": 1, "^a$": 2, "a": 5, "": 0}
    table = make_table({name: [value] for name, value in row.items()})
    assert [m.Sum(name)(table) for name in row] == list(row.values())
    assert m.Sample(k=1)(table) == [m.MaxBy(by="a")(table)] == [row]


@pytest.mark.parametrize(
    "dtype", [pl.Int64, pl.Float64, pl.Time, pl.Datetime("ms", "UTC"), pl.Duration("ns")], ids=str
)
def test_column_name_does_not_affect_result(dtype):
    def compute_results(name):
        table = pl.DataFrame({name: pl.Series([3000, None, 1000]).cast(dtype)})
        classes = m.Max, m.Counts, m.TopK, m.Concat, m.ApproxDistinct, m.HeavyHitters
        assert m.Max()(table.to_series()) == m.Max(name)(table)
        return [cls(name)(table) for cls in classes], m.TopK(k=1, by=name)(table)[0][name]

    assert compute_results("^a$") == compute_results("*") == compute_results("a")


def test_bitwise_and_with_null_is_null():
    rows = [{"a": 7, "b": 2}, {"a": None, "b": 1}]
    assert m.Concat().map_input("a & b")(rows) == [2]


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: m.Sum("a")(pd.DataFrame([[1, 2]], columns=["a", "a"])), "2 columns are named"),
        (lambda: m.Sum("a")(pa.table([[1], [2]], names=["a", "a"])), "2 columns are named"),
        (lambda: m.aggregate_by_key({"ab": 2}, m.Count()), "pairs"),
        (lambda: m.aggregate_by_key([(1, 2, 3)], m.Sum()), "pairs"),
        (lambda: m.aggregate_by_key(pl.DataFrame({"a": [1, 1], "b": [2, 3]}), m.Sum()), "pairs"),
        (lambda: list(m.InMapperCombiner(m.Sum()).combine([1, 2])), "pairs"),
        (lambda: m.aggregate_by_key([(1, 2)], sum), "not an aggregator"),
        (lambda: m.ByKey("a", m.Sum), "not an aggregator"),
        (lambda: m.Aggregator(max), "expected a Monoid"),
        (lambda: m.Counts()([1j, 2j]), "must be sortable"),
    ],
)
def test_invalid_call_error_names_cause(invalid_call, message):
    with pytest.raises(m.MonoidalError, match=message):
        invalid_call()


def test_numpy_and_python_ddof_have_same_description():
    assert repr(m.Variance(ddof=np.int64(0))) == repr(m.Variance(ddof=0))


def test_sum_of_signalling_nan_is_nan():
    assert math.isnan(m.Sum()([Decimal("sNaN")]))
