"""Sums of integers on both sides of the limit up to which they are added in one word."""

import math

import numpy as np
import pytest

from monoidal.monoids.exact_sum.exact_array import ExactArray, sum_products
from monoidal.values.columns.grouping import Groups


@pytest.mark.parametrize("factor_count", [1, 2])
@pytest.mark.parametrize("bit_count", [3, 27, 28, 31, 55, 56, 57, 63])
def test_sums_match_python(bit_count, factor_count):
    random = np.random.default_rng(bit_count)
    candidates = np.array([-(2**bit_count), 2**bit_count - 1, 0, 1])
    dtype = np.int32 if bit_count < 32 else np.int64
    factors = [random.choice(candidates, 60).astype(dtype) for _ in range(factor_count)]
    group_ids = (factors[0] > 0).astype(np.int32)  # Terms of one sign come closest to the limit.
    expected = [0, 0, 0]
    for group_id, *values in zip(group_ids, *map(np.ndarray.tolist, factors), strict=True):
        expected[group_id] += math.prod(values)
    assert sum_products(factors, Groups(group_ids, 3)).to_fractions() == expected


def test_digits_do_not_depend_on_the_kernel():
    small = [0, 1, -1, 2**31, -(2**31), 2**32, -(2**32), 2**32 + 1, 2**62 - 1, 1 - 2**62]
    actual = ExactArray.from_integers(np.array(small))
    expected = ExactArray.from_integers(np.array([*small, 2**62]))
    assert actual.to_fractions() == small
    assert actual.exponents.tolist() == expected.exponents[:-1].tolist()
    assert actual.digits.tolist() == expected.digits[: expected.offsets[-2]].tolist()
