from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

import monoidal as m
from monoidal.catalog.plugins import CATALOG
from monoidal.catalog.specs import parse_spec
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.persistence.definitions import deserialize_definition, serialize_definition
from monoidal.values.columns.conversion import to_values
from monoidal.values.columns.grouping import Groups


@pytest.mark.parametrize(
    ("spec", "values_by_group", "expected"),
    [
        ("sum(x) / count()", [[1, 2], [None], [3]], [1.5, None, 3.0]),
        ("sum(x) / count()", [[2**62] * 4, [1]], [2.0**62, 1.0]),
        ("sum(x) - count(x)", [[1], [2.5], [Decimal("1.10")]], [0, 1.5, Decimal("0.10")]),
        ("sum(x) * 1.5", [[Decimal("0.10")], [None]], [Decimal("0.150"), None]),
        ("regression(2 * x, x).slope", [[1, 2], [1], [None]], [2.0, None, None]),
        ("coalesce(sum(x), 0)", [[1.5], [None]], [1.5, 0]),
        ("max(x) - min(x)", [[date(2024, 1, 1), date(2024, 1, 3)], [None]], [timedelta(2), None]),
        ("count_distinct(x) / nullif(count(x), 0)", [["a", "a"], [None]], [0.5, None]),
    ],
)  # fmt: skip
def test_result_does_not_depend_on_other_groups(spec, values_by_group, expected):
    aggregator = parse_spec(spec)
    row_lists = [[{"x": value} for value in values] for values in values_by_group]
    ids = np.repeat(np.arange(len(row_lists), dtype=np.int32), list(map(len, row_lists)))
    items = Items([row for rows in row_lists for row in rows])
    states = aggregator.plan.update_groups(items, Groups(ids, len(row_lists)))
    assert repr(to_values(aggregator.compute_results(states))) == repr(expected)
    assert repr(list(map(aggregator, row_lists))) == repr(expected)


@pytest.mark.parametrize("transform", ["value * 2", pl.col("value") * 2])
def test_result_of_other_aggregator_is_named_value(transform):
    aggregator = m.Sum().map_output(transform)
    assert aggregator([1, 2]) == 6
    assert aggregator.storable
    assert not aggregator.presents_with_user_code


def test_unknown_name_is_rejected_at_construction():
    with pytest.raises(m.MonoidalError, match="no result 'totl'; did you mean 'total'"):
        m.Record(total=m.Sum()).map_output("totl * 2")


def test_definition_is_restored():
    aggregator = parse_spec("(sum(x) where y > 0) / count()")
    definition = serialize_definition(aggregator, CATALOG)
    restored = deserialize_definition(definition, CATALOG)
    assert restored([{"x": 3, "y": 1}, {"x": 5, "y": 0}]) == 1.5
