"""Empty column names, invalid arguments and failing user functions, across the transforms."""

import apache_beam as beam
import polars as pl
import pytest

from monoidal import Count, patterns
from monoidal import pipelines as mp
from monoidal._internal.errors import MonoidalError
from monoidal.values.columns.frame_ipc import deserialize_frame, serialize_frame
from tests.support.pipelines import collect_rows

TRANSFORMS = {
    "Sort": lambda table, name: table | patterns.Sort(name),
    "Top": lambda table, name: table | patterns.Top(1, "k", by=name),
    "InvertedIndex": lambda table, name: table | patterns.InvertedIndex(name, "k"),
    "Aggregate": lambda table, name: table | mp.Aggregate(Count(), ["k", name]),
    "rollup": lambda table, name: table | mp.Aggregate(Count(), ["k", name], rollup=True),
    "Distinct": lambda table, name: table | mp.Distinct(),
    "Project": lambda table, name: table | mp.ToBatches(1) | mp.Project("k", name),
    "Join": lambda table, name: (table, table) | mp.Join(name, "full"),
}


@pytest.mark.parametrize("apply_transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_column_with_empty_name_gives_the_same_result(apply_transform):
    def collect_sorted_rows(name):
        rows = [{"k": 1, name: "a", "x": 1}, {"k": 1, name: "b", "x": 2.5}, {"k": 2, name: "a"}]
        return sorted(
            map(repr, collect_rows(lambda p: apply_transform(p | beam.Create(rows), name)))
        )

    expected = sorted(row.replace("'plain'", "''") for row in collect_sorted_rows("plain"))
    assert expected
    assert collect_sorted_rows("") == expected


@pytest.mark.parametrize("dtype", [pl.Int64, pl.Object])
def test_empty_column_name_survives_serialization(dtype):
    frame = pl.DataFrame({"k": [1], "": pl.Series([2], dtype=dtype)})
    assert deserialize_frame(serialize_frame(frame)).to_dicts() == [{"k": 1, "": 2}]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mp.ToBatches(0), "`rows` must be an integer"),
        (lambda: mp.Distinct(partitions=2.5), "`partitions` must be an integer from 1 to"),
        (lambda: mp.Aggregate(Count(), max_bytes=-1), "`max_bytes` must be an integer"),
        (lambda: patterns.Cooccurrence(window=1.5), "`window` must be an integer"),
        (lambda: mp.Aggregate(Count), "expected an aggregator"),
        (lambda: mp.combine_fn(sum), "expected an aggregator"),
        (lambda: mp.Aggregate(Count(), by=pl.col("a")), "name of a column"),
        (lambda: patterns.Sort([1]), "name of a column"),
        (lambda: mp.CoGroup(None), "name of a column"),
        (lambda: mp.Join(1), "a key must be a column name"),
        (lambda: mp.Project({"n": "1"}, n="2"), "two computed columns"),
        (lambda: mp.Project({"*": "1"}), "all columns"),
        (
            lambda: collect_rows(lambda p: p | beam.Create([{1: 2}]) | mp.Distinct()),
            "name of a",
        ),
    ],
)
def test_invalid_argument_is_named_in_the_error(call, message):
    with pytest.raises(MonoidalError, match=message):
        call()


@pytest.mark.parametrize(
    "step",
    [
        mp.Select(lambda row: next(iter(row["tags"]))),
        patterns.MapReduce(lambda row: [(next(iter(row["tags"])), 1)], lambda key, _: [key]),
    ],
)
def test_function_that_raises_stop_iteration_fails_the_job(step):
    rows = [{"tags": ["a"]}, {"tags": []}, {"tags": ["b"]}]
    with pytest.raises(RuntimeError, match="StopIteration"):
        collect_rows(lambda p: p | beam.Create(rows) | step)
