import contextlib
import math
import pickle
import struct
from functools import reduce
from itertools import permutations
from operator import and_, or_, sub

import numpy as np
import pytest
from hypothesis import strategies as st

import monoidal as m
from monoidal.sketches import ThetaSketch
from tests.sketches.java_images import SIZES, read_java_image
from tests.support.aggregation import (
    assert_paths_agree,
    build_group_states,
    build_trial_states,
    measure_bytes_per_key,
)
from tests.support.corruption import corrupt_bytes
from tests.support.second_interpreter import RemoteModule

oracle = RemoteModule("tests.support.datasketches_oracle")


def assert_equals_oracle(actual, expected):
    theta, hashes = actual.get_sample()
    assert (theta, hashes.tolist()) == (expected.theta, expected.hashes)
    assert actual.estimate() == round(expected.estimate)


def assert_error_matches_specification(sketches, size, stated_error):
    errors = np.array([sketch.estimate() for sketch in sketches]) / size - 1
    assert abs(errors.mean()) < 3.5 * stated_error / math.sqrt(len(sketches))
    assert errors.std() == pytest.approx(stated_error, rel=0.2)
    assert np.median([sketch.error for sketch in sketches]) == pytest.approx(stated_error, rel=0.1)
    for confidence, min_coverage, max_coverage in [(0.68, 0.6, 0.85), (0.95, 0.91, 0.995)]:
        bounds = [sketch.bounds(confidence) for sketch in sketches]
        assert min_coverage < np.mean([low <= size <= high for low, high in bounds]) < max_coverage


@pytest.mark.parametrize("load", [1.5, 20])
@pytest.mark.parametrize("precision", [4, 6, 9])
def test_bias_error_and_bounds_match_specification(precision, load):
    size = int(load * 2**precision)
    stated_error = math.sqrt((1 - 1 / load) / (2**precision - 1))
    sketches = build_trial_states(m.Theta(precision=precision), 400, size)
    assert_error_matches_specification(sketches, size, stated_error)


def test_error_check_rejects_sketch_with_double_error():
    sketches = build_trial_states(m.Theta(precision=4), 400, 1280)
    with pytest.raises(AssertionError):
        assert_error_matches_specification(sketches, 1280, math.sqrt(0.95 / 63))


@pytest.mark.parametrize(("operation", "size"), [(or_, 3600), (and_, 400), (sub, 1600)])
def test_set_operation_error_matches_specification(operation, size):
    theta, unions = m.Theta(precision=8), np.arange(400 * 3600).reshape(400, 3600)
    left, right = (
        theta.plan.to_states(build_group_states(theta, part.ravel(), part.ravel() // 3600, 400))
        for part in (unions[:, :2000], unions[:, -2000:])
    )
    sampling_rate = 256 / max(size, 2000)
    stated_error = math.sqrt((1 - sampling_rate) / (size * sampling_rate))
    sketches = list(map(operation, left, right, strict=True))
    assert_error_matches_specification(sketches, size, stated_error)


def test_empty_sample_has_upper_bound():
    theta = m.Theta(precision=6)
    intersection = theta(range(6400)) & theta(range(6400, 12_800))
    low, high = intersection.bounds()
    assert (intersection.estimate(), intersection.error, low) == (0, math.inf, 0)
    assert 300 < high < 700
    assert (theta(range(6400)) & theta([])).bounds() == (0, 0)


def test_estimate_is_exact_up_to_capacity():
    full = m.Theta()(np.arange(4096))
    assert (full.estimate(), full.bounds(), full.error) == (4096, (4096, 4096), 0)
    assert m.Theta()(np.arange(4097)).error > 0
    assert m.Theta()(["", "a", 1, 1.0, None, 2**63, 2**63 + 1]).estimate() == 5
    assert repr(full) == "ThetaSketch(precision=12, estimate=4096)"


def test_all_paths_and_splits_give_same_bytes():
    sizes = [0, 1, 15, 16, 17, 18, 33, 34, 35, 2000]
    assert_paths_agree(m.Theta(precision=4), np.arange(3000), sizes)
    assert_paths_agree(m.Theta(precision=4), (np.arange(3000) % 40).astype(str), sizes)
    m.laws.check(m.Theta(precision=4), st.integers() | st.none(), examples=10)


def test_results_of_set_operations_merge_in_any_order_and_can_be_stored():
    theta = m.Theta(precision=5)
    parts = [theta(range(900)) & theta(range(600, 999)), theta(range(20)), theta(range(50, 150))]
    (merged,) = {theta.dumps(reduce(or_, order)) for order in permutations(parts)}
    assert theta.loads(merged) == parts[0] | parts[1] | parts[2]
    assert pickle.loads(pickle.dumps(parts[0])) == theta.loads(theta.dumps(parts[0])) == parts[0]


@pytest.mark.parametrize("n", SIZES)
def test_java_image_equals_sketch_of_same_items(n):
    image, actual = read_java_image("theta", n), m.Theta()(np.arange(n))
    loaded = ThetaSketch.from_datasketches(image)
    assert loaded.to_datasketches() == image and loaded | ThetaSketch() == actual
    assert (bytes(actual) == image) == (n <= 4096)
    assert_equals_oracle(loaded, oracle.read_theta(image))


@pytest.mark.parametrize("n", [0, 1, 2, 9, 64, 65, 300, 5000])
def test_images_round_trip_with_datasketches(n):
    values = [f"user {number}" for number in range(n)]
    actual, expected = m.Theta(precision=6)(values), oracle.build_theta(values, 6)
    assert_equals_oracle(actual, expected)
    assert_equals_oracle(actual, oracle.read_theta(bytes(actual)))
    for expected in (oracle.build_theta(values, 6, trim=False), oracle.build_theta(values, 12)):
        for image in (expected.image, expected.compressed_image, expected.unordered_image):
            assert_equals_oracle(ThetaSketch.from_datasketches(image, precision=6), expected)


@pytest.mark.parametrize("left", [range(0), range(40), range(3000)])
@pytest.mark.parametrize("right", [range(0), range(20, 50), range(1000, 9000), range(-5000, 0)])
def test_set_operations_match_datasketches(left, right):
    a, b = m.Theta(precision=6)(left), m.Theta(precision=6)(right)
    expected_sketches = oracle.combine_theta(
        oracle.build_theta(left, 6).image, oracle.build_theta(right, 6).image, 6
    )
    for actual, expected in zip((a | b, a & b, a - b), expected_sketches, strict=True):
        assert_equals_oracle(actual, expected)
        assert_equals_oracle(actual, oracle.read_theta(bytes(actual)))


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("n", [0, 1, 20, 500])
def test_truncated_or_corrupt_image_is_rejected_or_consistent(n, compress):
    expected = oracle.build_theta(range(n), 5)
    image = expected.compressed_image if compress else expected.image
    for invalid in (*(image[:length] for length in range(len(image))), image + b"\0"):
        with pytest.raises(m.MonoidalError, match="invalid DataSketches"):
            ThetaSketch.from_datasketches(invalid)
    for corrupt_image in corrupt_bytes(image):
        with contextlib.suppress(m.MonoidalError):
            sketch = ThetaSketch.from_datasketches(corrupt_image)
            low, high = sketch.bounds()
            assert 0 <= low <= sketch.estimate() <= high
            assert ThetaSketch.from_datasketches(bytes(sketch)) == sketch


def test_invalid_image_error_names_cause():
    image, seeded = bytes(m.Theta()(range(9))), oracle.build_theta([1], seed=1)
    full = bytes(m.Theta(precision=4)(range(20)))
    for invalid, cause in [
        (image[:8] + struct.pack("<I", 2**32 - 1) + image[12:], "the limit is"),
        (image[:8] + struct.pack("<I", 2**27) + image[12:], "134,217,728 hashes in 88 bytes"),
        (image[:-8] + image[-16:-8], "not distinct"),
        (full[:16] + struct.pack("<q", -(2**63) + 1) + full[24:], "between 0 and theta"),
        (seeded.image, "default seed"),
        (bytes(m.HyperLogLog()), "family 7"),
    ]:
        with pytest.raises(m.MonoidalError, match=cause):
            ThetaSketch.from_datasketches(invalid)
    with pytest.raises(m.MonoidalError, match="at most 16 hashes"):
        m.Theta(precision=4).plan.deserialize(bytes(m.Theta()(range(99))))


@pytest.mark.parametrize("operation", [or_, and_, sub])
def test_precision_mismatch_error_names_both(operation):
    with pytest.raises(ValueError, match=r"precision=12.*precision=14"):
        operation(ThetaSketch(12), ThetaSketch(14))


@pytest.mark.parametrize("precision", [3, 27, 4096, 12.0])
def test_invalid_precision_is_rejected(precision):
    with pytest.raises(m.MonoidalError, match="from 4 to 26"):
        m.Theta(precision=precision)


def test_state_of_small_group_is_compact():
    assert measure_bytes_per_key(m.Theta()) < 56
