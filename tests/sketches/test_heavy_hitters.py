import math
from collections import Counter
from functools import reduce

import numpy as np
import polars as pl
import pytest
from hypothesis import strategies as st

import monoidal as m
from monoidal.sketches import Hitters
from monoidal.sketches.heavy_hitters import kernels
from tests.support.aggregation import (
    add_each,
    assert_paths_agree,
    build_group_states,
    build_state,
    measure_bytes_per_key,
)

LETTERS = st.sampled_from("aaabbcdef") | st.none()
ROWS = st.fixed_dictionaries({"s": LETTERS, "k": st.sampled_from([1, 1.0, None, math.nan])})
STREAMS = {
    "zipf": lambda rng: rng.zipf(1.3, 6000) % 10**6,
    "one more value than the capacity": lambda rng: np.arange(6000) % 21,
    "uniform": lambda rng: rng.integers(0, 500, 6000),
    "heavy at the end": lambda rng: np.append(np.arange(5700), [-1] * 300),
    "sorted": lambda rng: np.sort(rng.zipf(1.5, 6000) % 1000),
}


@pytest.mark.parametrize("stream", STREAMS)
def test_bounds_hold_for_any_order_and_split(stream):
    values, hitters = STREAMS[stream](np.random.default_rng(1)).tolist(), m.HeavyHitters(None, 20)
    counts, stated_error = Counter(values), len(values) / 21
    states = [
        add_each(hitters, values),
        build_state(hitters, values),
        reduce(hitters.merge, [add_each(hitters, values[start::7]) for start in range(7)]),
        *hitters.plan.to_states(
            build_group_states(hitters, values, [0] * len(values), 1, batches=9)
        ),
    ]
    for state in states:
        actual = {hit["value"]: hit for hit in hitters.result(state)}
        assert len(actual) <= 20 and state.total == len(values)
        assert actual.keys() >= {value for value, count in counts.items() if count > stated_error}
        for value, count in counts.items():
            lower, upper = state.bounds(value)
            assert lower <= count <= upper <= lower + stated_error
            assert value not in actual or [*actual[value].values()] == [value, lower, upper]


@pytest.mark.parametrize("capacity", [1, 100, 4096])
@pytest.mark.parametrize("skew", [1.01, 1.1, None])
def test_bounds_hold_for_a_long_column_of_many_values(skew, capacity):
    rng, hitters = np.random.default_rng(3), m.HeavyHitters(capacity=capacity)
    values = rng.zipf(skew, 70_000) if skew else rng.integers(0, 3000, 70_000)
    state, counts = build_state(hitters, values), Counter(values.tolist())
    assert hitters.loads(hitters.dumps(state)) == state and state.total == len(values)
    assert state.error <= len(values) / (capacity + 1)
    assert all(counts[hit["value"]] == hit["lower"] for hit in state.most_common())
    frequent = {value for value, count in counts.items() if count > state.error}
    assert {hit["value"] for hit in state.most_common()} == frequent
    assert (state.error == 0) == (len(counts) <= capacity)


def test_error_bound_is_tight():
    assert add_each(m.HeavyHitters(capacity=20), list(range(21)) * 100).error == 2100 / 21


def test_groups_are_pruned_independently():
    values = np.random.default_rng(2).zipf(1.5, 9000) % 1000
    hitters, group_ids = m.HeavyHitters(capacity=8), np.arange(9000) % 3
    states = hitters.plan.to_states(build_group_states(hitters, values, group_ids, 4))
    assert states == [build_state(hitters, values[group_ids == group]) for group in range(4)]
    top = Counter(values[group_ids == 1].tolist()).most_common(3)
    assert [(hit["value"], hit["lower"]) for hit in hitters.result(states[1])[:3]] == top


def test_few_distinct_values_are_exact_and_tie_by_value():
    hits = m.HeavyHitters()(["b", 1.0, "a", 1, None, math.nan, -math.nan, "b"])
    assert repr([tuple(hit.values()) for hit in hits]) == repr(
        [(1, 2, 2), (math.nan, 2, 2), ("b", 2, 2), ("a", 1, 1)]
    )
    assert m.HeavyHitters()([]) == m.HeavyHitters()(pl.Series([], dtype=str)) == []
    assert_paths_agree(m.HeavyHitters(capacity=30), np.arange(999) % 30, [0, 1, 30, 500])


def test_loaded_state_keeps_total_weight():
    hitters = m.HeavyHitters(capacity=16)
    for state in (add_each(hitters, range(25)), build_state(hitters, np.arange(25))):
        loaded = hitters.loads(hitters.dumps(state))
        assert (loaded, loaded.total) == (state, 25)


@pytest.mark.parametrize(
    "values",
    [
        LETTERS,
        st.sampled_from([0.0, -0.0, 1.5, math.nan, 2.0]),
        st.sampled_from([1, 1.0, "a", (1,), 2]),
    ],
)
def test_overflowing_sketch_satisfies_laws(values):
    m.laws.check(m.HeavyHitters(capacity=2), values, examples=15)


def make_composition():
    hitters = m.HeavyHitters("s", 2)
    return m.Record(n=m.Count(), by_key=m.ByKey("k", hitters), late=hitters.where("s > 'a'"))


def test_composition_satisfies_laws():
    assert make_composition().plan.varies_with_order and not m.Count().plan.varies_with_order
    m.laws.check(make_composition(), ROWS, examples=10)


def prune_and_reset_error(self, prune=Hitters._prune):
    prune(self)
    self.error = 0


def prune_to_half_capacity(self, prune=Hitters._prune):
    self.capacity //= 2
    prune(self)
    self.capacity *= 2


def find_doubled_thresholds(offsets, counts, capacity, find_thresholds=kernels.find_thresholds):
    return 2 * find_thresholds(offsets, counts, capacity)


@pytest.mark.parametrize(
    ("owner", "name", "fault"),
    [
        (Hitters, "_prune", prune_and_reset_error),
        (Hitters, "_prune", prune_to_half_capacity),
        (kernels, "find_thresholds", find_doubled_thresholds),
    ],
)
def test_law_check_detects_violated_bounds(monkeypatch, owner, name, fault):
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises(AssertionError, match="within bounds"):
        m.laws.check(m.HeavyHitters(capacity=2), LETTERS)


def test_law_check_detects_violated_bounds_in_composition(monkeypatch):
    monkeypatch.setattr(Hitters, "bounds", lambda self, value: (0, 0))
    with pytest.raises(AssertionError, match="within bounds"):
        m.laws.check(m.ByKey("k", m.HeavyHitters("s", 2)), ROWS)


def test_law_check_requires_equality_of_exact_record_fields():
    non_commutative = m.Aggregator(m.Monoid(str, str.__add__, commutative=True), prepare=str)
    with pytest.raises(AssertionError, match="'commutativity'"):
        m.laws.check(m.Record(top=m.HeavyHitters(capacity=2), text=non_commutative), LETTERS)


def test_law_check_fails_without_varies_with_order(monkeypatch):
    monkeypatch.setattr(
        "monoidal.sketches.heavy_hitters.aggregator.HeavyHittersAccumulator.varies_with_order",
        False,
    )
    with pytest.raises(AssertionError, match="breaks"):
        m.laws.check(m.HeavyHitters(capacity=1), LETTERS)


@pytest.mark.parametrize(
    "data",
    [
        None,
        (1, 0),
        (1.0, 0, {}),
        (-1, 0, {}),
        (5, -1, {}),
        (5, 2, {}),
        (2**63, 0, {}),
        (1, 0, {"a": (2, 2)}),
        (9, 0, {"a": (2, 1)}),
        (9, 0, {"a": 1}),
        (9, 0, {None: (1, 1)}),
        (9, 0, dict.fromkeys("abc", (1, 1))),
    ],
)
def test_corrupt_state_is_rejected(data):
    with pytest.raises(m.MonoidalError, match="damaged"):
        m.HeavyHitters(capacity=2).plan.deserialize(data)


def test_capacity_mismatch_error_names_both():
    with pytest.raises(ValueError, match=r"capacity=100.*capacity=16"):
        m.HeavyHitters().merge(Hitters(100), Hitters(16))


def test_state_of_small_group_is_compact():
    assert measure_bytes_per_key(m.HeavyHitters()) < 160
