"""A table among the items is aggregated as its rows."""

import io
import weakref

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import monoidal as m

TABLE = pa.table({"x": range(1000), "unused": ["a"] * 1000})
FRAME = pl.DataFrame(TABLE)
STATS = m.Record(n=m.Count(), mean=m.Mean("x"), distinct=m.CountDistinct("x"))
EXPECTED = {"n": 1000, "mean": 499.5, "distinct": 1000}

TABLES = {
    "arrow_table": lambda: TABLE,
    "arrow_batch": lambda: TABLE.to_batches()[0],
    "arrow_reader": lambda: TABLE.to_reader(300),
    "pandas": TABLE.to_pandas,
    "read_csv": lambda: pd.read_csv(io.StringIO(FRAME.write_csv()), chunksize=300),
    "read_json": lambda: pd.read_json(io.StringIO(FRAME.write_ndjson()), lines=True, chunksize=300),
    "polars": lambda: FRAME,
    "polars_lazy": FRAME.lazy,
    "duckdb": lambda: duckdb.sql("SELECT range AS x FROM range(1000)"),
}
ITERABLES = {
    "list": lambda: TABLE.to_batches(300),
    "generator": lambda: FRAME.iter_slices(300),
    "rows_first": lambda: iter([{"x": 0}, FRAME[1:999], FRAME.clear(), {"x": 999}]),
    "table_first": lambda: iter([FRAME[:998], {"x": 998}, FRAME[999:]]),
}
parametrize_tables = pytest.mark.parametrize("make_table", TABLES.values(), ids=TABLES)


@pytest.mark.parametrize("name", TABLES | ITERABLES)
def test_call_aggregates_rows(name):
    assert STATS((TABLES | ITERABLES)[name]()) == EXPECTED


@parametrize_tables
def test_add_aggregates_rows(make_table):
    assert STATS.result(STATS.add(STATS.zero(), make_table())) == EXPECTED


@parametrize_tables
@pytest.mark.parametrize("container", [list, iter])
@pytest.mark.parametrize("prefix", [[], [("other", {"x": 1})]])
def test_keyed_table_gives_its_rows(make_table, container, prefix):
    pairs = container([*prefix, ("k", make_table())])
    assert m.aggregate_by_key(pairs, STATS)["k"] == EXPECTED


def test_in_mapper_combiner_adds_rows():
    combiner = m.InMapperCombiner(m.Count())
    assert combiner.add("k", TABLE) == []
    assert list(combiner.combine([("k", 1), ("k", FRAME)])) == [("k", 2001)]


def test_chunks_keep_their_order():
    assert m.Concat("x")(ITERABLES["rows_first"]()) == list(range(1000))


def test_stream_of_tables_is_not_read_ahead():
    live_tables = weakref.WeakValueDictionary()

    def generate_tables():
        for index in range(100):
            live_tables[index] = table = pa.table({"x": [index]})
            assert len(live_tables) < 5
            yield table

    assert m.Sum("x")(generate_tables()) == 4950


@pytest.mark.parametrize("reader", [TABLE.to_reader(), pa.table({"x": []}).to_reader()])
def test_unknown_column_of_reader_is_rejected(reader):
    with pytest.raises(m.MonoidalError, match="no column 'y'"):
        m.Sum("y")(reader)


@pytest.mark.parametrize(
    "column", [pl.Series([1, 2]), pa.chunked_array([[1, 2]]), pd.Series([1, 2])]
)
def test_column_among_items_is_one_item(column):
    assert m.Count()([column]) == 1
    assert m.Count()(column) == 2
