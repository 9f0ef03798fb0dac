"""Each result of a sliding range equals the aggregator applied to the items of that range."""

import math
import operator
from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

import monoidal as m
from monoidal.catalog.registry import REGISTRY
from monoidal.catalog.specs import parse_spec
from monoidal.monoids.accumulator import Accumulator
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.sliding import vectorized_windows, window_results
from monoidal.monoids.sliding.window_results import compute_window_results, iter_window_results
from monoidal.sketches.base.sketch_base import Sketch
from monoidal.sketches.heavy_hitters.aggregator import HeavyHittersAccumulator
from monoidal.values.columns.conversion import concat_columns, to_column, to_values
from monoidal.values.columns.grouping import Groups
from monoidal.values.columns.ranges import Ranges, concat_ranges

ROW_COUNT = 240


class MutableSet(Accumulator):
    def zero(self):
        return set()

    def add(self, state, value):
        state.add(value)
        return state

    def merge(self, state, other):
        state |= other
        return state


def compose_maps(a, b):
    return a[0] * b[0] % 1009, (a[1] * b[0] + b[1]) % 1009


INTEGER_SUM = m.Monoid(int, operator.add, commutative=True, inverse=operator.neg)
CONCATENATION = m.Monoid(str, operator.add, commutative=False)
AFFINE_MAPS = m.Monoid(lambda: (1, 0), compose_maps, commutative=False, dtype=("int64", "int64"))
AGGREGATORS = {
    name: parse_spec(entry.example)
    for name, entry in sorted(REGISTRY.items())
    if name != "heavy_hitters"
} | {
    "record": m.Record(n=m.Count(), mean=m.Mean("x"), sd=m.Stddev("x"), top=m.TopK("s", 2)),
    "filtered record": m.Record(median=m.Median("x"), last=m.Max("s")).where("i > 2"),
    "nested record": m.Record(inner=m.Record(n=m.CountDistinct("s"), values=m.Concat("i"))),
    "mapped record": m.Record(a=m.ToSet("i"), n=m.Count("x")).map_output(lambda r: len(r["a"])),
    "by key": m.ByKey("s", m.Record(low=m.Min("x"), total=m.Sum("i"))),
    "counted by key": m.ByKey("b", m.Mean("x")),
    "medians by key": m.ByKey("s", m.Record(a=m.Median("x"), b=m.Max("i")).where("i > 0")),
    "distinct by two keys": m.ByKey("i", m.ByKey("b", m.CountDistinct("s"))),
    "concat by key": m.ByKey("b", m.Concat("i")).where("s = 'a'"),
    "min of decimals": m.Min("d"),
    "ordered concat": m.Concat("s", separator=""),
    "exact quantiles": m.Quantile("i", [0, 0.3, 1], exact=True),
    "median of times": m.Median("t"),
    "median of decimals": m.Median("d"),
    "sum of decimals": m.Sum("d"),
    "max of times": m.Max("t"),
    "mode of floats": m.Mode("x"),
    "distinct floats": m.CountDistinct("x"),
    "dense approx_distinct": m.ApproxDistinct("t", precision=6),
    "sum of mixed types": m.Sum("mixed"),
    "counts of mixed types": m.Counts("mixed"),
    "min of mixed types": m.Min("mixed"),
    "sample of rows": m.Sample(k=2).map_input(pl.struct("s", "i")),
    "sample by id": m.Sample("s", k=2, by="t"),
    "only nulls": m.Record(total=m.Sum("nothing"), values=m.ToSet("nothing")),
    "user group": m.Aggregator(INTEGER_SUM).map_input("i"),
    "user ordered": m.Aggregator(CONCATENATION).map_input("s"),
    "user mutable": m.Aggregator(MutableSet()).map_input("i"),
    "user compiled": m.Aggregator(AFFINE_MAPS, lambda i: (i + 7, i)).map_input("i"),
}


def make_table(seed):
    generator = np.random.default_rng(seed)

    def draw(*values):
        choices = [*values, *[None] * (1 + len(values) // 8)]
        return to_column([choices[i] for i in generator.integers(len(choices), size=ROW_COUNT)])

    floats = generator.normal(size=100).round(1).tolist()
    columns = {
        "x": draw(*floats, 0.0, -0.0, 1e100, math.nan, math.inf),
        "y": draw(*floats),
        "i": draw(*range(-3, 9)),
        "s": draw(*"abcdefg"),
        "b": draw(True, True, False),
        "t": draw(*(datetime(2024, 1, 1) + timedelta(hours=7 * i) for i in range(90))),
        "v": draw([1.0, 2.5], [-1.0, 0.1], [1e30, 3.0]),
        "d": draw(Decimal("1.50"), Decimal("-0.25"), Decimal("7.00")),
        "mixed": draw(1, 1.0, 2.5, Decimal("2.50"), 2**70),
        "nothing": draw(),
    }
    return pl.DataFrame(columns)


def make_ranges(seed):
    """Return the trailing windows of three keys, with ties, gaps and empty windows."""
    generator = np.random.default_rng(seed)
    steps = generator.choice([0, 1, 2, 20], ROW_COUNT, p=[0.3, 0.4, 0.28, 0.02])
    steps[[20, 200]] = 1000
    times = np.cumsum(steps)
    labels = np.sort(np.append(times, generator.integers(times[-1], size=20)))
    return Ranges(np.searchsorted(times, labels - 90), np.searchsorted(times, labels))


def compute_directly(aggregator, table, ranges):
    rows = table[concat_ranges(ranges.starts, ranges.lengths)]
    ids = np.repeat(np.arange(len(ranges), dtype=np.int32), ranges.lengths)
    states = aggregator.plan.update_groups(Items(rows), Groups(ids, len(ranges)))
    return aggregator.compute_result_columns(states)


def merge_window_results(aggregator, states, ranges):
    chunks = iter_window_results(aggregator, states, ranges)
    return list(map(concat_columns, zip(*chunks, strict=True)))


def describe_value(value):
    """Distinguish 1 from 1.0, and make NaN equal to itself."""
    if isinstance(value, Sketch):
        return value
    return repr(sorted(value) if isinstance(value, set) else value)


def assert_columns_equal(actual, expected):
    assert [(c.name, c.dtype) for c in actual] == [(c.name, c.dtype) for c in expected]
    for actual_column, expected_column in zip(actual, expected, strict=True):
        actual_values = list(map(describe_value, to_values(actual_column)))
        assert actual_values == list(map(describe_value, to_values(expected_column)))


@pytest.fixture(params=["whole", "chunked"])
def seed(request, monkeypatch):
    if request.param == "whole":
        return 0
    monkeypatch.setattr(window_results, "MIN_SEGMENT_ROWS", 60)
    monkeypatch.setattr(vectorized_windows, "MAX_CHUNK_BYTES", 50_000)
    monkeypatch.setattr("monoidal.monoids.sliding.by_key_windows._KEYS_PER_CHUNK", 200)
    return 1


@pytest.mark.parametrize("name", AGGREGATORS)
def test_results_equal_brute_force(name, seed):
    aggregator, table, ranges = AGGREGATORS[name], make_table(seed), make_ranges(seed)
    actual = compute_window_results(aggregator, Items(table), ranges.starts, ranges.ends)
    assert_columns_equal(actual, compute_directly(aggregator, table, ranges))


@pytest.mark.parametrize("name", AGGREGATORS)
def test_results_of_pane_states_equal_brute_force(name):
    aggregator, table = AGGREGATORS[name], make_table(2)
    panes = Groups(np.arange(ROW_COUNT, dtype=np.int32) // 20, ROW_COUNT // 20)
    ends = np.arange(panes.count + 6)
    ranges = Ranges((ends - 5).clip(0, panes.count), ends.clip(0, panes.count))
    states = aggregator.plan.update_groups(Items(table), panes)
    expected = compute_directly(aggregator, table, ranges.map_offsets(panes.offsets))
    assert_columns_equal(merge_window_results(aggregator, states, ranges), expected)


@pytest.mark.parametrize("name", ["record", "median", "ordered concat", "user ordered"])
def test_leading_states_stand_for_earlier_items(name, seed):
    aggregator, table = AGGREGATORS[name], make_table(seed)
    earlier = aggregator.plan.update_groups(Items(table[:100]), Groups.create_single(100))
    ends = np.arange(ROW_COUNT - 100 + 1)
    starts = np.where(ends < 120, 0, 120)
    actual = compute_window_results(aggregator, Items(table[100:]), starts, ends + 1, earlier)
    ranges = Ranges(np.where(starts, starts + 99, 0), ends + 100)
    assert_columns_equal(actual, compute_directly(aggregator, table, ranges))


@pytest.mark.parametrize("name", ["record", "count", "to_set", "user group"])
@pytest.mark.parametrize(
    ("row_count", "starts", "ends"),
    [(0, [], []), (9, [], []), (0, [0, 0], [0, 0]), (9, [4, 9], [4, 9]), (200, [3, 50], [90, 160])],
)
def test_few_items_or_ranges(name, row_count, starts, ends):
    aggregator, table = AGGREGATORS[name], make_table(3).head(row_count)
    ranges = Ranges(starts, ends)
    actual = compute_window_results(aggregator, Items(table), ranges.starts, ranges.ends)
    expected = compute_directly(aggregator, table, ranges)
    assert repr(list(map(to_values, actual))) == repr(list(map(to_values, expected)))


@pytest.mark.parametrize("pane_size", [1, 300, 2500])
@pytest.mark.parametrize(
    "aggregator",
    [m.Quantile(q=[0, 0.0001, 0.5, 0.99, 1]), m.ApproxDistinct(), m.ApproxDistinct(precision=5)],
    ids=str,
)
def test_large_sketches_equal_fresh_ones(aggregator, pane_size):
    generator = np.random.default_rng(0)
    parts = [generator.normal(size=6000), generator.random(3000) + 1e6, np.arange(6000) % 900]
    values = pl.Series(np.concatenate(parts))
    panes = Groups(np.arange(len(values), dtype=np.int32) // pane_size, len(values) // pane_size)
    bounds = np.sort(generator.integers(panes.count + 1, size=(2, 90)), axis=0)
    ranges = Ranges(*np.sort(bounds, axis=1))
    states = aggregator.plan.update_groups(Items(values), panes)
    expected = compute_directly(aggregator, values, ranges.map_offsets(panes.offsets))
    assert_columns_equal(merge_window_results(aggregator, states, ranges), expected)


@pytest.mark.parametrize("aggregator", [m.Mean(), m.Stddev(), m.Kurtosis(), m.Sum()], ids=str)
@pytest.mark.parametrize("outlier", [1.0, 1e-12, 1e18, 1e60, 5e-324, 1e308])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_removed_terms_leave_no_rounding_error(aggregator, outlier, offset):
    floats = np.random.default_rng(0).normal(offset, size=ROW_COUNT)
    floats[::70] = outlier
    floats[100:130] = 0.1
    values, ends = pl.Series(floats), np.arange(ROW_COUNT + 1)
    ranges = Ranges((ends - 8).clip(0), ends)
    actual = compute_window_results(aggregator, Items(values), ranges.starts, ranges.ends)
    assert_columns_equal(actual, compute_directly(aggregator, values, ranges))


def test_rows_without_columns_are_counted():
    (counts,) = compute_window_results(m.Count(), Items(pl.DataFrame(height=3)), [0, 1], [2, 2])
    assert counts.to_list() == [2, 1]


def test_heavy_hitters_are_within_bounds(seed):
    accumulator, ranges = HeavyHittersAccumulator(capacity=3), make_ranges(seed)
    aggregator = m.Aggregator(accumulator)
    values = make_table(seed)["s"].fill_null("a")
    (results,) = compute_window_results(aggregator, Items(values), ranges.starts, ranges.ends)
    windows = (values[start:end] for start, end in zip(ranges.starts, ranges.ends, strict=True))
    assert all(map(accumulator.is_within_bounds, results, map(list, windows), strict=True))


@pytest.mark.parametrize("inverse", [None, operator.neg])
@pytest.mark.parametrize("length", [10, 1000, 3000])
def test_calls_per_row_do_not_grow_with_window_length(length, inverse):
    calls = []

    def add_and_record(a, b):
        calls.append(a)
        return a + b

    aggregator = m.Aggregator(m.Monoid(int, add_and_record, commutative=True, inverse=inverse))
    ends = np.arange(1, 3001)
    starts = (ends - length).clip(0)
    (sums,) = compute_window_results(aggregator, Items([1] * 3000), starts, ends)
    assert sums.to_list() == (ends - starts).tolist()
    assert len(calls) <= (3 if inverse else 5) * 3000


def test_large_states_exist_in_chunks(monkeypatch):
    monkeypatch.setattr(vectorized_windows, "MAX_CHUNK_BYTES", 200_000)
    plan = m.ToSet().plan
    states = plan.update_groups(Items(pl.Series(range(600))), Groups.create_per_row(600))
    ends = np.arange(600)
    chunks = vectorized_windows.iter_window_states(plan, states, Ranges(ends // 2, ends))
    sizes = [column.estimated_size() for (column,) in chunks]
    assert sum(sizes) > 1_000_000
    assert max(sizes) < 300_000
