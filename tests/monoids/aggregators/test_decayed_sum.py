import datetime as dt
import math
from decimal import Decimal, localcontext

import numpy as np
import polars as pl
import pytest

import monoidal as m
from monoidal.monoids.aggregators.decay_kernels import compute_weight, compute_weights
from monoidal.monoids.state_codecs import decode_states, encode_states
from monoidal.values.columns.grouping import Groups
from tests.support.aggregation import (
    add_each,
    aggregate_by_group,
    assert_paths_agree,
    evaluate_all_paths,
)

HOUR = 3_600_000_000
NOON = dt.datetime(2024, 1, 2, 12)
PARIS = dt.timezone(dt.timedelta(hours=1))


def make_sum(**options):
    return m.DecayedSum("x", **{"time": "t", "half_life": "1h", **options})


def make_events(row_count, hour_count, max_exponent=3):
    rng = np.random.default_rng(hour_count)
    values = rng.normal(size=row_count) * 10.0 ** rng.integers(-max_exponent, 3, row_count)
    times = rng.integers(-hour_count * HOUR, hour_count * HOUR, row_count)
    return pl.DataFrame({"g": rng.integers(5, size=row_count), "x": values, "t": times})


@pytest.mark.parametrize("at", [None, "1970-01-01T00:00:01"])
@pytest.mark.parametrize("hour_count", [1, 100, 5000])
def test_sum_matches_high_precision_arithmetic(hour_count, at):
    events = make_events(600, hour_count).with_columns(pl.col("x").abs())
    expected = {}
    with localcontext(prec=40):
        for (key,), group in events.group_by("g"):
            end = group["t"].max() if at is None else 10**6
            rows = group.filter(pl.col("t") <= end).select("x", "t").rows()
            expected[key] = float(sum(Decimal(x) * 2 ** (Decimal(t - end) / HOUR) for x, t in rows))
    actual = aggregate_by_group(make_sum(epoch="us", at=at), events)
    assert actual == pytest.approx(expected, rel=1e-15, abs=0)


@pytest.mark.parametrize("at", [None, "1970-02-14"])
@pytest.mark.parametrize(("hour_count", "max_exponent"), [(1, 3), (90, 3), (10**6, 3), (9, 325)])
def test_state_is_independent_of_order_grouping_and_path(hour_count, max_exponent, at):
    events = make_events(500, hour_count, max_exponent).to_struct()
    assert_paths_agree(make_sum(epoch="us", at=at), events, [0, 1, 2, 3, 40, 400])


def test_compiled_weights_equal_python_weights():
    times = np.random.default_rng(0).integers(0, HOUR, 5000)
    _, weights = compute_weights(times, HOUR)
    assert weights.tolist() == [compute_weight(time / HOUR) for time in times.tolist()]
    np.testing.assert_array_max_ulp(weights, np.exp2(times / HOUR), 2)


def test_state_words_are_the_same_on_every_platform():
    state = add_each(make_sum(), [{"x": 0.1, "t": "2024-01-02T12:34:56.789"}])
    assert state.to_words()[:4] == (1, 1704198896789000, 0, 14789)
    assert state.bins == [0, 1405118204, 4064069762, 1405625164, 613, 0]


@pytest.mark.parametrize(
    ("times", "epoch"),
    [
        ([NOON - dt.timedelta(days=1), NOON], None),
        ([dt.date(2024, 1, 1), dt.date(2024, 1, 2)], None),
        (["2024-01-01T12:00:00.5Z", "2024-01-02T13:00:00.5+01:00"], None),
        ([dt.datetime(2024, 1, 1, 13, tzinfo=PARIS), NOON.replace(tzinfo=dt.UTC)], None),
        ([1_700_000_000, 1_700_086_400], "s"),
        ([0.25, 86_400.25], "s"),
        ([Decimal("0.5"), Decimal("86400000.5")], "ms"),
        ([-1, 86_400 * 10**9 - 1], "ns"),
    ],
)
def test_value_halves_exactly_in_one_half_life(times, epoch):
    rows = [{"x": 0.3, "t": times[0]}, {"x": 0.0, "t": times[1]}, {"x": 5.0, "t": None}]
    assert evaluate_all_paths(make_sum(half_life="1d", epoch=epoch), rows) == [0.15] * 4


@pytest.mark.parametrize(
    ("values", "at", "expected"),
    [
        ([1e20, 1.0, -1e20], None, 1.0),
        ([2, Decimal("0.5")], None, 2.5),
        ([1e308, 1e308], None, math.inf),
        ([5e-324], None, 5e-324),
        ([-1.0], "9999-01-01", 0.0),
        ([1.0], "2000-01-01", None),
        ([math.inf, 1.0], "9999-01-01", math.inf),
        ([math.inf, -math.inf], None, math.nan),
        ([math.nan], None, math.nan),
        ([None], None, None),
    ],
)
def test_edge_cases(values, at, expected):
    rows = [{"x": value, "t": NOON} for value in values]
    assert set(map(repr, evaluate_all_paths(make_sum(at=at), rows))) == {repr(expected)}


def test_items_count_as_one_without_a_field():
    rows = [{"t": NOON - dt.timedelta(hours=age)} for age in range(3)]
    assert evaluate_all_paths(m.DecayedSum(time="t", half_life="1h"), rows) == [1.75] * 4


def test_bins_do_not_overflow_with_billions_of_items():
    aggregator = make_sum()
    (bound,) = aggregator.plan.accumulators
    state = add_each(aggregator, [{"x": 0.1, "t": NOON}])
    states = pl.Series(np.array([state.to_words()]))
    for _ in range(40):
        states = bound.merge_groups([states, states], Groups.create_single(2))
        states = decode_states(bound, encode_states(bound, states))
    assert aggregator.compute_results([states]).to_list() == [0.1 * 2**40]


@pytest.mark.parametrize(
    ("options", "row", "message"),
    [
        ({"half_life": "1mo"}, {}, "`half_life` must be a fixed length"),
        ({"half_life": 5}, {}, "cannot parse the duration 5"),
        ({"at": "soon"}, {}, "`at` must be a date"),
        ({"epoch": "sec"}, {}, "epoch unit"),
        ({}, {"t": 5}, "the aggregator's argument epoch, as in epoch='s'"),
        ({}, {"t": "noon"}, "'noon', which is not a time"),
        ({}, {"x": "a"}, "'a' is not a number"),
        ({"epoch": "s"}, {}, "must hold only numbers"),
        ({"epoch": "s"}, {"t": 1_700_000_000_000_000}, "outside the years"),
        ({"epoch": "s"}, {"t": math.inf}, "outside the years"),
    ],
)
@pytest.mark.parametrize("convert", [list, pl.DataFrame])
def test_invalid_input_is_rejected(options, row, message, convert):
    with pytest.raises(m.MonoidalError, match=message):
        make_sum(**options)(convert([{"x": 1, "t": NOON, **row}]))


def test_command_line_reads_times_from_csv(run_command):
    spec = "-as=decayed_sum(x, time=t, half_life='1d', at='2024-01-03')"
    table = b"k,t,x\na,2024-01-01,8\na,2024-01-03,1\nb,2024-01-02,1\nc,2024-01-04,1\n"
    output = run_command("aggregate - --by k", spec, stdin=table).assert_success()
    assert output == "k,s\na,3.0\nb,0.5\nc,\n"
