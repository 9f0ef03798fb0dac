import math
import pickle
from decimal import Decimal
from fractions import Fraction
from itertools import permutations

import numpy as np
import pytest

from monoidal.values.key_dict import NormalizedKeyDict

#: Lists of equal keys. The first of each is the representative.
EQUAL_KEYS = [
    [Decimal("0.5"), Decimal("0.50"), Fraction(1, 2), 0.5, np.float32(0.5)],
    [Fraction(-1, 4), -0.25],
    [1, Decimal("1.0"), 1.0, True],
    [(1, 0.5), (1.0, 0.5)],
]


@pytest.mark.parametrize(
    ("keys", "expected"), [(order, keys[0]) for keys in EQUAL_KEYS for order in permutations(keys)]
)
@pytest.mark.parametrize("is_pickled", [False, True])
def test_representative_is_independent_of_insertion_order(keys, expected, is_pickled):
    key_dict = NormalizedKeyDict()
    for key in keys:
        key_dict.get_or_create(key, list).append(key)
        if is_pickled:
            key_dict = pickle.loads(pickle.dumps(key_dict))
    assert repr(list(key_dict.items())) == repr([(expected, list(keys))])


def test_nan_is_one_key_after_pickling():
    key_dict = pickle.loads(
        pickle.dumps(NormalizedKeyDict([(math.nan, [1]), (0.5, [2]), ((math.nan,), [3])]))
    )
    actual = [key_dict.get_or_create(key, list) for key in (float("nan"), 0.5, (float("nan"),))]
    assert actual == [[1], [2], [3]]
