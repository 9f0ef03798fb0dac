import math
import threading
from decimal import Decimal
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from hypothesis import strategies as st

import monoidal as m
from monoidal import laws
from tests.support.aggregation import aggregate_by_group, evaluate_all_paths

EDGES = [-2.0, -0.5, 0.0, 0.1, 3.0]


def test_edges_match_numpy():
    rng = np.random.default_rng(5)
    table = pl.DataFrame({"g": rng.integers(0, 9, 3000), "x": rng.normal(0, 4, 3000).round(1)})
    edges = [-math.inf, *EDGES, math.inf]
    expected = {
        key: dict(zip(edges, np.histogram(rows["x"], edges)[0].tolist(), strict=False))
        for (key,), rows in table.group_by("g")
    }
    assert aggregate_by_group(m.Histogram("x", EDGES), table) == expected


@pytest.mark.parametrize("width", ["0.1", "0.07", "2.5", "3"])
@pytest.mark.parametrize("number_type", [float, Decimal])
def test_decimal_literal_on_an_edge_starts_its_bin(width, number_type):
    literals = [Decimal(n).scaleb(-2) for n in range(-1500, 1500)]
    lower_edges = [float(Fraction(x) // Fraction(width) * Fraction(width)) for x in literals]
    expected = {edge: lower_edges.count(edge) for edge in sorted(set(lower_edges))}
    for result in evaluate_all_paths(
        m.Histogram(width=float(width)), list(map(number_type, literals))
    ):
        assert [*result.items()] == [*expected.items()]


@pytest.mark.parametrize(
    ("histogram", "values", "expected"),
    [
        (m.Histogram(edges=[0, 1, 2]), [None], "{0.0: 0, 1.0: 0}"),
        (m.Histogram(width=1), [None], "{}"),
        (m.Histogram(edges=[0, 1]), [-0.0, 1.0, math.nan], "{0.0: 1, 1.0: 1, nan: 1}"),
        (m.Histogram(width=1), [math.inf, -math.inf, -5e-324], "{-inf: 1, -1.0: 1, inf: 1}"),
        (m.Histogram(width=10), [2**63 - 1], "{9223372036854775800: 1}"),
        (m.Histogram(width=10), [-(2**63)], "{-9223372036854775810: 1}"),
        (m.Histogram(edges=[0, 2**54]), [2**54 - 1], "{0.0: 1}"),
        (m.Histogram(), ["b", "a", "b"], "{'a': 1, 'b': 2}"),
    ],
)
def test_unusual_values_are_binned_alike_on_all_paths(histogram, values, expected):
    assert set(map(repr, evaluate_all_paths(histogram, values))) == {expected}


@pytest.mark.parametrize("numbers", [st.floats(), st.integers()], ids=["floats", "integers"])
def test_edges_and_width_satisfy_laws(numbers):
    aggregator = m.Record(edges=m.Histogram(edges=EDGES), width=m.Histogram(width=3))
    laws.check(aggregator, numbers | st.none(), examples=15)


def test_field_function_runs_in_calling_thread():
    threads = set()

    def record_thread(value):
        threads.add(threading.current_thread())
        return value

    histogram = m.Histogram(record_thread, width=500)
    assert histogram(range(1000)) == {0: 500, 500: 500}
    assert threads == {threading.current_thread()}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: m.Histogram("x", 10), "`edges` must be increasing"),
        (lambda: m.Histogram("x", [1, 1]), "`edges` must be increasing"),
        (lambda: m.Histogram("x", "ab"), "`edges` must be increasing"),
        (lambda: m.Histogram("x", [10**400]), "`edges` must be increasing"),
        (lambda: m.Histogram("x", [0, 1], width=1), "not both"),
        (lambda: m.Histogram("x", width=0), "`width` must be"),
        (lambda: m.Histogram("x", width="1"), "`width` must be"),
        (
            lambda: m.Histogram("x", width=1)(pl.DataFrame({"x": ["a"]})),
            "'x': bins require numbers",
        ),
    ],
)
def test_invalid_argument_or_input_is_rejected(call, message):
    with pytest.raises(m.MonoidalError, match=message):
        call()
