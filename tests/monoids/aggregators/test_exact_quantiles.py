import datetime as dt
import math
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

import monoidal as m
from tests.support.aggregation import aggregate_by_group, assert_paths_agree, evaluate_all_paths

PROBABILITIES = [0.5, 0, 1, 0.25, 0.251, 0.25, 0.999, 1 / 3]
GENERATORS = {
    "floats": lambda rng, size: rng.normal(size=size),
    "ascending": lambda rng, size: np.arange(size) / 3,
    "repeated": lambda rng, size: rng.zipf(1.5, size) % 1000 - 5,
}
START = dt.datetime(2024, 1, 1)


@pytest.mark.parametrize("group_count", [1, 7, 3000])
@pytest.mark.parametrize("generator", GENERATORS)
def test_quantiles_equal_numpy(generator, group_count):
    rng = np.random.default_rng(0)
    values = GENERATORS[generator](rng, 9000)
    group_ids = rng.integers(group_count, size=len(values))
    frame = pl.DataFrame({"g": group_ids, "x": values})
    actual = aggregate_by_group(m.Quantile("x", PROBABILITIES, exact=True), frame)
    assert actual == {
        group: np.quantile(values[group_ids == group], PROBABILITIES).tolist()
        for group in set(group_ids)
    }


@pytest.mark.parametrize(
    "dtype",
    [
        pl.Float32,
        pl.Int128,
        pl.Boolean,
        pl.Decimal(20, 3),
        pl.Date,
        pl.Time,
        pl.Datetime("ms", "Europe/Paris"),
        pl.Datetime("ns"),
        pl.Duration("us"),
    ],
    ids=str,
)
def test_scalar_and_vectorized_paths_agree(dtype):
    values = pl.Series(np.random.default_rng(1).integers(0, 900, 400) * 1000).cast(dtype)
    record = m.Record(median=m.Median(), all=m.Quantile(q=PROBABILITIES, exact=True), mode=m.Mode())
    assert_paths_agree(record, values, [0, 1, 2, 3, 0, 50, 300, 0])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 2, 3, 4], 2.5),
        ([1, None, 2.5, Decimal(9)], 2.5),
        ([Decimal("0.1"), Decimal("0.2")], 0.15),
        ([Decimal("0.1"), math.inf], math.inf),
        ([-1e308, 1e308], 0.0),
        ([-0.0, -0.0], 0.0),
        ([1.0, 2.0, math.nan], 2.0),
        ([1.0, math.nan], math.nan),
        ([10**400, 10**401], math.inf),
        ([None], None),
        (
            [pd.Timestamp(900), pd.Timestamp(4999)],
            pd.Timestamp(2900),
        ),
    ],
    ids=repr,
)
def test_median_of_edge_cases(values, expected):
    assert set(map(repr, evaluate_all_paths(m.Median(), values))) == {repr(expected)}


@pytest.mark.parametrize(
    "values",
    [
        [dt.date(2020, 1, 1), dt.date(2020, 1, 2)],
        [START, START + dt.timedelta(microseconds=3)],
        [dt.timedelta(1), dt.timedelta(2), dt.timedelta(4), dt.timedelta(-9)],
        [dt.time(1), dt.time(2)],
    ],
    ids=["dates", "timestamps", "durations", "times"],
)
def test_median_of_times_equals_duckdb(values):
    query = "select median(x) from unnest(?) t(x)"
    ((expected,),) = duckdb.connect().execute(query, [values]).fetchall()
    assert evaluate_all_paths(m.Median(), values) == [expected] * 4


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["a", "b"], "needs numbers or times; got 'a'"),
        ([1, 2, 3, "b"], "needs numbers or times; got 'b'"),
        ([1, 2, START], "cannot be compared"),
    ],
)
@pytest.mark.parametrize("repeats", [1, 600])
def test_unsupported_values_are_rejected(values, message, repeats):
    with pytest.raises(m.MonoidalError, match=message):
        m.Median()(values * repeats)


def test_mode_equals_polars():
    rng = np.random.default_rng(2)
    frame = pl.DataFrame({"g": rng.integers(99, size=900), "x": rng.integers(6, size=900)})
    frame = frame.with_columns(x=pl.when(pl.col("g") != 5).then("x"))
    expected = frame.group_by("g").agg(pl.col("x").mode().min())
    assert aggregate_by_group(m.Mode("x"), frame) == dict(expected.rows())


def test_one_state_is_shared_with_counts():
    record = m.Record(a=m.Mode(), b=m.Median(), c=m.Quantile(q=0.9, exact=True), d=m.Counts())
    assert len(record.plan.accumulators) == 1


def test_sketch_keeps_its_stored_description():
    assert repr(m.Quantile("x", exact=False)) == "Quantile('x', q=0.5)"
    with pytest.raises(m.MonoidalError, match="`exact` must be true or false; got 'no'"):
        m.Quantile(exact="no")


@pytest.mark.parametrize("specs", [["median(x)", "mode(x)"], ["mode(x)", "median(x)"]])
def test_csv_column_is_read_as_numbers(run_command, specs):
    options = [f"-a{spec.partition('(')[0]}={spec}" for spec in specs]
    result = run_command("aggregate -", *options, stdin=b"x\n3.1\n3.10\n3.9\n4.1\n")
    header, row = (line.split(",") for line in result.assert_success().splitlines())
    assert dict(zip(header, row, strict=True)) == {"median": "3.5", "mode": "3.1"}
