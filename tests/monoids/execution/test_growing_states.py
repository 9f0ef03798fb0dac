"""`TableCombiner` with states that keep every distinct value."""

from collections import defaultdict

import numpy as np
import polars as pl
import pytest

import monoidal as m
from monoidal.monoids.execution import table_combiner
from monoidal.monoids.execution.state_table import StateTable, split_by_layout
from monoidal.monoids.inputs.items import Items
from monoidal.values.columns.conversion import to_values

BATCH_ROWS = 4000


@pytest.fixture(autouse=True)
def small_thresholds(monkeypatch):
    monkeypatch.setattr(table_combiner, "_MIN_BYTES_PER_TASK", 1 << 15)
    monkeypatch.setattr(table_combiner, "_COMPACTION_THRESHOLD_BYTES", 1 << 17)


def generate_batches(batch_count, value_count):
    random = np.random.default_rng(value_count)
    row_count = batch_count * BATCH_ROWS
    keys = (random.zipf(1.3, row_count) % 200).astype(np.int16)
    rows = pl.DataFrame({"k": keys, "x": random.integers(0, value_count, row_count)})
    return list(rows.iter_slices(BATCH_ROWS))


def combine_batches(table, batches):
    combiner = table_combiner.TableCombiner(table, 8)
    for batch in batches:
        combiner.add([batch["k"]], Items(batch))
    frames_by_partition = defaultdict(list)
    for partition_id, frame in combiner.flush():
        frames_by_partition[partition_id].append(frame)
    return list(frames_by_partition.values())


@pytest.mark.parametrize(("value_count", "outputs_rows"), [(5, False), (10**9, True)])
def test_rows_are_output_only_if_values_rarely_repeat(value_count, outputs_rows):
    partitions = combine_batches(
        StateTable(m.CountDistinct("x").plan, 1), generate_batches(10, value_count)
    )
    assert any(split_by_layout(frames)[1] for frames in partitions) == outputs_rows


@pytest.mark.parametrize("value_count", [5, 3000, 10**9])
def test_counts_match_polars(value_count):
    aggregator = m.Counts("x")
    table = StateTable(aggregator.plan, 1)
    batches = generate_batches(20, value_count)
    # Like a reducer, merge again states that have no key in common.
    states = table.merge([table.combine(frames) for frames in combine_batches(table, batches)])
    results = to_values(aggregator.compute_results(table.get_states(states)))
    actual = [
        (key, value, count)
        for key, counts in zip(table.get_keys(states)[0], results, strict=True)
        for value, count in counts.items()
    ]
    assert sorted(actual) == sorted(pl.concat(batches).group_by("k", "x").len().rows())


@pytest.mark.parametrize("hot_key", range(4))
def test_repeated_rows_of_one_key_are_combined(hot_key):
    hot_batch = pl.DataFrame({"k": np.full(BATCH_ROWS, hot_key, np.int16), "x": np.int64(0)})
    batches = generate_batches(5, 10**9) + [hot_batch] * 100
    partitions = combine_batches(StateTable(m.CountDistinct("x").plan, 1), batches)
    assert sum(frame.height for frames in partitions for frame in frames) < 20 * BATCH_ROWS
