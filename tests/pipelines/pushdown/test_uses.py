"""`Read` infers types from the uses that the later transforms report."""

from decimal import Decimal

import apache_beam as beam
import polars as pl
import pytest

import monoidal as m
from monoidal import patterns
from monoidal import pipelines as mp
from monoidal._internal.errors import MonoidalError
from monoidal.pipelines.pushdown.uses import get_column_uses
from monoidal.runners import pipeline
from monoidal.values.column_uses import Use
from monoidal.values.expressions import Expression
from tests.support.pipelines import collect_rows, make_beam_pipeline
from tests.support.states import load_results

PRICES = pl.DataFrame({"price": [Decimal("19.99"), Decimal("2.50")]})


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_text(path, text):
    with open(path, "w") as file:
        file.write(text)
    return path


def run_job(build, workers=1):
    """Return the lines of the CSV output of the table that `build(p)` returns."""
    with pipeline("direct", workers=workers) as p:
        _ = build(p) | mp.Write("out.csv")
    with open("out.csv") as file:
        return file.read().splitlines()


class ReadsX(beam.PTransform):
    def needed_columns(self, downstream):
        return frozenset(["x"])

    def expand(self, batches):
        return batches | beam.Map(lambda batch: batch)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([], Use.COPIED),
        ([mp.ToRows(), mp.ToBatches()], Use.COPIED),
        ([mp.Project("y")], Use.NONE),
        ([mp.Select("x is null")], Use.COPIED | Use.COUNTED),
        ([mp.Select("x in (1, 2)")], Use.COPIED | Use.NUMERIC),
        ([mp.Select("x = 'a'")], Use.COPIED | Use.KEY),
        ([mp.Select("x = '2024-01-31'")], Use.COPIED | Use.ORDERED),
        ([mp.Select("x between 'a' and 'b'")], Use.COPIED | Use.ORDERED),
        ([mp.Select("x like 'a%'")], Use.COPIED | Use.COMPUTED),
        ([mp.Select(lambda row: True)], Use.COPIED | Use.UNKNOWN),
        ([mp.Project(z="x"), patterns.Sort("z")], Use.COPIED | Use.ORDERED),
        ([mp.Project("*", z="y"), patterns.Top(1, "x:desc")], Use.COPIED | Use.ORDERED),
        ([mp.Project(z="coalesce(x, y)"), mp.Distinct()], Use.KEY | Use.COMPUTED),
        ([patterns.Top(1, "y", by="x")], Use.COPIED | Use.KEY),
        ([mp.Aggregate(m.Count("x"))], Use.COUNTED),
        ([mp.Aggregate(m.Mean(Expression("x + 1")))], Use.NUMERIC),
        ([mp.Aggregate(m.Max().map_input("x"))], Use.COUNTED | Use.ORDERED),
        ([mp.Aggregate(m.MaxBy("y", "x"))], Use.COUNTED | Use.ORDERED),
        ([mp.Aggregate(m.ByKey("y", m.CountDistinct("x")))], Use.COUNTED | Use.KEY),
        ([mp.Aggregate(m.Count().where("x > 1"))], Use.NUMERIC),
        ([mp.Aggregate(m.Count(), by="x"), patterns.Sort("x")], Use.COPIED | Use.KEY | Use.ORDERED),
        ([ReadsX()], Use.UNKNOWN),
    ],
)
def test_transforms_report_their_uses(steps, expected):
    source = make_beam_pipeline() | mp.Read(write_text("t.csv", "x,y\n1,2\n"))
    table = source
    for index, step in enumerate(steps):
        table |= f"Step {index}" >> step
    _ = table | mp.Write("out.csv")
    assert get_column_uses(source).get_use("x") == expected


@pytest.mark.parametrize(
    "step",
    [mp.Aggregate(m.Max("x")), patterns.Sort("x"), mp.Select("x > 20"), ReadsX()],
    ids=["max", "sort", "comparison", "user's transform"],
)
def test_invalid_number_fails_the_job(step):
    write_text("t.csv", "x\n9\n100\n25\n1O\n")
    with pytest.raises(MonoidalError, match=r"t\.csv, line 5: column 'x' .*'1O'"):
        run_job(lambda p: p | mp.Read("t.csv") | step)


def test_non_numeric_key_is_a_separate_group():
    write_text("t.csv", "x\n7\n7\n7\nother\n")
    rows = collect_rows(lambda p: p | mp.Read("t.csv") | mp.Aggregate(m.Count(), by="x"))
    assert {row["x"]: row["value"] for row in rows} == {"7": 3, "other": 1}


@pytest.mark.parametrize("on", ["x", None])
def test_version_keys_fail_a_join(on):
    write_text("a.csv", "x\n3.1\n")
    write_text("b.csv", "x\n3.1\n3.10\n3.9\n")
    with pytest.raises(MonoidalError, match=r"b\.csv, line 3: .*`types={'x': 'text'}`"):
        run_job(lambda p: (p | mp.Read("a.csv"), p | mp.Read("b.csv")) | mp.Join(on))


def test_join_copies_ambiguous_columns():
    write_text("a.csv", "k,day\n1,01/02/2024\n")
    write_text("b.csv", "k,day,version\n1,7/20/69,3.10\n2,7/21/69,3.9\n")
    lines = run_job(lambda p: (p | mp.Read("a.csv"), p | mp.Read("b.csv")) | mp.Join("k"))
    assert lines == ['"k",day,day_right,version', '1,01/02/2024,7/20/69,"3.10"']


@pytest.mark.parametrize("workers", [1, 2])
def test_extra_inference_passes_work_with_any_worker_count(workers):
    write_text("t.csv", "tail,delay,x\nN14,1,12345678901234567.89\nNA,2,0.02\nN15,NA,1\n")
    stats = mp.Aggregate(m.Record(n=m.Count("tail"), total=m.Sum("x")))
    lines = run_job(lambda p: p | mp.Read("t.csv", split_bytes=16) | stats, workers)
    assert lines == ["n,total", "2,12345678901234568.91"]


@pytest.mark.parametrize(
    ("operator", "expected"),
    [
        *(
            (mp.Join("price", strategy=strategy), ["2.5", "19.99"])
            for strategy in ("shuffle", "broadcast", "bloom", "skew")
        ),
        (mp.Join(), ["2.5", "19.99"]),
        (mp.Intersect(), ["2.5", "19.99"]),
        (mp.Union(), ["2.5", "19.99"]),
        (mp.Difference(), []),
    ],
    ids=repr,
)
def test_decimals_match_their_csv_export(operator, expected):
    PRICES.write_parquet("a.parquet")
    PRICES.write_csv("b.csv")
    lines = run_job(lambda p: (p | mp.Read("a.parquet"), p | mp.Read("b.csv")) | operator)
    assert lines == ["price", *expected]


def test_decimals_match_through_select_and_project():
    PRICES.write_parquet("a.parquet")
    PRICES.write_csv("b.csv")

    def build(p):
        left = p | mp.Read("b.csv") | mp.Select("price > 1")
        right = p | mp.Read("a.parquet") | mp.Project(cost="price")
        return (left, right) | mp.Join({"price": "cost"})

    assert run_job(build) == ["price,cost", "2.5,2.5", "19.99,19.99"]


def test_merge_join_rejects_float_keys_against_decimals():
    PRICES.write_parquet("a.parquet")
    PRICES.write_csv("b.csv")
    sources = {"a/": ("a.parquet", {}), "b/": ("b.csv", {}), "c/": ("b.csv", {"price": "decimal"})}
    with pipeline("direct") as p:
        for directory, (path, types) in sources.items():
            write = mp.Write(directory, partition_by="price", partitions=2)
            _ = p | f"Read {directory}" >> mp.Read(path, types=types) | directory >> write

    def merge_with(directory):
        join = mp.Join("price", strategy="merge")
        return run_job(lambda p: (p | mp.Read("a/"), p | mp.Read(directory)) | join)

    with pytest.raises(MonoidalError, match=r"`types={'price': 'decimal'}`"):
        merge_with("b/")
    assert merge_with("c/") == ["price", "2.5", "19.99"]


def save_counts(texts):
    with pipeline("direct") as p:
        for index, text in enumerate(texts):
            table = p | mp.Read(write_text(f"{index}.csv", text))
            states = table | f"Count {index}" >> mp.Aggregate(m.Count("x")).states()
            _ = states | f"Save {index}" >> mp.WriteStates(f"{index}.state")
    return [f"{index}.state" for index in range(len(texts))]


def test_counts_are_not_merged_if_one_job_would_differ():
    paths = save_counts(["x\n1\nNA\n", "x\nabc\n"])
    with pytest.raises(MonoidalError, match=r"'x' has text.*numbers.*`types={'x': 'text'}`"):
        load_results(paths)


@pytest.mark.parametrize(
    "texts", [["x\n1\n", "x\nabc\n"], ["x\n01/02/2024\nNA\n", "x\n13/02/2024\nNA\n"]]
)
def test_counts_merge_where_types_do_not_matter(texts):
    assert load_results(save_counts(texts)) == [{"value": 2}]
