"""The schemas of `ToRows(schema=True)`."""

import dataclasses
import enum
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any, NamedTuple

import apache_beam as beam
import duckdb
import polars as pl
import pyarrow.parquet as pq
import pytest
from apache_beam.utils.timestamp import DateTime, Timestamp

import monoidal as m
from monoidal import patterns
from monoidal import pipelines as mp
from monoidal.catalog.registry import REGISTRY
from monoidal.catalog.specs import parse_spec
from monoidal.pipelines.schemas.field_types import get_row_fields, strip_optional
from monoidal.runners import pipeline
from tests.support.messages import Visit
from tests.support.pipelines import collect_elements, collect_outputs


class Suit(enum.Enum):
    HEARTS = 1


class Place(NamedTuple):
    country: str


class Event(NamedTuple):
    s: str
    x: float
    y: float
    i: int
    b: bool
    t: Timestamp
    v: list[float]
    day: date
    price: Decimal
    suit: Suit
    geo: Place
    untyped: Any

    @property
    def double(self):
        return 2 * self.i


EVENTS = [
    Event(
        s="ab"[index % 2],
        x=index / 8,
        y=index**2 + 0.5,
        i=index,
        b=index > 2,
        t=Timestamp(index * 60),
        v=[1.0, index],
        day=date(2024, 1, index + 1),
        price=Decimal("1.50"),
        suit=Suit.HEARTS,
        geo=Place("FR"),
        untyped=index,
    )
    for index in range(7)
]
COUNT = m.Record(n=m.Count())


def get_types(table):
    fields = get_row_fields((table | mp.ToRows(schema=True)).element_type)
    return {name: strip_optional(hint) for name, hint in fields.items()}


def create_events():
    return pipeline("direct") | beam.Create(EVENTS)


def get_initial(event) -> str:
    return event.s[0]


@pytest.mark.parametrize(
    ("aggregator", "expected"),
    [
        (m.Count().where(lambda event: 1 / 0), int),
        (m.Sum("i").where("i > 100"), int),
        (m.Sum("x"), float),
        (m.Sum("b"), int),
        (m.Sum("price"), Decimal),
        (m.Sum().map_input("i * price"), Decimal),
        (m.Sum().map_input("cast(s as int)"), int),
        (m.Median("i"), float),
        (m.Mean("untyped"), float),
        (m.Sum("untyped"), Any),
        (m.Max("t"), Timestamp),
        (m.Max("day"), date),
        (m.MaxBy("geo", "i"), Place),
        (m.ToSet("geo.country"), list[str | None]),
        (m.Counts("s"), dict[str, int | None]),
        (m.ByKey("b", m.Mean("i")), dict[bool | None, float | None]),
        (m.Sum("i").map_output(str), str),
        (m.Max().map_input(get_initial), str),
        (parse_spec("sum(i) / count()"), float),
    ],
    ids=str,
)
def test_result_type_is_derived(aggregator, expected):
    assert get_types(create_events() | mp.Aggregate(aggregator)) == {"value": expected}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"by": ["suit", "geo", "geo.country"]}, {"suit": Suit, "geo": Place, "geo_country": str}),
        ({"by": {"big": pl.col("i") > 1, "initial": get_initial}}, {"big": bool, "initial": str}),
        ({"by": "s", "rollup": True}, {"s": str, "rolled_up": int}),
        ({"time": "t", "window": "1h"}, {"window_start": Timestamp}),
        ({"time": "day", "window": "1w"}, {"window_start": date}),
        ({"time": "i", "window": "1h", "epoch": "s"}, {"window_start": Timestamp}),
        ({"time": "s", "window": "1h"}, {"window_start": datetime}),
        ({"time": "t", "gap": "1h"}, {"window_start": Timestamp, "window_end": Timestamp}),
        ({"time": "day", "gap": "2d"}, {"window_start": date, "window_end": date}),
        ({"time": "day", "gap": "1h"}, {"window_start": DateTime, "window_end": DateTime}),
    ],
)
def test_key_types_are_derived(options, expected):
    assert get_types(create_events() | mp.Aggregate(COUNT, **options)) == expected | {"n": int}


def test_types_pass_through_other_transforms():
    events = create_events() | mp.ToBatches() | mp.Project("s", "t", half="i / 2")
    rolling = mp.Rolling(m.Record(top=m.Max("half")), time="t", window=["1h", "all"])
    left = events | mp.Select("half > 1") | rolling | beam.Reshuffle() | patterns.Sort("s")
    right = ((events, events) | beam.Flatten(), events) | mp.Union()
    assert get_types((left, right) | mp.Join("s", "full")) == {
        "s": str,
        "t": Timestamp,
        "half": float,
        "top_1h": float,
        "top_all": float,
        "t_right": Timestamp,
        "half_right": float,
    }


@pytest.fixture(scope="module")
def catalog_rows():
    """The results of every built-in aggregator, and those with a schema after Beam's coder."""
    record = m.Record(**{name: parse_spec(cls.example) for name, cls in REGISTRY.items()})

    def build(p):
        events = [event._replace(t=event.t.to_utc_datetime(has_tz=True)) for event in EVENTS]
        table = p | beam.Create([0]) | beam.FlatMap(lambda _: events).with_output_types(Event)
        results = table | mp.Aggregate(record)
        return {"dicts": results, "rows": results | mp.ToRows(schema=True) | beam.Reshuffle()}

    return collect_outputs(build)


def to_plain(value):
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return list(map(to_plain, sorted(value) if isinstance(value, set) else value))
    return value.to_utc_datetime(has_tz=True) if isinstance(value, Timestamp) else value


@pytest.mark.parametrize("name", REGISTRY)
def test_every_aggregator_keeps_its_result(catalog_rows, name):
    ((expected,), (row,)) = catalog_rows["dicts"].elements, catalog_rows["rows"].elements
    assert to_plain(getattr(row, name)) == to_plain(expected[name])


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_beam_transforms_follow_without_a_written_schema(tmp_path, suffix):
    path = tmp_path / f"sales.{suffix}"
    sales = "select 'shop ' || i % 7 \"Shop name\", i units, i / 4 usd from range(23) t(i)"
    duckdb.sql(f"copy ({sales}) to '{path}'")
    stats = m.Record(n=m.Count(), units=m.Sum("units"), mean=m.Mean("usd"), top=m.TopK("usd", k=2))

    def build(p):
        rows = p | mp.Read(path) | mp.Aggregate(stats, by="Shop name") | mp.ToRows(schema=True)
        _ = rows | beam.io.WriteToParquet(str(tmp_path / "stats"), shard_name_template="")
        return rows | beam.GroupBy("n").aggregate_field("units", sum, "units")

    groups = collect_elements(build)
    expected = duckdb.sql(
        'select "Shop name" Shop_name, count(*) n, sum(units)::bigint units, avg(usd) mean,'
        f" max(usd, 2) top from '{path}' group by 1 order by 1"
    )
    table = pq.read_table(tmp_path / "stats").sort_by("Shop_name")
    assert table.to_pylist() == expected.to_arrow_table().to_pylist()
    assert sorted(map(tuple, groups)) == expected.aggregate("n, sum(units)").order("n").fetchall()


def test_stored_types_survive_the_row_coder(tmp_path):
    at = datetime(2024, 1, 2, 3, tzinfo=UTC)
    row = {
        "from": date(2024, 1, 2),
        "instant": at,
        "local": at.replace(tzinfo=None),
        "price": Decimal("1.50"),
        "geo": {"country": "FR", "tags": ["a", None]},
        "elapsed": at - at.replace(hour=0),
    }
    pl.DataFrame([row, dict.fromkeys(row)]).write_parquet(tmp_path / "a.parquet")
    read = mp.Read(tmp_path / "a.parquet")
    rows = collect_elements(lambda p: p | read | mp.ToRows(schema=True) | beam.Reshuffle())
    actual, nulls = sorted(rows, key=lambda row: row.from_ is None)
    assert actual == (
        *(row["from"], Timestamp.of(at), DateTime.from_datetime(row["local"]), row["price"]),
        *(("FR", ["a", None]), row["elapsed"]),
    )
    assert set(nulls) == {None}


def test_messages_have_a_schema():
    visits = [Visit(user="a", geo={"country": "FR"}, labels={"os": "mac"}, at={"seconds": 5})]
    (row,) = collect_elements(lambda p: p | beam.Create(visits) | mp.ToRows(schema=True))
    assert (row.geo.country, row.rating, row.at) == ("FR", None, Timestamp(5))
    assert row.labels == {"os": "mac"}


@pytest.mark.parametrize(
    ("elements", "transform", "message"),
    [
        ([{"k": 1}], mp.Select("k > 0"), "the input's fields are not known"),
        ([{"k": 1}], mp.Aggregate(COUNT, by="k"), "the type of 'k'"),
        (EVENTS, mp.Aggregate(m.Sum(lambda event: 1 / 0)), "the type of 'value'"),
        (EVENTS, mp.Project(z=lambda event: 1 / 0), "the type of 'z'"),
    ],
)
def test_underivable_schema_names_the_alternative(elements, transform, message):
    table = pipeline("direct") | beam.Create(elements) | transform
    with pytest.raises(m.MonoidalError, match=rf"{message}.*ToRows\(schema=MyRow\)"):
        _ = table | mp.ToRows(schema=True)


def test_columns_with_one_field_name_are_rejected():
    with pytest.raises(m.MonoidalError, match="'a b' and 'a_b' would both be the field 'a_b'"):
        get_types(create_events() | mp.Project({"a b": "i", "a_b": "i"}))


def test_sum_past_int64_fails_with_advice():
    total = mp.Aggregate(m.Record(total=m.Sum("i")))
    rows = [beam.Row(i=2**62)] * 2
    with pytest.raises(
        m.MonoidalError, match=r"'total' has the value 9223372036854775808.*Decimal"
    ):
        collect_elements(lambda p: p | beam.Create(rows) | total | mp.ToRows(schema=True))


def test_column_that_the_start_of_the_input_lacks_fails(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"a": 1}\n')
    (tmp_path / "b.jsonl").write_text('{"a": 1, "late": 2}\n')
    with pytest.raises(m.MonoidalError, match="'late' is not in the schema"):
        collect_elements(lambda p: p | mp.Read(tmp_path) | mp.ToRows(schema=True))


@dataclasses.dataclass
class Click:
    units: int
    geo: Place


MISSPELLINGS = {
    "aggregate": lambda table, name: table | mp.Aggregate(m.Sum(name)),
    "key": lambda table, name: table | mp.Aggregate(COUNT, by=name),
    "time": lambda table, name: table | mp.Aggregate(COUNT, time=name, gap="1h"),
    "select": lambda table, name: table | mp.Select(f"{name} is null"),
    "project": lambda table, name: table | mp.Project(name),
    "join": lambda table, name: (table, table) | mp.Join(name),
    "as-of join": lambda table, name: (table, table) | mp.Join(asof=name),
    "rolling": lambda table, name: table | mp.Rolling(COUNT, time=name, window="1h"),
    "cogroup": lambda table, name: (table, table) | mp.CoGroup(name),
    "top": lambda table, name: table | patterns.Top(1, name),
    "downstream": lambda table, name: table | mp.Distinct() | mp.ToBatches() | mp.Project(name),
    "pairs": lambda table, name: (
        table
        | beam.Map(lambda row: (1, row)).with_output_types(tuple[int, table.element_type])
        | mp.AggregateByKey(m.Sum(name))
    ),
}


@pytest.mark.parametrize("operation", MISSPELLINGS)
@pytest.mark.parametrize(
    ("row", "name", "suggestion"),
    [
        (beam.Row(units=1), "unts", "units"),
        (Click(1, Place("FR")), "geo.contry", "geo.country"),
        (EVENTS[0], "prise", "price"),
        (Visit(), "geo.cty", "geo.city"),
    ],
    ids=["row", "dataclass", "named tuple", "message"],
)
def test_misspelled_field_fails_at_construction(operation, row, name, suggestion):
    table = pipeline("direct") | beam.Create([row])
    with pytest.raises(m.MonoidalError, match=f"no field '{name}'; did you mean '{suggestion}'"):
        MISSPELLINGS[operation](table, name)


def test_property_of_a_row_class_is_a_field():
    total = mp.Aggregate(m.Sum("double"))
    assert collect_elements(lambda p: p | beam.Create(EVENTS) | total) == [{"value": 42}]
