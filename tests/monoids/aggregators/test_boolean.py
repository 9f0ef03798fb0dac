import polars as pl
import pytest

import monoidal as m
from tests.support.aggregation import evaluate_all_paths

ROWS = [{"late": False, "x": 0}, {"late": True, "x": 3}, {"late": None, "x": None}]


@pytest.mark.parametrize(
    "condition",
    ["late", "x > 1", pl.col("x") > 1, lambda row: row["x"]],
    ids=["field", "sql", "polars", "function"],
)
@pytest.mark.parametrize(
    ("rows", "exists", "for_all"),
    [(ROWS, True, False), (ROWS[1:], True, True), (ROWS[2:], None, None)],
)
def test_quantifiers_skip_null_conditions(condition, rows, exists, for_all):
    aggregator = m.Record(exists=m.Exists(condition), for_all=m.ForAll(condition))
    assert evaluate_all_paths(aggregator, rows) == [{"exists": exists, "for_all": for_all}] * 4


def test_non_boolean_field_is_rejected():
    with pytest.raises(m.MonoidalError, match="'x': a condition must be true or false"):
        m.Exists("x")(ROWS)
