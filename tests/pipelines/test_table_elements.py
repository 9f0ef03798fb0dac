"""Arrow, pandas and Polars tables as Beam elements, and batches given to Beam's sinks."""

import apache_beam as beam
import polars as pl
import pyarrow as pa
import pytest
from apache_beam.io import fileio

import monoidal as m
from monoidal import patterns
from monoidal import pipelines as mp
from monoidal.runners import pipeline
from tests.support.pipelines import collect_elements

ROWS = [{"k": "ab"[index % 2], "x": index, "text": f"w{index % 3} v"} for index in range(12)]
CONVERTERS = [pa.Table.from_pylist, pl.DataFrame, lambda rows: pl.DataFrame(rows).to_pandas()]
STATS = m.Record(n=m.Count(), total=m.Sum("x"))


def assign_windows(windows):
    return beam.Map(lambda element: beam.window.TimestampedValue(element, 1)) | beam.WindowInto(
        windows
    )


def pair_with_itself(transform):
    return beam.ptransform_fn(lambda table: (table, table) | transform)()


TRANSFORMS = {
    "ToRows": mp.ToRows,
    "ToBatches": lambda: mp.ToBatches() | mp.ToRows(),
    "Aggregate": lambda: mp.Aggregate(STATS, by="k"),
    "rollup": lambda: mp.Aggregate(STATS, by="k", rollup=True),
    "fixed": lambda: assign_windows(beam.window.FixedWindows(5)) | mp.Aggregate(STATS, by="k"),
    "sessions": lambda: assign_windows(beam.window.Sessions(5)) | mp.Aggregate(STATS, by="k"),
    "AggregateByKey": lambda: beam.WithKeys("k") | mp.AggregateByKey(STATS),
    "combine_fn": lambda: beam.CombineGlobally(mp.combine_fn(STATS)),
    "Distinct": mp.Distinct,
    "Join": lambda: pair_with_itself(mp.Join("x")),
    "Intersect": lambda: pair_with_itself(mp.Intersect()),
    "Sort": lambda: patterns.Sort("x"),
    "Top": lambda: patterns.Top(2, "x"),
    "WordCount": lambda: patterns.WordCount("text"),
    "MapReduce": lambda: patterns.MapReduce(
        lambda row: [(row["k"], row["x"])], lambda key, values: [(key, sum(values))]
    ),
}


def create_tables(p):
    """Return one table of each library, and dicts."""
    tables = [convert(ROWS[3 * index :][:3]) for index, convert in enumerate(CONVERTERS)]
    return p | beam.Impulse() | beam.FlatMap(lambda _: [ROWS[9], *tables, *ROWS[10:]])


@pytest.mark.parametrize("make_transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_tables_give_the_same_result_as_their_rows(make_transform):
    expected = collect_elements(lambda p: p | beam.Create(ROWS) | make_transform())
    actual = collect_elements(lambda p: create_tables(p) | make_transform())
    assert expected
    assert sorted(actual, key=repr) == sorted(expected, key=repr)


@pytest.mark.parametrize("convert", CONVERTERS, ids=["arrow", "polars", "pandas"])
def test_aggregate_of_tables_gives_rows(convert):
    tables = [convert(ROWS[:5]), convert(ROWS[5:])]
    actual = collect_elements(lambda p: p | beam.Create(tables) | mp.Aggregate(STATS))
    assert actual == [{"n": 12, "total": 66}]


def test_write_writes_rows_of_tables(tmp_path):
    with pipeline("direct") as p:
        create_tables(p) | mp.Write(tmp_path / "out.parquet")
    assert pl.read_parquet(tmp_path / "out.parquet").sort("x").to_dicts() == ROWS


AVRO_SCHEMA = {"type": "record", "name": "Row", "fields": [{"name": "k", "type": "string"}]}
SINKS = {
    "WriteToText": beam.io.WriteToText,
    "str": lambda path: beam.Map(str) | beam.io.WriteToText(path),
    "WriteToTFRecord": beam.io.WriteToTFRecord,
    "WriteToFiles": fileio.WriteToFiles,
    "WriteToParquet": lambda path: beam.io.WriteToParquet(path, pa.schema({"k": pa.string()})),
    "WriteToAvro": lambda path: beam.io.WriteToAvro(path, AVRO_SCHEMA),
}


@pytest.mark.parametrize("make_sink", SINKS.values(), ids=SINKS)
def test_beam_sink_rejects_batches(make_sink, tmp_path):
    with pytest.raises(Exception, match="ToRows"), pipeline("direct") as p:
        batches = p | beam.Create(ROWS) | mp.ToBatches() | mp.Aggregate(STATS, by="k")
        batches | make_sink(str(tmp_path / "out"))
