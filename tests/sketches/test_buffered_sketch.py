import pickle
from functools import reduce

import polars as pl
import pytest

import monoidal as m

SKETCHES = [m.Bloom(capacity=500), m.CountMin(error=0.01), m.CountMin(), m.MinHash()]


@pytest.mark.parametrize("aggregator", SKETCHES, ids=repr)
@pytest.mark.parametrize("size", [1, 3, 4, 255, 256, 700])
def test_buffered_values_count_in_merge_pickle_and_dumps(aggregator, size):
    values = [f"é{number % 300}" for number in range(size)]
    expected = aggregator.dumps(aggregator.add_all(aggregator.zero(), pl.Series(values * 2)))

    def add_values(state):
        return reduce(aggregator.add, values, state)

    zero = aggregator.zero
    for state in [
        add_values(add_values(zero())),
        aggregator.merge(add_values(zero()), add_values(zero())),
        add_values(aggregator.merge(zero(), add_values(zero()))),
        add_values(pickle.loads(pickle.dumps(add_values(zero())))),
        add_values(aggregator.add_all(zero(), pl.Series(values))),
    ]:
        assert aggregator.dumps(state) == expected


def test_added_value_is_visible_immediately():
    bloom_filter, counts = m.BloomFilter(1000), m.CountMinSketch()
    for number in range(1, 600):
        bloom_filter.add(number)
        counts.add("same")
        if number % 7 < 2:
            assert number in bloom_filter
            assert counts.estimate("same") == counts.total == number
    counts.add("same")
    assert counts.estimates(["same"]).tolist() == [600]
    assert bloom_filter.contains(range(1, 600)).all()
