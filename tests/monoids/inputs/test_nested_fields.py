from dataclasses import make_dataclass
from datetime import UTC, datetime

import apache_beam as beam
import polars as pl
import pyarrow as pa
import pytest

import monoidal as m
from tests.support.messages import Geo, Visit

DICTS = [
    {"geo": {"country": "FR", "city": "Nice"}, "clicks": 1},
    {"geo": None, "clicks": 2},
    {"geo": {"country": "US", "city": "Reno"}, "clicks": 4},
]
Record = make_dataclass("Record", ["geo", "clicks"])
TABLES = {
    "dicts": DICTS,
    "many dicts": DICTS + [{"clicks": None}] * 600,
    "rows": [beam.Row(geo=r["geo"] and beam.Row(**r["geo"]), clicks=r["clicks"]) for r in DICTS],
    "dataclasses": [Record(**row) for row in DICTS],
    "messages": [Visit(**row) for row in DICTS],
    "many messages": [Visit(**row) for row in DICTS] + [Visit()] * 600,
    "messages in dicts": [row | {"geo": row["geo"] and Geo(**row["geo"])} for row in DICTS],
    "polars": pl.DataFrame(DICTS),
    "arrow": pa.Table.from_pylist(DICTS),
}


@pytest.mark.parametrize("name", TABLES)
def test_nested_field_is_read(name):
    stats = m.Record(
        countries=m.ToSet("geo.country"),
        busiest=m.MaxBy("geo.city", "clicks"),
        french=m.Sum("clicks").where("geo.country = 'FR'"),
    )
    assert stats(TABLES[name]) == {"countries": {"FR", "US"}, "busiest": "Reno", "french": 1}
    assert m.Count("geo.country")(TABLES[name]) == 2


@pytest.mark.parametrize("name", TABLES)
def test_misspelled_nested_field_is_rejected(name):
    with pytest.raises(m.MonoidalError, match=r"contry'; did you mean '(geo\.)?country'"):
        m.Count("geo.contry")(TABLES[name])


@pytest.mark.parametrize("repetitions", [1, 300])
def test_key_with_a_dot_takes_precedence(repetitions):
    rows = [{"a.b": 1, "a": {"b": 100}}, {"a": {"b": 2}}, {"a.b": None, "a": {"b": 100}}, {"a": 7}]
    assert m.Sum("a.b")(rows * repetitions) == 3 * repetitions


def test_column_with_a_dot_takes_precedence_and_may_be_a_struct():
    frame = pl.DataFrame({"a.b": [1], "a": [{"b": 100}], "c.d": [{"e.f": {"g": 5}}]})
    assert m.Record(x=m.Sum("a.b"), y=m.Sum("c.d.e.f.g"))(frame) == {"x": 1, "y": 5}


@pytest.mark.parametrize("repetitions", [1, 300])
def test_unset_message_fields_with_presence_are_null(repetitions):
    at = datetime(2024, 1, 2, tzinfo=UTC)
    visit = Visit(rating=0.0, age={"value": 0}, at=at, labels={"os": "mac"})
    fields = ["clicks", "rating", "age", "at", "labels.os"]
    visits = [visit, Visit()] * repetitions
    counts = m.Record(**{name: m.Count(name) for name in fields})(visits)
    assert list(counts.values()) == [2 * repetitions, *[repetitions] * 4]
    assert m.Max("at")(visits) == at


@pytest.mark.parametrize("name", ["polars", "arrow"])
def test_frame_is_grouped_by_a_nested_field_and_by_a_struct(name):
    totals = m.aggregate_frame(TABLES[name], m.Sum("clicks"), by=["geo.city", "geo"])
    expected = [("Nice", DICTS[0]["geo"], 1), ("Reno", DICTS[2]["geo"], 4), (None, None, 2)]
    assert pl.DataFrame(totals).rows() == expected
