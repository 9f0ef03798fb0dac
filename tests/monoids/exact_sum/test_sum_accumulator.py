import random

import polars as pl
import pytest

from monoidal.monoids.exact_sum.sum_accumulator import ExactSumAccumulator
from monoidal.monoids.inputs.items import Items
from monoidal.values.columns.grouping import Groups


@pytest.mark.parametrize("dtype", [pl.Int128, pl.Decimal(38, 0)])
@pytest.mark.parametrize("bit_count", [10, 63, 64, 65, 126])
def test_sum_of_sliced_128_bit_column_matches_python(dtype, bit_count):
    generator = random.Random(bit_count)
    bound = 2**bit_count
    values = [generator.randrange(-bound, bound) for _ in range(200)] + [-bound, bound - 1] * 2
    column = pl.Series(values, dtype=pl.Int128).cast(dtype)[3:]
    accumulator = ExactSumAccumulator()
    states = accumulator.update_groups([Items(column)], Groups.create_single(len(column)))
    assert accumulator.to_states(states)[0].to_value() == sum(values[3:])
