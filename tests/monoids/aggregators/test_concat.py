import numpy as np
import pytest

import monoidal as m
from monoidal import laws
from monoidal.monoids.inputs import items
from tests.monoids.aggregators.sample_data import UNUSUAL_ROWS
from tests.support.aggregation import evaluate_all_paths


def test_chunks_are_merged_in_input_order(monkeypatch):
    monkeypatch.setattr(items, "ROWS_PER_CHUNK", 512)
    numbers = np.arange(512 * 75)
    actual = m.Record(all=m.Concat(), n=m.CountDistinct(), total=m.Sum())(numbers)
    assert actual == {"all": numbers.tolist(), "n": len(numbers), "total": numbers.sum()}


def test_order_by_sorts_ties_by_value_and_nulls_last():
    rows = [{"at": 2, "s": "b"}, {"at": None, "s": "a"}, {"at": 2, "s": "a"}, {"at": 1, "s": None}]
    expected = [rows[index] for index in (3, 2, 0, 1)]
    assert evaluate_all_paths(m.Concat(order_by="at"), rows) == [expected] * 4


@pytest.mark.parametrize(
    ("values", "expected"),
    [([2, -1], "2, -1"), ([1e22, 0.5], "1e+22, 0.5"), ([True], "True"), ([None], "")],
)
def test_separator_joins_values_of_any_type(values, expected):
    assert evaluate_all_paths(m.Concat(separator=", "), values) == [expected] * 4


def test_order_by_satisfies_laws():
    aggregator = m.Record(
        rows=m.Concat(order_by="x"),
        mixed=m.Concat("mixed", order_by="at"),
        at=m.Concat("at", order_by="mixed"),
        lists=m.Concat("x", order_by="list"),
    )
    laws.check(aggregator, UNUSUAL_ROWS, examples=25)
