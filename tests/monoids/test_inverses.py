"""Subtraction: the interface, users' inverses, and the errors."""

import math
import operator
import pickle
import random
import statistics
from decimal import Decimal
from fractions import Fraction

import numpy as np
import polars as pl
import pytest

import monoidal as m
from monoidal.catalog.registry import REGISTRY
from monoidal.catalog.specs import parse_spec
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.state_codecs import encode_states
from monoidal.values.columns.conversion import to_column
from monoidal.values.columns.grouping import Groups

XOR = m.Monoid(int, operator.xor, commutative=True, inverse=lambda state: state)
INTEGER_SUM = m.Monoid(int, operator.add, commutative=True, inverse=operator.neg)


def aggregate(aggregator, items):
    return aggregator.add_all(aggregator.zero(), items)


def subtract(aggregator, items, removed_items):
    return aggregator.subtract(aggregate(aggregator, items), aggregate(aggregator, removed_items))


def aggregate_column(aggregator, values):
    return aggregator.plan.update_groups(
        Items(to_column(values)), Groups.create_single(len(values))
    )


def subtract_columns(aggregator, items, removed_items):
    """Return the result of the vectorized path."""
    inverse = aggregator.invert_groups(aggregate_column(aggregator, removed_items))
    parts = [aggregate_column(aggregator, items), inverse]
    difference = aggregator.plan.merge_groups(parts, Groups.create_single(2))
    aggregator.validate_not_below_zero(difference)
    return aggregator.compute_results(difference)


@pytest.mark.parametrize(("monoid", "expected"), [(XOR, 12 ^ 3), (INTEGER_SUM, 15)])
def test_user_inverse_undoes_merge(monoid, expected):
    aggregator = m.Record(n=m.Count(), value=m.Aggregator(monoid))
    assert aggregator.result(subtract(aggregator, [12, 10, 3], [10])) == {"n": 2, "value": expected}


def test_monoid_of_aggregator_has_its_inverse():
    aggregator = m.Record(n=m.Count(), value=m.Aggregator(INTEGER_SUM))
    state = aggregate(aggregator, [4, 5])
    monoid = aggregator.monoid
    assert monoid.plus(state, monoid.invert(state)) == monoid.zero()


def test_monoid_without_inverse_rejects_invert():
    with pytest.raises(m.MonoidalError, match="has no inverse"):
        m.Max().monoid.invert(1)


def test_error_names_member_without_inverse():
    aggregator = m.Record(n=m.Count(), worst=m.Max("x").where("x > 0"))
    assert not aggregator.has_inverse
    with pytest.raises(m.MonoidalError, match=r"from worst=Max\('x'\): it has no inverse"):
        aggregator.subtract(aggregator.zero(), aggregator.zero())


def test_error_names_member_below_zero():
    aggregator = m.Record(n=m.Count(), known=m.Count("x"))
    with pytest.raises(m.MonoidalError, match=r"known=Count\('x'\) is below zero"):
        subtract(aggregator, [{"x": None}], [{"x": 1}])


def test_null_in_state_column_is_zero_state():
    (bound,) = m.Count().plan.accumulators
    inverses = bound.invert_groups(pl.Series([None, 2, None, -3, 0]))
    assert inverses.to_list() == [None, -2, None, 3, 0]
    assert bound.compare_groups_to_zero(inverses).tolist() == [0, -1, 0, 1, 0]


def test_unpickled_counts_still_distinguish_representations():
    counts = m.Counts()
    state = pickle.loads(pickle.dumps(aggregate(counts, [1, 1.0])))
    state = counts.subtract(state, counts.prepare(1))
    assert repr(counts.result(state)) == "{1.0: 1}"


def test_registered_aggregators_with_an_inverse():
    names = {name for name, cls in REGISTRY.items() if parse_spec(cls.example).has_inverse}
    sums = "sum mean weighted_mean variance stddev skewness kurtosis vector_sum vector_mean"
    counts = "count counts to_set count_distinct most_common mode median histogram sample count_min"
    assert names >= {"covariance", "correlation", "regression", *sums.split(), *counts.split()}
    assert not names & {"min", "max", "quantile", "approx_distinct", "heavy_hitters", "exists"}


@pytest.mark.parametrize(
    ("aggregator", "items", "removed_items", "expected"),
    [
        (m.Sum(), [1, 2, 0.5], [0.5], 3),
        (m.Sum(), [0.1, math.inf, -math.inf, math.nan], [math.nan, -math.inf], math.inf),
        (m.Sum(), [0.1, 0.2, math.inf, 1e300], [math.inf, 1e300], math.fsum([0.1, 0.2])),
        (m.Sum(), [Decimal("1.5"), Decimal("0.125")], [Decimal("0.125")], Decimal("1.5")),
        (m.Sum(), [Fraction(1, 3), 2], [Fraction(1, 3)], 2),
        (m.Sum(), [math.nan], [math.nan], None),
        (m.Counts(), [1, 1.0, True], [1], {1.0: 2}),
        (m.Counts(), [2.5, Decimal("2.50")], [Decimal("2.50")], {2.5: 1}),
        (m.CountDistinct(), ["a", "a", "b"], ["a", "b"], 1),
        (m.Histogram(edges=[0, 1]), [0.5, 7, math.nan], [0.5, math.nan], {0.0: 0, 1.0: 1}),
        (m.ByKey(None, m.Sum().where(lambda x: x > 1)), [1, 1, 2], [1, 2], {1: None}),
    ],
)
def test_result_depends_only_on_remaining_items(aggregator, items, removed_items, expected):
    assert repr(aggregator.result(subtract(aggregator, items, removed_items))) == repr(expected)


def test_sliding_variance_equals_statistics_module():
    generator = random.Random(0)
    values = [generator.random() * 10.0 ** generator.randint(-20, 20) for _ in range(200)]
    variance = m.Variance()
    state = aggregate(variance, values[:5])
    for end in range(5, len(values)):
        state = variance.add(state, values[end])
        state = variance.subtract(state, variance.prepare(values[end - 5]))
        assert variance.result(state) == statistics.variance(values[end - 4 : end + 1])


@pytest.mark.parametrize("subtract_items", [subtract, subtract_columns])
@pytest.mark.parametrize(
    ("aggregator", "items", "removed_items"),
    [
        (m.Count(), [1], [1, 2]),
        (m.Sum(), [1.0], [1.0, 2.0]),
        (m.Sum(), [1.0, 2.0], [math.inf]),
        (m.Sum(), [1, 2], [1.0]),
        (m.Sum(), [5], [3]),
        (m.Sum(), [5.0, math.nan], [3.0]),
        (m.Sum(), [1, 2.5], [2.25]),
        (m.Sum(), [Decimal("1.50"), Decimal("2.50")], [Decimal("1.5")]),
        (m.Counts(), ["a", "a"], ["b"]),
        (m.Counts(), [1, 1], [1.0]),
        (m.Sample(), [0.5, 0.5], [1.5]),
        (m.CountMin(), ["a", "a"], ["b"]),
        (m.CountMin(error=0.1), ["a"] * 200, ["b"]),
        (m.ByKey(lambda x: x > 0, m.Sum()), [5, -1], [3]),
    ],
    ids=repr,
)
def test_difference_below_zero_is_rejected(aggregator, items, removed_items, subtract_items):
    with pytest.raises(m.MonoidalError, match=f"{type(aggregator).__name__}.* is below zero"):
        subtract_items(aggregator, items, removed_items)


def test_inverse_has_no_result():
    total = m.Sum()
    inverse = total.loads(total.dumps(total.monoid.invert(total.prepare(2.5))))
    with pytest.raises(m.MonoidalError, match="below zero"):
        total.result(inverse)
    assert total.result(total.add_all(inverse, [2.5, 4])) == 4


def test_state_of_another_aggregator_is_rejected():
    with pytest.raises(m.MonoidalError, match="incompatible states"):
        m.Sum().subtract(m.Sum().zero(), m.Counts().zero())


@pytest.mark.parametrize("value", [1, 1.0, Decimal("0.01")])
def test_sum_of_one_type_stores_no_term_counts(value):
    total = m.Sum()
    (states,) = aggregate_column(total, [value] * 3)
    header_and_one_digit = 13 + 4
    assert len(encode_states(total.plan.accumulators[0], states)[0]) == header_and_one_digit


@pytest.mark.parametrize("subtract_items", [subtract, subtract_columns])
@pytest.mark.parametrize(
    "aggregator",
    [
        m.Aggregator(XOR),
        m.Aggregator(m.Monoid(int, operator.xor, commutative=True, dtype="int64", inverse=abs)),
        m.Aggregator(
            m.Monoid(
                lambda: (0, np.zeros(2)),
                lambda a, b: (a[0] + b[0], a[1] + b[1]),
                commutative=True,
                inverse=lambda state: (-state[0], -state[1]),
            ),
            prepare=lambda value: (value, np.ones(2)),
            present=operator.itemgetter(0),
        ),
    ],
    ids=["scalar", "compiled", "arrays"],
)
def test_key_of_user_monoid_is_removed_with_its_last_row(aggregator, subtract_items):
    by_key = m.ByKey(None, aggregator)
    difference = subtract_items(by_key, [3, 3, 5], [3, 3])
    result = by_key.result(difference) if subtract_items is subtract else difference.to_list()[0]
    assert result == {5: 5}
