import math
import pickle
from functools import reduce
from itertools import permutations

import numpy as np
import polars as pl
import pytest

import monoidal as m
from monoidal.sketches import HyperLogLog
from tests.support.aggregation import (
    add_each,
    assert_paths_agree,
    build_state,
    build_trial_states,
    measure_bytes_per_key,
)


def assert_error_matches_specification(sketches, size):
    """Each limit lies about four standard errors of its statistic from the stated value."""
    errors = np.array([sketch.estimate() for sketch in sketches]) / size - 1
    stated_error, sqrt_trial_count = sketches[0].error, math.sqrt(len(sketches))
    assert abs(errors.mean()) < 3.5 * stated_error / sqrt_trial_count + 0.5 / size
    # Twice the error exceeds this even at the first dense size, where the actual error is 0.68x.
    assert math.sqrt(np.mean(errors**2)) < stated_error * min(1 + 3 / sqrt_trial_count, 1.3)
    for confidence in (0.68, 0.95):
        bounds = [sketch.bounds(confidence) for sketch in sketches]
        coverage = np.mean([low <= size <= high for low, high in bounds])
        standard_error = math.sqrt(confidence * (1 - confidence)) / sqrt_trial_count
        assert coverage > confidence - 3.5 * standard_error
        assert all(high - low < 4.5 * stated_error * (low + high) / 2 + 1 for low, high in bounds)


@pytest.mark.parametrize("load", [0.5, 2.5, 12])
@pytest.mark.parametrize("precision", range(4, 15))
def test_bias_error_and_bounds_match_specification(precision, load):
    size, count = int(load * 2**precision), min(2000, max(50, 2 ** (18 - precision)))
    sketches = build_trial_states(m.ApproxDistinct(precision=precision), count, size)
    assert sketches[0].error == pytest.approx(1.04 / 2 ** (precision / 2), rel=0.08)
    assert_error_matches_specification(sketches, size)


def test_error_check_rejects_sketch_with_double_error(monkeypatch):
    monkeypatch.setattr(HyperLogLog, "error", 1.04 / 2**5)
    sketches = build_trial_states(m.ApproxDistinct(precision=8), 256, 2560)
    with pytest.raises(AssertionError):
        assert_error_matches_specification(sketches, 2560)


def test_no_bias_where_other_estimators_change_method():
    sketches = build_trial_states(m.ApproxDistinct(precision=10), 200, 2700)
    assert abs(np.mean([sketch.estimate() for sketch in sketches]) / 2700 - 1) < 0.005


def test_sparse_estimate_is_exact_and_bounds_cover_collisions():
    sketches = build_trial_states(m.ApproxDistinct(), 300, 1000)
    assert np.mean([sketch.estimate() == 1000 for sketch in sketches]) > 0.98
    for precision, size in [(14, 2800), (14, 4000), (16, 10_000), (16, 16_000)]:
        sketches = build_trial_states(m.ApproxDistinct(precision=precision), 10**6 // size, size)
        for confidence, min_coverage in [(0.95, 0.9), (0.9999, 0.995)]:
            bounds = [sketch.bounds(confidence) for sketch in sketches]
            assert np.mean([low <= size <= high for low, high in bounds]) > min_coverage


@pytest.mark.parametrize("precision", [4, 10, 12])
def test_merge_order_does_not_change_sketch(precision):
    parts = build_trial_states(m.ApproxDistinct(precision=precision), 3, 300)
    expected = build_state(m.ApproxDistinct(precision=precision), range(900))
    for order in permutations(parts):
        merged = reduce(HyperLogLog.__or__, order)
        assert (merged, merged.estimate()) == (expected, expected.estimate())


def test_all_paths_and_splits_give_same_bytes():
    values = np.random.default_rng(1).integers(0, 5000, 5000).astype(str)
    assert_paths_agree(m.ApproxDistinct(precision=8), values, [0, 1, 63, 64, 65, 66, 3000])


@pytest.mark.parametrize("precision", [8, 12])
def test_unpickled_sketch_ignores_repeated_items(precision):
    distinct, items = m.ApproxDistinct(precision=precision), [f"u{n}" for n in range(1000)]
    sketch = add_each(distinct, items)
    assert distinct.add_all(pickle.loads(pickle.dumps(sketch)), items) == sketch


@pytest.mark.parametrize("pair", [["", "a"], [2**63, 2**63 + 1], np.float32([1.25, 1.5])])
def test_nearly_equal_values_are_distinct(pair):
    assert m.ApproxDistinct()(list(pair)) == m.ApproxDistinct()(pl.Series(pair)) == 2


def test_precision_mismatch_error_names_both():
    coarse, fine = m.ApproxDistinct(precision=12), m.ApproxDistinct(precision=14)
    for operation in (
        lambda: coarse.merge(coarse.zero(), fine.zero()),
        lambda: coarse.zero() | fine.zero(),
        lambda: coarse.dumps(fine.zero()),
        lambda: coarse.loads(fine.dumps(fine.zero())),
    ):
        with pytest.raises(ValueError, match=r"precision=12.*precision=14"):
            operation()


@pytest.mark.parametrize("precision", [3, 22, 12.0, "12"])
def test_invalid_precision_is_rejected(precision):
    with pytest.raises(m.MonoidalError, match="from 4 to 21"):
        m.ApproxDistinct(precision=precision)


@pytest.mark.parametrize("words", [b"abc", bytes(4), bytes(20), b"\x40" * 16, b"\1\0\0\4" * 2])
def test_corrupt_words_are_rejected(words):
    with pytest.raises(m.MonoidalError, match="damaged"):
        HyperLogLog.from_words(4, words)


def test_state_of_small_group_is_compact():
    assert measure_bytes_per_key(m.ApproxDistinct()) < 32
