from collections import Counter, defaultdict

import numpy as np
import polars as pl
import pytest

import monoidal as m
from monoidal.monoids.execution import table_combiner
from monoidal.monoids.execution.state_table import StateTable
from monoidal.monoids.execution.table_combiner import TableCombiner
from monoidal.monoids.inputs.items import Items


@pytest.mark.parametrize("key_count", [100, 30_000, 10**9])
def test_flush_outputs_at_most_one_row_per_possible_key(key_count):
    rng = np.random.default_rng(0)
    batches = [pl.DataFrame({"k": rng.integers(0, key_count, 40_000), "x": 1}) for _ in range(12)]
    table = StateTable(m.Count("x").plan, 1)
    combiner = TableCombiner(table, 8)
    for batch in batches:
        combiner.add([batch["k"]], Items(batch))
    partitions = defaultdict(list)
    for partition_id, frame in combiner.flush():
        partitions[partition_id].append(frame)
    states = pl.concat(map(table.combine, partitions.values()))
    assert dict(states.rows()) == Counter(pl.concat(batches)["k"])
    row_count = sum(frame.height for frames in partitions.values() for frame in frames)
    assert row_count <= min(key_count, 480_000)


def test_small_state_frames_are_merged_in_bounded_groups(monkeypatch):
    monkeypatch.setattr(table_combiner, "_COMPACTION_THRESHOLD_BYTES", 50_000)
    merged_row_counts = []

    def record_merge(self, frames, merge=StateTable.merge):
        merged_row_counts.append(sum(map(len, frames)))
        return merge(self, frames)

    monkeypatch.setattr(StateTable, "merge", record_merge)
    table = StateTable(m.Count().plan, 1)
    combiner = TableCombiner(table, 16)
    for start in range(0, 100_000, 1000):
        keys = pl.Series(range(start, start + 1000))
        combiner.add_states(table.build_state_frame([keys], [pl.Series([1] * 1000)]))
    assert sum(frame.height for _, frame in combiner.flush()) == 100_000
    assert max(merged_row_counts) < 10_000


def test_large_state_frames_with_equal_keys_are_merged_by_the_reducer(monkeypatch):
    monkeypatch.setattr(table_combiner, "_LOW_CARDINALITY_THRESHOLD", 10)
    table = StateTable(m.Count().plan, 1)
    combiner = TableCombiner(table, 4)
    for _ in range(3):
        combiner.add_states(table.build_state_frame([pl.Series(range(50))], [pl.Series([2] * 50)]))
    merged = [table.combine([frame]) for _, frame in combiner.flush(compacts=False)]
    assert sorted(pl.concat(merged).rows()) == [(key, 6) for key in range(50)]


@pytest.mark.parametrize(("key_count", "table_count"), [(10, 8), (20_000, 2)])
def test_one_hash_table_spans_more_batches_for_more_keys(monkeypatch, key_count, table_count):
    monkeypatch.setattr(table_combiner, "_MIN_BYTES_PER_TASK", 8 * 50_000)
    aggregated_row_counts = []

    def record_rows(self, groups, *arguments, aggregate=StateTable.aggregate_groups):
        aggregated_row_counts.append(len(groups.ids))
        return aggregate(self, groups, *arguments)

    monkeypatch.setattr(StateTable, "aggregate_groups", record_rows)
    rows = pl.DataFrame({"k": np.random.default_rng(0).integers(0, key_count, 400_000)})
    combiner = TableCombiner(StateTable(m.Count().plan, 1), 1)
    for batch in rows.iter_slices(50_000):
        combiner.add([batch["k"]], Items(batch))
    [(_, states)] = combiner.flush()
    assert dict(states.rows()) == Counter(rows["k"])
    assert len(aggregated_row_counts) == table_count


@pytest.mark.parametrize("aggregator", [m.Count(), m.Min("url"), m.ToSet("url")])
def test_states_do_not_keep_the_strings_of_their_batch(aggregator):
    urls = "https://example.org/page/" + pl.Series(np.arange(20_000) % 5).cast(pl.String)
    combiner = TableCombiner(StateTable(aggregator.plan, 1), 1)
    combiner.add([urls], Items(urls.to_frame("url")))
    [(_, states)] = combiner.flush()
    arrow_states = states.to_arrow(compat_level=pl.CompatLevel.newest())
    assert states.height == 5
    assert arrow_states.get_total_buffer_size() < 2000


def test_sorted_keys_that_span_tasks_are_merged_by_the_reducer(monkeypatch):
    monkeypatch.setattr(table_combiner, "_MIN_BYTES_PER_TASK", 8000)
    monkeypatch.setattr(table_combiner, "_COMPACTION_THRESHOLD_BYTES", 20_000)
    table = StateTable(m.Count().plan, 1)
    combiner = TableCombiner(table, 4)
    for batch in pl.DataFrame({"k": np.arange(30_000) // 3}).iter_slices(1000):
        combiner.add([batch["k"]], Items(batch))
    partitions = defaultdict(list)
    for partition_id, frame in combiner.flush(compacts=False):
        partitions[partition_id].append(frame)
    states = pl.concat(map(table.combine, partitions.values()))
    assert sorted(states.rows()) == [(key, 3) for key in range(10_000)]
