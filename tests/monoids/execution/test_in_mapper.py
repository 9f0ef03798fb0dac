import random
import tracemalloc
from collections import Counter, defaultdict

import numpy as np
import pytest

import monoidal as m


def generate_pairs(pair_count, key_count):
    rng = random.Random(key_count)
    return ((rng.randrange(key_count), rng.randrange(10**6)) for _ in range(pair_count))


def add_each_pair(combiner, pairs):
    for key, item in pairs:
        yield from combiner.add(key, item)
    yield from combiner.flush()


@pytest.mark.parametrize("run_mapper", [m.InMapperCombiner.combine, add_each_pair])
@pytest.mark.parametrize(
    ("key_count", "max_bytes"), [(5, 1), (5, 50_000), (3000, 50_000), (5, 1 << 30)]
)
def test_flushed_states_merge_to_complete_result(run_mapper, key_count, max_bytes):
    aggregator = m.Counts()
    combiner = m.InMapperCombiner(aggregator, max_bytes)
    emitted = list(run_mapper(combiner, generate_pairs(5000, key_count)))
    merged = defaultdict(aggregator.zero)
    for key, state in emitted:
        merged[key] = aggregator.merge(merged[key], state)
    expected = defaultdict(Counter)
    for key, item in generate_pairs(5000, key_count):
        expected[key][item] += 1
    assert {key: aggregator.result(state) for key, state in merged.items()} == expected
    assert (len(emitted) == len(expected)) == (max_bytes == 1 << 30)


@pytest.mark.parametrize(
    ("aggregator", "key_count"), [(m.ToSet(), 2), (m.Sample(k=3), 2), (m.Mean(), 10**6)]
)
def test_peak_memory_is_near_max_bytes(aggregator, key_count):
    max_bytes = 300_000
    combiner = m.InMapperCombiner(aggregator, max_bytes)
    tracemalloc.start()
    try:
        emitted_count = sum(1 for _ in add_each_pair(combiner, generate_pairs(30_000, key_count)))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert emitted_count > 2
    assert max_bytes / 3 < peak_bytes < 2.5 * max_bytes


def test_equal_keys_merge_under_their_representative():
    keys = [1.0, np.int64(1), -0.0, float("nan"), -float("nan"), None]
    pairs = list(zip(keys, range(1, 7), strict=True))
    assert repr(m.aggregate_by_key(pairs, m.Sum())) == "{1: 3, 0.0: 3, nan: 9, None: 6}"
    counts = list(m.InMapperCombiner(m.Count()).combine(pairs))
    assert repr(counts) == "[(1, 2), (0.0, 1), (nan, 2), (None, 1)]"


def test_key_type_may_change_between_chunks():
    pairs = [(1.0, 1)] * 70_000 + [(1, 0.5)] * 70_000 + [("1", 1)]
    assert repr(m.aggregate_by_key(pairs, m.Sum())) == "{1: 105000.0, '1': 1}"
