import datetime as dt
import io
import math
import random
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import monoidal as m
from monoidal import pipelines as mp
from monoidal.catalog.registry import REGISTRY
from monoidal.catalog.specs import parse_spec
from monoidal.monoids.execution import table_combiner
from monoidal.values.columns.conversion import to_rows
from tests.support.commands import run_python
from tests.support.pipelines import collect_case
from tests.support.tables import make_random_frame, query_duckdb

STATS = m.Record(n=m.Count(), total=m.Sum("i"), users=m.CountDistinct("s"), high=m.Max("x"))
STATS_QUERY = """
    select k, b, count(*) as n, sum(i)::bigint as total, count(distinct s) as users, max(x) as high
    from t group by all order by all
"""
TABLE = make_random_frame(
    random.Random(0),
    600,
    k=(pl.String, list("abcde")),
    b=(pl.Boolean, [False, True]),
    i=(pl.Int64, range(1, 100)),
    s=(pl.String, list("pqrstuvw")),
    x=(pl.Float64, [0.1, 0.7, 2.5, 1e10]),
    y=(pl.Float64, [0.3, 1.0, 4.0]),
    t=(pl.Datetime("us"), [dt.datetime(2024, 1, day) for day in (1, 2, 3)]),
    v=(pl.List(pl.Float64), [[1.0, 0.1], [2.0, 0.2]]),
)
ARROW_TABLE = TABLE.to_arrow()
PANDAS_TABLE = ARROW_TABLE.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
INPUTS = {
    "Polars": (lambda: TABLE, pl.DataFrame),
    "lazy": (TABLE.lazy, pl.LazyFrame),
    "pandas": (lambda: PANDAS_TABLE, pd.DataFrame),
    "Arrow": (lambda: ARROW_TABLE, pa.Table),
    "record batch": (lambda: ARROW_TABLE.to_batches()[0], pa.RecordBatch),
    "stream": (lambda: ARROW_TABLE.to_reader(7), pa.Table),
    "DuckDB": (lambda: duckdb.connect().from_arrow(ARROW_TABLE), pa.Table),
    "batches": (lambda: iter(ARROW_TABLE.to_batches(50)), pa.Table),
    "Polars slices": (lambda: TABLE.iter_slices(100), pl.DataFrame),
}
ALL_AGGREGATORS = m.Record(**{name: parse_spec(entry.example) for name, entry in REGISTRY.items()})


def get_rows(table):
    if isinstance(table, pl.LazyFrame):
        return table.collect().to_dicts()
    return to_rows(table) if isinstance(table, pl.DataFrame) else pa.table(table).to_pylist()


@pytest.mark.parametrize("name", INPUTS)
def test_result_has_the_kind_of_the_input(name):
    make_input, expected_type = INPUTS[name]
    result = m.aggregate_frame(make_input(), STATS, by=["k", "b"])
    assert type(result) is expected_type
    assert get_rows(result) == query_duckdb(STATS_QUERY, t=TABLE)


@pytest.mark.parametrize("name", ["Polars", "lazy", "pandas", "Arrow", "stream"])
@pytest.mark.parametrize("by", [(), ["k"]])
def test_empty_input_has_a_row_only_without_keys(name, by):
    arrow_table = ARROW_TABLE.schema.empty_table()
    empty_tables = {"Polars": TABLE.clear(), "lazy": TABLE.clear().lazy(), "Arrow": arrow_table}
    empty_tables |= {"pandas": PANDAS_TABLE.head(0), "stream": arrow_table.to_reader()}
    result = m.aggregate_frame(empty_tables[name], STATS, by)
    names = result.collect_schema().names() if name == "lazy" else pa.table(result).column_names
    assert names == [*by, *STATS.names]
    assert get_rows(result) == ([] if by else [{"n": 0, "total": None, "users": 0, "high": None}])


def test_every_aggregator_equals_the_transform():
    expected = collect_case([mp.Batch(TABLE)], mp.Aggregate(ALL_AGGREGATORS, by="k")).rows
    result = m.aggregate_frame(PANDAS_TABLE, ALL_AGGREGATORS, by="k")
    actual = result.astype(object).where(result.notna(), None).to_dict("records")
    assert actual == sorted(expected, key=lambda row: (row["k"] is None, row["k"]))


@pytest.mark.parametrize("aggregator", [STATS, m.Record(n=m.Count(), high=m.Max("x"))], ids=str)
def test_many_keys_are_partitioned(aggregator, monkeypatch):
    monkeypatch.setattr(table_combiner, "_MIN_BYTES_PER_TASK", 1 << 20)
    rng = np.random.default_rng(0)
    numbers = {name: rng.integers(0, 50_000, 120_000) for name in "kisx"}
    frame = pl.DataFrame(numbers).with_columns(b=pl.col("i") % 2 == 0)
    actual = m.aggregate_frame(frame.iter_slices(30_000), aggregator, by=["k", "b"])
    expected = duckdb.connect().from_arrow(frame.to_arrow()).query("t", STATS_QUERY).pl()
    assert actual.equals(expected.select(actual.columns))


def test_stream_is_not_held_in_memory():
    baseline_bytes = pa.total_allocated_bytes()
    allocated_bytes = []

    def iter_batches():
        for _ in range(60):
            allocated_bytes.append(pa.total_allocated_bytes() - baseline_bytes)
            yield pa.record_batch({"k": pa.repeat(1, 1 << 18), "x": pa.repeat(2, 1 << 18)})

    assert get_rows(m.aggregate_frame(iter_batches(), m.Sum("x"), "k")) == [
        {"k": 1, "value": 120 << 18}
    ]
    assert max(allocated_bytes) < (6 + 3 * pl.thread_pool_size()) * (4 << 20)


def test_polars_keys_keep_their_types():
    instant = dt.datetime(2024, 1, 1, tzinfo=dt.UTC)
    columns = [
        pl.Series("int8", [1, None], pl.Int8),
        pl.Series("float32", [0.1, math.nan], pl.Float32),
        pl.Series("enum", ["z", "a"], pl.Enum(["z", "a"])),
        pl.Series("category", ["z", None], pl.Categorical),
        pl.Series("decimal", [Decimal("1.5"), None], pl.Decimal(4, 2)),
        pl.Series("instant", [instant, None], pl.Datetime("ms", "Europe/Paris")),
        pl.Series("^null$", [None, None], pl.UInt16),
    ]
    frame = pl.DataFrame(columns)
    keys = m.aggregate_frame(frame, m.Count(), by=frame.columns).drop("value")
    assert keys.schema == frame.schema
    assert keys.equals(frame)


def test_pandas_keys_keep_their_types():
    frame = pd.DataFrame(
        {
            "int8": np.array([1, 2], np.int8),
            "masked": pd.array([2**62 + 1, None], "Int64"),
            "text": ["a", None],
            "category": pd.Categorical(["z", None], ["z", "a"], ordered=True),
            "numbered": pd.Categorical([3, 4]),
            "float": [0.5, math.nan],
            "instant": pd.to_datetime(["2024-01-01", None]).tz_localize("Asia/Tokyo"),
            "month": pd.period_range("2024-01", periods=2, freq="M"),
            "bin": pd.cut([1, 9], [0, 5]),
            "interval": pd.interval_range(0, 2),
        }
    )
    result = m.aggregate_frame(frame, m.Count(), by=list(frame))
    pd.testing.assert_frame_equal(result, frame.assign(value=1))


def test_pandas_categories_sort_in_their_order():
    sizes = pd.Categorical(["L", None, "S", "L"], ["S", "M", "L"], ordered=True)
    frame = pd.DataFrame({"size": sizes, "x": [1, 2, 3, 4]}, index=[0, 0, 1, 1])
    expected = frame.groupby("size", dropna=False, as_index=False).agg(value=("x", "sum"))
    pd.testing.assert_frame_equal(m.aggregate_frame(frame, m.Sum("x"), "size"), expected)
    assert m.aggregate_frame(frame.head(0), m.Count(), "size")["size"].dtype == sizes.dtype


def test_nested_columns_are_keys():
    geo = pl.Series([{"code": 1}] * 2, dtype=pl.Struct({"code": pl.Int8}))
    frame = pl.DataFrame({"geo": geo, "tags": [["a"]] * 2, "a - b": [1, 1]})
    by = {"geo": "geo", "tags": "tags", "name": "a - b", "code": "geo.code"}
    result = m.aggregate_frame(frame, m.Count(), by)
    assert result.rows() == [({"code": 1}, ["a"], 1, 1, 2)]
    assert result.dtypes[:3] == frame.dtypes


def test_arrow_keys_keep_their_types():
    table = pa.table({"text": ["a"], "bytes": [b"b"], "int8": pa.array([1], pa.int8())})
    assert m.aggregate_frame(table, m.Count(), by=table.column_names).drop("value").equals(table)


def test_pandas_index_level_is_a_key():
    frame = pd.DataFrame({"k": list("aba"), "x": [1, 2, 3]}).set_index("k")
    assert get_rows(m.aggregate_frame(frame, m.Sum("x"), "k")) == [
        {"k": "a", "value": 4},
        {"k": "b", "value": 2},
    ]


def test_pandas_chunks_of_different_types_are_merged():
    chunks = pd.read_csv(io.StringIO("k,x\n1,1\n2,2\n1,0.5\n,4\n"), chunksize=2)
    assert get_rows(m.aggregate_frame(chunks, m.Sum("x"), "k")) == [
        {"k": 1, "value": 1.5},
        {"k": 2, "value": 2},
        {"k": None, "value": 4},
    ]


@pytest.mark.parametrize("make_frame", [pl.DataFrame, pd.DataFrame, pa.table])
def test_sum_beyond_64_bits_is_exact(make_frame):
    result = m.aggregate_frame(make_frame({"x": [2**62] * 4}), m.Sum("x"))
    (value,) = result["value"]
    assert int(value.as_py() if isinstance(value, pa.Scalar) else value) == 2**64


def test_keys_and_fields_may_be_computed():
    by = {"upper": lambda row: row["k"] and row["k"].upper(), "odd": pl.col("i") % 2 == 1}
    result = m.aggregate_frame(TABLE, m.Max(lambda row: row["x"]), by)
    query = "select upper(k) as upper, i % 2 = 1 as odd, max(x) as value from t group by all"
    assert result.to_dicts() == query_duckdb(f"{query} order by all", t=TABLE)


@pytest.mark.parametrize(
    ("frame", "aggregator", "by", "message"),
    [
        (TABLE, m.Count(), "kk", "no column 'kk'"),
        (TABLE.lazy(), m.Sum("xx"), "k", "no column 'xx'"),
        (TABLE, m.Record(k=m.Count()), "k", "both a key and an aggregate"),
        (TABLE, m.Concat("s"), "k", "depends on the order"),
        (TABLE, len, "k", "not an aggregator"),
        ([{"k": 1}], m.Count(), "k", "`frame` must be"),
        ([], m.Count(), "k", "`frame` must be"),
        (ARROW_TABLE, m.Count().map_output(lambda _: object()), "k", "no Arrow type holds"),
    ],
)
def test_invalid_argument_is_an_error(frame, aggregator, by, message):
    with pytest.raises(m.MonoidalError, match=message):
        m.aggregate_frame(frame, aggregator, by)


def test_beam_is_not_imported():
    code = """if True:
        import sys, polars as pl, monoidal as m
        m.aggregate_frame(pl.DataFrame({"k": [1]}), m.Count(), "k")
        print("apache_beam" in sys.modules)
    """
    assert run_python("-c", code).assert_success() == "False\n"
