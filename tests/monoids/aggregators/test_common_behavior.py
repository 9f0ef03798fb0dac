"""What several built-in aggregators have in common: input types, stored states and `repr`."""

import datetime as dt
import math
from collections import Counter
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pytest

import monoidal as m
from monoidal.monoids import envelope
from monoidal.values.columns.conversion import to_rows
from tests.monoids.aggregators.sample_data import COLUMNS, ROW_COUNT, make_random_integers
from tests.support.aggregation import add_each, aggregate_by_group, build_state


@pytest.mark.parametrize("key_bound", [2, 700])
@pytest.mark.parametrize(
    "value", ["ties", "decimals", "dates", "strings", "long_prefix", "booleans"]
)
def test_results_match_duckdb(value, key_bound):
    keys = make_random_integers(key_bound, seed=0)
    table = pl.DataFrame({"g": keys, "v": COLUMNS[value], "r": make_random_integers(200, seed=1)})
    table[np.arange(0, ROW_COUNT, 5), "v"] = table[np.arange(0, ROW_COUNT, 7), "r"] = None
    aggregator = m.Record(
        distinct=m.CountDistinct("v"),
        min=m.Min("v"),
        max=m.Max("v"),
        exists=m.Exists("r > 150"),
        for_all=m.ForAll("r < 199"),
        ordered=m.Concat("v", order_by="r"),
        counts=m.Counts("v"),
        values=m.ToSet("v"),
        common=m.MostCommon("v", 3),
    )
    relation = duckdb.from_arrow(table.to_arrow()).aggregate(
        """g, count(distinct v), min(v), max(v), bool_or(r > 150), bool_and(r < 199),
        coalesce(list(v order by r nulls last, v) filter (v is not null), [])""",
        "g",
    )
    expected = {}
    for key, *results in relation.fetchall():
        counts = Counter(sorted(results[-1]))
        expected[key] = [*results, dict(counts), set(counts), counts.most_common(3)]
    actual = aggregate_by_group(aggregator, table)
    assert {key: [*row.values()] for key, row in actual.items()} == expected


NUMBERS = pl.Series([3, 1, None, 3, 2, 1, 3])
TYPED_COLUMNS = [
    *map(NUMBERS.cast, [pl.UInt8, pl.Float32, pl.Boolean, pl.Decimal(5, 2)]),
    *(NUMBERS.cast(dtype(unit)) for dtype in (pl.Datetime, pl.Duration) for unit in ("ms", "ns")),
    *map(NUMBERS.cast(pl.String).cast, [pl.Binary, pl.Categorical, pl.Enum([*"321"])]),
    NUMBERS.cast(pl.Datetime("us")).dt.replace_time_zone("Asia/Kolkata"),
    (NUMBERS * 1000).cast(pl.Time),
    NUMBERS.cast(pl.UInt64) * 2**62,
    pl.Series([number and number << 100 for number in NUMBERS], dtype=pl.Int128),
    pl.Series([None] * 7),
    pl.Series([[2], [1, 2], None, [2], [], [1], [None]]),
    pl.Series([[number, 1] for number in NUMBERS], dtype=pl.Array(pl.Int8, 2)),
]


@pytest.mark.parametrize("column", TYPED_COLUMNS, ids=lambda column: str(column.dtype))
def test_vectorized_path_matches_scalar_path_for_each_dtype(column):
    table = pl.DataFrame({"g": [0, 0, 1, 0, 2, 2, 0], "v": column, "id": range(7)})
    aggregator = m.Record(
        max=m.Max("v"),
        top=m.TopK("v", 2),
        first=m.MinBy("v", "id"),
        max_row=m.MaxBy(by="v"),
        values=m.ToSet("v"),
        counts=m.Counts("v"),
        common=m.MostCommon("v", 2),
        sample=m.Sample("v", 2),
        sample_rows=m.Sample(k=2),
        sample_by_id=m.Sample("v", 2, "id"),
        unordered=m.Concat("v"),
        ordered=m.Concat("v", order_by="id"),
        ordered_rows=m.Concat(order_by="v"),
    )
    expected = {}
    for (key,), rows in table.group_by("g"):
        scalar_state = add_each(aggregator, to_rows(rows))
        assert aggregator.dumps(build_state(aggregator, rows)) == aggregator.dumps(scalar_state)
        expected[key] = aggregator.result(scalar_state)
    assert aggregate_by_group(aggregator, table) == expected


def test_most_common_value_may_lead_in_neither_merged_state():
    most_common = m.MostCommon(k=1)
    state = most_common.merge(build_state(most_common, "aaabb"), build_state(most_common, "cccbb"))
    assert most_common.result(state) == [("b", 4)]


def test_decimal_nan_is_the_largest_value():
    assert math.isnan(m.Max()([Decimal(1), Decimal("NaN"), Decimal(2)]))
    assert m.BottomK(k=1)([Decimal(1), Decimal("NaN"), Decimal(0)]) == [0]


@pytest.mark.parametrize("aggregator", [m.Max(), m.TopK(k=1)], ids=repr)
def test_naive_and_aware_times_are_incomparable(aggregator):
    with pytest.raises(m.MonoidalError, match="cannot be compared"):
        aggregator([dt.datetime(2024, 1, 1), dt.datetime(2024, 1, 1, tzinfo=dt.UTC)])


CORRUPT_RANKED_VALUES = [{}, [1], [(1, None)], [(1, 2), (3, 4)], [((1, 2), 3, ("a",))]]
CORRUPT_COUNTS = [{1: 0}, {None: 1}, {1: 2**63}]
CORRUPT_TAGGED_KEYS = [(), ("set", 1), ("dict", "a")]


@pytest.mark.parametrize(
    ("aggregator", "data"),
    [
        (m.Counts("x"), {"a": 0}),
        (m.ToSet("x"), {None: 1}),
        (m.Concat("x"), [None]),
        (m.Concat("x", order_by="y"), ["ab"]),
        (m.Concat("x", order_by="y"), [(None, 1)]),
        *((m.MinBy("x", "y"), data) for data in CORRUPT_RANKED_VALUES),
        *((m.Sample("x"), data) for data in CORRUPT_COUNTS),
        *((m.Sample("x"), {key: 1}) for key in CORRUPT_TAGGED_KEYS),
    ],
    ids=repr,
)
def test_loads_rejects_corrupt_state(aggregator, data):
    with pytest.raises(m.MonoidalError, match="damaged"):
        aggregator.loads(envelope.dumps(aggregator.description, data))


def test_negative_count_loads_but_has_no_result():
    sample = m.Sample("x")
    state = sample.loads(envelope.dumps(sample.description, {1: -1}))
    with pytest.raises(m.MonoidalError, match="below zero"):
        sample.result(state)


@pytest.mark.parametrize(
    "call",
    [
        "MaxBy('page', by='at')",
        "TopK('x', k=3)",
        "MostCommon('s', k=10)",
        "Histogram('x', edges=[0.0, 10.0])",
        "Histogram('x', width=0.1)",
        "Exists('x > 1')",
        "Correlation('x', other='y')",
        "WeightedMean('x', weight='n')",
        "Sample('x', k=3, by='id', seed=7)",
    ],
)
def test_repr_is_the_constructor_call(call):
    assert repr(eval(f"m.{call}")) == call
