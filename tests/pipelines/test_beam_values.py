"""Beam's rows and timestamps, enums, messages and nested fields in transforms."""

import enum
import json
from collections import Counter
from datetime import UTC, datetime
from itertools import product
from typing import NamedTuple

import apache_beam as beam
import duckdb
import polars as pl
import pyarrow.parquet as pq
import pytest
from apache_beam.transforms import trigger
from apache_beam.utils.timestamp import Timestamp

import monoidal as m
from monoidal import patterns
from monoidal import pipelines as mp
from monoidal.runners import pipeline
from tests.support.messages import Visit
from tests.support.pipelines import collect_cases, collect_elements, collect_outputs


class Point(NamedTuple):
    x: int
    y: str


class Suit(enum.Enum):
    HEARTS = 1
    SPADES = 2


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Color(enum.StrEnum):
    RED = "red"
    BLUE = "blue"


KEYS = {
    "named tuple": [Point(1, "a"), Point(1, "b")],
    "row": [beam.Row(x=1, tags=["a"]), beam.Row(x=1, tags=["b"])],
    "enum": list(Suit),
    "integer enum": list(Level),
    "text enum": list(Color),
    "text and enum": ["green", Color.BLUE],
    "timestamp": [Timestamp(1), Timestamp(2)],
    "dict": [{"y": 1, "x": 2}, {"y": 2, "x": 1}],
    "mixed tuple": [(Suit.HEARTS, Point(1, "a")), (Level.LOW, Point(1, "a"))],
}
OPERATIONS = ["aggregate", "triggered", "by key", "join", "rolling", "cogroup", "distinct"]
VISITS = [
    {"user": "a", "clicks": 1, "geo": {"country": "FR", "city": "Nice"}},
    {"user": "b", "clicks": 2, "geo": {"country": "US", "city": "Reno"}},
    {"user": "c", "clicks": 4, "geo": {"country": "FR", "city": "Nice"}},
    {"user": "d", "clicks": 8, "geo": None},
]
COUNTRIES = [{"code": "FR", "name": "France"}, {"code": "DE", "name": "Germany"}]
SOURCES = ["dicts", "messages", "parquet", "jsonl"]


def create_untyped(p, label, elements):
    """`Create` would infer a schema, and its coder would turn a `Row` into a named tuple."""
    return p | label >> beam.Create([0]) | f"{label} elements" >> beam.FlatMap(lambda _: elements)


@pytest.fixture(scope="module")
def keyed_outputs():
    """Each type of key is in its own column, and its first key has two rows."""

    def build(p):
        rows = [
            {name: keys[index] for name, keys in KEYS.items()} | {"t": time}
            for time, index in enumerate([0, 1, 0])
        ]
        table = create_untyped(p, "Rows", rows)
        triggered = table | beam.WindowInto(
            beam.window.GlobalWindows(),
            trigger=trigger.AfterWatermark(),
            accumulation_mode=trigger.AccumulationMode.DISCARDING,
        )
        pairs = table | beam.FlatMap(lambda row: [((name, row[name]), 1) for name in KEYS])
        pairs.element_type = beam.typehints.Any
        count = m.Count()
        return {
            "aggregate": table | mp.Aggregate(count, by=KEYS.keys()),
            "triggered": triggered | "Triggered" >> mp.Aggregate(count, by=KEYS.keys()),
            "by key": pairs | mp.AggregateByKey(count),
            "join": (table, table) | mp.Join(KEYS.keys(), strategy="shuffle"),
            "rolling": table | mp.Rolling(count, KEYS.keys(), time="t", epoch="s", window="all"),
            "distinct": (table, table) | mp.Union(),
            "cogroup": {"rows": table} | mp.CoGroup(KEYS.keys()),
        }

    return collect_outputs(build, workers=2)


@pytest.mark.parametrize(
    ("name", "operation"),
    # `Distinct` sorts the fields of dicts, and has plain tuples inside tuples.
    [
        (name, operation)
        for name, operation in product(KEYS, OPERATIONS)
        if operation != "distinct" or name not in ("dict", "mixed tuple")
    ],
)
def test_keys_come_back_as_they_went_in(keyed_outputs, name, operation):
    elements = keyed_outputs[operation].elements
    counts = Counter()
    for element in elements:
        if operation == "by key":
            (column, key), count = element
            counts[repr(key)] += count * (column == name)
        else:
            counts[repr(element[name])] += element.get("value") or len(element.get("rows", "1"))
    first_count = {"join": 4, "rolling": 3}.get(operation, 2)
    assert +counts == {repr(KEYS[name][0]): first_count, repr(KEYS[name][1]): 1}


def test_rows_with_an_inferred_schema_are_accepted():
    rows = [beam.Row(k="a")]
    count = patterns.MapReduce(lambda row: [(row.k, 1)], lambda key, ones: [(key, sum(ones))])
    outputs = collect_cases({"rows": (rows, mp.ToRows()), "counts": (rows, count)})
    assert [row.k for row in outputs["rows"].elements] == ["a"]
    assert outputs["counts"].elements == [("a", 1)]


def test_rolling_treats_dicts_in_different_orders_as_one_key():
    keys = [{"a": 1, "b": 9}, {"b": 9, "a": 1}, {"a": 5, "b": 0}]
    rows = [{"k": keys[time % 3], "t": time} for time in range(60)]
    rolling = mp.Rolling(m.Count(), "k", time="t", epoch="s", window="all", partitions=8)
    outputs = collect_elements(lambda p: p | beam.Create(rows) | rolling)
    expected = [sum(other["k"] == row["k"] for other in rows[: row["t"] + 1]) for row in rows]
    assert [row["value"] for row in sorted(outputs, key=lambda row: row["t"])] == expected


def test_timestamp_is_a_time():
    times = [Timestamp(0), Timestamp(59, 999_999_999, 9), Timestamp(60), None]
    rows = [beam.Row(t=time) for time in times]
    count = m.Count()
    outputs = collect_cases(
        {
            "window": (rows[::2], mp.Aggregate(count, time="t", window="1m")),
            "gap": ([{"t": t} for t in times[:3]], mp.Aggregate(count, time="t", gap="30s")),
            "rolling": ([{"t": t} for t in times], mp.Rolling(count, time="t", window="1m")),
        }
    )
    starts = [datetime(1970, 1, 1, 0, minute, tzinfo=UTC) for minute in (0, 1)]
    assert sorted(outputs["window"].tuples) == [(starts[0], 1), (starts[1], 1)]
    sessions = sorted(outputs["gap"].tuples)
    assert [(start.nanosecond, count) for start, _, count in sessions[1:]] == [(999, 2)]
    assert dict(outputs["rolling"].tuples) == dict(zip(times, [1, 2, 2, None], strict=True))


@pytest.fixture(scope="module")
def make_source(tmp_path_factory):
    directory = tmp_path_factory.mktemp("visits")
    pl.DataFrame(VISITS).write_parquet(directory / "visits.parquet")
    (directory / "visits.jsonl").write_text("".join(json.dumps(row) + "\n" for row in VISITS))

    def make(name):
        if name in ("parquet", "jsonl"):
            return mp.Read(directory / f"visits.{name}")
        return beam.Create(VISITS if name == "dicts" else [Visit(**row) for row in VISITS])

    return make


@pytest.fixture(scope="module", params=SOURCES)
def nested_outputs(request, make_source):
    def build(p):
        def read(label):  # Each has its own pushdown.
            return p | label >> make_source(request.param)

        countries = p | "Countries" >> beam.Create(COUNTRIES)
        total = m.Sum("clicks")
        join = mp.Join({"geo.country": "code"}, "full")
        rolling = mp.Rolling(total, "geo.country", time="clicks", epoch="s", window="all")
        return {
            "by field": read("1") | "By field" >> mp.Aggregate(total, by="geo.country"),
            "by struct": read("2") | "By struct" >> mp.Aggregate(total, by="geo"),
            "select": read("3") | mp.Select("geo.country = 'US'") | mp.Project("geo.city"),
            "join": (read("4"), countries) | join | "Names" >> mp.Project("user", "name"),
            "self join": (read("5"), read("6")) | "Self" >> mp.Join("geo.city", "full"),
            "struct join": (read("7"), read("8")) | "Structs" >> mp.Join("geo"),
            "rolling": read("9") | rolling | "Totals" >> mp.Project("user", "value"),
        }

    return collect_outputs(build)


@pytest.mark.parametrize(
    ("name", "columns", "query"),
    [
        ("by field", None, "select geo.country, sum(clicks) from v group by 1"),
        ("by struct", None, "select geo, sum(clicks) from v group by 1"),
        ("select", None, "select geo.city from v where geo.country = 'US'"),
        ("join", None, "select v.user, name from v full join c on geo.country = code"),
        (
            "self join",
            ["user", "user_right"],
            "select a.user, b.user from v a full join v b on a.geo.city = b.geo.city",
        ),
        (
            "struct join",
            ["user", "user_right"],
            "select a.user, b.user from v a join v b using (geo)",
        ),
        (
            "rolling",
            None,
            "select v.user, sum(clicks) over (partition by geo.country order by clicks) from v",
        ),
    ],
)
def test_nested_fields_match_duckdb(nested_outputs, name, columns, query):
    connection = duckdb.connect()
    connection.register("v", pl.DataFrame(VISITS).to_arrow())
    connection.register("c", pl.DataFrame(COUNTRIES).to_arrow())
    rows = nested_outputs[name].rows
    actual = [tuple(row[column] for column in columns or row) for row in rows]
    assert sorted(map(repr, actual)) == sorted(map(repr, connection.sql(query).fetchall()))
    assert name != "self join" or "geo.city" not in rows[0]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("operation", ["aggregate", "select", "join"])
def test_misspelled_nested_field_fails(make_source, source, operation):
    def build(p):
        table = p | make_source(source)
        if operation == "join":
            return (table, p | "C" >> beam.Create(COUNTRIES)) | mp.Join({"geo.contry": "code"})
        if operation == "select":
            return table | mp.Select("geo.contry = 'FR'")
        return table | mp.Aggregate(m.Count(), by="geo.contry")

    with pytest.raises(m.MonoidalError, match=r"did you mean 'geo\.country'"):
        collect_elements(build)


def test_file_column_with_a_dot_is_read(tmp_path):
    (tmp_path / "a.csv").write_text("geo,geo.country,x.y\n1,FR,2\n2,FR,3\n")
    stats = mp.Aggregate(m.Sum("x.y"), by="geo.country")
    cases = {"all": (mp.Read(tmp_path / "a.csv"), mp.Select('"x.y" > 0'), stats)}
    assert collect_cases(cases)["all"].rows == [{"geo.country": "FR", "value": 5}]


def test_write_stores_messages_rows_and_timestamps(tmp_path):
    at = datetime(2024, 1, 2, tzinfo=UTC)
    visit = Visit(**VISITS[0], tags=["x"], at=at, labels={"os": "mac"})
    row = {"row": beam.Row(x=1), "point": Point(1, "a"), "t": Timestamp.of(at), "s": Suit.SPADES}
    with pipeline("direct") as p:
        _ = p | "Visits" >> beam.Create([visit]) | "A" >> mp.Write(tmp_path / "visits.parquet")
        _ = create_untyped(p, "Rows", [row]) | "B" >> mp.Write(tmp_path / "rows.parquet")
    assert pq.read_table(tmp_path / "visits.parquet").to_pylist() == [
        VISITS[0] | {"rating": None, "tags": ["x"], "at": at, "age": None, "labels": {"os": "mac"}}
    ]
    assert pq.read_table(tmp_path / "rows.parquet").to_pylist() == [
        {"row": {"x": 1}, "point": {"x": 1, "y": "a"}, "t": at, "s": 2}
    ]


def test_states_with_struct_and_row_keys_are_stored_and_merged(tmp_path, make_source):
    total = m.Record(total=m.Sum("clicks"))
    with pipeline("direct") as p:
        for name in ("parquet", "messages"):
            states = (
                p | name >> make_source(name) | f"{name} 2" >> mp.Aggregate(total, "geo").states()
            )
            _ = states | f"{name} 3" >> mp.WriteStates(tmp_path / f"{name}.state")
    paths = [tmp_path / "parquet.state", tmp_path / "messages.state"]
    rows = collect_cases({"merged": (mp.ReadStates(paths), mp.Rollup())})["merged"].rows
    assert sorted(rows, key=lambda row: row["total"]) == [
        {"geo": VISITS[index]["geo"], "total": total} for index, total in [(1, 4), (0, 10), (3, 16)]
    ]
