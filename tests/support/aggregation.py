"""Runs an aggregator without Beam, on its scalar and vectorized paths, which must agree."""

from functools import reduce

import numpy as np
import polars as pl

from monoidal.monoids.execution.state_table import StateTable
from monoidal.monoids.inputs.items import Items
from monoidal.values.columns.conversion import rows_to_frame, to_column, to_values
from monoidal.values.columns.grouping import Groups


def add_each(aggregator, values):
    """Return the state after one `add` per value, which is the scalar path."""
    return reduce(aggregator.add, values, aggregator.zero())


def build_state(aggregator, values):
    """Return the state after a single `add_all`."""
    return aggregator.add_all(aggregator.zero(), values)


def build_group_states(aggregator, values, group_ids, group_count, batches=1):
    """Return the state columns of the vectorized path, merged from `batches` slices of `values`."""
    plan = aggregator.plan
    column = pl.Series(values)
    group_ids = np.asarray(group_ids, np.int32)
    partial_states = [
        plan.update_groups(Items(column.gather(indices)), Groups(group_ids[indices], group_count))
        for indices in np.array_split(np.arange(len(group_ids)), batches)
    ]
    if batches == 1:
        return partial_states[0]
    merge_ids = np.tile(np.arange(group_count, dtype=np.int32), batches)
    return plan.merge_groups(partial_states, Groups(merge_ids, group_count))


def build_trial_states(aggregator, trial_count, set_size):
    """Return the states of `trial_count` disjoint sets of `set_size` integers."""
    values = np.arange(trial_count * set_size)
    columns = build_group_states(aggregator, values, values // set_size, trial_count)
    return aggregator.plan.to_states(columns)


def measure_bytes_per_key(aggregator, key_count=2000):
    """Return the size in the first state column of a key that has five values."""
    values = np.arange(5 * key_count)
    columns = build_group_states(aggregator, values, values % key_count, key_count, batches=2)
    return columns[0].estimated_size() / key_count


def aggregate_by_group(aggregator, frame):
    """Aggregate `frame` by its column `g` in three batches. Return the result for each key."""
    table = StateTable(aggregator.plan, 1)
    batches = frame.iter_slices(frame.height // 3 + 1)
    merged = table.merge([table.aggregate_by_keys([batch["g"]], Items(batch)) for batch in batches])
    results = to_values(aggregator.compute_results(table.get_states(merged)))
    return dict(zip(merged.to_series(), results, strict=True))


def evaluate_all_paths(aggregator, items):
    """Return four results: from `add`, from a list, from a column or frame, and from one group."""
    scalar_result = aggregator.result(add_each(aggregator, items))
    table = rows_to_frame(items) if type(items[0]) is dict else to_column(items)
    states = aggregator.plan.update_groups(Items(table), Groups.create_single(len(items)))
    (grouped_result,) = to_values(aggregator.compute_results(states))
    return [scalar_result, aggregator(items), aggregator(table), grouped_result]


def assert_paths_agree(aggregator, values, group_sizes):
    """Assert that every path gives the same serialized states for random groups of `values`.

    Choose `group_sizes` around the sizes at which the state changes its representation.
    """
    group_count = len(group_sizes)
    group_ids = np.random.default_rng(0).permutation(np.repeat(np.arange(group_count), group_sizes))
    values = pl.Series(values)[: len(group_ids)]
    groups = [values.filter(group_ids == group_id).to_list() for group_id in range(group_count)]
    serialized_states = [aggregator.dumps(add_each(aggregator, group)) for group in groups]
    for batches in (1, 2, 7):
        columns = build_group_states(aggregator, values, group_ids, group_count, batches)
        states = aggregator.plan.to_states(columns)
        assert list(map(aggregator.dumps, states)) == serialized_states
        assert aggregator.compute_results(columns).to_list() == list(map(aggregator.result, states))
    for group, expected in zip(groups, serialized_states, strict=True):
        states = [add_each(aggregator, subset) for subset in (group[9:], group[:3], group[3:9])]
        assert aggregator.dumps(reduce(aggregator.merge, states)) == expected
        prefix_state = reduce(aggregator.monoid.plus, states[1:], aggregator.zero())
        assert aggregator.dumps(prefix_state) == aggregator.dumps(add_each(aggregator, group[:9]))
        assert aggregator.dumps(aggregator.loads(expected)) == expected
