import dataclasses
import functools
import operator
import pickle
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import monoidal as m

STATS = m.Record(
    n=m.Count(),
    non_null=m.Count("x"),
    total=m.Sum("x"),
    large=m.Count().where("x > 1"),
    by=m.ByKey("k", m.Max("x")),
    doubled=m.Sum(lambda row: 2).map_output(str),
)
COLUMNS = {"k": ["a", None, "a"], "x": [2**53 + 1, None, 1]}
ROWS = pl.DataFrame(COLUMNS).to_dicts()
EXPECTED = {
    "n": 3,
    "non_null": 2,
    "total": 2**53 + 2,
    "large": 1,
    "by": {"a": 2**53 + 1, None: None},
    "doubled": "6",
}
TupleRow = namedtuple("TupleRow", "k x")
DataclassRow = dataclasses.make_dataclass("DataclassRow", ["k", "x"])


@pytest.mark.parametrize(
    "data",
    [
        ROWS,
        [{"k": "a", "x": 2**53 + 1}, {}, {"x": 1, "k": "a"}],
        [TupleRow(**row) for row in ROWS],
        [DataclassRow(**row) for row in ROWS],
        [SimpleNamespace(**row) for row in ROWS],
        pl.DataFrame(COLUMNS),
        pl.LazyFrame(COLUMNS),
        pl.DataFrame(COLUMNS).to_struct(),
        pa.table(COLUMNS),
        pa.record_batch(COLUMNS),
        pd.DataFrame({"k": COLUMNS["k"], "x": pd.array(COLUMNS["x"], "Int64")}),
        pd.DataFrame(COLUMNS, dtype=object),
    ],
)
def test_every_input_type_gives_same_result(data):
    assert STATS(data) == EXPECTED
    if isinstance(data, list):
        actual = STATS(iter(data * 300))
        assert (actual["non_null"], actual["large"], actual["by"]) == (600, 300, EXPECTED["by"])


def test_nan_is_a_value_except_in_pandas():
    values = [1.0, np.nan]
    assert np.isnan(m.Sum()(np.array(values))) and np.isnan(m.Sum()(pa.array(values)))
    assert m.Sum()(pd.Series(values)) == m.Sum("x")(pd.DataFrame({"x": values})) == 1.0
    assert m.Sum()([1.0, pd.NA]) == m.Sum()(np.ma.masked_invalid(values)) == 1.0


def test_reused_row_object_is_copied():
    def generate_rows():
        row = {}
        for value in range(1000):
            row["x"] = value
            yield row

    assert m.Sum("x")(generate_rows()) == 499_500
    assert m.aggregate_by_key(((0, row) for row in generate_rows()), m.Sum("x"))[0] == 499_500


@pytest.mark.parametrize(
    "data", [ROWS, ROWS * 300, [TupleRow("a", 1)], pl.DataFrame(COLUMNS), pa.table(COLUMNS)]
)
def test_unknown_field_error_suggests_name(data):
    with pytest.raises(m.MonoidalError, match="'xx'; did you mean 'x'"):
        m.Sum("xx")(data)


def test_result_does_not_mutate_or_alias_state():
    record = m.Record(
        values=m.ToSet(), all=m.Concat(), counts=m.Counts(), bloom=m.Bloom(capacity=9)
    )
    state = record.add_all(record.zero(), [1, 2])
    first_result = record.result(state)
    assert first_result == record.result(state)
    state = record.add(state, 3)
    assert record.result(state) == record([1, 2, 3])
    assert first_result == record([1, 2])


@pytest.mark.parametrize(("aggregator", "items"), [(m.Mean(), [1, 2, 6]), (STATS, ROWS)])
def test_prepare_monoid_and_present_work_with_reduce(aggregator, items):
    monoid = aggregator.monoid
    state = functools.reduce(monoid.plus, map(aggregator.prepare, items), monoid.zero())
    assert aggregator.present(state) == aggregator(items)


def test_shared_filter_and_sum_are_computed_once():
    tested_values = []

    def record_value(value):
        tested_values.append(value)
        return True

    moments = m.Record(total=m.Sum(), mean=m.Mean(), stddev=m.Stddev())
    assert moments.where(record_value)([1, 3])["mean"] == 2.0
    assert tested_values == [1, 3]
    assert len(moments.zero()) == 2


def test_non_commutative_aggregator_preserves_chunk_order():
    assert m.Concat()(np.arange(600_000)) == list(range(600_000))
    text = m.Aggregator(m.Monoid(str, operator.add, commutative=False), prepare=str)
    assert text(range(1000)) == "".join(map(str, range(1000)))


@pytest.mark.parametrize(
    ("aggregator", "other"),
    [
        (m.Sum("x"), m.Mean("x")),
        (m.Sum("x"), m.Sum("y")),
        (m.Count().where("x > 1"), m.Count().where("x > 2")),
        (m.Max(len, name="longest"), m.Max(len, name="widest")),
    ],
)
def test_loads_rejects_other_aggregator_and_names_both(aggregator, other):
    with pytest.raises(ValueError, match="incompatible") as raised:
        aggregator.loads(other.dumps(other.zero()))
    assert repr(aggregator) in str(raised.value) and repr(other) in str(raised.value)


@pytest.mark.parametrize(
    ("aggregator", "other"), [(m.Sum(), m.Count()), (m.Count(), m.ToSet()), (STATS, m.Sum())]
)
def test_merge_rejects_state_of_other_aggregator(aggregator, other):
    with pytest.raises(ValueError, match="incompatible"):
        aggregator.merge(aggregator.zero(), other.zero())


@pytest.mark.parametrize(
    "corrupt",
    [
        pytest.param(lambda data: data[:-1], id="truncated"),
        pytest.param(lambda data: data[:9] + b"x" + data[10:], id="modified"),
        pytest.param(lambda _: pickle.dumps(1), id="pickle"),
        pytest.param(lambda _: b"", id="empty"),
    ],
)
def test_loads_rejects_corrupt_bytes(corrupt):
    data = m.Sum().dumps(m.Sum().prepare(1))
    with pytest.raises(m.MonoidalError):
        m.Sum().loads(corrupt(data))


def test_aggregator_pickles_after_use():
    stats = m.Record(by=m.ByKey("k", m.Stddev("x")), n=m.ApproxDistinct("k").where(pl.col("x") > 1))
    expected = stats(ROWS)
    unpickled = pickle.loads(pickle.dumps(stats))
    assert (unpickled(ROWS), repr(unpickled)) == (expected, repr(stats))
