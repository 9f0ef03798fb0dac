from collections import Counter, defaultdict
from decimal import Decimal
from random import Random

import apache_beam as beam
import numpy as np
import pytest

from monoidal._internal.errors import MonoidalError
from monoidal.patterns import MapReduce, map_reduce_tasks
from tests.support.pipelines import collect_case
from tests.support.sources import make_batches

_random = Random(3)
ROWS = [{"key": _random.randrange(40), "value": _random.randrange(1000)} for _ in range(900)]


def emit_row(row):
    yield row["key"], row["value"]


def emit_pair(pair):
    return [pair]


def sum_values(key, values):
    yield key, sum(values)


def list_values(key, values):
    yield key, list(values)


@pytest.mark.parametrize(
    ("source", "combiner", "partitions", "workers", "pairs_per_spill"),
    [
        pytest.param(ROWS, None, None, 3, None, id="no combiner"),
        pytest.param(make_batches(ROWS, 100), sum_values, None, 3, None, id="combiner"),
        pytest.param(ROWS, sum_values, 2, 1, 50, id="frequent spills"),
    ],
)
def test_result_is_independent_of_combiner(
    source, combiner, partitions, workers, pairs_per_spill, monkeypatch
):
    if pairs_per_spill:
        monkeypatch.setattr(map_reduce_tasks, "_PAIRS_PER_SPILL", pairs_per_spill)
    expected = Counter()
    for row in ROWS:
        expected[row["key"]] += row["value"]
    job = MapReduce(emit_row, sum_values, combiner, partitions=partitions)
    assert sorted(collect_case(source, job, workers=workers).elements) == sorted(expected.items())


@pytest.mark.parametrize("counter", ["rows_shuffled", "bytes_shuffled"])
def test_combiner_reduces_shuffle(counter):
    uncombined = collect_case(ROWS, MapReduce(emit_row, sum_values), workers=3)
    job = MapReduce(emit_row, sum_values, combiner=sum_values)
    combined = collect_case(make_batches(ROWS, 100), job, workers=3)
    assert uncombined.counters[counter] > 3 * combined.counters[counter]


@pytest.mark.parametrize("max_bytes", [None, 3_000])
def test_keys_and_values_reach_each_partition_in_order(max_bytes):
    def emit_compound_key(row):
        yield (row["key"] % 3, str(row["key"])), row["value"]

    def get_partition(key, _partitions):
        return key[0]

    job = MapReduce(emit_compound_key, list_values, None, get_partition, 3, max_bytes=max_bytes)
    expected = defaultdict(list)
    for row in sorted(ROWS, key=lambda row: row["value"]):
        expected[row["key"] % 3, str(row["key"])].append(row["value"])
    outputs = collect_case(ROWS, job, workers=3).elements
    # A stable sort by partition keeps the arrival order within each partition.
    assert sorted(outputs, key=lambda pair: pair[0][0]) == sorted(expected.items())


@pytest.mark.parametrize("workers", [1, 2, 4])
def test_equal_keys_form_one_group_with_canonical_key(workers):
    keys = [1.0, np.int64(1), Decimal(1), 1, True, float("nan"), -float("nan"), -0.0, 0.0, None]
    keys += [(2.0, "a"), (2, "a"), "1"]
    pairs = [(key, index) for index, key in enumerate(keys)]
    output = collect_case(pairs, MapReduce(emit_pair, list_values, partitions=1), workers=workers)
    expected = [(0.0, [7, 8]), (1, [0, 1, 2, 3, 4]), (float("nan"), [5, 6]), ("1", [12])]
    expected += [((2, "a"), [10, 11]), (None, [9])]
    assert repr(output.elements) == repr(expected)


def test_groups_are_per_window():
    add_timestamps = beam.Map(lambda row: beam.window.TimestampedValue(row, row["value"]))
    assign_windows = beam.WindowInto(beam.window.FixedWindows(500))
    totals = Counter()
    for row in ROWS:
        totals[row["key"], row["value"] // 500] += row["value"]
    job = MapReduce(emit_row, sum_values, sum_values)
    actual = collect_case(ROWS, add_timestamps, assign_windows, job).elements
    assert sorted(actual) == sorted((key, total) for (key, _), total in totals.items())


def test_values_of_any_type_reach_reducer():
    values = [None, {"a": [1]}, [2, 1], (1, 2), 2**80, 0.5, "x", {3}, np.arange(3), complex(1, 2)]
    pairs = [(5, value) for value in values]
    ((key, actual),) = collect_case(pairs, MapReduce(emit_pair, list_values)).elements
    assert key == 5
    assert sorted(map(repr, actual)) == sorted(map(repr, values))


def test_combiner_can_drop_key():
    def drop_zeros(key, values):
        return [(key, value) for value in values if value]

    job = MapReduce(emit_pair, list_values, drop_zeros)
    assert collect_case([(1, 0), (2, 0), (2, 5), ("a", 0)], job).elements == [(2, [5])]


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (MapReduce(lambda row: ("a", 1), sum_values), "a mapper must yield its outputs"),
        (MapReduce(lambda row: ["ab"], sum_values), r"must yield \(key, value\) pairs; got 'ab'"),
        (MapReduce(emit_row, lambda key, values: sum(values)), "a reducer must yield its outputs"),
        (MapReduce(emit_row, sum_values, lambda key, values: [("all", 1)]), "whether it ran"),
        (MapReduce(emit_row, sum_values, None, lambda key, count: count, 4), "from 0 to 3"),
    ],
)
def test_invalid_function_result_is_rejected(job, message):
    with pytest.raises(MonoidalError, match=message):
        collect_case(ROWS[:2], job)
