"""Conditions are called disjoint only if no row satisfies both."""

import itertools
import math
import random
from datetime import date, datetime

import polars as pl
import pytest

from monoidal.values.expressions import Expression
from monoidal.values.expressions.constraints import are_disjoint, derive_constraint


def is_proved_disjoint(*sources):
    return are_disjoint(*(derive_constraint(Expression(source).tree) for source in sources))


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        ("m = 1", "m = 2", True),
        ("m = 1", "m = 1.0", False),
        ("m = 1", "d = 2", False),
        ("m = -1", "0 <= m", True),
        ("m in (1, 2)", "m not in (1, 2, 3)", True),
        ("m between 1 and 3", "m between 4 and 6", True),
        ("m between 1 and 3", "m between 3 and 6", False),
        ("m = 1 and d = 1", "m = 1 and d = 2", True),
        ("m = 1 or d = 1", "m = 2", False),
        ("m is null", "m > 1", True),
        ("m is null", "m is not null", True),
        ("id % 2 = 0", "id % 2 = 1", True),
        ("id % 2 = 0", "id % 3 = 1", False),
        ("extract(month from t) = 1", "extract(month from t) = 2", True),
        ("k like 'a%'", "not (k like 'a%')", True),
        ("late", "not late", True),
        ("k = 'JFK'", "k = 'LGA'", True),
        ("t = '2024-01-01'", "t = '2024-01-02'", True),
        ("t < date '2024-01-02'", "t >= date '2024-01-02'", True),
        ("t = '2024-01-01'", "t = '2024-01-01 00:00'", False),
        ("t = '2024-01-01'", "t = '2024-1-1'", False),
        ("t = '2024-01-01T01:00+01:00'", "t = '2024-01-01T00:00Z'", False),
        ("t = '2024-01-01T01:00'", "t = '2024-01-01T00:00Z'", False),
        ("x = 9007199254740993", "x = 9007199254740992", False),  # Equal as floats.
        (pl.col("t") == date(2024, 1, 1), "t > date '2024-01-01'", True),
        (pl.col("m").is_in([1, 2]), pl.col("m") == 3, True),
    ],
)
def test_plainly_disjoint_conditions(left, right, expected):
    assert is_proved_disjoint(left, right) == is_proved_disjoint(right, left) == expected


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("t < date '2024-01-02'", "t >= '2024-01-02'"),
        ("n <= 9007199254740992.0", "n > 9007199254740992"),
    ],
)
def test_constants_of_different_types_may_select_a_common_row(left, right):
    row = pl.DataFrame({"t": [datetime(2024, 1, 2, 5)], "n": [2**53 + 1]})
    row = row.with_columns(pl.col("t").dt.replace_time_zone("Asia/Tokyo"))
    assert Expression(f"{left} and {right}").evaluate(row).item()
    assert not is_proved_disjoint(left, right)


def make_random_condition(rng, depth):
    if depth:
        left, right = (make_random_condition(rng, rng.randrange(depth)) for _ in range(2))
        return rng.choice([f"({left} and {right})", f"({left} or {right})", f"(not {left})"])
    column = rng.choice("xxy")
    low, high = rng.randint(-1, 2), rng.randint(-1, 2)
    operator = rng.choice(["=", "!=", "<", "<=", ">", ">="])
    negation = rng.choice(["", "not"])
    templates = [
        f"({column} {operator} {low})",
        f"({low} {operator} {column})",
        f"({column} {negation} in ({low}, {high}))",
        f"({column} {negation} between {low} and {high})",
        f"({column} is {negation} null)",
    ]
    return rng.choice(templates)


def test_no_row_satisfies_conditions_that_are_proved_disjoint():
    rng = random.Random(1)
    values = [None, math.nan, *(step / 2 for step in range(-3, 6))]
    rows = pl.DataFrame(list(itertools.product(values, values)), ["x", "y"], orient="row")
    conditions = [Expression(make_random_condition(rng, 2)) for _ in range(120)]
    cases = [
        (item.text, derive_constraint(item.tree), set(item.evaluate(rows).arg_true()))
        for item in conditions
    ]
    proved = [(a, b) for a, b in itertools.combinations(cases, 2) if are_disjoint(a[1], b[1])]
    assert len(proved) > 300
    assert [(a[0], b[0]) for a, b in proved if a[2] & b[2]] == []
