import decimal
import math
import statistics
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from itertools import permutations

import numpy as np
import polars as pl
import pytest

import monoidal as m
from monoidal.values.columns.conversion import to_column
from tests.support.aggregation import build_state

INF = math.inf
NAN = math.nan


def evaluate_by_each_api(aggregator, values):
    """Return the results for a list, for a column, and for one key. `values` may be empty."""
    return [
        aggregator(values),
        aggregator(to_column(values)),
        m.aggregate_by_key([(0, value) for value in values or [None]], aggregator)[0],
    ]


@pytest.mark.parametrize(
    ("aggregator", "values", "expected"),
    [
        (m.Sum(), [2**62] * 3, 3 * 2**62),
        (m.Sum(), [2**200, -1], 2**200 - 1),
        (m.Sum(), [2**126] * 4 + [5], 2**128 + 5),
        (m.Sum(), [Decimal(f"{'9' * 36}.99")] * 2, Decimal(f"1{'9' * 36}.98")),
        (m.Sum(), [-(2**63), -(2**63), 5], 5 - 2**64),
        (m.Sum(), [1e100, 1.0, -1e100], 1.0),
        (m.Sum(), [1e308, 1e308, -1e308], 1e308),
        (m.Sum(), [1e308, 1e308], INF),
        (m.Sum(), [5e-324, 5e-324], 1e-323),
        (m.Sum(), [INF, -INF], NAN),
        (m.Sum(), [-INF, 1.0], -INF),
        (m.Sum(), [NAN, 1.0], NAN),
        (m.Sum(), [-0.0], 0.0),
        (m.Sum(), [2**53 + 1, 0.5, 0.5], 2.0**53 + 2),
        (m.Sum(), [True, True], 2),
        (m.Sum(), [Decimal("1.10"), Decimal("-2.20")], Decimal("-1.10")),
        (m.Sum(), [Decimal("1.10"), Decimal("2.2"), 1], Decimal("4.30")),
        (m.Sum(), [Fraction(1, 3), 1], Fraction(4, 3)),
        (m.Sum(), [timedelta(1), timedelta(hours=1)], timedelta(hours=25)),
        (m.Mean(), [timedelta(1), timedelta(2)], timedelta(hours=36)),
        (m.Mean(), [0.1, 0.1, 0.1], 0.1),
        (m.Mean(), [1e308, 1e308], 1e308),
        (m.Mean(), [INF, 1.0], INF),
        (m.Mean(), [Decimal("0.1"), Decimal("0.2")], 0.15),
        (m.Variance(), [1e9 + 1, 1e9 + 2, 1e9 + 3], 1.0),
        (m.Variance(), [2**60 + 1, 2**60 + 2, 2**60 + 3], 1.0),
        (m.Variance(), [1e200, -1e200], INF),
        (m.Variance(), [INF, 1.0], NAN),
        (m.Variance(), [3.0], None),
        (m.Variance(ddof=0), [3.0], 0.0),
        (m.Stddev(ddof=0), [1e200, -1e200], 1e200),
        (m.Stddev(), [Decimal("0.1"), Decimal("0.2"), Decimal("0.3")], 0.1),
        (m.Max(), [1, 1.0], 1),
        (m.Max(), [NAN, 1], NAN),
        (m.Max(), [NAN, INF], NAN),
        (m.Min(), [NAN, 1.0], 1.0),
        (m.Min(), [-0.0, 0.0], 0.0),
        (m.Max(), [2**53 + 1, 2.0**53], 2**53 + 1),
        *[
            (aggregator, values, None)
            for aggregator in (m.Sum(), m.Mean(), m.Max())
            for values in ([], [None, None])
        ],
    ],
)
def test_edge_case_is_exact_in_every_order(aggregator, values, expected):
    orders = list(map(list, permutations(values)))
    results = [result for order in orders for result in evaluate_by_each_api(aggregator, order)]
    assert set(map(repr, results)) == {repr(expected)}
    assert len({aggregator.dumps(build_state(aggregator, order)) for order in orders}) == 1


@pytest.mark.parametrize(
    ("dtype", "value"), [(np.int32, 2 * 10**9), (np.uint64, 2**64 - 1), (np.int8, 127)]
)
def test_narrow_integers_do_not_overflow(dtype, value):
    values = np.array([value, value], dtype)
    assert m.Sum()(values) == m.Sum()(list(values)) == 2 * value


def test_sum_ignores_decimal_context():
    with decimal.localcontext(prec=3):
        assert (
            evaluate_by_each_api(m.Sum(), [Decimal("1000000.01")] * 3)
            == [Decimal("3000000.03")] * 3
        )


RNG = np.random.default_rng(1)
ROW_COUNT = 6000
DISTRIBUTIONS = {
    "log-normal": RNG.lognormal(size=ROW_COUNT),
    "cancelling": RNG.normal(1e9, 1, ROW_COUNT) * RNG.choice([-1, 1], ROW_COUNT),
    "one binade, so many ties": RNG.uniform(1, 2, ROW_COUNT),
    "wide": RNG.normal(size=ROW_COUNT) * 10.0 ** RNG.integers(-150, 150, ROW_COUNT),
    "subnormal": RNG.normal(size=ROW_COUNT) * 1e-310,
    "small integers": RNG.integers(-9, 9, ROW_COUNT),
    "large integers": RNG.integers(-(2**63), 2**63 - 1, ROW_COUNT),
}


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_groups_match_standard_library_exactly(distribution):
    keys = np.random.default_rng(3).integers(0, ROW_COUNT // 4, ROW_COUNT).tolist()
    values = DISTRIBUTIONS[distribution].tolist()
    stats = m.Record(
        sum=m.Sum(), mean=m.Mean(), var=m.Variance(), sd=m.Stddev(), pop=m.Stddev(ddof=0)
    )
    groups = {}
    for key, value in zip(keys, values, strict=True):
        groups.setdefault(key, []).append(value)
    assert m.aggregate_by_key(zip(keys, values, strict=True), stats) == {
        key: {
            "sum": (math.fsum if type(group[0]) is float else sum)(group),
            "mean": float(statistics.mean(group)),
            "var": float(statistics.variance(group)) if len(group) > 1 else None,
            "sd": statistics.stdev(group) if len(group) > 1 else None,
            "pop": statistics.pstdev(group),
        }
        for key, group in groups.items()
    }


def test_sum_of_several_chunks_matches_fsum():
    values = np.random.default_rng(2).normal(size=1_200_000)
    assert m.Sum()(values) == math.fsum(values)


@pytest.mark.parametrize(
    ("aggregator", "values", "message"),
    [
        (m.Sum("x"), pl.DataFrame({"x": ["1", "n/a"]}), "'x'.*'n/a'"),
        (m.Mean(), ["1"], "'1' is not a number"),
        (m.Sum(), [timedelta(1), 1], "durations and numbers"),
        (m.Max(), [1, "a"], "cannot be compared"),
        (m.Max(), [1j, 2j], "cannot be compared"),
        (m.Sum(), [Decimal("1e999999999")], "exponent"),
    ],
)
def test_unsuitable_value_is_rejected(aggregator, values, message):
    with pytest.raises(m.MonoidalError, match=message):
        aggregator(values)
