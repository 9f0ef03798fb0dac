import math
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from monoidal._internal.errors import MonoidalError
from monoidal._internal.validation import validate_integer, validate_number

NON_NUMBERS = [True, np.True_, "1", None, np.timedelta64(1, "ns")]


@pytest.mark.parametrize("value", [3, np.uint8(3)], ids=repr)
def test_integer_is_converted_to_int(value):
    assert repr(validate_integer("k", value, 1, 3)) == "3"


@pytest.mark.parametrize("value", [0, 4, 1.0, Decimal(1), *NON_NUMBERS], ids=repr)
def test_invalid_integer_is_rejected(value):
    with pytest.raises(MonoidalError, match="`k` must be an integer from 1 to 3; got "):
        validate_integer("k", value, 1, 3)


@pytest.mark.parametrize("value", [0.5, np.float32(0.5), Decimal("0.5"), Fraction(1, 2)], ids=repr)
def test_number_is_converted_to_float(value):
    assert repr(validate_number("damping", value, 0, 1)) == "0.5"


@pytest.mark.parametrize(
    "value", [-1, 10**400, math.nan, Decimal("NaN"), Decimal("sNaN"), *NON_NUMBERS]
)
def test_invalid_number_is_rejected(value):
    with pytest.raises(MonoidalError, match="`damping` must be a number from 0 to 1; got "):
        validate_number("damping", value, 0, 1)
