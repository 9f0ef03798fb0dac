import math
from decimal import Decimal, localcontext
from fractions import Fraction

import duckdb
import numpy as np
import polars as pl
import pytest

import monoidal as m
from tests.support.aggregation import (
    add_each,
    aggregate_by_group,
    assert_paths_agree,
    evaluate_all_paths,
)

SHAPE = m.Record(skewness=m.Skewness("x"), kurtosis=m.Kurtosis("x"))
FIT = m.Regression("y", "x")
GENERATORS = {
    "floats": lambda rng, size: rng.normal(size=size),
    "large mean": lambda rng, size: rng.lognormal(size=size) + 1e12,
    "huge": lambda rng, size: rng.normal(size=size) * 1e300,
    "tiny": lambda rng, size: rng.normal(size=size) * 1e-80,
    "subnormal": lambda rng, size: rng.normal(size=size) * 1e-320,
    "all exponents": lambda rng, size: rng.normal(size=size) * 10 ** rng.uniform(-300, 300, size),
    "small integers": lambda rng, size: rng.integers(-9, 9, size),
    "int64": lambda rng, size: np.append(rng.integers(-(2**63), 2**63, size - 1), -(2**63)),
    "decimals": lambda rng, size: [Decimal(f"{n}e-3") for n in rng.integers(-9999, 9999, size)],
    "wide decimals": lambda rng, size: [
        Decimal(f"{n}{0:019}.5") for n in rng.integers(0, 99, size)
    ],
}


def make_frame(generator):
    rng = np.random.default_rng(0)
    generate = GENERATORS[generator]
    return pl.DataFrame(
        {"g": np.arange(240) % 20, "x": generate(rng, 240), "y": generate(rng, 240)}
    )


def query_duckdb(rows, aggregates):
    relation = duckdb.connect().from_arrow(pl.DataFrame(rows).to_arrow())
    return relation.aggregate(aggregates).to_arrow_table().to_pylist()[0]


def subtract_mean(values):
    fractions = list(map(Fraction, values))
    mean = sum(fractions) / len(fractions)
    return mean, [value - mean for value in fractions]


def compute_shape(values):
    """The textbook formulas, from deviations."""
    n = len(values)
    _, deviations = subtract_mean(values)
    m2, m3, m4 = (sum(deviation**order for deviation in deviations) / n for order in (2, 3, 4))
    square = m3**2 / m2**3 * n * (n - 1) / (n - 2) ** 2
    with localcontext(prec=60):
        magnitude = float((Decimal(square.numerator) / square.denominator).sqrt())
    kurtosis = ((n + 1) * (m4 / m2**2 - 3) + 6) * (n - 1) / ((n - 2) * (n - 3))
    return {"skewness": -magnitude if m3 < 0 else magnitude, "kurtosis": float(kurtosis)}


def compute_fit(ys, xs):
    (mean_y, dy), (mean_x, dx) = subtract_mean(ys), subtract_mean(xs)
    slope = math.sumprod(dx, dy) / math.sumprod(dx, dx)
    residuals = [y - slope * x for x, y in zip(dx, dy, strict=True)]
    r2 = 1 - math.sumprod(residuals, residuals) / math.sumprod(dy, dy)
    return {"slope": float(slope), "intercept": float(mean_y - slope * mean_x), "r2": float(r2)}


@pytest.mark.parametrize("generator", GENERATORS)
def test_results_are_rounded_once(generator):
    frame = make_frame(generator)
    expected = {
        key: {"shape": compute_shape(rows["x"]), "fit": compute_fit(rows["y"], rows["x"])}
        for (key,), rows in frame.group_by("g")
    }
    assert aggregate_by_group(m.Record(shape=SHAPE, fit=FIT), frame) == expected


@pytest.mark.parametrize("generator", GENERATORS)
def test_scalar_and_vectorized_paths_agree(generator):
    rows = make_frame(generator).to_struct()
    assert_paths_agree(m.Record(shape=SHAPE, fit=FIT), rows, [0, 1, 2, 3, 4, 30])


@pytest.mark.parametrize("values", [[1], [1, 2], [1, 2, 4], [1, 2, None, 4, 9], [3, 3, 3, 3]])
def test_shape_follows_duckdb(values):
    rows = [{"x": value} for value in values]
    expected = query_duckdb(rows, "skewness(x) as skewness, kurtosis(x) as kurtosis")
    assert evaluate_all_paths(SHAPE, rows) == [pytest.approx(expected)] * 4


@pytest.mark.parametrize(
    "pairs",
    [[(1, 2)], [(1, 2), (1, 3)], [(1, 2), (2, 2)], [(1, 2), (2, 4), (3, 9), (None, 1), (7, None)]],
)
def test_regression_follows_duckdb(pairs):
    rows = [{"x": x, "y": y} for x, y in pairs]
    fit = query_duckdb(
        rows, "regr_slope(y, x) slope, regr_intercept(y, x) intercept, regr_r2(y, x) r2"
    )
    expected = None if fit["intercept"] is None else pytest.approx(fit)
    assert evaluate_all_paths(FIT, rows) == [expected] * 4


@pytest.mark.parametrize("value", [math.inf, -math.inf, math.nan])
def test_non_finite_value_gives_nan_until_it_is_subtracted(value):
    record = m.Record(shape=SHAPE, fit=FIT)
    rows = [{"x": x, "y": 1 / x} for x in (0.1, 0.2, 0.4, 0.9)]
    outlier = {"x": value, "y": 1.0}
    for result in evaluate_all_paths(record, [*rows, outlier]):
        assert np.isnan([*result["shape"].values(), *result["fit"].values()]).all()
    state = record.subtract(add_each(record, [outlier, *rows]), record.prepare(outlier))
    assert record.dumps(state) == record.dumps(add_each(record, rows))


def test_sums_are_shared():
    assert len(m.Record(shape=SHAPE, sd=m.Stddev("x")).plan.accumulators) == 4
    assert len(m.Record(fit=FIT, r=m.Correlation("y", "x")).plan.accumulators) == 5
