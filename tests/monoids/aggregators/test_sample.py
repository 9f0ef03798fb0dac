import datetime as dt
import math
import pickle
from collections import Counter, namedtuple
from dataclasses import make_dataclass
from decimal import Decimal
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from hypothesis import strategies as st
from scipy.stats import chisquare

import monoidal as m
from monoidal import laws
from tests.support.aggregation import add_each, aggregate_by_group, build_state, evaluate_all_paths

TRIAL_COUNT = 6000


def assert_uniform(samples, population, k):
    """Assert that all subsets of `k` indices of `population` are equally likely.

    With 6,000 samples, it fails if one item is 20% more likely than it should be.
    """
    subset_counts = Counter(combinations(sorted(population), k))
    observed = Counter(map(tuple, samples))
    assert observed.keys() <= subset_counts.keys()
    expected = [len(samples) * count / subset_counts.total() for count in subset_counts.values()]
    assert chisquare([observed[subset] for subset in subset_counts], expected).pvalue > 0.001


def test_uniformity_check_detects_bias():
    probabilities = np.array([1.2, 1, 1, 1]) / 4.2
    samples = np.random.default_rng(0).choice(4, (TRIAL_COUNT, 1), p=probabilities).tolist()
    with pytest.raises(AssertionError):
        assert_uniform(samples, range(4), 1)


@pytest.mark.parametrize(
    ("population", "k"),
    [(range(6), 2), ([0, 0, 0, 1, 1, 2], 3), ([0] * 40 + [1] * 9 + [2], 2), ([0, 0, 0, 1], 1)],
)
@pytest.mark.parametrize("by", [None, "id"])
def test_sample_is_uniform_across_groups(population, k, by):
    trials = np.repeat(np.arange(TRIAL_COUNT), len(population))
    table = pl.DataFrame({"g": trials, "x": trials * 10 + np.tile(population, TRIAL_COUNT)})
    samples = aggregate_by_group(m.Sample("x", k, by), table.with_row_index("id")).values()
    assert_uniform([[x % 10 for x in sample] for sample in samples], population, k)


@pytest.mark.parametrize("by", [None, "id"])
def test_sample_is_uniform_across_seeds(by):
    rows = [{"id": index, "x": x} for index, x in enumerate("aaabbc")]
    samples = [m.Sample("x", 2, by, seed=seed)(rows) for seed in range(TRIAL_COUNT // 3)]
    assert_uniform(samples, "aaabbc", 2)


@pytest.mark.parametrize("by", [None, "x"])
def test_large_sample_is_uniform_and_has_no_duplicates(by):
    sample = m.Sample("x", 5000, by)(pl.DataFrame({"x": np.arange(50_000)}))
    assert len(sample) == 5000
    assert sample == sorted(set(sample))
    assert chisquare(np.bincount(np.array(sample) // 1000)).pvalue > 0.001
    assert chisquare(np.bincount(np.array(sample) % 50)).pvalue > 0.001


def test_sample_is_stable_across_releases():
    rows = [{"x": number, "s": f"row {number % 7}"} for number in range(100)]
    samples = m.Record(a=m.Sample("x", 3), b=m.Sample("x", 3, "x", seed=1), c=m.Sample(k=1))
    expected = {"a": [8, 88, 90], "b": [1, 7, 94], "c": [{"s": "row 0", "x": 21}]}
    assert evaluate_all_paths(samples, rows) == [expected] * 4


@pytest.mark.parametrize("distinct_count", [3, 3000])
@pytest.mark.parametrize("other_values", [[], [2.0, Decimal("0.5"), "a"]])
def test_float_buffer_is_compact_and_matches_vectorized_path(distinct_count, other_values):
    sample = m.Sample(k=20)
    values = [number % distinct_count + 0.5 for number in range(5000)] + other_values
    state = sample.merge(add_each(sample, values[::2]), add_each(sample, values[1::2]))
    assert repr(sample.result(state)) == repr(sample(values))
    assert sample.dumps(state) == sample.dumps(build_state(sample, values))
    assert len(pickle.dumps(state)) < 5000 + 16 * distinct_count


def test_fewer_than_k_items_are_all_kept():
    assert evaluate_all_paths(m.Sample(k=5), [2, None, 1, 2]) == [[1, 2, 2]] * 4


@pytest.mark.parametrize("row_type", [namedtuple("Row", "b a"), make_dataclass("Row", "ba")])
def test_records_are_sampled_like_dicts(row_type):
    dicts = [{"a": number % 5, "b": str(number)} for number in range(600)]
    assert m.Sample(k=4)([row_type(**fields) for fields in dicts]) == m.Sample(k=4)(dicts)


NUMBERS = st.sampled_from([0.0, -0.0, 1.5, math.nan, None])
TIMES = st.sampled_from([dt.datetime(2024, 1, 1, tzinfo=dt.UTC), None])
FLAT_ROWS = st.fixed_dictionaries({"x": NUMBERS, "at": TIMES, "s": st.sampled_from(["", "é" * 9])})
MIXED_ROWS = st.fixed_dictionaries({"x": NUMBERS | st.integers(0, 1)})
NESTED = st.lists(NUMBERS, max_size=2) | st.just(("dict", 1)) | st.just({"a": [{}]}) | FLAT_ROWS


@pytest.mark.parametrize("items", [FLAT_ROWS, MIXED_ROWS, NESTED], ids=["flat", "mixed", "nested"])
def test_rows_and_collections_satisfy_laws(items):
    laws.check(m.Sample(k=2), items, examples=15)


def test_sample_without_ids_fails_before_it_exceeds_memory(monkeypatch):
    values = pl.Series(np.arange(600_000))
    monkeypatch.setattr("monoidal._internal.memory.get_available_memory", lambda: 30e6)
    with pytest.raises(m.MonoidalError, match=r"30 MB is available.*sample\(x, by=id\)"):
        m.Sample(k=3)(values)
    assert len(m.Sample("id", 3, by="id")(values.to_frame("id"))) == 3


def test_list_says_that_a_sample_stores_every_distinct_value(run_command):
    lines = run_command("list").assert_success().splitlines()
    assert "every distinct value" in next(line for line in lines if line.startswith("sample,"))
