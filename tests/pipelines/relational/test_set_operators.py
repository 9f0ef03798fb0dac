import json
import math
from datetime import date
from decimal import Decimal
from random import Random

import apache_beam as beam
import numpy as np
import polars as pl
import pytest

from monoidal import pipelines as mp
from monoidal._internal.errors import MonoidalError
from monoidal.pipelines.relational.whole_rows import group_whole_rows
from monoidal.runners import pipeline
from tests.support.pipelines import collect_case, collect_elements, collect_outputs
from tests.support.sources import create_table
from tests.support.tables import make_random_frame, query_duckdb, to_multiset

TEXT = pl.String, ["", "a", "longer than twelve bytes"]
INTEGERS = pl.Int32, [0, 1, 2]
FLOATS = pl.Float64, [0.0, -0.0, 1.0, 2.5, math.nan]
DATES = pl.Date, [date(2024, 1, 1), date(2024, 1, 2)]
DECIMALS = pl.Decimal(9, 2), [Decimal("1.00"), Decimal("1.50")]

parametrize_inputs = pytest.mark.parametrize(
    ("representation", "workers", "row_counts", "columns"),
    [
        ("file", 3, (3000, 40), (INTEGERS, FLOATS)),
        ("rows", 2, (50, 70), (DECIMALS, INTEGERS)),
        ("batches", 1, (0, 30), (DATES, DATES)),
    ],
    ids=["file", "rows", "batches"],
)


def make_frame_pair(row_counts, columns):
    random = Random(sum(row_counts))
    left = make_random_frame(random, row_counts[0], a=columns[0], b=TEXT)
    right = make_random_frame(random, row_counts[1], b=TEXT, a=columns[1])
    return left, right


@parametrize_inputs
@pytest.mark.parametrize("is_bag", [False, True], ids=["set", "bag"])
@pytest.mark.parametrize(
    ("keyword", "operator"),
    [("union", mp.Union), ("intersect", mp.Intersect), ("except", mp.Difference)],
)
def test_set_operator_matches_duckdb(
    keyword, operator, is_bag, representation, workers, row_counts, columns, tmp_path
):
    left, right = make_frame_pair(row_counts, columns)

    def build(p):
        left_table = create_table(p, "l", left, representation, tmp_path)
        right_table = create_table(p, "r", right, representation, tmp_path)
        return {"output": (left_table, right_table) | operator(all=is_bag, partitions=5)}

    output = collect_outputs(build, workers)["output"]
    query = f"select a, b from l {keyword} {'all' if is_bag else ''} select a, b from r"
    assert to_multiset(output.rows) == to_multiset(query_duckdb(query, l=left, r=right))
    assert set(map(type, output.elements)) <= {dict if representation == "rows" else mp.Batch}
    if representation != "rows":
        assert output.elements[0].frame.columns == ["a", "b"]


@parametrize_inputs
def test_distinct_matches_duckdb(representation, workers, row_counts, columns, tmp_path):
    frame, _ = make_frame_pair(row_counts, columns)

    def build(p):
        table = create_table(p, "t", frame, representation, tmp_path)
        return {"output": table | mp.Distinct(partitions=5)}

    actual = collect_outputs(build, workers)["output"].rows
    assert to_multiset(actual) == to_multiset(query_duckdb("select distinct * from t", t=frame))


def collect_pair_output(left, right, operator):
    def build(p):
        tables = create_table(p, "l", left, "batches"), create_table(p, "r", right, "batches")
        return {"output": tables | operator}

    return collect_outputs(build)["output"]


def test_union_of_integer_and_float_columns_keeps_value_types():
    left = pl.DataFrame({"a": [1, 2, 3, None], "b": [1.0, 2.5, 3.0, 4.0]})
    right = pl.DataFrame({"a": [1.0, 2.0, 3.5, None], "b": [1, 2, 3, 4]})
    output = collect_pair_output(left, right, mp.Union(partitions=1))
    expected = [(1, 1), (2, 2.5), (3, 3.0), (None, 4), (2.0, 2), (3.5, 3)]
    assert set(map(repr, output.tuples)) == set(map(repr, expected))
    assert all(pl.Object not in batch.frame.dtypes for batch in output.elements)


def test_difference_compares_large_integers_with_floats_exactly():
    left = pl.DataFrame({"a": [2**53 + 1, 2**53]})
    right = pl.DataFrame({"a": [2.0**53]})
    assert collect_pair_output(left, right, mp.Difference(partitions=1)).rows == [{"a": 2**53 + 1}]


def test_group_whole_rows_resolves_hash_collisions():
    frame = make_random_frame(Random(2), 200, a=FLOATS, b=TEXT, c=(pl.List(int), [[], [1]]))
    groups, _, columns = group_whole_rows(frame.get_columns(), pl.Series([7] * 200))
    expected = query_duckdb("select distinct * from t", t=frame)
    assert groups.count == len(expected)
    actual = pl.DataFrame(columns).drop("c").to_dicts()
    assert to_multiset(actual) == to_multiset({"a": row["a"], "b": row["b"]} for row in expected)


@pytest.mark.parametrize("step", [1, -1], ids=["forward", "reversed"])
def test_distinct_representation_is_independent_of_input_order(step):
    scalars = [1.0, np.int64(1), 1, -0.0, 0.0, math.nan, -math.nan, 2**53 + 1, 2.0**53, "1", None]
    containers = [{"a": 1, "b": 2}, {"b": 2, "a": 1}, {1, 2}, {2.0, 1}]
    rows = [*({"x": value} for value in scalars), {}, *({"x": value} for value in containers)]
    actual = collect_case(rows[::step], mp.Distinct(), workers=3).elements
    expected = [1, 0.0, math.nan, 2**53 + 1, 2.0**53, "1", None, {"a": 1, "b": 2}, {1, 2}]
    assert sorted(repr(row["x"]) for row in actual) == sorted(map(repr, expected))


def make_nested_frame(zero):
    lists = [[], [None], [1.0, 2.0], [2.0, 1.0], [0.0], [zero], [math.nan]]
    structs = [{"x": None}, {"x": 1, "y": ["a"]}]
    return make_random_frame(
        Random(1),
        120,
        tags=(pl.List(pl.Float64), lists),
        point=(pl.Struct({"x": pl.Int8, "y": pl.List(str)}), structs),
    )


def assert_equal_as_json(actual, expected):
    """DuckDB may output -0.0 for a group that also has 0.0."""
    assert expected
    expected_lines = [json.dumps(row).replace("-0", "0") for row in expected]
    assert sorted(map(json.dumps, actual)) == sorted(expected_lines)


@pytest.mark.parametrize("zero", [0.0, -0.0])
def test_distinct_of_nested_values_matches_duckdb(zero):
    frame = make_nested_frame(zero)

    def build(p):
        return {"output": create_table(p, "t", frame, "batches") | mp.Distinct()}

    output = collect_outputs(build)["output"]
    assert {tuple(batch.frame.dtypes) for batch in output.elements} == {tuple(frame.dtypes)}
    assert_equal_as_json(output.rows, query_duckdb("select distinct * from t", t=frame))


@pytest.mark.parametrize("zero", [0.0, -0.0])
def test_nested_values_in_batches_equal_those_in_rows(zero):
    frame = make_nested_frame(zero)

    def build(p):
        tables = create_table(p, "l", frame, "batches"), create_table(p, "r", frame[:20], "rows")
        return {"output": tables | mp.Difference()}

    expected = query_duckdb("from l except from r", l=frame, r=frame[:20])
    assert_equal_as_json(collect_outputs(build)["output"].rows, expected)


def test_empty_row_collection_is_compatible_with_any_columns():
    def build(p):
        tables = p | "Rows" >> beam.Create([{"x": 1}] * 2), p | "Empty" >> beam.Create([])
        return tables | mp.Difference()

    assert collect_elements(build) == [{"x": 1}]


@pytest.mark.parametrize(
    ("operator", "expected_window_starts"),
    [
        (mp.Union(), [0, 10, 20]),
        (mp.Union(all=True), [0, 0, 0, 0, 10, 10, 20]),
        (mp.Intersect(), [0]),
    ],
    ids=["union", "union all", "intersect"],
)
def test_three_tables_are_combined_per_window(operator, expected_window_starts):
    def create_windowed_table(p, label, timestamps):
        rows = [beam.window.TimestampedValue({"x": 1}, timestamp) for timestamp in timestamps]
        table = p | label >> beam.Create(rows)
        return table | f"{label} windows" >> beam.WindowInto(beam.window.FixedWindows(10))

    def get_window_start(_, window=beam.DoFn.WindowParam):
        return int(window.start)

    def build(p):
        timestamps = {"a": [1, 2, 11], "b": [3, 12, 25], "c": [4]}
        tables = tuple(create_windowed_table(p, *item) for item in timestamps.items())
        return tables | operator | beam.Map(get_window_start)

    assert sorted(collect_elements(build)) == expected_window_starts


def test_duplicates_are_combined_before_shuffle(tmp_path):
    frame = pl.DataFrame({"x": np.arange(100_000) % 500})

    def build(p):
        left = create_table(p, "l", frame, "file", tmp_path)
        right = create_table(p, "r", frame[:7], "batches")
        return {
            "Difference": (left, right) | mp.Difference(all=True),
            "Union": (left, right) | mp.Union(all=True),
        }

    outputs = collect_outputs(build)
    assert outputs.get_counter("Difference", "rows_shuffled") == 507
    assert outputs.get_counter("Difference", "rows_out") == 99_993
    assert outputs.get_counter("Union", "rows_shuffled") == 0


def test_distinct_with_input_order_keeps_first_occurrences(tmp_path):
    frame = pl.DataFrame({"x": np.random.default_rng(0).zipf(1.5, 20_000)})
    with pipeline("direct", workers=3) as p:
        table = create_table(p, "t", frame, "file", tmp_path) | mp.Distinct(order="input")
        _ = table | mp.Write(tmp_path / "out.csv", order="input")
    assert pl.read_csv(tmp_path / "out.csv").equals(frame.unique(maintain_order=True))


@pytest.mark.parametrize("is_bag", [False, True])
def test_union_rejects_different_columns(is_bag):
    with pytest.raises(MonoidalError, match=r"same columns.*'name'"), pipeline("direct") as p:
        tables = [p | name >> beam.Create([{name: 1}]) for name in ("name", "names")]
        _ = tables | mp.Union(all=is_bag)


def test_column_names_are_not_polars_patterns():
    frame = pl.DataFrame({"*": [1, 1, None], "^a$": [0.5, 0.5, 1.0], "^.*$": [["a"], ["a"], None]})

    def build(p):
        table = create_table(p, "t", frame, "batches")
        joined = (table, table) | mp.Join(["*", "^a$"], "full", strategy="skew", partitions=2)
        return {"output": joined | mp.Select("1 = 1") | mp.Distinct(partitions=2)}

    rows = [(1, 0.5, ["a"], ["a"]), (None, 1.0, None, None)]
    expected = [dict(zip([*frame.columns, "^.*$_right"], row, strict=True)) for row in rows]
    assert sorted(collect_outputs(build)["output"].rows, key=str) == expected


@pytest.mark.parametrize("workers", [1, 2])
def test_small_table_is_not_reduced_in_many_parts(workers):
    def build(p):
        table = create_table(p, "table", pl.DataFrame({"x": range(200)}), "batches")
        return {"output": table | mp.Distinct()}

    output = collect_outputs(build, workers)["output"]
    assert sorted(output.tuples) == [(x,) for x in range(200)]
    assert sum(len(batch) > 0 for batch in output.elements) <= workers
