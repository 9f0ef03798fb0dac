import datetime as dt
import math
import statistics
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import monoidal as m
from monoidal.monoids.plan import AggregationPlan
from monoidal.monoids.small_inputs import SmallInputAggregator

AGGREGATORS = [
    m.Count(),
    m.Count(lambda value: value),
    m.Sum(),
    m.Mean(),
    m.Stddev(),
    m.Skewness(),
    m.Kurtosis(),
    m.Min(),
    m.Max(),
    m.Median(),
    m.Mode(),
    m.CountDistinct(),
    m.TopK(k=2),
    m.Record(rows=m.Count(), low=m.Min(), distinct=m.CountDistinct()),
    m.Max().where(lambda value: value is not None),
]
TIMES = pd.to_datetime(["2024-01-01 00:00:00.000000001", None, "2024-06-01"], format="ISO8601")
COLUMNS = {
    "floats": pd.Series([0.1, math.nan, 1e100, -1e100, 5e-324, -0.0]),
    "infinities": pd.Series([math.inf, 1.0, math.nan]),
    "negative zero": pd.Series([-0.0, 0.0, -0.0]),
    "only nulls": pd.Series([math.nan, math.nan]),
    "empty": pd.Series([], dtype=float),
    "float32": pd.Series([0.1, None, 7], dtype="float32"),
    "integers": pd.Series([2**63 - 1, 2**63 - 1, -(2**63), 3]),
    "uint64": pd.Series([2**64 - 1, 1], dtype="uint64"),
    "booleans": pd.Series([True, False, True]),
    "masked integers": pd.Series([2**62 + 1, None, 3], dtype="Int64"),
    "masked floats": pd.Series([0.5, None], dtype="Float64"),
    "masked booleans": pd.Series([True, None], dtype="boolean"),
    "Arrow floats": pd.Series([0.5, None], dtype="float64[pyarrow]"),
    "strings": pd.Series(["b", None, "a", "b"]),
    "categories": pd.Series(["b", None, "a"], dtype="category"),
    "objects": pd.Series([1, 2.5, None, pd.NA, math.nan], dtype=object),
    "decimals": pd.Series([Decimal("1.50"), None, Decimal("2.25")]),
    "nanoseconds": pd.Series(TIMES),
    "instants": pd.Series(TIMES.tz_localize("Europe/Paris").floor("s")),
    "durations": pd.Series([dt.timedelta(days=1), None, dt.timedelta(seconds=1)]),
    "NumPy NaN": np.array([2.0, math.nan, 1.0]),
    "NumPy strides": np.arange(10, dtype=np.int16)[::-3],
    "Polars NaN": pl.Series([2.0, math.nan, None]),
    "Arrow": pa.chunked_array([[1, None], [4]]),
}


def get_outcome(aggregator, data):
    try:
        return repr(aggregator(data))
    except m.MonoidalError as error:
        return f"error: {error}"


@pytest.mark.parametrize("name", COLUMNS)
def test_result_equals_that_of_the_vectorized_path(name, monkeypatch):
    actual = {str(each): get_outcome(each, COLUMNS[name]) for each in AGGREGATORS}
    monkeypatch.setattr(SmallInputAggregator, "aggregate", lambda self, data: None)
    assert actual == {str(each): get_outcome(each, COLUMNS[name]) for each in AGGREGATORS}


@pytest.mark.parametrize("seed", range(5))
def test_array_moments_are_exact(seed):
    random = np.random.default_rng(seed)
    values = random.normal(size=2000) * 10.0 ** random.integers(-30 * seed, 30 * seed + 1, 2000)
    stats = m.Record(sum=m.Sum(), mean=m.Mean(), stddev=m.Stddev())
    assert stats(values) == {
        "sum": math.fsum(values),
        "mean": float(sum(map(Fraction, values)) / len(values)),
        "stddev": statistics.stdev(values.tolist()),
    }


def test_groupby_does_not_use_the_vectorized_path(monkeypatch):
    monkeypatch.delattr(AggregationPlan, "update_groups")
    frame = pd.DataFrame({"k": list("aabc"), "x": [1, 2, 4, math.nan], "w": [3, 1, 1, 1]})
    groups = frame.groupby("k")
    assert groups["x"].agg(m.Mean()).equals(groups["x"].mean())
    assert groups.apply(m.WeightedMean("x", "w")).tolist()[:2] == [1.25, 4.0]
    assert groups.apply(m.Record(rows=m.Count(), values=m.Count("x")))["c"] == {
        "rows": 1,
        "values": 0,
    }


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame])
def test_errors_name_the_column(make_frame):
    frame = make_frame({"city": ["Oslo"]})
    with pytest.raises(m.MonoidalError, match="'city': it holds text"):
        m.Sum("city")(frame)
    with pytest.raises(m.MonoidalError, match="did you mean 'city'"):
        m.Max("cty")(frame)
