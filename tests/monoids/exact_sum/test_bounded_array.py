from fractions import Fraction

import numpy as np
import pytest

from monoidal.monoids.exact_sum.bounded_array import BoundedArray
from monoidal.monoids.exact_sum.exact_array import sum_products
from monoidal.monoids.exact_sum.rounding import round_square_root, round_to_float
from monoidal.values.columns.grouping import Groups

SIZE = 400


def evaluate(a, b, c):
    """Return a numerator and a denominator that cancel if `a` and `b` are close."""
    return (a * a - b * b) * abs(c - a) + c * 3, (a - b) * (a - b) + c * c


@pytest.mark.parametrize("square_root", [False, True])
@pytest.mark.parametrize(
    ("magnitude", "offset", "scale", "min_decided_share"),
    [(1, 0, 0, 0.99), (1, 0, 7, 0.99), (1, 1e13, 0, 0), (1e102, 0, 0, 0), (1e-150, 0, 0, 0)],
)
def test_decided_results_are_correctly_rounded(
    magnitude, offset, scale, min_decided_share, square_root
):
    rng = np.random.default_rng(0)
    groups = Groups(np.arange(4 * SIZE, dtype=np.int32) % SIZE, SIZE)
    terms = rng.normal(size=(3, 4 * SIZE)) * magnitude * 10.0 ** rng.integers(-20, 1, (3, 4 * SIZE))
    terms[:2, :SIZE] += offset
    operands = [sum_products([row], groups, scale) for row in terms]
    numerators, denominators = evaluate(*map(BoundedArray.from_exact, operands))
    actual = numerators.divide(denominators, square_root)
    rows = zip(*(operand.to_fractions() for operand in operands), strict=True)
    ratios = [Fraction(*evaluate(*row)) for row in rows]
    expected = np.array(list(map(round_square_root if square_root else round_to_float, ratios)))
    is_decided = ~np.isnan(actual)
    assert actual[is_decided].tolist() == expected[is_decided].tolist()
    assert is_decided.mean() >= min_decided_share
