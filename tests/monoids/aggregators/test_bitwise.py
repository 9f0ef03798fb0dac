import operator
from functools import reduce

import duckdb
import numpy as np
import polars as pl
import pytest

import monoidal as m
from tests.support.aggregation import aggregate_by_group, evaluate_all_paths

RECORD = m.Record(all=m.BitAnd("x"), any=m.BitOr("x"), odd=m.BitXor("x"))


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64"])
def test_grouped_results_equal_duckdb(dtype):
    random = np.random.default_rng(0)
    limits = np.iinfo(dtype)
    values = pl.Series(random.integers(limits.min, limits.max, 500, dtype))
    frame = pl.DataFrame(
        {"g": random.integers(0, 200, 500), "x": values.scatter(range(0, 500, 3), None)}
    )
    rows = duckdb.sql(
        "select g, bit_and(x), bit_or(x), bit_xor(x) from frame group by g"
    ).fetchall()
    expected = {key: dict(zip(RECORD.names, bits, strict=True)) for key, *bits in rows}
    assert aggregate_by_group(RECORD, frame) == expected


@pytest.mark.parametrize("values", [[-2, 2**64 - 1], [2**200 + 5, -9], [True], [True, 6]], ids=str)
@pytest.mark.parametrize(
    ("cls", "operation"),
    [(m.BitAnd, operator.and_), (m.BitOr, operator.or_), (m.BitXor, operator.xor)],
)
def test_any_integers_equal_python(cls, operation, values):
    expected = reduce(operation, map(int, values))
    assert list(map(repr, evaluate_all_paths(cls(), values))) == [repr(expected)] * 4


@pytest.mark.parametrize("container", [list, pl.Series])
@pytest.mark.parametrize("value", [1.0, "1"])
def test_other_values_are_rejected(container, value):
    with pytest.raises(m.MonoidalError, match="expected an integer"):
        m.BitOr()(container([value]))
