"""`InputBuffer` gives the states of `Aggregator.add`, which is the specification."""

import copy
import pickle
import random
import tracemalloc
from collections import namedtuple
from functools import reduce

import polars as pl
import pytest

import monoidal as m
from monoidal.catalog.registry import REGISTRY
from monoidal.catalog.specs import parse_spec
from monoidal.monoids.execution import bulk_update, input_buffer
from monoidal.monoids.execution.input_buffer import BufferedState, InputBuffer

Row = namedtuple("Row", "x y i s b")
AGGREGATORS = {name: parse_spec(entry.example) for name, entry in sorted(REGISTRY.items())} | {
    "record": m.Record(n=m.Count(), sd=m.Stddev("x"), words=m.Counts("s"), top=m.MaxBy("s", "i")),
    "filter": m.Mean("x").where("i > 0"),
    "expression": m.CountDistinct(pl.col("s").str.reverse()),
    "nested_expression": m.ByKey("b", m.Sum(pl.col("x").round(1))),
    "function": m.Record(a=m.Sum(lambda row: 1), b=m.Sum(pl.col("x").round(1))),
}


@pytest.fixture(autouse=True)
def use_small_buffer(monkeypatch):
    monkeypatch.setattr(input_buffer, "CAPACITY", 512)
    monkeypatch.setattr(input_buffer, "_DIRECT_COUNT", 1)
    monkeypatch.setattr(bulk_update, "_MIN_KERNEL_ITEMS", 64)


def make_rows(row_count):
    rng = random.Random(row_count)
    generators = {
        "x": lambda: rng.uniform(-9, 9),
        "y": rng.random,
        "i": lambda: rng.randrange(-5, 50),
        "s": lambda: rng.choice(["a", "bé", "long" * 30]),
        "b": lambda: rng.random() < 0.5,
    }
    return [
        {name: generate() for name, generate in generators.items() if rng.random() < 0.8}
        for _ in range(row_count)
    ]


def add_items(aggregator, items, key_count=1):
    """Return the buffer, and its states after adding `items` to them in rotation."""
    buffer = InputBuffer(aggregator)
    add = buffer.get_adder()
    states = [BufferedState(aggregator.zero(), buffer) for _ in range(key_count)]
    for index, item in enumerate(items):
        states[index % key_count] = add(states[index % key_count], item)
    return buffer, states


def compute_result(aggregator, items):
    _, [state] = add_items(aggregator, items)
    return aggregator.result(state.export())


def assert_matches_scalar_path(aggregator, items, key_count):
    _, states = add_items(aggregator, items, key_count)
    for key, state in enumerate(states):
        expected = reduce(aggregator.add, items[key::key_count], aggregator.zero())
        assert aggregator.dumps(state.export()) == aggregator.dumps(expected)


@pytest.mark.parametrize("key_count", [2, 300])
@pytest.mark.parametrize("aggregator", AGGREGATORS.values(), ids=AGGREGATORS)
def test_states_match_scalar_path(aggregator, key_count):
    assert_matches_scalar_path(aggregator, make_rows(900), key_count)


@pytest.mark.parametrize("name", ["mean", "correlation", "record", "filter", "expression"])
def test_rows_of_mixed_kinds_match_scalar_path(name):
    rows = make_rows(700)
    named_tuples = [Row(*map(row.get, Row._fields)) for row in rows]
    table = pl.DataFrame(named_tuples[:20])
    items = [*named_tuples, None, table, *rows, {"x": 2**70, "y": 1, "i": 0.5}, *rows]
    assert_matches_scalar_path(AGGREGATORS[name], items, 2)


@pytest.mark.parametrize(
    "aggregator", [m.Sum(), m.Max(), m.Counts(), m.Record(n=m.Count(), s=m.Sum())]
)
def test_bare_values_match_scalar_path(aggregator):
    assert_matches_scalar_path(aggregator, [*range(600), None, 1.0, True, *[0.1] * 600], 2)


@pytest.mark.parametrize(
    ("aggregator", "expected"),
    [
        (m.Sum("x"), 4950),
        (m.Sum(pl.col("tags").list.len()), 5050),
        (m.Max("tags").map_output(len), 100),
    ],
)
def test_item_may_be_mutated_after_it_is_added(aggregator, expected):
    def reuse_row():
        row = {"tags": []}
        for index in range(100):
            row["x"] = index
            row["tags"].append(index)
            yield row
        row["tags"].clear()

    assert compute_result(aggregator, reuse_row()) == expected


@pytest.mark.parametrize("item_count", [3, 2000])
@pytest.mark.parametrize("aggregator", [m.Sum("x"), m.Sum("x").where("y is null")])
def test_invalid_value_raises_the_scalar_error(aggregator, item_count):
    with pytest.raises(m.MonoidalError) as expected:
        aggregator.add(aggregator.zero(), {"x": "text"})
    with pytest.raises(m.MonoidalError) as actual:
        compute_result(aggregator, [{"x": "text"}] * item_count)
    assert str(actual.value) == str(expected.value)


def test_state_is_pickled_and_copied_without_its_buffer():
    total = m.Sum()
    buffer, [state] = add_items(total, [0.5, 2, 0.25])
    assert pickle.loads(pickle.dumps(state)) == total.add_all(total.zero(), [0.25, 2, 0.5])
    duplicate = buffer.get_adder()(copy.deepcopy(state), 1)
    assert [total.result(part.export()) for part in (state, duplicate)] == [2.75, 3.75]


@pytest.mark.parametrize(
    ("aggregator", "make_row"),
    [
        (m.Count("x"), lambda index: {"x": f"{index:100000}"}),
        (m.Sum("x"), lambda index: {"x": index, "unused": f"{index:100000}"}),
    ],
)
def test_memory_is_bounded_for_large_rows(aggregator, make_row):
    tracemalloc.start()
    try:
        add_items(aggregator, map(make_row, range(400)), key_count=100)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2_000_000
