import contextlib
import copy
import math
import struct
from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import strategies as st

import monoidal as m
from monoidal.sketches import CountMinSketch
from tests.support.aggregation import assert_paths_agree, build_trial_states, measure_bytes_per_key
from tests.support.corruption import corrupt_bytes


def measure_violation_rate(bound, sketch_error, confidence):
    """Use the worst input: so few values that a single collision exceeds `bound`."""
    value_count = round(1 / bound) - 1
    count_min = m.CountMin(error=sketch_error, confidence=confidence)
    sketches = build_trial_states(count_min, 100, value_count)
    absent_value_sets = np.array_split(-np.arange(1, 100_001), 100)
    actual = [
        sketch.estimates(absent_values)
        for sketch, absent_values in zip(sketches, absent_value_sets, strict=True)
    ]
    return np.mean(np.concatenate(actual) > bound * value_count)


@pytest.mark.parametrize("confidence", [0.6, 0.95, 0.99, 0.999])
@pytest.mark.parametrize("error", [0.02, 0.001])
def test_bound_holds_on_worst_input_but_not_with_double_error(error, confidence):
    assert measure_violation_rate(error, error, confidence) < 1 - confidence
    assert measure_violation_rate(error, 2 * error, confidence) > 1 - confidence


def test_rows_collide_independently():
    row_collision_rate = 1 - (1 - 1 / 2719) ** 999
    expected = row_collision_rate**5
    assert measure_violation_rate(0.001, 0.001, 0.99) == pytest.approx(expected, rel=0.2)


def test_estimate_is_never_below_count():
    values = np.random.default_rng(1).zipf(1.2, 50_000) % 10**6
    sketch, counts = m.CountMin(error=0.01)(values), Counter(values.tolist())
    excess = sketch.estimates(list(counts)) - list(counts.values())
    assert excess.min() >= 0 and 0 < np.quantile(excess, 0.99) <= 500 and sketch.total == 50_000
    low, high = sketch.bounds(1)
    assert low <= counts[1] <= high == low + 500


@pytest.mark.parametrize("repeats", [1, 600])
def test_estimates_matches_estimate(repeats):
    sketch = m.CountMin()([1, 1.0, "", None, (1, "a"), math.nan, True] * repeats)
    values, expected = [1, "", None, "b", -math.nan, (1.0, "a")], [3, 1, 0, 0, 1, 1]
    assert [sketch.estimate(value) / repeats for value in values] == expected
    assert (sketch.estimates(values) / repeats).tolist() == expected
    assert sketch.estimates(pl.Series([None, 1])).tolist() == [0, 3 * repeats]
    assert sketch.estimates([]).tolist() == []
    assert repr(sketch) == f"CountMinSketch(error=0.001, confidence=0.99, total={6 * repeats})"


def test_all_paths_and_splits_give_same_bytes():
    values = np.random.default_rng(2).integers(0, 900, 4000).astype(str)
    assert_paths_agree(m.CountMin(error=0.1), values, [0, 1, 2, 30, 139, 140, 141, 2000])
    assert_paths_agree(m.CountMin(), values, [0, 1, 26, 27, 200, 3000])
    m.laws.check(m.CountMin(error=0.9, confidence=0.5), st.integers() | st.none(), examples=10)


@pytest.mark.parametrize("size", [3, 300, 30_000])
def test_copies_and_sums_are_equal_and_independent(size):
    sketch = m.CountMin()(np.arange(size))
    for duplicate in (copy.copy(sketch), sketch + CountMinSketch()):
        assert (duplicate, duplicate.total) == (sketch, size)
        duplicate.add(0)
        assert duplicate.estimate(0) == sketch.estimate(0) + 1
    assert sketch + sketch == m.CountMin()(np.arange(2 * size) % size)


def test_parameter_mismatch_error_names_both():
    with pytest.raises(ValueError, match=r"error=0.001.*error=0.01"):
        CountMinSketch() + CountMinSketch(0.01)
    with pytest.raises(ValueError, match=r"confidence=0.99.*confidence=0.9,"):
        m.CountMin().plan.deserialize(bytes(CountMinSketch(confidence=0.9)))


@pytest.mark.parametrize(
    "parameters",
    [(0, 0.9), (1, 0.9), (0.1, 1), (0.1, 99), (math.nan, 0.9), (1e-8, 0.9), (5e-324, 0.9)],
)
def test_invalid_parameters_are_rejected_in_constructor_and_bytes(parameters):
    with pytest.raises(m.MonoidalError):
        m.CountMin(None, *parameters)
    with pytest.raises(m.MonoidalError):
        CountMinSketch.from_bytes(struct.pack("<2d", *parameters))


@pytest.mark.parametrize("size", [2, 200])
def test_truncated_or_corrupt_bytes_are_rejected_or_consistent(size):
    image = bytes(m.CountMin(error=0.2)(range(size)))
    for length in {*range(len(image))} - {16}:  # The header alone is an empty sketch.
        with pytest.raises(m.MonoidalError):
            CountMinSketch.from_bytes(image[:length])
    for invalid in corrupt_bytes(image):
        with contextlib.suppress(m.MonoidalError):
            assert CountMinSketch.from_bytes(invalid).total == size


def test_counters_never_wrap():
    sketch = m.CountMin()("a")
    with pytest.raises(m.MonoidalError, match=r"2\*\*63"):
        for _ in range(63):
            sketch += sketch
    assert sketch.estimate("a") == 2**62


def test_state_of_small_group_is_compact():
    assert measure_bytes_per_key(m.CountMin()) < 56
    assert len(bytes(m.CountMin()("abcde"))) == 16 + 25 * 12
