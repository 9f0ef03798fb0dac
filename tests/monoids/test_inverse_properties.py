"""After any adds and subtracts, a state equals a fresh aggregation of the remaining rows."""

import math
import pickle
import random
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from functools import reduce

import numpy as np
import pytest

import monoidal as m
from monoidal.catalog.registry import REGISTRY
from monoidal.catalog.specs import parse_spec
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.state_codecs import decode_states, encode_states
from monoidal.values.columns.conversion import rows_to_frame, to_object_column, to_values
from monoidal.values.columns.grouping import Groups
from tests.support.aggregation import add_each

GROUP_COUNT = 4
FLOATS = [0.1, -0.0, 1.0, 2.5, 1e100, -1e100, 5e-324, -(2.0**31), None]
NOT_FINITE = [1.0, 0.0, -2.5, math.inf, -math.inf, math.nan, None]
INTEGERS = [0, 1, -7, 2**31, 2**63 - 1, None]
CENTS = [Decimal("1.00"), Decimal("2.50"), Decimal("-0.01"), None]
#: A batch takes its values from one list, so that most batches have native columns.
VALUE_LISTS = {
    "floats": [FLOATS],
    "not finite": [FLOATS, NOT_FINITE],
    "integers and floats": [INTEGERS, INTEGERS, NOT_FINITE, [True, False]],
    "decimals": [CENTS],
    "all numbers": [CENTS, [Decimal("2.5")], [1, 1.0, True, Decimal(1), Fraction(5, 2), 2.5]],
}

EXAMPLES = {name: parse_spec(cls.example) for name, cls in REGISTRY.items()}
AGGREGATORS = {name: example for name, example in EXAMPLES.items() if example.has_inverse} | {
    "record": m.Record(n=m.Count("x"), total=m.Sum("x").where("b"), spread=m.Stddev("x")),
    "counts of numbers": m.Counts("x"),
    "counts of tuples": m.Counts(lambda row: (row["x"], row["s"]), name="pair"),
    "histogram with edges": m.Histogram("x", edges=[0, 1, 2, 3]),
    "exact quantile": m.Quantile("x", [0.1, 0.5], exact=True),
    "dense count-min": m.CountMin("x", error=0.9, confidence=0.5),
    "count-min by key": m.ByKey("s", m.CountMin("x", error=0.5)),
    "sample of rows": m.Sample(k=3),
    "sum by number": m.ByKey("x", m.Sum("y").where("b")),
    "nested": m.ByKey("s", m.Record(n=m.Count(), inner=m.ByKey("i", m.CountDistinct("x")))),
}


def make_batches(generator, value_lists):
    """Return batches of (group, row) pairs."""
    batches = []
    for _ in range(6):
        x_values, y_values = generator.choices(value_lists, k=2)
        rows = [
            {
                "x": generator.choice(x_values),
                "y": generator.choice(y_values),
                "i": generator.randrange(4),
                "s": generator.choice(["a", "b", "c", None]),
                "b": generator.random() < 0.7,
                "v": generator.choices(x_values, k=2),
            }
            for _ in range(generator.randint(1, 6))
        ]
        batches.append([(generator.randrange(GROUP_COUNT - 1), row) for row in rows])
    return batches


def make_changes(seed, value_lists):
    """Return signed batches in a random order, and the rows that remain in each group."""
    generator = random.Random(seed)
    batches = make_batches(generator, value_lists)
    changes = [(1, batch) for batch in batches]
    remaining_rows = [[] for _ in range(GROUP_COUNT)]
    for batch in batches:
        removed_count = generator.choice([0, len(batch) // 2, len(batch), len(batch)])
        if removed_count:
            changes.append((-1, batch[:removed_count]))
        for group, row in batch[removed_count:]:
            remaining_rows[group].append(row)
    generator.shuffle(changes)
    return changes, remaining_rows


def format_result(result):
    """Return a string that distinguishes 1 from 1.0."""
    return repr(sorted(map(repr, result)) if type(result) is set else result)


def assert_equals_fresh(aggregator, state, rows):
    expected = add_each(aggregator, rows)
    assert aggregator.dumps(state) == aggregator.dumps(expected)
    assert format_result(aggregator.result(state)) == format_result(aggregator.result(expected))
    assert aggregator.plan.compare_to_zero(state) == aggregator.plan.compare_to_zero(expected) >= 0


def aggregate_signed_batch(aggregator, sign, batch):
    group_ids, rows = zip(*batch, strict=True)
    groups = Groups(np.array(group_ids, np.int32), GROUP_COUNT)
    columns = aggregator.plan.update_groups(Items(rows_to_frame(rows)), groups)
    return columns if sign > 0 else aggregator.invert_groups(columns)


def merge_columns(plan, parts):
    group_ids = np.tile(np.arange(GROUP_COUNT, dtype=np.int32), len(parts))
    return plan.merge_groups(parts, Groups(group_ids, GROUP_COUNT))


def store_and_load(bound, column):
    """Assert that both paths encode the same cells, and return the decoded column."""
    cells = encode_states(bound, column)
    scalar_states = bound.to_states(column)
    assert cells.to_list() == encode_states(bound, to_object_column(scalar_states)).to_list()
    signs = list(map(bound.accumulator.compare_to_zero, scalar_states))
    assert bound.compare_groups_to_zero(column).tolist() == signs
    return decode_states(bound, cells)


def check_scalar_path(aggregator, changes, remaining_rows):
    states = {1: [], -1: []}
    signed_state = aggregator.zero()
    for sign, batch in changes:
        state = add_each(aggregator, [row for _, row in batch])
        states[sign].append(state)
        change = state if sign > 0 else aggregator.plan.invert(state)
        signed_state = aggregator.merge(signed_state, pickle.loads(pickle.dumps(change)))
        if sign < 0:
            signed_state = aggregator.loads(aggregator.dumps(signed_state))
    total = reduce(aggregator.merge, states[1], aggregator.zero())
    difference = reduce(aggregator.subtract, states[-1], total)
    rows = [row for group_rows in remaining_rows for row in group_rows]
    assert_equals_fresh(aggregator, signed_state, rows)
    assert_equals_fresh(aggregator, difference, rows)


def check_vectorized_path(aggregator, changes, remaining_rows):
    plan = aggregator.plan
    parts = [aggregate_signed_batch(aggregator, sign, batch) for sign, batch in changes]
    first_shard = merge_columns(plan, parts[:4])
    stored_shard = list(map(store_and_load, plan.accumulators, first_shard, strict=True))
    other_shard = merge_columns(plan, parts[4:])
    for shard in (first_shard, stored_shard):
        columns = merge_columns(plan, [shard, other_shard])
        aggregator.validate_not_below_zero(columns)
        results = to_values(aggregator.compute_results(columns))
        states = plan.to_states(columns)
        for state, result, rows in zip(states, results, remaining_rows, strict=True):
            assert_equals_fresh(aggregator, state, rows)
            assert format_result(result) == format_result(aggregator.result(state))
    for bound, column in zip(plan.accumulators, columns, strict=True):
        store_and_load(bound, column)


@pytest.mark.parametrize("check_path", [check_scalar_path, check_vectorized_path])
@pytest.mark.parametrize("values", VALUE_LISTS)
@pytest.mark.parametrize("name", AGGREGATORS)
def test_state_equals_fresh_aggregation_of_remaining_rows(name, values, check_path):
    changes, remaining_rows = make_changes(f"{name} {values}", VALUE_LISTS[values])
    check_path(AGGREGATORS[name], changes, remaining_rows)


@pytest.mark.parametrize("check_path", [check_scalar_path, check_vectorized_path])
@pytest.mark.parametrize("seed", range(3))
def test_durations_are_subtracted(seed, check_path):
    durations = [timedelta(days=3), timedelta(microseconds=-1), timedelta(), None]
    aggregator = m.Record(total=m.Sum("x"), mean=m.Mean("x"))
    check_path(aggregator, *make_changes(seed, [durations]))


@pytest.mark.parametrize("values", VALUE_LISTS)
@pytest.mark.parametrize("name", AGGREGATORS)
def test_state_and_its_inverse_cancel(name, values):
    aggregator = AGGREGATORS[name]
    batches = make_batches(random.Random(name), VALUE_LISTS[values])[:2]
    parts = [
        aggregate_signed_batch(aggregator, sign, batch) for sign in (-1, 1) for batch in batches
    ]
    columns = merge_columns(aggregator.plan, parts)
    assert not aggregator.plan.compare_groups_to_zero(columns).any()
    states = aggregator.plan.to_states(columns)
    assert set(map(aggregator.dumps, states)) == {aggregator.dumps(aggregator.zero())}


@pytest.mark.parametrize("removed_count", [3, None])
@pytest.mark.parametrize("name", AGGREGATORS)
def test_failed_subtraction_leaves_state_unchanged(name, removed_count):
    aggregator = m.Record(value=AGGREGATORS[name], extra=m.Count().where("i = 9"))
    batches = make_batches(random.Random(name), VALUE_LISTS["integers and floats"])
    rows = [row for batch in batches for _, row in batch]
    state = add_each(aggregator, rows)
    other = add_each(aggregator, rows[:removed_count])
    other[-1] = 1
    with pytest.raises(m.MonoidalError, match=r"extra=Count\(\) is below zero"):
        aggregator.subtract(state, other)
    assert_equals_fresh(aggregator, state, rows)
