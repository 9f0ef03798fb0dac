"""`Select` and `Project`."""

from collections import OrderedDict
from decimal import Decimal
from random import Random
from types import SimpleNamespace
from typing import Any

import apache_beam as beam
import polars as pl
import pyarrow as pa
import pytest

from monoidal import pipelines as mp
from monoidal._internal.errors import MonoidalError
from tests.support.pipelines import collect_elements, collect_outputs, make_beam_pipeline
from tests.support.sources import create_table
from tests.support.tables import Flight, make_random_frame, query_duckdb, to_multiset

TABLE = make_random_frame(
    Random(0), 200, s=(pl.String, ["tea", "jam"]), a=(pl.Int8, range(120)), b=(pl.Int8, [9])
)
REPRESENTATIONS = ["rows", "batches", "file"]
MANY_ROWS = [{"x": x} for x in range(10_000)]  # More than one buffer of rows.


@pytest.mark.parametrize("representation", REPRESENTATIONS)
@pytest.mark.parametrize(
    ("condition", "product"),
    [
        ("a > 50 and s like 't%'", "a * b"),
        ((pl.col("a") > 50) & pl.col("s").str.starts_with("t"), pl.col("a") * pl.col("b")),
        (
            lambda row: (row["a"] or 0) > 50 and row["s"] == "tea",
            lambda row: row["b"] and row["a"] * row["b"],
        ),
    ],
    ids=["sql", "polars", "function"],
)
def test_select_and_project_match_duckdb(condition, product, representation, tmp_path):
    def build(p):
        table = create_table(p, "t", TABLE, representation, tmp_path)
        return {"Select": table | mp.Select(condition) | mp.Project("b", "s", n=product)}

    output = collect_outputs(build, workers=2)["Select"]
    query = "select b, s, a::int * b as n from t where a > 50 and s like 't%'"
    expected = query_duckdb(query, t=TABLE)
    assert to_multiset(output.rows) == to_multiset(expected)
    assert set(map(type, output.elements)) == {dict if representation == "rows" else mp.Batch}
    assert output.counters["rows_in"] == TABLE.height
    assert output.counters["rows_out"] == len(expected)


@pytest.mark.parametrize("representation", REPRESENTATIONS)
def test_wildcard_with_computed_columns_matches_duckdb(representation, tmp_path):
    def build(p):
        table = create_table(p, "t", TABLE, representation, tmp_path)
        return {"output": table | mp.Project("*", (pl.col("b") + 1).alias("next"), a="a - 1")}

    actual = collect_outputs(build, workers=2)["output"].rows
    expected = query_duckdb("select s, a - 1 a, b, b + 1 as next from t", t=TABLE)
    assert to_multiset(actual) == to_multiset(expected)


def test_rows_keep_their_class_timestamp_and_windows():
    flights = [Flight(1, "BOS"), Flight(2, "LAX")]
    rows = [beam.window.TimestampedValue(flight, flight.id) for flight in flights]

    def add_metadata(row, timestamp=beam.DoFn.TimestampParam, window=beam.DoFn.WindowParam):
        return row, int(timestamp), int(window.start)

    def build(p):
        table = p | beam.Create(rows) | beam.WindowInto(beam.window.SlidingWindows(10, 5))
        selected = table | mp.Select("id > 1")
        projected = selected | mp.Project({"first": "id + 1"}, "*")
        return {
            "selected": selected | "Selected" >> beam.Map(add_metadata),
            "projected": projected | "Projected" >> beam.Map(add_metadata),
        }

    outputs = collect_outputs(build)
    selected = sorted(outputs["selected"].elements)
    assert selected == [(Flight(2, "LAX"), 2, start) for start in (-5, 0)]
    assert {type(row) for row, *_ in selected} == {Flight}
    projected = sorted(outputs["projected"].elements, key=lambda element: element[2])
    assert projected == [({"first": 3, "id": 2, "to": "LAX"}, 2, start) for start in (-5, 0)]


def test_buffered_rows_keep_their_timestamps():
    rows = [beam.window.TimestampedValue({"x": x}, x // 2) for x in range(6)]

    def add_timestamp(row, timestamp=beam.DoFn.TimestampParam):
        return row["x"], int(timestamp)

    def build(p):
        table = p | beam.Create([*rows, None], reshuffle=False) | mp.Select("round(x) <> 2")
        return table | mp.Project(x="round(x)") | beam.Map(add_timestamp)

    assert collect_elements(build) == [(x, x // 2) for x in (0, 1, 3, 4, 5)]


def test_rows_of_mixed_types_are_all_evaluated(caplog):
    row_types = [dict, Flight, beam.Row, OrderedDict, SimpleNamespace, dict]
    rows = [row_type(id=index, to="BOS") for index, row_type in enumerate(row_types)]

    def build(p):
        table = p | beam.Create(rows, reshuffle=False).with_output_types(Any)
        return table | mp.Select("id <> 3") | mp.Project("to", next="id + 1")

    assert collect_elements(build) == [{"to": "BOS", "next": n} for n in (1, 2, 3, 5, 6)]
    assert "returned None" not in caplog.text


def test_fallback_to_vectorized_path_keeps_row_order():
    rows = [{"n": n, "x": Decimal(n) if n == 5 else n} for n in range(10)]

    def build(p):
        table = p | beam.Create(rows, reshuffle=False) | mp.Select("x > 2")
        return {"Select": table | mp.Project("n", twice="x * 2")}

    output = collect_outputs(build)["Select"]
    assert output.elements == [{"n": n, "twice": 2 * n} for n in range(3, 10)]
    assert output.counters["rows_in"] == 10
    assert output.counters["rows_out"] == 7


@pytest.mark.parametrize("value", [2.5, Decimal("2.5")])
def test_null_takes_no_type_from_other_rows(value):
    def build(p):
        table = p | beam.Create([{"x": None}, {"x": value}, {"x": None}], reshuffle=False)
        return table | mp.Project(x="coalesce(x, 0)", y="round(x)")

    assert [repr(row["x"]) for row in collect_elements(build)] == ["0", repr(value), "0"]


@pytest.mark.parametrize(
    "elements",
    [
        MANY_ROWS,
        [pa.Table.from_pylist(MANY_ROWS)],
        [pl.DataFrame(MANY_ROWS)],
        [pl.DataFrame(MANY_ROWS).to_pandas()],
    ],
    ids=["rows", "arrow", "polars", "pandas"],
)
@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (mp.Select(pl.col("x").cbrt() > 1.1), range(2, 10_000)),
        (mp.Project(x=pl.col("x").clip(1)), [1, *range(1, 10_000)]),
    ],
    ids=["Select", "Project"],
)
def test_runtime_type_check_loses_no_rows(elements, transform, expected):
    def build(p):
        return p | beam.Create(elements, reshuffle=False) | transform

    rows = collect_elements(build, pipeline=make_beam_pipeline("--runtime_type_check"))
    assert sorted(row["x"] for row in rows) == list(expected)


@pytest.mark.parametrize(
    ("columns", "message"), [([], "at least one column"), ([len], "needs a name")]
)
def test_project_rejects_invalid_columns(columns, message):
    with pytest.raises(MonoidalError, match=message):
        mp.Project(*columns)


def test_select_rejects_non_boolean_condition():
    with pytest.raises(MonoidalError, match="true or false"):
        collect_elements(lambda p: create_table(p, "t", TABLE, "batches") | mp.Select("a + 1"))


@pytest.mark.parametrize("is_batched", [False, True])
@pytest.mark.parametrize("transform", [mp.Select("dely > 1"), mp.Project("id", "dely")], ids=repr)
def test_unknown_field_fails_before_output_is_written(transform, is_batched, tmp_path):
    def build(p):
        rows = p | beam.Create([{"id": 1}, {"id": 2, "delay": 5}])
        table = rows | mp.ToBatches(1) if is_batched else rows
        return table | "Step" >> transform | mp.Write(tmp_path / "out.csv")

    with pytest.raises(MonoidalError, match="'dely'; did you mean 'delay'"):
        collect_elements(build)
    assert not (tmp_path / "out.csv").exists()


def test_field_absent_from_some_batches_is_null():
    def build(p):
        table = p | beam.Create([{"id": 1}, {"id": 2, "delay": 5}]) | mp.ToBatches(1)
        return {"output": table | mp.Select("id > 0 or delay > 0") | mp.Project("id", "delay")}

    expected = [{"id": 1, "delay": None}, {"id": 2, "delay": 5}]
    assert to_multiset(collect_outputs(build)["output"].rows) == to_multiset(expected)
