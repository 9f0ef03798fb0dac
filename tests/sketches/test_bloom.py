import copy
import math
import pickle
import struct
import tracemalloc
from datetime import date
from functools import reduce
from itertools import permutations

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import monoidal as m
from monoidal.sketches import BloomFilter
from tests.support.aggregation import (
    add_each,
    assert_paths_agree,
    build_group_states,
    build_trial_states,
    measure_bytes_per_key,
)

ABSENT_VALUES = -np.arange(1, 400_001)


@pytest.mark.parametrize("error", [0.6, 0.3, 0.05, 0.01, 0.001])
@pytest.mark.parametrize("capacity", [1, 20, 1000, 50_000])
def test_false_positive_rate_at_capacity_matches_error(capacity, error):
    trial_count = 8 if capacity > 1000 else 100
    filters = build_trial_states(m.Bloom(capacity=capacity, error=error), trial_count, capacity)
    trials = zip(filters, np.array_split(ABSENT_VALUES, trial_count), strict=True)
    rate = np.mean([bloom.contains(probes).mean() for bloom, probes in trials])
    assert rate < 1.2 * error
    assert rate > 0.7 * error or capacity < 1000  # Small filters are rounded up to full words.
    assert filters[0].contains(np.arange(capacity)).all()


@pytest.mark.parametrize("load", [0.7, 2, 4])
def test_error_rate_matches_measured_rate_when_overfilled(load):
    bloom = m.Bloom(capacity=5000)(np.arange(int(5000 * load)))
    assert bloom.contains(ABSENT_VALUES).mean() == pytest.approx(bloom.error_rate, rel=0.15)
    assert (bloom.error_rate > bloom.error) == (load > 1)


def test_size_is_near_the_optimum():
    optimal_bits_per_value = -math.log(0.01) / math.log(2) ** 2
    assert len(BloomFilter(100_000, 0.01).bits) / 100_000 < 1.01 * optimal_bits_per_value


@pytest.mark.parametrize(
    "values",
    [
        [1, 2, None, 2**62],
        [1.0, math.nan, -0.0, 2.5],
        ["", "a", None, "a string that is too long to be inline"],
        [date(2020, 1, 1), date(2020, 1, 2)],
        [1, "a", (1, "a"), None, 2**70, b"a"],
        [None, None],
        [],
    ],
)
def test_contains_matches_in_operator(values):
    bloom = m.Bloom(capacity=100, error=1e-9)(values[::2])
    expected = [value is not None and index % 2 == 0 for index, value in enumerate(values)]
    containers = [values, iter(values), tuple(values)]
    if len({type(value) for value in values} - {type(None)}) < 2:
        containers += [pl.Series(values), pa.array(values)]
    if b"a" in values:
        expected[-1] = "a" in values[::2]
    assert [value in bloom for value in values] == expected
    for container in containers:
        assert bloom.contains(container).tolist() == expected


def test_equal_values_of_different_types_match():
    bloom = m.Bloom(capacity=10)([1, 0.0, math.nan])
    assert bloom.contains(np.float32([1, -0.0, -math.nan])).all() and np.int8(1) in bloom


def test_contains_keeps_its_order_across_chunks():
    bloom = m.Bloom(capacity=10, error=1e-12)([5, 600_000, 1_100_000])
    assert np.flatnonzero(bloom.contains(np.arange(1_200_000))).tolist() == [5, 600_000, 1_100_000]


def test_all_paths_and_splits_give_same_bytes():
    assert_paths_agree(m.Bloom(capacity=200), np.arange(1000).astype(str), [0, 1, 200, 700])


@pytest.mark.parametrize(
    "make_copy",
    [
        lambda bloom: BloomFilter.from_bytes(bytes(bloom)),
        lambda bloom: pickle.loads(pickle.dumps(bloom)),
        copy.copy,
    ],
    ids=["bytes", "pickle", "copy"],
)
def test_copies_are_equal_and_independent(make_copy):
    bloom = m.Bloom(capacity=100)(range(50))
    duplicate = make_copy(bloom)
    assert duplicate == bloom
    duplicate.add("more")
    assert "more" in duplicate and "more" not in bloom


def test_parameter_mismatch_error_names_both():
    with pytest.raises(ValueError, match=r"capacity=10,.*capacity=11,"):
        BloomFilter(10) | BloomFilter(11)
    with pytest.raises(ValueError, match=r"error=0.01,.*error=0.02,"):
        BloomFilter(10).merge(BloomFilter(10, 0.02))


@pytest.mark.parametrize(
    ("capacity", "error"),
    [(0, 0.01), (1.5, 0.01), (10, 0), (10, 1), (10, math.nan), (10, "0.1"),
     (10**12, 0.01), (10**400, 0.01)],
)  # fmt: skip
def test_invalid_parameters_are_rejected(capacity, error):
    with pytest.raises(m.MonoidalError):
        m.Bloom(capacity=capacity, error=error)


def test_parameters_accept_numpy_scalars():
    bloom = m.Bloom(capacity=np.int64(10), error=np.float64(0.01))
    assert bloom.dumps(bloom.zero()) == m.Bloom(capacity=10).dumps(BloomFilter(10))


def test_from_bytes_rejects_truncation_and_invalid_header():
    image = bytes(BloomFilter(10))
    headers = [(2**63, 0.01), (10**8, 0.01), (10, math.nan), (1, 1 - 2**-53)]
    invalid_images = [struct.pack("<Qd", *header) + image[16:] for header in headers]
    truncated_images = [image[:length] for length in range(len(image))]
    for invalid in [*invalid_images, *truncated_images, image + b"\0"]:
        with pytest.raises(m.MonoidalError):
            BloomFilter.from_bytes(invalid)


def test_small_groups_allocate_no_bit_array():
    large_bloom = m.Bloom(capacity=10**8)
    assert measure_bytes_per_key(large_bloom) < 96
    tracemalloc.start()
    results = large_bloom.compute_results(
        build_group_states(large_bloom, np.arange(500), np.arange(500) % 5, 5)
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(results) == 5 and peak < 10**7


def test_filters_of_small_batches_merge_with_any_other():
    bloom = m.Bloom(capacity=1000)
    parts = [np.arange(3), np.arange(3, 9), np.arange(9, 900)]
    for order in permutations(parts):
        assert reduce(bloom.merge, map(bloom, order)) == bloom.result(add_each(bloom, range(900)))
