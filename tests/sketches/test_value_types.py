import math
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import monoidal as m
from monoidal.values.columns.conversion import to_values
from monoidal.values.encoding import encode
from tests.support.aggregation import add_each, build_group_states

SKETCHES = m.Record(
    sample=m.Theta(precision=4),
    counts=m.CountMin(error=0.5, confidence=0.8),
    seen=m.Bloom(capacity=20),
    signature=m.MinHash(num_perm=4),
    top=m.HeavyHitters(),
)
INSTANTS = pl.Series([datetime(2024, 3, day, tzinfo=UTC) for day in (31, 1, 9)])
COLUMNS = [
    pl.Series([True, False, None]),
    pl.Series([2**64 - 1, 0, 7], dtype=pl.UInt64),
    pl.Series([-0.0, math.nan, 0.0, 2.0, -math.nan, 0.1], dtype=pl.Float32),
    pl.Series([Decimal("1.50"), Decimal("-2.00"), None]),
    pl.Series(["b", "a", None, ""], dtype=pl.Categorical),
    pl.Series(["b", "a"], dtype=pl.Enum(["b", "a"])),
    pl.Series([b"\xff", b""]),
    pl.Series([date(2024, 1, 2), date(1900, 1, 1)]),
    pl.Series([time(12), time(1)]),
    pl.Series([timedelta(1), timedelta(-1)]),
    INSTANTS.dt.convert_time_zone("Europe/Paris"),
    INSTANTS.dt.cast_time_unit("ns") + pl.Series([1], dtype=pl.Duration("ns")),
    pl.Series([1, "a", 1.0, (2, None)], dtype=pl.Object),
]


@pytest.mark.parametrize("column", COLUMNS, ids=lambda column: str(column.dtype))
def test_vectorized_path_matches_scalar_path_for_each_dtype(column):
    column = column.gather([*range(len(column))] * 4)
    state = add_each(SKETCHES, to_values(column))
    columns = build_group_states(SKETCHES, column, [0] * len(column), 1, batches=3)
    assert SKETCHES.dumps(SKETCHES.plan.to_states(columns)[0]) == SKETCHES.dumps(state)
    (actual,) = to_values(SKETCHES.compute_results(columns))
    expected = SKETCHES.result(state)
    # Unlike `==`, the encoding tells 1 from 1.0, and finds NaN equal to itself.
    assert encode(actual.pop("top")) == encode(expected.pop("top")) and actual == expected


@pytest.mark.parametrize("null", [None, pd.NA, pd.NaT, np.datetime64("NaT", "s")], ids=repr)
def test_sketch_methods_skip_each_null_type(null):
    for aggregator in *SKETCHES.fields.values(), m.ApproxDistinct(), m.Quantile():
        sketch = aggregator.zero()
        sketch.add(null)
        assert sketch == aggregator.zero()
    assert null not in m.Bloom(capacity=1)(range(1000))  # Every bit is set.
    assert m.CountMin(error=0.5)(range(1000)).estimate(null) == 0
    signature = m.MinHash()([])
    signature.update(null)
    signature.update_batch([null, "a"])
    assert [signature, m.MinHash()([])] == m.MinHash().bulk([["a"], null])
