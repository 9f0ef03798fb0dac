import math
import statistics
from decimal import Context, Decimal
from fractions import Fraction
from itertools import pairwise

import duckdb
import numpy as np
import polars as pl
import pytest
from hypothesis import strategies as st

import monoidal as m
from monoidal import laws
from tests.support.aggregation import aggregate_by_group, evaluate_all_paths

ROW_COUNT = 1200
RNG = np.random.default_rng(6)
STATISTICS = m.Record(
    covariance=m.Covariance("x", "y"),
    population=m.Covariance("x", "y", ddof=0),
    correlation=m.Correlation("x", "y"),
    weighted=m.WeightedMean("x", "y"),
)
COLUMNS = {
    "normal": pl.Series(RNG.normal(size=ROW_COUNT)),
    "far from zero": pl.Series(1e9 + RNG.random(ROW_COUNT)),
    "wide": pl.Series(RNG.normal(size=ROW_COUNT) * 10.0 ** RNG.integers(-100, 100, ROW_COUNT)),
    "huge": pl.Series(2**62 + RNG.integers(0, 9, ROW_COUNT)),
    "small": pl.Series(RNG.integers(-2, 3, ROW_COUNT)),
    "cents": pl.Series(RNG.integers(-9999, 9999, ROW_COUNT) / 100).cast(pl.Decimal(9, 2)),
}


def compute_dot_product(left, right):
    return sum(a * b for a, b in zip(left, right, strict=True))


def compute_deviations(values):
    mean = statistics.mean(values)
    return [value - mean for value in values]


def compute_expected(rows):
    """Return the results of `STATISTICS` from their definitions, in rational arithmetic."""
    xs, ys = (list(map(Fraction, column)) for column in rows.select("x", "y"))
    dxs = compute_deviations(xs)
    dys = compute_deviations(ys)
    comoment = compute_dot_product(dxs, dys)
    variance_product = compute_dot_product(dxs, dxs) * compute_dot_product(dys, dys)
    r_squared = comoment**2 / (variance_product or 1)
    context = Context(prec=80)
    r = float(context.sqrt(context.divide(r_squared.numerator, r_squared.denominator)))
    if comoment < 0:
        r = -r
    return {
        "covariance": float(comoment / (len(xs) - 1)) if len(xs) > 1 else None,
        "population": float(comoment / len(xs)),
        "correlation": r if variance_product else None,
        "weighted": float(compute_dot_product(xs, ys) / sum(ys)) if sum(ys) else None,
    }


@pytest.mark.parametrize(("x", "y"), [*pairwise([*COLUMNS, "normal"])])
def test_result_is_exact_value_rounded_once(x, y):
    keys = np.random.default_rng(0).integers(0, 300, ROW_COUNT)
    table = pl.DataFrame({"g": keys, "x": COLUMNS[x], "y": COLUMNS[y]})
    expected = {key: compute_expected(rows) for (key,), rows in table.group_by("g")}
    assert aggregate_by_group(STATISTICS, table) == expected


def test_null_drops_the_pair_as_in_duckdb():
    rng = np.random.default_rng(0)
    columns = {name: pl.Series(rng.normal(1, 1, ROW_COUNT)) for name in "xy"}
    for column in columns.values():
        column.scatter(np.flatnonzero(rng.random(ROW_COUNT) < 0.3), None)
    table = pl.DataFrame(columns)
    sql = "covar_samp(x, y), covar_pop(x, y), corr(x, y), weighted_avg(x, y)"
    expected = duckdb.from_arrow(table.to_arrow()).aggregate(sql).fetchall()[0]
    for result in evaluate_all_paths(STATISTICS, table.to_dicts()):
        assert [*result.values()] == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize(
    ("pairs", "expected"),
    [
        ([(1.0, None), (None, 1.0)], "[None, None, None, None]"),
        ([(3, 2)], "[None, 0.0, None, 3.0]"),
        ([(1, 1), (1, -1)], "[0.0, 0.0, None, None]"),
        ([(math.inf, 1), (1.0, 2)], "[nan, nan, nan, inf]"),
        ([(math.inf, 0), (1.0, 2)], "[nan, nan, nan, nan]"),
        ([(1, math.nan), (2, 1.0)], "[nan, nan, nan, nan]"),
        ([(1e308, 1e308), (-1e308, 1e307)], "[inf, inf, 1.0, 8.181818181818182e+307]"),
    ],
)
def test_degenerate_and_non_finite_inputs_agree_on_all_paths(pairs, expected):
    for result in evaluate_all_paths(STATISTICS, [{"x": x, "y": y} for x, y in pairs]):
        assert repr([*result.values()]) == expected


@pytest.mark.parametrize("other", [st.integers(-2, 2), st.just(Decimal("-1.50"))])
def test_infinities_with_integers_or_decimals_satisfy_laws(other):
    floats = st.sampled_from([math.inf, -math.inf, math.nan, 0.0, 1.5])
    laws.check(STATISTICS, st.fixed_dictionaries({"x": floats, "y": other}), examples=15)
