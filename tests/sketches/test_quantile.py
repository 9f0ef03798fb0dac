import contextlib
import math
import struct
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from hypothesis import strategies as st

import monoidal as m
from monoidal.catalog.specs import parse_spec
from monoidal.monoids.accumulator import StateCodec
from monoidal.monoids.state_codecs import decode_states, encode_states
from monoidal.sketches import Distribution
from tests.support.aggregation import (
    add_each,
    assert_paths_agree,
    build_group_states,
    build_state,
    measure_bytes_per_key,
)
from tests.support.corruption import corrupt_bytes

PROBABILITIES = np.linspace(0, 1, 101)
ROW_COUNT = 20_001
DATA = {
    "log-normal": lambda rng: rng.lognormal(0, 3, ROW_COUNT),
    "both signs and zeros": lambda rng: rng.normal(size=ROW_COUNT) * (rng.random(ROW_COUNT) > 0.1),
    "any size": lambda rng: np.ldexp(
        rng.normal(size=ROW_COUNT), rng.integers(-999, 999, ROW_COUNT)
    ),
    "subnormal": lambda rng: -(2 ** rng.uniform(-1074, -1020, ROW_COUNT)),
    "epoch seconds": lambda rng: rng.integers(1_700_000_000, 1_700_086_400, ROW_COUNT),
    "sorted": lambda rng: np.sort(rng.integers(-4000, 4000, ROW_COUNT)) / 7,
}


def evaluate_both_paths(aggregator, values):
    result = aggregator.result(add_each(aggregator, values))
    assert repr(aggregator(pl.Series(values, dtype=pl.Object))) == repr(result)
    return result


@pytest.mark.parametrize("distinct_count", [1, 2, 7, 2048])
def test_few_distinct_values_match_numpy_exactly(distinct_count):
    rng = np.random.default_rng(1)
    pool = rng.normal(size=distinct_count)
    values = np.append(pool, rng.choice(pool, 3 * distinct_count))
    assert m.Quantile(q=PROBABILITIES)(values) == np.quantile(values, PROBABILITIES).tolist()


@pytest.mark.parametrize("name", DATA)
def test_order_statistics_are_within_the_stated_error(name):
    values = DATA[name](np.random.default_rng(2))[: 2**14 + 1]
    state = build_state(m.Quantile(), values)
    actual, expected = np.array(state.quantile(np.arange(2049) / 2048)), np.sort(values)[::8]
    assert (actual[expected == 0] == 0).all()
    errors = abs(actual[expected != 0] / expected[expected != 0] - 1)
    # The bound is tight, so a sketch with twice the error exceeds it.
    assert state.error / 2 < errors.max() <= state.error < 0.01
    assert (actual[0], actual[-1]) == (values.min(), values.max())


def test_narrow_range_keeps_more_bits():
    seconds = DATA["epoch seconds"](np.random.default_rng(3))
    assert abs(m.Quantile(q=0.95)(seconds) - np.quantile(seconds, 0.95)) <= 32


def test_small_integers_stay_exact_with_long_tail():
    values = np.append(np.repeat([3, 255], 20_000), np.random.default_rng(4).lognormal(30, 5, 9000))
    assert m.Quantile(q=[0.2, 0.6])(values) == [3, 255]


@pytest.mark.parametrize("name", DATA)
def test_all_paths_and_splits_give_same_bytes(name):
    values = DATA[name](np.random.default_rng(5))
    assert_paths_agree(m.Quantile(q=[0.1, 0.5]), values, [0, 1, 5, 2048, 2049, 6000])


@pytest.mark.parametrize(
    ("values", "q", "expected"),
    [
        ([1, 2, 3, 4], 0.5, 2.5),
        ([None], 0.5, None),
        ([], [0.5, 0.9], None),
        ([1, 2, math.nan], 0.5, 2.0),
        ([1, 2, -math.nan], 1, math.nan),
        ([1, math.inf, math.inf], [0, 0.25, 0.75], [1.0, math.inf, math.inf]),
        ([-math.inf, 1], 0.9, -math.inf),
        ([-math.inf, math.inf], 0.5, math.nan),
        ([-1.5e308, 1.5e308], 0.5, 0.0),
        ([-0.0], 0.5, 0.0),
        ([Decimal("0.1"), Fraction(1, 2), True, np.float32(2)], [0, 0.5], [0.1, 0.75]),
        ([10**400, 2**64], [0, 1], [2.0**64, math.inf]),
    ],
)
def test_special_values_give_expected_quantiles(values, q, expected):
    assert repr(evaluate_both_paths(m.Quantile(q=q), values)) == repr(expected)


def test_decimal_column_gives_nearest_floats():
    values = [Decimal(n).scaleb(-20) for n in range(10**22, 10**22 + 10**10, 10**8 + 7)]
    quantile = m.Quantile()
    assert build_state(quantile, pl.Series(values)) == add_each(quantile, values)


def test_multiple_quantiles_satisfy_laws_and_share_state():
    record = m.Record(median=m.Quantile(), tails=m.Quantile(q=(0.01, 0.99)))
    assert len(record.plan.accumulators) == 1
    m.laws.check(record, st.floats() | st.none(), examples=15)
    assert repr(parse_spec("quantile(x, [0.5, 1])")) == repr(m.Quantile("x", np.array([0.5, 1])))


@pytest.mark.parametrize("q", [95, -0.1, math.nan, [], "0.5", [0.5, 2], None, [[0.5]]])
def test_invalid_q_is_rejected(q):
    with pytest.raises(m.MonoidalError, match="`q` must be a number from 0 to 1"):
        m.Quantile("x", q)


@pytest.mark.parametrize("value", ["1.5", timedelta(1)])
def test_non_numeric_value_is_rejected(value):
    for rows in ([{"x": value}], pl.DataFrame({"x": [value]})):
        with pytest.raises(m.MonoidalError, match="is not a number"):
            m.Quantile("x")(rows)


def test_corrupt_bytes_are_rejected_or_consistent():
    image = bytes(build_state(m.Quantile(), [-1.5, 2, 2, 7]))
    for length in range(len(image)):
        with pytest.raises(m.MonoidalError):
            Distribution.from_bytes(image[:length])
    for corrupt_image in corrupt_bytes(image):
        with contextlib.suppress(m.MonoidalError):
            low, middle, high = Distribution.from_bytes(corrupt_image).quantile([0, 0.5, 1])
            assert low <= middle <= high
    with pytest.raises(m.MonoidalError, match="at most 2,048 buckets"):
        Distribution.from_bytes(struct.pack("<3q", 0, 0, 0) + bytes(16 * 2049))


def test_vectorized_codec_matches_scalar_codec():
    quantile = m.Quantile()
    sizes = [3, 0, 1, 7, 1100, 5000, 0]
    values = DATA["both signs and zeros"](np.random.default_rng(6))
    (bound,) = quantile.plan.accumulators
    scalar_codec = StateCodec(bound.accumulator)
    (states,) = build_group_states(quantile, values[: sum(sizes)], np.repeat(range(7), sizes), 7)
    cells = encode_states(bound, states)
    assert cells.to_list() == list(map(scalar_codec.encode_state, bound.to_states(states)))
    loaded = decode_states(bound, cells)
    assert loaded.dtype == states.dtype
    assert bound.to_states(loaded) == bound.to_states(states)
    resized_cells = cells[0][:-1], cells[0][:-16], cells[0] + b"0", b""
    for cell in (*corrupt_bytes(cells[0], 150), *resized_cells):
        try:
            expected = scalar_codec.decode_state(cell)
        except m.MonoidalError:
            with pytest.raises(m.MonoidalError):
                decode_states(bound, pl.Series([cells[2], cell]))
        else:
            assert bound.to_states(decode_states(bound, pl.Series([cell]))) == [expected]


def test_merge_rejects_other_sketch_type():
    with pytest.raises(m.MonoidalError, match=r"Distribution\(count=0.*HyperLogLog"):
        m.Quantile().merge(Distribution(), m.HyperLogLog())


def test_state_of_small_group_is_compact():
    assert measure_bytes_per_key(m.Quantile()) < 128
