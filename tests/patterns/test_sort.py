"""`Sort`, `SecondarySort` and `Top`."""

from collections import Counter
from datetime import date
from itertools import groupby
from operator import itemgetter
from random import Random

import apache_beam as beam
import duckdb
import polars as pl
import pytest

from monoidal import pipelines as mp
from monoidal._internal.errors import MonoidalError
from monoidal.patterns import SecondarySort, Sort, Top
from monoidal.patterns.top import select_top_rows
from monoidal.pipelines.stages import partitioners
from monoidal.values.columns.grouping import Groups
from monoidal.values.columns.sorting.row_order import RowOrder
from tests.support.pipelines import collect_case
from tests.support.sources import create_batches, make_batches

COLUMN_VALUES = {
    "k": [None, "", "a", "b", "é", "a key that is too long to be inline"],
    "n": [None, -(2**63), -1, 0, 1, 2**63 - 1],
    "x": [None, float("nan"), float("inf"), -1.5, 0.0, 1e-300, 2.0],
    "day": [None, date(1969, 1, 1), date(2024, 2, 29)],
}
_random = Random(5)
ROWS = [
    {name: _random.choice(values) for name, values in COLUMN_VALUES.items()} for _ in range(600)
]
BATCHES = make_batches(ROWS, 70)
#: Nine of ten rows have the key 7.
SKEWED = pl.DataFrame({"id": range(40_000)}).with_columns(
    key=pl.when(pl.col("id") % 10 > 0).then(7).otherwise("id")
)


def sort_with_duckdb(order, clause=""):
    table = pl.DataFrame(ROWS).to_arrow()
    query = f"from t {clause} order by {order}, k, n, x, day"
    return duckdb.from_arrow(table).query("t", query).fetchall()


def to_reprs(rows):
    """Convert `rows` to text, so that NaNs compare equal."""
    return list(map(repr, rows))


@pytest.mark.parametrize(
    ("transform", "order"),
    [
        (Sort("x:desc", partitions=12), "x desc"),
        (Sort(["k:desc", "day:asc"], partitions=5), "k desc, day"),
        (Sort("n", partitions=2, max_bytes=2_000), "n"),
        (SecondarySort("day", "n:desc", partitions=1), "day, n desc"),
    ],
)
def test_sort_matches_duckdb(transform, order):
    output = collect_case(BATCHES, transform, workers=3)
    assert to_reprs(output.tuples) == to_reprs(sort_with_duckdb(order))
    assert output.counters["rows_shuffled"] == output.counters["rows_out"] == len(ROWS)


def test_write_keeps_order_across_shards(tmp_path, monkeypatch):
    monkeypatch.setattr("monoidal.pipelines.io.write.MAX_SPOOL_BYTES", 3_000)
    write = mp.Write(f"{tmp_path}/", format="parquet")
    collect_case(ROWS, Sort("x:desc", partitions=9), write, workers=3)
    shards = sorted(tmp_path.glob("*.parquet"))
    assert len(shards) > 3
    actual = pl.concat(map(pl.read_parquet, shards)).rows()
    assert to_reprs(actual) == to_reprs(sort_with_duckdb("x desc"))


@pytest.mark.parametrize(
    "frame",
    [SKEWED, SKEWED.select("key"), SKEWED.sort("key", "id")],
    ids=["one key", "identical rows", "already sorted"],
)
def test_ranges_are_balanced_despite_dominant_key(frame):
    batches = list(map(mp.Batch, frame.iter_slices(5_000)))
    output = collect_case(batches, Sort("key", partitions=8), workers=2)
    assert max(map(len, output.elements)) < 1.4 * 40_000 / 8
    assert output.tuples == frame.sort("key", *frame.columns[:-1]).rows()


@pytest.mark.parametrize("workers", [1, 3])
def test_sort_orders_mixed_types_and_sparse_rows(workers):
    rows = [{"v": 1.0}, {"v": "a"}, {"v": 1}, {"w": 2}, {"v": 0.5, "w": 1}]
    rows += [{"v": 2**70}, {"v": 0.5}]
    expected = [(0.5, 1), (0.5, None), (1, None), (1.0, None), (2**70, None)]
    expected += [("a", None), (None, 2)]
    output = collect_case(rows, mp.ToBatches(rows=1), Sort("v", partitions=3), workers=workers)
    assert to_reprs(output.tuples) == to_reprs(expected)


def list_rows(key, rows):
    yield key, to_reprs(tuple(row.values()) for row in rows)


@pytest.mark.parametrize(
    ("source", "transform", "order", "get_key"),
    [
        (ROWS, SecondarySort("x", "n:desc", list_rows), "x, n desc", itemgetter(2)),
        (
            BATCHES,
            SecondarySort(["k", "day"], "x", list_rows, partitions=2, max_bytes=2_000),
            "k, day, x",
            itemgetter(0, 3),
        ),
    ],
    ids=["one key", "two keys"],
)
def test_reducer_receives_sorted_rows(source, transform, order, get_key):
    output = collect_case(source, transform, workers=2)
    groups = groupby(sort_with_duckdb(order), lambda row: repr(get_key(row)))
    expected = [(key, to_reprs(rows)) for key, rows in groups]
    assert sorted((repr(key), rows) for key, rows in output.elements) == sorted(expected)


def test_reducer_can_skip_remaining_rows():
    def take_first(key, rows):
        return [(key, next(rows)["n"])]

    output = collect_case(ROWS, SecondarySort("k", "n", take_first), workers=2)
    assert Counter(output.elements) == Counter((key, -(2**63)) for key in COLUMN_VALUES["k"])


def test_group_larger_than_max_bytes_is_streamed():
    frame = pl.DataFrame({"g": 1, "t": pl.int_range(30_000, eager=True).shuffle(1)})
    batches = list(map(mp.Batch, frame.iter_slices(1_000)))
    output = collect_case(batches, SecondarySort("g", "t:desc", partitions=1, max_bytes=50_000))
    assert output.tuples == [(1, t) for t in reversed(range(30_000))]
    assert max(batch.frame.estimated_size() for batch in output.elements) < 50_000


@pytest.mark.parametrize(
    ("source", "transform", "n", "order", "by"),
    [
        (BATCHES, Top(3, "x:desc", "k"), 3, "x desc", "k"),
        (ROWS, Top(9, ["n", "k:desc"], ["x", "day"], partitions=2), 9, "n, k desc", "x, day"),
        (BATCHES, Top(50, "day", "n", partitions=1, max_bytes=1_500), 50, "day", "n"),
        (ROWS, Top(5, "k:desc"), 5, "k desc", "null"),
        (BATCHES, Top(2**70, "x", "k"), 2**70, "x", "k"),
    ],
)
def test_top_matches_duckdb(source, transform, n, order, by):
    actual = collect_case(source, transform, workers=2).tuples
    rank = f"row_number() over (partition by {by} order by {order}, k, n, x, day)"
    expected = sort_with_duckdb("k", f"qualify {rank} <= {n}")
    assert sorted(to_reprs(actual)) == sorted(to_reprs(expected))


def test_top_shuffles_only_candidates():
    output = collect_case(BATCHES, Top(3, "x:desc", "k"), workers=2)
    assert output.counters["rows_shuffled"] <= 3 * len(COLUMN_VALUES["k"]) * 2


@pytest.mark.parametrize(("scores", "expected"), [([3, 1, 2, 4], [1, 2]), ([1, 1, 1, 0], [3, 2])])
def test_select_top_rows_breaks_ties_by_list_column(scores, expected):
    frame = pl.DataFrame({"score": scores, "tags": [[9], [5, 1], [5], [7]]})
    indices = select_top_rows(frame, RowOrder.parse("score"), Groups.create_single(4), 2)
    assert indices.tolist() == expected


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (Top(1, "t:desc"), [(-5, 3), (0, 7), (5, 12), (10, 12)]),
        (Sort("t"), [(-5, 1), (-5, 3), (0, 1), (0, 3), (0, 7), (5, 7), (5, 12), (10, 12)]),
    ],
    ids=["Top", "Sort"],
)
def test_results_are_per_window(transform, expected):
    output = collect_case(
        [7, 1, 12, 3],
        beam.Map(lambda t: beam.window.TimestampedValue({"t": t}, t)),
        beam.WindowInto(beam.window.SlidingWindows(10, 5)),
        transform,
        beam.Map(lambda row, window=beam.DoFn.WindowParam: (int(window.start), row["t"])),
    )
    assert sorted(output.elements) == expected


@pytest.mark.parametrize(
    ("create_transform", "message"),
    [
        (lambda: Top(0, "x"), "an integer of at least 1"),
        (lambda: Sort("dya:desc"), "no column 'dya'; did you mean 'day'"),
        (lambda: Sort("day:down"), "no column 'day:down'; .*:desc"),
        (lambda: Top(1, "x", by="dya"), "did you mean 'day'"),
        (lambda: SecondarySort("k", "x", lambda key, rows: next(rows)), "must yield its"),
    ],
)
def test_invalid_argument_is_rejected(create_transform, message):
    with pytest.raises(MonoidalError, match=message):
        collect_case(ROWS, create_transform())


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(("min_range_bytes", "range_count"), [(1 << 20, 1), (3000, 3)])
def test_default_range_count_follows_table_size(min_range_bytes, range_count, workers, monkeypatch):
    monkeypatch.setattr(partitioners, "_MIN_BYTES_PER_RANGE", min_range_bytes)
    batches = create_batches(pl.DataFrame({"x": range(1000)}), 100)
    output = collect_case(batches, Sort("x:desc"), workers=workers)
    assert output.tuples == [(x,) for x in reversed(range(1000))]
    assert len(output.elements) == range_count
